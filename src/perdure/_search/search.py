"""Runs one search, from the query to the ranked hits. It only reads.

Indexing and embedding come before it, in `_core.retrieval`.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal, get_args

from perdure._base import limits, trust, words
from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter, Text, compile_regex
from perdure._base.records import Hit, MemoryTrust, Record, Vector, first_line, make_hit
from perdure._base.validation import abbreviate, validate_count, validate_text
from perdure._search import outdated, ranking
from perdure._search.terms import expand_terms
from perdure._storage.protocol import Reader, RecordKey

Mode = Literal["hybrid", "keyword", "semantic", "regex"]

# Keyword and vector search each give this many candidates, or more for a large limit.
CANDIDATES = 40
# Superseded memories are dropped from the candidates, which costs less than a filter on every search.
_MAX_HIDDEN = 500
_WEIGHED_TERMS = 64
# How much of a very long line is kept on each side of a regex match.
_CONTEXT_BYTES = 400


def check_request(query: str, limit: int, mode: str) -> None:
    validate_text(query, "The query", limits.QUERY_CHARACTERS)
    validate_count(limit, "The limit", limits.HITS)
    if mode not in get_args(Mode):
        raise InvalidInput(f"There is no mode {abbreviate(mode)}. Use one of {', '.join(get_args(Mode))}.")
    if mode == "regex":
        compile_regex(query)


def find_hits(
    reader: Reader,
    query: str,
    selection: Filter,
    *,
    limit: int,
    mode: Mode = "hybrid",
    superseded: bool = False,
    get_vector: Callable[[], Vector] | None = None,
    plain: bool = False,
) -> list[Hit]:
    """`get_vector` waits for the query's embedding. A `plain` search uses BM25 alone, and loads no numpy."""
    if mode == "regex":
        return _grep(reader, query, selection, limit, superseded=superseded)
    terms = words.extract_terms(query)
    hidden = set() if superseded else reader.superseded_passages()
    count = max(CANDIDATES, 3 * limit) + min(len(hidden), _MAX_HIDDEN)
    if plain:
        terms = expand_terms(reader, query, terms)
        found = ranking.find_by_bm25(reader, terms, selection, count, hidden)
    else:
        from perdure._search import candidates

        find = candidates.find_semantic if mode == "semantic" else candidates.find_hybrid
        found = find(reader, candidates.Query(query, terms, get_vector), selection, count, hidden)
    if any(hit.kind in ("memory", "session") for hit in found):
        ordered = _order_statements(reader, found, query, selection, limit)
    else:
        ordered = _order_records(reader, found, selection, limit)
    return outdated.put_newer_first(reader, ordered, selection, _add_trust)[:limit]


def find_by_words(reader: Reader, text: str, selection: Filter, limit: int) -> list[Hit]:
    """Rank by BM25 and trust, with none of the rules for conversations and for what changed."""
    terms = expand_terms(reader, text, words.extract_terms(text))
    hidden = reader.superseded_passages()
    found = ranking.find_by_bm25(reader, terms, selection, CANDIDATES + min(len(hidden), _MAX_HIDDEN), hidden)
    return _order_records(reader, found, selection, limit)[:limit]


def _order_records(reader: Reader, hits: list[Hit], selection: Filter, limit: int) -> list[Hit]:
    trusted = [_add_trust(reader, hit) for hit in ranking.shortlist(hits, 2 * limit + 10)]
    return ranking.order_hits(trusted, selection.projects)


def _order_statements(
    reader: Reader, hits: list[Hit], query: str, selection: Filter, limit: int
) -> list[Hit]:
    """Order hits among which are memories or sessions. An exchange gives one hit, and what changed wins."""
    from perdure._search import changes, conversations, subjects

    sessions = conversations.Sessions(reader)
    weights = subjects.weigh_terms(reader, words.extract_terms(query)[:_WEIGHED_TERMS])
    best = sorted(hits, key=lambda hit: -hit.score)
    located = [sessions.locate(hit) for hit in best if hit.kind == "session"]
    others = [hit for hit in hits if hit.kind != "session"] + [one.hit for one in located if not one.exchange]
    ranked = [conversations.Found(hit) for hit in _order_records(reader, others, selection, limit)]
    for one in conversations.rank_exchanges([one for one in located if one.exchange], weights):
        ranking.order_hits([one.hit], selection.projects)  # Alone, as a further exchange is no repeat.
        ranked.append(one)
    ranked.sort(key=lambda one: -one.hit.score)
    return [sessions.widen(one) for one in changes.put_later_first(reader, ranked, query, weights)[:limit]]


def _add_trust(reader: Reader, hit: Hit) -> Hit:
    if hit.kind != "memory":
        return hit
    memory = getattr(reader, "for_ranking", reader).get(hit.collection, [hit.id])[hit.id]
    incoming = reader.related_to(RecordKey(hit.collection, hit.id))
    opposed = [one.target for one in (*memory.relations, *incoming) if one.type == "contradicts"]
    hit.memory = MemoryTrust(
        type=memory.type,
        importance=trust.importance(memory),
        confidence=trust.confidence(memory),
        golden=memory.golden,
        origin=memory.origin,
        contradicts=list(reader.get(hit.collection, list(dict.fromkeys(opposed)))) if opposed else [],
        superseded_by=[one.target for one in incoming if one.type == "supersedes"],
        written_by=memory.written_by,
    )
    return hit


def _grep(reader: Reader, pattern: str, selection: Filter, limit: int, *, superseded: bool) -> list[Hit]:
    """Return a hit for each matching line, in the order of the records."""
    regex = compile_regex(pattern, by_line=True)
    matching = selection.narrowed(Text(regex.pattern, regex=True))
    hidden = 0 if superseded else len(reader.superseded_passages())
    # A pattern such as ^$ can match after a text's last line, so such a record may give no hit.
    records = reader.records(matching, limit=None if regex.search("") else limit + hidden)
    if hidden:
        records = (record for record in records if not _is_superseded(reader, record))
    return list(islice((hit for record in records for hit in _find_lines(reader, record, regex)), limit))


def _is_superseded(reader: Reader, record: Record) -> bool:
    return any(one.type == "supersedes" for one in reader.related_to(RecordKey(record.collection, record.id)))


def _find_lines(reader: Reader, record: Record, regex: Any) -> Iterator[Hit]:
    assert record.text is not None
    text = record.text.encode()  # RE2 would otherwise encode it again for every search.
    position, line = 0, first_line(record)
    while position < len(text) and (match := regex.search(text, position)):
        start = text.rfind(b"\n", 0, match.start()) + 1
        if start == len(text):
            return
        end = text.find(b"\n", max(match.start(), match.end() - 1))
        end = len(text) if end < 0 else end
        first = line + text.count(b"\n", position, start)
        last = first + text.count(b"\n", start, end)
        shown_from = max(start, match.start() - _CONTEXT_BYTES)
        shown = text[shown_from : min(end, match.end() + _CONTEXT_BYTES, shown_from + 10 * _CONTEXT_BYTES)]
        hit = make_hit(record, shown.decode(errors="ignore"), (first, last))
        hit.heading = reader.heading(RecordKey(record.collection, record.id), first)
        yield hit
        position, line = end + 1, last + 1
