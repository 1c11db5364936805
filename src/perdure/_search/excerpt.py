"""The lines of a hit that are worth showing, and where the query matches in them."""

from collections.abc import Callable
from typing import NamedTuple

from perdure._base import filters, words
from perdure._base.records import Hit

Span = tuple[int, int]
Marker = Callable[[str], list[Span]]


class Line(NamedTuple):
    number: int
    text: str
    marks: list[Span]


def make_marker(query: str, *, regex: bool) -> Marker:
    """Return a function that finds the query's matches in a line."""
    if regex:
        compiled = filters.compile_regex(query, by_line=True)
        return lambda line: [match.span() for match in compiled.finditer(line) if match.group()]
    stems = {words.stem(word) for term in words.extract_terms(query) for word in term.split()}
    return lambda line: [
        span
        for span, word in words.find_spans(line)
        if not stems.isdisjoint(map(words.stem, words.split(words.prepare_for_index(word))))
    ]


def make_excerpt(hit: Hit, mark: Marker, *, lines: int, width: int) -> list[Line]:
    """The `lines` consecutive lines that match best, each clipped to `width` around its first match."""
    first = hit.lines[0] if hit.lines else 1
    numbered = enumerate((hit.text or "").split("\n"), first)
    found = [Line(number, text, mark(text)) for number, line in numbered if (text := line.strip())]

    def score_window(start: int) -> tuple[int, bool]:
        shown = found[start : start + lines]
        distinct = {words.stem(line.text[a:b].lower()) for line in shown for a, b in line.marks}
        return len(distinct), bool(shown[0].marks)

    start = max(range(len(found)), key=score_window, default=0)
    return [_clip(line, width) for line in found[start : start + lines]]


def _clip(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    start = max(0, min(line.marks[0][0] - width // 4, len(line.text) - width)) if line.marks else 0
    end = start + width
    lead = "…" if start else ""
    shift = len(lead) - start
    marks = [(a + shift, min(b, end) + shift) for a, b in line.marks if start <= a < end]
    return Line(line.number, lead + line.text[start:end] + ("…" if end < len(line.text) else ""), marks)
