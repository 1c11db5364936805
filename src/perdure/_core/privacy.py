"""When and where conversations are not captured: now, and in the past.

What reaches a team's store only once its owner says so. A folder is its owner's, and takes everything.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core import state
from perdure._ingest import private
from perdure._storage.protocol import Reader, Storage, Writer

EVERY_PROJECT = ""


class Gap(NamedTuple):
    """A time in which capture was paused or off, in seconds since 1970. Nothing said in it is ever stored."""

    project: str
    since: float
    until: float


class CaptureSettings(NamedTuple):
    paused: bool
    off: list[str]
    """The projects whose conversations are never captured."""
    shared: bool
    """False while this machine keeps its conversations from a team's store, which then gets none."""


def read_off(reader: Reader) -> dict[str, float]:
    """Since when capture is off, by project."""
    return state.own(reader, state.CAPTURE_OFF)


def read_gaps(reader: Reader) -> list[Gap]:
    return [Gap(*value) for value in state.own(reader, state.CAPTURE_GAPS).values()]


def switch_off(writer: Writer, project: str, since: float) -> None:
    if project not in read_off(writer):
        state.set_own(writer, state.CAPTURE_OFF, {project: since})


def switch_on(writer: Writer, project: str, until: float) -> None:
    if since := read_off(writer).get(project):
        state.set_own(writer, state.CAPTURE_OFF, {project: None})
        add_gap(writer, Gap(project, since, until))


def adopt(writer: Writer, off: dict[str, float], gaps: Iterable[Gap]) -> list[str]:
    """Take over another store's settings. Return the projects for which capture is off as a result."""
    for gap in gaps:
        add_gap(writer, gap)
    ended = {gap[:2] for gap in read_gaps(writer)}
    switched = [
        name for name, since in off.items() if (name, since) not in ended and name not in read_off(writer)
    ]
    for name in switched:
        switch_off(writer, name, off[name])
    return switched


def add_gap(writer: Writer, gap: Gap) -> None:
    if gap not in read_gaps(writer):
        state.set_own(writer, state.CAPTURE_GAPS, {os.urandom(8).hex(): gap})


PERSONAL = {"session": "conversations", "event": "events", "person": "people"}
"""The kinds of record, and what their owner calls them."""


def find_subject(record: Record) -> str | None:
    """Which of the personal things a record is, if any. What comes with one counts too, such as a to-do."""
    source = record.source or ""
    is_from_file = record.origin == "file"
    if "distilled_from" in record.metadata or (is_from_file and private.is_client_state(source)):
        return PERSONAL["session"]
    if is_from_file and source.lower().endswith((".ics", ".ical")):
        return PERSONAL["event"]
    return PERSONAL.get(record.kind)


def list_withheld(reader: Reader) -> list[str]:
    """What this machine keeps to itself."""
    if reader.machine is None:
        return []
    shared = state.own(reader, state.SHARED)
    return [one for one in PERSONAL.values() if one not in shared]


def explain_withheld(what: str) -> str:
    return f"{what} are not shared with the team; `perdure share {what}` lets them in"


def require_shared(reader: Reader, what: str | None) -> None:
    if what and what in list_withheld(reader):
        raise NotAllowed(f"Your {explain_withheld(what)}.")


def validate_subjects(subjects: Iterable[str]) -> list[str]:
    given = [subjects] if isinstance(subjects, str) else list(subjects)
    for one in given:
        if one not in PERSONAL.values():
            raise InvalidInput(f"{abbreviate(one)} cannot be shared. Name conversations, events or people.")
    return given


def set_shared(storage: Storage, subjects: Iterable[str], on: bool) -> list[str]:
    """Start or stop sharing, and return what is shared. What has reached the team stays there."""
    given = validate_subjects(subjects)
    if storage.machine is None:
        raise InvalidInput(
            f"The store in {storage.folder} is this machine's own, so there is no team to share with. "
            "`perdure migrate postgresql://…` moves it to one."
        )
    if given:
        with storage.write() as writer:
            if "conversations" in given:
                _note_gap(writer, on)
            state.set_own(writer, state.SHARED, dict.fromkeys(given, on or None))
    with storage.read() as reader:
        return [one for one in PERSONAL.values() if one not in list_withheld(reader)]


def _note_gap(writer: Writer, on: bool) -> None:
    """What is said after sharing was stopped stays out when it is started again."""
    since = state.own(writer, state.UNSHARED).get("conversations")
    if on and since:
        gap = Gap(EVERY_PROJECT, since, time.time())
        add_gap(writer, gap)
        state.set_own(writer, state.UNSHARED, {"conversations": None})
    elif not on and "conversations" not in list_withheld(writer):
        state.set_own(writer, state.UNSHARED, {"conversations": time.time()})
