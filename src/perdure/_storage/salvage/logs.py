"""The two files that can overrule a database's pages: its write-ahead log and its rollback journal."""

import struct
from dataclasses import dataclass, field
from typing import BinaryIO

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
    """Where each page stands in the log. None if its committed version is damaged."""
    page_count: int | None = None
    behind: bool = False
    """Whether a committed change may be missing, with nothing to say from which page."""
    problems: list[str] = field(default_factory=list)


def stated_page_size(log: BinaryIO) -> int | None:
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
            # A last transaction with a bad frame may be one that a power cut tore, and never committed.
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
    """Find the pages as they were before the transaction that a crash cut short."""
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
