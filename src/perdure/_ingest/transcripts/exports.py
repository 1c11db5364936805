"""Reads the conversations that users download from ChatGPT and claude.ai, zipped or unpacked.

It also reads the sessions that older releases of Gemini CLI wrote as one JSON object.
"""

import json
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from io import TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.git import project_of
from perdure._base.limits import MB, TEXT_CHARACTERS
from perdure._base.records import Record
from perdure._ingest.transcripts.clients import GEMINI
from perdure._ingest.transcripts.exchanges import LISTED_FILES, list_edited_files
from perdure._ingest.transcripts.recording import Recorder
from perdure._ingest.transcripts.tool_calls import parse_arguments, summarize_call
from perdure._ingest.transcripts.turns import (
    Entry,
    Skip,
    Turn,
    get_blocks,
    get_entry,
    get_text,
    get_time,
    make_title,
    strip_elements,
)

# The longest record, with room for abandoned branches and escapes.
_ITEM_CHARACTERS = 128 * MB
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def _open_text(file: IO[bytes]) -> TextIOWrapper:
    return TextIOWrapper(file, "utf-8-sig", errors="replace")


def _read_array_items(file: IO[bytes]) -> Iterator[object]:
    """Yield the items of a JSON array, holding one in memory. Raise InvalidInput at truncation or damage.

    ijson would abandon the rest of a download at one bad byte, or at half of a surrogate pair, which
    JavaScript leaves when it truncates a text.
    """
    stream, decoder = _open_text(file), json.JSONDecoder(strict=False)
    text, position, count = stream.read(MB).lstrip(), 1, 0
    if not text.startswith("["):
        raise InvalidInput("It is not a JSON list of conversations. Download the export again.")
    while True:
        if between := _BETWEEN_ITEMS.match(text, position):
            position = between.end()
        if text.startswith("]", position):
            return
        try:
            item, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            # The item is probably incomplete. Doubling the buffer keeps the total time linear in its size.
            text, position = text[position:], 0
            if len(text) >= _ITEM_CHARACTERS or not (more := stream.read(max(MB, len(text)))):
                raise InvalidInput(
                    f"Conversation {count + 1} is truncated, damaged or over {_ITEM_CHARACTERS // MB} MB, "
                    "so the rest was not read. Download the export again."
                ) from None
            text += more
        else:
            count += 1
            yield item


_MEMBER = re.compile(r"(?:^|/)conversations(?:(?:[-_]\d+)?\.json|(?:[-_][^/]*)?\.zip)$", re.IGNORECASE)
# Folders, the account's details, and a page that repeats the conversations.
_IRRELEVANT_MEMBER = re.compile(r"/$|^__MACOSX/|(?:^|/)(?:users?\.json|chat\.html)$")
_GEMINI_OPENING = re.compile(r'\s*\{\s*"sessionId"\s*:\s*"[^"]*"\s*,\s*"projectHash"')
_GEMINI_BYTES = 256 * MB
# Thinking, tool output and the account's settings, which no reader keeps.
_NON_MESSAGE_TYPES = ("thinking", "redacted_thinking", "thoughts", "reasoning_recap", "tool_result",
                      "token_budget", "user_editable_context", "model_editable_context",
                      "system_error")  # fmt: skip
_ABANDONED = "messages that were edited or regenerated"
_UNKNOWN = "parts of an unknown type"
_FORMAT_KEYS = (('"mapping"', '"parent"', '"message"'), ('"chat_messages"', '"uuid"'))
# ChatGPT marks its citations with private characters that only its own page can show.
_CITATION = re.compile("\ue200[^\ue200\ue201]*+\ue201|[\ue200-\ue206]")
# zipfile raises RuntimeError for a password and for a method that it lacks.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class Problem(NamedTuple):
    """A conversation or part of a file that could not be read."""

    path: str
    reason: str


def is_export(path: str | Path) -> bool:
    with open(path, "rb") as file:
        if not _is_zip(file):
            opening = _open_text(file).read(MB)
            if _GEMINI_OPENING.match(opening):
                return True
            is_list = re.match(r"\s*\[\s*\{", opening)
            return bool(is_list) and any(all(key in opening for key in keys) for keys in _FORMAT_KEYS)
        try:
            return any(map(_MEMBER.search, zipfile.ZipFile(file).namelist()))
        except _BAD_ZIP:
            # An unfinished download has no table of contents. Accept it, so that `read` reports the problem.
            file.seek(0)
            return b"conversations" in file.read(MB).lower()


def read(path: str | Path) -> Iterator[Record | Problem]:
    """Yield each conversation as a session, with the id that its service gave it.

    A final Problem counts the content that was skipped.
    """
    source = os.path.abspath(path)
    omitted: Counter[str] = Counter()
    with open(source, "rb") as file:
        if _GEMINI_OPENING.match(file.read(4096).decode(errors="replace")):
            yield from _read_gemini(Path(source), omitted)
        else:
            file.seek(0)
            yield from _read(file, source, source, omitted, depth=0)
    if counts := ", ".join(f"{reason} ({count:,})" for reason, count in omitted.items() if count):
        yield Problem(source, f"Left out: {counts}.")


