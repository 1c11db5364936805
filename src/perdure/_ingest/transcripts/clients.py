"""The transcript format of each coding agent: how to recognise it, and how to read a turn from a line."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perdure._ingest.transcripts import tool_calls
from perdure._ingest.transcripts.tool_calls import parse_arguments, read_assistant_message, summarize_call
from perdure._ingest.transcripts.turns import (
    Entry,
    SessionInfo,
    Skip,
    Turn,
    find_folder_by_slug,
    get_blocks,
    get_entry,
    get_text,
    get_time,
    join_text_blocks,
    make_title,
    strip_elements,
)


class Client(NamedTuple):
    name: str
    identify: Callable[[Entry, Path], SessionInfo | None]
    """Returns the session if the line shows that the file is this client's."""
    parse_turn: Callable[[Entry, SessionInfo], Turn]
    """Returns the line's turn or raises Skip. It also records what the line tells about the session."""


# Claude Code: `projects/PROJECT/SESSION.jsonl` and `SESSION/subagents/agent-ID.jsonl`.

_CLAUDE_MESSAGES = ("user", "assistant", "attachment")
# Line types that identify a transcript before its first message.
_CLAUDE_OPENERS = ("ai-title", "continued-in", "cost-state", "custom-title", "last-prompt",
                   "permission-mode", "pr-link", "progress", "queue-operation", "summary",
                   "system")  # fmt: skip
# These lines have a speaker, but only repeat what was sent to the model.
_CLAUDE_REQUEST_LOG = "api-request"
_CLAUDE_INJECTED = (
    "bash-stderr",
    "bash-stdout",
    "command-message",
    "command-name",
    "ide_opened_file",
    "ide_selection",
    "local-command-caveat",
    "local-command-stderr",
    "local-command-stdout",
    "session-start-hook",
    "system-reminder",
    "task-notification",
    "user-prompt-submit-hook",
)
_CLAUDE_NOISE = re.compile(r"</?(?:command-args|bash-input)>|\[Request interrupted by user[\w ]{0,40}\]")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _identify_claude(entry: Entry, path: Path) -> SessionInfo | None:
    session = get_text(entry, "sessionId")
    if not session or entry.get("type") not in (*_CLAUDE_MESSAGES, *_CLAUDE_OPENERS):
        return None
    name = path.name.partition(".")[0]
    # A subagent's lines carry its parent's id.
    if name.startswith("agent-"):
        return SessionInfo(f"{session}/{name}", subagent=True)
    if entry.get("isSidechain") and (agent := get_text(entry, "agentId")):
        return SessionInfo(f"{session}/agent-{agent}", subagent=True)
    # A resumed session can begin with lines of the previous one, so the file's name is more reliable.
    return SessionInfo(name if _UUID.fullmatch(name) else session)


def _parse_claude_turn(entry: Entry, facts: SessionInfo) -> Turn:
    facts.cwd = facts.cwd or get_text(entry, "cwd")
    if title := get_text(entry, "customTitle"):
        facts.given_title = make_title(title)
    if title := get_text(entry, "aiTitle"):
        facts.made_title = make_title(title)
    kind = entry.get("type")
    if kind not in _CLAUDE_MESSAGES:
        # Nearly every release adds a type of metadata line, so warn only about lines with a speaker.
        is_known = kind in _CLAUDE_OPENERS or get_text(entry, "type").startswith(_CLAUDE_REQUEST_LOG)
        raise Skip("unknown type" if get_text(entry, "message", "role") and not is_known else "bookkeeping")
    if entry.get("isSidechain") and not facts.subagent:
        raise Skip("subagent's line")
    if any(entry.get(flag) for flag in ("isMeta", "isCompactSummary", "isApiErrorMessage")):
        raise Skip("injected")
    time, uuid = get_time(entry, "timestamp"), get_text(entry, "uuid")
    if kind == "assistant":
        return Turn("Assistant", read_assistant_message(get_entry(entry, "message")), time, uuid)
    words = _CLAUDE_NOISE.sub("", strip_elements(_read_claude_prompt(entry), *_CLAUDE_INJECTED)).strip()
    return Turn("Task" if facts.subagent else "User", words, time, uuid)


