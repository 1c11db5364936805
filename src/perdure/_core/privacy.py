"""Privacy settings: when and for which projects capture is off, and what this machine shares with a team.

A team's store gets conversations, mail, events and people only once they are shared. Until then they are in
its private half.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core import provenance, state
from perdure._core.state import Gap
from perdure._ingest import exclusions
from perdure._storage.protocol import Reader, Writer

EVERY_PROJECT = ""


class CaptureSettings(NamedTuple):
    paused: bool
    off: list[str]
    """The projects whose conversations are never captured."""
    shared: bool
    """False if the store is a team's and this machine does not share conversations with it."""


def read_off(reader: Reader) -> dict[str, float]:
    """Return when capture was switched off, by project."""
    return state.CAPTURE_OFF.list(reader)


def read_gaps(reader: Reader) -> list[Gap]:
    return list(state.CAPTURE_GAPS.list(reader).values())


def switch_off(writer: Writer, project: str, since: float) -> None:
    if project not in read_off(writer):
        state.CAPTURE_OFF.set(writer, {project: since})


def switch_on(writer: Writer, project: str, until: float) -> None:
    if since := read_off(writer).get(project):
        state.CAPTURE_OFF.set(writer, {project: None})
        add_gap(writer, Gap(project, since, until))


def adopt(writer: Writer, off: dict[str, float], gaps: Iterable[Gap]) -> list[str]:
    """Copy another store's settings. Return the projects for which this switched capture off."""
    for gap in gaps:
        add_gap(writer, gap)
    ended = {(gap.project, gap.since) for gap in read_gaps(writer)}
    switched = [
        name for name, since in off.items() if (name, since) not in ended and name not in read_off(writer)
    ]
    for name in switched:
        switch_off(writer, name, off[name])
    return switched


def add_gap(writer: Writer, gap: Gap) -> None:
    if gap not in read_gaps(writer):
        state.CAPTURE_GAPS.set(writer, {os.urandom(8).hex(): gap})


SUBJECTS = {"session": "conversations", "event": "events", "person": "people", "mail": "mail"}
"""The subjects that can be shared, by the kind of their records."""


def find_subject(record: Record) -> str | None:
    """Return the subject that a record belongs to, if any. A to-do from a calendar counts as an event."""
    source = record.source or ""
    is_from_file = record.origin == "file"
    is_derived = "distilled_from" in record.metadata or provenance.list_sessions(record)
    if is_derived or (is_from_file and exclusions.is_client_state(source)):
        return SUBJECTS["session"]
    if is_from_file and source.lower().endswith((".ics", ".ical")):
        return SUBJECTS["event"]
    if is_from_file and source.lower().endswith((".eml", ".emlx", ".mbox", ".mbx")):
        return SUBJECTS["mail"]
    return SUBJECTS.get(record.kind)


def list_withheld(reader: Reader) -> list[str]:
    """List the subjects that this machine does not share."""
    if reader.machine is None:
        return []
    shared = state.SHARED.list(reader)
    return [one for one in SUBJECTS.values() if one not in shared]


def validate_subjects(subjects: Iterable[str]) -> list[str]:
    given = [subjects] if isinstance(subjects, str) else list(subjects)
    for one in given:
        if one not in SUBJECTS.values():
            raise InvalidInput(
                f"{abbreviate(one)} cannot be shared. Name conversations, events, people or mail."
            )
    return given


def set_shared(writer: Writer, subjects: list[str], on: bool) -> None:
    """The writer is the private half's. A period without sharing becomes a gap, so the team never gets it."""
    if "conversations" in subjects:
        since = state.UNSHARED.get(writer, "conversations")
        if on and since:
            add_gap(writer, Gap(EVERY_PROJECT, since, time.time()))
            state.UNSHARED.set(writer, {"conversations": None})
        elif not on and state.SHARED.get(writer, "conversations"):
            state.UNSHARED.set(writer, {"conversations": time.time()})
    state.SHARED.set(writer, dict.fromkeys(subjects, on or None))
