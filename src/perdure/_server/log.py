"""The server's log. It tells of starts, stops and failures, and never holds the token or stored text."""

import logging
import os
import warnings
from logging.handlers import RotatingFileHandler

from perdure._base import limits
from perdure._base.errors import Notice

log = logging.getLogger("perdure")

_FILE_BYTES = 1 * limits.MB
_OLD_FILES = 2


class _Rotating(RotatingFileHandler):
    def doRollover(self) -> None:
        """The daemon's stdout and stderr are the log too, and they move on to the new file with it."""
        super().doRollover()
        if self.stream:
            os.fchmod(self.stream.fileno(), 0o600)
            for descriptor in (1, 2):
                os.dup2(self.stream.fileno(), descriptor)


def write_to(path: str | None) -> None:
    """Log to a file that rotates, or to stderr."""
    handler: logging.Handler = logging.StreamHandler()
    if path:
        handler = _Rotating(path, "a", _FILE_BYTES, _OLD_FILES, "utf-8", errors="backslashreplace")
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(process)d %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    warnings.simplefilter("ignore", Notice)  # Each is also in the result that goes to the caller.
