"""The `Storage` protocol for SQLite: the database, plus its backups, purges and maintenance.

The recovery package is imported on first use, so that a short command starts quickly.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from perdure._base.errors import Busy
from perdure._base.filters import Filter
from perdure._storage import damage
from perdure._storage.protocol import BackupStatus, RecordKey, Snapshot, StateValues, T, Unembedded, Writer
from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.connections import translate_errors
from perdure._storage.sqlite.database import SqliteDatabase
from perdure._storage.sqlite.files import INDEX_JOB, describe_location_risk, size_of
from perdure._storage.sqlite.replica import REPLICA_JOB
from perdure._storage.sqlite.writer import SqliteWriter

# A maintenance job waits this long for the write lock, and otherwise runs next time.
_WAIT_SECONDS = 0.5
_COMPACT_WAIT_SECONDS = 3.0
# A process that has changed more rows than this updates the index files when it closes the store.
_MANY_ROWS = 10_000


class SqliteStorage(SqliteDatabase):
    machine: str | None = None
    author: str | None = None
    builds_indexes = True
    """False in a process that cannot wait for the index files to be written."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.location = folder
        self._changed_rows = 0
        self._checked_indexes: object = None
        self._run_job("purge", self._resume_purge)

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[SqliteWriter]:
        with self.exclusive(wait) as (connection, head), self.transaction(connection, head, wait) as writer:
            if self._checked_indexes is not (indexes := self._indexes[1]):  # Once for each database.
                maintenance.remove_indexes_ahead(connection, self.files)
                self._checked_indexes = indexes
            before = connection.total_changes()
            yield writer
            self._changed_rows += connection.total_changes() - before
        if head.offset > maintenance.data_bytes(self.files):
            self._snapshot_if_due()

    def transact(self, change: Callable[[Writer], T], wait: float | None = None) -> T:
        with self.write(wait) as writer:
            return change(writer)

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        with self.read() as reader:
            return reader.backlog(selection, limit, among)

    def backup(self, destination: str | None) -> Snapshot:
        from perdure._storage.sqlite.recovery import backups

        with translate_errors(self.folder):
            return backups.backup(self, destination)

    def purge(self, record_keys: Sequence[RecordKey], state: StateValues) -> list[str]:
        from perdure._storage.sqlite.recovery import purge

        with translate_errors(self.folder):
            left = purge.purge(self, record_keys, state)
        self._update_indexes()
        return left

    def has_traces(self, id: str) -> bool:
        from perdure._storage.sqlite.recovery import purge

        with translate_errors(self.folder):
            return purge.has_traces(self.files, id)

    def backup_status(self) -> BackupStatus:
        with translate_errors(self.folder):
            files = self.files
            kept = files.snapshots()
            quarantined = [
                os.path.join(top, name) for top, _, names in os.walk(files.quarantine) for name in names
            ]
            warnings = [risk] if (risk := describe_location_risk(files.folder)) else []
            if os.path.exists(files.purging):
                warnings.append(
                    "A purge is not finished, so what it erases is still on disk. Run `perdure repair`."
                )
            return BackupStatus(
                wal_bytes=size_of(files.wal),
                journal_bytes=sum(size_of(one.path) for one in files.segments()),
                index_bytes=sum(map(size_of, files.index_paths())),
                backup_bytes=sum(size_of(one.path) for one in kept),
                quarantine_bytes=sum(map(size_of, quarantined)),
                # Nothing but a checkpoint writes to the main file.
                last_checkpoint=datetime.fromtimestamp(int(os.path.getmtime(files.database)), UTC),
                last_snapshot=datetime.fromisoformat(kept[-1].taken) if kept else None,
                second_copy=self.replica.files.folder if self.replica else None,
                warnings=damage.describe(files.folder) + warnings,
            )

    def compact(self) -> None:
        from perdure._storage.sqlite.recovery import backups, snapshots

        with translate_errors(self.folder):
            with self.exclusive() as (connection, _):
                maintenance.compact(connection)
                if not maintenance.checkpoint(connection, self.files, _COMPACT_WAIT_SECONDS):
                    raise Busy(
                        f"A long read keeps the store in {self.folder} from releasing its free space. "
                        "Compact it again when that has ended."
                    )
            with snapshots.maintenance_lock(self.files):
                for _round in range(snapshots.KEPT):
                    if maintenance.is_overgrown(self.files):
                        snapshots.take(self)
                backups.update_replica(self)
        self._update_indexes()

    def close(self) -> None:
        with closing(self._pool):
            if not self.read_only and not self._pool.closed:
                if size_of(self.files.wal):
                    with self._record_failures("checkpoint"), self.exclusive(0) as (connection, _):
                        maintenance.checkpoint(connection, self.files, wait=0)
                if self._written and self.replica:
                    self._run_job(REPLICA_JOB, self._update_replica)
                if self._written:
                    self._snapshot_if_due()
                is_behind = any(getattr(one, "is_behind", False) for one in list(self._indexes[1].values()))
                if is_behind or self._changed_rows > _MANY_ROWS:
                    self._update_indexes()
        self._indexes = (None, {})

    # Maintenance

    def maintain(self) -> None:
        self._run_job("purge", self._resume_purge)
        self._run_job("checkpoint", self._checkpoint)
        self._run_job("snapshot", self._take_snapshot)
        self._run_job(REPLICA_JOB, self._update_replica)
        self._update_indexes()

    def _run_job(self, name: str, job: Callable[[], None]) -> bool:
        """Return whether the job completed. `status` reports a failure under the job's name."""
        if not self.read_only:
            with self._record_failures(name):
                job()
                return True
        return False

    def _resume_purge(self) -> None:
        if os.path.exists(self.files.purging):
            from perdure._storage.sqlite.recovery import purge

            purge.resume(self)

    def _update_indexes(self) -> None:
        def update() -> None:
            with self.view() as (connection, _):
                is_needed = maintenance.may_need_index_files(connection, self.files)
            if is_needed and not maintenance.has_indexing_just_failed(self.files):
                from perdure._storage.sqlite.index_upkeep import update_indexes

                update_indexes(self)

        self._changed_rows = 0
        if self.builds_indexes:
            self._run_job(INDEX_JOB, update)

    def _checkpoint(self) -> None:
        more = True
        while more:
            with self.exclusive(_WAIT_SECONDS) as (connection, _):
                more = maintenance.release_space(connection)
                if size_of(self.files.wal):
                    maintenance.checkpoint(connection, self.files, maintenance.READER_WAIT_SECONDS)

    def _snapshot_if_due(self) -> None:
        if (start := time.monotonic()) > self._backoff_until:
            with self._record_failures("snapshot"):
                head = self.journal.head()
                if head and maintenance.is_snapshot_due(self.files, head, self._written):
                    if not self._run_job("snapshot", self._take_snapshot):
                        self._back_off(start)
                    self._written = 0

    def _take_snapshot(self) -> None:
        from perdure._storage.sqlite.recovery import backups, snapshots

        with snapshots.maintenance_lock(self.files, wait=0):
            head = self.journal.head()
            if head and maintenance.is_snapshot_due(self.files, head):
                snapshots.take(self, _WAIT_SECONDS)
                backups.update_replica(self, _WAIT_SECONDS)
            elif head:
                snapshots.prune_replaced(self.files, head)

    def _update_replica(self) -> None:
        from perdure._storage.sqlite.recovery import backups, snapshots

        with snapshots.maintenance_lock(self.files, wait=0):
            backups.update_replica(self, _WAIT_SECONDS)
