"""MCP memory servers: mcp-memory-service, Theo and the reference server."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import Tool, fields
from perdure._ext.rescue.tools.fields import Fields, SqliteVec

_ORPHANS = (
    "Superseded memories whose current version is not in the source were skipped. "
    "Use --unverified to import them."
)
_CREATED = ("created_at", "created_at_iso", "timestamp_float", "timestamp", "timestamp_str")
_UPDATED = ("updated_at", "updated_at_iso")
_MAPPED = " ".join(
    ["tags tags_str memory_type type content_hash last_accessed confidence", *_CREATED, *_UPDATED]
)


class _Versions:
    """Which memory supersedes which. mcp-memory-service records that in the older memory."""

    def __init__(self, memories: Iterable[tuple[object, Fields, Fields]]) -> None:
        """Take the id, the metadata and the columns of each memory, deleted ones included."""
        successors: dict[str, str] = {}
        live: set[str] = set()
        for id, metadata, row in memories:
            successor = fields.to_text(row.get("superseded_by") or metadata.get("superseded_by"))
            if successor and successor != str(id):
                successors[str(id)] = successor
            if not row.get("deleted_at"):
                live.add(str(id))
        self._predecessors: dict[str, list[str]] = {}
        self._orphans: set[str] = set()
        """The superseded memories whose current version is deleted or missing."""
        for id in (id for id in successors if id in live):
            later = list(_follow(id, successors))
            if any(one in live and one not in successors for one in later):
                nearest = next(one for one in later if one in live)
                self._predecessors.setdefault(nearest, []).append(id)
            else:
                self._orphans.add(id)

    def link(self, record: Record, job: Job) -> Iterator[Record]:
        """Yield the record with its relations. Skip a superseded record whose successor is missing."""
        if record.id in self._orphans and not job.unverified:
            job.skipped[record.collection] += 1
            if _ORPHANS not in job.warnings:
                job.warnings.append(_ORPHANS)
            return
        older = [Relation("supersedes", id) for id in self._predecessors.get(record.id, [])]
        yield replace(record, relations=list(dict.fromkeys([*record.relations, *older])))


def _follow(id: str, successors: dict[str, str]) -> Iterator[str]:
    """Yield the later versions of a memory, in order."""
    seen = {id}
    while id in successors and (id := successors[id]) not in seen:
        seen.add(id)
        yield id


class MemoryService(Tool):
    """mcp-memory-service: tagged memories, in SQLite, in Chroma until October 2025, and in JSON exports."""

    name = "mcp-memory-service"
    # The tool derives its beliefs from the memories.
    ignored_tables = (
        *("memory_embeddings*", "memory_content_fts*", "beliefs", "metadata", "migration_registry"),
        *("sync_cursor", "push_cursor", "sync_events", "consolidation_runs", "oauth_*"),
    )
    ignored_files = ("backups", "onnx_models", "consolidation_runs.db*", "oauth.db*")
    json_keys = ("memories", "export_metadata")

    def owns_database(self, db: Database) -> bool:
        return db.has_column("memories", "created_at_iso")

    def read_database(self, db: Database, job: Job) -> Items:
        vectors = SqliteVec(db, "memory_embeddings", self.name, job)
        yield Collection(self.name, embed=True)
        links = [
            (row["source_hash"], self._map_relation(row.get("relationship_type")), row["target_hash"])
            for row in db.rows("memory_graph")
        ]
        relations = fields.group_relations(links)
        versions = _Versions(
            (row["content_hash"], fields.to_metadata(row.get("metadata")), row) for row in db.rows("memories")
        )
        contents: dict[str, int] = {}
        for row in fields.read_rows(db, "memories", "content", self.name, job):
            if row.get("deleted_at"):
                job.skipped[self.name] += 1
                continue
            id = self._choose_id(row["content_hash"], row["content"], contents)
            record = Record(id, row["content"], self.name, vector=vectors.get(row["rowid"], id))
            values = fields.to_metadata(row.get("metadata")) | fields.collect_other(
                row, "id content metadata"
            )
            yield from versions.link(
                replace(self._make_memory(record, values), relations=relations.get(id, [])), job
            )

    def owns_collection(self, collection: Collection, first: Record) -> bool:
        return collection.name == "memory_collection" and "content_hash" in first.metadata

    def read_collection(self, records: Iterator[Record], job: Job) -> Iterator[Record]:
        stored = list(records)
        versions = _Versions((record.id, record.metadata, {}) for record in stored)
        for record in stored:
            yield from versions.link(self._make_memory(record, record.metadata), job)

    def owns_json(self, data: Any) -> bool:
        return (
            isinstance(data, dict)
            and "memories" in data
            and bool(data.keys() & {"export_metadata", "total_memories"})
        )

    def read_json(self, data: Fields, job: Job) -> Items:
        yield Collection(self.name, embed=True)
        rows = fields.to_objects(data["memories"])
        job.expected += len(rows)
        versions = _Versions(
            (row.get("content_hash") or row.get("id"), fields.to_metadata(row.get("metadata")), row)
            for row in rows
        )
        contents: dict[str, int] = {}
        for row in rows:
            content = row.get("content", row.get("document"))
            id = self._choose_id(row.get("content_hash") or row.get("id"), content, contents)
            record = Record(id, content, self.name, vector=row.get("embedding") or None)
            values = fields.collect_other(row, "id content document metadata embedding")
            yield from versions.link(
                self._make_memory(record, fields.to_metadata(row.get("metadata")) | values), job
            )
        stated = fields.to_dict(data.get("export_metadata", data)).get("total_memories")
        if isinstance(stated, int) and stated > len(rows):
            job.add_lost_record(
                self.name, "the export has fewer than its stated total", count=stated - len(rows)
            )

    def _choose_id(self, stated: object, content: object, contents: dict[str, int]) -> str:
        """Return the tool's hash as the id, with a suffix if a different memory has the same hash."""
        id, digest = fields.to_text(stated) or "", hash(str(content))
        is_first = not id or contents.setdefault(id, digest) == digest
        return id if is_first else f"{id}-{content_id(ascii(content))}"

    def _map_relation(self, kind: object) -> object:
        return "relates_to" if kind == "related" else kind

    def _make_memory(self, record: Record, row: Fields) -> Record:
        created = fields.to_time(*map(row.get, _CREATED), record.created)
        confidence = fields.to_fraction(row.get("confidence"))
        return replace(
            record,
            kind="memory",
            origin="agent",
            type=fields.to_text(row.get("memory_type") or row.get("type")),
            tags=fields.to_strings(row.get("tags") or row.get("tags_str")),
            metadata=fields.collect_other(row, _MAPPED),
            created=created,
            updated=fields.to_time(*map(row.get, _UPDATED), created),
            used=fields.to_time(row.get("last_accessed")),
            confidence=None if confidence == 1 else confidence,  # 1 is only the default.
        )


