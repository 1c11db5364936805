"""Nearest neighbours: a fast, rough scan in memory picks a shortlist, and the stored vectors settle it.

Nothing here is on disk, so nothing can be corrupted. The index learns of new vectors by their version,
and of deleted ones when it fails to read them back.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance, Vector
from perdure._storage.sqlite.scan import Keys, Matrix, Scan

Batch = tuple[Keys, Matrix]

# Reading this many vectors costs about as much as one scan.
_FEW = 200
# A filter is first tried on this many times the shortlist; only a narrow one needs all its keys listed.
_PROBE_FACTOR = 10
_LONGEST_SHORTLIST = 20_000


class Stored(NamedTuple):
    """One set of vectors as one reader sees it."""

    version: int
    since: Callable[[int], Iterator[Batch]]
    """The vectors written after a version."""
    fetch: Callable[[Sequence[int]], Iterator[Batch]]
    keys: Callable[[], Sequence[int]]
    passing: Callable[[Sequence[int] | None], Sequence[int]] | None
    """Those of the keys, or of all keys, that pass the search's filter. None when there is no filter."""


class VectorIndex:
    def __init__(self, distance: Distance) -> None:
        self._distance = distance
        self._lock = threading.Lock()
        self._scan: Scan | None = None
        self._version = 0
        self._asked = False

    def nearest(self, stored: Stored, vector: Vector, limit: int) -> dict[int, float]:
        """The distances of the closest vectors by key, closest first."""
        query = np.asarray(vector, dtype=np.float32)
        asked, self._asked = self._asked, True
        if not asked:
            # One pass over the vectors is quicker than indexing them, and a command asks only once.
            batches = stored.fetch(stored.passing(None)) if stored.passing else stored.since(0)
            return self._closest(batches, query, limit)
        with self._lock:
            scan = self._refreshed(stored)
            return self._search(scan, stored, query, limit) if scan else {}

    def _refreshed(self, stored: Stored) -> Scan | None:
        if self._scan and stored.version > self._version:
            for keys, matrix in stored.since(self._version):
                self._scan.add(keys, matrix)
            self._version = stored.version
        if self._scan is None or (self._scan.outgrown and stored.version == self._version):
            self._scan = None
            every = stored.keys()
            if every:
                sample = np.random.default_rng(0).choice(every, min(len(every), 1000), replace=False)
                scan = Scan(self._distance, _joined(stored.fetch(sample.tolist()))[1], len(every))
                for keys, matrix in stored.since(0):
                    scan.add(keys, matrix)
                self._scan, self._version = scan, stored.version
        return self._scan

    def _search(self, scan: Scan, stored: Stored, query: Matrix, limit: int) -> dict[int, float]:
        size = 2 * limit + 20
        allowed: Keys | None = None
        while True:
            if stored.passing and allowed is None:
                rough, keys = scan.best(query, size * _PROBE_FACTOR)
                passes = np.isin(keys, stored.passing(keys.tolist()))
                if passes.sum() < size * 0.6:
                    allowed = np.array(stored.passing(None), dtype=np.int64)
                    continue
                complete = len(keys) == scan.size and passes.sum() <= size
                floor = rough[passes][size - 1] if passes.sum() >= size else rough[-1]
                rough, keys = rough[passes][:size], keys[passes][:size]
            elif allowed is not None and len(allowed) <= max(size, _FEW):
                return self._closest(stored.fetch(allowed.tolist()), query, limit)
            else:
                rough, keys = scan.best(query, size, allowed)
                if not len(keys):
                    return {}
                complete, floor = len(keys) < size, rough[-1]

            found, matrix = _joined(stored.fetch(keys.tolist()))
            if len(found) < len(keys) and stored.version >= self._version:
                self._drop_deleted(scan, stored, np.setdiff1d(keys, found))
                continue
            if complete or size >= _LONGEST_SHORTLIST:
                break
            if len(found) == len(keys) and scan.is_settled(query, matrix, rough, floor, limit):
                break
            size *= 3
        return self._closest(iter([(found, matrix)] if len(found) else []), query, limit)

    def _drop_deleted(self, scan: Scan, stored: Stored, missing: Keys) -> None:
        """Forget vectors that are gone. Many at once point to a mass deletion, so then look at them all."""
        scan.remove(missing if len(missing) < 20 else np.setdiff1d(scan.keys(), stored.keys()))

    def _closest(self, batches: Iterator[Batch], query: Matrix, limit: int) -> dict[int, float]:
        keys, best = np.empty(0, np.int64), np.empty(0)
        for more, matrix in batches:
            keys = np.concatenate([keys, more])
            best = np.concatenate([best, distances(self._distance, matrix, query)])
            order = np.lexsort((keys, best))[:limit]
            keys, best = keys[order], best[order]
        return dict(zip(keys.tolist(), best.tolist(), strict=True))


def distances(distance: Distance, matrix: Matrix, vector: Vector) -> NDArray[np.float64]:
    """Chroma's distances, in double precision so that large or nearly equal vectors keep their order."""
    rows, query = matrix.astype(np.float64), np.asarray(vector, dtype=np.float64)
    if distance == "l2":
        rows -= query
        return np.asarray(np.einsum("ij,ij->i", rows, rows))
    products = np.einsum("ij,j->i", rows, query)
    if distance == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) * np.dot(query, query))
        products = np.clip(products / np.where(lengths > 0, lengths, 1), -1, 1)
    return np.asarray(1 - products)


def batches(rows: Iterator[Any]) -> Iterator[Batch]:
    """Rows of a key and a packed vector, as arrays of a size that stays in the processor's cache."""
    while chunk := [row for _, row in zip(range(1024), rows, strict=False)]:
        keys, vectors = zip(*chunk, strict=True)
        yield np.array(keys, dtype=np.int64), np.frombuffer(b"".join(vectors), "<f4").reshape(len(keys), -1)


def _joined(batches: Iterator[Batch]) -> Batch:
    parts = list(batches)
    if not parts:
        return np.empty(0, np.int64), np.empty((0, 0), np.float32)
    return np.concatenate([keys for keys, _ in parts]), np.concatenate([matrix for _, matrix in parts])
