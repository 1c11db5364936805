"""The conversations that people have with `ask`. Each is a record, so it is searched, exported and undone."""

import dataclasses
import os
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from perdure._base import limits
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.filters import Field, Filter
from perdure._base.records import DEFAULT_COLLECTION, Hit, Record
from perdure._base.serialization import to_json
from perdure._base.times import now, parse_time
from perdure._base.validation import abbreviate, validate_name, validate_text
from perdure._core import writes
from perdure._ext.personal.results import CHAT_ID_PREFIX, Answer
from perdure._ingest.transcripts.turns import Turn, make_title, render, unescape_headings
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage, Writer

CHATS = Field("client", "in", ("perdure",))
MAX_EXCHANGES = 200
PREFIX = CHAT_ID_PREFIX
_NO_ANSWER = "There is no answer yet. If none comes, ask again."
_TURN_START = re.compile(r"(?m)^(?=## (?:User|Assistant)\n)")
_UNTITLED = "New conversation"
_SOURCE_FIELDS = ("id", "collection", "kind", "title", "source", "lines")


class Message(NamedTuple):
    id: str
    role: Literal["user", "assistant"]
    content: str
    created: datetime
    sources: list[dict[str, Any]]
    """What an answer's numbers point at: the id, collection, kind, title, source and lines of each."""
    generated: bool = False
    notices: Sequence[str] = ()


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
        self._storage = halves.private(storage)  # They quote private records.

    def create(self, title: str | None = None) -> Chat:
        """Without a title, the first question gives one."""
        record = _make_record(
            os.urandom(6).hex(), make_title(validate_text(title or "", "The title", limits.NAME_CHARACTERS))
        )
        with self._storage.write() as writer:
            return _to_chat(writes.save(writer, [writes.prepare(record)])[0])

    def list_recent(self, limit: int = 50) -> list[Chat]:
        """Return the conversations, most recently updated first."""
        with self._storage.read() as reader:
            records = reader.records(Filter(DEFAULT_COLLECTION, kinds=("session",), where=CHATS))
            chats = [_to_chat(record) for record in records if is_chat(record.id)]
        return sorted(chats, key=lambda chat: chat.updated, reverse=True)[:limit]

    def get(self, id: str) -> Chat:
        with self._storage.read() as reader:
            return _to_chat(_require_record(reader, id))

    def delete(self, id: str) -> None:
        with self._storage.write() as writer:
            writer.remove([RecordKey(DEFAULT_COLLECTION, _require_record(writer, id).id)], keep_version=True)

    def read_history(self, id: str) -> list[Message]:
        """Return the messages so far. Raise if the conversation cannot take another question."""
        with self._storage.read() as reader:
            record = _find_record(reader, id)
        messages = _to_chat(record).messages if record else []
        if len(messages) >= 2 * MAX_EXCHANGES:
            raise InvalidInput(
                f"The conversation {abbreviate(id)} has {MAX_EXCHANGES} questions. Start another."
            )
        return messages

    def add_question(self, id: str, question: str) -> int:
        """Return its number, for `add_answer`. Other questions may be added meanwhile."""
        text = render(Turn("User", question), "") + render(Turn("Assistant", _NO_ANSWER), "User")
        with self._storage.write() as writer:
            old = _find_record(writer, id) or _make_record(id, "")
            exchanges = [*old.metadata.get("exchanges", ()), {"time": now().isoformat(), "sources": []}]
            old.title = old.title or make_title(question)
            _save(writer, old, (old.text or "") + text, exchanges)
            return len(exchanges) - 1

    def add_answer(self, id: str, number: int, answer: Answer) -> None:
        details = {
            "sources": list(map(describe_source, answer.sources)),
            "generated": answer.generated,
            "notices": answer.notices,
        }
        with self._storage.write() as writer:
            old = _find_record(writer, id)
            if old is None or len(exchanges := old.metadata.get("exchanges", [])) <= number:
                return  # The conversation was deleted meanwhile.
            turns = _TURN_START.split(old.text or "")[1:]
            turns[2 * number + 1] = render(Turn("Assistant", answer.answer), "User")
            exchanges[number] |= details
            _save(writer, old, "".join(turns), exchanges)


def describe_source(hit: Hit) -> dict[str, Any]:
    """What is needed to open a source again. `start` picks one occurrence of an event."""
    fields = {name: getattr(hit, name) for name in _SOURCE_FIELDS}
    return dict(to_json(fields | {"start": hit.metadata.get("occurrence")}))


def _save(writer: Writer, old: Record, text: str, exchanges: list[dict[str, Any]]) -> None:
    record = dataclasses.replace(
        old, text=text, metadata=old.metadata | {"exchanges": exchanges}, updated=now()
    )
    writes.save(writer, [writes.prepare(record)], keep_version=False)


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
    turns = _TURN_START.split(record.text or "")[1:]
    texts = [unescape_headings(turn.partition("\n")[2].strip()) for turn in turns]
    messages: list[Message] = []
    for question, answer, exchange in zip(
        texts[::2], texts[1::2], record.metadata.get("exchanges", ()), strict=False
    ):
        time = parse_time(exchange["time"])
        messages.append(Message(f"{id}-{len(messages)}", "user", question, time, []))
        details = exchange["sources"], exchange.get("generated", False), exchange.get("notices", [])
        messages.append(Message(f"{id}-{len(messages)}", "assistant", answer, time, *details))
    return Chat(id, record.title or _UNTITLED, record.created, record.updated, messages)
