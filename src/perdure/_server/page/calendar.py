"""The routes of the page's agenda. They are not a public API."""

from datetime import timedelta
from typing import Any

from fastapi import APIRouter

from perdure._base.errors import NotFound
from perdure._base.serialization import to_json
from perdure._base.times import parse_time
from perdure._search.search import check_request
from perdure._server.api.routing import StoreDep

router = APIRouter(prefix="/page")

_MAX_EVENTS = 5000


@router.get("/agenda")
def events(store: StoreDep, since: str, until: str, q: str = "") -> dict[str, Any]:
    """The query may end in half a word. That word is completed only if it finds nothing as it is."""
    check_request(q, 1, "keyword")
    found = store.agenda(since, until, query=q, limit=_MAX_EVENTS, under_way=True)
    if q.strip() and not found.events:
        q = store.browser.complete_query(q, store.build_filter(None, kind="event"))
        found = store.agenda(since, until, query=q, limit=_MAX_EVENTS, under_way=True)
    has_calendar = bool(found.events or store.count(kind="event"))
    return {"events": to_json(found.events), "notices": found.notices, "has_calendar": has_calendar}


@router.get("/event")
def occurrence(store: StoreDep, id: str, collection: str, start: str) -> dict[str, Any]:
    moment = parse_time(start)
    for event in store.agenda(moment, moment + timedelta(seconds=1)).events:
        if (event.collection, event.id) == (collection, id):
            return dict(to_json(event))
    raise NotFound(
        "This event was moved, cancelled or forgotten. The agenda shows the calendar as it is now."
    )
