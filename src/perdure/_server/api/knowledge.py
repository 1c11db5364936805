"""LifeOS's routes for answers, calendars, people and conversations, in the shapes of its commit 90a0358."""

import json
import os
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.shapes import to_json
from perdure._base.times import local, now
from perdure._server import wording
from perdure._server.api.routing import NotBlank, TheStore
from perdure._server.background.chores import explained
from perdure._sources.calendars.series import Event
from perdure._store import chats
from perdure._store.knowledge import asking
from perdure._store.knowledge.results import Answer, Person

router = APIRouter(prefix="/api", tags=["knowledge"])

Days = Annotated[int, Query(ge=1, le=365)]
Account = Annotated[str, Query(description="A calendar's name. The default stands for all of them.")]

_EVERY_ACCOUNT = "personal"
_MOST_FOUND = 1000
_NEVER_MET = 999
# A relationship is as strong as it gets with this many meetings and mentions, and fades over a year.
_CLOSE_CONTACTS, _FADE_DAYS = 20, 365


class Question(BaseModel):
    question: NotBlank
    include_sources: bool = True


class Subject(BaseModel):
    person_name: NotBlank
    email: str | None = None


class NewConversation(BaseModel):
    title: str | None = None


# Answers


@router.post("/ask")
def ask(body: Question, store: TheStore) -> dict[str, Any]:
    """Answer from the store. `sources` has each file once, with the numbers by which the answer cites it."""
    started = time.monotonic()
    steps = store.ask_in_steps(body.question)
    searched = time.monotonic()
    answer = asking.finished(steps)
    files: dict[str, dict[str, Any]] = {}
    for number, hit in enumerate(answer.sources if body.include_sources else (), 1):
        file: dict[str, Any] = _file(to_json(hit)) | {"relevance": hit.score, "citations": []}
        files.setdefault(file["file_path"], file)["citations"].append(number)
    return {
        "answer": answer.answer,
        "sources": list(files.values()),
        "retrieval_time_ms": round((searched - started) * 1000),
        "synthesis_time_ms": round((time.monotonic() - searched) * 1000),
        "generated": answer.generated,
        "notices": answer.notices,
    }


def _file(source: dict[str, Any]) -> dict[str, Any]:
    path = source["source"]
    name = os.path.basename(path) if path else source["title"] or source["id"]
    return {"file_name": name, "file_path": path or source["id"]}


# Calendars


@router.get("/calendar/upcoming")
def upcoming(
    store: TheStore,
    days: Annotated[int, Query(ge=1, le=30)] = 7,
    account: Account = _EVERY_ACCOUNT,
    max_results: Annotated[int, Query(ge=1, le=100)] = 50,
) -> dict[str, Any]:
    """The events of the coming days, with those that began today and are not over."""
    moment, name = now(), _calendar(account)
    begun = store.agenda("today", moment, calendar=name)
    coming = store.agenda(moment, moment + timedelta(days), calendar=name, limit=max_results)
    events = [event for event in begun.events if event.end > moment] + coming.events
    return _events(events[:max_results], coming.notices) | {"account": account}


@router.get("/calendar/search")
def search_calendar(
    store: TheStore,
    q: str | None = None,
    attendee: str | None = None,
    account: Account = _EVERY_ACCOUNT,
    days_back: Days = 30,
    days_forward: Days = 30,
) -> dict[str, Any]:
    """The events that have all the words of `q`, and the attendee."""
    words, guest = (q or "").strip(), (attendee or "").strip()
    if not words and not guest:
        raise InvalidInput("There is nothing to look for. Give q, attendee or both.")
    span = now() - timedelta(days_back), now() + timedelta(days_forward)
    found = store.agenda(*span, query=words, attendee=guest, calendar=_calendar(account), limit=_MOST_FOUND)
    return _events(found.events, found.notices) | {"query": q, "attendee": attendee}


def _calendar(account: str) -> str:
    return "" if account.casefold() == _EVERY_ACCOUNT else account


def _events(events: list[Event], notices: list[str]) -> dict[str, Any]:
    return {"events": [_event(event) for event in events], "count": len(events), "notices": notices}


def _event(event: Event) -> dict[str, Any]:
    def formatted(when: datetime) -> str:
        return f"{when:%A, %B %d, %Y}" + ("" if event.all_day else f" at {when:%I:%M %p}")

    return {
        "event_id": event.id,
        "title": event.title,
        "start_time": event.start.isoformat(),
        "end_time": event.end.isoformat(),
        "start_formatted": formatted(event.start),
        "end_formatted": formatted(event.end),
        "attendees": event.attendees,
        "description": event.description,
        "location": event.location,
        "is_all_day": event.all_day,
        "source_account": event.calendar,
    }


