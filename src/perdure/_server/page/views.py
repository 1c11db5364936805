"""Routes that only the web page uses. They are not a public API."""

import functools
import hashlib
import os
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query

from perdure._base.errors import NotFound
from perdure._base.filters import Filter
from perdure._base.git import find_worktree
from perdure._base.records import Hit, Hits, Kind, date_of
from perdure._base.serialization import record_to_json
from perdure._base.times import now, to_local
from perdure._core import browse
from perdure._search.excerpt import make_marker
from perdure._search.search import Mode, check_request
from perdure._server.api import admin
from perdure._server.api.memories import memory_to_json, page_to_json
from perdure._server.api.page_messages import reword
from perdure._server.api.routing import ServiceDep, StoreDep
from perdure._server.page.hits import choose_layout, format_hit
from perdure._server.page.typed import Found, search_as_typed
from perdure._store import Store

router = APIRouter(prefix="/page")

Limit = Annotated[int, Query(ge=1, le=10_000)]

# Look for matches this far around the hit. The page then highlights those words everywhere.
_MARKED_CHARACTERS, _MARKED_WORDS = 20_000, 100
_ACTIVITY_DAYS = 30
_MOST_HITS = 1000
# A team's machines disagree a little about the time.
_CLOCK_SLACK = timedelta(minutes=1)


@router.get("/search")
def search(
    store: StoreDep,
    q: str = "",
    mode: Mode = "hybrid",
    kind: Kind | None = None,
    tag: str | None = None,
    project: str | None = None,
    since: str | None = None,
    collection: str | None = None,
    limit: Annotated[int, Query(ge=1, le=_MOST_HITS)] = 20,
) -> dict[str, Any]:
    """Hits with their matches marked. The query may end in half a word; an empty one lists the newest."""
    check_request(q, limit, mode)
    until = now() + _CLOCK_SLACK if since else None
    selection = store.build_filter(
        collection, kind=kind, tags=[tag] if tag else None, project=project, since=since, until=until
    )
    selection = selection._replace(projects=tuple(filter(None, selection.projects)))
    found, starts = _find_in_period(store, q, selection, limit + 1, mode)
    is_team = store.machine is not None
    marks = {one: functools.cache(make_marker(one, regex=mode == "regex")) for one in (q, found.completed)}

    def describe(hit: Hit) -> dict[str, Any]:
        query = found.completed if any(hit is one for one in found.with_longer_word) else q
        shown = format_hit(hit, marks[query], is_verbatim=mode == "regex") | {"query": query}
        if start := starts.get((hit.collection, hit.id)):
            shown["date"] = shown["start"] = start.isoformat()
        return shown | _describe_trust(store, hit) | {"may_share": is_team and store.browser.may_share(hit)}

    return {
        "completed": found.completed,
        "hits": [describe(hit) for hit in found.hits[:limit]],
        "has_more": len(found.hits) > limit,
        "notices": [reword(store, text) for text in found.hits.notices],
        "pending": found.hits.pending if mode in ("hybrid", "semantic") else 0,
        "is_empty": not found.hits and not store.count(),
        "is_team": is_team,
    }


def _find_in_period(
    store: Store, query: str, selection: Filter, limit: int, mode: Mode
) -> tuple[Found, dict[tuple[str, str], datetime]]:
    """A filter lets every series of events through that spans its period. Keep those that took place in it.

    Also return when each of them last did.
    """
    count = limit
    while True:
        if query.strip():
            found = search_as_typed(store, query, selection, count, mode)
        else:
            found = Found(Hits(store.browser.list_latest(selection, count)))
            found.hits.notices = store.browser.describe_missing()
        if not selection.since or not any(map(_is_series, found.hits)):
            return found, {}
        events = store.agenda(selection.since, selection.until).events
        starts = {(one.collection, one.id): one.start for one in events if one.recurring}
        is_all = len(found.hits) < count or count >= _MOST_HITS
        found.hits[:] = [
            one for one in found.hits if not _is_series(one) or (one.collection, one.id) in starts
        ]
        if is_all or len(found.hits) >= limit:
            return found, starts
        count *= 4


def _is_series(hit: Hit) -> bool:
    return hit.kind == "event" and "last_seconds" in hit.metadata


