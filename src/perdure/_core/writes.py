"""The rules for putting records into a store, whoever puts them there."""

import dataclasses
import gc
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.records import DEFAULT_COLLECTION, Collection, Record
from perdure._base.serialization import record_to_json
from perdure._base.times import now
from perdure._base.validation import abbreviate, validate_collection, validate_record
from perdure._core import golden, state
from perdure._ingest.split.passages import split_record
from perdure._storage.protocol import Reader, SplitRecord, Storage, Writer

T = TypeVar("T")

MASKED_FOR_TEAM = "A secret was masked, because the team can read what you store."

_MANY = 200
_TEXT_FIELDS = ("text", "title", "tags", "metadata", "source")


@contextmanager
def uncollected(records: int) -> Iterator[None]:
    """Hold Python's cycle collector off a large write. It finds nothing, and takes a tenth of the time."""
    pausing = records >= _MANY and gc.isenabled()
    try:
        if pausing:
            gc.disable()
        yield
    finally:
        if pausing:
            gc.enable()


def prepare(record: Record) -> SplitRecord:
    """Check and cut a record. This is the slow part of a write, so it is done before taking the turn."""
    checked = validate_record(record)
    return SplitRecord(checked, split_record(checked))


def redact_for(machine: str | None, record: Record) -> Record:
    """The record as a store may hold it. A team's store, which has machines, gets no secrets."""
    if machine is None:
        return record
    from perdure._base.redaction import redact

    redacted = redact(record)
    is_changed = any(getattr(redacted, name) != getattr(record, name) for name in _TEXT_FIELDS)
    return redacted if is_changed else record


def _redact_entry(writer: Writer, one: SplitRecord) -> SplitRecord:
    redacted = redact_for(writer.machine, one.record)
    return one if redacted is one.record else SplitRecord(redacted, split_record(redacted))


def append(writer: Writer, one: SplitRecord) -> None:
    writer.append(_redact_entry(writer, one))


def save(
    writer: Writer,
    entries: Sequence[SplitRecord],
    *,
    verbatim: bool = False,
    keep_version: bool = True,
    edits: bool = False,
    reject: Callable[[int, InvalidInput], None] | None = None,
) -> list[Record]:
    """Store the entries that differ from what is there, and return their records.

    An entry that does not suit its collection fails them all, or goes to `reject` with its position.
    With `edits`, a record that was read, changed and given back with its old time is updated now.
    `verbatim` is for Chroma's clients, whose programs must read back exactly what they wrote.
    """
    if writer.machine and not verbatim:
        entries = [_redact_entry(writer, one) for one in entries]
    grouped: defaultdict[str, list[int]] = defaultdict(list)
    for position, (record, _) in enumerate(entries):
        grouped[record.collection].append(position)
    changed: dict[int, SplitRecord] = {}
    moment = now()
    for name, positions in grouped.items():
        stored = writer.collection(name)
        collection = stored or _collection_for(name, [entries[position].record for position in positions])
        accepted = {}  # Of several entries with one id, the last counts, in the place of the first.
        places: dict[str, int] = {}
        for position in positions:
            try:
                if reject:  # These come from a file or from another store, and nobody chose them one by one.
                    golden.check_imported(writer, entries[position].record)
                collection = _admit(collection, entries[position].record)
                accepted[entries[position].record.id] = position
                places.setdefault(entries[position].record.id, position)
            except InvalidInput as error:
                if reject is None:
                    raise
                reject(position, error)
        if accepted and collection != stored:
            writer.save_collection(collection)
        existing = writer.get(name, list(accepted))
        for id, position in accepted.items():
            old = existing.get(id)
            entry = _keep_secrets(entries[position], old) if old else entries[position]
            record = entry.record
            if old is None or not is_same(record, old):
                if edits and old and record.updated == old.updated:
                    record.updated = None
                record.created = record.created or (old and old.created) or record.updated or moment
                record.updated = record.updated or (moment if old else record.created)
                record.written_by = _signature(writer, record, old)
                changed[places[id]] = entry
    ordered = [changed[position] for position in sorted(changed)]
    with uncollected(len(ordered)):
        writer.put(ordered, keep_version=keep_version)
    if kinds := {record.kind for record, _ in ordered}.intersection(state.EDITION_KINDS):
        # Not the change's number, which comes round again after a restore.
        writer.set_state(state.EDITIONS, dict.fromkeys(sorted(kinds), os.urandom(8).hex()))
    return [record for record, _ in ordered]


def _keep_secrets(entry: SplitRecord, old: Record) -> SplitRecord:
    """A caller that read a masked field and gives it back has not changed it."""
    new = entry.record
    masked = [
        name
        for name in _TEXT_FIELDS
        if getattr(new, name) != getattr(old, name) and "[masked]" in str(getattr(new, name))
    ]
    if not masked:
        return entry
    from perdure._base.redaction import redact

    kept = {name: getattr(old, name) for name in masked if getattr(new, name) == redact(getattr(old, name))}
    record = dataclasses.replace(new, **kept)
    return SplitRecord(record, split_record(record)) if kept else entry


