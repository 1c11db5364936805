"""Answers, calendars, people, and conversations with `ask`, in LifeOS's JSON formats."""

import itertools
import json
import queue
import threading
import time
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from perdure import Answer
from perdure._base.serialization import to_json
from perdure._base.times import to_local
from perdure._ext.answers import asking, chats
from perdure._server.api.lifeos_aliases import get_file_fields
from perdure._server.api.routing import FilterInput, Input, Limit, NotBlank, StoreDep
from perdure._server.log import describe_error

router = APIRouter(prefix="/api", tags=["Answers, calendars and people"])


class AskRequest(FilterInput):
    question: NotBlank = Field(description='Dates in it, like "last week", guide the search.')
    include_sources: bool = Field(True, description="If false, `sources` is empty.")


class AgendaQuery(Input):
    since: str | None = Field(None, description="Like 2026-03-14 or tomorrow. The default is today.")
    until: str | None = Field(None, description="Exclusive. The default is a week later.")
    query: str = Field("", description="Only events with all these words.")
    attendee: str = Field("", description="The start of a name or an email, or an @domain.")
    calendar: str = Field("", description="A calendar's name.")
    under_way: bool = Field(False, description="Also those that began before `since` and still go on.")
    limit: Limit = 1000


class PeopleQuery(Input):
    query: str = Field("", description="Part of a name, an alias or an email.")
    limit: Limit = 50


@router.post("/ask")
def ask(body: AskRequest, store: StoreDep) -> dict[str, Any]:
    """Answer a question from the store.

    `generated` says whether an LLM wrote the `answer`; otherwise it quotes. `sources` has each file once,
    with the numbers by which the answer cites it in `citations`.
    """
    started = time.monotonic()
    steps = store.ask_in_steps(body.question, collection=body.collection, **body.to_filters())
    searched = time.monotonic()
    [answer] = [step for step in steps if isinstance(step, Answer)]
    files: dict[str, dict[str, Any]] = {}
    for number, hit in enumerate(answer.sources if body.include_sources else (), 1):
        file: dict[str, Any] = get_file_fields(to_json(hit)) | {"relevance": hit.score, "citations": []}
        files.setdefault(file["file_path"], file)["citations"].append(number)
    return {
        "answer": answer.answer,
        "sources": list(files.values()),
        "retrieval_time_ms": round((searched - started) * 1000),
        "synthesis_time_ms": round((time.monotonic() - searched) * 1000),
        "generated": answer.generated,
        "notices": answer.notices,
    }


@router.get("/agenda")
def agenda(span: Annotated[AgendaQuery, Query()], store: StoreDep) -> dict[str, Any]:
    """The `events` in a span of time, one for each occurrence."""
    return dict(to_json(store.agenda(**span.model_dump())))


@router.get("/people")
def people(looking: Annotated[PeopleQuery, Query()], store: StoreDep) -> dict[str, Any]:
    """The `people` in the address books, calendars and notes."""
    found = store.people(looking.query, looking.limit)
    return {"people": to_json(found), "notices": store.describe_missing()}


@router.get("/brief")
def brief(
    name: Annotated[str, Query(description="A name, nickname or email, or a person's `id`.")], store: StoreDep
) -> dict[str, Any]:
    """A `person`, with `last_meetings`, `next_meetings`, `notes` and `tasks`."""
    return dict(to_json(store.brief(name)))


conversations_router = APIRouter(prefix="/api", tags=["Conversations"])


class Question(BaseModel):
    question: NotBlank = Field(description="It may refer to the earlier questions.")


class NewConversation(BaseModel):
    title: str | None = Field(None, description="By default it comes from the first question.")


@conversations_router.get("/conversations")
def list_conversations(store: StoreDep, limit: Limit = 50) -> dict[str, Any]:
    """The `conversations` that were last active."""
    return {"conversations": [_conversation_to_json(chat) for chat in store.chats.list_recent(limit)]}


@conversations_router.post("/conversations", status_code=201)
def create_conversation(store: StoreDep, body: NewConversation | None = None) -> dict[str, Any]:
    """Start a conversation."""
    return _conversation_to_json(store.chats.create(body.title if body else None))


