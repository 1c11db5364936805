"""Memories. Each is given as a Record with LifeOS's names beside perdure's."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AliasChoices, Field

from perdure._base import trust
from perdure._base.errors import NotFound
from perdure._base.records import Record
from perdure._base.serialization import record_to_json, to_json
from perdure._base.validation import abbreviate
from perdure._core import browse
from perdure._core.golden import require_person
from perdure._server.api.routing import Caller, InCollection, Input, Limit, NotBlank, Offset, Target, TheStore
from perdure._store import Store

router = APIRouter(prefix="/api/memories", tags=["Memories"])


class NewMemory(Input):
    text: NotBlank = Field(
        validation_alias=AliasChoices("text", "content"), description="LifeOS's name `content` works too."
    )
    type: str | None = Field(
        None,
        validation_alias=AliasChoices("type", "category"),
        description=f"Such as {', '.join(trust.TYPES)}. LifeOS's name `category` works too.",
    )
    id: str | None = Field(None, description="An existing memory is revised.")
    collection: str | None = Field(None, description="Where it goes.")
    title: str | None = Field(None, description="A few words that name it.")
    tags: list[str] = Field([], description="Words to filter by.")
    metadata: dict[str, Any] = Field({}, description="Anything else, to filter by with `where`.")
    importance: float | None = Field(None, ge=0, le=1, description="How much it counts in a search.")
    project: str | None = Field(None, description="Without one it is global.")
    golden: bool = Field(False, description="A rule that every session is told, and no agent can change.")
    supersedes: list[str] = Field([], max_length=100, description="The ids of the memories that it replaces.")
    synthesize: bool = Field(False, description="Accepted from LifeOS's clients. The text is kept as given.")


class Revision(NewMemory):
    id: str = Field(description="The memory's id.")


class Browsing(Input):
    type: str | None = Field(None, description="Only memories of this type.")
    category: str | None = Field(None, description="LifeOS's name for `type`.")
    collection: str | None = Field(None, description="Only this collection.")
    project: str | None = Field(None, description="This project's memories and the global ones.")
    limit: Limit = 100
    offset: Offset = 0


class Outcome(Target):
    success: bool = Field(description="Whether it turned out well.")


class Link(Target):
    type: str = Field(description=f"One of {', '.join(trust.RELATIONS)}.", examples=list(trust.RELATIONS))
    target: str = Field(description="The other memory's id. It reads as: id type target.")
    remove: bool = Field(False, description="Take that relation away.")


class Approval(Target):
    golden: bool | None = Field(None, description="Grants or takes that rank.")


def shape_of(shown: browse.MemoryView) -> dict[str, Any]:
    memory = shown.memory
    record = record_to_json(replace(memory, vector=None, text=memory.text or ""))
    return record | {
        "confidence": trust.confidence(memory),
        "nominated": trust.is_nominated(memory),
        "can_undo": shown.can_undo,
        "links": to_json(shown.links),
        "content": record["text"],
        "category": browse.type_of(memory),
        "keywords": memory.tags,
        "created_at": record["created"],
        "updated_at": record["updated"],
    }


def page_of(page: browse.MemoryPage) -> dict[str, Any]:
    return {"memories": list(map(shape_of, page.memories)), "total": page.total}


def _shape(store: Store, memory: Record) -> dict[str, Any]:
    return shape_of(store.browser.describe_memory(memory))


def _memory(store: Store, id: str, collection: str | None) -> Record:
    """By its whole id. The engine would also take the start of one, which a program never means."""
    record = store.get(id, collection)
    if record is None or record.kind != "memory":
        raise NotFound(f"No memory has the id {abbreviate(id)}. GET /api/memories lists them.")
    return record


@router.post("")
def remember(body: NewMemory, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Save a memory. The same text twice is one memory.

    A memory comes back as its record, with its `links` to others, whether it is `nominated` for a golden
    rule, `can_undo`, and LifeOS's names beside perdure's.
    """
    for id in body.supersedes:
        _memory(store, id, body.collection)
    return _shape(store, store.remember(**body.model_dump(exclude={"synthesize"}), origin=caller))


@router.put("")
def revise(body: Revision, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Give a memory a new text. What is left out stays as it was."""
    _memory(store, body.id, body.collection)
    return remember(body, store, caller)


@router.get("")
def list_memories(query: Annotated[Browsing, Query()], store: TheStore) -> dict[str, Any]:
    """A page of `memories`, newest first, and their `total`."""
    selection = store.build_filter(query.collection, project=query.project)
    type = query.type or query.category
    return page_of(store.browser.list_memories(selection, query.limit, query.offset, type=type))


@router.get("/search/{query:path}")
def search_memories(query: NotBlank, store: TheStore, limit: Limit = 10) -> dict[str, Any]:
    """The `memories` that a search finds, whole and best first."""
    return page_of(store.browser.list_found_memories(store.search(query, limit, kind="memory"), limit))


@router.post("/feedback")
def feedback(body: Outcome, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Report how acting on a memory turned out, which moves its confidence."""
    _memory(store, body.id, body.collection)
    return _shape(store, store.feedback(**body.model_dump(), origin=caller))


@router.post("/relations")
def relate(body: Link, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Relate a memory to another."""
    memory = _memory(store, body.id, body.collection)
    if (body.type, body.target) not in memory.relations:  # One to a forgotten memory can be removed.
        _memory(store, body.target, memory.collection)
    return _shape(store, store.relate(**body.model_dump(), origin=caller))


@router.post("/approve")
def approve(body: Approval, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Vouch for a memory, as a person, so that hooks may offer it."""
    require_person(caller, "approve a memory")
    _memory(store, body.id, body.collection)
    return _shape(store, store.approve(**body.model_dump()))


@router.get("/{id:path}")
def get_memory(id: str, store: TheStore, collection: InCollection = None) -> dict[str, Any]:
    """One memory."""
    return _shape(store, _memory(store, id, collection))


@router.delete("/{id:path}")
def forget_memory(
    id: str, store: TheStore, caller: Caller, collection: InCollection = None
) -> dict[str, str]:
    """Forget one memory."""
    store.forget(id, collection=_memory(store, id, collection).collection, origin=caller)
    return {"status": "deleted", "id": id}
