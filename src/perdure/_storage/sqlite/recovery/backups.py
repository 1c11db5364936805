"""Manual backups, the replica's snapshots, and the list of purges.

The list of purges is permanent, so that neither a restore nor a repair brings a purged record back.
"""

import json
import os
import shutil
import warnings
from contextlib import nullcontext, suppress
from typing import NamedTuple

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Damaged, InvalidInput, Notice, StorageFailed
from perdure._base.platform import atomic_write
from perdure._storage.backup_paths import may_exist, resolve_target
from perdure._storage.damage import damage_error
from perdure._storage.protocol import Snapshot, StateValues
from perdure._storage.sqlite import checksums, schema
from perdure._storage.sqlite.connections import translate_errors
from perdure._storage.sqlite.database import SqliteDatabase
from perdure._storage.sqlite.files import Files, make_folder, remove, size_of
from perdure._storage.sqlite.journal import Position
from perdure._storage.sqlite.recovery import snapshots
from perdure._storage.sqlite.replica import REPLICA_JOB, open_replica


class Purge(NamedTuple):
    store: str
    timeline: int
    change: int
    """Records written under these ids from this change on are new, and are kept."""
    records: list[tuple[str, str, str]]
    """The collection's id and name, and the record's id."""
    marks: StateValues

    def concerns(self, origin: Position, collections: set[str]) -> bool:
        """Whether the purge applies: the data is this store's from before it, or shares a collection id with
        it.

        Another store may use the same names, and a later timeline may have been restored from one.
        """
        is_earlier = origin.store == self.store and origin.timeline <= self.timeline
        return is_earlier or any(collection in collections for collection, _, _ in self.records)


def read_purges(path: str) -> list[Purge]:
    try:
        with open(path, "rb") as file:
            return [Purge(**one) for one in json.load(file)]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise damage_error(os.path.dirname(path), f"{os.path.basename(path)} cannot be read") from None


def add_purges(path: str, purges: list[Purge]) -> None:
    known = read_purges(path)
    known += [one for one in purges if one not in known]
    with atomic_write(path) as file:
        file.write(json.dumps([one._asdict() for one in known]).encode())


def list_folders(files: Files) -> list[Files]:
    """The store's folder, and its replica if there is one and its disk is there."""
    replica = open_replica(files)
    return [files, replica.files] if replica and os.access(replica.files.folder, os.R_OK) else [files]


def update_replica(storage: SqliteDatabase, wait: float | None = None) -> None:
    """Make the replica the same as the store's own. The caller holds the maintenance lock."""
    if not storage.replica:
        failures.clear(storage.folder, REPLICA_JOB)
        return
    local, remote = storage.files, storage.replica.files
    with storage.replica.record_failures():
        up_to_date = False
        while not up_to_date:
            with storage.exclusive(wait) as (_, head):
                up_to_date = storage.replica.follow(head)
        make_folder(remote.backups)
        kept = local.snapshots()
        for path in [one.path for one in kept] + [local.purged]:
            _copy_if_newer(
                path, os.path.join(remote.folder, os.path.relpath(path, local.folder)), remote.partial
            )
        if kept and kept[-1].timeline == head.at.timeline:
            own = [one.path for one in kept] + [one.path for one in local.segments()]
            theirs = [one.path for one in remote.snapshots()]
            theirs += [one.path for one in remote.segments() if one[:2] <= kept[-1][:2]]
            wanted = set(map(os.path.basename, own))
            remove(*(path for path in theirs if os.path.basename(path) not in wanted))
        failures.clear(storage.folder, REPLICA_JOB)


def fetch_backups(files: Files) -> None:
    """If the store has lost its manual backups, fetch them before `update_replica` deletes the replica's."""
    for remote in list_folders(files)[1:]:
        if not files.snapshots() and _has_same_purges(files, remote):
            for path in [
                one.path
                for one in remote.snapshots()
                if one.manual and not snapshots.find_corruption(one.path)
            ]:
                make_folder(files.backups)
                _copy_if_newer(path, os.path.join(files.backups, os.path.basename(path)), files.partial)


