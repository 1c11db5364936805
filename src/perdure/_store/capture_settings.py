"""When and where conversations are not captured: now, and in the past."""

import os
from typing import NamedTuple

from perdure._storage.protocol import Reader, Writer
from perdure._store import marks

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
    return marks.own(reader, marks.CAPTURE_OFF)


def read_gaps(reader: Reader) -> list[Gap]:
    return [Gap(*value) for value in marks.own(reader, marks.CAPTURE_GAPS).values()]


def switch_off(writer: Writer, project: str, since: float) -> None:
    if project not in read_off(writer):
        marks.set_own(writer, marks.CAPTURE_OFF, {project: since})


def switch_on(writer: Writer, project: str, until: float) -> None:
    if since := read_off(writer).get(project):
        marks.set_own(writer, marks.CAPTURE_OFF, {project: None})
        add_gap(writer, Gap(project, since, until))


def add_gap(writer: Writer, gap: Gap) -> None:
    if gap not in read_gaps(writer):
        marks.set_own(writer, marks.CAPTURE_GAPS, {os.urandom(8).hex(): gap})
