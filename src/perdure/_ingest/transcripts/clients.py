"""The transcript format of each coding agent: how to recognise it, and how to read a turn from a line."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from perdure._ingest.transcripts import tool_calls
from perdure._ingest.transcripts.outcomes import read_outcome, read_printed_outcome
from perdure._ingest.transcripts.tool_calls import (
    PATCH_KEY,
    format_answers,
    parse_arguments,
    read_assistant_message,
    read_call,
    read_command_key,
    summarize_call,
)
from perdure._ingest.transcripts.turns import (
    Call,
    Entry,
    Outcome,
    Part,
    SessionInfo,
    Skip,
    Turn,
    find_folder_by_slug,
    get_blocks,
    get_entry,
    get_text,
    get_time,
    join_text_blocks,
    make_reply,
    make_title,
    read_branch,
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
_CLAUDE_COMMAND = re.compile(r"<command-name>/?([^<\s]{1,100})</command-name>")
# These commands control the client, and ask nothing of the agent.
_CLAUDE_CONTROLS = frozenset(
    """add-dir agents clear compact config context copy cost doctor effort exit export fast help hooks ide
    login logout mcp memory model permissions plan plugin quit rename resume rewind skills status tasks
    theme usage""".split()  # noqa: SIM905
)
_CLAUDE_ANSWER = re.compile(
    r'"([^\n]{1,1000}?)"="(.{0,5000}?)"(?=, "|\. You can|\.?$| user notes| selected)', re.S
)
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
    branch = read_branch(entry, "gitBranch")
    if kind == "assistant":
        return read_assistant_message(get_entry(entry, "message"), time, uuid)._replace(branch=branch)
    prompt = _read_claude_prompt(entry)
    words = _CLAUDE_NOISE.sub("", strip_elements(prompt, *_CLAUDE_INJECTED)).strip()
    turn = Turn("Task" if facts.subagent else "User", words, time, uuid, branch=branch)
    if (command := _CLAUDE_COMMAND.search(prompt)) and prompt.lstrip().startswith("<command-"):
        is_request = words or command[1] not in _CLAUDE_CONTROLS
        return turn._replace(parts=(f"/{command[1]} {words}".strip(),)) if is_request else turn
    results = [
        block for block in get_blocks(entry, "message", "content") if block.get("type") == "tool_result"
    ]
    if results and not words:
        outcomes = (_read_claude_outcome(entry, block) for block in results)
        return make_reply(outcomes, time, uuid)._replace(branch=branch)
    # What the user typed may share a line with results.
    turn = (
        turn._replace(parts=(*(_read_claude_outcome(entry, one) for one in results), words))
        if results
        else turn
    )
    return turn._replace(is_interruption=prompt == "[Request interrupted by user]")


def _read_claude_outcome(entry: Entry, result: Entry) -> Outcome:
    call, output = get_text(result, "tool_use_id"), join_text_blocks(result, "content")
    if answers := get_entry(entry, "toolUseResult", "answers"):
        return Outcome(call, "ok", words=format_answers((one, get_text(answers, one)) for one in answers))
    if output.startswith("User has answered your question"):
        return Outcome(call, "ok", words=format_answers(_CLAUDE_ANSWER.findall(output[:20_000])))
    is_error = bool(result.get("is_error"))
    return read_outcome(
        call, output, is_error=is_error, is_refused=is_error and bool(entry.get("toolDenialKind"))
    )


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
    spawn = get_entry(source, "subagent", "thread_spawn")
    parent = get_text(payload, "parent_thread_id") or get_text(spawn, "parent_thread_id")
    return SessionInfo(
        payload["id"],
        get_text(payload, "cwd"),
        subagent="subagent" in source,
        internal="internal" in source or any(purpose.startswith(_CODEX_INTERNAL) for purpose in purposes),
        segment=segment[1] if segment else "",
        branch=read_branch(payload, "git", "branch"),
        parent=parent if "subagent" in source else "",
    )


def _parse_codex_turn(entry: Entry, facts: SessionInfo) -> Turn:
    line, payload = entry.get("type"), get_entry(entry, "payload")
    kind, time = payload.get("type"), get_time(entry, "timestamp")
    if line == "response_item" and kind in _CODEX_CALLS:
        turn = make_reply(_read_codex_calls(payload), time, get_text(payload, "call_id"))
        if _is_codex_script(payload):  # Format 1 knew this turn by the script itself.
            return turn._replace(text=summarize_call("exec", {"command": payload.get("input")}) or turn.text)
        return turn
    if line == "response_item" and kind in ("function_call_output", "custom_tool_call_output"):
        return make_reply([_read_codex_output(payload)], time)
    if line != "event_msg":
        # Releases keep adding types of metadata line, so warn only about lines with text.
        has_words = line not in _CODEX_DUPLICATES and payload.keys() & {"message", "content"}
        raise Skip("unknown type" if has_words else "bookkeeping")
    if title := get_text(payload, "thread_name"):
        facts.given_title = make_title(title)
    words = get_text(payload, "message")
    if kind == "item_completed":
        kind, words = get_text(payload, "item", "type"), join_text_blocks(payload, "item", "content")
    item = get_entry(payload, "item") or payload
    if kind in ("CommandExecution", "exec_command_end", "FileChange", "patch_apply_end"):
        return make_reply([_read_codex_outcome(item)], time)
    if kind == "Plan":
        return Turn("Assistant", "", time, parts=(strip_elements(get_text(item, "text")),))
    if kind == "turn_aborted":
        return Turn("User", "", time, is_interruption=True)
    if kind in ("agent_message", "AgentMessage"):
        return make_reply([strip_elements(words)], time)
    if kind in ("user_message", "UserMessage"):
        request = strip_elements(words.split(_AFTER_EDITOR_CONTEXT, 1)[-1], *_CODEX_INJECTED)
        return Turn("Task" if facts.subagent else "User", request, time)
    raise Skip("bookkeeping")


def _is_codex_script(call: Entry) -> bool:
    return (call["type"], call.get("name")) == ("custom_tool_call", "exec")


def _read_codex_calls(call: Entry) -> list[Call | None]:
    name, id = (
        get_text(call, "name") or get_text(call, "type").removesuffix("_call"),
        get_text(call, "call_id"),
    )
    if _is_codex_script(call):
        return _read_codex_script(get_text(call, "input"), id)
    if namespace := get_text(call, "namespace"):
        name = f"{namespace.rstrip('_')}__{name}"
    arguments = parse_arguments(call.get("arguments")) or get_entry(call, "action")
    return [_read_codex_call(name, arguments or {"command": get_text(call, "input")}, id)]


def _read_codex_call(name: str, arguments: Entry, id: str) -> Call | None:
    call = read_call(name, arguments, id)
    if call and call.is_command:
        return call._replace(keys=(id, read_command_key(arguments.get("cmd") or arguments.get("command"))))
    return call


def _read_codex_script(script: str, id: str) -> list[Call | None]:
    """Most of Codex's models call tools from JavaScript. The script itself is never kept."""
    found, calls, has_patch = list(tool_calls.find_calls(script)), [], False
    id = id if len(found) < 2 else ""  # The script's output does not say which of several calls failed.
    for name, arguments in found:
        if name != "apply_patch":
            calls.append(_read_codex_call(name, arguments, id))
        elif not has_patch:
            # A patch can be built in any way, so one line lists the files named in all the script's strings.
            calls.append(read_call(name, {"command": "\n".join(tool_calls.list_strings(script))}, id))
            has_patch = True
    return calls or [read_call("exec", {}, id)]


