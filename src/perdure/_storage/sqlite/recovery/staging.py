"""The staging database, which is built beside the store's database and may replace it.

What the journal and the snapshots lack is salvaged from the damaged file, page by page.
"""

import dataclasses
import itertools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from perdure._base.records import Collection
from perdure._storage import rows, shared
from perdure._storage.protocol import RecordKey, Split, SplitRecord
from perdure._storage.salvage import Row, Salvage
from perdure._storage.sqlite import journal, schema, swap
from perdure._storage.sqlite.checksums import EMPTY_PAGE
from perdure._storage.sqlite.connections import CHECKSUM_BYTES, PAGE_BYTES, connect
from perdure._storage.sqlite.files import Files, make_folder
from perdure._storage.sqlite.filters import WITH_COLLECTION
from perdure._storage.sqlite.journal import Entry, Journal, Position
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import snapshots
from perdure._storage.sqlite.writer import SqliteWriter


@contextmanager
def staging_folder(files: Files) -> Iterator[Files]:
    """An empty folder to build in. The caller holds the maintenance lock."""
    clear_staging(files)
    make_folder(files.staging)
    try:
        yield Files(files.staging)
    finally:
        if not os.path.exists(files.swapping):  # Otherwise the next process finishes the swap from it.
            shutil.rmtree(files.staging, ignore_errors=True)


def clear_staging(files: Files) -> None:
    swap.finish(files)
    with suppress(FileNotFoundError):
        shutil.rmtree(files.staging)


class StagingDatabase:
    """Nothing is synced until it is installed: after a crash the work starts over."""

    def __init__(self, stage: Files, snapshot: str | None = None) -> None:
        self._stage = stage
        self._path = os.path.join(stage.folder, f"draft-{os.urandom(4).hex()}.db")
        self.losses: list[str] = []
        """Descriptions of the data that could not be recovered up to the current position."""
        if snapshot:
            with snapshots.open_snapshot(snapshot) as source:
                snapshots.copy_database(source, self._path)
        else:
            schema.create(self._path)
        self.connection = connect(self._path)
        self.connection.execute("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF").fetchall()
        schema.migrate(self.connection, stage.folder)

    @property
    def at(self) -> Position:
        return schema.position(self.connection)

    def set_change(self, change: int) -> None:
        schema.set_position(self.connection, self.at._replace(change=change))

    @contextmanager
    def write(self) -> Iterator[SqliteWriter]:
        """Write to the staging database without advancing its position."""
        change = self.at.change
        with self.connection:
            self.set_change(change - 1)
            writer = _TolerantWriter(self.connection, {})
            yield writer
            writer.finish()
            self.set_change(change)

    def replay(self, entries: Mapping[int, Entry], last: int) -> int:
        """Replay up to the change `last`, skipping missing ones. Return how many were replayed."""
        reached = self.at.change
        numbers = sorted(number for number in entries if reached < number <= last)
        for number in [*numbers, last + 1]:
            if number > reached + 1:
                lost = (
                    f"Change {number - 1:,}"
                    if number == reached + 2
                    else f"Changes {reached + 1:,} to {number - 1:,}"
                )
                self.losses.append(f"{lost} could not be read from any copy.")
            reached = max(reached, number)
        for start in range(0, len(numbers), 100):
            with self.connection:
                for number in numbers[start : start + 100]:
                    _TolerantWriter.replay(self.connection, journal.read(entries[number]))
        self.set_change(max(last, self.at.change))
        return len(numbers)

    def derive(self, split: Split) -> None:
        more = True
        while more:
            with self.write() as writer:
                more = shared.derive_batch(writer, split)

    def install(self, files: Files, at: Position, why: str) -> tuple[str, int]:
        """Swap it in to start a timeline. Return where the old files went, and the count of records."""
        schema.set_position(self.connection, at)
        records = snapshots.save(self.connection, self._stage).records
        Journal(self._stage).start_segment(at)
        with closing(self.connection):
            self.connection.pragma("journal_mode", "WAL")
        snapshots.publish(self._path, self._stage.database)
        return swap.swap(files, why), records

    def close(self) -> None:
        self.connection.close()


def drop_unused_vectors(connection: apsw.Connection) -> None:
    used = "SELECT 1 FROM passages p WHERE p.digest = embeddings.digest"
    connection.execute(f"DELETE FROM embeddings WHERE NOT EXISTS ({used})")


class _TolerantWriter(SqliteWriter):
    """Replays changes even if earlier changes that they depend on are lost."""

    def save_collection(self, collection: Collection) -> None:
        self._run("UPDATE OR IGNORE collections SET id = ? WHERE name = ?", collection.id, collection.name)
        if (other := self.collection(collection.name)) and other.id != collection.id:
            super().save_collection(dataclasses.replace(other, name=f"{other.name}-{other.id}"))
        super().save_collection(collection)

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        for name, record in {record.collection: record for record, _ in entries}.items():
            if not self.collection(name):
                dimension = None if record.vector is None else len(record.vector)
                self.save_collection(make_placeholder(name, dimension))
        super().put(entries, keep_version=keep_version)

    def append(self, entry: SplitRecord) -> None:
        if self._record_keys([(entry.record.collection, entry.record.id)]):
            super().append(entry)
        else:
            self.put([entry], keep_version=False)


