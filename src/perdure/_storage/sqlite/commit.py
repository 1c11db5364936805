"""The commit protocol: write to the journal and the database, and recover from a crash between the two."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import apsw

from perdure._base import failures
from perdure._base.errors import Damaged, StorageFailed
from perdure._base.platform import sync_file
from perdure._storage.damage import damage_error
from perdure._storage.sqlite import journal, schema
from perdure._storage.sqlite.connections import PAGE_BYTES
from perdure._storage.sqlite.files import Files, size_of
from perdure._storage.sqlite.journal import Change, Entry, Head, Journal, Position
from perdure._storage.sqlite.writer import SqliteWriter


class Committer:
    """Callers of `commit` and `recover` must hold the write lock."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._journal = Journal(files)

    def commit(self, connection: apsw.Connection, head: Head, change: Change) -> Head:
        """Journal the open transaction and commit it, or do neither."""
        try:
            following = self._journal.append(head, change)
        except BaseException:
            self._roll_back(head)
            raise
        try:
            connection.execute("COMMIT")
        except BaseException as error:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            if isinstance(error, apsw.Error):
                is_incomplete = getattr(error, "extendedresult", None) in (
                    apsw.SQLITE_FULL,
                    apsw.SQLITE_IOERR_WRITE,
                )
                self._roll_back(head, connection, is_incomplete)
            raise  # After an interrupt, the next writer finds the entry and replays it.
        with suppress(OSError):  # The change is durable, and the next writer moves the head.
            self._journal.set_head(following)
        return following

    def _roll_back(
        self, head: Head, connection: apsw.Connection | None = None, is_incomplete: bool = False
    ) -> None:
        try:
            if connection:
                _overwrite_failed_commit(connection, is_incomplete)
            if not self._journal.ends_at(head):
                self._journal.truncate(head)
        except (apsw.Error, OSError) as error:
            raise StorageFailed(
                f"The disk that holds {self._files.folder} failed ({error}) while a failed write was being "
                "rolled back, so that write may yet take effect in full. Check the disk, then try again."
            ) from error

    def require_up_to_date(self, head: Head | None, at: Position) -> None:
        """Raise unless the database holds every change up to a head that was read before it."""
        if head and at[:2] != head.at[:2]:
            other = "another store" if at.store != head.at.store else "another point in the store's history"
            raise damage_error(self._files.folder, f"perdure.db and the journal belong to {other}")
        if head and at.change < head.at.change:
            raise self._behind(at, head.at)

    def require_not_behind(self, remote: Head | None, at: Position) -> None:
        """The replica may lag. It is ahead only if the store's folder was replaced with an old copy."""
        if remote and remote.at.store == at.store and remote.at > at:
            self.require_up_to_date(remote, at)

    def find_entries_past_head(
        self, head: Head | None, at: Position, again: Callable[[], Position] | None = None
    ) -> tuple[Head, list[Entry]]:
        """Return the head, or a substitute if it is lost, and the entries after it.

        Without the write lock, writers may add entries meanwhile, so `again` rereads the position.
        """
        if head is None:
            if is_wal_corrupt(self._files):  # Without the head, nothing else would reveal the loss.
                raise damage_error(
                    self._files.folder, "perdure.db-wal is broken and the journal's head is lost"
                )
            timeline, first, _ = max(self._files.segments(), default=(0, 0, ""))
            if timeline < at.timeline:
                timeline, first = at.timeline, 1
            head = Head(Position(at.store, timeline, first - 1), first, 0)
        self.require_up_to_date(head, at)
        found = list(journal.scan_entries(self._journal.path(head), head.offset))
        for entry in found:
            self.require_up_to_date(head._replace(at=entry.at._replace(change=0)), at)
        at = again() if again else at
        if found and found[-1].at.change > at.change + 1:
            raise self._behind(at, found[-1].at)
        return head, found

    def recover(self, connection: apsw.Connection) -> Head:
        """Complete or discard the unfinished write of a crashed process, and return the head."""
        head, at = self._journal.head(), schema.position(connection)
        if head and head.at == at and self._journal.ends_at(head):
            return head
        start, found = self.find_entries_past_head(head, at)
        end = Head(found[-1].at, start.segment, found[-1].end) if found else start
        ends = [start.offset, *(entry.end for entry in found)]
        unbroken = size_of(self._journal.path(start)) >= start.offset and all(
            entry.start == ends[count] and entry.at.change == start.at.change + count + 1
            for count, entry in enumerate(found)
        )
        if end.at.change > at.change:
            sync_file(found[-1].path)  # Its writer may have died before the sync.
            with connection:
                SqliteWriter.replay(connection, journal.read(found[-1]))
            at = end.at
        if not unbroken or end.at != at:
            cause = f"changes up to {at.change:,} are missing from it, so only the database had them"
            failures.record(self._files.folder, "journal", f"{cause}. Run `perdure repair`.")
            return self._journal.start_segment(at)
        if head is None and not end.offset:
            self._journal.start_segment(at)
        self._journal.truncate(end)
        self._journal.set_head(end)
        return end

    def _behind(self, at: Position, acknowledged: Position) -> Damaged:
        return damage_error(
            self._files.folder,
            f"perdure.db stops at change {at.change:,}, but the journal goes on to {acknowledged.change:,}",
        )


def is_wal_corrupt(files: Files) -> bool:
    """Whether the WAL holds commits past a damaged frame, which SQLite passes over."""
    if not size_of(files.wal):
        return False
    from perdure._storage.salvage.pages import read_wal

    with open(files.wal, "rb") as wal:
        return bool(read_wal(wal, PAGE_BYTES).problems)


def _overwrite_failed_commit(connection: apsw.Connection, is_incomplete: bool) -> None:
    """If only its sync failed, a commit is complete in the WAL, and the next recovery would apply it.

    An empty commit overwrites its first frame. That is optional if the failed commit `is_incomplete`.
    """
    with suppress(apsw.Error) if is_incomplete else nullcontext():
        connection.pragma("user_version", connection.pragma("user_version"))
