"""Whole lines of a file that another program is still writing, in bounded memory."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path

from perdure._base.errors import InvalidInput
from perdure._base.limits import MB
from perdure._ingest.transcripts.turns import Entry, Skip

# Not counting pictures. Only a tool's output makes a longer line.
LINE_BYTES = 16 * MB
_SEAL_BYTES = 4096
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PICTURE = re.compile(rb"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{8})[A-Za-z0-9+/]{4096,}+")


class Lines:
    """Reads on from `offset`, which only ever stands at the end of a whole line."""

    def __init__(self, file: BufferedIOBase, offset: int) -> None:
        self._file = file
        self.offset = offset
        file.seek(max(0, offset - _SEAL_BYTES))
        self._behind = file.read(min(offset, _SEAL_BYTES))

    @property
    def seal(self) -> str:
        """A digest of the bytes just before `offset`. It differs once the file is cut short or replaced."""
        return hashlib.blake2b(self._behind, digest_size=8).hexdigest()

    def __iter__(self) -> Iterator[bytes | None]:
        """Each line that is finished, or None in place of one that is too long."""
        line, size, behind = bytearray(), 0, self._behind
        while piece := self._file.readline(MB):
            size += len(piece)
            behind = (behind + piece)[-_SEAL_BYTES:]
            if len(line) <= LINE_BYTES:
                line += piece if size < MB else _PICTURE.sub(rb"\1", piece)
            if piece.endswith(b"\n") or (len(piece) < MB and _is_closed(line)):
                self.offset += size
                self._behind = behind
                yield bytes(line) if len(line) <= LINE_BYTES else None
                line, size = bytearray(), 0


@contextmanager
def lines_of(path: Path, offset: int = 0) -> Iterator[Lines]:
    """Open a plain or a Zstandard file. Offsets count plain bytes, so they outlive compression."""
    with path.open("rb") as file:
        if file.read(len(_ZSTD_MAGIC)) != _ZSTD_MAGIC:
            yield Lines(file, offset)
            return
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.ZstdFile(path) as unpacked:
            yield Lines(unpacked, offset)
    except (zstd.ZstdError, EOFError) as error:
        raise InvalidInput(f"{path} is cut off or damaged ({error}). Restore it and index again.") from error


def _is_closed(last_line: bytearray) -> bool:
    """A whole JSON object cannot grow, so it need not wait for a newline that a saved copy may lack."""
    with suppress(Skip):
        return bool(parse(bytes(last_line)))
    return False


def parse(line: bytes | None) -> Entry:
    if line is None:
        raise Skip("line too long")
    try:
        entry = json.loads(line.decode(errors="replace").lstrip("\ufeff\0"), strict=False)
    except (ValueError, RecursionError):
        raise Skip("not JSON" if line.strip() else "blank") from None
    if not isinstance(entry, dict):
        raise Skip("unknown type")
    return entry
