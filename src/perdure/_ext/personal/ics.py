"""Reads iCalendar files. An event and its exceptions become one record, which `series` expands."""

import html
import re
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.records import Record
from perdure._base.validation import content_id, validate_metadata
from perdure._ext.personal import content_lines, naming, recurrence
from perdure._ext.personal.content_lines import Block, Line, to_one_line
from perdure._ext.personal.series import ENDLESS, list_months, to_local, to_wall_clock
from perdure._ingest.readers.document import ReadResult, Unreadable
from perdure._ingest.readers.html import to_blocks

_TIME = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d):?(\d\d):?(\d\d)?(?:\.\d+)? ?(Z)?|Z)?", re.I)
_MARKUP = re.compile(
    r"</?(?:html(?:-blob)?|body|a|b|i|u|p|br|div|span|ul|ol|li|font|strong|em)\b[^<>]*+>", re.I
)
_DESCRIPTION_CHARACTERS = 100_000
_SHORT_SERIES_SECONDS = 3 * 365 * 86_400
_FACTS = ("COMMENT", "CONTACT", "RESOURCES", "URL", "CONFERENCE")
_DETAILS = ("title", "location", "attendees", "description")


class _Time(NamedTuple):
    value: date
    """A date for an all-day event. Otherwise a datetime, which is naive for floating time."""
    zone: str | None


def read(path: str, data: bytes) -> ReadResult:
    blocks, warnings = content_lines.read(data, ("VCALENDAR", "VTIMEZONE", "VEVENT", "VTODO", "VJOURNAL"))
    if not blocks:
        raise Unreadable("not an iCalendar file: it has no BEGIN:VCALENDAR")
    calendars: list[list[Block]] = [[Block("VCALENDAR", 0)]]
    for block in blocks:
        if block.name == "VCALENDAR":
            calendars.append([])
        calendars[-1].append(block)
    found = [
        record for head, *rest in calendars for record in _Calendar(path, head, rest, warnings).make_records()
    ]
    if not calendars[-1][0].is_whole and len(calendars) > 1:
        warnings.append("it has no END:VCALENDAR, so it may be truncated")
    return ReadResult(list({record.id: record for record in found}.values()), warnings)


