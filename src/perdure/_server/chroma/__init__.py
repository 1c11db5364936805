"""Chroma's HTTP API, version 2, as a translation onto `perdure._store.chroma`."""
