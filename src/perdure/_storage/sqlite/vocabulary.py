"""Which terms the full-text index holds, and in how many passages."""

from bisect import bisect_left
from collections.abc import Sequence

import apsw

from perdure._storage.rows import dumps
from perdure._storage.sqlite.filters import match_any

_KEPT_COUNTS = 20_000
_MANY_WORDS = 100


class Vocabulary:
    """Keeps its answers, so it is valid for one version of the passages. Threads may share it."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], int] = {}

    def count(self, connection: apsw.Connection, terms: Sequence[str], most: int) -> dict[str, int]:
        """In how many passages each term occurs, counting no further than `most`."""
        if len(self._counts) > _KEPT_COUNTS:
            self._counts = {}
        counts = self._counts
        if unknown := [term for term in terms if (term, most) not in counts]:
            found = dict.fromkeys(unknown, 0)
            possible = _drop_absent_words(connection, unknown)
            sql = """SELECT
                (SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH wanted.value LIMIT ?))
                FROM json_each(?) wanted"""
            rows = connection.execute(sql, (most, dumps([match_any([term]) for term in possible])))
            found.update(zip(possible, (count for (count,) in rows), strict=True))
            counts.update({(term, most): count for term, count in found.items()})
        return {term: counts[term, most] for term in terms}


def create_places(connection: apsw.Connection) -> None:
    """Make `temp.places`, which has a row for each occurrence of each token."""
    # The first statement makes a lost index fail as a missing table does, which is reported as damage.
    connection.execute("""SELECT 1 FROM words WHERE rowid = 0;
        CREATE VIRTUAL TABLE IF NOT EXISTS temp.places USING fts5vocab(main, words, instance)""").fetchall()


def _drop_absent_words(connection: apsw.Connection, terms: list[str]) -> list[str]:
    """Thin out a long list of plain words, such as the misspellings of one.

    A seek gives the next token of the index, which rules out every stem before it.
    """
    joined = "".join(terms)
    if len(terms) < _MANY_WORDS or not (all(terms) and joined.isascii() and joined.isalpha()):
        return terms
    split = connection.fts5_tokenizer("porter", ["ascii"])  # For such words, it equals the index's.
    text = " ".join(terms).encode()
    stems = split(text, apsw.FTS5_TOKENIZE_QUERY, None, include_offsets=False, include_colocated=False)
    create_places(connection)
    wanted, present, at = sorted(set(map(str, stems))), set(), 0
    seek = "SELECT term FROM temp.places WHERE term >= ? LIMIT 1"
    while at < len(wanted) and (token := connection.execute(seek, (wanted[at],)).get):
        present.add(token)
        at = bisect_left(wanted, f"{token}\0", at)
    return [term for term, stem in zip(terms, stems, strict=True) if stem in present]
