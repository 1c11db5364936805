"""Nearest neighbours: an approximate in-memory scan makes a shortlist, which is rescored with exact vectors.

Nothing here is on disk, so nothing can be corrupted. The index learns of new vectors by their version,
and of deleted ones when it fails to read them back.
"""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from perdure._base.records import Distance, Vector
from perdure._storage.distances import distances
from perdure._storage.sqlite.scan import Keys, Matrix, Scan

Batch = tuple[Keys, Matrix]

# A filter is first tested on this many times the shortlist. Only a selective one is evaluated in full.
_PROBE_FACTOR = 13
_PROBE_COST = 8  # Trying a filter on one vector takes as long as listing this many matches.
_KEPT_FILTERS = 32
_LONGEST_SHORTLIST = 20_000
_SAMPLE = 2400


class VectorSource(NamedTuple):
    """One set of vectors as one reader sees it."""

    version: int
    since: Callable[[int], Iterator[Batch]]
    """The vectors written after a version."""
    fetch: Callable[[Sequence[int]], Iterator[Batch]]
    keys: Callable[[], Sequence[int]]
    passing: Callable[[Sequence[int] | None], Sequence[int]] | None
    """Returns the given keys (or all keys, for None) that pass the filter. None if there is no filter."""
    filter: str
    """A cache key for the filter. It changes whenever the matching keys may have changed."""


class VectorIndex:
    def __init__(self, distance: Distance) -> None:
        self._distance = distance
        self._lock = threading.Lock()
        self._scan: Scan | None = None
        self._version = 0
        self._asked = False
        self._filters: dict[str, Keys | None] = {}  # Recent selective filters, and their keys if known.

    def nearest(self, stored: VectorSource, vector: Vector, limit: int) -> dict[int, float]:
        """The distances of the closest vectors by key, closest first."""
        query = np.asarray(vector, dtype=np.float32)
        asked, self._asked = self._asked, True
        if not asked:
            # One exact pass is faster than building the index, and a command runs only one query.
            batches = stored.fetch(stored.passing(None)) if stored.passing else stored.since(0)
            return self._closest(batches, query, limit)
        with self._lock:
            scan = self._refresh(stored)
            return self._search(scan, stored, query, limit) if scan else {}

    def _refresh(self, stored: VectorSource) -> Scan | None:
        if stored.version <= self._version:
            return self._scan
        scan, self._scan = self._scan, None
        known, self._version = self._version, 0
        if not (scan and all(scan.add(*batch) for batch in stored.since(known))):
            scan = None  # Let go of the old one first.
            if every := stored.keys():
                sample = np.random.default_rng(0).choice(every, min(len(every), _SAMPLE), replace=False)
                scan = Scan(
                    self._distance, np.concatenate([m for _, m in stored.fetch(sample.tolist())]), len(every)
                )
                for batch in stored.since(0):
                    scan.add(*batch)
        self._scan, self._version = scan, stored.version
        return scan

    def _search(self, scan: Scan, stored: VectorSource, query: Matrix, limit: int) -> dict[int, float]:
        size = limit + 4
        allowed = self._list_passing(stored) if stored.passing and stored.filter in self._filters else None
        found: dict[int, float] = {}
        while True:
            is_probing = stored.passing and allowed is None
            asked = _PROBE_FACTOR * size if is_probing else size
            floors, keys = scan.closest(query, asked, allowed)
            beyond = floors[-1] if len(keys) == asked else math.inf  # No other vector is nearer than this.
            if stored.passing and is_probing:
                passes = np.isin(keys, stored.passing(keys.tolist()), assume_unique=True, kind="sort")
                floors, keys = floors[passes], keys[passes]
                if 4 * len(keys) < len(passes):
                    self._note_filter(stored.filter, None)
            best = self._rescore(stored, query, floors.tolist(), keys.tolist(), limit, found)
            last = best[limit - 1][0] if len(best) >= limit else math.inf
            # Among many equal vectors any will do, and reading them all would be slow.
            is_tie = len(best) > 10 * limit and best[10 * limit][0] == last
            if last <= beyond or is_tie or (size >= _LONGEST_SHORTLIST + limit and not is_probing):
                return {key: distance for distance, key in best[:limit]}
            if (gone := len(found) - len(best)) and stored.version >= self._version:
                missing = [key for key, distance in found.items() if distance == math.inf]
                # Many missing vectors suggest a mass deletion, so check all the keys.
                scan.remove(np.array(missing) if gone < 10 else np.setdiff1d(scan.keys(), stored.keys()))
                found = {key: distance for distance, key in best}
            elif is_probing and len(keys) / asked * scan.used < _PROBE_COST * 4 * asked:
                allowed = self._list_passing(stored)
            else:
                size *= 4

    def _list_passing(self, stored: VectorSource) -> Keys:
        """All the keys that pass.

        They are cached, because a narrow filter that is used twice is likely to recur.
        """
        assert stored.passing
        keys = self._filters.get(stored.filter)
        keys = np.array(stored.passing(None), dtype=np.int64) if keys is None else keys
        self._note_filter(stored.filter, keys)
        return keys

    def _note_filter(self, name: str, keys: Keys | None) -> None:
        self._filters.pop(name, None)
        self._filters[name] = keys
        if len(self._filters) > _KEPT_FILTERS:
            del self._filters[next(iter(self._filters))]

    def _rescore(
        self,
        stored: VectorSource,
        query: Matrix,
        floors: list[float],
        keys: list[int],
        limit: int,
        found: dict[int, float],
    ) -> list[tuple[float, int]]:
        """Rescore the shortlist while a vector could still enter the top results.

        Return all rescored, in order.

        `found` gains their distances, which is infinite for a vector that is gone.
        """
        done, end = 0, limit + 1
        while True:
            unread = [key for key in keys[done:end] if key not in found]
            found.update(dict.fromkeys(unread, math.inf))
            for read, matrix in stored.fetch(unread):
                found.update(
                    zip(read.tolist(), distances(self._distance, matrix, query).tolist(), strict=True)
                )
            best = sorted((distance, key) for key, distance in found.items() if distance < math.inf)
            done, end = end, bisect_left(floors, best[limit - 1][0]) if len(best) >= limit else len(keys)
            if end <= done:
                return best

    def _closest(self, batches: Iterator[Batch], query: Matrix, limit: int) -> dict[int, float]:
        keys, best = np.empty(0, np.int64), np.empty(0)
        for more, matrix in batches:
            keys = np.concatenate([keys, more])
            best = np.concatenate([best, distances(self._distance, matrix, query)])
            order = np.lexsort((keys, best))[:limit]
            keys, best = keys[order], best[order]
        return dict(zip(keys.tolist(), best.tolist(), strict=True))


def batches(rows: Iterator[Any]) -> Iterator[Batch]:
    """Rows of a key and a packed vector, as arrays of a size that stays in the processor's cache."""
    while chunk := list(islice(rows, 1024)):
        keys, vectors = zip(*chunk, strict=True)
        yield np.array(keys, dtype=np.int64), np.frombuffer(b"".join(vectors), "<f4").reshape(len(keys), -1)
