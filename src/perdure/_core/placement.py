"""Decides which half of a team's store a record goes to. In a folder store every answer means the same."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter
from perdure._base.paths import is_within, real_path, unqualify
from perdure._base.records import Hit, Record
from perdure._base.session_parts import find_main_session
from perdure._base.validation import abbreviate, content_id
from perdure._core import privacy, provenance, state
from perdure._ingest import exclusions
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage

# The values of `state.PLACES`.
PRIVATE, TEAM = "private", "team"
PRIVATE_SO_FAR = "so far"
"""A session's turns from a time without sharing. Its later turns may be shared."""


class Placement:
    """A snapshot of a person's choices. It is made without the server."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        with storage.read() as reader:
            self.withheld = privacy.list_withheld(reader)

    @cached_property
    def _places(self) -> dict[str, str]:
        with halves.private(self._storage).read() as reader:
            return state.PLACES.list(reader)

    def find_choice(self, record: Record) -> bool | None:
        """Whether the person has kept this very record private or has shared it. None if neither."""
        if place := self._places.get(unqualify(self._storage.machine, record.id)):
            return place != TEAM
        sessions = [record.id] if record.kind == "session" else list_sources(record)
        places = {self._places.get(find_main_session(id)) for id in sessions}
        return True if PRIVATE in places or (PRIVATE_SO_FAR in places and record.kind != "session") else None

    def is_private(self, record: Record, *, was_only_searched: bool = False) -> bool:
        """Place a record that was gathered: by a scan, an import, a migration or a rescue."""
        if not self._storage.machine:
            return False
        if record.private or was_only_searched:
            return True
        if (choice := self.find_choice(record)) is not None:
            return choice
        return self.is_withheld(record)

    def split(self, records: Sequence[Record]) -> Iterator[tuple[Storage, list[Record]]]:
        """Yield each half that gets any of the records, the private one first."""
        places = list(map(self.is_private, records))
        for is_private in (True, False):
            if part := [one for one, place in zip(records, places, strict=True) if place == is_private]:
                yield halves.choose(self._storage, is_private), part

    def is_withheld(self, record: Record) -> bool:
        """Whether records of its sort stay private."""
        return is_chat(record) or privacy.find_subject(record) in self.withheld


def has_private_name(path: str) -> bool:
    """Whether its name shows that a file holds conversations, mail, events or people."""
    is_named = exclusions.is_conversation_file_name(os.path.basename(path)) or path.lower().endswith(".vcf")
    return is_named or privacy.find_subject(Record(source=path, origin="file")) is not None


def is_chat(record: Record) -> bool:
    """Whether it is a conversation with `ask`. Those quote private records."""
    return record.kind == "session" and record.metadata.get("client") == "perdure"


def list_sources(record: Record) -> list[str]:
    """The sessions that a memory was learnt from, or that a note sums up."""
    summarised = record.metadata.get("distilled_from")
    return [summarised] if isinstance(summarised, str) else provenance.list_sessions(record)


def find_half_for_records(storage: Storage, entries: Sequence[SplitRecord]) -> Storage:
    """Place records that a caller chose. They are the team's unless they say otherwise or are private now."""
    if not storage.machine:
        return storage
    own = set()
    with halves.private(storage).read() as reader:
        for name in {record.collection for record, _ in entries}:
            ids = [record.id for record, _ in entries if record.collection == name]
            own |= {(name, id) for id in _unmask(reader).get(name, ids)}
    ids_by_half = {bool(one.private) or (one.collection, one.id) in own: one.id for one, _ in entries}
    if len(ids_by_half) > 1:
        raise InvalidInput(
            f"Nothing was stored, because {abbreviate(ids_by_half[True])} is private and "
            f"{abbreviate(ids_by_half[False])} is for the team. Store the two sorts in two calls."
        )
    is_private = True in ids_by_half
    if is_private and (names := {record.collection for record, _ in entries if record.vector is not None}):
        _copy_collections(storage, names)
    return halves.choose(storage, is_private)


def _unmask(reader: Reader) -> Reader:
    """A record that an agent may not see is private all the same."""
    unmasked: Reader = getattr(reader, "for_ranking", reader)
    return unmasked


