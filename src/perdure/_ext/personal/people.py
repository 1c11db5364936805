"""Finds people in address books and calendars, and collects their meetings, notes, mail and tasks."""

import heapq
import re
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from perdure._base import limits, words
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.filters import Field, Filter, Not
from perdure._base.records import Hit, Record
from perdure._base.times import now, written_at
from perdure._base.validation import abbreviate, validate_count, validate_text
from perdure._core import muting
from perdure._core.agent_view import redact_hits
from perdure._ext.personal import identities, naming
from perdure._ext.personal.identities import Identity
from perdure._ext.personal.results import CHAT_ID_PREFIX, Briefing, Mention, Person
from perdure._ext.personal.series import (
    EARLIEST,
    EVENTS,
    LATEST,
    ZONE_MARGIN,
    Event,
    Series,
    get_start,
    load_series,
)
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage

_MAX_CHOICES = 8

_Directory = tuple[object, list[Identity]]  # A version, and all the people in that version.
# An agent's view has its own directory, in which secrets are masked.
_directories: "weakref.WeakKeyDictionary[Storage, _Directory]" = weakref.WeakKeyDictionary()


def find(storage: Storage, query: str = "", limit: int = 50) -> list[Person]:
    """Find people by a part of a name, alias, email or phone. Exact names come first, then the last met."""
    validate_text(query, "The query", limits.QUERY_CHARACTERS)
    limit = validate_count(limit, "The limit", limits.HITS)
    key, address, moment = naming.make_key(query), query.strip().lower(), now()
    digits = "" if any(map(str.isalpha, query)) else identities.to_digits(query)
    with storage.read() as reader:
        matching = [
            person
            for person in _load_directory(storage, reader)
            if not address
            or any(address in email for email in person.emails)
            or (key and any(all(word in one for word in key.split()) for one in person.keys))
            or (digits and person.has_phone(digits))
        ]
        first = islice(_sort_lazily(matching, key, moment), limit)
        return [_make_briefing(storage, reader, one, moment).person for one in first]


def _sort_lazily(people: list[Identity], key: str, moment: datetime) -> Iterator[Identity]:
    """Sort lazily by last meeting, using the end of a person's latest series as an upper bound."""

    def make_sort_key(number: int, seconds: float, is_exact: bool) -> tuple[bool, float, bool, str, int]:
        return key not in people[number].keys, -seconds, is_exact, people[number].name, number

    never, slack = float("-inf"), ZONE_MARGIN.total_seconds()
    ends = (max((one.end_seconds for one in person.series), default=never) for person in people)
    queue = sorted(make_sort_key(number, end + slack, False) for number, end in enumerate(ends))
    while queue:
        _, _, is_exact, _, number = heapq.heappop(queue)
        if is_exact:
            yield people[number]
        else:
            last = _find_last_meetings(people[number], people[number].series, moment, 1)
            heapq.heappush(queue, make_sort_key(number, last[0].start.timestamp() if last else never, True))


def brief(storage: Storage, name: str) -> Briefing:
    """`name` is a name, an alias, an email or an id. If it fits several people, InvalidInput lists them."""
    if not validate_text(name, "The name", limits.NAME_CHARACTERS).strip():
        raise InvalidInput("The name is empty. Give a person's name or email.")
    emails = naming.find_emails(name)
    key = "" if emails else naming.make_key(name)
    with storage.read() as reader:
        halves.limit_words(reader, name)
        matches = []
        if "#" in name or ":" in name:
            matches = [one for one in _load_directory(storage, reader) if one.id == name][:1]
        if not matches and (emails or naming.is_full(key)):
            matches = _match_exactly(
                _get_cached_directory(storage, reader) or identities.load_matching(reader, key, emails),
                key,
                emails,
            )
        if not matches:
            directory = _load_directory(storage, reader)
            matches = [one for one in directory if one.id == name][:1] or (
                _match_exactly(directory, key, emails) if emails else _match_partly(directory, key)
            )
        own_name = naming.make_key(naming.parse_attendee(name).name) if emails else ""
        matches = [one for one in matches if one.id == name or own_name in one.keys] or matches
        if len(matches) > 1:
            raise InvalidInput(_describe_ambiguity(name, matches))
        briefing = _make_briefing(
            storage, reader, matches[0] if matches else identities.make_unknown(name, emails), now()
        )
    if not matches and not briefing.has_history:
        advice = " ".join(briefing.notices) or "Check the spelling, or index an address book."
        raise NotFound(f"No card, event or note names {abbreviate(name)}. {advice}")
    return briefing


