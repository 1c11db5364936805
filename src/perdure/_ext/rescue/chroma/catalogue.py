"""Chroma's tables, and the collections that they describe."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from perdure._base import limits
from perdure._base.records import Collection, Distance
from perdure._ext.rescue.chroma.queue import Queue
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job
from perdure._storage.salvage import Row

FULL_TEXT = "embedding_fulltext_search_content"
_VALUES = "int_value INTEGER, float_value REAL, bool_value INTEGER"
# For a file whose own definitions are gone.
KNOWN = (
    "CREATE TABLE collections(id TEXT PRIMARY KEY, name TEXT NOT NULL, dimension INTEGER,"
    " database_id TEXT NOT NULL, config_json_str TEXT, schema_str TEXT, UNIQUE (name, database_id))",
    "CREATE TABLE collection_metadata(collection_id TEXT, key TEXT NOT NULL, str_value TEXT,"
    f" {_VALUES}, PRIMARY KEY (collection_id, key))",
    "CREATE TABLE segments(id TEXT PRIMARY KEY, type TEXT NOT NULL, scope TEXT NOT NULL, collection TEXT)",
    "CREATE TABLE embeddings(id INTEGER PRIMARY KEY, segment_id TEXT NOT NULL, embedding_id TEXT NOT NULL,"
    " seq_id BLOB NOT NULL, created_at TIMESTAMP NOT NULL, UNIQUE (segment_id, embedding_id))",
    f"CREATE TABLE embedding_metadata(id INTEGER, key TEXT NOT NULL, string_value TEXT, {_VALUES},"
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


def fits(name: str, row: Row) -> bool:
    """Tell apart the tables and indexes whose columns are of the same types."""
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
class Shelf:
    """A collection, and where its parts are."""

    collection: Collection
    segments: list[str]
    """The segments that its records are filed under. There is one, unless two programs made it at once."""
    folder: str | None = None
    distance_known: bool = True
    applied: int | None = None
    """The number of the last write that its tables hold."""
    saved: int | None = None
    """The same for its index."""


def shelves(db: Database, queue: Queue, job: Job) -> list[Shelf]:
    """Every collection. What Chroma leaves behind of a deleted one belongs to none."""
    _check_version(db, job)
    for table in ("collection_metadata", "segment_metadata", "embeddings"):
        db.load(table)  # Without a collection, all that these hold was deleted.
    databases = {row["id"]: row for row in db.rows("databases")}
    rows = {row["id"]: row for row in db.rows("collections") if isinstance(row["id"], str)}
    segments = _segments(db, queue, list(rows))
    if "collections" in db.unaccounted:
        for id in [*(row["collection"] for row in segments), *queue.writes]:
            rows.setdefault(id, {"id": id})
    found = []
    for id in dict.fromkeys([*rows, *(row["collection"] for row in segments if row.get("guessed"))]):
        own = [row for row in segments if row["collection"] == id]
        shelf = _shelf(db, rows.get(id, {"id": id}), own, job)
        if home := databases.get(rows.get(id, {}).get("database_id")):
            place = {"database": home["name"], "tenant": home["tenant_id"]}
            shelf.collection = replace(shelf.collection, **{key: name for key, name in place.items() if name})
        if id not in rows:
            job.warnings.append(
                f"{shelf.collection.name} has lost its entry in Chroma's tables, so it may be a collection "
                "that was deleted. Look at it before you use it."
            )
        found.append(shelf)
    if "segments" in db.unaccounted:
        claimed = {shelf.folder for shelf in found}
        unclaimed = sorted({path.parent.name for path in db.path.parent.glob("*/*.bin")} - claimed)
        homeless = [shelf for shelf in found if shelf.folder is None]
        if len(unclaimed) == len(homeless) == len(found) == 1:
            homeless[0].folder = unclaimed[0]
        elif not found:
            named = (
                Collection(f"unnamed-{name[:8]}", name, "l2", embed=True, chroma=True) for name in unclaimed
            )
            found = [Shelf(collection, [], collection.id, distance_known=False) for collection in named]
    return found


def sequence(value: object) -> int | None:
    """A write's number, which is an integer in 1.x and big-endian bytes before."""
    if isinstance(value, bytes):
        return int.from_bytes(value[:8])
    return value if isinstance(value, int) else None


