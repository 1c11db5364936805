"""Erasing records from every file of the store.

A purge starts by syncing a marker that says what to erase, and each later step can be done again.
"""

import glob
import mmap
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from perdure._base import failures
from perdure._base.errors import Busy, Damaged
from perdure._base.platform import sync_folder
from perdure._storage.protocol import RecordKey, StateValues
from perdure._storage.rows import dumps
from perdure._storage.salvage import Salvage
from perdure._storage.sqlite import maintenance, swap
from perdure._storage.sqlite.connections import CHECKSUM_BYTES, PAGE_BYTES
from perdure._storage.sqlite.files import Files, names_in, remove, size_of
from perdure._storage.sqlite.journal import Journal
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import backups, purged, second_copy, snapshots, soundness, staging
from perdure._storage.sqlite.recovery.purged import Purge
from perdure._storage.sqlite.recovery.staging import StagingDatabase
from perdure._storage.sqlite.storage import SqliteStorage

_READER_WAIT_SECONDS = 3.0
_MOST_NEEDLES = 100  # Looking for more ids than this in a file takes longer than cleaning it.


def purge(storage: SqliteStorage, addresses: Sequence[RecordKey], marks: StateValues) -> list[str]:
    storage.require_writable()
    files = storage.files
    with snapshots.upkeep(files), swap.resumable(files, "purge", lambda: os.path.exists(files.purging)):
        unknown = replace_damaged_marker(files)
        lost = _replace_damaged_list(files)
        with storage.exclusive() as (connection, head):
            ids = {one.name: one.id for one in SqliteReader(connection, {}).collections()}
            records = [(ids.get(collection, ""), collection, id) for collection, id in addresses]
            new = Purge(head.at.store, head.at.timeline, head.at.change + 1, records, marks)
            purged.add(files.purging, [new])
            with storage.changing(connection, head) as writer:
                purged.erase(connection, writer, new, fully=True)
        left = _finish(storage) + _copies_elsewhere(storage) + lost
    return (
        [*left, "whatever an unfinished purge was to erase, until that is purged again"] if unknown else left
    )


def replace_damaged_marker(files: Files) -> bool:
    """Put an empty one in its place, so that the store's files are still swept. The caller holds upkeep."""
    try:
        purged.listed(files.purging)
    except Damaged:
        swap.quarantine(files, [files.purging])
        purged.add(files.purging, [])
        return True
    return False


def _replace_damaged_list(files: Files) -> list[str]:
    """Keep a damaged purged.json from blocking this purge. Return what can come back without it."""
    try:
        purged.listed(files.purged)
    except Damaged:
        swap.quarantine(files, [files.purged])
        if not second_copy.fetch_purges(files):
            return ["older backups elsewhere: purged.json was damaged, so a restore undoes earlier purges"]
    return []


def resume(storage: SqliteStorage) -> None:
    with snapshots.upkeep(storage.files, wait=0):
        if os.path.exists(storage.files.purging):
            with storage.exclusive(0) as (connection, _):
                if not maintenance.checkpoint(connection, storage.files, wait=0):
                    raise Busy("A reader still holds the old pages.")
            _finish(storage)


def _finish(storage: SqliteStorage) -> list[str]:
    """Return the store's own files that could not be cleaned yet."""
    files = storage.files
    pending = purged.listed(files.purging)
    purged.add(files.purged, pending)
    with storage.exclusive() as (connection, head):
        with storage.changing(connection, head) as writer:
            for one in pending:
                purged.erase(connection, writer, one, fully=True)
        maintenance.compact(connection)
        clean = maintenance.checkpoint(connection, files, _READER_WAIT_SECONDS)
    fresh, head = snapshots.take(storage)
    remove(*(one.path for one in files.segments() if one[:2] < (head.at.timeline, head.segment)))
    for old in files.snapshots():
        if old.manual:
            _clean(files, old.path, pending)
        elif old.path != fresh.path:
            remove(old.path)
    left = _clean_quarantine(files, pending)
    staging.clear_staging(files)
    for folder in (files.journal, files.backups):
        sync_folder(folder)
    if storage.mirror:
        with storage.mirror.reporting():
            remove(*(one.path for one in storage.mirror.files.snapshots() if one.manual))
        second_copy.update(storage)
    if not clean:
        return [*left, f"{files.database}, until a long read ends; the purge then finishes by itself"]
    remove(files.purging)
    failures.clear(files.folder, "purge")
    return left


