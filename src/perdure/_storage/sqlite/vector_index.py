"""A process's view of a vector index: the segments on disk, and in memory the tail that came after them.

It learns of new vectors by their version, and of deleted ones when it fails to read them back.
"""

import math
import os
from collections.abc import Iterable
from contextlib import suppress

import apsw
import numpy as np

from perdure._base import failures
from perdure._base.records import Distance
from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.files import INDEX_JOB
from perdure._storage.sqlite.index_file import BadIndexFile
from perdure._storage.sqlite.index_folder import IndexFolder
from perdure._storage.sqlite.segment import Floats, Segment, Shortlist, Subset, prepare_rows
from perdure._storage.sqlite.segment_chain import choose_kept, end_of, load_chain, name_file, plan_segment
from perdure._storage.sqlite.vector_sets import Batch, Keys, Matrix, VectorSet

# A process's first query writes a segment of at most this many vectors, which takes a moment.
_QUICK_VECTORS = 10_000
_MERGE_FACTOR = 8  # A later query writes at most this many times the new vectors.
_ROUNDING = 1e-13


class VectorIndex:
    """One thread uses it at a time."""

    def __init__(self, distance: Distance) -> None:
        self._distance = distance
        self.version = 0
        self.is_behind = False
        """Whether the last query had to read many vectors from the database."""
        self._chain: list[Segment] = []
        self._tail = _Tail(distance)
        self._folder_path = ""
        self._folder_time: int | None = None
        self._is_first = True

    def refresh(self, vectors: VectorSet) -> None:
        """Catch up with a transaction if that is worth it. The vectors after `version` are left out."""
        is_first, self._is_first = self._is_first, False
        if is_first or self._folder_time != self._read_folder_time():
            self._reload(IndexFolder(vectors.connection), vectors)
        # What a write sees may yet be rolled back.
        if vectors.version <= self.version or vectors.connection.txn_state("main") == apsw.SQLITE_TXN_WRITE:
            return
        if len(self._tail.keys) + vectors.count(self.version) > maintenance.UNINDEXED_ROWS:
            self._reload(folder := IndexFolder(vectors.connection), vectors)
            self._use(self._chain)
            if (new := vectors.count(self.version)) > maintenance.UNINDEXED_ROWS:
                # One exact pass is faster than a build, and a command runs only one query.
                most = _QUICK_VECTORS if is_first else max(_QUICK_VECTORS, _MERGE_FACTOR * new)
                self.is_behind = new > most or not self._extend(folder, vectors, new, most)
                return
        self._tail.add(vectors.since(self.version))
        self.version, self.is_behind = vectors.version, False

    def discard(self, vectors: VectorSet, error: BadIndexFile) -> None:
        IndexFolder(vectors.connection).discard(error)
        self._use(self._chain[: [one.file.path for one in self._chain].index(error.path)])
        self.is_behind = True

    def count(self) -> int:
        return len(self._tail.keys) + sum(one.count for one in self._chain)

    def keys(self) -> Keys:
        return np.concatenate([self._tail.keys, *(one.keys for one in self._chain)])

    def remove(self, keys: Keys) -> None:
        self._tail.remove(keys)
        for segment in self._chain:
            segment.remove(keys)

    def sample(self, count: int) -> list[int]:
        """About this many keys, from all over the index."""
        step = max(1, self.count() // count) | 1
        parts = [self._tail.keys, *(one.keys for one in self._chain)]
        return [key for keys in parts for key in keys[::step].tolist()]

    def closest(self, query: Matrix, count: int, allowed: Subset | None) -> Shortlist:
        """At least the `count` likely nearest vectors, in order. One that was replaced may come twice."""
        found = self._tail.closest(query, count, allowed.keys if allowed else None)
        for segment in self._chain:
            worst = float(found.floors[count - 1]) if len(found.floors) >= count else math.inf
            more = segment.closest(query, count, allowed, worst)
            if len(found.keys):
                floors = np.concatenate([found.floors, more.floors])
                order = floors.argsort()
                keys = np.concatenate([found.keys, more.keys])[order]
                more = Shortlist(floors[order], keys, min(found.beyond, more.beyond))
            found = more
        return found

    def _read_folder_time(self) -> int | None:
        try:
            return os.stat(self._folder_path).st_mtime_ns
        except OSError:
            return None

    def _reload(self, folder: IndexFolder, vectors: VectorSet) -> None:
        self._folder_path = folder.files.index
        self._folder_time = self._read_folder_time()
        if (chain := load_chain(folder, vectors, self._chain)) != self._chain:
            self._use(chain)

    def _use(self, chain: list[Segment]) -> None:
        self._chain, self._tail, self.version, self.is_behind = (
            chain,
            _Tail(self._distance),
            end_of(chain),
            False,
        )

    def _extend(self, folder: IndexFolder, vectors: VectorSet, new: int, most: int) -> bool:
        """Add a segment, for all processes if the store can be written. Return whether that was done."""
        kept = choose_kept(self._chain, new, most)
        fill, file = plan_segment(vectors, end_of(kept)), None
        if folder.is_writable():
            try:
                with folder.lock() as is_locked:
                    if not is_locked and new > _QUICK_VECTORS:
                        return False  # It is being written.
                    if is_locked:
                        file = folder.publish(name_file(vectors, end_of(kept)), fill)
                        absorbed = {name_file(vectors, one.since) for one in self._chain[len(kept) + 1 :]}
                        folder.prune(lambda name: name not in absorbed)
            except OSError as error:
                message = f"{folder.files.index} cannot be written ({error}), so searches start slowly."
                failures.record(folder.files.folder, INDEX_JOB, f"{message} Check the disk's free space.")
        with suppress(OSError):  # With no room for a temporary file either, each query reads the database.
            self._use([*kept, Segment(file or folder.write_private(fill), self._distance)])
        return self.version == vectors.version


class _Tail:
    """A few vectors, kept whole."""

    def __init__(self, distance: Distance) -> None:
        self._distance = distance
        self.keys: Keys = np.empty(0, np.int64)
        self._rows: Floats = np.empty(0)
        self._squares: Floats = np.empty(0)

    def add(self, batches: Iterable[Batch]) -> None:
        for keys, matrix in batches:
            self.remove(keys)
            rows = prepare_rows(self._distance, matrix)
            self._squares = np.concatenate([self._squares, np.vecdot(rows, rows)])
            self._rows = np.concatenate([self._rows, rows]) if len(self.keys) else rows
            self.keys = np.concatenate([self.keys, keys])

    def remove(self, keys: Keys) -> None:
        if not (kept := ~np.isin(self.keys, keys)).all():
            self.keys, self._rows, self._squares = self.keys[kept], self._rows[kept], self._squares[kept]

    def closest(self, query: Matrix, count: int, allowed: Keys | None) -> Shortlist:
        if not len(self.keys):
            return Shortlist(self._squares, self.keys, math.inf)
        [vector] = prepare_rows(self._distance, query[None])
        products, sizes = np.vecdot(self._rows, vector), self._squares + vector @ vector
        floors = (sizes - 2 * products if self._distance == "l2" else 1 - products) - _ROUNDING * (sizes + 1)
        keys = self.keys
        if allowed is not None:
            passes = np.isin(keys, allowed)
            floors, keys = floors[passes], keys[passes]
        best = floors.argpartition(count)[:count] if count < len(keys) else np.arange(len(keys))
        best = best[floors[best].argsort()]
        return Shortlist(floors[best], keys[best], float(floors[best[-1]]) if count < len(keys) else math.inf)
