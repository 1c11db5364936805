"""The passages that words and meaning nominate, each with all the evidence for it."""

from typing import NamedTuple

import numpy as np

from perdure._base.filters import Selection
from perdure._base.records import Hit, Vector
from perdure._search import ranking, spelling
from perdure._search.clues import Clues
from perdure._search.keyword import rarest
from perdure._storage.protocol import Reader, Scores

# A passage that is not embedded is taken to be about as close in meaning as its words suggest.
ASSUMED_COSINE = 0.15
ASSUMED_COSINE_PER_WORDS = 0.3
FEEDBACK_HITS = 3
# With fewer candidates, the first hits are most of the store and say nothing about the query.
_FEWEST_FOR_FEEDBACK = 15
_DATED_NOMINEES = 15
# A few words from the middle of a record match easily and seldom answer.
SCRAP_CHARACTERS = 150


class Query(NamedTuple):
    text: str
    terms: list[str]
    vector: Vector | None
    unsaved: dict[int, Vector]
    """Vectors of passages that were embedded for this search but could not be stored."""


def by_meaning(reader: Reader, query: Query, selection: Selection, count: int, hidden: set[int]) -> list[Hit]:
    if query.vector is None:
        return []
    cosines = reader.semantic_scores(query.vector, selection, count) | _cosines(query, query.unsaved)
    hits = ranking.hits_at(reader, sorted(cosines.keys() - hidden))
    for key, hit in hits.items():
        hit.cosine = cosines[key]
        ranking.credit(hit, meaning=hit.cosine)
    return list(hits.values())


def by_all(reader: Reader, query: Query, selection: Selection, count: int, hidden: set[int]) -> list[Hit]:
    """Without a vector, words and clues alone decide, and every word is taken as it is spelled."""
    terms = query.terms if query.vector is None else spelling.corrected(reader, query.terms)
    matches, clues = reader.matches(rarest(reader, terms), selection), Clues(query.text, terms)
    nominees = set(matches.best(count))
    vectors: dict[int, Vector] = {}
    if query.vector is not None:
        nominees.update(reader.semantic_scores(query.vector, selection, count))
        if period := clues.period(selection):
            nominees.update(reader.semantic_scores(query.vector, period, _DATED_NOMINEES))
        if query.unsaved:  # Some may have gone, or been stored by another process, since.
            waiting = reader.backlog(selection, len(query.unsaved), list(query.unsaved))
            vectors = {item.passage: query.unsaved[item.passage] for item in waiting}
        nominees.update(vectors)
        vectors |= reader.vectors(sorted(nominees))

    hits = ranking.hits_at(reader, sorted(nominees - hidden))
    cosines = _cosines(query, vectors)
    for (key, hit), words, record in zip(hits.items(), *matches.of(list(hits)), strict=True):
        hit.cosine = cosines.get(key)
        assumed = 0 if query.vector is None else ASSUMED_COSINE + ASSUMED_COSINE_PER_WORDS * words
        ranking.credit(
            hit,
            meaning=cosines.get(key, assumed),
            words=words,
            record=record,
            date=clues.date(hit),
            definition=clues.definition(hit),
            path=clues.path(hit),
            scrap=_is_scrap(hit),
        )
    _credit_feedback([(hit, vectors[key]) for key, hit in hits.items() if key in vectors])
    return list(hits.values())


def _is_scrap(hit: Hit) -> bool:
    return bool(hit.lines and hit.lines[0] > 1) and len(hit.text or "") < SCRAP_CHARACTERS


def _cosines(query: Query, vectors: dict[int, Vector]) -> Scores:
    if not vectors:
        return {}
    products = np.vecdot(np.array(list(vectors.values())), np.asarray(query.vector))
    return dict(zip(vectors, products.tolist(), strict=True))


def _credit_feedback(embedded: list[tuple[Hit, Vector]]) -> None:
    """Favour what sets the first hits apart from the other candidates."""
    if len(embedded) < _FEWEST_FOR_FEEDBACK:
        return
    embedded.sort(key=lambda pair: -pair[0].score)
    matrix = np.array([vector for _, vector in embedded])
    likeness = np.vecdot(matrix, matrix[:FEEDBACK_HITS].mean(axis=0) - matrix.mean(axis=0))
    for (hit, _), amount in zip(embedded, likeness.tolist(), strict=True):
        ranking.credit(hit, feedback=amount)
