"""A Chroma folder's collections and records."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from perdure._base.records import Collection, Record
from perdure._base.validation import content_id
from perdure._ext.rescue.chroma import catalogue
from perdure._ext.rescue.chroma.catalogue import FULL_TEXT, Shelf, typed
from perdure._ext.rescue.chroma.heads import Head, read_heads
from perdure._ext.rescue.chroma.index import Index
from perdure._ext.rescue.chroma.queue import DELETE, Queue
from perdure._ext.rescue.chroma.vectors import Vectors, infer_labels
from perdure._ext.rescue.database import Database, within
from perdure._ext.rescue.job import Job

DOCUMENT, URI = "chroma:document", "chroma:uri"
LOST_AND_FOUND = "lost-and-found"
_BATCH = 200
_VALUES = "embedding_metadata"
_LISTS = "embedding_metadata_array"

Fields = dict[str, Any]
"""A record's metadata, with its text and URI under Chroma's own keys. None is a value that was lost."""


class _Shape(NamedTuple):
    """What a record came back with, and whether it is known to have lost a value."""

    text: bool
    metadata: bool
    lost: bool


def open_database(folder: Path, job: Job) -> Database:
    return Database(folder / "chroma.sqlite3", job, catalogue.KNOWN, catalogue.fits)


class Reader:
    def __init__(self, db: Database, job: Job) -> None:
        self._db, self._job = db, job
        self._queue = Queue(db)
        self._tables = [table for table in (_VALUES, _LISTS) if db.load(table)]
        self._has_full_text = db.load(FULL_TEXT)
        self._texts: set[int] = set()

    def collections(self) -> Iterator[tuple[Collection, Iterator[Record]]]:
        """Each collection with its records, which must be read before the next collection is."""
        for shelf in catalogue.shelves(self._db, self._queue, self._job):
            collection = shelf.collection
            folder = self._db.path.parent / Path(shelf.folder or "none").name
            cosine = collection.distance == "cosine" if shelf.distance_known else None
            with closing(Index(folder, collection.dimension, cosine, shelf.saved)) as index:
                self._job.damage += [f"{collection.name}: Its index's {harm}." for harm in index.damage]
                heads = read_heads(self._db, shelf, self._queue, index, self._job)
                if not index.labels.whole and index.living and self._is_in_order(shelf):
                    infer_labels(heads, self._queue, index)
                vectors = Vectors(shelf, heads, self._queue, index, self._job)
                self._job.expected += len(heads)
                distance = "cosine" if index.cosine else collection.distance
                collection = replace(collection, dimension=vectors.dimension, distance=distance)
                yield collection, self._records(shelf, heads, vectors)
        if self._db.unaccounted.keys() & {"embeddings", _VALUES} and _VALUES in self._tables:
            nameless = self._nameless() if self._db.load("embeddings") else iter(())
            if first := next(nameless, None):
                yield Collection(LOST_AND_FOUND, embed=True), chain([first], nameless)
        self._db.report_unaccounted("embeddings", _VALUES, _LISTS)

    def _is_in_order(self, shelf: Shelf) -> bool:
        """Whether 1.x wrote all its records, and all is known of their order."""
        if self._db.gaps.get("embeddings") or self._queue.gaps or len(shelf.segments) != 1:
            return False
        older = "SELECT 1 FROM embeddings WHERE segment_id = ? AND typeof(seq_id) != 'integer'"
        return not any(self._db.query(older, shelf.segments[0]))

    def _records(self, shelf: Shelf, heads: list[Head], vectors: Vectors) -> Iterator[Record]:
        name, is_damaged = shelf.collection.name, any(table in self._db.gaps for table in self._tables)
        shapes: Counter[_Shape] = Counter()
        for start in range(0, len(heads), _BATCH):
            batch = heads[start : start + _BATCH]
            stored, copies = self._stored([head.rowid for head in batch if head.rowid is not None])
            for head in batch:
                rowid = -1 if head.rowid is None else head.rowid
                fields, copy = stored[rowid].copy(), copies.get(rowid)
                is_suspect = is_damaged or not head.number or fields.get(DOCUMENT) != copy
                self._mend(fields, copy)
                self._replay(fields, head, shelf.applied or math.inf, is_suspect)
                lost = [key for key, value in fields.items() if value is None]
                for key in lost:
                    self._job.lose(
                        f"{name}: {'texts' if key == DOCUMENT else 'metadata values'} lost", head.id
                    )
                    del fields[key]
                record = _record(name, head, fields, vectors.find(head))
                if self._db.gaps:
                    self._texts.add(hash(record.text))
                if record.text is not None or record.vector is not None or record.metadata:
                    shapes[_Shape(record.text is not None, bool(record.metadata), bool(lost))] += 1
                    yield record
                else:
                    self._job.lose_record(name, "nothing is left of them but their id", head.id)
        self._count_incomplete(name, shapes)

    def _count_incomplete(self, name: str, shapes: Counter[_Shape]) -> None:
        """Where rows left no trace, a record is taken to have had what others in its collection have."""
        untraced = _VALUES not in self._tables or bool(self._db.unaccounted.keys() & {"embeddings", _VALUES})
        texts, metadata = any(one.text for one in shapes), any(one.metadata for one in shapes)
        for shape, number in shapes.items():
            lacks = shape.text < texts or shape.metadata < metadata or not (shape.text or shape.metadata)
            if shape.lost or (untraced and lacks):
                self._job.incomplete[name] += number
                self._job.lose(f"{name}: records that came back without their text or metadata", count=number)

    def _stored(self, rowids: list[int]) -> tuple[dict[int, Fields], dict[int, Any]]:
        """These records' fields, and the full-text table's copy of each one's text."""
        stored: dict[int, Fields] = defaultdict(dict)
        among = f"WHERE id IN ({', '.join(map(str, rowids))})"
        for table in self._tables:
            for place, rowid, key, text, whole, real, *flag in self._db.query(
                f"SELECT rowid, * FROM {table} {among} ORDER BY rowid"
            ):
                value = typed(text, whole, real, flag[0] if flag else None)
                if not isinstance(key, str):
                    stored[rowid][""] = None
                elif table == _VALUES:
                    stored[rowid][key] = value
                elif isinstance(values := stored[rowid].setdefault(key, []), list):
                    stored[rowid][key] = None if value is None or self._borders_a_loss(place) else values
                    values.append(value)
        copies = self._db.query(f"SELECT id, c0 FROM {FULL_TEXT} {among}") if self._has_full_text else ()
        return stored, dict(copies)

    def _borders_a_loss(self, place: int) -> bool:
        """A list's items are consecutive rows, so a lost row beside this one may have been of its list."""
        gaps = self._db.unaccounted.get(_LISTS, [])
        known = f"SELECT 1 FROM {_LISTS} WHERE rowid = ? AND id IS NOT NULL"
        return any(
            within(gaps, row) and not any(self._db.query(known, row)) for row in (place - 1, place + 1)
        )

    def _mend(self, fields: Fields, copy: object) -> None:
        """Take the full-text table's copy of a text that is lost or partly zeroed."""
        text = fields.get(DOCUMENT)
        is_lost = text is None and (DOCUMENT in fields or _VALUES in self._db.unaccounted)
        if isinstance(copy, str) and "\0" not in copy and (is_lost or "\0" in str(text)):
            fields[DOCUMENT] = copy

    def _replay(self, fields: Fields, head: Head, applied: float, is_suspect: bool) -> None:
        """Apply the writes that the tables lack. To apply the others again is harmless if none is lost."""
        last = head.number or applied
        for write in head.writes:
            is_new = write.number > last or head.rowid is None
            if not (is_new or (is_suspect and not self._queue.lost_between(write.number, last))):
                continue
            if write.operation == DELETE:
                fields.clear()
                continue
            for key, value in self._queue.metadata(write.number).items():
                fields[key] = value
                if value is None:
                    del fields[key]

    def _nameless(self) -> Iterator[Record]:
        """The texts that are alive in some table or index, although their ids and collections are lost."""
        gaps = self._db.unaccounted.get("embeddings", [])
        named = "SELECT id FROM embeddings WHERE embedding_id IS NOT NULL AND segment_id IS NOT NULL"
        unnamed = f"(id IS NULL OR id NOT IN ({named}))"
        queries = [f"SELECT id, string_value FROM {_VALUES} WHERE key = '{DOCUMENT}' AND {unnamed}"]
        # Only 1.x, which numbers its writes with integers, cleans up after itself. 0.4 leaves deleted texts
        # in the full-text table, and 0.5 leaves a deleted collection's in every table.
        numbers = {kind for (kind,) in self._db.query("SELECT DISTINCT typeof(seq_id) FROM embeddings")}
        is_clean = numbers - {"null"} == {"integer"} or self._job.unverified
        if not is_clean and "embeddings_queue_config" in self._db.statements:
            self._job.lose(
                "Any texts that lost their id are left out, as they may be deleted (see --unverified)"
            )
            return
        if self._has_full_text and is_clean:
            queries.append(f"SELECT id, c0 FROM {FULL_TEXT} WHERE {unnamed}")
        for rowid, text in chain.from_iterable(map(self._db.query, queries)):
            is_alive = rowid is None or (isinstance(rowid, int) and within(gaps, rowid))
            if is_alive and isinstance(text, str) and hash(text) not in self._texts:
                self._texts.add(hash(text))
                self._job.lose(
                    f"Texts that lost their id, and are in the collection {LOST_AND_FOUND}", count=1
                )
                stored = self._stored([rowid])[0][rowid] if rowid else {}
                fields = {key: value for key, value in stored.items() if value is not None} | {DOCUMENT: text}
                yield _record(LOST_AND_FOUND, Head(f"text-{content_id(text)}"), fields, None)


def _record(collection: str, head: Head, fields: Fields, vector: Any) -> Record:
    created = None
    with suppress(TypeError, ValueError):
        created = datetime.fromisoformat(head.created or "").replace(tzinfo=UTC)
    text, uri = fields.pop(DOCUMENT, None), fields.pop(URI, None)
    return Record(
        id=head.id,
        text=text if isinstance(text, str) else None,
        collection=collection,
        metadata=fields,
        source=uri,
        created=created,
        updated=created,
        vector=vector,
    )
