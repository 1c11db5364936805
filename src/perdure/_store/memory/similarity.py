"""Finding the memories that a new one may repeat or replace."""

from typing import TYPE_CHECKING

from perdure._base import limits, words
from perdure._base.filters import Selection
from perdure._base.records import Hit, Record
from perdure._search.search import search
from perdure._storage.protocol import Storage
from perdure._store import agent_view

if TYPE_CHECKING:
    from perdure._search.meaning import Meaning

_SAME_MEANING = 0.72
_SAME_WORDS = 0.5
_SIMILAR = 3


def similar(storage: Storage, meaning: "Meaning | None", memory: Record) -> list[Hit]:
    """The memories in reach of this one that say nearly the same, or the opposite in the same words."""
    text = (memory.text or "")[: limits.QUERY_CHARACTERS]
    own = content_words(text)
    selection = Selection(memory.collection, kinds=("memory",), projects=(memory.project, None))
    close: dict[str, Hit] = {}
    for hit in search(storage, meaning, text, selection, limit=2 * _SIMILAR, embed_seconds=0):
        other = content_words(hit.text or "")
        if len(own & other) >= _SAME_WORDS * len(own | other) or (hit.cosine or 0) >= _SAME_MEANING:
            close.setdefault(hit.id, hit)
    close.pop(memory.id, None)
    hits = list(close.values())[:_SIMILAR]
    agent_view.redact_hits(storage, hits)
    return hits


def content_words(text: str) -> set[str]:
    return {words.stem(term) for term in words.terms(text) if " " not in term or not term.isascii()}
