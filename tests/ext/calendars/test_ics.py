"""Reading iCalendar files, and stored events whose metadata somebody has changed."""

import copy
from dataclasses import replace
from datetime import date, timedelta

from perdure._ext.personal import ics
from tests.support.life import calendar, day, event, guest, index


def read_metadata(*lines):
    """An event that starts half an hour before Berlin's clocks go forward."""
    text = calendar(event("Night", "TZID=Europe/Berlin:20260329T013000", *lines))
    return ics.read("/a.ics", text.encode()).records[0].metadata


def test_a_durations_hours_are_elapsed_time_and_its_days_follow_the_clock():
    assert read_metadata("DURATION:PT2H")["end"] == "2026-03-29T04:30:00+02:00"
    assert read_metadata("DURATION:P1D")["end"] == "2026-03-30T01:30:00+02:00"


def test_a_parameters_carets_are_escapes():
    attendee = "ATTENDEE;CN=Ann ^'A^^L^'^nLee:mailto:ann@x.org"
    assert read_metadata(attendee)["attendees"] == ['Ann "A^L" Lee <ann@x.org>']


ODD_VALUES = [None, 7, 1e300, "soon", "0001-01-01", "2026-01-01T00:00:00+05:00", [7], {"a": 7}]


def iter_paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, one in inner:
        yield (*path, key)
        yield from iter_paths(one, (*path, key))


def alter(record, number, path, value):
    holder = metadata = copy.deepcopy(record.metadata) | {"uid": str(number)}
    for key in path[:-1]:
        holder = holder[key]
    if value is None:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return replace(record, id=str(number), source=None, origin=None, metadata=metadata)


def test_a_malformed_event_is_left_out_and_stops_neither_people_nor_the_agenda(store, notes):
    ann, start = guest("Ann Lee", "ann@x.org"), f"TZID=Europe/Berlin:{day(-9)}T100000"
    repeats = ("RRULE:FREQ=WEEKLY;COUNT=4", f"RDATE:{day(1)}T100000Z/PT1H", f"EXDATE:{day(12)}")
    moved = (f"RECURRENCE-ID;RANGE=THISANDFUTURE;TZID=Europe/Berlin:{day(-2)}T100000", "LOCATION:Hall")
    series = [
        event("Sync", start, ann, "SEQUENCE:1", "LOCATION:Attic", *repeats),
        event("Call", f"{day(-1)}T100000Z", ann, guest("Bo Ek", "bo@x.org"), *moved, uid="Sync"),
    ]
    index(store, notes, {"a.ics": calendar(*series)})
    [valid] = store.records()
    changes = [(path, value) for path in iter_paths(valid.metadata) for value in ODD_VALUES]
    store.put(alter(valid, number, *change) for number, change in enumerate(changes))

    assert "Ann Lee" in [person.name for person in store.people()]
    assert 1 < store.brief("ann@x.org").person.meeting_count < len(changes)
    agenda = store.agenda(date.today() - timedelta(10), date.today() + timedelta(20))
    assert valid.id in [one.id for one in agenda.events]
    assert any("left out" in notice for notice in agenda.notices)
