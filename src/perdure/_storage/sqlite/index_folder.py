"""The store's `index/` folder: which of its files belong to a database, and how one is replaced.

A file is written from a read transaction, under no lock but `index.lock`, so no write waits for it.
"""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import apsw

from perdure._base import failures
from perdure._storage.sqlite import maintenance, schema
from perdure._storage.sqlite.files import INDEX_FILE_DAMAGE, INDEX_JOB, Files, lock_file, remove
from perdure._storage.sqlite.index_file import BadIndexFile, IndexFile, IndexWriter
from perdure._storage.sqlite.journal import Journal

Fill = Callable[[IndexWriter], dict[str, Any]]
"""Writes a file's content, and returns the facts for its header."""

_PARTIAL = "partial"
_LAYOUT = 3  # Raise it when the meaning of any file's content changes.


class IndexFolder:
    """The folder as one transaction sees it."""

    def __init__(self, connection: apsw.Connection) -> None:
        self.files = Files(os.path.dirname(connection.filename))
        self._at = at = schema.position(connection)
        self.progress = maintenance.read_progress(connection)
        # Keys restart in another store, timeline or rebuilt table. A purge counts as a change of schema too.
        self._origin = [_LAYOUT, at.store, at.timeline, connection.execute("PRAGMA schema_version").get]

    def open(self, name: str) -> IndexFile | None:
        """None if the file is missing, damaged, renamed, another database's, or ahead of this transaction."""
        try:
            file = open_file(os.path.join(self.files.index, name))
        except BadIndexFile as error:
            self.discard(error)
            return None
        if (
            file
            and file.facts["origin"] == [*self._origin, name]
            and self.progress.has_reached(file.facts["progress"])
        ):
            return file
        return None

    def discard(self, error: BadIndexFile) -> None:
        failures.record(self.files.folder, INDEX_FILE_DAMAGE, f"{error} It is made again from the database.")
        with suppress(OSError):  # The store may be read-only.
            os.unlink(error.path)

    @contextmanager
    def lock(self) -> Iterator[bool]:
        """Yield whether this caller may write files. If not, another is at it."""
        with lock_file(self.files.run, "index") as lock:
            yield lock.acquire()

    def is_writable(self) -> bool:
        """Not if this transaction may still see what is erased: during a purge, or after a restore."""
        head = Journal(self.files).head()
        is_replaced = head and head.at[:2] != self._at[:2]
        return os.access(self.files.folder, os.W_OK) and not (
            is_replaced or os.path.exists(self.files.purging)
        )

    def publish(self, name: str, fill: Fill) -> IndexFile:
        """Replace a file whole. The caller holds the lock, and is still in its transaction."""
        partial, path = (os.path.join(self.files.index, one) for one in (_PARTIAL, name))
        with suppress(FileExistsError):
            os.mkdir(self.files.index, 0o700)
        remove(partial)
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if not self.is_writable():  # A purge that begins after this removes the file itself.
                remove(partial)
            file = self._write(descriptor, path, fill)
            if self.is_writable():
                with suppress(FileNotFoundError):  # A purge or a repair has emptied the folder.
                    os.replace(partial, path)
        finally:
            remove(partial)
        failures.clear(self.files.folder, INDEX_JOB)
        return file

    def write_private(self, fill: Fill) -> IndexFile:
        """A file with no name, for a process that cannot write to the store."""
        with tempfile.TemporaryFile() as file:
            return self._write(os.dup(file.fileno()), "", fill)

    def prune(self, is_kept: Callable[[str], bool]) -> None:
        """The caller holds the lock."""
        if self.is_writable():
            names = [name for name in self.files.index_names() if not is_kept(name)]
            remove(*(os.path.join(self.files.index, name) for name in names))

    def prune_unusable(self) -> None:
        """Their room may be needed for the files that replace them. The caller holds the lock."""
        self.prune(lambda name: name != _PARTIAL and self.open(name) is not None)

    def _write(self, descriptor: int, path: str, fill: Fill) -> IndexFile:
        try:
            writer = IndexWriter(descriptor)
            origin = [*self._origin, os.path.basename(path)]
            writer.finish({**fill(writer), "origin": origin, "progress": self.progress})
        except BaseException:
            os.close(descriptor)
            raise
        return IndexFile(descriptor, path)


def open_file(path: str) -> IndexFile | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # The file is not at fault.
            raise
        raise BadIndexFile(path, f"it cannot be opened ({error.strerror})") from error
    return IndexFile(descriptor, path)


def find_damage(files: Files) -> Iterator[BadIndexFile]:
    """Read every file whole. One that is only out of date is not damaged."""
    for name in sorted(set(files.index_names()) - {_PARTIAL}):
        try:
            if file := open_file(os.path.join(files.index, name)):
                file.verify()
        except BadIndexFile as error:
            yield error
