"""Which cards and attendees are one person: those with one email or full name, if their names allow it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, product, starmap
from typing import Any, NamedTuple

from perdure._base.filters import Condition, Field, Filter, Junction
from perdure._base.records import Record
from perdure._core import state
from perdure._ext.personal import naming
from perdure._ext.personal.meetings import current
from perdure._ext.personal.series import Series
from perdure._storage.protocol import Reader

_PEOPLE = Filter(kinds=state.EDITION_KINDS)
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
    return reader.list_state(state.EDITIONS), reader.count(_PEOPLE)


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


def find_shared_emails(reader: Reader, emails: Iterable[str]) -> set[str]:
    """Those that are on cards of different people, as a household's or an office's is."""
    if not (wanted := set(emails)):
        return set()
    cards = _traces(reader, reader.records(Filter(kinds=("person",), where=known_as(wanted))))
    return {
        email
        for email in wanted
        if not _are_compatible({naming.parse_name(card.names) for card in cards if email in card.emails})
    }


def _joined(traces: list[_Trace]) -> list[Identity]:
    leaders = list(range(len(traces)))
    names = [naming.parse_name(trace.names) for trace in traces]
    # The names on the cards of each leader's group. No chain of links may join two that are not compatible.
    on_cards = [{name} if trace.card else set() for trace, name in zip(traces, names, strict=True)]

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    def join(numbers: Iterable[int]) -> None:
        ordered = sorted(numbers, key=lambda number: (not on_cards[leader(number)], traces[number].written))
        for number in ordered[1:]:
            first, other = leader(ordered[0]), leader(number)
            pairs = product(on_cards[first], on_cards[other])
            if first != other and all(starmap(naming.are_compatible, pairs)):
                leaders[other] = first
                on_cards[first] |= on_cards[other]

    def join_by_name(numbers: list[int]) -> None:
        """Join each to the cards that their name fits, unless it fits those of several people."""
        cards = {names[number]: number for number in numbers if traces[number].card}
        if _are_compatible(cards):
            join(numbers)
            return
        fitting = {
            name: [card for card in cards if naming.are_compatible(name, card)]
            for name in {names[number] for number in numbers}
        }
        clear = {name for name, fits in fitting.items() if _are_compatible(fits)}
        firsts: dict[naming.Name, int] = {}
        for number in numbers:
            same = firsts.setdefault(names[number], number)
            fits = fitting[names[number]] if names[number] in clear else []
            join([number, same, *(cards[card] for card in fits if card in clear)])

    certain: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for number, trace in enumerate(traces):
        for email in trace.emails:
            certain[email,].append(number)
        for key in set(map(naming.key, trace.names)):
            if naming.is_full(key):
                by_name[key].append(number)
            for sign in _signs(trace.card, naming.is_full(key)) if trace.card else ():
                certain[key, sign].append(number)
    for link in sorted(certain):
        join_by_name(certain[link])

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


def _are_compatible(names: Iterable[naming.Name]) -> bool:
    return all(starmap(naming.are_compatible, combinations(names, 2)))


def _signs(card: Record, is_full_name: bool) -> list[str]:
    """What shows two cards of one name to be one person: a phone, or with a full name also the company."""
    phones = ("".join(filter(str.isdigit, one)) for one in strings(card.metadata.get("phone_numbers")))
    companies = strings(card.metadata.get("company")) if is_full_name else []
    return [*(phone[-_PHONE_DIGITS:] for phone in phones if phone), *map(str.casefold, companies)]
