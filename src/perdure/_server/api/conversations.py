"""Conversations with `ask`, in LifeOS's shapes."""

import json
import time
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from perdure._base.serialization import to_json
from perdure._base.times import local
from perdure._ext.answers import asking, chats
from perdure._ext.personal.results import Answer
from perdure._server.api.routing import NotBlank, TheStore
from perdure._server.api.search import file_of
from perdure._server.log import explained

router = APIRouter(prefix="/api", tags=["Conversations"])


class Question(BaseModel):
    question: NotBlank = Field(description="It may follow on from the earlier ones.")


class NewConversation(BaseModel):
    title: str | None = Field(None, description="Without one, the first question gives it.")


@router.get("/conversations")
def list_conversations(store: TheStore) -> dict[str, Any]:
    """The 50 `conversations` that were last active."""
    return {"conversations": [_conversation(chat) for chat in store.chats.list_recent()]}


@router.post("/conversations", status_code=201)
def create_conversation(store: TheStore, body: NewConversation | None = None) -> dict[str, Any]:
    """Start a conversation."""
    return _conversation(store.chats.create(body.title if body else None))


@router.get("/conversations/{id:path}")
def get_conversation(id: str, store: TheStore) -> dict[str, Any]:
    """A conversation with its `messages`."""
    chat = store.chats.get(id)
    return _conversation(chat) | {"messages": [_message(message) for message in chat.messages]}


@router.delete("/conversations/{id:path}", status_code=204)
def delete_conversation(id: str, store: TheStore) -> None:
    """Forget a conversation."""
    store.chats.delete(id)


@router.post("/conversations/{id:path}/ask", response_class=StreamingResponse)
def ask_in_conversation(id: str, body: Question, store: TheStore) -> StreamingResponse:
    """Ask, and get the answer as server-sent events.

    Their `type` is `routing`, `sources`, `content`, `title_update`, then `done` or `error`. If the LLM fails,
    a `content` event with `failure` voids the text so far, and quotes from the sources follow.
    """
    return _events(body.question, store, store.chats.get(id))


@router.post("/ask/stream", response_class=StreamingResponse)
def ask_once(body: Question, store: TheStore) -> StreamingResponse:
    """Ask, and get the same events as in a conversation, but keep neither the question nor the answer."""
    return _events(body.question, store, None)


def _events(question: str, store: TheStore, chat: chats.Chat | None) -> StreamingResponse:
    started = time.monotonic()
    steps = store.ask_in_steps(question, conversation=chat.id if chat else None)
    routing = {
        "type": "routing",
        "sources": ["vault", "calendar", "people"],
        "reasoning": "Everything in the store is searched.",
        "latency_ms": round((time.monotonic() - started) * 1000),
    }

    def lines() -> Iterator[str]:
        for event in _stream(routing, steps, store, chat):
            yield f"data: {json.dumps(event)}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})


def _stream(
    routing: dict[str, Any], steps: Iterator[asking.Step], store: TheStore, chat: chats.Chat | None
) -> Iterator[dict[str, Any]]:
    yield routing
    try:
        for step in steps:
            match step:
                case asking.Sources(hits):
                    yield {"type": "sources", "sources": [_source(to_json(hit)) for hit in hits]}
                case asking.Text(text):
                    yield {"type": "content", "content": text}
                case asking.Failed(message):  # As content, because LifeOS's clients stop at an error.
                    yield {"type": "content", "content": f"\n\n({message})\n\n", "failure": message}
                case Answer():
                    if chat and (title := store.chats.get(chat.id).title) != chat.title:
                        yield {"type": "title_update", "title": title}
                    yield {"type": "done", "generated": step.generated, "notices": step.notices}
    except Exception as error:  # noqa: BLE001 (The status is sent already.)
        yield {"type": "error", "message": explained(error, "ask")}


def _conversation(chat: chats.Chat) -> dict[str, Any]:
    return {
        "id": chat.id,
        "title": chat.title,
        "created_at": local(chat.created).isoformat(),
        "updated_at": local(chat.updated).isoformat(),
        "message_count": len(chat.messages),
    }


def _message(message: chats.Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "content": message.content,
        "created_at": local(message.created).isoformat(),
        "sources": [_source(source) for source in message.sources] or None,
        "routing": None,
    }


def _source(source: dict[str, Any]) -> dict[str, Any]:
    """LifeOS's names, beside what opens the record at the cited lines."""
    return file_of(source) | {
        name: source[name] for name in ("id", "collection", "kind", "title", "source", "lines")
    }
