"""Scores the words that a query has in quotes, which a passage should hold in that very form."""

import re
import unicodedata
from collections.abc import Callable

from perdure._base import words

_MAX_QUOTATIONS = 10


class QuotedWords:
    def __init__(self, query: str) -> None:
        self._wanted = [
            (spell, _join_words(spell(phrase)))
            for phrase in words.find_quoted(query)[:_MAX_QUOTATIONS]
            if words.split(words.fold(phrase))
            for spell in (words.fold, str.casefold, str.casefold if phrase.islower() else str)
        ]

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def measure(self, text: str) -> float:
        """The share of the quotations that the text holds. Letters, accents and case count alike."""
        spellings: set[Callable[[str], str]] = {spell for spell, _ in self._wanted}
        joined = {spell: _join_words(spell(text)) for spell in spellings}
        return sum(phrase in joined[spell] for spell, phrase in self._wanted) / len(self._wanted)


def _join_words(text: str) -> str:
    text = re.sub(r"(?<=\w)\+\+", "plusplus", re.sub(r"(?<=\w)#", "sharp", text))
    if not text.isascii():
        text = unicodedata.normalize("NFC", words.remove_invisible(text))
        text = re.sub(words.UNSPACED, r" \g<0> ", text)
    return f" {' '.join(words.split(text))} "
