"""Report the files of a source that no reader has read."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from perdure._ext.rescue.job import Job, matches

# Names that hold no records in any tool's folder. Each tool's module lists its own in IGNORED_FILES.
_IGNORED = (
    *(".git", ".gitignore", ".gitkeep", ".DS_Store", "Thumbs.db", "__pycache__"),
    *("*.log", "*.log.[0-9]*", "*.pid", "*.lock", "*.port", ".env"),
)
_MOST_NAMED = 10


def report_unread(paths: Iterable[Path], ignored: Iterable[str], job: Job) -> None:
    """Report each file at or below the paths that was not read, unless its name or folder is `ignored`."""
    patterns = (*_IGNORED, *ignored)
    unread = sorted({file for path in paths for file in _find_unread(path, patterns, job)})
    for file in unread[:_MOST_NAMED]:
        job.leave_out(
            f"{file} was not read. If you want it, use `perdure rescue` on it for a store, "
            "or `perdure index` for a document."
        )
    if rest := unread[_MOST_NAMED:]:
        job.leave_out(f"More files below {os.path.commonpath(unread)} were not read: {len(rest):,}.")


def is_chroma(path: Path) -> bool:
    try:
        return path.is_dir() and (
            (path / "chroma.sqlite3").is_file() or any(path.glob("*-*-*/data_level0.bin"))
        )
    except PermissionError:
        return False


def _find_unread(root: Path, ignored: tuple[str, ...], job: Job) -> Iterator[Path]:
    """A folder stands for all its files if it is a Chroma store, a link or unreadable."""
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
