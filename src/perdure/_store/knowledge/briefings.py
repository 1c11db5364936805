"""What there is to say of one person: their details, meetings, notes and tasks."""

import heapq
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from perdure._base.records import Hit
from perdure._sources.calendars.series import EARLIEST, LATEST, Event, Series, start_of
from perdure._sources.contacts import naming
from perdure._storage.protocol import Reader
from perdure._store.knowledge import identities
from perdure._store.knowledge.identities import Identity
from perdure._store.knowledge.meetings import current
from perdure._store.knowledge.mentions import Names
from perdure._store.knowledge.results import Briefing, Person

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
