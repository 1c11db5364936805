"""Which sessions a memory was learnt from, so that it is forgotten, restored and purged with them."""

from collections.abc import Iterable
from typing import NamedTuple

from perdure._base.filters import Field, Filter, Junction
from perdure._base.records import Record
from perdure._core.state import Namespace
from perdure._storage.protocol import Reader, RecordKey, Writer

LEARNT_FROM = "learnt_from"
"""In a memory's metadata: a session's id, or a list of them."""


class Derived(NamedTuple):
    collection: str
    went_with_session: bool = False
    """Whether it was forgotten because the session was, so that `undo` brings back both."""


DERIVED = Namespace("learnt from", Derived)
"""By session and memory. A forgotten memory cannot be found by its metadata, but a purge must find it."""


def list_sessions(memory: Record) -> list[str]:
    named = memory.metadata.get(LEARNT_FROM) if memory.kind == "memory" else None
    return [one for one in (named if isinstance(named, list) else [named]) if isinstance(one, str)]


def record(writer: Writer, memory: Record, sessions: Iterable[str], *, forgotten: bool = False) -> None:
    DERIVED.set(writer, {f"{one} {memory.id}": Derived(memory.collection, forgotten) for one in sessions})


def list_stored(reader: Reader, sessions: Iterable[str]) -> list[RecordKey]:
    """List the stored memories that cite any of the sessions."""
    ids = tuple(sessions)
    cites = Junction("or", (Field(LEARNT_FROM, "in", ids), Field(LEARNT_FROM, "contains", ids)))
    return reader.record_keys(Filter(kinds=("memory",), where=cites))


def list_recorded(reader: Reader, session: str) -> dict[str, tuple[RecordKey, bool]]:
    """Return each memory that was ever learnt from the session and whether it went with it, by state key."""
    return {
        name: (RecordKey(one.collection, name.removeprefix(f"{session} ")), one.went_with_session)
        for name, one in DERIVED.list(reader, f"{session} ").items()
    }
