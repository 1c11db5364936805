"""DuckDB's write-ahead log, taken apart so that what can be replayed is, when the whole cannot be."""

import struct
from collections import defaultdict
from typing import NamedTuple

import numpy as np

_FRAME = struct.Struct("<QQ")
_HEADER_START = b"\x64\x00\x62"
_END = b"\xff\xff"
_CREATE_TABLE, _CREATE_SCHEMA, _COMMIT = 1, 3, 100
_CREATE_INDEX, _DROP_INDEX, _USE_TABLE, _INSERT, _DELETE, _UPDATE = range(23, 29)
_MASK = 2**64 - 1

Commit = list[bytes]
"""A transaction's entries. The third byte of each says what it does."""


class Log(NamedTuple):
    header: bytes
    commits: list[Commit | None]
    """None stands for one that is damaged."""
    torn: bool


def checksum(data: bytes) -> int:
    whole, left = divmod(len(data), 8)
    words = np.frombuffer(data, "<u8", whole) * np.uint64(0xBF58476D1CE4E5B9)
    result = 5381 ^ int(np.bitwise_xor.reduce(words))
    if left:  # MurmurHash64A.
        factor = 0xC6A4A7935BD1E995
        tail = (0xE17A1465 ^ left * factor ^ int.from_bytes(data[-left:], "little")) * factor & _MASK
        tail = (tail ^ tail >> 47) * factor & _MASK
        result ^= tail ^ tail >> 47
    return result


def _framed(entry: bytes) -> bytes:
    return _FRAME.pack(len(entry), checksum(entry)) + entry


_COMMITTED = _framed(bytes([0x64, 0, _COMMIT]) + _END)
# The header that every version since 0.10 accepts. Later ones add the database's identity to theirs.
_PLAIN_HEADER = _HEADER_START + b"\x65\x00\x02" + _END


def read_log(data: bytes) -> Log:
    end = data.find(_END, 0, 200) + 2 if data.startswith(_HEADER_START) else 0
    header, at = (data[:end], end) if end > 2 else (_PLAIN_HEADER, 0)
    commits: list[Commit | None] = []
    entries: Commit = []
    while at + _FRAME.size <= len(data):
        size, stated = _FRAME.unpack_from(data, at)
        end = at + _FRAME.size + size
        entry = data[at + _FRAME.size : end] if data[end - 2 : end] == _END else b""
        if len(entry) >= 5 and checksum(entry) == stated:
            at = end
            if entry[2] == _COMMIT:
                commits.append(entries)
                entries = []
            else:
                entries.append(entry)
        elif (following := data.find(_COMMITTED, at)) >= 0:
            commits.append(None)
            entries, at = [], following + len(_COMMITTED)
        else:
            break
    return Log(header, commits, torn=bool(entries) or at < len(data))


def written(header: bytes, commits: list[Commit]) -> bytes:
    """A log of these commits, without the indexes, which hold no data and may need an extension."""
    parts = [header]
    for commit in commits:
        parts += [*(_framed(one) for one in commit if one[2] not in (_CREATE_INDEX, _DROP_INDEX)), _COMMITTED]
    return b"".join(parts)


def after_a_loss(commits: list[Commit | None], all_inserts: bool) -> tuple[Commit, dict[str, list[int]]]:
    """What can be had from the commits behind a lost one: inserts, and each table's deleted rowids.

    Deletions and updates name rows by position, and the lost commit has shifted the positions of later rows.
    So an insert counts only if nothing changed its table afterwards.
    """
    tables: Commit = []
    inserts: dict[bytes, Commit] = defaultdict(list)
    deleted: dict[str, list[int]] = defaultdict(list)
    table = b""
    for entry in (entry for commit in commits for entry in commit or []):
        if entry[2] in (_CREATE_SCHEMA, _CREATE_TABLE):
            tables.append(entry)
        elif entry[2] == _USE_TABLE:
            table = entry
        elif entry[2] == _INSERT and table:
            inserts[table].append(entry)
        elif entry[2] in (_DELETE, _UPDATE):
            if not all_inserts:
                inserts.pop(table, None)
            if entry[2] == _DELETE:
                deleted[_table_name(table)] += _rowids(entry)
    return tables + [entry for table, rows in inserts.items() for entry in (table, *rows)], deleted


def _table_name(entry: bytes) -> str:
    """As the copy names it. The entry has a list of schema and table, or in older logs a field for each."""
    is_list = entry[3:7] == b"\x67\x00\x64\x00" and len(entry) > 7
    rest, parts = entry[8:] if is_list else entry[5:], []
    for _ in range(entry[7] if is_list else 2):
        low, high = rest[:2].ljust(2, b"\0")
        start, size = (1, low) if low < 0x80 else (2, low & 0x7F | high << 7)
        parts.append(rest[start : start + size].decode(errors="replace"))
        rest = rest[start + size + (0 if is_list else 2) :]
    return ".".join(parts).removeprefix("main.")


def _rowids(entry: bytes) -> list[int]:
    """The entry gives a count near its start, and ends with that many 8-byte rowids."""
    low, high = entry[7:9].ljust(2, b"\0")
    size = 8 * (low if low < 0x80 else low & 0x7F | high << 7)
    data = entry[-size - 6 : -6]
    return list(struct.unpack(f"<{size // 8}q", data)) if len(data) == size else []
