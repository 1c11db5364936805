"""Whether a stored event's metadata is as `ics` writes it. Anybody may import or edit one."""

from datetime import UTC, datetime
from typing import Any

from perdure._base.records import Record
from perdure._sources.calendars import zones
from perdure._sources.calendars.series import EARLIEST, wall_clock

_FIRST_SECOND, _LAST_SECOND = EARLIEST.timestamp(), datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def is_well_formed(record: Record) -> bool:
    """Whether `Series` can take it."""
    about = record.metadata
    try:
        _check_details(about)
        _of(str, about["uid"])
        _of(int, about.get("sequence", 0))
        if "series" in about:
            _check_series(_of(dict, about["series"]), _time(about["start"]))
        first, end = about["start_seconds"], about["end_seconds"]
        return bool(_FIRST_SECOND <= first <= about.get("last_seconds", first) <= end <= _LAST_SECOND)
    except (LookupError, ValueError, TypeError, OverflowError, OSError):  # A zone's name leads to a file.
        return False


def _check_details(details: dict[str, Any]) -> None:
    _time(details["start"])
    _time(details["end"])
    texts = [details.get(name, "") for name in ("title", "location", "description", "calendar")]
    for text in (*texts, *_of(list, details.get("attendees", []))):
        _of(str, text)


def _check_series(series: dict[str, Any], start: datetime) -> None:
    if series["zone"] is not None:
        zones.load(_of(str, series["zone"]))
    added = _of(dict, series.get("added", {}))
    clocks = [*added, *filter(None, added.values()), *_of(list, series.get("removed", []))]
    for change in _of(list, series.get("changes", [])):
        _check_details(_of(dict, change))
        clocks.append(change["was"])
    for rule in _of(list, series.get("rules", [])):
        from perdure._sources.calendars import rules

        first = wall_clock(start, series["zone"])
        next(rules.starts(_of(str, rule["rule"]), first, first, first), None)
        clocks += [rule["until"]] if rule["until"] else []
    if any(_time(clock).tzinfo for clock in clocks):
        raise ValueError("a time on the series' own clock has no offset")


def _time(written: str) -> datetime:
    value = datetime.fromisoformat(written)
    if not 100 <= value.year < 9999:
        raise OverflowError
    return value


def _of(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value
