from datetime import date, timedelta

import pytest

from perdure._ext.answers import evidence


def day(offset):
    return date.today() + timedelta(offset)


@pytest.fixture
def trip(store, notes):
    lines = ["BEGIN:VCALENDAR", "BEGIN:VEVENT", "UID:trip", "SUMMARY:Ski trip"]
    lines += [f"DTSTART;VALUE=DATE:{day(-2):%Y%m%d}", f"DTEND;VALUE=DATE:{day(4):%Y%m%d}"]
    lines += ["ATTENDEE;CN=Dana White:mailto:jimbo@a.example", "END:VEVENT", "END:VCALENDAR"]
    (notes / "life.ics").write_text("\n".join(lines))
    store.index(notes)


def test_an_event_under_way_is_an_answer_and_says_when_it_ends(store, trip):
    answer = store.ask("am I on a ski trip tomorrow?")
    assert f"to {day(3):%A} {day(3).day}" in answer.sources[0].text and not answer.notices


@pytest.mark.parametrize(("who", "count"), [("dana", 1), ("@a.example", 1), ("ana", 0), ("bo@a.example", 0)])
def test_an_attendee_matches_from_the_start_of_a_word(store, trip, who, count):
    assert len(store.agenda(day(-3), day(0), attendee=who).events) == count


def test_a_question_that_stands_alone_takes_nothing_from_the_one_before():
    alone = "When does my passport expire and where do I renew it?"
    assert evidence.subject_of(["What did I agree with my landlord?", alone]).words == alone
