"""The files of a source: copying them, since opening a database can change it, and reporting unread ones."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure._base.errors import Busy, StorageFailed
from perdure._base.platform import FileLock, find_lock_holder
from perdure._ext.rescue.job import Job, matches

_PREFIX = "perdure-rescue-"
_LOGS = ("-wal", "-journal", ".wal", ".wal.checkpoint", ".checkpoint.wal")
# A source must be unchanged for this long, so that an active writer is detected even if the copy is quick.
_QUIET_SECONDS = 0.3
_ATTEMPTS = 3


@contextmanager
def make_scratch() -> Iterator[Path]:
    """Create a temporary folder. First delete any that a killed rescue left, as they hold private text."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/held"):
        with suppress(OSError), FileLock(str(lock)) as left:
            if left.acquire():
                shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, FileLock(f"{folder}/new") as held:
        held.acquire()
        os.rename(f"{folder}/new", f"{folder}/held")
        yield Path(folder)


@contextmanager
def copy_source(path: Path, job: Job) -> Iterator[Path]:
    """Copy a file with its logs, or a Chroma folder, and retry if it changes during the copy."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    base = path if path.is_dir() else path.parent
    for _ in range(_ATTEMPTS):
        shutil.rmtree(folder)
        folder.mkdir()
        before = _stat_files(path)
        for file in before:
            _copy(file, folder / file.relative_to(base))
        newest = max((changed for _, changed in before.values()), default=0) / 1e9
        time.sleep(min(max(0, newest + _QUIET_SECONDS - time.time()), _QUIET_SECONDS))
        if _stat_files(path) == before:
            break
    else:
        raise Busy(f"Another program is still writing to {path}. Stop it, then run this again.")
    job.read_paths |= {path, *before, *(Path(f"{file}-shm") for file in before)}
    if holder := next(filter(None, map(find_lock_holder, [*before, Path(f"{path}-shm")])), None):
        job.warnings.append(f"Process {holder} has {path} open. What it writes from now on is not rescued.")
    yield folder if path.is_dir() else folder / path.name
    shutil.rmtree(folder)
    if _stat_files(path) != before:
        job.add_loss(f"Another program wrote to {path} during the rescue. Stop it, then run this again")


def _stat_files(path: Path) -> dict[Path, tuple[int, int]]:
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
        with suppress(FileNotFoundError):  # Its program just deleted it. The caller detects that.
            shutil.copyfile(file, copy)
            os.utime(copy, (time.time(), file.stat().st_mtime))
    except OSError as error:
        raise StorageFailed(
            f"Cannot copy {file} to {tempfile.gettempdir()}: {error.strerror}. "
            "Check that you may read it, and set TMPDIR to a folder with room for a copy."
        ) from error


# Names that hold no records in any tool's folder. Each tool adds its own in `ignored_files`.
_IGNORED = (
    *(".git", ".gitignore", ".gitkeep", ".DS_Store", "Thumbs.db", "__pycache__"),
    *("*.log", "*.log.[0-9]*", "*.pid", "*.lock", "*.port", ".env"),
)
_MAX_LISTED = 10


def report_unread(paths: Iterable[Path], ignored: Iterable[str], job: Job) -> None:
    """Report each file at or below the paths that was not read, unless its name or folder is `ignored`."""
    patterns = (*_IGNORED, *ignored)
    unread = sorted({file for path in paths for file in _find_unread(path, patterns, job)})
    for file in unread[:_MAX_LISTED]:
        job.add_omission(
            f"{file} was not read. If you want it, use `perdure rescue` on it for a store, "
            "or `perdure index` for a document."
        )
    if rest := unread[_MAX_LISTED:]:
        job.add_omission(f"More files below {os.path.commonpath(unread)} were not read: {len(rest):,}.")


def is_chroma(path: Path) -> bool:
    try:
        return path.is_dir() and (
            (path / "chroma.sqlite3").is_file() or any(path.glob("*-*-*/data_level0.bin"))
        )
    except PermissionError:
        return False


def _find_unread(root: Path, ignored: tuple[str, ...], job: Job) -> Iterator[Path]:
    """Yield the unread files. A Chroma store, a symlink or an unreadable folder counts as one."""
    waiting = [root]
    while waiting:
        path = waiting.pop()
        if path != root and matches(path.name, ignored):
            continue
        was_read = path in job.read_paths
        try:
            if not path.is_dir():
                if not was_read and path.is_file() and path.stat().st_size:
                    yield path
            elif not was_read and (is_chroma(path) or (path.is_symlink() and path != root)):
                yield path
            elif not (path / "perdure.db").exists():
                waiting += path.iterdir()
        except FileNotFoundError:  # Its program has just removed it.
            continue
        except OSError:
            yield path
