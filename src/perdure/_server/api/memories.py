"""Memories. Each is given as a Record with LifeOS's names beside perdure's."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base import trust
from perdure._base.errors import NotFound
from perdure._base.records import Record, version_of
from perdure._base.serialization import record_to_json, to_json
from perdure._base.times import now
from perdure._base.validation import abbreviate
from perdure._core import browse
from perdure._core.golden import require_person
from perdure._server.api import lifeos_aliases
from perdure._server.api.routing import Caller, InCollection, Input, Limit, NotBlank, Offset, StoreDep, Target
from perdure._store import Store

router = APIRouter(prefix="/api/memories", tags=["Memories"])

_VIEW_FIELDS = ("links", "locked", "sources", "muted", "is_file", "may_change", "may_share", "role")

Version = Annotated[
    str | None,
    Field(description="The memory's `version` as you read it. If it has changed, the answer is 409."),
]


class NewMemory(Input):
    text: NotBlank = Field(
        validation_alias=lifeos_aliases.TEXT, description="LifeOS's name `content` works too."
    )
    type: str | None = Field(
        None,
        validation_alias=lifeos_aliases.TYPE,
        description=f"Such as {', '.join(trust.TYPES)}. LifeOS's name `category` works too.",
    )
    id: str | None = Field(None, description="An existing memory is revised.")
    collection: str | None = Field(None, description="The collection to store it in.")
    title: str | None = Field(None, description="A few words that name it.")
    tags: list[str] | None = Field(
        None, description="Words to filter by. From a person, [] with a `version` clears them."
    )
    metadata: dict[str, Any] = Field({}, description="Anything else, to filter by with `where`.")
    importance: float | None = Field(None, ge=0, le=1, description="How much it counts in a search.")
    project: str | None = Field(None, description="Without one it is global.")
    golden: bool = Field(False, description="A rule that every session gets and no agent can change.")
    private: bool = Field(False, description="In a team's store, keep it on this machine.")
    supersedes: list[str] = Field([], max_length=100, description="The ids of the memories that it replaces.")
    version: Version = None
    synthesize: bool = Field(False, description="Accepted from LifeOS's clients. The text is kept as given.")


class Revision(NewMemory):
    id: str = Field(description="The memory's id.")


class MemoryQuery(Input):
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
    remove: bool = Field(False, description="Remove the relation instead.")


class Approval(Target):
    golden: bool | None = Field(None, description="Makes it a golden rule, or an ordinary memory again.")
    version: Version = None


def memory_to_json(shown: browse.MemoryView) -> dict[str, Any]:
    memory = shown.memory
    record = record_to_json(replace(memory, vector=None, text=memory.text or ""))
    return lifeos_aliases.add_memory_aliases(record, browse.type_of(memory), memory.tags) | {
        "confidence": trust.confidence(memory),
        "nominated": trust.is_golden_candidate(memory),
        "can_undo": shown.can_undo,
        "version": version_of(memory),
        "corrects": shown.corrects
        and {name: getattr(shown.corrects, name) for name in ("id", "text", "golden")},
        **{name: to_json(getattr(shown, name)) for name in _VIEW_FIELDS},
    }


def page_to_json(page: browse.MemoryPage) -> dict[str, Any]:
    return {"memories": list(map(memory_to_json, page.memories)), "total": page.total}


def _describe(store: Store, memory: Record) -> dict[str, Any]:
    return memory_to_json(store.browser.describe_memory(memory))


def _require_memory(store: Store, id: str, collection: str | None) -> Record:
    """Look up a memory by its full id. The HTTP API does not accept id prefixes."""
    record = store.get(id, collection)
    if record is None or record.kind != "memory":
        raise NotFound(f"No memory has the id {abbreviate(id)}. GET /api/memories lists them.")
    return record


@router.post("")
def remember(body: NewMemory, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Save a memory. The same text twice is one memory. It is linked to those that it contradicts.

    A memory comes back as its record, with its `links` to others, whether it is `nominated` for a golden
    rule, `can_undo`, its `version`, the `sources` that it was learnt from, and LifeOS's names beside
    perdure's. Where they apply, it also has `was_known`, and `notices` such as that it stays superseded.
    """
    for id in body.supersedes:
        _require_memory(store, id, body.collection)
    start, notices = now(), list[str]()
    memory = store.remember(
        **body.model_dump(exclude={"synthesize"}),
        clear_tags=body.version is not None and body.tags == [],
        origin=caller,
        notify=notices.extend,
    )
    more = {"was_known": not body.id and memory.created and memory.created < start, "notices": notices}
    return _describe(store, memory) | {name: value for name, value in more.items() if value}


@router.put("")
def revise(body: Revision, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Give a memory a new text. What is left out stays as it was."""
    _require_memory(store, body.id, body.collection)
    return remember(body, store, caller)


@router.get("")
def list_memories(query: Annotated[MemoryQuery, Query()], store: StoreDep) -> dict[str, Any]:
    """A page of `memories`, newest first, and their `total`."""
    selection = store.build_filter(query.collection, project=query.project)
    type = query.type or query.category
    return page_to_json(store.browser.list_memories(selection, query.limit, query.offset, type=type))


@router.get("/search/{query:path}")
def search_memories(query: NotBlank, store: StoreDep, limit: Limit = 10) -> dict[str, Any]:
    """The `memories` that a search finds, whole and best first."""
    return page_to_json(store.browser.list_found_memories(store.search(query, limit, kind="memory"), limit))


@router.post("/feedback")
def feedback(body: Outcome, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Report how acting on a memory turned out, which changes its confidence."""
    _require_memory(store, body.id, body.collection)
    return _describe(store, store.feedback(**body.model_dump(), origin=caller))


@router.post("/relations")
def relate(body: Link, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Relate a memory to another."""
    memory = _require_memory(store, body.id, body.collection)
    if (body.type, body.target) not in memory.relations:  # One to a forgotten memory can be removed.
        _require_memory(store, body.target, memory.collection)
    return _describe(store, store.relate(**body.model_dump(), origin=caller))


@router.post("/approve")
def approve(body: Approval, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Approve a memory as a person, so that agents get it. A correction is applied to its memory."""
    require_person(caller, "approve a memory")
    _require_memory(store, body.id, body.collection)
    return _describe(store, store.approve(**body.model_dump()))


@router.post("/withdraw")
def withdraw_approval(body: Target, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Take back an approval, so that the memory waits for review again."""
    require_person(caller, "take back an approval")
    _require_memory(store, body.id, body.collection)
    return _describe(store, store.withdraw_approval(**body.model_dump()))


@router.get("/{id:path}")
def get_memory(id: str, store: StoreDep, collection: InCollection = None) -> dict[str, Any]:
    """One memory."""
    return _describe(store, _require_memory(store, id, collection))


@router.delete("/{id:path}")
def forget_memory(
    id: str, store: StoreDep, caller: Caller, collection: InCollection = None
) -> dict[str, str]:
    """Forget one memory."""
    store.forget(id, collection=_require_memory(store, id, collection).collection, origin=caller)
    return {"status": "deleted", "id": id}