def _load_directory(storage: Storage, reader: Reader) -> list[Identity]:
    if (people := _get_cached_directory(storage, reader)) is None:
        people = identities.load_all(reader)
        _directories[storage] = identities.read_version(reader), people
    return people


def _get_cached_directory(storage: Storage, reader: Reader) -> list[Identity] | None:
    cached = _directories.get(storage)
    return cached[1] if cached and cached[0] == identities.read_version(reader) else None


def _match_exactly(people: Iterable[Identity], key: str, emails: list[str]) -> list[Identity]:
    return [one for one in people if key in one.keys or any(email in one.emails for email in emails)]


def _match_partly(people: list[Identity], key: str) -> list[Identity]:
    """Find the people with all these words in a name, or else with names that start with them."""
    if not (terms := key.split()):
        return []
    if whole := [one for one in people if any(set(terms) <= set(name.split()) for name in one.keys)]:
        return [one for one in whole if one.cards and naming.make_key(one.name) == key] or whole
    return [
        one
        for one in people
        if any(all(f" {word}" in f" {name}" for word in terms) for name in (*one.keys, *one.emails))
    ]


def _describe_ambiguity(name: str, people: list[Identity]) -> str:
    labels = [str(naming.Attendee(next(iter(one.names), ""), next(iter(one.emails), ""))) for one in people]
    counts = Counter(labels)
    labels = [
        label if counts[label] == 1 and one.emails else f"{label} ({one.id})"
        for label, one in zip(labels, people, strict=True)
    ]
    more = f", and {len(labels) - _MAX_CHOICES:,} more" if len(labels) > _MAX_CHOICES else ""
    listing = ", ".join(sorted(labels)[:_MAX_CHOICES])
    return f"{abbreviate(name)} could be {listing}{more}. Give the full name, the email or the id."


_TEXT_RECORDS = Filter(kinds=("note", "memory", "session", "mail"))
_TASK = re.compile(
    r"\s*+(?:>\s*+)*+(?:[-+]|\*++|\d++[.)]) "
    r"(?:\[[ /]\]|(?:TODO|LATER|NOW|DOING|NEXT|WAIT(?:ING)?|STARTED|IN-PROGRESS)\b:?) *+(\S.*)"
)
_MAIL_HEADER = re.compile("(?:From|To|Cc|Bcc|Subject): ")
_LINE_CHARACTERS = 300


