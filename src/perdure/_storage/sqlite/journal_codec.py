"""The contents of a journal entry: the writer's calls as JSON, followed by the vectors' bytes."""

import dataclasses
import json
import operator
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from perdure._base.errors import StorageFailed
from perdure._base.records import Collection, Passage, Record, Relation
from perdure._base.times import from_microseconds, to_microseconds
from perdure._storage.protocol import RecordKey, SplitRecord, Writer
from perdure._storage.rows import encode_time, to_floats

_FIELDS = tuple(field.name for field in dataclasses.fields(Record) if field.name not in ("vector", "private"))
_TIMES = ("created", "updated", "used")
_values = operator.attrgetter(*_FIELDS)
_DEFAULTS = _values(Record())
_dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), check_circular=False, default=to_microseconds
).encode
# How far after the previous passage to search for the next. A passage that is not found is stored in full.
_SEARCH_CHARACTERS = 4096
_MANY_ROWS = 200


class Steps:
    """The calls of one change, encoded as they are made."""

    def __init__(self) -> None:
        self._steps: list[bytes] = []
        self._vectors: list[array[float]] = []

    def add(self, method: str, *arguments: object) -> None:
        self._steps.append(_dumps((method, *arguments)).encode())

    def add_entries(self, method: str, entries: Sequence[SplitRecord], *arguments: object) -> None:
        """A record is a row of its fields, then its vector's dimension, then its passages.

        A field that every record leaves at its default is left out. The id never is, and comes first.
        """
        records = [record for record, _ in entries]
        self._vectors += [to_floats(record.vector) for record in records if record.vector is not None]
        every_column = zip(*map(_values, records), strict=True)
        columns = {
            name: map(encode_time, column) if name in _TIMES else column
            for name, default, column in zip(_FIELDS, _DEFAULTS, every_column, strict=True)
            if column.count(default) < len(records)
        }
        dimensions = [None if record.vector is None else len(record.vector) for record in records]
        slices = [passages and _encode_passages(record.text or "", passages) for record, passages in entries]
        rows = list(zip(*columns.values(), dimensions, slices, strict=True))
        if len(rows) >= _MANY_ROWS:
            import orjson  # Five times as fast, but a short command would spend longer on importing it.

            with suppress(orjson.JSONEncodeError):  # It refuses relations, and integers of over 64 bits.
                self._steps.append(orjson.dumps((method, list(columns), rows, *arguments)))
                return
        self.add(method, list(columns), rows, *arguments)

    def parts(self) -> tuple[bytes, bytes]:
        return b"\n".join(self._steps), b"".join(self._vectors)


def _encode_passages(text: str, passages: Sequence[Passage]) -> list[tuple[object, ...]]:
    """Encode passages as offsets into the text, so that a replayed record is searchable at once."""
    slices: list[tuple[object, ...]] = []
    start = end = 0
    for piece, first_line, last_line, heading in passages:
        found = text.find(piece, start, end + len(piece) + _SEARCH_CHARACTERS)
        if found >= 0:
            start, end = found, found + len(piece)
        slices.append(((start, end) if found >= 0 else piece, first_line, last_line, heading))
    return slices


def replay(writer: Writer, steps: bytes, vectors: bytes) -> None:
    """Repeat the journaled calls on a writer."""
    numbers = array("f", vectors)
    taken = 0

    def entries(fields: list[str], rows: list[Any]) -> Iterator[SplitRecord]:
        nonlocal taken
        for *values, dimension, slices in rows:
            vector = numbers[taken : taken + dimension] if dimension else None
            taken += dimension or 0
            yield _decode_record(dict(zip(fields, values, strict=True), vector=vector), slices)

    for step in steps.splitlines():
        match json.loads(step):
            case ["save_collection", fields]:
                writer.save_collection(Collection(**fields))
            case ["drop_collection", name]:
                writer.drop_collection(name)
            case ["put", fields, rows, keep_version]:
                writer.put(list(entries(fields, rows)), keep_version=keep_version)
            case ["append", fields, rows]:
                writer.append(*entries(fields, rows))
            case ["remove", record_keys, keep_version]:
                writer.remove(
                    [RecordKey(*record_key) for record_key in record_keys], keep_version=keep_version
                )
            case ["drop_last_version", record_key]:
                writer.drop_last_version(RecordKey(*record_key))
            case ["swap_version", record_key, undone]:
                writer.swap_version(RecordKey(*record_key), undone=undone)
            case ["set_marks", namespace, values]:
                writer.set_state(namespace, values)
            case unknown:
                raise StorageFailed(
                    f"The journal has a step from a newer perdure ({unknown[0]}). Upgrade perdure."
                )


def _decode_record(fields: dict[str, Any], slices: list[Any] | None) -> SplitRecord:
    fields |= {name: from_microseconds(fields[name]) for name in _TIMES if fields.get(name) is not None}
    fields["relations"] = [Relation(*relation) for relation in fields.get("relations", ())]
    text = fields.get("text") or ""
    passages = slices and [
        Passage(where if isinstance(where, str) else text[slice(*where)], *rest) for where, *rest in slices
    ]
    return SplitRecord(Record(**fields), passages)
