"""Calls that differ by operating system or are easy to get wrong: locks, syncs and file identities."""

import fcntl
import functools
import os
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX_BYTES, _STATX_BTIME_OFFSET = 256, 80

_open_locks: set["FileLock"] = set()
_open_locks_guard = (
    threading.RLock()
)  # Held across a fork, so that the child finds every open lock in the set.

IS_MACOS = sys.platform == "darwin"
_M_ARENA_MAX = -8
_NICENESS = 10


class FileLock:
    """A lock on a file. The kernel releases it when its holder dies, so it is never stale."""

    def __init__(self, path: str) -> None:
        with _open_locks_guard:
            self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            _open_locks.add(self)

    def acquire(self, wait: float = 0, poll: float = 0.001, *, shared: bool = False) -> bool:
        deadline = time.monotonic() + wait
        while not try_lock(self.descriptor, shared=shared):
            if time.monotonic() >= deadline:
                return False
            time.sleep(poll)
        return True

    def close(self) -> None:
        with _open_locks_guard:
            if self in _open_locks:
                _open_locks.remove(self)
                os.close(self.descriptor)

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_inherited_locks() -> None:
    """A forked child's copy of a descriptor would keep the lock alive after its parent died."""
    for lock in list(_open_locks):
        lock.close()
    _open_locks_guard.release()


os.register_at_fork(
    before=_open_locks_guard.acquire,
    after_in_parent=_open_locks_guard.release,
    after_in_child=_close_inherited_locks,
)


def sync(descriptor: int) -> None:
    """Flush to the disk itself. On macOS fsync stops at the drive's cache."""
    if sys.platform == "darwin":
        with suppress(OSError):  # Not every file system there offers it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """Make the names in a folder durable, after a file was created, renamed or removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def sync_file(path: str) -> None:
    """Make a file and its name durable. Not for a database that is open: this would drop its locks."""
    with open(path, "rb") as file:
        sync(file.fileno())
    sync_folder(os.path.dirname(path))


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError):
        return False
    return True


@contextmanager
def atomic_write(path: str) -> Iterator[IO[bytes]]:
    """Write a private temporary file and rename it to `path`, so that `path` is never partly written."""
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            sync(file.fileno())
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    sync_folder(os.path.dirname(path) or ".")


def file_identity(path: str) -> str | None:
    """Identify a file across renames, or return None. Inodes are reused, so the creation time is added."""
    try:
        inode = os.stat(path).st_ino
    except (OSError, ValueError):
        return None
    created = creation_time(path)
    return None if created is None else f"{inode}:{created:.6f}"


def creation_time(path: str) -> float | None:
    """In seconds since 1970. None if the file is missing, or its file system does not keep that time."""
    if sys.platform != "linux":
        return os.stat(path).st_birthtime if os.path.exists(path) else None
    import ctypes  # Python has no call for statx.

    result = ctypes.create_string_buffer(_STATX_BYTES)
    statx = _load_statx()
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result):
        return None
    if not struct.unpack_from("I", result)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9)


@functools.cache
def _load_statx() -> Any:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)


def list_mounts() -> list[tuple[str, str]]:
    """Each mount point and its type of file system, as far as they can be learned."""
    import re

    try:
        if sys.platform == "darwin":
            import subprocess

            listing = subprocess.run(["/sbin/mount"], capture_output=True, text=True, errors="replace").stdout
            return re.findall(r" on (.+) \((\w+)", listing)
        with open("/proc/mounts", errors="replace") as table:
            return [(point.replace(r"\040", " "), kind) for _, point, kind, *_ in map(str.split, table)]
    except OSError:
        return []


def share_one_heap() -> None:
    """Otherwise glibc keeps a heap for each thread, and each stays as large as its largest request."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def find_lock_holder(path: str | os.PathLike[str]) -> int | None:
    """Return the id of a process that has a lock on the file. This takes no lock."""
    layout, kind, process = ("qqihh", 3, 2) if sys.platform == "darwin" else ("hhqqi4x", 0, 4)
    request = [fcntl.F_WRLCK if field == kind else 0 for field in range(5)]
    with suppress(OSError), open(path, "rb") as opened:
        answer = struct.unpack(layout, fcntl.fcntl(opened, fcntl.F_GETLK, struct.pack(layout, *request)))
        if answer[kind] != fcntl.F_UNLCK:
            return int(answer[process])
    return None


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Lock an open file, unless another process has it locked."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lower_thread_priority() -> None:
    if sys.platform == "linux":  # Only Linux sets the priority per thread.
        os.nice(_NICENESS)
