"""Theo: memories with a confidence that they earn, in SQLite or, before February 2026, in Chroma."""

from collections.abc import Iterator
from dataclasses import replace

from perdure._base.records import Collection, Record
from perdure._rescue.database import Database
from perdure._rescue.job import Items, Job
from perdure._rescue.tools import fields
from perdure._rescue.tools.fields import Fields
from perdure._rescue.tools.sqlite_vec import SqliteVec

NAME = "theo"
_GOLDEN_FROM = 0.9
_MAPPED = "id content tags memory_type doc_type namespace confidence importance source_file created_at"


def owns_database(db: Database) -> bool:
    return db.has_column("memories", "namespace") and "edges" in db.statements


def read_database(db: Database, job: Job) -> Items:
    vectors = SqliteVec(db, "memories_vec", NAME, job)
    yield Collection(NAME, embed=True)
    edges = list(db.rows("edges"))
    links = fields.relations((edge["source_id"], edge["edge_type"], edge["target_id"]) for edge in edges)
    extra: dict[str, Fields] = {}
    for edge in edges:
        if edge.get("weight") not in (None, 1):
            weights = extra.setdefault(edge["source_id"], {}).setdefault("weights", {})
            weights[str(edge["target_id"])] = edge["weight"]
    for event in db.rows("validation_events"):
        outcomes = extra.setdefault(event["memory_id"], {}).setdefault("outcomes", [])
        outcomes.append(fields.rest(event, "id memory_id"))
    for row in fields.living(db, "memories", "content", NAME, job):
        id = fields.text(row["id"]) or ""
        record = Record(id, row["content"], NAME, vector=vectors.get(id, id), relations=links.get(id, []))
        # Despite its name, this column holds the metadata.
        yield _memory(record, fields.mapping(row.get("tags")) | extra.get(id, {}) | fields.rest(row, "tags"))
    db.report_unaccounted("edges")
    fields.note_left(db, job, "transcriptions", "traces")


def owns_collection(collection: Collection, first: Record) -> bool:
    keys = first.metadata.keys()
    return (
        collection.name == "documents" and "namespace" in keys and bool(keys & {"doc_hash", "content_hash"})
    )


def read_collection(records: Iterator[Record], job: Job) -> Iterator[Record]:
    return (_memory(record, record.metadata | {"tags": record.metadata.get("tags")}) for record in records)


def _memory(record: Record, row: Fields) -> Record:
    kind = fields.text(row.get("memory_type") or row.get("doc_type"))
    created = fields.when(row.get("created_at"), record.created)
    record = replace(
        record,
        tags=fields.strings(row.get("tags")),
        metadata=fields.rest(row, f"{_MAPPED} last_accessed accessed_at"),
        source=fields.text(row.get("source_file")),
        project=fields.project(row.get("namespace")),
        created=created,
        updated=created,
    )
    if kind == "document" and not record.relations:  # A piece of an indexed file.
        return record
    confidence = fields.share(row.get("confidence"))  # Rounded, since six successes add up to 0.8999…
    return replace(
        record,
        kind="memory",
        origin="agent",
        type=kind,
        importance=fields.share(row.get("importance")),
        confidence=confidence,
        golden=kind == "golden_rule" or (confidence or 0) >= _GOLDEN_FROM,
        used=fields.when(row.get("last_accessed"), row.get("accessed_at")),
    )