def _read_claude_prompt(entry: Entry) -> str:
    if entry.get("teamName") or get_text(entry, "origin", "kind") == "task-notification":
        raise Skip("injected")
    if entry["type"] == "user":
        return join_text_blocks(entry, "message", "content")
    # What the user types while the agent is working arrives as an attachment.
    attachment = get_entry(entry, "attachment")
    if (attachment.get("type"), attachment.get("commandMode")) != ("queued_command", "prompt"):
        raise Skip("injected")
    return join_text_blocks(attachment, "prompt")


# Codex: `sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl`. A reverted thread continues in
# `rollout-TIME-ID_SEGMENT.jsonl`. Text comes from `event_msg` lines, because `response_item` mixes it with
# injected input. Tool calls come from `response_item`, which is the same in both versions of the format.

# These lines have text, but it is a duplicate or a message between agents.
_CODEX_DUPLICATES = ("compacted", "inter_agent_communication", "response_item")
_CODEX_CALLS = ("custom_tool_call", "function_call", "local_shell_call", "web_search_call")
_CODEX_INJECTED = ("environment_context", "subagent_notification", "turn_aborted", "user_instructions")
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"
# The prompts of these threads quote other threads, with their tool output.
_CODEX_INTERNAL = ("compact", "guardian", "memory_consolidation")
_CODEX_SEGMENT = re.compile(r"rollout-.*_([0-9a-f-]{36})\.")


def _identify_codex(entry: Entry, path: Path) -> SessionInfo | None:
    payload = get_entry(entry, "payload")
    if entry.get("type") != "session_meta" or not get_text(payload, "id"):
        return None
    source, segment = get_entry(payload, "source"), _CODEX_SEGMENT.match(path.name)
    purposes = (
        get_text(source, "subagent"),
        get_text(source, "subagent", "other"),
        get_text(payload, "thread_source"),
    )
    return SessionInfo(
        payload["id"],
        get_text(payload, "cwd"),
        subagent="subagent" in source,
        internal="internal" in source or any(purpose.startswith(_CODEX_INTERNAL) for purpose in purposes),
        segment=segment[1] if segment else "",
    )


def _parse_codex_turn(entry: Entry, facts: SessionInfo) -> Turn:
    line, payload = entry.get("type"), get_entry(entry, "payload")
    kind, time = payload.get("type"), get_time(entry, "timestamp")
    if line == "response_item" and kind in _CODEX_CALLS:
        return Turn("Assistant", _summarize_codex_call(payload), time, get_text(payload, "call_id"))
    if line != "event_msg":
        # Releases keep adding types of metadata line, so warn only about lines with text.
        has_words = line not in _CODEX_DUPLICATES and payload.keys() & {"message", "content"}
        raise Skip("unknown type" if has_words else "bookkeeping")
    if title := get_text(payload, "thread_name"):
        facts.given_title = make_title(title)
    words = get_text(payload, "message")
    if kind == "item_completed":
        kind, words = get_text(payload, "item", "type"), join_text_blocks(payload, "item", "content")
    if kind in ("agent_message", "AgentMessage"):
        return Turn("Assistant", strip_elements(words), time)
    if kind in ("user_message", "UserMessage"):
        request = strip_elements(words.split(_AFTER_EDITOR_CONTEXT, 1)[-1], *_CODEX_INJECTED)
        return Turn("Task" if facts.subagent else "User", request, time)
    raise Skip("bookkeeping")


def _summarize_codex_call(call: Entry) -> str:
    name = get_text(call, "name") or get_text(call, "type").removesuffix("_call")
    if name == "exec" and call["type"] == "custom_tool_call":
        return _summarize_codex_script(get_text(call, "input"))
    if namespace := get_text(call, "namespace"):
        name = f"{namespace.rstrip('_')}__{name}"
    arguments = parse_arguments(call.get("arguments")) or get_entry(call, "action")
    return summarize_call(name, arguments or {"command": get_text(call, "input")})