def _clean(files: Files, snapshot: str, pending: list[Purge]) -> None:
    if soundness.flaw(snapshot):
        swap.quarantine(files, [snapshot])
        return
    with staging.staging(files) as stage, closing(StagingDatabase(stage, snapshot)) as cleaned:
        with cleaned.write() as writer:
            for one in pending:
                purged.erase(cleaned.connection, writer, one, fully=True)
        maintenance.compact(cleaned.connection)
        with snapshots.drafted(cleaned.connection, files.partial):
            snapshots.publish(files.partial, snapshot)


def _clean_quarantine(files: Files, pending: list[Purge]) -> list[str]:
    """Erase the records from what repairs and restores replaced. Return the folders that keep them.

    A database that is still valid is written again without them. Other files cannot be. They are deleted if
    they name one of the records, unless they may hold the only copy of something else.
    """
    ids, left = [id for one in pending for _, _, id in one.records if id], []
    for name in sorted(names_in(files.quarantine)):
        kept = Files(os.path.join(files.quarantine, name))
        paths = [os.path.join(top, one) for top, _, names in os.walk(kept.folder) for one in names]
        if len(ids) <= _MOST_NEEDLES and not any(_names(path, id) for path in paths for id in ids):
            continue
        if _is_complete(kept):
            _clean(files, kept.database, pending)
            remove(*(path for path in paths if path != kept.database))
        elif "-restore-" in name or os.path.exists(os.path.join(kept.folder, "lost.txt")):
            left.append(kept.folder)
        else:
            remove(*paths)
    return left


def _is_complete(kept: Files) -> bool:
    """Whether the folder's database is valid, and has every change of the journal beside it."""
    with suppress(Damaged):
        head = Journal(kept).head()
        return soundness.verified_position(kept.database).change >= (head.at.change if head else 0)
    return False


def _names(path: str, id: str) -> bool:
    if not size_of(path):
        return False
    if path.endswith(".db"):
        return _holds(path, id)
    needle = id.encode() if path.endswith("-wal") else b"[%s," % dumps(id).encode()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(needle) >= 0


def _copies_elsewhere(storage: SqliteStorage) -> list[str]:
    files = storage.files
    left = []
    for path in backups.elsewhere(files):
        left += [path] if backups.may_exist(path) else []
        left += [f"{path}.partial"] if os.path.exists(f"{path}.partial") else []
    if mirror := storage.mirror:
        head = storage.journal.head()
        if mirror.is_failing():
            return [*left, f"{mirror.files.folder}, until its disk can be written again"]
        left += [mirror.files.quarantine] if names_in(mirror.files.quarantine) else []
        for name in sorted(names_in(mirror.root)):  # Those of this store's copies and earlier homes.
            other = Files(os.path.join(mirror.root, name))
            if other.folder != mirror.files.folder and os.access(other.head, os.R_OK):
                theirs = Journal(other).head()
                left += [other.folder] if theirs and head and theirs.at.store == head.at.store else []
    return left


def has_traces(files: Files, id: str) -> bool:
    replaced = glob.glob(f"{glob.escape(files.quarantine)}/**/*", recursive=True)
    kept = [path for path in replaced if os.path.isfile(path) and ".db" not in os.path.basename(path)]
    for path in [one.path for one in files.segments()] + kept:
        if size_of(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data.find(b"[%s," % dumps(id).encode()) >= 0:
                    return True
    return any(_holds(snapshot.path, id) for snapshot in files.snapshots())


def _holds(snapshot: str, id: str) -> bool:
    with suppress(Damaged), soundness.opened(snapshot) as connection:
        sql = "SELECT 1 FROM records WHERE id = ?1 UNION SELECT 1 FROM versions WHERE id = ?1"
        return bool(connection.execute(sql, (id,)).get)
    with Salvage(Path(snapshot), page_size=PAGE_BYTES, reserved=CHECKSUM_BYTES) as salvage:
        trees = [tree.name for tree in salvage.trees.values() if tree.table in ("records", "versions")]
        return any(row.get("id") == id for tree in trees for row in salvage.rows(tree, doubtful=True))
