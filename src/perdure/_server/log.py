"""The server's log. It records starts, stops and failures, and never holds the token or stored text."""

import logging
import os
import time
import traceback
import warnings
from logging.handlers import RotatingFileHandler
from typing import Any

from perdure._base import limits
from perdure._base.errors import Error, Notice

log = logging.getLogger("perdure")

_FILE_BYTES = 1 * limits.MB
_OLD_FILES = 2
_REPEAT_SECONDS = 600.0


class _RepeatFilter(logging.Filter):
    """Suppresses a repeated warning for a while, such as when a database is restarting."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, object], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        now, key = time.monotonic(), (record.getMessage(), record.exc_info and record.exc_info[0])
        recent = {one: when for one, when in self._logged_at.items() if now - when < _REPEAT_SECONDS}
        self._logged_at = {key: now} | recent
        return key not in recent


log.addFilter(_RepeatFilter())


def describe_error(error: Exception, what: str) -> str:
    """Return a message for any exception. For an unexpected one, also log the traceback."""
    if isinstance(error, Error):
        return str(error)
    log.error("%s raised an exception", what, exc_info=error)
    return f"perdure failed unexpectedly ({type(error).__name__}: {error}). The server's log has the details."


class _RotatingHandler(RotatingFileHandler):
    def doRollover(self) -> None:
        """The daemon's stdout and stderr are the log too, and they move on to the new file with it."""
        super().doRollover()
        if self.stream:
            os.fchmod(self.stream.fileno(), 0o600)
            for descriptor in (1, 2):
                os.dup2(self.stream.fileno(), descriptor)


class _PrivateFormatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """Without the exception's message, which may quote what was being stored."""
        return f"Traceback:\n{''.join(traceback.format_tb(ei[2]))}{ei[0].__name__}"


def write_to(path: str | None) -> None:
    """Log to a file that rotates, or to stderr."""
    handler: logging.Handler = logging.StreamHandler()
    if path:
        handler = _RotatingHandler(path, "a", _FILE_BYTES, _OLD_FILES, "utf-8", errors="backslashreplace")
    handler.setFormatter(_PrivateFormatter("%(asctime)s %(process)d %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    warnings.simplefilter("ignore", Notice)  # Each is also in the result that goes to the caller.
