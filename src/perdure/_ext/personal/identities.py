"""Groups cards and attendees into people: those that share an email or full name, if their names agree."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, product, starmap
from typing import Any, NamedTuple

from perdure._base.filters import Condition, Field, Filter, Junction
from perdure._base.records import Record
from perdure._core import state
from perdure._ext.personal import naming
from perdure._ext.personal.series import Series, load_series
from perdure._storage.protocol import Reader

_PEOPLE = Filter(kinds=state.VERSIONED_KINDS)
_PHONE_DIGITS = 9  # What remains of a number without its country and trunk prefixes.
_LOCAL_DIGITS = 7


class Identity:
    """Everything that is known about one person. Names and emails are sorted with the most likely first."""

    def __init__(self, entries: list["_Entry"]) -> None:
        self.cards = [entry.card for entry in entries if entry.card]
        self.attendees = {entry.written for entry in entries if not entry.card}
        self.series = list({id(one): one for entry in entries for one in entry.series}.values())
        entries = sorted(entries, key=lambda entry: (not entry.card, -len(entry.series)))
        names = dict.fromkeys(name for entry in entries for name in entry.names)
        self.names = sorted(names, key=lambda name: not naming.is_full(naming.make_key(name)))
        self.emails = list(dict.fromkeys(email for entry in entries for email in entry.emails))
        self.keys = {key for name in self.names if (key := naming.make_key(name))}
        self.name = next(iter([*self.names, *self.emails]), "")
        self.id = min(card.id for card in self.cards) if self.cards else f"guest:{min(self.attendees)}"

    def has_phone(self, digits: str) -> bool:
        """Whether the digits are a part of a number, or that number with other prefixes."""
        return any(
            digits in own or (len(own) >= _LOCAL_DIGITS and digits.endswith(own[-_PHONE_DIGITS:]))
            for card in self.cards
            for own in map(to_digits, list_strings(card.metadata.get("phone_numbers")))
        )


def to_digits(phone: str) -> str:
    """Reduce a phone number to its digits, without the zeros that are only dialled from some places."""
    return "".join(str(int(one)) for one in phone.replace("(0)", "") if one.isdecimal()).lstrip("0")


class _Entry(NamedTuple):
    """A card, or one spelling of an attendee with the events that have it."""

    written: str
    names: list[str]
    emails: list[str]
    card: Record | None
    series: list[Series]


def read_version(reader: Reader) -> object:
    """Return a value that changes when the result of `load_all` may change.

    Storing a person or an event changes the state, and removing one changes the count.
    """
    return state.KIND_VERSIONS.list(reader), reader.count(_PEOPLE)


def load_all(reader: Reader) -> list[Identity]:
    return _group_entries(_list_entries(reader, reader.records(_PEOPLE)))


def load_matching(reader: Reader, key: str, emails: list[str]) -> list[Identity]:
    """Like `load_all`, but use the indexes to load only the people with this name or these emails."""
    records: dict[tuple[str, str], Record] = {}
    asked: set[str] = set()
    wanted = {key, *emails} - {""}
    entries: list[_Entry] = []
    while new := wanted - asked:
        asked |= new
        addresses = [
            one
            for one in reader.record_keys(_PEOPLE._replace(where=make_key_condition(new)))
            if one not in records
        ]
        if not addresses:
            break
        for collection in {address.collection for address in addresses}:
            ids = [address.id for address in addresses if address.collection == collection]
            records |= {(collection, id): one for id, one in reader.get(collection, ids).items()}
        for entry in (entries := _list_entries(reader, records.values())):
            keys = {*map(naming.make_key, entry.names), *entry.emails}
            if not keys.isdisjoint(wanted):
                wanted |= {one for one in keys if "@" in one or naming.is_full(one)}
    return _group_entries(
        [one for one in entries if not wanted.isdisjoint([*map(naming.make_key, one.names), *one.emails])]
    )


def make_unknown(name: str, emails: list[str]) -> Identity:
    """Make an identity for somebody who is in no address book or invitation, but may be in the notes."""
    name = " ".join(name.split())
    return Identity(
        [_Entry("", [] if emails else [name.title() if name.islower() else name], emails, None, [])]
    )


def make_key_condition(keys: Iterable[str]) -> Condition:
    """Make a condition for the cards and events that have any of these emails or name keys."""
    values = tuple(keys)
    return Junction("or", (Field("emails", "contains", values), Field("names", "contains", values)))


def list_strings(value: Any) -> list[str]:
    """Return the non-empty strings in a value. Anybody may store a person, with any metadata."""
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str) and one]


def _list_entries(reader: Reader, records: Iterable[Record]) -> list[_Entry]:
    entries, events = [], []
    for record in records:
        if record.kind == "event":
            events.append(record)
            continue
        names = [
            name
            for name in list_strings([record.title, *list_strings(record.metadata.get("aliases"))])
            if "@" not in name
        ]
        emails = [email.lower() for email in list_strings(record.metadata.get("emails"))]
        if names or emails:
            entries.append(_Entry(record.id, names, emails, record, []))
    attended: defaultdict[str, list[Series]] = defaultdict(list)
    for series in load_series(reader, events):
        for written in () if series.is_cancelled else series.list_attendees():
            attended[written].append(series)
    for written, meetings in attended.items():
        name, email = naming.parse_attendee(written)
        entries.append(_Entry(written, list_strings(name), list_strings(email), None, meetings))
    return entries


def find_shared_emails(reader: Reader, emails: Iterable[str]) -> set[str]:
    """Find the emails that are on the cards of different people, such as a family's or an office's."""
    if not (wanted := set(emails)):
        return set()
    cards = _list_entries(reader, reader.records(Filter(kinds=("person",), where=make_key_condition(wanted))))
    return {
        email
        for email in wanted
        if not _are_compatible({naming.parse_name(card.names) for card in cards if email in card.emails})
    }


def _group_entries(entries: list[_Entry]) -> list[Identity]:
    """Group the entries into people, with union-find."""
    parents = list(range(len(entries)))
    names = [naming.parse_name(entry.names) for entry in entries]
    # The names on the cards of each root's group. A chain of links must not join two incompatible names.
    on_cards = [{name} if entry.card else set() for entry, name in zip(entries, names, strict=True)]

    def find_root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    def join(numbers: Iterable[int]) -> None:
        ordered = sorted(
            numbers, key=lambda number: (not on_cards[find_root(number)], entries[number].written)
        )
        for number in ordered[1:]:
            first, other = find_root(ordered[0]), find_root(number)
            pairs = product(on_cards[first], on_cards[other])
            if first != other and all(starmap(naming.are_compatible, pairs)):
                parents[other] = first
                on_cards[first] |= on_cards[other]

    def join_by_name(numbers: list[int]) -> None:
        """Join each entry to the cards that its name fits, unless it fits the cards of several people."""
        cards = {names[number]: number for number in numbers if entries[number].card}
        if _are_compatible(cards):
            join(numbers)
            return
        fitting = {
            name: [card for card in cards if naming.are_compatible(name, card)]
            for name in {names[number] for number in numbers}
        }
        unambiguous = {name for name, fits in fitting.items() if _are_compatible(fits)}
        firsts: dict[naming.Name, int] = {}
        for number in numbers:
            same = firsts.setdefault(names[number], number)
            fits = fitting[names[number]] if names[number] in unambiguous else []
            join([number, same, *(cards[card] for card in fits if card in unambiguous)])

    certain: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for number, entry in enumerate(entries):
        for email in entry.emails:
            certain[email,].append(number)
        for key in set(map(naming.make_key, entry.names)):
            if naming.is_full(key):
                by_name[key].append(number)
            for identifier in _list_identifiers(entry.card, naming.is_full(key)) if entry.card else ():
                certain[key, identifier].append(number)
    for link in sorted(certain):
        join_by_name(certain[link])

    # Two cards with different emails are two people, so their shared name cannot identify other entries.
    with_email = {find_root(number) for number, entry in enumerate(entries) if entry.card and entry.emails}
    for key in sorted(by_name):
        groups = set(map(find_root, by_name[key]))
        distinct, others = groups & with_email, groups - with_email
        join([*distinct, *others] if len(distinct) == 1 else others)

    members: defaultdict[int, list[_Entry]] = defaultdict(list)
    for number, entry in enumerate(entries):
        members[find_root(number)].append(entry)
    return [Identity(same) for same in members.values()]


def _are_compatible(names: Iterable[naming.Name]) -> bool:
    return all(starmap(naming.are_compatible, combinations(names, 2)))


def _list_identifiers(card: Record, is_full_name: bool) -> list[str]:
    """List what shows two cards with one name to be one person: phones, and for a full name the company."""
    phones = map(to_digits, list_strings(card.metadata.get("phone_numbers")))
    companies = list_strings(card.metadata.get("company")) if is_full_name else []
    return [*(phone[-_PHONE_DIGITS:] for phone in phones if phone), *map(str.casefold, companies)]
