"""Snapshots, backups, check, purge and the staging database. An ordinary write imports none of them.

`sqlite.repair` runs `check`, then fills a staging database from a snapshot and the journal. It salvages what
those lack from the damaged file, removes purged records, and swaps the new database in.

Locks are always taken in this order: the maintenance lock, the write lock, the open lock.
"""
