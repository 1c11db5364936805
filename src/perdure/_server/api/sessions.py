"""What was done when, what hooks have handed to agents, and what was forgotten."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.serialization import to_json
from perdure._core import forgotten, muting
from perdure._core.conversations.timeline import Session
from perdure._server.api.routing import Caller, Input, Limit, Offset, StoreDep, Target
from perdure._store import Store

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


class PageQuery(Input):
    limit: Limit = 100
    offset: Offset = 0


def _answer(store: Store, page: object) -> dict[str, Any]:
    """`role` is the login's in a team's store. `notices` say if the team's records are missing."""
    return {**to_json(page), "role": store.browser.read_role(), "notices": store.browser.describe_missing()}


class TimelineQuery(PageQuery):
    project: str | None = Field(None, description="A name, or the absolute path of a folder.")


@router.get("/timeline")
def timeline(query: Annotated[TimelineQuery, Query()], store: StoreDep) -> dict[str, Any]:
    """A page of `outcomes`: each `session` with its `conclusion` and `commits`. `projects` has counts."""
    return _answer(store, store.activity.build_timeline(query.project, query.limit, query.offset))


class RecalledQuery(PageQuery):
    session: str | None = Field(None, description="Only this session. The start of its id will do.")


@router.get("/recalled")
def list_recalled(store: StoreDep, query: Annotated[RecalledQuery, Query()]) -> dict[str, Any]:
    """What hooks on this machine have handed to agents in the last 30 days, newest first."""
    recalls = store.recalled(query.session)
    return {"recalls": to_json(recalls[query.offset : query.offset + query.limit]), "total": len(recalls)}


@router.get("/recalled/quotations")
def quote_recalled(store: StoreDep, query: Annotated[RecalledQuery, Query()]) -> dict[str, Any]:
    """The same `recalls`, each with the `quotations` behind its ids."""
    return _answer(store, store.activity.list_recalls(query.session, query.limit, query.offset))


class NewMute(Target):
    reason: muting.Reason
    lines: tuple[int, int] | None = Field(
        None, description="The first and the last. Default: the whole text."
    )
    digest: str | None = Field(
        None, description="A quotation's. If the lines have changed, the answer is 409."
    )


@router.post("/mutes")
def mute(body: NewMute, store: StoreDep, caller: Caller) -> dict[str, str]:
    """Mark a memory or a passage as wrong or stale, as a person. Hooks and agents' searches then skip it."""
    return {"key": store.mute(**body.model_dump(), origin=caller)}


@router.get("/mutes")
def list_muted(store: StoreDep, query: Annotated[PageQuery, Query()]) -> dict[str, Any]:
    """The `quotations` that are marked as wrong or stale, and their `total`."""
    muted = store.activity.list_muted()
    return _answer(
        store, {"quotations": muted[query.offset : query.offset + query.limit], "total": len(muted)}
    )


@router.delete("/mutes/{key}", status_code=204)
def unmute(key: str, store: StoreDep, caller: Caller) -> None:
    """Take a mark back."""
    store.unmute(key, origin=caller)


class ForgottenQuery(PageQuery):
    group: forgotten.Group | None = Field(None, description="Only these. Folders count as files.")


@router.get("/forgotten")
def list_forgotten(
    store: StoreDep, query: Annotated[ForgottenQuery, Query()], caller: Caller
) -> dict[str, Any]:
    """What was `forgotten`, for a person. POST /api/records/undo brings back one that has no `obstacle`."""
    return _answer(store, store.activity.list_forgotten(query.group, query.limit, query.offset, caller))
