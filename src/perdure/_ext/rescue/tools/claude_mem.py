"""claude-mem: observations become memories, and each session's prompts and summaries become a session."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from perdure._base.records import Collection, Record
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.fields import Fields

NAME = "claude-mem"
IGNORED_TABLES = (
    *("*_fts", "*_fts_*", "_fts5_probe*", "schema_versions", "sync_*", "api_keys", "audit_log"),
    *("tool_uses", "file_context_injections", "telegram_wrapups"),
)
IGNORED_FILES = (
    *("chroma", "vector-db", "corpora", "backups", "logs", "state", "modes", "observer-sessions"),
    *("settings.json", "supervisor.json", "*-state.json", "transcript-watch.json", "cursor-projects.json"),
    *("worker-*.json", "telemetry.json", "*.marker", "*.pem", ".*"),
)
JSON_KEYS = ("observations", "sessions", "summaries", "prompts")
_SUMMARY = ("request", "investigated", "learned", "completed", "next_steps", "notes")
_FILES = ("files_read", "files_edited")
_TEXTS = ("title", "subtitle", "narrative", "text")
_EXPORTED = {"sdk_sessions": "sessions", "session_summaries": "summaries", "user_prompts": "prompts"}
_MAPPED = "id project type title subtitle narrative text facts concepts created_at created_at_epoch"


def owns_database(db: Database) -> bool:
    return {"observations", "sdk_sessions"} <= db.statements.keys()


def read_database(db: Database, job: Job) -> Items:
    observations = fields.living(db, "observations", " ".join([*_TEXTS, "facts"]), NAME, job)
    yield from _read(observations, db.rows, job)
    if waiting := sum(row.get("status") != "processed" for row in db.rows("pending_messages")):
        job.leave_out(
            "Rows of pending_messages, raw tool output that claude-mem has not processed, were not imported: "
            f"{waiting:,}. Let claude-mem process them, then run this again."
        )
    if "tool_uses" in db.statements and (calls := db.count("tool_uses")):
        job.warnings.append(
            f"Entries in claude-mem's log of raw tool calls, which is not imported: {calls:,}."
        )


def owns_json(data: Any) -> bool:
    return isinstance(data, dict) and {"observations", "sessions"} <= data.keys()


def read_json(data: Fields, job: Job) -> Items:
    return _read(
        fields.objects(data["observations"]), lambda name: fields.objects(data.get(_EXPORTED[name])), job
    )


def _read(observations: Iterable[Fields], rows: Callable[[str], Iterable[Fields]], job: Job) -> Items:
    yield Collection(NAME, embed=True)
    yield from map(_memory, observations)
    # A session has two ids, its client's and the observer's, and older files name both differently.
    sessions = {_client_id(row): row for row in rows("sdk_sessions")}
    by_observer = {_observer_id(row): id for id, row in sessions.items()}
    turns: dict[str, list[tuple[Fields, str, object]]] = defaultdict(list)
    for row in rows("user_prompts"):
        turns[_client_id(row)].append((row, "User", row.get("prompt_text")))
    for id, row in sessions.items():
        first = fields.text(row.get("user_prompt"))
        if first and all(words != first for _, _, words in turns.get(id, [])):
            turns[id].insert(0, ({"created_at_epoch": row.get("started_at_epoch")}, "User", first))
    for row in rows("session_summaries"):
        values = {name: row.get(name) for name in _SUMMARY}
        values |= {name: ", ".join(fields.strings(row.get(name))) for name in _FILES}
        parts = (f"{name.replace('_', ' ').capitalize()}: {value}" for name, value in values.items() if value)
        turns[by_observer.get(_observer_id(row), _observer_id(row))].append(
            (row, "Assistant", "\n\n".join(parts))
        )
    for id, said in turns.items():
        said.sort(key=lambda turn: _time(turn[0]))
        session = sessions.get(id, said[0][0])
        title = fields.text(session.get("custom_title") or said[0][0].get("request") or said[0][2]) or id
        yield Record(
            id=f"session-{id}",
            text=fields.conversation(turn[1:] for turn in said),
            collection=NAME,
            kind="session",
            title=" ".join(title.split())[:100],
            metadata={"session_id": id},
            project=fields.project(session.get("project")),
            created=fields.when(session.get("started_at_epoch"), _time(said[0][0])),
            updated=fields.when(_time(said[-1][0])),
            origin="agent",
        )


def _memory(row: Fields) -> Record:
    facts = "\n".join(f"- {fact}" for fact in fields.strings(row.get("facts")))
    parts = dict.fromkeys([*(fields.text(row.get(name)) for name in _TEXTS), facts])
    created = fields.when(row.get("created_at_epoch"), row.get("created_at"))
    files = {name: fields.strings(row.get(name)) for name in ("files_read", "files_modified")}
    return Record(
        # Row numbers alone would clash when two machines' files are rescued into one store.
        id=f"observation-{row.get('id')}-{_time(row):.0f}",
        text="\n\n".join(filter(None, parts)),
        collection=NAME,
        kind="memory",
        title=fields.text(row.get("title")),
        tags=fields.strings(row.get("concepts")),
        metadata=fields.rest(row, _MAPPED) | files,
        project=fields.project(row.get("merged_into_project") or row.get("project")),
        created=created,
        updated=created,
        origin="agent",
        type=fields.text(row.get("type")),
    )


def _client_id(row: Fields) -> str:
    return str(row.get("content_session_id") or row.get("claude_session_id"))


def _observer_id(row: Fields) -> str:
    return str(row.get("memory_session_id") or row.get("sdk_session_id"))


def _time(row: Fields) -> float:
    epoch = row.get("created_at_epoch")
    return epoch if isinstance(epoch, int | float) else 0
