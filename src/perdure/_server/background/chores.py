"""The outer edge of work that nobody waits for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from perdure._base import failures
from perdure._base.errors import Busy, Error
from perdure._server.log import log


class Stopping(BaseException):
    """Raised between two steps of a long job when the server is ending."""


@contextmanager
def chore(folder: str, what: str) -> Iterator[None]:
    """A failure shows in `status` until the same chore next succeeds."""
    try:
        yield
    except Stopping:
        pass
    except Busy as error:  # `status` names the blocker by itself, and only for as long as there is one.
        log.warning("%s waits: %s", what, error)
    except Exception as error:  # noqa: BLE001
        message = explained(error, what)
        log.warning("%s failed: %s", what, message)
        if os.path.isdir(folder):  # Recording would bring back a folder that was deleted.
            failures.record(folder, what, message)
    else:
        failures.clear(folder, what)


def explained(error: Exception, what: str) -> str:
    """A sentence for any exception. One that perdure did not mean to raise also leaves its traceback."""
    if isinstance(error, Error):
        return str(error)
    log.error("%s raised an exception", what, exc_info=error)
    return f"perdure failed unexpectedly ({type(error).__name__}: {error}). The server's log has the details."
