"""Which files to read first, when a search cannot wait for all of them."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence

from perdure._sources.finding.walk import Found

_FEW_FILES = 100
_SAMPLE_BYTES = 256 * 1024


def likeliest_first(files: list[Found], terms: Sequence[str], seconds: float) -> list[Found]:
    """Order files by the rare terms in their names and bytes. Looking costs a hundredth of reading."""
    if len(files) <= _FEW_FILES:
        return files
    deadline = time.monotonic() + seconds
    # Without its ending, a word also finds its other forms.
    needles = {term[: max(5, len(term) - 3)].encode() for term in terms[:20] if " " not in term}
    in_name: dict[str, set[bytes]] = {}
    in_text: dict[str, set[bytes]] = {}
    for file in files:
        name = os.fsencode(os.path.basename(file.path)).lower()
        in_name[file.path] = {needle for needle in needles if needle in name}
        sample = _sample(file.path) if time.monotonic() < deadline else b""
        in_text[file.path] = {needle for needle in needles if needle in sample}
    counts = Counter(needle for found in (*in_name.values(), *in_text.values()) for needle in found)
    rarity = {needle: math.log(1 + len(files) / count) for needle, count in counts.items()}

    def promise(file: Found) -> float:
        matched = sum(rarity[needle] for needle in (*in_name[file.path], *in_text[file.path]))
        return matched / math.log(file.size + 1000)  # A large file holds many words by chance.

    return sorted(files, key=promise, reverse=True)


def _sample(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(_SAMPLE_BYTES) or b"").lower()
    except OSError:
        return b""  # The scan reports it when it gets there.
