"""Verification of the pages and WAL frames that SQLite's checksum shim does not cover.

The shim covers the main file alone. SQLite checks the WAL only when the first process opens it, and a
checkpoint gives a page that was damaged since then a fresh checksum. So the WAL is verified before every
checkpoint and snapshot, and before any use once something other than perdure has written to it.
"""

import os
import struct
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import apsw

from perdure._base.errors import InvalidInput, NotAllowed, NotFound
from perdure._base.platform import is_running
from perdure._storage.damage import damage_error
from perdure._storage.sqlite import schema
from perdure._storage.sqlite.connections import PAGE_BYTES, connect_immutable
from perdure._storage.sqlite.files import Files, read_note, size_of, write_note

_WAL_HEADER_BYTES = 32
_FRAME_BYTES = 24 + PAGE_BYTES
# Frames are verified in batches, because each call releases the GIL, which a busy server is slow to return.
_FRAMES_AT_ONCE = 128
_PADDING = bytes(PAGE_BYTES - 24)
EMPTY_PAGE = bytes(PAGE_BYTES)
"""It passes its checksum, and may be a free page or a wiped one."""


@contextmanager
def verifier() -> Iterator[Callable[..., bool]]:
    """A fast function that returns whether all the given pages match their checksums."""
    with closing(apsw.Connection(":memory:")) as calculator:

        def verified(*some: bytes) -> bool:
            return bool(
                calculator.execute(f"SELECT {' AND '.join(['verify_checksum(?)'] * len(some))}", some).get
            )

        yield verified


def read_pages(path: str) -> Generator[bytes, None, None]:
    """A database's pages, unverified. A plain open and close would drop this process's locks on it."""
    flags = [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READONLY, 0]
    file = apsw.VFSFile("unix", path, flags)
    try:
        for offset in range(0, file.xFileSize(), PAGE_BYTES):
            yield file.xRead(PAGE_BYTES, offset)
    finally:
        file.xClose()


def pages_in_wal(path: str) -> set[int]:
    """The numbers of the pages in the WAL.

    Frames with another salt predate its last restart, and are ignored.
    """
    with suppress(FileNotFoundError), open(path, "rb") as wal:
        salt = wal.read(_WAL_HEADER_BYTES)[16:24]
        starts = range(_WAL_HEADER_BYTES, os.fstat(wal.fileno()).st_size, _FRAME_BYTES)
        headers = (os.pread(wal.fileno(), 16, start) for start in starts)
        return {int.from_bytes(header[:4]) for header in headers if header[8:] == salt}
    return set()


def is_wal_truncated(files: Files) -> bool:
    """Whether the WAL ends in the middle of a frame."""
    size = size_of(files.wal)
    return bool(size and (size - _WAL_HEADER_BYTES) % _FRAME_BYTES)


def verify_wal(connection: apsw.Connection, files: Files) -> None:
    """Raise unless every frame that is not yet checkpointed is valid. Others may be writing meanwhile."""
    salt = _read_salt(files)
    count, copied = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_NOOP)
    if copied >= count or _are_frames_valid(files.wal, copied, count):
        return
    if _count_frames(connection) >= count and _read_salt(files) == salt:  # Otherwise it was restarted.
        raise damage_error(files.folder, "a frame of perdure.db-wal does not match its checksum")


class Checkpoint(NamedTuple):
    """The record of the latest checkpoint.

    It is written before the checkpoint starts and again when it ends.
    """

    timeline: int
    change: int
    """The change that the main file has reached."""
    salt: int
    frames: int
    done: bool

    @classmethod
    def read(cls, files: Files, timeline: int) -> "Checkpoint":
        with suppress(ValueError, TypeError):
            noted = cls._make(map(int, read_note(files.checkpoint).split()))
            if noted.timeline == timeline:
                return noted
        return cls(timeline, 0, 0, 0, True)

    def write(self, files: Files) -> None:
        with suppress(OSError):
            write_note(files.checkpoint, b"%d %d %d %d %d" % self)


@contextmanager
def track_checkpoint(connection: apsw.Connection, files: Files) -> Iterator[None]:
    verify_wal(connection, files)
    _, timeline, change = schema.position(connection)
    begun = Checkpoint.read(files, timeline)._replace(
        salt=_read_salt(files), frames=_count_frames(connection), done=False
    )
    begun.write(files)
    try:
        yield
    except apsw.BusyError:
        count, copied = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_NOOP)
        if copied == count >= 0:  # A reader only blocked the WAL's restart, which the next write does.
            begun._replace(change=change, done=True).write(files)
        raise
    begun._replace(change=change, done=True).write(files)


