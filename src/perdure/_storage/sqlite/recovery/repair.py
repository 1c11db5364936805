"""Mending a store by the least drastic step that works, and restoring one."""

import os
from contextlib import closing
from typing import NamedTuple

from perdure._base import failures
from perdure._base.errors import Damaged, InvalidInput, NotFound, StorageFailed
from perdure._storage.protocol import Cut
from perdure._storage.sqlite import checksums, journal, swap
from perdure._storage.sqlite.connections import explained
from perdure._storage.sqlite.files import Files
from perdure._storage.sqlite.recovery import check, draft, purge, rebuild, snapshots
from perdure._storage.sqlite.recovery.check import Finding
from perdure._storage.sqlite.recovery.rebuild import Rebuilt
from perdure._storage.sqlite.storage import SqliteStorage, read_only


class Repaired(NamedTuple):
    found: list[str]
    steps: list[str]
    losses: list[str]


def repair(folder: str, cut: Cut) -> Repaired:
    files = Files(folder)
    with explained(folder):
        check.require_store(files)
        _require_writable(files)
        with snapshots.upkeep(files):
            steps = ["Finished an interrupted repair or restore."] if os.path.exists(files.swapping) else []
            draft.clear_staging(files)
            findings = check.examine(folder, cut, deep=True, holds_upkeep=True)
            parts = {finding.part for finding in findings}
            losses: list[str] = []
            if rebuild.end_is_unknown(files):
                doubt = "The journal's end was lost, so nothing confirms that the last writes are here."
                (losses if checksums.wal_is_cut(files) else steps).append(doubt)
            far = rebuild.second_copy(files)
            if far and purge.has_reached(files, far):
                snapshots.fetch_manual(files, far)
            if "index" in parts and _reindex(folder, cut):
                steps.append("Rebuilt the indexes from the records.")
            elif parts & {"database", "index"}:
                rebuilt = rebuild.rebuild(files, cut)
                steps += [*rebuilt.steps, f"Moved the damaged database and its journal to {rebuilt.kept}."]
                losses = rebuilt.losses
            with closing(SqliteStorage(folder)) as storage:
                if "copy" in parts or any(one.what == "journal" for one in failures.recent(folder)):
                    steps += _renew_copies(storage, findings)
            fetched = far and purge.fetch_list(files, far)
            if not fetched and any(finding.path == files.purged for finding in findings):
                losses.append("The list of purged records is lost, so an older backup can bring them back.")
        for what in ("journal", "checkpoint", "snapshot"):
            failures.clear(folder, what)
        purging = os.path.exists(files.purging)
        _catch_up(folder)
        steps += ["Finished the purge."] if purging and not os.path.exists(files.purging) else []
    return Repaired([finding.text for finding in findings], steps, losses)


def _reindex(folder: str, cut: Cut) -> bool:
    """Remake what is derived, in place and in batches. Return whether that was enough."""
    try:
        with closing(SqliteStorage(folder)) as storage:
            with storage.write() as writer:
                writer.reset_derived(keep_vectors=True)
            more = True
            while more:
                with storage.write() as writer:
                    more = draft.derive_some(writer, cut)
            with storage.exclusive() as (connection, _):
                draft.drop_unused_vectors(connection)
            with storage.view() as (connection, _):
                return not check.disagreements(connection, cut, deep=True)
    except Damaged:
        return False


def _renew_copies(storage: SqliteStorage, findings: list[Finding]) -> list[str]:
    """A new snapshot comes first, so that the store never has fewer copies than it had."""
    snapshot, head = snapshots.take(storage)
    steps = [f"Took the snapshot {snapshot.path}."]
    for home in (storage.files, *([storage.mirror.files] if storage.mirror else ())):
        paths = [one.path for one in findings if one.path and one.path.startswith(f"{home.folder}/")]
        closed = [one.path for one in home.segments() if one[:2] < (head.at.timeline, head.segment)]
        paths += [path for path in closed if not journal.is_sound(path)]
        if present := sorted({path for path in paths if os.path.exists(path)}):
            steps.append(f"Moved the damaged copies to {swap.quarantine(home, present)}.")
    return steps


def restore(folder: str, snapshot: str, cut: Cut) -> tuple[str, Rebuilt]:
    """The snapshot may be named as it is in backups/, or be a folder in quarantine/."""
    files = Files(folder)
    candidates = [snapshot, os.path.join(snapshot, "perdure.db"), os.path.join(files.backups, snapshot)]
    with explained(folder):
        path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
        if path is None:
            raise NotFound(f"There is no snapshot {snapshot}. The store's own are in {files.backups}.")
        home = Files(os.path.dirname(path))
        if path == home.database and os.path.isdir(home.run):
            raise InvalidInput(
                f"{home.folder} is a store, not a snapshot. "
                "Run `perdure repair` on it, then `perdure backup`."
            )
        rebuild.require_sound(path)
        if not os.path.exists(files.database) and not files.has_history():
            files.refuse_strangers(files.purged, files.purging, files.exported)
            os.makedirs(folder, 0o700, exist_ok=True)
            os.chmod(folder, 0o700)
        _require_writable(files)
        with snapshots.upkeep(files):
            if far := rebuild.second_copy(files):
                if purge.has_reached(files, far):
                    snapshots.fetch_manual(files, far)
                purge.fetch_list(files, far)
            rebuilt = rebuild.restore(files, path, cut)
        failures.clear(folder, "journal")
        _catch_up(folder)
    return path, rebuilt


def _require_writable(files: Files) -> None:
    if not os.access(files.folder, os.W_OK):
        raise read_only(files.folder)


def _catch_up(folder: str) -> None:
    """The work itself is done, so a failure here is for `status` to show."""
    try:
        with closing(SqliteStorage(folder)) as storage:
            storage.maintain()
    except StorageFailed as error:
        failures.record(folder, "checkpoint", str(error))
