"""How the evidence for each passage becomes one order. docs/search.md shows what each rule is worth."""

import dataclasses
from collections import Counter

from perdure._base import trust
from perdure._base.errors import Damaged
from perdure._base.records import Hit
from perdure._storage.protocol import Reader

# What the full measure of each kind of evidence adds to a score, in units of cosine.
WEIGHTS = {
    "meaning": 1.0,
    "words": 0.25,
    "record": 0.2,
    "date": 0.25,
    "talk": 1.0,
    "feedback": 0.5,
    "definition": 0.2,
    "path": 0.15,
    "name": 0.2,
    "neighbour": 0.25,
    "auxiliary": -0.3,
}
# Each further hit from one record keeps this share of its score, so that one file cannot fill the list.
REPEAT_SHARE = 0.5
# These settle the order of hits that match about equally well. They cannot lift one that does not match.
CONFIDENCE_WEIGHT = 0.3
IMPORTANCE_WEIGHT = 0.2
GOLDEN_BONUS = 0.15
PROJECT_BONUS = 0.1


def hits_at(reader: Reader, passages: list[int]) -> dict[int, Hit]:
    """The passages as hits that have no credit yet."""
    hits = reader.hits(dict.fromkeys(passages, 0.0))
    if len(hits) < len(passages):
        raise Damaged("The search index names passages that are gone. Run `perdure index --rebuild`.")
    return dict(zip(passages, hits, strict=True))


def credit(hit: Hit, **evidence: float) -> None:
    for name, amount in evidence.items():
        if amount:
            hit.reasons[name] = WEIGHTS[name] * amount
            hit.score += hit.reasons[name]


def leading(hits: list[Hit], count: int) -> list[Hit]:
    """The hits that can still place once standing is counted, best first."""
    ranked = sorted(hits, key=lambda hit: -hit.score)
    seen: Counter[tuple[str, str]] = Counter()
    spread = [_shift(hit.score, _repeat_share(hit, seen)) + hit.score for hit in ranked]
    kept = sorted(range(len(ranked)), key=lambda place: -spread[place])[:count]
    return [ranked[place] for place in sorted(kept)]


def ordered(hits: list[Hit], projects: tuple[str | None, ...]) -> list[Hit]:
    """Apply the rules that scale a score. The hits come best first, and leave so."""
    seen: Counter[tuple[str, str]] = Counter()
    result = []
    for hit in hits:
        standing = _shift(hit.score, 1 + _preference(hit, projects))
        repeat = _shift(hit.score + standing, _repeat_share(hit, seen))
        if more := {name: shift for name, shift in (("standing", standing), ("repeat", repeat)) if shift}:
            hit = dataclasses.replace(hit, score=hit.score + standing + repeat, reasons=hit.reasons | more)
        result.append(hit)
    return sorted(result, key=lambda hit: -hit.score)


def _repeat_share(hit: Hit, seen: Counter[tuple[str, str]]) -> float:
    seen[hit.collection, hit.id] += 1
    return REPEAT_SHARE ** min(seen[hit.collection, hit.id] - 1, 20)


def _shift(score: float, factor: float) -> float:
    """What a factor adds. One below 1 lowers a negative score too."""
    return (score * factor if score > 0 else score / factor) - score


def _preference(hit: Hit, projects: tuple[str | None, ...]) -> float:
    bonus = PROJECT_BONUS if hit.project and hit.project in projects else 0.0
    if memory := hit.memory:
        bonus += CONFIDENCE_WEIGHT * (memory.confidence - trust.FIRST_CONFIDENCE)
        bonus += IMPORTANCE_WEIGHT * (memory.importance - trust.USUAL_IMPORTANCE)
        bonus += GOLDEN_BONUS * memory.golden
    return bonus
