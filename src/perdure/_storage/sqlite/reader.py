"""All queries. The `Reader` protocol documents the methods."""

import json
import threading
from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

import apsw

from perdure._base import outlines, trust, words
from perdure._base.filters import Filter
from perdure._base.records import Collection, Hit, Record, Relation, Vector
from perdure._base.times import from_microseconds
from perdure._storage import rows, shared
from perdure._storage.derived import CONTEXT_WEIGHT
from perdure._storage.protocol import RANKED_MEMORIES, Matches, Model, RecordKey, Scores, Unembedded
from perdure._storage.rows import dumps, oldest_version_time
from perdure._storage.sqlite.filters import (
    HIT,
    RECORD,
    RELATED,
    TEXT,
    VECTOR,
    WITH_COLLECTION,
    Where,
    match_any,
    relation_field,
)
from perdure._storage.sqlite.vocabulary import Vocabulary

if TYPE_CHECKING:
    from perdure._storage.sqlite.filtered_set import FilteredSet
    from perdure._storage.sqlite.neighbours import Neighbours
    from perdure._storage.sqlite.passage_cache import PassageCache
    from perdure._storage.sqlite.vector_sets import VectorSet

# Sorts after every string with the same start, so that a prefix is a range of an index.
_LAST = "\U0010ffff"
# A filter that lets this share of the passages through is applied after the search for vectors.
_BROAD = 0.5