class _MentionFinder:
    """Finds mentions of a person: a full name, an email, or a nickname that nobody else has."""

    def __init__(self, reader: Reader, person: Identity) -> None:
        self._person = person
        full = [name for name in person.names if naming.is_full(naming.make_key(name))]
        self._phrases = {
            _normalize(one) for one in (*full, *filter(naming.is_full, person.keys), *person.emails)
        }
        self._first_names = {key.split()[0] for key in person.keys}
        given = {naming.make_key(name).split()[0] for name in full[:1]}
        self._nicknames = [
            name
            for name in person.names
            if name not in full
            and naming.make_key(name) not in {"", *given}
            and self._is_unique(reader, name)
        ]
        terms = {*self._phrases, *map(_normalize, self._nicknames)} - {""}
        # Skip an email that contains the name: the name finds it, and its domain is slow to look up.
        self._terms = sorted(
            one for one in terms if not any(f" {part} " in f" {one} " for part in terms - {one})
        )

    def _is_unique(self, reader: Reader, name: str) -> bool:
        cards = Filter(kinds=("person",), where=Field("names", "contains", (naming.make_key(name),)))
        return {one.id for one in reader.record_keys(cards)} <= {card.id for card in self._person.cards}

    def is_named_in(self, text: str) -> bool:
        plain = f" {_normalize(text)} "
        return any(f" {phrase} " in plain for phrase in self._phrases) or any(
            _has_whole_name(name, text) for name in self._nicknames
        )

    def _search(self, reader: Reader, selection: Filter) -> list[Hit]:
        scores = reader.keyword_scores(self._terms, selection, reader.passage_count()) if self._terms else {}
        hidden = reader.superseded_passages() if scores else set()
        hits = reader.hits({passage: score for passage, score in scores.items() if passage not in hidden})
        return muting.keep_allowed(reader, hits) if hits else []

    def find_passages(self, reader: Reader) -> list[Hit]:
        """Return the passages that mention the person, newest first. The index matches stems, so recheck."""
        named = [
            hit
            for hit in self._search(reader, _TEXT_RECORDS)
            if not hit.id.startswith(CHAT_ID_PREFIX) and self.is_named_in(f"{_get_context(hit)}\n{hit.text}")
        ]
        return sorted(named, key=lambda hit: (-written_at(hit).timestamp(), hit.id, hit.lines))

    def find_events(self, reader: Reader) -> list[Record]:
        """Find events such as "Lunch with Ana Silva", which name the person but do not invite them."""
        uninvited = Not(
            identities.make_key_condition(
                [*self._person.emails, *filter(naming.is_full, self._person.keys), ""]
            )
        )
        hits = self._search(reader, EVENTS._replace(where=uninvited))
        named = {(hit.collection, hit.id) for hit in hits if self.is_named_in(hit.title or "")}
        return [reader.get(collection, [id])[id] for collection, id in sorted(named)]

    def make_mention(self, hit: Hit) -> Mention:
        lines = [line for line in _number_lines(hit) if line[1].strip(" #-\t")]
        prose = [line for line in lines if not line[1].startswith("#")]
        number, text = next(
            (line for line in prose if self.is_named_in(line[1])), (prose or lines or [(1, "")])[0]
        )
        return _make_mention(hit, number, text)

    def describe_mail(self, reader: Reader, hit: Hit) -> Mention:
        """Give a message's sender and subject, and the start of its text."""
        lines = (reader.get(hit.collection, [hit.id])[hit.id].text or "")[:10_000].split("\n")
        own = [
            (number, line)
            for number, line in enumerate(lines, 1)
            if line.strip() and not _MAIL_HEADER.match(line)
        ]
        opening = " ".join(" ".join(line for _, line in own).split())
        parts = (str(hit.metadata.get("from", "")), hit.title, opening)
        return _make_mention(hit, own[0][0] if own else 1, " | ".join(filter(None, parts)))

    def find_tasks(self, hit: Hit) -> Iterator[Mention]:
        """The passage already identifies the person, so a first name is enough here."""
        for number, line in _number_lines(hit):
            if task := _TASK.match(line):
                capitalised = re.findall(r"\b[^\W\d_a-z][\w-]*+", task[1])
                by_first = any(
                    naming.make_key(one) in self._first_names and _has_whole_name(one, task[1])
                    for one in capitalised
                )
                if by_first or self.is_named_in(task[1]) or self.is_named_in(_get_context(hit)):
                    yield _make_mention(hit, number, task[1])


def _normalize(text: str) -> str:
    return " ".join(words.split(words.prepare_for_index(text)))


def _has_whole_name(name: str, text: str) -> bool:
    """Whether the text has the name with this exact spelling, and not as the start of another name."""
    if not name.isascii() and len(words.find_spans(name)) == len(name):  # A script without spaces.
        return name in text
    return any(
        not match[1].isupper() for match in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)(?= ?(.?))", text)
    )


def _get_context(hit: Hit) -> str:
    return words.format_context(hit.title, hit.heading)


def _number_lines(hit: Hit) -> Iterator[tuple[int, str]]:
    return enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1)


def _make_mention(hit: Hit, line: int, text: str) -> Mention:
    text = text.strip()
    text = text if len(text) <= _LINE_CHARACTERS else f"{text[: _LINE_CHARACTERS - 1]}…"
    return Mention(
        id=hit.id,
        collection=hit.collection,
        kind=hit.kind,
        title=hit.title,
        text=text,
        date=written_at(hit),
        source=hit.source,
        line=line,
    )


_MAX_MEETINGS = 5
_MAX_NOTES = 10
_MAX_TASKS = 50
# How many occurrences of a series are checked for the ones that a person is invited to.
_MAX_OCCURRENCES = 50


