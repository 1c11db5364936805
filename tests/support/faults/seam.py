"""One hook before every call that changes a file: SQLite's through a VFS, the rest through `os`."""

import errno
import os
import stat
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import apsw

from perdure._storage.sqlite import connections

_watchers = []


class Event(NamedTuple):
    kind: str  # write, truncate, sync, create, rename or remove
    grows: bool = False
    """Whether it needs room on the disk."""


class Watcher:
    def before(self, event):
        """May raise OSError in place of the call."""

    def synced(self, inode):
        pass


def _before(kind, grows=False):
    if _watchers:
        watcher = _watchers.pop()  # What the watcher itself does to files is not watched.
        try:
            watcher.before(Event(kind, grows))
        finally:
            _watchers.append(watcher)


def _synced(inode):
    if _watchers:
        watcher = _watchers.pop()
        try:
            watcher.synced(inode)
        finally:
            _watchers.append(watcher)


def _before_sqlite(kind, code, grows=False):
    try:
        _before(kind, grows)
    except OSError as error:
        full = error.errno == errno.ENOSPC and kind == "write"  # As SQLite's own VFS has it.
        raise apsw.exception_for(apsw.SQLITE_FULL if full else code) from None


class _File(apsw.VFSFile):
    def __init__(self, name, flags):
        self._path = name.filename() if isinstance(name, apsw.URIFilename) else name
        self._is_new_log = bool(flags[0] & (apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL))
        super().__init__("cksmvfs", name, flags)
        self._inode = os.stat(self._path).st_ino if self._path and os.path.exists(self._path) else None

    def excepthook(self, *_):
        pass

    def xWrite(self, data, offset):
        _before_sqlite("write", apsw.SQLITE_IOERR_WRITE, offset + len(data) > self.xFileSize())
        super().xWrite(data, offset)

    def xTruncate(self, size):
        _before_sqlite("truncate", apsw.SQLITE_IOERR_TRUNCATE)
        super().xTruncate(size)

    def xSync(self, flags):
        _before_sqlite("sync", apsw.SQLITE_IOERR_FSYNC)
        _synced(self._inode)
        if (
            self._is_new_log and self._path
        ):  # SQLite's own VFS syncs a log's folder along with its first sync.
            self._is_new_log = False
            _synced(os.stat(os.path.dirname(self._path)).st_ino)


class _VFS(apsw.VFS):
    def xOpen(self, name, flags):
        return _File(name, flags)


_VFS_KEPT = _VFS("faults", "cksmvfs")


@contextmanager
def watched(watcher):
    """Connections must be opened within this. Syncs are reported and not made, which keeps runs quick."""
    real_open, real_pwrite = os.open, os.pwrite

    def hooked(call, kind, grows=False):
        def hook(*arguments, **options):
            _before(kind, grows)
            return call(*arguments, **options)

        return hook

    def open_(path, flags, *arguments, **options):
        if flags & os.O_CREAT and not os.path.exists(path):
            _before("create", True)
        return real_open(path, flags, *arguments, **options)

    def pwrite(descriptor, data, offset):
        # A long write is split in two, as the system may do, so that a fault can fall in the middle of it.
        data = data[: len(data) // 2] if len(data) > 300 else data
        _before("write", offset + len(data) > os.fstat(descriptor).st_size)
        return real_pwrite(descriptor, data, offset)

    def fsync(descriptor):
        _before("sync")
        _synced(os.fstat(descriptor).st_ino)

    real_mkdir = os.mkdir

    def mkdir(path, *arguments, **options):
        if not os.path.exists(path):
            _before("create", True)
        return real_mkdir(path, *arguments, **options)

    def unlink(path, *, dir_fd=None, real=os.unlink):
        if stat.S_ISREG(os.stat(path, dir_fd=dir_fd).st_mode):
            _before("remove")
        return real(path, dir_fd=dir_fd)

    hooks = {
        "open": open_,
        "pwrite": pwrite,
        "fsync": fsync,
        "mkdir": mkdir,
        "unlink": unlink,
        "ftruncate": hooked(os.ftruncate, "truncate"),
        "rename": hooked(os.rename, "rename"),
        "replace": hooked(os.replace, "rename"),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(os, **hooks))
        stack.enter_context(mock.patch.object(connections, "VFS", "faults"))
        stack.enter_context(mock.patch("fcntl.fcntl", side_effect=OSError))  # So that macOS uses fsync.
        _watchers.append(watcher)
        stack.callback(_watchers.remove, watcher)
        yield watcher


class Counter(Watcher):
    """Counts the events, and calls `act` with each from the `first`th on."""

    def __init__(self, first=None, act=None):
        self.count = 0
        self._first, self._act = first, act

    def before(self, event):
        self.count += 1
        if self._first and self.count >= self._first:
            self._act(event, self.count == self._first)
