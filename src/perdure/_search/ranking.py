"""How the evidence of words and of meaning becomes one order."""

import dataclasses
from collections import Counter

from perdure._base import trust
from perdure._base.records import Hit
from perdure._storage.protocol import Scores

# What a full keyword match is worth, in units of cosine.
KEYWORD_WEIGHT = 0.4
# A passage that is not embedded is taken to be about as close in meaning as its words suggest.
ASSUMED_COSINE = 0.15
ASSUMED_COSINE_PER_KEYWORD = 0.3
# Each further hit from one record keeps this share of its score, so that one file cannot fill the list.
REPEAT_SHARE = 0.85
# These settle the order of hits that match about equally well. They cannot lift one that does not match.
CONFIDENCE_WEIGHT = 0.3
IMPORTANCE_WEIGHT = 0.2
GOLDEN_BONUS = 0.15
PROJECT_BONUS = 0.1


def fused(keyword: Scores, cosines: Scores) -> Scores:
    scores = {
        passage: cosine + KEYWORD_WEIGHT * keyword.get(passage, 0) for passage, cosine in cosines.items()
    }
    for passage in keyword.keys() - cosines.keys():
        scores[passage] = ASSUMED_COSINE + (ASSUMED_COSINE_PER_KEYWORD + KEYWORD_WEIGHT) * keyword[passage]
    return scores


def best(scores: Scores, count: int) -> Scores:
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:count])


def ordered(hits: list[Hit], projects: tuple[str | None, ...]) -> list[Hit]:
    """Apply the rules that need a hit's record. The hits come best first, and leave so."""
    seen: Counter[tuple[str, str]] = Counter()
    result = []
    for hit in hits:
        factor = (1 + _preference(hit, projects)) * REPEAT_SHARE ** min(seen[hit.collection, hit.id], 20)
        seen[hit.collection, hit.id] += 1
        score = hit.score * factor if hit.score > 0 else hit.score / factor
        result.append(hit if score == hit.score else dataclasses.replace(hit, score=score))
    return sorted(result, key=lambda hit: -hit.score)


def _preference(hit: Hit, projects: tuple[str | None, ...]) -> float:
    bonus = PROJECT_BONUS if hit.project and hit.project in projects else 0.0
    if memory := hit.memory:
        bonus += CONFIDENCE_WEIGHT * (memory.confidence - trust.FIRST_CONFIDENCE)
        bonus += IMPORTANCE_WEIGHT * (memory.importance - trust.USUAL_IMPORTANCE)
        bonus += GOLDEN_BONUS * memory.golden
    return bonus