class _Calendar:
    def __init__(self, path: str, head: Block, blocks: list[Block], warnings: list[str]) -> None:
        self._path, self._blocks, self._warnings = path, blocks, warnings
        self._name = (
            head.get_one_line("X-WR-CALNAME")
            or head.get_one_line("NAME")
            or path.rpartition("/")[2].rpartition(".")[0]
        )
        self._default_zone = recurrence.find_zone_name(head.get_text("X-WR-TIMEZONE"))
        self._is_cancellation = head.get_text("METHOD").upper() == "CANCEL"
        self._zones = {
            block.get_text("TZID").strip('"'): recurrence.find_zone_name(block.get_text("TZID"))
            or recurrence.make_zone_definition(block)
            for block in blocks
            if block.name == "VTIMEZONE"
        }

    def make_records(self) -> list[Record]:
        found = [self._read_note(block) for block in self._blocks if block.name in ("VTODO", "VJOURNAL")]
        by_uid: defaultdict[str, list[Block]] = defaultdict(list)
        for block in self._blocks:
            if block.name == "VEVENT":
                by_uid[block.get_one_line("UID") or _make_uid(block)].append(block)
        for uid, blocks in by_uid.items():
            blocks.sort(key=_get_version)
            changes = [block for block in blocks if block.get_all("RECURRENCE-ID")]
            masters = [block for block in blocks if not block.get_all("RECURRENCE-ID")]
            # Some feeds give all their events one UID. Those are not versions of each other.
            same_version = [block for block in masters if _get_version(block) == _get_version(masters[-1])]
            distinct = {_make_uid(block): block for block in same_version}
            if len(distinct) > 1:
                for number, (made_uid, block) in enumerate(distinct.items()):
                    found += self._read_event(f"{uid} {made_uid}", block, [] if number else changes)
            else:
                found += self._read_event(uid, masters[-1] if masters else None, changes)
        return found

    def _skip(self, block: Block, problem: Exception) -> None:
        title = f" {block.get_one_line('SUMMARY')[:60]!r}" if block.get_one_line("SUMMARY") else ""
        reason = "its dates are out of range" if isinstance(problem, OverflowError) else problem
        self._warnings.append(f"the event{title} at line {block.number} was skipped: {reason}")

    def _read_event(self, uid: str, master: Block | None, exceptions: list[Block]) -> list[Record]:
        main = master or exceptions[0]
        try:
            details, start = self._read_details(main)
            series: dict[str, Any] = {"zone": start.zone}
            series |= self._read_series(main, start) if master else {"only_changes": True}
            changes = {}
            for block in exceptions:
                try:
                    change = self._read_change(block, details, start)
                    changes[change["was"]] = change
                except (ValueError, OverflowError) as problem:
                    self._skip(block, problem)
            if changes:
                series["changes"] = [changes[was] for was in sorted(changes)]
            return [
                self._make_record(uid, main, details, series, max(map(_get_version, [main, *exceptions])))
            ]
        except (ValueError, OverflowError, InvalidInput) as problem:
            self._skip(main, problem)
            return []

    def _parse_time(self, written: str, line: Line, default_zone: str | None) -> _Time:
        if not (match := _TIME.fullmatch(written.strip())):
            raise ValueError(f"{written[:40]!r} is not a date")
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
        try:
            value = datetime(year, month, day, hour, minute, min(second, 59))
        except ValueError:
            raise ValueError(f"{written[:40]!r} is not a date") from None
        if not match[4]:
            return _Time(value.date(), None)
        zone = "UTC" if match[7] else default_zone
        if not match[7] and (tzid := line.parameters.get("TZID")):
            zone = self._zones.get(tzid) or recurrence.find_zone_name(tzid)
            if not zone:
                zone = default_zone
                self._warnings.append(f"the time zone {tzid[:60]!r} is unknown, so its times count as local")
        return _Time(value.replace(tzinfo=recurrence.load_zone(zone)), zone)

    def _read_details(self, block: Block) -> tuple[dict[str, Any], _Time]:
        if not block.is_whole:
            raise ValueError("it has no END:VEVENT")
        if not (lines := block.get_all("DTSTART") or block.get_all("RECURRENCE-ID")):
            raise ValueError("it has no start (DTSTART)")
        start, zone = self._parse_time(lines[0].value, lines[0], self._default_zone)
        if (
            isinstance(start, datetime)
            and zone == "UTC"
            and self._default_zone
            and lines[0].text.endswith("Z")
        ):
            # Google writes UTC times, but means the calendar's zone.
            start, zone = start.astimezone(recurrence.load_zone(self._default_zone)), self._default_zone
        end = start
        if lines := block.get_all("DTEND"):
            end = self._parse_time(lines[0].value, lines[0], zone).value
        elif block.get_all("DURATION"):
            end = _add_duration(start, _parse_duration(block.get_text("DURATION")))
        if not isinstance(start, datetime) or block.get_text("X-MICROSOFT-CDO-ALLDAYEVENT").upper() == "TRUE":
            start, end, zone = _to_date(start), max(_to_date(end), _to_date(start) + timedelta(1)), None
        else:
            end = (
                end if isinstance(end, datetime) else datetime.combine(end, datetime.min.time(), start.tzinfo)
            )
            end = max(start, end, key=to_local)
        if not 100 < to_local(start).year <= to_local(end).year < 9999:
            raise OverflowError
        details: dict[str, Any] = {
            "title": block.get_one_line("SUMMARY"),
            "start": start.isoformat(),
            "end": end.isoformat(),
            "location": block.get_one_line("LOCATION"),
            "attendees": _read_attendees(block),
            "description": _read_description(block),
        }
        if self._is_cancellation or block.get_text("STATUS").upper() in ("CANCELLED", "CANCELED"):
            details["cancelled"] = True
        return details, _Time(start, zone)

    def _parse_wall_clock(self, written: str, line: Line, start: _Time) -> date:
        """Parse an occurrence's time onto the wall clock of its series. A date means the whole day."""
        value = self._parse_time(written, line, start.zone).value
        if not isinstance(value, datetime) or not isinstance(start.value, datetime):
            return _to_date(value)
        return to_wall_clock(value, start.zone)

    def _read_series(self, block: Block, start: _Time) -> dict[str, Any]:
        first = to_wall_clock(start.value, start.zone)
        series: dict[str, Any] = {"rules": [], "added": {}, "removed": []}
        for line in block.get_all("RRULE"):
            parts = recurrence.split_rule(line.value)
            rule, last = recurrence.normalize_rule(parts, first)
            if "UNTIL" in parts and not parts["UNTIL"].startswith("9999"):
                until = self._parse_wall_clock(parts["UNTIL"], Line({}, ""), start)
                until = until if isinstance(until, datetime) else datetime.combine(until, datetime.max.time())
                last = min(last or until, until.replace(microsecond=0))
            series["rules"].append({"rule": rule, "until": last and last.isoformat()})
        for line in block.get_all("RDATE"):
            for written in filter(None, line.split(",")):
                begin, _, end = written.partition("/")
                at = self._parse_wall_clock(begin, line, start)
                at = at if isinstance(at, datetime) else datetime.combine(at, first.time())
                ends = end and (
                    at + _parse_duration(end) if "P" in end else self._parse_wall_clock(end, line, start)
                )
                series["added"][at.isoformat()] = ends.isoformat() if ends else None
        for line in block.get_all("EXDATE"):
            series["removed"] += [
                self._parse_wall_clock(one, line, start).isoformat() for one in line.split(",") if one
            ]
        if block.get_all("EXRULE"):
            self._warnings.append(f"the obsolete EXRULE of the event at line {block.number} is not applied")
        return {name: value for name, value in series.items() if value}

    def _read_change(self, block: Block, base: dict[str, Any], start: _Time) -> dict[str, Any]:
        details, _ = self._read_details(block)
        line = block.get_all("RECURRENCE-ID")[0]
        details["title"] = details["title"] or base["title"]
        change = {
            name: value for name, value in details.items() if name not in _DETAILS or value != base[name]
        }
        change["was"] = self._parse_wall_clock(line.value, line, start).isoformat()
        if line.parameters.get("RANGE", "").upper() == "THISANDFUTURE":
            change["onward"] = True
        return change

    def _make_record(
        self, uid: str, main: Block, details: dict[str, Any], series: dict[str, Any], version: tuple[int, str]
    ) -> Record:
        changes = series.get("changes", [])
        people = [
            naming.parse_attendee(one) for each in (details, *changes) for one in each.get("attendees", ())
        ]
        metadata = {
            name: value for name, value in details.items() if name not in ("title", "description")
        } | {
            "uid": uid,
            "calendar": self._name,
            "sequence": version[0],
            "emails": sorted({one.email for one in people if one.email}),
            "names": naming.make_lookup_keys(one.name for one in people),
        }
        metadata = {name: value for name, value in metadata.items() if value}
        bounds = _compute_bounds(details, series)
        if series.keys() - {"zone"}:
            metadata["series"] = series
        return Record(
            id=f"{self._path}#{content_id(uid)}",
            kind="event",
            title=details["title"] or "(no title)",
            text=_make_text(details, series, _list_facts(main, _FACTS)),
            tags=list(
                dict.fromkeys(
                    to_one_line(tag) for one in main.get_all("CATEGORIES") for tag in one.split(",") if tag
                )
            )[:100],
            metadata=validate_metadata(
                metadata | bounds | {"months": _list_start_months(details, series, bounds)}
            ),
            created=_parse_timestamp(main.get_text("CREATED")),
            updated=_parse_timestamp(version[1]),
        )

    def _read_note(self, block: Block) -> Record:
        """Read a to-do or a journal entry."""
        is_done = block.get_text("STATUS").upper() in ("COMPLETED", "CANCELLED") or block.get_all("COMPLETED")
        due = _TIME.match(block.get_text("DUE"))
        title = block.get_one_line("SUMMARY") or "(no title)"
        line = f"- [{'x' if is_done else ' '}] {title}" + (
            f" (due {due[1]}-{due[2]}-{due[3]})" if due else ""
        )
        facts = [
            line if block.name == "VTODO" else title,
            *_list_facts(block, ("LOCATION", "CATEGORIES", *_FACTS)),
        ]
        return Record(
            id=f"{self._path}#{content_id('task', block.get_one_line('UID') or _make_uid(block))}",
            title=title,
            text="\n".join([*facts, "", _read_description(block)]).strip(),
            created=_parse_timestamp(block.get_text("DTSTART")) if block.name == "VJOURNAL" else None,
            updated=_parse_timestamp(_get_version(block)[1]),
        )


