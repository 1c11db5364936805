"""The roots that `index` keeps up to date, and the state of each file that it has read."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from perdure._base import git
from perdure._base.errors import NotFound
from perdure._base.filters import Filter
from perdure._base.paths import is_id_in_file, is_whole_file, is_within, qualify
from perdure._base.records import Record
from perdure._core.state import FILES, ROOTS, FileState, RootState
from perdure._core.writes import split_into_batches
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage, Writer

if TYPE_CHECKING:
    from perdure._core.reports import Root


IMPORTED = "imported"
"""The stamp of a file whose record came in an import. The file itself may be on another machine."""
IMPORTED_SEARCHED = "imported, searched"
"""The same, for a file that the exporting store had only searched."""


def read_roots(reader: Reader) -> dict[str, RootState]:
    return ROOTS.list(reader, "/")


def read_files(reader: Reader, under: str) -> dict[str, FileState]:
    return {path: file for path, file in FILES.list(reader, under).items() if is_within(path, under)}


def read_file(reader: Reader, path: str) -> FileState | None:
    return FILES.get(reader, path)


def is_indexed_file(reader: Reader, record: Record) -> bool:
    """Whether the record is the content of a file that scans keep up to date."""
    known = is_whole_file(record) and read_file(reader, record.id)
    return bool(known and known.collection == record.collection and not known.is_imported)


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


def find_root(root_paths: Iterable[str], path: str) -> str | None:
    """The deepest root whose scans reach the path. They pass over a worktree inside another checkout."""
    root = find_deepest(root_paths, path)
    top = git.find_worktree(path) if root else None
    is_below = root and top and not is_within(root, top)
    return None if top and is_below and git.is_nested_worktree(top) else root


def mark_unread(writer: Writer, paths: Iterable[str]) -> None:
    """Have the next scan read these files again, and choose their half again."""
    files = {path: read_file(writer, path) for path in paths}
    FILES.set(writer, {path: one._replace(stamp="") for path, one in files.items() if one})


def read_device_and_inode(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def list_roots(reader: Reader) -> "list[Root]":
    from perdure._core.reports import Root

    found, all_roots = [], read_roots(reader)
    read = [path for path, file in read_files(reader, "/").items() if not file.problem] if all_roots else []
    for path, known in all_roots.items():
        files = sum(is_within(file, path) for file in read)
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
    with storage.read() as reader:
        others = read_roots(reader)
    was_root, files = others.pop(path, None), []
    for half in halves.list_all(storage):
        with half.read() as reader:
            below = (file for file in read_files(reader, "/") if is_within(file, path))
            files.append((half, [file for file in below if not find_deepest(others, file)]))
    if not was_root and not any(found for _, found in files):
        outer = find_deepest(others, path)
        step = f"It is part of the root {outer}; list it in a .perdureignore there" if outer else None
        raise NotFound(f"{path} is not a root. {step or '`perdure roots` lists them'}.")
    halves.private(storage).transact(lambda writer: ROOTS.set(writer, {path: None}))
    return sum(drop_files(half, dict.fromkeys(found)) for half, found in files)


def drop_anywhere(storage: Storage, paths: Iterable[str], wait: float | None = None) -> None:
    """Like `drop_files`, for files that may be in either half of a team's store."""
    paths = list(paths)
    with halves.private(storage).read() as reader:
        own = {path for path in paths if read_file(reader, path)}
    drop_files(halves.private(storage), dict.fromkeys(own), wait)
    drop_files(halves.team(storage), dict.fromkeys(path for path in paths if path not in own), wait)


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
