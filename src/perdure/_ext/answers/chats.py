"""The conversations that people have with `ask`. Each is a record, so it is searched, exported and undone."""

import dataclasses
import os
import re
from datetime import datetime
from typing import Any, Literal, NamedTuple

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.filters import Field, Filter
from perdure._base.records import DEFAULT_COLLECTION, Hit, Record
from perdure._base.serialization import to_json
from perdure._base.times import now, parse_time
from perdure._base.validation import abbreviate, validate_name, validate_record, validate_text
from perdure._core import privacy, writes
from perdure._ext.personal.results import CHAT_ID_PREFIX
from perdure._ingest.transcripts.turns import Turn, make_title, render
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage

CHATS = Field("client", "in", ("perdure",))
MAX_EXCHANGES = 200
PREFIX = CHAT_ID_PREFIX
_MAX_LISTED = 50
_UNTITLED = "New conversation"
_SOURCE_FIELDS = ("id", "collection", "kind", "title", "source", "lines")


class Message(NamedTuple):
    id: str
    role: Literal["user", "assistant"]
    content: str
    created: datetime
    sources: list[dict[str, Any]]
    """What an answer's numbers point at: the id, collection, kind, title, source and lines of each."""


class Chat(NamedTuple):
    id: str
    title: str
    created: datetime
    updated: datetime
    messages: list[Message]


def is_chat(record_id: str) -> bool:
    return record_id.startswith(PREFIX)


class Chats:
    """The saved conversations of one store."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def create(self, title: str | None = None) -> Chat:
        """Without a title, the first question gives one."""
        record = _make_record(
            os.urandom(6).hex(), make_title(validate_text(title or "", "The title", limits.NAME_CHARACTERS))
        )
        with self._storage.write() as writer:
            privacy.require_shared(writer, "conversations")
            return _to_chat(writes.save(writer, [writes.prepare(record)])[0])

    def list_recent(self) -> list[Chat]:
        """Return the conversations, most recently updated first."""
        with self._storage.read() as reader:
            records = reader.records(Filter(DEFAULT_COLLECTION, kinds=("session",), where=CHATS))
            chats = [_to_chat(record) for record in records if is_chat(record.id)]
        return sorted(chats, key=lambda chat: chat.updated, reverse=True)[:_MAX_LISTED]

    def get(self, id: str) -> Chat:
        with self._storage.read() as reader:
            return _to_chat(_require_record(reader, id))

    def delete(self, id: str) -> None:
        with self._storage.write() as writer:
            writer.remove([RecordKey(DEFAULT_COLLECTION, _require_record(writer, id).id)], keep_version=True)

    def read_history(self, id: str) -> list[Message]:
        """Return the messages so far. Raise if the conversation cannot take another question."""
        with self._storage.read() as reader:
            privacy.require_shared(reader, "conversations")
            record = _find_record(reader, id)
        messages = _to_chat(record).messages if record else []
        if len(messages) >= 2 * MAX_EXCHANGES:
            raise InvalidInput(
                f"The conversation {abbreviate(id)} has {MAX_EXCHANGES} questions. Start another."
            )
        return messages

    def add(self, id: str, question: str, answer: str, sources: list[Hit]) -> Chat:
        text = render(Turn("User", question), "") + render(Turn("Assistant", answer), "User")
        cited = [to_json({name: getattr(hit, name) for name in _SOURCE_FIELDS}) for hit in sources]
        passages = writes.prepare(dataclasses.replace(_make_record(id, ""), text=text)).passages
        with self._storage.write() as writer:
            old, time = _find_record(writer, id) or _make_record(id, ""), now()
            exchanges = [*old.metadata.get("exchanges", ()), {"time": time.isoformat(), "sources": cited}]
            record = dataclasses.replace(
                old,
                text=text,
                title=old.title or make_title(question),
                metadata=old.metadata | {"exchanges": exchanges},
                updated=time,
                written_by=writer.author,
            )
            if old.text:
                writes.append(writer, SplitRecord(validate_record(record), passages))
            else:
                writes.save(writer, [SplitRecord(validate_record(record), passages)], keep_version=False)
            return _to_chat(_require_record(writer, id))


def _make_record(id: str, title: str) -> Record:
    return Record(
        PREFIX + id, "", kind="session", title=title or None, metadata={"client": "perdure"}, origin="agent"
    )


def _find_record(reader: Reader, id: str) -> Record | None:
    name = PREFIX + validate_name(id, "The conversation")
    return reader.get(DEFAULT_COLLECTION, [name]).get(name)


def _require_record(reader: Reader, id: str) -> Record:
    if record := _find_record(reader, id):
        return record
    raise NotFound(f"There is no conversation {abbreviate(id)}. `perdure list --kind session` shows them.")


def _to_chat(record: Record) -> Chat:
    assert record.created and record.updated
    id = record.id.removeprefix(PREFIX)
    texts = [part.strip() for part in re.split(r"(?m)^## (?:User|Assistant)\n", record.text or "")[1:]]
    messages: list[Message] = []
    for question, answer, exchange in zip(
        texts[::2], texts[1::2], record.metadata.get("exchanges", ()), strict=False
    ):
        time = parse_time(exchange["time"])
        messages.append(Message(f"{id}-{len(messages)}", "user", question, time, []))
        messages.append(Message(f"{id}-{len(messages)}", "assistant", answer, time, exchange["sources"]))
    return Chat(id, record.title or _UNTITLED, record.created, record.updated, messages)
