"""A cache of passage data and postings, so that a search need not query SQLite for each passage.

A passage never changes and its key is never used again, so catching up means reading the keys past the last
one seen. Arrays are replaced and never altered, so threads read them without a lock.

A process starts from the file `index/passages` if there is one, and catches up from there.
"""

import threading
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from perdure._base.errors import Damaged
from perdure._base.filters import Filter
from perdure._storage.derived import PREFIX_MARK
from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.filtered_set import FilteredSet, Passages, advance, build
from perdure._storage.sqlite.index_file import BadIndexFile, IndexWriter
from perdure._storage.sqlite.index_folder import IndexFolder
from perdure._storage.sqlite.postings import Postings, read_columns, read_postings, read_postings_after
from perdure._storage.sqlite.vector_sets import Keys, parse_integers

_KEPT_SELECTIONS = 6
_FOLLOWED_PASSAGES = 5000  # After a larger write, a filter is evaluated again when it is used.
_KEPT_OCCURRENCES = 4_000_000  # At 16 bytes each.
_TERM_OVERHEAD = 40  # The fixed cost of caching a term, in postings.
_NEWER_COST = 30  # Reading only a term's newer occurrences takes this many times as long for each.
_RARE_PASSAGES = 10  # A term in fewer passages is not worth caching.
_FILE = "passages"
_COMPARED_PASSAGES = 32


class _VectorKeys:
    """The key of each passage's embedding.

    All versions of the cache share it, because it is slow to build.
    """

    def __init__(self, passages: int = 0, vectors: int = 0, known: Keys | None = None) -> None:
        self._lock = threading.Lock()
        self._passages, self._vectors = passages, vectors
        self._known: Keys = np.zeros(1, np.int64) if known is None else known

    def up_to(self, connection: apsw.Connection, passages: int, vectors: int) -> Keys:
        with self._lock:
            if (passages, vectors) > (self._passages, self._vectors):
                known = _grow(self._known, passages + 2)
                pairs = "FROM passages p JOIN embeddings e ON e.digest = p.digest"
                newer = (f"e.key > {self._vectors}", f"p.key > {self._passages}")
                for condition in newer if self._passages else ("true",):
                    keys, theirs = read_columns(connection, ("p.key", "e.key"), f"{pairs} WHERE {condition}")
                    known[keys] = theirs
                self._passages, self._vectors, self._known = passages, vectors, known
            return self._known


class _Saved(NamedTuple):
    """What a cache starts from: an older cache's arrays, or the file's."""

    version: tuple[int, int]
    records: Keys
    lengths: Keys
    vectors: _VectorKeys


