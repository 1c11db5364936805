"""Time zones and recurrence rules.

A zone is stored as its IANA name, or as its definition if it has no name. Rules are in wall-clock time.
dateutil expands them, but from the requested range: by default it would iterate from a rule's first start,
and search for an impossible date up to the year 9999.
"""

import functools
import io
import re
import zoneinfo
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice, takewhile
from typing import Any

from dateutil import rrule

from perdure._ext.personal.content_lines import Block

_ZONE_PROPERTIES = ("DTSTART", "TZOFFSETFROM", "TZOFFSETTO", "RRULE", "RDATE")


@functools.lru_cache(maxsize=256)
def load_zone(stored: str | None) -> tzinfo | None:
    """Load a stored zone. None means floating time, which is local wherever it is read."""
    if stored is None or not stored.startswith("BEGIN:"):
        return None if stored is None else zoneinfo.ZoneInfo(stored)
    from dateutil.tz import tzical

    return tzical(io.StringIO(stored)).get()


@functools.lru_cache(maxsize=256)
def find_zone_name(tzid: str) -> str | None:
    """Find the IANA name for a Windows name, or for one such as /mozilla.org/20050126_1/Europe/Berlin."""
    parts = tzid.strip().lower().split("/")[-4:]
    return next(
        filter(None, (_load_zone_names().get("/".join(parts[start:])) for start in range(len(parts)))), None
    )


@functools.cache
def _load_zone_names() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    known = WINDOWS_TO_OLSON | {name: name for name in zoneinfo.available_timezones() - {"localtime"}}
    return {name.lower(): zone for name, zone in known.items()}


def make_zone_definition(block: Block) -> str | None:
    """Return a VTIMEZONE without its irrelevant lines, or None if it cannot be used."""
    lines = []
    for part in block.inner:
        if any("FREQ=YEARLY" not in rule.value.upper() for rule in part.get_all("RRULE")):
            return None
        inner = [f"{name}:{line.text}" for name in _ZONE_PROPERTIES for line in part.get_all(name)]
        lines += [f"BEGIN:{part.name}", *inner, f"END:{part.name}"]
    stored = "\n".join(["BEGIN:VTIMEZONE", "TZID:own", *lines, "END:VTIMEZONE"])
    try:
        datetime(2000, 1, 1, tzinfo=load_zone(stored)).utcoffset()
    except (ValueError, TypeError, IndexError, OverflowError):
        return None
    return stored


_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": 86_400, "WEEKLY": 604_800}
_MONTHS = {"MONTHLY": 1, "YEARLY": 12}
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_NUMBERS = {"BYSECOND": (0, 59), "BYMINUTE": (0, 59), "BYHOUR": (0, 23), "BYMONTH": (1, 12),
            "BYMONTHDAY": (-31, 31), "BYYEARDAY": (-366, 366), "BYWEEKNO": (-53, 53),
            "BYSETPOS": (-366, 366)}  # fmt: skip
_DAY_OPTIONS = {"byweekday", "bymonthday", "byyearday", "byweekno"}
_MAX_COUNT = 100_000


def split_rule(written: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in "".join(written.upper().split()).split(";"))
    return {name: value for name, _, value in pairs if value}