def _make_uid(block: Block) -> str:
    return content_id(block.get_text("SUMMARY"), block.get_text("DTSTART"), block.get_text("LOCATION"))


def _get_version(block: Block) -> tuple[int, str]:
    sequence = block.get_text("SEQUENCE")[:9]
    return int(sequence) if sequence.isdecimal() else 0, block.get_text("LAST-MODIFIED") or block.get_text(
        "DTSTAMP"
    )


def _parse_timestamp(written: str) -> datetime | None:
    try:
        return datetime.fromisoformat(written.upper()).astimezone(UTC)
    except (ValueError, OverflowError):  # The file's modification time is used instead.
        return None


def _to_date(value: date) -> date:
    return value.date() if isinstance(value, datetime) else value


def _parse_duration(written: str) -> timedelta:
    from icalendar import vDuration

    try:
        return vDuration(written.upper()).td
    except ValueError:
        raise ValueError(f"{written[:40]!r} is not a duration") from None


def _add_duration(start: date, length: timedelta) -> date:
    """Add a duration. Across a daylight saving change, days follow the clock and hours are elapsed time."""
    if not isinstance(start, datetime) or not start.tzinfo:
        return start + length
    days = timedelta(length.days)
    return ((start + days).astimezone(UTC) + length - days).astimezone(start.tzinfo)


