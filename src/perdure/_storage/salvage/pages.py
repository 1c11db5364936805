"""Reads SQLite's file format: b-tree pages, their cells and the records in them.

Pages in the write-ahead log or the rollback journal override those in the main file.

`Pages` combines them into the database as of its last commit.
"""

import io
import struct
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

Value = int | float | str | bytes | None

_INDEX_INNER, _TABLE_INNER, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)


class BadCell(Exception):
    """The bytes are not a cell that SQLite wrote."""


@dataclass(frozen=True, slots=True)
class Cell:
    child: int
    rowid: int
    start: int
    """Where the payload starts in the page. `local` of its `size` bytes are there; the rest overflow."""
    local: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.local + (4 if self.local < self.size else 0)


@dataclass(frozen=True, slots=True)
class Page:
    data: bytes
    usable: int
    has_rowids: bool
    leaf: bool
    last_child: int
    pointers: tuple[int, ...]

    def cell(self, at: int) -> Cell:
        child = rowid = size = 0
        if not self.leaf:
            child, at = int.from_bytes(self.data[at : at + 4]), at + 4
        if self.leaf or not self.has_rowids:
            size, at = _varint(self.data, at)
        if self.has_rowids:
            rowid, at = _varint(self.data, at)
        cell = Cell(child, rowid - (rowid >> 63 << 64), at, self._local(size), size)
        if cell.end > self.usable:
            raise BadCell
        return cell

    def content_end(self) -> int:
        try:
            return self.cell(max(self.pointers)).end
        except BadCell:
            return 0

    def record(self, cell: Cell, read: Callable[[int], bytes | None], encoding: str) -> list[Value]:
        """The cell's values. `read` gives an overflow page by its number."""
        parts = [self.data[cell.start : cell.start + cell.local]]
        left, seen = cell.size - cell.local, set()
        following = int.from_bytes(self.data[cell.end - 4 : cell.end]) if left else 0
        while left:
            if following in seen or (page := read(following)) is None:
                raise BadCell
            seen.add(following)
            parts.append(page[4 : min(self.usable, 4 + left)])
            left, following = left - len(parts[-1]), int.from_bytes(page[:4])
        if following:
            raise BadCell
        return _values(b"".join(parts), encoding)

    def _local(self, size: int) -> int:
        most = self.usable - 35 if self.has_rowids else (self.usable - 12) * 64 // 255 - 23
        if size <= most:
            return size
        least = (self.usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (self.usable - 4)
        return local if local <= most else least


def parse_page(data: bytes | None, number: int, usable: int) -> Page | None:
    """The page as part of a b-tree, or None if its header says that it is not."""
    at = 100 if number == 1 else 0
    if data is None or data[at] not in (_INDEX_INNER, _TABLE_INNER, _INDEX_LEAF, _TABLE_LEAF):
        return None
    kind, free_block, count, content, _, last_child = struct.unpack_from(">BHHHBI", data, at)
    leaf = kind in (_INDEX_LEAF, _TABLE_LEAF)
    at += 8 if leaf else 12
    if free_block >= usable or not at + 2 * count <= (content or 65536) <= usable:
        return None
    pointers = struct.unpack_from(f">{count}H", data, at)
    # A pointer before the cell content area leads to a deleted row, so invalidate it.
    pointers = tuple(pointer if pointer >= content else usable for pointer in pointers)
    return Page(data, usable, kind in (_TABLE_INNER, _TABLE_LEAF), leaf, last_child, pointers)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(data[at : at + 9], 1):
        if length == 9:
            return value << 8 | byte, at + 9
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, at + length
    raise BadCell


def _values(payload: bytes, encoding: str) -> list[Value]:
    header_end, at = _varint(payload, 0)
    start = header_end
    values: list[Value] = []
    while at < header_end:
        kind, at = _varint(payload, at)
        if kind in (10, 11):
            raise BadCell
        end = start + (_FIXED_SIZES[kind] if kind < 10 else (kind - 12) // 2)
        if end > len(payload):
            raise BadCell
        values.append(_value(kind, payload[start:end], encoding))
        start = end
    if not values or at != header_end or start != len(payload):
        raise BadCell
    return values


def _value(kind: int, data: bytes, encoding: str) -> Value:
    if kind >= 12:
        try:
            return data.decode(encoding) if kind % 2 else data
        except UnicodeDecodeError:
            raise BadCell from None
    if kind == 7:
        return float(struct.unpack(">d", data)[0])
    if kind >= 8:
        return kind - 8
    return int.from_bytes(data, signed=True) if kind else None


PAGE_SIZES = [512 << shift for shift in range(8)]

_WAL_HEADER = struct.Struct(">4I8s2I")
_FRAME_HEADER = struct.Struct(">2I8s2I")
_WAL_MAGIC = (0x377F0682, 0x377F0683)  # Checksums over little-endian words, and over big-endian ones.
_JOURNAL_HEADER = struct.Struct(">8s5I")
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


@dataclass
class Overlay:
    """The committed pages that a log holds."""

    offsets: dict[int, int | None] = field(default_factory=dict)
    """Each page's offset in the log. None if its committed version is damaged."""
    page_count: int | None = None
    behind: bool = False
    """Whether a committed change to an unknown page may be missing."""
    problems: list[str] = field(default_factory=list)


def read_page_size(log: BinaryIO) -> int | None:
    header = _read(log, 0, 32).ljust(32, b"\0")
    size = int.from_bytes(header[24:28] if header.startswith(_JOURNAL_MAGIC) else header[8:12])
    return size if size in PAGE_SIZES else None


def read_wal(log: BinaryIO, page_size: int) -> Overlay:
    """Find the newest committed version of each page.

    SQLite stops at the first bad frame. Each frame states the checksum that the next one starts from,
    so this carries on, and loses only the pages that no later commit wrote again.
    """
    overlay = Overlay()
    header = _read(log, 0, _WAL_HEADER.size + _FRAME_HEADER.size)
    if len(header) < _WAL_HEADER.size + _FRAME_HEADER.size:
        return overlay
    magic, _, _, _, salt, *previous = _WAL_HEADER.unpack_from(header)
    order = ">" if magic == _WAL_MAGIC[1] else "<"
    if _checksum(header[:24], [0, 0], order) != previous:
        overlay.problems.append("The header of the write-ahead log is damaged.")
        salt = _FRAME_HEADER.unpack_from(header, _WAL_HEADER.size)[2]

    pending: dict[int, int | None] = {}
    bad = passed = commits = 0
    offset, frame_size = _WAL_HEADER.size, _FRAME_HEADER.size + page_size
    while len(frame := _read(log, offset, frame_size)) == frame_size:
        number, page_count, frame_salt, *stated = _FRAME_HEADER.unpack_from(frame)
        ours = frame_salt == salt and number > 0
        good = ours and _checksum(frame[:8] + frame[_FRAME_HEADER.size :], previous, order) == stated
        if ours:
            pending[number] = offset + _FRAME_HEADER.size if good else None
        bad += not good
        if ours and page_count:
            commits += 1
            # A bad frame in the last transaction may be a torn write that was never committed.
            if good and (not bad or commits > 1):
                overlay.offsets |= pending
                overlay.page_count = page_count
                pending, passed, bad, commits = {}, passed + bad, 0, 0
        previous, offset = stated, offset + frame_size
    overlay.behind = bool(passed or commits)
    if passed:
        overlay.problems.append(
            f"{passed} frames of the write-ahead log are damaged; later commits were read."
        )
    if commits:
        overlay.problems.append("The last commit in the write-ahead log is damaged and was left out.")
    return overlay


def read_journal(log: BinaryIO, page_size: int) -> Overlay:
    """Find the pages as they were before the transaction that a crash interrupted."""
    overlay = Overlay()
    offset, record_size = 0, page_size + 8
    while len(header := _read(log, offset, _JOURNAL_HEADER.size)) == _JOURNAL_HEADER.size:
        magic, records, nonce, page_count, sector, _ = _JOURNAL_HEADER.unpack(header)
        if magic != _JOURNAL_MAGIC or sector < 32:
            break
        overlay.page_count = page_count
        offset += sector
        for _ in range(records):
            record = _read(log, offset, record_size)
            if len(record) < record_size:
                return overlay
            checksum = (nonce + sum(record[4:-4][page_size - 200 : 0 : -200])) & 0xFFFFFFFF
            good = checksum == int.from_bytes(record[-4:])
            overlay.offsets.setdefault(int.from_bytes(record[:4]), offset + 4 if good else None)
            if not good and not overlay.problems:
                overlay.problems.append("The rollback journal is damaged.")
            offset += record_size
        offset += -offset % sector
    return overlay


def _checksum(data: bytes, start: list[int], order: str) -> list[int]:
    first, second = start
    for one, two in struct.iter_unpack(f"{order}2I", data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + two + first) & 0xFFFFFFFF
    return [first, second]


def _read(log: BinaryIO, offset: int, size: int) -> bytes:
    log.seek(offset)
    return log.read(size)


MAGIC = b"SQLite format 3\0"
_ENCODINGS = {2: "utf-16-le", 3: "utf-16-be"}
_SAMPLE_BYTES = 4 << 20


class Pages:
    """The main file combined with its log. If the header is lost, its values are inferred from the pages."""

    def __init__(
        self, path: Path, page_size: int | None, reserved: int | None, accept: Callable[[bytes], bool] | None
    ) -> None:
        self._file = _open(path)
        self._accept = accept
        self.checked = accept is not None
        wal, journal = Path(f"{path}-wal"), Path(f"{path}-journal")
        has_wal = wal.exists() and wal.stat().st_size > 0
        self._log = _open(wal if has_wal else journal)
        sample = self._file.read(_SAMPLE_BYTES)
        self.size = page_size or _infer_page_size(sample) or read_page_size(self._log) or 4096
        self._overlay = (read_wal if has_wal else read_journal)(self._log, self.size)
        self.problems = list(self._overlay.problems)
        self.wal_is_damaged = has_wal and bool(self._overlay.problems)
        self.behind = self._overlay.behind

        in_file = self._file.seek(0, io.SEEK_END) // self.size
        last = self._overlay.page_count
        present = {*range(1, in_file + 1), *self._overlay.offsets}
        self.numbers = sorted(number for number in present if number and (last is None or number <= last))
        self._present = set(self.numbers)

        header = self.get(1) or b""
        self._header = header if header.startswith(MAGIC) and header[21:24] == b"\x40\x20\x20" else None
        if not self.numbers:
            self.problems.append("The database is missing or empty.")
        elif self._header is None:
            self.problems.append("The database's header is damaged.")
        elif missing := max(0, self._read_header_field(28) - len(self.numbers)):
            self.problems.append(
                f"The database is cut short by {missing:,} of {self._read_header_field(28):,} pages."
            )
        if reserved is None:
            reserved = self._header[20] if self._header else _infer_reserved(sample, self.size)
        self.usable = max(480, self.size - reserved)
        self.encoding = _ENCODINGS.get(self._read_header_field(56), "utf-8")

    def get(self, number: int) -> bytes | None:
        """The page, or None if it is missing or known to be damaged."""
        if number not in self._present:
            return None
        if number in self._overlay.offsets:
            offset = self._overlay.offsets[number]
            if offset is None:
                return None
            self._log.seek(offset)
            return self._log.read(self.size)
        self._file.seek((number - 1) * self.size)
        page = self._file.read(self.size)
        return page if self._accept is None or self._accept(page) else None

    def free(self, used: set[int]) -> tuple[set[int], bool]:
        """The free pages, which hold deleted rows, and whether that is all of them.

        Freelist trunk pages are recognised by their layout, so a broken chain does not hide later ones.
        """
        free: set[int] = set()
        trunks, linked = set(), {self._read_header_field(32)}
        last = max(self._read_header_field(28), *self.numbers[-1:], 0)
        for number in self._present - used:
            page = self.get(number)
            following, count = struct.unpack_from(">2I", page or bytes(8))
            if page is None or following > last or not 0 < count <= self.usable // 4 - 2:
                continue
            leaves = set(struct.unpack_from(f">{count}I", page, 8))
            if len(leaves) == count and min(leaves) > 1 and max(leaves) <= last and used.isdisjoint(leaves):
                free |= leaves
                trunks.add(number)
                linked.add(following)
        # An empty trunk page cannot be recognised by its layout, so follow the links to it.
        for number in (unseen := list(linked - trunks - {0})):
            page = self.get(number)
            if page is not None and number not in trunks and page[4:8] == bytes(4):
                trunks.add(number)
                unseen.append(int.from_bytes(page[:4]))
        free |= trunks
        return free, len(free) >= self._read_header_field(36) if self._header else linked - {0} <= trunks

    def close(self) -> None:
        self._file.close()
        self._log.close()

    def _read_header_field(self, offset: int) -> int:
        return int.from_bytes(self._header[offset : offset + 4]) if self._header else 0


def file_problems(path: Path) -> list[str]:
    """What is wrong with the file's header, its length or its log. Quick, since it reads no table."""
    with closing(Pages(path, None, None, None)) as pages:
        return pages.problems


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        return io.BytesIO()


def _infer_page_size(sample: bytes) -> int | None:
    """The size at which most pages parse. The header only breaks a tie, since it may be the damaged part."""
    stated = int.from_bytes(sample[16:18]) if sample.startswith(MAGIC) else 0
    stated = 65536 if stated == 1 else stated
    scores = {size: (len(_content_ends(sample, size)), size == stated) for size in PAGE_SIZES}
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else None


def _infer_reserved(sample: bytes, size: int) -> int:
    ends = Counter(_content_ends(sample, size)).most_common(1)
    return size - ends[0][0] if ends else 0


def _content_ends(sample: bytes, size: int) -> list[int]:
    """Where each page's last cell ends, if that is within the 255 bytes that a page can reserve."""
    pages = (parse_page(sample[at : at + size], 0, size) for at in range(size, len(sample) - size + 1, size))
    ends = (page.content_end() for page in pages if page and page.pointers)
    return [end for end in ends if size - 255 <= end <= size]
