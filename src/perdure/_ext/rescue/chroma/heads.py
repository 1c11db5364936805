"""Which records a collection has, once its queue is replayed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure._ext.rescue.chroma.catalogue import Shelf, sequence
from perdure._ext.rescue.chroma.index import Index
from perdure._ext.rescue.chroma.queue import DELETE, UPDATE, Queue, Write, effective
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job


@dataclass(slots=True)
class Head:
    """A living record, without its content."""

    id: str
    rowid: int | None = None
    """None if only the queue has it."""
    number: int | None = None
    """The last write to it that the tables hold."""
    created: str | None = None
    born_by: float = math.inf
    """A write by which it already existed."""
    writes: list[Write] = field(default_factory=list)
    """Its writes that are still in the queue."""


def read_heads(db: Database, shelf: Shelf, queue: Queue, index: Index, job: Job) -> list[Head]:
    """The living records, in the order of insertion."""
    heads: dict[str, Head] = {}
    for segment in shelf.segments if db.load("embeddings") else []:
        rows = "SELECT embedding_id, rowid, seq_id, created_at FROM embeddings WHERE segment_id = ?"
        for id, rowid, number, created in db.query(rows, segment):
            head, twin = Head(id, rowid, sequence(number), created), heads.get(id)
            if isinstance(id, str) and (
                not twin or (twin.number or 0, twin.rowid) < (head.number or 0, rowid)
            ):
                heads[id] = head
    ordered = sorted(heads.values(), key=lambda head: head.rowid or 0)
    queued = queue.writes.get(shelf.collection.id, {})
    born_by = math.inf
    for head in reversed(ordered):
        # A record is older than every write to the records that were inserted after it.
        born_by = min(born_by, head.number or math.inf)
        head.born_by = min(born_by, index.saved or math.inf) if head.id in index.labels.by_id else born_by
        if writes := queued.get(head.id):
            head.writes = effective(writes, head.born_by)

    applied = shelf.applied or max((head.number or 0 for head in ordered), default=0)
    if "embeddings" in db.unaccounted or not shelf.segments:
        ids = [id for id in {**index.labels.by_id, **queued} if id not in heads]
        ordered += _without_rows(ids, shelf, queue, index, job)
    else:
        for id in (id for id in queued if id not in heads):
            if writes := effective([write for write in queued[id] if write.number > applied], None):
                ordered.append(Head(id, writes=writes))
    return [head for head in ordered if not _is_deleted(head, applied)]


def _without_rows(ids: list[str], shelf: Shelf, queue: Queue, index: Index, job: Job) -> Iterator[Head]:
    """The records that only the index or the queue still names, if they are known to be alive."""
    for id in ids:
        is_indexed = id in index.labels.by_id
        born_by = index.saved if is_indexed else math.inf
        writes = effective(queue.writes.get(shelf.collection.id, {}).get(id, []), born_by)
        if writes and writes[-1].operation == DELETE:
            continue
        if not is_indexed and all(write.operation == UPDATE for write in writes):
            continue
        last_seen = max(index.saved if is_indexed else 0, writes[-1].number if writes else 0)
        if job.unverified or not queue.lost_between(last_seen, shelf.applied or math.inf):
            yield Head(id, writes=writes)
        else:
            why = "only traces are left, which may be of deleted ones (--unverified takes them)"
            job.lose_record(shelf.collection.name, why, id)


def _is_deleted(head: Head, applied: int) -> bool:
    if not head.writes or head.writes[-1].operation != DELETE:
        return False
    return head.rowid is None or head.writes[-1].number > max(applied, head.number or 0)
