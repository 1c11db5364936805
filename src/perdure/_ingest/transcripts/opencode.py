"""Reads opencode's history: `opencode.db`, or the `storage` folder of its older releases.

Both hold the same JSON for a message and for each of its parts.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import apsw

from perdure._base.errors import InvalidInput
from perdure._base.times import from_microseconds
from perdure._ingest.transcripts.outcomes import read_outcome
from perdure._ingest.transcripts.tool_calls import format_answers, read_call
from perdure._ingest.transcripts.turns import (
    Conversation,
    Entry,
    Message,
    Outcome,
    Part,
    Position,
    SessionInfo,
    Turn,
    get_blocks,
    get_entry,
    get_text,
    join_text_blocks,
    make_reply,
    make_title,
    read_milliseconds,
    strip_elements,
)

_Stored = tuple[Position, Entry, list[Entry]]
"""A message with its parts."""

_BUSY_MILLISECONDS = 2000
_UNTITLED = ("New session - ", "Child session - ")


def list_conversations(path: str) -> Iterator[Conversation]:
    try:
        yield from _list_in_database(path) if path.endswith(".db") else _list_in_folder(Path(path))
    except apsw.Error as error:
        raise _explain(path, error) from error


def _explain(path: object, error: Exception) -> InvalidInput:
    return InvalidInput(
        f"opencode's history in {path} cannot be read ({error}). If opencode can read it, upgrade perdure."
    )


def _list_in_database(path: str) -> Iterator[Conversation]:
    with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)) as database:
        database.set_busy_timeout(_BUSY_MILLISECONDS)
        sql = "SELECT id, parent_id, directory, title FROM session ORDER BY time_created"
        for id, parent, folder, title in list(database.execute(sql)):
            facts = _make_facts({"id": id, "parentID": parent, "directory": folder, "title": title})
            yield Conversation("opencode", path, facts, partial(_read_rows, database, id, facts))


def _read_rows(
    database: apsw.Connection, session: str, facts: SessionInfo, after: Position
) -> Iterator[Message]:
    messages = """SELECT time_created * 1000, id, data FROM message
        WHERE session_id = ? AND (time_created * 1000, id) > (?, ?) ORDER BY time_created, id"""
    parts = "SELECT data FROM part WHERE message_id = ? ORDER BY id"
    try:
        stored = (
            ((time, id), _parse(data), [_parse(part) for (part,) in database.execute(parts, (id,))])
            for time, id, data in database.execute(messages, (session, *after))
        )
        yield from _read_finished(stored, facts)
    except (apsw.Error, ValueError, TypeError, RecursionError) as error:
        raise _explain(database.filename, error) from error


def _list_in_folder(path: Path) -> Iterator[Conversation]:
    for file in sorted(path.glob("session/*/ses_*.json")) if path.is_dir() else [path]:
        session = _load(file)
        facts = _make_facts(session | {"id": file.stem})
        yield Conversation("opencode", str(file), facts, partial(_read_files, file, facts))


def _read_files(session: Path, facts: SessionInfo, after: Position) -> Iterator[Message]:
    storage = session.parents[2]
    found = ((file.stem, _load(file)) for file in (storage / "message" / session.stem).glob("*.json"))
    messages = {(read_milliseconds(one, "time", "created"), id): one for id, one in found}
    stored = (
        (position, messages[position], [*map(_load, sorted((storage / "part" / position[1]).glob("*.json")))])
        for position in sorted(messages)
        if position > after
    )
    return _read_finished(stored, facts)


def _load(file: Path) -> Entry:
    try:
        return _parse(file.read_text(encoding="utf-8", errors="replace"))
    except (ValueError, RecursionError) as error:
        raise _explain(file, error) from error


def _parse(data: str) -> Entry:
    return get_entry(json.loads(data, strict=False))


def _make_facts(session: Entry) -> SessionInfo:
    id, parent, title = (get_text(session, key) for key in ("id", "parentID", "title"))
    return SessionInfo(
        f"{parent}/agent-{id}" if parent else id,
        get_text(session, "directory"),
        subagent=bool(parent),
        made_title="" if title.startswith(_UNTITLED) else make_title(title),
    )


def _read_finished(stored: Iterable[_Stored], facts: SessionInfo) -> Iterator[Message]:
    """A reply is finished when it says so, or when another follows, as after a crash."""
    waiting: list[Message] = []
    for position, message, parts in stored:
        is_reply = message.get("role") == "assistant"
        if is_reply:
            yield from waiting
            waiting = []
        found = Message(position, _read_turn(position, message, parts, facts))
        if waiting or not (get_entry(message, "time").get("completed") if is_reply else parts):
            waiting.append(found)
        else:
            yield found


def _read_turn(position: Position, message: Entry, parts: list[Entry], facts: SessionInfo) -> Turn | None:
    time, id = from_microseconds(read_milliseconds(message, "time", "completed") or position[0]), position[1]
    parts = [part for part in parts if not (part.get("synthetic") or part.get("ignored"))]
    if message.get("role") == "user":
        words = strip_elements(join_text_blocks(parts))
        return Turn("Task" if facts.subagent else "User", words, time, id)
    if message.get("role") != "assistant":
        return None
    is_compaction = message.get("summary") is True
    return make_reply([] if is_compaction else [one for part in parts for one in _read_part(part)], time, id)


def _read_part(part: Entry) -> list[Part | None]:
    if part.get("type") == "text":
        return [strip_elements(get_text(part, "text"))]
    if part.get("type") != "tool":
        return []
    id, state = get_text(part, "callID"), get_entry(part, "state")
    return [read_call(get_text(part, "tool"), get_entry(state, "input"), id), _read_state(id, state)]


def _read_state(id: str, state: Entry) -> Outcome | None:
    details = get_entry(state, "metadata")
    if state.get("status") == "error":
        return read_outcome(id, get_text(state, "error").removeprefix("Error: "), is_error=True)
    if state.get("status") != "completed":
        return None
    if isinstance(answers := details.get("answers"), list):
        questions = (get_text(one, "question") for one in get_blocks(state, "input", "questions"))
        return Outcome(
            id, "ok", words=format_answers(zip(questions, map(join_text_blocks, answers), strict=False))
        )
    return read_outcome(id, get_text(state, "output"), exit_code=details.get("exit"))
