"""Answers, calendars and people."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.serialization import to_json
from perdure._ext.answers import asking
from perdure._server.api.routing import Input, Limit, Narrowing, NotBlank, TheStore
from perdure._server.api.search import file_of

router = APIRouter(prefix="/api", tags=["Answers, calendars and people"])


class Asking(Narrowing):
    question: NotBlank = Field(description='Dates in it, like "last week", steer the search.')
    include_sources: bool = Field(True, description="Otherwise `sources` is empty.")


class Span(Input):
    since: str | None = Field(None, description="Like 2026-03-14 or tomorrow. The default is today.")
    until: str | None = Field(None, description="Exclusive. The default is a week later.")
    query: str = Field("", description="Only events with all these words.")
    attendee: str = Field("", description="The start of a name or an email, or an @domain.")
    calendar: str = Field("", description="A calendar's name.")
    limit: Limit = 1000


class Looking(Input):
    query: str = Field("", description="Part of a name, an alias or an email.")
    limit: Limit = 50


@router.post("/ask")
def ask(body: Asking, store: TheStore) -> dict[str, Any]:
    """Answer a question from the store.

    `generated` says whether an LLM wrote the `answer`; otherwise it quotes. `sources` has each file once,
    with the numbers by which the answer cites it in `citations`.
    """
    started = time.monotonic()
    steps = store.ask_in_steps(body.question, collection=body.collection, **body.narrowed())
    searched = time.monotonic()
    answer = asking.finished(steps)
    files: dict[str, dict[str, Any]] = {}
    for number, hit in enumerate(answer.sources if body.include_sources else (), 1):
        file: dict[str, Any] = file_of(to_json(hit)) | {"relevance": hit.score, "citations": []}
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
def agenda(span: Annotated[Span, Query()], store: TheStore) -> dict[str, Any]:
    """The `events` in a span of time, one for each occurrence."""
    return dict(to_json(store.agenda(**span.model_dump())))


@router.get("/people")
def people(looking: Annotated[Looking, Query()], store: TheStore) -> dict[str, Any]:
    """The `people` in the address books, calendars and notes."""
    return {"people": to_json(store.people(looking.query, looking.limit))}


@router.get("/brief")
def brief(
    name: Annotated[str, Query(description="A name, nickname or email.")], store: TheStore
) -> dict[str, Any]:
    """A `person`, with `last_meetings`, `next_meetings`, `notes` and `tasks`."""
    return dict(to_json(store.brief(name)))
