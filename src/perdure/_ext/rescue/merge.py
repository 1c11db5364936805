"""Put rescued records beside what a store holds. A source may replace only what it wrote itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import count

import numpy as np

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.filters import Filter
from perdure._base.records import DEFAULT_COLLECTION, Collection, Record
from perdure._base.validation import validate_record
from perdure._core import state, writes
from perdure._core.admission import Admission
from perdure._ext.rescue.job import Job, Source
from perdure._ingest.split.passages import split_record
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage

_KEPT = "left as they are, being newer or forgotten in the store"
_SPARED = "left as they are, since the source is damaged"
_KNOWN = "left as they are, being in the store from elsewhere"
_RENAMED = "whose id was taken, and is now COLLECTION/ID"
_GONE = "that stay although the source no longer has them"


@dataclass
class _Share:
    """One source's part of one collection."""

    collection: str
    source: Source
    prefix: str
    written: dict[str, float]
    """The time of each record as earlier runs left it, by the digest of its id, which a purge must erase."""
    places: dict[str, str] = field(default_factory=dict)
    """The id in the store for each id that this run has met."""
    saved: set[str] = field(default_factory=set)
    """The ids that this run has written."""


class Merge:
    def __init__(self, storage: Storage, into: str | None, job: Job) -> None:
        self._storage, self._into, self._job = storage, into, job
        self._fresh: set[str] = set()
        with storage.read() as reader:
            self._admission = Admission(storage, reader)
        self._shares: dict[tuple[str, Source], _Share] = {}
        self._outcomes: Counter[tuple[str, str]] = Counter()

    def open(self, collection: Collection) -> str:
        with self._storage.write() as writer:
            name = self._into or self._free_name(writer, collection)
            stored = writer.collection(name)
            if stored is None:
                wanted = replace(collection, name=name, id="" if self._into else collection.id)
                id = writes.ensure_collection(writer, wanted).id
                # A collection that was dropped comes back under the same id.
                writer.set_state(state.RESCUED, dict.fromkeys(writer.list_state(state.RESCUED, id)))
                self._fresh.add(name)
            elif not _suits(stored, collection):
                raise InvalidInput(
                    f"The collection {name!r} has another distance or dimension than {collection.name!r}, "
                    "or is for Chroma's clients alone. Leave out --into, or name another collection."
                )
            elif collection.embed and not stored.embed:
                writer.save_collection(replace(stored, embed=True))
        return name

    def write(self, records: list[Record], source: Source) -> int:
        with self._storage.read() as reader:
            self._admission.refresh(reader)
            for record in records:
                if refusal := self._admission.check_sharing(record):
                    raise NotAllowed(f"Your {refusal.reason}.")
            share = self._share(reader, records[0].collection, source)
            batch, change = (
                _Batch(reader, share, records, self._fresh, self._job, self._admission),
                reader.change(),
            )
        saved = []
        if batch.entries:
            with self._storage.write() as writer:
                if writer.change() != change:  # Someone wrote while the texts were being cut.
                    batch = _Batch(
                        writer, share, records, self._fresh, self._job, self._admission.refresh(writer)
                    )
                if saved := writes.save(writer, batch.entries):
                    receipt = {_digest(record.id): _time(record) for record in saved}
                    writer.set_state(state.RESCUED, {f"{share.prefix}{writer.change():020}": receipt})
        share.places |= batch.places
        share.saved.update(record.id for record in saved)
        self._outcomes.update((share.collection, outcome) for outcome in batch.outcomes)
        return len(saved)

    def warnings(self) -> list[str]:
        outcomes = self._outcomes.copy()
        for share in self._shares.values():
            if share.written and (gone := share.written.keys() - map(_digest, share.places.values())):
                with self._storage.read() as reader:
                    stored = reader.addresses(Filter(collection=share.collection))
                outcomes[share.collection, _GONE] += sum(_digest(id) in gone for _, id in stored)
        return [f"{name}: records {outcome}: {number:,}." for (name, outcome), number in (+outcomes).items()]

    def _share(self, reader: Reader, name: str, source: Source) -> _Share:
        if (name, source) not in self._shares:
            collection = reader.collection(name)
            prefix = f"{collection.id if collection else name} {source.key} "
            receipts = sorted(reader.list_state(state.RESCUED, prefix).items())
            written = {digest: time for _, receipt in receipts for digest, time in receipt.items()}
            self._shares[name, source] = _Share(name, source, prefix, written)
        return self._shares[name, source]

    def _free_name(self, reader: Reader, collection: Collection) -> str:
        """Its own name, unless a different collection has that. A second run gets the same answer."""
        name, tag = collection.name, collection.id[:8] or "rescued"
        for attempt in count(1):
            stored = reader.collection(name)
            is_same = stored and collection.id in ("", stored.id) and _suits(stored, collection)
            if is_same or (stored is None and name != DEFAULT_COLLECTION):
                break
            name = f"{collection.name}-{tag}" + (f"-{attempt}" if attempt > 1 else "")
        if name != collection.name:
            self._job.warnings.append(
                f"The name {collection.name!r} is taken, so its records are in {name!r}."
            )
        return name


