"""Privacy settings: when and for which projects capture is off, and what this machine shares with a team.

A team's store gets conversations, mail, events and people only once they are shared. A local store accepts
everything.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core import provenance, state
from perdure._core.state import Gap
from perdure._ingest import exclusions
from perdure._storage.protocol import Reader, Storage, Writer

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


def explain_withheld(what: str) -> str:
    verb, pronoun = ("is", "it") if what == "mail" else ("are", "them")
    return f"{what} {verb} not shared with the team; `perdure share {what}` lets {pronoun} in"


def require_shared(reader: Reader, what: str | None) -> None:
    if what and what in list_withheld(reader):
        raise NotAllowed(f"Your {explain_withheld(what)}.")


def validate_subjects(subjects: Iterable[str]) -> list[str]:
    given = [subjects] if isinstance(subjects, str) else list(subjects)
    for one in given:
        if one not in SUBJECTS.values():
            raise InvalidInput(
                f"{abbreviate(one)} cannot be shared. Name conversations, events, people or mail."
            )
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
                _record_sharing_gap(writer, on)
            state.SHARED.set(writer, dict.fromkeys(given, on or None))
    with storage.read() as reader:
        return [one for one in SUBJECTS.values() if one not in list_withheld(reader)]


def _record_sharing_gap(writer: Writer, on: bool) -> None:
    """Record the period without sharing, so that its turns are not captured when sharing starts again."""
    since = state.UNSHARED.list(writer).get("conversations")
    if on and since:
        gap = Gap(EVERY_PROJECT, since, time.time())
        add_gap(writer, gap)
        state.UNSHARED.set(writer, {"conversations": None})
    elif not on and "conversations" not in list_withheld(writer):
        state.UNSHARED.set(writer, {"conversations": time.time()})
