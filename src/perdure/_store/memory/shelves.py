"""Memories as they are shown: a page of them, each with its links and whether a change can be undone."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from perdure._base import trust
from perdure._base.filters import Selection
from perdure._base.records import Hit, Record
from perdure._storage.protocol import Address, Reader, Storage

Shelf = Literal["golden", "agent", "review"]

_LINK_CHARACTERS = 200


class Link(NamedTuple):
    """A relation as one of its two memories sees it."""

    type: str
    id: str
    text: str | None
    """The start of the other memory. None if that was forgotten."""
    is_incoming: bool


class Shown(NamedTuple):
    memory: Record
    can_undo: bool
    links: list[Link]


class Page(NamedTuple):
    memories: list[Shown]
    total: int


def shown(storage: Storage, memory: Record) -> Shown:
    with storage.read() as reader:
        return _shown(reader, memory)


def newest(
    storage: Storage,
    selection: Selection,
    limit: int,
    offset: int = 0,
    *,
    type: str | None = None,
    shelf: Shelf | None = None,
) -> Page:
    selection = selection._replace(kinds=("memory",))
    if shelf == "golden":
        selection, shelf = selection._replace(golden=True), None
    with storage.read() as reader:
        if type is None and shelf is None:
            page = list(reader.records(selection, limit=limit, offset=offset, newest_first=True))
            return Page([_shown(reader, memory) for memory in page], reader.count(selection))
        every = reader.records(selection, newest_first=True)
        return _page(reader, [one for one in every if type in (None, type_of(one))], shelf, limit, offset)


def found(storage: Storage, hits: Iterable[Hit], limit: int, *, shelf: Shelf | None = None) -> Page:
    """The memories that the hits are passages of, each once."""
    addresses = dict.fromkeys(Address(hit.collection, hit.id) for hit in hits)
    with storage.read() as reader:
        memories = [one for collection, id in addresses for one in reader.get(collection, [id]).values()]
        return _page(reader, memories, shelf, limit, 0)


def type_of(memory: Record) -> str:
    return memory.type or "fact"


def _page(reader: Reader, memories: list[Record], shelf: Shelf | None, limit: int, offset: int) -> Page:
    kept = [memory for memory in memories if shelf is None or _is_on(shelf, reader, memory)]
    return Page([_shown(reader, memory) for memory in kept[offset : offset + limit]], len(kept))


def _is_on(shelf: Shelf, reader: Reader, memory: Record) -> bool:
    if shelf != "review":
        return memory.golden if shelf == "golden" else memory.origin == "agent"
    if memory.origin == "file" or trust.is_nominated(memory):
        return True
    opposed = [one.target for one in memory.relations if one.type == "contradicts"]
    return bool(opposed and reader.get(memory.collection, opposed))


def _shown(reader: Reader, memory: Record) -> Shown:
    address = Address(memory.collection, memory.id)
    incoming = reader.related_to(address)
    others = reader.get(memory.collection, list({one.target for one in (*memory.relations, *incoming)}))
    texts = {id: (other.text or "")[:_LINK_CHARACTERS] for id, other in others.items()}
    links = [
        Link(type, id, texts.get(id), is_incoming)
        for is_incoming, relations in ((False, memory.relations), (True, incoming))
        for type, id in relations
    ]
    return Shown(memory, reader.last_version(address) is not None, links)
