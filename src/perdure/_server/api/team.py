"""The members of a team's store, and their roles."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.serialization import to_json
from perdure._core.team import Role
from perdure._server.api.routing import Input, StoreDep, Target

router = APIRouter(prefix="/api/team", tags=["Team"])
share_router = APIRouter(prefix="/api/share", tags=["Team"])


class Share(Target):
    stop: bool = Field(False, description="Take your own record back from the team instead.")


@share_router.post("")
def share(body: Share, store: StoreDep) -> dict[str, Any]:
    """Give a private record to the team, and list it in `records`. It needs `X-Perdure-Origin: person`."""
    return {"records": to_json(store.share_records(body.id, stop=body.stop, collection=body.collection))}


class Grant(Input):
    login: str = Field(description="A login of the PostgreSQL server.")
    role: Role
    machine: str | None = Field(None, description="Hand this machine's roots and older records to the login.")


@router.get("/members")
def list_members(store: StoreDep) -> dict[str, Any]:
    """The `members`, each with its `login` and `role`."""
    return {"members": to_json(store.members())}


@router.post("/members")
def grant(body: Grant, store: StoreDep) -> dict[str, Any]:
    """Give a login a role, and list the `members`. It needs an admin, and `X-Perdure-Origin: person`."""
    return {"members": to_json(store.grant(body.login, body.role, machine=body.machine))}


@router.delete("/members")
def revoke(login: Annotated[str, Query()], store: StoreDep) -> dict[str, Any]:
    """Take a login's role away, and list the `members`. It needs an admin, and `X-Perdure-Origin: person`."""
    return {"members": to_json(store.revoke(login))}
