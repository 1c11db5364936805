"""Claude Code's transcripts: `projects/PROJECT/SESSION.jsonl` and `SESSION/subagents/agent-ID.jsonl`."""

import re
from pathlib import Path

from perdure._ingest.transcripts.tool_calls import words_and_traces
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

NAME = "claude-code"

_MESSAGES = ("user", "assistant", "attachment")
# The lines by which a transcript is known before its first message.
_OPENERS = ("ai-title", "continued-in", "cost-state", "custom-title", "last-prompt", "permission-mode",
            "pr-link", "progress", "queue-operation", "summary", "system")  # fmt: skip
# These lines have a speaker, but only repeat what was sent to the model.
_REQUEST_LOG = "api-request"
_INJECTED = (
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
_NOISE = re.compile(r"</?(?:command-args|bash-input)>|\[Request interrupted by user[\w ]{0,40}\]")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def identify(entry: Entry, path: Path) -> Facts | None:
    session = text_at(entry, "sessionId")
    if not session or entry.get("type") not in (*_MESSAGES, *_OPENERS):
        return None
    name = path.name.partition(".")[0]
    # A subagent's lines carry its parent's id.
    if name.startswith("agent-"):
        return Facts(f"{session}/{name}", subagent=True)
    if entry.get("isSidechain") and (agent := text_at(entry, "agentId")):
        return Facts(f"{session}/agent-{agent}", subagent=True)
    # A resumed session can begin with lines of the one before, so its file's name is the surer sign.
    return Facts(name if _UUID.fullmatch(name) else session)


def turn(entry: Entry, facts: Facts) -> Turn:
    facts.cwd = facts.cwd or text_at(entry, "cwd")
    if title := text_at(entry, "customTitle"):
        facts.given_title = title_of(title)
    if title := text_at(entry, "aiTitle"):
        facts.made_title = title_of(title)
    kind = entry.get("type")
    if kind not in _MESSAGES:
        # Nearly every release adds a type of bookkeeping, so only a line with a speaker is worth a warning.
        is_known = kind in _OPENERS or text_at(entry, "type").startswith(_REQUEST_LOG)
        raise Skip("unknown type" if text_at(entry, "message", "role") and not is_known else "bookkeeping")
    if entry.get("isSidechain") and not facts.subagent:
        raise Skip("subagent's line")
    if any(entry.get(flag) for flag in ("isMeta", "isCompactSummary", "isApiErrorMessage")):
        raise Skip("injected")
    time, uuid = time_at(entry, "timestamp"), text_at(entry, "uuid")
    if kind == "assistant":
        return Turn("Assistant", words_and_traces(entry_at(entry, "message")), time, uuid)
    words = _NOISE.sub("", without(_typed(entry), *_INJECTED)).strip()
    return Turn("Task" if facts.subagent else "User", words, time, uuid)


def _typed(entry: Entry) -> str:
    if entry.get("teamName") or text_at(entry, "origin", "kind") == "task-notification":
        raise Skip("injected")
    if entry["type"] == "user":
        return words_at(entry, "message", "content")
    # What the user types while the agent is working arrives as an attachment.
    attachment = entry_at(entry, "attachment")
    if (attachment.get("type"), attachment.get("commandMode")) != ("queued_command", "prompt"):
        raise Skip("injected")
    return words_at(attachment, "prompt")
