"""Erasing records from every file of the store.

A purge starts by syncing a marker that says what to erase, and each later step can be done again.
What it erased is listed for good, so that neither a restore nor a repair brings it back.
"""

import glob
import json
import mmap
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

import apsw

from perdure._base import failures
from perdure._base.errors import Busy, Damaged
from perdure._base.system import replacing, sync_folder
from perdure._storage.protocol import Address, Marks
from perdure._storage.rows import dumps
from perdure._storage.sqlite import housekeeping, swap
from perdure._storage.sqlite.columns import WITH_COLLECTION
from perdure._storage.sqlite.connections import damaged
from perdure._storage.sqlite.files import Files, names_in, remove, size_of
from perdure._storage.sqlite.journal import Journal
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import draft, snapshots, soundness
from perdure._storage.sqlite.recovery.draft import Draft
from perdure._storage.sqlite.writer import SqliteWriter

if TYPE_CHECKING:
    from perdure._storage.sqlite.storage import SqliteStorage

_READER_WAIT_SECONDS = 3.0


class Purge(NamedTuple):
    change: int
    """What was written under these ids from this change on is new, and stays."""
    records: list[tuple[str, str, str]]
    """The collection's id and name, and the record's id."""
    marks: Marks


def listed(path: str) -> list[Purge]:
    try:
        with open(path, "rb") as file:
            return [Purge(*one) for one in json.load(file)]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise damaged(os.path.dirname(path), f"{os.path.basename(path)} cannot be read") from None


def _add(path: str, purges: list[Purge]) -> None:
    known = listed(path)
    with replacing(path) as file:
        file.write(json.dumps(known + [one for one in purges if one not in known]).encode())


def has_reached(files: Files, far: Files) -> bool:
    """Whether the second copy is known to be clean of all that the store has purged."""
    with suppress(Damaged):
        theirs = listed(far.purged)
        return all(one in theirs for one in listed(files.purged))
    return False


def fetch_list(files: Files, far: Files) -> bool:
    """Add what the second copy lists to the store's own list. Return whether it lists anything."""
    with suppress(Damaged):  # `check` reports it.
        theirs, ours = listed(far.purged), listed(files.purged)
        if any(one not in ours for one in theirs):
            _add(files.purged, theirs)
        return bool(theirs)
    return False


def purge(storage: "SqliteStorage", addresses: Sequence[Address], marks: Marks) -> list[str]:
    storage.require_writable()
    files = storage.files
    with snapshots.upkeep(files), swap.resumable(files, "purge", lambda: os.path.exists(files.purging)):
        with storage.exclusive() as (connection, head):
            ids = {one.name: one.id for one in SqliteReader(connection, {}).collections()}
            records = [(ids.get(collection, ""), collection, id) for collection, id in addresses]
            _add(files.purging, [new := Purge(head.at.change + 1, records, marks)])
            with storage.changing(connection, head) as writer:
                _erase(connection, writer, new, fully=True)
        return _finish(storage) + _copies_elsewhere(storage)


def resume(storage: "SqliteStorage") -> None:
    with snapshots.upkeep(storage.files, wait=0):
        if os.path.exists(storage.files.purging):
            with storage.exclusive(0) as (connection, _):
                if not housekeeping.checkpoint(connection, storage.files, wait=0):
                    raise Busy("A reader still holds the old pages.")
            _finish(storage)


def _finish(storage: "SqliteStorage") -> list[str]:
    """Return the store's own files that could not be cleaned yet."""
    files = storage.files
    pending = listed(files.purging)
    _add(files.purged, pending)
    with storage.exclusive() as (connection, head):
        with storage.changing(connection, head) as writer:
            for one in pending:
                _erase(connection, writer, one, fully=True)
        housekeeping.compact(connection)
        clean = housekeeping.checkpoint(connection, files, _READER_WAIT_SECONDS)
    fresh, head = snapshots.take(storage)
    remove(*(one.path for one in files.segments() if one[:2] < (head.at.timeline, head.segment)))
    for old in files.snapshots():
        if old.manual:
            _clean(files, old.path, pending)
        elif old.path != fresh.path:
            remove(old.path)
    draft.clear_staging(files)
    for folder in (files.journal, files.backups):
        sync_folder(folder)
    if storage.mirror:
        with storage.mirror.reporting():
            remove(*(one.path for one in storage.mirror.files.snapshots() if one.manual))
        snapshots.update_mirror(storage)
    if not clean:
        return [f"{files.database}, until a long read ends; the purge then finishes by itself"]
    remove(files.purging)
    failures.clear(files.folder, "purge")
    return []


def _clean(files: Files, snapshot: str, pending: list[Purge]) -> None:
    if soundness.flaw(snapshot):
        swap.quarantine(files, [snapshot])
        return
    with draft.staging(files) as stage, closing(Draft(stage, snapshot)) as cleaned:
        with cleaned.write() as writer:
            for one in pending:
                _erase(cleaned.connection, writer, one, fully=True)
        housekeeping.compact(cleaned.connection)
        with snapshots.drafted(cleaned.connection, files.partial):
            snapshots.publish(files.partial, snapshot)


def honour(built: Draft, purges: list[Purge], since: int) -> None:
    """Erase what was purged from a draft that was built on the data of the change `since`."""
    change = built.at.change
    with built.write() as writer:
        erased = [_erase(built.connection, writer, one, fully=change < one.change) for one in purges]
    if any(erased) or any(since < one.change for one in purges):
        housekeeping.compact(built.connection)


def _erase(connection: apsw.Connection, writer: SqliteWriter, purge: Purge, *, fully: bool) -> bool:
    """Remove the records as they were before the purge; `fully`, all their versions too."""

    def matching(table: str, before: int | None) -> list[Address]:
        sql = f"""SELECT c.name, r.id FROM json_each(?1) wanted
            CROSS JOIN {table} r ON r.id = wanted.value ->> 2 {WITH_COLLECTION}
            WHERE (c.id = wanted.value ->> 0 OR wanted.value ->> 1 IN (c.name, ''))
            AND (?2 IS NULL OR r.change < ?2)"""
        return [Address(*row) for row in connection.execute(sql, (dumps(purge.records), before))]

    removed = writer.remove(matching("records", purge.change), keep_version=False)
    if not (fully or removed or matching("versions", purge.change)):
        return False
    for address in matching("versions", None):
        writer.drop_last_version(address)
    for topic, values in purge.marks.items():
        writer.set_marks(topic, values)
    return True


def _copies_elsewhere(storage: "SqliteStorage") -> list[str]:
    files = storage.files
    left = [os.path.join(files.quarantine, name) for name in sorted(names_in(files.quarantine))]
    for path in snapshots.exported(files):
        left += [path] if snapshots.may_exist(path) else []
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
    for snapshot in files.snapshots():
        with soundness.opened(snapshot.path) as connection:
            sql = "SELECT 1 FROM records WHERE id = ?1 UNION SELECT 1 FROM versions WHERE id = ?1"
            if connection.execute(sql, (id,)).get:
                return True
    return False
