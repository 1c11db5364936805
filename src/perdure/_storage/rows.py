"""Records, hits and collections as rows, and back."""

import dataclasses
import json
from array import array
from typing import Any

from perdure._base import limits
from perdure._base.records import Collection, Hit, Record, Relation, Vector, date_of
from perdure._base.shapes import MEMORY_FIELDS, record_from_json, record_to_json, to_json
from perdure._base.times import from_microseconds, moment, now, to_microseconds

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_loads = json.JSONDecoder().raw_decode  # Half the time of json.loads, for text that `dumps` wrote.

_NO_MEMORY: tuple[object, ...] = (None, None, None, False, [], None)
_SETTINGS = ("distance", "dimension", "metadata", "embed", "chroma", "tenant", "database", "configuration")


def record_row(record: Record) -> tuple[Any, ...]:
    """The columns of `records` from `kind` on."""
    assert record.created and record.updated
    memory = (record.type, record.importance, record.confidence, record.golden, record.relations, record.used)
    updated = to_microseconds(record.updated)
    created = updated if record.created is record.updated else to_microseconds(record.created)
    return (
        record.kind,
        created,
        updated,
        updated if record.kind not in ("session", "event") else to_microseconds(date_of(record)),
        record.origin,
        record.written_by,
        record.project,
        record.source,
        record.title,
        dumps(record.tags) if record.tags else "[]",
        None if memory == _NO_MEMORY else dumps(dict(zip(MEMORY_FIELDS, to_json(memory), strict=True))),
        dumps(record.metadata) if record.metadata else "{}",
    )


def record_from(row: Any) -> Record:
    id, text, collection, kind, title, tags, metadata, source, project, created, updated = row[:11]
    vector, origin, author, memory = row[11:]
    traits = json.loads(memory) if memory else {}
    if traits:
        traits["relations"] = [Relation(**relation) for relation in traits["relations"]]
        traits["used"] = traits["used"] and moment(traits["used"])
    return Record(
        id=id,
        text=text,
        collection=collection,
        kind=kind,
        title=title,
        tags=[] if tags == "[]" else _loads(tags)[0],
        metadata=_loads(metadata)[0],
        source=source,
        project=project,
        created=from_microseconds(created),
        updated=from_microseconds(updated),
        vector=vector and array("f", vector).tolist(),
        origin=origin,
        written_by=author,
        **traits,
    )


def hit_from(
    row: Any,
    text: str | None,
    score: float,
    lines: tuple[int, int] | None = None,
    heading: str = "",
    distance: float | None = None,
) -> Hit:
    id, collection, kind, title, source, tags, metadata, project, updated = row
    return Hit(
        id=id,
        collection=collection,
        kind=kind,
        title=title,
        text=text,
        score=score,
        source=source,
        lines=lines,
        tags=[] if tags == "[]" else _loads(tags)[0],
        metadata=_loads(metadata)[0],
        heading=heading,
        project=project,
        updated=from_microseconds(updated),
        distance=distance,
    )


def version_row(record: Record) -> str:
    """An earlier version, but for its vector."""
    return dumps(record_to_json(dataclasses.replace(record, vector=None)))


def version_from(row: str, collection: str, vector: bytes | None) -> Record:
    numbers = vector and memoryview(vector).cast("f")
    return record_from_json(json.loads(row) | {"collection": collection, "vector": numbers})


def oldest_version_time() -> int:
    return to_microseconds(now()) - limits.UNDO_DAYS * 86_400_000_000


def collection_row(collection: Collection) -> tuple[str, str, str]:
    return collection.name, collection.id, dumps({name: getattr(collection, name) for name in _SETTINGS})


def collection_from(row: Any) -> Collection:
    name, id, settings = row
    return Collection(name=name, id=id, **json.loads(settings))


def packed(vector: Vector) -> bytes:
    return (vector if hasattr(vector, "tobytes") else array("f", vector)).tobytes()
