"""The format of a derived file: rows of one size, then arrays, then a header that describes both.

Nothing is believed unchecked. An array or a row is checked each time that it is read from the file, so
opening a file costs the same at any size.
"""

import ctypes
import mmap
import os
import struct
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from perdure._base import limits
from perdure._base.platform import sync
from perdure._storage.sqlite.index_header import BadIndexFile as BadIndexFile
from perdure._storage.sqlite.index_header import pack_header, read_header, read_into

Words = NDArray[np.uint64]

_ROWS_PER_CALL = 1024  # The system's limit.
_CHECKED_ROWS = 4096
# Reading all rows at once takes as long as reading this share of them one by one. A process that has read so
# many then caches them all, if they fit.
_CACHE_COST = 1 / 5
_CACHED_BYTES = 64 * limits.MB  # For all of a process's files together.
_cache_sizes: dict[int, int] = {}  # By the file's descriptor.

# Touching a mapped page that was cut off, or that the disk cannot read, kills the process. If the kernel
# copies from the mapping instead, the call only fails. Where there is no such call, each row is read.
_copy_from_process = getattr(ctypes.CDLL(None), "process_vm_readv", None)
if _copy_from_process:
    _copy_from_process.restype = ctypes.c_ssize_t
    _copy_from_process.argtypes = [ctypes.c_int, *[ctypes.c_char_p, ctypes.c_ulong] * 2, ctypes.c_ulong]


class IndexWriter:
    """Writes to an empty file. All rows come before the first array."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._salt = int.from_bytes(os.urandom(7))
        self._size = self._rows = self._words = 0
        self._arrays: dict[str, tuple[int, str, tuple[int, ...], int]] = {}

    def add_rows(self, rows: Words) -> None:
        """The last word of each row is overwritten with its checksum."""
        self._words = rows.shape[1]
        rows[:, -1] = 0
        places = np.arange(self._rows + self._salt, self._rows + self._salt + len(rows), dtype=np.uint64)
        rows[:, -1] = places - rows @ _make_factors(self._words)
        self._rows += len(rows)
        self._write(_as_bytes(rows))

    def add_array(self, name: str, array: NDArray[Any]) -> None:
        data = _as_bytes(np.ascontiguousarray(array))
        self._arrays[name] = (self._size, array.dtype.str, array.shape, checksum(data))
        self._write(data)

    def finish(self, facts: dict[str, Any]) -> None:
        layout = {"salt": self._salt, "rows": self._rows, "words": self._words, "arrays": self._arrays}
        self._write(memoryview(pack_header({**layout, "facts": facts})))
        sync(self._descriptor)

    def _write(self, data: memoryview) -> None:
        while data:
            written = os.pwrite(self._descriptor, data, self._size)
            self._size, data = self._size + written, data[written:]


class IndexFile:
    """Owns its descriptor. Every method raises `BadIndexFile` rather than return a wrong byte."""

    def __init__(self, descriptor: int, path: str) -> None:
        weakref.finalize(self, _close, descriptor)
        self._descriptor, self.path = descriptor, path
        header = read_header(descriptor, path)
        self.facts: dict[str, Any] = header["facts"]
        self.salt: int = header["salt"]
        """Tells this file from every other."""
        self._rows, self._words, self._arrays = header["rows"], header["words"], header["arrays"]
        self._factors = _make_factors(self._words)
        self._mapping = self._map()
        self._cache: Words | None = None
        self._rows_read = 0

    def array(self, name: str, into: NDArray[Any] | None = None) -> NDArray[Any]:
        offset, kind, shape, expected = self._arrays[name]
        array = np.empty(shape, kind) if into is None else into
        self._read_into(data := _as_bytes(array), offset)
        if checksum(data) != expected:
            raise BadIndexFile(self.path, "an array does not match its checksum")
        return array

    def rows(self, numbers: NDArray[np.integer]) -> Words:
        self._rows_read += len(numbers)
        if self._cache is None and self._rows_read >= _CACHE_COST * self._rows:
            self._fill_cache()
        if self._cache is None:
            return self._read_rows(numbers.astype(np.int64))
        return self._cache.take(numbers, axis=0)

    def row_range(self, start: int, stop: int) -> Words:
        rows = np.empty((stop - start, self._words), np.uint64)
        self._read_into(_as_bytes(rows), 8 * self._words * start)
        return self._require_intact(rows, np.arange(start, stop))

    def verify(self) -> None:
        for name in self._arrays:
            self.array(name)
        for start in range(0, self._rows, _CHECKED_ROWS):
            self.row_range(start, min(start + _CHECKED_ROWS, self._rows))

    def _fill_cache(self) -> None:
        if sum(_cache_sizes.values()) + 8 * self._words * self._rows <= _CACHED_BYTES:
            self._mapping = None  # This releases the mapped pages.
            self._cache = self.row_range(0, self._rows)
            _cache_sizes[self._descriptor] = self._cache.nbytes

    def _read_rows(self, places: NDArray[np.int64]) -> Words:
        rows, size = np.empty((len(places), self._words), np.uint64), 8 * self._words
        if not self._copy_mapped(rows, places * size):
            data = _as_bytes(rows)
            for at, offset in enumerate((places * size).tolist()):
                self._read_into(data[at * size : (at + 1) * size], offset)
        return self._require_intact(rows, places)

    def _require_intact(self, rows: Words, places: NDArray[np.int64]) -> Words:
        """A row sums to its own place, so neither zeros nor a row from elsewhere can pass."""
        if (rows @ self._factors).tobytes() != (places + self.salt).tobytes():
            raise BadIndexFile(self.path, "a row does not match its checksum")
        return rows

    def _map(self) -> tuple[object, int] | None:
        """The mapped rows and their address."""
        if not (_copy_from_process and self._rows):
            return None
        try:
            mapping = mmap.mmap(self._descriptor, 8 * self._words * self._rows, access=mmap.ACCESS_READ)
        except (OSError, ValueError):  # The rows are then read, which shows whether the file is at fault.
            return None
        mapping.madvise(mmap.MADV_RANDOM)
        return mapping, np.frombuffer(mapping, np.uint8).ctypes.data

    def _copy_mapped(self, rows: Words, offsets: NDArray[np.int64]) -> bool:
        if not (self._mapping and _copy_from_process):
            return False
        size, start = 8 * self._words, rows.ctypes.data
        sources = np.empty((len(offsets), 2), np.int64)
        sources[:, 0], sources[:, 1] = offsets + self._mapping[1], size
        for first in range(0, len(offsets), _ROWS_PER_CALL):
            some = sources[first : first + _ROWS_PER_CALL]
            target = struct.pack("PN", start + first * size, len(some) * size)
            if _copy_from_process(os.getpid(), target, 1, some.tobytes(), len(some), 0) != len(some) * size:
                return False
        return True

    def _read_into(self, data: memoryview, offset: int) -> None:
        read_into(data, self._descriptor, self.path, offset)


def _close(descriptor: int) -> None:
    _cache_sizes.pop(descriptor, None)
    os.close(descriptor)


def _as_bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _make_factors(words: int) -> Words:
    """Odd numbers, so that a change to any one word changes a row's weighted sum. The last is 1."""
    factors = [checksum(b"%d" % word) | 1 for word in range(words - 1)]
    return np.array([*factors, 1], np.uint64)
