"""Times and dates: as the store keeps them, as users write them, and as English phrases in a query."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from perdure._base import note_dates
from perdure._base.errors import InvalidInput

When = datetime | date | str | float

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}
# As seconds this is the year 5138, and as milliseconds 1973.
_FIRST_MILLISECONDS = 1e11
_MAX_PHRASE_CHARACTERS = 60
_NAMED_MONTHS = ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%B %Y", "%b %Y")


def to_local(when: datetime) -> datetime:
    """Convert to local time, except in the years 1 and 9999, where that could overflow."""
    return when.astimezone() if 1 < when.year < 9999 else when


def now() -> datetime:
    return datetime.now(UTC)


def parse_time(when: object, name: str = "The date") -> datetime:
    """Read a datetime, a date, epoch seconds or a written date as UTC. Without an offset it is local time.

    A period, such as "last week" or "2026-03", gives its start.
    """
    try:
        if isinstance(when, str):
            when = _parse_text(when.strip())
        if isinstance(when, datetime):
            return when.astimezone(UTC)
        if isinstance(when, date):
            return datetime(when.year, when.month, when.day).astimezone(UTC)
        if isinstance(when, int | float) and not isinstance(when, bool):
            return datetime.fromtimestamp(when / 1000 if when > _FIRST_MILLISECONDS else when, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidInput(
        f"{name} {str(when)[:60]!r} cannot be parsed, or is ambiguous. "
        "Write it like 2026-03-14, 2026-03-14T09:30, 14 March 2026, last week or 7d."
    )


def _parse_text(text: str) -> datetime | date | float:
    word = text.lower()
    if ago := re.fullmatch(r"(\d+) ?(h|d|w)(?:ours?|ays?|eeks?)?(?: ago)?", word):
        return now() - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"(\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ (GMT|UTC|[+-]\d{4})", text):  # As in mail and HTTP.
        text = re.sub("GMT|UTC", "Z", text.rpartition(", ")[2])
        return datetime.strptime(text, "%d %b %Y %H:%M:%S %z")
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        return date.fromisoformat(f"{text}-01-01"[:10])
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([T ].*)?", text.upper()):
        clock = (parts[4] or "").replace(" UTC", "Z")
        return datetime.fromisoformat(f"{parts[1]}-{parts[2]:0>2}-{parts[3]:0>2}{clock}")
    if parts := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}(?:[T ].*)?)", text):
        month, day = sorted([int(parts[1]), int(parts[2])])
        if day > 12 or day == month:
            return _parse_text(f"{parts[3][:4]}-{month}-{day}{parts[3][4:]}")
    for layout in _NAMED_MONTHS:
        try:
            return datetime.strptime(text.replace(",", ""), layout)
        except ValueError:
            continue
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # Last, because its patterns take long to compile.
    if (
        len(text) <= _MAX_PHRASE_CHARACTERS
        and (period := find_dates(f"in {text}", now()))
        and period.since
        and not period.rest
    ):
        return period.since
    raise ValueError(text)


def to_microseconds(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND


def from_microseconds(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND


# Date phrases. The patterns are compiled on first use, so that importing this module stays quick.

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
_PREPOSITION = (
    r"(?<![\w/.-])(?:(?P<lead>in|on|during|from|for|of|since|after|before|until|between) )?(?:the )?"
)
# Every form contains one of these. Most queries contain none, and skip a dozen longer patterns.
_MAY_BE_DATED = r"\d|day|night|morrow|this|week|month|quarter|year|\b(?:{})".format(
    "|".join(m[:3] for m in _MONTHS)
)
_RANGE_SEPARATOR = r" (?:and|to|through|until|-|–) "
_RANGE_PREPOSITIONS = ("since", "after", "before", "until", "between")
_JUST_BEFORE = r"(?:day|night|week|weekend)s? before\b"
_FUTURE = r"\b(?:will|upcoming|going to|planned|scheduled|(?:do|am|are) (?:i|we)|is|are)\b|'s\b"
_PAST = r"\b(?:did|was|were|had|happened|\w{3,}(?<!e)(?<!plann)(?<!schedul)ed)\b"


class Period(NamedTuple):
    """A span of local time, inclusive and exclusive, and the question without the words that named it."""

    since: datetime | None
    until: datetime | None
    rest: str


class _DateMatch(NamedTuple):
    days: Days
    lead: str
    start: int
    end: int


def find_dates(question: str, now: datetime) -> Period | None:
    """A month or weekday alone is the latest one, unless the question looks ahead. Weeks start on Monday."""
    if not re.search(_MAY_BE_DATED, question, re.I):
        return None
    text = " ".join(question.split())
    ahead = bool(re.search(_FUTURE, text, re.I)) and not re.search(_PAST, text, re.I)
    today = now.astimezone().date()
    found = _find(text, today, ahead)
    if not found:
        return None
    first = _choose_main_date(text, found)
    since: date | None
    until: date | None
    (since, until), end = first.days, first.end
    if first.lead in ("from", "between") and (last := _find_range_end(text, first, today)):
        until, end = last.days[1], last.end
        if re.search(r"\d{4}", text[first.end : end]):  # The year of "from March to May 2024" is for both.
            since = (_find(text, last.days[0], False) or [first])[0].days[0]  # It may have no 29 February.
    elif first.lead in ("since", "after"):
        since, until = since if first.lead == "since" else until, None
    elif first.lead in ("before", "until"):
        since, until = None, since if first.lead == "before" else until
    rest = " ".join(f"{text[: first.start]} {text[end:]}".split())
    return Period(_to_midnight(since), _to_midnight(until), re.sub(r" (?=[?.,!]|$)", "", rest))


def find_period(question: str, now: datetime) -> Period | None:
    """The time that a search should favour. "The week before 3 May" is not all that came before that day."""
    dated = find_dates(question, now)
    if dated and dated.until and not dated.since and re.search(_JUST_BEFORE, question, re.I):
        return dated._replace(since=dated.until - timedelta(7), until=dated.until + timedelta(1))
    return dated


def _choose_main_date(text: str, found: list[_DateMatch]) -> _DateMatch:
    """The first date, unless it depends on the next: "the last week of May" is not last week."""
    first = found[0]
    for other in found:
        has_year = re.search(r"\d{4}", text[other.start : other.end])
        depends = other.lead == "of" or (other.lead in ("before", "after") and has_year)
        if depends and other.start == first.end + 1 and first.lead not in _RANGE_PREPOSITIONS:
            return other._replace(start=first.start)
    return first


def _find_range_end(text: str, first: _DateMatch, today: date) -> _DateMatch | None:
    """The second date of "from March to May". Without a year, it is the next one after the first."""
    if not (separator := re.compile(_RANGE_SEPARATOR, re.I).match(text, first.end)):
        return None
    rest = f"in {text[separator.end() :]}"
    is_relative = re.match(r"in (?:to|yesterday|last|this|next)", rest, re.I)
    after = _find(rest, today if is_relative else first.days[0], True)
    if after and after[0].start == 0:
        return after[0]._replace(end=separator.end() + after[0].end - len("in "))
    return None


def _find(text: str, today: date, ahead: bool) -> list[_DateMatch]:
    """Every date in the text, leftmost first, and of those that start together the longest."""
    found = []
    for pattern, read in _FORMS:
        for match in re.finditer(_PREPOSITION + pattern.format(**_PIECES) + r"(?![\w/-]|\.\w)", text, re.I):
            parts = {name: _fold_case(value) for name, value in match.groupdict().items() if value}
            try:
                if days := read(parts, today, ahead):
                    found.append(_DateMatch(days, parts.get("lead", ""), *match.span()))
            except (ValueError, OverflowError):  # Such as 31 February, which is then just words.
                continue
    return sorted(found, key=lambda one: (one.start, -one.end))


def _fold_case(word: str) -> str:
    """In lower case. A pattern that ignores case also takes both Turkish forms of i, and the long s."""
    return word.replace("\u0130", "I").upper().lower()


def _to_midnight(day: date | None) -> datetime | None:
    return datetime(day.year, day.month, day.day).astimezone() if day else None


def _shift_period(unit: str, day: date, steps: int = 0) -> Days:
    """The day, week, month, quarter or year that lies some steps from the one that holds `day`."""
    if unit == "day":
        return day + timedelta(steps), day + timedelta(steps + 1)
    if unit in ("week", "weekend"):
        monday = day + timedelta(7 * steps - day.weekday())
        return monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(7)
    size = {"month": 1, "quarter": 3, "year": 12}[unit]
    first = ((day.year * 12 + day.month - 1) // size + steps) * size
    return date(first // 12, first % 12 + 1, 1), date((first + size) // 12, (first + size) % 12 + 1, 1)


def _parse_count(parts: dict[str, str]) -> int:
    word = parts.get("count", "a")
    if word.isdigit():
        return int(word)
    return _NUMBERS.index(word) + 1 if word in _NUMBERS else 3 if "few" in word else 1


def _parse_near_day(parts: dict[str, str], today: date, ahead: bool) -> Days:
    return _shift_period("day", today, _NEAR_DAYS.get(parts["word"], 0))


def _parse_relative(parts: dict[str, str], today: date, ahead: bool) -> Days | None:
    return None if parts["unit"] == "day" else _shift_period(parts["unit"], today, _STEPS[parts["step"]])


def _parse_recent(parts: dict[str, str], today: date, ahead: bool) -> Days:
    length = {"day": 1, "month": 31, "quarter": 92, "year": 366}.get(parts["unit"], 7) * _parse_count(parts)
    if parts.get("way") in ("next", "coming"):
        return today, today + timedelta(length + 1)
    return today - timedelta(length), today + timedelta(1)


def _parse_ago(parts: dict[str, str], today: date, ahead: bool) -> Days:
    return _shift_period(parts["unit"], today, -_parse_count(parts))


def _parse_weekday(parts: dict[str, str], today: date, ahead: bool) -> Days:
    gap, step = _WEEKDAYS.index(parts["weekday"]) - today.weekday(), _STEPS.get(parts.get("step", ""))
    if step is None:
        gap = gap % 7 if ahead else -(-gap % 7)
    elif step:
        gap = step * (step * gap % 7 or 7)
    return _shift_period("day", today, gap)


def _parse_calendar(parts: dict[str, str], today: date, ahead: bool) -> Days | None:
    if parts.keys() <= {"month"} or parts.keys() <= {"year"}:
        return None  # "May", "march" and "2048" are dates only beside a word that says so.
    name = parts.get("month", "1")
    month = int(name) if name.isdigit() else [one[:3] for one in _MONTHS].index(name[:3]) + 1
    if "quarter" in parts:
        month = int(parts["quarter"]) * 3 - 2
    unit = next(one for one in ("day", "quarter", "month", "year") if one in parts)
    step = _STEPS.get(parts.get("step", ""))
    year = int(parts.get("year", today.year + _STEPS.get(parts.get("which", ""), 0)))
    days = _shift_period(unit, date(year, month, int(parts.get("day", 1))))
    if "year" in parts or "which" in parts or step == 0:
        return days
    if step:
        year += step * (days[1] > today if step < 0 else days[0] <= today)
    else:
        year += (days[1] <= today) if ahead else -(days[0] > today)
    return _shift_period(unit, days[0].replace(year=year))


_OF_YEAR = "(?:(?:,? |,)(?:of )?(?:{year}|(?P<which>last|this|next) year))?"
_FORMS: list[tuple[str, Callable[[dict[str, str], date, bool], Days | None]]] = [
    (
        r"(?P<word>today|tonight|yesterday|tomorrow|last night|this (?:morning|afternoon|evening))(?:'s)?",
        _parse_near_day,
    ),
    ("{step} {unit}(?:'s)?", _parse_relative),
    ("(?P<way>last|past|next|coming) {count} {unit}s?", _parse_recent),
    ("past {unit}", _parse_recent),
    ("{count} {unit}s? ago", _parse_ago),
    ("(?:{step} )?{weekday}(?!,? (?:the )?\\d)", _parse_weekday),
    ("{year}-(?P<month>\\d\\d)(?:-(?P<day>\\d\\d))?", _parse_calendar),
    ("(?:{weekday},? (?:the )?)?{day} (?:of )?{month}" + _OF_YEAR, _parse_calendar),
    ("(?:{weekday},? )?{month} {day}" + _OF_YEAR, _parse_calendar),
    ("(?:{step} )?{month}(?! (?-i:[A-Z][a-z]))" + _OF_YEAR, _parse_calendar),  # Not April Jones.
    ("q(?P<quarter>[1-4])" + _OF_YEAR, _parse_calendar),
    ("(?<!of )(?<!for ){year}", _parse_calendar),
]


class _Stored(Protocol):
    """A record or a hit."""

    id: str
    source: str | None
    metadata: dict[str, Any]

    @property
    def kind(self) -> str: ...

    @property
    def updated(self) -> datetime | None: ...


def written_at(one: _Stored) -> datetime:
    """When a note was written: by its front matter, else by its name or folders, else when it last changed.

    Copying a folder or fixing a typo moves a file's time, and says nothing about when things happened.
    """
    assert one.updated
    if one.kind != "note":
        return one.updated
    if (field := note_dates.find_date_field(one.metadata)) and (stated := parse_stated_date(field)):
        return stated
    is_path = ("." in one.id or "/" in one.id) and not (one.source and f"{one.source}#" in one.id)
    return (is_path and note_dates.find_date_in_path(one.id, one.updated)) or one.updated


def parse_stated_date(value: object) -> datetime | None:
    """Read a note's date field. "Yesterday" gives None, because it would move with each reading."""
    written = str(value)[:100].strip("[]<>'\" ")
    if not re.search(r"\d{4}", written):
        return None
    with suppress(InvalidInput):
        return parse_time(written)
    return note_dates.find_day(written)
