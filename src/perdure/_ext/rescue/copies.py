"""The private copy that a rescue works on, since opening a database can change it."""

import fcntl
import os
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure._base.errors import Busy, StorageFailed
from perdure._base.platform import FileLock
from perdure._ext.rescue.job import Job

_PREFIX = "perdure-rescue-"
_LOGS = ("-wal", "-journal", ".wal", ".wal.checkpoint", ".checkpoint.wal")
# Long enough for a program that writes without pause to give itself away, however small its store.
_STILL_SECONDS = 0.3
_ATTEMPTS = 3


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. It first clears away any that a killed rescue left, which hold private text."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/held"):
        with suppress(OSError), FileLock(str(lock)) as left:
            if left.acquire():
                shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, FileLock(f"{folder}/new") as held:
        held.acquire()
        os.rename(f"{folder}/new", f"{folder}/held")
        yield Path(folder)


@contextmanager
def copied(path: Path, job: Job) -> Iterator[Path]:
    """Copy a file with its logs, or a Chroma folder, at a moment when nobody is writing to it."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    base = path if path.is_dir() else path.parent
    for _ in range(_ATTEMPTS):
        shutil.rmtree(folder)
        folder.mkdir()
        before = _state(path)
        for file in before:
            _copy(file, folder / file.relative_to(base))
        newest = max((changed for _, changed in before.values()), default=0) / 1e9
        time.sleep(min(max(0, newest + _STILL_SECONDS - time.time()), _STILL_SECONDS))
        if _state(path) == before:
            break
    else:
        raise Busy(f"Another program is still writing to {path}. Stop it, then run this again.")
    job.read_paths |= {path, *before, *(Path(f"{file}-shm") for file in before)}
    if holder := next(filter(None, map(_holder, [*before, Path(f"{path}-shm")])), None):
        job.warnings.append(f"Process {holder} has {path} open. What it writes from now on is not rescued.")
    yield folder if path.is_dir() else folder / path.name
    shutil.rmtree(folder)
    if _state(path) != before:
        job.lose(f"Another program wrote to {path} during the rescue. Stop it, then run this again")


def _state(path: Path) -> dict[Path, tuple[int, int]]:
    main = path / "chroma.sqlite3" if path.is_dir() else path
    files = [main, *(Path(f"{main}{log}") for log in _LOGS)]
    if path.is_dir():
        files += [*path.glob("*-*-*/*.bin"), *path.glob("*-*-*/index_metadata.pickle")]
    state = {}
    for file in filter(Path.is_file, files):
        with suppress(FileNotFoundError):
            status = file.stat()
            state[file] = status.st_size, status.st_mtime_ns
    return state


def _copy(file: Path, copy: Path) -> None:
    try:
        copy.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # Its writer has just removed it, which the caller will see.
            shutil.copyfile(file, copy)
            os.utime(copy, (time.time(), file.stat().st_mtime))
    except OSError as error:
        raise StorageFailed(
            f"Cannot copy {file} to {tempfile.gettempdir()}: {error.strerror}. "
            "Check that you may read it, and set TMPDIR to a folder with room for a copy."
        ) from error


def _holder(file: Path) -> int | None:
    """The process that has a lock on the file. Asking takes no lock."""
    layout, kind, process = ("qqihh", 3, 2) if sys.platform == "darwin" else ("hhqqi4x", 0, 4)
    question = [fcntl.F_WRLCK if place == kind else 0 for place in range(5)]
    with suppress(OSError), file.open("rb") as opened:
        answer = struct.unpack(layout, fcntl.fcntl(opened, fcntl.F_GETLK, struct.pack(layout, *question)))
        if answer[kind] != fcntl.F_UNLCK:
            return int(answer[process])
    return None
