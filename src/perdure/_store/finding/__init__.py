"""Searching and browsing, and the embedding that they wait on."""