def _make_briefing(storage: Storage, reader: Reader, person: Identity, moment: datetime) -> Briefing:
    mentions = _MentionFinder(reader, person)
    invited = {series.record.id for series in person.series}
    named = load_series(reader, mentions.find_events(reader))
    meetings = person.series + [one for one in named if not one.is_cancelled and one.record.id not in invited]
    last = _find_last_meetings(person, meetings, moment, _MAX_MEETINGS)
    passages = mentions.find_passages(reader)
    notes: dict[tuple[str, str], Hit] = {}
    mail: dict[str, Hit] = {}
    for hit in passages:
        if hit.kind == "mail":  # One message may be in several mailboxes.
            mail.setdefault(str(hit.metadata.get("message_id") or hit.id), hit)
        else:
            notes.setdefault((hit.collection, hit.id), hit)
    with_tasks = (hit for hit in passages if hit.kind != "mail" and any(mentions.find_tasks(hit)))

    def select(hits: Iterable[Hit], limit: int) -> list[Hit]:
        """An agent's view does not mask passages by itself."""
        if first := list(islice(hits, limit)):
            redact_hits(storage, first)
        return first

    tasks = (task for hit in select(with_tasks, _MAX_TASKS) for task in mentions.find_tasks(hit))
    records = [*person.cards, *(series.record for series in meetings)]

    def collect(name: str) -> list[str]:
        return list(
            dict.fromkeys(
                one for card in person.cards for one in identities.list_strings(card.metadata.get(name))
            )
        )

    texts = [(card.text or "").partition("\n\n") for card in person.cards]
    addresses = (line for facts, _, _ in texts for line in re.findall("(?m)^Address: (.*)", facts))
    about = Person(
        id=person.id,
        name=person.name,
        emails=person.emails,
        aliases=[name for name in person.names if naming.make_key(name) != naming.make_key(person.name)],
        phones=collect("phone_numbers"),
        phone_labels=dict(pair for card in person.cards for pair in _list_phone_labels(card)),
        addresses=list(dict.fromkeys(one for line in addresses for one in line.split("; "))),
        notes=list(dict.fromkeys(note for _, _, note in texts if note)),
        company=next(iter(collect("company")), None),
        position=next(iter(collect("position")), None),
        birthday=next(iter(collect("birthday")), None),
        urls=collect("urls") + collect("linkedin_url"),
        tags=list(dict.fromkeys(tag for card in person.cards for tag in card.tags)),
        cards=[card.id for card in person.cards],
        sources=list(dict.fromkeys(record.source for record in records if record.source)),
        meeting_count=len(meetings),
        mention_count=len(notes) + len(mail),
        last_seen=last[0].start if last else None,
    )
    return Briefing(
        person=about,
        last_meetings=last,
        next_meetings=_find_next_meetings(person, meetings, moment),
        notes=[mentions.make_mention(hit) for hit in select(notes.values(), _MAX_NOTES)],
        tasks=list(islice(tasks, _MAX_TASKS)),
        mail=[mentions.describe_mail(reader, hit) for hit in select(mail.values(), _MAX_NOTES)],
        notices=halves.describe_missing(reader),
    )


def _list_phone_labels(card: Record) -> list[tuple[str, str]]:
    numbers, labels = (card.metadata.get(name) for name in ("phone_numbers", "phone_labels"))
    if not (isinstance(numbers, list) and isinstance(labels, list)):
        return []
    return [(str(number), str(label)) for number, label in zip(numbers, labels, strict=False) if label]


def _filter_attended(person: Identity, series: Series, events: Iterable[Event]) -> Iterable[Event]:
    """Keep the events that the person attends. One occurrence may have different guests than its series."""
    if person.attendees.isdisjoint(series.list_attendees()):
        return events
    return (event for event in events if not person.attendees.isdisjoint(event.attendees))


def _find_last_meetings(
    person: Identity, meetings: list[Series], moment: datetime, count: int
) -> list[Event]:
    """Find the latest meetings. Single events go first: they are cheap, and limit how far rules expand."""
    found: list[Event] = []
    floor, floor_seconds = EARLIEST, EARLIEST.timestamp()
    for series in sorted(meetings, key=lambda one: (one.has_rules, -one.end_seconds)):
        if series.end_seconds < floor_seconds:
            continue
        events = series.list_before(moment, _MAX_OCCURRENCES if series.has_other_guests else count, floor)
        found = heapq.nlargest(count, [*found, *_filter_attended(person, series, events)], key=get_start)
        if len(found) == count:
            floor, floor_seconds = found[-1].start, found[-1].start.timestamp()
    return found


def _find_next_meetings(person: Identity, meetings: list[Series], moment: datetime) -> list[Event]:
    coming = [
        _filter_attended(person, series, islice(series.iter_between(moment, LATEST), _MAX_OCCURRENCES))
        for series in meetings
        if series.end_seconds >= moment.timestamp()
    ]
    return list(islice(heapq.merge(*coming, key=get_start), _MAX_MEETINGS))
