"""Stored events as series: one for each meeting, however many files have a copy of it.

Occurrences are computed from the records alone, and only for the requested time range.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain, groupby, islice
from typing import Any

from perdure._base.filters import Field, Filter
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core import lookup
from perdure._ext.personal import recurrence
from perdure._storage.protocol import Reader


def is_well_formed(record: Record) -> bool:
    """Whether the metadata is as `Series` needs it. Anybody may import or edit an event."""
    metadata = record.metadata
    try:
        _check_details(metadata)
        _require_type(str, metadata["uid"])
        _require_type(int, metadata.get("sequence", 0))
        if "series" in metadata:
            _check_series(_require_type(dict, metadata["series"]), _parse_time(metadata["start"]))
        first, end = metadata["start_seconds"], metadata["end_seconds"]
        return bool(_FIRST_SECOND <= first <= metadata.get("last_seconds", first) <= end <= _LAST_SECOND)
    except (LookupError, ValueError, TypeError, OverflowError, OSError):  # Loading a time zone opens a file.
        return False


def _check_details(details: dict[str, Any]) -> None:
    _parse_time(details["start"])
    _parse_time(details["end"])
    texts = [details.get(name, "") for name in ("title", "location", "description", "calendar")]
    for text in (*texts, *_require_type(list, details.get("attendees", []))):
        _require_type(str, text)


def _check_series(series: dict[str, Any], start: datetime) -> None:
    if series["zone"] is not None:
        recurrence.load_zone(_require_type(str, series["zone"]))
    added = _require_type(dict, series.get("added", {}))
    clocks = [*added, *filter(None, added.values()), *_require_type(list, series.get("removed", []))]
    for change in _require_type(list, series.get("changes", [])):
        _check_details(_require_type(dict, change))
        clocks.append(change["was"])
    for rule in _require_type(list, series.get("rules", [])):
        first = to_wall_clock(start, series["zone"])
        next(recurrence.iter_starts(_require_type(str, rule["rule"]), first, first, first), None)
        clocks += [rule["until"]] if rule["until"] else []
    if any(_parse_time(clock).tzinfo for clock in clocks):
        raise ValueError("a wall-clock time of a series must not have an offset")


def _parse_time(written: str) -> datetime:
    value = datetime.fromisoformat(written)
    if not 100 <= value.year < 9999:
        raise OverflowError
    return value


def _require_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


# Slightly inside the range of `datetime`, to leave room for offsets and durations.
EARLIEST, LATEST = datetime(10, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = EARLIEST.timestamp(), datetime(9999, 1, 1, tzinfo=UTC).timestamp()
ENDLESS = int(LATEST.timestamp())
_DAY = timedelta(1)
_LOOK_BACK = [timedelta(minutes=1), timedelta(hours=3), timedelta(60), timedelta(800)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One occurrence, in local time. An all-day event starts and ends at midnight. `id` is its record's."""

    id: str
    title: str
    start: datetime
    end: datetime
    all_day: bool
    location: str | None
    attendees: list[str]
    """Each as `Name <email>`, or whichever of the two is known."""
    description: str | None
    calendar: str
    """The calendar's name, or else its file's."""
    recurring: bool
    source: str | None
    collection: str


def to_local(value: date) -> datetime:
    """Convert to local time. A date becomes its midnight, and a time without a zone is taken as local."""
    return (value if isinstance(value, datetime) else datetime.combine(value, time())).astimezone()


def to_wall_clock(value: date, zone: str | None) -> datetime:
    """Convert to the naive time that a clock in the zone shows."""
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value.astimezone(recurrence.load_zone(zone)).replace(tzinfo=None) if value.tzinfo else value


