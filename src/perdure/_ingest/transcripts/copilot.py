"""GitHub Copilot's transcripts: `session-state/ID/events.jsonl`. VS Code gives hooks the same format."""

import re
from contextlib import suppress
from pathlib import Path

from perdure._ingest.transcripts.tool_calls import parse_arguments, trace
from perdure._ingest.transcripts.turns import (
    Entry,
    Facts,
    Skip,
    Turn,
    blocks_at,
    entry_at,
    text_at,
    time_at,
    title_of,
    without,
)

NAME = "copilot"

_INJECTED = ("current_datetime", "reminder", "skill-context", "system_notification", "system_reminder")
# These hold words, but only thinking or pieces of a message that comes whole later.
_ECHOES = ("assistant.reasoning", "assistant.message_")


def identify(entry: Entry, path: Path) -> Facts | None:
    session = text_at(entry, "data", "sessionId")
    if entry.get("type") != "session.start" or not session:
        return None
    return Facts(session, text_at(entry, "data", "context", "cwd") or _read_workspace_folder(path))


def turn(entry: Entry, facts: Facts) -> Turn:
    kind, data = text_at(entry, "type"), entry_at(entry, "data")
    if kind.startswith("session."):
        facts.cwd = facts.cwd or text_at(data, "context", "cwd") or text_at(data, "cwd")
        if title := text_at(data, "title"):
            facts.made_title = title_of(title)
    if kind not in ("user.message", "assistant.message"):
        has_speaker = kind.startswith(("user.", "assistant.")) and not kind.startswith(_ECHOES)
        raise Skip("unknown type" if has_speaker and data.get("content") else "bookkeeping")
    if entry.get("agentId") or data.get("parentToolCallId"):
        raise Skip("subagent's line")
    words, time, event = text_at(data, "content"), time_at(entry, "timestamp"), text_at(entry, "id")
    if kind == "user.message":
        if text_at(data, "source").startswith(("skill", "system", "agent")):
            raise Skip("injected")
        return Turn("User", without(words, *_INJECTED), time, event)
    calls = filter(None, blocks_at(data, "toolRequests"))
    traces = (trace(text_at(call, "name"), parse_arguments(call.get("arguments"))) for call in calls)
    return Turn("Assistant", "\n\n".join(filter(None, [without(words), *traces])), time, event)


def _read_workspace_folder(path: Path) -> str:
    with suppress(FileNotFoundError):
        workspace = path.with_name("workspace.yaml").read_text(encoding="utf-8", errors="replace")
        if line := re.search(r"^cwd: (.+)", workspace, re.MULTILINE):
            return line[1].strip().strip("\"'")
    return ""
