"""The one write path: validating records, and saving them with their passages."""

import dataclasses
import json
import os
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from perdure._base import limits, trust
from perdure._base.errors import InvalidInput, NotAllowed, Notice
from perdure._base.records import DEFAULT_COLLECTION, Collection, Origin, Record, copy_record
from perdure._base.serialization import record_to_json
from perdure._base.times import now
from perdure._base.validation import abbreviate, validate_collection, validate_record
from perdure._core import golden, placement, state, team
from perdure._ingest.split.passages import split_record
from perdure._storage.protocol import Reader, SplitRecord, Storage, Writer

T = TypeVar("T")

MASKED_FOR_TEAM = "A secret was masked, because the team can read what you store."

_TEXT_FIELDS = ("text", "title", "tags", "metadata", "source")


def prepare(record: Record) -> SplitRecord:
    """Validate and split a record. This is slow, so do it before taking the write lock."""
    checked = validate_record(record)
    return SplitRecord(checked, split_record(checked))


def redact_for(machine: str | None, record: Record) -> Record:
    """Mask the record's secrets if the store is a team's, which is when `machine` is set."""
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
    """Store the entries that differ from what is there, and return their records as stored.

    The entries are left as they are, so a transaction that was rolled back can save them again.
    An entry that does not fit its collection raises an error, or is passed to `reject` with its position.
    With `edits`, a changed record that still has its old `updated` time gets the current time.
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
        collection = stored or _make_collection(name, [entries[position].record for position in positions])
        accepted = {}  # Of several entries with one id, the last is stored at the position of the first.
        first_positions: dict[str, int] = {}
        for position in positions:
            try:
                if reject:  # These come in bulk from a file or another store, and nobody reviewed them.
                    golden.check_imported(writer, entries[position].record)
                collection = _check_fit(collection, entries[position].record)
                accepted[entries[position].record.id] = position
                first_positions.setdefault(entries[position].record.id, position)
            except InvalidInput as error:
                if reject is None:
                    raise
                reject(position, error)
        if accepted and collection != stored:
            writer.save_collection(collection)
        existing = writer.get(name, list(accepted))
        for id, position in accepted.items():
            old = existing.get(id)
            if entries[position].record.private and not (old and old.private):
                state.PLACES.set(writer, {id: placement.PRIVATE})  # A folder store notes it for `migrate`.
            entry = _keep_secrets(entries[position], old) if old else entries[position]
            if old is None or not is_same(entry.record, old):
                record = copy_record(entry.record)
                try:
                    golden.check_role(writer, record, old)
                except NotAllowed as error:
                    if reject is None or team.role(writer) == "reader":
                        raise
                    reject(position, InvalidInput(str(error)))
                    continue
                if edits and old is None and writer.machine:
                    record.written_by = None
                if edits and old and record.updated == old.updated:
                    record.updated = None
                record.created = record.created or (old and old.created) or record.updated or moment
                record.updated = record.updated or (moment if old else record.created)
                record.written_by = _choose_author(writer, record, old)
                changed[first_positions[id]] = SplitRecord(record, entry.passages)
    ordered = [changed[position] for position in sorted(changed)]
    writer.put(ordered, keep_version=keep_version)
    if kinds := {record.kind for record, _ in ordered}.intersection(state.VERSIONED_KINDS):
        # A random value, because change numbers repeat after a restore.
        state.KIND_VERSIONS.set(writer, dict.fromkeys(sorted(kinds), os.urandom(8).hex()))
    return [record for record, _ in ordered]


def put(storage: Storage, records: Iterable[Record], caller: Origin | None) -> list[str]:
    """Store whole records. A `caller` limits their origin and trust to what that caller may set."""
    if not isinstance(records, Iterable):
        raise InvalidInput(f"put takes a list of records, not a {type(records).__name__}.")
    entries = []
    for number, record in enumerate(records):
        try:
            entries.append(prepare(_attribute_to(caller, record) if caller else record))
        except InvalidInput as error:
            name = getattr(record, "id", "") or number
            raise InvalidInput(f"Nothing was stored, because of record {abbreviate(name)}. {error}") from None
    if not entries:
        return []
    half = placement.find_half_for_records(storage, entries)
    has_secrets = half.machine and any(redact_for(half.machine, one) is not one for one, _ in entries)

    def apply(writer: Writer) -> None:
        if caller not in (None, "person"):
            _protect_golden_rules(writer, entries, caller)
        save(writer, entries, edits=True, verbatim=not has_secrets)

    half.transact(apply)
    if has_secrets:
        warnings.warn(MASKED_FOR_TEAM, Notice, stacklevel=3)
    return [record.id for record, _ in entries]


def _attribute_to(caller: Origin, record: Record) -> Record:
    record = dataclasses.replace(record, written_by=None)
    if caller == "person":
        return dataclasses.replace(record, origin=record.origin or caller)
    if record.golden:
        golden.require_person(caller, "make a rule golden")
    confidence = record.confidence and min(record.confidence, trust.INITIAL_CONFIDENCE)
    return dataclasses.replace(
        record, origin="file" if record.origin == "file" else caller, confidence=confidence
    )


def _protect_golden_rules(reader: Reader, entries: list[SplitRecord], caller: Origin | None) -> None:
    for name in {record.collection for record, _ in entries}:
        given = [record for record, _ in entries if record.collection == name]
        for old in reader.get(name, [one.id for one in given]).values():
            golden.protect(reader, old, caller, "replace")
        golden.protect_targets(reader, name, [link for one in given for link in one.relations], caller)


def _keep_secrets(entry: SplitRecord, old: Record) -> SplitRecord:
    """Keep the stored value of each field that the caller read masked and sent back unchanged."""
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


def _choose_author(writer: Writer, record: Record, old: Record | None) -> str | None:
    """A new record may name its author. Feedback or a use does not change a stored record's author."""
    if old is None:
        return team.choose_author(writer, record.written_by)
    is_unchanged = record.updated == old.updated and record.text == old.text
    return team.choose_author(writer, old.written_by) if is_unchanged else writer.author


