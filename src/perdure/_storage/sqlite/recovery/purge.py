"""Erasing records from every file of the store.

A purge starts by syncing a marker that says what to erase, and each later step can be done again.
"""

import glob
import mmap
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import apsw

from perdure._base import failures
from perdure._base.errors import Busy, Damaged
from perdure._base.platform import sync_folder
from perdure._storage import shared
from perdure._storage.backup_paths import may_exist
from perdure._storage.protocol import RecordKey, StateValues
from perdure._storage.rows import dumps
from perdure._storage.salvage import Salvage
from perdure._storage.sqlite import maintenance, swap
from perdure._storage.sqlite.connections import CHECKSUM_BYTES, PAGE_BYTES
from perdure._storage.sqlite.database import SqliteDatabase
from perdure._storage.sqlite.files import Files, names_in, remove, remove_indexes, size_of
from perdure._storage.sqlite.filters import WITH_COLLECTION
from perdure._storage.sqlite.journal import Journal, Position
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import backups, snapshots, staging
from perdure._storage.sqlite.recovery.backups import Purge
from perdure._storage.sqlite.recovery.staging import StagingDatabase
from perdure._storage.sqlite.writer import SqliteWriter

_READER_WAIT_SECONDS = 3.0
_MAX_SEARCHED_IDS = 100  # Looking for more ids than this in a file takes longer than cleaning it.


def purge(storage: SqliteDatabase, record_keys: Sequence[RecordKey], state: StateValues) -> list[str]:
    storage.require_writable()
    files = storage.files
    with (
        snapshots.maintenance_lock(files),
        swap.resumable(files, "purge", lambda: os.path.exists(files.purging)),
    ):
        unknown = replace_damaged_marker(files)
        lost = _replace_damaged_list(files)
        with storage.exclusive() as (connection, head):
            ids = {one.name: one.id for one in SqliteReader(connection, {}).collections()}
            records = [(ids.get(collection, ""), collection, id) for collection, id in record_keys]
            new = Purge(head.at.store, head.at.timeline, head.at.change + 1, records, state)
            backups.add_purges(files.purging, [new])
            with storage.transaction(connection, head) as writer:
                erase(connection, writer, new, fully=True)
        left = _finish(storage) + _list_external_copies(storage) + lost
    return (
        [*left, "whatever an unfinished purge was to erase, until that is purged again"] if unknown else left
    )


def replace_damaged_marker(files: Files) -> bool:
    """Replace a damaged marker with an empty one, so the purge still ends.

    The caller holds the maintenance lock.
    """
    try:
        backups.read_purges(files.purging)
    except Damaged:
        swap.quarantine(files, [files.purging])
        backups.add_purges(files.purging, [])
        return True
    return False


def _replace_damaged_list(files: Files) -> list[str]:
    """Keep a damaged purged.json from blocking this purge. Return what can come back without it."""
    try:
        backups.read_purges(files.purged)
    except Damaged:
        swap.quarantine(files, [files.purged])
        if not backups.fetch_purges(files):
            return ["older backups elsewhere: purged.json was damaged, so a restore undoes earlier purges"]
    return []


def resume(storage: SqliteDatabase) -> None:
    with snapshots.maintenance_lock(storage.files, wait=0):
        if os.path.exists(storage.files.purging):
            with storage.exclusive(0) as (connection, _):
                if not maintenance.checkpoint(connection, storage.files, wait=0):
                    raise Busy("A reader still holds the old pages.")
            _finish(storage)


def _finish(storage: SqliteDatabase) -> list[str]:
    """Return the store's own files that could not be cleaned yet."""
    files = storage.files
    pending = backups.read_purges(files.purging)
    backups.add_purges(files.purged, pending)
    with storage.exclusive() as (connection, head):
        with storage.transaction(connection, head) as writer:
            for one in pending:
                erase(connection, writer, one, fully=True)
        maintenance.compact(connection)
        clean = maintenance.checkpoint(connection, files, _READER_WAIT_SECONDS)
    # An index file is written within a read, so after a whole checkpoint none can come from the old data.
    remove_indexes(files)
    fresh, head = snapshots.take(storage)
    remove(*(one.path for one in files.segments() if one[:2] < (head.at.timeline, head.segment)))
    for old in files.snapshots():
        if old.manual:
            _erase_from_snapshot(files, old.path, pending)
        elif old.path != fresh.path:
            remove(old.path)
    left = _clean_quarantine(files, pending)
    staging.clear_staging(files)
    for folder in (files.journal, files.backups):
        sync_folder(folder)
    if storage.replica:
        with storage.replica.record_failures():
            remove(*(one.path for one in storage.replica.files.snapshots() if one.manual))
        backups.update_replica(storage)
    if not clean:
        return [*left, f"{files.database}, until a long read ends; the purge then finishes by itself"]
    remove(files.purging)
    failures.clear(files.folder, "purge")
    return left


