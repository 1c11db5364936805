"""Words of a query that the store lacks, read as slips of one letter for words that it has."""

import string
from collections.abc import Sequence

from perdure._storage.protocol import Reader

# Shorter words are a letter away from too many others. Each word tried costs some 50 lookups a letter.
_LETTERS = range(6, 21)
_MOST_WORDS = 2
_COUNTED = 1000


def corrected(reader: Reader, terms: Sequence[str]) -> list[str]:
    """The terms, with the commonest near spelling in place of each unknown word that has one."""
    long = [term for term in terms if len(term) in _LETTERS and term.isascii() and term.isalpha()]
    known = set(reader.occurring(long))
    better = {}
    for word in [word for word in long if word not in known][:_MOST_WORDS]:
        if near := reader.occurring(_slips(word)):
            better[word] = max(near, key=lambda other: reader.frequency(other, _COUNTED))
    return list(dict.fromkeys(better.get(term, term) for term in terms))


def _slips(word: str) -> list[str]:
    """The word with a letter dropped, swapped, added or changed. People rarely get the first one wrong."""
    near = set()
    for at in range(1, len(word)):
        start, rest = word[:at], word[at:]
        near |= {start + rest[1:], start + rest[1:2] + rest[0] + rest[2:]}
        near |= {start + letter + end for letter in string.ascii_lowercase for end in (rest, rest[1:])}
    return sorted(near - {word})
