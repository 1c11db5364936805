"""A hit as the page lists it: a few lines without their markup, cut at the words that matched."""

import dataclasses
import re
from itertools import pairwise
from typing import Any

from perdure._base.records import Hit, Record, date_of
from perdure._search.excerpt import Line, Marker, Span, excerpt

_EXCERPT_LINES, _EXCERPT_CHARACTERS = 3, 300
_EXCERPT_INDENT = 16
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\r?\n[\w-]+ ?[:=].*?\n\1\r?\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6} .*", re.MULTILINE)
_MARKUP = re.compile(
    r"^[ \t]{0,40}(?:```.*|[-|: ]{3,200}$|> |(?:[-*+]|\d{1,9}\.) (?:\[.\] )?)|\*\*|`|\[\[|\]\]|^\| | \|$"
    r"|!?\[([^\[\]\n]{0,200})\]\([^\s)]{0,500}\)|(?<![\w*])\*(\w[^*\n]{0,200})\*",
    re.MULTILINE,
)


def listed(hit: Hit, mark: Marker, *, is_verbatim: bool) -> dict[str, Any]:
    title = hit.title or ""
    if hit.kind == "code" or is_verbatim:
        lines = excerpt(hit, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        lines = _indented(lines, hit)
    else:
        plain = dataclasses.replace(hit, text=_plain(hit.text or "", title))
        lines = excerpt(plain, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        if len(lines) == 1:
            lines = excerpt(plain, mark, lines=1, width=_EXCERPT_CHARACTERS)
    heading = "" if hit.kind == "session" else hit.heading.removeprefix(title).removeprefix(" > ")
    dated = Record(kind=hit.kind, metadata=hit.metadata, created=hit.updated, updated=hit.updated)
    return {
        **{name: getattr(hit, name) for name in ("id", "collection", "kind", "source", "lines")},
        "title": _pieces(title, mark(title)),
        "heading": heading.replace(" > ", " › "),
        "date": date_of(dated).isoformat(),
        "excerpt": [{"number": line.number, "pieces": _pieces(line.text, line.marks)} for line in lines],
        "has_words": any(line.marks for line in lines) or bool(mark(title) or mark(hit.heading)),
    }


def _indented(lines: list[Line], hit: Hit) -> list[Line]:
    """With the indentation that an excerpt strips, less what all the lines share."""
    written = dict(enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1))
    texts = [written[line.number].expandtabs(4) for line in lines]
    depths = [len(text) - len(text.lstrip()) for text in texts]
    shifts = [min(depth - min(depths), _EXCERPT_INDENT) for depth in depths]
    return [
        Line(line.number, " " * shift + line.text, [(a + shift, b + shift) for a, b in line.marks])
        for line, shift in zip(lines, shifts, strict=True)
    ]


def _plain(text: str, title: str) -> str:
    """Prose without its Markdown, and without the title and headings that a hit shows anyway."""
    body = _HEADING.sub("", _FRONT_MATTER.sub("", text)).removeprefix(f"{title}\n")
    return _MARKUP.sub(lambda match: match[1] or match[2] or "", body if body.strip() else text).replace(
        " | ", " · "
    )


def _pieces(text: str, marks: list[Span]) -> list[str]:
    """The text cut at both ends of each mark. Offsets would not do: JavaScript counts an emoji as two."""
    cuts = [0, *(end for span in marks for end in span), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]