def _list_facts(block: Block, names: tuple[str, ...]) -> list[str]:
    lines = (
        f"{name.capitalize()}: {' '.join(one.text.split())}" for name in names for one in block.get_all(name)
    )
    return list(dict.fromkeys(lines))


def _read_description(block: Block) -> str:
    """Google writes HTML in descriptions, and Outlook may write only the HTML form."""
    written = "\n\n".join(line.text for line in block.get_all("DESCRIPTION"))
    if not written:
        return to_blocks(block.get_text("X-ALT-DESC"))[:_DESCRIPTION_CHARACTERS]
    description = written[:_DESCRIPTION_CHARACTERS]
    if not _MARKUP.search(description):
        return description
    broken = re.sub(r"(?i)<(?:br ?/?|/p|/div|/li)>", "\n", description)
    return html.unescape(_MARKUP.sub("", broken)).strip()


def _read_attendees(block: Block) -> list[str]:
    """List the people who take part, without rooms and those who declined."""
    found: dict[str, naming.Attendee] = {}
    declined = set()
    for line in (*block.get_all("ORGANIZER"), *block.get_all("ATTENDEE")):
        settings = line.parameters
        email = next(iter(naming.find_emails(f"{settings.get('EMAIL', '')} {line.text}")), "")
        name = to_one_line(settings.get("CN", "").replace("\\", "")).strip("'")
        one = naming.Attendee("" if "@" in name else naming.put_given_name_first(name), email)
        if settings.get("PARTSTAT", "").upper() == "DECLINED":
            declined.add(one.email or one.name)
        is_place = (
            settings.get("CUTYPE", "").upper() in ("ROOM", "RESOURCE") or ".calendar.google." in line.value
        )
        if str(one) and not is_place and (one.name or one.email not in found):
            found[one.email or one.name] = one
    return [str(one) for key, one in found.items() if key not in declined]


