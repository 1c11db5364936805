"""Keyword scores over both halves. They share word statistics, so a small half ranks like a large one."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

from perdure._base import words
from perdure._base.records import Hit
from perdure._storage.derived import CONTEXT_WEIGHT, PASSAGE_SATURATION
from perdure._storage.protocol import Matches, WordCounts

_PLAIN_LENGTH_WEIGHT = 0.75  # As in FTS5.


class SplitMatches:
    """Implements the `Matches` protocol. A half without passages in the selection is None."""

    def __init__(self, own: Matches | None, team: Matches | None) -> None:
        self._own, self._team = own, team
        if own and team:
            self.use(self.counts())

    def counts(self) -> WordCounts:
        parts = [one.counts() for one in (self._own, self._team) if one]
        return WordCounts(
            sum(one.passages for one in parts),
            sum(one.records for one in parts),
            sum(one.tokens for one in parts),
            list(map(sum, zip(*(one.in_passages for one in parts), strict=True))),
            list(map(sum, zip(*(one.in_records for one in parts), strict=True))),
        )

    def use(self, counts: WordCounts) -> None:
        for one in filter(None, (self._own, self._team)):
            one.use(counts)

    def best(self, count: int) -> list[int]:
        """The best of each half in turn. Their scores decide later, and cost a round trip here."""
        own = [-key for key in self._own.best(count)] if self._own else []
        pairs = zip_longest(self._team.best(count) if self._team else [], own)
        return [key for key in chain.from_iterable(pairs) if key is not None]

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        scores = dict.fromkeys(passages, (0.0, 0.0))
        for half, sign in ((self._own, -1), (self._team, 1)):
            if half and (keys := [key for key in passages if key * sign > 0]):
                scores.update(zip(keys, zip(*half.of(list(map(abs, keys))), strict=True), strict=True))
        own, records = ([scores[key][side] for key in passages] for side in (0, 1))
        return _scale(own), _scale(records)


def _scale(scores: list[float]) -> list[float]:
    top = max([1.0, *scores])
    return [score / top for score in scores]


def score_alike(hits: Sequence[Hit], frequencies: Mapping[str, int], passages: int) -> list[float]:
    """Plain BM25 for passages of both halves. Each back end's own would count only its half."""
    rarities = {
        _join_stems(term): math.log((passages + 1) / (count + 0.5)) for term, count in frequencies.items()
    }
    texts = [
        (
            _join_stems(words.prepare_for_index(" ".join([hit.title or "", hit.heading, *hit.tags]))),
            _join_stems(words.prepare_for_index(hit.text or "")),
        )
        for hit in hits
    ]
    lengths = [(context.count(" ") + text.count(" ")) / 2 for context, text in texts]
    average = sum(lengths) / len(lengths) if lengths else 0
    scores = []
    for (context, text), length in zip(texts, lengths, strict=True):
        relative = length / average if average else 1
        damping = PASSAGE_SATURATION * (1 - _PLAIN_LENGTH_WEIGHT + _PLAIN_LENGTH_WEIGHT * relative)
        counts = {term: CONTEXT_WEIGHT * context.count(term) + text.count(term) for term in rarities if term}
        gains = (rarities[term] * times / (times + damping) for term, times in counts.items())
        # The index also holds other forms of a word. A passage found by one of those counts as a weak match.
        scores.append((PASSAGE_SATURATION + 1) * (sum(gains) or min(rarities.values()) / (1 + damping)))
    return scores


def _join_stems(text: str) -> str:
    return "".join(f" {words.stem(word)} " for word in words.split(words.fold(text)))
