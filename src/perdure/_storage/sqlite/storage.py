"""A store's folder: opening it, reading it, and the one doorway through which it is written."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

import apsw

from perdure._base import limits
from perdure._base.errors import Busy, StorageFailed
from perdure._base.system import sync_folder
from perdure._storage.sqlite import housekeeping, schema
from perdure._storage.sqlite.connections import Pool, connect, damaged, explained, waiting
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.turn import Turn, busy
from perdure._storage.sqlite.writer import SqliteWriter

if TYPE_CHECKING:
    from perdure._storage.sqlite.nearest import VectorIndex

_OUTSIDER = "a program other than perdure"


class SqliteStorage:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._path = os.path.join(folder, "perdure.db")
        self._turn = Turn(os.path.join(folder, "run"))
        self._indexes: dict[str, VectorIndex] = {}
        self._wrote = False
        with explained(folder):
            if not os.path.exists(self._path):
                self._create()
            self._read_only = not (os.access(folder, os.W_OK) and os.access(self._path, os.W_OK))
            path, read_only = self._path, self._read_only
            self._pool = Pool(lambda: connect(path, read_only=read_only))
            try:
                self._bring_up_to_date()
            except BaseException:
                self._pool.close()
                raise

    def _create(self) -> None:
        if os.path.exists(self.folder) and not os.path.isdir(self.folder):
            raise StorageFailed(f"{self.folder} is a file, and a store is a folder. Name a folder.")
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        with self._turn.held(limits.WRITE_WAIT_SECONDS):
            if os.path.exists(self._path):
                return
            if os.path.exists(f"{self._path}-wal"):
                raise damaged(self.folder, "perdure.db is missing")
            os.chmod(self.folder, 0o700)
            schema.create(self._path)
            with suppress(PermissionError):  # The parent folder may not be ours to read.
                sync_folder(os.path.dirname(self.folder))

    def _bring_up_to_date(self) -> None:
        # SQLite would take an empty file for a new database, and delete the WAL beside it.
        if os.path.getsize(self._path) == 0:
            raise damaged(self.folder, "perdure.db is empty")
        with self._pool.lend() as connection:
            if schema.is_current(connection, self.folder):
                return
        with self._exclusive(None) as connection:
            schema.migrate(connection, self.folder)

    @contextmanager
    def read(self) -> Iterator[SqliteReader]:
        with explained(self.folder), self._pool.lend() as connection, connection:
            yield SqliteReader(connection, self._indexes)

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[SqliteWriter]:
        with self._exclusive(wait) as connection:
            _begin(connection, limits.WRITE_WAIT_SECONDS if wait is None else wait)
            try:
                schema.is_current(connection, self.folder)  # A newer perdure may have migrated it.
                writer = SqliteWriter(connection, self._indexes)
                yield writer
                writer.finish()
                housekeeping.release_space(connection)
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
            self._wrote = True
            housekeeping.bound_wal(connection)

    @contextmanager
    def _exclusive(self, wait: float | None) -> Iterator[apsw.Connection]:
        if self._read_only:
            raise StorageFailed(
                f"The store in {self.folder} is read-only. Copy it, or change its permissions."
            )
        wait = limits.WRITE_WAIT_SECONDS if wait is None else wait
        with explained(self.folder), self._pool.lend() as connection, self._turn.held(wait):
            yield connection

    def blocker(self) -> str | None:
        if self._read_only:
            return None
        try:
            with self._exclusive(0) as connection:
                try:
                    _begin(connection, 0.5)
                except Busy:
                    return _OUTSIDER
                connection.execute("ROLLBACK")
                return None
        except Busy:
            with explained(self.folder):
                return self._turn.blocker()

    def size(self) -> int:
        paths = (self._path, f"{self._path}-wal")
        return sum(os.path.getsize(path) for path in paths if os.path.exists(path))

    def compact(self) -> None:
        with self._exclusive(None) as connection:
            housekeeping.compact(connection)

    def maintain(self) -> None:
        if not self._read_only:
            with suppress(Busy), self._exclusive(0) as connection:
                housekeeping.release_space(connection)
                housekeeping.checkpoint(connection, wait=0)

    def close(self) -> None:
        with closing(self._pool):
            if self._wrote:
                self._wrote = False
                with suppress(Busy), self._exclusive(0) as connection:  # Else the other writer will.
                    housekeeping.checkpoint(connection, wait=0)
        self._indexes.clear()


def _begin(connection: apsw.Connection, wait: float) -> None:
    try:
        with waiting(connection, wait):
            connection.execute("BEGIN IMMEDIATE")
    except apsw.BusyError:
        raise busy(_OUTSIDER, wait) from None
