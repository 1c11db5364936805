"""Merge rescued records into a store. A source may replace only the records that it wrote itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import count

import numpy as np

from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter
from perdure._base.records import DEFAULT_COLLECTION, Collection, Record
from perdure._base.validation import validate_record
from perdure._core import state, team, writes
from perdure._core.admission import Admission
from perdure._core.placement import Placement
from perdure._ext.rescue.job import Job, Source
from perdure._ingest.split.passages import split_record
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage

_NEWER_IN_STORE = "not imported, because they are newer or forgotten in the store"
_SOURCE_DAMAGED = "not updated, because the source is damaged"
_DUPLICATE = "not imported, because the store has them from another source"
_COLLEAGUES = "not updated, because a colleague rescued them"
_RENAMED = "renamed to COLLECTION/ID, because their id was taken"
_GONE = "kept although the source no longer has them"


@dataclass
class _SourceState:
    """What one source has written to one collection."""

    collection: str
    source: Source
    prefix: str
    written: dict[str, float]
    """The update time of each record that earlier runs wrote. Keys are digests, as a purge must erase ids."""
    stored_ids: dict[str, str] = field(default_factory=dict)
    """Maps each source id of this run to its id in the store."""
    saved: set[str] = field(default_factory=set)
    """The ids that this run has written."""


class Merge:
    def __init__(self, storage: Storage, into: str | None, job: Job) -> None:
        self._storage, self._into, self._job = storage, into, job
        self._fresh: set[str] = set()
        self._placement = Placement(storage)
        self._admissions: dict[Storage, Admission] = {}
        self._states: dict[tuple[Storage, str, Source], _SourceState] = {}
        self._outcomes: Counter[tuple[str, str]] = Counter()

    def open(self, collection: Collection) -> str:
        with self._storage.write() as writer:
            name = self._into or self._choose_name(writer, collection)
            stored = writer.collection(name)
            if stored is None:
                wanted = replace(collection, name=name, id="" if self._into else collection.id)
                id = writes.ensure_collection(writer, wanted).id
                # A collection that was dropped comes back under the same id.
                state.RESCUE_RECEIPTS.set(writer, dict.fromkeys(state.RESCUE_RECEIPTS.list(writer, id)))
                self._fresh.add(name)
            elif not _is_compatible(stored, collection):
                raise InvalidInput(
                    f"The collection {name!r} has another distance or dimension than {collection.name!r}, "
                    "or is for Chroma's clients alone. Leave out --into, or name another collection."
                )
            elif collection.embed and not stored.embed:
                writer.save_collection(replace(stored, embed=True))
        return name

    def write(self, records: list[Record], source: Source) -> int:
        return sum(self._write(half, part, source) for half, part in self._placement.split(records))

    def _write(self, half: Storage, records: list[Record], source: Source) -> int:
        with half.read() as reader:
            admission = self._admissions.get(half) or self._admissions.setdefault(
                half, Admission(half, reader)
            )
            admission.refresh(reader)
            source_state = self._load_state(half, reader, records[0].collection, source)
            batch, change = (
                _Batch(reader, source_state, records, self._fresh, self._job, admission),
                reader.change(),
            )
        saved = []
        if batch.entries:
            with half.write() as writer:
                if writer.change() != change:  # Someone wrote while the texts were being split.
                    batch = _Batch(
                        writer, source_state, records, self._fresh, self._job, admission.refresh(writer)
                    )
                if saved := writes.save(writer, batch.entries):
                    receipt = {_digest(record.id): _get_timestamp(record) for record in saved}
                    state.RESCUE_RECEIPTS.set(
                        writer, {f"{source_state.prefix}{writer.change():020}": receipt}
                    )
        source_state.stored_ids |= batch.stored_ids
        source_state.saved.update(record.id for record in saved)
        self._outcomes.update((source_state.collection, outcome) for outcome in batch.outcomes)
        return len(saved)

    def warnings(self) -> list[str]:
        outcomes = self._outcomes.copy()
        for source_state in self._states.values():
            if source_state.written and (
                gone := source_state.written.keys() - map(_digest, source_state.stored_ids.values())
            ):
                with self._storage.read() as reader:
                    stored = reader.record_keys(Filter(collection=source_state.collection))
                outcomes[source_state.collection, _GONE] += sum(_digest(id) in gone for _, id in stored)
        return [f"{name}: records {outcome}: {number:,}." for (name, outcome), number in (+outcomes).items()]

    def _load_state(self, half: Storage, reader: Reader, name: str, source: Source) -> _SourceState:
        if (half, name, source) not in self._states:
            collection = reader.collection(name)
            is_private = (
                half.machine != self._storage.machine
            )  # That half makes its collections as it needs them.
            prefix = f"{collection.id if collection and not is_private else name} {source.key} "
            receipts = sorted(state.RESCUE_RECEIPTS.list(reader, prefix).items())
            written = {digest: time for _, receipt in receipts for digest, time in receipt.items()}
            self._states[half, name, source] = _SourceState(name, source, prefix, written)
        return self._states[half, name, source]

    def _choose_name(self, reader: Reader, collection: Collection) -> str:
        """Return the collection's name, with a suffix if the name is taken. Every run gets the same name."""
        name, tag = collection.name, collection.id[:8] or "rescued"
        for attempt in count(1):
            stored = reader.collection(name)
            is_same = stored and collection.id in ("", stored.id) and _is_compatible(stored, collection)
            if is_same or (stored is None and name != DEFAULT_COLLECTION):
                break
            name = f"{collection.name}-{tag}" + (f"-{attempt}" if attempt > 1 else "")
        if name != collection.name:
            self._job.warnings.append(
                f"The name {collection.name!r} is taken, so its records are in {name!r}."
            )
        return name


