"""Records and search. An id may be any string, such as a file's path, so it is not part of a URL's path."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field, Json

from perdure._base import limits
from perdure._base.errors import NotFound
from perdure._base.records import Kind
from perdure._base.serialization import record_from_json, record_to_json, to_json
from perdure._base.validation import abbreviate
from perdure._search.search import Mode
from perdure._server.api import lifeos_aliases
from perdure._server.api.lifeos_aliases import NoteFilters
from perdure._server.api.routing import (
    Caller,
    FilterInput,
    InCollection,
    Input,
    Limit,
    NotBlank,
    Offset,
    StoreDep,
    Target,
)

router = APIRouter(prefix="/api/records", tags=["Records"])


class RecordQuery(FilterInput):
    kind: list[Kind] = Field([], description="Any of these.")
    where: Json[dict[str, Any]] | None = Field(None, description="A metadata filter, as JSON.")
    limit: Limit = 50
    offset: Offset = 0
    newest_first: bool = Field(True, description="Otherwise in the order in which they were first stored.")
    text_limit: int | None = Field(None, ge=0, description="Truncate each text to this many characters.")


class Batch(Input):
    records: list[dict[str, Any]] = Field(
        max_length=limits.HITS,
        description="Each as a line of an export.",
        examples=[[{"id": "a", "text": "Words."}]],
    )


class ForgetRequest(Input):
    ids: list[str] = Field(max_length=limits.HITS, description="Full ids. Unknown ones are ignored.")
    collection: InCollection = None
    force: bool = Field(False, description="Required for a golden rule. Only a person may use it.")


@router.get("")
def list_records(query: Annotated[RecordQuery, Query()], store: StoreDep) -> dict[str, Any]:
    """A page of `records`, without vectors, and the `total` that pass the filters.

    A page also ends once it holds 16 million characters.
    """
    page = store.browser.list_records(
        store.build_filter(query.collection, **query.to_filters()),
        query.limit,
        query.offset,
        newest_first=query.newest_first,
        text_limit=query.text_limit,
    )
    missing = store.describe_missing()
    return dict(to_json(page)) | ({"notices": missing} if missing else {})


@router.get("/one")
def get_record(query: Annotated[Target, Query()], store: StoreDep) -> dict[str, Any]:
    """One whole record."""
    if record := store.get(query.id, query.collection):
        return record_to_json(record)
    raise NotFound(f"No record has the id {abbreviate(query.id)}. GET /api/records lists them.")


@router.put("")
def put_records(batch: Batch, store: StoreDep, caller: Caller) -> dict[str, Any]:
    """Insert or replace whole records, all or none. It gives their `ids`."""
    return {"ids": store.put(map(record_from_json, batch.records), origin=caller)}


@router.post("/forget")
def forget(body: ForgetRequest, store: StoreDep, caller: Caller) -> dict[str, int]:
    """Remove records. `forgotten` counts them."""
    return {"forgotten": store.forget(*body.ids, collection=body.collection, force=body.force, origin=caller)}


@router.post("/undo")
def undo(body: Target, store: StoreDep, caller: Caller) -> dict[str, int]:
    """Bring back what was last revised or forgotten under an id. `restored` counts the records."""
    return {"restored": store.undo(body.id, collection=body.collection, origin=caller)}


@router.post("/redo")
def redo(body: Target, store: StoreDep, caller: Caller) -> dict[str, int]:
    """Bring back the version that `undo` last replaced under an id. `restored` counts the records."""
    return {"restored": store.redo(body.id, collection=body.collection, origin=caller)}


search_router = APIRouter(tags=["Search"])


class Search(FilterInput):
    query: NotBlank = Field(description='Words or a question. "Quotes" keep a phrase together.')
    limit: int = Field(
        20,
        ge=1,
        le=100,
        validation_alias=lifeos_aliases.LIMIT,
        description="How many at most. LifeOS's name `top_k` works too.",
    )
    mode: Mode = Field("hybrid", description="Hybrid uses words and meaning. A regex is in RE2's syntax.")
    superseded: bool = Field(False, description="Whether to include superseded memories.")
    filters: NoteFilters | None = Field(
        None, description="LifeOS's filters: `note_type`, `people`, `date_from` and `date_to`."
    )


@search_router.post("/api/search")
def search(body: Search, store: StoreDep) -> dict[str, Any]:
    """Find passages by word and by meaning. Any `paths` are indexed first.

    Each of the `results` is a hit, with LifeOS's names beside perdure's. `pending` counts the passages that
    are not embedded yet, and `notices` say what else limited the search.
    """
    start, notes = time.perf_counter(), body.filters or NoteFilters()
    selection = store.build_filter(body.collection, **notes.add_to(body.to_filters()))
    if notes.date_from or notes.date_to:
        selection = store.browser.narrow_by_note_date(selection, *notes.parse_dates())
    hits = store.search_within(selection, body.query, body.limit, body.mode, body.superseded)
    return {
        "results": [lifeos_aliases.hit_to_json(hit) for hit in hits],
        "query_time_ms": round((time.perf_counter() - start) * 1000),
        "pending": hits.pending,
        "notices": hits.notices,
    }
