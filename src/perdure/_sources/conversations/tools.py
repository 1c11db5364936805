"""The one line that a tool call leaves in a conversation: the command that ran, or the file it touched."""

import json
import re
import shlex
from contextlib import suppress

from perdure._sources.conversations.turns import Entry, blocks_at, entry_at, safe, text_at, without

_TRACE_CHARACTERS = 400
# The argument that says most about a call, under the names that clients give it.
_SUBJECTS = (
    "command cmd file_path filePath absolute_path notebook_path target_file pattern query url path dir_path "
    "description"
)
_OWN_TOOL = re.compile(r"(?:mcp[_:.-]+)?(?:user-|plugin_\w+?_)?perdure(?:$|[_:./-])", re.IGNORECASE)
_OWN_RECALL = re.compile(
    r"""(?:^|[\s;&|(/"'`])perdure["']?(?:\s++(?:--store[= ](?:"[^"]*+"|'[^']*+'|\S++)|--json))*+"""
    r"\s++(?:search|ask|get|brief|hook)\b"
)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


def trace(name: str, arguments: Entry) -> str:
    """Describe a call. perdure's own leave no trace, so that a search never finds the search before it."""
    subject = next(filter(None, (_spelt(arguments.get(key)) for key in _SUBJECTS.split())), "")
    if name == "apply_patch":
        subject = "\n".join(map(_spelt, arguments.values()))
    if (files := _PATCHED_FILE.findall(subject)) or name == "apply_patch":
        subject = ", ".join(files)
    # Masked before it is cut, because half a secret is no longer recognised.
    subject = " ".join(safe(subject[: _TRACE_CHARACTERS * 50]).split())
    if _OWN_TOOL.match(name) or _OWN_TOOL.match(text_at(arguments, "server")) or _OWN_RECALL.search(subject):
        return ""
    line = f"> {' '.join(name.split()) or 'Tool'}: {subject}".removesuffix(": ")
    return line if len(line) <= _TRACE_CHARACTERS else f"{line[: _TRACE_CHARACTERS - 1]}…"


def parse_arguments(arguments: object) -> Entry:
    """Clients give a call's arguments as an object, as JSON in a string, or as one plain string."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            return entry_at(json.loads(arguments))
        return {"command": arguments}
    return entry_at(arguments)


def words_and_traces(message: Entry) -> str:
    """An assistant's message in the block format that Claude Code and Cursor share."""
    parts = []
    for block in blocks_at(message, "content"):
        if block.get("type") == "text":
            parts.append(without(text_at(block, "text")))
        elif block.get("type") == "tool_use":
            arguments = entry_at(block, "input") or {"command": block.get("input")}
            parts.append(trace(text_at(block, "name"), arguments))
    return "\n\n".join(filter(None, parts))


def _spelt(value: object) -> str:
    """A command as it would be typed. Codex gives it as words, usually wrapped in `bash -lc`."""
    if isinstance(value, list):
        words = [str(word) for word in value]
        return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
    return value if isinstance(value, str) else ""
