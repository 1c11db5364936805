"""Searches for what a person is still typing, so the last word may or may not be finished."""

from typing import NamedTuple

from perdure._base.filters import Filter
from perdure._base.records import Hit, Hits
from perdure._search.excerpt import make_marker
from perdure._search.search import Mode
from perdure._store import Store

# A few hits for the completed word follow the best few for what was typed, or the very best for a lone word.
_FEW = 3


class Found(NamedTuple):
    hits: Hits
    completed: str = ""
    """The query with a longer last word, if some hits have that word."""
    with_longer_word: tuple[Hit, ...] = ()


def search_as_typed(
    store: Store, query: str, selection: Filter, limit: int, mode: Mode, *, superseded: bool = False
) -> Found:
    """The hits of any other search, in their order. A completion of the last word only adds to them."""
    hits = store.search_within(selection, query, limit, mode, superseded)
    if mode == "regex" or (completed := store.browser.complete_query(query, selection)) == query:
        return Found(hits)
    mark = make_marker(completed.split()[-1], regex=False)
    by_place = {_locate(hit): hit for hit in hits}
    longer = [
        by_place.get(_locate(hit), hit)
        for hit in store.search_within(selection, completed, limit, mode, superseded)
        if mark(f"{hit.title or ''} {hit.heading} {hit.text or ''}")
    ]
    best = _FEW if len(query.split()) > 1 else 1
    joined = [*hits[:best], *longer[:_FEW], *hits[best:], *longer]
    hits[:] = list({_locate(hit): hit for hit in joined}.values())[:limit]
    return Found(hits, completed if longer else "", tuple(longer))


def _locate(hit: Hit) -> tuple[object, ...]:
    """One long line can hold several passages."""
    return hit.collection, hit.id, hit.lines, hit.text
