"""Reads a Word document: one line for each paragraph or table row, with headings marked by `#`.

The XML is streamed, so memory use depends on the text and not on the unpacked size. python-docx builds a
whole tree, and omits footnotes and tracked insertions.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from xml.parsers import expat

from perdure._base import limits
from perdure._ingest.readers.document import Document, Unreadable

_PART_BYTES = 64 * limits.MB  # Word writes about ten bytes of XML for a character.
_CHUNK_BYTES = 1 * limits.MB
_MAX_DEPTH = 200
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_CHARACTERS = {"tab": " ", "br": " ", "cr": " ", "noBreakHyphen": "-"}
# Duplicate content for older programs, and content that tracked changes removed.
_SKIPPED_ELEMENTS = ("Fallback", "moveFrom", "pPrChange")

_Event = tuple[str, str, dict[str, str]]
"""An element's name, or "/name" for its end; the text before it; its attributes. Prefixes are dropped."""


def read(path: str, data: bytes) -> Document:
    if data.startswith(_OLE_SIGNATURE):
        raise Unreadable("an encrypted or old-style Word file; save a copy as .docx without a password")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            levels = _read_heading_levels(archive)
            parts = (_find_main_part(archive), "word/footnotes.xml", "word/endnotes.xml")
            text = "\n".join(
                line for part in parts for line in _extract_lines(_parse_events(archive, part), levels)
            )
            titles = (
                text for name, text, _ in _parse_events(archive, "docProps/core.xml") if name == "/title"
            )
            return Document(text, title=next(titles, None))
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, ValueError, RuntimeError):
        raise Unreadable("a damaged .docx file, or not a .docx file") from None


def _find_main_part(archive: zipfile.ZipFile) -> str:
    for _, _, attributes in _parse_events(archive, "_rels/.rels"):
        part = attributes.get("Target", "").lstrip("/")
        if attributes.get("Type", "").endswith("/officeDocument") and part in archive.NameToInfo:
            return part
    raise zipfile.BadZipFile


def _read_heading_levels(archive: zipfile.ZipFile) -> dict[str, int]:
    """Map style ids to heading levels. Word translates the ids, but its built-in style names are English."""
    levels, style = {}, ""
    for name, _, attributes in _parse_events(archive, "word/styles.xml"):
        value = attributes.get("val", "").lower()
        if name == "style":
            style = attributes.get("styleId", "")
        elif name == "name" and (heading := re.fullmatch("title|heading ([1-9])", value)):
            levels[style] = int(heading[1] or 1)
        elif name == "outlineLvl":
            levels[style] = _parse_outline_level(value)
    return levels


def _parse_outline_level(value: str) -> int:
    return int(value) + 1 if re.fullmatch("[0-8]", value) else 0


def _extract_lines(events: Iterator[_Event], levels: dict[str, int]) -> Iterator[str]:
    words: list[str] = []
    level = rows = hidden = 0
    for name, text, attributes in events:
        if name.lstrip("/") in _SKIPPED_ELEMENTS:
            hidden += -1 if name[0] == "/" else 1
        elif hidden:
            continue
        elif name == "/t":
            words.append(text)
        elif name in _CHARACTERS:
            words.append(_CHARACTERS[name])
        elif name == "pStyle":
            level = levels.get(attributes.get("val", ""), 0)
        elif name == "outlineLvl":
            level = _parse_outline_level(attributes.get("val", ""))
        elif name in ("tr", "/tr"):
            rows += -1 if name[0] == "/" else 1
        elif name in ("p", "/tc"):
            words.append(" " if name == "p" else " | ")
        if name in ("/p", "/tr") and not rows and not hidden:
            line = " ".join("".join(words).split()).removesuffix(" |")
            if line and level and name == "/p":
                yield f"{'#' * min(level, 6)} {line}"
            elif line:
                yield " " + line if line.startswith("#") else line
            words, level = [], 0


def _parse_events(archive: zipfile.ZipFile, part: str) -> Iterator[_Event]:
    if not (info := archive.NameToInfo.get(part)):
        return
    # zipfile stops at the declared size, but it decompresses incrementally only for these two methods.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile
    if info.file_size > _PART_BYTES:
        raise Unreadable(f"unpacks to more than {_PART_BYTES // limits.MB} MB of XML")
    events: list[_Event] = []
    text: list[str] = []
    depth = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > _MAX_DEPTH:
            raise zipfile.BadZipFile
        events.append(
            (_strip_prefix(name), "", {_strip_prefix(key): value for key, value in attributes.items()})
        )
        text.clear()

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        events.append(("/" + _strip_prefix(name), "".join(text), {}))
        text.clear()

    def reject_doctype(*_: object) -> None:
        raise zipfile.BadZipFile

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = text.append
    parser.StartDoctypeDeclHandler = reject_doctype
    with archive.open(info) as file:
        while chunk := file.read(_CHUNK_BYTES):
            parser.Parse(chunk)
            yield from events
            events.clear()
    parser.Parse(b"", True)
    yield from events


def _strip_prefix(name: str) -> str:
    return name.rpartition(":")[2]
