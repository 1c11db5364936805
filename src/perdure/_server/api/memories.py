"""Memories. Each is given as a Record with LifeOS's names beside perdure's."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from perdure._base import trust
from perdure._base.errors import NotFound
from perdure._base.records import Record
from perdure._base.shapes import record_to_json, to_json
from perdure._base.validation import brief
from perdure._server.api.records import Limit, Offset, Target
from perdure._server.api.routing import Caller, Input, NotBlank, TheStore
from perdure._storage.protocol import Address
from perdure._store import lookup
from perdure._store.engine import Engine
from perdure._store.memories import require_person

router = APIRouter(prefix="/api/memories", tags=["memories"])


class NewMemory(Input):
    content: NotBlank
    category: str | None = Field(None, description="Another name for `type`.")
    synthesize: bool = Field(False, description="Accepted from LifeOS's clients. The text is kept as given.")
    id: str | None = Field(None, description="An existing memory is revised.")
    collection: str | None = None
    title: str | None = None
    tags: list[str] = Field([])
    metadata: dict[str, Any] = Field({})
    type: str | None = Field(None, examples=list(trust.TYPES))
    importance: float | None = Field(None, ge=0, le=1)
    project: str | None = None
    golden: bool = False
    supersedes: list[str] = Field([], max_length=100)


class Revision(NewMemory):
    id: str


class Outcome(Target):
    success: bool


class Link(Target):
    type: str = Field(examples=list(trust.RELATIONS))
    target: str
    remove: bool = False


class Approval(Target):
    golden: bool | None = Field(None, description="Grants or takes that rank.")


def _shapes(store: Engine, memories: list[Record]) -> list[dict[str, Any]]:
    with store.storage.read() as reader:
        return [
            (shape := record_to_json(memory))
            | {
                "content": memory.text,
                "category": memory.type or "fact",
                "keywords": memory.tags,
                "created_at": shape["created"],
                "updated_at": shape["updated"],
                "confidence": trust.confidence(memory),
                "nominated": trust.is_nominated(memory),
                "related_from": to_json(reader.related_to(Address(memory.collection, memory.id))),
            }
            for memory in memories
        ]


def _shape(store: Engine, memory: Record) -> dict[str, Any]:
    return _shapes(store, [memory])[0]


def _memory(store: Engine, id: str, collection: str | None) -> Record:
    record = store.get(id, collection)
    if record is None or record.kind != "memory":
        raise NotFound(f"No memory has the id {brief(id)}. GET /api/memories lists them.")
    return record


@router.post("")
def remember(body: NewMemory, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Save a memory. The same text twice is one memory."""
    fields = body.model_dump(exclude={"content", "category", "synthesize", "type"})
    return _shape(
        store, store.remember(body.content, type=body.type or body.category, origin=caller, **fields)
    )


@router.put("")
def revise(body: Revision, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Give a memory a new text. What is left out stays as it was."""
    _memory(store, body.id, body.collection)
    return remember(body, store, caller)


@router.get("")
def list_memories(
    store: TheStore,
    category: str | None = None,
    collection: str | None = None,
    project: str | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> dict[str, Any]:
    """Newest first."""
    selection = lookup.selection(collection, {"kind": "memory", "project": project})
    with store.storage.read() as reader:
        if category is None:
            page = list(reader.records(selection, limit=limit, offset=offset, newest_first=True))
            total = reader.count(selection)
        else:
            every = reader.records(selection, newest_first=True)
            found = [memory for memory in every if (memory.type or "fact") == category]
            page, total = found[offset : offset + limit], len(found)
    return {"memories": _shapes(store, page), "total": total}


@router.get("/search/{query:path}")
def search_memories(query: NotBlank, store: TheStore, limit: Limit = 10) -> dict[str, Any]:
    addresses = dict.fromkeys((hit.id, hit.collection) for hit in store.search(query, limit, kind="memory"))
    found = [memory for address in addresses if (memory := store.get(*address))]
    return {"memories": _shapes(store, found), "total": len(found)}


@router.post("/feedback")
def feedback(body: Outcome, store: TheStore) -> dict[str, Any]:
    """Report how acting on a memory turned out."""
    return _shape(store, store.feedback(**body.model_dump()))


@router.post("/relations")
def relate(body: Link, store: TheStore, caller: Caller) -> dict[str, Any]:
    return _shape(store, store.relate(**body.model_dump(), origin=caller))


@router.post("/approve")
def approve(body: Approval, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Vouch for a memory, as a person."""
    require_person(caller, "approve a memory")
    return _shape(store, store.approve(**body.model_dump()))


@router.get("/{id:path}")
def get_memory(id: str, store: TheStore, collection: str | None = None) -> dict[str, Any]:
    return _shape(store, _memory(store, id, collection))


@router.delete("/{id:path}")
def forget_memory(id: str, store: TheStore, caller: Caller, collection: str | None = None) -> dict[str, str]:
    store.forget(id, collection=_memory(store, id, collection).collection, origin=caller)
    return {"status": "deleted", "id": id}
