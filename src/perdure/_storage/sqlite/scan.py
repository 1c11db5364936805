"""A quantised in-memory scan. Sign bits rule out most vectors, and one byte per dimension ranks the rest.

Vectors are centred on a sample's mean, because embeddings cluster around one direction and the bits should
encode their differences. For every distance, a vector x then ranks by `q . x + weight * bias(x)`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance

Keys = NDArray[np.int64]
Matrix = NDArray[np.float32]
Floats = NDArray[np.float64]

# Up to this many vectors, the bytes of all are scanned and the bits are not needed.
_FULL_SCAN_VECTORS = 2000
# The bits keep the principal directions that hold this share of the variance.
_KEPT_VARIANCE = 0.9
_FEWEST_BITS, _MOST_BITS = 256, 1024
# The bits are not used for a query that has less than this share of its variance in those directions.
_MIN_QUERY_SHARE = 0.7
# A vector is ruled out only if its estimate misses the top results by this many standard errors.
_BITS_MARGIN = 1.7
_BYTES_MARGIN = 4.0
_BANDS = 16  # Bounds are kept per band of length, because the longest vectors are seldom the most biased.
_BLOCK = 256  # Rows whose floats fit the processor's cache.


class Scan:
    def __init__(self, distance: Distance, sample: Matrix, expected: int) -> None:
        self._distance = distance
        rows = self._prepare_rows(sample)
        self._centre = rows.mean(axis=0)
        room = expected + expected // 2 + 500
        self._directions = (
            _fit_directions(rows - self._centre)
            if room > _FULL_SCAN_VECTORS
            else np.zeros((rows.shape[1], 0), "f4")
        )
        bits = self._directions.shape[1]
        self._reach = _max_cosines(bits)
        self.used = 0
        self._slots = np.zeros(0, dtype=np.int64)  # By key, and -1 where there is none.
        self._keys = np.empty(room, dtype=np.int64)  # By slot, like the rest, and -1 once removed.
        self._bits = np.empty((bits // 64, room), dtype=np.uint64)
        self._bytes = np.empty((room, rows.shape[1]), dtype=np.int8)
        self._step, self._length, self._bias = np.empty((room, 3)).T  # Side by side in memory.
        lengths = np.linalg.norm(rows - self._centre, axis=1)
        self._edges = np.linspace(lengths.min(), lengths.max(), _BANDS - 1)
        self._longest = np.full(_BANDS, 1e-100)  # By band, like the next two. An empty band allows nothing.
        self._least_bias, self._most_bias = np.full(_BANDS, 1e100), np.full(_BANDS, -1e100)

    def keys(self) -> Keys:
        return np.flatnonzero(self._slots >= 0)

    def add(self, keys: Keys, matrix: Matrix) -> bool:
        """Return False if there is no room. By then the sample may no longer be typical, so rebuild."""
        slots = slice(self.used, self.used + len(keys))
        if slots.stop > len(self._keys):
            return False
        if (lacking := int(keys.max()) + 1 - len(self._slots)) > 0:
            self._slots = np.pad(self._slots, (0, lacking + len(self._slots)), constant_values=-1)
        self.remove(keys)
        rows = self._prepare_rows(matrix)
        rows -= self._centre
        squares = np.einsum("ij,ij->i", rows, rows)
        step = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / 127
        bias = -squares / 2 if self._distance == "l2" else np.einsum("ij,j->i", rows, self._centre)
        rows /= np.where(step > 0, step, 1)[:, None]
        rounded = np.rint(rows.astype(np.float32))
        self._bytes[slots] = rounded
        if len(self._bits):
            self._bits[:, slots] = np.packbits(rounded @ self._directions > 0, axis=1).view(np.uint64).T
        self._keys[slots], self._slots[keys] = keys, np.arange(slots.start, slots.stop)
        lengths = np.sqrt(squares)
        self._step[slots], self._length[slots], self._bias[slots] = step, lengths, bias
        bands = self._edges.searchsorted(lengths)
        np.maximum.at(self._longest, bands, lengths)
        np.minimum.at(self._least_bias, bands, bias)
        np.maximum.at(self._most_bias, bands, bias)
        self.used = slots.stop
        return True

    def remove(self, keys: Keys) -> None:
        self._keys[self._slots_of(keys)] = -1
        self._slots[keys] = -1

    def closest(self, query: Matrix, count: int, allowed: Keys | None = None) -> tuple[Floats, Keys]:
        """The likely nearest vectors, in order: the least distance that each can have, and its key."""
        vector = query.astype(np.float64)
        if self._distance == "cosine":
            vector /= math.sqrt(vector @ vector) or 1
        if self._distance == "l2":
            vector -= self._centre
            weight, offset, slope = 1.0, float(vector @ vector), 2.0
        else:
            along = float(vector @ self._centre)
            weight, offset, slope = along / (float(self._centre @ self._centre) or 1), 1 - along, 1.0
            vector -= weight * self._centre
        length = math.sqrt(vector @ vector)
        unit = (vector / (length or 1)).astype(np.float32)

        among = None if allowed is None else self._slots_of(allowed)
        projected = unit @ self._directions
        is_few = (self.used if among is None else len(among)) <= max(_FULL_SCAN_VECTORS, 20 * count)
        if is_few or projected @ projected < _MIN_QUERY_SHARE:
            slots = self._drop_removed(np.arange(self.used)) if among is None else among
            scores = self._scores(slots, unit, length, weight)
        else:
            slots, scores = self._by_bits(
                self._differences(projected, among), among, count, unit, length, weight
            )
        best = np.argpartition(scores, -count)[-count:] if count < len(scores) else np.arange(len(scores))
        best = best[np.argsort(-scores[best])]
        return offset - slope * scores[best], self._keys[slots[best]]

    def _differences(self, projected: Matrix, among: Keys | None) -> NDArray[np.uint16]:
        """Each vector's Hamming distance from the query, which estimates the angle between them."""
        size = self.used if among is None else len(among)
        words, counts = np.empty(size, np.uint64), np.empty(size, np.uint8)
        # A uint8 overflows only if all 256 bits differ, which just adds one candidate.
        total: NDArray[Any] = np.zeros(size, np.uint8 if len(self._bits) <= 4 else np.uint16)
        for stored, word in zip(self._bits, np.packbits(projected > 0).view(np.uint64), strict=True):
            np.bitwise_xor(stored[:size] if among is None else stored[among], word, out=words)
            total += np.bitwise_count(words, out=counts)
        return total

    def _by_bits(
        self,
        differences: NDArray[np.uint16],
        among: Keys | None,
        count: int,
        unit: Matrix,
        length: float,
        weight: float,
    ) -> tuple[Keys, Floats]:
        """Score the vectors with the smallest Hamming distance, then any others that could beat them."""
        stride, first = 32, 100 + 4 * count
        radius = int(np.bincount(differences[::stride]).cumsum().searchsorted(first / stride))
        [places] = (differences <= radius).nonzero()
        slots = self._drop_removed(places if among is None else among[places])
        scores = self._scores(slots, unit, length, weight)
        needed = np.partition(scores, -count)[-count] if len(scores) >= count else -math.inf

        widest = self._widest(needed, length, weight)
        if widest <= radius:
            return slots, scores
        [places] = (differences <= widest).nonzero()
        others, apart = places if among is None else among[places], differences[places]
        hoped = self._reach.take(apart) * self._length[others] * length + weight * self._bias[others]
        others = self._drop_removed(others[(hoped >= needed) & (apart > radius)])
        return np.concatenate([slots, others]), np.concatenate(
            [scores, self._scores(others, unit, length, weight)]
        )

    def _widest(self, needed: float, length: float, weight: float) -> int:
        """The largest Hamming distance at which a vector could still reach the needed score."""
        biases = weight * (self._most_bias if weight > 0 else self._least_bias)
        cosine = float(((needed - biases) / self._longest).min()) / length
        return int(np.count_nonzero(self._reach >= cosine) if cosine > 0 else len(self._reach)) - 1

    def _scores(self, slots: Keys, unit: Matrix, length: float, weight: float) -> Floats:
        """An upper bound on each vector's score, from its bytes. The rounding error is step / sqrt(12)."""
        products = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _BLOCK):
            block = self._bytes.take(slots[start : start + _BLOCK], axis=0).astype(np.float32)
            block.dot(unit, out=products[start : start + _BLOCK])
        products += _BYTES_MARGIN / math.sqrt(12)
        return products * self._step[slots] * length + weight * self._bias[slots]

    def _slots_of(self, keys: Keys) -> Keys:
        slots = self._slots[keys[keys < len(self._slots)]]
        return slots[slots >= 0]

    def _drop_removed(self, slots: Keys) -> Keys:
        return slots[self._keys[slots] >= 0]

    def _prepare_rows(self, matrix: Matrix) -> Floats:
        rows = matrix.astype(np.float64)
        return _normalize(rows) if self._distance == "cosine" else rows


