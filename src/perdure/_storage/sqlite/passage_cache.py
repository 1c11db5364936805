"""What a process remembers of the passages, so that a search need not ask SQLite about each one.

A passage never changes and its key is never used again, so catching up means reading the keys past the last
one seen. Arrays are replaced and never altered, so threads read them without a lock.

What a search may count on: the passages that pass its filter, and where a term occurs. All are arrays.
"""

import threading
from typing import Any

import apsw
import numpy as np
from numpy.typing import NDArray

from perdure._base.errors import Damaged
from perdure._base.filters import Filter
from perdure._storage.sqlite import postings
from perdure._storage.sqlite.filtered_set import FilteredSet, Occurrences
from perdure._storage.sqlite.filters import Where
from perdure._storage.sqlite.integers import columns, numbers_in
from perdure._storage.sqlite.scan import Keys

_KEPT_SELECTIONS = 6
_KEPT_OCCURRENCES = 4_000_000  # At 16 bytes each.
_OCCURRENCES_A_TERM = 40  # What keeping a term costs besides.
_NEWER_COST = 30  # Reading only a term's newer occurrences takes this many times as long for each.
_RARE_PASSAGES = 10  # A term in fewer seldom comes again.


class _VectorKeys:
    """Each passage's model vector. All versions of an outline share it, because it is slow to make."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passages = self._vectors = 0
        self._known: Keys = np.zeros(1, np.int64)

    def up_to(self, connection: apsw.Connection, passages: int, vectors: int) -> Keys:
        with self._lock:
            if (passages, vectors) > (self._passages, self._vectors):
                known = _grown(self._known, passages + 2)
                pairs = "FROM passages p JOIN embeddings e ON e.digest = p.digest"
                newer = (f"e.key > {self._vectors}", f"p.key > {self._passages}")
                for condition in newer if self._passages else ("true",):
                    keys, theirs = columns(connection, ("p.key", "e.key"), f"{pairs} WHERE {condition}")
                    known[keys] = theirs
                self._passages, self._vectors, self._known = passages, vectors, known
            return self._known


class PassageCache:
    """Each passage's record, length and vector as of one version. By key, and 0 where there is none."""

    def __init__(
        self, connection: apsw.Connection, version: tuple[int, int], old: "PassageCache | None"
    ) -> None:
        self.version = version
        count = connection.execute("SELECT count(*) FROM passages").get
        known, size = old._known_of(connection, version, count) if old else 0, version[1] + 2
        self._records: Keys = _grown(old._records[: known + 1] if old else None, size)
        self._lengths: Keys = _grown(old._lengths[: known + 1] if old else None, size)
        self._vectors: _VectorKeys = old._vectors if old else _VectorKeys()
        self._terms: dict[str, tuple[int, Occurrences]] = old._terms if old and old.version < version else {}
        self._kept: int = old._kept if old else 0
        self._scopes: dict[str, FilteredSet] = {}
        self._allowed: dict[str, tuple[int, NDArray[np.bool_]]] = {}

        # The index holds both columns, and is far smaller than the table.
        newer = "WHERE key > ?" if known else "INDEXED BY passages_by_record WHERE ? = 0"
        keys, records = columns(connection, ("key", "record"), f"FROM passages {newer}", known)
        self._records[keys] = records
        self._drop_deleted(connection, count)
        sql = "SELECT group_concat(id), group_concat(hex(sz), '') FROM words_docsize WHERE id > ? AND id <= ?"
        ids, sizes = connection.execute(sql, (known, version[1])).get
        self._lengths[numbers_in(ids)] = _varints(bytes.fromhex(sizes or "")).reshape(-1, 2).sum(axis=1)

    def _drop_deleted(self, connection: apsw.Connection, count: int) -> None:
        """Most were written lately, so look among the newest first, and stop when all are found."""
        size = len(self._records)
        for start in (size - size // 256, size - size // 16, 0):
            if np.count_nonzero(self._records) != count:
                among = f"WHERE key >= {start}" if start else ""  # With no condition, a narrow index serves.
                [living] = columns(connection, ("key",), f"FROM passages {among}")
                self._records[start:] *= _mask(living - start, size - start)

    def _known_of(self, connection: apsw.Connection, version: tuple[int, int], count: int) -> int:
        """Up to which key this holds all the passages of a version. An earlier one may have some it lacks."""
        last = min(self.version[1], version[1])
        if version >= self.version or np.count_nonzero(self._records[: last + 1]) == count:
            return last
        [living] = columns(connection, ("key",), "FROM passages")
        return int(living[self._records[living] == 0].min(initial=last + 1)) - 1

    def scope(self, connection: apsw.Connection, selection: Filter) -> FilteredSet:
        name = repr(selection)  # Unlike equality, this tells 1 from true.
        if scope := self._scopes.get(name):
            return scope
        passes = self._records > 0
        if selection != Filter():
            where = Where(selection)
            [chosen] = columns(connection, ("r.key",), f"FROM records r WHERE {where.sql}", *where.parameters)
            passes &= np.isin(self._records, chosen, kind="table")
        passages = np.flatnonzero(passes)
        slots = np.full(len(passes), -1, np.int32)
        slots[passages] = np.arange(len(passages))
        lengths = self._lengths[passages]
        records = _numbered(self._records[passages])
        record_lengths = _relative(np.bincount(records, lengths))
        share = len(passages) / max(int(np.count_nonzero(self._records)), 1)
        scope = FilteredSet(passages, slots, _relative(lengths), records, record_lengths, share)
        self._scopes = _with(self._scopes, name, scope)
        return scope

    def allowed(self, connection: apsw.Connection, selection: Filter, last: int) -> NDArray[np.bool_]:
        """For each model vector up to the `last`, whether a passage in the selection has it."""
        name = repr(selection)
        if (kept := self._allowed.get(name)) and kept[0] == last:
            return kept[1]
        known = self._vectors.up_to(connection, self.version[1], last)
        allowed = _mask(known[self.scope(connection, selection).passages], last + 2)
        allowed[[0, -1]] = False
        self._allowed = _with(self._allowed, name, (last, allowed))
        return allowed

    def occurrences(self, connection: apsw.Connection, term: str) -> Occurrences:
        last = self.version[1]
        seen, kept = self._terms.get(term, (0, None))
        if kept and seen >= last:
            return kept
        if kept and (last - seen) * _NEWER_COST < last:
            found = self._extended(kept, self._existing(postings.past(connection, term, seen)))
        else:
            found = self._existing(postings.read(connection, term))
        if len(found.passages) < _RARE_PASSAGES:
            return found
        self._kept += len(found.passages) + _OCCURRENCES_A_TERM - (len(kept.passages) if kept else 0)
        if self._kept > _KEPT_OCCURRENCES:
            self._terms, self._kept = {}, 0
        self._terms[term] = (last, found)
        return found

    def _extended(self, kept: Occurrences, newer: Occurrences) -> Occurrences:
        if not len(newer.passages):
            return kept
        living = self._records[kept.passages] > 0
        return Occurrences._make(np.concatenate([kept[n][living], newer[n]]) for n in range(len(kept)))

    def _existing(self, found: Occurrences) -> Occurrences:
        if not self._records.take(found.passages, mode="clip").all():
            raise Damaged("The search index names passages that are gone. Run `perdure index --rebuild`.")
        return found


def _varints(data: bytes) -> Keys:
    """SQLite's variable-length integers, of which no passage's length needs more than two bytes."""
    raw = np.frombuffer(b"\0" + data, np.uint8).astype(np.int64)
    ends = np.flatnonzero(raw < 128)[1:]
    return np.asarray(raw[ends] + np.maximum(raw[ends - 1] - 128, 0) * 128)


def _grown(old: Keys | None, size: int) -> Keys:
    grown = np.zeros(size, np.int64)
    if old is not None:
        grown[: len(old)] = old
    return grown


def _mask(keys: Keys, size: int) -> NDArray[np.bool_]:
    mask = np.zeros(size, np.bool_)
    mask.put(keys, True, mode="clip")
    return mask


def _numbered(keys: Keys) -> Keys:
    """Each key's rank among the distinct ones, without the sort that np.unique needs."""
    is_present = np.zeros(keys.max(initial=0) + 1, np.bool_)
    is_present[keys] = True
    ranks: Keys = (is_present.cumsum() - 1)[keys]
    return ranks


def _relative(lengths: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(lengths * (len(lengths) / max(lengths.sum(), 1)), np.float32)


def _with(kept: dict[str, Any], name: str, value: object) -> dict[str, Any]:
    return dict([*kept.items(), (name, value)][-_KEPT_SELECTIONS:])
