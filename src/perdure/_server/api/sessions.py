"""What was done when, and what hooks have handed to agents."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.serialization import to_json
from perdure._core.conversations.timeline import Session
from perdure._server.api.routing import Input, Limit, Offset, StoreDep

router = APIRouter(prefix="/api", tags=["Sessions"])


class SessionsInput(Input):
    project: str | None = Field(None, description="A name, or the absolute path of a folder.")
    since: str | None = Field(None, description="From this date on, like 2026-03-14, yesterday or 7d.")
    until: str | None = Field(None, description="Before this date.")


@dataclass(frozen=True, slots=True)
class Sessions:
    sessions: list[Session]


@router.get("/sessions")
def sessions(query: Annotated[SessionsInput, Query()], store: StoreDep) -> Sessions:
    """The captured sessions, newest first, each with the command that resumes it."""
    return Sessions(store.sessions(project=query.project, since=query.since, until=query.until))


class RecalledQuery(Input):
    session: str | None = Field(None, description="Only this session. The start of its id will do.")
    limit: Limit = 100
    offset: Offset = 0


@router.get("/recalled")
def list_recalled(store: StoreDep, query: Annotated[RecalledQuery, Query()]) -> dict[str, Any]:
    """What hooks on this machine have handed to agents in the last 30 days, newest first."""
    recalls = store.recalled(query.session)
    return {"recalls": to_json(recalls[query.offset : query.offset + query.limit]), "total": len(recalls)}
