"""BM25 for each passage and for its whole record, worked out in memory from the full-text index."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._storage.derived import (
    CONTEXT_WEIGHT,
    LENGTH_WEIGHT,
    MISSING_WEIGHT,
    PASSAGE_SATURATION,
    POOL,
    RECORD_SATURATION,
)
from perdure._storage.sqlite.filtered_set import FilteredSet, Occurrences

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

_NOWHERE = Occurrences(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.float32))


class SqliteMatches:
    """The methods are those of `Matches` in the protocol."""

    def __init__(self, scope: FilteredSet, terms: Iterable[tuple[str, Occurrences]]) -> None:
        self._scope = scope
        named = list(terms)
        # All terms are worked out together, since a call to numpy costs more than a rare term's occurrences.
        found = Occurrences(*map(np.concatenate, zip(_NOWHERE, *(one for _, one in named), strict=True)))
        numbers = np.arange(len(named)).repeat([len(one.passages) for _, one in named])
        slots = scope.slots.take(found.passages, mode="clip").astype(np.int64)
        counts = CONTEXT_WEIGHT * found.in_context + found.in_text
        [inside] = (slots >= 0).nonzero()
        places = _Places(numbers[inside], slots[inside], counts[inside])
        # A phrase is only ever a bonus.
        missing = np.array([0 if " " in term else MISSING_WEIGHT for term, _ in named])
        self._passages = _Tally(places, missing, scope.lengths, PASSAGE_SATURATION)
        self._records = _Tally(_by_record(places, scope), missing, scope.record_lengths, RECORD_SATURATION)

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


class _Places(NamedTuple):
    """How often each term, by its number, occurs in each passage or record that holds it."""

    terms: Numbers
    holders: Numbers
    counts: Floats


class _Tally:
    def __init__(self, places: _Places, missing: NDArray[np.float64], lengths: Floats, saturation: float):
        """`missing` is the weight of each term in the ideal score if it is nowhere to be found."""
        terms, holders, counts = places
        frequencies = np.bincount(terms, minlength=len(missing))
        rarities = np.log((len(lengths) + 1) / (frequencies + 0.5))
        self._ideal = float(rarities @ np.where(frequencies, 1, missing))
        damping = saturation * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths[holders])
        weights = (rarities * (saturation + 1)).astype(np.float32).repeat(frequencies)
        self.sums = np.zeros(len(lengths), np.float32)
        np.add.at(self.sums, holders, weights * counts / (counts + damping))

    def at(self, holders: NDArray[np.integer]) -> Floats:
        return np.asarray(self.sums[holders] / (self._ideal or 1))


def _by_record(places: _Places, scope: FilteredSet) -> _Places:
    """Each term and record once, with their counts summed. This sort is quick on what is nearly in order."""
    records = scope.records[places.holders]
    pairs = places.terms * len(scope.record_lengths) + records
    order = pairs.argsort(kind="stable")
    [starts] = (np.diff(pairs[order], prepend=-1) > 0).nonzero()
    firsts = order[starts]
    return _Places(places.terms[firsts], records[firsts], np.add.reduceat(places.counts[order], starts))
