"""Embedding models: finding their files, running them here, or asking a server."""
