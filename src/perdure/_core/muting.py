"""Memories and passages that a person has marked as wrong or stale. Agents are not given them.

A mute knows its lines by their hashes. So it follows them when they move, and ends when they are rewritten.
It belongs to this machine, and does not change what a colleague's agents get.
"""

import os
import zlib
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, get_args

from perdure._base.errors import Conflict, InvalidInput, NotFound
from perdure._base.records import Hit, Origin, Record
from perdure._base.times import now
from perdure._base.validation import abbreviate, content_id
from perdure._core import golden, lookup, provenance
from perdure._core.state import LocalNamespace
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage, Writer

Reason = Literal["wrong", "stale"]
Lines = tuple[int, int]
"""They count from 1, and include the last."""


class Mute(NamedTuple):
    collection: str
    id: str
    reason: Reason
    time: float
    start: int
    """The checksum of the first line."""
    length: int
    digest: str
    session: str = ""
    line: int = 0
    """Where the user said a learnt memory. That is muted too, or agents would get the same words there."""


MUTES = LocalNamespace("muted", Mute)


class Muted(NamedTuple):
    """A mute, and where its lines are now."""

    key: str
    reason: Reason
    lines: Lines


def mute(
    storage: Storage,
    name: str,
    collection: str | None,
    reason: Reason,
    lines: Lines | None,
    digest: str | None,
    origin: Origin,
) -> Muted:
    """Without `lines`, and for a memory, it is the whole text. `digest` names the text that was seen."""
    golden.require_person(origin, "mark something as wrong or stale")
    if reason not in get_args(Reason):
        raise InvalidInput(f"There is no reason {abbreviate(reason)}. Use wrong or stale.")

    with storage.read() as reader:
        record = lookup.require(reader, name, collection)
    if record.golden:
        raise InvalidInput(f"{record.id} is a golden rule. Edit it, or make it an ordinary memory first.")
    first, last = span = trim(record, lines)
    if not (chosen := _split(record)[first - 1 : last]) and digest is None:
        raise InvalidInput(f"{abbreviate(record.id)} has no text in these lines. Name other lines.")
    if digest not in (None, own := compute_digest(chosen)) or not chosen:
        raise Conflict("The text has changed since you read it, so nothing was marked. Read it again.")
    key = content_id(record.collection, record.id, own)
    new = Mute(
        record.collection, record.id, reason, now().timestamp(), _checksum(chosen[0]), len(chosen), own
    )
    session, line = record.metadata.get(provenance.LEARNT_FROM), record.metadata.get("line")
    if record.kind == "memory" and isinstance(session, str) and isinstance(line, int):
        new = new._replace(session=session, line=line)
    halves.private(storage).transact(lambda writer: MUTES.set(writer, {key: new}))
    return Muted(key, reason, span)


def unmute(storage: Storage, key: str, origin: Origin) -> None:
    golden.require_person(origin, "take back a mark of wrong or stale")

    def apply(writer: Writer) -> None:
        if not MUTES.get(writer, key):
            raise NotFound("That mark was taken back already.")
        MUTES.set(writer, {key: None})

    halves.private(storage).transact(apply)


def plan_purge(reader: Reader, ids: Collection[str]) -> dict[str, None]:
    """The state values that delete the mutes of these records."""
    return {f"/{key}": None for key, one in MUTES.list(reader).items() if one.id in ids}


def trim(record: Record, lines: Lines | None) -> Lines:
    """Leave out the blank lines at both ends, because a session's last exchange gains some as it grows."""
    text = _split(record)
    first, last = lines if lines and record.kind != "memory" else (1, len(text))
    filled = [n for n in range(max(first, 1), min(last, len(text)) + 1) if text[n - 1].strip()]
    return (filled[0], filled[-1]) if filled else (1, 0)


def compute_digest(lines: list[str]) -> str:
    return content_id([line.rstrip() for line in lines])


class Mutes:
    """The mutes as of one read."""

    def __init__(self, reader: Reader) -> None:
        self._reader: Reader = getattr(reader, "for_ranking", reader)  # The hashes are of unmasked text.
        self._by_name: dict[str, dict[str, Mute]] = {}
        self._found: dict[tuple[str, str], list[Muted]] = {}
        for key, one in MUTES.list(reader).items():
            for name in filter(None, (_to_name(one.id), one.session)):
                self._by_name.setdefault(name, {})[key] = one

    def locate(self, collection: str, id: str) -> list[Muted]:
        if not (mutes := self._by_name.get(_to_name(id))):
            return []
        if (collection, id) not in self._found:
            record = self._reader.get(collection, [id]).get(id)
            own = {key: one for key, one in mutes.items() if one.session != id}
            self._found[collection, id] = found = list(_locate(record, own)) if record else []
            found += [
                Muted(key, one.reason, (one.line, one.line))
                for key, one in mutes.items()
                if key not in own and any(other.key == key for other in self.locate(one.collection, one.id))
            ]
        return self._found[collection, id]

    def has_any(self, id: str) -> bool:
        """Whether a record with this id has a mute, in any collection."""
        return any(self.locate(one.collection, id) for one in self._by_name.get(_to_name(id), {}).values())

    def find(self, item: Hit | Record, lines: Lines | None = None) -> Muted | None:
        """The mute that covers any of these lines."""
        for one in self.locate(item.collection, item.id):
            if item.kind == "memory" or not lines or (one.lines[0] <= lines[1] and lines[0] <= one.lines[1]):
                return one
        return None

    def keep_unmuted(self, hits: list[Hit]) -> list[Hit]:
        """A muted memory no longer speaks against the hits that are kept."""
        kept = [hit for hit in hits if not self.find(hit, hit.lines)]
        for hit in kept:
            for ids in (hit.memory.contradicts, hit.memory.outdated_by) if hit.memory else ():
                ids[:] = [id for id in ids if not self.locate(hit.collection, id)]
        return kept


def read_for_agent(reader: Reader) -> Mutes | None:
    """None unless the reader is an agent's view, because a person still sees what they marked."""
    return Mutes(reader) if hasattr(reader, "for_ranking") else None


def keep_allowed(reader: Reader, hits: list[Hit]) -> list[Hit]:
    """All the hits for a person. An agent gets none that is muted, and no memory that waits for approval."""
    if (mutes := read_for_agent(reader)) is None:
        return hits
    return mutes.keep_unmuted([hit for hit in hits if not (hit.memory and hit.memory.origin == "file")])


def _to_name(id: str) -> str:
    """A file is known by its last name, so that its copy in another checkout is muted too."""
    return os.path.basename(id) if os.path.isabs(id) or ":/" in id else id


def _locate(record: Record, mutes: dict[str, Mute]) -> Iterator[Muted]:
    if record.golden:
        return
    text, starts = _split(record), {one.start for one in mutes.values()}
    whole = trim(record, None)
    for number, checksum in enumerate(map(_checksum, text), 1):
        for key, one in mutes.items() if checksum in starts else ():
            lines = (number, number + one.length - 1)
            is_candidate = checksum == one.start and (record.kind != "memory" or lines == whole)
            if is_candidate and compute_digest(text[number - 1 : lines[1]]) == one.digest:
                yield Muted(key, one.reason, lines)


def _split(record: Record) -> list[str]:
    return (record.text or "").split("\n")


def _checksum(line: str) -> int:
    return zlib.crc32(line.rstrip().encode(errors="replace"))
