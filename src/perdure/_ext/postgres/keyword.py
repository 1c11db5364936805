"""Keyword search with the same tokens and BM25 as in SQLite, computed on the server.

A passage's tokens are stored in order, each between two spaces. A GIN index finds the passages that contain a
term or phrase. Its frequency follows from how much shorter the string becomes when it is removed.
"""

import hashlib
import shlex
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import apsw

from perdure._ext.postgres import wire
from perdure._ext.postgres.connections import Session
from perdure._storage import derived
from perdure._storage.derived import TOKENIZER
from perdure._storage.protocol import Scores

_LONGEST_TOKEN = 100
_NO_TOKEN = " - "
# FTS5's BM25 constants, which `keyword_scores` uses in SQLite.
_PLAIN_SATURATION, _PLAIN_LENGTH_WEIGHT = 1.2, 0.75
HOLDS = "tokens(w.context, w.body) @> string_to_array(btrim(t.term), '  ')"
CONTAINS = f"{HOLDS} AND (NOT t.term LIKE '%  %' OR strpos(w.body, t.term) + strpos(w.context, t.term) > 0)"
# The index cannot find the start of a token, so a prefix reads every passage.
_STARTS = "right(t.term, 1) <> ' ' AND strpos(w.body, t.term) + strpos(w.context, t.term) > 0"

_own = threading.local()

Restriction = Callable[[wire.Parameters], str]
"""Gives a condition on `words w`."""


class Totals(NamedTuple):
    """Totals over the selected records that have passages."""

    records: int
    passages: int
    tokens: int
    stored: int
    """About how many passages the whole store has."""


def tokens(text: str) -> list[str]:
    if not hasattr(_own, "split"):
        stemmer, *arguments = shlex.split(TOKENIZER)
        _own.split = apsw.Connection(":memory:").fts5_tokenizer(stemmer, arguments)
    try:
        found: list[str] = _own.split(
            text.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None, include_offsets=False, include_colocated=False
        )
    # The stemmer works on bytes, and can break a multi-byte letter before "ed" or "ing".
    except UnicodeDecodeError:
        pieces = text.split()
        found = pieces if len(pieces) == 1 else [token for piece in pieces for token in tokens(piece)]
        found = [token.replace("\0", "") for token in found]
    if max(map(len, found), default=0) > _LONGEST_TOKEN:
        return [
            one if len(one) <= _LONGEST_TOKEN else hashlib.sha256(one.encode()).hexdigest() for one in found
        ]
    return found


def join_tokens(found: list[str]) -> str:
    return f" {'  '.join(found)} " if found else ""


def pack_terms(terms: Sequence[str]) -> wire.Packed:
    return wire.texts(map(format_term, terms))


def format_term(term: str) -> str:
    """A prefix has no space after it."""
    if term.endswith(derived.PREFIX_MARK):
        return f" {term.removesuffix(derived.PREFIX_MARK)}"
    return join_tokens(tokens(term)) or _NO_TOKEN


def frequencies(session: Session, terms: Sequence[str], most: int) -> list[int]:
    sql = f"""SELECT (SELECT count(*) FROM (SELECT FROM words w WHERE {CONTAINS} LIMIT $2) found)
        FROM unnest($1::text[]) WITH ORDINALITY t (term, n) ORDER BY n"""
    return [count for (count,) in session.rows(sql, pack_terms(terms), most)] if terms else []


def times_sql(term: str, most: str) -> str:
    """How often the passage `w` holds a term. Its context and its body each count `most` times at most."""
    context, body = (
        f"""least((octet_length({text}) - octet_length(replace({text}, {term}, '')))
            / octet_length({term}), {most})"""
        for text in ("w.context", "w.body")
    )
    return f"({derived.CONTEXT_WEIGHT}::float8 * {context} + {body})"


def holders_sql(*, prefixes: bool = False) -> str:
    """The passages that may hold the term `t`."""
    holders = f"SELECT * FROM words w WHERE {HOLDS}"
    if prefixes:
        holders += f" AND right(t.term, 1) = ' ' UNION ALL SELECT * FROM words w WHERE {_STARTS}"
    return holders


def postings_sql(holders: str, within: str, most_of_a_phrase: str) -> str:
    """A row for each term n of $1 and passage that holds it, with how many times."""
    return f"""found AS MATERIALIZED (SELECT * FROM (
        SELECT t.n::int, w.passage, w.record, w.length::float8, {times_sql("t.term", "t.most")} AS times
        FROM (SELECT *, CASE WHEN term LIKE '%  %' THEN {most_of_a_phrase} END AS most
            FROM unnest($1::text[]) WITH ORDINALITY t (term, n) OFFSET 0) t,
        LATERAL ({holders} OFFSET 0) w
        WHERE {within} OFFSET 0) counted WHERE times > 0)"""


def gain_sql(saturation: float, length_weight: float, length: str, times: str = "times") -> str:
    """SQL for BM25's term frequency part. `length` is relative to the average length."""
    damping = (
        f"({saturation * (1 - length_weight)}::float8 + {saturation * length_weight}::float8 * {length})"
    )
    return f"{saturation + 1}::float8 * (1 - {damping} / ({times} + {damping}))"


def keyword_scores(
    session: Session, terms: Sequence[str], totals: Totals, passing: Restriction, limit: int
) -> Scores:
    """As FTS5's bm25(), which counts rarity over the whole store."""
    parameters = wire.Parameters(
        [pack_terms(terms), float(totals.passages), totals.passages / max(totals.tokens, 1)]
    )
    sql = f"""WITH {postings_sql(holders_sql(), "true", "NULL::int")},
        rarities AS (SELECT n, greatest(ln((greatest($2, count(*)) - count(*) + 0.5) / (count(*) + 0.5)),
            1e-6) AS rarity
            FROM found GROUP BY n)
        SELECT passage, score FROM (
            SELECT passage, record,
            sum(rarity * {gain_sql(_PLAIN_SATURATION, _PLAIN_LENGTH_WEIGHT, "length * $3")}) AS score
            FROM found FULL JOIN rarities USING (n) GROUP BY passage, record) w
        WHERE {passing(parameters)} ORDER BY score DESC, passage LIMIT {limit}"""
    return dict(session.rows(sql, *parameters))
