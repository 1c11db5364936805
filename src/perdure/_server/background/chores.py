"""The outer edge of work that nobody waits for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from perdure._base import failures
from perdure._base.errors import Busy
from perdure._server.log import explained, log

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2.0, 30.0


class Stopping(BaseException):
    """Raised between two steps of a long job when the server is ending."""


@dataclass
class Outcome:
    error: Exception | None = None


@contextmanager
def chore(folder: str, what: str) -> Iterator[Outcome]:
    """A failure shows in `status` until the same chore next succeeds."""
    outcome = Outcome()
    try:
        yield outcome
    except Stopping:
        pass
    except Busy as error:  # `status` names the blocker by itself, and only for as long as there is one.
        outcome.error = error
        log.warning("%s waits: %s", what, error)
    except Exception as error:  # noqa: BLE001
        outcome.error = error
        message = explained(error, what)
        log.warning("%s failed: %s", what, message)
        if os.path.isdir(folder):  # Recording would bring back a folder that was deleted.
            failures.record(folder, what, message)
    else:
        failures.clear(folder, what)


class Backoff:
    """The pauses before a chore that keeps failing is tried again."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = _FIRST_RETRY_SECONDS

    def next(self) -> float:
        seconds, self._seconds = self._seconds, min(self._seconds * 2, _LAST_RETRY_SECONDS)
        return seconds