def _list_start_months(details: dict[str, Any], series: dict[str, Any], bounds: dict[str, int]) -> list[int]:
    """List the months in which it may start, for the index: like 202603, or 1 to 12 for a long series."""
    first, last = bounds["start_seconds"], bounds.get("last_seconds", bounds["start_seconds"])
    if last - first < _SHORT_SERIES_SECONDS:
        return list_months(datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(last, UTC))
    changes = series.get("changes", [])
    if any(one.get("onward") for one in changes) or any(
        not rule["rule"].startswith("FREQ=YEARLY") or "BY" in rule["rule"] for rule in series.get("rules", ())
    ):
        return list(range(1, 13))
    starts = [*(one["start"] for one in (details, *changes)), *series.get("added", ())]
    return sorted({datetime.fromisoformat(start).month for start in starts})


def _compute_bounds(details: dict[str, Any], series: dict[str, Any]) -> dict[str, int]:
    """Return the first start, last start and last end, which the store uses to find the record."""

    def to_seconds(written: str) -> int:
        value = datetime.fromisoformat(written)
        return int(value.replace(tzinfo=value.tzinfo or recurrence.load_zone(series["zone"])).timestamp())

    changes = series.get("changes", [])
    times = [(to_seconds(one["start"]), to_seconds(one["end"])) for one in (details, *changes)]
    starts = [start for start, _ in times] + [to_seconds(start) for start in series.get("added", ())]
    first = min(starts)
    starts += [to_seconds(rule["until"]) if rule["until"] else ENDLESS for rule in series.get("rules", ())]
    moved = [to_seconds(one["start"]) - to_seconds(one["was"]) for one in changes if one.get("onward")]
    last = max(starts) + max([0, *moved])
    ends = [to_seconds(end) for end in series.get("added", {}).values() if end]
    bounds = {"start_seconds": first, "end_seconds": max([last + max(b - a for a, b in times), *ends])}
    return bounds | ({"last_seconds": last} if last > first else {})


def _make_text(details: dict[str, Any], series: dict[str, Any], facts: list[str]) -> str:
    """Make the searchable text: a few lines of facts, a blank line, and the description."""
    how_often = (recurrence.split_rule(rule["rule"]) for rule in series.get("rules", ()))
    repeats = "".join(
        f", repeats {rule['FREQ'].lower()}"
        + (f" (every {n})" if (n := rule.get("INTERVAL", "1")) != "1" else "")
        for rule in how_often
    )
    lines = [
        details["title"] + (" (cancelled)" if details.get("cancelled") else ""),
        f"When: {_format_time(details['start'])}{repeats}",
        details["location"] and f"Where: {details['location']}",
        details["attendees"] and f"With: {', '.join(details['attendees'])}",
        *facts,
    ]
    for change in series.get("changes", ()):
        changed_values = [
            change.get("title"),
            change.get("location"),
            *change.get("attendees", ()),
            change.get("description"),
        ]
        if any(changed_values) and not change.get("cancelled"):
            lines.append(
                " ".join(
                    f"On {_format_time(change['start'])}: {', '.join(filter(None, changed_values))}".split()
                )
            )
    return "\n".join(filter(None, lines)) + (
        f"\n\n{details['description']}" if details["description"] else ""
    )


def _format_time(written: str) -> str:
    value = datetime.fromisoformat(written)
    clock = f" {value:%H:%M %Z}".rstrip() if "T" in written else ""
    return f"{value:%A} {value.day} {value:%B %Y}{clock}"
