"""Verifying pages and WAL frames by hand, where SQLite's checksum shim does not.

The shim covers the main file alone. SQLite checks the WAL only when the first process opens it, and a
checkpoint gives a page that was damaged since then a fresh checksum. So the WAL is verified before every
checkpoint, and before any use once something other than perdure has written to it.
"""

import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress

import apsw

from perdure._base.system import is_running
from perdure._storage.sqlite import schema
from perdure._storage.sqlite.connections import PAGE_BYTES, connect_fixed, damaged
from perdure._storage.sqlite.files import Files, read_note, size_of, write_note

_WAL_HEADER_BYTES = 32
_FRAME_BYTES = 24 + PAGE_BYTES
_PADDING = bytes(PAGE_BYTES - 24)
EMPTY_PAGE = bytes(PAGE_BYTES)
"""It passes its checksum, and may be a free page or a wiped one."""


@contextmanager
def verifier() -> Iterator[Callable[[bytes], bool]]:
    """A test of whether a page ends in its own checksum, at the speed of C."""
    with closing(apsw.Connection(":memory:")) as calculator:
        yield lambda page: bool(calculator.execute("SELECT verify_checksum(?)", (page,)).get)


def pages(path: str) -> Generator[bytes, None, None]:
    """A database's pages, unverified. A plain open and close would drop this process's locks on it."""
    flags = [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READONLY, 0]
    file = apsw.VFSFile("unix", path, flags)
    try:
        for offset in range(0, file.xFileSize(), PAGE_BYTES):
            yield file.xRead(PAGE_BYTES, offset)
    finally:
        file.xClose()


def pages_in_wal(path: str) -> set[int]:
    with suppress(FileNotFoundError), open(path, "rb") as wal:
        starts = range(_WAL_HEADER_BYTES, os.fstat(wal.fileno()).st_size, _FRAME_BYTES)
        return {int.from_bytes(os.pread(wal.fileno(), 4, start)) for start in starts}
    return set()


def verify_wal(connection: apsw.Connection, files: Files) -> None:
    """Raise unless every frame that is not yet checkpointed is sound. Others may be writing meanwhile."""
    salt = read_note(files.wal)[16:24]
    count, copied = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_NOOP)
    if copied >= count or _are_sound(files.wal, copied, count):
        return
    count_now, _ = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_NOOP)
    if count_now >= count and read_note(files.wal)[16:24] == salt:  # Else it was started over.
        raise damaged(files.folder, "a frame of perdure.db-wal does not match its checksum")


def note_checkpoint(connection: apsw.Connection, files: Files) -> None:
    with suppress(OSError):
        write_note(os.path.join(files.run, "checkpoint"), b"%d %d" % schema.position(connection)[1:])


def verify_all(connection: apsw.Connection, files: Files) -> None:
    """Verify the WAL, and that it lies on its own file. On an older copy, every page would look sound."""
    verify_wal(connection, files)
    if not size_of(files.wal):
        return
    noted = read_note(os.path.join(files.run, "checkpoint")).split()
    at = schema.position(connection)
    try:
        with closing(connect_fixed(files.database)) as alone, closing(pages(files.database)) as content:
            base, is_snapshot = schema.position(alone), next(content)[18:20] == b"\1\1"
    except apsw.Error:
        return  # A checkpoint is under way or was cut short, and the WAL has the pages.
    is_old = (
        len(noted) == 2
        and noted[0] == b"%d" % at.timeline
        and noted[1].isdigit()
        and base.change < int(noted[1])
    )
    if is_snapshot or is_old or base[:2] != at[:2]:
        raise damaged(files.folder, "perdure.db is not the file that perdure.db-wal belongs to")


def _are_sound(path: str, first: int, count: int) -> bool:
    """A frame's checksum is a page's, but starts from the frame before. Two words in front make up for it."""
    with suppress(FileNotFoundError, struct.error), open(path, "rb") as wal, verifier() as verified:
        header = wal.read(_WAL_HEADER_BYTES)
        start = _WAL_HEADER_BYTES + first * _FRAME_BYTES
        before = os.pread(wal.fileno(), 8, start - PAGE_BYTES - 8) if first else header[24:]
        one, two = struct.unpack(">2I", before)
        wal.seek(start)
        for _ in range(first, count):
            frame = wal.read(_FRAME_BYTES)
            seed = struct.pack("<2I", one, (two - one) & 0xFFFFFFFF)
            one, two = struct.unpack_from(">2I", frame, 16)
            page = b"".join((_PADDING, seed, frame[:8], frame[24:], struct.pack("<2I", one, two)))
            if frame[8:16] != header[16:24] or not verified(page):
                return False
        return True
    return False


class WalWatch:
    """Notices a stranger's write to the WAL, or under it, by the times that the last writer noted."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._note = os.path.join(files.run, "wal")
        self._verified = b""

    def look(self, connection: apsw.Connection) -> None:
        stamp = self._stamp()
        if stamp != self._verified:
            noted = read_note(self._note).strip()
            if noted.isdigit() and is_running(int(noted)):
                return  # That writer looked before it began.
            if noted != stamp:
                verify_all(connection, self._files)
            self._verified = stamp

    @contextmanager
    def writing(self, connection: apsw.Connection) -> Iterator[None]:
        """For the holder of the turn."""
        if (stamp := self._stamp()) not in (self._verified, read_note(self._note).strip()):
            verify_all(connection, self._files)
            self._verified = stamp
        write_note(self._note, b"%d" % os.getpid())
        stamp = b""
        try:
            yield
            stamp = self._stamp()
        finally:
            self._verified = stamp
            with suppress(OSError):  # Without the note, the next process verifies the WAL.
                write_note(self._note, stamp)

    def _stamp(self) -> bytes:
        try:
            wal, database = os.stat(self._files.wal), os.stat(self._files.database)
        except FileNotFoundError:
            return b"none"
        return b"%d %d %d %d" % (wal.st_ino, wal.st_size, wal.st_ctime_ns, database.st_ctime_ns)
