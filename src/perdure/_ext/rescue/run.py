"""Run a rescue: validate what the readers find, write it to the store or to Chroma, and report the result.

`formats.read` yields collections and records, a `_Run` batches and counts them, and its target writes them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter
from perdure._base.paths import is_within, real_path
from perdure._base.records import Collection, Record
from perdure._base.validation import (
    content_id,
    validate_metadata,
    validate_name,
    validate_record,
    validate_vector,
)
from perdure._core import writes
from perdure._core.lookup import Path as AnyPath
from perdure._core.reports import Progress, RescuedCollection, RescueReport
from perdure._ext.rescue import formats, source_files
from perdure._ext.rescue.chroma.writer import ChromaWriter
from perdure._ext.rescue.job import Items, Job, Source
from perdure._ext.rescue.merge import Merge
from perdure._storage.protocol import Reader, Storage


class _Target(Protocol):
    def open(self, collection: Collection) -> str:
        """Create the collection if needed, and return its name in the target."""

    def write(self, records: list[Record], source: Source) -> int:
        """Write validated records of one collection, and return how many were new or changed."""


def rescue_into_store(
    storage: Storage,
    source: AnyPath,
    *,
    into: str | None,
    plain: bool,
    unverified: bool,
    progress: Progress | None,
) -> RescueReport:
    """Each batch is committed separately, so a second run continues where the first one stopped."""
    if into is not None:
        validate_name(into, "The collection")
    with source_files.make_scratch() as scratch:
        job = Job(scratch, plain=plain, unverified=unverified)
        target = Merge(storage, into, job)
        run = _Run(job, target, progress).process(formats.read(Path(real_path(source)), job))
    job.warnings += target.warnings()
    return run.report()


def check(source: AnyPath, *, plain: bool, unverified: bool, progress: Progress | None) -> RescueReport:
    with source_files.make_scratch() as scratch:
        job = Job(scratch, plain=plain, unverified=unverified, thorough=True)
        return _Run(job, _NullTarget(), progress).process(formats.read(Path(real_path(source)), job)).report()


def rescue_into_chroma(
    source: AnyPath, folder: AnyPath, *, embed: bool, unverified: bool, progress: Progress | None
) -> RescueReport:
    if is_within(real_path(folder), real_path(source)):
        raise InvalidInput(f"{folder} is inside the source, which must not change. Name another folder.")
    with source_files.make_scratch() as scratch:
        job = Job(scratch, plain=True, unverified=unverified)
        return _write_chroma(formats.read(Path(real_path(source)), job), folder, embed, job, progress)


def export_to_chroma(storage: Storage, folder: AnyPath, progress: Progress | None) -> RescueReport:
    if is_within(real_path(folder), real_path(storage.folder)):
        raise InvalidInput(f"{folder} is inside the store's folder. Name a folder outside it.")

    def items(reader: Reader) -> Items:
        for collection in reader.collections():
            yield collection
            yield from reader.records(Filter(collection=collection.name))

    with storage.read() as reader:
        job = Job(Path(storage.folder), formats=["perdure"], expected=reader.count(Filter()))
        return _write_chroma(items(reader), folder, True, job, progress)


def _write_chroma(
    items: Items, folder: AnyPath, embed: bool, job: Job, progress: Progress | None
) -> RescueReport:
    from perdure._embed.model_files import DEFAULT_MODEL
    from perdure._embed.onnx import LocalEmbedder

    # Always the default model, because Chroma's clients use the same one by default.
    embedder = cache(lambda: LocalEmbedder(DEFAULT_MODEL))
    with ChromaWriter(
        Path(real_path(folder)), (lambda texts: embedder().embed(texts)) if embed else None, job
    ) as writer:
        run = _Run(job, writer, progress).process(items)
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

    def process(self, items: Items) -> "_Run":
        with closing(items):
            for batch in writes.split_into_batches(
                self._prepare_records(items), lambda pair: writes.estimate_size(pair[1])
            ):
                groups: defaultdict[tuple[str, Source], list[Record]] = defaultdict(list)
                for key, record in batch:
                    groups[key].append(record)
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
            collections=[self._report_collection(name) for name in self._sources],
            problems=[*dict.fromkeys(job.damage), *job.losses],
            lost=bool(job.losses),
            warnings=job.warnings,
        )

    def _report_collection(self, name: str) -> RescuedCollection:
        def take(counts: Counter[str]) -> int:
            """Losses are counted by source name. Pop them, so that only one collection reports each."""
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

    def _prepare_records(self, items: Items) -> Iterator[tuple[tuple[str, Source], Record]]:
        """Yield each valid record as ((target collection, source), record)."""
        for item in items:
            if isinstance(item, Collection):
                name = self._target.open(_sanitize_collection(item, self._job))
                key = content_id(item.id or ascii((str(self._job.source), item.name)))
                self._names[item.name] = name, Source(item.name, key)
                self._sources[name].add(item.name)
            elif record := _sanitize_record(item, self._job):
                name, source = self._names[item.collection]
                moved = record if name == record.collection else replace(record, collection=name)
                yield (name, source), self._check_dimension(moved, item.collection)

    def _check_dimension(self, record: Record, source: str) -> Record:
        """Drop a vector whose dimension differs from that of earlier records."""
        size = None if record.vector is None else len(record.vector)
        if size is None or size == self._dimensions.setdefault(record.collection, size):
            return record
        self._job.add_lost_vector(source, "they are not of the collection's dimension", record.id)
        return replace(record, vector=None, text=record.text or "")


class _NullTarget:
    def open(self, collection: Collection) -> str:
        return collection.name

    def write(self, records: list[Record], source: Source) -> int:
        return 0


_TITLE_CHARACTERS = 1000


def _sanitize_collection(found: Collection, job: Job) -> Collection:
    metadata, configuration = _keep_valid_values(found.metadata), _keep_valid_values(found.configuration)
    if dropped := len(found.metadata) + len(found.configuration) - len(metadata) - len(configuration):
        job.add_loss(
            f"{found.name}: values of its own metadata or settings that cannot be stored", count=dropped
        )
    return replace(found, metadata=metadata, configuration=configuration)


def _sanitize_record(found: Record, job: Job) -> Record | None:
    """Return a valid record. Drop and report its invalid parts instead of the whole record, if possible."""
    with suppress(InvalidInput):
        return validate_record(found)
    name, vector, text = found.collection, found.vector, found.text
    try:
        if vector is not None:
            validate_vector(vector)
    except InvalidInput:
        job.add_lost_vector(name, "they are not lists of finite numbers", found.id)
        vector = None
    metadata = _keep_valid_values(found.metadata)
    if dropped := len(found.metadata) - len(metadata):
        job.add_loss(f"{name}: metadata values that cannot be stored", found.id, dropped)
    if isinstance(text, str):  # JavaScript can leave half a surrogate pair when it truncates a text.
        text = text.encode(errors="replace").decode()
    elif text is None and vector is None and metadata:
        text = ""
    title = found.title and found.title[:_TITLE_CHARACTERS]
    if found.title and title != found.title and found.title not in str(text):
        job.add_loss(f"{name}: titles that were truncated to {_TITLE_CHARACTERS:,} characters", found.id)
    try:
        return validate_record(replace(found, text=text, vector=vector, metadata=metadata, title=title))
    except InvalidInput as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        job.add_lost_record(name, f"they cannot be stored ({cause})", found.id)
        return None


def _keep_valid_values(metadata: dict[str, object]) -> dict[str, object]:
    kept: dict[str, object] = {}
    for key, value in metadata.items():
        with suppress(InvalidInput):
            kept |= validate_metadata({key: value})
    return kept
