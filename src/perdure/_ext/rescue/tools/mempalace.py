"""MemPalace: drawers of verbatim text, in Chroma or SQLite, and a graph of entities and dated facts."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from perdure._base.records import Collection, Record, Relation
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields

NAME = "mempalace"
IGNORED_TABLES = ("meta", "docs_fts*")
IGNORED_FILES = (
    *("hallways.json", "known_entities.json", "known_names.json", "wal", "hook_state", "state", "locks"),
    *("daemon", "server", "watch", "config.json", "wing_config.json", "mempalace_embedder.json"),
    *("updates*.json", "replica.json", "peers.json", "origin.json", "chroma.sqlite3.*backup*"),
    *(".blob_seq_ids_migrated", ".collection_type_fixed"),
)
FOLDERS = ("$MEMPALACE_CONFIG_DIR", "~/.mempalace", "$XDG_CONFIG_HOME/mempalace", "~/.config/mempalace")
_PALACES = ("$MEMPALACE_PALACE_PATH", "$MEMPALACE_PALACE", "$MEMPAL_PALACE_PATH")
_NOTES = (
    *("identity.txt", "critical_facts.md", "aaak_entities.md"),
    *("entity_registry.json", "people_map.json", "tunnels.json"),
)
_DRAWERS, _CLOSETS = "mempalace_drawers", "mempalace_closets"
_GRAPH = "mempalace_graph"
_PARENTS = ("parent_drawer_id", "parent_entry_id")


def find_related(source: Path) -> list[Path]:
    """It spreads its data over several folders. If the source is one of them, these are all the others."""
    folders = _existing(*FOLDERS)
    if source not in folders:
        return []
    palaces = _existing(*_PALACES, *filter(None, map(_configured_palace, folders)))
    return [path for path in dict.fromkeys([*folders, *palaces]) if path != source]


def read_folder(folder: Path, job: Job) -> Items:
    """The text files beside its databases, each as a note."""
    for path in filter(Path.is_file, (folder / name for name in _NOTES)):
        if (text := fields.read_text(path, job).strip()) not in ("", "[]", "{}"):
            changed = fields.when(path.stat().st_mtime)
            yield Collection(NAME, embed=True)
            yield Record(path.name, text, NAME, title=path.name, created=changed, updated=changed)
    has_palace = any(path.name in ("chroma.sqlite3", "sqlite_exact.sqlite3") for path in job.read_paths)
    if not has_palace and (palace := _configured_palace(folder)):
        job.leave_out(
            f"No palace was read. {folder / 'config.json'} says that it is at {palace}: rescue that."
        )


def _configured_palace(folder: Path) -> str | None:
    settings = folder / "config.json"
    content = settings.read_text("utf-8-sig", errors="replace") if settings.is_file() else None
    return fields.text(fields.mapping(content).get("palace_path"))


def _existing(*places: str) -> list[Path]:
    paths = (Path(os.path.expanduser(os.path.expandvars(place))) for place in places)
    return [path.resolve() for path in paths if path.is_absolute() and os.path.isdir(path)]


def owns_collection(collection: Collection, first: Record) -> bool:
    return collection.name in (_DRAWERS, _CLOSETS) or {"wing", "room", "filed_at"} <= first.metadata.keys()


def read_collection(records: Iterator[Record], job: Job) -> Iterator[Record]:
    pieces: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.collection == _CLOSETS or record.metadata.get("room") == "_registry":
            job.skipped[record.collection] += 1  # An index of the drawers, and a list of files already read.
        elif parent := next(filter(None, (fields.text(record.metadata.get(key)) for key in _PARENTS)), None):
            pieces[parent].append(record)
        else:
            yield _drawer(record)
    if pieces:
        job.warnings.append(f"Drawers that were joined from pieces, and so have no vector: {len(pieces):,}.")
    for id, parts in pieces.items():
        parts.sort(key=lambda part: str(part.metadata.get("chunk_index")).zfill(9))
        metadata = fields.rest(parts[0].metadata, " ".join(["chunk_index", *_PARENTS]))
        text = "".join(part.text or "" for part in parts)
        yield _drawer(replace(parts[0], id=id, text=text, metadata=metadata, vector=None))


def owns_database(db: Database) -> bool:
    return (
        {"entities", "triples"} <= db.statements.keys()
        or db.has_column("documents", "metadata_json")
        or db.has_column("events", "from_agent")
    )


def read_database(db: Database, job: Job) -> Items:
    if "triples" in db.statements:
        yield from _graph(db, job)
        return
    if "events" in db.statements:  # What its agents sent each other.
        yield Collection(NAME, embed=True)
        for table, content in (("events", "body"), ("artifacts", "content"), ("event_artifacts", None)):
            yield from fields.table_notes(db, table, content, NAME, job)
        return
    names = {row["id"]: str(row["name"]) for row in db.rows("collections")}
    for name in {*names.values(), _DRAWERS}:
        yield Collection(name, embed=True)
    rows = fields.living(db, "documents", "document", _DRAWERS, job)
    yield from read_collection((_stored(row, names.get(row["collection_id"], _DRAWERS)) for row in rows), job)


def _stored(row: fields.Fields, collection: str) -> Record:
    data = row.get("embedding")
    return Record(
        id=fields.text(row["id"]) or "",
        text=row["document"],
        collection=collection,
        metadata=fields.metadata(row["metadata_json"]),
        created=fields.when(row.get("created_at")),
        vector=np.frombuffer(data, "<f4", len(data) // 4) if isinstance(data, bytes) and data else None,
    )


def _drawer(record: Record) -> Record:
    row = record.metadata
    filed = fields.when(row.get("filed_at"), record.created)
    is_mined = "source_mtime" in row or "normalize_version" in row or "ingest_mode" in row
    return replace(
        record,
        kind="session" if row.get("ingest_mode") == "convos" else "note" if is_mined else "memory",
        origin="agent",
        tags=fields.strings([row.get("room"), row.get("hall")]),
        metadata=fields.rest(row, "wing room hall source_file filed_at"),
        source=fields.text(row.get("source_file")),
        project=fields.project(row.get("wing")),
        created=filed,
        updated=filed,
    )


def _graph(db: Database, job: Job) -> Items:
    yield Collection(_GRAPH, embed=True)
    names = {}
    for row in fields.living(db, "entities", "name", _GRAPH, job):
        names[row["id"]] = name = str(row["name"])
        yield Record(
            id=fields.text(row["id"]) or "",
            text=name,
            collection=_GRAPH,
            kind="person" if row.get("type") == "person" else "note",
            title=name,
            metadata=fields.metadata(row.get("properties"), "properties")
            | fields.rest(row, "id name properties created_at"),
            created=fields.when(f"{row.get('created_at')}Z"),
        )
    for row in fields.living(db, "triples", "predicate", _GRAPH, job):
        ends = [str(row[end]) for end in ("subject", "object")]
        fact = f" {row['predicate']} ".replace("_", " ").join(names.get(end, end) for end in ends)
        span = [
            f"{word} {row[key]}"
            for word, key in (("from", "valid_from"), ("until", "valid_to"))
            if row.get(key)
        ]
        confidence = fields.share(row.get("confidence"))
        yield Record(
            id=fields.text(row["id"]) or "",
            text=f"{fact} ({' '.join(span)})" if span else fact,
            collection=_GRAPH,
            kind="memory",
            tags=["ended"] if row.get("valid_to") else [],
            metadata=fields.rest(row, "id confidence source_file extracted_at"),
            source=fields.text(row.get("source_file")),
            created=fields.when(f"{row.get('extracted_at')}Z"),
            origin="agent",
            type="fact",
            confidence=None if confidence == 1 else confidence,  # 1 is only the default.
            relations=[Relation("relates_to", end) for end in ends],
        )
