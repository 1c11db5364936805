"""Commits as records, and the sessions that made them."""
