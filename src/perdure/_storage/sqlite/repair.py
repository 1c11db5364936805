"""Repair and restore: the `Recovery` protocol for SQLite.

A repair takes the least drastic step that works. If it must replace the database, it uses the newest state
that any copy provides.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import apsw

from perdure._base import failures, limits
from perdure._base.errors import Damaged, InvalidInput, NotFound, StorageFailed
from perdure._base.paths import PRIVACY_NAMESPACES
from perdure._base.platform import atomic_write
from perdure._storage import damage, shared
from perdure._storage.protocol import Checked, Repaired, Restored, Split, StateValues
from perdure._storage.sqlite import checksums, files, journal, schema, swap
from perdure._storage.sqlite.connections import connect, require_database, translate_errors
from perdure._storage.sqlite.database import read_only_error
from perdure._storage.sqlite.files import (
    FIRST_TIMELINE,
    INDEX_FILE_DAMAGE,
    INDEX_JOB,
    Files,
    remove_indexes,
    size_of,
)
from perdure._storage.sqlite.journal import Entry, Journal, Position
from perdure._storage.sqlite.lock import WriteLock
from perdure._storage.sqlite.reader import SqliteReader
from perdure._storage.sqlite.recovery import backups, check, purge, snapshots, staging
from perdure._storage.sqlite.recovery.check import Finding
from perdure._storage.sqlite.recovery.staging import SalvagedDatabase, StagingDatabase
from perdure._storage.sqlite.storage import SqliteStorage


def examine(folder: str, split: Split, *, deep: bool) -> Checked:
    findings = check.find_problems(folder, split, deep=deep or damage.is_known(folder))
    # These need no note: the next process finishes a job, and a search replaces an index file.
    damage.record(folder, [one.text for one in findings if one.part not in ("unfinished", "index file")])
    problems = [one.text for one in findings]
    return Checked(problems, [risk] if (risk := files.describe_location_risk(folder)) else [])


def repair(folder: str, split: Split) -> Repaired:
    found, steps, losses = _repair(folder, split)
    if not found:
        damage.record(folder, [])
    return Repaired(found, steps, losses + (examine(folder, split, deep=False).problems if found else []))


def restore(folder: str, snapshot: str, split: Split) -> Restored:
    path, rebuilt = _restore(folder, snapshot, split)
    failures.clear_all(folder)
    if damage.is_known(folder):
        examine(folder, split, deep=True)
    return Restored(path, rebuilt.records, rebuilt.kept if os.path.exists(rebuilt.kept) else None)


class Rebuilt(NamedTuple):
    records: int
    steps: list[str]
    losses: list[str]
    kept: str
    """The folder that holds the replaced files."""


def _repair(folder: str, split: Split) -> Repaired:
    files, done = Files(folder), Repaired([], [], [])
    with translate_errors(folder):
        check.require_store(files)
        _require_writable(files)
        with snapshots.maintenance_lock(files):
            if os.path.exists(files.swapping):
                done.steps.append("Finished an interrupted repair or restore.")
            staging.clear_staging(files)
            findings = check.find_problems(folder, split, deep=True, has_lock=True)
            done.found.extend(finding.text for finding in findings)
            _repair_database(files, findings, split, done)
            _repair_copies(files, findings, done)
            if any(finding.part in ("database", "index", "index file") for finding in findings):
                remove_indexes(files)  # Maintenance writes them again.
            if any(finding.part == "index file" for finding in findings):
                done.steps.append("Made the index files again from the database.")
        if any(finding.part == "database" for finding in findings):
            failures.clear_all(folder)
        for what in ("journal", "checkpoint", "snapshot", INDEX_JOB, INDEX_FILE_DAMAGE):
            failures.clear(folder, what)
        purging = os.path.exists(files.purging)
        _run_maintenance(folder)
        if purging and not os.path.exists(files.purging):
            done.steps.append("Finished the purge.")
        elif purging:
            done.steps.extend(one.message for one in failures.list_recent(folder) if one.what == "purge")
    return done


def _repair_database(files: Files, findings: list[Finding], split: Split, done: Repaired) -> None:
    parts = {finding.part for finding in findings}
    doubt = "The journal's end was lost, so nothing confirms that the last writes are here."
    end_is_unknown = is_end_unknown(files)
    end_is_lost = end_is_unknown and checksums.is_wal_truncated(files)
    if end_is_unknown and not end_is_lost:
        done.steps.append(doubt)
    backups.fetch_backups(files)
    if "index" in parts and _reindex(files.folder, split):
        done.steps.append("Rebuilt the indexes from the records.")
    elif parts & {"database", "index"}:
        rebuilt = _rebuild(files, split, end_is_lost=end_is_lost)
        done.steps.extend([*rebuilt.steps, f"Moved the damaged database and its journal to {rebuilt.kept}."])
        done.losses.extend(rebuilt.losses)
        return
    if end_is_lost:
        done.losses.append(doubt)


def _repair_copies(files: Files, findings: list[Finding], done: Repaired) -> None:
    if purge.replace_damaged_marker(files):
        done.losses.append("What an unfinished purge was to erase is no longer known. Purge it again.")
    with closing(SqliteStorage(files.folder)) as storage:
        has_gap = any(one.what == "journal" for one in failures.list_recent(files.folder))
        if has_gap or any(finding.part == "copy" for finding in findings):
            done.steps.extend(_renew_copies(storage, findings))
    if not backups.fetch_purges(files) and any(finding.path == files.purged for finding in findings):
        done.losses.append("The list of purged records is lost, so an older backup can bring them back.")


def _reindex(folder: str, split: Split) -> bool:
    """Rebuild the derived rows in place, in batches. Return whether that fixed the indexes."""
    try:
        with closing(SqliteStorage(folder)) as storage:
            with storage.write() as writer:
                writer.reset_derived(keep_vectors=True)
            more = True
            while more:
                with storage.write() as writer:
                    more = shared.derive_batch(writer, split)
            with storage.exclusive() as (connection, _):
                staging.drop_unused_vectors(connection)
            with storage.view() as (connection, _):
                return not check.check_indexes(connection, split, deep=True)
    except Damaged:
        return False


def _renew_copies(storage: SqliteStorage, findings: list[Finding]) -> list[str]:
    """A new snapshot comes first, so that the store never has fewer copies than it had."""
    snapshot, head = snapshots.take(storage)
    steps = [f"Took the snapshot {snapshot.path}."]
    for local in (storage.files, *([storage.replica.files] if storage.replica else ())):
        paths = [one.path for one in findings if one.path and one.path.startswith(f"{local.folder}/")]
        closed = [one.path for one in local.segments() if one[:2] < (head.at.timeline, head.segment)]
        paths += [path for path in closed if not journal.is_valid(path)]
        if present := sorted({path for path in paths if os.path.exists(path)}):
            steps.append(f"Moved the damaged copies to {swap.quarantine(local, present)}.")
    return steps


def _restore(folder: str, snapshot: str, split: Split) -> tuple[str, Rebuilt]:
    """The snapshot may be named as it is in backups/, or be a folder in quarantine/."""
    files = Files(folder)
    candidates = [snapshot, os.path.join(snapshot, "perdure.db"), os.path.join(files.backups, snapshot)]
    with translate_errors(folder):
        path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
        if path is None:
            raise NotFound(f"There is no snapshot {snapshot}. The store's own are in {files.backups}.")
        local = Files(os.path.dirname(path))
        if path == local.database and os.path.isdir(local.run):
            raise InvalidInput(
                f"{local.folder} is a store, not a snapshot. "
                "Run `perdure repair` on it, then `perdure backup`."
            )
        _require_valid(path)
        if not os.path.exists(files.database) and not files.has_history():
            files.refuse_foreign_files(files.purged, files.purging, files.exported)
            os.makedirs(folder, 0o700, exist_ok=True)
            os.chmod(folder, 0o700)
        _require_writable(files)
        with snapshots.maintenance_lock(files):
            backups.fetch_backups(files)
            backups.fetch_purges(files)
            rebuilt = _replace_with_snapshot(files, path, split)
        failures.clear(folder, "journal")
        _run_maintenance(folder)
    return path, rebuilt


def _require_writable(files: Files) -> None:
    if not os.access(files.folder, os.W_OK):
        raise read_only_error(files.folder)


def _run_maintenance(folder: str) -> None:
    """The repair or restore is complete, so a failure here is only recorded for `status`."""
    try:
        with closing(SqliteStorage(folder)) as storage:
            storage.maintain()
    except StorageFailed as error:
        failures.record(folder, "checkpoint", str(error))


def is_end_unknown(files: Files) -> bool:
    """Whether there were changes, and neither a head nor an entry is left to say which was the last."""
    folders = backups.list_folders(files)
    if any(Journal(local).head() or any(size_of(one.path) for one in local.segments()) for local in folders):
        return False
    return bool(size_of(files.wal) or files.snapshots())


class _Inventory:
    """The snapshots, journal entries and purges in the store and its replica, and their latest position."""

    def __init__(self, files: Files) -> None:
        folders = backups.list_folders(files)
        entries = [
            entry for local in folders for one in local.segments() for entry in journal.scan_entries(one.path)
        ]
        found = [one for local in folders for one in local.snapshots()]
        self.snapshots = sorted(found, key=lambda one: (-one.timeline, -one.change))
        self.purges: list[backups.Purge] = []
        for path in [files.purging, *(local.purged for local in folders)]:
            with suppress(Damaged):  # `check` reports it.
                self.purges += backups.read_purges(path)

        positions = [head.at for local in folders if (head := Journal(local).head())]
        newest = files.segments()[-1].path if files.segments() else ""
        self.has_known_end = bool(positions or (size_of(newest) and journal.is_valid(newest)))
        """Whether the journal can say which change was the last."""
        positions += [entry.at for entry in entries]
        self.database_opens = False
        with suppress(Damaged), translate_errors(files.folder):
            require_database(files)
            with closing(connect(files.database)) as connection:
                positions.append(schema.position(connection))
                self.database_opens = True
        for snapshot in self.snapshots:
            with suppress(Damaged), snapshots.open_snapshot(snapshot.path) as connection:
                positions.append(schema.position(connection))
        self.named = bool(positions)
        stores = [at.store for at in positions] + [one.store for one in reversed(self.purges)]
        store = stores[0] if stores else os.urandom(16).hex()
        named = [(one.timeline, one.change) for one in self.snapshots] if not positions else []
        known = [at[1:] for at in positions if at.store == store] + named
        self.at = Position(store, *max(known, default=(FIRST_TIMELINE, 0)))
        self.entries: dict[int, Entry] = {one.at.change: one for one in entries if one.at[:2] == self.at[:2]}

    def covers(self, after: int, last: int) -> bool:
        return all(number in self.entries for number in range(after + 1, last + 1))

    def following(self, change: int) -> Position:
        """The start of the next timeline. Both numbers only increase, so that purges stay in order."""
        timeline = max([self.at.timeline, *(one.timeline for one in self.snapshots)])
        for one in self.purges:
            timeline, change = max(timeline, one.timeline), max(change, one.change)
        return Position(self.at.store, timeline + 1, max(change, self.at.change))


@contextmanager
def _begin_replacement(files: Files) -> Iterator[tuple[_Inventory, Files, ExitStack]]:
    """The caller holds the maintenance lock."""
    with (
        WriteLock(files.run).acquire(limits.WRITE_WAIT_SECONDS),
        staging.staging_folder(files) as stage,
        ExitStack() as stack,
    ):
        yield _Inventory(files), stage, stack


def _rebuild(files: Files, split: Split, *, end_is_lost: bool) -> Rebuilt:
    """`end_is_lost`: the caller has seen that even the damaged file lacks the last changes."""
    with _begin_replacement(files) as (inventory, stage, stack):
        base, damaged = _find_newest_snapshot(inventory)
        built = stack.enter_context(closing(StagingDatabase(stage, base)))
        since = built.at.change
        steps = [f"Started from the snapshot {base}."] if base else []
        if not base and inventory.at.timeline > FIRST_TIMELINE and not inventory.at.change:
            built.losses.append("The snapshot that the store was restored from could not be read.")
        verified = stack.enter_context(checksums.verifier())
        opened: dict[str, SalvagedDatabase] = {}

        def open_salvaged(path: str) -> SalvagedDatabase:
            if path not in opened:
                opened[path] = stack.enter_context(closing(SalvagedDatabase(path, built, verified)))
            return opened[path]

        # A database that SQLite cannot read may yet be ahead of the journal.
        if not (
            inventory.covers(since, inventory.at.change)
            and inventory.database_opens
            and Journal(files).head()
        ):
            salvageable = [open_salvaged(path) for path in (*damaged, files.database) if os.path.isfile(path)]
            for salvaged in sorted(salvageable, key=lambda salvaged: salvaged.change):
                ours = not inventory.named or salvaged.belongs_to(inventory.at)
                newer = salvaged.change > built.at.change or (
                    salvaged.change == built.at.change and built.losses
                )
                if (
                    ours
                    and newer
                    and (built.losses or not inventory.covers(built.at.change, salvaged.change))
                ):
                    built.replay(inventory.entries, salvaged.change)
                    spare, built = built, stack.enter_context(closing(StagingDatabase(stage)))
                    salvaged.copy_into(built, spare)
                    steps.append(f"Salvaged {salvaged.path} page by page, as of change {salvaged.change:,}.")
        if replayed := built.replay(inventory.entries, inventory.at.change):
            steps.append(f"Replayed {replayed:,} of the store's changes from the journal.")
        own = opened.get(files.database)
        if end_is_lost or not (inventory.has_known_end or (own and own.has_known_end)):
            built.losses.append(
                f"The journal's end is lost too, so any changes after {built.at.change:,} could not be read."
            )
        purge.reapply(built, inventory.purges, inventory.at._replace(change=since))
        built.derive(split)
        unembedded = built.connection.execute("SELECT 1 FROM backlog LIMIT 1").get
        if (
            unembedded
            and size_of(files.database)
            and (kept := open_salvaged(files.database).copy_embeddings(built))
        ):
            steps.append(f"Kept {kept:,} of the model's vectors from the damaged file.")
        folder, records = built.install(files, inventory.following(built.at.change), "repair")
        if built.losses:
            with suppress(OSError), atomic_write(os.path.join(folder, "lost.txt")) as report:
                report.write("".join(f"{loss}\n" for loss in built.losses).encode())
        return Rebuilt(records, steps, built.losses, folder)


def _find_newest_snapshot(inventory: _Inventory) -> tuple[str | None, list[str]]:
    """The newest valid snapshot of the timeline, and the damaged ones that are newer."""
    damaged: list[str] = []
    for snapshot in inventory.snapshots:
        if snapshot.timeline == inventory.at.timeline:
            try:
                if snapshots.verify_file(snapshot.path)[:2] == inventory.at[:2]:
                    return snapshot.path, damaged
            except Damaged:
                damaged.append(snapshot.path)
    return None, damaged


def _replace_with_snapshot(files: Files, snapshot: str, split: Split) -> Rebuilt:
    # Raise if the list is damaged, or purged records would silently return.
    backups.read_purges(files.purged)
    with _begin_replacement(files) as (inventory, stage, stack):
        built = stack.enter_context(closing(StagingDatabase(stage, snapshot)))
        chosen = _read_privacy_state(files, inventory, stage)
        purge.reapply(built, inventory.purges, built.at)
        with built.write() as writer:
            for namespace, values in chosen.items():
                writer.set_state(namespace, values)
        built.derive(split)
        kept, records = built.install(files, inventory.following(built.at.change), "restore")
        return Rebuilt(records, [], [], kept)


def _read_privacy_state(files: Files, inventory: _Inventory, stage: Files) -> StateValues:
    """The current privacy settings, read from the journal if the database is damaged."""

    def read(connection: apsw.Connection) -> StateValues:
        return {
            namespace: SqliteReader(connection, {}).list_state(namespace) for namespace in PRIVACY_NAMESPACES
        }

    if inventory.database_opens:
        with (
            suppress(Damaged),
            translate_errors(files.folder),
            closing(connect(files.database)) as connection,
        ):
            if schema.position(connection) == inventory.at:
                return read(connection)
    with closing(StagingDatabase(stage, _find_newest_snapshot(inventory)[0])) as latest:
        latest.replay(inventory.entries, inventory.at.change)
        return read(latest.connection)


def _require_valid(snapshot: str) -> None:
    if cause := snapshots.find_corruption(snapshot, deep=True):
        raise Damaged(
            f"{snapshot} is not a valid snapshot ({cause}), so nothing was changed. Choose another backup."
        )
