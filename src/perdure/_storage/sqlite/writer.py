"""All writes. The `Writer` protocol documents the methods."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any

import apsw

from perdure._base import limits, outlines
from perdure._base.records import Collection, Vector
from perdure._base.times import now, to_microseconds
from perdure._storage import derived, rows, shared
from perdure._storage.protocol import Model, RecordKey, SplitRecord
from perdure._storage.rows import DAY_MICROSECONDS, dumps
from perdure._storage.sqlite import journal_codec, schema
from perdure._storage.sqlite.filters import WITH_COLLECTION, field_rows
from perdure._storage.sqlite.journal import Change, Position
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.vocabulary import Vocabulary

_AMONG = "IN (SELECT value FROM json_each(?))"
_RECORDS = """records (key, collection, id, change, kind, created, updated, dated, origin, author, project,
    source, title, tags, memory, metadata)"""
_ROWS_PER_STATEMENT = 200
_TRACKED_DAYS = 7
_EXPIRED_PER_WRITE = 2000

_Keyed = list[tuple[int, SplitRecord]]
_Collections = dict[str, tuple[int, bool]]
_Words = list[tuple[int, str, str]]


class SqliteWriter(SqliteReader):
    def __init__(self, connection: apsw.Connection, indexes: dict[str, Any]) -> None:
        super().__init__(connection, {})  # What it searches may be rolled back, so no reader may keep it.
        self._shared_indexes = indexes
        self._time = to_microseconds(now())
        self._number: int | None = None
        self._steps = journal_codec.Steps()
        self._released: set[int] = set()  # The digests of deleted passages.

    @classmethod
    def replay(cls, connection: apsw.Connection, change: Change) -> None:
        """Make a journaled change again, under its own number and time."""
        writer = cls(connection, {})
        writer._time, writer._number = change.time, change.at.change
        writer._run("UPDATE state SET value = ? WHERE name = 'change'", change.at.change)
        journal_codec.replay(writer, change.steps, change.vectors)
        writer.finish()

    def journal_entry(self, after: Position) -> Change | None:
        """What to journal, if the data was changed."""
        if self._number is None:
            return None
        return Change(after._replace(change=self._number), self._time, *self._steps.parts())

    def _vocabulary(self) -> Vocabulary:
        """Nothing is kept, because the transaction may write more, or be rolled back."""
        return Vocabulary()

    def _run(self, sql: str, *parameters: Any) -> None:
        self._connection.execute(sql, parameters).fetchall()

    def _run_each(self, sql: str, parameters: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, parameters)

    def _insert(self, command: str, rows: Sequence[Sequence[Any]]) -> None:
        """Insert many rows with each statement, which takes half the time of one statement a row."""
        whole = len(rows) - len(rows) % _ROWS_PER_STATEMENT
        values = f"({', '.join('?' * len(rows[0]))})" if rows else ""
        if whole:
            starts = range(0, whole, _ROWS_PER_STATEMENT)
            flat = (tuple(chain.from_iterable(rows[start : start + _ROWS_PER_STATEMENT])) for start in starts)
            self._run_each(f"{command} VALUES {', '.join([values] * _ROWS_PER_STATEMENT)}", flat)
        if whole < len(rows):
            self._run_each(f"{command} VALUES {values}", rows[whole:])

    def _change(self) -> int:
        """This change's number. Only a change to the data takes one; derived rows do not."""
        if self._number is None:
            self._number = self._value(
                "UPDATE state SET value = value + 1 WHERE name = 'change' RETURNING value"
            )
        return self._number

    def _record_keys(self, record_keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], int]:
        ids: defaultdict[str, list[str]] = defaultdict(list)
        for name, id in record_keys:
            ids[name].append(id)
        sql = """SELECT r.id, r.key FROM collections c CROSS JOIN json_each(?) wanted
            CROSS JOIN records r ON r.id = wanted.value AND r.collection = c.key WHERE c.name = ?"""
        return {(name, id): key for name in ids for id, key in self._rows(sql, dumps(ids[name]), name)}

    def finish(self) -> None:
        """Clean up before the commit.

        Unused vectors are deleted last, so that moved text keeps its vector.
        """
        if self._released:
            unused = "NOT EXISTS (SELECT 1 FROM passages p WHERE p.digest = embeddings.digest)"
            self._run(
                f"DELETE FROM embeddings WHERE digest {_AMONG} AND {unused}", dumps(list(self._released))
            )
        if self._number is not None:
            self._drop_expired_versions()

    def _drop_expired_versions(self) -> None:
        """Runs once a day.

        The clock may be wrong, so a version must be expired on each recent day with a write.
        """
        days, today = json.loads(self.state("days") or "[]"), self._time // DAY_MICROSECONDS
        if today in days:
            return
        days = [*days, today][-_TRACKED_DAYS:]
        if len(days) == _TRACKED_DAYS:
            expired = f"SELECT key FROM versions WHERE replaced < ? LIMIT {_EXPIRED_PER_WRITE}"
            oldest = (min(days) - limits.UNDO_DAYS) * DAY_MICROSECONDS
            self._run(f"DELETE FROM versions WHERE key IN ({expired})", oldest)
            if self._connection.changes() == _EXPIRED_PER_WRITE:
                return  # The next write goes on.
        self._run("REPLACE INTO state VALUES ('days', ?)", dumps(days))

    # Data. Each method adds a journal step, which `journal_codec.replay` must handle.

    def save_collection(self, collection: Collection) -> None:
        self._change()
        sql = """INSERT INTO collections (name, id, settings) VALUES (?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET name = excluded.name, settings = excluded.settings"""
        self._run(sql, *rows.collection_row(collection))
        self._steps.add("save_collection", dataclasses.asdict(collection))

    def drop_collection(self, name: str) -> None:
        self._change()
        key = self._value("DELETE FROM collections WHERE name = ? RETURNING key", name)
        self._delete(self._keys("SELECT key FROM records WHERE collection = ?", key))
        self._run("DELETE FROM versions WHERE collection = ?", key)
        self._shared_indexes.pop(f"collection {key}", None)
        self._steps.add("drop_collection", name)

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        if not entries:
            return
        self._change()
        self._run(schema.PROJECT_INDEX)
        known = self._record_keys((record.collection, record.id) for record, _ in entries)
        if keep_version:
            self._keep_versions(known.values())
        self._delete(list(known.values()))
        collections = self._collections_of(entries)
        fresh = count(self._last_key("records") + 1)
        words = []
        for start in range(0, len(entries), _ROWS_PER_STATEMENT):  # Small batches fit the CPU cache.
            part = entries[start : start + _ROWS_PER_STATEMENT]
            self._steps.add_entries("put", part, keep_version)
            keyed = [(known.get((one.record.collection, one.record.id)) or next(fresh), one) for one in part]
            self._add_records(keyed, collections)
            words += self._add_derived(keyed, collections)
        self._add_words(words)

    def _add_records(self, keyed: _Keyed, collections: _Collections) -> None:
        change = self._change()
        records, texts, vectors = [], [], []
        for key, (record, _) in keyed:
            collection = collections[record.collection][0]
            records.append((key, collection, record.id, change, *rows.record_row(record)))
            if record.text is not None:
                texts.append((key, 0, record.text.count("\n"), record.text))
            if record.vector is not None:
                vectors.append((key, collection, change, rows.to_floats(record.vector)))
        self._insert(f"INSERT OR FAIL INTO {_RECORDS}", records)
        self._insert("INSERT OR FAIL INTO texts (record, piece, line_ends, text)", texts)
        self._insert("INSERT OR FAIL INTO vectors (record, collection, change, vector)", vectors)

    def append(self, entry: SplitRecord) -> None:
        record, passages = entry
        text = record.text or ""
        [key] = self._record_keys([(record.collection, record.id)]).values()
        self._steps.add_entries("append", [entry])
        collections = self._collections_of([entry])
        row = (key, collections[record.collection][0], record.id, self._change(), *rows.record_row(record))
        self._insert(f"REPLACE INTO {_RECORDS}", [row])
        last = "SELECT piece, line_ends FROM texts WHERE record = ? ORDER BY piece DESC LIMIT 1"
        piece, lines = self._value(last, key) or (-1, 0)
        self._run(
            "INSERT INTO texts (record, piece, line_ends, text) VALUES (?, ?, ?, ?)",
            key,
            piece + 1,
            lines + text.count("\n"),
            text,
        )
        self._run("DELETE FROM fields WHERE record = ?", key)
        passages = shared.shift_lines(passages, lines)
        self._add_words(self._add_derived([(key, SplitRecord(record, passages))], collections))

    def remove(self, record_keys: Sequence[RecordKey], *, keep_version: bool) -> int:
        keys = list(self._record_keys(record_keys).values())
        if keys:
            self._change()
            if keep_version:
                self._keep_versions(keys)
            self._delete(keys)
            self._steps.add("remove", record_keys, keep_version)
        return len(keys)

    def drop_last_version(self, record_key: RecordKey) -> None:
        self._change()
        last = f"SELECT max(r.key) FROM versions r {WITH_COLLECTION} WHERE c.name = ? AND r.id = ?"
        self._run(f"DELETE FROM versions WHERE key = ({last})", *record_key)
        self._steps.add("drop_last_version", record_key)

    def swap_version(self, record_key: RecordKey, *, undone: bool) -> None:
        self._change()
        self._run("DELETE FROM versions WHERE key = ?", self._last_version_key(record_key, undone))
        self._keep_versions(self._record_keys([record_key]).values(), undone=not undone)
        self._steps.add("swap_version", record_key, undone)

    def set_state(self, namespace: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._change()
            if value is None:
                self._run("DELETE FROM marks WHERE topic = ? AND name = ?", namespace, name)
            else:
                self._run("REPLACE INTO marks VALUES (?, ?, ?)", namespace, name, dumps(value))
        if values:
            self._steps.add("set_marks", namespace, dict(values))

    def _collections_of(self, entries: Sequence[SplitRecord]) -> _Collections:
        """Each collection's key, and whether it embeds records that came with a vector."""
        names = dumps(list({record.collection for record, _ in entries}))
        sql = f"SELECT name, key, settings ->> 'embed' FROM collections WHERE name {_AMONG}"
        return {name: (key, bool(embed)) for name, key, embed in self._rows(sql, names)}

    def _keep_versions(self, keys: Iterable[int], *, undone: bool = False) -> None:
        for key in keys:
            record = self._record(key)
            collection = self._value("SELECT collection FROM records WHERE key = ?", key)
            shape = rows.version_row(record, undone=undone)
            vector = None if record.vector is None else rows.pack_vector(record.vector)
            assert record.updated
            replaced = max(self._time, to_microseconds(record.updated))  # The clock may be behind.
            row = (collection, record.id, self._change(), replaced, shape, vector)
            columns = "collection, id, change, replaced, record, vector"
            self._run(f"INSERT INTO versions ({columns}) VALUES (?, ?, ?, ?, ?, ?)", *row)
            surplus = f"""SELECT key FROM versions WHERE collection = ? AND id = ? AND {shared.IS_UNDONE} = ?
                ORDER BY key DESC LIMIT -1 OFFSET {limits.UNDO_VERSIONS}"""
            self._run(f"DELETE FROM versions WHERE key IN ({surplus})", collection, record.id, undone)

    def _delete(self, keys: Sequence[int]) -> None:
        if keys:
            self._delete_derived(keys)
            for table, column in (("texts", "record"), ("vectors", "record"), ("records", "key")):
                self._run(f"DELETE FROM {table} WHERE {column} {_AMONG}", dumps(keys))

    # Derived rows

    def derive(self, entries: Sequence[SplitRecord]) -> None:
        keys = self._record_keys((record.collection, record.id) for record, _ in entries)
        self._delete_derived(list(keys.values()))
        keyed = [(keys[entry.record.collection, entry.record.id], entry) for entry in entries]
        self._add_words(self._add_derived(keyed, self._collections_of(entries)))

    def save_embeddings(self, model: Model, vectors: Mapping[int, Vector]) -> None:
        if (old := self.model()) and old.fingerprint != model.fingerprint:
            every = "SELECT key FROM passages WHERE digest IS NOT NULL"
            self._run(f"DELETE FROM embeddings; INSERT OR IGNORE INTO backlog {every}")
            self._shared_indexes.pop(f"model {old.fingerprint}", None)
        elif old:
            model = model._replace(replaces=old.replaces)
        sql = """INSERT OR IGNORE INTO embeddings (digest, vector)
            SELECT ?1, ?2 WHERE EXISTS (SELECT 1 FROM passages WHERE digest = ?1)"""
        self._run_each(sql, [(digest, rows.pack_vector(vector)) for digest, vector in vectors.items()])
        done = f"SELECT key FROM passages WHERE digest {_AMONG}"
        self._run(f"DELETE FROM backlog WHERE passage IN ({done})", dumps(list(vectors)))
        if not self._value("SELECT passage FROM backlog LIMIT 1"):
            model = model._replace(replaces=None)
        self._run("REPLACE INTO state VALUES ('model', ?)", dumps(model))

    def reset_derived(self, *, keep_vectors: bool = False) -> None:
        try:
            self._run("INSERT INTO words (words) VALUES ('integrity-check')")
        except (apsw.CorruptError, apsw.SQLError):
            self._run("DROP TABLE IF EXISTS words")
        # The rest is replaced record by record, so that other processes can search meanwhile.
        self._run(f"""{schema.DERIVED} {schema.SYMBOLS}
            DELETE FROM symbols WHERE record NOT IN (SELECT key FROM records);
            DELETE FROM backlog;
            DELETE FROM fields WHERE record NOT IN (SELECT key FROM records);
            DELETE FROM passages WHERE record NOT IN (SELECT key FROM records);
            DELETE FROM words WHERE rowid IN (SELECT id FROM words_docsize EXCEPT SELECT key FROM passages);
            DELETE FROM stale;
            INSERT INTO stale SELECT key FROM records;""")
        if not keep_vectors:
            self._run("DELETE FROM state WHERE name = 'model'; DELETE FROM embeddings")

    def _add_derived(self, keyed: _Keyed, collections: _Collections) -> _Words:
        """Add all but the rows of the full-text index, and return those."""
        fields: list[Sequence[Any]] = []
        passages, texts, stale = [], [], []
        first = last = self._last_key("passages")
        for key, (record, split) in keyed:
            fields += field_rows(key, record)
            if outlines.is_incomplete(record, split):
                stale.append((key,))
            if split is None:
                continue
            embedded = record.vector is None or collections[record.collection][1]
            for passage, context, text in derived.passages(record, split, embedded=embedded):
                last += 1
                passages.append((last, key, *passage))
                texts.append((last, context, text))
        self._insert("INSERT OR IGNORE INTO fields", fields)
        self._run_each("INSERT OR IGNORE INTO stale VALUES (?)", stale)
        self._insert("INSERT OR FAIL INTO passages", passages)
        self._run_each("REPLACE INTO symbols VALUES (?, ?, ?)", outlines.list_rows(keyed))
        sql = """INSERT INTO backlog SELECT key FROM passages p WHERE key > ? AND digest IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM embeddings e WHERE e.digest = p.digest)"""
        self._run(sql, first)
        return texts

    def _add_words(self, words: _Words) -> None:
        """Add them together: any other statement between two rows makes FTS5 write out a segment."""
        self._run_each("INSERT INTO words (rowid, context, text) VALUES (?, ?, ?)", words)

    def _delete_derived(self, keys: Sequence[int]) -> None:
        among = dumps(keys)
        gone = list(self._rows(f"DELETE FROM passages WHERE record {_AMONG} RETURNING key, digest", among))
        self._released.update(digest for _, digest in gone if digest is not None)
        passages = sorted((key,) for key, _ in gone)
        self._run_each("DELETE FROM backlog WHERE passage = ?", passages)
        self._run_each("DELETE FROM words WHERE rowid = ?", passages)
        for table in ("fields", "symbols", "stale"):
            self._run(f"DELETE FROM {table} WHERE record {_AMONG}", among)
