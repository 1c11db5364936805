"""What the store knows of the file system: its roots, the files it has read, and what was forgotten."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from perdure._base.errors import NotFound
from perdure._base.filters import Filter
from perdure._base.paths import is_named_after, is_whole_file, is_within, qualify
from perdure._base.records import Record
from perdure._core.state import FILES, ROOTS
from perdure._core.writes import batches
from perdure._storage.protocol import Reader, RecordKey, Storage

if TYPE_CHECKING:
    from perdure._core.reports import Root


class RootState(NamedTuple):
    collection: str
    identity: str
    """The folder's device and inode when it last had files, to tell an emptied folder from a mount point."""
    skips_hidden: bool = False
    """Set if an agent added it from outside its project."""


IMPORTED = "imported"
"""The stamp of a file whose record came in an import. The file itself may be on another machine."""


class FileState(NamedTuple):
    collection: str
    stamp: str
    problem: str | None
    """Why it gave no records. It is not read again until it changes."""
    shadowed: bool = False
    """Whether another file's record stood in the way of one of its own."""

    @property
    def size(self) -> str:
        return self.stamp.partition(":")[0]


def read_roots(reader: Reader) -> dict[str, RootState]:
    return {path: RootState(*value) for path, value in reader.list_state(ROOTS, "/").items()}


def read_files(reader: Reader, under: str) -> dict[str, FileState]:
    marks = reader.list_state(FILES, under)
    return {path: FileState(*value) for path, value in marks.items() if is_within(path, under)}


def read_file(reader: Reader, path: str) -> FileState | None:
    value = reader.get_state(FILES, path)
    return FileState(*value) if value else None


def mirrors_a_file(reader: Reader, record: Record) -> bool:
    mark = is_whole_file(record) and read_file(reader, record.id)
    return bool(mark and mark.collection == record.collection and mark.stamp != IMPORTED)


def as_held_by(machine: str | None, record: Record) -> Record:
    """A record from another store, with the id that a scan of this machine's file would give it here."""
    path, plain = record.source or "", record.id if record.id[:1] == "/" else record.id.partition(":")[2]
    if not (os.path.isabs(path) and is_named_after(plain, path)):
        return record
    if record.origin != "file" and record.kind != "memory":  # A memory's origin changes when it is approved.
        return record
    return replace(record, id=qualify(machine, plain))


def find_deepest(roots: Iterable[str], path: str) -> str | None:
    return max((root for root in roots if is_within(path, root)), key=len, default=None)


def identity(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def list_roots(reader: Reader) -> "list[Root]":
    from perdure._core.reports import Root

    found = []
    for path, mark in read_roots(reader).items():
        files = sum(file.problem is None for file in read_files(reader, path).values())
        found.append(Root(path, mark.collection, files, _is_available(path, mark, files)))
    return found


def _is_available(path: str, mark: RootState, files: int) -> bool:
    try:
        if not os.path.isdir(path):
            return os.access(path, os.R_OK)
        with os.scandir(path) as entries:
            return any(entries) or not files or identity(path) == mark.identity
    except OSError:
        return False


def remove_root(storage: Storage, path: str) -> int:
    """Stop keeping a path up to date, and drop its files unless another root holds them too."""
    with storage.write() as writer:
        others = read_roots(writer)
        was_root = others.pop(path, None)
        files = [file for file in read_files(writer, path) if not find_deepest(others, file)]
        if not was_root and not files:
            outer = find_deepest(others, path)
            step = f"It is part of the root {outer}; list it in a .perdureignore there" if outer else None
            raise NotFound(f"{path} is not a root. {step or '`perdure roots` lists them'}.")
        writer.set_state(ROOTS, {path: None})
    return drop_files(storage, dict.fromkeys(files))


def drop_files(storage: Storage, files: dict[str, FileState | None], wait: float | None = None) -> int:
    """Remove files from the index, unless another scan has read one since it was given this mark."""
    dropped = 0
    for batch in batches(files, lambda _: 5000):
        with storage.write(wait) as writer:
            for path in batch:
                mark = read_file(writer, path)
                if mark and files[path] in (None, mark):
                    dropped += bool(writer.remove(records_of(writer, path), keep_version=False))
                    writer.set_state(FILES, {path: None})
    return dropped


def records_of(reader: Reader, path: str) -> list[RecordKey]:
    """The records that mirror a file. A conversation outlives its file, so it is not among them."""
    records = reader.records(Filter(kinds=("memory", "note", "code", "event", "person"), paths=(path,)))
    return [
        RecordKey(record.collection, record.id)
        for record in records
        if record.source == path and record.origin == "file"
    ]