class PassageCache:
    """Each passage's record, length and vector as of one version. By key, and 0 where there is none."""

    def __init__(
        self, connection: apsw.Connection, version: tuple[int, int], old: "PassageCache | None"
    ) -> None:
        self.version = version
        self.count = count = connection.execute("SELECT count(*) FROM passages").get
        start = _Saved(old.version, old._records, old._lengths, old._vectors) if old else _load(connection)
        known, size = _find_last_known(connection, start, version, count) if start else 0, version[1] + 2
        self._records: Keys = _grow(start.records[: known + 1] if start else None, size)
        self._lengths: Keys = _grow(start.lengths[: known + 1] if start else None, size)
        self._vectors: _VectorKeys = start.vectors if start else _VectorKeys()
        self._terms: dict[str, tuple[int, Postings]] = old._terms if old and old.version < version else {}
        self._kept: int = old._kept if old else 0
        self._filtered_sets: dict[str, FilteredSet] = {}
        self._allowed: dict[str, tuple[int, NDArray[np.bool_]]] = {}

        # The index holds both columns, and is far smaller than the table.
        newer = "WHERE key > ?" if known else "INDEXED BY passages_by_record WHERE ? = 0"
        keys, records = read_columns(connection, ("key", "record"), f"FROM passages {newer}", known)
        self._records[keys] = records
        self._drop_deleted(connection, count)
        self.is_behind: bool = old.is_behind if old else len(keys) > _count_tolerated(count)
        """Whether this process had to read many passages that the file lacks."""
        keys, lengths = _read_lengths(connection, known, version[1])
        self._lengths[keys] = lengths
        if old and old.version < version:
            self._advance_filters(connection, old)

    def _advance_filters(self, connection: apsw.Connection, old: "PassageCache") -> None:
        end = len(old._records) - 1
        added = np.flatnonzero(self._records[end:]) + end
        if not old._filtered_sets or len(added) > _FOLLOWED_PASSAGES:
            return
        is_whole = old.count + len(added) == self.count
        gone = added[:0] if is_whole else np.flatnonzero(old._records[:end] != self._records[:end])
        every = Passages(self._records, self._lengths)
        for name, earlier in old._filtered_sets.items():
            if filtered := advance(connection, earlier, every, self.count, gone, added):
                self._filtered_sets[name] = filtered

    def save(self, connection: apsw.Connection, writer: IndexWriter, embedded: int) -> dict[str, Any]:
        vectors = self._vectors.up_to(connection, self.version[1], embedded)
        for name, array in {"records": self._records, "lengths": self._lengths, "vectors": vectors}.items():
            writer.add_array(name, array.astype(np.uint32) if array.max() < 2**32 else array)
        return {"version": self.version, "embedded": embedded, "count": int(np.count_nonzero(self._records))}

    def _drop_deleted(self, connection: apsw.Connection, count: int) -> None:
        """Most deleted passages are recent, so check the newest first, and stop when all are found."""
        size = len(self._records)
        for start in (size - size // 256, size - size // 16, 0):
            if np.count_nonzero(self._records) != count:
                among = f"WHERE key >= {start}" if start else ""  # With no condition, a narrow index serves.
                [living] = read_columns(connection, ("key",), f"FROM passages {among}")
                self._records[start:] *= _make_mask(living - start, size - start)

    def filter(self, connection: apsw.Connection, selection: Filter) -> FilteredSet:
        name = repr(selection)  # Unlike equality, this tells 1 from true.
        if filtered := self._filtered_sets.get(name):
            return filtered
        filtered = build(connection, selection, Passages(self._records, self._lengths), self.count)
        self._filtered_sets = _add_to_cache(self._filtered_sets, name, filtered)
        return filtered

    def allowed(self, connection: apsw.Connection, selection: Filter, last: int) -> NDArray[np.bool_]:
        """For each embedding up to the `last`, whether a passage in the selection has it."""
        name = repr(selection)
        if (kept := self._allowed.get(name)) and kept[0] == last:
            return kept[1]
        known = self._vectors.up_to(connection, self.version[1], last)
        allowed = _make_mask(known[np.flatnonzero(self.filter(connection, selection).passes)], last + 2)
        allowed[[0, -1]] = False
        self._allowed = _add_to_cache(self._allowed, name, (last, allowed))
        return allowed

    def occurrences(self, connection: apsw.Connection, term: str) -> Postings:
        last = self.version[1]
        seen, kept = self._terms.get(term, (0, None))
        if seen > last:  # A later search kept these, so they lack the passages that were replaced since.
            return self._require_existing(read_postings(connection, term))
        if kept and seen == last:
            return kept
        if kept and (last - seen) * _NEWER_COST < last and not term.endswith(PREFIX_MARK):
            found = self._extend(kept, self._require_existing(read_postings_after(connection, term, seen)))
        else:
            found = self._require_existing(read_postings(connection, term))
        if len(found.passages) < _RARE_PASSAGES:
            return found
        self._kept += len(found.passages) + _TERM_OVERHEAD - (len(kept.passages) if kept else 0)
        if self._kept > _KEPT_OCCURRENCES:
            self._terms, self._kept = {}, 0
        self._terms[term] = (last, found)
        return found

    def _extend(self, kept: Postings, newer: Postings) -> Postings:
        if not len(newer.passages):
            return kept
        living = self._records[kept.passages] > 0
        return Postings._make(np.concatenate([kept[n][living], newer[n]]) for n in range(len(kept)))

    def _require_existing(self, found: Postings) -> Postings:
        if not self._records.take(found.passages, mode="clip").all():
            raise Damaged("The search index names passages that are gone. Run `perdure index --rebuild`.")
        return found


def update_file(connection: apsw.Connection, folder: IndexFolder) -> list[str]:
    """Write the file if it lacks much. Return its name if it is needed. The caller holds the lock."""
    count = connection.execute("SELECT count(*) FROM passages").get
    if count <= maintenance.UNINDEXED_ROWS:
        return []
    change, last, embedded = folder.progress
    if (file := folder.open(_FILE)) and _load(connection):
        added = last - file.facts["version"][1]
        deleted = file.facts["count"] + added - count
        if max(added, deleted, embedded - file.facts["embedded"]) <= _count_tolerated(count):
            return [_FILE]
    cache = PassageCache(connection, (change, last), None)
    folder.publish(_FILE, lambda writer: cache.save(connection, writer, embedded))
    return [_FILE]


def _count_tolerated(count: int) -> int:
    return max(maintenance.UNINDEXED_ROWS, count // 100)


def _load(connection: apsw.Connection) -> _Saved | None:
    folder = IndexFolder(connection)
    if not (file := folder.open(_FILE)):
        return None
    (change, last), embedded = file.facts["version"], file.facts["embedded"]
    try:
        records, lengths, vectors = map(file.array, ("records", "lengths", "vectors"))
    except BadIndexFile as error:
        folder.discard(error)
        return None
    # A copy of the store has the same id and numbers, but from some point on has other passages.
    newest = f"""FROM (SELECT p.key, p.record, ifnull(e.key, 0) AS vector FROM passages p
        LEFT JOIN embeddings e ON e.digest = p.digest AND e.key <= ?
        WHERE p.key <= ? ORDER BY p.key DESC LIMIT {_COMPARED_PASSAGES})"""
    keys, theirs, embeddings = read_columns(connection, ("key", "record", "vector"), newest, embedded, last)
    sized, sizes = _read_lengths(connection, int(keys.min(initial=last)) - 1, last)
    is_other_vector = (embeddings > 0) & (vectors[keys] != embeddings)
    if (records[keys] != theirs).any() or (lengths[sized] != sizes).any() or is_other_vector.any():
        return None
    return _Saved((change, last), records, lengths, _VectorKeys(last, embedded, vectors))


def _find_last_known(connection: apsw.Connection, start: _Saved, version: tuple[int, int], count: int) -> int:
    """The key up to which `start` has all passages of `version`. An older version may have deleted ones."""
    last = min(start.version[1], version[1])
    if version >= start.version or np.count_nonzero(start.records[: last + 1]) == count:
        return last
    [living] = read_columns(connection, ("key",), "FROM passages")
    return int(living[start.records[living] == 0].min(initial=last + 1)) - 1


def _read_lengths(connection: apsw.Connection, after: int, last: int) -> tuple[Keys, Keys]:
    """The passages in a range of keys, and how many words each has."""
    sql = "SELECT group_concat(id), group_concat(hex(sz), '') FROM words_docsize WHERE id > ? AND id <= ?"
    ids, sizes = connection.execute(sql, (after, last)).get
    return parse_integers(ids), _decode_varints(bytes.fromhex(sizes or "")).reshape(-1, 2).sum(axis=1)


def _decode_varints(data: bytes) -> Keys:
    """SQLite's variable-length integers, of which no passage's length needs more than two bytes."""
    raw = np.frombuffer(b"\0" + data, np.uint8).astype(np.int64)
    ends = np.flatnonzero(raw < 128)[1:]
    return np.asarray(raw[ends] + np.maximum(raw[ends - 1] - 128, 0) * 128)


def _grow(old: Keys | None, size: int) -> Keys:
    grown = np.zeros(size, np.int64)
    if old is not None:
        grown[: len(old)] = old
    return grown


def _make_mask(keys: Keys, size: int) -> NDArray[np.bool_]:
    mask = np.zeros(size, np.bool_)
    mask.put(keys, True, mode="clip")
    return mask


def _add_to_cache(kept: dict[str, Any], name: str, value: object) -> dict[str, Any]:
    return dict([*kept.items(), (name, value)][-_KEPT_SELECTIONS:])
