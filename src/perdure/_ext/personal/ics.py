"""iCalendar files. An event and all its exceptions make one record, whose metadata `series` expands."""

import html
import re
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.records import Record
from perdure._base.validation import content_id, validate_metadata
from perdure._ext.personal import content_lines, naming, recurrence
from perdure._ext.personal.content_lines import Block, Line, phrase
from perdure._ext.personal.series import ENDLESS, instant, months_between, wall_clock
from perdure._ingest.readers.document import Reading, Unreadable

_TIME = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d):?(\d\d):?(\d\d)?(?:\.\d+)? ?(Z)?|Z)?", re.I)
_MARKUP = re.compile(
    r"</?(?:html(?:-blob)?|body|a|b|i|u|p|br|div|span|ul|ol|li|font|strong|em)\b[^<>]*+>", re.I
)
_DESCRIPTION_CHARACTERS = 100_000
_SHORT_SERIES_SECONDS = 3 * 365 * 86_400
_DETAILS = ("title", "location", "attendees", "description")


class _Time(NamedTuple):
    value: date
    """A date for a whole day, and otherwise a datetime, which is naive if it floats."""
    zone: str | None


def read(path: str, data: bytes) -> Reading:
    blocks, warnings = content_lines.read(data, ("VCALENDAR", "VTIMEZONE", "VEVENT", "VTODO"))
    if not blocks:
        raise Unreadable("not an iCalendar file: it has no BEGIN:VCALENDAR")
    calendars: list[list[Block]] = [[Block("VCALENDAR", 0)]]
    for block in blocks:
        if block.name == "VCALENDAR":
            calendars.append([])
        calendars[-1].append(block)
    found = [
        record for head, *rest in calendars for record in _Calendar(path, head, rest, warnings).records()
    ]
    if not calendars[-1][0].is_whole and len(calendars) > 1:
        warnings.append("it has no END:VCALENDAR, so it may be cut short")
    return Reading(list({record.id: record for record in found}.values()), warnings)


