"""Records of any kind. An id may be any string, such as a file's path, so it is not in a URL's path."""

from typing import Annotated, Any, cast

from fastapi import APIRouter, Query
from pydantic import Field, Json

from perdure._base import limits
from perdure._base.errors import NotFound
from perdure._base.records import Kind
from perdure._base.shapes import record_from_json, record_to_json
from perdure._base.validation import brief
from perdure._server.api.routing import Caller, Input, TheStore
from perdure._store import lookup
from perdure._store.lookup import Filters

router = APIRouter(prefix="/api/records", tags=["records"])

Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=2**31)]


class Narrowing(Input):
    collection: str | None = None
    kind: list[Kind] | Kind = Field([], description="Any of these.")
    tags: list[str] = Field([], description="All of these.")
    since: str | None = None
    until: str | None = None
    paths: list[str] = Field([], description="The source is, or lies below, one of these.")
    project: str | None = None
    where: dict[str, Any] | None = Field(None, description="In Chroma's filter language.")

    def narrowed(self) -> Filters:
        return cast(Filters, self.model_dump(include=set(Filters.__annotations__)))


class Listing(Narrowing):
    kind: list[Kind] = Field([], description="Any of these.")
    where: Json[dict[str, Any]] | None = Field(None, description="In Chroma's filter language.")
    limit: Limit = 50
    offset: Offset = 0
    newest_first: bool = True
    text_limit: int | None = Field(None, ge=0, description="Cut each text to this many characters.")


class Batch(Input):
    records: list[dict[str, Any]] = Field(max_length=limits.HITS, examples=[[{"id": "a", "text": "Words."}]])


class Forgetting(Input):
    ids: list[str] = Field(max_length=limits.HITS)
    collection: str | None = None
    force: bool = Field(False, description="Needed for a golden rule, and from a person.")


class Target(Input):
    id: str
    collection: str | None = None


@router.get("")
def list_records(query: Annotated[Listing, Query()], store: TheStore) -> dict[str, Any]:
    """A page of the records that pass the filters, and how many pass. A page of long texts ends early."""
    selection = lookup.selection(query.collection, query.narrowed())
    page, room = [], limits.TEXT_CHARACTERS
    with store.storage.read() as reader:
        found = reader.records(
            selection, limit=query.limit, offset=query.offset, newest_first=query.newest_first
        )
        for record in found:
            record.text, record.vector = record.text and record.text[: query.text_limit], None
            page.append(record_to_json(record))
            if (room := room - len(record.text or "") - len(str(record.metadata))) < 0:
                break
        return {"records": page, "total": reader.count(selection)}


@router.get("/one")
def get_record(query: Annotated[Target, Query()], store: TheStore) -> dict[str, Any]:
    if record := store.get(query.id, query.collection):
        return record_to_json(record)
    raise NotFound(f"No record has the id {brief(query.id)}. GET /api/records lists them.")


@router.put("")
def put_records(batch: Batch, store: TheStore, caller: Caller) -> dict[str, Any]:
    """Insert or replace whole records, all or none."""
    return {"ids": store.put_as(map(record_from_json, batch.records), caller)}


@router.post("/forget")
def forget(body: Forgetting, store: TheStore, caller: Caller) -> dict[str, int]:
    return {"forgotten": store.forget(*body.ids, collection=body.collection, force=body.force, origin=caller)}


@router.post("/undo")
def undo(body: Target, store: TheStore, caller: Caller) -> dict[str, int]:
    """Bring back what was last revised or forgotten under an id."""
    return {"restored": store.undo(body.id, collection=body.collection, origin=caller)}
