"""The plain search by word: the database's own BM25, for `remember` and for hooks that have no model."""

import math
from collections.abc import Sequence

from perdure._base.filters import Filter
from perdure._base.records import Hit
from perdure._search import ranking
from perdure._storage.protocol import Reader, Scores

# Ranking costs about a microsecond for every passage that holds a term, and a common term says little.
_COMMON = 2000
_MOST_TERMS = 48


def rarest(reader: Reader, terms: Sequence[str]) -> Sequence[str]:
    """A pasted page is searched for by the rarest of its terms that the store has."""
    if len(terms) <= _MOST_TERMS:
        return terms
    return sorted(reader.occurring(terms), key=lambda term: reader.frequency(term, _COMMON))[:_MOST_TERMS]


def hits(reader: Reader, terms: Sequence[str], selection: Filter, limit: int, hidden: set[int]) -> list[Hit]:
    scores = _scores(reader, rarest(reader, terms), selection, limit)
    found = ranking.hits_at(reader, sorted(scores.keys() - hidden))
    for key, hit in found.items():
        ranking.credit(hit, words=scores[key])
    return list(found.values())


def _scores(reader: Reader, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
    """The best passages, scored so that an average passage with each term once gets about 1."""
    counts = {term: reader.frequency(term, _COMMON) for term in terms}
    present = [term for term in terms if counts[term]]
    if not present:
        return {}
    used = [term for term in present if counts[term] < _COMMON] or present
    found = reader.keyword_scores(used, selection, limit)
    if len(found) < limit and used != present:
        used = present
        found = reader.keyword_scores(used, selection, limit)
    passages = reader.passage_count()
    ideal = sum(math.log((passages + 1) / (counts[term] + 0.5)) for term in used)
    return {passage: score / ideal for passage, score in found.items()}
