import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import icalendar
import pytest
import recurring_ical_events

import perdure
from perdure._ext.personal import agenda
from perdure._ext.personal.series import to_local
from tests.support.life import block, calendar, card, day, event, guest, index, local_zone

EXPORTS = Path(__file__).parents[4] / "shared" / "data" / "life"
BERLIN = "TZID=Europe/Berlin:"


@pytest.fixture(autouse=True)
def in_new_york():
    with local_zone("America/New_York"):
        yield


def list_events(store, since="2026", until="2027"):
    return [
        f"{one.start.astimezone(UTC):%m-%d %H:%M} {one.title}" for one in store.agenda(since, until).events
    ]


def assert_agrees_with_the_library(store, text, since, until):
    since, until = to_local(since), to_local(until)
    theirs = recurring_ical_events.of(icalendar.Calendar.from_ical(text)).between(since, until)
    expected = [(to_local(one.start), str(one["SUMMARY"])) for one in theirs]
    found = [(one.start, one.title) for one in store.agenda(since, until).events]
    assert sorted(found) == sorted(one for one in expected if since <= one[0] < until)
    return len(found)


def test_real_exports_give_the_occurrences_that_another_library_finds(store, notes):
    if not EXPORTS.exists():
        pytest.skip("the shared exports are not here")
    for path in EXPORTS.glob("*.ics"):
        assert not index(store, notes, {"a.ics": path.read_bytes()}).warnings
        assert assert_agrees_with_the_library(store, path.read_bytes(), date(2010, 1, 1), date(2027, 1, 1))


def test_starting_at_the_window_finds_what_starting_at_the_beginning_does(store, notes):
    rules = """DAILY DAILY;BYDAY=MO,FR WEEKLY WEEKLY;BYDAY=SU,TU;WKST=SU WEEKLY;BYDAY=SU,TU MONTHLY
        WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2 MONTHLY;BYDAY=-1FR MONTHLY;BYMONTHDAY=-1,15 YEARLY
        MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1 YEARLY;BYMONTH=3,11 YEARLY;BYWEEKNO=1,20;BYDAY=MO
        YEARLY;BYYEARDAY=100 YEARLY;BYMONTH=11;BYDAY=4TH DAILY;BYHOUR=8,20""".split()  # noqa: SIM905
    chance, events = random.Random(7), []
    for number, rule in enumerate(rules * 5):
        first = f"{date(2023, 1, 1) + timedelta(chance.randrange(800)):%Y%m%d}"
        starts = [f"{BERLIN}{first}T093000", f"TZID=Pacific/Auckland:{first}T230000", f"{first}T120000Z"]
        starts += [] if "HOUR" in rule else [f"VALUE=DATE:{first}"]
        end = chance.choice(["", f";COUNT={chance.randrange(1, 150)}", ";UNTIL=20260315T110000Z"])
        repeat = f"RRULE:FREQ={rule};INTERVAL={chance.randint(1, 3)}{end}"
        events.append(event(f"e{number}", chance.choice(starts), repeat))
    text = calendar(*events)
    assert not index(store, notes, {"a.ics": text}).warnings
    for _ in range(12):
        since = date(2023, 1, 1) + timedelta(chance.randrange(2000))
        assert assert_agrees_with_the_library(store, text, since, since + timedelta(chance.randint(20, 200)))


def test_a_series_keeps_its_clock_time_and_its_exceptions_without_its_file(store, notes):
    def make_change(was, title, start, *lines):
        return event(title, BERLIN + start, was, *lines, uid="Sync")

    text = calendar(
        make_change("RECURRENCE-ID:20260330T070000Z", "Moved", "20260301T120000"),
        event(
            "Sync",
            f"{BERLIN}20260316T090000",
            "RRULE:FREQ=WEEKLY;UNTIL=20260504",
            "EXDATE:20260406T070000Z",
            f"RDATE;{BERLIN}20260401T090000",
        ),
        make_change(f"RECURRENCE-ID;{BERLIN}20260413T090000", "Sync", "20260413T090000", "STATUS:CANCELLED"),
        make_change(f"RECURRENCE-ID;RANGE=THISANDFUTURE;{BERLIN}20260427T090000", "Later", "20260428T100000"),
        event("Off", "20260320T100000Z", "STATUS:CANCELLED"),
    )
    index(store, notes, {"a.ics": text})
    (notes / "a.ics").unlink()
    assert list_events(store) == [
        "03-01 11:00 Moved",
        "03-16 08:00 Sync",
        "03-23 08:00 Sync",
        "04-01 07:00 Sync",
        "04-20 07:00 Sync",
        "04-28 08:00 Later",
        "05-05 08:00 Later",
    ]
    assert list_events(store, "2026-05-05", "2026-05-06") == ["05-05 08:00 Later"]
    assert list_events(store, "2026-03-01", "2026-03-02") == ["03-01 11:00 Moved"]


