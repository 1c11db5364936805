"""What recall knows of a memory besides its words: its trust, and what others say of it.

One search, from the query to the hits.
"""

import dataclasses
from typing import TYPE_CHECKING, Literal, get_args

from perdure._base import limits, trust, words
from perdure._base.errors import InvalidInput, ModelUnavailable
from perdure._base.filters import Filter, compile_regex
from perdure._base.records import Hit, Hits, MemoryTrust, Vector
from perdure._base.validation import abbreviate, validate_count, validate_text
from perdure._search import keyword, ranking
from perdure._storage.protocol import Reader, RecordKey, Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService


def with_standing(reader: Reader, hit: Hit) -> Hit:
    if hit.kind != "memory":
        return hit
    memory = reader.get(hit.collection, [hit.id])[hit.id]
    incoming = reader.related_to(RecordKey(hit.collection, hit.id))
    opposed = [one.target for one in (*memory.relations, *incoming) if one.type == "contradicts"]
    standing = MemoryTrust(
        type=memory.type,
        importance=trust.importance(memory),
        confidence=trust.confidence(memory),
        golden=memory.golden,
        origin=memory.origin,
        contradicts=list(reader.get(hit.collection, list(dict.fromkeys(opposed)))) if opposed else [],
        superseded_by=[one.target for one in incoming if one.type == "supersedes"],
        written_by=memory.written_by,
    )
    return dataclasses.replace(hit, memory=standing)


Mode = Literal["hybrid", "keyword", "semantic", "regex"]

# Each half of a search nominates this many passages, or more for a large limit.
_CANDIDATES = 40
# Superseded memories are dropped from the candidates, which costs less than a filter on every search.
_MOST_HIDDEN = 500
# A backlog this small is worth finishing first. A larger one would slow every search and still remain.
_SMALL_BACKLOG = 1000
_SMALL_BACKLOG_SECONDS = 1.5


def check_request(query: str, limit: int, mode: str) -> None:
    validate_text(query, "The query", limits.QUERY_CHARACTERS)
    validate_count(limit, "The limit", limits.HITS)
    if mode not in get_args(Mode):
        raise InvalidInput(f"There is no mode {abbreviate(mode)}. Use one of {', '.join(get_args(Mode))}.")
    if mode == "regex":
        compile_regex(query)


def search(
    storage: Storage,
    meaning: "EmbeddingService | None",
    query: str,
    selection: Filter,
    *,
    limit: int,
    mode: Mode = "hybrid",
    superseded: bool = False,
    embed_seconds: float | None = None,
) -> Hits:
    """`embed_seconds` is how long to spend on a small backlog first, instead of the usual time.

    Without `meaning` it is a plain search by word that loads no numpy, for callers in a hurry.
    """
    hits = Hits()
    terms = words.terms(query)
    count = max(_CANDIDATES, 3 * limit)
    vector: Vector | None = None
    unsaved: dict[int, Vector] = {}
    if meaning and terms and mode in ("hybrid", "semantic"):
        try:
            vector, unsaved = _prepare(storage, meaning, query, terms, selection, embed_seconds)
        except ModelUnavailable as error:
            if mode == "semantic":
                raise
            hits.notices.append(f"Searched by keyword only. {error}")

    with storage.read() as reader:
        hits.pending = reader.pending()
        if mode == "regex":
            from perdure._search.grep import grep

            hits += grep(reader, query, selection, limit, superseded=superseded)
            return hits
        hidden = set() if superseded else reader.superseded_passages()
        count += min(len(hidden), _MOST_HIDDEN)
        if meaning is None:
            found = keyword.hits(reader, terms, selection, count, hidden)
        else:
            from perdure._embed.service import changing
            from perdure._search import candidates

            if vector is not None:
                meaning.require_same(reader)
                hits.notices += changing(reader.model(), hits.pending)
            nominate = candidates.by_meaning if mode == "semantic" else candidates.by_all
            found = nominate(
                reader, candidates.Query(query, terms, vector, unsaved), selection, count, hidden
            )
        found = [with_standing(reader, hit) for hit in ranking.leading(found, 2 * limit + 10)]
        hits += ranking.ordered(found, selection.projects)[:limit]
    return hits


def _prepare(
    storage: Storage,
    meaning: "EmbeddingService",
    query: str,
    terms: list[str],
    selection: Filter,
    seconds: float | None,
) -> tuple[Vector | None, dict[int, Vector]]:
    """Embed the query, and as much of the backlog as is worth waiting for."""
    with storage.read() as reader:
        pending = reader.pending()
        if not pending and reader.model() is None:
            return None, {}  # Nothing in the store has a meaning to compare, so do not fetch a model.
        likely = reader.matches(keyword.rarest(reader, terms), selection).best(_CANDIDATES) if pending else []
    vector = meaning.embedder_for_search().embed_query(query)
    if pending > _SMALL_BACKLOG:
        seconds = 0
    elif seconds is None:
        seconds = _SMALL_BACKLOG_SECONDS
    return vector, meaning.catch_up(selection, likely, seconds) if pending else {}
