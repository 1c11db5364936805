"""A database's pages as of its last commit."""

import io
import struct
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from perdure._storage.salvage import logs
from perdure._storage.salvage.cells import parse_page

MAGIC = b"SQLite format 3\0"
_ENCODINGS = {2: "utf-16-le", 3: "utf-16-be"}
_SAMPLE_BYTES = 4 << 20


class Pages:
    """The file with its log laid over it. What a lost header said is worked out from the pages."""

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
        self.size = page_size or _page_size(sample) or logs.stated_page_size(self._log) or 4096
        self._overlay = (logs.read_wal if has_wal else logs.read_journal)(self._log, self.size)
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
        elif missing := max(0, self._stated(28) - len(self.numbers)):
            self.problems.append(f"The database is cut short by {missing:,} of {self._stated(28):,} pages.")
        if reserved is None:
            reserved = self._header[20] if self._header else _reserved(sample, self.size)
        self.usable = max(480, self.size - reserved)
        self.encoding = _ENCODINGS.get(self._stated(56), "utf-8")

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

        The free list's trunks are known by their look, so that a break in their chain hides no others.
        """
        free: set[int] = set()
        trunks, linked = set(), {self._stated(32)}
        last = max(self._stated(28), *self.numbers[-1:], 0)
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
        # A trunk that lists no pages has no look of its own.
        for number in (unseen := list(linked - trunks - {0})):
            page = self.get(number)
            if page is not None and number not in trunks and page[4:8] == bytes(4):
                trunks.add(number)
                unseen.append(int.from_bytes(page[:4]))
        free |= trunks
        return free, len(free) >= self._stated(36) if self._header else linked - {0} <= trunks

    def close(self) -> None:
        self._file.close()
        self._log.close()

    def _stated(self, offset: int) -> int:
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


def _page_size(sample: bytes) -> int | None:
    """The size at which most pages parse. The header only breaks a tie, since it may be the damaged part."""
    stated = int.from_bytes(sample[16:18]) if sample.startswith(MAGIC) else 0
    stated = 65536 if stated == 1 else stated
    scores = {size: (len(_content_ends(sample, size)), size == stated) for size in logs.PAGE_SIZES}
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else None


def _reserved(sample: bytes, size: int) -> int:
    ends = Counter(_content_ends(sample, size)).most_common(1)
    return size - ends[0][0] if ends else 0


def _content_ends(sample: bytes, size: int) -> list[int]:
    """Where the last cell ends, in each page that is filled to within the most that can be reserved."""
    pages = (parse_page(sample[at : at + size], 0, size) for at in range(size, len(sample) - size + 1, size))
    ends = (page.content_end() for page in pages if page and page.pointers)
    return [end for end in ends if size - 255 <= end <= size]
