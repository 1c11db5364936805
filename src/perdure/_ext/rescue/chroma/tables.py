"""Chroma's SQLite tables: the queue of writes, and the catalogue of collections."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from perdure._base import limits
from perdure._base.records import Collection, Distance
from perdure._ext.rescue.chroma.hnsw import Floats, find_damaged_vectors
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job
from perdure._storage.salvage import Gap, Row

ADD, UPDATE, UPSERT, DELETE = range(4)
_BLOCK = 2000
# The encoding is stored right after the vector, so damage to a vector's end shows in it.
_IS_VALID = """(vector IS NULL
        OR typeof(vector) = 'blob' AND (encoding IS NULL OR encoding IN ('FLOAT32', 'INT32')))
    AND (metadata IS NULL OR json_valid(metadata, 2))"""


class Write(NamedTuple):
    number: int
    operation: int
    vector_bytes: int


class Queue:
    """Chroma's queue of writes, which is newer than its HNSW index and may be newer than its tables.

    `writes` lists them by collection and record id, in order. Vectors and metadata are read on demand.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self.writes: dict[str, dict[str, list[Write]]] = defaultdict(dict)
        self.gaps: list[Gap] = []
        """The ranges of sequence numbers in which writes were lost."""
        if not db.load("embeddings_queue"):
            self.gaps.append(Gap(0, 2**63))
            return
        self.gaps += db.gaps.get("embeddings_queue", [])
        zeroed = db.zeroed.get("embeddings_queue", {})
        for number, operation, topic, id, size, is_valid in db.query(
            f"SELECT rowid, operation, topic, id, ifnull(length(vector), 0), {_IS_VALID} "
            "FROM embeddings_queue ORDER BY rowid"
        ):
            is_intact = is_valid and (number, "metadata") not in zeroed
            if is_intact and operation in range(4) and isinstance(topic, str) and isinstance(id, str):
                self.writes[topic[-36:]].setdefault(id, []).append(Write(number, operation, size))
            else:
                self.gaps.append(Gap(number, number))

    def has_gap_between(self, after: float, until: float) -> bool:
        return after < until and any(gap.last > after and gap.first <= until for gap in self.gaps)

    def vector(self, number: int) -> Floats:
        data, encoding = next(self._query_row("vector, encoding", number))
        return np.frombuffer(data, "<i4").astype("f4") if encoding == "INT32" else np.frombuffer(data, "<f4")

    def metadata(self, number: int) -> dict[str, Any]:
        try:
            metadata = json.loads(next(self._query_row("metadata", number))[0] or "{}")
        except (ValueError, RecursionError):
            return {}
        return metadata if isinstance(metadata, dict) else {}

    def find_damaged(self, numbers: list[int]) -> set[int]:
        """Return the writes with a damaged vector. All their vectors must have the same size."""
        parts = (numbers[start : start + _BLOCK] for start in range(0, len(numbers), _BLOCK))
        flags = find_damaged_vectors(np.stack([self.vector(number) for number in part]) for part in parts)
        return {numbers[position] for position in np.flatnonzero(flags)}

    def _query_row(self, columns: str, number: int) -> Iterator[Any]:
        return self._db.query(f"SELECT {columns} FROM embeddings_queue WHERE rowid = ?", number)


def select_effective_writes(writes: list[Write], existed_at: float | None) -> list[Write]:
    """Return the writes to one id that took effect, starting at its last deletion.

    Chroma ignores an `add` of an id that exists and an `update` of one that does not. `existed_at` is a
    sequence number at which the id is known to have existed, or None if it did not before these writes.
    """
    kept: list[Write] = []
    exists = None if existed_at is not None else False
    for write in writes:
        if write.operation == DELETE:
            kept, exists = [write], False
        elif write.operation == ADD:
            if exists is False:
                kept.append(write)
            elif exists is None and existed_at is not None and write.number <= existed_at:
                kept = [write]
            exists = True
        elif write.operation == UPSERT or exists is not False:
            kept.append(write)
            exists = exists or write.operation == UPSERT or None
    return kept