def fetch_purges(files: Files) -> bool:
    """Add what the replica lists to the store's own list. Return whether it lists anything."""
    for remote in list_folders(files)[1:]:
        with suppress(Damaged):  # `check` reports it.
            theirs, ours = read_purges(remote.purged), read_purges(files.purged)
            if any(one not in ours for one in theirs):
                add_purges(files.purged, theirs)
            return bool(theirs)
    return False


def _has_same_purges(files: Files, remote: Files) -> bool:
    """Whether the replica has applied every purge of the store."""
    with suppress(Damaged):
        theirs = read_purges(remote.purged)
        return all(one in theirs for one in read_purges(files.purged))
    return False


def _copy_if_newer(source: str, target: str, temporary: str) -> None:
    if not size_of(source) or (size_of(target) and _is_up_to_date(source, target)):
        return
    try:
        with open(source, "rb") as old, open(temporary, "wb", opener=_open_private) as new:
            shutil.copyfileobj(old, new, limits.MB)
        if (
            cause := snapshots.find_corruption(temporary)
            if source.endswith(".db")
            else _find_json_error(temporary)
        ):
            raise StorageFailed(f"the copy of {source} is damaged: {cause}; run `perdure repair`")
        snapshots.publish(temporary, target)
    finally:
        remove(temporary)


def _is_up_to_date(source: str, target: str) -> bool:
    if source.endswith(".db"):
        return os.path.getmtime(target) >= os.path.getmtime(source)
    # The list of purges only grows, and its time may come from a wrong clock.
    return size_of(target) >= size_of(source)


def _find_json_error(path: str) -> str | None:
    with suppress(ValueError), open(path, "rb") as file:
        json.load(file)
        return None
    return "it cannot be read"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def backup(storage: SqliteDatabase, destination: str | None) -> Snapshot:
    files = storage.files
    if destination in (None, files.backups):
        storage.require_writable()
        with snapshots.maintenance_lock(files):
            snapshot, _ = snapshots.take(storage, manual=True)
            update_replica(storage)
        return snapshot
    return _write_external(
        storage, resolve_target(destination or "", files.folder, ".db", checksums.is_snapshot)
    )


def _write_external(storage: SqliteDatabase, path: str) -> Snapshot:
    files, temporary = storage.files, f"{path}.partial"
    lock = nullcontext() if storage.read_only else snapshots.maintenance_lock(files)
    with lock, snapshots.open_source(storage) as connection:
        if os.path.exists(path) and _read_store_id(path) not in (None, schema.position(connection).store):
            raise InvalidInput(f"{path} is a backup of another store than {files.folder}. Name a new file.")
        if not storage.read_only and path not in (known := list_external(files)):
            _record_external(files, [*filter(may_exist, known), path])
        with (
            translate_errors(files.folder, os.path.dirname(path)),
            snapshots.verified_copy(connection, temporary) as summary,
        ):
            snapshots.publish(temporary, path)
    return Snapshot(path, summary[1])


def _record_external(files: Files, paths: list[str]) -> None:
    """Record the paths.

    A failure is only a warning, because a backup must work when the store's disk is full.
    """
    try:
        with atomic_write(files.exported) as file:
            file.write(json.dumps(paths).encode())
    except OSError as error:
        message = f"The store cannot record this backup ({error.strerror}), so a purge will not list it."
        warnings.warn(message, Notice, stacklevel=1)


def _read_store_id(snapshot: str) -> str | None:
    with suppress(apsw.Error, Damaged), snapshots.open_snapshot(snapshot) as connection:
        return schema.position(connection).store
    return None


def list_external(files: Files) -> list[str]:
    """The backups that were written outside the store, for a purge to name."""
    with suppress(FileNotFoundError, ValueError), open(files.exported, "rb") as file:
        return list(json.load(file))
    return []