def _summarize_codex_script(script: str) -> str:
    """Most of Codex's models call tools from JavaScript. The script itself is never kept."""
    summaries, has_patch = [], False
    for name, arguments in tool_calls.find_calls(script):
        if name != "apply_patch":
            summaries.append(summarize_call(name, arguments))
        elif not has_patch:
            # A patch can be built in any way, so one line lists the files named in all the script's strings.
            summaries.append(summarize_call(name, {"command": "\n".join(tool_calls.list_strings(script))}))
            has_patch = True
    return "\n\n".join(filter(None, summaries)) if summaries else summarize_call("exec", {})


# Cursor: `projects/PROJECT/agent-transcripts/ID.jsonl`. Its lines have no ids or times.

_CURSOR_INJECTED = ("additional_data", "attached_files", "system_reminder", "timestamp", "user_info")


def _identify_cursor(entry: Entry, path: Path) -> SessionInfo | None:
    if entry.get("role") not in ("user", "assistant") or "content" not in get_entry(entry, "message"):
        return None
    project = next((folder.parent.name for folder in path.parents if folder.name == "agent-transcripts"), "")
    return SessionInfo(
        path.name.partition(".")[0], find_folder_by_slug(project), subagent=path.parent.name == "subagents"
    )


def _parse_cursor_turn(entry: Entry, facts: SessionInfo) -> Turn:
    if entry.get("role") == "assistant":
        return Turn("Assistant", read_assistant_message(get_entry(entry, "message")))
    if entry.get("role") != "user":
        raise Skip("unknown type" if get_entry(entry, "message").get("content") else "bookkeeping")
    words = strip_elements(join_text_blocks(entry, "message", "content"), *_CURSOR_INJECTED)
    query = words.split("<user_query>", 1)[-1].rsplit("</user_query>", 1)[0]
    return Turn("Task" if facts.subagent else "User", query.strip())


# Gemini CLI: `tmp/PROJECT/chats/session-TIME-ID.jsonl`. It writes a whole message again each time the message
# gains a tool call. Older releases saved the messages in one JSON object, which `exports` reads.

_GEMINI_NOTICES = ("info", "warning", "error")
_GEMINI_INJECTED = ("hook_context", "session_context", "state_snapshot")
# After these comes a file that the user mentioned, or the output of a command that the user ran.
_BEFORE_OUTPUT = ("--- Content from referenced files ---", "\nThis produced the following result:\n")


def _identify_gemini(entry: Entry, path: Path) -> SessionInfo | None:
    session, project_hash = get_text(entry, "sessionId"), get_text(entry, "projectHash")
    if not session or not project_hash:
        return None
    return SessionInfo(
        session, _find_gemini_folder(path, project_hash), subagent=entry.get("kind") == "subagent"
    )


def _parse_gemini_turn(entry: Entry, facts: SessionInfo) -> Turn:
    if title := get_text(entry, "$set", "summary"):
        facts.made_title = make_title(title)
    kind, time, message = entry.get("type"), get_time(entry, "timestamp"), get_text(entry, "id")
    if kind not in ("user", "gemini"):
        raise Skip("unknown type" if entry.get("content") and kind not in _GEMINI_NOTICES else "bookkeeping")
    if kind == "user":
        parts = [_read_gemini_prompt(entry)]
    else:
        parts = [
            strip_elements(_read_gemini_text(entry, "content")),
            *map(_summarize_gemini_call, _list_gemini_calls(entry)),
        ]
    known = facts.parts_read if message and message == facts.last_message else 0
    facts.last_message, facts.parts_read = message, max(known, len(parts))
    text = "\n\n".join(filter(None, parts[known:]))
    if kind == "gemini":
        return Turn("Assistant", text, time, f"{message}/{known}")
    return Turn("Task" if facts.subagent else "User", text, time, message)


def _read_gemini_text(entry: Entry, key: str) -> str:
    texts = (get_text(part, "text") for part in get_blocks(entry, key) if not part.get("thought"))
    return "\n\n".join(filter(None, texts))


def _read_gemini_prompt(entry: Entry) -> str:
    if any("functionResponse" in part for part in get_blocks(entry, "content")):
        raise Skip("injected")
    words = _read_gemini_text(entry, "displayContent") or _read_gemini_text(entry, "content")
    for marker in _BEFORE_OUTPUT:
        words = words.partition(marker)[0]
    return strip_elements(words, *_GEMINI_INJECTED)


