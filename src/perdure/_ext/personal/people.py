"""Finding the people that a name means, among the address books and calendars."""

import heapq
import weakref
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.times import now
from perdure._base.validation import abbreviate as shown
from perdure._base.validation import validate_count, validate_text
from perdure._ext.personal import briefings, identities, naming
from perdure._ext.personal.identities import Identity
from perdure._ext.personal.meetings import ZONES
from perdure._ext.personal.results import Briefing, Person
from perdure._storage.protocol import Reader, Storage

_CHOICES = 8

_Directory = tuple[object, list[Identity]]  # An edition, and everybody in it.
# An agent's view has a directory of its own, with secrets masked.
_directories: "weakref.WeakKeyDictionary[Storage, _Directory]" = weakref.WeakKeyDictionary()


def find(storage: Storage, query: str = "", limit: int = 50) -> list[Person]:
    """The people with the query in a name, alias or email: exact names first, then the last seen."""
    validate_text(query, "The query", limits.QUERY_CHARACTERS)
    limit = validate_count(limit, "The limit", limits.HITS)
    key, address, moment = naming.key(query), query.strip().lower(), now()
    with storage.read() as reader:
        matching = [
            person
            for person in _directory(storage, reader)
            if not address
            or any(address in email for email in person.emails)
            or (key and any(key in one for one in person.keys))
        ]
        first = islice(_in_order(matching, key, moment), limit)
        return [briefings.of(reader, one, moment).person for one in first]


def _in_order(people: list[Identity], key: str, moment: datetime) -> Iterator[Identity]:
    """Each waits under the end of their latest series, and is worked out only on reaching the front."""

    def place(number: int, seconds: float, is_exact: bool) -> tuple[bool, float, bool, str, int]:
        return key not in people[number].keys, -seconds, is_exact, people[number].name, number

    never, slack = float("-inf"), ZONES.total_seconds()
    ends = (max((one.end_seconds for one in person.series), default=never) for person in people)
    queue = sorted(place(number, end + slack, False) for number, end in enumerate(ends))
    while queue:
        _, _, is_exact, _, number = heapq.heappop(queue)
        if is_exact:
            yield people[number]
        else:
            last = briefings.last_meetings(people[number], people[number].series, moment, 1)
            heapq.heappush(queue, place(number, last[0].start.timestamp() if last else never, True))


def brief(storage: Storage, name: str) -> Briefing:
    """`name` is a name, an alias or an email. If it fits several people, InvalidInput lists them."""
    if not validate_text(name, "The name", limits.NAME_CHARACTERS).strip():
        raise InvalidInput("The name is empty. Give a person's name or email.")
    emails = naming.emails_in(name)
    key = "" if emails else naming.key(name)
    with storage.read() as reader:
        fitting = []
        if emails or naming.is_full(key):
            fitting = _named(_kept(storage, reader) or identities.around(reader, key, emails), key, emails)
        if not fitting:
            directory = _directory(storage, reader)
            fitting = _named(directory, key, emails) if emails else _partly_named(directory, key)
        if len(fitting) > 1:
            raise InvalidInput(_choices(name, fitting))
        briefing = briefings.of(reader, fitting[0] if fitting else identities.stranger(name, emails), now())
    if not fitting and not briefing.has_history:
        raise NotFound(
            f"No card, event or note names {shown(name)}. Check the spelling, or index an address book."
        )
    return briefing


def _directory(storage: Storage, reader: Reader) -> list[Identity]:
    if (people := _kept(storage, reader)) is None:
        people = identities.everybody(reader)
        _directories[storage] = identities.edition(reader), people
    return people


def _kept(storage: Storage, reader: Reader) -> list[Identity] | None:
    kept = _directories.get(storage)
    return kept[1] if kept and kept[0] == identities.edition(reader) else None


def _named(people: Iterable[Identity], key: str, emails: list[str]) -> list[Identity]:
    return [one for one in people if key in one.keys or any(email in one.emails for email in emails)]


def _partly_named(people: list[Identity], key: str) -> list[Identity]:
    """Those with all these words in a name; failing that, those with names that start so."""
    if not (asked := key.split()):
        return []
    if whole := [one for one in people if any(set(asked) <= set(name.split()) for name in one.keys)]:
        return [one for one in whole if one.cards and naming.key(one.name) == key] or whole
    return [
        one
        for one in people
        if any(all(f" {word}" in f" {name}" for word in asked) for name in (*one.keys, *one.emails))
    ]


def _choices(name: str, people: list[Identity]) -> str:
    labels = [str(naming.Attendee(next(iter(one.names), ""), next(iter(one.emails), ""))) for one in people]
    more = f", and {len(labels) - _CHOICES:,} more" if len(labels) > _CHOICES else ""
    listing = ", ".join(sorted(labels)[:_CHOICES])
    return f"{shown(name)} could be {listing}{more}. Give the full name or the email."
