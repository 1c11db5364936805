"""A file becomes records. Each format's reader, and the library behind it, loads on first use."""

import dataclasses
import os
import re
import stat
from datetime import UTC, datetime

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._base.errors import InvalidInput
from perdure._base.records import FIRST_LINE, Record
from perdure._ingest import names
from perdure._ingest.readers.document import Document, Reading, Unreadable, refuse_unwanted
from perdure._ingest.split import headings
from perdure._ingest.split.languages import is_code, language

__all__ = ["Reading", "Unreadable", "read"]

_TITLE_CHARACTERS = 300
_MOST_WARNINGS = 100
_LAST_SECOND = 253_402_000_000  # Late in the year 9999. A file system can hold times that a datetime cannot.


def read(path: str) -> Reading:
    """Read a file that `walk` found. The only error is Unreadable."""
    try:
        data, modified = _load(path)
        return _reading(path, data, modified)
    except Unreadable:
        raise
    except Exception as error:  # The outer edge: whatever one file does to a parser, the scan goes on.
        temporary = isinstance(error, MemoryError | ImportError | OSError)
        cause = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(f"cannot be read ({cause or ascii(error)[:200]})", temporary) from error


def _load(path: str) -> tuple[bytes, datetime]:
    # Since the walk, the file may have grown, or been replaced by a link or by a pipe that would block.
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file")
    if reason := names.refusal(os.path.basename(path), status.st_size):
        raise Unreadable(reason)
    with open(
        path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    ) as file:
        data = file.read(status.st_size)
    return data, datetime.fromtimestamp(min(max(status.st_mtime, 0), _LAST_SECOND), UTC)


def _reading(path: str, data: bytes, modified: datetime) -> Reading:
    if not data:
        raise Unreadable("empty")
    if re.match(rb'\W{0,3}\{\s*"format":\s*"perdure"', data):  # It may hold what was forgotten since.
        raise Unreadable("an export of a store; `perdure import` reads it")
    listed = _listed(path, data)
    return _dated(listed, path, modified) if listed else _single(path, data, modified)


def _single(path: str, data: bytes, modified: datetime) -> Reading:
    # A table may be let in at any size in case it is an address book.
    if names.extension(path) == "csv" and len(data) > limits.TEXT_FILE_BYTES:
        raise Unreadable(f"larger than {limits.TEXT_FILE_BYTES // limits.MB} MB")
    document = _document(data, language(path))
    name = language(path, document.text)
    if not document.text.strip():
        raise Unreadable("holds no text")
    if len(document.text) > limits.TEXT_CHARACTERS:
        raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    refuse_unwanted(document.text, name)
    if name == "markdown" and (remembered := _remembered(path, document, modified)):
        return Reading([remembered], [])
    tags = [tag for tag in dict.fromkeys(document.tags) if tag.strip() and len(tag) <= limits.NAME_CHARACTERS]
    if len(tags) > limits.TAGS:
        document.warnings.append(f"only the first {limits.TAGS} of its {len(tags)} tags were kept")
    record = Record(
        id=path,
        source=path,
        origin="file",
        kind="code" if is_code(name) else "note",
        text=document.text,
        title=_title(path, document, name),
        tags=tags[: limits.TAGS],
        metadata=document.metadata,
        created=document.created or modified,
        updated=modified,
    )
    return Reading([record], document.warnings)


def _listed(path: str, data: bytes) -> Reading | None:
    """The events of a calendar or the cards of an address book. None for any other file."""
    ending = names.extension(path)
    if ending in ("ics", "ical"):
        from perdure._ext.personal import ics

        return ics.read(path, data)
    if ending in ("vcf", "vcard"):
        from perdure._ext.personal import contacts

        return contacts.read_vcards(path, data)
    if ending in ("csv", "tsv"):
        from perdure._ext.personal import contacts

        return contacts.read_table(path, data)
    return None


def _dated(listed: Reading, path: str, modified: datetime) -> Reading:
    warnings = list(dict.fromkeys(listed.warnings))
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS:,} more warnings"]
    placed = [
        dataclasses.replace(one, source=path, origin="file", updated=one.updated or modified)
        for one in listed.records
    ]
    return Reading(placed, warnings)


def _remembered(path: str, document: Document, modified: datetime) -> Record | None:
    """The session or memory that a Markdown file stands for, if it is not just a note."""
    from perdure._ingest.readers.memory_files import record_in

    try:
        record = record_in(path, document)
    except InvalidInput as error:
        raise Unreadable(str(error)) from None
    if record:
        record.updated = record.updated or record.created or modified
        if record.kind == "memory" and record.text:
            start = len(document.text) - len(document.body.lstrip())
            margin = record.text.count("\n", 0, len(record.text) - len(record.text.lstrip()))
            record.metadata[FIRST_LINE] = 1 + document.text.count("\n", 0, start) - margin
    return record


def _document(data: bytes, name: str) -> Document:
    if name == "pdf":
        from perdure._ingest.readers import pdf

        return pdf.read(data)
    if name == "docx":
        from perdure._ingest.readers import docx

        return docx.read(data)
    text, warnings = decode(data)
    if name == "markdown":
        from perdure._ingest.readers import markdown

        document = markdown.read(text)
    elif name == "html":
        from perdure._ingest.readers import html

        document = html.read(text)
    else:
        document = Document(text)
    document.warnings += warnings
    return document


def _title(path: str, document: Document, name: str) -> str:
    """The title that the document states, else an opening top-level heading, else the file's name."""
    if stated := " ".join((document.title or "").replace("\0", " ").split()):
        return stated[:_TITLE_CHARACTERS]
    if is_code(name):
        return os.path.basename(path)
    first = next(headings.find(document.text.encode(), name), None)
    if first and first.level == 1 and first.title:
        return first.title
    return os.path.splitext(os.path.basename(path))[0]
