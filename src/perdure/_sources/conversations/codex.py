"""Codex's transcripts: `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`.

Words are taken from `event_msg` lines, because `response_item` repeats them among injected input. Tool calls
are taken from `response_item`, which both generations of the format write alike.
"""

import json
from contextlib import suppress
from pathlib import Path

from perdure._sources.conversations.tools import trace
from perdure._sources.conversations.turns import (
    Entry,
    Facts,
    Skip,
    Turn,
    entry_at,
    text_at,
    time_at,
    title_of,
    without,
    words_at,
)

NAME = "codex"

# These hold words, but only ones that are repeated or that agents pass to each other.
_ECHOES = ("compacted", "inter_agent_communication", "response_item")
_CALLS = ("custom_tool_call", "function_call", "local_shell_call", "web_search_call")
_INJECTED = ("environment_context", "subagent_notification", "turn_aborted", "user_instructions")
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"


def identify(entry: Entry, path: Path) -> Facts | None:
    payload = entry_at(entry, "payload")
    if entry.get("type") != "session_meta" or not text_at(payload, "id"):
        return None
    return Facts(payload["id"], text_at(payload, "cwd"), subagent="subagent" in entry_at(payload, "source"))


def turn(entry: Entry, facts: Facts) -> Turn:
    line, payload = entry.get("type"), entry_at(entry, "payload")
    kind, time = payload.get("type"), time_at(entry, "timestamp")
    if line == "response_item" and kind in _CALLS:
        name = text_at(payload, "name") or kind.removesuffix("_call")
        if namespace := text_at(payload, "namespace"):
            name = f"{namespace.rstrip('_')}__{name}"
        return Turn("Assistant", trace(name, _arguments(payload)), time, text_at(payload, "call_id"))
    if line != "event_msg":
        # Releases keep adding types of bookkeeping, so only a line with words is worth a warning.
        has_words = line not in _ECHOES and payload.keys() & {"message", "content"}
        raise Skip("unknown type" if has_words else "bookkeeping")
    if title := text_at(payload, "thread_name"):
        facts.given_title = title_of(title)
    words = text_at(payload, "message")
    if kind == "item_completed":
        kind, words = text_at(payload, "item", "type"), words_at(payload, "item", "content")
    if kind in ("agent_message", "AgentMessage"):
        return Turn("Assistant", without(words), time)
    if kind in ("user_message", "UserMessage"):
        request = without(words.split(_AFTER_EDITOR_CONTEXT, 1)[-1], *_INJECTED)
        return Turn("Task" if facts.subagent else "User", request, time)
    raise Skip("bookkeeping")


def _arguments(call: Entry) -> Entry:
    with suppress(ValueError, RecursionError):
        return entry_at(json.loads(text_at(call, "arguments")))
    return entry_at(call, "action") or {"command": text_at(call, "input")}
