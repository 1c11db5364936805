"""The routes that exist only for LifeOS's clients, in the formats of its commit 90a0358."""

import os
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from perdure._base.errors import Error, InvalidInput, NotFound
from perdure._base.serialization import to_json
from perdure._base.times import now
from perdure._ext.personal.results import Person
from perdure._ext.personal.series import Event
from perdure._server import formatting
from perdure._server.api.admin import run_scan
from perdure._server.api.routing import NotBlank, ServiceDep, StoreDep
from perdure._server.background.workers import ScanRequest

router = APIRouter(prefix="/api", tags=["For LifeOS's clients"])

Days = Annotated[int, Query(ge=1, le=365)]
Account = Annotated[str, Query(description="A calendar's name. The default means all calendars.")]

_EVERY_ACCOUNT = "personal"
_MAX_FOUND = 1000
_NEVER_MET = 999
# Relationship strength peaks at this many meetings and mentions, and decays over a year.
_CLOSE_CONTACTS, _FADE_DAYS = 20, 365


class Subject(BaseModel):
    person_name: NotBlank = Field(description="A name or nickname.")
    email: str | None = Field(None, description="Distinguishes people with the same name.")


# Calendars


@router.get("/calendar/upcoming")
def upcoming(
    store: StoreDep,
    days: Annotated[int, Query(ge=1, le=30)] = 7,
    account: Account = _EVERY_ACCOUNT,
    max_results: Annotated[int, Query(ge=1, le=100)] = 50,
) -> dict[str, Any]:
    """The events of the coming days, with those that began today and are not over."""
    moment, name = now(), _resolve_calendar(account)
    begun = store.agenda("today", moment, calendar=name)
    coming = store.agenda(moment, moment + timedelta(days), calendar=name, limit=max_results)
    events = [event for event in begun.events if event.end > moment] + coming.events
    return _events_to_json(events[:max_results], coming.notices) | {"account": account}


@router.get("/calendar/search")
def search_calendar(
    store: StoreDep,
    q: str | None = None,
    attendee: str | None = None,
    account: Account = _EVERY_ACCOUNT,
    days_back: Days = 30,
    days_forward: Days = 30,
) -> dict[str, Any]:
    """The events that have all the words of `q`, and the attendee. 1,000 at most."""
    words, guest = (q or "").strip(), (attendee or "").strip()
    if not words and not guest:
        raise InvalidInput("There is nothing to look for. Give q, attendee or both.")
    span = now() - timedelta(days_back), now() + timedelta(days_forward)
    found = store.agenda(
        *span, query=words, attendee=guest, calendar=_resolve_calendar(account), limit=_MAX_FOUND
    )
    return _events_to_json(found.events, found.notices) | {"query": q, "attendee": attendee}


def _resolve_calendar(account: str) -> str:
    return "" if account.casefold() == _EVERY_ACCOUNT else account


def _events_to_json(events: list[Event], notices: list[str]) -> dict[str, Any]:
    return {"events": [_event_to_json(event) for event in events], "count": len(events), "notices": notices}


def _event_to_json(event: Event) -> dict[str, Any]:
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
def search_people(q: str, store: StoreDep) -> dict[str, Any]:
    """The people with `q` in a name, an alias or an email.

    `email_count` is always 0 and `category` is `unknown`. `relationship_strength` is up to 50 for 20 meetings
    and mentions, plus up to 50 that fade over a year from the last meeting.
    """
    people = [_person_to_json(person) for person in store.people(q)]
    return {"people": people, "count": len(people), "query": q}


def _person_to_json(person: Person) -> dict[str, Any]:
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
def briefing(body: Subject, store: StoreDep) -> dict[str, Any]:
    """Who somebody is, with meetings, notes and open tasks. A name that fits several people gets 400."""
    try:
        found = store.brief(body.email or body.person_name)
    except NotFound as error:
        if body.email:
            return briefing(Subject(person_name=body.person_name, email=None), store)
        return {"status": "not_found", "person_name": body.person_name, "message": str(error)}
    person = _person_to_json(found.person)
    shared = "email company position linkedin_url meeting_count email_count mention_count entity_id aliases"
    has_history = found.has_history
    sources = [*found.person.sources, *(one.source or one.id for one in found.notes + found.tasks)]
    return {
        "status": "success" if has_history else "limited",
        "person_name": found.person.name,
        "briefing": "\n".join(formatting.format_briefing(found, _format_item)),
        "message": None if has_history else "No meeting or note names this person.",
        "metadata": {name: person[name] for name in (*shared.split(), "relationship_strength")}
        | {"last_interaction": person["last_seen"], "tags": found.person.tags, "facts_count": 0},
        "sources": list(dict.fromkeys(sources)),
        "action_items_count": len(found.tasks),
        "notes_count": len(found.notes),
    }


def _format_item(item: formatting.Item) -> str:
    source = f" ({os.path.basename(item.source)})" if item.source else ""
    return f"- {' '.join(item.text.split())}{source}"


@router.get("/briefing/{person_name:path}")
def briefing_by_name(person_name: NotBlank, store: StoreDep, email: str | None = None) -> dict[str, Any]:
    """The same briefing, by a name in the path."""
    return briefing(Subject(person_name=person_name, email=email), store)


# The index


@router.get("/admin/status")
def admin_status(service: ServiceDep) -> dict[str, Any]:
    """Whether it is indexing. `document_count` counts files, and `vault_path` is the first root."""
    roots, indexing = service.store.roots(), service.scans.describe_progress()
    return {
        "status": "reindexing" if indexing else "ready",
        "document_count": sum(root.files for root in roots),
        "vault_path": roots[0].path if roots else "",
        "message": indexing,
    }


@router.post("/admin/reindex")
def reindex(service: ServiceDep) -> dict[str, Any]:
    """Scan every root in the background."""
    indexing = service.scans.describe_progress()
    service.scans.add(ScanRequest())  # A running scan may already have missed a change.
    return {
        "status": "already_running" if indexing else "started",
        "message": indexing or "Indexing every root.",
    }


@router.post("/admin/reindex/sync")
async def reindex_and_wait(service: ServiceDep) -> dict[str, Any]:
    """Scan every root, and answer when that is done."""
    try:
        report = await run_scan(service, ScanRequest(asked=True))
    except Error as error:
        return {"status": "error", "message": str(error)}
    files = report.added + report.updated + report.unchanged
    return {"status": "success", "message": f"The index holds {files:,} files.", "files_indexed": files}