def _signature(writer: Writer, record: Record, old: Record | None) -> str | None:
    """A new record may bring its author, as it may its times. An outcome or a use is no new writing."""
    if old is None:
        return record.written_by or writer.author
    return old.written_by if record.updated == old.updated and record.text == old.text else writer.author


def is_same(record: Record, old: Record) -> bool:
    """Whether storing it would change nothing. Compared as JSON, where 1, 1.0 and true differ."""
    if record.text != old.text:
        return False
    timed = dataclasses.replace(
        record,
        created=record.created or old.created,
        updated=record.updated or old.updated,
        written_by=old.written_by,
    )
    if _bits(record) != _bits(old):
        return False
    new_json, old_json = (
        record_to_json(dataclasses.replace(one, text=None, vector=None)) for one in (timed, old)
    )
    return json.dumps(new_json) == json.dumps(old_json)


def _bits(record: Record) -> bytes | None:
    return None if record.vector is None else array("f", record.vector).tobytes()


def _collection_for(name: str, records: list[Record]) -> Collection:
    with_vectors = any(record.vector is not None for record in records)
    chroma = with_vectors and name != DEFAULT_COLLECTION and not any(map(_is_personal, records))
    return Collection(name, id=new_collection_id(), chroma=chroma)


def _is_personal(record: Record) -> bool:
    """Whether it must stay out of reach of Chroma's clients, which may reset their collections."""
    return record.kind in ("memory", "session") or record.origin == "file"


def _admit(collection: Collection, record: Record) -> Collection:
    """Refuse a record that does not belong in the collection. The first vector sets its dimension."""
    if _is_personal(record):
        require_unmarked(collection)
    if record.vector is None or len(record.vector) == collection.dimension:
        return collection
    if collection.dimension is None:
        return dataclasses.replace(collection, dimension=len(record.vector))
    raise wrong_dimension(collection, len(record.vector), f"the vector of {abbreviate(record.id)}")


def require_unmarked(collection: Collection | None) -> None:
    if collection and collection.chroma:
        raise InvalidInput(
            f"The collection {abbreviate(collection.name)} was made for given vectors, so it takes no "
            "memories, files or conversations. Name another collection."
        )


def wrong_dimension(collection: Collection, dimension: int, what: str) -> InvalidInput:
    return InvalidInput(
        f"The collection {abbreviate(collection.name)} holds vectors of dimension {collection.dimension}, but "
        f"{what} has {dimension}. Use the model that made the others, or another collection."
    )


def ensure_collection(writer: Writer, wanted: Collection) -> Collection:
    """Create the collection, or return the one of that name if it measures distance the same way."""
    validate_collection(wanted)
    if stored := writer.collection(wanted.name):
        if stored.distance != wanted.distance:
            raise InvalidInput(
                f"The collection {abbreviate(wanted.name)} exists with the distance {stored.distance}, which "
                f"cannot change to {wanted.distance}. Use another name."
            )
        return stored
    id = wanted.id if wanted.id and not _id_is_taken(writer, wanted.id) else new_collection_id()
    created = dataclasses.replace(wanted, id=id, chroma=wanted.chroma and wanted.name != DEFAULT_COLLECTION)
    writer.save_collection(created)
    return created


def _id_is_taken(reader: Reader, id: str) -> bool:
    return any(collection.id == id for collection in reader.collections())


def new_collection_id() -> str:
    """A random UUID, as Chroma's clients expect. The uuid module alone would add a tenth to `remember`."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def batches(items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Group a long job's items so that each commit holds the turn only briefly."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += characters(item)
        if len(batch) >= limits.BATCH_RECORDS or size >= limits.BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def weight(record: Record) -> int:
    """What a record costs to write, in characters of text."""
    return len(record.text or "") + (0 if record.vector is None else len(record.vector))


def derive_stale(storage: Storage, wait: float | None = None) -> Iterator[int]:
    """Cut the stale records into passages, a batch at a time, yielding how many each had."""
    while True:
        with storage.read() as reader:
            entries = [SplitRecord(record, None) for record in reader.stale(limits.BATCH_RECORDS)]
        if not entries:
            return
        entries = [SplitRecord(record, split_record(record)) for record, _ in entries]
        with storage.write(wait) as writer:
            writer.derive([one for one in entries if _is_still_stored(writer, one.record)])
        yield len(entries)


def _is_still_stored(reader: Reader, record: Record) -> bool:
    return reader.get(record.collection, [record.id]).get(record.id) == record
