"""Records and results as JSON, in the form that exports and every front end share."""

import dataclasses
import json
import re
from array import array
from datetime import datetime
from typing import Any

from perdure._base.errors import InvalidInput
from perdure._base.records import Record, Relation
from perdure._base.validation import validate_record

# Controls but tab and newline, separators that split lines, changes of direction, and stray surrogates.
UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
MEMORY_FIELDS = ("type", "importance", "confidence", "golden", "relations", "used")
_RECORD_FIELDS = tuple(field.name for field in dataclasses.fields(Record))


def record_to_json(record: Record) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in _RECORD_FIELDS}
    for name in ("created", "updated", "used", "relations"):
        fields[name] = to_json(fields[name])
    if record.vector is None:
        del fields["vector"]
    elif isinstance(record.vector, array):
        fields["vector"] = record.vector.tolist()
    if not record.private:
        del fields["private"]
    if record.kind != "memory":
        for name in MEMORY_FIELDS:
            if fields[name] is None or fields[name] is False or fields[name] == []:
                del fields[name]
    return fields


def record_from_json(fields: object) -> Record:
    """Read and check a record. A null is an absent field, and an unknown field is kept in the metadata."""
    if not isinstance(fields, dict):
        raise InvalidInput('A record must be a JSON object, like {"text": "..."}.')
    known = {name: value for name, value in fields.items() if name in _RECORD_FIELDS and value is not None}
    unknown = {name: value for name, value in fields.items() if name not in _RECORD_FIELDS}
    if unknown and isinstance(metadata := known.get("metadata", {}), dict):
        known["metadata"] = unknown | metadata
    if type(known.get("id")) is int:
        known["id"] = str(known["id"])
    if isinstance(known.get("kind"), str):
        known["kind"] = known["kind"].strip().lower()
    if "relations" in known:
        try:
            known["relations"] = [Relation(one["type"], one["target"]) for one in known["relations"]]
        except (KeyError, TypeError):
            raise InvalidInput("Relations must be a list, each with a type and a target.") from None
    return validate_record(Record(**known))


def to_json(value: Any) -> Any:
    """Turn any result of the store into plain JSON values."""
    if isinstance(value, Record):
        return record_to_json(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return {name: to_json(inner) for name, inner in value.items()}
    if hasattr(value, "_asdict"):
        return to_json(value._asdict())
    if isinstance(value, list | tuple):
        return [to_json(inner) for inner in value]
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def json_text(value: Any) -> str:
    """JSON in readable Unicode, but with every character escaped that could control a terminal."""
    text = json.dumps(value, ensure_ascii=False)
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub(UNPRINTABLE, lambda match: f"\\u{ord(match[0]):04x}", text)
