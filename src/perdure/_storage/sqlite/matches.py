"""BM25 for each passage and for its whole record, worked out in memory from the full-text index."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from perdure._storage.bm25 import (
    CONTEXT_WEIGHT,
    LENGTH_WEIGHT,
    MISSING_WEIGHT,
    PASSAGE_SATURATION,
    POOL,
    RECORD_SATURATION,
)
from perdure._storage.sqlite.scope import Occurrences, Scope

Floats = NDArray[np.float32]


class SqliteMatches:
    """The methods are those of `Matches` in the protocol."""

    def __init__(self, scope: Scope, terms: Iterable[tuple[str, Occurrences]]) -> None:
        self._scope = scope
        passages = _Tally(scope.lengths, PASSAGE_SATURATION)
        records = _Tally(scope.record_lengths, RECORD_SATURATION)
        for term, found in terms:
            slots = scope.slots.take(found.passages, mode="clip").astype(np.int64)
            counts = CONTEXT_WEIGHT * found.in_context + found.in_text
            slots, counts = slots[slots >= 0], counts[slots >= 0]
            if len(slots) or " " not in term:  # A phrase is only ever a bonus.
                passages.add(slots, counts)
                records.add(*_summed(scope.records[slots], counts))
        self._passages, self._records = passages, records

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        slots = self._scope.slots[np.array(passages, np.int64)]
        own, records = self._passages.at(slots), self._records.at(self._scope.records[slots])
        return (own / own.max(initial=1)).tolist(), (records / records.max(initial=1)).tolist()

    def best(self, count: int) -> list[int]:
        slots = np.flatnonzero(self._passages.sums > 0)
        scores = self._passages.at(slots) + self._records.at(self._scope.records[slots])
        if len(slots) > POOL * count:
            pool = scores >= np.partition(scores, -POOL * count)[-POOL * count]
            slots, scores = slots[pool], scores[pool]
        records = self._scope.records[slots]
        order = np.lexsort((-scores, records))
        earlier = np.arange(len(order)) - np.searchsorted(records[order], records[order])
        chosen = order[np.argsort(-scores[order] / np.sqrt(1 + earlier), kind="stable")[:count]]
        keys: list[int] = self._scope.passages[slots[chosen]].tolist()
        return keys


class _Tally:
    def __init__(self, lengths: Floats, saturation: float) -> None:
        self._lengths, self._saturation = lengths, saturation
        self.sums = np.zeros(len(lengths), np.float32)
        self._ideal = 0.0

    def add(self, places: NDArray[np.int64], counts: Floats) -> None:
        rarity = math.log((len(self.sums) + 1) / (len(places) + 0.5))
        self._ideal += rarity if len(places) else MISSING_WEIGHT * rarity
        damping = self._saturation * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * self._lengths[places])
        self.sums[places] += rarity * (self._saturation + 1) * counts / (counts + damping)

    def at(self, places: NDArray[np.integer]) -> Floats:
        return np.asarray(self.sums[places] / (self._ideal or 1))


def _summed(records: NDArray[np.int64], counts: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Each record once, with the sum of its counts. This sort is quick on what is nearly in order."""
    order = np.argsort(records, kind="stable")
    starts = np.flatnonzero(np.diff(records[order], prepend=-1))
    return records[order[starts]], np.add.reduceat(counts[order], starts)
