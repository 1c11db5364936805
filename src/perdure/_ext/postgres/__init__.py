"""A team's store, in PostgreSQL with pgvector. docs/postgres.md explains the design."""
