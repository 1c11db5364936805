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
from perdure._storage.protocol import WordCounts
from perdure._storage.sqlite.filtered_set import FilteredSet
from perdure._storage.sqlite.postings import Postings

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

_NO_POSTINGS = Postings(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.float32))


class SqliteMatches:
    """Implements the `Matches` protocol."""

    def __init__(self, filtered: FilteredSet, terms: Iterable[tuple[str, Postings]]) -> None:
        self._record_keys = filtered.every.records
        named = list(terms)
        # All terms are processed together, because a numpy call costs more than a rare term's postings.
        found = Postings(*map(np.concatenate, zip(_NO_POSTINGS, *(one for _, one in named), strict=True)))
        numbers = np.arange(len(named)).repeat([len(one.passages) for _, one in named])
        counts = CONTEXT_WEIGHT * found.in_context + found.in_text
        [inside] = filtered.passes.take(found.passages, mode="clip").nonzero()
        own = _Counts(numbers[inside], found.passages[inside], counts[inside])
        whole = _sum_by_record(own, filtered)
        # A missing phrase carries no penalty.
        missing = np.array([0 if " " in term else MISSING_WEIGHT for term, _ in named])
        self._filtered, self._places, self._missing = filtered, (own, whole), missing
        self._is_scaled = True
        self._score(filtered, [np.bincount(one.terms, minlength=len(named)) for one in self._places])

    def _score(self, totals: FilteredSet, holders: Sequence[NDArray[np.integer]]) -> None:
        (own, whole), missing = self._places, self._missing
        lengths = totals.measure_passages(own.holders), totals.measure_records(whole.holders)
        sizes = len(totals.passes), totals.record_sizes.shape[1]
        self._passages = _Scorer(
            own, missing, lengths[0], holders[0], totals.passages, sizes[0], PASSAGE_SATURATION
        )
        self._records = _Scorer(
            whole, missing, lengths[1], holders[1], totals.records, sizes[1], RECORD_SATURATION
        )

    def counts(self) -> WordCounts:
        holders = (np.bincount(one.terms, minlength=len(self._missing)).tolist() for one in self._places)
        return WordCounts(self._filtered.passages, self._filtered.records, self._filtered.words, *holders)

    def use(self, counts: WordCounts) -> None:
        self._is_scaled = False
        totals = self._filtered._replace(
            passages=counts.passages, records=counts.records, words=counts.tokens
        )
        self._score(totals, [np.array(one, np.int64) for one in (counts.in_passages, counts.in_records)])

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        keys = np.array(passages, np.int64)
        own, records = self._passages.at(keys), self._records.at(self._record_keys[keys])
        if not self._is_scaled:
            return own.tolist(), records.tolist()
        return (own / own.max(initial=1)).tolist(), (records / records.max(initial=1)).tolist()

    def best(self, count: int) -> list[int]:
        keys = np.flatnonzero(self._passages.sums > 0)
        scores = self._passages.at(keys) + self._records.at(self._record_keys[keys])
        if len(keys) > CANDIDATE_FACTOR * count:
            pool = scores >= np.partition(scores, -CANDIDATE_FACTOR * count)[-CANDIDATE_FACTOR * count]
            keys, scores = keys[pool], scores[pool]
        records = self._record_keys[keys]
        order = np.lexsort((-scores, records))
        earlier = np.arange(len(order)) - np.searchsorted(records[order], records[order])
        chosen = order[np.argsort(-scores[order] / np.sqrt(1 + earlier), kind="stable")[:count]]
        best: list[int] = keys[chosen].tolist()
        return best


class _Counts(NamedTuple):
    """How often each term, by its number, occurs in each passage or record that holds it."""

    terms: Numbers
    holders: Numbers
    counts: Floats


class _Scorer:
    def __init__(
        self,
        places: _Counts,
        missing: NDArray[np.float64],
        lengths: Floats,
        frequencies: NDArray[np.integer],
        total: int,
        size: int,
        saturation: float,
    ) -> None:
        """`missing` is each term's weight in the ideal score if the term occurs nowhere.

        `lengths` are those of the holders. The selection has `total` of their kind, with keys below `size`.
        """
        terms, holders, counts = places
        rarities = np.log((total + 1) / (frequencies + 0.5))
        self._ideal = float(rarities @ np.where(frequencies, 1, missing))
        damping = saturation * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths)
        weights = (rarities * (saturation + 1)).astype(np.float32)[terms]
        self.sums = np.zeros(size, np.float32)
        np.add.at(self.sums, holders, weights * counts / (counts + damping))

    def at(self, holders: NDArray[np.integer]) -> Floats:
        return np.asarray(self.sums[holders] / (self._ideal or 1))


def _sum_by_record(places: _Counts, filtered: FilteredSet) -> _Counts:
    """Each term and record once, with their counts summed. This sort is quick on what is nearly in order."""
    records = filtered.every.records[places.holders]
    pairs = places.terms * filtered.record_sizes.shape[1] + records
    order = pairs.argsort(kind="stable")
    [starts] = (np.diff(pairs[order], prepend=-1) > 0).nonzero()
    firsts = order[starts]
    return _Counts(places.terms[firsts], records[firsts], np.add.reduceat(places.counts[order], starts))
