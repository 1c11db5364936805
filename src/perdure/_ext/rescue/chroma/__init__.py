"""Chroma 0.4, 0.5 and 1.x, read from their files without the chromadb package.

A record's text and metadata are in SQLite tables. Its vector is in an HNSW index beside them, under a label
that a pickle ties to its id. Recent writes, and in 0.4 all of them, are also in a queue.
"""