class _Batch:
    """What to write for some of a source's records, as one view of the store has it."""

    def __init__(
        self,
        reader: Reader,
        share: _Share,
        records: list[Record],
        fresh: set[str],
        job: Job,
        admission: Admission,
    ) -> None:
        self._reader, self._share, self._job = reader, share, job
        self._has_past = share.collection not in fresh
        self._purged = reader.list_state(state.FORGOTTEN)
        self._admission = admission
        records = [writes.redact_for(reader.machine, record) for record in records]
        ids = [record.id for record in records]
        self._stored: dict[str, Record | None] = {**dict.fromkeys(ids), **reader.get(share.collection, ids)}
        self._claimed: set[str] = set()
        self.places: dict[str, str] = {}
        self.outcomes: list[str] = []
        for record in records:
            self.places[record.id] = self._place(record.id, record)
            self._claimed.add(self.places[record.id])
        news = (self._new(self._moved(record), record.id) for record in records)
        self.entries = [SplitRecord(record, split_record(record)) for record in news if record]

    def _place(self, id: str, record: Record | None = None) -> str:
        """The id under which the source's record is or will be."""
        if known := self.places.get(id) or self._share.places.get(id):
            return known
        if self._share.written:
            for place in _choices(id, self._share.source):
                if _digest(place) in self._share.written and place not in self._claimed:
                    return place
        for place in _choices(id, self._share.source):
            other = self._get(place) or self._last_version(place)
            if place not in self._claimed and (other is None or (record and _holds(other, record))):
                break
        return place

    def _moved(self, record: Record) -> Record:
        id = self.places[record.id]
        relations = [link._replace(target=self._place(link.target)) for link in record.relations]
        if id == record.id and relations == record.relations:
            return record
        return replace(record, id=id, relations=relations)

    def _new(self, record: Record, given_id: str) -> Record | None:
        """What to store, if anything: nothing that was revised or forgotten, and nothing poorer."""
        share, old = self._share, self._get(record.id)
        written = share.written.get(_digest(record.id)) if share.written else None
        if old is None:
            # The mark names only the last collection from which an id was purged.
            was_in = self._purged.get(record.id)
            is_purged = was_in is not None and (was_in in ("", share.collection) or written is not None)
            # Another source may use the same id for another record, so only its text counts then.
            is_purged |= bool(self._admission.check_copy(record, by_id=written is not None))
            if not is_purged and self._last_version(record.id) is None:
                self.outcomes += [_RENAMED] if record.id != given_id else []
                return record
            outcome = _KEPT
        elif record.id in share.saved:  # The source has it twice, and the last counts.
            return record
        elif written is None:
            outcome = _KNOWN
        elif _time(old) != written:
            outcome = _KEPT
        elif self._job.is_damaged:
            self.outcomes += [] if _holds(old, record) else [_SPARED]
            return _filled(old, record)
        elif record.updated and record.updated.timestamp() < written:
            outcome = _KEPT
        elif record.text in (None, "", old.text):
            vector = old.vector if record.vector is None else record.vector
            return validate_record(replace(record, text=old.text, vector=vector))
        else:
            return record
        self.outcomes.append(outcome)
        return None

    def _get(self, id: str) -> Record | None:
        if id not in self._stored:
            self._stored[id] = self._reader.get(self._share.collection, [id]).get(id)
        return self._stored[id]

    def _last_version(self, id: str) -> Record | None:
        return self._reader.last_version(RecordKey(self._share.collection, id)) if self._has_past else None


def _choices(id: str, source: Source) -> Iterator[str]:
    yield id
    yield f"{source.name}/{id}"
    yield f"{source.name}-{source.key}/{id}"


def _digest(id: str) -> str:
    return blake2b(id.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _time(record: Record) -> float:
    return record.updated.timestamp() if record.updated else 0


def _holds(old: Record, record: Record) -> bool:
    """Whether the record is the stored one over again, as when its source was moved or exported."""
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


def _filled(old: Record, record: Record) -> Record | None:
    """The stored record with what it lacks. Where the two differ, the damage may be the cause."""
    if old.text and record.text and old.text != record.text:
        return None
    filled = replace(
        old,
        text=old.text or record.text or old.text,
        vector=record.vector if old.vector is None else old.vector,
        metadata=old.metadata | {key: one for key, one in record.metadata.items() if key not in old.metadata},
    )
    return validate_record(filled)


def _suits(stored: Collection, collection: Collection) -> bool:
    if stored.chroma and not collection.chroma:
        return False
    has_vectors = collection.dimension is not None
    return not has_vectors or (
        stored.distance == collection.distance and stored.dimension in (None, collection.dimension)
    )
