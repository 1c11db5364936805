"""What reaches a team's store only once its owner says so. A folder is its owner's, and takes everything."""

import time
from collections.abc import Iterable

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.records import Record
from perdure._base.validation import abridged
from perdure._sources.finding import private
from perdure._storage.protocol import Reader, Storage, Writer
from perdure._store import capture_settings, marks

PERSONAL = {"session": "conversations", "event": "events", "person": "people"}
"""The kinds of record, and what their owner calls them."""


def subject(record: Record) -> str | None:
    """Which of the personal things a record is, if any. What comes with one counts too, such as a to-do."""
    source = record.source or ""
    is_from_file = record.origin == "file"
    if "distilled_from" in record.metadata or (is_from_file and private.is_client_state(source)):
        return PERSONAL["session"]
    if is_from_file and source.lower().endswith((".ics", ".ical")):
        return PERSONAL["event"]
    return PERSONAL.get(record.kind)


def withheld(reader: Reader) -> list[str]:
    """What this machine keeps to itself."""
    if reader.machine is None:
        return []
    shared = marks.own(reader, marks.SHARED)
    return [one for one in PERSONAL.values() if one not in shared]


def reason(what: str) -> str:
    return f"{what} are not shared with the team; `perdure share {what}` lets them in"


def require(reader: Reader, what: str | None) -> None:
    if what and what in withheld(reader):
        raise NotAllowed(f"Your {reason(what)}.")


def checked(subjects: Iterable[str]) -> list[str]:
    given = [subjects] if isinstance(subjects, str) else list(subjects)
    for one in given:
        if one not in PERSONAL.values():
            raise InvalidInput(f"{abridged(one)} cannot be shared. Name conversations, events or people.")
    return given


def switch(storage: Storage, subjects: Iterable[str], on: bool) -> list[str]:
    """Start or stop sharing, and return what is shared. What has reached the team stays there."""
    given = checked(subjects)
    if storage.machine is None:
        raise InvalidInput(
            f"The store in {storage.folder} is this machine's own, so there is no team to share with. "
            "`perdure migrate postgresql://…` moves it to one."
        )
    if given:
        with storage.write() as writer:
            if "conversations" in given:
                _note_gap(writer, on)
            marks.set_own(writer, marks.SHARED, dict.fromkeys(given, on or None))
    with storage.read() as reader:
        return [one for one in PERSONAL.values() if one not in withheld(reader)]


def _note_gap(writer: Writer, on: bool) -> None:
    """What is said after sharing was stopped stays out when it is started again."""
    since = marks.own(writer, marks.UNSHARED).get("conversations")
    if on and since:
        gap = capture_settings.Gap(capture_settings.EVERY_PROJECT, since, time.time())
        capture_settings.add_gap(writer, gap)
        marks.set_own(writer, marks.UNSHARED, {"conversations": None})
    elif not on and "conversations" not in withheld(writer):
        marks.set_own(writer, marks.UNSHARED, {"conversations": time.time()})
