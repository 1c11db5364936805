"""The rough scan: every distance recast as an inner product, over vectors quantised to four bits."""

import importlib.util
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance

Keys = NDArray[np.int64]
Matrix = NDArray[np.float32]

# Below this many numbers plain floats are as quick, and four bits cannot tell short vectors apart.
_QUANTISE_FROM_NUMBERS = 2_000_000
_QUANTISE_FROM_DIMENSION = 64
# How many standard errors of the rough scores must lie between the last hit and the shortlist's end.
_MARGIN = 2.5
# Four bits misplace a vector by about this share of its length.
_QUANTISATION_ERROR = 0.1


class Scan:
    """Vectors are centred and scaled by a sample first: embeddings crowd around one direction, and the
    bits should go on what tells them apart. That changes no query's order.
    """

    def __init__(self, distance: Distance, sample: Matrix, expected: int) -> None:
        self._distance = distance
        self._expected = expected
        self._added = 0
        self._present = np.zeros(0, dtype=bool)
        rows = self._directed(sample)
        self._centre = rows.mean(axis=0)
        spread = np.sqrt(np.square(rows - self._centre).sum(axis=1).mean())
        # After a sample of nearly equal vectors, any other would be out of all scale.
        self._scale = float(max(spread, np.linalg.norm(self._centre) / 1000)) or 1.0
        dimension = sample.shape[1] + (distance == "l2")
        self._width = -(-dimension // 8) * 8
        large = expected * dimension >= _QUANTISE_FROM_NUMBERS and dimension >= _QUANTISE_FROM_DIMENSION
        self._index: Any = _Floats(self._width)
        if large and importlib.util.find_spec("turbovec"):  # It has no build for Intel Macs.
            import turbovec

            self._index = turbovec.IdMapIndex(self._width, 4)

    @property
    def size(self) -> int:
        return len(self._index)

    @property
    def outgrown(self) -> bool:
        """Whether so much has arrived since the sample that it may no longer be typical."""
        return self._added > 2 * self._expected

    def keys(self) -> Keys:
        return np.flatnonzero(self._present)

    def add(self, keys: Keys, matrix: Matrix) -> None:
        if keys.max() >= len(self._present):
            self._present = np.pad(self._present, (0, 2 * int(keys.max()) + 1 - len(self._present)))
        self.remove(keys[self._present[keys]])
        self._index.add_with_ids(self._recast(matrix), keys.astype(np.uint64))
        self._present[keys] = True
        self._added += len(keys)

    def remove(self, keys: Keys) -> None:
        if isinstance(self._index, _Floats):
            self._index.remove_all(keys)
        else:
            for key in keys.tolist():
                self._index.remove(key)
        self._present[keys] = False

    def best(self, query: Matrix, count: int, allowed: Keys | None = None) -> tuple[Matrix, Keys]:
        """Rough scores and keys, best first."""
        allowlist = None
        if allowed is not None:
            allowed = allowed[allowed < len(self._present)]
            allowlist = allowed[self._present[allowed]].astype(np.uint64)
        if not (self.size if allowlist is None else len(allowlist)):
            return np.empty(0, np.float32), np.empty(0, np.int64)
        scores, keys = self._index.search(self._recast_query(query), count, allowlist=allowlist)
        return scores[0], keys[0].astype(np.int64)

    def is_settled(self, query: Matrix, shortlist: Matrix, rough: Matrix, floor: float, limit: int) -> bool:
        """Whether a vector that scored below `floor` is unlikely to belong among the best.

        The shortlist shows how far rough scores stray from exact ones. In a tight cluster they stray by
        more than the vectors differ, and then the shortlist has to grow. They may also all stray alike,
        which says nothing of the next cluster, so the error is never taken to be below the usual one.
        """
        recast = self._recast(shortlist)
        exact = recast @ self._recast_query(query)[0]
        error = np.sqrt(np.square(rough - exact).mean())
        if not isinstance(self._index, _Floats):
            error = max(error, _QUANTISATION_ERROR * np.linalg.norm(recast) / np.sqrt(recast.size))
        return bool(np.sort(exact)[-limit] - floor >= _MARGIN * error - 1e-6)

    def _directed(self, matrix: Matrix) -> NDArray[np.float64]:
        rows = matrix.astype(np.float64)
        if self._distance == "cosine":
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            rows /= np.where(lengths > 0, lengths, 1)[:, None]
        return rows

    def _recast(self, matrix: Matrix) -> Matrix:
        rows = self._directed(matrix)
        rows -= self._centre
        rows /= self._scale
        recast = np.zeros((len(rows), self._width), dtype=np.float32)
        recast[:, : rows.shape[1]] = np.clip(rows, -1e6, 1e6, out=rows)
        if self._distance == "l2":  # The nearest x has the largest q.x - x.x / 2.
            recast[:, -1] = np.einsum("ij,ij->i", rows, rows) - 1
        return recast

    def _recast_query(self, query: Matrix) -> Matrix:
        recast = np.zeros((1, self._width))
        recast[0, : len(query)] = query
        if self._distance == "l2":
            recast[0, : len(query)] = (query - self._centre) / self._scale
            recast[0, -1] = -0.5
        return (recast / (np.linalg.norm(recast) or 1)).astype(np.float32)


class _Floats:
    """The part of turbovec's interface that is used here, over unquantised floats."""

    def __init__(self, width: int) -> None:
        self._parts = [(np.empty(0, np.uint64), np.empty((0, width), np.float32))]

    def __len__(self) -> int:
        return sum(len(keys) for keys, _ in self._parts)

    def add_with_ids(self, matrix: Matrix, keys: NDArray[np.uint64]) -> None:
        self._parts.append((keys, matrix))

    def remove_all(self, gone: Keys) -> None:
        if len(gone):
            keys, matrix = self._whole()
            kept = ~np.isin(keys, gone)
            self._parts = [(keys[kept], matrix[kept])]

    def search(self, query: Matrix, count: int, allowlist: NDArray[np.uint64] | None) -> tuple[Any, Any]:
        keys, matrix = self._whole()
        scores = matrix @ query[0]
        if allowlist is not None:
            allowed = np.isin(keys, allowlist)
            keys, scores = keys[allowed], scores[allowed]
        best = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
        best = best[np.argsort(-scores[best])]
        return scores[None, best], keys[None, best]

    def _whole(self) -> tuple[NDArray[np.uint64], Matrix]:
        if len(self._parts) > 1:
            keys, matrices = zip(*self._parts, strict=True)
            self._parts = [(np.concatenate(keys), np.concatenate(matrices))]
        return self._parts[0]
