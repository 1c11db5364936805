"""Time zones. One is kept as its IANA name where it has one, and otherwise as its definition."""

import functools
import io
import zoneinfo
from datetime import datetime, tzinfo

from perdure._sources.content_lines import Block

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
