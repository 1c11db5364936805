"""Records of any kind. An id may be any string, such as a file's path, so it is not in a URL's path."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field, Json

from perdure._base import limits
from perdure._base.errors import NotFound
from perdure._base.records import Kind
from perdure._base.serialization import record_from_json, record_to_json, to_json
from perdure._base.validation import abbreviate
from perdure._server.api.routing import (
    Caller,
    InCollection,
    Input,
    Limit,
    Narrowing,
    Offset,
    Target,
    TheStore,
)

router = APIRouter(prefix="/api/records", tags=["Records"])


class Listing(Narrowing):
    kind: list[Kind] = Field([], description="Any of these.")
    where: Json[dict[str, Any]] | None = Field(None, description="A test of the metadata, as JSON.")
    limit: Limit = 50
    offset: Offset = 0
    newest_first: bool = Field(True, description="Otherwise in the order in which they were first stored.")
    text_limit: int | None = Field(None, ge=0, description="Cut each text to this many characters.")


class Batch(Input):
    records: list[dict[str, Any]] = Field(
        max_length=limits.HITS,
        description="Each as a line of an export.",
        examples=[[{"id": "a", "text": "Words."}]],
    )


class Forgetting(Input):
    ids: list[str] = Field(max_length=limits.HITS, description="Whole ids. An unknown one is passed over.")
    collection: InCollection = None
    force: bool = Field(False, description="Needed for a golden rule, and from a person.")


@router.get("")
def list_records(query: Annotated[Listing, Query()], store: TheStore) -> dict[str, Any]:
    """A page of `records`, without vectors, and the `total` that pass the filters.

    A page also ends once it holds 16 million characters.
    """
    page = store.browser.list_records(
        store.build_filter(query.collection, **query.narrowed()),
        query.limit,
        query.offset,
        newest_first=query.newest_first,
        text_limit=query.text_limit,
    )
    return dict(to_json(page))


@router.get("/one")
def get_record(query: Annotated[Target, Query()], store: TheStore) -> dict[str, Any]:
    """One whole record."""
    if record := store.get(query.id, query.collection):
        return record_to_json(record)
    raise NotFound(f"No record has the id {abbreviate(query.id)}. GET /api/records lists them.")


@router.put("")
def put_records(batch: Batch, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Insert or replace whole records, all or none. It gives their `ids`."""
    return {"ids": store.put(map(record_from_json, batch.records), origin=caller)}


@router.post("/forget")
def forget(body: Forgetting, store: TheStore, caller: Caller) -> dict[str, int]:
    """Remove records. `forgotten` counts them."""
    return {"forgotten": store.forget(*body.ids, collection=body.collection, force=body.force, origin=caller)}


@router.post("/undo")
def undo(body: Target, store: TheStore, caller: Caller) -> dict[str, int]:
    """Bring back what was last revised or forgotten under an id. `restored` counts the records."""
    return {"restored": store.undo(body.id, collection=body.collection, origin=caller)}


@router.post("/redo")
def redo(body: Target, store: TheStore, caller: Caller) -> dict[str, int]:
    """Bring back the version that `undo` last replaced under an id. `restored` counts the records."""
    return {"restored": store.redo(body.id, collection=body.collection, origin=caller)}
