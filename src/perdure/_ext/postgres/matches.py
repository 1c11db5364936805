"""The `Matches` protocol: BM25 scores of passages and of their records.

Among few passages, every one that holds a term is scored. Among many, `shortlist` names the records to score.
"""

import functools
from collections.abc import Sequence

from perdure._ext.postgres import keyword, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.keyword import Restriction, Totals, gain_sql
from perdure._ext.postgres.shortlist import Shortlist
from perdure._storage import derived
from perdure._storage.protocol import WordCounts

MANY_PASSAGES = 50_000
# Records with less than this share of the store's passages are read whole, and not through the word index.
_SMALL_SHARE = 0.02

# Passages and records are scored with `weights`: each term's IDF divided by the score of an ideal match.
_IN_RECORDS = (
    "in_records AS MATERIALIZED (SELECT n, record, sum(times) AS times FROM found GROUP BY n, record)"
)
_SCORES = f"""of_passages AS (
        SELECT passage, record, sum((SELECT passage FROM weights)[n]
            * {gain_sql(derived.PASSAGE_SATURATION, derived.LENGTH_WEIGHT, "length * $2")}) AS score
        FROM found GROUP BY passage, record),
    of_records AS (
        SELECT record, sum((SELECT record FROM weights)[n]
            * {gain_sql(derived.RECORD_SATURATION, derived.LENGTH_WEIGHT, "length * $3")}) AS score
        FROM in_records i, LATERAL (SELECT length::float8 FROM lengths WHERE record = i.record OFFSET 0) l
        GROUP BY record)"""


def _weights_sql(counts: str, total: str, if_missing: str) -> str:
    return f"""SELECT array_agg(rarity / greatest(ideal, 1e-9) ORDER BY n) FROM (
        SELECT n, rarity, sum(CASE WHEN holders > 0 THEN rarity ELSE if_missing * rarity END) OVER () AS ideal
        FROM unnest({if_missing}) WITH ORDINALITY t (if_missing, n)
        FULL JOIN ({counts}) counted USING (n),
        ln((greatest({total}, holders) + 1) / (coalesce(holders, 0) + 0.5)) rarity) rarities"""


class PostgresMatches:
    def __init__(self, session: Session, terms: Sequence[str], totals: Totals, passing: Restriction) -> None:
        self._session, self._terms, self._totals, self._restrict = session, terms, totals, passing
        tokens = max(totals.tokens, 1)
        self._shared = (keyword.pack_terms(terms), totals.passages / tokens, totals.records / tokens)
        self._has_prefixes = any(term.endswith(derived.PREFIX_MARK) for term in terms)
        self._holders = keyword.holders_sql(prefixes=self._has_prefixes)
        self._weights: tuple[list[float], list[float]] | None = None
        self._counts: WordCounts | None = None

    @functools.cached_property
    def _shortlist(self) -> Shortlist | None:
        if self._totals.passages < max(MANY_PASSAGES, self._count_few()) or self._has_prefixes:
            return None
        return Shortlist(self._session, self._terms, self._totals, self._restrict)

    def counts(self) -> WordCounts:
        totals, holders = self._totals, ([0] * len(self._terms), [0] * len(self._terms))
        if self._terms and self._shortlist:
            holders = self._shortlist.count_holders()
        elif totals.passages and self._terms:
            parameters = wire.Parameters(self._shared[:1])
            postings = self._find_postings(0, parameters)
            sql = f"WITH {postings} SELECT n, count(*), count(DISTINCT record) FROM found GROUP BY n"
            for n, passages, records in self._session.rows(sql, *parameters):
                holders[0][n - 1], holders[1][n - 1] = passages, records
        return WordCounts(totals.passages, totals.records, totals.tokens, *holders)

    def use(self, counts: WordCounts) -> None:
        tokens = max(counts.tokens, 1)
        self._shared = (self._shared[0], counts.passages / tokens, counts.records / tokens)
        self._counts, self._weights = counts, None

    def _select_postings(self, records: str) -> str:
        """The postings in an array of records."""
        chosen = "w.record = ANY ((SELECT records FROM chosen)::bigint[])"
        holders = f"SELECT * FROM whole UNION ALL SELECT * FROM ({self._holders}) w WHERE {chosen}"
        return f"""chosen AS MATERIALIZED (SELECT {records} AS records),
            size AS MATERIALIZED (SELECT sum(passages) < {self._count_few()} AS is_small
                FROM lengths w WHERE {chosen}),
            whole AS MATERIALIZED (SELECT * FROM words w WHERE (SELECT is_small FROM size) AND {chosen}),
            {keyword.postings_sql(f"{holders} AND NOT (SELECT is_small FROM size)", "true", "1")}"""

    def _count_few(self) -> int:
        """Rounded to a power of two, so that the statement stays the same as the store grows."""
        return 1 << int(_SMALL_SHARE * self._totals.stored).bit_length() >> 1

    def _find_postings(self, count: int, parameters: wire.Parameters) -> str:
        """SQL for the postings that may be among the best `count`."""
        if self._shortlist:
            records = wire.integers(self._shortlist.find_records(count))
            return self._select_postings(parameters.bind(records, "bigint[]"))
        within = self._restrict(parameters)
        if self._totals.passages < self._count_few():
            return self._select_postings(f"ARRAY(SELECT record FROM lengths w WHERE {within})")
        return keyword.postings_sql(self._holders, within, "1")

    def _count_holders(self, parameters: wire.Parameters) -> list[str]:
        """SQL for how many passages hold each term, and for how many records do."""
        if not (self._counts or self._shortlist):
            return [f"SELECT n, count(*) AS holders FROM {one} GROUP BY n" for one in ("found", "in_records")]
        known = (
            parameters.bind(wire.integers(one), "bigint[]") for one in (self._counts or self.counts())[3:]
        )
        return [f"SELECT * FROM unnest({one}) WITH ORDINALITY c (holders, n)" for one in known]

    def best(self, count: int) -> list[int]:
        if not self._terms:
            return []
        parameters = wire.Parameters(self._shared)
        postings, counts = self._find_postings(count, parameters), self._count_holders(parameters)
        totals = self._counts or self._totals
        # A missing phrase carries no penalty.
        if_missing = [0.0 if " " in term else derived.MISSING_WEIGHT for term in self._terms]
        missing = parameters.bind(if_missing, "float8[]")
        passages, records = (parameters.bind(float(n)) for n in (totals.passages, totals.records))
        # A full join can only be done by hashing or merging, however few rows the planner expects.
        sql = f"""WITH {postings}, {_IN_RECORDS},
            weights AS MATERIALIZED (SELECT ({_weights_sql(counts[0], passages, missing)}) AS passage,
                ({_weights_sql(counts[1], records, missing)}) AS record),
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
            {self._select_postings("ARRAY(SELECT record FROM wanted)")}, {_IN_RECORDS},
            weights AS (SELECT $5::float8[] AS passage, $6::float8[] AS record),
            {_SCORES}
            SELECT w.passage, coalesce(p.score, 0), coalesce(r.score, 0) FROM wanted w
            LEFT JOIN of_passages p ON p.passage = w.passage LEFT JOIN of_records r ON r.record = w.record"""
        found = self._session.rows(sql, *self._shared, wire.integers(passages), *self._weights)
        scores = {passage: both for passage, *both in found}
        own, records = ([scores[passage][side] for passage in passages] for side in (0, 1))
        return (own, records) if self._counts else (_scale(own), _scale(records))


def _scale(scores: list[float]) -> list[float]:
    top = max(1.0, *scores)
    return [score / top for score in scores]
