"""BM25 for each passage and its record, computed in memory from the full-text index."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._storage.derived import (
    CANDIDATE_FACTOR,
    CONTEXT_WEIGHT,
    LENGTH_WEIGHT,
    MISSING_WEIGHT,
    PASSAGE_SATURATION,
    RECORD_SATURATION,
)
from perdure._storage.sqlite.passage_cache import FilteredSet, Postings

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

_NO_POSTINGS = Postings(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.float32))


class SqliteMatches:
    """Implements the `Matches` protocol."""

    def __init__(self, filtered: FilteredSet, terms: Iterable[tuple[str, Postings]]) -> None:
        self._filtered_set = filtered
        named = list(terms)
        # All terms are processed together, because a numpy call costs more than a rare term's postings.
        found = Postings(*map(np.concatenate, zip(_NO_POSTINGS, *(one for _, one in named), strict=True)))
        numbers = np.arange(len(named)).repeat([len(one.passages) for _, one in named])
        slots = filtered.slots.take(found.passages, mode="clip").astype(np.int64)
        counts = CONTEXT_WEIGHT * found.in_context + found.in_text
        [inside] = (slots >= 0).nonzero()
        places = _Counts(numbers[inside], slots[inside], counts[inside])
        # A missing phrase carries no penalty.
        missing = np.array([0 if " " in term else MISSING_WEIGHT for term, _ in named])
        self._passages = _Scorer(places, missing, filtered.lengths, PASSAGE_SATURATION)
        self._records = _Scorer(
            _sum_by_record(places, filtered), missing, filtered.record_lengths, RECORD_SATURATION
        )

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        slots = self._filtered_set.slots[np.array(passages, np.int64)]
        own, records = self._passages.at(slots), self._records.at(self._filtered_set.records[slots])
        return (own / own.max(initial=1)).tolist(), (records / records.max(initial=1)).tolist()

    def best(self, count: int) -> list[int]:
        slots = np.flatnonzero(self._passages.sums > 0)
        scores = self._passages.at(slots) + self._records.at(self._filtered_set.records[slots])
        if len(slots) > CANDIDATE_FACTOR * count:
            pool = scores >= np.partition(scores, -CANDIDATE_FACTOR * count)[-CANDIDATE_FACTOR * count]
            slots, scores = slots[pool], scores[pool]
        records = self._filtered_set.records[slots]
        order = np.lexsort((-scores, records))
        earlier = np.arange(len(order)) - np.searchsorted(records[order], records[order])
        chosen = order[np.argsort(-scores[order] / np.sqrt(1 + earlier), kind="stable")[:count]]
        keys: list[int] = self._filtered_set.passages[slots[chosen]].tolist()
        return keys


class _Counts(NamedTuple):
    """How often each term, by its number, occurs in each passage or record that holds it."""

    terms: Numbers
    holders: Numbers
    counts: Floats


class _Scorer:
    def __init__(self, places: _Counts, missing: NDArray[np.float64], lengths: Floats, saturation: float):
        """`missing` is each term's weight in the ideal score if the term occurs nowhere."""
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


def _sum_by_record(places: _Counts, filtered: FilteredSet) -> _Counts:
    """Each term and record once, with their counts summed. This sort is quick on what is nearly in order."""
    records = filtered.records[places.holders]
    pairs = places.terms * len(filtered.record_lengths) + records
    order = pairs.argsort(kind="stable")
    [starts] = (np.diff(pairs[order], prepend=-1) > 0).nonzero()
    firsts = order[starts]
    return _Counts(places.terms[firsts], records[firsts], np.add.reduceat(places.counts[order], starts))
