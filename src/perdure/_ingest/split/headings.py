"""Finds the sections of prose: Markdown, reStructuredText, org-mode, and the text of documents."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from perdure._base import limits
from perdure._ingest.split import spans

_FRONT_MATTER = re.compile(
    rb"(?:(---)|\+\+\+)[ \t\r]*+\n(.*?)^(?(1)(?:---|\.\.\.)|\+\+\+)[ \t\r]*+$", re.M | re.S
)
_FENCE = re.compile(rb"[ \t]*+(?:[-*+] ++|\d++\. ++)?(`{3,}+(?=[^`]*+$)|~{3,}+)")
_HASHES = re.compile(rb"(?: {0,3}|\t*+- )(#{1,6})[ \t]++(\S.*)")
_UNDERLINE = re.compile(rb" {0,3}(?:==++|--++)\s*+")
_NOT_A_TITLE = re.compile(rb"\s*+$| {4}|\t| *+(?:[-*+>|<]|\d++[.)])")
_ADORNMENT = re.compile(rb"([!-/:-@\[-`{-~])\1++\s*+")
_CONVERTED = re.compile(rb"^(#{1,6}) (.+)", re.M)
_HEADLINE = re.compile(rb"^(\*++) ++(\S.*)", re.M)
_HEADLINE_TAGS = re.compile(rb"[ \t]:[^\s]+:\s*$")
# The formats in which a form feed ends each part, and what a part is called.
_PARTS = {"pdf": "Page", "slides": "Slide", "notebook": "Cell"}


class Heading(NamedTuple):
    start: int
    end: int
    level: int
    title: str


def find_sections(data: bytes, language: str) -> list[spans.Section]:
    if language in _PARTS:
        starts = [0, *(feed.end() for feed in re.finditer(b"\f", data))]
        return [
            (start, f"{_PARTS[language]} {number}")
            for number, start in enumerate(starts[: limits.SECTIONS], 1)
        ]
    found: list[spans.Section] = []
    above: list[Heading] = []
    for heading in find_headings(data, language):
        start = heading.start
        if len(found) == limits.SECTIONS:
            return [*found, (start, "")]
        if above and above[-1].level < heading.level and not data[above[-1].end : start].strip():
            start = found.pop()[0]  # A heading with no text of its own joins its first subsection.
        above = [*(outer for outer in above if outer.level < heading.level), heading]
        found.append((start, _join_titles([each.title for each in above])))
    return found


def find_headings(data: bytes, language: str) -> Iterator[Heading]:
    if language == "markdown":
        yield from _find_markdown_headings(data)
    elif language == "rst":
        yield from _find_rst_headings(data)
    elif language == "org":
        for line in _HEADLINE.finditer(data):
            title = _clean_title(_HEADLINE_TAGS.sub(b"", line[2][:1000]))
            yield Heading(line.start(), line.end(), len(line[1]), title)
    elif language in ("html", "document", "sheets"):
        for line in _CONVERTED.finditer(data):
            yield Heading(line.start(), line.end(), len(line[1]), _clean_title(line[2]))


def match_front_matter(data: bytes) -> re.Match[bytes] | None:
    """Group 1 is set for YAML and not for TOML. Group 2 is the text between the two delimiters."""
    return _FRONT_MATTER.match(data)


def iter_prose_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the lines after the front matter, with their offsets. Fenced code is given as blank lines."""
    matter = match_front_matter(data)
    fence = b""
    for start, line in _iter_lines(data, matter.end() if matter else 0):
        if fence:
            if line.lstrip().startswith(fence) and not line.strip().strip(fence[:1]):
                fence = b""
            line = b""
        elif opening := _FENCE.match(line):
            fence, line = opening[1], b""
        yield start, line


def _find_markdown_headings(data: bytes) -> Iterator[Heading]:
    paragraph: list[tuple[int, bytes]] = []
    for start, line in iter_prose_lines(data):
        end = start + len(line)
        if hashes := _HASHES.match(line):
            title = hashes[2].rstrip()
            unclosed = title.rstrip(b"#")
            yield Heading(
                start, end, len(hashes[1]), _clean_title(unclosed if unclosed.endswith(b" ") else title)
            )
        elif len(paragraph) == 1 and _UNDERLINE.fullmatch(line) and not _NOT_A_TITLE.match(paragraph[0][1]):
            yield Heading(paragraph[0][0], end, 1 if b"=" in line else 2, _clean_title(paragraph[0][1]))
        elif line.strip():
            paragraph.append((start, line))
            continue
        paragraph.clear()


def _find_rst_headings(data: bytes) -> Iterator[Heading]:
    """A title is the underlined first line of a block. Each new underline style is one level deeper."""
    levels: dict[tuple[int, int], int] = {}
    block: list[tuple[int, bytes]] = []
    for start, line in _iter_lines(data, 0):
        if not line.strip():
            block.clear()
            continue
        if 1 <= len(block) <= 2 and _ADORNMENT.fullmatch(line):
            title = block[-1][1]
            is_framed = block[0][1].rstrip() == line.rstrip() if len(block) == 2 else not title[:1].isspace()
            if is_framed and len(line.rstrip()) >= min(4, len(spans.decode(title.strip()))):
                level = levels.setdefault((line[0], len(block)), len(levels) + 1)
                yield Heading(block[0][0], start + len(line), level, _clean_title(title))
                block.clear()
                continue
        block.append((start, line))


def _iter_lines(data: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    for line in data[start:].split(b"\n"):
        yield start, line
        start += len(line) + 1


def _clean_title(written: bytes) -> str:
    return spans.shorten(" ".join(spans.decode(written).split()))


def _join_titles(titles: list[str]) -> str:
    """Join as many of the innermost titles as fit."""
    while len(titles) > 1 and spans.weigh(spans.encode(" > ".join(titles))) > spans.HEADING:
        del titles[0]
    return " > ".join(titles)
