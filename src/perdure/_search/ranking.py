"""How the evidence of words and of meaning becomes one order."""

import dataclasses
from collections import Counter

from perdure._base.records import Hit
from perdure._storage.protocol import Scores

# What a full keyword match is worth, in units of cosine.
KEYWORD_WEIGHT = 0.4
# A passage that is not embedded is taken to be about as close in meaning as its words suggest.
ASSUMED_COSINE = 0.15
ASSUMED_COSINE_PER_KEYWORD = 0.3
# Each further hit from one record keeps this share of its score, so that one file cannot fill the list.
REPEAT_SHARE = 0.85


def fused(keyword: Scores, cosines: Scores) -> Scores:
    scores = {
        passage: cosine + KEYWORD_WEIGHT * keyword.get(passage, 0) for passage, cosine in cosines.items()
    }
    for passage in keyword.keys() - cosines.keys():
        scores[passage] = ASSUMED_COSINE + (ASSUMED_COSINE_PER_KEYWORD + KEYWORD_WEIGHT) * keyword[passage]
    return scores


def best(scores: Scores, count: int) -> Scores:
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:count])


def spread(hits: list[Hit]) -> list[Hit]:
    """Reorder hits, given best first, so that other records get a place beside the best one's passages."""
    seen: Counter[tuple[str, str]] = Counter()
    result = []
    for hit in hits:
        repeats = seen[hit.collection, hit.id]
        seen[hit.collection, hit.id] += 1
        discounted = repeats and hit.score > 0
        result.append(
            dataclasses.replace(hit, score=hit.score * REPEAT_SHARE**repeats) if discounted else hit
        )
    return sorted(result, key=lambda hit: -hit.score)
