"""Taking snapshots, and pruning them together with the journal that they make needless."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Busy
from perdure._base.platform import sync_file, sync_folder
from perdure._storage.protocol import Snapshot
from perdure._storage.sqlite import checksums, journal, schema, swap
from perdure._storage.sqlite.files import Files, lock_file, make_folder, remove
from perdure._storage.sqlite.journal import Head, Position
from perdure._storage.sqlite.recovery import soundness
from perdure._storage.sqlite.storage import SqliteStorage

# With two, the older one and its journal stand in for a newer one that is damaged.
KEPT = 2
KEPT_MANUAL = 5


@contextmanager
def upkeep(files: Files, wait: float | None = None) -> Iterator[None]:
    """The lock on the snapshots. Writers do not need it."""
    with lock_file(files.run, "upkeep") as lock:
        if not lock.acquire(limits.WRITE_WAIT_SECONDS if wait is None else wait, poll=0.01):
            raise Busy(
                f"Another process is backing up, repairing or purging the store in {files.folder}, so "
                "nothing was changed. Try again when it has finished."
            )
        yield


def copy(connection: apsw.Connection, path: str) -> None:
    """Write the database as of one moment to a new file that needs no WAL. It is not synced.

    VACUUM INTO would not do: it writes the header last, so a large copy has no checksums.
    """
    with schema.blank(path) as target:
        target.execute(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"
        ).fetchall()
        with target.backup("main", connection, "main") as transfer:
            transfer.step()
        target.pragma("application_id")  # Reading the copied header puts it into WAL mode.
        target.pragma("journal_mode", "DELETE")


@contextmanager
def drafted(connection: apsw.Connection, draft: str) -> Iterator[tuple[Position, int]]:
    """A verified copy, its position and its count of records. It is removed unless it is published."""
    try:
        copy(connection, draft)
        with soundness.opened(draft) as snapshot:
            soundness.verify(snapshot, deep=False)
            facts = schema.position(snapshot), snapshot.execute("SELECT count(*) FROM records").get
        yield facts
    finally:
        schema.discard(draft)


def publish(draft: str, path: str) -> None:
    sync_file(draft)
    os.replace(draft, path)
    sync_folder(os.path.dirname(path))


def save(connection: apsw.Connection, files: Files, *, manual: bool = False) -> Snapshot:
    make_folder(files.backups)
    with drafted(connection, files.partial) as (at, records):
        path = files.new_snapshot(at.timeline, at.change, manual=manual)
        publish(files.partial, path)
    return Snapshot(path, records)


@contextmanager
def original(storage: SqliteStorage) -> Iterator[apsw.Connection]:
    """A connection to copy from. The copy would give a damaged frame of the WAL a fresh checksum."""
    with storage.lend() as connection:
        if not storage.read_only:
            checksums.verify_wal(connection, storage.files)
        yield connection


def take(storage: SqliteStorage, wait: float | None = None, *, manual: bool = False) -> tuple[Snapshot, Head]:
    """Add one to the store's own, and return the head before which it covers all. The caller holds upkeep."""
    with storage.exclusive(wait) as (_, head):
        if head.offset:
            head = storage.journal.start_segment(head.at)
    with original(storage) as connection:
        snapshot = save(connection, storage.files, manual=manual)
    _prune(storage.files, head, snapshot.path)
    failures.clear(storage.folder, "snapshot")
    return snapshot, head


def _prune(files: Files, head: Head, newest: str) -> None:
    """Age goes by change numbers, since the time in a name may come from a wrong clock."""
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
    _retire(files, old, covered)


def prune_replaced(files: Files, head: Head) -> None:
    """Each repair or restore adds a snapshot. Of a run of them keep the last, and those from before it."""
    earlier = [one.path for one in files.snapshots() if one.timeline < head.at.timeline and not one.manual]
    _retire(files, earlier[KEPT:], [])


def _retire(files: Files, snapshots: list[str], segments: list[str]) -> None:
    evidence = [path for path in snapshots if soundness.flaw(path)]
    evidence += [path for path in segments if not journal.is_sound(path)]
    if evidence:
        swap.quarantine(files, evidence)
    remove(*snapshots, *segments)
