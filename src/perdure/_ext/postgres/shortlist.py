"""Chooses the records that are worth scoring, without reading every passage that holds a common term.

A second word index covers a fixed sample of the records. It tells how common a common term is, and how well a
passage can score by that term alone. The passages that are read first hold a rare term or two common ones,
which the index finds by itself. The rest of a common term's passages are read only if they could still win.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perdure._ext.postgres import indexes, keyword, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.keyword import CONTAINS, HOLDS, Restriction, Totals
from perdure._storage import derived

# A term is common if this many records of the sample hold it. Its IDF is then right to about one percent.
COMMON_IN_SAMPLE = 200
# A long query's best passages hold some of its rarer terms, so the others lead to no more than this many.
_MOST_READ = 30_000


class _Term(NamedTuple):
    text: str
    passages: int
    records: int
    best_gain: float | None
    """The highest in the sample. None for a rare term, whose counts are exact."""


def _gain_sql(term: str, most: str, length: str) -> str:
    times = keyword.times_sql(term, most)
    return keyword.gain_sql(derived.PASSAGE_SATURATION, derived.LENGTH_WEIGHT, f"w.length * {length}", times)


class Shortlist:
    def __init__(self, session: Session, terms: Sequence[str], totals: Totals, passing: Restriction) -> None:
        self._session, self._totals, self._restrict = session, totals, passing
        self._asked = list(map(keyword.format_term, terms))
        self._per_token = totals.passages / max(totals.tokens, 1)
        self._terms = self._count_terms(list(dict.fromkeys(self._asked)))
        self._weights = {
            text: self._asked.count(text) * math.log((totals.passages + 1) / (term.passages + 0.5))
            for text, term in self._terms.items()
            if term.passages
        }

    def _count_terms(self, texts: list[str]) -> dict[str, _Term]:
        parameters = wire.Parameters([wire.texts(texts), self._per_token])
        gain = _gain_sql("t.term", "CASE WHEN t.term LIKE '%  %' THEN 1 END", "$2")
        holders = f"LATERAL (SELECT * FROM words w WHERE {CONTAINS} AND {{}} OFFSET 0) w"
        counts = "t.term, count(*) AS passages, count(DISTINCT w.record) AS records"
        within = self._restrict(parameters)
        sql = f"""WITH common AS (SELECT {counts}, max({gain}) AS gain
                FROM unnest($1::text[]) t (term), {holders.format(indexes.IS_SAMPLED)} WHERE {within}
                GROUP BY t.term HAVING count(DISTINCT w.record) >= {COMMON_IN_SAMPLE})
            SELECT term, {indexes.SAMPLED} * passages, {indexes.SAMPLED} * records, gain FROM common
            UNION ALL SELECT {counts}, NULL
                FROM (SELECT unnest($1::text[]) EXCEPT SELECT term FROM common) t (term),
                {holders.format("true")} WHERE {within} GROUP BY t.term"""
        found = {row[0]: _Term(*row) for row in self._session.rows(sql, *parameters)}
        return {text: found.get(text, _Term(text, 0, 0, None)) for text in texts}

    def count_holders(self) -> tuple[list[int], list[int]]:
        """For each of the query's terms, how many passages hold it, and how many records."""
        terms = [self._terms[text] for text in self._asked]
        return [term.passages for term in terms], [term.records for term in terms]

    def find_records(self, count: int) -> set[int]:
        """The records of the passages from which the best `count` can be chosen."""
        terms = sorted((self._terms[text] for text in self._weights), key=lambda term: term.passages)
        common = [term for term in terms if term.best_gain is not None]
        rare = [term for term in terms if term.best_gain is None]
        pool = derived.CANDIDATE_FACTOR * count
        found = self._read(rare, self._pair(common), pool)
        for term in common:
            scores = sorted(found.values(), reverse=True)
            if len(scores) < count or scores[count - 1] < self._weights[term.text] * (term.best_gain or 0):
                found |= self._read([term], {}, pool)
        return {record for _, record in sorted(found, key=lambda key: (-found[key], key))[:pool]}

    def _pair(self, common: list[_Term]) -> dict[str, str]:
        """Each common term with a token of each commoner one."""
        pairs, expected = {}, 0.0
        for place, term in enumerate(common[:-1]):
            others = common[place + 1 :]
            if expected < _MOST_READ:
                pairs[term.text] = " ".join(max(other.text.split(), key=len) for other in others)
            expected += term.passages * min(1, sum(one.passages for one in others) / self._totals.passages)
        return pairs

    def _read(self, alone: list[_Term], pairs: dict[str, str], limit: int) -> dict[tuple[int, int], float]:
        """The scores of the best passages with such a term or pair, by their keys and their records'."""
        if not alone and not pairs:
            return {}
        leading = (wire.texts(term.text for term in alone), wire.texts(pairs), wire.texts(pairs.values()))
        parameters = wire.Parameters([*leading, self._per_token, wire.texts(self._weights)])
        score = " + ".join(
            f"{parameters.bind(weight)} * "
            + _gain_sql(f"(SELECT ($5::text[])[{place}])", "1" if "  " in text else "NULL::int", "$4")
            for place, (text, weight) in enumerate(self._weights.items(), 1)
        )
        sql = f"""SELECT DISTINCT w.passage, w.record, {score} AS score FROM (
                SELECT w.* FROM unnest($1::text[]) t (term),
                    LATERAL (SELECT * FROM words w WHERE {HOLDS} OFFSET 0) w
                UNION ALL SELECT w.* FROM unnest($2::text[], $3::text[]) t (term, others),
                    LATERAL (SELECT * FROM words w WHERE {HOLDS}
                        AND tokens(w.context, w.body) && string_to_array(t.others, ' ') OFFSET 0) w
                OFFSET 0) w
            WHERE {self._restrict(parameters)} ORDER BY score DESC, passage LIMIT {limit}"""
        return {(passage, record): score for passage, record, score in self._session.rows(sql, *parameters)}
