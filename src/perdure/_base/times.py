"""Moments in time, as users spell them and as the store keeps them."""

import re
from datetime import UTC, date, datetime, timedelta

from perdure._base.errors import InvalidInput

When = datetime | date | str | float

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}
# As seconds this is the year 5138, and as milliseconds 1973.
_FIRST_MILLISECONDS = 1e11
_NAMED_MONTHS = ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%B %Y", "%b %Y")


def local(when: datetime) -> datetime:
    """In local time, which the first and last day of the calendar cannot be put into."""
    return when.astimezone() if 1 < when.year < 9999 else when


def now() -> datetime:
    return datetime.now(UTC)


def parse_time(when: object, name: str = "The date") -> datetime:
    """Read a datetime, a date, epoch seconds or a written date as UTC. Without an offset it is local time."""
    try:
        if isinstance(when, str):
            when = _written(when.strip())
        if isinstance(when, datetime):
            return when.astimezone(UTC)
        if isinstance(when, date):
            return datetime(when.year, when.month, when.day).astimezone(UTC)
        if isinstance(when, int | float) and not isinstance(when, bool):
            return datetime.fromtimestamp(when / 1000 if when > _FIRST_MILLISECONDS else when, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidInput(
        f"{name} {str(when)[:60]!r} is not a date that reads only one way. "
        "Write it like 2026-03-14, 2026-03-14T09:30, 14 March 2026, yesterday or 7d."
    )


def _written(text: str) -> datetime | date | float:
    word = text.lower()
    if word in ("today", "yesterday", "tomorrow"):
        return date.today() + timedelta(days={"today": 0, "yesterday": -1, "tomorrow": 1}[word])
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
            return _written(f"{parts[3][:4]}-{month}-{day}{parts[3][4:]}")
    for layout in _NAMED_MONTHS:
        try:
            return datetime.strptime(text.replace(",", ""), layout)
        except ValueError:
            continue
    return datetime.fromisoformat(text)


def to_microseconds(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND


def from_microseconds(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND
