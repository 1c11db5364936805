"""Replacing the database: with the newest state that any copy yields, or with a snapshot."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import apsw

from perdure._base import limits
from perdure._base.errors import Damaged
from perdure._base.paths import PRIVACY_TOPICS
from perdure._base.platform import atomic_write
from perdure._storage.protocol import Split, StateValues
from perdure._storage.sqlite import checksums, journal, schema
from perdure._storage.sqlite.connections import connect, explained, require_database
from perdure._storage.sqlite.files import FIRST_TIMELINE, Files, size_of
from perdure._storage.sqlite.journal import Journal, Place, Position
from perdure._storage.sqlite.lock import WriteLock
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import purged, second_copy, soundness, staging
from perdure._storage.sqlite.recovery.salvage import SalvagedDatabase
from perdure._storage.sqlite.recovery.staging import StagingDatabase


class Rebuilt(NamedTuple):
    records: int
    steps: list[str]
    losses: list[str]
    kept: str
    """Where the replaced files are."""


def end_is_unknown(files: Files) -> bool:
    """Whether there were changes, and neither a head nor an entry is left to say which was the last."""
    homes = second_copy.homes(files)
    if any(Journal(home).head() or any(size_of(one.path) for one in home.segments()) for home in homes):
        return False
    return bool(size_of(files.wal) or files.snapshots())


class _Remains:
    """What the store's folder and its second copy hold, and how far they say that the store had come."""

    def __init__(self, files: Files) -> None:
        homes = second_copy.homes(files)
        places = [place for home in homes for one in home.segments() for place in journal.places(one.path)]
        snapshots = [one for home in homes for one in home.snapshots()]
        self.snapshots = sorted(snapshots, key=lambda one: (-one.timeline, -one.change))
        self.purges: list[purged.Purge] = []
        for path in [files.purging, *(home.purged for home in homes)]:
            with suppress(Damaged):  # `check` reports it.
                self.purges += purged.listed(path)

        witnesses = [head.at for home in homes if (head := Journal(home).head())]
        newest = files.segments()[-1].path if files.segments() else ""
        self.knows_the_end = bool(witnesses or (size_of(newest) and journal.is_sound(newest)))
        """Whether the journal can say which change was the last."""
        witnesses += [place.at for place in places]
        self.database_opens = False
        with suppress(Damaged), explained(files.folder):
            require_database(files)
            with closing(connect(files.database)) as connection:
                witnesses.append(schema.position(connection))
                self.database_opens = True
        for snapshot in self.snapshots:
            with suppress(Damaged), soundness.opened(snapshot.path) as connection:
                witnesses.append(schema.position(connection))
        self.named = bool(witnesses)
        stores = [at.store for at in witnesses] + [one.store for one in reversed(self.purges)]
        store = stores[0] if stores else os.urandom(16).hex()
        named = [(one.timeline, one.change) for one in self.snapshots] if not witnesses else []
        known = [at[1:] for at in witnesses if at.store == store] + named
        self.at = Position(store, *max(known, default=(FIRST_TIMELINE, 0)))
        self.places: dict[int, Place] = {one.at.change: one for one in places if one.at[:2] == self.at[:2]}

    def covers(self, after: int, last: int) -> bool:
        return all(number in self.places for number in range(after + 1, last + 1))

    def following(self, change: int) -> Position:
        """The start of the next timeline. Both numbers only ever rise, so that purges keep their place."""
        timeline = max([self.at.timeline, *(one.timeline for one in self.snapshots)])
        for one in self.purges:
            timeline, change = max(timeline, one.timeline), max(change, one.change)
        return Position(self.at.store, timeline + 1, max(change, self.at.change))


@contextmanager
def _replacing(files: Files) -> Iterator[tuple[_Remains, Files, ExitStack]]:
    """The caller holds upkeep."""
    with (
        WriteLock(files.run).held(limits.WRITE_WAIT_SECONDS),
        staging.staging(files) as stage,
        ExitStack() as stack,
    ):
        yield _Remains(files), stage, stack


