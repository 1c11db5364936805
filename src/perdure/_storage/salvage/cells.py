"""What is inside one b-tree page: cells, and the records in them."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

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
    # Whatever points before the cells' area points at deleted rows, so make it point at nothing.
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