class _Calendar:
    def __init__(self, path: str, head: Block, blocks: list[Block], warnings: list[str]) -> None:
        self._path, self._blocks, self._warnings = path, blocks, warnings
        self._name = (
            head.phrase("X-WR-CALNAME") or head.phrase("NAME") or path.rpartition("/")[2].rpartition(".")[0]
        )
        self._home = recurrence.named(head.text("X-WR-TIMEZONE"))
        self._is_cancellation = head.text("METHOD").upper() == "CANCEL"
        self._zones = {
            block.text("TZID").strip('"'): recurrence.named(block.text("TZID")) or recurrence.defined(block)
            for block in blocks
            if block.name == "VTIMEZONE"
        }

    def records(self) -> list[Record]:
        found = [self._task(block) for block in self._blocks if block.name == "VTODO"]
        by_uid: defaultdict[str, list[Block]] = defaultdict(list)
        for block in self._blocks:
            if block.name == "VEVENT":
                by_uid[block.phrase("UID") or _made_uid(block)].append(block)
        for uid, blocks in by_uid.items():
            blocks.sort(key=_version)
            changes = [block for block in blocks if block.all("RECURRENCE-ID")]
            masters = [block for block in blocks if not block.all("RECURRENCE-ID")]
            # Some feeds give all their events one UID. Those are not versions of each other.
            twins = [block for block in masters if _version(block) == _version(masters[-1])]
            distinct = {_made_uid(block): block for block in twins}
            if len(distinct) > 1:
                for number, (made, block) in enumerate(distinct.items()):
                    found += self._event(f"{uid} {made}", block, [] if number else changes)
            else:
                found += self._event(uid, masters[-1] if masters else None, changes)
        return found

    def _skip(self, block: Block, problem: Exception) -> None:
        title = f" {block.phrase('SUMMARY')[:60]!r}" if block.phrase("SUMMARY") else ""
        reason = "its dates are out of range" if isinstance(problem, OverflowError) else problem
        self._warnings.append(f"the event{title} at line {block.number} was skipped: {reason}")

    def _event(self, uid: str, master: Block | None, exceptions: list[Block]) -> list[Record]:
        lead = master or exceptions[0]
        try:
            details, start = self._details(lead)
            series: dict[str, Any] = {"zone": start.zone}
            series |= self._series(lead, start) if master else {"only_changes": True}
            changes = {}
            for block in exceptions:
                try:
                    change = self._change(block, details, start)
                    changes[change["was"]] = change
                except (ValueError, OverflowError) as problem:
                    self._skip(block, problem)
            if changes:
                series["changes"] = [changes[was] for was in sorted(changes)]
            return [self._record(uid, lead, details, series, max(map(_version, [lead, *exceptions])))]
        except (ValueError, OverflowError, InvalidInput) as problem:
            self._skip(lead, problem)
            return []

    def _time(self, written: str, line: Line, otherwise: str | None) -> _Time:
        if not (match := _TIME.fullmatch(written.strip())):
            raise ValueError(f"{written[:40]!r} is not a date")
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
        try:
            value = datetime(year, month, day, hour, minute, min(second, 59))
        except ValueError:
            raise ValueError(f"{written[:40]!r} is not a date") from None
        if not match[4]:
            return _Time(value.date(), None)
        zone = "UTC" if match[7] else otherwise
        if not match[7] and (tzid := line.parameters.get("TZID")):
            zone = self._zones.get(tzid) or recurrence.named(tzid)
            if not zone:
                zone = otherwise
                self._warnings.append(f"the time zone {tzid[:60]!r} is unknown, so its times count as local")
        return _Time(value.replace(tzinfo=recurrence.load(zone)), zone)

    def _details(self, block: Block) -> tuple[dict[str, Any], _Time]:
        if not block.is_whole:
            raise ValueError("it has no END:VEVENT")
        if not (lines := block.all("DTSTART") or block.all("RECURRENCE-ID")):
            raise ValueError("it has no start (DTSTART)")
        start, zone = self._time(lines[0].value, lines[0], self._home)
        if isinstance(start, datetime) and zone == "UTC" and self._home and lines[0].text.endswith("Z"):
            start, zone = start.astimezone(recurrence.load(self._home)), self._home  # As Google means it.
        end = start
        if lines := block.all("DTEND"):
            end = self._time(lines[0].value, lines[0], zone).value
        elif block.all("DURATION"):
            end = _after(start, _duration(block.text("DURATION")))
        if not isinstance(start, datetime) or block.text("X-MICROSOFT-CDO-ALLDAYEVENT").upper() == "TRUE":
            start, end, zone = _day(start), max(_day(end), _day(start) + timedelta(1)), None
        else:
            end = (
                end if isinstance(end, datetime) else datetime.combine(end, datetime.min.time(), start.tzinfo)
            )
            end = max(start, end, key=instant)
        if not 100 < instant(start).year <= instant(end).year < 9999:
            raise OverflowError
        details: dict[str, Any] = {
            "title": block.phrase("SUMMARY"),
            "start": start.isoformat(),
            "end": end.isoformat(),
            "location": block.phrase("LOCATION"),
            "attendees": _attendees(block),
            "description": _plain(block.text("DESCRIPTION")[:_DESCRIPTION_CHARACTERS]),
        }
        if self._is_cancellation or block.text("STATUS").upper() in ("CANCELLED", "CANCELED"):
            details["cancelled"] = True
        return details, _Time(start, zone)

    def _on_clock(self, written: str, line: Line, start: _Time) -> date:
        """A time that names an occurrence, on the series' wall clock. A date stands for its whole day."""
        value = self._time(written, line, start.zone).value
        if not isinstance(value, datetime) or not isinstance(start.value, datetime):
            return _day(value)
        return wall_clock(value, start.zone)

    def _series(self, block: Block, start: _Time) -> dict[str, Any]:
        first = wall_clock(start.value, start.zone)
        series: dict[str, Any] = {"rules": [], "added": {}, "removed": []}
        for line in block.all("RRULE"):
            parts = recurrence.parts(line.value)
            rule, last = recurrence.settled(parts, first)
            if "UNTIL" in parts and not parts["UNTIL"].startswith("9999"):
                until = self._on_clock(parts["UNTIL"], Line({}, ""), start)
                until = until if isinstance(until, datetime) else datetime.combine(until, datetime.max.time())
                last = min(last or until, until.replace(microsecond=0))
            series["rules"].append({"rule": rule, "until": last and last.isoformat()})
        for line in block.all("RDATE"):
            for written in filter(None, line.parts(",")):
                begin, _, end = written.partition("/")
                at = self._on_clock(begin, line, start)
                at = at if isinstance(at, datetime) else datetime.combine(at, first.time())
                ends = end and (at + _duration(end) if "P" in end else self._on_clock(end, line, start))
                series["added"][at.isoformat()] = ends.isoformat() if ends else None
        for line in block.all("EXDATE"):
            series["removed"] += [
                self._on_clock(one, line, start).isoformat() for one in line.parts(",") if one
            ]
        if block.all("EXRULE"):
            self._warnings.append(f"the obsolete EXRULE of the event at line {block.number} is not applied")
        return {name: value for name, value in series.items() if value}

    def _change(self, block: Block, usual: dict[str, Any], start: _Time) -> dict[str, Any]:
        details, _ = self._details(block)
        line = block.all("RECURRENCE-ID")[0]
        details["title"] = details["title"] or usual["title"]
        change = {
            name: value for name, value in details.items() if name not in _DETAILS or value != usual[name]
        }
        change["was"] = self._on_clock(line.value, line, start).isoformat()
        if line.parameters.get("RANGE", "").upper() == "THISANDFUTURE":
            change["onward"] = True
        return change

    def _record(
        self, uid: str, lead: Block, details: dict[str, Any], series: dict[str, Any], version: tuple[int, str]
    ) -> Record:
        changes = series.get("changes", [])
        people = [naming.attendee(one) for each in (details, *changes) for one in each.get("attendees", ())]
        metadata = {
            name: value for name, value in details.items() if name not in ("title", "description")
        } | {
            "uid": uid,
            "calendar": self._name,
            "sequence": version[0],
            "emails": sorted({one.email for one in people if one.email}),
            "names": naming.lookup_keys(one.name for one in people),
        }
        metadata = {name: value for name, value in metadata.items() if value}
        reach = _reach(details, series)
        if series.keys() - {"zone"}:
            metadata["series"] = series
        return Record(
            id=f"{self._path}#{content_id(uid)}",
            kind="event",
            title=details["title"] or "(no title)",
            text=_text(details, series),
            tags=list(
                dict.fromkeys(phrase(tag) for one in lead.all("CATEGORIES") for tag in one.parts(",") if tag)
            )[:100],
            metadata=validate_metadata(metadata | reach | {"months": _months(details, series, reach)}),
            created=_stamp(lead.text("CREATED")),
            updated=_stamp(version[1]),
        )

    def _task(self, block: Block) -> Record:
        is_done = block.text("STATUS").upper() in ("COMPLETED", "CANCELLED") or block.all("COMPLETED")
        due = _TIME.match(block.text("DUE"))
        title = block.phrase("SUMMARY") or "(no title)"
        line = f"- [{'x' if is_done else ' '}] {title}" + (
            f" (due {due[1]}-{due[2]}-{due[3]})" if due else ""
        )
        return Record(
            id=f"{self._path}#{content_id('task', block.phrase('UID') or _made_uid(block))}",
            title=title,
            text=f"{line}\n\n{block.text('DESCRIPTION')[:_DESCRIPTION_CHARACTERS]}".strip(),
            updated=_stamp(_version(block)[1]),
        )


