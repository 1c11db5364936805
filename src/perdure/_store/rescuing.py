"""Rescue: take what the readers find into the store, or into a clean Chroma store, and account for it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple, Protocol

from perdure._base.errors import InvalidInput
from perdure._base.filters import Selection
from perdure._base.records import DEFAULT_COLLECTION, Collection, Record
from perdure._base.system import is_within, real_path
from perdure._base.validation import checked_metadata, checked_name, checked_record, checked_vector
from perdure._rescue import copies, formats
from perdure._rescue.chroma.writer import ChromaWriter
from perdure._rescue.job import Items, Job
from perdure._sources.passages import cut
from perdure._storage.protocol import Address, Entry, Reader, Storage
from perdure._store import saving
from perdure._store.lookup import Path as AnyPath
from perdure._store.reports import Progress


class RescuedCollection(NamedTuple):
    name: str
    found: int
    """The living records of which there is any trace: those rescued and those lost."""
    records: int
    vectors: int
    added: int
    """The records that this run wrote. The others were there already."""
    lost: int
    lost_vectors: int
    skipped: int
    """The rows left out on purpose: those that their tool had deleted, and its bookkeeping."""


class RescueReport(NamedTuple):
    format: str
    records: int
    vectors: int
    collections: list[RescuedCollection]
    problems: list[str]
    """The damage that was found, then what it cost."""
    lost: bool
    """Whether anything may be missing."""
    notes: list[str]
    pending: int = 0


class _Target(Protocol):
    def open(self, collection: Collection) -> str:
        """Make room for a collection, and return the name that its records are to have."""

    def write(self, records: list[Record]) -> int:
        """Write checked records of one collection, and return how many were new or changed."""


def into_store(
    storage: Storage,
    source: AnyPath,
    *,
    into: str | None,
    plain: bool,
    unverified: bool,
    progress: Progress | None,
) -> RescueReport:
    """Each batch is durable by itself, and a second run writes only what the first did not."""
    if into is not None:
        checked_name(into, "The collection")
    with copies.scratch() as scratch:
        job = Job(scratch, plain=plain, unverified=unverified)
        target = _Store(storage, into, job)
        run = _Run(job, target, progress).over(formats.read(Path(real_path(source)), job))
    for name, number in target.kept.items():
        job.notes.append(
            f"{name}: records left as they are, being newer or forgotten in the store: {number:,}."
        )
    return run.report()


def check(source: AnyPath, *, plain: bool, unverified: bool, progress: Progress | None) -> RescueReport:
    with copies.scratch() as scratch:
        job = Job(scratch, plain=plain, unverified=unverified, thorough=True)
        return _Run(job, _Nowhere(), progress).over(formats.read(Path(real_path(source)), job)).report()


def into_chroma(
    source: AnyPath, folder: AnyPath, *, embed: bool, unverified: bool, progress: Progress | None
) -> RescueReport:
    if is_within(real_path(folder), real_path(source)):
        raise InvalidInput(f"{folder} lies in the source, which must stay as it is. Name another folder.")
    with copies.scratch() as scratch:
        job = Job(scratch, plain=True, unverified=unverified)
        return _to_chroma(formats.read(Path(real_path(source)), job), folder, embed, job, progress)


def export_to_chroma(storage: Storage, folder: AnyPath, progress: Progress | None) -> RescueReport:
    def items(reader: Reader) -> Items:
        for collection in reader.collections():
            yield collection
            yield from reader.records(Selection(collection=collection.name))

    with storage.read() as reader:
        job = Job(Path(storage.folder), formats=["perdure"], expected=reader.count(Selection()))
        return _to_chroma(items(reader), folder, True, job, progress)


def _to_chroma(
    items: Items, folder: AnyPath, embed: bool, job: Job, progress: Progress | None
) -> RescueReport:
    from perdure._search.embedder import Embedder
    from perdure._search.model_files import DEFAULT_MODEL

    # The default model whatever the store's is, because it is also the one that Chroma asks by default.
    embedder = cache(lambda: Embedder(DEFAULT_MODEL))
    with ChromaWriter(
        Path(real_path(folder)), (lambda texts: embedder().embed(texts)) if embed else None, job
    ) as writer:
        run = _Run(job, writer, progress).over(items)
    run.records = run.added = run.vectors = writer.records
    return run.report()


class _Run:
    def __init__(self, job: Job, target: _Target, progress: Progress | None) -> None:
        self._job, self._target, self._progress = job, target, progress
        self._names: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._owners: dict[str, dict[str, str]] = {}
        self._dimensions: dict[str, int] = {}
        self.records: Counter[str] = Counter()
        self.vectors: Counter[str] = Counter()
        self.added: Counter[str] = Counter()

    def over(self, items: Items) -> "_Run":
        with closing(items):
            for batch in saving.batches(self._records(items), saving.weight):
                batch.sort(key=lambda record: record.collection)
                for name, group in groupby(batch, lambda record: record.collection):
                    records = list(group)
                    self.added[name] += self._target.write(records)
                    self.records[name] += len(records)
                    self.vectors[name] += sum(record.vector is not None for record in records)
                if self._progress:
                    done = self.records.total()
                    self._progress("rescuing", done, max(done, self._job.expected))
        return self

    def report(self) -> RescueReport:
        job, rows = self._job, []
        for name, source in self._sources.items():
            # Losses are counted under the source's names, so they go to the first collection with each.
            lost, lost_vectors, skipped = (
                counts.pop(source, 0) for counts in (job.lost_records, job.lost_vectors, job.skipped)
            )
            records = self.records[name]
            counts = (
                records + lost,
                records,
                self.vectors[name],
                self.added[name],
                lost,
                lost_vectors,
                skipped,
            )
            rows.append(RescuedCollection(name, *counts))
        format = ", ".join(dict.fromkeys(job.formats))
        problems = [*dict.fromkeys(job.damage), *job.losses]
        return RescueReport(
            format, self.records.total(), self.vectors.total(), rows, problems, bool(job.losses), job.notes
        )

    def _records(self, items: Items) -> Iterator[Record]:
        for item in items:
            if isinstance(item, Collection):
                self._names[item.name] = name = self._target.open(
                    replace(item, metadata=_storable(item.metadata))
                )
                self._sources.setdefault(name, item.name)
            elif record := self._checked(item):
                name = self._names[item.collection]
                yield self._placed(
                    record if name == record.collection else replace(record, collection=name), item.collection
                )

    def _placed(self, record: Record, source: str) -> Record:
        """Settle what clashes with the records before it in its collection."""
        owners = self._owners.setdefault(record.collection, {})
        if owners.setdefault(record.id, source) != source:
            record = replace(record, id=f"{source}/{record.id}")
        if record.vector is not None and len(record.vector) != self._dimensions.setdefault(
            record.collection, len(record.vector)
        ):
            self._job.lose_vector(source, "they are not of the collection's dimension", record.id)
            record = replace(record, vector=None, text=record.text or "")
        return record

    def _checked(self, record: Record) -> Record | None:
        """The record as it can be stored. A part that cannot be is given up, rather than the whole."""
        with suppress(InvalidInput):
            return checked_record(record)
        name, id = record.collection, record.id
        try:
            if record.vector is not None:
                checked_vector(record.vector)
        except InvalidInput:
            self._job.lose_vector(name, "they are not lists of finite numbers", id)
            record = replace(record, vector=None)
        metadata = _storable(record.metadata)
        if len(metadata) < len(record.metadata):
            self._job.lose(
                f"{name}: metadata values that cannot be stored", id, len(record.metadata) - len(metadata)
            )
        is_bare = record.text is None and record.vector is None and metadata
        text = "" if is_bare else record.text
        if isinstance(text, str):  # Half of a surrogate pair, as JavaScript leaves when it cuts a text.
            text = text.encode(errors="replace").decode()
        try:
            return checked_record(
                replace(record, text=text, metadata=metadata, title=record.title and record.title[:1000])
            )
        except InvalidInput as error:
            self._job.lose_record(
                name, f"they cannot be stored ({str(error).partition('. ')[0].rstrip('.')})", id
            )
            return None


def _storable(metadata: dict[str, object]) -> dict[str, object]:
    kept: dict[str, object] = {}
    for key, value in metadata.items():
        with suppress(InvalidInput):
            kept |= checked_metadata({key: value})
    return kept


class _Nowhere:
    def open(self, collection: Collection) -> str:
        return collection.name

    def write(self, records: list[Record]) -> int:
        return 0


class _Store:
    def __init__(self, storage: Storage, into: str | None, job: Job) -> None:
        self._storage, self._into, self._job = storage, into, job
        self._fresh: set[str] = set()
        self.kept: Counter[str] = Counter()

    def open(self, collection: Collection) -> str:
        with self._storage.write() as writer:
            name = self._into or self._free_name(writer, collection)
            stored = writer.collection(name)
            if stored is None:
                wanted = replace(collection, name=name, configuration=_storable(collection.configuration))
                saving.ensure_collection(writer, wanted)
                self._fresh.add(name)
            elif not _suits(stored, collection):
                raise InvalidInput(
                    f"The collection {name!r} has another distance or dimension than {collection.name!r}, "
                    "or is for Chroma's clients alone. Leave out --into, or name another collection."
                )
            elif collection.embed and not stored.embed:
                writer.save_collection(replace(stored, embed=True))
        return name

    def write(self, records: list[Record]) -> int:
        with self._storage.read() as reader:
            entries = [Entry(record, cut(record)) for record in self._news(reader, records)]
        if not entries:
            return 0
        with self._storage.write() as writer:
            return len(saving.save(writer, entries))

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
            self._job.notes.append(f"The name {collection.name!r} is taken, so its records are in {name!r}.")
        return name

    def _news(self, reader: Reader, records: list[Record]) -> Iterator[Record]:
        """Leave out what was revised or forgotten since an earlier run, and never make a record poorer."""
        name = records[0].collection
        if name in self._fresh:
            yield from records
            return
        stored = reader.get(name, [record.id for record in records])
        for record in records:
            old = stored.get(record.id)
            if old is None and reader.last_version(Address(name, record.id)) is None:
                yield record
            elif old is None or _is_revised(reader, old, record):
                self.kept[name] += 1
            elif record.text in (None, "", old.text):
                vector = old.vector if record.vector is None else record.vector
                yield checked_record(replace(record, text=old.text, vector=vector))
            else:
                yield record


def _is_revised(reader: Reader, old: Record, record: Record) -> bool:
    theirs = record.updated or record.created
    if theirs is None or old.updated is None:
        return old.text != record.text and reader.last_version(Address(old.collection, old.id)) is not None
    return old.updated > theirs


def _suits(stored: Collection, collection: Collection) -> bool:
    if stored.chroma and not collection.chroma:
        return False
    has_vectors = collection.dimension is not None
    return not has_vectors or (
        stored.distance == collection.distance and stored.dimension in (None, collection.dimension)
    )