def is_same(record: Record, old: Record) -> bool:
    """Whether storing it would change nothing. Compared as JSON, where 1, 1.0 and true differ."""
    if record.text != old.text:
        return False
    with_old_times = dataclasses.replace(
        record,
        created=record.created or old.created,
        updated=record.updated or old.updated,
        written_by=old.written_by,
        private=old.private,
    )
    if _pack_vector(record) != _pack_vector(old):
        return False
    new_json, old_json = (
        record_to_json(dataclasses.replace(one, text=None, vector=None)) for one in (with_old_times, old)
    )
    return json.dumps(new_json) == json.dumps(old_json)


def _pack_vector(record: Record) -> bytes | None:
    return None if record.vector is None else array("f", record.vector).tobytes()


def _make_collection(name: str, records: list[Record]) -> Collection:
    with_vectors = any(record.vector is not None for record in records)
    chroma = with_vectors and name != DEFAULT_COLLECTION and not any(map(_is_personal, records))
    return Collection(name, id=new_collection_id(), chroma=chroma)


def _is_personal(record: Record) -> bool:
    """Whether Chroma's clients must not see it, because they may reset their collections."""
    return record.kind in ("memory", "session") or record.origin == "file"


def _check_fit(collection: Collection, record: Record) -> Collection:
    """Refuse a record that does not fit the collection. The first vector sets the dimension."""
    if _is_personal(record):
        require_not_chroma(collection)
    if record.vector is None or len(record.vector) == collection.dimension:
        return collection
    if collection.dimension is None:
        return dataclasses.replace(collection, dimension=len(record.vector))
    raise make_dimension_error(collection, len(record.vector), f"the vector of {abbreviate(record.id)}")


def require_not_chroma(collection: Collection | None) -> None:
    """Refuse a collection that belongs to Chroma's clients."""
    if collection and collection.chroma:
        raise InvalidInput(
            f"The collection {abbreviate(collection.name)} was made for given vectors, so it takes no "
            "memories, files or conversations. Name another collection."
        )


def make_dimension_error(collection: Collection, dimension: int, what: str) -> InvalidInput:
    return InvalidInput(
        f"The collection {abbreviate(collection.name)} holds vectors of dimension {collection.dimension}, "
        f"but {what} has {dimension}. Use the model that made the others, or another collection."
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
    id = wanted.id if wanted.id and not _is_id_taken(writer, wanted.id) else new_collection_id()
    created = dataclasses.replace(wanted, id=id, chroma=wanted.chroma and wanted.name != DEFAULT_COLLECTION)
    writer.save_collection(created)
    return created


def _is_id_taken(reader: Reader, id: str) -> bool:
    return any(collection.id == id for collection in reader.collections())


def new_collection_id() -> str:
    """A random UUID, as Chroma's clients expect."""
    import uuid  # Most writes create no collection, and need not load it.

    return str(uuid.uuid4())


def split_into_batches(items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Group a long job's items so that each commit holds the write lock only briefly."""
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


def estimate_size(record: Record) -> int:
    """What a record costs to write, in characters of text."""
    return len(record.text or "") + (0 if record.vector is None else len(record.vector))


def derive_stale(storage: Storage, wait: float | None = None) -> Iterator[int]:
    """Split the stale records into passages, and yield the number of records in each batch."""
    while True:
        with storage.read() as reader:
            entries = [SplitRecord(record, None) for record in reader.stale(limits.BATCH_RECORDS)]
        if not entries:
            return
        entries = [SplitRecord(record, split_record(record)) for record, _ in entries]
        with placement.half_of(storage, entries[0].record).write(wait) as writer:
            writer.derive([one for one in entries if _is_still_stored(writer, one.record)])
        yield len(entries)


def _is_still_stored(reader: Reader, record: Record) -> bool:
    return reader.get(record.collection, [record.id]).get(record.id) == record
