"""Gemini CLI's transcripts: `tmp/PROJECT/chats/session-TIME-ID.jsonl`.

Gemini writes a message again, whole, each time it gains a tool call. Older releases kept the same messages
in one JSON object, which `exports` reads.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from perdure._ingest.transcripts.tool_calls import trace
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

NAME = "gemini"

_NOTICES = ("info", "warning", "error")
_INJECTED = ("hook_context", "session_context", "state_snapshot")
# After these comes a file that the user mentioned, or the output of a command that the user ran.
_BEFORE_OUTPUT = ("--- Content from referenced files ---", "\nThis produced the following result:\n")


def identify(entry: Entry, path: Path) -> Facts | None:
    session, project_hash = text_at(entry, "sessionId"), text_at(entry, "projectHash")
    if not session or not project_hash:
        return None
    return Facts(session, _find_folder(path, project_hash), subagent=entry.get("kind") == "subagent")


def turn(entry: Entry, facts: Facts) -> Turn:
    if title := text_at(entry, "$set", "summary"):
        facts.made_title = title_of(title)
    kind, time, message = entry.get("type"), time_at(entry, "timestamp"), text_at(entry, "id")
    if kind not in ("user", "gemini"):
        raise Skip("unknown type" if entry.get("content") and kind not in _NOTICES else "bookkeeping")
    if kind == "user":
        parts = [_read_request(entry)]
    else:
        parts = [without(_read_words(entry, "content")), *map(_trace_call, _list_calls(entry))]
    known = facts.parts_read if message and message == facts.last_message else 0
    facts.last_message, facts.parts_read = message, max(known, len(parts))
    text = "\n\n".join(filter(None, parts[known:]))
    if kind == "gemini":
        return Turn("Assistant", text, time, f"{message}/{known}")
    return Turn("Task" if facts.subagent else "User", text, time, message)


def _read_words(entry: Entry, key: str) -> str:
    texts = (text_at(part, "text") for part in blocks_at(entry, key) if not part.get("thought"))
    return "\n\n".join(filter(None, texts))


def _read_request(entry: Entry) -> str:
    if any("functionResponse" in part for part in blocks_at(entry, "content")):
        raise Skip("injected")
    words = _read_words(entry, "displayContent") or _read_words(entry, "content")
    for marker in _BEFORE_OUTPUT:
        words = words.partition(marker)[0]
    return without(words, *_INJECTED)


def _list_calls(entry: Entry) -> list[Entry]:
    return [call for call in blocks_at(entry, "toolCalls") if call]


def _trace_call(call: Entry) -> str:
    # Older releases name a tool's server only in its label.
    if "(perdure MCP Server)" in text_at(call, "displayName"):
        return ""
    return trace(text_at(call, "name"), entry_at(call, "args"))


def _find_folder(path: Path, project_hash: str) -> str:
    """Find the working folder, or "". Older releases give only its hash, so try the folders Gemini lists."""
    project = next((folder.parent for folder in path.parents if folder.name == "chats"), None)
    if project is None:
        return ""
    with suppress(FileNotFoundError):
        return (project / ".project_root").read_text(encoding="utf-8", errors="replace").strip()
    for name, keys in (("projects.json", ("projects",)), ("trustedFolders.json", ())):
        with suppress(FileNotFoundError, ValueError):
            for folder in entry_at(json.loads((project.parent.parent / name).read_bytes()), *keys):
                if hashlib.sha256(folder.encode()).hexdigest() == project_hash:
                    return folder
    return ""
