"""Tools that record an agent's sessions: claude-mem, MemPalace and thehook."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perdure._base.decoding import decode_as_is
from perdure._base.git import project_or_folder
from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import Tool, fields
from perdure._ext.rescue.tools.fields import Fields

_SUMMARY = ("request", "investigated", "learned", "completed", "next_steps", "notes")
_FILES = ("files_read", "files_edited")
_TEXTS = ("title", "subtitle", "narrative", "text")
_EXPORTED = {"sdk_sessions": "sessions", "session_summaries": "summaries", "user_prompts": "prompts"}
_MAPPED = "id project type title subtitle narrative text facts concepts created_at created_at_epoch"


class ClaudeMem(Tool):
    """claude-mem: observations become memories, and each session's prompts and summaries become a session."""

    name = "claude-mem"
    ignored_tables = (
        *("*_fts", "*_fts_*", "_fts5_probe*", "schema_versions", "sync_*", "api_keys", "audit_log"),
        *("tool_uses", "file_context_injections", "telegram_wrapups"),
    )
    ignored_files = (
        *("chroma", "vector-db", "corpora", "backups", "logs", "state", "modes", "observer-sessions"),
        *(
            "settings.json",
            "supervisor.json",
            "*-state.json",
            "transcript-watch.json",
            "cursor-projects.json",
        ),
        *("worker-*.json", "telemetry.json", "*.marker", "*.pem", ".*"),
    )
    json_keys = ("observations", "sessions", "summaries", "prompts")

    def owns_database(self, db: Database) -> bool:
        return {"observations", "sdk_sessions"} <= db.statements.keys()

    def read_database(self, db: Database, job: Job) -> Items:
        observations = fields.read_rows(db, "observations", " ".join([*_TEXTS, "facts"]), self.name, job)
        yield from self._read(observations, db.rows, job)
        if waiting := sum(row.get("status") != "processed" for row in db.rows("pending_messages")):
            job.add_omission(
                "Rows of pending_messages, raw tool output that claude-mem has not processed, "
                f"were not imported: {waiting:,}. Let claude-mem process them, then run this again."
            )
        if "tool_uses" in db.statements and (calls := db.count("tool_uses")):
            job.warnings.append(
                f"Entries in claude-mem's log of raw tool calls, which is not imported: {calls:,}."
            )

    def owns_json(self, data: Any) -> bool:
        return isinstance(data, dict) and {"observations", "sessions"} <= data.keys()

    def read_json(self, data: Fields, job: Job) -> Items:
        return self._read(
            fields.to_objects(data["observations"]),
            lambda name: fields.to_objects(data.get(_EXPORTED[name])),
            job,
        )

    def _read(
        self, observations: Iterable[Fields], rows: Callable[[str], Iterable[Fields]], job: Job
    ) -> Items:
        yield Collection(self.name, embed=True)
        yield from map(self._make_memory, observations)
        # A session has two ids, its client's and the observer's, and older files name both differently.
        sessions = {self._get_client_id(row): row for row in rows("sdk_sessions")}
        by_observer = {self._get_observer_id(row): id for id, row in sessions.items()}
        turns: dict[str, list[tuple[Fields, str, object]]] = defaultdict(list)
        for row in rows("user_prompts"):
            turns[self._get_client_id(row)].append((row, "User", row.get("prompt_text")))
        for id, row in sessions.items():
            first = fields.to_text(row.get("user_prompt"))
            if first and all(words != first for _, _, words in turns.get(id, [])):
                turns[id].insert(0, ({"created_at_epoch": row.get("started_at_epoch")}, "User", first))
        for row in rows("session_summaries"):
            values = {name: row.get(name) for name in _SUMMARY}
            values |= {name: ", ".join(fields.to_strings(row.get(name))) for name in _FILES}
            parts = (
                f"{name.replace('_', ' ').capitalize()}: {value}" for name, value in values.items() if value
            )
            turns[by_observer.get(self._get_observer_id(row), self._get_observer_id(row))].append(
                (row, "Assistant", "\n\n".join(parts))
            )
        for id, rows_in_order in turns.items():
            rows_in_order.sort(key=lambda turn: self._get_time(turn[0]))
            session = sessions.get(id, rows_in_order[0][0])
            title = (
                fields.to_text(
                    session.get("custom_title") or rows_in_order[0][0].get("request") or rows_in_order[0][2]
                )
                or id
            )
            yield Record(
                id=f"session-{id}",
                text=fields.format_conversation(turn[1:] for turn in rows_in_order),
                collection=self.name,
                kind="session",
                title=" ".join(title.split())[:100],
                metadata={"session_id": id},
                project=fields.to_project(session.get("project")),
                created=fields.to_time(session.get("started_at_epoch"), self._get_time(rows_in_order[0][0])),
                updated=fields.to_time(self._get_time(rows_in_order[-1][0])),
                origin="agent",
            )

    def _make_memory(self, row: Fields) -> Record:
        facts = "\n".join(f"- {fact}" for fact in fields.to_strings(row.get("facts")))
        parts = dict.fromkeys([*(fields.to_text(row.get(name)) for name in _TEXTS), facts])
        created = fields.to_time(row.get("created_at_epoch"), row.get("created_at"))
        files = {name: fields.to_strings(row.get(name)) for name in ("files_read", "files_modified")}
        return Record(
            # Row numbers alone would clash when two machines' files are rescued into one store.
            id=f"observation-{row.get('id')}-{self._get_time(row):.0f}",
            text="\n\n".join(filter(None, parts)),
            collection=self.name,
            kind="memory",
            title=fields.to_text(row.get("title")),
            tags=fields.to_strings(row.get("concepts")),
            metadata=fields.collect_other(row, _MAPPED) | files,
            project=fields.to_project(row.get("merged_into_project") or row.get("project")),
            created=created,
            updated=created,
            origin="agent",
            type=fields.to_text(row.get("type")),
        )

    def _get_client_id(self, row: Fields) -> str:
        return str(row.get("content_session_id") or row.get("claude_session_id"))

    def _get_observer_id(self, row: Fields) -> str:
        return str(row.get("memory_session_id") or row.get("sdk_session_id"))

    def _get_time(self, row: Fields) -> float:
        epoch = row.get("created_at_epoch")
        return epoch if isinstance(epoch, int | float) else 0


