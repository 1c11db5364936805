from datetime import datetime

import pytest

from perdure._base.times import find_dates

WEDNESDAY = datetime(2026, 5, 13, 15).astimezone()


@pytest.mark.parametrize(
    ("question", "since", "until", "rest"),
    [
        ("what did I agree in March?", "2026-03-01", "2026-04-01", "what did I agree?"),
        ("what did I buy in December", "2025-12-01", "2026-01-01", "what did I buy"),
        ("what is planned in March", "2027-03-01", "2027-04-01", "what is planned"),
        ("notes from last week on rent", "2026-05-04", "2026-05-11", "notes on rent"),
        ("yesterday's standup", "2026-05-12", "2026-05-13", "standup"),
        ("calls in the past 3 days", "2026-05-10", "2026-05-14", "calls"),
        ("rent two months ago", "2026-03-01", "2026-04-01", "rent"),
        ("who did I see on Friday", "2026-05-08", "2026-05-09", "who did I see"),
        ("what's on Friday", "2026-05-15", "2026-05-16", "what's"),
        ("rent THİS week", "2026-05-11", "2026-05-18", "rent"),
        ("rent f\u0131ve days ago", "2026-05-08", "2026-05-09", "rent"),
        ("last Wednesday", "2026-05-06", "2026-05-07", ""),
        ("next weekend", "2026-05-23", "2026-05-25", ""),
        ("rent last May", "2025-05-01", "2025-06-01", "rent"),
        ("rent in March last year", "2025-03-01", "2025-04-01", "rent"),
        ("rent on March 3rd, 2024.", "2024-03-03", "2024-03-04", "rent."),
        ("rent on Tuesday the 3rd of Feb", "2026-02-03", "2026-02-04", "rent"),
        ("rent 2024-02-29", "2024-02-29", "2024-03-01", "rent"),
        ("rent on May 8,2022", "2022-05-08", "2022-05-09", "rent"),
        ("rent in the last week of May 2023", "2023-05-01", "2023-06-01", "rent"),
        ("rent last weekend before April 10, 2023", None, "2023-04-10", "rent"),
        ("rent in Q4 2025", "2025-10-01", "2026-01-01", "rent"),
        ("rent in 2024", "2024-01-01", "2025-01-01", "rent"),
        ("rent since April", "2026-04-01", None, "rent"),
        ("rent before 2020", None, "2020-01-01", "rent"),
        ("rent between November and February was", "2025-11-01", "2026-03-01", "rent was"),
        ("rent from March to May 2024", "2024-03-01", "2024-06-01", "rent"),
    ],
)
def test_a_date_becomes_a_span_and_leaves_the_question(question, since, until, rest):
    found = find_dates(question, WEDNESDAY)
    assert [one and f"{one:%Y-%m-%d}" for one in found[:2]] == [since, until]
    assert found.rest == rest


@pytest.mark.parametrize(
    "question",
    [
        "may I march there",
        "an email from April Jones",
        "a key of 2048 bits",
        "logs/2024-01-02.txt",
        "on 31 February",
        "my last day at work",
        "date.today()",
    ],
)
def test_other_words_are_not_dates(question):
    assert find_dates(question, WEDNESDAY) is None


def test_a_range_may_start_on_a_day_that_its_last_year_lacks():
    assert find_dates("rent from 29 February to 2023", datetime(2028, 5, 1).astimezone()).rest == "rent"