def _list_gemini_calls(entry: Entry) -> list[Entry]:
    return [call for call in get_blocks(entry, "toolCalls") if call]


def _summarize_gemini_call(call: Entry) -> str:
    # Older releases name a tool's server only in its label.
    if "(perdure MCP Server)" in get_text(call, "displayName"):
        return ""
    return summarize_call(get_text(call, "name"), get_entry(call, "args"))


def _find_gemini_folder(path: Path, project_hash: str) -> str:
    """Find the working folder, or "". Older releases give only a hash, so try each listed folder."""
    project = next((folder.parent for folder in path.parents if folder.name == "chats"), None)
    if project is None:
        return ""
    with suppress(FileNotFoundError):
        return (project / ".project_root").read_text(encoding="utf-8", errors="replace").strip()
    for name, keys in (("projects.json", ("projects",)), ("trustedFolders.json", ())):
        with suppress(FileNotFoundError, ValueError):
            for folder in get_entry(json.loads((project.parent.parent / name).read_bytes()), *keys):
                if hashlib.sha256(folder.encode()).hexdigest() == project_hash:
                    return folder
    return ""


# GitHub Copilot: `session-state/ID/events.jsonl`. VS Code gives hooks the same format.

_COPILOT_INJECTED = (
    "current_datetime",
    "reminder",
    "skill-context",
    "system_notification",
    "system_reminder",
)
# These lines have text, but only thinking or parts of a message that comes whole later.
_COPILOT_PARTIALS = ("assistant.reasoning", "assistant.message_")


def _identify_copilot(entry: Entry, path: Path) -> SessionInfo | None:
    session = get_text(entry, "data", "sessionId")
    if entry.get("type") != "session.start" or not session:
        return None
    return SessionInfo(session, get_text(entry, "data", "context", "cwd") or _read_workspace_folder(path))


def _parse_copilot_turn(entry: Entry, facts: SessionInfo) -> Turn:
    kind, data = get_text(entry, "type"), get_entry(entry, "data")
    if kind.startswith("session."):
        facts.cwd = facts.cwd or get_text(data, "context", "cwd") or get_text(data, "cwd")
        if title := get_text(data, "title"):
            facts.made_title = make_title(title)
    if kind not in ("user.message", "assistant.message"):
        has_speaker = kind.startswith(("user.", "assistant.")) and not kind.startswith(_COPILOT_PARTIALS)
        raise Skip("unknown type" if has_speaker and data.get("content") else "bookkeeping")
    if entry.get("agentId") or data.get("parentToolCallId"):
        raise Skip("subagent's line")
    words, time, event = get_text(data, "content"), get_time(entry, "timestamp"), get_text(entry, "id")
    if kind == "user.message":
        if get_text(data, "source").startswith(("skill", "system", "agent")):
            raise Skip("injected")
        return Turn("User", strip_elements(words, *_COPILOT_INJECTED), time, event)
    calls = filter(None, get_blocks(data, "toolRequests"))
    summaries = (
        summarize_call(get_text(call, "name"), parse_arguments(call.get("arguments"))) for call in calls
    )
    return Turn("Assistant", "\n\n".join(filter(None, [strip_elements(words), *summaries])), time, event)


def _read_workspace_folder(path: Path) -> str:
    with suppress(FileNotFoundError):
        workspace = path.with_name("workspace.yaml").read_text(encoding="utf-8", errors="replace")
        if line := re.search(r"^cwd: (.+)", workspace, re.MULTILINE):
            return line[1].strip().strip("\"'")
    return ""


GEMINI = Client("gemini", _identify_gemini, _parse_gemini_turn)
CLIENTS = (
    Client("claude-code", _identify_claude, _parse_claude_turn),
    Client("codex", _identify_codex, _parse_codex_turn),
    Client("cursor", _identify_cursor, _parse_cursor_turn),
    GEMINI,
    Client("copilot", _identify_copilot, _parse_copilot_turn),
)
