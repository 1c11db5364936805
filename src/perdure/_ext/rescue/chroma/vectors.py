"""Each record's vector: from the queue if it is there, else from the index if that can be believed."""

import math
from collections import Counter

import numpy as np

from perdure._ext.rescue.chroma.catalogue import Shelf
from perdure._ext.rescue.chroma.heads import Head
from perdure._ext.rescue.chroma.index import Index
from perdure._ext.rescue.chroma.noise import Floats
from perdure._ext.rescue.chroma.queue import Queue, Write
from perdure._ext.rescue.job import Job

_SAVED_EVERY = 1000


class Vectors:
    def __init__(self, shelf: Shelf, heads: list[Head], queue: Queue, index: Index, job: Job) -> None:
        self._name, self._queue, self._index, self._job = shelf.collection.name, queue, index, job
        self._applied = shelf.applied or math.inf
        self._queued = {head.id: write for head in heads if (write := _last_vector(head))}
        sizes = Counter(write.vector_bytes // 4 for write in self._queued.values())
        usual = max(sizes, key=sizes.__getitem__, default=0)
        self.dimension = shelf.collection.dimension or index.dimension or usual or None
        fitting = [write.number for write in self._queued.values() if self._fits(write)]
        self._sound = set(fitting) - queue.damaged_vectors(fitting)
        self._mixed_from = self._second_writer(heads)

    def find(self, head: Head) -> Floats | None:
        """The vector, or None with the reason reported."""
        write, saved = self._queued.get(head.id), self._index.saved
        last = max(head.number or self._applied, head.writes[-1].number if head.writes else 0)
        if write and write.number in self._sound and not self._queue.lost_between(write.number, last):
            return self._queue.vector(write.number)
        label = self._index.labels.by_id.get(head.id)
        doubt = None
        if (write and write.number > saved) or self._queue.lost_between(saved, last):
            doubt = "the queue is damaged where their last write was"
        elif head.rowid is not None and self._mixed_from is not None and last >= self._mixed_from:
            doubt = "two programs wrote the index at once, so they may be other records'"
        if label is None:
            reason = doubt or "the index is gone or does not say which is theirs"
        elif label not in self._index.slots:
            reason = doubt or "their place in the index is missing or damaged"
        elif doubt and not self._job.unverified:
            reason = f"{doubt} (--unverified takes the index's)"
        else:
            return self._from_index(head.id, label)
        self._job.lose_vector(self._name, reason, head.id)
        return None

    def _from_index(self, id: str, label: int) -> Floats:
        vector, has_length = self._index.vector(label)
        if not has_length:
            self._job.lose(f"{self._name}: vectors that kept their direction but were scaled to length 1", id)
        return vector

    def _fits(self, write: Write) -> bool:
        return write.vector_bytes == 4 * (self.dimension or 0)

    def _second_writer(self, heads: list[Head]) -> float | None:
        """The write from which the index cannot be believed.

        Two programs each save their own index over the other's, with the same labels for different ids. The
        sign is a whole pickle that passes over some records and yet has later ones.
        """
        labels = self._index.labels
        if not labels.whole or not self._index.saved:
            return None
        # An index that was started afresh lacks all the records before its first.
        first = next((place for place, head in enumerate(heads) if head.id in labels.by_id), len(heads))
        for place in range(first, len(heads)):
            head = heads[place]
            if head.id not in labels.by_id and 0 < (head.number or 0) <= self._index.saved:
                self._job.damage.append(
                    f"{self._name}: Its index missed writes, as when two programs share it."
                )
                # The two may already differ about the records that neither had saved by then.
                return min(one.number or math.inf for one in heads[max(0, place - _SAVED_EVERY) :])
        return None


def infer_labels(heads: list[Head], queue: Queue, index: Index) -> None:
    """Work out what the lost pickle of a 1.x index said, where that can be proved.

    Labels are given in the order of arrival, as rowids are. So the elements that were alive at the last save
    pair off with the records that were, if none has been deleted since. Otherwise the queue shows which
    element is the last record's, and the rest must then all fall on living elements at the same distance.
    """
    before = {head.id: head for head in heads if head.rowid is not None and head.born_by <= index.saved}
    if not before:
        return
    last = before[next(reversed(before))]
    witness = _last_vector(last)
    candidates = None
    if witness and witness.number <= index.saved and witness.vector_bytes == 4 * index.dimension:
        theirs = queue.vector(witness.number)
        recent = (label for label in index.living[-2 * _SAVED_EVERY :] if label in index.slots)
        candidates = [label for label in recent if np.allclose(theirs, index.vector(label)[0], atol=1e-6)]
    if len(index.living) == len(before):
        labels = index.living
    elif candidates and len(candidates) == 1:
        labels = [(head.rowid or 0) - (last.rowid or 0) + candidates[0] for head in before.values()]
    else:
        return
    found = dict(zip(before, labels, strict=True))
    agrees = all(found.get(id, label) == label for id, label in index.labels.by_id.items())
    if agrees and set(labels) <= set(index.living) and (candidates is None or labels[-1] in candidates):
        index.labels.by_id |= found


def _last_vector(head: Head) -> Write | None:
    return next((write for write in reversed(head.writes) if write.vector_bytes), None)
