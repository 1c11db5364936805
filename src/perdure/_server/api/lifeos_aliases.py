"""LifeOS's field names and filters, which perdure's own routes accept and return as well."""

import os
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any

from pydantic import AliasChoices, Field

from perdure._base.records import Hit
from perdure._base.serialization import to_json
from perdure._base.times import parse_time, to_local, written_at
from perdure._core.lookup import Filters
from perdure._server.api.routing import Input

TEXT = AliasChoices("text", "content")
TYPE = AliasChoices("type", "category")
LIMIT = AliasChoices("limit", "top_k")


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

    def add_to(self, filters: Filters) -> Filters:
        tests = [filters["where"]] if filters.get("where") is not None else []
        if self.note_type:
            tests.append({"$or": [{key: {"$in": self.note_type}} for key in ("note_type", "type")]})
        if self.people:
            listed = [{"people": {"$contains": name}} for name in self.people]
            tests.append({"$or": [{"people": {"$in": self.people}}, *listed]})
        return {**filters, "where": {"$and": tests} if tests else None}

    def parse_dates(self) -> tuple[datetime | None, datetime | None]:
        """Return the inclusive start and the exclusive end."""
        since = parse_time(self.date_from) if self.date_from else None
        return since, parse_time(self.date_to + timedelta(1)) if self.date_to else None


def hit_to_json(hit: Hit) -> dict[str, Any]:
    note_type, people = hit.metadata.get("note_type") or hit.metadata.get("type"), hit.metadata.get("people")
    return {
        **(shape := to_json(hit)),
        **get_file_fields(shape),
        "content": hit.text or "",
        "note_type": note_type if isinstance(note_type, str) else None,
        "modified_date": to_local(written_at(hit)).date().isoformat(),
        "people": [
            name for name in (people if isinstance(people, list) else [people]) if isinstance(name, str)
        ],
        "semantic_score": hit.cosine,
    }


def get_file_fields(source: Mapping[str, Any]) -> dict[str, Any]:
    """LifeOS expects a file, so a record without one uses its title and id instead."""
    path = source["source"]
    name = os.path.basename(path) if path else source["title"] or source["id"]
    return {"file_name": name, "file_path": path or source["id"]}


def add_memory_aliases(record: dict[str, Any], type: str, tags: list[str]) -> dict[str, Any]:
    return record | {
        "content": record["text"],
        "category": type,
        "keywords": tags,
        "created_at": record["created"],
        "updated_at": record["updated"],
    }
