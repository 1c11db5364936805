"""The items of a JSON array that is too large to load, one at a time.

ijson would give up the rest of a download at one bad byte, or at the second half of a surrogate pair, which
JavaScript leaves when it cuts a text.

The conversations that ChatGPT and claude.ai let their users download, zipped or unpacked.

The sessions that older releases of Gemini CLI wrote as one JSON object are read here too.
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
from perdure._ingest.transcripts import gemini
from perdure._ingest.transcripts.tool_calls import parse_arguments, trace
from perdure._ingest.transcripts.turns import (
    Entry,
    Skip,
    Turn,
    blocks_at,
    entry_at,
    render,
    text_at,
    time_at,
    title_of,
    without,
)

# The longest record, with room for abandoned branches and escapes.
_ITEM_CHARACTERS = 128 * MB
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def open_json_text(file: IO[bytes]) -> TextIOWrapper:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return TextIOWrapper(file, encoding, errors="replace")


def read_array_items(file: IO[bytes]) -> Iterator[object]:
    """Memory follows the largest item. Raises InvalidInput on reaching a cut or damage."""
    stream, decoder = open_json_text(file), json.JSONDecoder(strict=False)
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
            # Most likely the item goes on. Doubling what is held keeps the attempts linear in its size.
            text, position = text[position:], 0
            if len(text) >= _ITEM_CHARACTERS or not (more := stream.read(max(MB, len(text)))):
                raise InvalidInput(
                    f"Conversation {count + 1} is cut off, damaged or over {_ITEM_CHARACTERS // MB} MB, "
                    "so the rest was not read. Download the export again."
                ) from None
            text += more
        else:
            count += 1
            yield item


_MEMBER = re.compile(r"(?:^|/)conversations(?:(?:[-_]\d+)?\.json|(?:[-_][^/]*)?\.zip)$", re.IGNORECASE)
# Folders, the account's details, and a page that repeats the conversations.
_WITHOUT_NEWS = re.compile(r"/$|^__MACOSX/|(?:^|/)(?:users?\.json|chat\.html)$")
_GEMINI_OPENING = re.compile(r'\s*\{\s*"sessionId"\s*:\s*"[^"]*"\s*,\s*"projectHash"')
_GEMINI_BYTES = 256 * MB
# Thinking, tool output and the account's settings, which no reader keeps.
_NOT_TALK = ("thinking", "redacted_thinking", "thoughts", "reasoning_recap", "tool_result", "token_budget",
             "user_editable_context", "model_editable_context", "system_error")  # fmt: skip
_ABANDONED = "messages that were edited or regenerated"
_UNKNOWN = "parts of an unknown type"
_SIGNS = (('"mapping"', '"parent"', '"message"'), ('"chat_messages"', '"uuid"'))
# ChatGPT marks its citations with private characters that only its own page can show.
_CITATION = re.compile("\ue200[^\ue200\ue201]*+\ue201|[\ue200-\ue206]")
# zipfile raises RuntimeError for a password and for a method that it lacks.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class Problem(NamedTuple):
    """A conversation or part of a file that could not be read."""

    path: str
    reason: str


def recognise(path: str | Path) -> bool:
    with open(path, "rb") as file:
        if not _is_zip(file):
            opening = open_json_text(file).read(MB)
            if _GEMINI_OPENING.match(opening):
                return True
            is_list = re.match(r"\s*\[\s*\{", opening)
            return bool(is_list) and any(all(sign in opening for sign in signs) for signs in _SIGNS)
        try:
            return any(map(_MEMBER.search, zipfile.ZipFile(file).namelist()))
        except _BAD_ZIP:
            # An unfinished download has no table of contents, but it deserves a reason.
            file.seek(0)
            return b"conversations" in file.read(MB).lower()


def read(path: str | Path) -> Iterator[Record | Problem]:
    """Give each conversation as a session, under the id that its service gave it.

    Words that were passed over are counted in one last problem.
    """
    source = os.path.abspath(path)
    left_out: Counter[str] = Counter()
    with open(source, "rb") as file:
        if _GEMINI_OPENING.match(file.read(4096).decode(errors="replace")):
            yield from _read_gemini(Path(source), left_out)
        else:
            file.seek(0)
            yield from _read(file, source, source, left_out, depth=0)
    if counts := ", ".join(f"{reason} ({count:,})" for reason, count in left_out.items() if count):
        yield Problem(source, f"Left out: {counts}.")


def _read_gemini(path: Path, left_out: Counter[str]) -> Iterator[Record | Problem]:
    # On resuming, Gemini copies the messages to a file in its newer format, which is read instead.
    if path.with_suffix(".jsonl").exists() and path.suffix == ".json":
        return
    if path.stat().st_size > _GEMINI_BYTES:
        yield Problem(str(path), f"The session is larger than the limit of {_GEMINI_BYTES // MB} MB.")
        return
    try:
        conversation = entry_at(json.loads(path.read_bytes().decode(errors="replace"), strict=False))
    except (ValueError, RecursionError):
        yield Problem(str(path), "The session is cut off or damaged. If Gemini is running, index it again.")
        return
    if not (facts := gemini.identify(conversation, path)):
        yield Problem(str(path), "The session has no id.")
        return
    turns = []
    for message in blocks_at(conversation, "messages"):
        try:
            turns.append(gemini.turn(message, facts))
        except Skip as reason:
            left_out[_UNKNOWN] += str(reason) == "unknown type"
    # A session can have several files, which must not replace each other.
    details = {"id": f"{facts.id}@{text_at(conversation, 'startTime')}", "title": conversation.get("summary")}
    try:
        session = _make_session(details, gemini.NAME, turns, str(path))
    except InvalidInput as error:
        yield Problem(str(path), f"The session {error}.")
    else:
        metadata = {"client": gemini.NAME} | ({"cwd": facts.cwd} if facts.cwd else {})
        yield replace(session, project=project_of(facts.cwd), metadata=metadata)


def _is_zip(file: IO[bytes]) -> bool:
    magic = file.read(4)
    file.seek(0)
    return magic == b"PK\x03\x04"


def _read(
    file: IO[bytes], source: str, place: str, left_out: Counter[str], depth: int
) -> Iterator[Record | Problem]:
    try:
        # A download may hold its shards as zips of their own.
        if depth < 2 and _is_zip(file):
            with zipfile.ZipFile(file) as archive:
                others = (name for name in archive.namelist() if not _MEMBER.search(name))
                left_out["other files in the zip"] += sum(not _WITHOUT_NEWS.search(name) for name in others)
                for name in sorted(filter(_MEMBER.search, archive.namelist())):
                    with archive.open(name) as member:
                        yield from _read(member, source, f"{place}/{name}", left_out, depth + 1)
            return
        for number, conversation in enumerate(read_array_items(file), 1):
            try:
                yield _session(entry_at(conversation), source, left_out)
            except InvalidInput as error:
                yield Problem(place, f"Conversation {number} {error}.")
    except InvalidInput as error:
        yield Problem(place, str(error))
    except _BAD_ZIP as error:
        yield Problem(place, f"The zip file cannot be unpacked ({error}). Download the export again.")


def _session(conversation: Entry, source: str, left_out: Counter[str]) -> Record:
    if "mapping" in conversation:
        return _make_session(conversation, "chatgpt", list(_chatgpt_turns(conversation, left_out)), source)
    if "chat_messages" in conversation:
        return _make_session(conversation, "claude.ai", list(_claude_turns(conversation, left_out)), source)
    raise InvalidInput("is in neither ChatGPT's format nor claude.ai's")


def _make_session(conversation: Entry, client: str, turns: list[Turn], source: str) -> Record:
    if not (identifier := _first_text(conversation, "conversation_id", "id", "uuid")):
        raise InvalidInput("has no id")
    if not (turns := [turn for turn in turns if turn.text]):
        raise InvalidInput("has no messages")
    text = "".join(map(render, turns, ["", *(turn.speaker for turn in turns)]))
    if len(text) > TEXT_CHARACTERS:
        raise InvalidInput(f"is longer than the limit of {TEXT_CHARACTERS:,} characters")
    times = [turn.time for turn in turns if turn.time]
    created = _first_time(conversation, "create_time", "created_at") or min(times, default=None)
    return Record(
        id=identifier,
        kind="session",
        text=text,
        title=title_of(_first_text(conversation, "title", "name") or turns[0].text),
        source=source,
        created=created,
        updated=max(times, default=None) or _first_time(conversation, "update_time", "updated_at") or created,
        metadata={"client": client},
    )


def _first_text(entry: Entry, *keys: str) -> str:
    return next(filter(None, (text_at(entry, key) for key in keys)), "")


def _first_time(entry: Entry, *keys: str) -> datetime | None:
    return next(filter(None, (time_at(entry, key) for key in keys)), None)


def _live_branch(nodes: Entry, leaf: str, parent_key: str) -> list[Entry]:
    """The messages that lead to `leaf`, or else to the last. The others are edits that were abandoned."""
    branch: dict[str, Entry] = {}
    key = leaf if leaf in nodes else next(reversed(nodes), "")
    while key in nodes and key not in branch:
        branch[key] = entry_at(nodes, key)
        key = text_at(branch[key], parent_key)
    return list(reversed(branch.values()))


def _quote(kind: str, name: str, text: str) -> str:
    """Set a file's text apart from what the speaker said."""
    label = f"{kind}: {' '.join(name.split())}".removesuffix(": ")
    lines = [label, "", *without(text).splitlines()] if text else [label]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def _quote_attachments(files: list[Entry], left_out: Counter[str]) -> Iterator[str]:
    for file in filter(None, files):
        text = text_at(file, "extracted_content")
        left_out["attachments without text"] += not text
        yield _quote("Attachment", _first_text(file, "file_name", "name"), text)


