"""Reads a Word document: one line for each paragraph or table row, with headings marked by `#`.

python-docx omits footnotes and tracked insertions, and anydoc omits headers and comments.
"""

import re
import zipfile

from perdure._ingest.readers import ooxml, package
from perdure._ingest.readers.document import OTHER_TEXT, Document


def read(archive: zipfile.ZipFile, main: str) -> Document:
    warnings: list[str] = []
    lines = list(ooxml.extract_lines(package.parse_events(archive, main), _read_heading_levels(archive)))
    if others := list(filter(None, ooxml.read_linked(archive, main, warnings))):
        lines += [OTHER_TEXT, *others] if lines else others
    return Document("\n".join(lines), title=package.read_title(archive), warnings=warnings)


def _read_heading_levels(archive: zipfile.ZipFile) -> dict[str, int]:
    """Map style ids to heading levels. Word translates the ids, but its built-in style names are English."""
    levels, style = {}, ""
    for name, _, attributes in package.parse_events(archive, "word/styles.xml"):
        value = attributes.get("val", "").lower()
        if name == "style":
            style = attributes.get("styleId", "")
        elif name == "name" and (heading := re.fullmatch("title|heading ([1-9])", value)):
            levels[style] = int(heading[1] or 1)
        elif name == "outlineLvl":
            levels[style] = ooxml.parse_outline_level(value)
    return levels
