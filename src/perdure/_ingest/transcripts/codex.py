"""Codex's transcripts: `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`.

A thread that was reverted goes on in another file, `rollout-TIME-ID_SEGMENT.jsonl`.

Words are taken from `event_msg` lines, because `response_item` repeats them among injected input. Tool calls
are taken from `response_item`, which both generations of the format write alike.
"""

import re
from pathlib import Path

from perdure._ingest.transcripts import tool_calls
from perdure._ingest.transcripts.tool_calls import parse_arguments, trace
from perdure._ingest.transcripts.turns import (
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
# The prompts of these threads quote other threads, with their tool output.
_INTERNAL = ("compact", "guardian", "memory_consolidation")
_SEGMENT = re.compile(r"rollout-.*_([0-9a-f-]{36})\.")


def identify(entry: Entry, path: Path) -> Facts | None:
    payload = entry_at(entry, "payload")
    if entry.get("type") != "session_meta" or not text_at(payload, "id"):
        return None
    source, segment = entry_at(payload, "source"), _SEGMENT.match(path.name)
    purposes = (
        text_at(source, "subagent"),
        text_at(source, "subagent", "other"),
        text_at(payload, "thread_source"),
    )
    return Facts(
        payload["id"],
        text_at(payload, "cwd"),
        subagent="subagent" in source,
        internal="internal" in source or any(purpose.startswith(_INTERNAL) for purpose in purposes),
        segment=segment[1] if segment else "",
    )


def turn(entry: Entry, facts: Facts) -> Turn:
    line, payload = entry.get("type"), entry_at(entry, "payload")
    kind, time = payload.get("type"), time_at(entry, "timestamp")
    if line == "response_item" and kind in _CALLS:
        return Turn("Assistant", _trace_call(payload), time, text_at(payload, "call_id"))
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


def _trace_call(call: Entry) -> str:
    name = text_at(call, "name") or text_at(call, "type").removesuffix("_call")
    if name == "exec" and call["type"] == "custom_tool_call":
        return _trace_script(text_at(call, "input"))
    if namespace := text_at(call, "namespace"):
        name = f"{namespace.rstrip('_')}__{name}"
    arguments = parse_arguments(call.get("arguments")) or entry_at(call, "action")
    return trace(name, arguments or {"command": text_at(call, "input")})


def _trace_script(script: str) -> str:
    """Most of Codex's models call tools from JavaScript. The script itself is never kept."""
    traces, has_patch = [], False
    for name, arguments in tool_calls.find_calls(script):
        if name != "apply_patch":
            traces.append(trace(name, arguments))
        elif not has_patch:
            # A patch may be put together in any way, so one line names the files of all the script's strings.
            traces.append(trace(name, {"command": "\n".join(tool_calls.list_strings(script))}))
            has_patch = True
    return "\n\n".join(filter(None, traces)) if traces else trace("exec", {})
