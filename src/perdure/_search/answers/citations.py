"""The numbers in square brackets by which an answer points at its sources."""

import re
from collections.abc import Iterable, Iterator

_CITATION = r"\[(?!(?:19|20)\d\d\])(?:\^|sources? ?)?\d{1,6}(?: ?[,;–-] ?\d{1,6}){0,20}\]"
_PIECE = re.compile(rf"(`+)|( ?)((?:{_CITATION})+)", re.I)
# The end of a text that more of it could turn into citations, or into a longer run of backticks.
_UNFINISHED = re.compile(rf" ?(?:{_CITATION}){{0,20}}(?:\[[\d ,;–^a-z-]{{0,80}})?\Z|`+\Z", re.I)


def checked(pieces: Iterable[str], sources: int) -> Iterator[str]:
    """Pass a stream of text on, with each citation as [1][2], and without those that point at no source."""
    fence = held = ""

    def mended(match: re.Match[str]) -> str:
        nonlocal fence
        if match[1]:
            fence = "" if fence == match[1] else fence or match[1]
        if match[1] or fence:  # In code, `rows[0]` cites nothing.
            return match[0]
        kept = "".join(f"[{number}]" for number in _numbers(match[3], sources))
        return kept and match[2] + kept

    for piece in pieces:
        held += piece
        unfinished = _UNFINISHED.search(held)
        assert unfinished
        ready, held = held[: unfinished.start()], unfinished[0]
        if text := _PIECE.sub(mended, ready):
            yield text
    if text := _PIECE.sub(mended, held).rstrip():
        yield text


def _numbers(written: str, sources: int) -> list[int]:
    ranges = [[int(end) for end in re.findall(r"\d+", part)] for part in re.split(r"[,;]|\]\[", written)]
    return [number for number in range(1, sources + 1) if any(one[0] <= number <= one[-1] for one in ranges)]


def defused(text: str) -> str:
    """A source's own footnotes, in round brackets, so that they do not pass for citations."""
    return re.sub(r"\[\^?(\d{1,6})\]", r"(\1)", text)
