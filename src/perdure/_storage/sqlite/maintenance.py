"""Checkpoints, releasing free space, and deciding when a snapshot or an index file is due."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import apsw

from perdure._base import failures, limits
from perdure._storage.sqlite import journal
from perdure._storage.sqlite.checksums import track_checkpoint
from perdure._storage.sqlite.connections import busy_timeout
from perdure._storage.sqlite.files import FIRST_TIMELINE, INDEX_JOB, Files, size_of, timestamp
from perdure._storage.sqlite.journal import Head

# Readers hold a view for milliseconds. One that holds it longer only postpones the checkpoint.
READER_WAIT_SECONDS = 0.1
_PAGES_RELEASED_AT_ONCE = 2000

UNINDEXED_ROWS = 2000
"""Each process reads up to this many vectors or passages from the database, and not from an index file."""
_INDEX_RETRY_SECONDS = 600

_SMALLEST_DATA_BYTES = 1 * limits.MB
# Up to this size a snapshot takes about as long as starting the command does.
_QUICK_SNAPSHOT_BYTES = 4 * limits.MB
_DAY_SECONDS = 86_400
_OVERDUE = 1.5


def checkpoint(
    connection: apsw.Connection, files: Files, wait: float, mode: int = apsw.SQLITE_CHECKPOINT_TRUNCATE
) -> bool:
    """Return whether it completed. Writes are already durable in the WAL, so it can be retried later."""
    try:
        with track_checkpoint(connection, files), busy_timeout(connection, wait):
            connection.wal_checkpoint(mode=mode)
    except apsw.BusyError:
        return False
    failures.clear(files.folder, "checkpoint")
    return True


def release_space(connection: apsw.Connection) -> bool:
    """Shrink the file a little when over a quarter of it is free. Less than that is soon used again."""
    free = connection.pragma("freelist_count")
    if free <= 64 or free * 4 <= connection.pragma("page_count"):
        return False
    connection.execute(f"PRAGMA incremental_vacuum({_PAGES_RELEASED_AT_ONCE})").fetchall()
    return True


def compact(connection: apsw.Connection) -> None:
    """Rewrite every page, so that nothing deleted is left in any of them."""
    connection.execute("INSERT INTO words (words) VALUES ('optimize')")
    connection.execute("VACUUM")


def may_need_index_files(connection: apsw.Connection, files: Files) -> bool:
    """This spares a small store the import of numpy."""
    sql = "SELECT max(seq) FROM sqlite_sequence WHERE name IN ('records', 'passages', 'embeddings')"
    return (connection.execute(sql).get or 0) > UNINDEXED_ROWS or bool(files.index_names())


def has_indexing_just_failed(files: Files) -> bool:
    """Each attempt on a full disk wastes a build, and takes the last room from writes meanwhile."""
    failed = (one.time for one in failures.list_recent(files.folder) if one.what == INDEX_JOB)
    return any(abs(time.time() - moment) < _INDEX_RETRY_SECONDS for moment in failed)


class Progress(NamedTuple):
    """The counters that only rise within a timeline. Derived rows take no change number."""

    change: int
    passages: int
    embeddings: int

    def has_reached(self, other: Sequence[int]) -> bool:
        return all(ours >= theirs for ours, theirs in zip(self, other, strict=True))


def read_progress(connection: apsw.Connection) -> Progress:
    sql = """SELECT value, ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'passages'), 0),
        ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'embeddings'), 0)
        FROM state WHERE name = 'change'"""
    return Progress(*connection.execute(sql).get)


def remove_indexes_ahead(connection: apsw.Connection, files: Files) -> None:
    """Files outlive an older copy that is put over the store, and would fit again once it has caught up.

    The caller holds the write lock, and has not written yet.
    """
    if paths := files.index_paths():
        from perdure._storage.sqlite.index_header import read_header

        progress = read_progress(connection)
        for path in paths:
            with suppress(OSError), open(path, "rb") as file:  # A damaged file is left for `check` to report.
                if not progress.has_reached(
                    read_header(file.fileno(), path)["facts"].get("progress", progress)
                ):
                    os.unlink(path)


def data_bytes(files: Files) -> int:
    return max(size_of(files.database) + size_of(files.wal), _SMALLEST_DATA_BYTES)


def is_overgrown(files: Files) -> bool:
    """Whether the automatic copies date from a time when the store was far larger."""
    paths = [one.path for one in files.segments()] + [one.path for one in files.snapshots() if not one.manual]
    return sum(map(size_of, paths)) > 3 * data_bytes(files)


def is_snapshot_due(files: Files, head: Head, written: int | None = None) -> bool:
    """One is due daily, or when the journal since the last one has a gap or outgrows the database.

    A process that has `written` few bytes leaves a large snapshot to others, unless it is overdue.
    """
    last = max((one for one in files.snapshots() if one.timeline == head.at.timeline), default=None)
    covered = last.change if last else 0
    since = [one for one in files.segments() if one.timeline == head.at.timeline]
    since = [one for one in since if one.first > covered] or since[-1:]
    size = data_bytes(files)
    changed = head.at.change > covered
    load = sum(size_of(one.path) for one in since) / size if changed else 0
    if written is not None and size > max(_QUICK_SNAPSHOT_BYTES, 20 * written):
        return load > _OVERDUE
    has_no_base = not last and head.at.timeline > FIRST_TIMELINE
    gap = changed and (
        not since or since[0].first > covered + 1 or _has_journal_failed(files, last and last.path)
    )
    if has_no_base or gap or load > 1:
        return True
    if last:
        if last.taken > timestamp(-_DAY_SECONDS):  # The clock was ahead, so its age is unknown.
            return changed
        return last.taken < timestamp(_DAY_SECONDS) and (changed or is_overgrown(files))
    return changed and (written is None or _is_a_day_old(since[0].path))


def _is_a_day_old(segment: str) -> bool:
    first = next(journal.scan_entries(segment), None)
    return first is None or abs(time.time() - journal.read(first).time / 1e6) > _DAY_SECONDS


def _has_journal_failed(files: Files, snapshot: str | None) -> bool:
    taken = os.path.getmtime(snapshot) if snapshot else 0
    return any(one.what == "journal" and one.time > taken for one in failures.list_recent(files.folder))
