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
_HOLDS = "tokens(w.context, w.body) @> string_to_array(btrim(t.term), '  ')"
_CONTAINS = f"{_HOLDS} AND (NOT t.term LIKE '%  %' OR strpos(w.body, t.term) + strpos(w.context, t.term) > 0)"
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


def _terms(terms: Sequence[str]) -> wire.Packed:
    return wire.texts(map(_format_term, terms))


def _format_term(term: str) -> str:
    """A prefix has no space after it."""
    if term.endswith(derived.PREFIX_MARK):
        return f" {term.removesuffix(derived.PREFIX_MARK)}"
    return join_tokens(tokens(term)) or _NO_TOKEN


def frequencies(session: Session, terms: Sequence[str], most: int) -> list[int]:
    sql = f"""SELECT (SELECT count(*) FROM (SELECT FROM words w WHERE {_CONTAINS} LIMIT $2) found)
        FROM unnest($1::text[]) WITH ORDINALITY t (term, n) ORDER BY n"""
    return [count for (count,) in session.rows(sql, _terms(terms), most)] if terms else []


def _postings_sql(terms: str, within: str, most_of_a_phrase: str, *, prefixes: bool = False) -> str:
    """A row for each term n and passage that holds it, with how many times."""

    def times(column: str) -> str:
        removed = f"octet_length(w.{column}) - octet_length(replace(w.{column}, t.term, ''))"
        return f"least(({removed}) / octet_length(t.term), t.most)"

    holders = f"SELECT * FROM words w WHERE {_HOLDS}"
    if prefixes:
        holders += f" AND right(t.term, 1) = ' ' UNION ALL SELECT * FROM words w WHERE {_STARTS}"
    return f"""found AS MATERIALIZED (SELECT * FROM (
        SELECT t.n::int, w.passage, w.record, w.length::float8,
            {derived.CONTEXT_WEIGHT}::float8 * {times("context")} + {times("body")} AS times
        FROM (SELECT *, CASE WHEN term LIKE '%  %' THEN {most_of_a_phrase} END AS most
            FROM unnest({terms}) WITH ORDINALITY t (term, n) OFFSET 0) t,
        LATERAL ({holders} OFFSET 0) w
        WHERE {within} OFFSET 0) counted WHERE times > 0)"""


def _gain_sql(saturation: float, length_weight: float, length: str) -> str:
    """SQL for BM25's term frequency part. `length` is relative to the average length."""
    damping = f"{saturation * (1 - length_weight)}::float8 + {saturation * length_weight}::float8 * {length}"
    return f"{saturation + 1}::float8 * times / (times + {damping})"


def keyword_scores(
    session: Session, terms: Sequence[str], totals: Totals, passing: Restriction, limit: int
) -> Scores:
    """As FTS5's bm25(), which counts rarity over the whole store."""
    parameters = wire.Parameters(
        [_terms(terms), float(totals.passages), totals.passages / max(totals.tokens, 1)]
    )
    sql = f"""WITH {_postings_sql("$1::text[]", "true", "NULL::int")},
        rarities AS (SELECT n, greatest(ln((greatest($2, count(*)) - count(*) + 0.5) / (count(*) + 0.5)),
            1e-6) AS rarity
            FROM found GROUP BY n)
        SELECT passage, score FROM (
            SELECT passage, record,
            sum(rarity * {_gain_sql(_PLAIN_SATURATION, _PLAIN_LENGTH_WEIGHT, "length * $3")}) AS score
            FROM found FULL JOIN rarities USING (n) GROUP BY passage, record) w
        WHERE {passing(parameters)} ORDER BY score DESC, passage LIMIT {limit}"""
    return dict(session.rows(sql, *parameters))


# Passages and records are scored with `weights`: each term's IDF divided by the score of an ideal match.
_IN_RECORDS = (
    "in_records AS MATERIALIZED (SELECT n, record, sum(times) AS times FROM found GROUP BY n, record)"
)
_SCORES = f"""of_passages AS (
        SELECT passage, record, sum((SELECT passage FROM weights)[n]
            * {_gain_sql(derived.PASSAGE_SATURATION, derived.LENGTH_WEIGHT, "length * $2")}) AS score
        FROM found GROUP BY passage, record),
    of_records AS (
        SELECT record, sum((SELECT record FROM weights)[n]
            * {_gain_sql(derived.RECORD_SATURATION, derived.LENGTH_WEIGHT, "length * $3")}) AS score
        FROM in_records i, LATERAL (SELECT length::float8 FROM lengths WHERE record = i.record OFFSET 0) l
        GROUP BY record)"""


