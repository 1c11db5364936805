"""Reads a PowerPoint presentation, slide by slide. anydoc does not say where a slide ends."""

import zipfile

from perdure._ingest.readers import ooxml, package
from perdure._ingest.readers.document import Document, join_pages


def read(archive: zipfile.ZipFile, main: str) -> Document:
    parts = {link.id: link.part for link in package.list_links(archive, main) if link.kind == "slide"}
    ids = [one.get("r:id") for name, _, one in package.parse_events(archive, main) if name == "sldId"]
    order = [parts[id] for id in dict.fromkeys(ids) if id in parts]
    warnings: list[str] = []
    slides = [
        "\n".join(
            [
                *ooxml.extract_lines(package.parse_events(archive, part)),
                *ooxml.read_linked(archive, part, warnings),
            ]
        )
        for part in dict.fromkeys([*order, *parts.values()])
    ]
    return Document(
        join_pages(slides), package.read_title(archive), metadata={"slides": len(slides)}, warnings=warnings
    )