def _read_codex_outcome(item: Entry) -> Outcome:
    status = item.get("status")
    return read_outcome(
        read_command_key(item["command"]) if "command" in item else PATCH_KEY,
        get_text(item, "aggregated_output") or get_text(item, "stderr"),
        is_error=status == "failed" or item.get("success") is False,
        is_refused=status == "declined",
        exit_code=item.get("exit_code"),
    )


def _read_codex_output(payload: Entry) -> Outcome | None:
    call, texts = (
        get_text(payload, "call_id"),
        [get_text(one, "text") for one in get_blocks(payload, "output")],
    )
    if texts and texts[-1].startswith('{"answers"'):
        answers = get_entry(parse_arguments(texts[-1]), "answers")
        pairs = ((key, join_text_blocks(answers, key, "answers")) for key in answers)
        return Outcome(call, "ok", words=format_answers(pairs))
    return next(filter(None, (read_printed_outcome(call, text) for text in texts)), None)


# Cursor: `projects/PROJECT/agent-transcripts/ID.jsonl`. Its lines have no ids or times.

_CURSOR_INJECTED = ("additional_data", "attached_files", "system_reminder", "timestamp", "user_info")
_CURSOR_TIME = re.compile(r"<timestamp>\w+, ([^<(]{1,40}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)</timestamp>")


def _identify_cursor(entry: Entry, path: Path) -> SessionInfo | None:
    if entry.get("role") not in ("user", "assistant") or "content" not in get_entry(entry, "message"):
        return None
    project = next((folder.parent.name for folder in path.parents if folder.name == "agent-transcripts"), "")
    return SessionInfo(
        path.name.partition(".")[0], find_folder_by_slug(project), subagent=path.parent.name == "subagents"
    )


