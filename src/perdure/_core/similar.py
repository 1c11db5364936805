"""Finds the memories that are close to a new one. `remember` runs it, so it loads little."""

from typing import TYPE_CHECKING

from perdure._base import limits, words
from perdure._base.filters import Filter
from perdure._base.records import Hit, Record
from perdure._core import agent_view
from perdure._search.search import find_by_words
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

_COSINE = 0.72
_WORD_OVERLAP = 0.5
_MAX_SIMILAR = 3


def find_similar(storage: Storage, embeddings: "EmbeddingService | None", memory: Record) -> list[Hit]:
    """Find global memories, and those of the same project, that are close in meaning or share most words."""
    text = (memory.text or "")[: limits.QUERY_CHARACTERS]
    selection = Filter(memory.collection, kinds=("memory",), projects=(memory.project, None))
    if embeddings:
        from perdure._core.retrieval import search_stored

        found: list[Hit] = search_stored(storage, embeddings, text, selection, limit=2 * _MAX_SIMILAR)
    else:
        with storage.read() as reader:
            found = find_by_words(reader, text, selection, 2 * _MAX_SIMILAR)
    own = words.extract_stems(text)
    close: dict[str, Hit] = {}
    for hit in found:
        other = words.extract_stems(hit.text or "")
        if len(own & other) >= _WORD_OVERLAP * len(own | other) or (hit.cosine or 0) >= _COSINE:
            close.setdefault(hit.id, hit)
    close.pop(memory.id, None)
    hits = list(close.values())[:_MAX_SIMILAR]
    agent_view.redact_hits(storage, hits)
    return hits
