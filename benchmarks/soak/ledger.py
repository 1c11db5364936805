"""A log of each client's operations and their results, in files that survive when the client is killed."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

Writes = dict[str, str | None]
"""The line of text that each key is to have. None forgets it."""


class Attempt(NamedTuple):
    operation: str
    started: float
    writes: Writes
    seconds: float | None = None
    """None if the client was killed before it had an answer."""
    error: str | None = None

    def was_acknowledged(self, by: float = float("inf")) -> bool:
        return self.seconds is not None and self.error is None and self.started + self.seconds <= by


class Ledger:
    """The log of one client process: one line before each operation, and one after it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    @contextmanager
    def attempt(self, operation: str, writes: Writes | None = None) -> Iterator[None]:
        started = time.time()
        self._append(operation, started, writes or {})
        try:
            yield
        except Exception as error:
            self._append(time.time() - started, f"{type(error).__name__}: {error}")
            raise OperationFailed from error
        self._append(time.time() - started, None)

    def _append(self, *fields: object) -> None:
        os.write(self._descriptor, f"{json.dumps(fields)}\n".encode())


class OperationFailed(Exception):
    """An operation failed, and the ledger says how."""


def read(path: Path) -> list[Attempt]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    lines = [json.loads(line) for line in whole_lines] + [[]]
    return [Attempt(*before, *after) for before, after in zip(lines[::2], lines[1::2], strict=False)]


def read_all(folder: Path) -> list[Attempt]:
    return sorted((one for path in folder.iterdir() for one in read(path)), key=lambda one: one.started)