def _read_gemini(path: Path, omitted: Counter[str]) -> Iterator[Record | Problem]:
    # On resuming, Gemini copies the messages to a file in its newer format, which is read instead.
    if path.with_suffix(".jsonl").exists() and path.suffix == ".json":
        return
    if path.stat().st_size > _GEMINI_BYTES:
        yield Problem(str(path), f"The session is larger than the limit of {_GEMINI_BYTES // MB} MB.")
        return
    try:
        conversation = get_entry(json.loads(path.read_bytes().decode(errors="replace"), strict=False))
    except (ValueError, RecursionError):
        yield Problem(str(path), "The session is truncated or damaged. If Gemini is running, index it again.")
        return
    if not (facts := GEMINI.identify(conversation, path)):
        yield Problem(str(path), "The session has no id.")
        return
    turns = []
    for message in get_blocks(conversation, "messages"):
        try:
            turns.append(GEMINI.parse_turn(message, facts))
        except Skip as reason:
            omitted[_UNKNOWN] += str(reason) == "unknown type"
    # A session can have several files, which must not replace each other.
    details = {
        "id": f"{facts.id}@{get_text(conversation, 'startTime')}",
        "title": conversation.get("summary"),
    }
    try:
        session = _make_session(details, GEMINI.name, turns, str(path))
    except InvalidInput as error:
        yield Problem(str(path), f"The session {error}.")
    else:
        metadata: Entry = {"client": GEMINI.name} | ({"cwd": facts.cwd} if facts.cwd else {})
        if files := list_edited_files(session.text or "", facts.cwd):
            metadata["files"] = files[:LISTED_FILES]
        yield replace(session, project=project_of(facts.cwd), metadata=metadata)


def _is_zip(file: IO[bytes]) -> bool:
    magic = file.read(4)
    file.seek(0)
    return magic == b"PK\x03\x04"


def _read(
    file: IO[bytes], source: str, location: str, omitted: Counter[str], depth: int
) -> Iterator[Record | Problem]:
    try:
        # A download may hold its shards as zips of their own.
        if depth < 2 and _is_zip(file):
            with zipfile.ZipFile(file) as archive:
                others = (name for name in archive.namelist() if not _MEMBER.search(name))
                omitted["other files in the zip"] += sum(
                    not _IRRELEVANT_MEMBER.search(name) for name in others
                )
                for name in sorted(filter(_MEMBER.search, archive.namelist())):
                    with archive.open(name) as member:
                        yield from _read(member, source, f"{location}/{name}", omitted, depth + 1)
            return
        for number, conversation in enumerate(_read_array_items(file), 1):
            try:
                yield _parse_conversation(get_entry(conversation), source, omitted)
            except InvalidInput as error:
                yield Problem(location, f"Conversation {number} {error}.")
    except InvalidInput as error:
        yield Problem(location, str(error))
    except _BAD_ZIP as error:
        yield Problem(location, f"The zip file cannot be unpacked ({error}). Download the export again.")


def _parse_conversation(conversation: Entry, source: str, omitted: Counter[str]) -> Record:
    if "mapping" in conversation:
        return _make_session(
            conversation, "chatgpt", list(_read_chatgpt_turns(conversation, omitted)), source
        )
    if "chat_messages" in conversation:
        return _make_session(
            conversation, "claude.ai", list(_read_claude_turns(conversation, omitted)), source
        )
    raise InvalidInput("is in neither ChatGPT's format nor claude.ai's")


def _make_session(conversation: Entry, client: str, turns: list[Turn], source: str) -> Record:
    if not (identifier := _get_first_text(conversation, "conversation_id", "id", "uuid")):
        raise InvalidInput("has no id")
    if not (turns := [turn for turn in turns if turn.text]):
        raise InvalidInput("has no messages")
    text = "".join(map(Recorder().record, turns))
    if len(text) > TEXT_CHARACTERS:
        raise InvalidInput(f"is longer than the limit of {TEXT_CHARACTERS:,} characters")
    times = [turn.time for turn in turns if turn.time]
    created = _get_first_time(conversation, "create_time", "created_at") or min(times, default=None)
    return Record(
        id=identifier,
        kind="session",
        text=text,
        title=make_title(_get_first_text(conversation, "title", "name") or turns[0].text),
        source=source,
        created=created,
        updated=max(times, default=None)
        or _get_first_time(conversation, "update_time", "updated_at")
        or created,
        metadata={"client": client},
    )


def _get_first_text(entry: Entry, *keys: str) -> str:
    return next(filter(None, (get_text(entry, key) for key in keys)), "")


def _get_first_time(entry: Entry, *keys: str) -> datetime | None:
    return next(filter(None, (get_time(entry, key) for key in keys)), None)


def _find_active_branch(nodes: Entry, leaf: str, parent_key: str) -> list[Entry]:
    """Return the messages that lead to `leaf`, or else to the last one. The others are abandoned edits."""
    branch: dict[str, Entry] = {}
    key = leaf if leaf in nodes else next(reversed(nodes), "")
    while key in nodes and key not in branch:
        branch[key] = get_entry(nodes, key)
        key = get_text(branch[key], parent_key)
    return list(reversed(branch.values()))


