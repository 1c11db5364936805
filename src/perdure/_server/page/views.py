"""What the web page shows that the API has no route for. These shapes are the page's alone."""

import functools
from typing import Annotated, Any

from fastapi import APIRouter, Query

from perdure._base.errors import NotFound
from perdure._base.records import Hit, Kind, date_of
from perdure._base.serialization import record_to_json, to_json
from perdure._core import browse, lookup
from perdure._search.excerpt import marker
from perdure._search.search import Mode, check_request
from perdure._server.api import admin
from perdure._server.api.memories import page_of, shape_of
from perdure._server.api.routing import TheService, TheStore
from perdure._server.page.excerpts import listed

router = APIRouter(prefix="/page")

Limit = Annotated[int, Query(ge=1, le=10_000)]

# Matches are looked for this far around the hit. The page then marks those words wherever they stand.
_MARKED_LINES, _MARKED_CHARACTERS, _MARKED_WORDS = 60, 20_000, 100
_FOUND_MEMORIES = 100
_MOST_EVENTS = 1000
_ACTIVITY_DAYS = 30


@router.get("/search")
def search(
    store: TheStore,
    q: str = "",
    mode: Mode = "hybrid",
    kind: Kind | None = None,
    tag: str | None = None,
    since: str | None = None,
    collection: str | None = None,
    limit: Limit = 20,
) -> dict[str, Any]:
    """Hits with their matches marked. The query may end in half a word; without one, the newest come."""
    check_request(q, limit, mode)
    filters = lookup.Filters(kind=kind, tags=[tag] if tag else None, since=since)
    selection = store.build_filter(collection, **filters)
    hits: list[Hit]
    if q.strip():
        q = q if mode == "regex" else store.browser.complete_query(q, selection)
        hits = found = store.search(q, limit, mode, collection, **filters)
        notices, pending = found.notices, found.pending if mode in ("hybrid", "semantic") else 0
    else:
        hits, notices, pending = store.browser.list_latest(selection, limit), [], 0
    mark = functools.cache(marker(q, regex=mode == "regex"))
    return {
        "query": q,
        "hits": [listed(hit, mark, is_verbatim=mode == "regex") for hit in hits],
        "notices": notices,
        "pending": pending,
        "is_empty": not hits and not store.count(),
    }


@router.get("/record")
def record(
    store: TheStore, id: str, collection: str | None = None, q: str = "", mode: Mode = "hybrid", line: int = 1
) -> dict[str, Any]:
    """A record, with the query's words as it spells them."""
    check_request(q, 1, mode)
    if (found := store.get(id, collection)) is None:
        raise NotFound("This record is no longer in the store. It was forgotten, or its file was removed.")
    found.vector, mark = None, marker(q, regex=mode == "regex")
    lines = (found.text or "").split("\n", max(line, 1) + _MARKED_LINES)[max(line - 1, 0) :] if q else []
    near = "\n".join(lines)[:_MARKED_CHARACTERS].split("\n")
    spelt = list(dict.fromkeys(text[start:end] for text in near for start, end in mark(text)))
    return {
        "record": record_to_json(found),
        "date": date_of(found).isoformat(),
        "memory": shape_of(store.browser.describe_memory(found)) if found.kind == "memory" else None,
        "words": sorted(spelt[:_MARKED_WORDS], key=len, reverse=True),
    }


@router.get("/memories")
def memories(
    store: TheStore,
    q: str = "",
    shelf: browse.MemoryGroup | None = None,
    collection: str | None = None,
    limit: Limit = 50,
) -> dict[str, Any]:
    """The newest memories, or those with the query's words, the superseded ones among them."""
    check_request(q, limit, "keyword")
    selection = store.build_filter(collection, kind="memory")
    if not q.strip():
        return page_of(store.browser.list_memories(selection, limit, shelf=shelf))
    q = store.browser.complete_query(q, selection)
    hits = store.search(q, _FOUND_MEMORIES, "keyword", collection, kind="memory", superseded=True)
    return page_of(store.browser.list_found_memories(hits, limit, shelf=shelf))


@router.get("/agenda")
def events(store: TheStore, since: str, until: str, q: str = "") -> dict[str, Any]:
    check_request(q, 1, "keyword")
    q = store.browser.complete_query(q, store.build_filter(None, kind="event"))
    found = store.agenda(since, until, query=q, limit=_MOST_EVENTS)
    has_calendar = bool(found.events or store.count(kind="event"))
    return {"events": to_json(found.events), "notices": found.notices, "has_calendar": has_calendar}


@router.get("/health")
def health(service: TheService) -> dict[str, Any]:
    """The status, and the LLM's name. Not its address, which may hold a password."""
    config = service.store.config
    return admin.status(service) | {"llm": config.llm_url and (config.llm_model or "a language model")}


@router.get("/activity")
def activity(store: TheStore) -> dict[str, Any]:
    days = store.browser.count_activity(_ACTIVITY_DAYS)
    return {"days": [{"day": day.isoformat(), **counts} for day, counts in days.items()]}
