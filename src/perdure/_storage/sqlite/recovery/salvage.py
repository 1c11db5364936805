"""Taking what a damaged database still holds, page by page, where the journal and snapshots fall short."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import apsw

from perdure._storage import rows
from perdure._storage.protocol import RecordKey, SplitRecord
from perdure._storage.salvage import Row, Salvage
from perdure._storage.sqlite.checksums import EMPTY_PAGE
from perdure._storage.sqlite.connections import CHECKSUM_BYTES, PAGE_BYTES
from perdure._storage.sqlite.filters import WITH_COLLECTION
from perdure._storage.sqlite.journal import Position
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery.staging import StagingDatabase, stand_in

_DATA = ("collections", "records", "texts", "vectors", "versions", "marks")
# What a record is given when only its place in the index of ids is left.
_STUB = """INSERT OR IGNORE INTO records (key, collection, id, change, kind, created, updated, dated, tags,
    metadata) VALUES (:rowid, :collection, :id, 0, 'note', 0, 0, 0, '[]', '{}')"""


class SalvagedDatabase:
    def __init__(self, path: str, like: StagingDatabase, verified: Callable[[bytes], bool]) -> None:
        self.path = path
        known = [sql for (sql,) in like.connection.execute("SELECT sql FROM sqlite_schema WHERE sql NOTNULL")]

        def accept(page: bytes) -> bool:
            """The first page lists the tables. It is of use while that list is whole."""
            return (page != EMPTY_PAGE and verified(page)) or all(sql.encode() in page for sql in known)

        self._salvage = Salvage(
            Path(path), known=known, page_size=PAGE_BYTES, reserved=CHECKSUM_BYTES, accept=accept
        )
        self._state = {row["name"]: row["value"] for row in self._rows("state")}
        self.change: int = self._state.get("change") or max(
            (row["change"] for table in ("records", "versions") for row in self._rows(table)), default=0
        )

    @property
    def knows_its_end(self) -> bool:
        """Whether `change` is the last that the file was given."""
        return "change" in self._state and not self._salvage.wal_is_damaged

    def close(self) -> None:
        self._salvage.close()

    def belongs_to(self, at: Position) -> bool:
        """Unless it says otherwise. Before a swap the first timeline goes without saying."""
        stated = (
            self._state.get("store", at.store),
            self._state.get("timeline", 1 if self._state else at.timeline),
        )
        return stated == at[:2]

    def _rows(self, name: str) -> Iterator[Row]:
        return self._salvage.rows(name) if name in self._salvage.trees else iter(())

    def _is_whole(self, name: str) -> bool:
        return name in self._salvage.trees and not self._salvage.gaps(name)

    def give_vectors(self, draft: StagingDatabase) -> int:
        """Spare the model the passages whose vectors have survived. Return how many vectors those are."""
        connection, model = draft.connection, self._state.get("model")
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

    def pour(self, draft: StagingDatabase, spare: StagingDatabase) -> None:
        """Fill an empty draft with the data, and patch its holes from `spare`, the best other account."""
        connection = draft.connection
        draft.set_change(self.change)
        with connection:
            whole = {table: self._pour(connection, table) for table in _DATA}
            listed = whole["records"] or self._is_whole("sqlite_autoindex_records_1")
            broken = self._broken(connection, whole)
            if not whole["collections"]:
                draft.losses += _patch_collections(connection, spare.connection)
            if not whole["marks"]:
                marks = spare.connection.execute("SELECT * FROM marks")
                connection.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", marks)
                draft.losses.append("Some roots, and notes of what was forgotten, may be out of date.")
            if not whole["versions"]:
                draft.losses.append("Some earlier versions are lost, so `perdure undo` cannot reach them.")
            for table in ("texts", "vectors"):
                connection.execute(f"DELETE FROM {table} WHERE record NOT IN (SELECT key FROM records)")
            connection.execute("INSERT INTO stale SELECT key FROM records")
        for key in sorted(broken):
            draft.losses += _patch_record(draft, spare, key)
        if not listed:
            _add_absent(draft, spare)
        if not listed or self._salvage.behind or "change" not in self._state:
            draft.losses += [f"{loss} Part of it may have been salvaged." for loss in spare.losses]

    def _pour(self, connection: apsw.Connection, table: str) -> bool:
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

    def _broken(self, connection: apsw.Connection, whole: dict[str, bool]) -> set[int]:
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


def _patch_collections(connection: apsw.Connection, spare: apsw.Connection) -> list[str]:
    """Collections are numbered in the order of their creation, so the two accounts mostly agree."""
    insert = "INSERT OR IGNORE INTO collections VALUES (?, ?, ?, ?)"
    connection.executemany(insert, spare.execute("SELECT * FROM collections"))
    losses = ["The list of collections was damaged, so their names and settings may be out of date."]
    homeless = "SELECT collection FROM records EXCEPT SELECT key FROM collections"
    for (key,) in connection.execute(homeless).fetchall():
        size = "SELECT length(vector) / 4 FROM vectors WHERE collection = ? LIMIT 1"
        collection = stand_in(f"salvaged-{key}", connection.execute(size, (key,)).get)
        connection.execute(insert, (key, *rows.collection_row(collection)))
        losses.append(f"A collection has lost its name and settings. Its records are in {collection.name}.")
    return losses


def _patch_record(draft: StagingDatabase, spare: StagingDatabase, key: int) -> list[str]:
    located = f"FROM records r {WITH_COLLECTION} WHERE"
    collection, id, change, has_content = draft.connection.execute(
        f"""SELECT c.name, r.id, r.change, r.key IN (SELECT record FROM texts WHERE record = ?1
            UNION SELECT record FROM vectors WHERE record = ?1) {located} r.key = ?1""",
        (key,),
    ).get
    name = f"The record {id!r} in {collection!r}"
    other = SqliteReader(spare.connection, {}).get(collection, [id]).get(id)
    with draft.write() as writer:
        if other is None and has_content:
            return [f"{name} came back in part: some of its text, its vector or its other fields are lost."]
        if other is None:
            writer.remove([RecordKey(collection, id)], keep_version=False)
            return [f"{name} is lost."]
        writer.put([SplitRecord(other, None)], keep_version=False)
    same = spare.connection.execute(
        f"SELECT r.change {located} c.name = ? AND r.id = ?", (collection, id)
    ).get
    # A conversation is the sum of many changes, and the spare may lack one in the middle.
    return [] if same == change and other.kind != "session" else [f"{name} may be an earlier version."]


def _add_absent(draft: StagingDatabase, spare: StagingDatabase) -> None:
    """With no whole list of ids, a record that is absent was more likely lost than forgotten."""
    reader = SqliteReader(spare.connection, {})
    sql = f"SELECT c.name, r.id FROM records r {WITH_COLLECTION} ORDER BY r.key"
    present = set(draft.connection.execute(sql))
    absent = (address for address in spare.connection.execute(sql) if address not in present)
    while batch := list(itertools.islice(absent, 200)):
        with draft.write() as writer:
            for collection in {name for name, _ in batch}:
                if not writer.collection(collection) and (settings := reader.collection(collection)):
                    writer.save_collection(settings)
            writer.put(
                [SplitRecord(reader.get(name, [id])[id], None) for name, id in batch], keep_version=False
            )
