"""The topics of the marks: the small facts that a store keeps beside its records."""

from perdure._storage.protocol import Writer

ROOTS = "root"
FILES = "file"
FORGOTTEN = "forgotten"
"""The ids that a scan or a capture must not bring back."""
SESSIONS = "session"
LIVE_SESSIONS = "live session"
CAPTURE = "capture"
CAPTURE_OFF = "capture off"
EDITIONS = "edition"
"""For cards and for events, a value that is new whenever one of them is stored."""
EDITION_KINDS = ("person", "event")


def drop_for_collection(writer: Writer, collection: str) -> None:
    for topic in (ROOTS, FILES, SESSIONS):  # The value of each of these starts with its collection.
        names = [name for name, value in writer.marks(topic).items() if value[0] == collection]
        writer.set_marks(topic, dict.fromkeys(names))
