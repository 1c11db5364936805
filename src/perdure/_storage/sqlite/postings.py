"""Reads from the full-text index where a term occurs."""

import shlex
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from perdure._storage.derived import PREFIX_MARK, TOKENIZER
from perdure._storage.sqlite.filters import match_any
from perdure._storage.sqlite.vector_sets import Keys, parse_integers
from perdure._storage.sqlite.vocabulary import create_places


class Postings(NamedTuple):
    """The passages that hold a term, and how often. It may name passages that are gone."""

    passages: NDArray[np.int64]
    in_context: NDArray[np.float32]
    in_text: NDArray[np.float32]


_STEMMER, *_STEMMER_ARGUMENTS = shlex.split(TOKENIZER)


def read_postings(connection: apsw.Connection, term: str) -> Postings:
    """Read a term's postings. This takes a fifth of the time that FTS5 takes to score them."""
    if term.endswith(PREFIX_MARK):  # MATCH would stem the prefix.
        start = term.removesuffix(PREFIX_MARK)
        condition, tokens = "term >= ? AND term < ?", [start, f"{start}\U0010ffff"]
    elif (token := _get_single_token(connection, term)) is not None:
        condition, tokens = "term = ?", [token]
    else:
        return _read_phrase_postings(connection, term, 0)
    create_places(connection)
    [places] = read_columns(
        connection, ("2 * doc + (col = 'text')",), f"FROM temp.places WHERE {condition}", *tokens
    )
    return _count_postings(places)


def read_postings_after(connection: apsw.Connection, term: str, seen: int) -> Postings:
    """Read the postings after the key `seen`. MATCH can start at a key, but the vocabulary table cannot."""
    if _get_single_token(connection, term) is None:
        return _read_phrase_postings(connection, term, seen)
    sql = "SELECT rowid, hits_by_column(words) FROM words WHERE words MATCH ? AND rowid > ?"
    rows = connection.execute(sql, (match_any([term]), seen))
    return _count_postings(np.array([2 * key + column for key, found in rows for column in found], np.int64))


def _read_phrase_postings(connection: apsw.Connection, term: str, seen: int) -> Postings:
    """A phrase counts once."""
    matching = "FROM words WHERE words MATCH ? AND rowid > ?"
    [above] = read_columns(connection, ("2 * rowid",), matching, f"context: {match_any([term])}", seen)
    [within] = read_columns(connection, ("2 * rowid + 1",), matching, f"text: {match_any([term])}", seen)
    return _count_postings(np.concatenate([above, within]))


def _get_single_token(connection: apsw.Connection, term: str) -> str | None:
    split = connection.fts5_tokenizer(_STEMMER, _STEMMER_ARGUMENTS)
    tokens = list(split(term.encode(), apsw.FTS5_TOKENIZE_QUERY, None, include_offsets=False))
    return str(tokens[0][0]) if len(tokens) == 1 else None


def _count_postings(places: Keys) -> Postings:
    """Each occurrence is twice the passage's key, plus one if it is in the text and not in the context."""
    passages, numbers = np.unique(places >> 1, return_inverse=True)
    counts = np.bincount(2 * numbers + (places & 1), minlength=2 * len(passages)).astype(np.float32)
    return Postings(passages, counts[0::2].copy(), counts[1::2].copy())


def read_columns(
    connection: apsw.Connection, names: tuple[str, ...], rest: str, *parameters: Any
) -> list[Keys]:
    """Each integer column is fetched as one string, which is several times as fast as fetching rows."""
    select = ", ".join(f"group_concat({name})" for name in names)
    [row] = connection.execute(f"SELECT {select} {rest}", parameters)
    return [parse_integers(column) for column in row]
