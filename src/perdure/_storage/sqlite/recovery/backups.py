"""The snapshots that somebody asks for: among the store's own, or anywhere else."""

import json
import os
import warnings
from contextlib import nullcontext, suppress

import apsw

from perdure._base.errors import Damaged, InvalidInput, Notice
from perdure._base.platform import atomic_write
from perdure._storage.backup_paths import may_exist as may_exist
from perdure._storage.backup_paths import target
from perdure._storage.protocol import Snapshot
from perdure._storage.sqlite import checksums, schema
from perdure._storage.sqlite.connections import explained
from perdure._storage.sqlite.files import Files
from perdure._storage.sqlite.recovery import second_copy, snapshots, soundness
from perdure._storage.sqlite.storage import SqliteStorage


def backup(storage: "SqliteStorage", destination: str | None) -> Snapshot:
    files = storage.files
    if destination in (None, files.backups):
        storage.require_writable()
        with snapshots.upkeep(files):
            snapshot, _ = snapshots.take(storage, manual=True)
            second_copy.update(storage)
        return snapshot
    return _write_elsewhere(storage, target(destination or "", files.folder, ".db", checksums.is_snapshot))


def _write_elsewhere(storage: SqliteStorage, path: str) -> Snapshot:
    files, draft = storage.files, f"{path}.partial"
    lock = nullcontext() if storage.read_only else snapshots.upkeep(files)
    with lock, snapshots.original(storage) as connection:
        if os.path.exists(path) and _store_of(path) not in (None, schema.position(connection).store):
            raise InvalidInput(f"{path} is a backup of another store than {files.folder}. Name a new file.")
        if not storage.read_only and path not in (known := elsewhere(files)):
            _note(files, [*filter(may_exist, known), path])
        with (
            explained(files.folder, os.path.dirname(path)),
            snapshots.drafted(connection, draft) as facts,
        ):
            snapshots.publish(draft, path)
    return Snapshot(path, facts[1])


def _note(files: Files, paths: list[str]) -> None:
    """A full disk is when a backup elsewhere is most wanted, so this must not stop one."""
    try:
        with atomic_write(files.exported) as file:
            file.write(json.dumps(paths).encode())
    except OSError as error:
        message = f"The store cannot note this backup ({error.strerror}), so a purge will not name it."
        warnings.warn(message, Notice, stacklevel=1)


def _store_of(snapshot: str) -> str | None:
    with suppress(apsw.Error, Damaged), soundness.opened(snapshot) as connection:
        return schema.position(connection).store
    return None


def elsewhere(files: Files) -> list[str]:
    """The backups that were written outside the store, for a purge to name."""
    with suppress(FileNotFoundError, ValueError), open(files.exported, "rb") as file:
        return list(json.load(file))
    return []
