"""Read a Chroma folder's records by combining its tables, its queue and its HNSW indexes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perdure._base.records import Collection, Record
from perdure._base.validation import content_id
from perdure._ext.rescue.chroma import tables
from perdure._ext.rescue.chroma.hnsw import Floats, Index
from perdure._ext.rescue.chroma.tables import (
    DELETE,
    FULL_TEXT,
    UPDATE,
    CollectionInfo,
    Queue,
    Write,
    parse_sequence,
    pick_value,
    select_effective_writes,
)
from perdure._ext.rescue.database import Database, is_in_gap
from perdure._ext.rescue.job import Job


@dataclass(slots=True)
class RecordHeader:
    """A record that is not deleted, without its content."""

    id: str
    rowid: int | None = None
    """None if only the queue has it."""
    number: int | None = None
    """The sequence number of its last write in the tables."""
    created: str | None = None
    existed_at: float = math.inf
    """A sequence number at which it already existed."""
    writes: list[Write] = field(default_factory=list)
    """Its writes that are still in the queue."""


def read_headers(
    db: Database, info: CollectionInfo, queue: Queue, index: Index, job: Job
) -> list[RecordHeader]:
    """Return the collection's records after replaying the queue, in insertion order."""
    headers: dict[str, RecordHeader] = {}
    for segment in info.segments if db.load("embeddings") else []:
        rows = "SELECT embedding_id, rowid, seq_id, created_at FROM embeddings WHERE segment_id = ?"
        for id, rowid, number, created in db.query(rows, segment):
            header, duplicate = RecordHeader(id, rowid, parse_sequence(number), created), headers.get(id)
            if isinstance(id, str) and (
                not duplicate or (duplicate.number or 0, duplicate.rowid) < (header.number or 0, rowid)
            ):
                headers[id] = header
    ordered = sorted(headers.values(), key=lambda header: header.rowid or 0)
    queued = queue.writes.get(info.collection.id, {})
    existed_at = math.inf
    for header in reversed(ordered):
        # A record is older than every write to the records that were inserted after it.
        existed_at = min(existed_at, header.number or math.inf)
        header.existed_at = (
            min(existed_at, index.saved or math.inf) if header.id in index.labels.by_id else existed_at
        )
        if writes := queued.get(header.id):
            header.writes = select_effective_writes(writes, header.existed_at)

    applied = info.applied or max((header.number or 0 for header in ordered), default=0)
    if "embeddings" in db.unaccounted or not info.segments:
        ids = [id for id in {**index.labels.by_id, **queued} if id not in headers]
        ordered += _find_without_rows(ids, info, queue, index, job)
    else:
        for id in (id for id in queued if id not in headers):
            if writes := select_effective_writes(
                [write for write in queued[id] if write.number > applied], None
            ):
                ordered.append(RecordHeader(id, writes=writes))
    return [header for header in ordered if not _is_deleted(header, applied)]


def _find_without_rows(
    ids: list[str], info: CollectionInfo, queue: Queue, index: Index, job: Job
) -> Iterator[RecordHeader]:
    """Yield the records that only the index or the queue still has, if they are certainly not deleted."""
    for id in ids:
        is_indexed = id in index.labels.by_id
        existed_at = index.saved if is_indexed else math.inf
        writes = select_effective_writes(queue.writes.get(info.collection.id, {}).get(id, []), existed_at)
        if writes and writes[-1].operation == DELETE:
            continue
        if not is_indexed and all(write.operation == UPDATE for write in writes):
            continue
        last_seen = max(index.saved if is_indexed else 0, writes[-1].number if writes else 0)
        if job.unverified or not queue.has_gap_between(last_seen, info.applied or math.inf):
            yield RecordHeader(id, writes=writes)
        else:
            why = "their rows are missing and they may have been deleted (--unverified imports them)"
            job.add_lost_record(info.collection.name, why, id)


def _is_deleted(header: RecordHeader, applied: int) -> bool:
    if not header.writes or header.writes[-1].operation != DELETE:
        return False
    return header.rowid is None or header.writes[-1].number > max(applied, header.number or 0)


_SAVED_EVERY = 1000
RESCALED = "vectors that kept their direction but were scaled to length 1"


