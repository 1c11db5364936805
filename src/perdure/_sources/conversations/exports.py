"""The conversations that ChatGPT and claude.ai let their users download, zipped or unpacked."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.limits import MB, TEXT_CHARACTERS
from perdure._base.records import Record
from perdure._sources.conversations import arrays
from perdure._sources.conversations.turns import (
    Entry,
    Turn,
    blocks_at,
    entry_at,
    render,
    text_at,
    time_at,
    title_of,
    without,
    words_at,
)

_MEMBER = re.compile(r"(?:^|/)conversations(?:[-_]\d+)?\.(json|zip)$", re.IGNORECASE)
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
            opening = arrays.decoded(file).read(MB)
            is_list = re.match(r"\s*\[\s*\{", opening)
            return bool(is_list) and any(all(sign in opening for sign in signs) for signs in _SIGNS)
        try:
            return any(map(_MEMBER.search, zipfile.ZipFile(file).namelist()))
        except _BAD_ZIP:
            # An unfinished download has no table of contents, but it deserves a reason.
            file.seek(0)
            return b"conversations" in file.read(MB)


def read(path: str | Path) -> Iterator[Record | Problem]:
    """Give each conversation as a session, under the id that its service gave it."""
    source = os.path.abspath(path)
    with open(source, "rb") as file:
        yield from _read(file, source, source, depth=0)


def _is_zip(file: IO[bytes]) -> bool:
    magic = file.read(4)
    file.seek(0)
    return magic == b"PK\x03\x04"


def _read(file: IO[bytes], source: str, place: str, depth: int) -> Iterator[Record | Problem]:
    try:
        # A download may hold its shards as zips of their own.
        if depth < 2 and _is_zip(file):
            with zipfile.ZipFile(file) as archive:
                for name in sorted(filter(_MEMBER.search, archive.namelist())):
                    with archive.open(name) as member:
                        yield from _read(member, source, f"{place}/{name}", depth + 1)
            return
        for number, conversation in enumerate(arrays.items(file), 1):
            try:
                yield _session(entry_at(conversation), source)
            except InvalidInput as error:
                yield Problem(place, f"Conversation {number} {error}.")
    except InvalidInput as error:
        yield Problem(place, str(error))
    except _BAD_ZIP as error:
        yield Problem(place, f"The zip file cannot be unpacked ({error}). Download the export again.")


def _session(conversation: Entry, source: str) -> Record:
    if "mapping" in conversation:
        client, turns = "chatgpt", list(_chatgpt_turns(conversation))
    elif "chat_messages" in conversation:
        client, turns = "claude.ai", list(_claude_turns(conversation))
    else:
        raise InvalidInput("is in neither ChatGPT's format nor claude.ai's")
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


def _chatgpt_turns(conversation: Entry) -> Iterator[Turn]:
    nodes = entry_at(conversation, "mapping")
    for node in _live_branch(nodes, text_at(conversation, "current_node"), "parent"):
        message = entry_at(node, "message")
        role = text_at(message, "author", "role")
        if (
            role in ("user", "assistant")
            and text_at(message, "recipient") in ("", "all")
            and text_at(message, "content", "content_type") in ("text", "multimodal_text")
            and not entry_at(message, "metadata").get("is_visually_hidden_from_conversation")
        ):
            # Parts are strings or attachments, and of those only transcribed speech has text.
            parts = filter(None, (text_at(part, "text") for part in blocks_at(message, "content", "parts")))
            words = without(_CITATION.sub("", "\n\n".join(parts)))
            yield Turn("User" if role == "user" else "Assistant", words, time_at(message, "create_time"))


def _claude_turns(conversation: Entry) -> Iterator[Turn]:
    messages = blocks_at(conversation, "chat_messages")
    nodes = {text_at(message, "uuid"): message for message in messages}
    # Older exports are a plain list. Newer ones are a tree, whose newest message ends the live branch.
    if nodes.keys() & {text_at(message, "parent_message_uuid") for message in messages} - {""}:
        newest = max(reversed(nodes), key=lambda uuid: text_at(nodes[uuid], "created_at"))
        leaf = text_at(conversation, "current_leaf_message_uuid") or newest
        messages = _live_branch(nodes, leaf, "parent_message_uuid")
    for message in messages:
        if (sender := message.get("sender")) in ("human", "assistant"):
            words = words_at(message, "content") if message.get("content") else text_at(message, "text")
            time = time_at(message, "created_at")
            yield Turn("User" if sender == "human" else "Assistant", without(words), time)
