"""Scores and the order of hits, and the plain BM25 ranker for callers that cannot wait for numpy."""

import math
from collections.abc import Sequence

from perdure._base import trust
from perdure._base.errors import Damaged
from perdure._base.filters import Filter
from perdure._base.records import Hit
from perdure._storage.protocol import Reader, Scores

# What a feature of value 1 adds to a score, in units of cosine.
WEIGHTS = {
    "meaning": 1.0,
    "words": 0.25,
    "record": 0.2,
    "quoted": 1.5,
    "date": 0.25,
    "talk": 1.0,
    "feedback": 1.0,
    "definition": 0.2,
    "path": 0.15,
    "name": 0.2,
    "auxiliary": -0.3,
}
# Each further hit from one record keeps this share of its score, so that one file cannot fill the list.
REPEAT_SHARE = 0.5
# These only reorder hits that match about equally well.
CONFIDENCE_WEIGHT = 0.3
IMPORTANCE_WEIGHT = 0.2
GOLDEN_BONUS = 0.15
PROJECT_BONUS = 0.1


def load_hits(reader: Reader, passages: list[int]) -> dict[int, Hit]:
    """Load the passages as hits with a score of 0."""
    hits = reader.hits(dict.fromkeys(passages, 0.0))
    if len(hits) < len(passages):
        raise Damaged("The search index names passages that are gone. Run `perdure index --rebuild`.")
    return dict(zip(passages, hits, strict=True))


def add_score(hit: Hit, **features: float) -> None:
    for name, amount in features.items():
        if amount:
            hit.reasons[name] = WEIGHTS[name] * amount
            hit.score += hit.reasons[name]


def blend_keyword_scores(passage: float, record: float) -> float:
    return (WEIGHTS["words"] * passage + WEIGHTS["record"] * record) / (WEIGHTS["words"] + WEIGHTS["record"])


def shortlist(hits: list[Hit], count: int) -> list[Hit]:
    """The hits that can still reach the top once trust is counted, best first."""
    ranked = sorted(hits, key=lambda hit: -hit.score)
    seen: dict[tuple[str, str], int] = {}
    adjusted = [_compute_shift(hit.score, _count_repeat(hit, seen)) + hit.score for hit in ranked]
    kept = sorted(range(len(ranked)), key=lambda place: -adjusted[place])[:count]
    return [ranked[place] for place in sorted(kept)]


def order_hits(hits: list[Hit], projects: tuple[str | None, ...]) -> list[Hit]:
    """Scale the hits' scores by trust and by repetition, and sort again. They must come best first."""
    seen: dict[tuple[str, str], int] = {}
    for hit in hits:
        boost = _compute_shift(hit.score, 1 + _compute_boost(hit, projects))
        repeat = _compute_shift(hit.score + boost, _count_repeat(hit, seen))
        for name, shift in (("standing", boost), ("repeat", repeat)):
            if shift:
                hit.reasons[name] = shift
                hit.score += shift
    return sorted(hits, key=lambda hit: -hit.score)


def _count_repeat(hit: Hit, seen: dict[tuple[str, str], int]) -> float:
    earlier = seen.get((hit.collection, hit.id), 0)
    seen[hit.collection, hit.id] = earlier + 1
    return REPEAT_SHARE ** min(earlier, 20) if earlier else 1.0


def _compute_shift(score: float, factor: float) -> float:
    """What scaling by `factor` adds to a score. A factor below 1 also lowers a negative score."""
    return (score * factor if score > 0 else score / factor) - score


def _compute_boost(hit: Hit, projects: tuple[str | None, ...]) -> float:
    bonus = PROJECT_BONUS if hit.project and hit.project in projects else 0.0
    if memory := hit.memory:
        bonus += CONFIDENCE_WEIGHT * (memory.confidence - trust.INITIAL_CONFIDENCE)
        bonus += IMPORTANCE_WEIGHT * (memory.importance - trust.DEFAULT_IMPORTANCE)
        bonus += GOLDEN_BONUS * memory.golden
    return bonus


# Ranking costs about a microsecond for every passage that holds a term, and a common term says little.
_COMMON_PASSAGES = 2000
_MAX_TERMS = 48


def select_rarest(reader: Reader, terms: Sequence[str], most: int = _MAX_TERMS) -> Sequence[str]:
    """Reduce a very long query, such as a pasted page, to its rarest indexed terms."""
    if len(terms) <= most:
        return terms
    indexed = reader.filter_indexed_terms(terms)
    return sorted(indexed, key=reader.frequencies(indexed, _COMMON_PASSAGES).__getitem__)[:most]


def find_by_bm25(
    reader: Reader, terms: Sequence[str], selection: Filter, limit: int, hidden: set[int]
) -> list[Hit]:
    """Rank by the database's own BM25. Importing numpy would double the time that `remember` takes."""
    scores = _score_bm25(reader, select_rarest(reader, terms), selection, limit)
    found = load_hits(reader, sorted(scores.keys() - hidden))
    for key, hit in found.items():
        add_score(hit, words=scores[key])
    return list(found.values())


def _score_bm25(reader: Reader, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
    """The best passages, scored so that an average passage with each term once gets about 1."""
    counts = reader.frequencies(terms, _COMMON_PASSAGES)
    present = [term for term in terms if counts[term]]
    if not present:
        return {}
    used = [term for term in present if counts[term] < _COMMON_PASSAGES] or present
    found = reader.keyword_scores(used, selection, limit)
    if len(found) < limit and used != present:
        used = present
        found = reader.keyword_scores(used, selection, limit)
    passages = reader.passage_count()
    ideal = sum(math.log((passages + 1) / (counts[term] + 0.5)) for term in used)
    return {passage: score / ideal for passage, score in found.items()}