def _made_uid(block: Block) -> str:
    return content_id(block.text("SUMMARY"), block.text("DTSTART"), block.text("LOCATION"))


def _version(block: Block) -> tuple[int, str]:
    sequence = block.text("SEQUENCE")[:9]
    return int(sequence) if sequence.isdecimal() else 0, block.text("LAST-MODIFIED") or block.text("DTSTAMP")


def _stamp(written: str) -> datetime | None:
    try:
        return datetime.fromisoformat(written.upper()).astimezone(UTC)
    except (ValueError, OverflowError):  # The file's own time then stands in.
        return None


def _day(value: date) -> date:
    return value.date() if isinstance(value, datetime) else value


def _duration(written: str) -> timedelta:
    from icalendar import vDuration

    try:
        return vDuration(written.upper()).td
    except ValueError:
        raise ValueError(f"{written[:40]!r} is not a duration") from None


def _after(start: date, length: timedelta) -> date:
    """Where the clocks change, a duration's days go by the clock and its hours do not."""
    if not isinstance(start, datetime) or not start.tzinfo:
        return start + length
    days = timedelta(length.days)
    return ((start + days).astimezone(UTC) + length - days).astimezone(start.tzinfo)


def _plain(description: str) -> str:
    """Google writes HTML here."""
    if not _MARKUP.search(description):
        return description
    broken = re.sub(r"(?i)<(?:br ?/?|/p|/div|/li)>", "\n", description)
    return html.unescape(_MARKUP.sub("", broken)).strip()