def _parse_cursor_turn(entry: Entry, facts: SessionInfo) -> Turn:
    if entry.get("role") == "assistant":
        turn = read_assistant_message(get_entry(entry, "message"))
        # Cursor writes this in place of thinking.
        parts = (p.removesuffix("[REDACTED]").strip() if isinstance(p, str) else p for p in turn.parts or ())
        return turn._replace(parts=tuple(parts))
    if entry.get("role") != "user":
        raise Skip("unknown type" if get_entry(entry, "message").get("content") else "bookkeeping")
    prompt = join_text_blocks(entry, "message", "content")
    words = strip_elements(prompt, *_CURSOR_INJECTED)
    query = words.split("<user_query>", 1)[-1].rsplit("</user_query>", 1)[0]
    return Turn("Task" if facts.subagent else "User", query.strip(), stated_time=_read_cursor_time(prompt))


def _read_cursor_time(prompt: str) -> datetime | None:
    if found := _CURSOR_TIME.search(prompt):
        offset = timedelta(hours=int(found[3] or 0), minutes=int(found[4] or 0))
        with suppress(ValueError):
            zone = timezone(-offset if found[2] == "-" else offset)
            time = datetime.strptime(found[1], "%b %d, %Y, %I:%M %p").replace(tzinfo=zone)
            return time if 1970 < time.year < 9999 else None
    return None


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
        if results := [
            one for part in get_blocks(entry, "content") if (one := get_entry(part, "functionResponse"))
        ]:
            return make_reply((_read_gemini_result(get_text(one, "id"), one) for one in results), time)
        parts: list[Part | None] = [_read_gemini_prompt(entry)]
    else:
        parts = [
            strip_elements(_read_gemini_text(entry, "content")),
            *map(_read_gemini_call, _list_gemini_calls(entry)),
        ]
    known = facts.parts_read if message and message == facts.last_message else 0
    facts.last_message, facts.parts_read = message, max(known, len(parts))
    outcomes = map(_read_gemini_outcome, _list_gemini_calls(entry))
    turn = make_reply([*parts[known:], *outcomes], time, f"{message}/{known}")
    return turn if kind == "gemini" else Turn("Task" if facts.subagent else "User", turn.text, time, message)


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


def _read_gemini_call(call: Entry) -> Call | None:
    # Older releases name a tool's server only in its label.
    if "(perdure MCP Server)" in get_text(call, "displayName"):
        return None
    return read_call(get_text(call, "name"), get_entry(call, "args"), get_text(call, "id"))


def _read_gemini_outcome(call: Entry) -> Outcome | None:
    id, status = get_text(call, "id"), call.get("status")
    if status == "cancelled":
        return Outcome(id, "refused")
    results = filter(None, (get_entry(part, "functionResponse") for part in get_blocks(call, "result")))
    if result := next(results, None):
        return _read_gemini_result(id, result)
    return Outcome(id, "failed", get_text(call, "resultDisplay")) if status == "error" else None


def _read_gemini_result(id: str, result: Entry) -> Outcome:
    output, error = get_text(result, "response", "output"), get_text(result, "response", "error")
    if error:
        return read_outcome(id, error, is_error=True)
    if result.get("name") == "ask_user" and (answers := get_entry(parse_arguments(output), "answers")):
        return Outcome(id, "ok", words="\n\n".join(get_text(answers, key) for key in answers))
    is_shell = result.get("name") == "run_shell_command"
    return (read_printed_outcome(id, output) if is_shell else None) or Outcome(id, "ok", output)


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
        facts.branch = read_branch(data, "context", "branch") or read_branch(data, "branch") or facts.branch
        if title := get_text(data, "title"):
            facts.made_title = make_title(title)
    if kind == "tool.execution_complete":
        return make_reply([_read_copilot_outcome(data)], get_time(entry, "timestamp"))
    if kind == "abort":
        return Turn("User", "", get_time(entry, "timestamp"), is_interruption=True)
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
    calls = (
        read_call(
            get_text(call, "name"), parse_arguments(call.get("arguments")), get_text(call, "toolCallId")
        )
        for call in filter(None, get_blocks(data, "toolRequests"))
    )
    return make_reply([strip_elements(words), *calls], time, event)


def _read_copilot_outcome(data: Entry) -> Outcome:
    call, output = get_text(data, "toolCallId"), get_text(data, "result", "content")
    if data.get("success") is False:
        is_refused = get_text(data, "error", "code") in ("rejected", "denied")
        return read_outcome(
            call, get_text(data, "error", "message") or output, is_error=True, is_refused=is_refused
        )
    if answer := re.match(r"User (?:selected|responded): (.+)", output, re.S):
        return Outcome(call, "ok", words=answer[1])
    has_exit_code = "with exit code" in output[-40:]
    return (read_printed_outcome(call, output) if has_exit_code else None) or Outcome(call, "ok", output)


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
