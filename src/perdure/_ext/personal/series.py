"""Whether a stored event's metadata is as `ics` writes it. Anybody may import or edit one.

The occurrences of a stored event. They come from its record alone, and only for the window asked for.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain, groupby, islice
from typing import Any

from perdure._base.records import Record
from perdure._ext.personal import recurrence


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
        recurrence.load(_of(str, series["zone"]))
    added = _of(dict, series.get("added", {}))
    clocks = [*added, *filter(None, added.values()), *_of(list, series.get("removed", []))]
    for change in _of(list, series.get("changes", [])):
        _check_details(_of(dict, change))
        clocks.append(change["was"])
    for rule in _of(list, series.get("rules", [])):
        first = wall_clock(start, series["zone"])
        next(recurrence.starts(_of(str, rule["rule"]), first, first, first), None)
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


# A margin inside what `datetime` holds, for offsets and durations.
EARLIEST, LATEST = datetime(10, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = EARLIEST.timestamp(), datetime(9999, 1, 1, tzinfo=UTC).timestamp()
ENDLESS = int(LATEST.timestamp())
_DAY = timedelta(1)
_LOOK_BACK = [timedelta(minutes=1), timedelta(hours=3), timedelta(60), timedelta(800)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One occurrence, in local time. A whole day runs from midnight to midnight. `id` is its record's."""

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


def instant(value: date) -> datetime:
    """Local time. A date is its midnight, and a time without a zone floats to here."""
    return (value if isinstance(value, datetime) else datetime.combine(value, time())).astimezone()


