"""Turns files into records, and records into passages. Nothing here touches the store.

`discover` lists the files under a root. `formats` maps each suffix to a reader, which `readers.registry`
calls. `transcripts` streams conversations with agents. `split` divides any record into passages.
"""