def _normalize(rows: Floats) -> Floats:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1e-300)[:, None]
    return rows


def _fit_directions(sample: Floats) -> Matrix:
    """The projection whose signs are a vector's bits. It preserves the length of a typical vector."""
    chance, dimension = np.random.default_rng(0), sample.shape[1]
    if dimension > _MOST_BITS:  # The cost of PCA is cubic in the dimension.
        return (chance.normal(size=(dimension, _MOST_BITS)) / math.sqrt(_MOST_BITS)).astype(np.float32)
    rows = _normalize(sample).astype(np.float32)
    fitted, unseen = rows[len(rows) // 4 :], rows[: len(rows) // 4]
    principal = np.linalg.eigh(fitted.T @ fitted)[1][:, ::-1]
    kept = np.square(unseen @ principal).sum(axis=0).cumsum() / max(len(unseen), 1)
    bits = max(_FEWEST_BITS, -(-min(int(np.searchsorted(kept, _KEPT_VARIANCE)) + 1, dimension) // 64) * 64)
    # A random rotation gives every bit an equal share of the variance.
    rotation = np.linalg.qr(chance.normal(size=(bits, bits)))[0][: min(bits, dimension)]
    return np.asarray(principal[:, :bits] @ rotation, dtype=np.float32)


def _max_cosines(bits: int) -> Floats:
    """For each count of differing bits, the largest cosine that is likely to give it."""
    share = np.arange(bits + 1) / max(bits, 1)
    least = share - _BITS_MARGIN * np.sqrt((share * (1 - share) + 1 / max(bits, 1)) / max(bits, 1))
    return np.asarray(np.cos(np.pi * np.maximum(least, 0)))