def _attendees(block: Block) -> list[str]:
    """The people who take part: neither rooms nor those who declined."""
    found: dict[str, naming.Attendee] = {}
    declined = set()
    for line in (*block.all("ORGANIZER"), *block.all("ATTENDEE")):
        settings = line.parameters
        email = next(iter(naming.emails_in(f"{settings.get('EMAIL', '')} {line.text}")), "")
        name = phrase(settings.get("CN", "").replace("\\", "")).strip("'")
        one = naming.Attendee("" if "@" in name else naming.in_order(name), email)
        if settings.get("PARTSTAT", "").upper() == "DECLINED":
            declined.add(one.email or one.name)
        is_place = (
            settings.get("CUTYPE", "").upper() in ("ROOM", "RESOURCE") or ".calendar.google." in line.value
        )
        if str(one) and not is_place and (one.name or one.email not in found):
            found[one.email or one.name] = one
    return [str(one) for key, one in found.items() if key not in declined]


def _months(details: dict[str, Any], series: dict[str, Any], reach: dict[str, int]) -> list[int]:
    """When it may start, for the index: the months like 202603, or for a long series those of any year."""
    first, last = reach["start_seconds"], reach.get("last_seconds", reach["start_seconds"])
    if last - first < _SHORT_SERIES_SECONDS:
        return months_between(datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(last, UTC))
    changes = series.get("changes", [])
    if any(one.get("onward") for one in changes) or any(
        not rule["rule"].startswith("FREQ=YEARLY") or "BY" in rule["rule"] for rule in series.get("rules", ())
    ):
        return list(range(1, 13))
    starts = [*(one["start"] for one in (details, *changes)), *series.get("added", ())]
    return sorted({datetime.fromisoformat(start).month for start in starts})


def _reach(details: dict[str, Any], series: dict[str, Any]) -> dict[str, int]:
    """The first start, the last start and the last end, by which the store finds the record."""

    def seconds(written: str) -> int:
        value = datetime.fromisoformat(written)
        return int(value.replace(tzinfo=value.tzinfo or recurrence.load(series["zone"])).timestamp())

    changes = series.get("changes", [])
    times = [(seconds(one["start"]), seconds(one["end"])) for one in (details, *changes)]
    starts = [start for start, _ in times] + [seconds(start) for start in series.get("added", ())]
    first = min(starts)
    starts += [seconds(rule["until"]) if rule["until"] else ENDLESS for rule in series.get("rules", ())]
    moved = [seconds(one["start"]) - seconds(one["was"]) for one in changes if one.get("onward")]
    last = max(starts) + max([0, *moved])
    ends = [seconds(end) for end in series.get("added", {}).values() if end]
    reach = {"start_seconds": first, "end_seconds": max([last + max(b - a for a, b in times), *ends])}
    return reach | ({"last_seconds": last} if last > first else {})


def _text(details: dict[str, Any], series: dict[str, Any]) -> str:
    """What search reads: a few lines of facts, a blank line, and the description."""
    how_often = (recurrence.parts(rule["rule"]) for rule in series.get("rules", ()))
    repeats = "".join(
        f", repeats {rule['FREQ'].lower()}"
        + (f" (every {n})" if (n := rule.get("INTERVAL", "1")) != "1" else "")
        for rule in how_often
    )
    lines = [
        details["title"] + (" (cancelled)" if details.get("cancelled") else ""),
        f"When: {_spoken(details['start'])}{repeats}",
        details["location"] and f"Where: {details['location']}",
        details["attendees"] and f"With: {', '.join(details['attendees'])}",
    ]
    for change in series.get("changes", ()):
        news = [
            change.get("title"),
            change.get("location"),
            *change.get("attendees", ()),
            change.get("description"),
        ]
        if any(news) and not change.get("cancelled"):
            lines.append(" ".join(f"On {_spoken(change['start'])}: {', '.join(filter(None, news))}".split()))
    return "\n".join(filter(None, lines)) + (
        f"\n\n{details['description']}" if details["description"] else ""
    )


def _spoken(written: str) -> str:
    value = datetime.fromisoformat(written)
    clock = f" {value:%H:%M %Z}".rstrip() if "T" in written else ""
    return f"{value:%A} {value.day} {value:%B %Y}{clock}"
