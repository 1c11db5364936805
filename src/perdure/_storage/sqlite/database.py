"""A store's SQLite database: opening it, and its read and write transactions."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Busy, Damaged, Error, Notice, StorageFailed
from perdure._base.platform import sync_folder
from perdure._storage.damage import damage_error
from perdure._storage.sqlite import maintenance, schema, swap
from perdure._storage.sqlite.checksums import WalWatch
from perdure._storage.sqlite.commit import Committer
from perdure._storage.sqlite.connections import (
    WAL_BYTES,
    Lease,
    Pool,
    busy_timeout,
    connect,
    require_database,
    translate_errors,
)
from perdure._storage.sqlite.files import Files, describe_location_risk, remove, size_of
from perdure._storage.sqlite.journal import Head, Journal, Position
from perdure._storage.sqlite.lock import WriteLock, busy_error
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.replica import open_replica
from perdure._storage.sqlite.writer import SqliteWriter

_OTHER_PROGRAM = "a program other than perdure"
# After failed maintenance, writes do not retry it for this many times as long as it took.
_BACKOFF_FACTOR = 10


class SqliteDatabase:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files = Files(folder)
        self.journal = Journal(self.files)
        self.replica = open_replica(self.files)
        self._write_lock = WriteLock(self.files.run)
        self._committer = Committer(self.files)
        self._wal = WalWatch(self.files)
        self._pool = Pool(self._connect, self._identity)
        self._indexes: tuple[object, dict[str, Any]] = (None, {})  # (version of the tables, indexes)
        self._inode = 0  # The database's, as of the last connection taken.
        self._written = 0
        self._backoff_until = 0.0
        self.read_only = not all(
            os.access(path, os.W_OK) or not os.path.exists(path) for path in (folder, self.files.database)
        )
        try:
            with translate_errors(folder):
                self._open()
        except BaseException:
            self._pool.close()
            raise

    # Opening

    def _open(self) -> None:
        if not os.path.exists(self.files.database):
            self._create()
        with self._pool.acquire() as connection:
            current = schema.is_current(connection, self.folder)
            # A snapshot that was put in a folder by hand becomes a store.
            current &= self.read_only or connection.pragma("journal_mode") == "wal"
        if not current:
            with self._lock_connection(None) as connection:
                self._committer.find_entries_past_head(self.journal.head(), schema.position(connection))
                schema.migrate(connection, self.folder)
                connection.pragma("journal_mode", "WAL")
        head = self.journal.head()
        remote = self.replica.head() if self.replica else None
        with self.view() as (_, at):
            self._committer.require_not_behind(remote, at)
            up_to_date = head and head.at == at and self.journal.ends_at(head)
            if not up_to_date and self.read_only:
                self._committer.find_entries_past_head(head, at)
        if not up_to_date:
            # If the write lock is taken or the disk is full, acknowledged writes can still be read.
            with _suppress_unless_damaged(), self.exclusive(0):
                pass

    def _create(self) -> None:
        if os.path.exists(self.folder) and not os.path.isdir(self.folder):
            raise StorageFailed(f"{self.folder} is a file, and a store is a folder. Name a folder.")
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        self.files.refuse_foreign_files()
        with self._write_lock.acquire(limits.WRITE_WAIT_SECONDS):
            swap.finish(self.files)
            if os.path.exists(self.files.database):
                return
            if self.files.has_history() or (self.replica and self.replica.head()):
                raise damage_error(self.folder, "perdure.db is missing")
            os.chmod(self.folder, 0o700)
            with suppress(PermissionError):  # The parent folder may not be ours to read.
                sync_folder(os.path.dirname(self.folder))
            remove(self.files.checkpoint)  # It could only belong to an earlier store in this folder.
            schema.create(self.files.database)
        if risk := describe_location_risk(self.folder):
            warnings.warn(risk, Notice, stacklevel=1)

    def _connect(self) -> apsw.Connection:
        with nullcontext() if self.read_only else swap.guard_open(self.files):
            require_database(self.files)
            return connect(self.files.database, read_only=self.read_only)

    def _identity(self) -> object:
        """Identify the current database and WAL files. Connections to replaced files are dropped."""
        found = None
        try:
            database = os.stat(self.files.database)
            self._inode, found = database.st_ino, (database.st_ino, database.st_size > 0)
            return found, os.stat(self.files.wal).st_ino
        except FileNotFoundError:
            return found

    # Reading

    @contextmanager
    def read(self) -> Iterator[SqliteReader]:
        with self.view() as (connection, at):
            yield SqliteReader(connection, self._indexes_of(connection, at))

    @contextmanager
    def view(self) -> Iterator[tuple[apsw.Connection, Position]]:
        """A read transaction that holds every acknowledged change."""
        with translate_errors(self.folder, note_damage=True):
            try:
                lease, at = self._begin_read()
            except (Damaged, apsw.Error):
                if self.read_only:
                    raise
                with swap.guard_open(self.files):  # A swap may have been in progress.
                    lease, at = self._begin_read()
            try:
                yield lease.connection, at
                if lease.connection.in_transaction:
                    lease.connection.execute("COMMIT")  # It may have made a temporary table.
            finally:
                self._end_read(lease)

    def _begin_read(self) -> tuple[Lease, Position]:
        head = self.journal.head()
        lease = self._pool.take()
        try:
            if not self.read_only:  # A read-only store's WAL was verified by SQLite on opening.
                self._wal.verify_if_changed(lease.connection)
            lease.connection.execute("BEGIN")
            at = schema.position(lease.connection)
            self._committer.require_up_to_date(head, at)
        except BaseException:
            self._end_read(lease)
            raise
        return lease, at

    def _end_read(self, lease: Lease) -> None:
        try:
            if lease.connection.in_transaction:
                lease.connection.execute("ROLLBACK")
        finally:
            self._pool.give_back(lease)

    @contextmanager
    def acquire(self) -> Iterator[apsw.Connection]:
        """A connection outside any transaction, to a store that has just been verified."""
        with self.view():
            pass
        with self._pool.acquire() as connection:
            yield connection

    def _indexes_of(self, connection: apsw.Connection, at: Position) -> dict[str, Any]:
        """The in-memory indexes.

        They are dropped when keys restart: in another file, store, timeline or rebuilt table.
        """
        tables = (self._inode, at.store, at.timeline, connection.execute("PRAGMA schema_version").get)
        known, indexes = self._indexes
        if known != tables:
            self._indexes = _, indexes = tables, {}
        return indexes

    # Writing

    @contextmanager
    def transaction(
        self, connection: apsw.Connection, head: Head, wait: float | None = None
    ) -> Iterator[SqliteWriter]:
        """One write transaction. The caller holds the write lock."""
        _begin(connection, limits.WRITE_WAIT_SECONDS if wait is None else wait)
        following = head
        try:
            writer = SqliteWriter(connection, self._indexes_of(connection, head.at))
            yield writer
            writer.finish()
            maintenance.release_space(connection)
            if change := writer.journal_entry(head.at):
                following = self._committer.commit(connection, head, change)
            else:
                connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
        self._written += following.offset - head.offset
        if self.replica:
            with self.replica.record_failures():
                self.replica.follow(following, following.offset - head.offset)
        if size_of(self.files.wal) > WAL_BYTES and (start := time.monotonic()) > self._backoff_until:
            # Restarting the WAL truncates its file to that size.
            wait, mode = maintenance.READER_WAIT_SECONDS, apsw.SQLITE_CHECKPOINT_RESTART
            with self._record_failures("checkpoint"):
                if not maintenance.checkpoint(connection, self.files, wait, mode):
                    self._back_off(start)

    @contextmanager
    def exclusive(self, wait: float | None = None) -> Iterator[tuple[apsw.Connection, Head]]:
        """Hold the write lock, with the database and the journal at the same change."""
        with self._lock_connection(wait) as connection:
            schema.is_current(connection, self.folder)  # A newer perdure may have migrated it.
            head = self._committer.recover(connection)
            if self.replica:
                self._committer.require_not_behind(self.replica.head(), head.at)
            yield connection, head

    @contextmanager
    def _lock_connection(self, wait: float | None) -> Iterator[apsw.Connection]:
        self.require_writable()
        wait = limits.WRITE_WAIT_SECONDS if wait is None else wait
        with translate_errors(self.folder, note_damage=True), self._write_lock.acquire(wait):
            swap.finish(self.files)
            with self._pool.acquire() as connection, self._wal.track_write(connection):
                yield connection

    def require_writable(self) -> None:
        if self.read_only:
            raise read_only_error(self.folder)

    def blocker(self) -> str | None:
        if self.read_only:
            return None
        try:
            with self._lock_connection(0) as connection:
                try:
                    _begin(connection, 0.5)
                except Busy:
                    return _OTHER_PROGRAM
                connection.execute("ROLLBACK")
                return None
        except Busy:
            with translate_errors(self.folder):
                return self._write_lock.blocker()

    def size(self) -> int:
        return size_of(self.files.database) + size_of(self.files.wal)

    @contextmanager
    def _record_failures(self, what: str) -> Iterator[None]:
        """Record a failure for `status` and suppress it, because the preceding write is already durable."""
        try:
            with translate_errors(self.folder):
                yield
        except Busy:
            pass  # The lock's holder, or a later run, does the work.
        except Error as error:
            if os.path.isdir(self.folder):
                failures.record(self.folder, what, str(error))

    def _back_off(self, start: float) -> None:
        self._backoff_until = start + (_BACKOFF_FACTOR + 1) * (time.monotonic() - start)


def read_only_error(folder: str) -> StorageFailed:
    return StorageFailed(f"The store in {folder} is read-only. Copy it, or change its permissions.")


@contextmanager
def _suppress_unless_damaged() -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except (Busy, StorageFailed):
        pass


def _begin(connection: apsw.Connection, wait: float) -> None:
    try:
        with busy_timeout(connection, wait):
            connection.execute("BEGIN IMMEDIATE")
    except apsw.BusyError:
        raise busy_error(_OTHER_PROGRAM, wait) from None