def _copy_collections(storage: Storage, names: set[str]) -> None:
    """Vectors are comparable only if both halves of their collection have the same distance and dimension."""
    with storage.read() as reader:
        found = [one for one in reader.collections() if one.name in names]
    with halves.private(storage).write() as writer:
        for collection in found:
            if not writer.collection(collection.name):
                writer.save_collection(collection)


def list_conversation_halves(storage: Storage) -> list[Storage]:
    """The halves in which this machine's sessions may grow. What is made from a session stays in its half."""
    return halves.list_all(storage)[: 1 if "conversations" in Placement(storage).withheld else None]


def list_kept(reader: Reader) -> set[str]:
    """The ids that a person chose to keep from a team."""
    return {id for id, place in state.PLACES.list(reader).items() if place != TEAM}


def half_of(storage: Storage, record: Record) -> Storage:
    """Where to ask about a stored record, so that a private one's id and words stay on this machine."""
    return halves.private(storage) if record.private else storage


def group_by_half(
    storage: Storage, found: Sequence[Hit | Record]
) -> Iterator[tuple[Storage, list[RecordKey]]]:
    for half, is_private in ((halves.private(storage), True), (storage, False)):
        if keys := [RecordKey(one.collection, one.id) for one in found if one.private == is_private]:
            yield half, keys


def find_half(storage: Storage, id: str, collection: str | None = None, *, earlier: bool = False) -> Storage:
    """Like `half_of`, for an id. With `earlier`, a forgotten record counts too."""
    if storage.machine and isinstance(id, str) and id.isprintable():
        with halves.private(storage).read() as reader:
            if is_private_id(reader, id, collection, earlier=earlier):
                return halves.private(storage)
    return storage


def find_half_for_memory(storage: Storage, memory: Record, supersedes: Sequence[str]) -> Storage:
    """A memory is the team's, unless it says otherwise or revises or repeats a private one."""
    if not storage.machine:
        return storage
    own = halves.select(storage, "private", also=tuple(supersedes))
    if memory.private:
        return own
    with own.read() as view:
        reader = _unmask(view)
        if memory.id:
            keys = reader.find(memory.id, None, prefix=False, earlier=False)
            found = [
                one for key in keys for one in reader.get(key.collection, [key.id]).values() if one.private
            ]
        elif isinstance(memory.text, str) and isinstance(memory.collection, str):
            from perdure._core import projects

            project = projects.current_name(memory.project) if isinstance(memory.project, str) else None
            found = list(reader.get(memory.collection, [content_id(project, memory.text)]).values())
            found = [one for one in found if one.text == memory.text]
        else:
            found = []
    return own if found else storage


def find_half_for_name(storage: Storage, name: str, collection: str | None, *, earlier: bool) -> Storage:
    """Like `find_half`, for what a person types: also a path, or the start of a generated id."""
    if not (storage.machine and isinstance(name, str) and name and name.isprintable()):
        return storage
    with halves.private(storage).read() as own:
        is_private = is_private_id(own, name, collection, earlier=earlier)
        if not is_private and re.fullmatch("[0-9a-f-]{4,}", name):
            tables = {False, earlier}
            found = {key.id for one in tables for key in own.find(name, collection, prefix=True, earlier=one)}
            is_private = not name.isdigit() or len(name) > 6  # Programs use numbers as ids.
            is_private &= any(is_private_id(own, id, collection, earlier=earlier) for id in found)
        if not is_private and ("/" in name or "." in name):
            path = real_path(name)
            is_private = is_private_id(own, path, collection, earlier=earlier) or (
                not any(is_within(path, root) or is_within(root, path) for root in state.ROOTS.list(own))
                and own.count(Filter(collection, paths=(path,))) > 0
            )
    return halves.private(storage) if is_private else storage


def is_private_id(own: Reader, id: str, collection: str | None, *, earlier: bool) -> bool:
    if own.find(id, collection, prefix=False, earlier=False):
        return True
    if not earlier or state.PLACES.get(own, id) == TEAM:
        return False
    return bool(own.find(id, collection, prefix=False, earlier=True) or state.FORGOTTEN_IDS.get(own, id))