@conversations_router.get("/conversations/{id:path}")
def get_conversation(id: str, store: StoreDep) -> dict[str, Any]:
    """A conversation with its `messages`."""
    chat = store.chats.get(id)
    return _conversation_to_json(chat) | {
        "messages": [_message_to_json(message) for message in chat.messages]
    }


@conversations_router.delete("/conversations/{id:path}", status_code=204)
def delete_conversation(id: str, store: StoreDep) -> None:
    """Forget a conversation."""
    store.chats.delete(id)


@conversations_router.post("/conversations/{id:path}/ask", response_class=StreamingResponse)
def ask_in_conversation(id: str, body: Question, store: StoreDep) -> StreamingResponse:
    """Ask, and get the answer as server-sent events.

    Their `type` is `routing`, `sources`, `content`, `title_update`, then `done` or `error`. If the LLM fails,
    a `content` event with `failure` cancels the text so far, and quotes from the sources follow.
    """
    return _stream_answer(body.question, store, store.chats.get(id))


@conversations_router.post("/ask/stream", response_class=StreamingResponse)
def ask_once(body: Question, store: StoreDep) -> StreamingResponse:
    """Ask, and get the same events as in a conversation, but keep neither the question nor the answer."""
    return _stream_answer(body.question, store, None)


def _stream_answer(question: str, store: StoreDep, chat: chats.Chat | None) -> StreamingResponse:
    started = time.monotonic()
    steps = store.ask_in_steps(question, conversation=chat.id if chat else None)
    routing = {
        "type": "routing",
        "sources": ["vault", "calendar", "people"],
        "reasoning": "Everything in the store is searched.",
        "latency_ms": round((time.monotonic() - started) * 1000),
    }

    events = _generate_events(routing, steps, store, chat)
    lines = (f"data: {json.dumps(event)}\n\n" for event in (_read_ahead(events) if chat else events))
    return StreamingResponse(lines, media_type="text/event-stream", headers={"Cache-Control": "no-store"})


def _read_ahead(events: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Run the events on a thread, so that the answer is completed and kept even if the client leaves."""
    ready: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()

    def run() -> None:
        for event in itertools.chain(events, [None]):
            ready.put(event)

    threading.Thread(target=run, name="answer", daemon=True).start()
    return iter(ready.get, None)


def _generate_events(
    routing: dict[str, Any], steps: Iterator[asking.Step], store: StoreDep, chat: chats.Chat | None
) -> Iterator[dict[str, Any]]:
    yield routing
    try:
        for step in steps:
            match step:
                case asking.Sources(hits):
                    yield {
                        "type": "sources",
                        "sources": [_source_to_json(chats.describe_source(hit)) for hit in hits],
                    }
                case asking.Text(text):
                    yield {"type": "content", "content": text}
                case asking.Failed(message):  # As content, because LifeOS's clients stop at an error.
                    yield {"type": "content", "content": f"\n\n({message})\n\n", "failure": message}
                case Answer():
                    if chat and (title := store.chats.get(chat.id).title) != chat.title:
                        yield {"type": "title_update", "title": title}
                    yield {"type": "done", "generated": step.generated, "notices": step.notices}
    except Exception as error:  # noqa: BLE001 (The status is sent already.)
        yield {"type": "error", "message": describe_error(error, "ask")}


def _conversation_to_json(chat: chats.Chat) -> dict[str, Any]:
    return {
        "id": chat.id,
        "title": chat.title,
        "created_at": to_local(chat.created).isoformat(),
        "updated_at": to_local(chat.updated).isoformat(),
        "message_count": len(chat.messages),
    }


def _message_to_json(message: chats.Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "content": message.content,
        "created_at": to_local(message.created).isoformat(),
        "sources": [_source_to_json(source) for source in message.sources] or None,
        "routing": None,
        "generated": message.generated,
        "notices": message.notices,
    }


def _source_to_json(source: dict[str, Any]) -> dict[str, Any]:
    """LifeOS's fields, plus those needed to open the record at the cited lines."""
    return get_file_fields(source) | source