def _weights_sql(rows: str, total: str, if_missing: str) -> str:
    return f"""SELECT array_agg(rarity / greatest(ideal, 1e-9) ORDER BY n) FROM (
        SELECT n, rarity, sum(CASE WHEN holders > 0 THEN rarity ELSE if_missing * rarity END) OVER () AS ideal
        FROM unnest({if_missing}) WITH ORDINALITY t (if_missing, n)
        FULL JOIN (SELECT n, count(*) AS holders FROM {rows} GROUP BY n) counted USING (n),
        ln((greatest({total}, holders) + 1) / (coalesce(holders, 0) + 0.5)) rarity) rarities"""


class PostgresMatches:
    """Implements the `Matches` protocol."""

    def __init__(self, session: Session, terms: Sequence[str], totals: Totals, passing: Restriction) -> None:
        self._session, self._terms, self._totals, self._restrict = session, terms, totals, passing
        tokens = max(totals.tokens, 1)
        self._shared = (_terms(terms), totals.passages / tokens, totals.records / tokens)
        self._has_prefixes = any(term.endswith(derived.PREFIX_MARK) for term in terms)
        self._weights: tuple[list[float], list[float]] | None = None

    def _postings_sql(self, within: str) -> str:
        return _postings_sql("$1::text[]", within, "1", prefixes=self._has_prefixes)

    def best(self, count: int) -> list[int]:
        if not self._terms:
            return []
        parameters = wire.Parameters(self._shared)
        # A missing phrase carries no penalty.
        if_missing = [0.0 if " " in term else derived.MISSING_WEIGHT for term in self._terms]
        missing = parameters.bind(if_missing, "float8[]")
        passages, records = (parameters.bind(float(n)) for n in (self._totals.passages, self._totals.records))
        # A full join can only be done by hashing or merging, however few rows the planner expects.
        sql = f"""WITH {self._postings_sql(self._restrict(parameters))}, {_IN_RECORDS},
            weights AS MATERIALIZED (SELECT ({_weights_sql("found", passages, missing)}) AS passage,
                ({_weights_sql("in_records", records, missing)}) AS record),
            {_SCORES},
            pool AS (SELECT passage, record, p.score + r.score AS score
                FROM of_passages p FULL JOIN of_records r USING (record)
                ORDER BY score DESC, passage LIMIT {derived.CANDIDATE_FACTOR * count})
            SELECT passage, record, ARRAY(SELECT passage FROM pool
                ORDER BY score / sqrt(row_number() OVER (PARTITION BY record
                    ORDER BY score DESC, passage)) DESC,
                    record, passage LIMIT {count})
            FROM weights"""
        [(passage_weights, record_weights, keys)] = self._session.rows(sql, *parameters)
        self._weights = passage_weights, record_weights
        return list(keys)

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        if not self._terms or not passages:
            return [0.0] * len(passages), [0.0] * len(passages)
        if self._weights is None:
            self.best(1)
        assert self._weights
        sql = f"""WITH wanted AS MATERIALIZED (SELECT key AS passage, record FROM passages
            WHERE key = ANY ($4::bigint[])),
            {self._postings_sql("w.record IN (SELECT record FROM wanted)")}, {_IN_RECORDS},
            weights AS (SELECT $5::float8[] AS passage, $6::float8[] AS record),
            {_SCORES}
            SELECT w.passage, coalesce(p.score, 0), coalesce(r.score, 0) FROM wanted w
            LEFT JOIN of_passages p ON p.passage = w.passage LEFT JOIN of_records r ON r.record = w.record"""
        found = self._session.rows(sql, *self._shared, wire.integers(passages), *self._weights)
        scores = {passage: both for passage, *both in found}
        own, records = ([scores[passage][side] for passage in passages] for side in (0, 1))
        return _scale(own), _scale(records)


def _scale(scores: list[float]) -> list[float]:
    top = max(1.0, *scores)
    return [score / top for score in scores]
