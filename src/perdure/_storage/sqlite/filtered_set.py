"""The passages that pass a filter, with the totals that BM25 needs. A set can follow a small write."""

from typing import NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from perdure._base.filters import Filter
from perdure._storage.rows import dumps
from perdure._storage.sqlite.filters import Where
from perdure._storage.sqlite.vector_sets import Keys, parse_integers


class Passages(NamedTuple):
    """Each passage's record and number of words, by key. The record is 0 where there is no passage."""

    records: Keys
    lengths: Keys


class FilteredSet(NamedTuple):
    selection: Filter
    collection: int | None
    """The key of the selection's collection. Its name may pass to another."""
    every: Passages
    passes: NDArray[np.bool_]
    """By passage key. The last element is False, and covers all larger keys."""
    record_sizes: NDArray[np.int32]
    """By record key: how many of its passages pass, and how many words they hold."""
    passages: int
    records: int
    words: int
    share: float
    """The fraction of the store's passages that is in the set."""

    def measure_passages(self, keys: Keys) -> NDArray[np.float32]:
        """Their lengths, as a multiple of the average."""
        return np.asarray(self.every.lengths[keys] * (self.passages / max(self.words, 1)), np.float32)

    def measure_records(self, keys: Keys) -> NDArray[np.float32]:
        return np.asarray(self.record_sizes[1][keys] * (self.records / max(self.words, 1)), np.float32)


def build(connection: apsw.Connection, selection: Filter, every: Passages, total: int) -> FilteredSet:
    """`total` is the number of passages in the store."""
    passes = every.records > 0
    if selection != Filter():
        passes &= np.isin(every.records, _select_records(connection, selection), kind="table")
    records, lengths = every.records[passes], every.lengths[passes]
    sizes = np.array([np.bincount(records), np.bincount(records, lengths)], np.int32)
    totals = len(records), int(np.count_nonzero(sizes[0])), int(lengths.sum())
    collection = _find_collection(connection, selection)
    return FilteredSet(selection, collection, every, passes, sizes, *totals, len(records) / max(total, 1))


def advance(
    connection: apsw.Connection, old: FilteredSet, every: Passages, total: int, gone: Keys, added: Keys
) -> FilteredSet | None:
    """The set after some passages have gone and others were added, or None if it must be built again.

    A record that is replaced gets new passages, so only the records of those need testing.
    """
    selection = old.selection
    # An append changes these without replacing the record's passages.
    if selection.since or selection.until or selection.updated_since or selection.where or selection.tags:
        return None
    if old.collection != _find_collection(connection, selection):
        return None
    gone, touched = gone[old.passes[gone]], every.records[added]
    is_chosen = np.isin(touched, _select_records(connection, selection, np.unique(touched)))
    passes = np.pad(old.passes, (0, len(every.records) - len(old.passes)))
    room = max(0, int(touched.max(initial=0)) + 1 - old.record_sizes.shape[1])
    sizes = np.pad(old.record_sizes, ((0, 0), (0, room)))
    words = old.words
    for keys, source, sign in ((gone, old.every, -1), (added[is_chosen], every, 1)):
        passes[keys] = sign > 0
        np.add.at(sizes[0], source.records[keys], sign)
        np.add.at(sizes[1], source.records[keys], sign * source.lengths[keys])
        words += sign * int(source.lengths[keys].sum())
    if (
        not _are_whole(connection, np.unique(touched[is_chosen]), sizes)
        or sizes[0, touched[~is_chosen]].any()
    ):
        return None  # An append has moved a record into the set or out of it.
    count = old.passages - len(gone) + int(is_chosen.sum())
    totals = count, int(np.count_nonzero(sizes[0])), words
    return FilteredSet(selection, old.collection, every, passes, sizes, *totals, count / max(total, 1))


def _are_whole(connection: apsw.Connection, records: Keys, sizes: NDArray[np.int32]) -> bool:
    sql = "SELECT count(*) FROM json_each(?) CROSS JOIN passages ON record = value"
    return bool(connection.execute(sql, [dumps(records.tolist())]).get == sizes[0, records].sum())


def _select_records(connection: apsw.Connection, selection: Filter, among: Keys | None = None) -> Keys:
    where = Where(selection, probing=among is not None)
    rows = (
        "records r" if among is None else "json_each(?) wanted CROSS JOIN records r ON r.key = wanted.value"
    )
    given = [] if among is None else [dumps(among.tolist())]
    sql = f"SELECT group_concat(r.key) FROM {rows} WHERE {where.sql}"
    return parse_integers(connection.execute(sql, [*given, *where.parameters]).get)


def _find_collection(connection: apsw.Connection, selection: Filter) -> int | None:
    sql = "SELECT key FROM collections WHERE name = ?"
    key: int | None = connection.execute(sql, [selection.collection]).get
    return key