def wall_clock(value: date, zone: str | None) -> datetime:
    """What a clock in the zone shows at that time."""
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value.astimezone(recurrence.load(zone)).replace(tzinfo=None) if value.tzinfo else value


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
                    its_zone = recurrence.load(copy.metadata["series"]["zone"])
                    was = wall_clock(
                        datetime.fromisoformat(was).replace(tzinfo=its_zone), self._zone
                    ).isoformat()
                self._changes[was] = _details(copy) | change

    @property
    def is_cancelled(self) -> bool:
        return bool(self.record.metadata.get("cancelled")) and not self._series.get("only_changes")

    @property
    def has_rules(self) -> bool:
        return "rules" in self._series

    @property
    def end_seconds(self) -> float:
        """When its last occurrence ends."""
        seconds: float = self.record.metadata["end_seconds"]
        return seconds

    @property
    def has_other_guests(self) -> bool:
        usual = self.record.metadata.get("attendees", [])
        return any(change.get("attendees", []) != usual for change in self._changes.values())

    def attendees(self) -> list[str]:
        """Everybody who takes part in any occurrence."""
        each = (self.record.metadata, *self._changes.values())
        return list(dict.fromkeys(one for details in each for one in details.get("attendees", ())))

    def between(self, since: datetime, until: datetime) -> Iterator[Event]:
        """The occurrences that start in the span, in order."""
        if self.is_cancelled:
            return iter(())
        since, until = max(since, EARLIEST), min(until, LATEST)
        if not self._series and not self._changes:
            event = self._event(_details(self.record))
            return iter([event] if since <= event.start < until else [])
        removed = set(self._series.get("removed", ()))
        changed = [
            self._event(change)
            for was, change in self._changes.items()
            if not change.get("cancelled")
            and was not in removed
            and since <= instant(datetime.fromisoformat(change["start"])) < until
        ]
        stretches = [
            sorted(changed, key=start_of),
            *self._stretches(since, until, removed | self._changes.keys()),
        ]
        return heapq.merge(*stretches, key=start_of)

    def before(self, moment: datetime, count: int, floor: datetime) -> list[Event]:
        """The last occurrences that started before a moment, and not before `floor`, latest first."""
        edge = min(moment, datetime.fromtimestamp(min(self.end_seconds, ENDLESS), UTC))
        found: Sequence[Event] = ()
        for span in [*(_LOOK_BACK if self.has_rules else ()), None]:
            since = max(edge - span, floor) if span else floor
            found = deque(islice(self.between(since, moment), 100_000), count)
            if (
                len(found) == count
                or since == floor
                or since.timestamp() < self.record.metadata["start_seconds"]
            ):
                break
        return list(reversed(found))

    def _stretches(self, since: datetime, until: datetime, skipped: set[str]) -> Iterator[Iterable[Event]]:
        """The unchanged occurrences. A change to "this and all following" begins a new stretch of them."""
        if self._series.get("only_changes"):
            return
        usual = _details(self.record)
        onward = sorted((was, change) for was, change in self._changes.items() if change.get("onward"))
        edges = [datetime.min, *(datetime.fromisoformat(was) for was, _ in onward), datetime.max]
        # Where the clocks change, an hour of wall time is missing or comes twice.
        low = min(wall_clock(since, self._zone), wall_clock(since - _DAY, self._zone) + _DAY)
        high = max(wall_clock(until, self._zone), wall_clock(until - _DAY, self._zone) + _DAY)
        for number, details in enumerate([usual, *(change for _, change in onward)]):
            if not details.get("cancelled"):
                shift = self._clock(details["start"]) - edges[number] if number else timedelta()
                begin, end = edges[number : number + 2]
                starts = self._starts(
                    *(begin + min(max(one - begin - shift, timedelta()), end - begin) for one in (low, high))
                )
                events = self._repeated(details, starts, shift, skipped)
                yield (event for event in events if since <= event.start < until)

    def _starts(self, low: datetime, high: datetime) -> Iterator[datetime]:
        first = self._clock(self.record.metadata["start"])
        listed = sorted([first, *map(datetime.fromisoformat, self._series.get("added", ()))])
        sources: list[Iterator[datetime]] = [(one for one in listed if low <= one <= high)]
        for rule in self._series.get("rules", ()):
            last = min(high, datetime.fromisoformat(rule["until"])) if rule["until"] else high
            sources.append(recurrence.starts(rule["rule"], first, low, last))
        return (start for start, _ in groupby(heapq.merge(*sources)))

    def _repeated(
        self, details: dict[str, Any], starts: Iterator[datetime], shift: timedelta, skipped: set[str]
    ) -> Iterator[Event]:
        if (first := next(starts, None)) is None:
            return
        usual, zone = self._event(details), recurrence.load(self._zone)
        length = usual.end - usual.start
        days = usual.end.date() - usual.start.date()
        for start in chain([first], starts):
            name = start.isoformat()
            if name not in skipped and name[:10] not in skipped:
                begin = instant((start + shift).replace(tzinfo=zone))
                end = start + shift + days if usual.all_day else begin + length
                if own_end := self._series.get("added", {}).get(name):
                    end = datetime.fromisoformat(own_end).replace(tzinfo=zone)
                yield replace(usual, start=begin, end=instant(end))

    def _clock(self, written: str) -> datetime:
        return wall_clock(datetime.fromisoformat(written), self._zone)

    def _event(self, details: dict[str, Any]) -> Event:
        return Event(
            id=self.record.id,
            title=details["title"],
            start=instant(datetime.fromisoformat(details["start"])),
            end=instant(datetime.fromisoformat(details["end"])),
            all_day="T" not in details["start"],
            location=details.get("location") or None,
            attendees=details.get("attendees", []),
            description=details["description"] or None,
            calendar=details.get("calendar", ""),
            recurring=bool(self._series),
            source=self.record.source,
            collection=self.record.collection,
        )


def months_between(first: datetime, last: datetime) -> list[int]:
    """Like 202603, in UTC."""
    low, high = (one.year * 12 + one.month - 1 for one in (first.astimezone(UTC), last.astimezone(UTC)))
    return [month // 12 * 100 + month % 12 + 1 for month in range(low, high + 1)]


def start_of(event: Event) -> datetime:
    return event.start


def _details(record: Record) -> dict[str, Any]:
    description = (record.text or "").partition("\n\n")[2]
    return record.metadata | {"title": record.title or "", "description": description, "cancelled": False}
