"""The last failure of each background task, kept under run/ for `status` to show.

Nothing here takes the write lock or raises, because the caller has no way to report a second failure.
"""

import json
import os
import time
from contextlib import suppress
from typing import NamedTuple

_MAX_FAILURES = 50
# A lasting failure is recorded again. A single one, such as a lost event, is never cleared, so it expires.
_SHOWN_SECONDS = 24 * 3600
_MESSAGE_CHARACTERS = 1000


class Failure(NamedTuple):
    what: str
    message: str
    time: float
    """Of the latest one, in seconds since 1970."""
    times: int
    """How often it failed since it was last cleared."""

    def describe(self) -> str:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.time))
        again = f", {self.times:,} times in all" if self.times > 1 else ""
        return f"Background work failed ({self.what}, {when}{again}): {self.message}"


def record(folder: str, what: str, message: str) -> None:
    """Record that the task `what`, such as "snapshot", failed. This replaces the task's last failure."""
    from perdure._base.platform import atomic_write  # A hook that does not fail need not load it.

    path = _build_path(folder, what)
    earlier = _read(path)
    failure = Failure(what, message[:_MESSAGE_CHARACTERS], time.time(), earlier.times + 1 if earlier else 1)
    with suppress(OSError):
        for level in (folder, os.path.join(folder, "run"), os.path.dirname(path)):
            os.makedirs(level, 0o700, exist_ok=True)
        with atomic_write(path) as file:
            file.write(json.dumps(failure).encode())
    if not earlier:
        for old in list_recent(folder)[_MAX_FAILURES:]:
            clear(folder, old.what)


def clear(folder: str, what: str) -> None:
    """Record that the task works again."""
    with suppress(OSError):
        os.unlink(_build_path(folder, what))


def clear_all(folder: str) -> None:
    """For when the database was replaced, since its damage made every task fail."""
    for failure in list_recent(folder):
        clear(folder, failure.what)


def list_recent(folder: str) -> list[Failure]:
    """The last day's failures that were not cleared, newest first."""
    failures_folder = os.path.dirname(_build_path(folder, ""))
    try:
        found = [
            _read(os.path.join(failures_folder, name))
            for name in os.listdir(failures_folder)
            if name.endswith(".json")
        ]
    except OSError:
        return []
    current = [failure for failure in found if failure and failure.time > time.time() - _SHOWN_SECONDS]
    return sorted(current, key=lambda failure: -failure.time)


def _build_path(folder: str, what: str) -> str:
    name = what.encode(errors="replace")[-100:].hex()
    return os.path.join(folder, "run", "failures", f"{name}.json")


def _read(path: str) -> Failure | None:
    try:
        with open(path, "rb") as file:
            return Failure(*json.load(file))
    except (OSError, ValueError, TypeError):
        return None