class Vectors:
    """Finds each record's vector: in the queue if it is there, else in the index if that is reliable."""

    def __init__(
        self, info: CollectionInfo, headers: list[RecordHeader], queue: Queue, index: Index, job: Job
    ) -> None:
        self._name, self._queue, self._index, self._job = info.collection.name, queue, index, job
        self._applied = info.applied or math.inf
        self._queued = {header.id: write for header in headers if (write := _find_last_vector_write(header))}
        sizes = Counter(write.vector_bytes // 4 for write in self._queued.values())
        usual = max(sizes, key=sizes.__getitem__, default=0)
        self.dimension = info.collection.dimension or index.dimension or usual or None
        fitting = [write.number for write in self._queued.values() if self._has_right_size(write)]
        self._valid = set(fitting) - queue.find_damaged(fitting)
        self._mixed_from = self._detect_second_writer(headers)

    def find(self, header: RecordHeader) -> Floats | None:
        """Return the vector. If it is lost, report why and return None."""
        write, saved = self._queued.get(header.id), self._index.saved
        last = max(header.number or self._applied, header.writes[-1].number if header.writes else 0)
        if write and write.number in self._valid and not self._queue.has_gap_between(write.number, last):
            return self._queue.vector(write.number)
        label = self._index.labels.by_id.get(header.id)
        doubt = None
        if (write and write.number > saved) or self._queue.has_gap_between(saved, last):
            doubt = "the queue is damaged where their last write was"
        elif header.rowid is not None and self._mixed_from is not None and last >= self._mixed_from:
            doubt = "two programs wrote the index at once, so they may belong to other records"
        if label is None:
            reason = doubt or "the index is missing or has no label for them"
        elif label not in self._index.slots:
            reason = doubt or "their entry in the index is missing or damaged"
        elif doubt and not self._job.unverified:
            reason = f"{doubt} (--unverified uses the vectors in the index)"
        else:
            return self._read_from_index(header.id, label)
        self._job.add_lost_vector(self._name, reason, header.id)
        return None

    def _read_from_index(self, id: str, label: int) -> Floats:
        vector, has_length = self._index.vector(label)
        if not has_length:
            self._job.add_loss(f"{self._name}: {RESCALED}", id)
        return vector

    def _has_right_size(self, write: Write) -> bool:
        return write.vector_bytes == 4 * (self.dimension or 0)

    def _detect_second_writer(self, headers: list[RecordHeader]) -> float | None:
        """Return the sequence number from which the index is unreliable, or None.

        Two programs can overwrite each other's index, and use the same labels for different ids. The sign of
        this is an intact pickle that lacks some records but has later ones.
        """
        labels = self._index.labels
        if not labels.intact or not self._index.saved:
            return None
        # An index that was recreated lacks all records before its first one.
        first = next(
            (position for position, header in enumerate(headers) if header.id in labels.by_id), len(headers)
        )
        for position in range(first, len(headers)):
            header = headers[position]
            if header.id not in labels.by_id and 0 < (header.number or 0) <= self._index.saved:
                self._job.damage.append(
                    f"{self._name}: Its index missed writes, as when two programs share it."
                )
                # The two programs may already disagree about records that neither had saved by then.
                return min(one.number or math.inf for one in headers[max(0, position - _SAVED_EVERY) :])
        return None


def infer_labels(headers: list[RecordHeader], queue: Queue, index: Index) -> None:
    """Reconstruct the labels of a 1.x index whose pickle is lost, if the result is certain.

    Labels and rowids are both assigned in insertion order. If nothing was deleted since the last save, the
    live elements match the records one to one. Otherwise the queue identifies the last record's element,
    and the same offset between rowid and label must give a live element for every other record.
    """
    before = {
        header.id: header
        for header in headers
        if header.rowid is not None and header.existed_at <= index.saved
    }
    if not before:
        return
    last = before[next(reversed(before))]
    last_write = _find_last_vector_write(last)
    candidates = None
    if last_write and last_write.number <= index.saved and last_write.vector_bytes == 4 * index.dimension:
        theirs = queue.vector(last_write.number)
        recent = (label for label in index.live_labels[-2 * _SAVED_EVERY :] if label in index.slots)
        candidates = [label for label in recent if np.allclose(theirs, index.vector(label)[0], atol=1e-6)]
    if len(index.live_labels) == len(before):
        labels = index.live_labels
    elif candidates and len(candidates) == 1:
        labels = [(header.rowid or 0) - (last.rowid or 0) + candidates[0] for header in before.values()]
    else:
        return
    found = dict(zip(before, labels, strict=True))
    agrees = all(found.get(id, label) == label for id, label in index.labels.by_id.items())
    if agrees and set(labels) <= set(index.live_labels) and (candidates is None or labels[-1] in candidates):
        index.labels.by_id |= found


def _find_last_vector_write(header: RecordHeader) -> Write | None:
    return next((write for write in reversed(header.writes) if write.vector_bytes), None)


DOCUMENT, URI = "chroma:document", "chroma:uri"
LOST_AND_FOUND = "lost-and-found"
_BATCH = 200
_VALUES = "embedding_metadata"
_LISTS = "embedding_metadata_array"

Fields = dict[str, Any]
"""A record's metadata, with its text and URI under Chroma's own keys. None is a value that was lost."""


class _RecoveredParts(NamedTuple):
    """Which parts of a record were recovered, and whether it is known to have lost a value."""

    text: bool
    metadata: bool
    lost: bool


def open_database(folder: Path, job: Job) -> Database:
    return Database(folder / "chroma.sqlite3", job, tables.KNOWN_SCHEMA, tables.accepts_row)


class Reader:
    def __init__(self, db: Database, job: Job) -> None:
        self._db, self._job = db, job
        self._queue = Queue(db)
        self._tables = [table for table in (_VALUES, _LISTS) if db.load(table)]
        self._has_full_text = db.load(FULL_TEXT)
        self._texts: set[int] = set()

    def collections(self) -> Iterator[tuple[Collection, Iterator[Record]]]:
        """Yield each collection with its records. Read the records before moving to the next collection."""
        for info in tables.read_collections(self._db, self._queue, self._job):
            collection = info.collection
            folder = self._db.path.parent / Path(info.folder or "none").name
            cosine = collection.distance == "cosine" if info.distance_known else None
            with closing(Index(folder, collection.dimension, cosine, info.saved)) as index:
                self._job.damage += [f"{collection.name}: Its index's {problem}." for problem in index.damage]
                headers = read_headers(self._db, info, self._queue, index, self._job)
                if not index.labels.intact and index.live_labels and self._is_in_order(info):
                    infer_labels(headers, self._queue, index)
                vectors = Vectors(info, headers, self._queue, index, self._job)
                self._job.expected += len(headers)
                distance = "cosine" if index.cosine else collection.distance
                collection = replace(collection, dimension=vectors.dimension, distance=distance)
                yield collection, self._read_records(info, headers, vectors)
        if self._db.unaccounted.keys() & {"embeddings", _VALUES} and _VALUES in self._tables:
            orphans = self._read_orphans() if self._db.load("embeddings") else iter(())
            if first := next(orphans, None):
                yield Collection(LOST_AND_FOUND, embed=True), chain([first], orphans)
        self._db.report_unaccounted("embeddings", _VALUES, _LISTS)

    def _is_in_order(self, info: CollectionInfo) -> bool:
        """Whether 1.x wrote all its records, and their order is fully known."""
        if self._db.gaps.get("embeddings") or self._queue.gaps or len(info.segments) != 1:
            return False
        older = "SELECT 1 FROM embeddings WHERE segment_id = ? AND typeof(seq_id) != 'integer'"
        return not any(self._db.query(older, info.segments[0]))

    def _read_records(
        self, info: CollectionInfo, headers: list[RecordHeader], vectors: Vectors
    ) -> Iterator[Record]:
        name, is_damaged = info.collection.name, any(table in self._db.gaps for table in self._tables)
        shapes: Counter[_RecoveredParts] = Counter()
        for start in range(0, len(headers), _BATCH):
            batch = headers[start : start + _BATCH]
            stored, copies = self._read_fields([header.rowid for header in batch if header.rowid is not None])
            for header in batch:
                rowid = -1 if header.rowid is None else header.rowid
                fields, copy = stored[rowid].copy(), copies.get(rowid)
                is_suspect = is_damaged or not header.number or fields.get(DOCUMENT) != copy
                self._repair_text(fields, copy)
                self._replay(fields, header, info.applied or math.inf, is_suspect)
                lost = [key for key, value in fields.items() if value is None]
                for key in lost:
                    self._job.add_loss(
                        f"{name}: {'texts' if key == DOCUMENT else 'metadata values'} lost", header.id
                    )
                    del fields[key]
                record = _make_record(name, header, fields, vectors.find(header))
                if self._db.gaps:
                    self._texts.add(hash(record.text))
                if record.text is not None or record.vector is not None or record.metadata:
                    shapes[_RecoveredParts(record.text is not None, bool(record.metadata), bool(lost))] += 1
                    yield record
                else:
                    self._job.add_lost_record(name, "only their id is left", header.id)
        self._count_incomplete(name, shapes)

    def _count_incomplete(self, name: str, shapes: Counter[_RecoveredParts]) -> None:
        """If rows were lost without a trace, assume a record had the same parts as the others."""
        untraced = _VALUES not in self._tables or bool(self._db.unaccounted.keys() & {"embeddings", _VALUES})
        texts, metadata = any(one.text for one in shapes), any(one.metadata for one in shapes)
        for shape, number in shapes.items():
            lacks = shape.text < texts or shape.metadata < metadata or not (shape.text or shape.metadata)
            if shape.lost or (untraced and lacks):
                self._job.incomplete[name] += number
                self._job.add_loss(
                    f"{name}: records that were recovered without their text or metadata", count=number
                )

    def _read_fields(self, rowids: list[int]) -> tuple[dict[int, Fields], dict[int, Any]]:
        """Return these records' fields, and the copy of each text in the full-text table."""
        stored: dict[int, Fields] = defaultdict(dict)
        among = f"WHERE id IN ({', '.join(map(str, rowids))})"
        for table in self._tables:
            for position, rowid, key, text, integer, real, *flag in self._db.query(
                f"SELECT rowid, * FROM {table} {among} ORDER BY rowid"
            ):
                value = pick_value(text, integer, real, flag[0] if flag else None)
                if not isinstance(key, str):
                    stored[rowid][""] = None
                elif table == _VALUES:
                    stored[rowid][key] = value
                elif isinstance(values := stored[rowid].setdefault(key, []), list):
                    stored[rowid][key] = None if value is None or self._is_next_to_gap(position) else values
                    values.append(value)
        copies = self._db.query(f"SELECT id, c0 FROM {FULL_TEXT} {among}") if self._has_full_text else ()
        return stored, dict(copies)

    def _is_next_to_gap(self, position: int) -> bool:
        """A list's items are consecutive rows, so a lost row next to this one may be from the same list."""
        gaps = self._db.unaccounted.get(_LISTS, [])
        known = f"SELECT 1 FROM {_LISTS} WHERE rowid = ? AND id IS NOT NULL"
        return any(
            is_in_gap(gaps, row) and not any(self._db.query(known, row))
            for row in (position - 1, position + 1)
        )

    def _repair_text(self, fields: Fields, copy: object) -> None:
        """Take the full-text table's copy of a text that is lost or partly zeroed."""
        text = fields.get(DOCUMENT)
        is_lost = text is None and (DOCUMENT in fields or _VALUES in self._db.unaccounted)
        if isinstance(copy, str) and "\0" not in copy and (is_lost or "\0" in str(text)):
            fields[DOCUMENT] = copy

    def _replay(self, fields: Fields, header: RecordHeader, applied: float, is_suspect: bool) -> None:
        """Apply the writes that the tables lack. Repeating older writes is safe if none is lost."""
        last = header.number or applied
        for write in header.writes:
            is_new = write.number > last or header.rowid is None
            if not (is_new or (is_suspect and not self._queue.has_gap_between(write.number, last))):
                continue
            if write.operation == DELETE:
                fields.clear()
                continue
            for key, value in self._queue.metadata(write.number).items():
                fields[key] = value
                if value is None:
                    del fields[key]

    def _read_orphans(self) -> Iterator[Record]:
        """Yield the texts that survive in a table or index although their id and collection are lost."""
        gaps = self._db.unaccounted.get("embeddings", [])
        named = "SELECT id FROM embeddings WHERE embedding_id IS NOT NULL AND segment_id IS NOT NULL"
        unnamed = f"(id IS NULL OR id NOT IN ({named}))"
        queries = [f"SELECT id, string_value FROM {_VALUES} WHERE key = '{DOCUMENT}' AND {unnamed}"]
        # Only 1.x, whose sequence numbers are integers, removes deleted data. 0.4 leaves deleted texts in
        # the full-text table, and 0.5 leaves a deleted collection's texts in every table.
        numbers = {kind for (kind,) in self._db.query("SELECT DISTINCT typeof(seq_id) FROM embeddings")}
        is_clean = numbers - {"null"} == {"integer"} or self._job.unverified
        if not is_clean and "embeddings_queue_config" in self._db.statements:
            self._job.add_loss(
                "Any texts that lost their id are left out, as they may be deleted (see --unverified)"
            )
            return
        if self._has_full_text and is_clean:
            queries.append(f"SELECT id, c0 FROM {FULL_TEXT} WHERE {unnamed}")
        for rowid, text in chain.from_iterable(map(self._db.query, queries)):
            is_alive = rowid is None or (isinstance(rowid, int) and is_in_gap(gaps, rowid))
            if is_alive and isinstance(text, str) and hash(text) not in self._texts:
                self._texts.add(hash(text))
                self._job.add_loss(
                    f"Texts that lost their id, and are in the collection {LOST_AND_FOUND}", count=1
                )
                stored = self._read_fields([rowid])[0][rowid] if rowid else {}
                fields = {key: value for key, value in stored.items() if value is not None} | {DOCUMENT: text}
                yield _make_record(LOST_AND_FOUND, RecordHeader(f"text-{content_id(text)}"), fields, None)


def _make_record(collection: str, header: RecordHeader, fields: Fields, vector: Any) -> Record:
    created = None
    with suppress(TypeError, ValueError):
        created = datetime.fromisoformat(header.created or "").replace(tzinfo=UTC)
    text, uri = fields.pop(DOCUMENT, None), fields.pop(URI, None)
    return Record(
        id=header.id,
        text=text if isinstance(text, str) else None,
        collection=collection,
        metadata=fields,
        source=uri,
        created=created,
        updated=created,
        vector=vector,
    )
