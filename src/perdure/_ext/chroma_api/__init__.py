"""A Chroma-compatible HTTP API for the collections whose `chroma` flag is set.

Error messages start with Chroma's own wording, because applications match on it.
"""
