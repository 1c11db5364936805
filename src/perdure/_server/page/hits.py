"""A hit as the page shows it: an excerpt that is split at the matches."""

import dataclasses
import re
from itertools import pairwise
from typing import Any, Literal

from perdure._base.records import Hit, Record, date_of
from perdure._base.times import to_local
from perdure._ingest.formats import detect_language
from perdure._search.excerpt import Line, Marker, Span, make_excerpt

Layout = Literal["markdown", "code", "document", "Page", "Slide", "Cell", "monospace", "plain"]
"""A `document` has a paragraph or a heading on each line. A form feed ends a `Page`, `Slide` or `Cell`."""

_LAYOUTS: dict[str, Layout] = {
    "markdown": "markdown",
    "html": "document",
    "document": "document",
    "sheets": "document",
    "pdf": "Page",
    "slides": "Slide",
    "notebook": "Cell",
}
_EXCERPT_LINES, _EXCERPT_CHARACTERS = 3, 300
_EXCERPT_INDENT = 16
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\r?\n[\w-]+ ?[:=].*?\n\1\r?\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6} .*", re.MULTILINE)
_MARKUP = re.compile(
    r"^[ \t]{0,40}(?:```.*|[-|: ]{3,200}$|> |(?:[-*+]|\d{1,9}\.) (?:\[.\] )?)|\*\*|`|\[\[|\]\]|^\| | \|$"
    r"|!?\[([^\[\]\n]{0,200})\]\([^\s)]{0,500}\)|(?<![\w*])\*(\w[^*\n]{0,200})\*",
    re.MULTILINE,
)


def choose_layout(one: Hit | Record) -> Layout:
    """Only what was written as Markdown is drawn as such, because that drops characters."""
    if one.kind == "code":
        return "code"
    if one.kind == "note" and one.source:
        return _LAYOUTS.get(detect_language(one.source), "monospace")
    return "markdown" if one.kind in ("note", "session") else "plain"


def format_hit(hit: Hit, mark: Marker, *, is_verbatim: bool) -> dict[str, Any]:
    title = hit.title or ""
    if hit.kind == "code" or is_verbatim:
        lines = make_excerpt(hit, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        lines = _restore_indent(lines, hit)
    else:
        plain = dataclasses.replace(hit, text=_strip_markup(hit.text or "", title, choose_layout(hit)))
        lines = make_excerpt(plain, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        if len(lines) == 1:
            lines = make_excerpt(plain, mark, lines=1, width=_EXCERPT_CHARACTERS)
    heading = "" if hit.kind == "session" else hit.heading.removeprefix(title).removeprefix(" > ")
    dated = Record(kind=hit.kind, metadata=hit.metadata, created=hit.updated, updated=hit.updated)
    return {
        **{
            name: getattr(hit, name)
            for name in ("id", "collection", "kind", "source", "project", "lines", "private")
        },
        "title": _split_at_matches(title, mark(title)),
        "heading": heading.replace(" > ", " › "),
        "date": to_local(date_of(dated)).isoformat(),
        "excerpt": [
            {"number": line.number, "pieces": _split_at_matches(line.text, line.marks)} for line in lines
        ],
        "has_words": any(line.marks for line in lines) or bool(mark(title) or mark(hit.heading)),
    }


def _restore_indent(lines: list[Line], hit: Hit) -> list[Line]:
    """Restore the indentation that an excerpt strips, minus what all the lines share."""
    written = dict(enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1))
    texts = [written[line.number].expandtabs(4) for line in lines]
    depths = [len(text) - len(text.lstrip()) for text in texts]
    shifts = [min(depth - min(depths), _EXCERPT_INDENT) for depth in depths]
    return [
        Line(line.number, " " * shift + line.text, [(a + shift, b + shift) for a, b in line.marks])
        for line, shift in zip(lines, shifts, strict=True)
    ]


def _strip_markup(text: str, title: str, layout: Layout) -> str:
    """Prose without its Markdown, and without the title and headings that a hit shows anyway."""
    body = _FRONT_MATTER.sub("", text) if layout == "markdown" else text
    body = (_HEADING.sub("", body) if layout in ("markdown", "document") else body).removeprefix(f"{title}\n")
    body = body if body.strip() else text
    if layout != "markdown":
        return body
    return _MARKUP.sub(lambda match: match[1] or match[2] or "", body).replace(" | ", " · ")


def _split_at_matches(text: str, marks: list[Span]) -> list[str]:
    """Split the text at both ends of each match. Offsets fail, since JavaScript counts an emoji as two."""
    cuts = [0, *(end for span in marks for end in span), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]