def rebuild(files: Files, cut: Split, *, end_is_lost: bool) -> Rebuilt:
    """`end_is_lost`: the caller has seen that even the damaged file lacks the last changes."""
    with _replacing(files) as (remains, stage, stack):
        base, damaged = _newest_snapshot(remains)
        built = stack.enter_context(closing(StagingDatabase(stage, base)))
        since = built.at.change
        steps = [f"Started from the snapshot {base}."] if base else []
        if not base and remains.at.timeline > FIRST_TIMELINE and not remains.at.change:
            built.losses.append("The snapshot that the store was restored from could not be read.")
        verified = stack.enter_context(checksums.verifier())
        wrecks: dict[str, SalvagedDatabase] = {}

        def wreck_of(path: str) -> SalvagedDatabase:
            if path not in wrecks:
                wrecks[path] = stack.enter_context(closing(SalvagedDatabase(path, built, verified)))
            return wrecks[path]

        # A database that SQLite cannot read may yet be ahead of the journal.
        if not (
            remains.covers(since, remains.at.change) and remains.database_opens and Journal(files).head()
        ):
            salvageable = [wreck_of(path) for path in (*damaged, files.database) if os.path.isfile(path)]
            for wreck in sorted(salvageable, key=lambda wreck: wreck.change):
                ours = not remains.named or wreck.belongs_to(remains.at)
                newer = wreck.change > built.at.change or (wreck.change == built.at.change and built.losses)
                if ours and newer and (built.losses or not remains.covers(built.at.change, wreck.change)):
                    built.replay(remains.places, wreck.change)
                    spare, built = built, stack.enter_context(closing(StagingDatabase(stage)))
                    wreck.pour(built, spare)
                    steps.append(f"Salvaged {wreck.path} page by page, as of change {wreck.change:,}.")
        if replayed := built.replay(remains.places, remains.at.change):
            steps.append(f"Replayed {replayed:,} of the store's changes from the journal.")
        own = wrecks.get(files.database)
        if end_is_lost or not (remains.knows_the_end or (own and own.knows_its_end)):
            built.losses.append(
                f"The journal's end is lost too, so any changes after {built.at.change:,} could not be read."
            )
        purged.honour(built, remains.purges, remains.at._replace(change=since))
        built.derive(cut)
        unembedded = built.connection.execute("SELECT 1 FROM backlog LIMIT 1").get
        if unembedded and size_of(files.database) and (kept := wreck_of(files.database).give_vectors(built)):
            steps.append(f"Kept {kept:,} of the model's vectors from the damaged file.")
        folder, records = built.install(files, remains.following(built.at.change), "repair")
        if built.losses:
            with suppress(OSError), atomic_write(os.path.join(folder, "lost.txt")) as report:
                report.write("".join(f"{loss}\n" for loss in built.losses).encode())
        return Rebuilt(records, steps, built.losses, folder)


def _newest_snapshot(remains: _Remains) -> tuple[str | None, list[str]]:
    """The newest sound snapshot of the timeline, and the damaged ones that are newer."""
    damaged: list[str] = []
    for snapshot in remains.snapshots:
        if snapshot.timeline == remains.at.timeline:
            try:
                if soundness.verified_position(snapshot.path)[:2] == remains.at[:2]:
                    return snapshot.path, damaged
            except Damaged:
                damaged.append(snapshot.path)
    return None, damaged


def restore(files: Files, snapshot: str, cut: Split) -> Rebuilt:
    purged.listed(files.purged)  # If it is damaged, what was purged would come back unannounced.
    with _replacing(files) as (remains, stage, stack):
        built = stack.enter_context(closing(StagingDatabase(stage, snapshot)))
        chosen = _read_privacy_marks(files, remains, stage)
        purged.honour(built, remains.purges, built.at)
        with built.write() as writer:
            for topic, values in chosen.items():
                writer.set_state(topic, values)
        built.derive(cut)
        kept, records = built.install(files, remains.following(built.at.change), "restore")
        return Rebuilt(records, [], [], kept)


def _read_privacy_marks(files: Files, remains: _Remains, stage: Files) -> StateValues:
    """What the store keeps out now. If its database is damaged, the journal still says."""

    def read(connection: apsw.Connection) -> StateValues:
        return {topic: SqliteReader(connection, {}).list_state(topic) for topic in PRIVACY_TOPICS}

    if remains.database_opens:
        with suppress(Damaged), explained(files.folder), closing(connect(files.database)) as connection:
            if schema.position(connection) == remains.at:
                return read(connection)
    with closing(StagingDatabase(stage, _newest_snapshot(remains)[0])) as latest:
        latest.replay(remains.places, remains.at.change)
        return read(latest.connection)


def require_sound(snapshot: str) -> None:
    if cause := soundness.flaw(snapshot, deep=True):
        raise Damaged(
            f"{snapshot} is not a sound snapshot ({cause}), so nothing was changed. Name another one."
        )