def verify_all(connection: apsw.Connection, files: Files) -> None:
    """Verify the WAL, and that it belongs to the main file. Page checksums cannot detect a mismatch."""
    verify_wal(connection, files)
    at = schema.position(connection)
    noted = Checkpoint.read(files, at.timeline)
    salt, frames = _read_salt(files), _count_frames(connection)
    same_wal = frames and salt == noted.salt == _read_salt(files)
    if same_wal and frames < noted.frames:
        raise damage_error(files.folder, "perdure.db-wal is truncated")
    if not same_wal and not noted.done and find_tree_error(connection):
        raise damage_error(files.folder, "perdure.db-wal was lost in the middle of a checkpoint")
    # An error here means that a checkpoint is under way or was interrupted, and the WAL has the pages.
    with suppress(apsw.Error), closing(connect_immutable(files.database)) as alone:
        base = schema.position(alone)
        if base[:2] != at[:2] or base.change < noted.change or (frames and is_snapshot(files.database)):
            raise damage_error(files.folder, "another file, or an older copy, has replaced perdure.db")


def find_tree_error(connection: apsw.Connection) -> str | None:
    """The first thing that SQLite finds wrong with a table or an index.

    Errors in the full-text index are ignored. It can be rebuilt, and a connection that was open while another
    merged it reports false errors from its stale cache.
    """
    for (finding,) in connection.execute("PRAGMA integrity_check(10)").fetchall():
        if finding != "ok" and "fts5" not in str(finding).lower():
            return " ".join(str(finding).split())[:200]
    return None


def is_snapshot(path: str) -> bool:
    """A store's live database is in WAL mode, and a snapshot never is."""
    with closing(read_pages(path)) as content:
        header = next(content, b"")
    return header[68:72] == b"PRDU" and header[18:20] == b"\1\1"


def _read_salt(files: Files) -> int:
    """It changes whenever the WAL is restarted."""
    return int.from_bytes(read_note(files.wal)[16:24])


def _count_frames(connection: apsw.Connection) -> int:
    return max(0, connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_NOOP)[0])


def _are_frames_valid(path: str, first: int, count: int) -> bool:
    """Verify frames with the page checksum function. Two seed words chain each frame to the one before it."""
    with suppress(FileNotFoundError, struct.error), open(path, "rb") as wal, verifier() as verified:
        header = wal.read(_WAL_HEADER_BYTES)
        start = _WAL_HEADER_BYTES + first * _FRAME_BYTES
        before = os.pread(wal.fileno(), 8, start - PAGE_BYTES - 8) if first else header[24:]
        one, two = struct.unpack(">2I", before)
        wal.seek(start)
        for done in range(first, count, _FRAMES_AT_ONCE):
            size = min(_FRAMES_AT_ONCE, count - done) * _FRAME_BYTES
            frames, as_pages = wal.read(size), []
            for offset in range(0, size, _FRAME_BYTES):
                frame = frames[offset : offset + _FRAME_BYTES]
                if frame[8:16] != header[16:24]:
                    return False
                seed = struct.pack("<2I", one, (two - one) & 0xFFFFFFFF)
                one, two = struct.unpack_from(">2I", frame, 16)
                as_pages.append(
                    b"".join((_PADDING, seed, frame[:8], frame[24:], struct.pack("<2I", one, two)))
                )
            if not verified(*as_pages):
                return False
        return True
    return False


class WalWatch:
    """Detects outside writes to the WAL or database, from the file times saved by the last writer."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._note = os.path.join(files.run, "wal")
        self._verified = b""
        self._verifying = threading.Lock()  # One thread does it for all.

    def verify_if_changed(self, connection: apsw.Connection) -> None:
        if self._stamp() != self._verified:
            with self._verifying:
                noted, stamp = self._read_note(), self._stamp()
                if noted != self._read_note() or (noted.isdigit() and is_running(int(noted))):
                    return  # That writer verified the WAL before it began.
                self._verify(connection, noted, stamp)

    def _verify(self, connection: apsw.Connection, noted: bytes, stamp: bytes) -> None:
        if stamp not in (noted, self._verified):
            verify_all(connection, self._files)
        self._verified = stamp

    @contextmanager
    def track_write(self, connection: apsw.Connection) -> Iterator[None]:
        """Verify the WAL before a write, and save its file times afterwards.

        The caller holds the write lock.
        """
        with self._verifying:
            before = self._stamp()
            self._verify(connection, self._read_note(), before)
        write_note(self._note, b"%d" % os.getpid())
        stamp = b""
        try:
            yield
            stamp = self._stamp()
        except (InvalidInput, NotFound, NotAllowed):
            stamp = before  # Rejected input is no reason to verify. A real write changes the stamp.
            raise
        finally:
            self._verified = stamp
            with suppress(OSError):  # Without the note, the next process verifies the WAL.
                write_note(self._note, stamp)

    def _read_note(self) -> bytes:
        return read_note(self._note).strip()

    def _stamp(self) -> bytes:
        try:
            wal, database = os.stat(self._files.wal), os.stat(self._files.database)
        except FileNotFoundError:
            return b"none"
        # Not the WAL's ctime, which moves whenever root connects, as SQLite then sets the owner.
        return b"%d %d %d %d" % (wal.st_ino, wal.st_size, wal.st_mtime_ns, database.st_ctime_ns)
