"""Rescue: take what the readers find into the store, or into a clean Chroma store, and account for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from perdure._base.errors import InvalidInput
from perdure._base.filters import Selection
from perdure._base.paths import is_within, real_path
from perdure._base.records import Collection, Record
from perdure._base.validation import (
    checked_metadata,
    checked_name,
    checked_record,
    checked_vector,
    content_id,
)
from perdure._rescue import copies, formats
from perdure._rescue.chroma.writer import ChromaWriter
from perdure._rescue.job import Items, Job, Source
from perdure._storage.protocol import Reader, Storage
from perdure._store import saving
from perdure._store.lookup import Path as AnyPath
from perdure._store.reports import Progress
from perdure._store.rescue_merge import Merge


class RescuedCollection(NamedTuple):
    name: str
    found: int
    """The living records of which there is any trace: those rescued and those lost."""
    records: int
    vectors: int
    added: int
    """The records that this run wrote. The others were there already."""
    lost: int
    incomplete: int
    """The rescued records that lack their text or some metadata."""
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

    def write(self, records: list[Record], source: Source) -> int:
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
        target = Merge(storage, into, job)
        run = _Run(job, target, progress).over(formats.read(Path(real_path(source)), job))
    job.notes += target.notes()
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
    if is_within(real_path(folder), real_path(storage.folder)):
        raise InvalidInput(f"{folder} lies in the store, which keeps its folder to itself. Name another.")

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
        self._names: dict[str, tuple[str, Source]] = {}
        self._sources: dict[str, str] = {}
        self._dimensions: dict[str, int] = {}
        self.records: Counter[str] = Counter()
        self.vectors: Counter[str] = Counter()
        self.added: Counter[str] = Counter()

    def over(self, items: Items) -> "_Run":
        with closing(items):
            for batch in saving.batches(self._records(items), lambda pair: saving.weight(pair[1])):
                groups: defaultdict[tuple[str, Source], list[Record]] = defaultdict(list)
                for place, record in batch:
                    groups[place].append(record)
                for (name, source), records in groups.items():
                    self.added[name] += self._target.write(records, source)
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
            counters = (job.lost_records, job.incomplete, job.lost_vectors, job.skipped)
            lost, *others = (counter.pop(source, 0) for counter in counters)
            records = self.records[name]
            counts = (records + lost, records, self.vectors[name], self.added[name], lost, *others)
            rows.append(RescuedCollection(name, *counts))
        format = ", ".join(dict.fromkeys(job.formats))
        problems = [*dict.fromkeys(job.damage), *job.losses]
        return RescueReport(
            format, self.records.total(), self.vectors.total(), rows, problems, bool(job.losses), job.notes
        )

    def _records(self, items: Items) -> Iterator[tuple[tuple[str, Source], Record]]:
        """Each record, after the name of its new collection and its source."""
        for item in items:
            if isinstance(item, Collection):
                metadata, configuration = _storable(item.metadata), _storable(item.configuration)
                name = self._target.open(replace(item, metadata=metadata, configuration=configuration))
                key = content_id(item.id or ascii((str(self._job.source), item.name)))
                self._names[item.name] = name, Source(item.name, key)
                self._sources.setdefault(name, item.name)
            elif record := self._checked(item):
                name, source = self._names[item.collection]
                moved = record if name == record.collection else replace(record, collection=name)
                yield (name, source), self._fitted(moved, item.collection)

    def _fitted(self, record: Record, source: str) -> Record:
        """Give up a vector whose dimension is not that of the records before it."""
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

    def write(self, records: list[Record], source: Source) -> int:
        return 0
