"""Reads the parts of a zipped document. XML is streamed, so memory does not depend on the unpacked size."""

import posixpath
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote
from xml.parsers import expat

from perdure._base import limits
from perdure._ingest.readers.document import Unreadable

_PART_BYTES = 64 * limits.MB  # Word writes about ten bytes of XML for a character.
_CHUNK_BYTES = 1 * limits.MB
_MAX_DEPTH = 200

Event = tuple[str, str, dict[str, str]]
"""An element's name, or "/name" for its end; the text before it; its attributes. Prefixes are dropped."""


class Link(NamedTuple):
    """A relationship in an Office Open XML file. `kind` is the last word of its type, such as `header`."""

    id: str
    kind: str
    part: str


def list_links(archive: zipfile.ZipFile, part: str = "") -> list[Link]:
    """List the parts that a part, or the whole package, refers to."""
    folder, name = posixpath.split(part)
    links = (
        Link(one.get("Id", ""), one.get("Type", "").rpartition("/")[2], resolve(part, one["Target"]))
        for _, _, one in parse_events(archive, posixpath.join(folder, "_rels", f"{name}.rels"))
        if "Target" in one
    )
    return [link for link in links if link.part in archive.NameToInfo]


def find_main_part(archive: zipfile.ZipFile) -> str | None:
    return next((link.part for link in list_links(archive) if link.kind == "officeDocument"), None)


def resolve(part: str, target: str) -> str:
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(part), unquote(target))).lstrip("/")


def read_title(archive: zipfile.ZipFile, part: str = "docProps/core.xml") -> str | None:
    return next((text for name, text, _ in parse_events(archive, part) if name == "/title"), None)


def read_part(archive: zipfile.ZipFile, part: str) -> bytes:
    _require_bounded(archive.getinfo(part))
    return archive.read(part)


def _require_bounded(info: zipfile.ZipInfo) -> None:
    # zipfile stops at the declared size, but it decompresses incrementally only for these two methods.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile
    if info.file_size > _PART_BYTES:
        raise Unreadable(f"unpacks to more than {_PART_BYTES // limits.MB} MB of XML")


def parse_events(archive: zipfile.ZipFile, part: str) -> Iterator[Event]:
    if not (info := archive.NameToInfo.get(part)):
        return
    _require_bounded(info)
    events: list[Event] = []
    text: list[str] = []
    depth = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > _MAX_DEPTH:
            raise zipfile.BadZipFile
        events.append(
            (
                _strip_prefix(name),
                "".join(text),
                {_strip_prefix(key): value for key, value in attributes.items()},
            )
        )
        text.clear()

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        events.append(("/" + _strip_prefix(name), "".join(text), {}))
        text.clear()

    def reject_entity(*_: object) -> None:
        raise zipfile.BadZipFile

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = text.append
    parser.EntityDeclHandler = reject_entity
    with archive.open(info) as file:
        while chunk := file.read(_CHUNK_BYTES):
            parser.Parse(chunk)
            yield from events
            events.clear()
    parser.Parse(b"", True)
    yield from events


def _strip_prefix(name: str) -> str:
    """A relationship's id keeps its prefix, because an element may have a plain `id` too."""
    return "r:id" if name.endswith(":id") else name.rpartition(":")[2]
