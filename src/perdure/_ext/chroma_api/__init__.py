"""The collections that are marked for Chroma's clients, with the semantics that those clients expect.

The messages of errors start with Chroma's own words, since applications match on them.
"""
