"""A store's folder: opening it, reading it, and the one doorway through which it is written."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import apsw

from perdure._base import failures, limits
from perdure._base.config import read_config
from perdure._base.errors import Busy, Damaged, Error, Notice, StorageFailed
from perdure._base.filters import Filter
from perdure._base.platform import sync_folder
from perdure._storage.damage import damaged
from perdure._storage.protocol import BackupStatus, RecordKey, Snapshot, StateValues, Unembedded
from perdure._storage.sqlite import maintenance, schema, swap
from perdure._storage.sqlite.checksums import WalWatch
from perdure._storage.sqlite.commit import Committer
from perdure._storage.sqlite.connections import WAL_BYTES, Pool, connect, explained, require_database, waiting
from perdure._storage.sqlite.files import Files, remove, size_of
from perdure._storage.sqlite.journal import Head, Journal, Position
from perdure._storage.sqlite.lock import WriteLock, busy
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.writer import SqliteWriter

if TYPE_CHECKING:
    from perdure._storage.sqlite.replica import Replica

_OUTSIDER = "a program other than perdure"
# After housekeeping that came to nothing, writes leave it alone for this many times as long as it took.
_REST = 10


def mirror_of(files: Files) -> "Replica | None":
    root = read_config(files.folder).second_copy
    if root is None:
        return None
    from perdure._storage.sqlite.replica import Replica

    return Replica(files, root)


class SqliteStorage:
    machine: str | None = None
    author: str | None = None

    def __init__(self, folder: str) -> None:
        self.location = self.folder = folder
        self.files = Files(folder)
        self.journal = Journal(self.files)
        self.mirror = mirror_of(self.files)
        self._turn = WriteLock(self.files.run)
        self._lockstep = Committer(self.files)
        self._wal = WalWatch(self.files)
        self._pool = Pool(self._connect, self._identity)
        self._indexes: tuple[object, dict[str, Any]] = (None, {})  # With the tables that they are of.
        self._written = 0
        self._resting_until = 0.0
        self.read_only = not all(
            os.access(path, os.W_OK) or not os.path.exists(path) for path in (folder, self.files.database)
        )
        try:
            with explained(folder):
                self._open()
        except BaseException:
            self._pool.close()
            raise

    # Opening

    def _open(self) -> None:
        if not os.path.exists(self.files.database):
            self._create()
        with self._pool.lend() as connection:
            current = schema.is_current(connection, self.folder)
            # A snapshot that was put in a folder by hand becomes a store.
            current &= self.read_only or connection.pragma("journal_mode") == "wal"
        if not current:
            with self._held(None) as connection:
                self._lockstep.unmarked(self.journal.head(), schema.position(connection))
                schema.migrate(connection, self.folder)
                connection.pragma("journal_mode", "WAL")
        head = self.journal.head()
        far = self.mirror.head() if self.mirror else None
        with self.view() as (_, at):
            self._lockstep.require_not_behind(far, at)
            level = head and head.at == at and self.journal.ends_at(head)
            if not level and self.read_only:
                self._lockstep.unmarked(head, at)
        if not level:
            # If the turn is taken or the disk is full, what is acknowledged can be read all the same.
            with _unless_damaged(), self.exclusive(0):
                pass
        if os.path.exists(self.files.purging):
            self._in_background("purge")

    def _create(self) -> None:
        if os.path.exists(self.folder) and not os.path.isdir(self.folder):
            raise StorageFailed(f"{self.folder} is a file, and a store is a folder. Name a folder.")
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        self.files.refuse_strangers()
        with self._turn.held(limits.WRITE_WAIT_SECONDS):
            swap.finish(self.files)
            if os.path.exists(self.files.database):
                return
            if self.files.has_history() or (self.mirror and self.mirror.head()):
                raise damaged(self.folder, "perdure.db is missing")
            os.chmod(self.folder, 0o700)
            with suppress(PermissionError):  # The parent folder may not be ours to read.
                sync_folder(os.path.dirname(self.folder))
            remove(self.files.checkpoint)  # It would be of an earlier store in this folder.
            schema.create(self.files.database)
        from perdure._storage.sqlite.files import warning

        if risk := warning(self.folder):
            warnings.warn(risk, Notice, stacklevel=1)

    def _connect(self) -> apsw.Connection:
        with nullcontext() if self.read_only else swap.opening(self.files):
            require_database(self.files)
            return connect(self.files.database, read_only=self.read_only)

    def _identity(self) -> object:
        """Which files the names stand for now. Connections to other ones are dropped."""
        with suppress(FileNotFoundError):
            database = os.stat(self.files.database)
            with suppress(FileNotFoundError):
                return database.st_ino, database.st_size > 0, os.stat(self.files.wal).st_ino
            return database.st_ino, database.st_size > 0
        return None

    # Reading

    @contextmanager
    def read(self) -> Iterator[SqliteReader]:
        with self.view() as (connection, at):
            yield SqliteReader(connection, self._indexes_of(connection, at))

    @contextmanager
    def view(self) -> Iterator[tuple[apsw.Connection, Position]]:
        """A read transaction that holds every acknowledged change."""
        with explained(self.folder, note_damage=True), ExitStack() as stack:
            try:
                view = stack.enter_context(self._view())
            except (Damaged, apsw.Error):
                if self.read_only:
                    raise
                with swap.opening(self.files):  # The files may have been caught halfway through a swap.
                    view = stack.enter_context(self._view())
            yield view

    @contextmanager
    def _view(self) -> Iterator[tuple[apsw.Connection, Position]]:
        head = self.journal.head()
        with self._pool.lend() as connection:
            if not self.read_only:  # Nobody keeps such a WAL open, so SQLite has just verified it.
                self._wal.look(connection)
            with connection:
                at = schema.position(connection)
                self._lockstep.require_level(head, at)
                yield connection, at

    @contextmanager
    def lend(self) -> Iterator[apsw.Connection]:
        """A connection to a store that has just been found in order, outside any transaction."""
        with self.view():
            pass
        with self._pool.lend() as connection:
            yield connection

    def _indexes_of(self, connection: apsw.Connection, at: Position) -> dict[str, Any]:
        """Keys start over in another store, on another timeline, and in a table that was made again."""
        tables = (at.store, at.timeline, connection.execute("PRAGMA schema_version").get)
        known, indexes = self._indexes
        if known != tables:
            self._indexes = _, indexes = tables, {}
        return indexes

    # Writing

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[SqliteWriter]:
        with self.exclusive(wait) as (connection, head), self.changing(connection, head, wait) as writer:
            yield writer
        if head.offset > maintenance.data_bytes(self.files):
            self._snapshot_if_due()

    @contextmanager
    def changing(
        self, connection: apsw.Connection, head: Head, wait: float | None = None
    ) -> Iterator[SqliteWriter]:
        """One change, for the holder of the turn."""
        _begin(connection, limits.WRITE_WAIT_SECONDS if wait is None else wait)
        following = head
        try:
            writer = SqliteWriter(connection, self._indexes_of(connection, head.at))
            yield writer
            writer.finish()
            maintenance.release_space(connection)
            if change := writer.journal_entry(head.at):
                following = self._lockstep.commit(connection, head, change)
            else:
                connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
        self._written += following.offset - head.offset
        if self.mirror:
            with self.mirror.reporting():
                self.mirror.follow(following, following.offset - head.offset)
        if size_of(self.files.wal) > WAL_BYTES and (start := time.monotonic()) > self._resting_until:
            # Starting the WAL over cuts its file back to that size.
            wait, mode = maintenance.READER_WAIT_SECONDS, apsw.SQLITE_CHECKPOINT_RESTART
            with self._recording("checkpoint"):
                if not maintenance.checkpoint(connection, self.files, wait, mode):
                    self._rest(start)

    @contextmanager
    def exclusive(self, wait: float | None = None) -> Iterator[tuple[apsw.Connection, Head]]:
        """The turn, with the database and the journal in step."""
        with self._held(wait) as connection:
            schema.is_current(connection, self.folder)  # A newer perdure may have migrated it.
            head = self._lockstep.settle(connection)
            if self.mirror:
                self._lockstep.require_not_behind(self.mirror.head(), head.at)
            yield connection, head

    @contextmanager
    def _held(self, wait: float | None) -> Iterator[apsw.Connection]:
        self.require_writable()
        wait = limits.WRITE_WAIT_SECONDS if wait is None else wait
        with explained(self.folder, note_damage=True), self._turn.held(wait):
            swap.finish(self.files)
            with self._pool.lend() as connection, self._wal.writing(connection):
                yield connection

    def require_writable(self) -> None:
        if self.read_only:
            raise read_only(self.folder)

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        with self.read() as reader:
            return reader.backlog(selection, limit, among)

    def blocker(self) -> str | None:
        if self.read_only:
            return None
        try:
            with self._held(0) as connection:
                try:
                    _begin(connection, 0.5)
                except Busy:
                    return _OUTSIDER
                connection.execute("ROLLBACK")
                return None
        except Busy:
            with explained(self.folder):
                return self._turn.blocker()

    # Upkeep. The recovery package loads only when it has work to do.

    def size(self) -> int:
        return size_of(self.files.database) + size_of(self.files.wal)

    def copies(self) -> BackupStatus:
        from perdure._storage.sqlite.recovery import chores

        with explained(self.folder):
            return chores.copies(self)

    def backup(self, destination: str | None) -> Snapshot:
        from perdure._storage.sqlite.recovery import backups

        with explained(self.folder):
            return backups.backup(self, destination)

    def purge(self, addresses: Sequence[RecordKey], marks: StateValues) -> list[str]:
        from perdure._storage.sqlite.recovery import purge

        with explained(self.folder):
            return purge.purge(self, addresses, marks)

    def has_traces(self, id: str) -> bool:
        from perdure._storage.sqlite.recovery import purge

        with explained(self.folder):
            return purge.has_traces(self.files, id)

    def compact(self) -> None:
        from perdure._storage.sqlite.recovery import chores

        with explained(self.folder):
            chores.compact(self)

    def maintain(self) -> None:
        for what in ("purge", "checkpoint", "snapshot", "second copy"):
            self._in_background(what)

    def _snapshot_if_due(self) -> None:
        if (start := time.monotonic()) > self._resting_until:
            with self._recording("snapshot"):
                head = self.journal.head()
                if head and maintenance.snapshot_is_due(self.files, head, self._written):
                    if not self._in_background("snapshot"):
                        self._rest(start)
                    self._written = 0

    def _in_background(self, what: str) -> bool:
        """Do a chore that nobody asked for. Return whether it was done."""
        from perdure._storage.sqlite.recovery import chores

        if not self.read_only:
            with self._recording(what):
                chores.CHORES[what](self)
                return True
        return False

    @contextmanager
    def _recording(self, what: str) -> Iterator[None]:
        """A write that is durable must not look as if it failed, so `status` tells of what came after."""
        try:
            with explained(self.folder):
                yield
        except Busy:
            pass  # Whoever is busy will see to it.
        except Error as error:
            if os.path.isdir(self.folder):
                failures.record(self.folder, what, str(error))

    def _rest(self, start: float) -> None:
        self._resting_until = start + (_REST + 1) * (time.monotonic() - start)

    def close(self) -> None:
        with closing(self._pool):
            if not self.read_only and not self._pool.closed:
                if size_of(self.files.wal):
                    with self._recording("checkpoint"), self.exclusive(0) as (connection, _):
                        maintenance.checkpoint(connection, self.files, wait=0)
                if self._written and self.mirror:
                    self._in_background("second copy")
                if self._written:
                    self._snapshot_if_due()
        self._indexes = (None, {})


def read_only(folder: str) -> StorageFailed:
    return StorageFailed(f"The store in {folder} is read-only. Copy it, or change its permissions.")


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except (Busy, StorageFailed):
        pass


def _begin(connection: apsw.Connection, wait: float) -> None:
    try:
        with waiting(connection, wait):
            connection.execute("BEGIN IMMEDIATE")
    except apsw.BusyError:
        raise busy(_OUTSIDER, wait) from None