class Series:
    """An event with its repetitions. `copies` are records of one UID, from any files, the newest last."""

    def __init__(self, copies: Sequence[Record]) -> None:
        whole = [one for one in copies if not one.metadata.get("series", {}).get("only_changes")]
        self.record = (whole or copies)[-1]
        self._series: dict[str, Any] = self.record.metadata.get("series", {})
        self._zone: str | None = self._series.get("zone")
        self._changes: dict[str, dict[str, Any]] = {}
        # An invitation to one occurrence may be newer than the calendar that holds the rest.
        for copy in copies[copies.index(self.record) if whole else 0 :]:
            for change in copy.metadata.get("series", {}).get("changes", ()):
                was = change["was"]
                if "T" in was and copy is not self.record:
                    its_zone = recurrence.load_zone(copy.metadata["series"]["zone"])
                    was = to_wall_clock(
                        datetime.fromisoformat(was).replace(tzinfo=its_zone), self._zone
                    ).isoformat()
                self._changes[was] = _get_details(copy) | change

    @property
    def is_cancelled(self) -> bool:
        return bool(self.record.metadata.get("cancelled")) and not self._series.get("only_changes")

    @property
    def has_rules(self) -> bool:
        return "rules" in self._series

    @property
    def end_seconds(self) -> float:
        """When the last occurrence ends, in seconds since 1970."""
        seconds: float = self.record.metadata["end_seconds"]
        return seconds

    @property
    def has_other_guests(self) -> bool:
        base = self.record.metadata.get("attendees", [])
        return any(change.get("attendees", []) != base for change in self._changes.values())

    def list_attendees(self) -> list[str]:
        """Everybody who takes part in any occurrence."""
        each = (self.record.metadata, *self._changes.values())
        return list(dict.fromkeys(one for details in each for one in details.get("attendees", ())))

    def iter_between(self, since: datetime, until: datetime) -> Iterator[Event]:
        """Yield the occurrences that start in the range, in order."""
        if self.is_cancelled:
            return iter(())
        since, until = max(since, EARLIEST), min(until, LATEST)
        if not self._series and not self._changes:
            event = self._make_event(_get_details(self.record))
            return iter([event] if since <= event.start < until else [])
        removed = set(self._series.get("removed", ()))
        changed = [
            self._make_event(change)
            for was, change in self._changes.items()
            if not change.get("cancelled")
            and was not in removed
            and since <= to_local(datetime.fromisoformat(change["start"])) < until
        ]
        runs = [
            sorted(changed, key=get_start),
            *self._expand_runs(since, until, removed | self._changes.keys()),
        ]
        return heapq.merge(*runs, key=get_start)

    def list_before(self, moment: datetime, count: int, floor: datetime) -> list[Event]:
        """List the last occurrences that started before `moment` and not before `floor`, latest first."""
        edge = min(moment, datetime.fromtimestamp(min(self.end_seconds, ENDLESS), UTC))
        found: Sequence[Event] = ()
        for span in [*(_LOOK_BACK if self.has_rules else ()), None]:
            since = max(edge - span, floor) if span else floor
            found = deque(islice(self.iter_between(since, moment), 100_000), count)
            if (
                len(found) == count
                or since == floor
                or since.timestamp() < self.record.metadata["start_seconds"]
            ):
                break
        return list(reversed(found))

    def _expand_runs(self, since: datetime, until: datetime, skipped: set[str]) -> Iterator[Iterable[Event]]:
        """Yield runs of unchanged occurrences. A change to "this and all following" starts a new run."""
        if self._series.get("only_changes"):
            return
        base = _get_details(self.record)
        onward = sorted((was, change) for was, change in self._changes.items() if change.get("onward"))
        edges = [datetime.min, *(datetime.fromisoformat(was) for was, _ in onward), datetime.max]
        # At a daylight saving change, an hour of wall-clock time is skipped or repeated.
        low = min(to_wall_clock(since, self._zone), to_wall_clock(since - _DAY, self._zone) + _DAY)
        high = max(to_wall_clock(until, self._zone), to_wall_clock(until - _DAY, self._zone) + _DAY)
        for number, details in enumerate([base, *(change for _, change in onward)]):
            if not details.get("cancelled"):
                shift = self._parse_wall_clock(details["start"]) - edges[number] if number else timedelta()
                begin, end = edges[number : number + 2]
                starts = self._iter_starts(
                    *(begin + min(max(one - begin - shift, timedelta()), end - begin) for one in (low, high))
                )
                events = self._make_occurrences(details, starts, shift, skipped)
                yield (event for event in events if since <= event.start < until)

    def _iter_starts(self, low: datetime, high: datetime) -> Iterator[datetime]:
        first = self._parse_wall_clock(self.record.metadata["start"])
        listed = sorted([first, *map(datetime.fromisoformat, self._series.get("added", ()))])
        sources: list[Iterator[datetime]] = [(one for one in listed if low <= one <= high)]
        for rule in self._series.get("rules", ()):
            last = min(high, datetime.fromisoformat(rule["until"])) if rule["until"] else high
            sources.append(recurrence.iter_starts(rule["rule"], first, low, last))
        return (start for start, _ in groupby(heapq.merge(*sources)))

    def _make_occurrences(
        self, details: dict[str, Any], starts: Iterator[datetime], shift: timedelta, skipped: set[str]
    ) -> Iterator[Event]:
        if (first := next(starts, None)) is None:
            return
        base, zone = self._make_event(details), recurrence.load_zone(self._zone)
        length = base.end - base.start
        days = base.end.date() - base.start.date()
        for start in chain([first], starts):
            name = start.isoformat()
            if name not in skipped and name[:10] not in skipped:
                begin = to_local((start + shift).replace(tzinfo=zone))
                end = start + shift + days if base.all_day else begin + length
                if own_end := self._series.get("added", {}).get(name):
                    end = datetime.fromisoformat(own_end).replace(tzinfo=zone)
                yield replace(base, start=begin, end=to_local(end))

    def _parse_wall_clock(self, written: str) -> datetime:
        return to_wall_clock(datetime.fromisoformat(written), self._zone)

    def _make_event(self, details: dict[str, Any]) -> Event:
        return Event(
            id=self.record.id,
            title=details["title"],
            start=to_local(datetime.fromisoformat(details["start"])),
            end=to_local(datetime.fromisoformat(details["end"])),
            all_day="T" not in details["start"],
            location=details.get("location") or None,
            attendees=details.get("attendees", []),
            description=details["description"] or None,
            calendar=details.get("calendar", ""),
            recurring=bool(self._series),
            source=self.record.source,
            collection=self.record.collection,
        )