def _quote(kind: str, name: str, text: str) -> str:
    """Quote a file's text, to separate it from what the speaker said."""
    label = f"{kind}: {' '.join(name.split())}".removesuffix(": ")
    lines = [label, "", *strip_elements(text).splitlines()] if text else [label]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def _quote_attachments(files: list[Entry], omitted: Counter[str]) -> Iterator[str]:
    for file in filter(None, files):
        text = get_text(file, "extracted_content")
        omitted["attachments without text"] += not text
        yield _quote("Attachment", _get_first_text(file, "file_name", "name"), text)


def _is_visible_chatgpt_message(message: Entry) -> bool:
    """Whether the user saw this as a part of the conversation. `canmore` is the tool behind a canvas."""
    recipient = get_text(message, "recipient")
    return (
        get_text(message, "author", "role") in ("user", "assistant")
        and (recipient in ("", "all") or recipient.startswith("canmore."))
        and get_text(message, "content", "content_type") not in _NON_MESSAGE_TYPES
        and not get_entry(message, "metadata").get("is_visually_hidden_from_conversation")
    )


def _read_chatgpt_turns(conversation: Entry, omitted: Counter[str]) -> Iterator[Turn]:
    nodes = get_entry(conversation, "mapping")
    branch = _find_active_branch(nodes, get_text(conversation, "current_node"), "parent")
    messages = list(filter(_is_visible_chatgpt_message, (get_entry(node, "message") for node in branch)))
    total = sum(_is_visible_chatgpt_message(get_entry(node, "message")) for node in nodes.values())
    omitted[_ABANDONED] += total - len(messages)
    for message in messages:
        content = get_entry(message, "content")
        # Parts are strings or attachments, and of those only transcribed speech has text.
        texts = filter(None, (get_text(part, "text") for part in [content, *get_blocks(content, "parts")]))
        words = strip_elements(_CITATION.sub("", "\n\n".join(texts)))
        if get_text(message, "recipient").startswith("canmore."):
            words = _quote_canvas(words)
        elif not words and content.get("content_type") not in ("text", "multimodal_text"):
            omitted[_UNKNOWN] += 1
        files = _quote_attachments(get_blocks(message, "metadata", "attachments"), omitted)
        text, time = "\n\n".join(filter(None, [words, *files])), get_time(message, "create_time")
        yield Turn("User" if message["author"]["role"] == "user" else "Assistant", text, time)


def _quote_canvas(call: str) -> str:
    arguments = parse_arguments(call)
    changes = [arguments, *get_blocks(arguments, "updates"), *get_blocks(arguments, "comments")]
    texts = filter(None, (_get_first_text(change, "content", "replacement", "comment") for change in changes))
    return _quote("Document", get_text(arguments, "name"), "\n\n".join(texts) or call)


def _read_claude_turns(conversation: Entry, omitted: Counter[str]) -> Iterator[Turn]:
    messages = list(filter(None, get_blocks(conversation, "chat_messages")))
    nodes = {get_text(message, "uuid"): message for message in messages}
    # Older exports are a plain list. Newer ones are a tree, whose newest message ends the live branch.
    if nodes.keys() & {get_text(message, "parent_message_uuid") for message in messages} - {""}:
        newest = max(reversed(nodes), key=lambda uuid: get_text(nodes[uuid], "created_at"))
        leaf = get_text(conversation, "current_leaf_message_uuid") or newest
        branch = _find_active_branch(nodes, leaf, "parent_message_uuid")
        omitted[_ABANDONED] += len(messages) - len(branch)
        messages = branch
    for message in messages:
        if (sender := message.get("sender")) not in ("human", "assistant"):
            omitted[_UNKNOWN] += 1
            continue
        blocks = list(filter(None, get_blocks(message, "content")))
        parts = [_read_claude_block(block, omitted) for block in blocks]
        # `text` repeats the blocks, thinking included.
        if not any(parts) and all(block.get("type") == "text" for block in blocks):
            parts = [strip_elements(get_text(message, "text"))]
        attached = get_blocks(message, "attachments")
        names = {get_text(file, "file_name") for file in attached}
        attached += [
            file for file in get_blocks(message, "files") if get_text(file, "file_name") not in names
        ]
        text = "\n\n".join(filter(None, [*parts, *_quote_attachments(attached, omitted)]))
        yield Turn("User" if sender == "human" else "Assistant", text, get_time(message, "created_at"))


def _read_claude_block(block: Entry, omitted: Counter[str]) -> str:
    kind, name, arguments = block.get("type"), get_text(block, "name"), get_entry(block, "input")
    if kind in ("text", "voice_note"):
        return strip_elements(get_text(block, "text"))
    if kind != "tool_use":
        omitted[_UNKNOWN] += kind not in _NON_MESSAGE_TYPES
        return ""
    text = _get_first_text(arguments, "content", "file_text", "new_str")
    if text and name in ("artifacts", "create_file", "str_replace"):
        return _quote("Document", _get_first_text(arguments, "title", "path", "id"), text)
    return summarize_call(name, arguments)
