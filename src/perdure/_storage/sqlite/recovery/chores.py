"""The chores that keep a store small and covered, and the facts about them that `status` shows."""

import os
from collections.abc import Callable
from datetime import UTC, datetime

from perdure._base.errors import Busy
from perdure._storage import damage
from perdure._storage.protocol import BackupStatus
from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.files import size_of, warning
from perdure._storage.sqlite.recovery import purge, second_copy, snapshots
from perdure._storage.sqlite.storage import SqliteStorage

# A chore that finds the turn taken waits this long for it, and then leaves it for its next round.
_WAIT_SECONDS = 0.5
_COMPACT_WAIT_SECONDS = 3.0


def _checkpoint(storage: SqliteStorage) -> None:
    more = True
    while more:
        with storage.exclusive(_WAIT_SECONDS) as (connection, _):
            more = maintenance.release_space(connection)
            if size_of(storage.files.wal):
                maintenance.checkpoint(connection, storage.files, maintenance.READER_WAIT_SECONDS)


def _snapshot(storage: SqliteStorage) -> None:
    with snapshots.upkeep(storage.files, wait=0):
        head = storage.journal.head()
        if head and maintenance.snapshot_is_due(storage.files, head):
            snapshots.take(storage, _WAIT_SECONDS)
            second_copy.update(storage, _WAIT_SECONDS)
        elif head:
            snapshots.prune_replaced(storage.files, head)


def _mirror(storage: SqliteStorage) -> None:
    with snapshots.upkeep(storage.files, wait=0):
        second_copy.update(storage, _WAIT_SECONDS)


def _purge(storage: SqliteStorage) -> None:
    if os.path.exists(storage.files.purging):
        purge.resume(storage)


CHORES: dict[str, Callable[[SqliteStorage], None]] = {
    "purge": _purge,
    "checkpoint": _checkpoint,
    "snapshot": _snapshot,
    "second copy": _mirror,
}


def compact(storage: SqliteStorage) -> None:
    with storage.exclusive() as (connection, _):
        maintenance.compact(connection)
        if not maintenance.checkpoint(connection, storage.files, _COMPACT_WAIT_SECONDS):
            raise Busy(
                f"A long read keeps the store in {storage.folder} from giving its space back. "
                "Compact it again when that has ended."
            )
    with snapshots.upkeep(storage.files):
        for _round in range(snapshots.KEPT):
            if maintenance.is_overgrown(storage.files):
                snapshots.take(storage)
        second_copy.update(storage)


def copies(storage: SqliteStorage) -> BackupStatus:
    files = storage.files
    kept = files.snapshots()
    quarantined = [os.path.join(top, name) for top, _, names in os.walk(files.quarantine) for name in names]
    warnings = [risk] if (risk := warning(files.folder)) else []
    if os.path.exists(files.purging):
        warnings.append("A purge is not finished, so what it erases is still on disk. Run `perdure repair`.")
    return BackupStatus(
        wal_bytes=size_of(files.wal),
        journal_bytes=sum(size_of(one.path) for one in files.segments()),
        backup_bytes=sum(size_of(one.path) for one in kept),
        quarantine_bytes=sum(map(size_of, quarantined)),
        # Nothing but a checkpoint writes to the main file.
        last_checkpoint=datetime.fromtimestamp(int(os.path.getmtime(files.database)), UTC),
        last_snapshot=datetime.fromisoformat(kept[-1].taken) if kept else None,
        second_copy=storage.mirror.files.folder if storage.mirror else None,
        warnings=damage.describe(files.folder) + warnings,
    )
