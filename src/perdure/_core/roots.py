"""The roots that `index` keeps up to date, and the state of each file that it has read."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from perdure._base.errors import NotFound
from perdure._base.filters import Filter
from perdure._base.paths import is_id_in_file, is_whole_file, is_within, qualify
from perdure._base.records import Record
from perdure._core.state import FILES, ROOTS, FileState, RootState
from perdure._core.writes import split_into_batches
from perdure._storage.protocol import Reader, RecordKey, Storage

if TYPE_CHECKING:
    from perdure._core.reports import Root


IMPORTED = "imported"
"""The stamp of a file whose record came in an import. The file itself may be on another machine."""


def read_roots(reader: Reader) -> dict[str, RootState]:
    return ROOTS.list(reader, "/")


def read_files(reader: Reader, under: str) -> dict[str, FileState]:
    return {path: file for path, file in FILES.list(reader, under).items() if is_within(path, under)}


def read_file(reader: Reader, path: str) -> FileState | None:
    return FILES.get(reader, path)


def is_indexed_file(reader: Reader, record: Record) -> bool:
    """Whether the record is the content of a file that scans keep up to date."""
    known = is_whole_file(record) and read_file(reader, record.id)
    return bool(known and known.collection == record.collection and known.stamp != IMPORTED)


def qualify_file_id(machine: str | None, record: Record) -> Record:
    """Give a record from another store the id that a scan of this machine's file would give it."""
    path, plain = record.source or "", record.id if record.id[:1] == "/" else record.id.partition(":")[2]
    if not (os.path.isabs(path) and is_id_in_file(plain, path)):
        return record
    if record.origin != "file" and record.kind != "memory":  # A memory's origin changes when it is approved.
        return record
    return replace(record, id=qualify(machine, plain))


def find_deepest(roots: Iterable[str], path: str) -> str | None:
    return max((root for root in roots if is_within(path, root)), key=len, default=None)


def read_device_and_inode(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def list_roots(reader: Reader) -> "list[Root]":
    from perdure._core.reports import Root

    found = []
    for path, known in read_roots(reader).items():
        files = sum(file.problem is None for file in read_files(reader, path).values())
        found.append(Root(path, known.collection, files, _is_available(path, known, files)))
    return found


def _is_available(path: str, known: RootState, files: int) -> bool:
    try:
        if not os.path.isdir(path):
            return os.access(path, os.R_OK)
        with os.scandir(path) as entries:
            return any(entries) or not files or read_device_and_inode(path) == known.identity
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
        ROOTS.set(writer, {path: None})
    return drop_files(storage, dict.fromkeys(files))


def drop_files(storage: Storage, files: dict[str, FileState | None], wait: float | None = None) -> int:
    """Remove files from the index. Skip one whose state differs from the given one: it was scanned again."""
    dropped = 0
    for batch in split_into_batches(files, lambda _: 5000):
        with storage.write(wait) as writer:
            for path in batch:
                known = read_file(writer, path)
                if known and files[path] in (None, known):
                    dropped += bool(writer.remove(list_file_records(writer, path), keep_version=False))
                    FILES.set(writer, {path: None})
    return dropped


def list_file_records(reader: Reader, path: str) -> list[RecordKey]:
    """List the records that came from a file. Conversations are left out, because they outlive the file."""
    records = reader.records(
        Filter(kinds=("memory", "note", "code", "event", "person", "mail"), paths=(path,))
    )
    return [
        RecordKey(record.collection, record.id)
        for record in records
        if record.source == path and record.origin == "file"
    ]
