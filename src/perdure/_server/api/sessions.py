"""What was done when."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._core.conversations.timeline import Session
from perdure._server.api.routing import Input, StoreDep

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
