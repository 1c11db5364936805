"""How much of a text fits the model's window, and where to break what does not.

Offsets count UTF-8 bytes, as tree-sitter's do. A text's weight estimates its WordPiece tokens as a sum over
its bytes, so no tokenizer is loaded and the passages do not depend on the model.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

Section = tuple[int, str]
"""Where a section starts, and its heading. It ends where the next one starts."""

TOKEN = 20
# The window holds 256 tokens. The rest is the margin for words that are rarer than the estimate assumes.
WINDOW = 215 * TOKEN
HEADING = 50 * TOKEN
_LONGEST_BYTES = 2000

# Fitted to MiniLM's tokenizer on prose in eleven languages and on code. Later lines overrule earlier ones.
_WEIGHTS_BY_BYTES = (
    (range(0x100), 21),  # Each punctuation mark is a token, and so is a Chinese character.
    (range(0x21), 1),
    (range(ord("a"), ord("z") + 1), 5),
    (range(ord("A"), ord("Z") + 1), 9),
    (b"0123456789", 17),
    (b"jkqxzJKQXZ", 17),  # Rare in English, so a sign of words that the vocabulary lacks.
    (range(0xC3, 0xC6), 50),  # So are accents.
    (range(0x80, 0xC0), 0),  # The later bytes of a character.
    (range(0xEA, 0xEE), 52),  # A Korean syllable comes apart into two or three letters.
)
_WEIGHT_BY_BYTE = {byte: weight for members, weight in _WEIGHTS_BY_BYTES for byte in members}
_WEIGHTS = bytes(_WEIGHT_BY_BYTE.values())

# From the best place to break to the worst.
_BREAKS = tuple(
    tuple(mark.encode() for mark in marks)
    for marks in (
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


def weight(data: bytes) -> int:
    """The estimate, or just more than a window for a text too long to be worth weighing."""
    return sum(data.translate(_WEIGHTS)) if len(data) <= _LONGEST_BYTES else WINDOW + 1


def shorten(heading: str) -> str:
    """The start of a heading that would crowd out its passage."""
    data = encode(heading[:_LONGEST_BYTES])
    return decode(data[: next(ends(data, 0, len(data), HEADING))]).strip()


def ends(data: bytes, start: int, end: int, room: int) -> Iterator[int]:
    """Where each piece of data[start:end] ends, when none may weigh more than `room`."""
    while True:
        ahead = data[start : min(end, start + _LONGEST_BYTES)]
        totals = list(accumulate(ahead.translate(_WEIGHTS), initial=0))
        reaches_end = start + len(ahead) == end
        if reaches_end and totals[-1] <= room:
            yield end
            return
        # Two middling pieces rank better than a full one and a scrap.
        share = room * 3 // 4 if reaches_end and totals[-1] < room * 5 // 4 else room
        start = _best_break(data, start, start + bisect_right(totals, share) - 1)
        yield start


def _best_break(data: bytes, start: int, limit: int) -> int:
    earliest = start + (limit - start) // 3
    for marks in _BREAKS:
        places = [at + len(mark) for mark in marks if (at := data.rfind(mark, earliest, limit)) >= 0]
        if places:
            return max(places)
    while 0x80 <= data[limit] <= 0xBF:
        limit -= 1
    return limit
