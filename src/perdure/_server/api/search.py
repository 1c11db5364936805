"""Search. A result is a Hit with LifeOS's names beside perdure's."""

import os
import time
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from fastapi import APIRouter
from pydantic import AliasChoices, Field

from perdure._base.dates import written_at
from perdure._base.records import Hit
from perdure._base.serialization import to_json
from perdure._base.times import local, parse_time
from perdure._core.lookup import Filters, one_or_many
from perdure._search.search import Mode
from perdure._server.api.routing import Input, Narrowing, NotBlank, TheStore

router = APIRouter(tags=["Search"])


class NoteFilters(Input):
    note_type: list[str] | None = Field(
        default=None, description="`type` or `note_type` in the front matter."
    )
    people: list[str] | None = Field(
        default=None, description="Any of these, in the front matter's `people`."
    )
    date_from: date | None = Field(
        default=None, description="A note's date is in its front matter or name, else it is its last change."
    )
    date_to: date | None = Field(default=None, description="Inclusive.", lt=date.max)

    def added_to(self, filters: Filters) -> Filters:
        tests = [filters["where"]] if filters.get("where") is not None else []
        if self.note_type:
            tests.append({"$or": [{key: {"$in": self.note_type}} for key in ("note_type", "type")]})
        if self.people:
            listed = [{"people": {"$contains": name}} for name in self.people]
            tests.append({"$or": [{"people": {"$in": self.people}}, *listed]})
        return {**filters, "where": {"$and": tests} if tests else None}


class Search(Narrowing):
    query: NotBlank = Field(description='Words or a question. "Quotes" keep a phrase together.')
    limit: int = Field(
        20,
        ge=1,
        le=100,
        validation_alias=AliasChoices("limit", "top_k"),
        description="How many at most. LifeOS's name `top_k` works too.",
    )
    mode: Mode = Field("hybrid", description="Hybrid uses words and meaning. A regex is in RE2's syntax.")
    superseded: bool = Field(False, description="Whether to include superseded memories.")
    filters: NoteFilters | None = Field(
        None, description="LifeOS's filters: `note_type`, `people`, `date_from` and `date_to`."
    )


@router.post("/api/search")
def search(body: Search, store: TheStore) -> dict[str, Any]:
    """Find passages by word and by meaning. Any `paths` are indexed first.

    Each of the `results` is a hit, with LifeOS's names beside perdure's. `pending` counts the passages that
    are not embedded yet, and `notices` say what else the search had to do without.
    """
    start, notes = time.perf_counter(), body.filters or NoteFilters()
    selection = store.build_filter(body.collection, **notes.added_to(body.narrowed()))
    if notes.date_from or notes.date_to:
        since = parse_time(notes.date_from) if notes.date_from else None
        until = parse_time(notes.date_to + timedelta(1)) if notes.date_to else None
        selection = store.browser.narrow_by_note_date(selection, since, until)
    hits = store.search_within(selection, body.query, body.limit, body.mode, body.superseded)
    return {
        "results": [_result(hit) for hit in hits],
        "query_time_ms": round((time.perf_counter() - start) * 1000),
        "pending": hits.pending,
        "notices": hits.notices,
    }


def _result(hit: Hit) -> dict[str, Any]:
    note_type, people = hit.metadata.get("note_type") or hit.metadata.get("type"), hit.metadata.get("people")
    return {
        **(shape := to_json(hit)),
        **file_of(shape),
        "content": hit.text or "",
        "note_type": note_type if isinstance(note_type, str) else None,
        "modified_date": local(written_at(hit)).date().isoformat(),
        "people": [name for name in one_or_many(people) if isinstance(name, str)],
        "semantic_score": hit.cosine,
    }


def file_of(source: Mapping[str, Any]) -> dict[str, Any]:
    """LifeOS knows only files, so a record that has none goes by its title and id."""
    path = source["source"]
    name = os.path.basename(path) if path else source["title"] or source["id"]
    return {"file_name": name, "file_path": path or source["id"]}