def _is_chatgpt_talk(message: Entry) -> bool:
    """Whether the user saw this as a part of the conversation. `canmore` is the tool behind a canvas."""
    recipient = text_at(message, "recipient")
    return (
        text_at(message, "author", "role") in ("user", "assistant")
        and (recipient in ("", "all") or recipient.startswith("canmore."))
        and text_at(message, "content", "content_type") not in _NOT_TALK
        and not entry_at(message, "metadata").get("is_visually_hidden_from_conversation")
    )


def _chatgpt_turns(conversation: Entry, left_out: Counter[str]) -> Iterator[Turn]:
    nodes = entry_at(conversation, "mapping")
    branch = _live_branch(nodes, text_at(conversation, "current_node"), "parent")
    messages = list(filter(_is_chatgpt_talk, (entry_at(node, "message") for node in branch)))
    total = sum(_is_chatgpt_talk(entry_at(node, "message")) for node in nodes.values())
    left_out[_ABANDONED] += total - len(messages)
    for message in messages:
        content = entry_at(message, "content")
        # Parts are strings or attachments, and of those only transcribed speech has text.
        texts = filter(None, (text_at(part, "text") for part in [content, *blocks_at(content, "parts")]))
        words = without(_CITATION.sub("", "\n\n".join(texts)))
        if text_at(message, "recipient").startswith("canmore."):
            words = _quote_canvas(words)
        elif not words and content.get("content_type") not in ("text", "multimodal_text"):
            left_out[_UNKNOWN] += 1
        files = _quote_attachments(blocks_at(message, "metadata", "attachments"), left_out)
        text, time = "\n\n".join(filter(None, [words, *files])), time_at(message, "create_time")
        yield Turn("User" if message["author"]["role"] == "user" else "Assistant", text, time)


