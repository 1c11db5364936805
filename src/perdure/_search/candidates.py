"""Words of a query that the store lacks, read as slips of one letter for words that it has.

What a query says besides its topic: a time, a definition or a file. Each gives a hit from 0 to 1.

The passages that words and meaning nominate, each with all the evidence for it.
"""

import functools
import os
import re
import string
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from perdure._base import words
from perdure._base.dates import period_in, written_at
from perdure._base.filters import Filter
from perdure._base.records import Hit, Vector
from perdure._base.times import now
from perdure._search import ranking
from perdure._search.keyword import rarest
from perdure._storage.protocol import Reader, Scores

# Shorter words are a letter away from too many others. Each word tried costs some 50 lookups a letter.
_LETTERS = range(6, 21)
_MOST_WORDS = 2
_COUNTED = 1000


def corrected(reader: Reader, terms: Sequence[str]) -> list[str]:
    """The terms, with the commonest near spelling in place of each unknown word that has one."""
    long = [term for term in terms if len(term) in _LETTERS and term.isascii() and term.isalpha()]
    known = set(reader.occurring(long))
    better = {}
    for word in [word for word in long if word not in known][:_MOST_WORDS]:
        if near := reader.occurring(_slips(word)):
            better[word] = max(near, key=lambda other: reader.frequency(other, _COUNTED))
    return list(dict.fromkeys(better.get(term, term) for term in terms))


def _slips(word: str) -> list[str]:
    """The word with a letter dropped, swapped, added or changed. People rarely get the first one wrong."""
    near = set()
    for at in range(1, len(word)):
        start, rest = word[:at], word[at:]
        near |= {start + rest[1:], start + rest[1:2] + rest[0] + rest[2:]}
        near |= {start + letter + end for letter in string.ascii_lowercase for end in (rest, rest[1:])}
    return sorted(near - {word})


# Things are told some days after they happen, and a day begins at different hours around the world.
_DAY, _LATE = timedelta(days=1), timedelta(days=7)
LATE_SHARE = 0.6