class SqliteReader:
    machine: str | None = None
    author: str | None = None

    def __init__(self, connection: apsw.Connection, indexes: dict[str, Any]) -> None:
        self._connection = connection
        self._indexes = indexes  # The process's vector indexes and passage cache.
        self._own_cache: PassageCache | None = None

    def _rows(self, sql: str, *parameters: Any) -> Iterator[Any]:
        return self._connection.execute(sql, parameters)

    def _value(self, sql: str, *parameters: Any) -> Any:
        return self._connection.execute(sql, parameters).get

    def _keys(self, select: str, *parameters: Any) -> list[int]:
        """One column of integers, named key. As one JSON array it arrives three times as fast as in rows."""
        keys: list[int] = json.loads(
            self._value(f"SELECT json_group_array(key) FROM ({select})", *parameters)
        )
        return keys

    def _last_key(self, table: str) -> int:
        return self._value("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0

    def state(self, name: str) -> Any:
        return self._value("SELECT value FROM state WHERE name = ?", name)

    def change(self) -> int:
        return int(self.state("change"))

    # Records

    def collection(self, name: str) -> Collection | None:
        row = self._value("SELECT name, id, settings FROM collections WHERE name = ?", name)
        return rows.collection_from(row) if row else None

    def collections(self) -> list[Collection]:
        found = self._rows("SELECT name, id, settings FROM collections ORDER BY key")
        return [rows.collection_from(row) for row in found]

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        sql = f"""SELECT {RECORD} FROM collections c CROSS JOIN json_each(?) wanted
            CROSS JOIN records r ON r.id = wanted.value AND r.collection = c.key WHERE c.name = ?"""
        return {row[0]: rows.record_from(row) for row in self._rows(sql, dumps(ids), collection)}

    def records(
        self, selection: Filter, *, limit: int | None = None, offset: int = 0, newest_first: bool = False
    ) -> Iterator[Record]:
        where = Where(selection)
        order = "r.dated DESC, r.key DESC" if newest_first else "r.key"
        select = f"SELECT r.key FROM records r WHERE {where.sql} ORDER BY {order} LIMIT ? OFFSET ?"
        # Keys first, so that no cursor stays open and SQLite never sorts whole texts.
        for key in self._keys(select, *where.parameters, -1 if limit is None else limit, offset):
            yield self._record(key)

    def top_memories(self, selection: Filter, limit: int) -> list[Record]:
        where = Where(selection)
        select = f"""SELECT key FROM (SELECT r.key, r.project IS NULL AS is_global,
                ifnull(r.memory ->> 'importance', {trust.DEFAULT_IMPORTANCE}) AS importance,
                ifnull(r.memory ->> 'confidence', {trust.INITIAL_CONFIDENCE}) AS confidence,
                max(r.updated, ifnull(unixepoch(r.memory ->> 'used') * 1000000, r.updated)) AS active
                FROM records r WHERE {where.sql}
                AND r.key NOT IN (SELECT r.key FROM {RELATED} WHERE f.name = ?)
                ORDER BY r.key DESC LIMIT {RANKED_MEMORIES})
            WHERE confidence > 0 ORDER BY is_global, {rows.weight_sql("max")} DESC, key DESC LIMIT ?"""
        keys = self._keys(select, *where.parameters, relation_field("supersedes"), limit)
        return [self._record(key) for key in keys]

    def _record(self, key: int) -> Record:
        return rows.record_from(
            self._value(f"SELECT {RECORD} FROM records r {WITH_COLLECTION} WHERE r.key = ?", key)
        )

    def record_keys(self, selection: Filter) -> list[RecordKey]:
        where = Where(selection)
        sql = f"SELECT c.name, r.id FROM records r {WITH_COLLECTION} WHERE {where.sql} ORDER BY r.key"
        return [RecordKey(*row) for row in self._rows(sql, *where.parameters)]

    def find(self, id: str, collection: str | None, *, prefix: bool, earlier: bool) -> list[RecordKey]:
        versions = (
            f"(SELECT * FROM versions WHERE replaced >= {oldest_version_time()} AND NOT {shared.IS_UNDONE})"
        )
        table = versions if earlier else "records"
        sql = f"""SELECT DISTINCT c.name, r.id FROM {table} r {WITH_COLLECTION}
            WHERE r.id BETWEEN ? AND ? AND c.name = ifnull(?, c.name) LIMIT 6"""
        return [RecordKey(*row) for row in self._rows(sql, id, id + _LAST if prefix else id, collection)]

    def count(self, selection: Filter) -> int:
        where = Where(selection)
        return int(self._value(f"SELECT count(*) FROM records r WHERE {where.sql}", *where.parameters))

    def kinds(self) -> dict[str, int]:
        return dict(self._rows("SELECT kind, count(*) FROM records GROUP BY kind"))

    def tags(self) -> list[str]:
        lists = self._rows("SELECT DISTINCT tags FROM records WHERE tags != '[]'")
        return sorted({tag for (tags,) in lists for tag in json.loads(tags)})

    def projects(self) -> list[str]:
        sql = "SELECT DISTINCT project FROM records WHERE project IS NOT NULL ORDER BY project"
        return [name for (name,) in self._rows(sql)]

    def last_version(self, record_key: RecordKey, *, undone: bool = False) -> Record | None:
        sql = f"SELECT record, {VECTOR} FROM versions WHERE key = ? AND replaced >= ?"
        row = self._value(sql, self._last_version_key(record_key, undone), oldest_version_time())
        return rows.version_from(row[0], record_key.collection, row[1]) if row else None

    def removed(self) -> dict[RecordKey, datetime]:
        sql = f"""SELECT c.name, r.id, max(r.replaced) FROM versions r {WITH_COLLECTION}
            WHERE r.replaced >= ? AND NOT {shared.IS_UNDONE}
            AND NOT EXISTS (SELECT 1 FROM records WHERE collection = r.collection AND id = r.id)
            GROUP BY c.name, r.id"""
        found = self._rows(sql, oldest_version_time())
        return {RecordKey(name, id): from_microseconds(time) for name, id, time in found}

    def _last_version_key(self, record_key: RecordKey, undone: bool) -> int | None:
        sql = f"""SELECT r.key FROM versions r {WITH_COLLECTION}
            WHERE c.name = ? AND r.id = ? AND {shared.IS_UNDONE} = ? ORDER BY r.key DESC LIMIT 1"""
        key: int | None = self._value(sql, *record_key, undone)
        return key

    def related_to(self, record_key: RecordKey) -> list[Relation]:
        types = {relation_field(type): type for type in trust.RELATIONS}
        sql = f"""SELECT f.name, s.id FROM {RELATED} {WITH_COLLECTION}
            WHERE f.name IN (SELECT value FROM json_each(?)) AND f.value = ?3 AND c.name = ?2"""
        return [Relation(types[name], id) for name, id in self._rows(sql, dumps(list(types)), *record_key)]

    def superseded_passages(self) -> set[int]:
        select = f"SELECT p.key FROM {RELATED} CROSS JOIN passages p ON p.record = r.key WHERE f.name = ?"
        return set(self._keys(select, relation_field("supersedes")))

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        sql = "SELECT name, value FROM marks WHERE topic = ? AND name BETWEEN ? AND ?"
        return {name: json.loads(value) for name, value in self._rows(sql, namespace, prefix, prefix + _LAST)}

    def namespaces(self) -> list[str]:
        return [namespace for (namespace,) in self._rows("SELECT DISTINCT topic FROM marks")]

    def get_state(self, namespace: str, name: str) -> Any:
        return json.loads(
            self._value("SELECT value FROM marks WHERE topic = ? AND name = ?", namespace, name) or "null"
        )

    # Keyword search

    def passage_count(self) -> int:
        return int(self._own_cache.count if self._own_cache else self._value("SELECT count(*) FROM passages"))

    def frequencies(self, terms: Sequence[str], most: int) -> dict[str, int]:
        return self._vocabulary().count(self._connection, terms, most)

    def _vocabulary(self) -> Vocabulary:
        version = (self.change(), self._last_key("passages"))
        kept: tuple[object, Vocabulary] | None = self._indexes.get("vocabulary")
        if kept is None or kept[0] != version:
            kept = self._indexes["vocabulary"] = version, Vocabulary()
        return kept[1]

    def keyword_scores(self, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
        where = Where(selection, probing=True)
        join = "CROSS JOIN passages p ON p.key = words.rowid CROSS JOIN records r ON r.key = p.record"
        sql = f"""SELECT words.rowid, -bm25(words, {CONTEXT_WEIGHT}, 1.0) AS score
            FROM words {join if selection != Filter() else ""} WHERE words MATCH ? AND {where.sql}
            ORDER BY score DESC, words.rowid LIMIT ?"""
        return dict(self._rows(sql, match_any(terms), *where.parameters, limit))

    def matches(self, terms: Sequence[str], selection: Filter) -> Matches:
        from perdure._storage.sqlite.bm25 import SqliteMatches

        found = ((term, self._passage_cache().occurrences(self._connection, term)) for term in terms)
        return SqliteMatches(self._filtered_set(selection), found)

    def _filtered_set(self, selection: Filter) -> "FilteredSet":
        return self._passage_cache().filter(self._connection, selection)

    def filter_indexed_terms(self, terms: Sequence[str]) -> list[str]:
        return list(filter(self.frequencies(terms, 1).__getitem__, terms))

    def _passage_cache(self) -> "PassageCache":
        from perdure._storage.sqlite.passage_cache import PassageCache

        if self._own_cache is None:
            version = (self.change(), self._last_key("passages"))
            with self._indexes.setdefault("passages lock", threading.Lock()):  # Each builds on the last.
                kept = self._indexes.get("passages")
                is_current = kept and kept.version == version
                self._own_cache = kept if is_current else PassageCache(self._connection, version, kept)
                if not kept or version > kept.version:
                    self._indexes["passages"] = self._own_cache
        assert self._own_cache
        return self._own_cache

    def hits(self, scores: Scores) -> list[Hit]:
        sql = f"""SELECT p.key, p.text, p.first_line, p.last_line, p.heading, {HIT}
            FROM json_each(?) wanted CROSS JOIN passages p ON p.key = wanted.value
            CROSS JOIN records r ON r.key = p.record {WITH_COLLECTION}"""
        return [
            rows.hit_from(row, text, scores[key], (first, last), heading)
            for key, text, first, last, heading, *row in self._rows(sql, dumps(list(scores)))
        ]

    def heading(self, record_key: RecordKey, line: int) -> str:
        sql = f"""SELECT p.heading FROM records r {WITH_COLLECTION} CROSS JOIN passages p ON p.record = r.key
            WHERE c.name = ? AND r.id = ? AND ? BETWEEN p.first_line AND p.last_line LIMIT 1"""
        return self._value(sql, *record_key, line) or ""

    def outlines(self, selection: Filter, name: str | None = None) -> list[Hit]:
        where = Where(selection)
        sql = f"""SELECT y.outline, {HIT} FROM records r {WITH_COLLECTION}
            CROSS JOIN symbols y ON y.record = r.key
            WHERE {where.sql} AND r.kind = 'code' AND instr(y.names, ?) ORDER BY r.key"""
        found = self._rows(sql, *where.parameters, outlines.encode_name(name) if name else " ")
        return [rows.hit_from(row, outline, 1.0) for outline, *row in found]

    # Vector search. numpy is imported only here, to keep start-up fast.

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        from perdure._storage.sqlite.neighbours import VectorFilter
        from perdure._storage.sqlite.vector_sets import find_given

        vectors = find_given(self._connection, selection.collection)
        whole = Filter(selection.collection)

        def passing(among: Sequence[int] | None) -> list[int]:
            if among is None:
                where = Where(selection)
                return self._keys(f"SELECT r.key FROM records r WHERE {where.sql}", *where.parameters)
            where = Where(selection._replace(collection=None), probing=True)
            select = "SELECT r.key FROM json_each(?) wanted CROSS JOIN records r ON r.key = wanted.value"
            if selection == whole._replace(where=selection.where):  # It needs only the keys.
                select = "SELECT r.key FROM (SELECT value AS key FROM json_each(?)) r"
            return self._keys(f"{select} WHERE {where.sql}", dumps(among), *where.parameters)

        only = None if selection == whole else VectorFilter(passing, f"{vectors.version} {selection}")
        distances = self._index(vectors).nearest(vectors, only, vector, limit)
        sql = f"""SELECT r.key, {TEXT}, {HIT} FROM json_each(?) wanted
            CROSS JOIN records r ON r.key = wanted.value {WITH_COLLECTION}"""
        return [
            rows.hit_from(row, text, 1 - distances[key], distance=distances[key])
            for key, text, *row in self._rows(sql, dumps(list(distances)))
        ]

    def semantic_scores(self, vector: Vector, selection: Filter, limit: int) -> Scores:
        import numpy as np

        from perdure._storage.sqlite.neighbours import VectorFilter
        from perdure._storage.sqlite.vector_sets import find_embedded

        model = self.model()
        if model is None:
            return {}
        vectors = find_embedded(self._connection, model.fingerprint)
        version, filtered = vectors.version, self._filtered_set(selection)

        def passing(among: Sequence[int] | None) -> list[int]:
            allowed = self._passage_cache().allowed(self._connection, selection, version)
            keys = np.flatnonzero(allowed) if among is None else np.array(among, np.int64)
            passed: list[int] = keys[allowed.take(keys, mode="clip")].tolist()
            return passed

        only = VectorFilter(passing, f"{self._passage_cache().version} {version} {selection}")
        index = self._index(vectors)
        if _BROAD <= filtered.share < 1:  # Fetching extra results is faster than filtering, and often enough.
            nearest = index.nearest(vectors, None, vector, int(1.3 * limit / filtered.share))
            if len(scores := self._holders(nearest, filtered, limit)) == limit:
                return scores
        nearest = index.nearest(vectors, None if filtered.share == 1 else only, vector, limit)
        return self._holders(nearest, filtered, limit)

    def _holders(self, distances: dict[int, float], filtered: "FilteredSet", limit: int) -> Scores:
        """Identical passages share one vector, so each vector maps to its passages in the filtered set."""
        uses = """SELECT p.key, e.key FROM json_each(?) wanted CROSS JOIN embeddings e ON e.key = wanted.value
            CROSS JOIN passages p ON p.digest = e.digest"""
        with closing(self._connection.execute(uses, [dumps(list(distances))])) as found:
            passed = ((passage, 1 - distances[key]) for passage, key in found if filtered.passes[passage])
            return dict(islice(passed, limit))

    def vectors(self, passages: Sequence[int]) -> dict[int, Vector]:
        from perdure._storage.sqlite.vector_sets import batches

        sql = """SELECT p.key, e.vector FROM json_each(?) wanted CROSS JOIN passages p ON p.key = wanted.value
            CROSS JOIN embeddings e ON e.digest = p.digest"""
        found = batches(self._rows(sql, dumps(passages)))
        return {key: row for keys, matrix in found for key, row in zip(keys.tolist(), matrix, strict=True)}

    def embeddings(self, digests: Sequence[int]) -> dict[int, Vector]:
        sql = "SELECT digest, vector FROM json_each(?) CROSS JOIN embeddings ON digest = value"
        return {digest: array("f", vector) for digest, vector in self._rows(sql, dumps(digests))}

    def _index(self, vectors: "VectorSet") -> "Neighbours":
        from perdure._storage.sqlite.neighbours import Neighbours

        name, indexes = vectors.name, self._indexes
        index: Neighbours = indexes.get(name) or indexes.setdefault(name, Neighbours(vectors.distance))
        return index

    # Pending work

    def model(self) -> Model | None:
        stored = self.state("model")
        return Model(*json.loads(stored)) if stored else None

    def pending(self) -> int:
        return int(self._value("SELECT (SELECT count(*) FROM backlog) + (SELECT count(*) FROM stale)"))

    def backlog(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        where = Where(selection, probing=True)
        only, keys = (
            ("", [])
            if among is None
            else ("AND b.passage IN (SELECT value FROM json_each(?))", [dumps(among)])
        )
        sql = f"""SELECT p.key, p.digest, r.title, p.heading, p.text FROM backlog b
            CROSS JOIN passages p ON p.key = b.passage CROSS JOIN records r ON r.key = p.record
            WHERE {where.sql} {only} ORDER BY b.passage DESC LIMIT ?"""
        found = self._rows(sql, *where.parameters, *keys, limit)
        return [Unembedded(key, digest, words.format_for_model(*passage)) for key, digest, *passage in found]

    def stale(self, limit: int) -> list[Record]:
        keys = self._keys("SELECT record AS key FROM stale LIMIT ?", limit)
        return shared.take_batch(map(self._record, keys))