def make_placeholder(name: str, dimension: int | None) -> Collection:
    """A placeholder collection for records whose own collection is lost."""
    return Collection(name, id=str(uuid.uuid4()), dimension=dimension)


_DATA = ("collections", "records", "texts", "vectors", "versions", "marks")
# A placeholder for a record of which only the entry in the id index is left.
_STUB = """INSERT OR IGNORE INTO records (key, collection, id, change, kind, created, updated, dated, tags,
    metadata) VALUES (:rowid, :collection, :id, 0, 'note', 0, 0, 0, '[]', '{}')"""


class SalvagedDatabase:
    def __init__(self, path: str, like: StagingDatabase, verified: Callable[[bytes], bool]) -> None:
        self.path = path
        known = [sql for (sql,) in like.connection.execute("SELECT sql FROM sqlite_schema WHERE sql NOTNULL")]

        def accept(page: bytes) -> bool:
            """Accept the first page even with a bad checksum, if its list of tables is intact."""
            return (page != EMPTY_PAGE and verified(page)) or all(sql.encode() in page for sql in known)

        self._salvage = Salvage(
            Path(path), known=known, page_size=PAGE_BYTES, reserved=CHECKSUM_BYTES, accept=accept
        )
        self._state = {row["name"]: row["value"] for row in self._rows("state")}
        self.change: int = self._state.get("change") or max(
            (row["change"] for table in ("records", "versions") for row in self._rows(table)), default=0
        )

    @property
    def has_known_end(self) -> bool:
        """Whether `change` is the last change that was written to the file."""
        return "change" in self._state and not self._salvage.wal_is_damaged

    def close(self) -> None:
        self._salvage.close()

    def belongs_to(self, at: Position) -> bool:
        """True unless the file names another store or timeline.

        The first timeline is not stored explicitly.
        """
        stated = (
            self._state.get("store", at.store),
            self._state.get("timeline", 1 if self._state else at.timeline),
        )
        return stated == at[:2]

    def _rows(self, name: str) -> Iterator[Row]:
        return self._salvage.rows(name) if name in self._salvage.trees else iter(())

    def _is_whole(self, name: str) -> bool:
        return name in self._salvage.trees and not self._salvage.gaps(name)

    def copy_embeddings(self, target: StagingDatabase) -> int:
        """Copy the surviving embeddings, so that they need not be computed again. Return their number."""
        connection, model = target.connection, self._state.get("model")
        if model is None or SqliteReader(connection, {}).state("model") not in (None, model):
            return 0
        sql = """INSERT OR IGNORE INTO embeddings (digest, vector)
            SELECT :digest, :vector WHERE EXISTS (SELECT 1 FROM passages WHERE digest = :digest)"""
        with connection:
            before = connection.total_changes()
            connection.executemany(sql, self._rows("embeddings"))
            kept = connection.total_changes() - before
            connection.execute("REPLACE INTO state VALUES ('model', ?)", (model,))
            connection.execute("""DELETE FROM backlog WHERE EXISTS (SELECT 1 FROM passages p
                CROSS JOIN embeddings e ON e.digest = p.digest WHERE p.key = backlog.passage)""")
        return kept

    def copy_into(self, target: StagingDatabase, fallback: StagingDatabase) -> None:
        """Copy the data into an empty staging database, and fill its gaps from `fallback`."""
        connection = target.connection
        target.set_change(self.change)
        with connection:
            whole = {table: self._copy_table(connection, table) for table in _DATA}
            listed = whole["records"] or self._is_whole("sqlite_autoindex_records_1")
            broken = self._find_incomplete(connection, whole)
            if not whole["collections"]:
                target.losses += _patch_collections(connection, fallback.connection)
            if not whole["marks"]:
                marks = fallback.connection.execute("SELECT * FROM marks")
                connection.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", marks)
                target.losses.append("The lists of roots and of forgotten records may be out of date.")
            if not whole["versions"]:
                target.losses.append("Some earlier versions are lost, so `perdure undo` cannot reach them.")
            for table in ("texts", "vectors"):
                connection.execute(f"DELETE FROM {table} WHERE record NOT IN (SELECT key FROM records)")
            connection.execute("INSERT INTO stale SELECT key FROM records")
        for key in sorted(broken):
            target.losses += _patch_record(target, fallback, key)
        if not listed:
            _add_absent(target, fallback)
        if not listed or self._salvage.behind or "change" not in self._state:
            target.losses += [f"{loss} Part of it may have been salvaged." for loss in fallback.losses]

    def _copy_table(self, connection: apsw.Connection, table: str) -> bool:
        """Return whether the table was whole."""
        whole = True
        columns = [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        for row in self._rows(table):
            present = [name for name in columns if name in row]
            sql = f"INSERT INTO {table} ({', '.join(present)}) VALUES ({', '.join('?' * len(present))})"
            with suppress(apsw.ConstraintError):
                if row.get("seal", True):
                    connection.execute(sql, [row[name] for name in present])
                    continue
            whole = False
        return self._is_whole(table) and whole

    def _find_incomplete(self, connection: apsw.Connection, whole: dict[str, bool]) -> set[int]:
        """The records that have lost a part, or may have. The indexes tell which rows there should be."""

        def keys(sql: str) -> set[int]:
            return {key for (key,) in connection.execute(sql)}

        if not whole["records"]:
            connection.executemany(_STUB, self._rows("sqlite_autoindex_records_1"))
        broken = keys("SELECT key FROM records WHERE change = 0")
        if not whole["texts"]:
            pieces = set(connection.execute("SELECT record, piece FROM texts"))
            expected = self._rows("sqlite_autoindex_texts_1")
            broken |= {row["record"] for row in expected if (row["record"], row["piece"]) not in pieces}
            if not self._is_whole("sqlite_autoindex_texts_1"):
                broken |= keys("""SELECT key FROM records
                    WHERE kind = 'session' OR key NOT IN (SELECT record FROM texts)""")
        if not whole["vectors"]:
            expected_keys = {row["rowid"] for row in self._rows("vectors_by_change")}
            if not self._is_whole("vectors_by_change"):
                plain = "SELECT key FROM collections WHERE settings ->> 'dimension' ISNULL"
                expected_keys |= keys(f"SELECT key FROM records WHERE collection NOT IN ({plain})")
            broken |= expected_keys - keys("SELECT record FROM vectors")
        return broken & keys("SELECT key FROM records")


def _patch_collections(connection: apsw.Connection, fallback: apsw.Connection) -> list[str]:
    """Collections are numbered in order of creation, so the keys in both databases mostly agree."""
    insert = "INSERT OR IGNORE INTO collections VALUES (?, ?, ?, ?)"
    connection.executemany(insert, fallback.execute("SELECT * FROM collections"))
    losses = ["The list of collections was damaged, so their names and settings may be out of date."]
    orphaned = "SELECT collection FROM records EXCEPT SELECT key FROM collections"
    for (key,) in connection.execute(orphaned).fetchall():
        size = "SELECT length(vector) / 4 FROM vectors WHERE collection = ? LIMIT 1"
        collection = make_placeholder(f"salvaged-{key}", connection.execute(size, (key,)).get)
        connection.execute(insert, (key, *rows.collection_row(collection)))
        losses.append(f"A collection has lost its name and settings. Its records are in {collection.name}.")
    return losses


def _patch_record(target: StagingDatabase, fallback: StagingDatabase, key: int) -> list[str]:
    located = f"FROM records r {WITH_COLLECTION} WHERE"
    collection, id, change, has_content = target.connection.execute(
        f"""SELECT c.name, r.id, r.change, r.key IN (SELECT record FROM texts WHERE record = ?1
            UNION SELECT record FROM vectors WHERE record = ?1) {located} r.key = ?1""",
        (key,),
    ).get
    name = f"The record {id!r} in {collection!r}"
    other = SqliteReader(fallback.connection, {}).get(collection, [id]).get(id)
    with target.write() as writer:
        if other is None and has_content:
            return [
                f"{name} was recovered in part: some of its text, its vector or its other fields are lost."
            ]
        if other is None:
            writer.remove([RecordKey(collection, id)], keep_version=False)
            return [f"{name} is lost."]
        writer.put([SplitRecord(other, None)], keep_version=False)
    same = fallback.connection.execute(
        f"SELECT r.change {located} c.name = ? AND r.id = ?", (collection, id)
    ).get
    # A conversation is built from many changes, and the fallback may lack one in the middle.
    return [] if same == change and other.kind != "session" else [f"{name} may be an earlier version."]


def _add_absent(target: StagingDatabase, fallback: StagingDatabase) -> None:
    """Without a complete list of ids, assume that a missing record was lost and not deleted."""
    reader = SqliteReader(fallback.connection, {})
    sql = f"SELECT c.name, r.id FROM records r {WITH_COLLECTION} ORDER BY r.key"
    present = set(target.connection.execute(sql))
    absent = (record_key for record_key in fallback.connection.execute(sql) if record_key not in present)
    while batch := list(itertools.islice(absent, 200)):
        with target.write() as writer:
            for collection in {name for name, _ in batch}:
                if not writer.collection(collection) and (settings := reader.collection(collection)):
                    writer.save_collection(settings)
            writer.put(
                [SplitRecord(reader.get(name, [id])[id], None) for name, id in batch], keep_version=False
            )
