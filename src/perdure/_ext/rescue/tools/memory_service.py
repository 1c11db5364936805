"""mcp-memory-service: tagged memories, in SQLite, in Chroma until October 2025, and in its JSON exports."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.fields import Fields
from perdure._ext.rescue.tools.sqlite_vec import SqliteVec

NAME = "mcp-memory-service"
# It works out its beliefs from the memories.
IGNORED_TABLES = (
    *("memory_embeddings*", "memory_content_fts*", "beliefs", "metadata", "migration_registry"),
    *("sync_cursor", "push_cursor", "sync_events", "consolidation_runs", "oauth_*"),
)
IGNORED_FILES = ("backups", "onnx_models", "consolidation_runs.db*", "oauth.db*")
JSON_KEYS = ("memories", "export_metadata")
_ORPHANS = (
    "Superseded memories whose current version is not in the source were skipped. --unverified takes them."
)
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
    relations = fields.relations(links)
    versions = _Versions(
        (row["content_hash"], fields.metadata(row.get("metadata")), row) for row in db.rows("memories")
    )
    contents: dict[str, int] = {}
    for row in fields.living(db, "memories", "content", NAME, job):
        if row.get("deleted_at"):
            job.skipped[NAME] += 1
            continue
        id = _own_id(row["content_hash"], row["content"], contents)
        record = Record(id, row["content"], NAME, vector=vectors.get(row["rowid"], id))
        values = fields.metadata(row.get("metadata")) | fields.rest(row, "id content metadata")
        yield from versions.link(replace(_memory(record, values), relations=relations.get(id, [])), job)


def owns_collection(collection: Collection, first: Record) -> bool:
    return collection.name == "memory_collection" and "content_hash" in first.metadata


def read_collection(records: Iterator[Record], job: Job) -> Iterator[Record]:
    stored = list(records)
    versions = _Versions((record.id, record.metadata, {}) for record in stored)
    for record in stored:
        yield from versions.link(_memory(record, record.metadata), job)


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
    versions = _Versions(
        (row.get("content_hash") or row.get("id"), fields.metadata(row.get("metadata")), row) for row in rows
    )
    contents: dict[str, int] = {}
    for row in rows:
        content = row.get("content", row.get("document"))
        id = _own_id(row.get("content_hash") or row.get("id"), content, contents)
        record = Record(id, content, NAME, vector=row.get("embedding") or None)
        values = fields.rest(row, "id content document metadata embedding")
        yield from versions.link(_memory(record, fields.metadata(row.get("metadata")) | values), job)
    stated = fields.mapping(data.get("export_metadata", data)).get("total_memories")
    if isinstance(stated, int) and stated > len(rows):
        job.lose_record(NAME, "the export holds fewer than it says", count=stated - len(rows))


class _Versions:
    """Which memory supersedes which. The tool notes that on the old one, in a column or in its metadata."""

    def __init__(self, memories: Iterable[tuple[object, Fields, Fields]]) -> None:
        """Take the id, the metadata and the columns of each memory, deleted ones included."""
        successors: dict[str, str] = {}
        living: set[str] = set()
        for id, metadata, row in memories:
            successor = fields.text(row.get("superseded_by") or metadata.get("superseded_by"))
            if successor and successor != str(id):
                successors[str(id)] = successor
            if not row.get("deleted_at"):
                living.add(str(id))
        self._predecessors: dict[str, list[str]] = {}
        self._orphans: set[str] = set()
        """The superseded memories whose current version is deleted or missing."""
        for id in (id for id in successors if id in living):
            later = list(_follow(id, successors))
            if any(one in living and one not in successors for one in later):
                nearest = next(one for one in later if one in living)
                self._predecessors.setdefault(nearest, []).append(id)
            else:
                self._orphans.add(id)

    def link(self, record: Record, job: Job) -> Iterator[Record]:
        """Yield the record with its relations, unless it is out of date and nothing would hide it."""
        if record.id in self._orphans and not job.unverified:
            job.skipped[record.collection] += 1
            if _ORPHANS not in job.warnings:
                job.warnings.append(_ORPHANS)
            return
        older = [Relation("supersedes", id) for id in self._predecessors.get(record.id, [])]
        yield replace(record, relations=list(dict.fromkeys([*record.relations, *older])))


def _follow(id: str, successors: dict[str, str]) -> Iterator[str]:
    """The later versions of a memory, in order."""
    seen = {id}
    while id in successors and (id := successors[id]) not in seen:
        seen.add(id)
        yield id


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