_PALACES = ("$MEMPALACE_PALACE_PATH", "$MEMPALACE_PALACE", "$MEMPAL_PALACE_PATH")
_NOTES = (
    *("identity.txt", "critical_facts.md", "aaak_entities.md"),
    *("entity_registry.json", "people_map.json", "tunnels.json"),
)
_DRAWERS, _CLOSETS = "mempalace_drawers", "mempalace_closets"
_GRAPH = "mempalace_graph"
_PARENTS = ("parent_drawer_id", "parent_entry_id")


class MemPalace(Tool):
    """MemPalace: drawers of verbatim text, in Chroma or SQLite, and a graph of entities and dated facts."""

    name = "mempalace"
    ignored_tables = ("meta", "docs_fts*")
    ignored_files = (
        *("hallways.json", "known_entities.json", "known_names.json", "wal", "hook_state", "state", "locks"),
        *("daemon", "server", "watch", "config.json", "wing_config.json", "mempalace_embedder.json"),
        *("updates*.json", "replica.json", "peers.json", "origin.json", "chroma.sqlite3.*backup*"),
        *(".blob_seq_ids_migrated", ".collection_type_fixed"),
    )
    folders = ("$MEMPALACE_CONFIG_DIR", "~/.mempalace", "$XDG_CONFIG_HOME/mempalace", "~/.config/mempalace")

    def find_related(self, source: Path) -> list[Path]:
        """MemPalace uses several folders. If the source is one of them, return the others."""
        folders = self._find_existing(*self.folders)
        if source not in folders:
            return []
        palaces = self._find_existing(*_PALACES, *filter(None, map(self._read_palace_path, folders)))
        return [path for path in dict.fromkeys([*folders, *palaces]) if path != source]

    def read_folder(self, folder: Path, job: Job) -> Items:
        """Import each text file next to the databases as a note."""
        for path in filter(Path.is_file, (folder / name for name in _NOTES)):
            if (text := fields.read_text(path, job).strip()) not in ("", "[]", "{}"):
                changed = fields.to_time(path.stat().st_mtime)
                yield Collection(self.name, embed=True)
                yield Record(path.name, text, self.name, title=path.name, created=changed, updated=changed)
        has_palace = any(path.name in ("chroma.sqlite3", "sqlite_exact.sqlite3") for path in job.read_paths)
        if not has_palace and (palace := self._read_palace_path(folder)):
            job.add_omission(
                f"No palace was read. {folder / 'config.json'} says that it is at {palace}: rescue that."
            )

    def _read_palace_path(self, folder: Path) -> str | None:
        settings = folder / "config.json"
        content = decode_as_is(settings.read_bytes())[0] if settings.is_file() else None
        return fields.to_text(fields.to_dict(content).get("palace_path"))

    def _find_existing(self, *places: str) -> list[Path]:
        paths = (Path(os.path.expanduser(os.path.expandvars(entry))) for entry in places)
        return [path.resolve() for path in paths if path.is_absolute() and os.path.isdir(path)]

    def owns_collection(self, collection: Collection, first: Record) -> bool:
        return (
            collection.name in (_DRAWERS, _CLOSETS) or {"wing", "room", "filed_at"} <= first.metadata.keys()
        )

    def read_collection(self, records: Iterator[Record], job: Job) -> Iterator[Record]:
        pieces: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            if record.collection == _CLOSETS or record.metadata.get("room") == "_registry":
                job.skipped[record.collection] += (
                    1  # An index of the drawers, and a list of files already read.
                )
            elif parent := next(
                filter(None, (fields.to_text(record.metadata.get(key)) for key in _PARENTS)), None
            ):
                pieces[parent].append(record)
            else:
                yield self._make_drawer(record)
        if pieces:
            job.warnings.append(
                f"Drawers that were joined from pieces, and so have no vector: {len(pieces):,}."
            )
        for id, parts in pieces.items():
            parts.sort(key=lambda part: str(part.metadata.get("chunk_index")).zfill(9))
            metadata = fields.collect_other(parts[0].metadata, " ".join(["chunk_index", *_PARENTS]))
            text = "".join(part.text or "" for part in parts)
            yield self._make_drawer(replace(parts[0], id=id, text=text, metadata=metadata, vector=None))

    def owns_database(self, db: Database) -> bool:
        return (
            {"entities", "triples"} <= db.statements.keys()
            or db.has_column("documents", "metadata_json")
            or db.has_column("events", "from_agent")
        )

    def read_database(self, db: Database, job: Job) -> Items:
        if "triples" in db.statements:
            yield from self._read_graph(db, job)
            return
        if "events" in db.statements:  # What its agents sent each other.
            yield Collection(self.name, embed=True)
            for table, content in (("events", "body"), ("artifacts", "content"), ("event_artifacts", None)):
                yield from fields.read_table_notes(db, table, content, self.name, job)
            return
        names = {row["id"]: str(row["name"]) for row in db.rows("collections")}
        for name in {*names.values(), _DRAWERS}:
            yield Collection(name, embed=True)
        rows = fields.read_rows(db, "documents", "document", _DRAWERS, job)
        yield from self.read_collection(
            (self._make_record(row, names.get(row["collection_id"], _DRAWERS)) for row in rows), job
        )

    def _make_record(self, row: fields.Fields, collection: str) -> Record:
        data = row.get("embedding")
        return Record(
            id=fields.to_text(row["id"]) or "",
            text=row["document"],
            collection=collection,
            metadata=fields.to_metadata(row["metadata_json"]),
            created=fields.to_time(row.get("created_at")),
            vector=np.frombuffer(data, "<f4", len(data) // 4) if isinstance(data, bytes) and data else None,
        )

    def _make_drawer(self, record: Record) -> Record:
        row = record.metadata
        filed = fields.to_time(row.get("filed_at"), record.created)
        is_mined = "source_mtime" in row or "normalize_version" in row or "ingest_mode" in row
        return replace(
            record,
            kind="session" if row.get("ingest_mode") == "convos" else "note" if is_mined else "memory",
            origin="agent",
            tags=fields.to_strings([row.get("room"), row.get("hall")]),
            metadata=fields.collect_other(row, "wing room hall source_file filed_at"),
            source=fields.to_text(row.get("source_file")),
            project=fields.to_project(row.get("wing")),
            created=filed,
            updated=filed,
        )

    def _read_graph(self, db: Database, job: Job) -> Items:
        yield Collection(_GRAPH, embed=True)
        names = {}
        for row in fields.read_rows(db, "entities", "name", _GRAPH, job):
            names[row["id"]] = name = str(row["name"])
            yield Record(
                id=fields.to_text(row["id"]) or "",
                text=name,
                collection=_GRAPH,
                kind="person" if row.get("type") == "person" else "note",
                title=name,
                metadata=fields.to_metadata(row.get("properties"), "properties")
                | fields.collect_other(row, "id name properties created_at"),
                created=fields.to_time(f"{row.get('created_at')}Z"),
            )
        for row in fields.read_rows(db, "triples", "predicate", _GRAPH, job):
            ends = [str(row[end]) for end in ("subject", "object")]
            fact = f" {row['predicate']} ".replace("_", " ").join(names.get(end, end) for end in ends)
            span = [
                f"{word} {row[key]}"
                for word, key in (("from", "valid_from"), ("until", "valid_to"))
                if row.get(key)
            ]
            confidence = fields.to_fraction(row.get("confidence"))
            yield Record(
                id=fields.to_text(row["id"]) or "",
                text=f"{fact} ({' '.join(span)})" if span else fact,
                collection=_GRAPH,
                kind="memory",
                tags=["ended"] if row.get("valid_to") else [],
                metadata=fields.collect_other(row, "id confidence source_file extracted_at"),
                source=fields.to_text(row.get("source_file")),
                created=fields.to_time(f"{row.get('extracted_at')}Z"),
                origin="agent",
                type="fact",
                confidence=None if confidence == 1 else confidence,  # 1 is only the default.
                relations=[Relation("relates_to", end) for end in ends],
            )


_LESSONS = re.compile(r"^## (CONVENTION|DECISION|GOTCHA)S[ \t]*\n(.*?)(?=^## |\Z)", re.S | re.M | re.I)
_FAILED = re.compile(r"## SUMMARY\s+Extraction ")


class TheHook(Tool):
    """thehook: a project's session summaries, and the conventions, decisions and gotchas drawn from them."""

    name = "thehook"
    ignored_files = ("chromadb", "thehook.yaml")

    def find_folder(self, path: Path) -> Path | None:
        """Return the .thehook folder that is the path itself, its child or its parent."""
        for folder in (
            path / ".thehook",
            path,
            path.parent if path.name in ("sessions", "knowledge") else path,
        ):
            if folder.name == ".thehook" and folder.is_dir():
                return folder
        return None

    def read_folder(self, folder: Path, job: Job) -> Items:
        yield Collection(self.name, embed=True)
        project = project_or_folder(str(folder.parent))
        lessons: dict[str, Record] = {}
        for path in [*sorted(folder.glob("sessions/*.md")), *sorted(folder.glob("knowledge/*.md"))]:
            front_matter, body = fields.read_note(path, job)
            if not body or _FAILED.match(body):
                job.skipped[self.name] += 1
                continue
            time = fields.to_time(front_matter.get("timestamp"), path.name[:10], path.stat().st_mtime)
            # The id comes from the file's name, because one session can leave files on several days.
            id = f"{path.stem}-{content_id(project)[:6]}"
            yield Record(
                id=id,
                text=body,
                collection=self.name,
                kind="session" if path.parent.name == "sessions" else "note",
                title=body.removeprefix("## SUMMARY").strip().partition("\n")[0][:100],
                metadata=fields.collect_other(front_matter, "timestamp"),
                project=project,
                created=time,
                updated=time,
                origin="agent",
            )
            for kind, section in _LESSONS.findall(body):
                for lesson in map(str.strip, re.split(r"(?m)^[-*] ", section)[1:]):
                    if lesson and not lesson.startswith(("None this session", "None this period")):
                        # These files are committed to a repository, so anybody may have written them.
                        memory = Record(
                            content_id(project, lesson),
                            lesson,
                            self.name,
                            "memory",
                            project=project,
                            origin="file",
                            created=time,
                            updated=time,
                            type=kind.lower(),
                        )
                        lessons.setdefault(lesson, memory).relations.append(Relation("caused_by", id))
        yield from lessons.values()
