"""Readers that turn one file into records. `_ingest.formats` says which reader takes which suffix."""
