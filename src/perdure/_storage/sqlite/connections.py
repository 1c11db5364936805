"""Opening SQLite connections safely, pooling them, and translating SQLite's errors."""

import errno
import functools
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import apsw

from perdure._base import filters, limits
from perdure._base.errors import Busy, Damaged, Error, StorageFailed
from perdure._storage import damage
from perdure._storage.damage import damage_error
from perdure._storage.sqlite.files import Files, size_of
from perdure._storage.sqlite.lock import busy_error

CHECKSUM_BYTES = 8
# Five 384-dimension vectors fill a page of this size; at 4 kB a quarter of each page would be empty.
PAGE_BYTES = 8192
WAL_BYTES = 16 * limits.MB
_FORK_WAIT_SECONDS = 5.0
# Damage that SQLite reports as a plain error.
_CORRUPTION_MESSAGES = (
    "no such table",
    "unsupported file format",
    "invalid fts5 file format",
    "vtable constructor failed",
)
_PRAGMAS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA checkpoint_fullfsync = ON;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = {WAL_BYTES};
    PRAGMA cache_size = -8000;
    PRAGMA cache_spill = 8000;
    PRAGMA trusted_schema = OFF;
"""


def _register_checksum_vfs() -> str:
    """Register SQLite's page-checksum shim, without leaving it as the default for the whole process."""
    if "cksmvfs" not in apsw.vfs_names():
        default = apsw.vfs_names()[0]
        loader = apsw.Connection(":memory:")
        loader.enable_load_extension(True)
        # apsw.sqlite_extra.load finds the same file, but importing it costs a third of a `remember`.
        loader.load_extension(os.path.join(apsw.__path__[0], "sqlite_extra_binaries", "cksumvfs"))
        loader.close()
        apsw.set_default_vfs(default)
    return "cksmvfs"


VFS = _register_checksum_vfs()


def require_database(files: Files) -> None:
    """SQLite would take an empty file for a new database, and delete the WAL beside it."""
    if not os.path.isfile(files.database):
        raise damage_error(files.folder, "perdure.db is missing")
    if (size := size_of(files.database)) < PAGE_BYTES:
        raise damage_error(files.folder, "perdure.db is truncated" if size else "perdure.db is empty")


def connect(path: str, *, read_only: bool = False, wait: float | None = None) -> apsw.Connection:
    if read_only and not size_of(f"{path}-wal"):
        # Reading a WAL database creates files beside it, unless it is opened as immutable.
        return connect_immutable(path)
    return _connect(path, apsw.SQLITE_OPEN_READONLY if read_only else apsw.SQLITE_OPEN_READWRITE, wait)


def connect_immutable(path: str) -> apsw.Connection:
    """Read the main file alone, taking no locks."""
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return _connect(f"file:{escaped}?immutable=1", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI, None)


def _connect(path: str, flags: int, wait: float | None) -> apsw.Connection:
    connection = apsw.Connection(path, flags=flags, vfs=VFS)
    connection.set_busy_timeout(int((limits.WRITE_WAIT_SECONDS if wait is None else wait) * 1000))
    # Only the holder of the write lock checkpoints.
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    try:
        connection.execute(_PRAGMAS).fetchall()
    except BaseException:
        connection.close()
        raise
    connection.create_scalar_function("wiped", _raise_wiped, 0)
    connection.create_scalar_function("regexp", _regexp, 2, deterministic=True)
    connection.register_fts5_function("hits_by_column", _hits_by_column)
    return connection


@contextmanager
def busy_timeout(connection: apsw.Connection, seconds: float) -> Iterator[None]:
    """Wait for SQLite's own locks for this long instead of the usual time."""
    connection.set_busy_timeout(int(seconds * 1000))
    try:
        yield
    finally:
        connection.set_busy_timeout(int(limits.WRITE_WAIT_SECONDS * 1000))


def _raise_wiped(*_: object) -> None:
    raise apsw.CorruptError("a page was wiped")


def _hits_by_column(match: apsw.FTS5ExtensionApi, *_: object) -> bytes:
    """A byte for each occurrence of a query's only phrase in the row: the number of its column."""
    return bytes(column for column, offsets in enumerate(match.phrase_locations(0)) for _ in offsets)


_compile_regex = functools.lru_cache(maxsize=limits.FILTER_CONDITIONS)(filters.compile_regex)


def _regexp(*arguments: object) -> bool:
    pattern, text = arguments
    return text is not None and _compile_regex(pattern).search(text) is not None


class Lease(NamedTuple):
    connection: apsw.Connection
    identity: object
    """Of the files that it has open."""


