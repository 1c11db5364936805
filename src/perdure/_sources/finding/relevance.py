"""Which files to read first, when a search cannot wait for all of them."""

import bisect
import itertools
import math
import os
import time
from collections import Counter
from collections.abc import Sequence

from perdure._sources.finding.walk import Found

_FEW_FILES = 100
_SAMPLE_BYTES = 256 * 1024
# Up to this much may be read in a search's time. Of more, only the likeliest part is worth waiting for.
_MOST_BYTES, _SHORTLIST_BYTES = 4_000_000, 1_000_000
# BM25's two constants, and what a term in a file's name adds to the 1 that its text can reach.
_SATURATION, _LENGTH_WEIGHT, _NAME_WEIGHT = 4.0, 0.75, 0.5


def shortlist(files: list[Found], terms: Sequence[str], seconds: float) -> list[Found]:
    """All the files, likeliest first, unless a search could not read them all anyway."""
    ordered = likeliest_first(files, terms, seconds)
    if len(files) <= _FEW_FILES or sum(map(_bytes, files)) <= _MOST_BYTES:
        return ordered
    return ordered[: bisect.bisect(list(itertools.accumulate(map(_bytes, ordered))), _SHORTLIST_BYTES)]


def likeliest_first(files: list[Found], terms: Sequence[str], seconds: float) -> list[Found]:
    """Order files by BM25 over their raw bytes and their names. Looking costs a hundredth of reading."""
    if len(files) <= _FEW_FILES:
        return files
    deadline = time.monotonic() + seconds
    # Without its ending, a word also finds its other forms.
    needles = sorted({term[: max(5, len(term) - 3)].encode() for term in terms[:20] if " " not in term})
    usual_bytes = sum(map(_bytes, files)) / len(files) or 1
    matches: dict[str, dict[bytes, float]] = {}
    for file in files:
        name = os.fsencode(os.path.basename(file.path)).lower()
        sample = _sample(file.path) if time.monotonic() < deadline else b""
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(sample) / usual_bytes)
        matches[file.path] = {
            needle: count / (count + damping) + _NAME_WEIGHT * (needle in name)
            for needle in needles
            if (count := sample.count(needle)) or needle in name
        }
    holders = Counter(needle for found in matches.values() for needle in found)
    rarity = {needle: math.log(1 + len(files) / count) for needle, count in holders.items()}

    def promise(file: Found) -> float:
        return sum(rarity[needle] * strength for needle, strength in matches[file.path].items())

    return sorted(files, key=promise, reverse=True)


def _bytes(file: Found) -> int:
    """Capped, so that one large file neither makes a folder large nor fills the shortlist."""
    return min(file.size, _SAMPLE_BYTES)


def _sample(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(_SAMPLE_BYTES) or b"").lower()
    except OSError:
        return b""  # The scan reports it when it gets there.