FULL_TEXT = "embedding_fulltext_search_content"
_VALUE_COLUMNS = "int_value INTEGER, float_value REAL, bool_value INTEGER"
# The schema to assume if the file has lost its own.
KNOWN_SCHEMA = (
    "CREATE TABLE collections(id TEXT PRIMARY KEY, name TEXT NOT NULL, dimension INTEGER,"
    " database_id TEXT NOT NULL, config_json_str TEXT, schema_str TEXT, UNIQUE (name, database_id))",
    "CREATE TABLE collection_metadata(collection_id TEXT, key TEXT NOT NULL, str_value TEXT,"
    f" {_VALUE_COLUMNS}, PRIMARY KEY (collection_id, key))",
    "CREATE TABLE segments(id TEXT PRIMARY KEY, type TEXT NOT NULL, scope TEXT NOT NULL, collection TEXT)",
    "CREATE TABLE embeddings(id INTEGER PRIMARY KEY, segment_id TEXT NOT NULL, embedding_id TEXT NOT NULL,"
    " seq_id BLOB NOT NULL, created_at TIMESTAMP NOT NULL, UNIQUE (segment_id, embedding_id))",
    f"CREATE TABLE embedding_metadata(id INTEGER, key TEXT NOT NULL, string_value TEXT, {_VALUE_COLUMNS},"
    " PRIMARY KEY (id, key))",
    "CREATE TABLE embeddings_queue(seq_id INTEGER PRIMARY KEY, created_at TIMESTAMP NOT NULL,"
    " operation INTEGER NOT NULL, topic TEXT NOT NULL, id TEXT NOT NULL, vector BLOB, encoding TEXT,"
    " metadata TEXT)",
    f"CREATE TABLE {FULL_TEXT}(id INTEGER PRIMARY KEY, c0)",
)
IGNORED_TABLES = (
    *("embedding_fulltext*", "embeddings_queue_config", "max_seq_id"),
    *("migrations", "acquire_write", "maintenance_log", "tenants"),
)
REPAIRED_TABLES = {
    "embeddings": "segment_id embedding_id",
    "embedding_metadata": "id",
    "embedding_metadata_array": "id",
    "embeddings_queue": "",
    "segments": "",
}
_SETTINGS = ("collections", "collection_metadata")
_NEWEST_MIGRATIONS = {"embeddings_queue": 2, "metadb": 6, "sysdb": 10}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def accepts_row(name: str, row: Row) -> bool:
    """Whether a row can belong to this table or index. Several of them have the same column types."""
    if name.startswith("embedding_fulltext_search"):
        return isinstance(row.get("c0"), str) and not row["c0"].startswith('{"automatically_purge"')
    if "key" in row and _UUID.fullmatch(str(row["key"])):
        return False
    if name.startswith("embedding_metadata_array"):
        return bool(row["key"] != "chroma:document")
    if name == "segments":
        return row["scope"] in ("VECTOR", "METADATA")
    keys = (row.get(key) for key in ("segment_id", "collection_id", "database_id", "id"))
    return all(_UUID.fullmatch(key) for key in keys if isinstance(key, str) and name != "embeddings_queue")


@dataclass
class CollectionInfo:
    """A collection, and where its data is stored."""

    collection: Collection
    segments: list[str]
    """The segments that hold its records. There is one, unless two programs created it at once."""
    folder: str | None = None
    distance_known: bool = True
    applied: int | None = None
    """The sequence number of the last write in its tables."""
    saved: int | None = None
    """The sequence number of the last write in its HNSW index."""


def read_collections(db: Database, queue: Queue, job: Job) -> list[CollectionInfo]:
    """Return all collections. Data that Chroma left behind for a deleted collection is ignored."""
    _check_version(db, job)
    for table in ("collection_metadata", "segment_metadata", "embeddings"):
        db.load(table)  # Count them as read even if there is no collection.
    databases = {row["id"]: row for row in db.rows("databases")}
    rows = {row["id"]: row for row in db.rows("collections") if isinstance(row["id"], str)}
    segments = _read_segments(db, queue, list(rows))
    if "collections" in db.unaccounted:
        for id in [*(row["collection"] for row in segments), *queue.writes]:
            rows.setdefault(id, {"id": id})
    found = []
    for id in dict.fromkeys([*rows, *(row["collection"] for row in segments if row.get("guessed"))]):
        own = [row for row in segments if row["collection"] == id]
        info = _read_collection(db, rows.get(id, {"id": id}), own, job)
        if database := databases.get(rows.get(id, {}).get("database_id")):
            names = {"database": database["name"], "tenant": database["tenant_id"]}
            info.collection = replace(info.collection, **{key: name for key, name in names.items() if name})
        if id not in rows:
            job.warnings.append(
                f"{info.collection.name} has lost its entry in Chroma's tables, so it may be a collection "
                "that was deleted. Check it before you use it."
            )
        found.append(info)
    if "segments" in db.unaccounted:
        claimed = {info.folder for info in found}
        unclaimed = sorted({path.parent.name for path in db.path.parent.glob("*/*.bin")} - claimed)
        without_folder = [info for info in found if info.folder is None]
        if len(unclaimed) == len(without_folder) == len(found) == 1:
            without_folder[0].folder = unclaimed[0]
        elif not found:
            named = (
                Collection(f"unnamed-{name[:8]}", name, "l2", embed=True, chroma=True) for name in unclaimed
            )
            found = [
                CollectionInfo(collection, [], collection.id, distance_known=False) for collection in named
            ]
    return found


