"""Keeping the WAL short and giving space back. The caller holds the turn."""

import os
from contextlib import suppress

import apsw

from perdure._base import limits
from perdure._storage.sqlite.connections import WAL_BYTES, waiting

# Readers hold a view for milliseconds. One that holds it longer only postpones the checkpoint.
_READER_WAIT_SECONDS = 0.1
_PAGES_RELEASED_A_TURN = 2000


def bound_wal(connection: apsw.Connection) -> None:
    """Checkpoint once the WAL has passed its size. Starting it over cuts the file back to that size."""
    if os.path.getsize(connection.filename_wal) > WAL_BYTES:
        checkpoint(connection, _READER_WAIT_SECONDS, apsw.SQLITE_CHECKPOINT_RESTART)


def checkpoint(connection: apsw.Connection, wait: float, mode: int = apsw.SQLITE_CHECKPOINT_TRUNCATE) -> None:
    """The writes are durable in the WAL already, so a checkpoint that fails is left for the next turn."""
    with waiting(connection, wait), suppress(apsw.BusyError, apsw.FullError, apsw.IOError):
        connection.wal_checkpoint(mode=mode)


def release_space(connection: apsw.Connection) -> None:
    """Shrink the file a little when over a quarter of it is free. Less than that is soon used again."""
    free = connection.pragma("freelist_count")
    if free > 64 and free * 4 > connection.pragma("page_count"):
        connection.execute(f"PRAGMA incremental_vacuum({_PAGES_RELEASED_A_TURN})").fetchall()


def compact(connection: apsw.Connection) -> None:
    connection.execute("INSERT INTO words (words) VALUES ('optimize')")
    connection.execute("VACUUM")
    checkpoint(connection, limits.WRITE_WAIT_SECONDS / 10)