def normalize_rule(rule: dict[str, str], first: datetime) -> tuple[str, datetime | None]:
    """Return the rule without its end, and the last start that COUNT allows. Raise ValueError if invalid."""
    if rule.get("RSCALE", "GREGORIAN") != "GREGORIAN":
        raise ValueError(f"it repeats by the {rule['RSCALE'][:20].title()} calendar, which is not supported")
    stored = ";".join(f"{name}={value}" for name, value in rule.items() if name not in ("COUNT", "UNTIL"))
    try:
        frequency, interval, options = _parse_rule(stored)
        count = int(rule.get("COUNT", 0))
        # dateutil searches for a rule such as "every 30 February" up to the year 9999. The calendar repeats
        # every 400 years, so start near that year.
        late = first.replace(year=first.year + (9949 - first.year) // 400 * 400)
        if options and next(_expand_from(stored, late, late), None) is None:
            return "FREQ=DAILY", first
    except (ValueError, IndexError):
        raise ValueError(f"its rule {stored[:80]!r} is not valid or not supported") from None
    if count <= 0:
        return stored, None
    if frequency in _SECONDS and options.keys() <= {"wkst"}:
        seconds = (count - 1) * interval * _SECONDS[frequency]
        return stored, first + timedelta(seconds=seconds) if seconds < 2e11 else None
    if count > _MAX_COUNT:
        raise ValueError(f"its rule counts more than {_MAX_COUNT:,} occurrences")
    return stored, max(deque(islice(_expand_from(stored, first, first), count), 1), default=first)


def iter_starts(rule: str, first: datetime, low: datetime, high: datetime) -> Iterator[datetime]:
    """Yield the starts from `low` to `high`, inclusive, of a rule that `normalize_rule` returned."""
    if max(low, first) > high:
        return iter(())
    return (one for one in takewhile(lambda one: one <= high, _expand_from(rule, first, low)) if one >= low)


def _expand_from(rule: str, first: datetime, low: datetime) -> Iterator[datetime]:
    frequency, interval, options = _parse_rule(rule)
    begin = first
    if frequency in _SECONDS:
        step = timedelta(seconds=_SECONDS[frequency] * interval)
        # BYSETPOS counts from the start of a period, so it needs the whole of the first one.
        begin += max(0, (low - first) // step - ("bysetpos" in options)) * step
        if options.keys() <= {"wkst"}:
            yield from (begin + number * step for number in range((datetime.max - begin) // step + 1))
            return
    else:
        if (
            not options.keys() & _DAY_OPTIONS
        ):  # These default to the first start, which is about to be skipped.
            options = (
                {"bymonthday": first.day}
                | ({"bymonth": first.month} if frequency == "YEARLY" else {})
                | options
            )
        size = _MONTHS[frequency]
        month = (first.year * 12 + first.month - 1) // size * size
        if skipped := max(0, (low.year * 12 + low.month - 1 - month) // (size * interval)):
            year, month = divmod(month + skipped * size * interval, 12)
            begin = first.replace(year, month + 1, 1)
            options = {"byhour": first.hour, "byminute": first.minute, "bysecond": first.second} | options
            begin = begin.replace(hour=0, minute=0, second=0)
    settings: dict[str, Any] = {"wkst": 0} | options
    starts = rrule.rrule(getattr(rrule, frequency), begin, interval, **settings)
    try:
        yield from starts
    except ValueError:
        # dateutil raises for a week that runs into the year 10000, which is only the end of the rule.
        if frequency != "WEEKLY":
            raise


@functools.lru_cache(maxsize=1024)
def _parse_rule(rule: str) -> tuple[str, int, dict[str, Any]]:
    found = split_rule(rule)
    frequency, interval = found.get("FREQ", ""), int(found.get("INTERVAL", 1))
    options: dict[str, Any] = {"wkst": _DAYS.index(found["WKST"])} if "WKST" in found else {}
    for name, (least, most) in _NUMBERS.items():
        if name in found:
            options[name.lower()] = numbers = [int(number) for number in found[name].split(",")]
            if not all(least <= number <= most and (number or not least) for number in numbers):
                raise ValueError(name)
    if "BYDAY" in found:
        days = [re.split(r"(?=[A-Z]{2}$)", day) for day in found["BYDAY"].split(",")]
        options["byweekday"] = [
            rrule.weekday(_DAYS.index(day), int(nth) if nth else None) for nth, day in days
        ]
    # No calendar writes such rules, and dateutil would step through every second of the excluded days.
    is_sparse = _SECONDS.get(frequency, 86_400) < 86_400 and options.keys() - {
        "wkst", "byweekday", "byhour", "byminute", "bysecond"
    }  # fmt: skip
    if frequency not in _SECONDS | _MONTHS or not 0 < interval < 10**7 or is_sparse:
        raise ValueError(frequency)
    return frequency, interval, options
