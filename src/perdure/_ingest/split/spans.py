"""Estimates how much text fits the model's window, and chooses where to break longer text.

Offsets count UTF-8 bytes, as tree-sitter's do. A text's weight is an estimate of its WordPiece tokens, summed
over its bytes. So no tokenizer is loaded, and passages do not depend on the model.
"""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

Section = tuple[int, str]
"""Where a section starts, and its heading. It ends where the next one starts."""

TOKEN = 20
# The window holds 256 tokens. The rest is the margin for words that are rarer than the estimate assumes.
WINDOW = 215 * TOKEN
HEADING = 50 * TOKEN
_MAX_BYTES = 2000

# Fitted to MiniLM's tokenizer on prose in eleven languages and on code. Later lines overrule earlier ones.
_WEIGHTS_BY_BYTES = (
    (range(0x100), 21),  # Each punctuation mark is a token, and so is a Chinese character.
    (range(0x21), 1),
    (range(ord("a"), ord("z") + 1), 5),
    (range(ord("A"), ord("Z") + 1), 9),
    (b"0123456789", 17),
    (b"jkqxzJKQXZ", 17),  # Rare in English, so a sign of words that the vocabulary lacks.
    (range(0xC3, 0xC6), 50),  # Accents are such a sign too.
    (range(0x80, 0xC0), 0),  # Continuation bytes.
    (range(0xEA, 0xEE), 52),  # A Korean syllable becomes two or three tokens.
)
_WEIGHT_BY_BYTE = {byte: weight for members, weight in _WEIGHTS_BY_BYTES for byte in members}
_WEIGHTS = bytes(_WEIGHT_BY_BYTE.values())

# Separators, from the best to break at to the worst.
_BREAKS = tuple(
    tuple(separator.encode() for separator in group)
    for group in (
        ("\n\n", "\n\r\n"),
        (".\n",),
        ("\n",),
        (". ", "? ", "! ", "。", "？", "！"),
        (" ", "\t"),
        (",", ";", "，", "、"),
    )
)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def weigh(data: bytes) -> int:
    """Return the estimate. A very long text is not weighed, and counts as just over a window."""
    return _add_up(data.translate(_WEIGHTS), len(data)) if len(data) <= _MAX_BYTES else WINDOW + 1


def _add_up(weights: bytes, count: int) -> int:
    """The sum of the first weights, ten times as fast as `sum`.

    The low half of an Adler-32 checksum is the sum of its bytes modulo 65,521, and 1,000 weights are less.
    """
    half = count // 2
    return (zlib.adler32(weights[:half], 0) & 0xFFFF) + (zlib.adler32(weights[half:count], 0) & 0xFFFF)


def shorten(heading: str) -> str:
    """Truncate a heading that would leave too little room for its passage."""
    data = encode(heading[:_MAX_BYTES])
    return decode(data[: next(find_breaks(data, 0, len(data), HEADING))]).strip()


def find_breaks(data: bytes, start: int, end: int, room: int) -> Iterator[int]:
    """Yield the end of each piece of data[start:end], so that no piece weighs more than `room`."""
    while True:
        ahead = data[start : min(end, start + _MAX_BYTES)]
        weigh_first = partial(_add_up, ahead.translate(_WEIGHTS))
        total = weigh_first(len(ahead))
        reaches_end = start + len(ahead) == end
        if reaches_end and total <= room:
            yield end
            return
        # Two medium pieces rank better than a full one and a tiny one.
        share = room * 3 // 4 if reaches_end and total < room * 5 // 4 else room
        fitting = bisect_right(range(len(ahead) + 1), share, key=weigh_first) - 1
        start = _find_best_break(data, start, start + fitting)
        yield start


def _find_best_break(data: bytes, start: int, limit: int) -> int:
    earliest = start + (limit - start) // 3
    for group in _BREAKS:
        positions = [at + len(each) for each in group if (at := data.rfind(each, earliest, limit)) >= 0]
        if positions:
            return max(positions)
    while 0x80 <= data[limit] <= 0xBF:
        limit -= 1
    return limit
