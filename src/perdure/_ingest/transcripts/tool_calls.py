"""Summarises a tool call in one line: the command that ran, or the file that it used.

Codex calls tools from JavaScript, such as `await tools.exec_command({cmd: "ls"})`. The script is never run.
Strings, lists of strings and variables that hold them are read, and any other part of a value is shown as an
ellipsis.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from perdure._ingest.transcripts.turns import (
    Call,
    Entry,
    Part,
    Turn,
    get_blocks,
    get_entry,
    get_text,
    make_reply,
    sanitize,
    shorten,
    strip_elements,
)

_Value = str | list[str]

_TOKEN = (
    r"""(?s)//[^\n]*+|/\*.*?(?:\*/|\Z)|(?:String\.raw)?`(?:[^`\\]++|\\.)*+`?"""
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|[\w$]++|\S"""
)
_ESCAPE = r"(?s)\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))"
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " ", "v": " ", "0": " ", "\n": ""}
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
# Limits on the tokens in one value, and on the length that one variable can grow to.
_VALUE_TOKENS = 200
_VALUE_CHARACTERS = 1_000_000


def find_calls(script: str) -> Iterator[tuple[str, Entry]]:
    """Yield each call's tool and arguments. A single argument that is not an object is named `command`."""
    tokens = _split_tokens(script)
    variables: dict[str, _Value] = {}
    for at, token in enumerate(tokens):
        if token in ("const", "let", "var", "tools"):
            match [token, *tokens[at + 1 : at + 5]]:
                case ["tools", ".", name, "(", *_]:
                    yield name, _read_arguments(tokens, at + 4, variables)
                case ["tools", "[", name, "]", "("]:
                    yield _decode(name), _read_arguments(tokens, at + 5, variables)
                case [_, name, "=" | "of" as sign, *_]:
                    value = _evaluate(next(_split_values(tokens, at + 3)), variables)
                    variables[name] = "; ".join(value) if sign == "of" and isinstance(value, list) else value


def list_strings(script: str) -> list[str]:
    return [_decode(token) for token in _split_tokens(script) if _is_string(token)]


def _split_tokens(script: str) -> list[str]:
    return [token for token in re.findall(_TOKEN, script) if not token.startswith(("//", "/*"))]


def _is_string(token: str) -> bool:
    return token.startswith(('"', "'", "`", "String.raw`"))


def _decode(token: str) -> str:
    """Return the value of a string literal. Any other token is returned unchanged."""

    def unescape(match: re.Match[str]) -> str:
        if match[4]:
            return _ESCAPED.get(match[4], match[4])
        return chr(int(match[1] or match[2] or match[3], 16))

    if token.startswith("String.raw`"):
        return token.removeprefix("String.raw`").removesuffix("`")
    return re.sub(_ESCAPE, unescape, token[1:].removesuffix(token[0])) if _is_string(token) else token


def _split_values(tokens: list[str], start: int) -> Iterator[list[str]]:
    """Split at the commas outside brackets, up to the end of the enclosing bracket or the statement."""
    value: list[str] = []
    depth = 0
    for token in tokens[start : start + _VALUE_TOKENS]:
        depth += (token in _OPENING) - (token in _CLOSING)
        # A line may end without a semicolon.
        follows_string = bool(value) and _is_string(value[-1]) and token.isidentifier()
        if depth < 0 or (not depth and (token == ";" or follows_string)):
            break
        if token == "," and not depth:
            yield value
            value = []
        else:
            value.append(token)
    yield value


def _read_arguments(tokens: list[str], start: int, variables: dict[str, _Value]) -> Entry:
    if tokens[start : start + 1] != ["{"]:
        return {"command": _evaluate(next(_split_values(tokens, start)), variables)}
    # `{cmd}` is short for `{cmd: cmd}`.
    fields = filter(None, _split_values(tokens, start + 1))
    return {_decode(field[0]): _evaluate(field[2:] or field, variables) for field in fields}


def _evaluate(tokens: list[str], variables: dict[str, _Value]) -> _Value:
    """Return the text of an expression, or "" if no part of it is known."""
    if len(tokens) == 1 and tokens[0] in variables:
        return variables[tokens[0]]
    if tokens[:1] == ["["]:
        return [_decode(token) for token in tokens if _is_string(token)]
    parts: list[str] = []
    depth = size = 0
    for token in tokens:
        depth += (token in _OPENING) - (token in _CLOSING)
        known = None if depth else _decode(token) if _is_string(token) else variables.get(token)
        if known and isinstance(known, str) and size < _VALUE_CHARACTERS:
            parts.append(known)
            size += len(known)
        elif token != "+" and parts[-1:] != ["…"]:
            parts.append("…")
    return "".join(parts) if size else ""


_SUMMARY_CHARACTERS = 400
# The names that clients use for the most informative argument of a call.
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