def test_whole_days_and_floating_times_follow_the_reader_to_another_zone(store, notes):
    text = calendar(
        event("Trip", "VALUE=DATE:20260307", "DTEND;VALUE=DATE:20260310"),
        event("Pill", "20260307T080000", "DURATION:PT15M"),
    )
    index(store, notes, {"a.ics": text})
    with local_zone("Pacific/Auckland"):
        found = store.agenda("2026-03-07", "2026-03-08").events
        assert not store.agenda("2026-03-06", "2026-03-07").events
    assert [(one.start.isoformat(), one.end.isoformat(), one.all_day) for one in found] == [
        ("2026-03-07T00:00:00+13:00", "2026-03-10T00:00:00+13:00", True),
        ("2026-03-07T08:00:00+13:00", "2026-03-07T08:15:00+13:00", False),
    ]


def test_a_zone_is_known_by_its_windows_name_or_its_definition(store, notes):
    standard = block("STANDARD", "DTSTART:16010101T000000", "TZOFFSETFROM:+0530", "TZOFFSETTO:+0530")
    text = calendar(
        event("Windows", 'TZID="W. Europe Standard Time":20260701T120000'),
        event("Own", 'TZID="(UTC+05:30) Mine":20260702T120000', "RRULE:FREQ=DAILY;COUNT=2"),
        event("Lost", "TZID=Atlantis:20260704T120000"),
        block("VTIMEZONE", "TZID:(UTC+05:30) Mine", standard),
    )
    [warning] = index(store, notes, {"a.ics": text}).warnings
    assert "'Atlantis' is unknown" in warning
    assert list_events(store) == [
        "07-01 10:00 Windows",
        "07-02 06:30 Own",
        "07-03 06:30 Own",
        "07-04 16:00 Lost",
    ]


def test_a_broken_event_is_skipped_with_its_reason_and_the_rest_is_read(store, notes):
    text = calendar(
        event("Bad date", "20261345T100000Z"),
        event("Bad rule", "20260101T100000Z", "RRULE:FREQ=DAILY;INTERVAL=0"),
        event("Torn", "20260101T100000Z").removesuffix("END:VEVENT"),
        block("VEVENT", "SUMMARY:Timeless"),
        event("Fine", "20260101T100000Z", "a line without a colon", block("VALARM", "SUMMARY:Alarm")),
    )
    warnings = "\n".join(index(store, notes, {"a.ics": text}).warnings)
    assert list_events(store) == ["01-01 10:00 Fine"]
    assert "'Bad date' at line 3 was skipped: '20261345T100000Z' is not a date" in warnings
    assert "it is not NAME:value" in warnings
    assert all(reason in warnings for reason in ("INTERVAL=0' is not valid", "no END:VEVENT", "no start"))


def test_an_endless_or_impossible_rule_is_expanded_only_for_the_requested_range(store, notes):
    text = calendar(
        event("Tick", "19700101T000000Z", "RRULE:FREQ=SECONDLY"),
        event("Counted", "19700101T000000Z", "RRULE:FREQ=SECONDLY;COUNT=1767225602"),
        event("Never", "19700101T000000Z", "RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30"),
    )
    index(store, notes, {"a.ics": text})
    titles = [one.title for one in store.agenda("2026-01-01T00:00:00Z", "2026-01-01T00:00:05Z").events]
    assert (titles.count("Tick"), titles.count("Counted"), len(titles)) == (5, 2, 7)
    forever = store.agenda("2030", "9999")
    assert len(forever.events) == agenda.MAX_OCCURRENCES_PER_SERIES and "'Tick'" in forever.notices[0]


def test_the_newest_copy_of_a_meeting_is_used_until_it_is_deleted(store, notes):
    old, new = event("Talk", "20260101T100000Z"), event("Talk", "20260601T100000Z", "SEQUENCE:1")
    index(store, notes, {"old.ics": calendar(old), "new.ics": calendar(new), "same.ics": calendar(old)})
    assert (list_events(store), list_events(store, until="2026-02")) == (["06-01 10:00 Talk"], [])
    (notes / "new.ics").unlink()
    (notes / "same.ics").unlink()
    (notes / "old.ics").rename(notes / "renamed.ics")
    index(store, notes, {})
    assert list_events(store) == ["01-01 10:00 Talk"]


