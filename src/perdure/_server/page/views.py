"""Routes that only the web page uses, and the formatting of their hits. They are not a public API."""

import dataclasses
import functools
import re
from itertools import pairwise
from typing import Annotated, Any

from fastapi import APIRouter, Query

from perdure._base.errors import NotFound
from perdure._base.records import Hit, Kind, Record, date_of
from perdure._base.serialization import record_to_json, to_json
from perdure._core import browse, lookup
from perdure._search.excerpt import Line, Marker, Span, make_excerpt, make_marker
from perdure._search.search import Mode, check_request
from perdure._server.api import admin
from perdure._server.api.memories import memory_to_json, page_to_json
from perdure._server.api.routing import ServiceDep, StoreDep

router = APIRouter(prefix="/page")

Limit = Annotated[int, Query(ge=1, le=10_000)]

# Look for matches this far around the hit. The page then highlights those words everywhere.
_MARKED_LINES, _MARKED_CHARACTERS, _MARKED_WORDS = 60, 20_000, 100
_FOUND_MEMORIES = 100
_MAX_EVENTS = 1000
_ACTIVITY_DAYS = 30


@router.get("/search")
def search(
    store: StoreDep,
    q: str = "",
    mode: Mode = "hybrid",
    kind: Kind | None = None,
    tag: str | None = None,
    since: str | None = None,
    collection: str | None = None,
    limit: Limit = 20,
) -> dict[str, Any]:
    """Hits with their matches marked. The query may end in half a word; an empty one lists the newest."""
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
    mark = functools.cache(make_marker(q, regex=mode == "regex"))
    return {
        "query": q,
        "hits": [format_hit(hit, mark, is_verbatim=mode == "regex") for hit in hits],
        "notices": notices,
        "pending": pending,
        "is_empty": not hits and not store.count(),
    }


@router.get("/record")
def record(
    store: StoreDep, id: str, collection: str | None = None, q: str = "", mode: Mode = "hybrid", line: int = 1
) -> dict[str, Any]:
    """A record, and the query's words as they are spelled in it."""
    check_request(q, 1, mode)
    if (found := store.get(id, collection)) is None:
        raise NotFound("This record is no longer in the store. It was forgotten, or its file was removed.")
    found.vector, mark = None, make_marker(q, regex=mode == "regex")
    lines = (found.text or "").split("\n", max(line, 1) + _MARKED_LINES)[max(line - 1, 0) :] if q else []
    near = "\n".join(lines)[:_MARKED_CHARACTERS].split("\n")
    spelled = list(dict.fromkeys(text[start:end] for text in near for start, end in mark(text)))
    return {
        "record": record_to_json(found),
        "date": date_of(found).isoformat(),
        "memory": memory_to_json(store.browser.describe_memory(found)) if found.kind == "memory" else None,
        "words": sorted(spelled[:_MARKED_WORDS], key=len, reverse=True),
    }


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
    if not q.strip():
        return page_to_json(store.browser.list_memories(selection, limit, group=group))
    q = store.browser.complete_query(q, selection)
    hits = store.search(q, _FOUND_MEMORIES, "keyword", collection, kind="memory", superseded=True)
    return page_to_json(store.browser.list_found_memories(hits, limit, group=group))


@router.get("/agenda")
def events(store: StoreDep, since: str, until: str, q: str = "") -> dict[str, Any]:
    check_request(q, 1, "keyword")
    q = store.browser.complete_query(q, store.build_filter(None, kind="event"))
    found = store.agenda(since, until, query=q, limit=_MAX_EVENTS)
    has_calendar = bool(found.events or store.count(kind="event"))
    return {"events": to_json(found.events), "notices": found.notices, "has_calendar": has_calendar}


@router.get("/health")
def health(service: ServiceDep) -> dict[str, Any]:
    """The status, and the LLM's name. Not its address, which may hold a password."""
    config = service.store.config
    return admin.status(service) | {"llm": config.llm_url and (config.llm_model or "a language model")}


@router.get("/activity")
def activity(store: StoreDep) -> dict[str, Any]:
    days = store.browser.count_activity(_ACTIVITY_DAYS)
    return {"days": [{"day": day.isoformat(), **counts} for day, counts in days.items()]}


_EXCERPT_LINES, _EXCERPT_CHARACTERS = 3, 300
_EXCERPT_INDENT = 16
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\r?\n[\w-]+ ?[:=].*?\n\1\r?\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6} .*", re.MULTILINE)
_MARKUP = re.compile(
    r"^[ \t]{0,40}(?:```.*|[-|: ]{3,200}$|> |(?:[-*+]|\d{1,9}\.) (?:\[.\] )?)|\*\*|`|\[\[|\]\]|^\| | \|$"
    r"|!?\[([^\[\]\n]{0,200})\]\([^\s)]{0,500}\)|(?<![\w*])\*(\w[^*\n]{0,200})\*",
    re.MULTILINE,
)


def format_hit(hit: Hit, mark: Marker, *, is_verbatim: bool) -> dict[str, Any]:
    title = hit.title or ""
    if hit.kind == "code" or is_verbatim:
        lines = make_excerpt(hit, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        lines = _restore_indent(lines, hit)
    else:
        plain = dataclasses.replace(hit, text=_strip_markup(hit.text or "", title))
        lines = make_excerpt(plain, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        if len(lines) == 1:
            lines = make_excerpt(plain, mark, lines=1, width=_EXCERPT_CHARACTERS)
    heading = "" if hit.kind == "session" else hit.heading.removeprefix(title).removeprefix(" > ")
    dated = Record(kind=hit.kind, metadata=hit.metadata, created=hit.updated, updated=hit.updated)
    return {
        **{name: getattr(hit, name) for name in ("id", "collection", "kind", "source", "lines")},
        "title": _split_at_matches(title, mark(title)),
        "heading": heading.replace(" > ", " › "),
        "date": date_of(dated).isoformat(),
        "excerpt": [
            {"number": line.number, "pieces": _split_at_matches(line.text, line.marks)} for line in lines
        ],
        "has_words": any(line.marks for line in lines) or bool(mark(title) or mark(hit.heading)),
    }


def _restore_indent(lines: list[Line], hit: Hit) -> list[Line]:
    """Restore the indentation that an excerpt strips, minus what all the lines share."""
    written = dict(enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1))
    texts = [written[line.number].expandtabs(4) for line in lines]
    depths = [len(text) - len(text.lstrip()) for text in texts]
    shifts = [min(depth - min(depths), _EXCERPT_INDENT) for depth in depths]
    return [
        Line(line.number, " " * shift + line.text, [(a + shift, b + shift) for a, b in line.marks])
        for line, shift in zip(lines, shifts, strict=True)
    ]


def _strip_markup(text: str, title: str) -> str:
    """Prose without its Markdown, and without the title and headings that a hit shows anyway."""
    body = _HEADING.sub("", _FRONT_MATTER.sub("", text)).removeprefix(f"{title}\n")
    return _MARKUP.sub(lambda match: match[1] or match[2] or "", body if body.strip() else text).replace(
        " | ", " · "
    )


def _split_at_matches(text: str, marks: list[Span]) -> list[str]:
    """Split the text at both ends of each match. Offsets fail, since JavaScript counts an emoji as two."""
    cuts = [0, *(end for span in marks for end in span), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]
