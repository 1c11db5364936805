"""Which cards and attendees are one person: those with one email, or a full name beyond doubt."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, product, starmap
from typing import Any, NamedTuple

from perdure._base.filters import Condition, Field, Junction, Selection
from perdure._base.records import Record
from perdure._sources.calendars.series import Series
from perdure._sources.contacts import naming
from perdure._storage.protocol import Reader
from perdure._store import marks
from perdure._store.knowledge.meetings import current

_PEOPLE = Selection(kinds=marks.EDITION_KINDS)
_PHONE_DIGITS = 9  # What remains of a number without its country and trunk prefixes.


class Identity:
    """Everything that is known to be one person's. Names and emails stand with the likeliest first."""

    def __init__(self, traces: list["_Trace"]) -> None:
        self.cards = [trace.card for trace in traces if trace.card]
        self.attendees = {trace.written for trace in traces if not trace.card}
        self.series = list({id(one): one for trace in traces for one in trace.series}.values())
        traces = sorted(traces, key=lambda trace: (not trace.card, -len(trace.series)))
        names = dict.fromkeys(name for trace in traces for name in trace.names)
        self.names = sorted(names, key=lambda name: not naming.is_full(naming.key(name)))
        self.emails = list(dict.fromkeys(email for trace in traces for email in trace.emails))
        self.keys = {key for name in self.names if (key := naming.key(name))}
        self.name = next(iter([*self.names, *self.emails]), "")


class _Trace(NamedTuple):
    """A card, or one spelling of an attendee with the events that have it."""

    written: str
    names: list[str]
    emails: list[str]
    card: Record | None
    series: list[Series]


def edition(reader: Reader) -> object:
    """What `everybody` returns holds while this is equal. Storing changes a mark, and removing the count."""
    return reader.marks(marks.EDITIONS), reader.count(_PEOPLE)


def everybody(reader: Reader) -> list[Identity]:
    return _joined(_traces(reader, reader.records(_PEOPLE)))


def around(reader: Reader, key: str, emails: list[str]) -> list[Identity]:
    """The people with this name or these emails, joined as in `everybody`, but found through the indexes."""
    records: dict[tuple[str, str], Record] = {}
    asked: set[str] = set()
    wanted = {key, *emails} - {""}
    traces: list[_Trace] = []
    while new := wanted - asked:
        asked |= new
        addresses = [
            one for one in reader.addresses(_PEOPLE._replace(where=known_as(new))) if one not in records
        ]
        if not addresses:
            break
        for collection in {address.collection for address in addresses}:
            ids = [address.id for address in addresses if address.collection == collection]
            records |= {(collection, id): one for id, one in reader.get(collection, ids).items()}
        for trace in (traces := _traces(reader, records.values())):
            keys = {*map(naming.key, trace.names), *trace.emails}
            if not keys.isdisjoint(wanted):
                wanted |= {one for one in keys if "@" in one or naming.is_full(one)}
    return _joined(
        [one for one in traces if not wanted.isdisjoint([*map(naming.key, one.names), *one.emails])]
    )


def stranger(name: str, emails: list[str]) -> Identity:
    """Somebody who is in no address book and no invitation, but may be in the notes."""
    name = " ".join(name.split())
    return Identity(
        [_Trace("", [] if emails else [name.title() if name.islower() else name], emails, None, [])]
    )


def known_as(keys: Iterable[str]) -> Condition:
    """The cards and events that hold any of these emails or keys of names."""
    values = tuple(keys)
    return Junction("or", (Field("emails", "contains", values), Field("names", "contains", values)))


def strings(value: Any) -> list[str]:
    """Anybody may store a person, with any metadata."""
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str) and one]


def _traces(reader: Reader, records: Iterable[Record]) -> list[_Trace]:
    traces, events = [], []
    for record in records:
        if record.kind == "event":
            events.append(record)
            continue
        names = [
            name
            for name in strings([record.title, *strings(record.metadata.get("aliases"))])
            if "@" not in name
        ]
        emails = [email.lower() for email in strings(record.metadata.get("emails"))]
        if names or emails:
            traces.append(_Trace(record.id, names, emails, record, []))
    attended: defaultdict[str, list[Series]] = defaultdict(list)
    for series in current(reader, events):
        for written in () if series.is_cancelled else series.attendees():
            attended[written].append(series)
    for written, meetings in attended.items():
        name, email = naming.attendee(written)
        traces.append(_Trace(written, strings(name), strings(email), None, meetings))
    return traces


def _joined(traces: list[_Trace]) -> list[Identity]:
    leaders = list(range(len(traces)))

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    def join(numbers: Iterable[int]) -> None:
        first, *others = [leader(number) for number in numbers] or [0]
        for other in others:
            leaders[other] = first

    certain: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    shared = _shared_emails(traces)
    for number, trace in enumerate(traces):
        keys = set(map(naming.key, trace.names))
        for email in trace.emails:
            # A household's or an office's address needs a first name to go with it.
            for first in {key.partition(" ")[0] for key in keys} if email in shared else [""]:
                certain[email, first].append(number)
        for key in keys:
            if naming.is_full(key):
                by_name[key].append(number)
            for sign in _signs(trace.card, naming.is_full(key)) if trace.card else ():
                certain[key, sign].append(number)
    for numbers in certain.values():
        join(numbers)

    # Two cards with their own emails are two people, and then their name says nothing of who else is who.
    rooted = {leader(number) for number, trace in enumerate(traces) if trace.card and trace.emails}
    for key in sorted(by_name):
        groups = set(map(leader, by_name[key]))
        distinct, loose = groups & rooted, groups - rooted
        join([*distinct, *loose] if len(distinct) == 1 else loose)

    members: defaultdict[int, list[_Trace]] = defaultdict(list)
    for number, trace in enumerate(traces):
        members[leader(number)].append(trace)
    return [Identity(same) for same in members.values()]


def _shared_emails(traces: list[_Trace]) -> set[str]:
    """Those on two cards whose names cannot be one person's."""
    holders: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
    for trace in traces:
        keys = tuple(filter(None, map(naming.key, trace.names))) if trace.card else ()
        for email in trace.emails if keys else ():
            holders[email].add(keys)
    return {
        email
        for email, cards in holders.items()
        if not all(any(starmap(_are_alike, product(*two))) for two in combinations(cards, 2))
    }


def _are_alike(key: str, other: str) -> bool:
    """One first name or its initial, since surnames change; or one name within the other, in any order."""
    ours, theirs = key.split(), other.split()
    short, long = sorted((ours[0], theirs[0]), key=len)
    return short in (long, long[0]) or set(ours) <= set(theirs) or set(theirs) <= set(ours)


def _signs(card: Record, is_full_name: bool) -> list[str]:
    """What shows two cards of one name to be one person: a phone, or with a full name also the company."""
    phones = ("".join(filter(str.isdigit, one)) for one in strings(card.metadata.get("phone_numbers")))
    companies = strings(card.metadata.get("company")) if is_full_name else []
    return [*(phone[-_PHONE_DIGITS:] for phone in phones if phone), *map(str.casefold, companies)]
