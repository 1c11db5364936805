"""Whole records from any caller. An agent may not pass for a person, nor touch a golden rule."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from perdure._base import trust
from perdure._base.errors import InvalidInput, Notice
from perdure._base.records import Origin, Record
from perdure._base.validation import abbreviate
from perdure._core import golden, writes
from perdure._storage.protocol import Reader, SplitRecord, Storage


def put(storage: Storage, records: Iterable[Record], caller: Origin | None = None) -> list[str]:
    """Without a `caller`, as from the library, each record is taken at its word."""
    if not isinstance(records, Iterable):
        raise InvalidInput(f"put takes a list of records, not a {type(records).__name__}.")
    # A generator runs the caller's own code, which may need the collector.
    with writes.uncollected(len(records) if isinstance(records, list) else 0):
        return _put(storage, records, caller)


def _put(storage: Storage, records: Iterable[Record], caller: Origin | None) -> list[str]:
    entries = []
    for number, record in enumerate(records):
        try:
            entries.append(writes.prepare(_as_from(caller, record) if caller else record))
        except InvalidInput as error:
            name = getattr(record, "id", "") or number
            raise InvalidInput(f"Nothing was stored, because of record {abbreviate(name)}. {error}") from None
    if entries:
        masked = storage.machine and any(
            writes.redact_for(storage.machine, one) is not one for one, _ in entries
        )
        with storage.write() as writer:
            if caller not in (None, "person"):
                _protect_golden_rules(writer, entries, caller)
            writes.save(writer, entries, edits=True)
        if masked:
            warnings.warn(writes.MASKED_FOR_TEAM, Notice, stacklevel=4)
    return [record.id for record, _ in entries]


def _as_from(caller: Origin, record: Record) -> Record:
    record = replace(record, written_by=None)
    if caller == "person":
        return replace(record, origin=record.origin or caller)
    if record.golden:
        golden.require_person(caller, "make a rule golden")
    confidence = record.confidence and min(record.confidence, trust.FIRST_CONFIDENCE)  # More is earned.
    return replace(record, origin="file" if record.origin == "file" else caller, confidence=confidence)


def _protect_golden_rules(reader: Reader, entries: list[SplitRecord], caller: Origin | None) -> None:
    for name in {record.collection for record, _ in entries}:
        given = [record for record, _ in entries if record.collection == name]
        for old in reader.get(name, [one.id for one in given]).values():
            golden.protect(reader, old, caller, "replace")
        golden.protect_targets(reader, name, [link for one in given for link in one.relations], caller)
