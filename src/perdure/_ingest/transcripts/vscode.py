"""Reads the history of Copilot's chat in VS Code: `workspaceStorage/WORKSPACE/chatSessions/ID.json`.

Newer releases write `ID.jsonl`, which holds the same object and then each change to it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from perdure._base.errors import InvalidInput
from perdure._base.limits import MB
from perdure._base.times import from_microseconds
from perdure._ingest.transcripts.outcomes import read_outcome
from perdure._ingest.transcripts.tool_calls import read_call
from perdure._ingest.transcripts.turns import (
    Conversation,
    Entry,
    Message,
    Part,
    SessionInfo,
    Turn,
    get_blocks,
    get_entry,
    get_text,
    make_reply,
    make_title,
    read_milliseconds,
    strip_elements,
)

_MAX_BYTES = 256 * MB
_WHOLE, _SET, _PUSH, _DELETE = range(4)
_UNFINISHED_STATES = (0, 4)  # Pending, and waiting for the user.
_REFUSALS = (False, {"type": 0}, {"type": 5})  # Denied, and skipped.
_PROSE = (None, "markdownContent", "inlineReference")


def list_conversations(path: str) -> Iterator[Conversation]:
    file = Path(path)
    if file.stat().st_size > _MAX_BYTES:
        raise InvalidInput(f"The chat in {path} is larger than the limit of {_MAX_BYTES // MB} MB.")
    try:
        chat = get_entry(_replay(file) if file.suffix == ".jsonl" else json.loads(file.read_bytes()))
        if not isinstance(chat["requests"], list):
            raise TypeError
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InvalidInput(
            f"The chat in {path} is damaged or in a new format. If VS Code can open it, upgrade perdure."
        ) from None
    title = make_title(get_text(chat, "customTitle"))
    facts = SessionInfo(get_text(chat, "sessionId") or file.stem, _find_folder(file), given_title=title)
    yield Conversation("vscode", path, facts, lambda _: _read_messages(chat))


def _replay(file: Path) -> object:
    root: dict[str, Any] = {"chat": {}}
    with file.open("rb") as lines:
        for line in filter(bytes.strip, lines):
            try:
                change = json.loads(line)
            except ValueError:
                if line.endswith(b"\n"):
                    raise
                break  # VS Code is still writing it.
            keys: list[Any] = ["chat", *change.get("k", ())]
            *parents, key = keys
            owner: Any = root
            for parent in parents:
                owner = owner[parent]
            if change["kind"] == _PUSH:
                items = owner.setdefault(key, []) if isinstance(owner, dict) else owner[key]
                items[change.get("i", len(items)) :] = change.get("v") or []
            else:
                owner[key] = None if change["kind"] == _DELETE else change.get("v")
    return root["chat"]


def _find_folder(file: Path) -> str:
    with suppress(FileNotFoundError, ValueError):
        address = urlsplit(get_text(json.loads((file.parents[1] / "workspace.json").read_bytes()), "folder"))
        return unquote(address.path) if address.scheme == "file" else ""
    return ""


def _read_messages(chat: Entry) -> Iterator[Message]:
    requests, moment = (
        list(filter(None, get_blocks(chat, "requests"))),
        read_milliseconds(chat, "creationDate"),
    )
    for number, request in enumerate(requests):
        moment = max(moment, read_milliseconds(request, "timestamp"))
        time, id = from_microseconds(moment), get_text(request, "requestId")
        words = strip_elements(get_text(request, "message", "text") or get_text(request, "message"))
        yield Message((moment, f"{number:06} question"), Turn("User", words, time, id))
        if number + 1 < len(requests) or _is_finished(request):
            ended = max(moment, read_milliseconds(request, "modelState", "completedAt"))
            reply = make_reply(_read_response(request), from_microseconds(ended), id)
            yield Message((moment, f"{number:06} reply"), reply)


def _is_finished(request: Entry) -> bool:
    if state := get_entry(request, "modelState"):
        return state.get("value") not in _UNFINISHED_STATES
    return "result" in request or bool(request.get("isCanceled"))


def _read_response(request: Entry) -> Iterator[Part | None]:
    for is_prose, parts in groupby(get_blocks(request, "response"), lambda part: part.get("kind") in _PROSE):
        if not is_prose:
            yield from (one for part in parts for one in _read_step(part))
        # An edit is shown inside a code fence, which leaves the two fences behind.
        elif (text := "".join(map(_read_prose, parts))).strip("` \n"):
            yield strip_elements(text)


def _read_prose(part: Entry) -> str:
    if reference := get_entry(part, "inlineReference"):
        path = get_text(reference, "path") or get_text(reference, "uri", "path")
        return f"`{get_text(part, 'name') or get_text(reference, 'name') or path.rpartition('/')[2]}`"
    return get_text(part, "value") or get_text(part, "content", "value")


def _read_step(part: Entry) -> Iterator[Part | None]:
    if part.get("kind") in ("textEditGroup", "notebookEditGroup"):
        yield read_call("Edit", {"path": get_text(part, "uri", "path")})
    if part.get("kind") != "toolInvocationSerialized":
        return
    id, terminal = get_text(part, "toolCallId"), get_entry(part, "toolSpecificData")
    command = get_text(terminal, "commandLine", "original") or get_text(terminal, "command")
    label = get_text(part, "invocationMessage", "value") or get_text(part, "invocationMessage")
    yield read_call(get_text(part, "toolId"), {"command": command, "description": label}, id)
    code = get_entry(terminal, "terminalCommandState").get("exitCode")
    is_refused, is_error = (
        part.get("isConfirmed") in _REFUSALS,
        bool(get_entry(part, "resultDetails").get("isError")),
    )
    if is_refused or is_error or code is not None:
        output = get_text(terminal, "terminalCommandOutput", "text")
        yield read_outcome(id, output, is_error=is_error, is_refused=is_refused, exit_code=code)
