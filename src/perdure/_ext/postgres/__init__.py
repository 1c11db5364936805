"""A team's store, in PostgreSQL with pgvector. docs/internals.md explains the design."""
