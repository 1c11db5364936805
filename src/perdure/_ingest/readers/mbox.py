"""Streams the messages of an mbox file, and continues where an earlier reading ended.

Python's mailbox module scans the whole file first, and splits at any line that starts with "From ".
"""

import hashlib
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import IO, NamedTuple

from perdure._base import limits
from perdure._base.records import Record
from perdure._ingest.mailboxes import SEPARATOR
from perdure._ingest.readers import mail
from perdure._ingest.readers.document import Unreadable

_LINE_BYTES = 64 * 1024
_SAMPLES, _SAMPLE_BYTES = 64, 16 * 1024
_ESCAPED_FROM = re.compile(rb"^>(>*From )", re.M)
# Thunderbird keeps a deleted message in the file, with this flag, until it compacts the folder.
_DELETED = re.compile(rb"(?:[^\r\n]++\r?\n)*?X-Mozilla-Status: [0-9a-f]{3}[89a-f]", re.I)


class Entry(NamedTuple):
    record: Record | None
    """None for a message that is deleted or cannot be read."""
    warnings: list[str]
    end: int


def make_cursor(file: IO[bytes], end: int) -> str:
    """Name a position, with a hash of samples of all that comes before it."""
    position, digest = file.tell(), hashlib.sha256()
    for start in (*range(0, end, max(end // _SAMPLES, _SAMPLE_BYTES)), max(end - _SAMPLE_BYTES, 0)):
        file.seek(start)
        digest.update(file.read(min(_SAMPLE_BYTES, end - start)))
    file.seek(position)
    return f"{end}:{digest.hexdigest()[:16]}"


def find_start(file: IO[bytes], cursor: str) -> int:
    """Return the cursor's position if only whole messages were added after it, and otherwise 0."""
    end = int(cursor.partition(":")[0] or 0)
    file.seek(end)
    following = file.read(_LINE_BYTES).lstrip()
    is_whole = not following or SEPARATOR.match(following)
    return end if is_whole and make_cursor(file, end) == cursor else 0


def read(file: IO[bytes], path: str, start: int = 0) -> Iterator[Entry]:
    for data, end in _split(file, start):
        if data and b"\n" not in data:  # Old Mac programs end lines with a carriage return.
            data = data.replace(b"\r", b"\n")
        if data is not None and _DELETED.match(data):
            yield Entry(None, [], end)
            continue
        try:
            if data is None:
                raise Unreadable(f"larger than {limits.MESSAGE_BYTES // limits.MB} MB")
            record, warnings = mail.read_message(_ESCAPED_FROM.sub(rb"\1", data))
        except Exception as error:  # One message that breaks the parser must not cost the others.
            if isinstance(error, MemoryError | OSError) or getattr(error, "temporary", False):
                raise
            reason = str(error) if isinstance(error, Unreadable) else ascii(error)[:200]
            yield Entry(None, [f"the message that ends at byte {end:,} was skipped: {reason}"], end)
        else:
            record.id = f"{path}#{record.id}"
            yield Entry(record, [f'"{record.title}": {warning}' for warning in warnings], end)


def _split(file: IO[bytes], start: int) -> Iterator[tuple[bytes | None, int]]:
    """Yield each message, or None for one that is too large, with the position of its end."""
    file.seek(start)
    message = bytearray()
    position, size = start, 0
    for line, following in pairwise(chain(_read_lines(file), [b""])):
        if line.startswith((b"From ", b"\xef\xbb\xbfFrom ")) and SEPARATOR.match(line + following):
            if message.strip():
                yield bytes(message) if size <= limits.MESSAGE_BYTES else None, position
            message, size = bytearray(), 0
        elif (size := size + len(line)) <= limits.MESSAGE_BYTES:
            message += line
        position += len(line)
    if message.strip():
        yield bytes(message) if size <= limits.MESSAGE_BYTES else None, position


def _read_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the lines with their ends, of any kind. A very long line comes in pieces."""
    rest = b""
    while chunk := file.read(_LINE_BYTES):
        *lines, rest = (rest + chunk).splitlines(keepends=True)
        yield from lines
        if len(rest) > _LINE_BYTES:
            yield rest
            rest = b""
    if rest:
        yield rest
