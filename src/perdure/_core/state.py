"""The topics of the marks: the small facts that a store keeps beside its records.

A mark whose name starts with a slash, as a path does, belongs to the machine that set it.
"""

from collections.abc import Mapping
from typing import Any

from perdure._base import paths
from perdure._storage.protocol import Reader, Writer

ROOTS = "root"
FILES = "file"
FORGOTTEN = paths.FORGOTTEN
"""The collection of each forgotten file, folder or session, by its id. `undo` finds them here."""
TOMBSTONES = paths.TOMBSTONES
CHECKOUTS = paths.CHECKOUTS
"""The names that each project has had, by its identity on disk."""
SHORT_NAMES = "short name"
"""The one project that each short name means."""
UPGRADES = "upgrade"
SESSIONS = "session"
LIVE_SESSIONS = "live session"
"""By the transcript's path."""
CAPTURE_OFF = paths.CAPTURE_OFF
"""Since when, by project. The empty name is every project."""
CAPTURE_GAPS = paths.CAPTURE_GAPS
SHARED = paths.SHARED
UNSHARED = "unshared"
"""When this machine stopped sharing a subject."""
DISTILLED = "distilled"
"""How far each session had been captured when it was summed up."""
RESCUED = "rescued"
"""What each source wrote: one mark a batch, named by collection and source."""
EDITIONS = "edition"
"""For cards and for events, a value that is new whenever one of them is stored."""
EDITION_KINDS = ("person", "event")

OF_A_MACHINE = (ROOTS, FILES, LIVE_SESSIONS, CAPTURE_OFF, CAPTURE_GAPS, CHECKOUTS, SHARED, UNSHARED)


def own(reader: Reader, topic: str) -> dict[str, Any]:
    """This machine's settings, under names that are not paths."""
    return {name[1:]: value for name, value in reader.list_state(topic, "/").items()}


def set_own(writer: Writer, topic: str, values: Mapping[str, Any]) -> None:
    writer.set_state(topic, {f"/{name}": value for name, value in values.items()})


def drop_for_collection(writer: Writer, collection: str) -> None:
    for topic in (ROOTS, FILES, SESSIONS):  # The value of each of these starts with its collection.
        names = [name for name, value in writer.list_state(topic).items() if value[0] == collection]
        writer.set_state(topic, dict.fromkeys(names))