def parse_sequence(value: object) -> int | None:
    """Parse a sequence number, which is an integer in 1.x and big-endian bytes before."""
    if isinstance(value, bytes):
        return int.from_bytes(value[:8])
    return value if isinstance(value, int) else None


def pick_value(text: Any, integer: Any, real: Any, flag: Any) -> Any:
    """Return the value of a metadata row. Only one of its four columns is set."""
    if text is not None:
        return text
    return bool(flag) if flag is not None else integer if integer is not None else real


def _check_version(db: Database, job: Job) -> None:
    for row in db.rows("migrations"):
        version = row["version"]
        if isinstance(version, int) and version > _NEWEST_MIGRATIONS.get(row["dir"], version):
            job.add_loss(
                "A newer Chroma than 1.5 wrote this store, so data in new tables or files is not rescued. "
                "Upgrade perdure, and keep the source"
            )
            return


def _read_segments(db: Database, queue: Queue, collections: list[str]) -> list[Row]:
    """Return the rows of `segments`. Infer lost rows from the records."""
    rows = {row["id"]: row for row in db.rows("segments") if isinstance(row["id"], str)}
    for row in rows.values():
        row["collection"] = row.get("collection") and str(row["collection"])[-36:]
    if "segments" in db.gaps and db.load("embeddings"):
        newest = db.query("SELECT segment_id, embedding_id, seq_id, max(rowid) FROM embeddings GROUP BY 1")
        for segment, id, number, _ in (used := list(newest)):
            row = rows.get(segment) or {"id": segment, "rowid": None, "collection": None}
            if row["collection"] or not segment or (segment not in rows and "segments" not in db.unaccounted):
                continue
            owner = _find_owner(queue, id, parse_sequence(number), collections if len(used) == 1 else [])
            rows[segment] = row | {"scope": "METADATA", "collection": owner or segment, "guessed": not owner}
            # Chroma makes a collection's vector segment just before its metadata segment.
            for other in rows.values():
                if row["rowid"] and other["rowid"] == row["rowid"] - 1 and not other["collection"]:
                    other.update(scope="VECTOR", collection=owner or segment)
    return [row for row in rows.values() if row["collection"]]


def _find_owner(queue: Queue, id: str, number: int | None, collections: list[str]) -> str | None:
    """Return the id of the collection that received this write."""
    for collection, writes in queue.writes.items():
        if any(write.number == number for write in writes.get(id, [])):
            return collection
    return collections[0] if len(collections) == 1 else None


def _read_collection(db: Database, row: Row, segments: list[Row], job: Job) -> CollectionInfo:
    id = row["id"]
    name = row.get("name") or f"unnamed-{id[:8]}"
    folder = next((one["id"] for one in segments if one["scope"] == "VECTOR"), None)
    metadata = _read_metadata(db, "collection", id)
    configuration = _parse_object(row.get("config_json_str"))
    if schema := _parse_object(row.get("schema_str")):
        configuration["schema"] = schema
    # The index was created with the first of these that is set. The collection's metadata can change later.
    spaces = (
        _read_metadata(db, "segment", folder).get("hnsw:space"),
        _get_nested(schema, "keys", "#embedding", "float_list", "vector_index", "config", "space"),
        _get_nested(configuration, "vector_index", "hnsw", "space"),
        _get_nested(configuration, "hnsw", "space"),
        metadata.get("hnsw:space"),
    )
    distance = next((space for space in spaces if space in get_args(Distance)), None)
    is_damaged = row.get("database_id") is None or any(db.gaps.get(table) for table in _SETTINGS)
    if is_damaged:
        job.add_loss(f"{name}: some of its settings and its own metadata may be lost")
    dimension = row.get("dimension")
    collection = Collection(
        name=str(name),
        id=id,
        distance=distance or "l2",
        dimension=dimension if isinstance(dimension, int) and 0 < dimension <= limits.DIMENSIONS else None,
        metadata=metadata,
        embed=True,
        chroma=True,
        configuration=configuration,
    )
    used = [one["id"] for one in segments if one["scope"] == "METADATA"]
    last = {
        one["segment_id"]: parse_sequence(one["seq_id"])
        for one in db.rows("max_seq_id", "WHERE segment_id IN (?, ?)", folder, used[-1] if used else None)
    }
    applied = last.get(used[-1]) if used else None
    return CollectionInfo(
        collection, used, folder, distance is not None or not is_damaged, applied, last.get(folder)
    )


def _read_metadata(db: Database, owner: str, id: str | None) -> dict[str, Any]:
    values = {
        row["key"]: pick_value(row["str_value"], row["int_value"], row["float_value"], row.get("bool_value"))
        for row in db.rows(f"{owner}_metadata", f"WHERE {owner}_id = ? ORDER BY rowid", id)
    }
    return {key: value for key, value in values.items() if isinstance(key, str) and value is not None}


def _parse_object(text: object) -> dict[str, Any]:
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
