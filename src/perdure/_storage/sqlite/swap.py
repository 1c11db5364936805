"""Replacing the database and the journal with new ones.

Several files cannot be renamed atomically. So the renames are first listed in a synced marker file, from
which any process can finish them. Nobody opens the database while the marker exists.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perdure._base import limits
from perdure._base.errors import Busy, Damaged, StorageFailed
from perdure._base.platform import atomic_write, sync_folder
from perdure._storage.sqlite.connections import translate_errors
from perdure._storage.sqlite.files import Files, lock_file, make_folder, names_in, timestamp

_REPLACED = ("perdure.db", "perdure.db-wal", "perdure.db-shm", "perdure.db-journal", "journal")


@contextmanager
def open_lock(files: Files, wait: float | None = None, *, shared: bool = True) -> Iterator[None]:
    """Block swaps. Without `shared`, also block processes that open the database."""
    with lock_file(files.run, "open") as lock:
        if not lock.acquire(limits.WRITE_WAIT_SECONDS if wait is None else wait, shared=shared):
            raise Busy(
                f"The store in {files.folder} is busy: a suspended process is in the middle of opening or "
                "replacing it, so nothing was changed. Resume it or end it, then try again."
            )
        yield


@contextmanager
def guard_open(files: Files) -> Iterator[None]:
    """Finish any swap and block new ones, so that a database is never opened with another database's WAL."""
    while True:
        with open_lock(files):
            if not os.path.exists(files.swapping):
                yield
                return
        finish(files)


def finish(files: Files) -> None:
    """Complete a swap that a crashed process started."""
    if os.path.exists(files.swapping):
        with open_lock(files, shared=False):
            if os.path.exists(files.swapping):
                _rename_all(files)


@contextmanager
def resumable(files: Files, what: str, has_begun: Callable[[], bool]) -> Iterator[None]:
    """Once its marker is written a job will be finished later, so an error must say that."""
    try:
        with translate_errors(files.folder):
            yield
    except (Busy, StorageFailed) as error:
        if isinstance(error, Damaged) or not has_begun():
            raise
        raise StorageFailed(
            f"The {what} has begun, and the next use of the store finishes it. {error}"
        ) from error


def new_quarantine(files: Files, why: str) -> str:
    make_folder(files.quarantine)
    folder = os.path.join(files.quarantine, f"{timestamp()}-{why}-{os.urandom(2).hex()}")
    make_folder(folder)
    return folder


def quarantine(files: Files, paths: list[str]) -> str:
    """Move damaged copies out of the way, and return where to."""
    folder = new_quarantine(files, "damaged")
    for path in paths:
        os.rename(path, os.path.join(folder, os.path.basename(path)))
    sync_folder(folder)
    return folder


def swap(files: Files, why: str) -> str:
    """Bring in what is staged, and return where the old files went. The caller holds the write lock."""
    with open_lock(files, shared=False):
        make_folder(files.backups)
        kept = os.path.relpath(new_quarantine(files, why), files.folder)
        snapshots = [f"backups/{name}" for name in names_in(Files(files.staging).backups)]
        out = [(name, f"{kept}/{name}") for name in _REPLACED if name in names_in(files.folder)]
        into = [(f"staging/{name}", name) for name in (*snapshots, "perdure.db", "journal")]
        staged = Files(files.staging).database
        with resumable(files, why, lambda: os.path.exists(files.swapping) or not os.path.exists(staged)):
            with atomic_write(files.swapping) as marker:
                marker.write(json.dumps([out, into]).encode())
            _rename_all(files)
        if not out:
            os.rmdir(os.path.join(files.folder, kept))
    return os.path.join(files.folder, kept)


def _rename_all(files: Files) -> None:
    with open(files.swapping, "rb") as marker:
        stages = json.load(marker)
    for stage in stages:
        moves = [[os.path.join(files.folder, name) for name in move] for move in stage]
        for source, target in moves:
            if os.path.lexists(source) and not os.path.lexists(target):
                os.rename(source, target)
        for folder in sorted({os.path.dirname(path) for move in moves for path in move}):
            sync_folder(folder)
    os.unlink(files.swapping)
    sync_folder(files.folder)
