"""All queries. The `Reader` protocol documents the methods."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from perdure._base import filters, limits, outlines, trust
from perdure._base.filters import Filter
from perdure._base.paths import qualify, unqualify
from perdure._base.records import Collection, Hit, Record, Relation, Vector
from perdure._base.times import from_microseconds
from perdure._base.words import format_for_model
from perdure._ext.postgres import keyword, vector_indexes, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.filters import TEXT, Where, by_id, starts_with
from perdure._ext.postgres.matches import PostgresMatches
from perdure._ext.postgres.nearest import CompiledFilter, Index, Search, Space
from perdure._ext.postgres.roles import Rights
from perdure._ext.postgres.schema import State
from perdure._storage import rows, shared
from perdure._storage.protocol import RANKED_MEMORIES, Matches, Model, RecordKey, Scores, Unembedded

# In every query, r is a row of records.
NAME = "(SELECT name FROM collections WHERE key = r.collection)"
RECORD = f"""r.id, {TEXT}, {NAME}, r.kind, r.title, r.tags, r.metadata, r.source, r.project, r.created,
    r.updated, (SELECT vector FROM vectors WHERE key = r.key
        AND space + 0 = r.collection), r.origin, r.author,
    r.memory"""
KEY_OF_COLLECTION = "(SELECT key FROM collections WHERE short(name) = short($1))"
_HIT = "r.id, {}, r.kind, r.title, r.source, r.tags, r.metadata, r.project, r.updated"
_HIT_COLUMNS = _HIT.count(",") + 1
# Each relation f is from the memory s to the memory r.
_INCOMING = f"""ARRAY(SELECT ARRAY[f.type, s.id] FROM relations f JOIN records s ON s.key = f.record
    WHERE short(f.target) = short(r.id) AND s.collection + 0 = r.collection AND {shared.IS_TRUSTED_RELATION}
    ORDER BY s.key + 0)"""
_SUPERSEDED = f"""relations f, LATERAL (SELECT * FROM records WHERE key = f.record OFFSET 0) s,
    {by_id("records", "f.target", "s.collection")} r
    WHERE f.type = 'supersedes' AND {shared.IS_TRUSTED_RELATION}"""

_PAGE_RECORDS = 250
# The server ranks in single precision, so a few more are fetched and all are measured again.
_SPARE_NEIGHBOURS = 2
_INDEX_CACHE_SECONDS = 2.0
# In a large selection the totals change little and are slow to compute, so they are cached for a while.
_MANY_PASSAGES, _TOTALS_SECONDS = 10_000, 60.0
_CACHE_ENTRIES, _CACHED_TERMS = 500, 5000


def by_key(table: str, key: str) -> str:
    """One row, for a FROM list. OFFSET keeps it one lookup, whatever the statistics say."""
    return f"LATERAL (SELECT * FROM {table} WHERE key = {key} OFFSET 0)"


def _memory_value(name: str, type: str) -> str:
    """A number or a time in the column `memory`. PostgreSQL's JSON types would refuse a string with NUL."""
    after = f"""split_part(encode(r.memory, 'escape'), '"{name}":', 2)"""
    return f"""CASE WHEN position('"{name}":null' IN r.memory) = 0
        THEN nullif(btrim(split_part({after}, ',', 1), '"}}'), '')::{type} END"""


@dataclass
class _Facts:
    """What searches have learnt about one edition of the store. The next write makes all of it void."""

    edition: tuple[str, int]
    pending: int | None = None
    superseded: frozenset[int] = frozenset()
    frequencies: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each term, how many passages hold it, and up to which number they were counted."""


class Client:
    """This client's identity, and a cache that saves round trips. Threads share it without a lock."""

    def __init__(self, machine: str, author: str) -> None:
        self.machine, self.author = machine, author
        self.cache: dict[tuple[object, ...], Any] = {}

    def keep(self, name: tuple[object, ...], fact: Any) -> Any:
        if len(self.cache) > _CACHE_ENTRIES:
            self.cache = {}
        self.cache[name] = fact
        return fact