class Pool:
    """Gives each thread its own connection, so that reads never wait for each other or for a write."""

    def __init__(self, connect: Callable[[], apsw.Connection], identify: Callable[[], object]) -> None:
        self._connect = connect
        self._identify = identify
        self._identity: object = None
        self._idle: list[Lease] = []
        self._in_use = 0
        self._refusal: str | None = None
        self._lock = threading.RLock()  # Quicker to take directly than through the condition.
        self._returned = threading.Condition(self._lock)
        _pools.add(self)

    @contextmanager
    def acquire(self) -> Iterator[apsw.Connection]:
        lease = self.take()
        try:
            yield lease.connection
        finally:
            self.give_back(lease)

    def take(self) -> Lease:
        with self._lock:
            if self._refusal:
                raise StorageFailed(self._refusal)
            if (identity := self._identify()) != self._identity:
                self._close_idle()
                self._identity = identity
            self._in_use += 1
            if self._idle:
                return self._idle.pop()
        try:
            return Lease(self._connect(), identity)
        except BaseException:
            self.give_back(None)
            raise

    def give_back(self, lease: Lease | None) -> None:
        with self._lock:
            if lease:
                if self._refusal or lease.connection.in_transaction or lease.identity != self._identity:
                    lease.connection.close()
                else:
                    self._idle.append(lease)
            self._in_use -= 1
            self._returned.notify_all()

    @property
    def closed(self) -> bool:
        return self._refusal is not None

    def close(self) -> None:
        with self._returned:
            self._refusal = "The store is closed. Open it again with perdure.open."
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()

    # A child that inherits an open connection believes that it holds the parent's file locks, and its
    # commits can then vanish. So every connection is closed before a fork, and both sides open new ones.

    def before_fork(self) -> None:
        self._returned.acquire()
        self._returned.wait_for(lambda: self._in_use == 0, _FORK_WAIT_SECONDS)
        self._close_idle()

    def after_fork(self, in_child: bool) -> None:
        if in_child and self._in_use:
            _unsafe.append(self)
        self._returned.release()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_forking = threading.local()
_unsafe: list[Pool] = []


def _before_fork() -> None:
    _forking.pools = sorted(_pools, key=id)
    for pool in _forking.pools:
        pool.before_fork()


def _after_fork(in_child: bool) -> None:
    for pool in _forking.pools:
        pool.after_fork(in_child)
    _forking.pools = []


os.register_at_fork(
    before=_before_fork,
    after_in_parent=functools.partial(_after_fork, False),
    after_in_child=functools.partial(_after_fork, True),
)


@contextmanager
def translate_errors(
    folder: str, writing_to: str | None = None, *, note_damage: bool = False
) -> Iterator[None]:
    """Translate SQLite and file system errors into errors that say what to do next.

    With `note_damage`, `status` goes on to show the damage that SQLite reports here.
    """
    if _unsafe:
        raise StorageFailed(
            "This process was forked while a store was in use, so it cannot use one safely. "
            "Start it with multiprocessing's spawn method."
        )
    try:
        yield
    except (apsw.Error, OSError) as error:
        translated = _translate(error, folder)
        if note_damage and isinstance(translated, Damaged):
            damage.add(folder, translated)
        if writing_to and not isinstance(translated, Damaged | Busy):
            raise StorageFailed(
                f"{writing_to} cannot be written ({error}). Check its permissions and its free space."
            ) from error
        raise translated from error
    except json.JSONDecodeError as error:
        if not error.doc.endswith("\0"):
            raise
        wiped = damage_error(folder, "a page was wiped")
        if note_damage:
            damage.add(folder, wiped)
        raise wiped from error


def _translate(error: apsw.Error | OSError, folder: str) -> Error:
    # SQLite rolls back by itself after some errors, and the rollback that follows then fails in turn.
    if "no transaction is active" in str(error) and isinstance(error.__context__, apsw.Error):
        error = error.__context__
    if isinstance(error, apsw.BusyError):
        return busy_error("another program", limits.WRITE_WAIT_SECONDS)
    if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_DATA:
        return damage_error(folder, "a page does not match its checksum")
    if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_SHORT_READ:
        return damage_error(folder, "one of its files is truncated")
    if isinstance(error, apsw.CorruptError | apsw.NotADBError) or any(
        sign in str(error) for sign in _CORRUPTION_MESSAGES
    ):
        return damage_error(folder, str(error))
    if getattr(error, "errno", None) == errno.EFBIG or str(error) == "not an error":
        return StorageFailed(f"A file in {folder} cannot be written whole. Check the disk, and `ulimit -f`.")
    if isinstance(error, apsw.FullError) or getattr(error, "errno", None) in (
        errno.ENOSPC,
        errno.EDQUOT,
    ):
        return StorageFailed(f"The disk that holds {folder} is full. Free some space and try again.")
    cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
    if isinstance(error, apsw.ReadOnlyError | apsw.CantOpenError | PermissionError):
        return StorageFailed(f"The store in {folder} cannot be used ({cause}). Check its permissions.")
    return StorageFailed(
        f"The store in {folder} failed ({cause}). Check the path and the disk, or name another store."
    )
