"""Where notes, memories, conversations and the titles of events name a person.

What there is to say of one person: their details, meetings, notes and tasks.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from perdure._base import words
from perdure._base.dates import written_at
from perdure._base.filters import Field, Filter, Not
from perdure._base.records import Hit, Record
from perdure._ext.answers import chats
from perdure._ext.personal import identities, naming
from perdure._ext.personal.identities import Identity
from perdure._ext.personal.meetings import EVENTS, current
from perdure._ext.personal.results import Briefing, Mention, Person
from perdure._ext.personal.series import EARLIEST, LATEST, Event, Series, start_of
from perdure._storage.protocol import Reader

_WRITINGS = Filter(kinds=("note", "memory", "session"))
_TASK = re.compile(r"\s*+(?:>\s*+)*+(?:[-*+]|\d++[.)]) (?:\[[ /]\]|TODO\b:?) *+(\S.*)")
_LINE_CHARACTERS = 300


class Names:
    """What a text may call a person: a full name, an email, or a nickname that is nobody else's name."""

    def __init__(self, reader: Reader, person: Identity) -> None:
        self._person = person
        full = [name for name in person.names if naming.is_full(naming.key(name))]
        self._phrases = {_plain(one) for one in (*full, *filter(naming.is_full, person.keys), *person.emails)}
        self._firsts = {key.split()[0] for key in person.keys}
        given = {naming.key(name).split()[0] for name in full[:1]}
        self._nicknames = [
            name
            for name in person.names
            if name not in full and naming.key(name) not in {"", *given} and self._is_unique(reader, name)
        ]
        terms = {*self._phrases, *map(_plain, self._nicknames)} - {""}
        # An email that holds the name is found by it, and its domain's words would be slow to look up.
        self._terms = sorted(
            one for one in terms if not any(f" {part} " in f" {one} " for part in terms - {one})
        )

    def _is_unique(self, reader: Reader, name: str) -> bool:
        cards = Filter(kinds=("person",), where=Field("names", "contains", (naming.key(name),)))
        return {one.id for one in reader.addresses(cards)} <= {card.id for card in self._person.cards}

    def are_in(self, text: str) -> bool:
        plain = f" {_plain(text)} "
        return any(f" {phrase} " in plain for phrase in self._phrases) or any(
            _stands_alone(name, text) for name in self._nicknames
        )

    def _hits(self, reader: Reader, selection: Filter) -> list[Hit]:
        scores = reader.keyword_scores(self._terms, selection, reader.passage_count()) if self._terms else {}
        hidden = reader.superseded_passages() if scores else set()
        return reader.hits({passage: score for passage, score in scores.items() if passage not in hidden})

    def passages(self, reader: Reader) -> list[Hit]:
        """Newest first. The index matches by stem, so each is read again."""
        named = [
            hit
            for hit in self._hits(reader, _WRITINGS)
            if not chats.is_chat(hit.id) and self.are_in(f"{_above(hit)}\n{hit.text}")
        ]
        return sorted(named, key=lambda hit: (-written_at(hit).timestamp(), hit.id, hit.lines))

    def events(self, reader: Reader) -> list[Record]:
        """Events such as "Lunch with Ana Silva", to which nobody was invited."""
        uninvited = Not(
            identities.known_as([*self._person.emails, *filter(naming.is_full, self._person.keys), ""])
        )
        hits = self._hits(reader, EVENTS._replace(where=uninvited))
        named = {(hit.collection, hit.id) for hit in hits if self.are_in(hit.title or "")}
        return [reader.get(collection, [id])[id] for collection, id in sorted(named)]

    def line_in(self, hit: Hit) -> Mention:
        lines = [line for line in _lines(hit) if line[1].strip(" #-\t")]
        prose = [line for line in lines if not line[1].startswith("#")]
        number, text = next(
            (line for line in prose if self.are_in(line[1])), (prose or lines or [(1, "")])[0]
        )
        return _mention(hit, number, text)

    def tasks_in(self, hit: Hit) -> Iterator[Mention]:
        """The passage has said who is meant, so here a first name is enough."""
        for number, line in _lines(hit):
            if task := _TASK.match(line):
                capitalised = re.findall(r"\b[^\W\d_a-z][\w-]*+", task[1])
                by_first = any(
                    naming.key(one) in self._firsts and _stands_alone(one, task[1]) for one in capitalised
                )
                if by_first or self.are_in(task[1]) or self.are_in(_above(hit)):
                    yield _mention(hit, number, task[1])


