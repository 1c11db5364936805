"""Cursor's transcripts: `projects/PROJECT/agent-transcripts/ID.jsonl`, whose lines have no ids or times."""

from pathlib import Path

from perdure._ingest.transcripts.tool_calls import words_and_traces
from perdure._ingest.transcripts.turns import (
    Entry,
    Facts,
    Skip,
    Turn,
    entry_at,
    folder_named,
    without,
    words_at,
)

NAME = "cursor"

_INJECTED = ("additional_data", "attached_files", "system_reminder", "timestamp", "user_info")


def identify(entry: Entry, path: Path) -> Facts | None:
    if entry.get("role") not in ("user", "assistant") or "content" not in entry_at(entry, "message"):
        return None
    project = next((folder.parent.name for folder in path.parents if folder.name == "agent-transcripts"), "")
    return Facts(path.name.partition(".")[0], folder_named(project), subagent=path.parent.name == "subagents")


def turn(entry: Entry, facts: Facts) -> Turn:
    if entry.get("role") == "assistant":
        return Turn("Assistant", words_and_traces(entry_at(entry, "message")))
    if entry.get("role") != "user":
        raise Skip("unknown type" if entry_at(entry, "message").get("content") else "bookkeeping")
    words = without(words_at(entry, "message", "content"), *_INJECTED)
    query = words.split("<user_query>", 1)[-1].rsplit("</user_query>", 1)[0]
    return Turn("Task" if facts.subagent else "User", query.strip())
