"""Search by word: BM25 over the query's telling terms."""

import math
from collections.abc import Sequence

from perdure._base.filters import Selection
from perdure._storage.protocol import Reader, Scores

# Ranking costs about a microsecond for every passage that holds a term, and a common term says little.
_COMMON_SHARE = 0.05
_COMMON_FLOOR = 2000
_MOST_TERMS = 48


def scores(reader: Reader, terms: Sequence[str], selection: Selection, limit: int) -> Scores:
    """The best passages, scored so that an average passage with each term once gets about 1."""
    passages = reader.passage_count()
    common = max(_COMMON_FLOOR, int(passages * _COMMON_SHARE))
    counts = {term: reader.frequency(term, common) for term in terms}
    present = sorted((term for term in terms if counts[term]), key=counts.__getitem__)[:_MOST_TERMS]
    if not present:
        return {}
    used = [term for term in present if counts[term] < common] or present
    found = reader.keyword_scores(used, selection, limit)
    if len(found) < limit // 10 and used != present:
        used = present
        found = reader.keyword_scores(used, selection, limit)
    # A word that is nowhere in the store counts against every passage; a phrase is only ever a bonus.
    asked = used + [term for term in terms if not counts[term] and " " not in term]
    ideal = sum(_rarity(counts[term], passages) for term in asked)
    best = max(found.values(), default=1.0)
    scale = math.sqrt(best * max(ideal, best / 2))
    return {passage: score / scale for passage, score in found.items()}


def _rarity(count: int, passages: int) -> float:
    """BM25's weight for a term that is in `count` passages."""
    return max(math.log((max(passages - count, 0) + 0.5) / (count + 0.5)), 1e-6)
