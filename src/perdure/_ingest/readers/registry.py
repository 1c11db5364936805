"""Reads a file into records, with the reader that `formats` lists for its suffix."""

import dataclasses
import os
import pkgutil
import re
import stat
from datetime import UTC, datetime

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._base.errors import InvalidInput
from perdure._base.records import FIRST_LINE, Record
from perdure._ingest import exclusions
from perdure._ingest.formats import FORMATS, detect_language, get_suffix, is_code
from perdure._ingest.readers.document import Document, ReadResult, Unreadable, reject_unwanted
from perdure._ingest.split import headings

__all__ = ["ReadResult", "Unreadable", "read"]

_TITLE_CHARACTERS = 300
_MAX_WARNINGS = 100
_LAST_SECOND = 253_402_000_000  # Late in the year 9999. A file system can hold times that a datetime cannot.


def read(path: str) -> ReadResult:
    """Read a file that `walk` found. The only error is Unreadable."""
    try:
        data, modified = _load(path)
        return _parse(path, data, modified)
    except Unreadable:
        raise
    except Exception as error:  # One file that breaks a parser must not stop the scan.
        temporary = isinstance(error, MemoryError | ImportError | OSError)
        cause = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(f"cannot be read ({cause or ascii(error)[:200]})", temporary) from error


def _load(path: str) -> tuple[bytes, datetime]:
    # Since the walk, the file may have grown, or been replaced by a link or by a pipe that would block.
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file")
    if reason := exclusions.find_skip_reason(os.path.basename(path), status.st_size):
        raise Unreadable(reason)
    with open(
        path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    ) as file:
        data = file.read(status.st_size)
    return data, datetime.fromtimestamp(min(max(status.st_mtime, 0), _LAST_SECOND), UTC)


def _parse(path: str, data: bytes, modified: datetime) -> ReadResult:
    if not data:
        raise Unreadable("empty")
    # An export may contain records that were forgotten later.
    if re.match(rb'\W{0,3}\{\s*"format":\s*"perdure"', data):
        raise Unreadable("an export of a store; `perdure import` reads it")
    format = FORMATS.get(get_suffix(path))
    result: Document | ReadResult | None = pkgutil.resolve_name(format.reader)(path, data) if format else None
    if isinstance(result, ReadResult):
        return _complete_records(result, path, modified)
    return _make_record(path, result or _read_plain_text(data), modified)


def _read_plain_text(data: bytes) -> Document:
    # A large table gets this far if its name suggests an address book.
    if len(data) > limits.TEXT_FILE_BYTES:
        raise Unreadable(f"larger than {limits.TEXT_FILE_BYTES // limits.MB} MB")
    text, warnings = decode(data)
    return Document(text, warnings=warnings)


def _make_record(path: str, document: Document, modified: datetime) -> ReadResult:
    language = detect_language(path, document.text)
    if not document.text.strip():
        raise Unreadable("holds no text")
    if len(document.text) > limits.TEXT_CHARACTERS:
        raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    reject_unwanted(document.text, language)
    if language == "markdown" and (memory := _parse_memory_file(path, document, modified)):
        return ReadResult([memory], [])
    tags = [tag for tag in dict.fromkeys(document.tags) if tag.strip() and len(tag) <= limits.NAME_CHARACTERS]
    if len(tags) > limits.TAGS:
        document.warnings.append(f"only the first {limits.TAGS} of its {len(tags)} tags were kept")
    record = Record(
        id=path,
        source=path,
        origin="file",
        kind="code" if is_code(language) else "note",
        text=document.text,
        title=_choose_title(path, document, language),
        tags=tags[: limits.TAGS],
        metadata=document.metadata,
        created=document.created or modified,
        updated=modified,
    )
    return ReadResult([record], document.warnings)


def _complete_records(result: ReadResult, path: str, modified: datetime) -> ReadResult:
    warnings = list(dict.fromkeys(result.warnings))
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"and {len(warnings) - _MAX_WARNINGS:,} more warnings"]
    records = [
        dataclasses.replace(one, source=path, origin="file", updated=one.updated or modified)
        for one in result.records
    ]
    return ReadResult(records, warnings)


def _parse_memory_file(path: str, document: Document, modified: datetime) -> Record | None:
    """Return the session or memory that a Markdown file contains, or None for an ordinary note."""
    from perdure._ingest.readers.memory_files import parse_memory_file

    try:
        record = parse_memory_file(path, document)
    except InvalidInput as error:
        raise Unreadable(str(error)) from None
    if record:
        record.updated = record.updated or record.created or modified
        if record.kind == "memory" and record.text:
            start = len(document.text) - len(document.body.lstrip())
            margin = record.text.count("\n", 0, len(record.text) - len(record.text.lstrip()))
            record.metadata[FIRST_LINE] = 1 + document.text.count("\n", 0, start) - margin
    return record


def _choose_title(path: str, document: Document, language: str) -> str:
    """Use the document's stated title, else an opening top-level heading, else the file's name."""
    if stated := " ".join((document.title or "").replace("\0", " ").split()):
        return stated[:_TITLE_CHARACTERS]
    if is_code(language):
        return os.path.basename(path)
    first = next(headings.find_headings(document.text.encode(), language), None)
    if first and first.level == 1 and first.title:
        return first.title
    return os.path.splitext(os.path.basename(path))[0]
