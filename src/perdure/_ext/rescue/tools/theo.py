"""Theo: memories with a confidence that they earn, in SQLite or, before February 2026, in Chroma."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from perdure._base.records import Collection, Record
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.fields import Fields
from perdure._ext.rescue.tools.sqlite_vec import SqliteVec

NAME = "theo"
# The segments of a transcription repeat its text.
IGNORED_TABLES = (
    *("memories_vec*", "memories_fts*", "embedding_cache", "schema_version", "transcription_segments"),
)
IGNORED_FILES = ("logs",)
_PROVEN = 0.9
_MAPPED = "id content tags memory_type doc_type namespace confidence importance source_file created_at"


def find_related(source: Path) -> list[Path]:
    """Its hooks queue their writes outside its folder."""
    folder, queue = (Path.home() / ".theo").resolve(), Path.home() / ".claude/hooks/data/queue.db"
    return [queue] if source in (folder, folder / "theo.db") and queue.is_file() else []


def owns_database(db: Database) -> bool:
    has_memories = db.has_column("memories", "namespace") and "edges" in db.statements
    return has_memories or db.has_column("store_queue", "embedded")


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
        if about := fields.metadata(edge.get("metadata")):
            extra.setdefault(edge["source_id"], {}).setdefault("edges", {})[str(edge["target_id"])] = about
    for event in db.rows("validation_events"):
        outcomes = extra.setdefault(event["memory_id"], {}).setdefault("outcomes", [])
        outcomes.append(fields.rest(event, "id memory_id"))
    for row in fields.living(db, "memories", "content", NAME, job):
        id = fields.text(row["id"]) or ""
        record = Record(id, row["content"], NAME, vector=vectors.get(id, id), relations=links.get(id, []))
        # Despite its name, this column holds the metadata.
        values = fields.metadata(row.get("tags"), "tags") | extra.get(id, {}) | fields.rest(row, "tags")
        yield _memory(record, values)
    yield from fields.table_notes(db, "transcriptions", "full_text", NAME, job)
    yield from fields.table_notes(db, "traces", None, NAME, job)
    for row in fields.living(db, "store_queue", "content", NAME, job):
        if row.get("embedded"):  # It has reached the main database, and may have been deleted there.
            job.skipped[NAME] += 1
            continue
        id = content_id(str(row.get("namespace")), str(row["content"]))
        values = fields.metadata(row.get("metadata")) | fields.rest(row, "metadata embedded embedding")
        yield _memory(Record(id, row["content"], NAME), values)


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
        type="decision" if kind == "golden_rule" else kind,  # Only a person makes a rule golden here.
        importance=fields.share(row.get("importance")),
        confidence=max(confidence or 0, _PROVEN) if kind == "golden_rule" else confidence,
        used=fields.when(row.get("last_accessed"), row.get("accessed_at")),
    )
