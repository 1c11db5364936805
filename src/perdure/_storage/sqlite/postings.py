"""Where a term occurs, and how often, as the full-text index has it."""

import shlex

import apsw
import numpy as np

from perdure._storage.derived import TOKENIZER
from perdure._storage.sqlite.filtered_set import Occurrences
from perdure._storage.sqlite.integers import columns
from perdure._storage.sqlite.reader import any_of
from perdure._storage.sqlite.scan import Keys

_STEMMER, *_STEMMER_ARGUMENTS = shlex.split(TOKENIZER)
# The first statement makes a lost index fail as a missing table does, which is reported as damage.
_PLACES = """SELECT 1 FROM words WHERE rowid = 0;
    CREATE VIRTUAL TABLE IF NOT EXISTS temp.places USING fts5vocab(main, words, instance)"""


def read(connection: apsw.Connection, term: str) -> Occurrences:
    """Listing them takes a fifth of the time that FTS5 takes to score them."""
    if (token := _only_token(connection, term)) is None:
        return _of_phrase(connection, term, 0)
    connection.execute(_PLACES).fetchall()
    [places] = columns(connection, ("2 * doc + (col = 'text')",), "FROM temp.places WHERE term = ?", token)
    return _counted(places)


def past(connection: apsw.Connection, term: str, seen: int) -> Occurrences:
    """Those past a key. The list of all places cannot be entered halfway, but a match can."""
    if _only_token(connection, term) is None:
        return _of_phrase(connection, term, seen)
    sql = "SELECT rowid, hits_by_column(words) FROM words WHERE words MATCH ? AND rowid > ?"
    rows = connection.execute(sql, (any_of([term]), seen))
    return _counted(np.array([2 * key + column for key, found in rows for column in found], np.int64))


def _of_phrase(connection: apsw.Connection, term: str, seen: int) -> Occurrences:
    """A phrase counts once."""
    matching = "FROM words WHERE words MATCH ? AND rowid > ?"
    [above] = columns(connection, ("2 * rowid",), matching, f"context: {any_of([term])}", seen)
    [within] = columns(connection, ("2 * rowid + 1",), matching, f"text: {any_of([term])}", seen)
    return _counted(np.concatenate([above, within]))


def _only_token(connection: apsw.Connection, term: str) -> str | None:
    split = connection.fts5_tokenizer(_STEMMER, _STEMMER_ARGUMENTS)
    tokens = list(split(term.encode(), apsw.FTS5_TOKENIZE_QUERY, None, include_offsets=False))
    return str(tokens[0][0]) if len(tokens) == 1 else None


def _counted(places: Keys) -> Occurrences:
    """A place is twice a passage's key, plus one if it is in the text and not in the context."""
    passages, numbers = np.unique(places >> 1, return_inverse=True)
    counts = np.bincount(2 * numbers + (places & 1), minlength=2 * len(passages)).astype(np.float32)
    return Occurrences(passages, counts[0::2].copy(), counts[1::2].copy())