def _quote_canvas(call: str) -> str:
    arguments = parse_arguments(call)
    changes = [arguments, *blocks_at(arguments, "updates"), *blocks_at(arguments, "comments")]
    texts = filter(None, (_first_text(change, "content", "replacement", "comment") for change in changes))
    return _quote("Document", text_at(arguments, "name"), "\n\n".join(texts) or call)


def _claude_turns(conversation: Entry, left_out: Counter[str]) -> Iterator[Turn]:
    messages = list(filter(None, blocks_at(conversation, "chat_messages")))
    nodes = {text_at(message, "uuid"): message for message in messages}
    # Older exports are a plain list. Newer ones are a tree, whose newest message ends the live branch.
    if nodes.keys() & {text_at(message, "parent_message_uuid") for message in messages} - {""}:
        newest = max(reversed(nodes), key=lambda uuid: text_at(nodes[uuid], "created_at"))
        leaf = text_at(conversation, "current_leaf_message_uuid") or newest
        branch = _live_branch(nodes, leaf, "parent_message_uuid")
        left_out[_ABANDONED] += len(messages) - len(branch)
        messages = branch
    for message in messages:
        if (sender := message.get("sender")) not in ("human", "assistant"):
            left_out[_UNKNOWN] += 1
            continue
        blocks = list(filter(None, blocks_at(message, "content")))
        parts = [_read_claude_block(block, left_out) for block in blocks]
        # `text` repeats the blocks, thinking included.
        if not any(parts) and all(block.get("type") == "text" for block in blocks):
            parts = [without(text_at(message, "text"))]
        attached = blocks_at(message, "attachments")
        names = {text_at(file, "file_name") for file in attached}
        attached += [file for file in blocks_at(message, "files") if text_at(file, "file_name") not in names]
        text = "\n\n".join(filter(None, [*parts, *_quote_attachments(attached, left_out)]))
        yield Turn("User" if sender == "human" else "Assistant", text, time_at(message, "created_at"))


def _read_claude_block(block: Entry, left_out: Counter[str]) -> str:
    kind, name, arguments = block.get("type"), text_at(block, "name"), entry_at(block, "input")
    if kind in ("text", "voice_note"):
        return without(text_at(block, "text"))
    if kind != "tool_use":
        left_out[_UNKNOWN] += kind not in _NOT_TALK
        return ""
    text = _first_text(arguments, "content", "file_text", "new_str")
    if text and name in ("artifacts", "create_file", "str_replace"):
        return _quote("Document", _first_text(arguments, "title", "path", "id"), text)
    return trace(name, arguments)
