import time
from datetime import UTC, date, datetime, timedelta

import pytest

from perdure import InvalidInput
from perdure._base.times import parse_time


@pytest.fixture(autouse=True)
def two_hours_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "when",
    [
        *("2026-03-01", "2026/3/1", "2026.03.01", "20260301", "2026-03", " 2026-03-01 00:00 "),
        *("1 March 2026", "mar 1, 2026", "March 2026", "2026-02-28t22:00:00z", "2026-02-28 22:00 UTC"),
        *("2026-02-28T17:00-05:00", "Sat, 28 Feb 2026 22:00:00 GMT", "1772316000", "1772316000000"),
        *(date(2026, 3, 1), datetime(2026, 3, 1), 1772316000, 1772316000000.0),
    ],
)
def test_spellings_of_one_local_midnight(when):
    assert parse_time(when) == datetime(2026, 2, 28, 22, tzinfo=UTC)


def test_a_string_of_milliseconds_is_not_read_as_the_year_1712():
    assert parse_time("1712011201230").year == 2024


@pytest.mark.parametrize("when", ["31/12/2025", "12/31/2025", "31.12.2025 00:00"])
def test_day_and_month_may_come_in_either_order_if_only_one_is_possible(when):
    assert parse_time(when) == parse_time("2025-12-31")


def test_relative_dates_count_back_from_now():
    before = datetime.now(UTC)
    week_ago, yesterday = parse_time("7d"), parse_time("Yesterday")
    assert before <= week_ago + timedelta(7) <= datetime.now(UTC)
    assert yesterday.astimezone().hour == 0 and timedelta(hours=23) < before - yesterday < timedelta(2)


@pytest.mark.parametrize(
    "when", ["01/02/2024", "2026-02-30", "", "soon", "9" * 30 + "d", float("nan"), 1e30, True, None, [2026]]
)
def test_an_ambiguous_or_impossible_date_is_refused(when):
    with pytest.raises(InvalidInput, match="Write it like"):
        parse_time(when)


def test_a_phrase_that_a_query_understands_gives_the_start_of_its_period():
    today = date.today()
    assert parse_time("last week") == parse_time(today - timedelta(7 + today.weekday()))
    assert parse_time("this month") == parse_time(today.replace(day=1))
    assert parse_time("Q4 2025") == parse_time("2025-10-01")
    with pytest.raises(InvalidInput):
        parse_time("rent last week")


def test_the_since_option_takes_a_phrase(cli):
    cli("remember", "bee honey")
    assert cli.json("search", "honey", "--since", "last week")["hits"]
    assert not cli.json("search", "honey", "--since", "next week")["hits"]
