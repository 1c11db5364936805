"""What the web page shows that the API has no route for. These shapes are the page's alone."""

import dataclasses
import functools
import re
from itertools import pairwise
from typing import Annotated, Any

from fastapi import APIRouter, Query

from perdure._base import trust
from perdure._base.errors import NotFound
from perdure._base.records import Hit, Kind, Record, date_of
from perdure._base.shapes import record_to_json, to_json
from perdure._search.excerpt import Line, Marker, Span, excerpt, marker
from perdure._search.search import Mode, check_request
from perdure._server.api import upkeep
from perdure._server.api.routing import TheService, TheStore
from perdure._storage.protocol import Address, Reader
from perdure._store import browsing, lookup, recovery
from perdure._store.knowledge import meetings

router = APIRouter(prefix="/page")

Limit = Annotated[int, Query(ge=1, le=10_000)]

_WRITINGS = ("note", "code", "session", "memory")
_EXCERPT_LINES, _EXCERPT_CHARACTERS = 3, 300
_EXCERPT_INDENT = 16
_OPENING_CHARACTERS = 3000
# Matches are looked for this far around the hit. The page then marks those words wherever they stand.
_MARKED_LINES, _MARKED_CHARACTERS, _MARKED_WORDS = 60, 20_000, 100
_FOUND_MEMORIES = 100
_MOST_EVENTS = 1000
_ACTIVITY_DAYS = 30
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\r?\n[\w-]+ ?[:=].*?\n\1\r?\n", re.DOTALL)
_HEADING = re.compile(r"^#{1,6} .*", re.MULTILINE)
_MARKUP = re.compile(
    r"^[ \t]{0,40}(?:```.*|[-|: ]{3,200}$|> |(?:[-*+]|\d{1,9}\.) (?:\[.\] )?)|\*\*|`|\[\[|\]\]|^\| | \|$"
    r"|!?\[([^\[\]\n]{0,200})\]\([^\s)]{0,500}\)|(?<![\w*])\*(\w[^*\n]{0,200})\*",
    re.MULTILINE,
)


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
    hits: list[Hit]
    if q.strip():
        with store.storage.read() as reader:
            q = q if mode == "regex" else browsing.completed(reader, q, lookup.selection(collection, filters))
        hits = found = store.search(q, limit, mode, collection, **filters)
        notices, pending = found.notices, found.pending if mode in ("hybrid", "semantic") else 0
    else:  # Else an address book or next year's meetings would always come first.
        filters["kind"] = kind or (_WRITINGS if not tag and store.count(kind=_WRITINGS) else None)
        with store.storage.read() as reader:
            hits = list(map(_opening, browsing.newest(reader, lookup.selection(collection, filters), limit)))
        notices, pending = [], 0
    mark = functools.cache(marker(q, regex=mode == "regex"))
    return {
        "query": q,
        "hits": [_hit(hit, mark, is_verbatim=mode == "regex") for hit in hits],
        "notices": notices,
        "pending": pending,
        "is_empty": not hits and not store.count(),
    }


def _opening(record: Record) -> Hit:
    shared = {
        name: getattr(record, name) for name in ("id", "collection", "kind", "title", "source", "project")
    }
    text = (record.text or "")[:_OPENING_CHARACTERS]
    return Hit(
        **shared, text=text, score=0, lines=None, tags=[], metadata={}, heading="", updated=date_of(record)
    )


