"""Nearest neighbours: the vector index makes a shortlist, which is rescored with the database's vectors."""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perdure._base.records import Distance, Vector
from perdure._storage.distances import distances
from perdure._storage.sqlite.index_file import BadIndexFile
from perdure._storage.sqlite.segment import Subset
from perdure._storage.sqlite.vector_index import VectorIndex
from perdure._storage.sqlite.vector_sets import Batch, Keys, Matrix, VectorSet

# A filter is first tried on this many keys. If many pass, it is applied to the shortlist and never listed.
_SAMPLED_KEYS = 48
_PROBE_COST = 10  # Finding one more near vector and trying a filter on it costs as much as listing this many.
_FAVOURED_USES = 3
_FAVOURED_KEYS = 300_000  # In all, at about 70 bytes each.
_KEPT_FILTERS = 32
_LONGEST_SHORTLIST = 20_000


class VectorFilter(NamedTuple):
    passing: Callable[[Sequence[int] | None], Sequence[int] | Keys]
    """Returns the given keys (or all keys, for None) that pass."""
    name: str
    """A cache key. It changes whenever the matching keys may have changed."""


class Neighbours:
    def __init__(self, distance: Distance) -> None:
        self._distance = distance
        self._lock = threading.Lock()
        self._index = VectorIndex(distance)
        self._filters: dict[str, Subset | None] = {}  # Recent selective filters, and their keys if known.
        self._filters_version = 0

    @property
    def is_behind(self) -> bool:
        return self._index.is_behind

    def nearest(
        self, vectors: VectorSet, only: VectorFilter | None, vector: Vector, limit: int
    ) -> dict[int, float]:
        """The distances of the closest vectors by key, closest first."""
        query = np.asarray(vector, dtype=np.float32)
        with self._lock:
            self._index.refresh(vectors)
            while True:
                try:
                    found = self._search(vectors, only, query, limit) if self._index.count() else {}
                    break
                except BadIndexFile as error:
                    self._index.discard(vectors, error)
            indexed = self._index.version
        if indexed >= vectors.version:
            return found
        if only:
            rest = vectors.fetch(np.intersect1d(only.passing(None), vectors.keys(indexed)).tolist())
        else:
            rest = vectors.since(indexed)
        found |= self._scan_exactly(rest, query, limit)
        return {key: found[key] for key in sorted(found, key=lambda key: (found[key], key))[:limit]}

    def _search(
        self, vectors: VectorSet, only: VectorFilter | None, query: Matrix, limit: int
    ) -> dict[int, float]:
        size, index = limit + 4, self._index
        if vectors.version > self._filters_version:
            self._filters, self._filters_version = {}, vectors.version
        allowed, share = self._plan_filter(only, size) if only else (None, 1.0)
        found: dict[int, float] = {}
        while True:
            probed = only if allowed is None else None
            asked = int(1.3 * size / share) if probed else size
            floors, keys, beyond = index.closest(query, asked, allowed)
            if probed:
                passed = set(probed.passing(keys.tolist()))
                passes = np.array([key in passed for key in keys.tolist()], np.bool_)
                floors, keys = floors[passes], keys[passes]
            best = self._rescore(vectors, query, floors.tolist(), keys.tolist(), limit, found)
            last = best[limit - 1][0] if len(best) >= limit else math.inf
            # Among many equal vectors any will do, and reading them all would be slow.
            is_tie = len(best) > 10 * limit and best[10 * limit][0] == last
            is_long = size >= _LONGEST_SHORTLIST + limit and len(best) >= limit and not probed
            if last <= beyond or is_tie or is_long:
                return {key: distance for distance, key in best[:limit]}
            if (gone := len(found) - len(best)) and vectors.version >= index.version:
                missing = [key for key, distance in found.items() if distance == math.inf]
                # Many missing vectors suggest a mass deletion, so check all the keys.
                every = index.keys() if gone >= 10 else None
                index.remove(np.array(missing) if every is None else every[~np.isin(every, vectors.keys())])
                found = {key: distance for distance, key in best}
                for subset in filter(None, self._filters.values()):
                    subset.members.clear()
            elif probed and share * index.count() < _PROBE_COST * 4 * asked:
                allowed = self._list_passing(probed)
            else:
                size *= 4

    def _plan_filter(self, only: VectorFilter, size: int) -> tuple[Subset | None, float]:
        """The keys that pass if they are worth listing, and about what share of all they are."""
        if only.name in self._filters:
            return self._list_passing(only), 1.0
        sample = self._index.sample(_SAMPLED_KEYS)
        share = len(only.passing(sample)) / len(sample)
        if share * share * self._index.count() < _PROBE_COST * size:
            return self._list_passing(only), share
        if share < 1 / 4:
            self._note_filter(only.name, None)  # If it comes again, it is likely to recur.
        return None, share

    def _list_passing(self, only: VectorFilter) -> Subset:
        subset = self._filters.get(only.name) or Subset(np.asarray(only.passing(None), dtype=np.int64))
        subset.uses += 1
        if subset.uses >= _FAVOURED_USES and not subset.is_favoured:
            favoured = sum(len(one.keys) for one in self._filters.values() if one and one.is_favoured)
            subset.is_favoured = favoured + len(subset.keys) <= _FAVOURED_KEYS
        self._note_filter(only.name, subset)
        return subset

    def _note_filter(self, name: str, subset: Subset | None) -> None:
        self._filters.pop(name, None)
        self._filters[name] = subset
        if len(self._filters) > _KEPT_FILTERS:
            del self._filters[next(iter(self._filters))]

    def _rescore(
        self,
        vectors: VectorSet,
        query: Matrix,
        floors: list[float],
        keys: list[int],
        limit: int,
        found: dict[int, float],
    ) -> list[tuple[float, int]]:
        """Rescore the shortlist while a vector could still enter the top results. Return all, in order.

        `found` gains their distances, which is infinite for a vector that is gone.
        """
        done, end = 0, limit + 1
        while True:
            unread = [key for key in keys[done:end] if key not in found]
            found.update(dict.fromkeys(unread, math.inf))
            for read, matrix in vectors.fetch(unread):
                found.update(
                    zip(read.tolist(), distances(self._distance, matrix, query).tolist(), strict=True)
                )
            best = sorted((distance, key) for key, distance in found.items() if distance < math.inf)
            done, end = end, bisect_left(floors, best[limit - 1][0]) if len(best) >= limit else len(keys)
            if end <= done:
                return best

    def _scan_exactly(self, batches: Iterator[Batch], query: Matrix, limit: int) -> dict[int, float]:
        keys, best = np.empty(0, np.int64), np.empty(0)
        for more, matrix in batches:
            keys = np.concatenate([keys, more])
            best = np.concatenate([best, distances(self._distance, matrix, query)])
            order = np.lexsort((keys, best))[:limit]
            keys, best = keys[order], best[order]
        return dict(zip(keys.tolist(), best.tolist(), strict=True))
