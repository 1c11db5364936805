"""Read the files of Chroma 0.4, 0.5 and 1.x without the chromadb package.

A record's text and metadata are in SQLite tables. Its vector is in an HNSW index, under a numeric label.
A pickle maps ids to labels. Recent writes (in 0.4, all writes) are also in a queue table.
"""
