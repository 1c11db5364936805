"""Faiss's fast scan, over codes that are made without it: a vector's sign bits, and a level for its bias.

Each four bits are one code of a product quantiser with a fixed codebook, so nothing is trained. Faiss is
imported on first use. It searches for one query on the calling thread, so it starts no thread and a fork is
safe.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_LEVEL_CODES = 4  # A level is spread over several codes, because Faiss rounds all codes' terms to one scale.
TOP_LEVEL = 15 * _LEVEL_CODES
_BLOCK = 32
_PACKED_ROWS = 256 * _BLOCK  # Packing a row takes about eight times its size in memory.
_INTERLEAVED = np.arange(16).reshape(2, 8).T.ravel()


def is_loaded() -> bool:
    return "faiss" in sys.modules


def pack(signs: Bytes, members: NDArray[np.uint32], levels: Bytes) -> Bytes:
    """The codes of some rows of `signs`, which are little-endian bits, with a level for each."""

    def make_rows(part: slice) -> Bytes:
        spread = ((levels[part, None] + np.arange(_LEVEL_CODES)) // _LEVEL_CODES).astype(np.uint8)
        return np.hstack([signs[members[part]], spread[:, 0::2] | spread[:, 1::2] << 4])

    width = signs.shape[1] + _LEVEL_CODES // 2
    codes = np.empty(-(-len(members) // _BLOCK) * _BLOCK * width, np.uint8)
    _fill_codes(codes, len(members), make_rows)
    return codes


def _fill_codes(codes: Bytes, count: int, make_rows: Callable[[slice], Bytes]) -> None:
    """Pack `count` rows into `codes`, a part at a time."""
    for start in range(0, count, _PACKED_ROWS):
        rows = make_rows(part := slice(start, start + _PACKED_ROWS))
        width = rows.shape[1]
        codes[part.start * width : part.stop * width] = _interleave(rows)


def _interleave(rows: Bytes) -> Bytes:
    """Lay rows of codes out as Faiss stores them."""
    codes = np.zeros((-(-len(rows) // _BLOCK) * _BLOCK, rows.shape[1]), np.uint8)
    codes[: len(rows)] = rows
    halves = codes.reshape(-1, 2, 16, codes.shape[1])[:, :, _INTERLEAVED]
    low, high = halves[:, 0], halves[:, 1]
    pairs: Bytes = np.stack([low & 15 | high << 4, low >> 4 | high & 240], axis=1)
    return pairs.transpose(0, 3, 1, 2).reshape(-1)


class FastScan:
    def __init__(self, count: int, bits: int, read_into: Callable[[Bytes], object]) -> None:
        """`read_into` fills an array with what `pack` returned."""
        import faiss

        self._faiss: Any = faiss
        self._can_filter = not faiss.__version__.startswith("1.15.")  # It is the last for macOS 14.
        codes = bits // 4 + _LEVEL_CODES
        codebook = np.zeros((codes, 16, 4), np.float32)
        codebook[:-_LEVEL_CODES] = (np.arange(16)[:, None] >> np.arange(4) & 1) * 2 - 1
        codebook[-_LEVEL_CODES:, :, 0] = np.arange(16)
        index = self._index = self._faiss.IndexPQFastScan(4 * codes, codes, 4, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(codebook.ravel(), index.pq.centroids)
        index.is_trained, index.ntotal, index.ntotal2 = True, count, -(-count // _BLOCK) * _BLOCK
        index.codes.resize(index.ntotal2 * codes // 2)
        self._bits, self._codes = bits, self._faiss.rev_swig_ptr(index.codes.data(), index.codes.size())
        read_into(self._codes)
        self._query = np.zeros(4 * codes, np.float32)

    def select(self, places: NDArray[np.int64]) -> "FastScan":
        """A scan of the vectors at some places."""
        blocks = self._codes.reshape(self._index.ntotal2 // _BLOCK, -1, 16)

        def make_rows(part: slice) -> Bytes:
            some = places[part]
            codes = blocks[some // _BLOCK, :, _INTERLEAVED.argsort()[some % 16]]
            codes >>= (some // 16 % 2 * 4).astype(np.uint8)[:, None]
            rows: Bytes = codes[:, 0::2] & 15 | codes[:, 1::2] << 4
            return rows

        return FastScan(len(places), self._bits, lambda into: _fill_codes(into, len(places), make_rows))

    def search(
        self, for_signs: NDArray[np.float32], for_level: float, count: int, allowed: NDArray[np.bool_] | None
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The highest values of `for_signs . signs + for_level * level` in order, and whose they are."""
        faiss, query, options = self._faiss, self._query, None
        if allowed is not None and not self._can_filter:
            wider = count * len(allowed) // int(np.count_nonzero(allowed))
            while True:
                wider = min(2 * wider, len(allowed))
                values, places = self.search(for_signs, for_level, wider, None)
                [passed] = allowed[places].nonzero()
                if len(passed) >= count or wider == len(allowed):
                    return values[passed[:count]], places[passed[:count]]
        query[: len(for_signs)], query[len(for_signs) :] = for_signs, for_level
        if allowed is not None:
            bitmap = np.packbits(allowed, bitorder="little")
            options = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
        values, places = np.empty(count, np.float32), np.empty(count, np.int64)
        pointer = faiss.swig_ptr
        self._index.search_c(1, pointer(query), count, pointer(values), pointer(places), options)
        if places[-1] < 0:
            return values[places >= 0], places[places >= 0]
        return values, places
