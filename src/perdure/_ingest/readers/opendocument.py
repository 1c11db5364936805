"""Reads OpenDocument text, spreadsheets and presentations. A spreadsheet holds its values as displayed."""

import re
import zipfile
from collections.abc import Iterator

from perdure._ingest.readers import package, superscripts
from perdure._ingest.readers.document import OTHER_TEXT, SHEET, Document, Unreadable, join_pages
from perdure._ingest.readers.ooxml import format_line

_SKIPPED_ELEMENTS = (
    "tracked-changes",
    "note-citation",
    "binary-data",
    "creator",
    "date-string",
    "page-number",
)
_TEXT_ELEMENTS = ("p", "h", "desc", "title", "math")
_SPACES = ("s", "tab", "line-break", "ruby-text", "note", "/note", "annotation", "/annotation", "/mi", "/mn")
_PAGE_BREAK = "\f"


def read(archive: zipfile.ZipFile) -> Document:
    manifest = package.parse_events(archive, "META-INF/manifest.xml")
    if any(name == "encryption-data" for name, _, _ in manifest):
        raise Unreadable("encrypted; save a copy without the password")
    body = "\n".join(_extract_lines(archive, "content.xml"))
    objects = [part for part in archive.NameToInfo if part.endswith("/content.xml")]
    lines = (line for part in ("styles.xml", *objects) for line in _extract_lines(archive, part))
    others = [line for line in dict.fromkeys(lines) if line != _PAGE_BREAK and not line.startswith(SHEET)]
    if _PAGE_BREAK in body:
        body = join_pages(page.strip("\n") for page in body.split(_PAGE_BREAK)[1:])
    text = "\n".join([body, OTHER_TEXT, *others]) if others else body
    foreign = [part for part in archive.NameToInfo if re.fullmatch(r"Object ?\d+", part)]
    warnings = [f"{part} in it was not read: another program embedded it" for part in foreign]
    return Document(text, title=package.read_title(archive, "meta.xml"), warnings=warnings)


def _extract_lines(archive: zipfile.ZipFile, part: str) -> Iterator[str]:
    """Yield a line for each paragraph or table row, and a form feed before each slide."""
    words: list[str] = []
    shifts: dict[str, str] = {}
    spans: list[str] = []
    style = value = ""
    level = rows = hidden = depth = 0
    is_spreadsheet = False
    for name, text, attributes in package.parse_events(archive, part):
        step = -1 if name[0] == "/" else 1
        if depth and not hidden and text and name != "/date":
            words.append(f"{spans[-1]}{text}{superscripts.END}" if spans and spans[-1] else text)
            value = ""
        if name.lstrip("/") in _SKIPPED_ELEMENTS:
            hidden += step
        elif hidden:
            continue
        elif name.lstrip("/") in _TEXT_ELEMENTS:
            depth += step
            words.append(" ")
            if name == "h":
                level = int(written) if (written := attributes.get("outline-level", "")).isdecimal() else 1
        elif name in _SPACES:
            words.append(" ")
        elif name == "style":
            style = attributes.get("name", "")
        elif position := re.match(r"super|sub|-?0*[1-9]", attributes.get("text-position", "")):
            shifts[style] = (
                superscripts.LOWERED if position[0].startswith(("sub", "-")) else superscripts.RAISED
            )
        elif name == "span":
            spans.append(shifts.get(attributes.get("style-name", ""), ""))
        elif name == "/span":
            spans.pop()
        elif name in ("table-row", "/table-row"):
            rows += step
        elif name == "table-cell":
            value = (
                attributes.get("value") or attributes.get("date-value") or attributes.get("string-value", "")
            )
        elif name == "/table-cell":
            words.append(f"{value} | ")
        elif "current-value" in attributes:  # A form's field.
            yield format_line(attributes["current-value"])
        elif name == "spreadsheet":
            is_spreadsheet = True
        elif name == "table" and is_spreadsheet and not rows:
            yield SHEET + format_line(attributes.get("name", ""))
        elif name == "page":
            yield _PAGE_BREAK
        if step < 0 and name[1:] in (*_TEXT_ELEMENTS, "table-row") and not (rows or depth):
            if line := format_line("".join(words), level if name == "/h" else 0):
                yield line
            words, level = [], 0