class PostgresReader:
    _is_read_only = True

    def __init__(self, session: Session, state: State, client: Client) -> None:
        self.machine: str | None = client.machine
        self.author: str | None = client.author
        self.session, self.state, self._client = session, state, client
        self._rows, self._value = session.rows, session.value
        self.rights = Rights(session)
        self._matched: dict[str, list[int]] = {}
        self._vectors: dict[int, bytes] = {}  # Those of a search's candidates, by digest.
        # Callers look up each memory among hits and rules, so those come with their records and relations.
        self._memories: dict[RecordKey, tuple[Any, list[Relation]]] = {}

    def change(self) -> int:
        return self.state.change

    def _get_facts(self) -> _Facts:
        fresh = _Facts((self.state.store, self.state.edition))
        if not self._is_read_only:  # A writer's view changes as it goes.
            return fresh
        # A replica may show parallel commits in another order, so editions compare only on one server.
        name = ("facts", self.session.connection.info.host, self.session.connection.info.port)
        known: _Facts | None = self._client.cache.get(name)
        if known is None or known.edition != fresh.edition or len(known.frequencies) > _CACHED_TERMS:
            known = self._client.cache[name] = fresh
        return known

    def _read_facts(self) -> _Facts:
        """Every search needs both of these, so they share a round trip."""
        facts = self._get_facts()
        if facts.pending is None:
            sql = f"""SELECT (SELECT count(*) FROM backlog) + (SELECT count(*) FROM stale),
                ARRAY(SELECT unnest(ARRAY(SELECT key FROM passages WHERE record = r.key))
                    FROM {_SUPERSEDED})"""
            [(pending, superseded)] = self._rows(sql)
            facts.superseded, facts.pending = frozenset(superseded), pending
        return facts

    def _where(self, selection: Filter, parameters: wire.Parameters) -> Where:
        return Where(
            selection, parameters, self.machine, lambda pattern: self._match_regex(pattern, selection)
        )

    def _match_regex(self, pattern: str, selection: Filter) -> list[int]:
        """Match with RE2 in the client. The server's dialect differs, and its matching time is unbounded."""
        among = selection._replace(where=None)
        if (name := repr((pattern, among))) not in self._matched:
            expression = filters.compile_regex(pattern)
            found = self._pages(f"r.key, {TEXT}", self._keys(among))
            self._matched[name] = [key for key, text in found if text is not None and expression.search(text)]
        return self._matched[name]

    # Records

    def _collection(self, name: str) -> Any:
        """Its key, and its row."""
        known = ("collection", self.state.store, self.state.catalogue, name)
        sql = "SELECT key, name, id, settings FROM collections WHERE short(name) = short($1)"
        found = self._client.cache.get(known) or self._client.keep(known, self._rows(sql, name))
        return found[0] if found else None

    def collection(self, name: str) -> Collection | None:
        row = self._collection(name)
        return rows.collection_from(row[1:]) if row else None

    def collections(self) -> list[Collection]:
        return list(
            map(rows.collection_from, self._rows("SELECT name, id, settings FROM collections ORDER BY key"))
        )

    def _record(self, row: Any) -> Record:
        record = rows.record_from((*row[:11], row[11] and wire.floats(row[11]), *row[12:]))
        record.source = record.source and unqualify(self.machine, record.source)
        return record

    def _hit(self, row: Any, *rest: Any, **more: Any) -> Hit:
        hit = rows.hit_from(row, *rest, **more)
        hit.source = hit.source and unqualify(self.machine, hit.source)
        return hit

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        if len(ids) == 1 and (memory := self._memories.get(RecordKey(collection, ids[0]))):
            return {ids[0]: self._record(memory[0])}
        sql = f"""SELECT {RECORD}
            FROM unnest($2::bytea[]) wanted, {by_id("records", "wanted", KEY_OF_COLLECTION)} r"""
        found = self._rows(sql, collection, wire.strings(ids)) if ids else []
        return {row[0]: self._record(row) for row in found}

    def records(
        self, selection: Filter, *, limit: int | None = None, offset: int = 0, newest_first: bool = False
    ) -> Iterator[Record]:
        keys = self._keys(selection, "r.dated DESC, r.key DESC" if newest_first else "r.key", limit, offset)
        yield from (
            self._read_memories(keys) if selection.golden else map(self._record, self._pages(RECORD, keys))
        )

    def top_memories(self, selection: Filter, limit: int) -> list[Record]:
        parameters = wire.Parameters()
        used = f"(date_part('epoch', {_memory_value('used', 'timestamptz')}) * 1000000)::bigint"
        sql = f"""SELECT ARRAY(SELECT key FROM (SELECT r.key, r.project IS NULL AS is_global,
                coalesce({_memory_value("importance", "numeric")}, {trust.DEFAULT_IMPORTANCE}) AS importance,
                coalesce({_memory_value("confidence", "numeric")}, {trust.INITIAL_CONFIDENCE}) AS confidence,
                greatest(r.updated, {used}) AS active
                FROM (SELECT r.key, r.project, r.updated, r.memory FROM records r
                WHERE {self._where(selection, parameters).condition()}
                AND r.key NOT IN (SELECT r.key FROM {_SUPERSEDED})
                ORDER BY r.key DESC LIMIT {RANKED_MEMORIES}) r OFFSET 0) memories
            WHERE confidence > 0 ORDER BY is_global, {rows.weight_sql("greatest")} DESC, key DESC
            LIMIT {parameters.bind(limit)})"""
        return self._read_memories(self._value(sql, *parameters))

    def _keys(
        self, selection: Filter, order: str = "r.key", limit: int | None = None, offset: int = 0
    ) -> list[int]:
        parameters = wire.Parameters()
        sql = f"""SELECT ARRAY(SELECT r.key FROM records r
            WHERE {self._where(selection, parameters).condition()}
            ORDER BY {order} LIMIT {parameters.bind(limit)} OFFSET {parameters.bind(offset)})"""
        return list(self._value(sql, *parameters))

    def at_keys(self, keys: Sequence[int]) -> Iterator[tuple[int, Record]]:
        return ((key, self._record(row)) for key, *row in self._pages(f"r.key, {RECORD}", keys))

    def _pages(self, columns: str, keys: Sequence[int]) -> Iterator[Any]:
        sql = f"""SELECT {columns} FROM unnest($1::bigint[]) WITH ORDINALITY w (wanted, place),
            {by_key("records", "wanted")} r ORDER BY place"""
        for start in range(0, len(keys), _PAGE_RECORDS):
            yield from self._rows(sql, wire.integers(keys[start : start + _PAGE_RECORDS]))

    def _select(self, columns: str, selection: Filter, rest: str = "") -> list[Any]:
        parameters = wire.Parameters()
        where = self._where(selection, parameters).condition()
        return self._rows(f"SELECT {columns} FROM records r WHERE {where} {rest}", *parameters)

    def record_keys(self, selection: Filter) -> list[RecordKey]:
        return [RecordKey(*row) for row in self._select(f"{NAME}, r.id", selection, "ORDER BY r.key")]

    def find(self, id: str, collection: str | None, *, prefix: bool, earlier: bool) -> list[RecordKey]:
        parameters = wire.Parameters([id, collection])
        test = starts_with("r.id", "$1") if prefix else "short(r.id) = short($1)"
        if earlier:
            oldest = parameters.bind(rows.oldest_version_time())
            test += f" AND r.replaced >= {oldest} AND NOT {shared.IS_UNDONE}"
        sql = f"""SELECT {NAME}, r.id FROM {"versions" if earlier else "records"} r
            WHERE {test} AND ($2::bytea IS NULL OR {NAME} = $2) ORDER BY short(r.id), r.collection
            LIMIT {6 * limits.UNDO_VERSIONS if earlier else 6}"""
        return [RecordKey(*row) for row in dict.fromkeys(self._rows(sql, *parameters))][:6]

    def count(self, selection: Filter) -> int:
        return int(self._select("count(*)", selection)[0][0])

    def kinds(self) -> dict[str, int]:
        return dict(self._rows("SELECT kind, count(*) FROM records GROUP BY kind ORDER BY kind"))

    def tags(self) -> list[str]:
        lists = self._rows("SELECT DISTINCT tags FROM records WHERE tags != '[]'")
        return sorted({tag for (tags,) in lists for tag in json.loads(tags)})

    def projects(self) -> list[str]:
        """One index lookup for each project, however many records it has."""
        first = "(SELECT project FROM records WHERE project IS NOT NULL {} ORDER BY short(project) LIMIT 1)"
        sql = f"""WITH RECURSIVE p (name) AS (SELECT {first.format("")} UNION ALL
                SELECT {first.format("AND short(project) > short(p.name)")} FROM p WHERE name IS NOT NULL)
            SELECT name FROM p WHERE name IS NOT NULL ORDER BY name"""
        return [name for (name,) in self._rows(sql)]

    def last_version(self, record_key: RecordKey, *, undone: bool = False) -> Record | None:
        sql = f"""SELECT record, vector FROM (SELECT * FROM {by_id("versions", "$2", KEY_OF_COLLECTION)} v
            WHERE {shared.IS_UNDONE} = {undone} ORDER BY change DESC, place DESC LIMIT 1) last
            WHERE replaced >= $3"""
        for shape, vector in self._rows(sql, *record_key, rows.oldest_version_time()):
            record = rows.version_from(shape, record_key.collection, vector and wire.floats(vector).tobytes())
            record.source = record.source and unqualify(self.machine, record.source)
            return record
        return None

    def removed(self) -> dict[RecordKey, datetime]:
        sql = f"""SELECT {NAME}, r.id, max(r.replaced) FROM versions r
            WHERE r.replaced >= $1 AND NOT {shared.IS_UNDONE}
            AND NOT EXISTS (SELECT FROM {by_id("records", "r.id", "r.collection")} stored)
            GROUP BY r.collection, r.id"""
        found = self._rows(sql, rows.oldest_version_time())
        return {RecordKey(name, id): from_microseconds(time) for name, id, time in found}

    def related_to(self, record_key: RecordKey) -> list[Relation]:
        if memory := self._memories.get(record_key):
            return list(memory[1])
        sql = f"SELECT {_INCOMING} FROM {by_id('records', '$2', KEY_OF_COLLECTION)} r"
        return _relations(self._value(sql, *record_key) or [])

    def _keep_memory(self, incoming: list[list[str]], *row: Any) -> Any:
        if self._is_read_only:
            self._memories[RecordKey(row[2], row[0])] = row, _relations(incoming)
        return row

    def _read_memories(self, keys: Sequence[int]) -> list[Record]:
        return [self._record(self._keep_memory(*row)) for row in self._pages(f"{_INCOMING}, {RECORD}", keys)]

    def superseded_passages(self) -> set[int]:
        return set(self._read_facts().superseded)

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        sql = f"SELECT name, value FROM marks WHERE short(topic) = short($1) AND {starts_with('name', '$2')}"
        found = self._rows(sql, namespace, qualify(self.machine, prefix))
        return {
            name: json.loads(value)
            for name, value in sorted((unqualify(self.machine, n), v) for n, v in found)
        }

    def namespaces(self) -> list[str]:
        return [namespace for (namespace,) in self._rows("SELECT DISTINCT topic FROM marks ORDER BY topic")]

    def get_state(self, namespace: str, name: str) -> Any:
        sql = "SELECT value FROM marks WHERE short(topic) = short($1) AND short(name) = short($2)"
        return json.loads(self._value(sql, namespace, qualify(self.machine, name)) or "null")

    # Keyword search

    def _totals(self, selection: Filter) -> keyword.Totals:
        name = ("totals", self.state.store, repr(selection))  # Unlike equality, repr tells 1 from true.
        version, until, totals = self._client.cache.get(name, (None, 0.0, None))
        if version != self.state.edition and time.monotonic() >= until:
            parameters = wire.Parameters()
            sql = f"""SELECT count(*), coalesce(sum(passages), 0)::bigint, coalesce(sum(length), 0)::bigint,
                (SELECT greatest(reltuples, 0)::bigint FROM pg_class WHERE oid = 'words'::regclass)
                FROM lengths w WHERE {self._restrict(selection)(parameters)}"""
            totals = keyword.Totals(*self._rows(sql, *parameters)[0])
            until = time.monotonic() + _TOTALS_SECONDS if totals.passages >= _MANY_PASSAGES else 0.0
            if self._is_read_only:  # A writer's changes may be rolled back.
                self._client.keep(name, (self.state.edition, until, totals))
        return keyword.Totals(*totals)

    def _restrict(self, selection: Filter) -> keyword.Restriction:
        if selection == Filter():
            return lambda _: "true"
        return lambda parameters: f"w.record IN ({self._where(selection, parameters).keys()})"

    def passage_count(self) -> int:
        return self._totals(Filter()).passages

    def frequencies(self, terms: Sequence[str], most: int) -> dict[str, int]:
        known = self._get_facts().frequencies
        # A count is enough if it reaches `most`, or if it stopped short of its own limit.
        counts = {term: one[0] for term in terms if (one := known.get(term)) and not most > one[0] >= one[1]}
        asked = [term for term in dict.fromkeys(terms) if term not in counts]
        for term, count in zip(asked, keyword.frequencies(self.session, asked, most), strict=True):
            counts[term], known[term] = count, (count, most)
        return {term: min(counts[term], most) for term in terms}

    def filter_indexed_terms(self, terms: Sequence[str]) -> list[str]:
        counts = self.frequencies(terms, 1)
        return [term for term in terms if counts[term]]

    def keyword_scores(self, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
        return keyword.keyword_scores(
            self.session, terms, self._totals(Filter()), self._restrict(selection), limit
        )

    def matches(self, terms: Sequence[str], selection: Filter) -> Matches:
        return PostgresMatches(self.session, terms, self._totals(selection), self._restrict(selection))

    def hits(self, scores: Scores) -> list[Hit]:
        sql = f"""SELECT p.key, p.text, p.first_line, p.last_line, p.heading, {_HIT.format(NAME)}, m.*
            FROM unnest($1::bigint[]) wanted, {by_key("passages", "wanted")} p,
            {by_key("records", "p.record")} r
            LEFT JOIN LATERAL (SELECT {_INCOMING}, {RECORD} WHERE r.kind = 'memory' OFFSET 0) m ON true"""
        found = {}
        for key, text, first, last, heading, *row in self._rows(sql, wire.integers(scores)):
            found[key] = self._hit(row[:_HIT_COLUMNS], text, scores[key], (first, last), heading)
            if found[key].kind == "memory":
                self._keep_memory(*row[_HIT_COLUMNS:])
        return [found[key] for key in scores if key in found]

    def heading(self, record_key: RecordKey, line: int) -> str:
        sql = f"""SELECT p.heading FROM {by_id("records", "$2", KEY_OF_COLLECTION)} r
            JOIN passages p ON p.record = r.key
            WHERE $3 BETWEEN p.first_line AND p.last_line ORDER BY p.key + 0 LIMIT 1"""
        return self._value(sql, *record_key, line) or ""

    def outlines(self, selection: Filter, name: str | None = None) -> list[Hit]:
        if selection.kinds and "code" not in selection.kinds:
            return []
        sql = f"""SELECT y.outline, {_HIT.format(NAME)} FROM symbols y, {by_key("records", "y.record")} r
            WHERE y.record = ANY ($1::bigint[]) AND position($2::bytea IN y.names) > 0 ORDER BY y.record"""
        keys = wire.integers(self._keys(selection._replace(kinds=("code",))))
        found = self._rows(sql, keys, outlines.encode_name(name) if name else " ")
        return [self._hit(row, outline, 1.0) for outline, *row in found]

    # Vector search. numpy is imported only here, to keep start-up fast.

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        import numpy as np

        from perdure._storage.distances import distances

        key, *row = self._collection(selection.collection or "")
        collection, rest = rows.collection_from(row), selection._replace(collection=None)

        def columns(parameters: wire.Parameters) -> tuple[str, str]:
            hit = _HIT.format(parameters.bind(collection.name))
            return f"n.key, n.vector, {TEXT}, {hit}", f", {by_key('records', 'n.key')} r"

        found = self._closest(
            Search(
                self.session,
                Space(key, collection.distance, len(vector)),
                vector,
                limit + _SPARE_NEIGHBOURS,
                columns,
            ),
            rest,
            keys=lambda where: where.keys(),
            test=lambda where: where.probing("v.key"),
        )
        matrix = np.frombuffer(b"".join(one[1] for one in found), ">f4").reshape(-1, len(vector) + 1)[:, 1:]
        measured = distances(collection.distance, matrix, vector).tolist()
        ranked = sorted(zip(measured, found, strict=True))[:limit]
        return [
            self._hit(row, text, 1 - distance, distance=distance) for distance, (_, _, text, *row) in ranked
        ]

    def semantic_scores(self, vector: Vector, selection: Filter, limit: int) -> Scores:
        if self.state.model is None:
            return {}

        def holders(where: Where, digest: str) -> str:
            """Identical passages share one vector, so each vector maps to all its passages that pass the
            filter.
            """
            passes = "true" if selection == Filter() else where.probing("p.record")
            return f"FROM passages p WHERE p.digest = {digest} AND {passes}"

        def columns(parameters: wire.Parameters) -> tuple[str, str]:
            passages = holders(self._where(selection, parameters), "n.key")
            return f"n.distance, ARRAY(SELECT p.key {passages} LIMIT {limit})", ""

        space = Space(self.state.model_space, "ip", len(vector), is_model=True)
        found = self._closest(
            Search(self.session, space, vector, limit, columns),
            selection,
            keys=lambda where: f"SELECT digest AS key FROM passages WHERE record IN ({where.keys()})",
            test=lambda where: f"(SELECT true {holders(where, 'v.key')} LIMIT 1) IS NOT NULL",
        )
        return dict([(key, -distance) for distance, keys in sorted(found) for key in sorted(keys)][:limit])

    def _closest(
        self,
        search: Search,
        selection: Filter,
        keys: Callable[[Where], str],
        test: Callable[[Where], str],
    ) -> list[Any]:
        index = self._get_index(search.space.key)
        if selection == Filter():
            return search.rows(index, None)
        is_selective = not self._where(selection, wire.Parameters()).is_exclusion_only()
        filter = CompiledFilter(
            lambda parameters: keys(self._where(selection, parameters)),
            lambda parameters: test(self._where(selection, parameters)),
            is_selective,
        )
        return search.rows(index, filter)

    def _get_index(self, space: int) -> Index | None:
        """The result is cached. An outdated entry only slows a search down."""
        name = ("index", self.state.store, self.state.catalogue, space)
        index: Index | None
        until, index = self._client.cache.get(name, (0.0, None))
        if time.monotonic() >= until:
            index = vector_indexes.read_index(self.session, space)
            self._client.keep(name, (time.monotonic() + _INDEX_CACHE_SECONDS, index))
        return index

    def vectors(self, passages: Sequence[int]) -> dict[int, Vector]:
        import numpy as np

        sql = f"""SELECT p.key, v.key, v.vector FROM unnest($1::bigint[]) wanted,
            {by_key("passages", "wanted")} p, {by_key("vectors", "p.digest")} v WHERE v.space = $2"""
        found = self._rows(sql, wire.integers(passages), self.state.model_space) if passages else []
        if self._is_read_only:
            self._vectors.update(row[1:] for row in found)
        return {key: np.frombuffer(vector, ">f4", offset=4).astype("f4") for key, _, vector in found}

    def embeddings(self, digests: Sequence[int]) -> dict[int, Vector]:
        found = {digest: self._vectors[digest] for digest in digests if digest in self._vectors}
        if others := set(digests).difference(found):
            sql = f"""SELECT v.key, v.vector FROM unnest($1::bigint[]) wanted, {by_key("vectors", "wanted")} v
                WHERE v.space = $2"""
            found.update(self._rows(sql, wire.integers(others), self.state.model_space))
        return {digest: wire.floats(vector) for digest, vector in found.items()}

    # Pending work

    def model(self) -> Model | None:
        return Model(*json.loads(self.state.model)) if self.state.model else None

    def pending(self) -> int:
        return self._read_facts().pending or 0

    def backlog(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        parameters = wire.Parameters()
        return self._read_unembedded(self._backlog_sql(selection, limit, among, parameters), parameters)

    def claim(
        self, selection: Filter, limit: int, among: Sequence[int] | None, holder: int, seconds: int
    ) -> list[Unembedded]:
        """Claim passages to embed, outside any transaction. It waits for no lock."""
        parameters = wire.Parameters([holder])
        free = "(b.until IS NULL OR b.until < now() OR b.holder = $1)"
        claimed = f"""UPDATE backlog SET holder = $1, until = now() + interval '{seconds} seconds'
            WHERE passage = ANY (ARRAY({self._backlog_sql(selection, limit, among, parameters, free)}
                FOR UPDATE SKIP LOCKED))
            RETURNING passage"""
        return self._read_unembedded(claimed, parameters)

    def _backlog_sql(
        self,
        selection: Filter,
        limit: int,
        among: Sequence[int] | None,
        parameters: wire.Parameters,
        condition: str = "true",
    ) -> str:
        if among is not None:
            condition += f" AND b.passage = ANY ({parameters.bind(wire.integers(among), 'bigint[]')})"
        if selection != Filter():
            passing = self._where(selection, parameters).keys()
            condition += f" AND (SELECT record FROM passages WHERE key = b.passage) IN ({passing})"
        return f"SELECT b.passage FROM backlog b WHERE {condition} ORDER BY b.passage DESC LIMIT {limit}"

    def _read_unembedded(self, waiting: str, parameters: wire.Parameters) -> list[Unembedded]:
        sql = f"""WITH b AS ({waiting}) SELECT p.key, p.digest, r.title, p.heading, p.text
            FROM b, {by_key("passages", "b.passage")} p, {by_key("records", "p.record")} r
            ORDER BY p.key DESC"""
        return [
            Unembedded(key, digest, format_for_model(*passage))
            for key, digest, *passage in self._rows(sql, *parameters)
        ]

    def stale(self, limit: int) -> list[Record]:
        """Passages are what a search shows of a record, so a member derives only their own records."""
        own = "(SELECT is_own(author) AND NOT is_golden(memory) FROM records WHERE key = record)"
        sql = f"""SELECT ARRAY(SELECT record FROM stale WHERE (SELECT is_admin())
            OR (SELECT role_of(session_user) = 'member') AND {own} ORDER BY 1 LIMIT $1)"""
        keys = self._value(sql, limit)
        return shared.take_batch(map(self._record, self._pages(RECORD, keys)))


def _relations(pairs: list[list[str]]) -> list[Relation]:
    return [Relation(type, id) for wanted in trust.RELATIONS for type, id in pairs if type == wanted]
