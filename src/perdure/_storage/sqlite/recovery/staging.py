"""A database that is being built beside the store's, and may take its place."""

import dataclasses
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import apsw

from perdure._base import limits
from perdure._base.records import Collection
from perdure._storage.protocol import Split, SplitRecord
from perdure._storage.sqlite import journal, schema, swap
from perdure._storage.sqlite.connections import connect
from perdure._storage.sqlite.files import Files, make_folder
from perdure._storage.sqlite.journal import Journal, Place, Position
from perdure._storage.sqlite.recovery import snapshots, soundness
from perdure._storage.sqlite.writer import SqliteWriter


@contextmanager
def staging(files: Files) -> Iterator[Files]:
    """An empty folder to build in. The caller holds upkeep."""
    clear_staging(files)
    make_folder(files.staging)
    try:
        yield Files(files.staging)
    finally:
        if not os.path.exists(files.swapping):  # Else the next process finishes the swap from it.
            shutil.rmtree(files.staging, ignore_errors=True)


def clear_staging(files: Files) -> None:
    swap.finish(files)
    with suppress(FileNotFoundError):
        shutil.rmtree(files.staging)


class StagingDatabase:
    """Nothing is synced until it is installed: after a crash the work starts over."""

    def __init__(self, stage: Files, snapshot: str | None = None) -> None:
        self._stage = stage
        self._path = os.path.join(stage.folder, f"draft-{os.urandom(4).hex()}.db")
        self.losses: list[str] = []
        """What the store held at this draft's position, and the draft does not."""
        if snapshot:
            with soundness.opened(snapshot) as source:
                snapshots.copy(source, self._path)
        else:
            schema.create(self._path)
        self.connection = connect(self._path)
        self.connection.execute("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF").fetchall()
        schema.migrate(self.connection, stage.folder)

    @property
    def at(self) -> Position:
        return schema.position(self.connection)

    def set_change(self, change: int) -> None:
        schema.set_position(self.connection, self.at._replace(change=change))

    @contextmanager
    def write(self) -> Iterator[SqliteWriter]:
        """Mend the draft without moving it."""
        change = self.at.change
        with self.connection:
            self.set_change(change - 1)
            writer = _Forgiving(self.connection, {})
            yield writer
            writer.finish()
            self.set_change(change)

    def replay(self, places: Mapping[int, Place], last: int) -> int:
        """Go on to the change `last`, past any that are missing. Return how many were replayed."""
        reached = self.at.change
        numbers = sorted(number for number in places if reached < number <= last)
        for number in [*numbers, last + 1]:
            if number > reached + 1:
                lost = (
                    f"Change {number - 1:,}"
                    if number == reached + 2
                    else f"Changes {reached + 1:,} to {number - 1:,}"
                )
                self.losses.append(f"{lost} could not be read from any copy.")
            reached = max(reached, number)
        for start in range(0, len(numbers), 100):
            with self.connection:
                for number in numbers[start : start + 100]:
                    _Forgiving.replay(self.connection, journal.read(places[number]))
        self.set_change(max(last, self.at.change))
        return len(numbers)

    def derive(self, cut: Split) -> None:
        more = True
        while more:
            with self.write() as writer:
                more = derive_some(writer, cut)

    def install(self, files: Files, at: Position, why: str) -> tuple[str, int]:
        """Swap it in to start a timeline. Return where the old files went, and the count of records."""
        schema.set_position(self.connection, at)
        records = snapshots.save(self.connection, self._stage).records
        Journal(self._stage).start_segment(at)
        with closing(self.connection):
            self.connection.pragma("journal_mode", "WAL")
        snapshots.publish(self._path, self._stage.database)
        return swap.swap(files, why), records

    def close(self) -> None:
        self.connection.close()


def derive_some(writer: SqliteWriter, cut: Split) -> bool:
    stale = writer.stale(limits.BATCH_RECORDS)
    writer.derive([SplitRecord(record, cut(record)) for record in stale])
    return bool(stale)


def drop_unused_vectors(connection: apsw.Connection) -> None:
    used = "SELECT 1 FROM passages p WHERE p.digest = embeddings.digest"
    connection.execute(f"DELETE FROM embeddings WHERE NOT EXISTS ({used})")


class _Forgiving(SqliteWriter):
    """Replays changes whose forerunners may be lost."""

    def save_collection(self, collection: Collection) -> None:
        self._run("UPDATE OR IGNORE collections SET id = ? WHERE name = ?", collection.id, collection.name)
        if (other := self.collection(collection.name)) and other.id != collection.id:
            super().save_collection(dataclasses.replace(other, name=f"{other.name}-{other.id}"))
        super().save_collection(collection)

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        for name, record in {record.collection: record for record, _ in entries}.items():
            if not self.collection(name):
                dimension = None if record.vector is None else len(record.vector)
                self.save_collection(stand_in(name, dimension))
        super().put(entries, keep_version=keep_version)

    def append(self, entry: SplitRecord) -> None:
        if self._record_keys([(entry.record.collection, entry.record.id)]):
            super().append(entry)
        else:
            self.put([entry], keep_version=False)


def stand_in(name: str, dimension: int | None) -> Collection:
    """A collection for records that have outlived their own."""
    return Collection(name, id=str(uuid.uuid4()), dimension=dimension)
