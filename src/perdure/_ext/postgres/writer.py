"""All writes. The `Writer` protocol documents the methods.

This writer holds the write lock alone. `conflicts` extends it to work beside others.
"""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from perdure._base import limits, outlines
from perdure._base.paths import qualify, stored_source
from perdure._base.records import Collection, Record, Vector
from perdure._base.times import now, to_microseconds
from perdure._ext.postgres import filters, keyword, schema, vector_indexes, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.filters import by_id
from perdure._ext.postgres.reader import KEY_OF_COLLECTION, RECORD, Client, PostgresReader
from perdure._ext.postgres.schema import State
from perdure._storage import derived, rows, shared
from perdure._storage.protocol import Model, RecordKey, SplitRecord

# The columns that are written to each table, and the type of each.
_INTEGER, _STRING, _TEXT = ("bigint", wire.integers), ("bytea", wire.strings), ("text", wire.texts)
_COLUMNS: dict[str, dict[str, Any]] = {
    "records": dict.fromkeys(("key", "collection", "change", "lasts"), _INTEGER)
    | dict.fromkeys(("id", "kind"), _STRING)
    | dict.fromkeys(("created", "updated", "dated"), _INTEGER)
    | dict.fromkeys(
        ("origin", "author", "project", "source", "title", "tags", "memory", "metadata"), _STRING
    ),
    "texts": {"record": _INTEGER, "piece": _INTEGER, "line_ends": _INTEGER, "text": _STRING},
    "fields": {"record": _INTEGER, "term": _STRING},
    "relations": {"record": _INTEGER, "type": _STRING, "target": _STRING},
    "passages": dict.fromkeys(("key", "record", "digest", "first_line", "last_line"), _INTEGER)
    | {"heading": _STRING, "text": _STRING},
    "words": {"passage": _INTEGER, "record": _INTEGER, "length": _INTEGER, "context": _TEXT, "body": _TEXT},
    "lengths": {"record": _INTEGER, "passages": _INTEGER, "length": _INTEGER},
    "symbols": {"record": _INTEGER, "names": _STRING, "outline": _STRING},
    "stale": {"record": _INTEGER},
    "marks": {"topic": _STRING, "name": _STRING, "value": _STRING},
}
_AMONG = "= ANY ($1::bigint[])"
# A large write is sent in parts, so that the connection is never idle for long and no message is too big.
_PART_CHARACTERS = 2 * limits.MB
_LARGEST_SECONDS = 9e12
# A version expires only if both the client's and the server's clocks agree, since either may be wrong.
_SERVER_TIME = "(extract(epoch FROM now()) * 1000000)::bigint"


def make_token() -> int:
    return int.from_bytes(os.urandom(8), signed=True)


