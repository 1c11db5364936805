"""What the API's routes share: their store, who is asking, the filters, and how errors are answered."""

import json
from typing import Annotated, Any, Literal, cast

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from perdure._base import errors
from perdure._base.records import Kind, Origin
from perdure._core.lookup import Filters
from perdure._server.api.page_messages import reword
from perdure._server.service import Service
from perdure._store import Store

_STATUSES = {
    errors.Conflict: 409,
    errors.InvalidInput: 400,
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    errors.Error: 503,  # The store is busy, full or damaged, or the model is missing.
}
_MAX_DETAILS = 20


class Input(BaseModel):
    """A request's body or query. An unknown field is refused: a misspelt filter would widen a search."""

    model_config = ConfigDict(extra="forbid")


Limit = Annotated[int, Field(ge=1, le=1000, description="How many at most.")]
Offset = Annotated[int, Field(ge=0, le=2**31, description="How many to skip.")]
InCollection = Annotated[str | None, Field(description="Needed only if the id is in several collections.")]


class Target(Input):
    id: str = Field(description="The record's id.")
    collection: InCollection = None


class FilterInput(Input):
    collection: str | None = Field(None, description="Only this collection.")
    kind: list[Kind] | Kind = Field([], description="Any of these.")
    tags: list[str] = Field([], description="All of these.")
    since: str | None = Field(None, description="Inclusive, like 2026-03-14, yesterday or 7d.")
    until: str | None = Field(None, description="Exclusive.")
    paths: list[str] = Field([], description="The source is one of these paths, or is below one.")
    project: str | None = Field(None, description="This project's records and the global ones.")
    where: dict[str, Any] | None = Field(None, description="A metadata filter, in Chroma's syntax.")

    def to_filters(self) -> Filters:
        return cast(Filters, self.model_dump(include=set(Filters.__annotations__)))


class Failure(BaseModel):
    error: str
    detail: str | list[dict[str, Any]]


async def _get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _get_store(request: Request) -> Store:
    """A request is an agent's unless it says otherwise, so its replies have secrets masked."""
    store = (await _get_service(request)).store
    return store if request.headers.get("x-perdure-origin") == "person" else store.for_agent(None)


async def _get_origin(
    x_perdure_origin: Annotated[
        Literal["person", "agent"], Header(description="Only a `person` may change a golden rule.")
    ] = "agent",
) -> Origin:
    """Agents hold the token too, so a request is an agent's unless it says otherwise."""
    return x_perdure_origin


ServiceDep = Annotated[Service, Depends(_get_service)]
StoreDep = Annotated[Store, Depends(_get_store)]
Caller = Annotated[Origin, Depends(_get_origin)]
NotBlank = Annotated[str, StringConstraints(pattern=r"\S")]


def add_error_handlers(app: FastAPI) -> None:
    """As LifeOS does: 400 with a list in `detail` for a malformed request, else a sentence in `detail`."""

    @app.exception_handler(errors.Error)
    def refused(request: Request, error: errors.Error) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        is_for_page = status < 500 and request.headers.get("x-perdure-client") == "page"
        message = reword(request.app.state.service.store, str(error)) if is_for_page else str(error)
        return _build_error(status, type(error).__name__, message)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        faults = error.errors()[:_MAX_DETAILS]
        detail = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in faults]
        return _build_error(400, "Validation error", detail)


def _build_error(status: int, name: str, detail: object) -> Response:
    """In ASCII, because a message may quote half of a surrogate pair."""
    return Response(json.dumps({"error": name, "detail": detail}), status, media_type="application/json")