_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
# `auth` stands for `authentication`, but `re` stands for nothing.
_SHORTEST_ABBREVIATION = 4
FOLDER_SHARE = 0.5
_AUXILIARY_PATH = re.compile(
    r"/(?:tests?|__tests__|spec|testdata|examples?|benchmarks?|benches)/"
    r"|(?:/test_[^/]*|/conftest|[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)
_ASKS_FOR_AUXILIARY = ("test", "spec", "conftest", "fixture", "mock", "example", "benchmark")
EXPORTS_SHARE = 0.5


class TimeClue:
    def __init__(self, query: str) -> None:
        self._dated = period_in(query, now())

    def period(self, selection: Filter) -> Filter | None:
        """The part of the selection that dates from the time which the query names."""
        return selection.during(self._dated.since, self._dated.until) if self._dated else None

    def fit(self, hit: Hit) -> float:
        """It was written in the time that the query names, or just after."""
        if not self._dated:
            return 0.0
        written, (since, until, _) = written_at(hit), self._dated
        if since and since - written > _DAY:
            return 0.0
        if not until or written - until < _DAY:
            return 1.0
        return LATE_SHARE if since and written - until < _LATE else 0.0


class CodeClues:
    def __init__(self, query: str, terms: list[str], files: Collection[str]) -> None:
        """`files` are those of the hits. The folders that hold them all say nothing about any one."""
        names = _NAME.findall(query.replace("::", "."))
        self._symbols = tuple(
            f".{name}" for name in names if len(names) == 1 or _LOOKS_LIKE_CODE.search(name)
        )
        self._stems = {words.stem(term) for term in terms if " " not in term}
        self._wants_auxiliary = not self._stems.isdisjoint(map(words.stem, _ASKS_FOR_AUXILIARY))
        root = len(os.path.commonprefix(list(files)).rpartition("/")[0])  # noqa: RUF071  Some may be relative.
        self._asked: dict[str, set[str]] = {}
        self._named: dict[str, float] = {}
        self._paths = {file: self._path_share(file[root:]) for file in files}
        self._auxiliary = {file for file in files if _AUXILIARY_PATH.search(f"/{file[root:]}")}

    def definition(self, hit: Hit) -> float:
        """It defines a name that the query spells as code does, or that is the whole query."""
        if not self._symbols:
            return 0.0
        return float(any(f".{name}".endswith(self._symbols) for name in hit.heading.split(", ")))

    def name(self, hit: Hit) -> float:
        """The share of the query's words that name the class or function in which it lies."""
        if hit.heading not in self._named:
            most = max(len(set().union(*map(self._asking_for, name))) for name in _outermost(hit.heading))
            self._named[hit.heading] = most / (len(self._stems) or 1)
        return self._named[hit.heading]

    def path(self, hit: Hit) -> float:
        """The query names its file, or the folder of that file."""
        return self._paths.get(hit.source or "", 0.0)

    def auxiliary(self, hit: Hit) -> float:
        """It is a test or an example and the query asks for none, or it is a package's list of exports."""
        if hit.source in self._auxiliary and not self._wants_auxiliary:
            return 1.0
        return EXPORTS_SHARE * (hit.title == "__init__.py" and not hit.heading)

    def _path_share(self, path: str) -> float:
        *_, folder, name = f"/{path}".split("/")
        return max(
            self._share_asked(name.rsplit(".", 1)[0] or name), FOLDER_SHARE * self._share_asked(folder)
        )

    def _share_asked(self, name: str) -> float:
        parts = _stems_of(name)
        return sum(bool(self._asking_for(part)) for part in parts) / (len(parts) or 1)

    def _asking_for(self, part: str) -> set[str]:
        """The query's words that are this part of a name, or a longer or shorter form of it."""
        if part not in self._asked:
            self._asked[part] = {
                stem for stem in self._stems if stem[:1] == part[:1] and _is_form_of(part, stem)
            }
        return self._asked[part]


def _is_form_of(part: str, stem: str) -> bool:
    """A stem has lost its ending already, so it needs one more letter: `applied` is not `application`."""
    return (
        part == stem
        or (len(part) >= _SHORTEST_ABBREVIATION and stem.startswith(part))
        or (len(stem) > _SHORTEST_ABBREVIATION and part.startswith(stem))
    )


@functools.lru_cache(maxsize=4096)
def _outermost(heading: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_stems_of(name.partition(".")[0]) for name in heading.split(", "))


@functools.lru_cache(maxsize=4096)
def _stems_of(name: str) -> tuple[str, ...]:
    return tuple(map(words.stem, words.parts(name)))


# A passage that is not embedded is taken to be about as close in meaning as its words suggest.
ASSUMED_COSINE = 0.15
ASSUMED_COSINE_PER_WORDS = 0.3
FEEDBACK_HITS = 3
# The first hits of code are mostly from one file, whose other passages they would only repeat.
FEEDBACK_SHARE_OF_CODE = 0.5
# With fewer candidates, the first hits are most of the store and say nothing about the query.
_FEWEST_FOR_FEEDBACK = 15
_DATED_NOMINEES = 15
_SPEAKER = r"(?:\[[^\]\n]{1,30}\] ?)?\w[^\n:]{0,29}: "
_TWO_TURNS = re.compile(rf"{_SPEAKER}.*\n+{_SPEAKER}")
# A neighbour counts by how far it is above the hit in this place, so that the limit does not matter.
_ORDINARY_PLACE = 60
_LEADING_CODE = 10
_LINES_BETWEEN_NEIGHBOURS = 2


class Query(NamedTuple):
    text: str
    terms: list[str]
    vector: Vector | None
    unsaved: dict[int, Vector]
    """Vectors of passages that were embedded for this search but could not be stored."""


def by_meaning(reader: Reader, query: Query, selection: Filter, count: int, hidden: set[int]) -> list[Hit]:
    if query.vector is None:
        return []
    cosines = reader.semantic_scores(query.vector, selection, count)
    cosines |= _cosines(query, _still_waiting(reader, query, selection))
    hits = ranking.hits_at(reader, sorted(cosines.keys() - hidden))
    for key, hit in hits.items():
        hit.cosine = cosines[key]
        ranking.credit(hit, meaning=hit.cosine)
    return list(hits.values())


def by_all(reader: Reader, query: Query, selection: Filter, count: int, hidden: set[int]) -> list[Hit]:
    """Without a vector, words and clues alone decide, and every word is taken as it is spelled."""
    terms = query.terms if query.vector is None else corrected(reader, query.terms)
    matches, when = reader.matches(rarest(reader, terms), selection), TimeClue(query.text)
    nominees = set(matches.best(count))
    vectors: dict[int, Vector] = {}
    if query.vector is not None:
        nominees.update(reader.semantic_scores(query.vector, selection, count))
        if period := when.period(selection):
            nominees.update(reader.semantic_scores(query.vector, period, _DATED_NOMINEES))
        vectors = _still_waiting(reader, query, selection)
        nominees.update(vectors)
        vectors |= reader.vectors(sorted(nominees))

    hits = ranking.hits_at(reader, sorted(nominees - hidden))
    cosines = _cosines(query, vectors)
    for (key, hit), bm25, record in zip(hits.items(), *matches.of(list(hits)), strict=True):
        hit.cosine = cosines.get(key)
        assumed = 0 if query.vector is None else ASSUMED_COSINE + ASSUMED_COSINE_PER_WORDS * bm25
        ranking.credit(hit, meaning=cosines.get(key, assumed), words=bm25, record=record, date=when.fit(hit))
    _credit_talk(list(hits.values()))
    _credit_code([hit for hit in hits.values() if hit.kind == "code"], query.text, terms)
    _credit_feedback([(hit, vectors[key]) for key, hit in hits.items() if key in vectors])
    return list(hits.values())


def _still_waiting(reader: Reader, query: Query, selection: Filter) -> dict[int, Vector]:
    """Of the unsaved vectors' passages, some may have gone, or been stored by another process, since."""
    waiting = reader.backlog(selection, len(query.unsaved), list(query.unsaved)) if query.unsaved else []
    return {item.passage: query.unsaved[item.passage] for item in waiting}


def _cosines(query: Query, vectors: dict[int, Vector]) -> Scores:
    if not vectors:
        return {}
    products = np.vecdot(np.array(list(vectors.values())), np.asarray(query.vector))
    return dict(zip(vectors, products.tolist(), strict=True))


def _credit_talk(hits: list[Hit]) -> None:
    """The model tells the turns of a conversation apart poorly, so among them words and dates count more.

    Every hit gets the same multiple, or talk would outrank a note that matches as well.
    """
    turns = sum(hit.kind != "code" and bool(_TWO_TURNS.match(hit.text or "")) for hit in hits)
    if 2 * turns > len(hits):
        for hit in hits:
            ranking.credit(hit, talk=hit.reasons.get("words", 0) + hit.reasons.get("date", 0))


def _credit_code(hits: list[Hit], query: str, terms: list[str]) -> None:
    if not hits:
        return
    clues = CodeClues(query, terms, {hit.source for hit in hits if hit.source})
    for hit in hits:
        ranking.credit(hit, definition=clues.definition(hit), path=clues.path(hit))
    _credit_neighbours(hits)
    for hit in hits:
        ranking.credit(hit, name=clues.name(hit), auxiliary=clues.auxiliary(hit))


def _credit_neighbours(hits: list[Hit]) -> None:
    """Code about a topic runs on for several passages, and a passing mention does not.

    The leading hits gain nothing on average, so that code as a whole does not rise above prose.
    """
    hits = sorted(hits, key=lambda hit: -hit.score)
    ordinary = hits[:_ORDINARY_PLACE][-1].score
    support = [0.0] * len(hits)
    in_order = sorted((hit.collection, hit.id, hit.lines, n) for n, hit in enumerate(hits) if hit.lines)
    for (*record, (_, end), one), (*next_record, (start, _), other) in pairwise(in_order):
        if record == next_record and start - end - 1 <= _LINES_BETWEEN_NEIGHBOURS:
            support[one] = max(support[one], hits[other].score - ordinary)
            support[other] = max(support[other], hits[one].score - ordinary)
    usual = fmean(support[:_LEADING_CODE])
    for hit, amount in zip(hits, support, strict=True):
        ranking.credit(hit, neighbour=amount - usual)


def _credit_feedback(embedded: list[tuple[Hit, Vector]]) -> None:
    """Favour what sets the first hits apart from the other candidates."""
    if len(embedded) < _FEWEST_FOR_FEEDBACK:
        return
    embedded.sort(key=lambda pair: -pair[0].score)
    matrix = np.array([vector for _, vector in embedded])
    likeness = np.vecdot(matrix, matrix[:FEEDBACK_HITS].mean(axis=0) - matrix.mean(axis=0))
    for (hit, _), amount in zip(embedded, likeness.tolist(), strict=True):
        ranking.credit(hit, feedback=amount * (FEEDBACK_SHARE_OF_CODE if hit.kind == "code" else 1))
