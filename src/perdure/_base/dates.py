"""The dates that a question names, in English. These functions read neither a store nor a clock."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.records import Hit
from perdure._base.times import parse_time

Days = tuple[date, date]

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_STEPS = {"last": -1, "previous": -1, "this": 0, "next": 1, "coming": 1}
_NEAR_DAYS = {"yesterday": -1, "last night": -1, "tomorrow": 1}
_PIECES = {
    "month": "(?P<month>{}|sept)\\b\\.?".format("|".join(f"{one[:3]}(?:{one[3:]})?" for one in _MONTHS)),
    "day": r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b",
    "year": r"(?P<year>(?:19|20)\d\d)\b",
    "count": rf"(?P<count>\d\d?\d?|an?|few|a few|{'|'.join(_NUMBERS)})",
    "unit": "(?P<unit>day|weekend|week|month|quarter|year)",
    "step": f"(?P<step>{'|'.join(_STEPS)})",
    "weekday": f"(?P<weekday>{'|'.join(_WEEKDAYS)})",
}
_LEAD = r"(?<![\w/.-])(?:(?P<lead>in|on|during|from|for|of|since|after|before|until|between) )?(?:the )?"
# Every form holds one of these. Most questions hold none, and are spared a dozen longer patterns.
_MAY_BE_DATED = re.compile(
    r"\d|day|night|morrow|this|week|month|quarter|year|\b(?:{})".format("|".join(m[:3] for m in _MONTHS)),
    re.I,
)
_DAY_IN_NAME = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
_JOINT = re.compile(r" (?:and|to|through|until|-|–) ", re.I)
_RANGE_LEADS = ("since", "after", "before", "until", "between")
_JUST_BEFORE = re.compile(r"(?:day|night|week|weekend)s? before\b", re.I)
_FUTURE = re.compile(
    r"\b(?:will|upcoming|going to|planned|scheduled|(?:do|am|are) (?:i|we)|is|are)\b|'s\b", re.I
)
_PAST = re.compile(r"\b(?:did|was|were|had|happened|\w{3,}(?<!e)(?<!plann)(?<!schedul)ed)\b", re.I)


class Dated(NamedTuple):
    """A span of local time, inclusive and exclusive, and the question without the words that named it."""

    since: datetime | None
    until: datetime | None
    rest: str


class _Named(NamedTuple):
    days: Days
    lead: str
    start: int
    end: int


def dates_in(question: str, now: datetime) -> Dated | None:
    """A month or weekday alone is the latest one, unless the question looks ahead. Weeks start on Monday."""
    if not _MAY_BE_DATED.search(question):
        return None
    text = " ".join(question.split())
    ahead = bool(_FUTURE.search(text)) and not _PAST.search(text)
    today = now.astimezone().date()
    found = _find(text, today, ahead)
    if not found:
        return None
    first = _anchor(text, found)
    since: date | None
    until: date | None
    (since, until), end = first.days, first.end
    if first.lead in ("from", "between") and (last := _range_end(text, first, today)):
        until, end = last.days[1], last.end
        if re.search(r"\d{4}", text[first.end : end]):  # The year of "from March to May 2024" is for both.
            since = (_find(text, last.days[0], False) or [first])[0].days[0]  # It may have no 29 February.
    elif first.lead in ("since", "after"):
        since, until = since if first.lead == "since" else until, None
    elif first.lead in ("before", "until"):
        since, until = None, since if first.lead == "before" else until
    rest = " ".join(f"{text[: first.start]} {text[end:]}".split())
    return Dated(_midnight(since), _midnight(until), re.sub(r" (?=[?.,!]|$)", "", rest))


def period_in(question: str, now: datetime) -> Dated | None:
    """The time that a search should favour. "The week before 3 May" is not all that came before that day."""
    dated = dates_in(question, now)
    if dated and dated.until and not dated.since and _JUST_BEFORE.search(question):
        return dated._replace(since=dated.until - timedelta(7), until=dated.until + timedelta(1))
    return dated


def _anchor(text: str, found: list[_Named]) -> _Named:
    """The first date, unless it hangs on the next: "the last week of May" is not last week."""
    first = found[0]
    for other in found:
        has_year = re.search(r"\d{4}", text[other.start : other.end])
        hangs = other.lead == "of" or (other.lead in ("before", "after") and has_year)
        if hangs and other.start == first.end + 1 and first.lead not in _RANGE_LEADS:
            return other._replace(start=first.start)
    return first


def _range_end(text: str, first: _Named, today: date) -> _Named | None:
    """The second date of "from March to May". Without a year, it is the next one after the first."""
    if not (joint := _JOINT.match(text, first.end)):
        return None
    rest = f"in {text[joint.end() :]}"
    is_relative = re.match(r"in (?:to|yesterday|last|this|next)", rest, re.I)
    after = _find(rest, today if is_relative else first.days[0], True)
    if after and after[0].start == 0:
        return after[0]._replace(end=joint.end() + after[0].end - len("in "))
    return None


def _find(text: str, today: date, ahead: bool) -> list[_Named]:
    """Every date in the text, leftmost first, and of those that start together the longest."""
    found = []
    for pattern, read in _FORMS:
        for match in re.finditer(_LEAD + pattern.format(**_PIECES) + r"(?![\w/-]|\.\w)", text, re.I):
            parts = {name: _folded(value) for name, value in match.groupdict().items() if value}
            try:
                if days := read(parts, today, ahead):
                    found.append(_Named(days, parts.get("lead", ""), *match.span()))
            except (ValueError, OverflowError):  # Such as 31 February, which is then just words.
                continue
    return sorted(found, key=lambda one: (one.start, -one.end))


def _folded(word: str) -> str:
    """In lower case. A pattern that ignores case also takes both Turkish forms of i, and the long s."""
    return word.replace("\u0130", "I").upper().lower()


def _midnight(day: date | None) -> datetime | None:
    return datetime(day.year, day.month, day.day).astimezone() if day else None


def _period(unit: str, day: date, steps: int = 0) -> Days:
    """The day, week, month, quarter or year that lies some steps from the one that holds `day`."""
    if unit == "day":
        return day + timedelta(steps), day + timedelta(steps + 1)
    if unit in ("week", "weekend"):
        monday = day + timedelta(7 * steps - day.weekday())
        return monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(7)
    size = {"month": 1, "quarter": 3, "year": 12}[unit]
    first = ((day.year * 12 + day.month - 1) // size + steps) * size
    return date(first // 12, first % 12 + 1, 1), date((first + size) // 12, (first + size) % 12 + 1, 1)


def _count(parts: dict[str, str]) -> int:
    word = parts.get("count", "a")
    if word.isdigit():
        return int(word)
    return _NUMBERS.index(word) + 1 if word in _NUMBERS else 3 if "few" in word else 1


def _near(parts: dict[str, str], today: date, ahead: bool) -> Days:
    return _period("day", today, _NEAR_DAYS.get(parts["word"], 0))


def _relative(parts: dict[str, str], today: date, ahead: bool) -> Days | None:
    return None if parts["unit"] == "day" else _period(parts["unit"], today, _STEPS[parts["step"]])


def _recent(parts: dict[str, str], today: date, ahead: bool) -> Days:
    length = {"day": 1, "month": 31, "quarter": 92, "year": 366}.get(parts["unit"], 7) * _count(parts)
    if parts.get("way") in ("next", "coming"):
        return today, today + timedelta(length + 1)
    return today - timedelta(length), today + timedelta(1)


def _ago(parts: dict[str, str], today: date, ahead: bool) -> Days:
    return _period(parts["unit"], today, -_count(parts))


def _weekday(parts: dict[str, str], today: date, ahead: bool) -> Days:
    gap, step = _WEEKDAYS.index(parts["weekday"]) - today.weekday(), _STEPS.get(parts.get("step", ""))
    if step is None:
        gap = gap % 7 if ahead else -(-gap % 7)
    elif step:
        gap = step * (step * gap % 7 or 7)
    return _period("day", today, gap)


def _calendar(parts: dict[str, str], today: date, ahead: bool) -> Days | None:
    if parts.keys() <= {"month"} or parts.keys() <= {"year"}:
        return None  # "May", "march" and "2048" are dates only beside a word that says so.
    name = parts.get("month", "1")
    month = int(name) if name.isdigit() else [one[:3] for one in _MONTHS].index(name[:3]) + 1
    if "quarter" in parts:
        month = int(parts["quarter"]) * 3 - 2
    unit = next(one for one in ("day", "quarter", "month", "year") if one in parts)
    step = _STEPS.get(parts.get("step", ""))
    year = int(parts.get("year", today.year + _STEPS.get(parts.get("which", ""), 0)))
    days = _period(unit, date(year, month, int(parts.get("day", 1))))
    if "year" in parts or "which" in parts or step == 0:
        return days
    if step:
        year += step * (days[1] > today if step < 0 else days[0] <= today)
    else:
        year += (days[1] <= today) if ahead else -(days[0] > today)
    return _period(unit, days[0].replace(year=year))


_OF_YEAR = "(?:(?:,? |,)(?:of )?(?:{year}|(?P<which>last|this|next) year))?"
_FORMS: list[tuple[str, Callable[[dict[str, str], date, bool], Days | None]]] = [
    (
        r"(?P<word>today|tonight|yesterday|tomorrow|last night|this (?:morning|afternoon|evening))(?:'s)?",
        _near,
    ),
    ("{step} {unit}(?:'s)?", _relative),
    ("(?P<way>last|past|next|coming) {count} {unit}s?", _recent),
    ("past {unit}", _recent),
    ("{count} {unit}s? ago", _ago),
    ("(?:{step} )?{weekday}(?!,? (?:the )?\\d)", _weekday),
    ("{year}-(?P<month>\\d\\d)(?:-(?P<day>\\d\\d))?", _calendar),
    ("(?:{weekday},? (?:the )?)?{day} (?:of )?{month}" + _OF_YEAR, _calendar),
    ("(?:{weekday},? )?{month} {day}" + _OF_YEAR, _calendar),
    ("(?:{step} )?{month}(?! (?-i:[A-Z][a-z]))" + _OF_YEAR, _calendar),  # Not April Jones.
    ("q(?P<quarter>[1-4])" + _OF_YEAR, _calendar),
    ("(?<!of )(?<!for ){year}", _calendar),
]


def written_at(hit: Hit) -> datetime:
    """When a note was written: by its front matter, else by a date in its name, else when it last changed.

    Copying a folder or mending a typo moves a file's time, and says nothing about when things happened.
    """
    stated = [value for name, value in hit.metadata.items() if name.lower() in ("date", "created")]
    if hit.kind != "note":
        return hit.updated
    for written in stated:
        with suppress(InvalidInput):
            return parse_time(str(written))
    return in_name(hit.id) or hit.updated


def in_name(path: str) -> datetime | None:
    """The day of a file such as 2026-03-14.md."""
    with suppress(ValueError, OverflowError):
        if day := _DAY_IN_NAME.search(path.rpartition("/")[2]):
            return _midnight(date.fromisoformat(day[0]))
    return None