def _hit(hit: Hit, mark: Marker, *, is_verbatim: bool) -> dict[str, Any]:
    title = hit.title or ""
    if hit.kind == "code" or is_verbatim:
        lines = excerpt(hit, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        lines = _indented(lines, hit)
    else:
        plain = dataclasses.replace(hit, text=_plain(hit.text or "", title))
        lines = excerpt(plain, mark, lines=_EXCERPT_LINES, width=_EXCERPT_CHARACTERS // 2)
        if len(lines) == 1:
            lines = excerpt(plain, mark, lines=1, width=_EXCERPT_CHARACTERS)
    heading = "" if hit.kind == "session" else hit.heading.removeprefix(title).removeprefix(" > ")
    dated = Record(kind=hit.kind, metadata=hit.metadata, created=hit.updated, updated=hit.updated)
    return {
        **{name: getattr(hit, name) for name in ("id", "collection", "kind", "source", "lines")},
        "title": _pieces(title, mark(title)),
        "heading": heading.replace(" > ", " › "),
        "date": date_of(dated).isoformat(),
        "excerpt": [{"number": line.number, "pieces": _pieces(line.text, line.marks)} for line in lines],
        "has_words": any(line.marks for line in lines) or bool(mark(title) or mark(hit.heading)),
    }


def _indented(lines: list[Line], hit: Hit) -> list[Line]:
    """With the indentation that an excerpt strips, less what all the lines share."""
    written = dict(enumerate((hit.text or "").split("\n"), hit.lines[0] if hit.lines else 1))
    texts = [written[line.number].expandtabs(4) for line in lines]
    depths = [len(text) - len(text.lstrip()) for text in texts]
    shifts = [min(depth - min(depths), _EXCERPT_INDENT) for depth in depths]
    return [
        Line(line.number, " " * shift + line.text, [(a + shift, b + shift) for a, b in line.marks])
        for line, shift in zip(lines, shifts, strict=True)
    ]


def _plain(text: str, title: str) -> str:
    """Prose without its Markdown, and without the title and headings that a hit shows anyway."""
    body = _HEADING.sub("", _FRONT_MATTER.sub("", text)).removeprefix(f"{title}\n")
    return _MARKUP.sub(lambda match: match[1] or match[2] or "", body if body.strip() else text).replace(
        " | ", " · "
    )


def _pieces(text: str, marks: list[Span]) -> list[str]:
    """The text cut at both ends of each mark. Offsets would not do: JavaScript counts an emoji as two."""
    cuts = [0, *(end for span in marks for end in span), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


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
    with store.storage.read() as reader:
        return {
            "record": record_to_json(found),
            "date": date_of(found).isoformat(),
            "memory": _memory(reader, found) if found.kind == "memory" else None,
            "words": sorted(spelt[:_MARKED_WORDS], key=len, reverse=True),
        }


@router.get("/memories")
def memories(
    store: TheStore,
    q: str = "",
    shelf: browsing.Shelf | None = None,
    collection: str | None = None,
    limit: Limit = 50,
) -> dict[str, Any]:
    """The newest memories, or those with the query's words, the superseded ones among them."""
    check_request(q, limit, "keyword")
    selection = lookup.selection(collection, {"kind": "memory"})
    with store.storage.read() as reader:
        q = browsing.completed(reader, q, selection)
    hits = store.search(q, _FOUND_MEMORIES, "keyword", collection, kind="memory", superseded=True)
    with store.storage.read() as reader:
        if q.strip():
            addresses = dict.fromkeys((hit.collection, hit.id) for hit in hits)
            found = [one for where, id in addresses for one in reader.get(where, [id]).values()]
        else:
            found = list(reader.records(selection, limit=None if shelf else limit, newest_first=True))
        found = [one for one in found if not shelf or browsing.is_on(shelf, reader, one)]
        total = len(found) if q.strip() or shelf else reader.count(selection)
        return {"memories": [_memory(reader, one) for one in found[:limit]], "total": total}


def _memory(reader: Reader, memory: Record) -> dict[str, Any]:
    return record_to_json(dataclasses.replace(memory, vector=None, text=memory.text or "")) | {
        "confidence": trust.confidence(memory),
        "is_nominated": trust.is_nominated(memory),
        "can_undo": reader.last_version(Address(memory.collection, memory.id)) is not None,
        "links": to_json(browsing.links(reader, memory)),
    }


@router.get("/agenda")
def events(store: TheStore, since: str, until: str, q: str = "") -> dict[str, Any]:
    check_request(q, 1, "keyword")
    with store.storage.read() as reader:
        q = browsing.completed(reader, q, meetings.EVENTS)
    found = store.agenda(since, until, query=q, limit=_MOST_EVENTS)
    has_calendar = bool(found.events or store.count(kind="event"))
    return {"events": to_json(found.events), "notices": found.notices, "has_calendar": has_calendar}


@router.get("/people")
def people(store: TheStore, limit: Limit, q: str = "") -> dict[str, Any]:
    return {"people": to_json(store.people(q, limit))}


@router.get("/brief")
def brief(store: TheStore, name: str) -> dict[str, Any]:
    return dict(to_json(store.brief(name)))


@router.get("/health")
def health(service: TheService) -> dict[str, Any]:
    """The status, and the LLM's name. Not its address, which may hold a password."""
    config = service.store.config
    return upkeep.status(service) | {"llm": config.llm_url and (config.llm_model or "a language model")}


@router.get("/activity")
def activity(store: TheStore) -> dict[str, Any]:
    with store.storage.read() as reader:
        days = browsing.activity(reader, _ACTIVITY_DAYS)
    return {"days": [{"day": day.isoformat(), **counts} for day, counts in days.items()]}


@router.post("/check")
def check(service: TheService) -> dict[str, Any]:
    return dict(to_json(recovery.check(service.folder)))


@router.post("/backup")
def backup(store: TheStore) -> dict[str, Any]:
    return dict(to_json(store.backup()))