_PROVEN = 0.9
_THEO_MAPPED = "id content tags memory_type doc_type namespace confidence importance source_file created_at"


class Theo(Tool):
    """Theo: memories with a confidence score, in SQLite or, before February 2026, in Chroma."""

    name = "theo"
    # The segments of a transcription repeat its text.
    ignored_tables = (
        *("memories_vec*", "memories_fts*", "embedding_cache", "schema_version", "transcription_segments"),
    )
    ignored_files = ("logs",)

    def find_related(self, source: Path) -> list[Path]:
        """Theo's hooks queue their writes in a database outside its folder."""
        folder, queue = (Path.home() / ".theo").resolve(), Path.home() / ".claude/hooks/data/queue.db"
        return [queue] if source in (folder, folder / "theo.db") and queue.is_file() else []

    def owns_database(self, db: Database) -> bool:
        has_memories = db.has_column("memories", "namespace") and "edges" in db.statements
        return has_memories or db.has_column("store_queue", "embedded")

    def read_database(self, db: Database, job: Job) -> Items:
        vectors = SqliteVec(db, "memories_vec", self.name, job)
        yield Collection(self.name, embed=True)
        edges = list(db.rows("edges"))
        links = fields.group_relations(
            (edge["source_id"], edge["edge_type"], edge["target_id"]) for edge in edges
        )
        extra: dict[str, Fields] = {}
        for edge in edges:
            if edge.get("weight") not in (None, 1):
                weights = extra.setdefault(edge["source_id"], {}).setdefault("weights", {})
                weights[str(edge["target_id"])] = edge["weight"]
            if about := fields.to_metadata(edge.get("metadata")):
                extra.setdefault(edge["source_id"], {}).setdefault("edges", {})[str(edge["target_id"])] = (
                    about
                )
        for event in db.rows("validation_events"):
            outcomes = extra.setdefault(event["memory_id"], {}).setdefault("outcomes", [])
            outcomes.append(fields.collect_other(event, "id memory_id"))
        for row in fields.read_rows(db, "memories", "content", self.name, job):
            id = fields.to_text(row["id"]) or ""
            record = Record(
                id, row["content"], self.name, vector=vectors.get(id, id), relations=links.get(id, [])
            )
            # Despite its name, this column holds the metadata.
            values = (
                fields.to_metadata(row.get("tags"), "tags")
                | extra.get(id, {})
                | fields.collect_other(row, "tags")
            )
            yield self._make_memory(record, values)
        yield from fields.read_table_notes(db, "transcriptions", "full_text", self.name, job)
        yield from fields.read_table_notes(db, "traces", None, self.name, job)
        for row in fields.read_rows(db, "store_queue", "content", self.name, job):
            if row.get("embedded"):  # It has reached the main database, and may have been deleted there.
                job.skipped[self.name] += 1
                continue
            id = content_id(str(row.get("namespace")), str(row["content"]))
            values = fields.to_metadata(row.get("metadata")) | fields.collect_other(
                row, "metadata embedded embedding"
            )
            yield self._make_memory(Record(id, row["content"], self.name), values)

    def owns_collection(self, collection: Collection, first: Record) -> bool:
        keys = first.metadata.keys()
        return (
            collection.name == "documents"
            and "namespace" in keys
            and bool(keys & {"doc_hash", "content_hash"})
        )

    def read_collection(self, records: Iterator[Record], job: Job) -> Iterator[Record]:
        return (
            self._make_memory(record, record.metadata | {"tags": record.metadata.get("tags")})
            for record in records
        )

    def _make_memory(self, record: Record, row: Fields) -> Record:
        kind = fields.to_text(row.get("memory_type") or row.get("doc_type"))
        created = fields.to_time(row.get("created_at"), record.created)
        record = replace(
            record,
            tags=fields.to_strings(row.get("tags")),
            metadata=fields.collect_other(row, f"{_THEO_MAPPED} last_accessed accessed_at"),
            source=fields.to_text(row.get("source_file")),
            project=fields.to_project(row.get("namespace")),
            created=created,
            updated=created,
        )
        if kind == "document" and not record.relations:  # A chunk of an indexed file.
            return record
        confidence = fields.to_fraction(
            row.get("confidence")
        )  # Rounded, since six successes add up to 0.8999…
        return replace(
            record,
            kind="memory",
            origin="agent",
            type="decision"
            if kind == "golden_rule"
            else kind,  # In perdure only a person makes golden rules.
            importance=fields.to_fraction(row.get("importance")),
            confidence=max(confidence or 0, _PROVEN) if kind == "golden_rule" else confidence,
            used=fields.to_time(row.get("last_accessed"), row.get("accessed_at")),
        )


