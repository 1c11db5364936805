"""Checks a store for damage. Nothing here takes the write lock or changes a file."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Literal, NamedTuple

import apsw

from perdure._base.errors import Busy, Damaged, NotFound, StorageFailed
from perdure._base.records import Record
from perdure._storage import damage, rows, shared
from perdure._storage.protocol import Split
from perdure._storage.sqlite import checksums, journal, schema, swap
from perdure._storage.sqlite.commit import Committer
from perdure._storage.sqlite.connections import connect, require_database, translate_errors
from perdure._storage.sqlite.files import FIRST_TIMELINE, Files, size_of
from perdure._storage.sqlite.filters import RECORD, WITH_COLLECTION, field_rows
from perdure._storage.sqlite.journal import Head, Journal, Position
from perdure._storage.sqlite.recovery import backups, snapshots
from perdure._storage.sqlite.replica import open_replica

_WAIT_SECONDS = 2.0
_FRESH = "record NOT IN stale"
_INDEX_CHECKS = {
    "passages without a record": "SELECT 1 FROM passages WHERE record NOT IN (SELECT key FROM records)",
    "passages missing from the full-text index": f"""SELECT key FROM passages WHERE {_FRESH}
        AND key NOT IN (SELECT id FROM words_docsize)""",
    "full-text rows without a passage": "SELECT id FROM words_docsize EXCEPT SELECT key FROM passages",
    "passages that neither have nor await a vector": f"""SELECT 1 FROM passages WHERE digest IS NOT NULL
        AND {_FRESH} AND key NOT IN backlog AND digest NOT IN (SELECT digest FROM embeddings)""",
    "vectors without a passage": """SELECT digest FROM embeddings WHERE NOT EXISTS (SELECT 1 FROM stale)
        EXCEPT SELECT digest FROM passages WHERE digest IS NOT NULL""",
    "pending passages that do not exist": "SELECT passage FROM backlog EXCEPT SELECT key FROM passages",
    "symbols without a record": "SELECT record FROM symbols EXCEPT SELECT key FROM records",
    "code without symbols": shared.CODE_WITHOUT_SYMBOLS,
    "filter rows without a record": "SELECT record FROM fields EXCEPT SELECT key FROM records",
    "pending records that do not exist": "SELECT record FROM stale EXCEPT SELECT key FROM records",
}


class Finding(NamedTuple):
    part: Literal["database", "index", "index file", "copy", "unfinished"]
    text: str
    path: str | None = None
    """The copy or index file that is damaged."""


def require_store(files: Files) -> None:
    replica = open_replica(files)
    known = files.database, files.swapping
    if not os.path.isdir(files.folder) or not (
        any(map(os.path.lexists, known)) or files.has_history() or (replica and replica.files.has_history())
    ):
        raise NotFound(f"There is no store in {files.folder}. Name its folder with --store.")


def find_problems(folder: str, split: Split, *, deep: bool, has_lock: bool = False) -> list[Finding]:
    files = Files(folder)
    with translate_errors(folder):
        require_store(files)
        for last in (False, False, True):
            before = _list_files(files)
            try:
                findings = _examine(files, split, deep)
            except StorageFailed:
                if last or before == _list_files(files):
                    raise
            else:
                if not findings or before == _list_files(files):
                    break  # Otherwise another process pruned or swapped files under it.
        if os.path.exists(files.purging) and (has_lock or _is_purge_abandoned(files)):
            findings.append(Finding("unfinished", "A purge is not finished."))
    return findings


def _list_files(files: Files) -> object:
    return [(local.segments(), local.snapshots()) for local in backups.list_folders(files)]


def _is_purge_abandoned(files: Files) -> bool:
    """A purge that is under way holds the maintenance lock."""
    try:
        with snapshots.maintenance_lock(files, wait=0):
            return os.path.exists(files.purging)
    except Busy:
        return False
    except OSError:  # The store is read-only.
        return True


def _examine(files: Files, split: Split, deep: bool) -> list[Finding]:
    findings: list[Finding] = []
    replica = open_replica(files)
    remote = replica.head() if replica else None
    head = Journal(files).head()
    at = head and head.at
    writable = os.access(files.folder, os.W_OK) and os.access(files.database, os.W_OK)
    with ExitStack() as stack:
        try:
            with translate_errors(files.folder), ExitStack() as opening:
                if os.access(files.folder, os.W_OK):
                    opening.enter_context(swap.open_lock(files, _WAIT_SECONDS))
                if os.path.exists(files.swapping):
                    return [Finding("unfinished", "A repair or a restore was interrupted.")]
                require_database(files)
                connection = connect(files.database, read_only=not writable, wait=_WAIT_SECONDS)
                stack.enter_context(closing(connection))
                opening.close()
                at = _verify_database(files, connection, head, remote, writable, deep)
                with connection:
                    findings += [Finding("index", text) for text in check_indexes(connection, split, deep)]
        except Damaged as error:
            findings.append(Finding("database", damage.describe_error(error)))
    findings += _check_index_files(files)
    findings += _check_copies(files, head, at, deep)
    if replica and remote:
        findings += _check_copies(
            replica.files,
            remote if remote == head else _last_complete_entry(replica.files, remote),
            None,
            deep,
        )
    return findings


def _check_index_files(files: Files) -> list[Finding]:
    if not files.index_names():
        return []
    from perdure._storage.sqlite.index_folder import find_damage

    return [Finding("index file", str(error), error.path) for error in find_damage(files)]


def _last_complete_entry(remote: Files, head: Head) -> Head:
    """A replica that is catching up may have stopped in the middle of an entry."""
    ends = (entry.end for entry in journal.scan_entries(Journal(remote).path(head)))
    return head._replace(offset=max((end for end in ends if end <= head.offset), default=0))


def _verify_database(
    files: Files,
    connection: apsw.Connection,
    head: Head | None,
    remote: Head | None,
    writable: bool,
    deep: bool,
) -> Position:
    committer = Committer(files)
    # Writers continue, so read the database after each part of the journal that it is compared with.
    at = schema.position(connection)
    committer.require_up_to_date(head, at)
    committer.require_not_behind(remote, at)
    committer.find_entries_past_head(head, at, lambda: schema.position(connection))
    if writable:
        checksums.verify_all(connection, files)
    with connection:
        at = schema.position(connection)
        snapshots.verify_database(connection, deep=deep)
    return at


def check_indexes(connection: apsw.Connection, split: Split, deep: bool) -> list[str]:
    """Where the passages, the full-text index and the embeddings do not match the records."""
    try:
        has_symbols = connection.pragma("user_version") > 1  # A check does not migrate a store of format 1.
        counts = {
            what: connection.execute(f"SELECT count(*) FROM ({sql})").get
            for what, sql in _INDEX_CHECKS.items()
            if has_symbols or "symbols" not in what
        }
        counts |= _count_mismatches(connection, split)
        connection.execute("SELECT 1 FROM words WHERE words MATCH 'a' LIMIT 1").fetchall()
        if deep and (verdict := connection.execute("PRAGMA quick_check(words)").get) != "ok":
            return [f"The full-text index is broken: {verdict}."]
    except (apsw.SQLError, apsw.CorruptError) as error:
        return [f"An index is broken: {error}."]
    return [f"The index has {what} ({count:,})." for what, count in counts.items() if count]


def _count_mismatches(connection: apsw.Connection, split: Split) -> dict[str, int]:
    """Split each candidate to confirm it, since a blank text has no passages and a line may repeat."""

    def suspects(keys: str) -> Iterator[Record]:
        sql = f"SELECT {RECORD} FROM records r {WITH_COLLECTION} WHERE r.key IN ({keys})"
        return map(rows.record_from, connection.execute(f"{sql} AND r.key NOT IN stale"))

    bare = suspects("SELECT record FROM texts EXCEPT SELECT record FROM passages")
    several = "SELECT record FROM passages GROUP BY record HAVING count(*) > 1"
    doubled = suspects(f"""SELECT record FROM passages WHERE record IN ({several})
        GROUP BY record, first_line, last_line, heading, text HAVING count(*) > 1""")
    unfiltered = suspects("""SELECT key FROM records WHERE metadata != '{}' OR tags != '[]'
        EXCEPT SELECT record FROM fields""")
    return {
        "records without passages": sum(bool(split(record)) for record in bare),
        "records with duplicate passages": sum(
            max(Counter(split(one)).values(), default=0) < 2 for one in doubled
        ),
        "records that filters miss": sum(any(field_rows(0, record)) for record in unfiltered),
    }


def _check_copies(files: Files, head: Head | None, at: Position | None, deep: bool) -> Iterator[Finding]:
    """Whether the snapshots and the journal are valid, and between them hold every change up to `at`."""
    if head is None and (os.path.exists(files.head) or (at and at.change)):
        yield Finding("copy", f"The journal's head, {files.head}, is missing or damaged.")
    base = None
    for snapshot in reversed(files.snapshots()):
        if deep or base is None:
            if cause := snapshots.find_corruption(snapshot.path, deep=deep):
                yield Finding("copy", f"The snapshot {snapshot.path} is damaged: {cause}.", snapshot.path)
            elif base is None:
                base = snapshot
    present: set[int] = set()
    for segment in files.segments():
        found = list(journal.scan_entries(segment.path))
        present.update(entry.at.change for entry in found if at and entry.at[:2] == at[:2])
        # After the head there may be a write in progress, or one left by a crash.
        if head and segment[:2] <= (head.at.timeline, head.segment):
            end = head.offset if segment.path == Journal(files).path(head) else size_of(segment.path)
            if not journal.is_contiguous(found, end):
                yield Finding("copy", f"The journal file {segment.path} is damaged.", segment.path)
    if at:
        covered = base.change if base and base.timeline == at.timeline else None
        if covered is None and at.timeline > FIRST_TIMELINE:
            yield Finding("copy", "The store has no valid snapshot, so the database is its only copy.")
        elif missing := sum(number not in present for number in range((covered or 0) + 1, at.change + 1)):
            yield Finding("copy", f"The journal lacks {missing:,} of the changes since the last snapshot.")
    try:
        backups.read_purges(files.purged)
    except Damaged:
        yield Finding("copy", f"The list of purged records, {files.purged}, is damaged.", files.purged)