def test_an_invitation_to_one_occurrence_changes_only_that_one(store, notes):
    series = event("Gym", f"{BERLIN}20260101T100000", "RRULE:FREQ=DAILY;COUNT=2")
    one = event("Gym", "20260102T090000Z", "RECURRENCE-ID:20260102T090000Z", "SEQUENCE:1")
    index(store, notes, {"all.ics": calendar(series), "one.ics": calendar("METHOD:CANCEL", one)})
    assert list_events(store) == ["01-01 09:00 Gym"]


def test_a_new_export_keeps_ids_and_drops_what_was_deleted(store, notes):
    def export(stamp, *titles):
        return {"a.ics": calendar(*(event(one, "20260101T100000Z", f"DTSTAMP:{stamp}") for one in titles))}

    index(store, notes, export("20260101T000000Z", "A", "B"))
    before = store.records()
    assert index(store, notes, export("20260202T000000Z", "B", "A")).unchanged == 1
    index(store, notes, export("20260303T000000Z", "B"))
    assert store.records() == before[1:]


def test_events_are_found_by_words_attendee_and_date(store, notes):
    picture = "ATTACH:" + "\r\n ".join(["A" * 74] * 60_000)  # Past the limit for other text files.
    text = calendar(
        event("Budget reviews", "20260101T100000Z", "RRULE:FREQ=MONTHLY", guest("Núñez, Ana", "a@x.org")),
        event("Dentist", "20250101T100000Z", "DESCRIPTION:<b>Bring</b> the x-ray\\, please", picture),
    )
    index(store, notes, {"a.ics": text, "a.vcf": card("Anita Vega", "EMAIL:a@x.org")})

    def find(**filters):
        return {one.title for one in store.agenda("2025", "2027", **filters).events}

    assert (
        find(query="review budget")
        == find(attendee="ana nunez")
        == find(attendee="vega")
        == {"Budget reviews"}
    )
    assert find(query="budget dentist") == find(attendee="bo@") == find(calendar="b") == set()
    assert store.agenda("2025").events[0].description == "Bring the x-ray, please"
    assert [hit.title for hit in store.search("nunez dentist", mode="keyword", since="2030")] == [
        "Budget reviews"
    ]


def test_the_command_lists_the_coming_week(cli, store, notes):
    assert "no events" in cli("agenda").err
    text = calendar(*(event(f"Day {n} \x1b[2J", f"{day(n)}T120000", "LOCATION:Home") for n in (-1, 0, 6, 7)))
    index(store, notes, {"a.ics": text})
    events = cli.json("agenda")["events"]
    assert [one["title"][:5] for one in events] == ["Day 0", "Day 6"]
    assert datetime.fromisoformat(events[0]["end"]).tzinfo and store.get(events[0]["id"])
    assert "12:00        Day 0 \\x1b[2J  Home" in cli("agenda").out
    with pytest.raises(perdure.InvalidInput, match="end before"):
        store.agenda("2027", "2026")


def test_without_a_first_date_the_events_in_progress_are_listed_too(store, notes):
    def days(title, first, last, *lines):
        return event(title, f"VALUE=DATE:{day(first)}", f"DTEND;VALUE=DATE:{day(last)}", *lines)

    text = calendar(
        days("Sabbatical", -200, 100),
        days("Season", -465, -265, "RRULE:FREQ=YEARLY;UNTIL=21000101"),
        days("Over", -3, 0),
        days("On call", -30, -27, "RRULE:FREQ=WEEKLY"),
        days("Fair", -370, -369, "RRULE:FREQ=DAILY;INTERVAL=365"),
        days("Fair", -5, 2, f"RECURRENCE-ID;VALUE=DATE:{day(-5)}"),
    )
    index(store, notes, {"a.ics": text})
    found = [(one.title, f"{one.start:%Y%m%d}") for one in store.agenda().events]
    assert found.pop(1)[0] == "Season"
    assert found == [("Sabbatical", day(-200)), ("Fair", day(-5)), ("On call", day(-2)), ("On call", day(5))]
    assert [one.title for one in store.agenda("today").events] == ["On call"]
    assert store.ask("am I on sabbatical tomorrow?").sources[0].lines is None
