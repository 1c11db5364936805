"""The last failure of each kind of background work, kept under run/ for `status` to show.

Nothing here takes the turn or raises: whoever records a failure has nobody left to tell of another.
"""

import json
import os
import time
from contextlib import suppress
from typing import NamedTuple

_MOST = 50
# What still fails is recorded again. What does not has no later success to clear it, such as a lost event.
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
    """Note that `what`, a short name such as "snapshot", failed. It replaces that name's last failure."""
    path = _path(folder, what)
    earlier = _read(path)
    failure = Failure(what, message[:_MESSAGE_CHARACTERS], time.time(), earlier.times + 1 if earlier else 1)
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        for level in (folder, os.path.join(folder, "run"), os.path.dirname(path)):
            os.makedirs(level, 0o700, exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="ascii") as file:
            json.dump(failure, file)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
    if not earlier:
        for old in recent(folder)[_MOST:]:
            clear(folder, old.what)


def clear(folder: str, what: str) -> None:
    """Note that `what` works again."""
    with suppress(OSError):
        os.unlink(_path(folder, what))


def recent(folder: str) -> list[Failure]:
    """The last day's failures that were not cleared, newest first."""
    place = os.path.dirname(_path(folder, ""))
    try:
        found = [_read(os.path.join(place, name)) for name in os.listdir(place) if name.endswith(".json")]
    except OSError:
        return []
    current = [failure for failure in found if failure and failure.time > time.time() - _SHOWN_SECONDS]
    return sorted(current, key=lambda failure: -failure.time)


def _path(folder: str, what: str) -> str:
    name = what.encode(errors="replace")[-100:].hex()
    return os.path.join(folder, "run", "failures", f"{name}.json")


def _read(path: str) -> Failure | None:
    try:
        with open(path, "rb") as file:
            return Failure(*json.load(file))
    except (OSError, ValueError, TypeError):
        return None
