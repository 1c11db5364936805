"""Chroma keeps no checksums, so a damaged vector can only be told by its look."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# Two in five random 32-bit floats are this much larger than a number near 1, or are no number at all.
_WILD = 1e6
_HOLE = 16
_DENSE_SHARE = 0.8


def damaged(blocks: Iterable[Floats]) -> NDArray[np.bool_]:
    """For each row of the blocks, whether it holds noise, or a run of zeros where its fellows have none."""
    looks = [_looks(block) for block in blocks]
    if not looks:
        return np.zeros(0, bool)
    peaks, holes = map(np.concatenate, zip(*looks, strict=True))
    sane = peaks[peaks < _WILD**3]
    usual = max(1.0, float(np.median(sane))) if len(sane) else np.inf
    result: NDArray[np.bool_] = ~(peaks < usual * _WILD) | (holes & (holes.mean() < 1 - _DENSE_SHARE))
    return result


def _looks(block: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    with np.errstate(all="ignore"):
        zero = block == 0
        zeros = zero.sum(axis=1)
        span = block.shape[1] - zero.argmax(axis=1) - zero[:, ::-1].argmax(axis=1)
        # One unbroken run of zeros amid other numbers. A sparse, one-hot or blank vector has no such run.
        holes = (zeros >= _HOLE) & (span == zeros) & (block.shape[1] - zeros >= 4)
        return np.abs(block).max(axis=1), holes