def list_months(first: datetime, last: datetime) -> list[int]:
    """List the months of the range in UTC, in the form 202603."""
    low, high = (one.year * 12 + one.month - 1 for one in (first.astimezone(UTC), last.astimezone(UTC)))
    return [month // 12 * 100 + month % 12 + 1 for month in range(low, high + 1)]


def get_start(event: Event) -> datetime:
    return event.start


def _get_details(record: Record) -> dict[str, Any]:
    description = (record.text or "").partition("\n\n")[2]
    return record.metadata | {"title": record.title or "", "description": description, "cancelled": False}


EVENTS = Filter(kinds=("event",))
# A margin: all-day events and floating times were indexed in the local time zone, which may have changed.
ZONE_MARGIN = timedelta(hours=26)
# A shorter UID, such as 1, 2 or 3, may be used by unrelated calendars.
_UNIQUE_UID_CHARACTERS = 16


def load_series(reader: Reader, records: Iterable[Record], notices: list[str] | None = None) -> list[Series]:
    """Return one series for each event. If several files have it, use the newest copy, whatever its date."""
    found = {}
    for one in records:
        if is_well_formed(one):
            found[one.collection, one.id] = one
        elif notices is not None:
            name = abbreviate(one.title or one.id)
            notices.append(f"The event {name} is left out: it is malformed. Index its calendar.")
    wanted = set(map(_get_identity, found.values()))
    if uids := tuple({one.metadata["uid"] for one in found.values()}):
        for address in reader.record_keys(EVENTS._replace(where=Field("uid", "in", uids))):
            if address not in found and is_well_formed(other := lookup.load(reader, address)):
                found[address] = other
    copies: defaultdict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for record in found.values():
        copies[_get_identity(record)].append(record)
    return [Series(sorted(same, key=_get_version)) for identity, same in copies.items() if identity in wanted]


def _get_identity(record: Record) -> tuple[str, str | None]:
    uid = str(record.metadata["uid"])
    return uid, None if len(uid) >= _UNIQUE_UID_CHARACTERS else record.title


def _get_version(record: Record) -> tuple[int, datetime]:
    return record.metadata.get("sequence", 0), record.updated or datetime.min.replace(tzinfo=UTC)
