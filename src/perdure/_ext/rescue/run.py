"""Rescue: take what the readers find into the store, or into a clean Chroma store, and account for it.

`formats.read` yields collections and records, a `_Run` batches and counts them, and its target writes them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter
from perdure._base.paths import is_within, real_path
from perdure._base.records import Collection, Record
from perdure._base.validation import content_id, validate_name
from perdure._core import writes
from perdure._core.lookup import Path as AnyPath
from perdure._core.reports import Progress, RescuedCollection, RescueReport
from perdure._ext.rescue import copies, formats, storable
from perdure._ext.rescue.chroma.writer import ChromaWriter
from perdure._ext.rescue.job import Items, Job, Source
from perdure._ext.rescue.merge import Merge
from perdure._storage.protocol import Reader, Storage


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
        validate_name(into, "The collection")
    with copies.scratch() as scratch:
        job = Job(scratch, plain=plain, unverified=unverified)
        target = Merge(storage, into, job)
        run = _Run(job, target, progress).over(formats.read(Path(real_path(source)), job))
    job.warnings += target.warnings()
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
            yield from reader.records(Filter(collection=collection.name))

    with storage.read() as reader:
        job = Job(Path(storage.folder), formats=["perdure"], expected=reader.count(Filter()))
        return _to_chroma(items(reader), folder, True, job, progress)


def _to_chroma(
    items: Items, folder: AnyPath, embed: bool, job: Job, progress: Progress | None
) -> RescueReport:
    from perdure._embed.model_files import DEFAULT_MODEL
    from perdure._embed.onnx import LocalEmbedder

    # The default model whatever the store's is, because it is also the one that Chroma asks by default.
    embedder = cache(lambda: LocalEmbedder(DEFAULT_MODEL))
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
        self._sources: defaultdict[str, set[str]] = defaultdict(set)
        self._dimensions: dict[str, int] = {}
        self.records: Counter[str] = Counter()
        self.vectors: Counter[str] = Counter()
        self.added: Counter[str] = Counter()

    def over(self, items: Items) -> "_Run":
        with closing(items):
            for batch in writes.batches(self._records(items), lambda pair: writes.weight(pair[1])):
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
        job = self._job
        return RescueReport(
            format=", ".join(dict.fromkeys(job.formats)),
            records=self.records.total(),
            vectors=self.vectors.total(),
            collections=[self._account(name) for name in self._sources],
            problems=[*dict.fromkeys(job.damage), *job.losses],
            lost=bool(job.losses),
            warnings=job.warnings,
        )

    def _account(self, name: str) -> RescuedCollection:
        def take(counts: Counter[str]) -> int:
            """Losses are counted under the sources' names, so they go to the first collection with each."""
            return sum(counts.pop(source, 0) for source in self._sources[name])

        lost = take(self._job.lost_records)
        return RescuedCollection(
            name=name,
            found=self.records[name] + lost,
            records=self.records[name],
            vectors=self.vectors[name],
            added=self.added[name],
            lost=lost,
            incomplete=take(self._job.incomplete),
            lost_vectors=take(self._job.lost_vectors),
            skipped=take(self._job.skipped),
        )

    def _records(self, items: Items) -> Iterator[tuple[tuple[str, Source], Record]]:
        """Each record, after the name of its new collection and its source."""
        for item in items:
            if isinstance(item, Collection):
                name = self._target.open(storable.collection(item, self._job))
                key = content_id(item.id or ascii((str(self._job.source), item.name)))
                self._names[item.name] = name, Source(item.name, key)
                self._sources[name].add(item.name)
            elif record := storable.record(item, self._job):
                name, source = self._names[item.collection]
                moved = record if name == record.collection else replace(record, collection=name)
                yield (name, source), self._fitted(moved, item.collection)

    def _fitted(self, record: Record, source: str) -> Record:
        """Give up a vector whose dimension is not that of the records before it."""
        size = None if record.vector is None else len(record.vector)
        if size is None or size == self._dimensions.setdefault(record.collection, size):
            return record
        self._job.lose_vector(source, "they are not of the collection's dimension", record.id)
        return replace(record, vector=None, text=record.text or "")


class _Nowhere:
    def open(self, collection: Collection) -> str:
        return collection.name

    def write(self, records: list[Record], source: Source) -> int:
        return 0
