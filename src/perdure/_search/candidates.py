"""The passages that words and meaning nominate, each with all the evidence for it."""

import re
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from perdure._base.filters import Selection
from perdure._base.records import Hit, Vector
from perdure._search import ranking, spelling
from perdure._search.clues import CodeClues, TimeClue
from perdure._search.keyword import rarest
from perdure._storage.protocol import Reader, Scores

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


def by_meaning(reader: Reader, query: Query, selection: Selection, count: int, hidden: set[int]) -> list[Hit]:
    if query.vector is None:
        return []
    cosines = reader.semantic_scores(query.vector, selection, count)
    cosines |= _cosines(query, _still_waiting(reader, query, selection))
    hits = ranking.hits_at(reader, sorted(cosines.keys() - hidden))
    for key, hit in hits.items():
        hit.cosine = cosines[key]
        ranking.credit(hit, meaning=hit.cosine)
    return list(hits.values())


def by_all(reader: Reader, query: Query, selection: Selection, count: int, hidden: set[int]) -> list[Hit]:
    """Without a vector, words and clues alone decide, and every word is taken as it is spelled."""
    terms = query.terms if query.vector is None else spelling.corrected(reader, query.terms)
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
    for (key, hit), words, record in zip(hits.items(), *matches.of(list(hits)), strict=True):
        hit.cosine = cosines.get(key)
        assumed = 0 if query.vector is None else ASSUMED_COSINE + ASSUMED_COSINE_PER_WORDS * words
        ranking.credit(hit, meaning=cosines.get(key, assumed), words=words, record=record, date=when.fit(hit))
    _credit_talk(list(hits.values()))
    _credit_code([hit for hit in hits.values() if hit.kind == "code"], query.text, terms)
    _credit_feedback([(hit, vectors[key]) for key, hit in hits.items() if key in vectors])
    return list(hits.values())


def _still_waiting(reader: Reader, query: Query, selection: Selection) -> dict[int, Vector]:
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
