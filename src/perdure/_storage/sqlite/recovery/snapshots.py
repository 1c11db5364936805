"""Taking snapshots, and pruning them together with the journal that they make needless."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Busy, Damaged, InvalidInput, Notice, StorageFailed
from perdure._base.system import is_within, replacing, sync_file, sync_folder
from perdure._storage.protocol import Snapshot
from perdure._storage.sqlite import checksums, journal, schema, swap
from perdure._storage.sqlite.connections import explained
from perdure._storage.sqlite.files import Files, lock_file, make_folder, remove, size_of, timestamp
from perdure._storage.sqlite.journal import Head, Position
from perdure._storage.sqlite.recovery import soundness

if TYPE_CHECKING:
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
def _original(storage: "SqliteStorage") -> Iterator[apsw.Connection]:
    """A connection to copy from. The copy would give a damaged frame of the WAL a fresh checksum."""
    with storage.lend() as connection:
        if not storage.read_only:
            checksums.verify_wal(connection, storage.files)
        yield connection


def take(
    storage: "SqliteStorage", wait: float | None = None, *, manual: bool = False
) -> tuple[Snapshot, Head]:
    """Add one to the store's own, and return the head before which it covers all. The caller holds upkeep."""
    with storage.exclusive(wait) as (_, head):
        if head.offset:
            head = storage.journal.start_segment(head.at)
    with _original(storage) as connection:
        snapshot = save(connection, storage.files, manual=manual)
    prune(storage.files, head)
    failures.clear(storage.folder, "snapshot")
    return snapshot, head


def prune(files: Files, head: Head) -> None:
    snapshots = files.snapshots()
    bases = [one for one in snapshots if one.timeline == head.at.timeline][-KEPT:]
    if len(bases) < KEPT:
        return
    kept = bases + [one for one in sorted(snapshots, key=lambda one: one.taken) if one.manual][-KEPT_MANUAL:]
    old = [one.path for one in snapshots if one not in kept]
    segments = [one for one in files.segments() if one.timeline == head.at.timeline]
    starts = [one.first for one in segments] + [head.segment]
    # A segment ends where the next one starts.
    covered = [
        one.path for one in segments if any(one.first < start <= bases[0].change + 1 for start in starts)
    ]
    evidence = [path for path in old if soundness.flaw(path)]
    evidence += [path for path in covered if not journal.is_sound(path)]
    if evidence:
        swap.quarantine(files, evidence)
    remove(*old, *covered)


def update_mirror(storage: "SqliteStorage", wait: float | None = None) -> None:
    """Make the second copy the same as the store's own. The caller holds upkeep."""
    if not storage.mirror:
        failures.clear(storage.folder, "second copy")
        return
    near, far = storage.files, storage.mirror.files
    with storage.mirror.reporting():
        level = False
        while not level:
            with storage.exclusive(wait) as (_, head):
                level = storage.mirror.follow(head)
        make_folder(far.backups)
        snapshots = near.snapshots()
        for path in [one.path for one in snapshots] + [near.purged]:
            _copy_if_newer(path, os.path.join(far.folder, os.path.relpath(path, near.folder)), far.partial)
        if snapshots and snapshots[-1].timeline == head.at.timeline:
            own = [one.path for one in snapshots] + [one.path for one in near.segments()]
            theirs = [one.path for one in far.snapshots()]
            theirs += [one.path for one in far.segments() if one[:2] <= snapshots[-1][:2]]
            wanted = set(map(os.path.basename, own))
            remove(*(path for path in theirs if os.path.basename(path) not in wanted))
        failures.clear(storage.folder, "second copy")


def fetch_manual(files: Files, far: Files) -> None:
    """Give a store that has lost its snapshots those it was asked for, or `update_mirror` would drop them."""
    if not files.snapshots():
        for path in [one.path for one in far.snapshots() if one.manual and not soundness.flaw(one.path)]:
            make_folder(files.backups)
            _copy_if_newer(path, os.path.join(files.backups, os.path.basename(path)), files.partial)


def _copy_if_newer(source: str, target: str, draft: str) -> None:
    if not size_of(source) or (size_of(target) and os.path.getmtime(target) >= os.path.getmtime(source)):
        return
    try:
        with open(source, "rb") as old, open(draft, "wb", opener=_private) as new:
            while chunk := old.read(limits.MB):
                new.write(chunk)
        if cause := soundness.flaw(draft) if source.endswith(".db") else _flaw_in_json(draft):
            raise StorageFailed(f"the copy of {source} is damaged: {cause}; run `perdure repair`")
        publish(draft, target)
    finally:
        remove(draft)


def _flaw_in_json(path: str) -> str | None:
    with suppress(ValueError), open(path, "rb") as file:
        json.load(file)
        return None
    return "it cannot be read"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def backup(storage: "SqliteStorage", destination: str | None) -> Snapshot:
    files = storage.files
    if destination in (None, files.backups):
        storage.require_writable()
        with upkeep(files):
            snapshot, _ = take(storage, manual=True)
            update_mirror(storage)
        return snapshot
    path = _target(files, destination or "")
    with nullcontext() if storage.read_only else upkeep(files), _original(storage) as connection:
        if os.path.exists(path) and _store_of(path) not in (None, schema.position(connection).store):
            raise InvalidInput(f"{path} is a backup of another store than {files.folder}. Name a new file.")
        if not storage.read_only and path not in (known := exported(files)):
            _list_exported(files, [*filter(may_exist, known), path])
        with explained(files.folder, os.path.dirname(path)), drafted(connection, f"{path}.partial") as facts:
            publish(f"{path}.partial", path)
    return Snapshot(path, facts[1])


def _list_exported(files: Files, paths: list[str]) -> None:
    """A full disk is when a backup elsewhere is most wanted, so this must not stop one."""
    try:
        with replacing(files.exported) as file:
            file.write(json.dumps(paths).encode())
    except OSError as error:
        message = f"The store cannot note this backup ({error.strerror}), so a purge will not name it."
        warnings.warn(message, Notice, stacklevel=1)


def _store_of(snapshot: str) -> str | None:
    with suppress(apsw.Error, Damaged), soundness.opened(snapshot) as connection:
        return schema.position(connection).store
    return None


def _target(files: Files, destination: str) -> str:
    if is_within(destination, files.folder):
        raise InvalidInput(f"{destination} is inside the store. Name a place outside it, or none.")
    if os.path.isdir(destination):
        return os.path.join(destination, f"perdure-{timestamp()}.db")
    if not os.path.isdir(os.path.dirname(destination)):
        raise InvalidInput(f"The folder {os.path.dirname(destination)} does not exist. Create it first.")
    if os.path.lexists(destination) and not (
        os.path.isfile(destination) and checksums.is_snapshot(destination)
    ):
        raise InvalidInput(f"{destination} exists and is not a snapshot. Name a new file, or a folder.")
    return destination


def exported(files: Files) -> list[str]:
    """The backups that were written outside the store, for a purge to name."""
    with suppress(FileNotFoundError, ValueError), open(files.exported, "rb") as file:
        return list(json.load(file))
    return []


def may_exist(path: str) -> bool:
    """Where the folder is missing too, it may be on a disk that is unplugged."""
    return os.path.exists(path) or not os.path.isdir(os.path.dirname(path))
