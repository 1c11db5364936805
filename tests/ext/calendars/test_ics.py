from perdure._ext.personal import ics
from tests.support.life import calendar, event


def about(*lines):
    """An event that starts half an hour before Berlin's clocks go forward."""
    text = calendar(event("Night", "TZID=Europe/Berlin:20260329T013000", *lines))
    return ics.read("/a.ics", text.encode()).records[0].metadata


def test_a_durations_hours_are_elapsed_time_and_its_days_follow_the_clock():
    assert about("DURATION:PT2H")["end"] == "2026-03-29T04:30:00+02:00"
    assert about("DURATION:P1D")["end"] == "2026-03-30T01:30:00+02:00"


def test_a_parameters_carets_are_escapes():
    attendee = "ATTENDEE;CN=Ann ^'A^^L^'^nLee:mailto:ann@x.org"
    assert about(attendee)["attendees"] == ['Ann "A^L" Lee <ann@x.org>']
