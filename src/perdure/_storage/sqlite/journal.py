"""The journal: a redundant log of every change in checksummed entries, and the head that marks its end.

An entry is synced before its change is committed, and the head moves only afterwards. So the database
is never behind the head, and at most one entry lies past the database, unless something is damaged.
"""

import functools
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from perdure._base.platform import sync, sync_file, sync_folder
from perdure._storage.sqlite.files import Files, make_folder, read_note, size_of, write_note

_MAGIC = b"\xf5PRJ"
_START = struct.Struct("<4sI")  # The magic, and the CRC-32 of the rest of the entry.
_FIELDS = struct.Struct("<16sIQqQQ")  # Store, timeline, change, time, and the lengths of the two parts.
_HEADER_BYTES = _START.size + _FIELDS.size
_CHUNK_BYTES = 1 << 20


class Position(NamedTuple):
    """A point in a store's history. A repair or a restore starts a new timeline."""

    store: str
    timeline: int
    change: int


class Head(NamedTuple):
    """The last committed change, and where the next entry goes: a segment, by its first change."""

    at: Position
    segment: int
    offset: int


class Change(NamedTuple):
    at: Position
    time: int
    steps: bytes
    vectors: bytes


class Entry(NamedTuple):
    """The location of a valid entry."""

    at: Position
    path: str
    start: int
    end: int


class Journal:
    def __init__(self, files: Files) -> None:
        self._files = files

    def head(self) -> Head | None:
        """None if it is missing or damaged."""
        for _ in range(3):  # A read can overlap the write.
            if head := _parse_head(read_note(self._files.head)):
                return head
        return None

    def set_head(self, head: Head) -> None:
        """Move the head. No sync is needed: if it lags, recovery scans the entries after it."""
        text = " ".join(map(str, (*head.at, head.segment, head.offset))).encode()
        write_note(self._files.head, b"%08x %s" % (zlib.crc32(text), text))

    def start_segment(self, at: Position) -> Head:
        """Start a new file for the entries after `at`.

        The head is synced, because a scan would not find the file.
        """
        head = Head(at, at.change + 1, 0)
        make_folder(self._files.journal)
        self.set_head(head)
        sync_file(self._files.head)
        return head

    def path(self, head: Head) -> str:
        return self._files.segment(head.at.timeline, head.segment)

    def ends_at(self, head: Head) -> bool:
        return size_of(self.path(head)) == head.offset

    def append(self, head: Head, change: Change) -> Head:
        """Write an entry durably at the head, and return the head that would follow it."""
        store, timeline, number = change.at
        parts = (change.steps, change.vectors)
        fields = _FIELDS.pack(bytes.fromhex(store), timeline, number, change.time, *map(len, parts))
        checksum = zlib.crc32(change.vectors, zlib.crc32(change.steps, zlib.crc32(fields)))
        entry = b"".join((_START.pack(_MAGIC, checksum), fields, *parts))
        self.write(head, entry)
        return Head(change.at, head.segment, head.offset + len(entry))

    def write(self, head: Head, data: bytes) -> None:
        with self._syncing(head) as descriptor:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, memoryview(data)[written:], head.offset + written)

    def truncate(self, head: Head) -> None:
        """Durably truncate the segment at the head."""
        with self._syncing(head) as descriptor:
            os.ftruncate(descriptor, head.offset)

    @contextmanager
    def _syncing(self, head: Head) -> Iterator[int]:
        descriptor = os.open(self.path(head), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            yield descriptor
            sync(descriptor)
        finally:
            os.close(descriptor)
        if head.offset == 0:
            sync_folder(self._files.journal)


@functools.lru_cache(maxsize=8)
def _parse_head(note: bytes) -> Head | None:
    checksum, _space, text = note.rstrip().partition(b" ")
    if not text or checksum != b"%08x" % zlib.crc32(text):
        return None
    store, timeline, change, segment, offset = text.decode().split()
    return Head(Position(store, int(timeline), int(change)), int(segment), int(offset))


def scan_entries(path: str, offset: int = 0) -> Iterator[Entry]:
    """The valid entries of a segment from an offset on. Damage costs only the entries that it touches."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        size = os.fstat(file.fileno()).st_size
        while offset < size:
            if entry := _parse_entry(file, offset, size):
                yield entry
            offset = entry.end if entry else _find_magic(file, offset + 1, size)


def read(entry: Entry) -> Change:
    with open(entry.path, "rb") as file:
        file.seek(entry.start + _START.size)
        *_, time, steps, vectors = _FIELDS.unpack(file.read(_FIELDS.size))
        return Change(entry.at, time, file.read(steps), file.read(vectors))


def is_valid(path: str) -> bool:
    return is_contiguous(scan_entries(path), size_of(path))


def is_contiguous(found: Iterable[Entry], end: int) -> bool:
    """Whether the entries cover their segment up to `end`, without gaps."""
    reached = 0
    for entry in found:
        if reached >= end or entry.start != reached:
            break
        reached = entry.end
    return reached == end


def _parse_entry(file: BinaryIO, offset: int, size: int) -> Entry | None:
    file.seek(offset)
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return None
    magic, stated = _START.unpack_from(header)
    store, timeline, change, _, *lengths = _FIELDS.unpack_from(header, _START.size)
    end = offset + _HEADER_BYTES + sum(lengths)
    if magic != _MAGIC or end > size:
        return None
    checksum = zlib.crc32(header[_START.size :])
    for left in range(sum(lengths), 0, -_CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), checksum)
    return (
        Entry(Position(store.hex(), timeline, change), file.name, offset, end) if checksum == stated else None
    )


def _find_magic(file: BinaryIO, offset: int, size: int) -> int:
    for start in range(offset, size, _CHUNK_BYTES):
        file.seek(start)
        if (found := file.read(_CHUNK_BYTES + len(_MAGIC)).find(_MAGIC)) >= 0:
            return start + found
    return size