class McpMemory(Tool):
    """The reference MCP memory server: entities become notes or people, and their observations memories."""

    name = "mcp-memory"

    def owns_text(self, text: str) -> bool:
        return '"entityType"' in text and any(map(self._parse_rows, [*text.split("\n", 100)[:100], text]))

    def read_text(self, text: str, job: Job) -> Items:
        rows = self._parse_rows(text)  # What its read_graph tool returns, if that was saved instead.
        for number, line in enumerate([] if rows else text.split("\n"), 1):
            rows += (found := self._parse_rows(line))
            if line.strip() and not found:
                job.add_lost_record(self.name, "their lines are incomplete", f"line {number}")
        links = fields.group_relations(
            (row.get("from"), row.get("relationType"), row.get("to")) for row in rows
        )
        # Racing writers can leave an entity twice, and a relation can name one that was never made.
        entities: dict[str, list[Fields]] = {name: [] for name in links}
        for row in rows:
            if name := fields.to_text(row.get("name")):
                entities.setdefault(name, []).append(row)
            elif row.get("observations") or row.get("entityType"):
                job.add_lost_record(self.name, "their entity has no name", row.get("observations"))
        named = {name for name, versions in entities.items() if versions}
        if unknown := {*links, *(link.target for own in links.values() for link in own)} - named:
            job.warnings.append(
                f"Relations name entities that the file lacks, such as {min(unknown)!r}: {len(unknown):,}."
            )

        yield Collection(self.name, embed=True)
        for name, versions in entities.items():
            kind = fields.to_text(versions[-1].get("entityType")) if versions else None
            own = links.get(name, [])
            yield Record(
                id=name,
                text="\n".join(
                    [f"{name} ({kind})" if kind else name, *(f"- {link.type} {link.target}" for link in own)]
                ),
                collection=self.name,
                kind="person" if (kind or "").lower() == "person" else "note",
                title=name,
                tags=fields.to_strings([kind]),
                relations=own,
            )
            listed = (row.get("observations") for row in versions)
            for observation in fields.to_strings(
                [one for some in listed if isinstance(some, list) for one in some]
            ):
                yield Record(
                    id=content_id(name, observation),
                    text=f"{name}: {observation}",
                    collection=self.name,
                    kind="memory",
                    origin="agent",
                    type="fact",
                    relations=[Relation("relates_to", name)],
                )

    def _parse_rows(self, text: str) -> list[Fields]:
        data = fields.to_dict(text)
        if data.get("type") in ("entity", "relation"):
            return [data]
        return fields.to_objects(data.get("entities")) + fields.to_objects(data.get("relations"))