def typed(text: Any, whole: Any, real: Any, flag: Any) -> Any:
    """The one of a metadata row's four columns that is set."""
    if text is not None:
        return text
    return bool(flag) if flag is not None else whole if whole is not None else real


def _check_version(db: Database, job: Job) -> None:
    for row in db.rows("migrations"):
        version = row["version"]
        if isinstance(version, int) and version > _NEWEST_MIGRATIONS.get(row["dir"], version):
            job.lose(
                "A newer Chroma than 1.5 wrote this store, so what it keeps in new places is not rescued. "
                "Upgrade perdure, and keep the source"
            )
            return


def _segments(db: Database, queue: Queue, collections: list[str]) -> list[Row]:
    """The table of segments, with what it has lost worked out from the records."""
    rows = {row["id"]: row for row in db.rows("segments") if isinstance(row["id"], str)}
    for row in rows.values():
        row["collection"] = row.get("collection") and str(row["collection"])[-36:]
    if "segments" in db.gaps and db.load("embeddings"):
        newest = db.query("SELECT segment_id, embedding_id, seq_id, max(rowid) FROM embeddings GROUP BY 1")
        for segment, id, number, _ in (filed := list(newest)):
            row = rows.get(segment) or {"id": segment, "rowid": None, "collection": None}
            if row["collection"] or not segment or (segment not in rows and "segments" not in db.unaccounted):
                continue
            owner = _owner(queue, id, sequence(number), collections if len(filed) == 1 else [])
            rows[segment] = row | {"scope": "METADATA", "collection": owner or segment, "guessed": not owner}
            # Chroma makes a collection's vector segment just before its metadata segment.
            for other in rows.values():
                if row["rowid"] and other["rowid"] == row["rowid"] - 1 and not other["collection"]:
                    other.update(scope="VECTOR", collection=owner or segment)
    return [row for row in rows.values() if row["collection"]]


def _owner(queue: Queue, id: str, number: int | None, collections: list[str]) -> str | None:
    """The collection to which this write was made."""
    for collection, writes in queue.writes.items():
        if any(write.number == number for write in writes.get(id, [])):
            return collection
    return collections[0] if len(collections) == 1 else None


def _shelf(db: Database, row: Row, segments: list[Row], job: Job) -> Shelf:
    id = row["id"]
    name = row.get("name") or f"unnamed-{id[:8]}"
    folder = next((one["id"] for one in segments if one["scope"] == "VECTOR"), None)
    metadata = _metadata(db, "collection", id)
    configuration = _json(row.get("config_json_str"))
    if schema := _json(row.get("schema_str")):
        configuration["schema"] = schema
    # The index was made with the first of these that is set. The collection's metadata can change later.
    spaces = (
        _metadata(db, "segment", folder).get("hnsw:space"),
        _at(schema, "keys", "#embedding", "float_list", "vector_index", "config", "space"),
        _at(configuration, "vector_index", "hnsw", "space"),
        _at(configuration, "hnsw", "space"),
        metadata.get("hnsw:space"),
    )
    distance = next((space for space in spaces if space in get_args(Distance)), None)
    hurt = row.get("database_id") is None or any(db.gaps.get(table) for table in _SETTINGS)
    if hurt:
        job.lose(f"{name}: some of its settings and its own metadata may be gone")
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
    filed = [one["id"] for one in segments if one["scope"] == "METADATA"]
    last = {
        one["segment_id"]: sequence(one["seq_id"])
        for one in db.rows("max_seq_id", "WHERE segment_id IN (?, ?)", folder, filed[-1] if filed else None)
    }
    applied = last.get(filed[-1]) if filed else None
    return Shelf(collection, filed, folder, distance is not None or not hurt, applied, last.get(folder))


def _metadata(db: Database, owner: str, id: str | None) -> dict[str, Any]:
    values = {
        row["key"]: typed(row["str_value"], row["int_value"], row["float_value"], row.get("bool_value"))
        for row in db.rows(f"{owner}_metadata", f"WHERE {owner}_id = ? ORDER BY rowid", id)
    }
    return {key: value for key, value in values.items() if isinstance(key, str) and value is not None}


def _json(text: object) -> dict[str, Any]:
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
