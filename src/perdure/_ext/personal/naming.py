"""Names and addresses, in the forms by which people are compared."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perdure._base import words

_TITLES = frozenset(
    ("mr", "mrs", "ms", "miss", "mx", "dr", "prof", "sir", "herr", "frau", "phd", "md", "esq")
)
_MALE_TITLES, _FEMALE_TITLES = {"mr", "sir", "herr"}, {"mrs", "ms", "miss", "frau"}
_GENERATIONS = {"jr", "ii", "iii", "iv"}
_SUFFIX = re.compile(r"(?:jr|sr|ii|iii|iv|ph\.?d|m\.?d|esq|inc|ltd|llc)\b", re.I)
_EMAIL = re.compile(r"(?<![\w.+'%=-])[\w.+'%=-]++@[\w-]++(?:\.[\w-]++)*+")
# Addresses that stand for a service, or for many people at once.
_NOBODY = re.compile(
    r"no-?reply|do-?not-?reply|unknownorganizer@|calendar-notification@|\.calendar\.google\."
)


class Attendee(NamedTuple):
    name: str
    email: str

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>" if self.name and self.email else self.name or self.email


def attendee(written: str) -> Attendee:
    """The reverse of `str`."""
    name, _, address = written.rpartition(" <")
    if name and address.endswith(">") and "@" in address:
        return Attendee(name, address[:-1])
    return Attendee("", written) if _EMAIL.fullmatch(written) else Attendee(written, "")


def emails_in(text: str) -> list[str]:
    found = (email.lower().strip("'") for email in _EMAIL.findall(text))
    return [email for email in found if not _NOBODY.search(email)]


def in_order(name: str) -> str:
    """Turn "Doe, Jane" into "Jane Doe"."""
    family, comma, given = name.partition(",")
    given = given.strip()
    return f"{given} {family.strip()}" if comma and given and not _SUFFIX.match(given) else name


@functools.lru_cache(maxsize=50_000)
def key(name: str) -> str:
    """A name without case, accents, punctuation, titles and remarks in brackets."""
    written = re.sub(r"\([^()]*+\)", " ", in_order(name)).replace("_", " ").casefold()
    parts = ["".join(words.split(words.indexed(word))) for word in written.split()]
    return " ".join(part for part in parts if part and part not in _TITLES)


def is_full(key: str) -> bool:
    """Whether it is more than a first name, or a first name and an initial."""
    return sum(len(part) > 1 or not part.isascii() for part in key.split()) > 1


class Name(NamedTuple):
    """All that one card or attendee is called, in the form in which two of them are compared."""

    keys: tuple[str, ...]
    """Where there is a full name, a nickname alone is left out."""
    is_male: bool | None
    """As far as a title says."""
    generation: frozenset[str]


def parse_name(names: Sequence[str]) -> Name:
    """The first of the names is the main one, and the others are aliases."""
    keys = [one for name in names if (one := key(name))]
    parts = set(re.findall(r"\w+", names[0].casefold())) if names else set()
    is_male, is_female = bool(parts & _MALE_TITLES), bool(parts & _FEMALE_TITLES)
    return Name(
        tuple(filter(is_full, keys)) or tuple(keys[:1]),
        is_male if is_male != is_female else None,
        frozenset(parts & _GENERATIONS),
    )


def are_compatible(one: Name, other: Name) -> bool:
    """Whether they can be one person's. A missing name is compatible with any."""
    if not (one.keys and other.keys):
        return True
    if one.generation != other.generation or {one.is_male, other.is_male} == {True, False}:
        return False
    return any(_shortens(a, b) or _shortens(b, a) for a in one.keys for b in other.keys)


def _shortens(short: str, long: str) -> bool:
    """Whether one is the other's first name, or has only its words and their initials, in any order."""
    parts, rest = sorted(short.split(), key=len, reverse=True), long.split()
    if len(parts) == 1:
        return parts == rest[:1]
    for part in parts:
        if not (match := next((word for word in rest if part in (word, word[0])), None)):
            return False
        rest.remove(match)
    return True


def lookup_keys(names: Iterable[str]) -> list[str]:
    """What a record's `names` holds: each name, and each first name, to tell when one is shared."""
    keys = [one for name in names if (one := key(name))]
    return sorted({*keys, *(one.split()[0] for one in keys)})
