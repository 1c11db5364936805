"""Chroma's queue of writes, which is newer than its index and may be newer than its tables."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from perdure._ext.rescue.chroma import noise
from perdure._ext.rescue.database import Database
from perdure._storage.salvage import Gap

ADD, UPDATE, UPSERT, DELETE = range(4)
_BLOCK = 2000
# The encoding is stored right after the vector, so damage to a vector's end shows in it.
_IS_SOUND = """(vector IS NULL
        OR typeof(vector) = 'blob' AND (encoding IS NULL OR encoding IN ('FLOAT32', 'INT32')))
    AND (metadata IS NULL OR json_valid(metadata, 2))"""


class Write(NamedTuple):
    number: int
    operation: int
    vector_bytes: int


class Queue:
    """Each collection's writes, by id and in order. Their vectors and metadata stay in the file."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.writes: dict[str, dict[str, list[Write]]] = defaultdict(dict)
        self.gaps: list[Gap] = []
        """The numbers among which writes were lost."""
        if not db.load("embeddings_queue"):
            self.gaps.append(Gap(0, 2**63))
            return
        self.gaps += db.gaps.get("embeddings_queue", [])
        zeroed = db.zeroed.get("embeddings_queue", {})
        for number, operation, topic, id, size, sound in db.query(
            f"SELECT rowid, operation, topic, id, ifnull(length(vector), 0), {_IS_SOUND} "
            "FROM embeddings_queue ORDER BY rowid"
        ):
            is_whole = sound and (number, "metadata") not in zeroed
            if is_whole and operation in range(4) and isinstance(topic, str) and isinstance(id, str):
                self.writes[topic[-36:]].setdefault(id, []).append(Write(number, operation, size))
            else:
                self.gaps.append(Gap(number, number))

    def lost_between(self, after: float, until: float) -> bool:
        return after < until and any(gap.last > after and gap.first <= until for gap in self.gaps)

    def vector(self, number: int) -> noise.Floats:
        data, encoding = next(self._row("vector, encoding", number))
        return np.frombuffer(data, "<i4").astype("f4") if encoding == "INT32" else np.frombuffer(data, "<f4")

    def metadata(self, number: int) -> dict[str, Any]:
        try:
            metadata = json.loads(next(self._row("metadata", number))[0] or "{}")
        except (ValueError, RecursionError):
            return {}
        return metadata if isinstance(metadata, dict) else {}

    def damaged_vectors(self, numbers: list[int]) -> set[int]:
        """Which of these writes, whose vectors are of one size, have a damaged one."""
        parts = (numbers[start : start + _BLOCK] for start in range(0, len(numbers), _BLOCK))
        flags = noise.damaged(np.stack([self.vector(number) for number in part]) for part in parts)
        return {numbers[place] for place in np.flatnonzero(flags)}

    def _row(self, columns: str, number: int) -> Iterator[Any]:
        return self._db.query(f"SELECT {columns} FROM embeddings_queue WHERE rowid = ?", number)


def effective(writes: list[Write], born_by: float | None) -> list[Write]:
    """The writes to one id that took effect, from its last deletion on.

    Chroma ignores an `add` of an id that exists and an `update` of one that does not. `born_by` is a number
    by which the id is known to have existed, if it did before these writes.
    """
    kept: list[Write] = []
    exists = None if born_by is not None else False
    for write in writes:
        if write.operation == DELETE:
            kept, exists = [write], False
        elif write.operation == ADD:
            if exists is False:
                kept.append(write)
            elif exists is None and born_by is not None and write.number <= born_by:
                kept = [write]
            exists = True
        elif write.operation == UPSERT or exists is not False:
            kept.append(write)
            exists = exists or write.operation == UPSERT or None
    return kept