def _plain(text: str) -> str:
    return " ".join(words.split(words.indexed(text)))


def _stands_alone(name: str, text: str) -> bool:
    """Whether the name is there as it is spelled, and not as the start of somebody else's."""
    if not name.isascii() and len(words.spans(name)) == len(name):  # A script without spaces.
        return name in text
    return any(
        not match[1].isupper() for match in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)(?= ?(.?))", text)
    )


def _above(hit: Hit) -> str:
    return words.context(hit.title, hit.heading)


def _lines(hit: Hit) -> Iterator[tuple[int, str]]:
    return enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1)


def _mention(hit: Hit, line: int, text: str) -> Mention:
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


_MEETINGS = 5
_NOTES = 10
_TASKS = 50
# How many occurrences of a series are looked through for those that a person is invited to.
_OCCURRENCES = 50


def of(reader: Reader, person: Identity, moment: datetime) -> Briefing:
    names = Names(reader, person)
    invited = {series.record.id for series in person.series}
    named = current(reader, names.events(reader))
    meetings = person.series + [one for one in named if not one.is_cancelled and one.record.id not in invited]
    last = last_meetings(person, meetings, moment, _MEETINGS)
    passages = names.passages(reader)
    notes: dict[tuple[str, str], Hit] = {}
    for hit in passages:
        notes.setdefault((hit.collection, hit.id), hit)
    records = [*person.cards, *(series.record for series in meetings)]

    def listed(name: str) -> list[str]:
        return list(
            dict.fromkeys(one for card in person.cards for one in identities.strings(card.metadata.get(name)))
        )

    about = Person(
        name=person.name,
        emails=person.emails,
        aliases=[name for name in person.names if naming.key(name) != naming.key(person.name)],
        phones=listed("phone_numbers"),
        company=next(iter(listed("company")), None),
        position=next(iter(listed("position")), None),
        birthday=next(iter(listed("birthday")), None),
        urls=listed("urls") + listed("linkedin_url"),
        tags=list(dict.fromkeys(tag for card in person.cards for tag in card.tags)),
        cards=[card.id for card in person.cards],
        sources=list(dict.fromkeys(record.source for record in records if record.source)),
        meeting_count=len(meetings),
        mention_count=len(notes),
        last_seen=last[0].start if last else None,
    )
    return Briefing(
        person=about,
        last_meetings=last,
        next_meetings=_next_meetings(person, meetings, moment),
        notes=[names.line_in(hit) for hit in islice(notes.values(), _NOTES)],
        tasks=list(islice((task for hit in passages for task in names.tasks_in(hit)), _TASKS)),
    )


def _attended(person: Identity, series: Series, events: Iterable[Event]) -> Iterable[Event]:
    """One occurrence may have other guests than the rest of its series."""
    if person.attendees.isdisjoint(series.attendees()):
        return events
    return (event for event in events if not person.attendees.isdisjoint(event.attendees))


def last_meetings(person: Identity, meetings: list[Series], moment: datetime, count: int) -> list[Event]:
    """Single events come first. They are cheap, and limit how far back a rule has to be expanded."""
    found: list[Event] = []
    floor, floor_seconds = EARLIEST, EARLIEST.timestamp()
    for series in sorted(meetings, key=lambda one: (one.has_rules, -one.end_seconds)):
        if series.end_seconds < floor_seconds:
            continue
        events = series.before(moment, _OCCURRENCES if series.has_other_guests else count, floor)
        found = heapq.nlargest(count, [*found, *_attended(person, series, events)], key=start_of)
        if len(found) == count:
            floor, floor_seconds = found[-1].start, found[-1].start.timestamp()
    return found


def _next_meetings(person: Identity, meetings: list[Series], moment: datetime) -> list[Event]:
    coming = [
        _attended(person, series, islice(series.between(moment, LATEST), _OCCURRENCES))
        for series in meetings
        if series.end_seconds >= moment.timestamp()
    ]
    return list(islice(heapq.merge(*coming, key=start_of), _MEETINGS))
