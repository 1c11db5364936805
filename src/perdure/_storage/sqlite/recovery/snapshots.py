"""Verifying database files, and taking and pruning snapshots.

Pruning also deletes the journal segments that the remaining snapshots make unnecessary.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Busy, Damaged
from perdure._base.platform import sync_file, sync_folder
from perdure._storage.damage import cause_of, damage_error
from perdure._storage.protocol import Snapshot
from perdure._storage.sqlite import checksums, journal, schema, swap
from perdure._storage.sqlite.connections import PAGE_BYTES, connect, translate_errors
from perdure._storage.sqlite.database import SqliteDatabase
from perdure._storage.sqlite.files import Files, lock_file, make_folder, remove, size_of
from perdure._storage.sqlite.journal import Head, Position

_BROKEN_DATA = {
    "a page was wiped": """SELECT 1 FROM texts WHERE NOT seal UNION ALL SELECT 1 FROM vectors WHERE NOT seal
        UNION ALL SELECT 1 FROM versions WHERE NOT seal
        UNION ALL SELECT 1 FROM records WHERE NOT json_valid(metadata)
        UNION ALL SELECT 1 FROM marks WHERE NOT json_valid(value)
        UNION ALL SELECT 1 FROM collections WHERE NOT json_valid(settings)""",
    "a text or a vector has lost its record": """SELECT record FROM texts UNION SELECT record FROM vectors
        EXCEPT SELECT key FROM records""",
    "a record has lost its content": """SELECT key FROM records
        EXCEPT SELECT record FROM texts EXCEPT SELECT record FROM vectors""",
    "a record has lost its collection": "SELECT collection FROM records EXCEPT SELECT key FROM collections",
}


def verify_database(connection: apsw.Connection, *, deep: bool) -> None:
    """Raise Damaged unless every page and the data are valid. With a WAL, call it in a read transaction."""
    path = connection.filename
    folder = os.path.dirname(path)
    current = schema.is_current(connection, folder)
    wrong, empty = set(), False
    with checksums.verifier() as verified:
        for number, page in enumerate(checksums.read_pages(path), 1):
            empty = empty or page == checksums.EMPTY_PAGE
            if len(page) < PAGE_BYTES or not verified(page):
                wrong.add(number)
    if wrong := wrong and wrong - checksums.pages_in_wal(f"{path}-wal"):
        raise damage_error(
            folder, f"the checksum fails on {len(wrong):,} of its pages, from page {min(wrong):,} on"
        )
    if (deep or empty) and (finding := checksums.find_tree_error(connection)):
        raise damage_error(folder, finding)
    for cause, sql in _BROKEN_DATA.items() if current else ():
        if connection.execute(f"{sql} LIMIT 1").get:
            raise damage_error(folder, cause)


@contextmanager
def open_snapshot(path: str) -> Iterator[apsw.Connection]:
    """A snapshot, for reading."""
    folder = os.path.dirname(path)
    if size_of(path) < PAGE_BYTES:
        raise damage_error(folder, "it is empty or truncated")
    with translate_errors(folder), closing(connect(path, read_only=True)) as connection:
        yield connection


def verify_file(path: str, *, deep: bool = False) -> Position:
    with open_snapshot(path) as connection:
        verify_database(connection, deep=deep)
        return schema.position(connection)


def find_corruption(path: str, *, deep: bool = False) -> str | None:
    try:
        verify_file(path, deep=deep)
    except Damaged as error:
        return cause_of(error)
    return None


# Keep two, so that the older one and the journal can replace a damaged newer one.
KEPT = 2
KEPT_MANUAL = 5


@contextmanager
def maintenance_lock(files: Files, wait: float | None = None) -> Iterator[None]:
    """The lock for backup, repair and purge. Writers do not need it."""
    with lock_file(files.run, "upkeep") as lock:
        if not lock.acquire(limits.WRITE_WAIT_SECONDS if wait is None else wait, poll=0.01):
            raise Busy(
                f"Another process is backing up, repairing or purging the store in {files.folder}, so "
                "nothing was changed. Try again when it has finished."
            )
        yield


def copy_database(connection: apsw.Connection, path: str) -> None:
    """Write the database as of one moment to a new file that needs no WAL. It is not synced.

    VACUUM INTO does not work: it writes the header last, so a large copy has no checksums.
    """
    with schema.create_empty(path) as target:
        target.execute(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"
        ).fetchall()
        with target.backup("main", connection, "main") as transfer:
            transfer.step()
        target.pragma("application_id")  # Reading the copied header puts it into WAL mode.
        target.pragma("journal_mode", "DELETE")


@contextmanager
def verified_copy(connection: apsw.Connection, temporary: str) -> Iterator[tuple[Position, int]]:
    """A verified copy, its position and its count of records. It is removed unless it is published."""
    try:
        copy_database(connection, temporary)
        with open_snapshot(temporary) as snapshot:
            verify_database(snapshot, deep=False)
            summary = schema.position(snapshot), snapshot.execute("SELECT count(*) FROM records").get
        yield summary
    finally:
        schema.discard(temporary)


def publish(temporary: str, path: str) -> None:
    sync_file(temporary)
    os.replace(temporary, path)
    sync_folder(os.path.dirname(path))


def save(connection: apsw.Connection, files: Files, *, manual: bool = False) -> Snapshot:
    make_folder(files.backups)
    with verified_copy(connection, files.partial) as (at, records):
        path = files.new_snapshot(at.timeline, at.change, manual=manual)
        publish(files.partial, path)
    return Snapshot(path, records)


@contextmanager
def open_source(storage: SqliteDatabase) -> Iterator[apsw.Connection]:
    """A connection to copy from. The copy would give a damaged frame of the WAL a fresh checksum."""
    with storage.acquire() as connection:
        if not storage.read_only:
            checksums.verify_wal(connection, storage.files)
        yield connection


def take(
    storage: SqliteDatabase, wait: float | None = None, *, manual: bool = False
) -> tuple[Snapshot, Head]:
    """Take a snapshot, and return a head up to which it is complete.

    The caller holds the maintenance lock.
    """
    with storage.exclusive(wait) as (_, head):
        if head.offset:
            head = storage.journal.start_segment(head.at)
    with open_source(storage) as connection:
        snapshot = save(connection, storage.files, manual=manual)
    _prune(storage.files, head, snapshot.path)
    failures.clear(storage.folder, "snapshot")
    return snapshot, head


def _prune(files: Files, head: Head, newest: str) -> None:
    """Order by change number, because the time in a name may come from a wrong clock."""
    snapshots = sorted(files.snapshots(), key=lambda one: (one.timeline, one.change, one.path == newest))
    bases = [one for one in snapshots if one.timeline == head.at.timeline][-KEPT:]
    if len(bases) < KEPT:
        return
    kept = bases + [one for one in snapshots if one.manual][-KEPT_MANUAL:]
    old = [one.path for one in snapshots if one not in kept]
    segments = [one for one in files.segments() if one.timeline == head.at.timeline]
    starts = [one.first for one in segments] + [head.segment]
    # A segment ends where the next one starts.
    covered = [
        one.path for one in segments if any(one.first < start <= bases[0].change + 1 for start in starts)
    ]
    _remove_or_quarantine(files, old, covered)


def prune_replaced(files: Files, head: Head) -> None:
    """Each repair or restore adds a snapshot. After several, keep the latest and those from before them."""
    earlier = [one.path for one in files.snapshots() if one.timeline < head.at.timeline and not one.manual]
    _remove_or_quarantine(files, earlier[KEPT:], [])


def _remove_or_quarantine(files: Files, snapshots: list[str], segments: list[str]) -> None:
    evidence = [path for path in snapshots if find_corruption(path)]
    evidence += [path for path in segments if not journal.is_valid(path)]
    if evidence:
        swap.quarantine(files, evidence)
    remove(*snapshots, *segments)
