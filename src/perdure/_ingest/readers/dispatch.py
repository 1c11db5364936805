"""Turns bytes into text with the reader of their format, for a file or for a file inside another."""

import os
import pkgutil
import re

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._ingest import exclusions
from perdure._ingest.formats import FORMATS, Format, get_suffix
from perdure._ingest.readers import isolation
from perdure._ingest.readers.document import Document, ReadResult, Unreadable, reject_unwanted

_WRAPPED_LINES = rb"(?:(?:\r?\n[ \t]*+|\\n)[A-Za-z0-9+/=]{60,}+)*+"
_INLINE_DATA = re.compile(
    rb"(data:[\w.+/-]{0,80}(?:;[\w=.-]{1,40}){0,3};base64,)(?:[\w+/=%%]|\\/)++%b"
    rb"|(data:image/svg\+xml[\w;=-]{0,30},)[^\s\"')]{200,}+"
    # The start of a PNG, JPEG, GIF or WebP picture, or of a PDF.
    rb"|(?:iVBORw0KGgo|/9j/4|R0lGOD[dl]h|UklGR|JVBERi0)(?:[A-Za-z0-9+/=]|\\/)++%b"
    % (_WRAPPED_LINES, _WRAPPED_LINES)
)
_SHORTEST_INLINE_DATA = 200


def parse(format: Format | None, path: str, data: bytes) -> Document | ReadResult:
    if format and format.is_isolated:
        return isolation.run(format.reader, path, data)
    if not format or format.text_bytes:
        data = drop_inline_data(data)
        if len(data) > (max_bytes := format.text_bytes if format else limits.TEXT_FILE_BYTES):
            raise Unreadable(f"larger than {max_bytes // limits.MB} MB")
    result: Document | ReadResult | None = pkgutil.resolve_name(format.reader)(path, data) if format else None
    return _read_plain_text(data) if result is None else result


def read_embedded(name: str, data: bytes, warnings: list[str]) -> str:
    """Return the text of an attachment or an embedded document, or add a warning that it was left out."""
    name = os.path.basename(name)
    try:
        if reason := exclusions.find_skip_reason(name, len(data)):
            raise Unreadable(reason)
        result = parse(FORMATS.get(get_suffix(name)), name, data)
        parts = [result] if isinstance(result, Document) else result.records
        text = "\n\n".join(part.text or "" for part in parts).replace("\f", "")
        reject_unwanted(text, "text")
    except Unreadable as problem:
        if problem.temporary:
            raise
        warnings.append(f"{name} in it was not read: {problem}")
        return ""
    warnings += [f"{name} in it: {warning}" for warning in result.warnings]
    return text


def drop_inline_data(data: bytes) -> bytes:
    """Remove encoded pictures and fonts. Their line ends stay, so that line numbers hold."""
    if not any(mark in data for mark in (b"data:", b"iVBOR", b"/9j/", b"R0lGOD", b"UklGR", b"JVBER")):
        return data
    return _INLINE_DATA.sub(_shorten_inline_data, data)


def _shorten_inline_data(found: re.Match[bytes]) -> bytes:
    if len(found[0]) < _SHORTEST_INLINE_DATA:
        return found[0]
    return (found[1] or found[2] or b"") + b"..." + b"\n" * found[0].count(b"\n")


def _read_plain_text(data: bytes) -> Document:
    # A large table gets this far if its name suggests an address book.
    if len(data) > limits.TEXT_FILE_BYTES:
        raise Unreadable(f"larger than {limits.TEXT_FILE_BYTES // limits.MB} MB")
    text, warnings = decode(data)
    return Document(text, warnings=warnings)
