"""Recognising a file or folder after it was renamed or moved within its file system."""

import functools
import os
import struct
import sys
from typing import Any

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX_BYTES, _STATX_BTIME_OFFSET = 256, 80


def file_identity(path: str) -> str | None:
    """The inode with its creation time, since inode numbers are reused. None if either is unknown."""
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