def _erase_from_snapshot(files: Files, snapshot: str, pending: list[Purge]) -> None:
    if snapshots.find_corruption(snapshot):
        swap.quarantine(files, [snapshot])
        return
    with staging.staging_folder(files) as stage, closing(StagingDatabase(stage, snapshot)) as cleaned:
        with cleaned.write() as writer:
            for one in pending:
                erase(cleaned.connection, writer, one, fully=True)
        maintenance.compact(cleaned.connection)
        with snapshots.verified_copy(cleaned.connection, files.partial):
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
        if len(ids) <= _MAX_SEARCHED_IDS and not any(_mentions_id(path, id) for path in paths for id in ids):
            continue
        if _is_complete(kept):
            _erase_from_snapshot(files, kept.database, pending)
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
        return snapshots.verify_file(kept.database).change >= (head.at.change if head else 0)
    return False


def _mentions_id(path: str, id: str) -> bool:
    if not size_of(path):
        return False
    if path.endswith(".db"):
        return _has_record(path, id)
    needle = id.encode() if path.endswith("-wal") else b"[%s," % dumps(id).encode()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(needle) >= 0


def _list_external_copies(storage: SqliteDatabase) -> list[str]:
    files = storage.files
    left = []
    for path in backups.list_external(files):
        left += [path] if may_exist(path) else []
        left += [f"{path}.partial"] if os.path.exists(f"{path}.partial") else []
    if replica := storage.replica:
        head = storage.journal.head()
        if replica.is_failing():
            return [*left, f"{replica.files.folder}, until its disk can be written again"]
        left += [replica.files.quarantine] if names_in(replica.files.quarantine) else []
        for name in sorted(names_in(replica.root)):  # Replicas of copies of this store, or of its old paths.
            other = Files(os.path.join(replica.root, name))
            if other.folder != replica.files.folder and os.access(other.head, os.R_OK):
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
    return any(_has_record(snapshot.path, id) for snapshot in files.snapshots())


def _has_record(snapshot: str, id: str) -> bool:
    with suppress(Damaged), snapshots.open_snapshot(snapshot) as connection:
        sql = "SELECT 1 FROM records WHERE id = ?1 UNION SELECT 1 FROM versions WHERE id = ?1"
        return bool(connection.execute(sql, (id,)).get)
    with Salvage(Path(snapshot), page_size=PAGE_BYTES, reserved=CHECKSUM_BYTES) as salvage:
        trees = [tree.name for tree in salvage.trees.values() if tree.table in ("records", "versions")]
        return any(row.get("id") == id for tree in trees for row in salvage.rows(tree, doubtful=True))


def reapply(built: StagingDatabase, purges: list[Purge], origin: Position) -> None:
    """Apply earlier purges to a staging database that was built from the data at `origin`."""
    change = built.at.change
    with built.write() as writer:
        collections = {one.id for one in writer.collections()}
        purges = [one for one in purges if one.concerns(origin, collections)]
        erased = [erase(built.connection, writer, one, fully=change < one.change) for one in purges]
    if any(erased) or any(origin.change < one.change for one in purges):
        maintenance.compact(built.connection)


def erase(connection: apsw.Connection, writer: SqliteWriter, purge: Purge, *, fully: bool) -> bool:
    """Remove the purged records. See `shared.apply_purge`."""

    def matching(table: str, before: int | None) -> list[RecordKey]:
        sql = f"""SELECT c.name, r.id FROM json_each(?1) wanted
            CROSS JOIN {table} r ON r.id = wanted.value ->> 2 {WITH_COLLECTION}
            WHERE (c.id = wanted.value ->> 0 OR wanted.value ->> 1 IN (c.name, ''))
            AND (?2 IS NULL OR r.change < ?2)"""
        return [RecordKey(*row) for row in connection.execute(sql, (dumps(purge.records), before))]

    return shared.apply_purge(writer, matching, purge.change, purge.marks, fully=fully)
