"""The numbers in square brackets by which an answer points at its sources."""

import re
from collections.abc import Iterable, Iterator

_CITATION = r"\[(?!(?:19|20)\d\d\])(?:\^|sources? ?)?\d{1,6}(?: ?[,;–-] ?\d{1,6}){0,20}\]"
# In code, `rows[0]` cites nothing. Backticks that nothing closes are no code: one or two must be closed in
# their line, and a fence before the end.
_CODE = r"(?P<fence>`{3,}+)(?s:.*?)(?<!`)(?P=fence)(?!`)|(?P<ticks>`++).*?(?<!`)(?P=ticks)(?!`)"
_PIECE = re.compile(rf"{_CODE}|(?P<stray>`+)|(?P<space> ?)(?P<cited>(?:{_CITATION})+)", re.I)
# The end of a text that more of it could turn into citations.
_UNFINISHED = re.compile(rf" ?(?:{_CITATION}){{0,20}}(?:\[[\d ,;–^a-z-]{{0,80}})?\Z", re.I)


def checked(pieces: Iterable[str], sources: int) -> Iterator[str]:
    """Pass a stream of text on, with each citation as [1][2], and without those that point at no source."""

    def mended(match: re.Match[str]) -> str:
        if not match["cited"]:
            return match[0]
        kept = "".join(f"[{number}]" for number in _numbers(match["cited"], sources))
        return kept and match["space"] + kept

    held = ""
    for piece in pieces:
        held += piece
        end = _settled(held)
        ready, held = held[:end], held[end:]
        if text := _PIECE.sub(mended, ready):
            yield text
    if text := _PIECE.sub(mended, held).rstrip():
        yield text


def _settled(text: str) -> int:
    """How much of the text reads the same whatever follows it."""
    for match in _PIECE.finditer(text):
        may_close = match["stray"] and (len(match[0]) > 2 or "\n" not in text[match.end() :])
        if may_close or (not match["cited"] and match.end() == len(text)):
            return match.start()
    unfinished = _UNFINISHED.search(text)
    assert unfinished
    return unfinished.start()


def _numbers(written: str, sources: int) -> list[int]:
    ranges = [[int(end) for end in re.findall(r"\d+", part)] for part in re.split(r"[,;]|\]\[", written)]
    return [number for number in range(1, sources + 1) if any(one[0] <= number <= one[-1] for one in ranges)]


def defused(text: str) -> str:
    """A source's own footnotes, in round brackets, so that they do not pass for citations."""
    return re.sub(r"\[\^?(\d{1,6})\]", r"(\1)", text)
