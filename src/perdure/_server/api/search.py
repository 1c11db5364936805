"""Search. A result is a Hit with LifeOS's names beside perdure's."""

import os
import time
from datetime import date, timedelta
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from perdure._base.records import Hit
from perdure._base.shapes import to_json
from perdure._search.search import Mode
from perdure._server.api.records import Narrowing
from perdure._server.api.routing import Input, NotBlank, TheStore
from perdure._store.lookup import Filters, one_or_many

router = APIRouter(tags=["search"])


class NoteFilters(Input):
    """LifeOS's filters. The first two look at a note's front matter."""

    note_type: list[str] | None = None
    people: list[str] | None = None
    date_from: date | None = None
    date_to: date | None = Field(default=None, description="Inclusive.", lt=date.max)

    def added_to(self, filters: Filters) -> Filters:
        tests = [filters["where"]] if filters.get("where") is not None else []
        if self.note_type:
            tests.append({"$or": [{key: {"$in": self.note_type}} for key in ("note_type", "type")]})
        if self.people:
            listed = [{"people": {"$contains": name}} for name in self.people]
            tests.append({"$or": [{"people": {"$in": self.people}}, *listed]})
        return {
            **filters,
            "where": {"$and": tests} if tests else None,
            "since": self.date_from.isoformat() if self.date_from else filters["since"],
            "until": (self.date_to + timedelta(1)).isoformat() if self.date_to else filters["until"],
        }


class Search(Narrowing):
    query: NotBlank
    top_k: int = Field(20, ge=1, le=100)
    filters: NoteFilters | None = None
    mode: Mode = "hybrid"
    superseded: bool = Field(False, description="Whether to include superseded memories.")


@router.post("/api/search")
def search(body: Search, store: TheStore) -> dict[str, Any]:
    """Find passages by word and by meaning."""
    start = time.perf_counter()
    filters = (body.filters or NoteFilters()).added_to(body.narrowed())
    hits = store.search(
        body.query, body.top_k, body.mode, body.collection, superseded=body.superseded, **filters
    )
    return {
        "results": [_result(hit) for hit in hits],
        "query_time_ms": round((time.perf_counter() - start) * 1000),
        "pending": hits.pending,
        "notices": hits.notices,
    }


def _result(hit: Hit) -> dict[str, Any]:
    note_type, people = hit.metadata.get("note_type") or hit.metadata.get("type"), hit.metadata.get("people")
    return {
        **to_json(hit),
        "content": hit.text or "",
        "file_path": hit.source or hit.id,
        "file_name": os.path.basename(hit.source) if hit.source else hit.title or hit.id,
        "note_type": note_type if isinstance(note_type, str) else None,
        "modified_date": hit.updated.astimezone().date().isoformat(),
        "people": [name for name in one_or_many(people) if isinstance(name, str)],
        "semantic_score": hit.cosine,
    }
