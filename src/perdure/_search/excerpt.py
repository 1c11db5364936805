"""The lines of a hit that are worth showing, and where the query matches in them."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from perdure._base import filters, word_forms, words
from perdure._base.records import Hit
from perdure._search.terms import list_prefixes

Span = tuple[int, int]
Marker = Callable[[str], list[Span]]

_NUMBER_CHARACTERS = 6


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
    prefixes = list_prefixes(query)

    def mark(line: str) -> list[Span]:
        related = word_forms.find_related(query, line)
        return [
            span
            for span, word in words.find_spans(line)
            if any(
                words.stem(part) in stems or part in related or part.startswith(prefixes)
                for part in words.split(words.prepare_for_index(word))
            )
        ]

    return mark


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


def fill_excerpt(hit: Hit, mark: Marker, room: int) -> list[Line]:
    """The lines that match best, and as many before and then after them as fit in `room` characters."""
    every = make_excerpt(hit, mark, lines=len(hit.text or ""), width=room // 2)
    if not (best := make_excerpt(hit, mark, lines=2, width=room // 2)):
        return []
    start = every.index(best[0])
    end = start + len(best)
    room -= sum(len(line.text) for line in best)
    ahead = room // 3  # An answer often follows the words that name its subject.
    while start and len(every[start - 1].text) + _NUMBER_CHARACTERS <= room - ahead * (end < len(every)):
        start -= 1
        room -= len(every[start].text) + _NUMBER_CHARACTERS
    while end < len(every) and len(every[end].text) + _NUMBER_CHARACTERS <= room:
        room -= len(every[end].text) + _NUMBER_CHARACTERS
        end += 1
    return every[start:end]


def _clip(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    start = max(0, min(line.marks[0][0] - width // 4, len(line.text) - width)) if line.marks else 0
    end = start + width
    lead = "…" if start else ""
    shift = len(lead) - start
    marks = [(a + shift, min(b, end) + shift) for a, b in line.marks if start <= a < end]
    return Line(line.number, lead + line.text[start:end] + ("…" if end < len(line.text) else ""), marks)


_MARKUP = re.compile(r"^\s*\\?(?:```\w*|#+ |> |[-=|: ]{3,}$)|\*\*|[─-╿]+")
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z])|(?<=[。！？])")
_CONDENSED_CHARACTERS = 8000
_SHORTEST_CUT = 60
# What a sentence is worth, beside the share of the query's words that it has.
_OPENING_WORTH, _OPENING_CHARACTERS = 0.5, 500
_NEIGHBOUR_SHARE = 0.6


def list_sentences(text: str) -> list[str]:
    """The sentences and list items of Markdown, without its markup."""
    lines = (" ".join(_MARKUP.sub("", line).split()) for line in text[:_CONDENSED_CHARACTERS].split("\n"))
    return [sentence for line in lines for sentence in _SENTENCE_END.split(line) if sentence]


def condense(text: str, stems: Collection[str], room: int) -> str:
    """The sentences that fit and matter most, in order: the first ones, and those at or after the stems."""
    sentences = list_sentences(text)
    if len(whole := " ".join(sentences)) <= room:
        return whole
    found = [
        set(map(words.stem, words.split(words.prepare_for_index(one)))) & set(stems) for one in sentences
    ]
    counts = Counter(stem for matched in found for stem in matched)
    matches = [sum(counts[stem] ** -0.5 for stem in matched) for matched in found]
    best, worth, position, carried = max(matches) or 1, [], 0, 0.0
    for sentence, match in zip(sentences, matches, strict=True):
        carried = max(match / best, _NEIGHBOUR_SHARE * carried)
        worth.append(carried + _OPENING_WORTH * 0.5 ** (position / _OPENING_CHARACTERS))
        position += len(sentence)
    chosen: dict[int, str] = {}
    for number in sorted(range(len(sentences)), key=lambda number: -worth[number]):
        sentence = sentences[number]
        if len(sentence) + 2 > room:
            if room >= _SHORTEST_CUT:
                chosen[number] = _clip_sentence(sentence, stems, room - 4)
            break
        chosen[number] = sentence
        room -= len(sentence) + (1 if number - 1 in chosen else 3)
    parts = (("" if n - 1 in chosen or not n else "… ") + chosen[n] for n in sorted(chosen))
    shown = " ".join(parts)
    return shown if len(sentences) - 1 in chosen or shown.endswith("…") else f"{shown} …"


def _clip_sentence(sentence: str, stems: Collection[str], width: int) -> str:
    marks = [span for span, word in words.find_spans(sentence) if words.stem(word.lower()) in stems]
    return _clip(Line(0, sentence, marks if marks and marks[0][1] > width else []), width).text
