"""Normalises names and emails, so that people can be compared."""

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
_NOT_A_PERSON = re.compile(
    r"no-?reply|do-?not-?reply|unknownorganizer@|calendar-notification@|\.calendar\.google\."
)


class Attendee(NamedTuple):
    name: str
    email: str

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>" if self.name and self.email else self.name or self.email


def parse_attendee(written: str) -> Attendee:
    """Parse the result of `str(attendee)`."""
    name, _, address = written.rpartition(" <")
    if name and address.endswith(">") and "@" in address:
        return Attendee(name, address[:-1])
    return Attendee("", written) if _EMAIL.fullmatch(written) else Attendee(written, "")


def find_emails(text: str) -> list[str]:
    found = (email.lower().strip("'") for email in _EMAIL.findall(text))
    return [email for email in found if not _NOT_A_PERSON.search(email)]


def put_given_name_first(name: str) -> str:
    """Turn "Doe, Jane" into "Jane Doe"."""
    family, comma, given = name.partition(",")
    given = given.strip()
    return f"{given} {family.strip()}" if comma and given and not _SUFFIX.match(given) else name


@functools.lru_cache(maxsize=50_000)
def make_key(name: str) -> str:
    """Return the name without case, accents, punctuation, titles and remarks in brackets."""
    written = re.sub(r"\([^()]*+\)", " ", put_given_name_first(name)).replace("_", " ").casefold()
    parts = ["".join(words.split(words.prepare_for_index(word))) for word in written.split()]
    return " ".join(part for part in parts if part and part not in _TITLES)


def is_full(key: str) -> bool:
    """Whether it is more than a first name, or a first name and an initial."""
    return sum(len(part) > 1 or not part.isascii() for part in key.split()) > 1


class Name(NamedTuple):
    """All the names of one card or attendee, normalised for comparison."""

    keys: tuple[str, ...]
    """If there is a full name, single-word nicknames are omitted."""
    is_male: bool | None
    """Known only from a title such as Mr."""
    generation: frozenset[str]


def parse_name(names: Sequence[str]) -> Name:
    """The first of the names is the main one, and the others are aliases."""
    keys = [one for name in names if (one := make_key(name))]
    parts = set(re.findall(r"\w+", names[0].casefold())) if names else set()
    is_male, is_female = bool(parts & _MALE_TITLES), bool(parts & _FEMALE_TITLES)
    return Name(
        tuple(filter(is_full, keys)) or tuple(keys[:1]),
        is_male if is_male != is_female else None,
        frozenset(parts & _GENERATIONS),
    )


def are_compatible(one: Name, other: Name) -> bool:
    """Whether both names can belong to one person. A missing name is compatible with any other."""
    if not (one.keys and other.keys):
        return True
    if one.generation != other.generation or {one.is_male, other.is_male} == {True, False}:
        return False
    return any(_is_short_form(a, b) or _is_short_form(b, a) for a in one.keys for b in other.keys)


def _is_short_form(short: str, long: str) -> bool:
    """Whether `short` is the first name of `long`, or has only its words and initials, in any order."""
    parts, rest = sorted(short.split(), key=len, reverse=True), long.split()
    if len(parts) == 1:
        return parts == rest[:1]
    for part in parts:
        if not (match := next((word for word in rest if part in (word, word[0])), None)):
            return False
        rest.remove(match)
    return True


def make_lookup_keys(names: Iterable[str]) -> list[str]:
    """Return a record's `names`: each name, and each first name, which shows when a first name is shared."""
    keys = [one for name in names if (one := make_key(name))]
    return sorted({*keys, *(one.split()[0] for one in keys)})
