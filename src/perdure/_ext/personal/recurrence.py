"""Time zones. One is kept as its IANA name where it has one, and otherwise as its definition.

Recurrence rules, in wall-clock time. dateutil expands them, starting at the window.

Left to itself it walks from a rule's first start, and looks for an impossible date up to the year 9999.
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

_DEFINING = ("DTSTART", "TZOFFSETFROM", "TZOFFSETTO", "RRULE", "RDATE")


@functools.lru_cache(maxsize=256)
def load(kept: str | None) -> tzinfo | None:
    """None is floating time, which is local wherever it is read."""
    if kept is None or not kept.startswith("BEGIN:"):
        return None if kept is None else zoneinfo.ZoneInfo(kept)
    from dateutil.tz import tzical

    return tzical(io.StringIO(kept)).get()


@functools.lru_cache(maxsize=256)
def named(tzid: str) -> str | None:
    """The IANA name for a Windows name, or for one such as /mozilla.org/20050126_1/Europe/Berlin."""
    parts = tzid.strip().lower().split("/")[-4:]
    return next(filter(None, (_names().get("/".join(parts[start:])) for start in range(len(parts)))), None)


@functools.cache
def _names() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    known = WINDOWS_TO_OLSON | {name: name for name in zoneinfo.available_timezones() - {"localtime"}}
    return {name.lower(): zone for name, zone in known.items()}


def defined(block: Block) -> str | None:
    """A VTIMEZONE without the lines that do not matter, or None if it cannot be used."""
    lines = []
    for part in block.inner:
        if any("FREQ=YEARLY" not in rule.value.upper() for rule in part.all("RRULE")):
            return None
        inner = [f"{name}:{line.text}" for name in _DEFINING for line in part.all(name)]
        lines += [f"BEGIN:{part.name}", *inner, f"END:{part.name}"]
    kept = "\n".join(["BEGIN:VTIMEZONE", "TZID:own", *lines, "END:VTIMEZONE"])
    try:
        datetime(2000, 1, 1, tzinfo=load(kept)).utcoffset()
    except (ValueError, TypeError, IndexError, OverflowError):
        return None
    return kept


_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": 86_400, "WEEKLY": 604_800}
_MONTHS = {"MONTHLY": 1, "YEARLY": 12}
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_NUMBERS = {"BYSECOND": (0, 59), "BYMINUTE": (0, 59), "BYHOUR": (0, 23), "BYMONTH": (1, 12),
            "BYMONTHDAY": (-31, 31), "BYYEARDAY": (-366, 366), "BYWEEKNO": (-53, 53),
            "BYSETPOS": (-366, 366)}  # fmt: skip
_PICKS_DAYS = {"byweekday", "bymonthday", "byyearday", "byweekno"}
_MOST_COUNTED = 100_000


def parts(written: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in "".join(written.upper().split()).split(";"))
    return {name: value for name, _, value in pairs if value}


def settled(rule: dict[str, str], first: datetime) -> tuple[str, datetime | None]:
    """The rule without its end, and the last start that its COUNT allows. ValueError says what is wrong."""
    if rule.get("RSCALE", "GREGORIAN") != "GREGORIAN":
        raise ValueError(f"it repeats by the {rule['RSCALE'][:20].title()} calendar, which is not supported")
    kept = ";".join(f"{name}={value}" for name, value in rule.items() if name not in ("COUNT", "UNTIL"))
    try:
        frequency, interval, picks = _parsed(kept)
        count = int(rule.get("COUNT", 0))
        # A rule such as "every 30 February" is searched for up to the year 9999. The calendar repeats every
        # 400 years, so ask from near there.
        late = first.replace(year=first.year + (9949 - first.year) // 400 * 400)
        if picks and next(_from(kept, late, late), None) is None:
            return "FREQ=DAILY", first
    except (ValueError, IndexError):
        raise ValueError(f"its rule {kept[:80]!r} is not valid or not supported") from None
    if count <= 0:
        return kept, None
    if frequency in _SECONDS and picks.keys() <= {"wkst"}:
        seconds = (count - 1) * interval * _SECONDS[frequency]
        return kept, first + timedelta(seconds=seconds) if seconds < 2e11 else None
    if count > _MOST_COUNTED:
        raise ValueError(f"its rule counts more than {_MOST_COUNTED:,} occurrences")
    return kept, max(deque(islice(_from(kept, first, first), count), 1), default=first)


def starts(rule: str, first: datetime, low: datetime, high: datetime) -> Iterator[datetime]:
    """The starts from `low` to `high`, both included, of a rule that `settled` returned."""
    if max(low, first) > high:
        return iter(())
    return (one for one in takewhile(lambda one: one <= high, _from(rule, first, low)) if one >= low)


def _from(rule: str, first: datetime, low: datetime) -> Iterator[datetime]:
    frequency, interval, picks = _parsed(rule)
    begin = first
    if frequency in _SECONDS:
        step = timedelta(seconds=_SECONDS[frequency] * interval)
        # BYSETPOS counts from the start of a period, so it needs the whole of the first one.
        begin += max(0, (low - first) // step - ("bysetpos" in picks)) * step
        if picks.keys() <= {"wkst"}:
            yield from (begin + number * step for number in range((datetime.max - begin) // step + 1))
            return
    else:
        if not picks.keys() & _PICKS_DAYS:  # The rule takes these from its first start, which is left behind.
            picks = (
                {"bymonthday": first.day}
                | ({"bymonth": first.month} if frequency == "YEARLY" else {})
                | picks
            )
        size = _MONTHS[frequency]
        month = (first.year * 12 + first.month - 1) // size * size
        if skipped := max(0, (low.year * 12 + low.month - 1 - month) // (size * interval)):
            year, month = divmod(month + skipped * size * interval, 12)
            begin = first.replace(year, month + 1, 1)
            picks = {"byhour": first.hour, "byminute": first.minute, "bysecond": first.second} | picks
            begin = begin.replace(hour=0, minute=0, second=0)
    try:
        settings: dict[str, Any] = {"wkst": 0} | picks
        yield from rrule.rrule(getattr(rrule, frequency), begin, interval, **settings)
    except ValueError as error:
        if "year" not in str(error):  # A week that runs into the year 10000 is only the end.
            raise


@functools.lru_cache(maxsize=1024)
def _parsed(rule: str) -> tuple[str, int, dict[str, Any]]:
    found = parts(rule)
    frequency, interval = found.get("FREQ", ""), int(found.get("INTERVAL", 1))
    picks: dict[str, Any] = {"wkst": _DAYS.index(found["WKST"])} if "WKST" in found else {}
    for name, (least, most) in _NUMBERS.items():
        if name in found:
            picks[name.lower()] = numbers = [int(number) for number in found[name].split(",")]
            if not all(least <= number <= most and (number or not least) for number in numbers):
                raise ValueError(name)
    if "BYDAY" in found:
        days = [re.split(r"(?=[A-Z]{2}$)", day) for day in found["BYDAY"].split(",")]
        picks["byweekday"] = [rrule.weekday(_DAYS.index(day), int(nth) if nth else None) for nth, day in days]
    # No calendar writes these, and dateutil would go through every second of the days that they leave out.
    is_sparse = _SECONDS.get(frequency, 86_400) < 86_400 and picks.keys() - {
        "wkst", "byweekday", "byhour", "byminute", "bysecond"
    }  # fmt: skip
    if frequency not in _SECONDS | _MONTHS or not 0 < interval < 10**7 or is_sparse:
        raise ValueError(frequency)
    return frequency, interval, picks