# People


@router.get("/people/search")
def search_people(q: str, store: TheStore) -> dict[str, Any]:
    """The people with `q` in a name, an alias or an email."""
    people = [_person(person) for person in store.people(q)]
    return {"people": people, "count": len(people), "query": q}


def _person(person: Person) -> dict[str, Any]:
    days = (now() - person.last_seen).days if person.last_seen else _NEVER_MET
    often = min(1, (person.meeting_count + person.mention_count) / _CLOSE_CONTACTS)
    lately = max(0, 1 - days / _FADE_DAYS)
    held = {"contacts": person.cards, "calendar": person.meeting_count, "vault": person.mention_count}
    return {
        "canonical_name": person.name,
        "display_name": person.name,
        "entity_id": next(iter(person.cards), None),
        "email": next(iter(person.emails), None),
        "aliases": person.aliases,
        "company": person.company,
        "position": person.position,
        "birthday": person.birthday,
        "linkedin_url": next((url for url in person.urls if "linkedin.com/" in url.lower()), None),
        "category": "unknown",
        "sources": [name for name, has in held.items() if has],
        "meeting_count": person.meeting_count,
        "email_count": 0,
        "mention_count": person.mention_count,
        "last_seen": to_json(person.last_seen),
        "days_since_contact": days,
        "active_channels": ["calendar"] if days <= 7 else [],
        "relationship_strength": round(50 * often + 50 * lately, 1),
    }


@router.post("/briefing")
def briefing(body: Subject, store: TheStore) -> dict[str, Any]:
    """Who somebody is, with meetings, notes and open tasks. An email tells namesakes apart."""
    try:
        found = store.brief(body.email or body.person_name)
    except NotFound as error:
        if body.email:
            return briefing(Subject(person_name=body.person_name), store)
        return {"status": "not_found", "person_name": body.person_name, "message": str(error)}
    person = _person(found.person)
    shared = "email company position linkedin_url meeting_count email_count mention_count entity_id aliases"
    has_history = found.has_history
    sources = [*found.person.sources, *(one.source or one.id for one in found.notes + found.tasks)]
    return {
        "status": "success" if has_history else "limited",
        "person_name": found.person.name,
        "briefing": "\n".join(wording.briefing(found, _markdown_item)),
        "message": None if has_history else "No meeting or note names this person.",
        "metadata": {name: person[name] for name in (*shared.split(), "relationship_strength")}
        | {"last_interaction": person["last_seen"], "tags": found.person.tags, "facts_count": 0},
        "sources": list(dict.fromkeys(sources)),
        "action_items_count": len(found.tasks),
        "notes_count": len(found.notes),
    }


def _markdown_item(item: wording.Item) -> str:
    source = f" ({os.path.basename(item.source)})" if item.source else ""
    return f"- {' '.join(item.text.split())}{source}"


@router.get("/briefing/{person_name:path}")
def briefing_by_name(person_name: NotBlank, store: TheStore, email: str | None = None) -> dict[str, Any]:
    """Who somebody is, with meetings, notes and open tasks."""
    return briefing(Subject(person_name=person_name, email=email), store)


# Conversations


@router.get("/conversations")
def list_conversations(store: TheStore) -> dict[str, Any]:
    """The 50 that were last active."""
    return {"conversations": [_conversation(chat) for chat in chats.recent(store.storage)]}


@router.post("/conversations", status_code=201)
def create_conversation(store: TheStore, body: NewConversation | None = None) -> dict[str, Any]:
    """Without a title, the first question gives one."""
    return _conversation(chats.create(store.storage, body.title if body else None))


@router.get("/conversations/{id:path}")
def get_conversation(id: str, store: TheStore) -> dict[str, Any]:
    chat = chats.get(store.storage, id)
    return _conversation(chat) | {"messages": [_message(message) for message in chat.messages]}


@router.delete("/conversations/{id:path}", status_code=204)
def delete_conversation(id: str, store: TheStore) -> None:
    chats.delete(store.storage, id)


@router.post("/conversations/{id:path}/ask", response_class=StreamingResponse)
def ask_in_conversation(id: str, body: Question, store: TheStore) -> StreamingResponse:
    """Stream the answer as server-sent events."""
    chat, started = chats.get(store.storage, id), time.monotonic()
    steps = store.ask_in_steps(body.question, conversation=id)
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
    routing: dict[str, Any], steps: Iterator[asking.Step], store: TheStore, chat: chats.Chat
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
                    if (title := chats.get(store.storage, chat.id).title) != chat.title:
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
    return _file(source) | {
        name: source[name] for name in ("id", "collection", "kind", "title", "source", "lines")
    }
