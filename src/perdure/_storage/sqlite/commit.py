"""Keeping the database and the journal in step: committing to both, and making up for a crash between."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import apsw

from perdure._base import failures
from perdure._base.errors import Damaged, StorageFailed
from perdure._base.platform import sync_file
from perdure._storage.damage import damaged
from perdure._storage.sqlite import journal, schema
from perdure._storage.sqlite.connections import PAGE_BYTES
from perdure._storage.sqlite.files import Files, size_of
from perdure._storage.sqlite.journal import Change, Head, Journal, Place, Position
from perdure._storage.sqlite.writer import SqliteWriter


class Committer:
    """`commit` and `settle` are for the holder of the turn."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._journal = Journal(files)

    def commit(self, connection: apsw.Connection, head: Head, change: Change) -> Head:
        """Journal the open transaction and commit it, or do neither."""
        try:
            following = self._journal.append(head, change)
        except BaseException:
            self._take_back(head)
            raise
        try:
            connection.execute("COMMIT")
        except BaseException as error:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            if isinstance(error, apsw.Error):
                hollow = getattr(error, "extendedresult", None) in (apsw.SQLITE_FULL, apsw.SQLITE_IOERR_WRITE)
                self._take_back(head, connection, hollow)
            raise  # After an interrupt, the next turn finds the entry and goes on from it.
        with suppress(OSError):  # The change is durable, and the next turn moves the head.
            self._journal.get_state(following)
        return following

    def _take_back(self, head: Head, connection: apsw.Connection | None = None, hollow: bool = False) -> None:
        try:
            if connection:
                _void_failed_commit(connection, hollow)
            if not self._journal.ends_at(head):
                self._journal.cut(head)
        except (apsw.Error, OSError) as error:
            raise StorageFailed(
                f"The disk that holds {self._files.folder} failed ({error}) while a failed write was being "
                "taken back, so that write may yet take effect, whole. Check the disk, then try again."
            ) from error

    def require_level(self, head: Head | None, at: Position) -> None:
        """Raise unless the database holds every change up to a head that was read before it."""
        if head and at[:2] != head.at[:2]:
            other = "another store" if at.store != head.at.store else "another point in the store's history"
            raise damaged(self._files.folder, f"perdure.db and the journal belong to {other}")
        if head and at.change < head.at.change:
            raise self._behind(at, head.at)

    def require_not_behind(self, far: Head | None, at: Position) -> None:
        """The second copy may lag. It is ahead only if the store's folder was put back from an old copy."""
        if far and far.at.store == at.store and far.at > at:
            self.require_level(far, at)

    def unmarked(
        self, head: Head | None, at: Position, again: Callable[[], Position] | None = None
    ) -> tuple[Head, list[Place]]:
        """The head, or one to stand in for it, and the entries past it.

        Without the turn, writers may add entries meanwhile, so the position has to be read `again`.
        """
        if head is None:
            if wal_is_broken(self._files):  # Without the head, nothing else would tell.
                raise damaged(self._files.folder, "perdure.db-wal is broken and the journal's head is lost")
            timeline, first, _ = max(self._files.segments(), default=(0, 0, ""))
            if timeline < at.timeline:
                timeline, first = at.timeline, 1
            head = Head(Position(at.store, timeline, first - 1), first, 0)
        self.require_level(head, at)
        found = list(journal.places(self._journal.path(head), head.offset))
        for place in found:
            self.require_level(head._replace(at=place.at._replace(change=0)), at)
        at = again() if again else at
        if found and found[-1].at.change > at.change + 1:
            raise self._behind(at, found[-1].at)
        return head, found

    def settle(self, connection: apsw.Connection) -> Head:
        """Finish or drop what a dead writer left half done, and return the head."""
        head, at = self._journal.head(), schema.position(connection)
        if head and head.at == at and self._journal.ends_at(head):
            return head
        start, found = self.unmarked(head, at)
        end = Head(found[-1].at, start.segment, found[-1].end) if found else start
        ends = [start.offset, *(place.end for place in found)]
        unbroken = size_of(self._journal.path(start)) >= start.offset and all(
            place.start == ends[count] and place.at.change == start.at.change + count + 1
            for count, place in enumerate(found)
        )
        if end.at.change > at.change:
            sync_file(found[-1].path)  # Its writer may have died before the sync.
            with connection:
                SqliteWriter.replay(connection, journal.read(found[-1]))
            at = end.at
        if not unbroken or end.at != at:
            cause = f"changes up to {at.change:,} are missing from it, so they had no second copy"
            failures.record(self._files.folder, "journal", f"{cause}. Run `perdure repair`.")
            return self._journal.start_segment(at)
        if head is None and not end.offset:
            self._journal.start_segment(at)
        self._journal.cut(end)
        self._journal.get_state(end)
        return end

    def _behind(self, at: Position, acknowledged: Position) -> Damaged:
        return damaged(
            self._files.folder,
            f"perdure.db stops at change {at.change:,}, but the journal goes on to {acknowledged.change:,}",
        )


def wal_is_broken(files: Files) -> bool:
    """Whether the WAL holds commits past a damaged frame, which SQLite passes over."""
    if not size_of(files.wal):
        return False
    from perdure._storage.salvage.pages import read_wal

    with open(files.wal, "rb") as wal:
        return bool(read_wal(wal, PAGE_BYTES).problems)


def _void_failed_commit(connection: apsw.Connection, hollow: bool) -> None:
    """If only its sync failed, a commit stands whole in the WAL, and the next recovery would revive it.

    Any other commit overwrites its first frame. A `hollow` one failed in a write, and never stood whole.
    """
    with suppress(apsw.Error) if hollow else nullcontext():
        connection.pragma("user_version", connection.pragma("user_version"))
