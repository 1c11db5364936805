"""mcp-memory-service: tagged memories, in SQLite, in Chroma until October 2025, and in its JSON exports."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from perdure._base.records import Collection, Record
from perdure._base.validation import content_id
from perdure._rescue.database import Database
from perdure._rescue.job import Items, Job
from perdure._rescue.tools import fields
from perdure._rescue.tools.fields import Fields
from perdure._rescue.tools.sqlite_vec import SqliteVec

NAME = "mcp-memory-service"
_CREATED = ("created_at", "created_at_iso", "timestamp_float", "timestamp", "timestamp_str")
_UPDATED = ("updated_at", "updated_at_iso")
_MAPPED = " ".join(
    ["tags tags_str memory_type type content_hash last_accessed confidence", *_CREATED, *_UPDATED]
)


def owns_database(db: Database) -> bool:
    return db.has_column("memories", "created_at_iso")


def read_database(db: Database, job: Job) -> Items:
    vectors = SqliteVec(db, "memory_embeddings", NAME, job)
    yield Collection(NAME, embed=True)
    links = [
        (row["source_hash"], _relation(row.get("relationship_type")), row["target_hash"])
        for row in db.rows("memory_graph")
    ]
    links += [(row.get("superseded_by"), "supersedes", row["content_hash"]) for row in db.rows("memories")]
    relations = fields.relations(links)
    contents: dict[str, int] = {}
    for row in fields.living(db, "memories", "content", NAME, job):
        if row.get("deleted_at"):
            job.skipped[NAME] += 1
            continue
        id = _own_id(row["content_hash"], row["content"], contents)
        record = Record(id, row["content"], NAME, vector=vectors.get(row["rowid"], id))
        values = fields.mapping(row.get("metadata")) | fields.rest(row, "id content metadata")
        yield replace(_memory(record, values), relations=relations.get(id, []))
    db.report_unaccounted("memory_graph")


def owns_collection(collection: Collection, first: Record) -> bool:
    return collection.name == "memory_collection" and "content_hash" in first.metadata


def read_collection(records: Iterator[Record], job: Job) -> Iterator[Record]:
    return (_memory(record, record.metadata) for record in records)


def owns_json(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and "memories" in data
        and bool(data.keys() & {"export_metadata", "total_memories"})
    )


def read_json(data: Fields, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    rows = fields.objects(data["memories"])
    job.expected += len(rows)
    contents: dict[str, int] = {}
    for row in rows:
        content = row.get("content", row.get("document"))
        id = _own_id(row.get("content_hash") or row.get("id"), content, contents)
        record = Record(id, content, NAME, vector=row.get("embedding") or None)
        values = fields.mapping(row.get("metadata")) | fields.rest(
            row, "id content document metadata embedding"
        )
        yield _memory(record, values)
    stated = fields.mapping(data.get("export_metadata", data)).get("total_memories")
    if isinstance(stated, int) and stated > len(rows):
        job.lose_record(NAME, "the export holds fewer than it says", count=stated - len(rows))


def _own_id(stated: object, content: object, contents: dict[str, int]) -> str:
    """Its hash, with a suffix if a different memory had that before it."""
    id, digest = fields.text(stated) or "", hash(str(content))
    is_first = not id or contents.setdefault(id, digest) == digest
    return id if is_first else f"{id}-{content_id(ascii(content))}"


def _relation(kind: object) -> object:
    return "relates_to" if kind == "related" else kind


def _memory(record: Record, row: Fields) -> Record:
    created = fields.when(*map(row.get, _CREATED), record.created)
    confidence = fields.share(row.get("confidence"))
    return replace(
        record,
        kind="memory",
        origin="agent",
        type=fields.text(row.get("memory_type") or row.get("type")),
        tags=fields.strings(row.get("tags") or row.get("tags_str")),
        metadata=fields.rest(row, _MAPPED),
        created=created,
        updated=fields.when(*map(row.get, _UPDATED), created),
        used=fields.when(row.get("last_accessed")),
        confidence=None if confidence == 1 else confidence,  # Every memory there starts at 1, unearned.
    )