class _Batch:
    """Decides what to write for a batch of records, based on one snapshot of the store."""

    def __init__(
        self,
        reader: Reader,
        source_state: _SourceState,
        records: list[Record],
        fresh: set[str],
        job: Job,
        admission: Admission,
    ) -> None:
        self._reader, self._state, self._job = reader, source_state, job
        self._has_history = source_state.collection not in fresh
        self._purged = state.FORGOTTEN_IDS.list(reader)
        self._admission = admission
        records = [writes.redact_for(reader.machine, record) for record in records]
        ids = [record.id for record in records]
        self._stored: dict[str, Record | None] = {
            **dict.fromkeys(ids),
            **reader.get(source_state.collection, ids),
        }
        self._claimed: set[str] = set()
        self.stored_ids: dict[str, str] = {}
        self.outcomes: list[str] = []
        for record in records:
            self.stored_ids[record.id] = self._choose_id(record.id, record)
            self._claimed.add(self.stored_ids[record.id])
        chosen = (self._decide(self._remap_ids(record), record.id) for record in records)
        self.entries = [SplitRecord(record, split_record(record)) for record in chosen if record]

    def _choose_id(self, id: str, record: Record | None = None) -> str:
        """Return the id that the source's record has, or will have, in the store."""
        if known := self.stored_ids.get(id) or self._state.stored_ids.get(id):
            return known
        if self._state.written:
            for stored_id in _list_candidate_ids(id, self._state.source):
                if _digest(stored_id) in self._state.written and stored_id not in self._claimed:
                    return stored_id
        for stored_id in _list_candidate_ids(id, self._state.source):
            other = self._get(stored_id) or self._get_last_version(stored_id)
            if stored_id not in self._claimed and (
                other is None or (record and _is_duplicate(other, record))
            ):
                break
        return stored_id

    def _remap_ids(self, record: Record) -> Record:
        id = self.stored_ids[record.id]
        relations = [link._replace(target=self._choose_id(link.target)) for link in record.relations]
        if id == record.id and relations == record.relations:
            return record
        return replace(record, id=id, relations=relations)

    def _decide(self, record: Record, given_id: str) -> Record | None:
        """Return the record to store, or None. Never undo a user's edit or deletion, and never lose data."""
        source_state, old = self._state, self._get(record.id)
        written = source_state.written.get(_digest(record.id)) if source_state.written else None
        if old is None:
            # The state has only the last collection from which an id was purged.
            was_in = self._purged.get(record.id)
            is_purged = was_in is not None and (
                was_in in ("", source_state.collection) or written is not None
            )
            # Another source may use the same id for another record, so only its text counts then.
            is_purged |= bool(self._admission.check_copy(record, by_id=written is not None))
            if not is_purged and self._get_last_version(record.id) is None:
                self.outcomes += [_RENAMED] if record.id != given_id else []
                return record
            outcome = _NEWER_IN_STORE
        elif record.id in source_state.saved:  # The source has it twice, and the last one wins.
            return record
        elif written is None:
            outcome = _DUPLICATE
        elif not team.may_change(self._reader, old):
            outcome = _COLLEAGUES
        elif _get_timestamp(old) != written:
            outcome = _NEWER_IN_STORE
        elif self._job.is_damaged:
            self.outcomes += [] if _is_duplicate(old, record) else [_SOURCE_DAMAGED]
            return _fill_missing(old, record)
        elif record.updated and record.updated.timestamp() < written:
            outcome = _NEWER_IN_STORE
        elif record.text in (None, "", old.text):
            vector = old.vector if record.vector is None else record.vector
            return validate_record(replace(record, text=old.text, vector=vector))
        else:
            return record
        self.outcomes.append(outcome)
        return None

    def _get(self, id: str) -> Record | None:
        if id not in self._stored:
            self._stored[id] = self._reader.get(self._state.collection, [id]).get(id)
        return self._stored[id]

    def _get_last_version(self, id: str) -> Record | None:
        return self._reader.last_version(RecordKey(self._state.collection, id)) if self._has_history else None


def _list_candidate_ids(id: str, source: Source) -> Iterator[str]:
    yield id
    yield f"{source.name}/{id}"
    yield f"{source.name}-{source.key}/{id}"


def _digest(id: str) -> str:
    return blake2b(id.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _get_timestamp(record: Record) -> float:
    return record.updated.timestamp() if record.updated else 0


def _is_duplicate(old: Record, record: Record) -> bool:
    """Whether the record duplicates the stored one, as happens when a source was moved or exported."""
    if record.text != old.text:
        return False
    if record.text and record.kind == old.kind == "memory":
        return True
    return (
        record.title in (None, old.title)
        and set(record.tags) <= set(old.tags)
        and record.metadata | old.metadata == old.metadata | record.metadata == old.metadata
        and (record.vector is None or np.array_equal(record.vector, np.asarray(old.vector, np.float32)))
    )


def _fill_missing(old: Record, record: Record) -> Record | None:
    """Add missing parts to the stored record. Keep stored values that differ: the source is damaged."""
    if old.text and record.text and old.text != record.text:
        return None
    filled = replace(
        old,
        text=old.text or record.text or old.text,
        vector=record.vector if old.vector is None else old.vector,
        metadata=old.metadata | {key: one for key, one in record.metadata.items() if key not in old.metadata},
    )
    return validate_record(filled)


def _is_compatible(stored: Collection, collection: Collection) -> bool:
    if stored.chroma and not collection.chroma:
        return False
    has_vectors = collection.dimension is not None
    return not has_vectors or (
        stored.distance == collection.distance and stored.dimension in (None, collection.dimension)
    )
