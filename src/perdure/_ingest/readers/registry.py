"""Reads a file into records, with the reader that `formats` lists for its suffix."""

import dataclasses
import os
import re
import stat
from datetime import UTC, datetime
from typing import IO
from urllib.parse import unquote

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.records import FIRST_LINE, Record
from perdure._base.times import written_at
from perdure._ingest import exclusions, mailboxes
from perdure._ingest.formats import FORMATS, MAIL, detect_language, get_suffix, is_code
from perdure._ingest.readers import dispatch
from perdure._ingest.readers.document import OTHER_TEXT, Document, ReadResult, Unreadable, reject_unwanted
from perdure._ingest.split import headings

__all__ = ["ReadResult", "Unreadable", "complete", "open_file", "read"]

_TITLE_CHARACTERS = 300
_MAX_WARNINGS = 100
_LAST_SECOND = 253_402_000_000  # Late in the year 9999. A file system can hold times that a datetime cannot.
# What programs write when nobody gave a title: a stock phrase, or the name of the file that was printed.
_PLACEHOLDER = re.compile(
    r"\W*(?:(?:untitled|unnamed|anonymous|unknown|unspecified|none|null|no title|title|sans titre|unbenannt"
    r"|ohne titel|sin título|senza titolo|sem título|без названия|无标题|無題|new|blank|word|powerpoint|pdf)?"
    r"[ -]?(?:do[ck]ument[oe]?|presentation|präsentation|présentation|spreadsheet|notebook|note|page)?"
    r"|(?:book|workbook|sheet|slide|mappe|classeur|layout|scan|doc) ?\d+)[ _-]?\d{0,2}\W*"
    r"|Microsoft (?:Word|PowerPoint|Excel) - .*|about:blank"
    r"|\S+\.(?:docx?|xlsx?|pptx?|od[tsp]|rtf|pdf|dvi|tex|indd|qxd|ps|tmp)",
    re.I,
)
# In these formats a person types the title, and may well mean "Notebook" or "setup.tex".
_TYPED = ("markdown", "org", "notebook")
_UNTITLED = re.compile(r"untitled(?: document| note)?[ -]?\d*", re.I)


def read(path: str) -> ReadResult:
    """Read a file that `walk` found. The only error is Unreadable."""
    try:
        if mailboxes.is_mbox(path):
            return _read_mailbox(path)
        return _parse(path, *_load(path))
    except Unreadable:
        raise
    except Exception as error:  # One file that breaks a parser must not stop the scan.
        temporary = isinstance(error, MemoryError | ImportError | OSError)
        cause = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(f"cannot be read ({cause or ascii(error)[:200]})", temporary) from error


def open_file(path: str) -> tuple[IO[bytes], datetime]:
    """Also return when the file last changed."""
    # Since the walk, the file may have been replaced by a link, or by a pipe that would block.
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file")
    modified = datetime.fromtimestamp(min(max(status.st_mtime, 0), _LAST_SECOND), UTC)
    return open(
        path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    ), modified


def _load(path: str) -> tuple[bytes, datetime]:
    file, modified = open_file(path)
    with file:
        size = os.fstat(file.fileno()).st_size
        if reason := exclusions.find_file_skip_reason(path, size):
            raise Unreadable(reason)
        return file.read(size), modified


def _read_mailbox(path: str) -> ReadResult:
    """Read all of a mailbox at once. A scan streams it instead."""
    from perdure._ingest.readers import mbox

    file, modified = open_file(path)
    with file:
        entries = list(mbox.read(file, path))
    records = [one.record for one in entries if one.record]
    return complete(ReadResult(records, [text for one in entries for text in one.warnings]), path, modified)


def _parse(path: str, data: bytes, modified: datetime) -> ReadResult:
    if not data:
        raise Unreadable("empty")
    # An export may contain records that were forgotten later.
    if re.match(rb'\W{0,3}\{\s*"format":\s*"perdure"', data):
        raise Unreadable("an export of a store; `perdure import` reads it")
    is_mail = mailboxes.is_in_maildir(path) or mailboxes.is_message(path, data)
    result = dispatch.parse(MAIL if is_mail else FORMATS.get(get_suffix(path)), path, data)
    if isinstance(result, ReadResult):
        return complete(result, path, modified)
    return _make_record(path, result, modified)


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
        updated=modified,
    )
    record.created = written_at(record)
    return ReadResult([record], document.warnings)


def complete(result: ReadResult, path: str, modified: datetime) -> ReadResult:
    """Give the records their file, and shorten the list of warnings."""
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
    stated = " ".join((document.title or "").replace("\0", " ").split())[:_TITLE_CHARACTERS]
    if not _PLACEHOLDER.fullmatch(stated) or (
        stated and language in _TYPED and not _UNTITLED.fullmatch(stated)
    ):
        return stated
    if is_code(language):
        return os.path.basename(path)
    first = next(headings.find_headings(document.text.encode(), language), None)
    is_title = first and first.level == 1 and language not in ("sheets", "org")
    if (
        first
        and is_title
        and first.title not in ("", OTHER_TEXT[2:])
        and not _UNTITLED.fullmatch(first.title)
    ):
        return first.title
    name = os.path.basename(path)
    if not get_suffix(name).isdigit():  # As in Apache-2.0, a number is part of the name.
        name = os.path.splitext(name)[0]
    # Logseq writes the page a/b? as a___b%3F.
    return unquote(name.replace("___", "/")).replace("\0", " ") if "/pages/" in path else name
