"""Reads org-mode: its title, date, tags and properties."""

import re

from perdure._base.decoding import decode
from perdure._ingest.readers.document import Document

_KEYWORD = re.compile(r"^[ \t]*+#\+(title|filetags|date|author|category):[ \t]*+(\S.*)", re.I | re.M)
_PROPERTY = re.compile(r"^[ \t]*+:([\w-]++):[ \t]++(\S.*)", re.M)
_HEADLINE = re.compile(r"^\*++ .*", re.M)
_TAGS = re.compile(r":(?:[\w@#%-]++:)++")


def read(path: str, data: bytes) -> Document:
    text, warnings = decode(data)
    document = Document(text, warnings=warnings)
    first = _HEADLINE.search(text)
    opening = text[: first.start() if first else None][:10_000]
    for name, value in [*_KEYWORD.findall(opening), *_PROPERTY.findall(opening)]:
        if name.lower() == "title":
            document.title = document.title or value
        elif name.lower() == "filetags":
            document.tags += value.replace(":", " ").split()
        else:
            document.metadata[name.lower()] = value.strip()
    for headline in _HEADLINE.findall(text):
        if _TAGS.fullmatch(last := headline.split()[-1]):
            document.tags += last.strip(":").split(":")
    return document
