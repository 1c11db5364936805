"""Reads an EPUB book, chapter by chapter."""

import zipfile

from perdure._ingest.readers import html, package
from perdure._ingest.readers.document import Document, Unreadable

CONTAINER = "META-INF/container.xml"


def read(archive: zipfile.ZipFile) -> Document:
    [index, *_] = (
        one["full-path"] for _, _, one in package.parse_events(archive, CONTAINER) if "full-path" in one
    )
    items, order, authors = {}, [], []
    for name, text, attributes in package.parse_events(archive, index):
        if name == "item" and "html" in attributes.get("media-type", ""):
            items[attributes.get("id")] = package.resolve(index, attributes.get("href", ""))
        elif name == "itemref":
            order.append(attributes.get("idref"))
        elif name == "/creator":
            authors.append(text.strip())
    chapters = dict.fromkeys([*(items[id] for id in order if id in items), *items.values()])
    encrypted = package.parse_events(archive, "META-INF/encryption.xml")
    if any(package.resolve("", one.get("URI", "")) in chapters for _, _, one in encrypted):
        raise Unreadable("encrypted by its seller")
    document = Document("", title=package.read_title(archive, index))
    texts = authors
    for chapter in chapters:
        if chapter in archive.NameToInfo:
            texts.append(html.read_blocks(package.read_part(archive, chapter)))
        else:
            document.warnings.append(f"its part {chapter} is missing")
    document.text = "\n\n".join(filter(None, texts))
    return document
