"""Mending a store by the least drastic step that works, and restoring one."""

import os
from contextlib import closing

from perdure._base import failures
from perdure._base.errors import Damaged, InvalidInput, NotFound, StorageFailed
from perdure._storage.protocol import Repaired, Split
from perdure._storage.sqlite import checksums, journal, swap
from perdure._storage.sqlite.connections import explained
from perdure._storage.sqlite.files import Files
from perdure._storage.sqlite.recovery import check, purge, rebuild, second_copy, snapshots, staging
from perdure._storage.sqlite.recovery.check import Finding
from perdure._storage.sqlite.recovery.rebuild import Rebuilt
from perdure._storage.sqlite.storage import SqliteStorage, read_only


def repair(folder: str, cut: Split) -> Repaired:
    files, done = Files(folder), Repaired([], [], [])
    with explained(folder):
        check.require_store(files)
        _require_writable(files)
        with snapshots.upkeep(files):
            if os.path.exists(files.swapping):
                done.steps.append("Finished an interrupted repair or restore.")
            staging.clear_staging(files)
            findings = check.examine(folder, cut, deep=True, holds_upkeep=True)
            done.found.extend(finding.text for finding in findings)
            _mend_database(files, findings, cut, done)
            _mend_copies(files, findings, done)
        for what in ("journal", "checkpoint", "snapshot"):
            failures.clear(folder, what)
        purging = os.path.exists(files.purging)
        _catch_up(folder)
        if purging and not os.path.exists(files.purging):
            done.steps.append("Finished the purge.")
    return done


def _mend_database(files: Files, findings: list[Finding], cut: Split, done: Repaired) -> None:
    parts = {finding.part for finding in findings}
    doubt = "The journal's end was lost, so nothing confirms that the last writes are here."
    end_is_unknown = rebuild.end_is_unknown(files)
    end_is_lost = end_is_unknown and checksums.wal_is_cut(files)
    if end_is_unknown and not end_is_lost:
        done.steps.append(doubt)
    second_copy.fetch_backups(files)
    if "index" in parts and _reindex(files.folder, cut):
        done.steps.append("Rebuilt the indexes from the records.")
    elif parts & {"database", "index"}:
        rebuilt = rebuild.rebuild(files, cut, end_is_lost=end_is_lost)
        done.steps.extend([*rebuilt.steps, f"Moved the damaged database and its journal to {rebuilt.kept}."])
        done.losses.extend(rebuilt.losses)
        return
    if end_is_lost:
        done.losses.append(doubt)


def _mend_copies(files: Files, findings: list[Finding], done: Repaired) -> None:
    if purge.replace_damaged_marker(files):
        done.losses.append("What an unfinished purge was to erase is no longer known. Purge it again.")
    with closing(SqliteStorage(files.folder)) as storage:
        has_gap = any(one.what == "journal" for one in failures.recent(files.folder))
        if has_gap or any(finding.part == "copy" for finding in findings):
            done.steps.extend(_renew_copies(storage, findings))
    if not second_copy.fetch_purges(files) and any(finding.path == files.purged for finding in findings):
        done.losses.append("The list of purged records is lost, so an older backup can bring them back.")


def _reindex(folder: str, cut: Split) -> bool:
    """Remake what is derived, in place and in batches. Return whether that was enough."""
    try:
        with closing(SqliteStorage(folder)) as storage:
            with storage.write() as writer:
                writer.reset_derived(keep_vectors=True)
            more = True
            while more:
                with storage.write() as writer:
                    more = staging.derive_some(writer, cut)
            with storage.exclusive() as (connection, _):
                staging.drop_unused_vectors(connection)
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


def restore(folder: str, snapshot: str, cut: Split) -> tuple[str, Rebuilt]:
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
            second_copy.fetch_backups(files)
            second_copy.fetch_purges(files)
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