def summarize_call(name: str, arguments: Entry) -> str:
    """Summarise a call. Return "" for perdure's own tools, so that a search never finds earlier searches."""
    subject = next(filter(None, (_format_command(arguments.get(key)) for key in _SUBJECTS.split())), "")
    if name == "apply_patch":
        subject = "\n".join(map(_format_command, arguments.values()))
    if (files := _PATCHED_FILE.findall(subject)) or name == "apply_patch":
        subject = ", ".join(files)
    # Mask before truncating, because half a secret is not recognised.
    subject = " ".join(sanitize(subject[: _SUMMARY_CHARACTERS * 50]).split())
    if _OWN_TOOL.match(name) or _OWN_TOOL.match(get_text(arguments, "server")) or _OWN_RECALL.search(subject):
        return ""
    line = f"> {' '.join(name.split()) or 'Tool'}: {subject}".removesuffix(": ")
    return line if len(line) <= _SUMMARY_CHARACTERS else f"{line[: _SUMMARY_CHARACTERS - 1]}…"


# Every client's tools that change a file, by the name that they are stored under.
_EDIT_TOOLS = {
    "Write": "write write_file create create_file",
    "Edit": "edit replace str_replace strreplace search_replace edit_file replace_string_in_file insert "
    "insert_edit_into_file delete delete_file",
    "MultiEdit": "multiedit multi_replace_string_in_file",
    "NotebookEdit": "notebookedit editnotebook edit_notebook_file",
}
_STORED_NAMES = {name: stored for stored, names in _EDIT_TOOLS.items() for name in names.split()}
_PATH_KEYS = (
    "file_path",
    "filePath",
    "absolute_path",
    "notebook_path",
    "target_file",
    "target_notebook",
    "path",
)
_PATCH_TOOLS = ("apply_patch", "applypatch", "patch")
_FILE_LIST_CHARACTERS = 8000
PATCH_KEY = "patch"


def read_call(name: str, arguments: Entry, id: str = "") -> Call | None:
    """None for perdure's own tools."""
    if not (summary := summarize_call(name, arguments)):
        return None
    tool, subject = re.sub(r"[^\w.:/-]+", "_", name[:100]) or "Tool", summary.partition(": ")[2]
    command = _format_command(arguments.get("command") or arguments.get("cmd"))
    patch = "\n".join(map(_format_command, arguments.values())) if name.lower() in _PATCH_TOOLS else command
    if files := _PATCHED_FILE.findall(patch):
        subject = shorten(sanitize(", ".join(files)), _FILE_LIST_CHARACTERS)
        return Call("apply_patch", subject, summary, (id, PATCH_KEY))
    stored_name = _STORED_NAMES.get(command if name == "str_replace_editor" else name.lower())
    edits = (arguments, *get_blocks(arguments, "replacements"))
    if stored_name and (
        paths := [path for one in edits for key in _PATH_KEYS if (path := get_text(one, key))]
    ):
        subject = shorten(sanitize(", ".join(dict.fromkeys(paths))), _FILE_LIST_CHARACTERS)
        return Call(stored_name, subject, summary, (id,))
    if not subject:
        questions = (get_text(one, "question") for one in get_blocks(arguments, "questions"))
        subject = shorten(
            sanitize(get_text(arguments, "skill") or get_text(arguments, "question") or " ".join(questions)),
            _SUMMARY_CHARACTERS,
        )
    return Call(tool, subject, summary, (id,), is_command=bool(command))


def read_command_key(command: object) -> str:
    """The key of a call whose outcome repeats the command, but not the call's id."""
    return summarize_call("command", {"command": command})


def format_answers(answers: Iterable[tuple[str, str]]) -> str:
    """Each question is quoted, because the agent wrote it."""
    return "\n\n".join(
        f"> {' '.join(question.split())}\n\n{answer}" for question, answer in answers if answer
    )


def parse_arguments(arguments: object) -> Entry:
    """Clients give a call's arguments as an object, as JSON in a string, or as one plain string."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            return get_entry(json.loads(arguments))
        return {"command": arguments}
    return get_entry(arguments)


def read_assistant_message(message: Entry, time: datetime | None = None, id: str = "") -> Turn:
    """Read the text, tool calls and plans of a message in Claude Code's and Cursor's format."""
    parts: list[Part | None] = []
    plans = []
    for block in get_blocks(message, "content"):
        if block.get("type") == "text":
            parts.append(strip_elements(get_text(block, "text")))
        elif block.get("type") == "tool_use":
            name, arguments = get_text(block, "name"), get_entry(block, "input")
            parts.append(read_call(name, arguments or {"command": block.get("input")}, get_text(block, "id")))
            if name in ("ExitPlanMode", "CreatePlan"):
                plans.append(strip_elements(get_text(arguments, "plan")))
    turn = make_reply(parts, time, id)
    return turn._replace(parts=tuple(filter(None, (*parts, *plans))))


def _format_command(value: object) -> str:
    """Format a command as it would be typed. Codex gives a list of words, usually wrapped in `bash -lc`."""
    if isinstance(value, list):
        words = [str(word) for word in value]
        return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
    return value if isinstance(value, str) else ""
