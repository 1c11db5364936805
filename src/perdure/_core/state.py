"""Typed access to the state: small JSON values that a store keeps beside its records, in namespaces.

A key that starts with a slash, as a path does, belongs to the machine that set it.
A NamedTuple is stored as a JSON array, so add a new field at the end and give it a default.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from perdure._base import paths
from perdure._base.records import Origin
from perdure._storage.protocol import Reader, Writer

V = TypeVar("V")


class Namespace(Generic[V]):
    """Maps string keys to values of one type."""

    def __init__(self, name: str, value_type: Callable[..., V]) -> None:
        self.name = name
        self._value_type = value_type

    def get(self, reader: Reader, key: str) -> V | None:
        value = reader.get_state(self.name, key)
        return None if value is None else self._parse(value)

    def list(self, reader: Reader, prefix: str = "") -> dict[str, V]:
        return {key: self._parse(value) for key, value in reader.list_state(self.name, prefix).items()}

    def set(self, writer: Writer, values: Mapping[str, V | None]) -> None:
        """Set each key. None deletes it."""
        writer.set_state(self.name, values)

    def _parse(self, value: Any) -> V:
        return self._value_type(*value) if isinstance(value, list | tuple) else self._value_type(value)


class LocalNamespace(Namespace[V]):
    """A namespace in which each machine sees only its own keys, although they are not paths."""

    def get(self, reader: Reader, key: str) -> V | None:
        return super().get(reader, f"/{key}")

    def list(self, reader: Reader, prefix: str = "") -> dict[str, V]:
        return {key[1:]: value for key, value in super().list(reader, f"/{prefix}").items()}

    def set(self, writer: Writer, values: Mapping[str, V | None]) -> None:
        super().set(writer, {f"/{key}": value for key, value in values.items()})


class RootState(NamedTuple):
    collection: str
    identity: str
    """The folder's device and inode when it last had files. It tells an empty folder from a mount point."""
    skips_hidden: bool = False
    """Set if an agent added it from outside its project."""


class Forgetting(NamedTuple):
    """A forget that covers both halves of a team's store, until its private part is done."""

    shared: Sequence[tuple[str, str]]
    private: Sequence[tuple[str, str]]
    paths: list[str]
    origin: Origin
    folders: bool


class FileState(NamedTuple):
    collection: str
    stamp: str
    problem: str | None
    """Why the file gave no records. It is not read again until it changes."""
    shadowed: bool = False
    """Whether a record of this file was skipped because another file has one with the same id."""
    cursor: str = ""
    """How far a mailbox has been read."""

    @property
    def is_imported(self) -> bool:
        return self.stamp.startswith("imported")

    @property
    def size(self) -> str:
        return self.stamp.partition(":")[0]


class Bookmark(NamedTuple):
    """How far a session has been captured. It is saved in the same transaction as the text."""

    collection: str
    cursor: dict[str, Any] | None = None
    """Format 1 kept one cursor for a whole session. It is the default for a file without its own."""
    part: int = 1
    characters: int = 0
    """In the current part. A record that is full is continued in another."""
    cursors: dict[str, dict[str, Any]] | None = None
    """One for each of the session's files, by segment."""

    def cursor_of(self, segment: str) -> dict[str, Any] | None:
        return (self.cursors or {}).get(segment, self.cursor)

    def with_cursor(self, segment: str, cursor: dict[str, Any]) -> "Bookmark":
        return self._replace(cursors=(self.cursors or {}) | {segment: cursor})


class LiveSession(NamedTuple):
    """A transcript that a hook has reported, with its size and the time when it was last read."""

    folder: str
    size: int
    seen: float


class Gap(NamedTuple):
    """A period in which capture was paused or off, in seconds since 1970. Its turns are never stored."""

    project: str
    since: float
    until: float


class Checkout(NamedTuple):
    names: list[str]
    """The project names that it has had, the oldest first."""
    folders: list[str]
    """Where it and its worktrees were seen. A transcript may name a folder that is gone."""


ROOTS = Namespace("root", RootState)
FILES = Namespace("file", FileState)
SESSIONS = Namespace("session", Bookmark)
LIVE_SESSIONS = Namespace("live session", LiveSession)
"""By the transcript's path."""
FORGETTING = Namespace("forgetting", Forgetting)
FORGOTTEN_IDS = Namespace(paths.FORGOTTEN, str)
"""The collection of each forgotten file, folder or session, by its id. `undo` finds them here."""
FORGOTTEN_TIMES = Namespace("forgotten time", float)
"""When a file or folder was forgotten, by the hash of its path."""
TOMBSTONES = Namespace(paths.TOMBSTONES, str)
CHECKOUTS = LocalNamespace(paths.CHECKOUTS, Checkout)
"""By the checkout's identity on disk."""
SHORT_NAMES = Namespace("short name", str)
"""The full project name for each short name."""
CAPTURE_OFF = LocalNamespace(paths.CAPTURE_OFF, float)
"""When capture was switched off, by project. The empty name means every project."""
CAPTURE_GAPS = LocalNamespace(paths.CAPTURE_GAPS, Gap)
SHARED = LocalNamespace(paths.SHARED, bool)
UNSHARED = LocalNamespace("unshared", float)
"""When this machine stopped sharing a subject."""
PLACES = Namespace("place", str)
"""The half of a team's store that a person chose for a record, by its id. See `placement`."""
UPGRADES = Namespace("upgrade", bool)
RESCUE_RECEIPTS: Namespace[dict[str, Any]] = Namespace("rescued", dict)
"""What each rescue wrote: one value for each batch, under a key made of collection and source."""
KIND_VERSIONS = Namespace("edition", str)
"""For each of these kinds, a random value that changes whenever such a record is stored."""
VERSIONED_KINDS = ("person", "event")

# The key in UPGRADES that says that this machine has run the privacy upgrade.
PRIVACY_UPGRADE = "/privacy"


def is_upgrade_due(reader: Reader) -> bool:
    return not UPGRADES.get(reader, PRIVACY_UPGRADE) and bool(UPGRADES.get(reader, "due"))


def drop_for_collection(writer: Writer, collection: str) -> None:
    for namespace in (ROOTS, FILES, SESSIONS):
        keys = [key for key, value in namespace.list(writer).items() if value.collection == collection]
        namespace.set(writer, dict.fromkeys(keys))