def _describe_trust(store: Store, hit: Hit) -> dict[str, Any]:
    """What speaks for or against a hit. Other memories are given by their text."""
    memory = store.get(hit.id, hit.collection) if hit.kind == "memory" else None
    links = store.browser.describe_memory(memory).links if memory else []
    newer = hit.memory.outdated_by if hit.memory else []
    opposed = {link.id: link.text for link in links if link.type == "contradicts" and link.text is not None}
    return {
        "golden": bool(memory and memory.golden),
        "contradicts": [{"text": text, "is_newer": id in newer} for id, text in opposed.items()],
        "has_later": hit.later is not None,
    }


@router.get("/filters")
def filters(store: StoreDep) -> dict[str, Any]:
    """What a search can be narrowed to."""
    return {
        "tags": sorted({tag.lower() for tag in store.browser.list_tags()}),
        "projects": [one.name for one in store.projects.list()],
    }


@router.get("/record")
def record(
    store: StoreDep,
    id: str,
    collection: str | None = None,
    q: str = "",
    mode: Mode = "hybrid",
    line: int = 1,
    at: str = "",
    known: str = "",
) -> dict[str, Any]:
    """A record, and the query's words as they are spelled near `line` and the words `at`.

    If its version is `known`, that is the whole answer.
    """
    check_request(q, 1, mode)
    if (found := store.get(id, collection)) is None:
        raise NotFound("This record is no longer in the store. It was forgotten, or its file was removed.")
    found.vector = None
    shown = {
        "record": record_to_json(found),
        "memory": memory_to_json(store.browser.describe_memory(found)) if found.kind == "memory" else None,
        "may_change": store.browser.may_change(found),
        "may_share": store.browser.may_share(found),
    }
    if (version := hashlib.sha256(ascii(shown).encode()).hexdigest()) == known:
        return {"version": version}
    source = found.source or ""
    return shown | {
        "version": version,
        "date": to_local(date_of(found)).isoformat(),
        "layout": choose_layout(found),
        "words": _list_spellings(found.text or "", q, mode, max(line, 1), at) if q else [],
        "has_history": os.path.isabs(source) and os.path.exists(source) and bool(find_worktree(source)),
        "is_team": store.machine is not None,
    }


def _list_spellings(text: str, query: str, mode: Mode, line: int, at: str) -> list[str]:
    mark = make_marker(query, regex=mode == "regex")
    rest = text.split("\n", line - 1)[-1]
    start = max(rest.find(at) - _MARKED_CHARACTERS // 2, 0)
    near = rest[start : start + _MARKED_CHARACTERS].split("\n")
    spelled = list(dict.fromkeys(one[first:end] for one in near for first, end in mark(one)))
    return sorted(spelled[:_MARKED_WORDS], key=len, reverse=True)


@router.get("/memories")
def memories(
    store: StoreDep,
    q: str = "",
    group: browse.MemoryGroup | None = None,
    collection: str | None = None,
    limit: Limit = 50,
) -> dict[str, Any]:
    """The newest memories, or those with the query's words, the superseded ones among them."""
    check_request(q, limit, "keyword")
    selection = store.build_filter(collection, kind="memory")
    notices = store.browser.describe_missing()
    if q.strip():
        hits = search_as_typed(store, q, selection, _MOST_HITS, "keyword", superseded=True).hits
        page = store.browser.list_found_memories(hits, limit, group=group)
        if len(hits) >= _MOST_HITS:
            notices.append(f"Only the best {_MOST_HITS:,} matches were looked at. Type more words.")
    else:
        page = store.browser.list_memories(selection, limit, group=group)
    return page_to_json(page) | {"role": store.browser.read_role(), "notices": notices}


@router.get("/health")
def health(service: ServiceDep) -> dict[str, Any]:
    """The status, and the LLM's name. Not its address, which may hold a password."""
    config = service.store.config
    return admin.status(service) | {"llm": config.llm_url and (config.llm_model or "a language model")}


@router.get("/activity")
def activity(store: StoreDep) -> dict[str, Any]:
    days = store.browser.count_activity(_ACTIVITY_DAYS)
    return {"days": [{"day": day.isoformat(), **counts} for day, counts in days.items()]}