class PostgresWriter(PostgresReader):
    _is_read_only = False

    def __init__(self, session: Session, state: State, client: Client) -> None:
        super().__init__(session, state._replace(edition=state.edition + 1), client)
        self.has_written = False
        self._before = state
        self._versions = make_token() % 2**62  # Parallel writers may use the same change number.
        self.has_loaded = False
        self.spare_keys: dict[str, list[int]] = {"record": [], "passage": []}
        self.taken_keys = 0
        self._released: set[int] = set()  # The digests of deleted passages.
        self._used: set[int] = set()  # The digests of added passages.
        self._targets: set[str] = set()  # Of the relations that were added or deleted.

    @property
    def has_changed(self) -> bool:
        """Whether the data changed, as opposed to only derived rows."""
        return self.state.change != self._before.change

    def _take_keys(self, kind: str, count: int) -> Iterator[int]:
        keys, self.spare_keys[kind] = self.spare_keys[kind][:count], self.spare_keys[kind][count:]
        if len(keys) < count:
            sql = f"SELECT ARRAY(SELECT nextval('{kind}_keys') FROM generate_series(1, $1::bigint))"
            keys += self._value(sql, count - len(keys))
        self.taken_keys += count
        return iter(keys)

    def run(self, sql: str, *parameters: Any, part: str | None = None) -> None:
        """`part` names the table of a statement that needs no row from those just before it."""
        self.has_written = True
        self._matched.clear()
        if part:
            self.session.queue_part(part, sql, *parameters)
        else:
            self.session.queue(sql, *parameters)

    def _insert(self, table: str, found: Sequence[Sequence[Any]], rest: str = "") -> None:
        if found:
            types = _COLUMNS[table].values()
            arrays = ", ".join(f"${number}::{type}[]" for number, (type, _) in enumerate(types, 1))
            packed = (pack(column) for (_, pack), column in zip(types, zip(*found, strict=True), strict=True))
            self.run(
                f"INSERT INTO {table} ({', '.join(_COLUMNS[table])}) SELECT * FROM unnest({arrays}) {rest}",
                *packed,
                part=None if table == "marks" else table,  # The rule for a mark looks at the records.
            )

    def _insert_vectors(self, found: Sequence[tuple[int, int, Vector]], among: int, rest: str = "") -> None:
        if found:
            spaces, keys, vectors = zip(*found, strict=True)
            batch = vector_indexes.batch_sql("vector", among, "$4")
            sql = f"""INSERT INTO vectors SELECT space, key, {batch}, vector
                FROM unnest($1::bigint[], $2::bigint[], $3::vector[]) new (space, key, vector) {rest}"""
            packed = wire.vectors(self.session.vector_oid, vectors)
            parameters = wire.integers(spaces), wire.integers(keys), packed, self.state.edition
            self.run(sql, *parameters, part=None if rest else "vectors")
            self.has_loaded |= vector_indexes.is_bulk(among)

    def _change(self) -> int:
        """This change's number. Only a change to the data takes one; derived rows do not."""
        if not self.has_changed:
            self.state = self.state._replace(change=self.state.change + 1)
        return self.state.change

    def _find_stored(
        self, record_keys: Iterable[tuple[str, str]], columns: str = ""
    ) -> dict[tuple[str, str], Any]:
        """For each record that exists, its key followed by `columns`."""
        wanted = list(record_keys)
        collection = KEY_OF_COLLECTION.replace("$1", "w.name")
        sql = f"""SELECT w.name, w.id, r.key {columns and ","} {columns}
            FROM unnest($1::bytea[], $2::bytea[]) w (name, id), {by_id("records", "w.id", collection)} r"""
        found = self._rows(sql, *map(wire.strings, zip(*wanted, strict=True))) if wanted else []
        return {row[:2]: row[2:] for row in found}

    def finish(self) -> None:
        """Clean up before the commit.

        Unused vectors are deleted last, so that moved text keeps its vector.
        """
        if self._released:
            sql = f"""DELETE FROM vectors v WHERE key {_AMONG} AND space + 0 = $2
                AND (SELECT true FROM passages WHERE digest = v.key LIMIT 1) IS NULL"""
            self.run(sql, wire.integers(self._released), self.state.model_space)
        sql = f"""DELETE FROM versions WHERE ctid = ANY (ARRAY(SELECT ctid FROM versions
            WHERE replaced < least($1, {_SERVER_TIME} - {limits.UNDO_DAYS * rows.DAY_MICROSECONDS})
            ORDER BY replaced LIMIT 500 FOR UPDATE SKIP LOCKED))"""
        self.run(sql, rows.oldest_version_time(), part="versions")
        if self.has_loaded:
            self.run("UPDATE state SET loaded = clock_timestamp()")
        # The commit itself counts one edition, and one change. Only a restore counts more.
        old, new = self._before, self.state
        skipped = new.change - old.change - self.has_changed, new.edition - old.edition - 1
        settings = [(one.catalogue, one.last_space, one.model_space, one.model) for one in (old, new)]
        if any(skipped) or settings[0] != settings[1]:
            sql = """UPDATE state SET change = change + $1, edition = edition + $2, catalogue = $3,
                last_space = $4, model_space = $5, model = $6"""
            self.run(sql, *skipped, *settings[1])

    # Data

    def save_collection(self, collection: Collection) -> None:
        self._change()
        self.state = self.state._replace(catalogue=make_token(), last_space=self.state.last_space + 1)
        sql = """INSERT INTO collections VALUES ($1, $2, $3, $4)
            ON CONFLICT (short(id)) DO UPDATE SET name = excluded.name, settings = excluded.settings"""
        self.run(sql, self.state.last_space, *rows.collection_row(collection))

    def drop_collection(self, name: str) -> None:
        self._change()
        if row := self._collection(name):
            self._delete(self._value("SELECT ARRAY(SELECT key FROM records WHERE collection = $1)", row[0]))
            self.run("DELETE FROM versions WHERE collection = $1", row[0])
            self.run("DELETE FROM collections WHERE key = $1", row[0])
            self.state = self.state._replace(catalogue=make_token())

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        with_vectors = sum(record.vector is not None for record, _ in entries)
        for part in _split_into_parts(entries):
            known = self._delete_existing(
                [(record.collection, record.id) for record, _ in part], keep_version
            )
            collections = self._collections_of(part)
            keyed, records, texts, vectors = [], [], [], []
            new_keys = self._take_keys("record", len(part) - len(known))
            for entry in part:
                record = entry.record
                key = known.get((record.collection, record.id)) or next(new_keys)
                collection = collections[record.collection][0]
                keyed.append((key, entry))
                records.append(self._row(key, collection, record))
                if record.text is not None:
                    texts.append((key, 0, record.text.count("\n"), record.text))
                if record.vector is not None:
                    vectors.append((collection, key, record.vector))
            self._insert("records", records)
            self._insert("texts", texts)
            self._insert_vectors(vectors, with_vectors)
            self._add_derived(keyed, collections)

    def _row(self, key: int, collection: int, record: Record) -> tuple[Any, ...]:
        if record.source:
            record = dataclasses.replace(record, source=stored_source(self.machine, record))
        last = record.metadata.get("last_seconds") if record.kind == "event" else None
        lasts = (
            int(max(-_LARGEST_SECONDS, min(last, _LARGEST_SECONDS)) * 1e6)
            if isinstance(last, int | float)
            else None
        )
        return key, collection, self._change(), lasts, record.id, *rows.record_row(record)

    def rate(self, memory: Record) -> None:
        [(key,)] = self._find_stored([(memory.collection, memory.id)]).values()
        self.run(
            "UPDATE records SET memory = $2, change = $3 WHERE key = $1",
            key,
            rows.record_row(memory)[-2],
            self._change(),
        )

    def append(self, entry: SplitRecord) -> None:
        record, passages = entry
        text = record.text or ""
        last = "(SELECT ARRAY[piece, line_ends] FROM texts WHERE record = r.key ORDER BY piece DESC LIMIT 1)"
        targets = "ARRAY(SELECT target FROM relations WHERE record = r.key)"
        found = self._find_stored([(record.collection, record.id)], f"{last}, {targets}")
        [(key, end, unlinked)] = found.values()
        self._targets.update(unlinked)
        piece, lines = end or (-1, 0)
        collections = self._collections_of([entry])
        for table, column in (("records", "key"), ("fields", "record"), ("relations", "record")):
            self.run(f"DELETE FROM {table} WHERE {column} = $1", key)
        self._insert("records", [self._row(key, collections[record.collection][0], record)])
        self._insert("texts", [(key, piece + 1, lines + text.count("\n"), text)])
        passages = shared.shift_lines(passages, lines)
        self._add_derived([(key, SplitRecord(record, passages))], collections)

    def remove(self, record_keys: Sequence[RecordKey], *, keep_version: bool) -> int:
        distinct, step = list(dict.fromkeys(record_keys)), limits.BATCH_RECORDS
        return sum(
            len(self._delete_existing(distinct[at : at + step], keep_version))
            for at in range(0, len(distinct), step)
        )

    def _delete_existing(
        self, record_keys: Sequence[tuple[str, str]], keep_version: bool
    ) -> dict[tuple[str, str], int]:
        """Delete the records that exist, and return their keys."""
        stored = self._find_stored(record_keys, f"r.collection, {RECORD}" if keep_version else "")
        if stored:
            self._change()
            if keep_version:
                self._keep_versions([(collection, row) for _, collection, *row in stored.values()])
            self._delete([row[0] for row in stored.values()])
        return {record_key: row[0] for record_key, row in stored.items()}

    def _keep_versions(self, old: list[tuple[int, Any]], *, undone: bool = False) -> None:
        records = [self._record(row) for _, row in old]
        for record in records:
            record.source = stored_source(self.machine, record)
        record_keys = wire.integers(key for key, _ in old), wire.strings(record.id for record in records)
        sql = f"""INSERT INTO versions
            SELECT $5, $6 + ordinality, collection, greatest($7, {_SERVER_TIME}), id, record, vector
            FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::vector[])
            WITH ORDINALITY old (collection, id, record, vector)"""
        vectors = wire.vectors(self.session.vector_oid, [record.vector for record in records])
        shapes = wire.strings(rows.version_row(record, undone=undone) for record in records)
        self.run(sql, *record_keys, shapes, vectors, self._change(), self._versions, to_microseconds(now()))
        self._versions += len(old)
        self._drop_versions(record_keys, f"OFFSET {limits.UNDO_VERSIONS}", f"{shared.IS_UNDONE} = {undone}")

    def _drop_versions(
        self, record_keys: tuple[wire.Packed, wire.Packed], which: str, test: str = "true"
    ) -> None:
        """`which` picks among each record's versions that pass the test, newest first."""
        sql = f"""DELETE FROM versions WHERE ctid = ANY (ARRAY(
            SELECT v.ctid FROM unnest($1::bigint[], $2::bytea[]) w (collection, id), LATERAL (
                SELECT ctid FROM versions WHERE short(id) = short(w.id) AND collection = w.collection
                AND {test} ORDER BY change + 0 DESC, place DESC {which}) v))"""
        self.run(sql, *record_keys)

    def drop_last_version(self, record_key: RecordKey) -> None:
        self._change()
        if row := self._collection(record_key.collection):
            self._drop_versions((wire.integers([row[0]]), wire.strings([record_key.id])), "LIMIT 1")

    def swap_version(self, record_key: RecordKey, *, undone: bool) -> None:
        self._change()
        if row := self._collection(record_key.collection):
            record_keys = wire.integers([row[0]]), wire.strings([record_key.id])
            self._drop_versions(record_keys, "LIMIT 1", f"{shared.IS_UNDONE} = {undone}")
            for _, *record in self._find_stored([record_key], RECORD).values():
                self._keep_versions([(row[0], record)], undone=not undone)

    def set_state(self, namespace: str, values: Mapping[str, Any]) -> None:
        named = {qualify(self.machine, name): value for name, value in values.items()}
        if named:
            self._change()
        if gone := [name for name, value in named.items() if value is None]:
            sql = """DELETE FROM marks WHERE short(topic) = short($1)
                AND short(name) = ANY (ARRAY(SELECT short(gone) FROM unnest($2::bytea[]) gone))"""
            self.run(sql, namespace, wire.strings(gone))
        kept = [(namespace, name, rows.dumps(value)) for name, value in named.items() if value is not None]
        self._insert(
            "marks", kept, "ON CONFLICT (short(topic), short(name)) DO UPDATE SET value = excluded.value"
        )

    def _collections_of(self, entries: Sequence[SplitRecord]) -> dict[str, tuple[int, bool]]:
        """Each collection's key, and whether it embeds records that came with a vector."""
        found = map(self._collection, {record.collection for record, _ in entries})
        return {row[0]: (key, rows.collection_from(row).embed) for key, *row in found}

    def _delete(self, keys: Sequence[int]) -> None:
        step = 10 * limits.BATCH_RECORDS
        for at in range(0, len(keys), step):
            sql = f"""WITH r AS (DELETE FROM records WHERE key {_AMONG} RETURNING key, collection),
                t AS (DELETE FROM texts WHERE record {_AMONG})
                DELETE FROM vectors WHERE ctid = ANY (ARRAY(
                    SELECT (SELECT ctid FROM vectors WHERE key = r.key AND space + 0 = r.collection)
                    FROM r))"""
            self.run(sql, wire.integers(keys[at : at + step]))
            self._delete_derived(keys[at : at + step])

    # Derived rows

    def derive(self, entries: Sequence[SplitRecord]) -> None:
        for part in _split_into_parts(entries):
            stored = self._find_stored((record.collection, record.id) for record, _ in part)
            self._delete_derived([key for (key,) in stored.values()])
            keyed = [(stored[entry.record.collection, entry.record.id][0], entry) for entry in part]
            self._add_derived(keyed, self._collections_of(part))

    def save_embeddings(self, model: Model, vectors: Mapping[int, Vector]) -> None:
        if (old := self.model()) and old.fingerprint != model.fingerprint:
            self._drop_model_vectors()
            self.run("DELETE FROM backlog")
            self.run("INSERT INTO backlog (passage) SELECT key FROM passages WHERE digest IS NOT NULL")
        elif old:
            model = model._replace(replaces=old.replaces)
        used = "WHERE (SELECT true FROM passages WHERE digest = new.key LIMIT 1) ON CONFLICT DO NOTHING"
        self._insert_vectors(
            [(self.state.model_space, *item) for item in vectors.items()], len(vectors), used
        )
        done = f"SELECT key FROM passages WHERE digest {_AMONG}"
        self.run(f"DELETE FROM backlog WHERE passage = ANY (ARRAY({done}))", wire.integers(vectors))
        if model.replaces and not self._value("SELECT EXISTS (SELECT FROM backlog)"):
            model = model._replace(replaces=None)
        self.state = self.state._replace(model=rows.dumps(model))

    def _drop_model_vectors(self) -> None:
        """New vectors get a new space, because an index has a fixed dimension."""
        self.run("DELETE FROM vectors WHERE space = $1", self.state.model_space)
        space = self.state.last_space + 1
        self.state = self.state._replace(last_space=space, model_space=space)

    def reset_derived(self, *, keep_vectors: bool = False) -> None:
        # The rest is replaced record by record, so that others can search meanwhile.
        for table in schema.DERIVED:
            orphaned = "NOT EXISTS (SELECT FROM records r WHERE r.key = d.record)"
            self.run(f"DELETE FROM {table} d WHERE {'true' if table in ('backlog', 'stale') else orphaned}")
        self.run("INSERT INTO stale SELECT key FROM records")
        if not keep_vectors:  # Keep the model's name, or the fastest client would choose the next model.
            self._drop_model_vectors()

    def _add_derived(
        self, keyed: list[tuple[int, SplitRecord]], collections: dict[str, tuple[int, bool]]
    ) -> None:
        fields: list[Sequence[Any]] = []
        relations: list[Sequence[Any]] = []
        passages, tokens, lengths, stale = [], [], [], []
        new_keys = self._take_keys("passage", sum(len(split or ()) for _, (_, split) in keyed))
        for key, (record, split) in keyed:
            fields += ((key, term) for term in filters.terms(record))
            relations += ((key, *relation) for relation in record.relations)
            if outlines.is_incomplete(record, split):
                stale.append((key,))
            if split:
                embedded, total = record.vector is None or collections[record.collection][1], 0
                for passage, context, text in derived.passages(record, split, embedded=embedded):
                    last = next(new_keys)
                    above, within = keyword.tokens(context) if context else [], keyword.tokens(text)
                    total += len(above) + len(within)
                    passages.append((last, key, *passage))
                    tokens.append(
                        (
                            last,
                            key,
                            len(above) + len(within),
                            keyword.join_tokens(above),
                            keyword.join_tokens(within),
                        )
                    )
                lengths.append((key, len(split), total))
        self._targets.update(target for *_, target in relations)
        self._insert("fields", fields)
        self._insert("relations", relations)
        self._insert("stale", stale, "ON CONFLICT DO NOTHING")
        self._insert("passages", passages)
        self._insert("words", tokens)
        self._insert("symbols", outlines.list_rows(keyed))
        added = "passages = lengths.passages + excluded.passages, length = lengths.length + excluded.length"
        self._insert("lengths", lengths, f"ON CONFLICT (record) DO UPDATE SET {added}")
        if digests := {passage[0]: passage[2] for passage in passages if passage[2] is not None}:
            self._used.update(digests.values())
            sql = """INSERT INTO backlog (passage)
                SELECT passage FROM unnest($1::bigint[], $2::bigint[]) p (passage, digest)
                WHERE (SELECT true FROM vectors WHERE key = p.digest AND space + 0 = $3) IS NULL"""
            pairs = wire.integers(digests), wire.integers(digests.values())
            self.run(sql, *pairs, self.state.model_space, part="backlog")

    def _delete_derived(self, keys: Sequence[int]) -> None:
        plain = [table for table in schema.DERIVED if table not in ("passages", "backlog")]
        each = ", ".join(f"from_{table} AS (DELETE FROM {table} WHERE record {_AMONG})" for table in plain)
        sql = f"""WITH {each},
            gone AS (DELETE FROM passages WHERE record {_AMONG} RETURNING key, digest),
            from_backlog AS (DELETE FROM backlog WHERE passage = ANY (ARRAY(SELECT key FROM gone)))
            SELECT ARRAY(SELECT digest FROM gone WHERE digest IS NOT NULL),
                ARRAY(SELECT target FROM relations WHERE record {_AMONG})"""
        self.has_written = True
        [(digests, targets)] = self._rows(sql, wire.integers(keys))
        self._released.update(digests)
        self._targets.update(targets)


def _split_into_parts(entries: Sequence[SplitRecord]) -> Iterator[list[SplitRecord]]:
    part: list[SplitRecord] = []
    size = 0
    for entry in entries:
        part.append(entry)
        size += len(entry.record.text or "") + (
            0 if entry.record.vector is None else len(entry.record.vector)
        )
        if len(part) >= limits.BATCH_RECORDS or size >= _PART_CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part
