"""Conversion of records, hits and collections to and from rows."""

import dataclasses
import functools
import json
from array import array
from datetime import datetime
from typing import Any

from perdure._base import limits, trust
from perdure._base.records import Collection, Hit, Record, Relation, Vector, date_of
from perdure._base.serialization import MEMORY_FIELDS, record_from_json, record_to_json, to_json
from perdure._base.times import from_microseconds, now, parse_time, to_microseconds

# `json.dumps` builds this encoder anew for each value, which takes longer than encoding a small one.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", False, False, True
)
_loads = json.JSONDecoder().raw_decode  # Half the time of json.loads, for text that `dumps` wrote.
_decode_time = functools.lru_cache(maxsize=1024)(from_microseconds)

DAY_MICROSECONDS = 86_400_000_000
_NO_MEMORY: tuple[object, ...] = (None, None, None, False, [], None)
_SETTINGS = ("distance", "dimension", "metadata", "embed", "chroma", "tenant", "database", "configuration")

# Parts of the JSON in the column `memory`. A quote inside a string is escaped, so no value holds them.
GOLDEN = '"golden":true'
# The start of a version that `undo` replaced.
UNDONE = '{"undone":true,'


def dumps(value: object) -> str:
    """Compact JSON in plain Unicode."""
    return "".join(_encode(value, 0))


def encode_type(type: str) -> str:
    """The start of the column `memory` for memories of this type."""
    return f'{{"type":{dumps(type)},'


def weight_sql(greatest: str) -> str:
    """Importance plus today's confidence, from the columns importance, confidence and active (a time).

    `greatest` is the back end's name for that function.
    """
    periods = f"{greatest}(0, {to_microseconds(now())} - active) / {trust.DECAY_DAYS * DAY_MICROSECONDS}"
    floor = trust.DECAY_FLOOR
    return f"""round(importance + CASE WHEN confidence >= {trust.PROVEN_CONFIDENCE} OR confidence <= {floor}
        THEN confidence ELSE {greatest}({floor}, confidence - {trust.DECAY} * ({periods})) END, 6)"""


@functools.lru_cache(maxsize=16)
def encode_time(when: datetime | None) -> int | None:
    """The records of one write mostly share their times."""
    return None if when is None else to_microseconds(when)


def record_row(record: Record) -> tuple[Any, ...]:
    """The columns of `records` from `kind` on."""
    assert record.created and record.updated
    memory = (record.type, record.importance, record.confidence, record.golden, record.relations, record.used)
    return (
        record.kind,
        encode_time(record.created),
        encode_time(record.updated),
        encode_time(date_of(record)),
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
        traits["used"] = traits["used"] and parse_time(traits["used"])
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
    tags = [] if tags == "[]" else _loads(tags)[0]
    metadata = {} if metadata == "{}" else _loads(metadata)[0]
    when = _decode_time(updated)
    # By position, which takes half the time. A search builds about a hundred.
    return Hit(
        id, collection, kind, title, text, score, source, lines, tags, metadata, heading, project, when,
        distance,
    )  # fmt: skip


def version_row(record: Record, *, undone: bool = False) -> str:
    """Serialize an earlier version, without its vector."""
    row = dumps(record_to_json(dataclasses.replace(record, vector=None)))
    return UNDONE + row[1:] if undone else row


def version_from(row: str, collection: str, vector: bytes | None) -> Record:
    numbers = vector and memoryview(vector).cast("f")
    shape = json.loads(row) | {"collection": collection, "vector": numbers}
    shape.pop("undone", None)
    return record_from_json(shape)


def oldest_version_time() -> int:
    return to_microseconds(now()) - limits.UNDO_DAYS * DAY_MICROSECONDS


def collection_row(collection: Collection) -> tuple[str, str, str]:
    return collection.name, collection.id, dumps({name: getattr(collection, name) for name in _SETTINGS})


def collection_from(row: Any) -> Collection:
    name, id, settings = row
    return Collection(name=name, id=id, **json.loads(settings))


def to_floats(vector: Vector) -> "array[float]":
    """A buffer with the bytes of `pack_vector`. A validated vector is not copied."""
    return vector if isinstance(vector, array) else array("f", pack_vector(vector))


def pack_vector(vector: Vector) -> bytes:
    return (vector if hasattr(vector, "tobytes") else array("f", vector)).tobytes()
