"""The connection to a team's server. It is made on demand, and not tried again at once after a timeout."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from perdure._base.errors import StorageFailed
from perdure._base.location import list_servers, read_machine_name
from perdure._storage import backends
from perdure._storage.protocol import Storage, Unreachable

# A refusal comes at once, and costs nothing to repeat. Only a failure that took this long is remembered.
_SLOW_SECONDS = 1.0
AWAY_SECONDS = 30.0


class Server:
    patience: ClassVar[float | None] = None
    """How long this process waits for a connection, if it has a deadline of its own, as a hook has."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.location: str = list_servers(folder)[0].location
        self.failure: str | None = None
        """Why the last attempt failed. None if it did not."""
        self.known_projects: tuple[int, frozenset[str]] = (-1, frozenset())
        """The team's project names in lower case, as of a change."""
        self._storage: Storage | None = None
        self._machine = read_machine_name(folder)
        self._note = os.path.join(folder, "run", "away")  # It tells other processes.
        self._retry_at = 0.0
        self._opening = threading.Lock()
        self._is_closed = False

    @property
    def machine(self) -> str:
        return (self._storage and self._storage.machine) or self._machine

    @property
    def author(self) -> str | None:
        return self._storage.author if self._storage else None

    @contextmanager
    def reach(self, *, insist: bool, outcome: str = "") -> Iterator[Storage]:
        """Give the server's storage. Unless it should `insist`, fail at once after a recent timeout.

        `outcome` ends the error's message if the server was never reached.
        """
        is_retry = self._check_away(insist and self.patience is None)
        started = time.monotonic()
        try:
            yield self._storage or self._open()
        except Unreachable as error:
            self.failure = str(error)
            self._note_away(time.monotonic() - started >= _SLOW_SECONDS)
            if self._storage is None:
                raise Unreachable(f"{error}{outcome}") from None
            raise
        self.failure = None
        if is_retry:
            self._note_away(False)

    def _check_away(self, insist: bool) -> bool:
        """Raise while the server counts as away. Return whether it did until now."""
        if self._storage is None:
            with suppress(OSError), open(self._note, encoding="utf-8", errors="replace") as file:
                self._retry_at = os.fstat(file.fileno()).st_mtime + AWAY_SECONDS
                self.failure = file.read() or f"Cannot reach {self.location}."
        if not self._retry_at:
            return False
        if not insist and 0 < self._retry_at - time.time() <= AWAY_SECONDS:
            raise Unreachable(self.failure)
        self._note_away(True)  # So only one caller waits for the answer.
        return True

    def _note_away(self, is_away: bool) -> None:
        self._retry_at = time.time() + AWAY_SECONDS if is_away else 0.0
        with suppress(OSError):  # Then other processes find out by themselves.
            if is_away:
                with open(self._note, "w", encoding="utf-8") as file:
                    file.write(self.failure or "")
            else:
                os.unlink(self._note)

    def _open(self) -> Storage:
        if self._is_closed:
            raise StorageFailed("The store is closed. Open it again.")
        with self._opening:
            if self._storage is None:
                self._storage = self._open_in_time() if self.patience else backends.open_storage(self.folder)
            return self._storage

    def _open_in_time(self) -> Storage:
        outcome: list[Storage | Exception] = []

        def run() -> None:
            try:
                outcome.append(backends.open_storage(self.folder))
            except Exception as error:  # noqa: BLE001  The waiting thread raises it.
                outcome.append(error)

        backends.load_team_backend()  # The import takes a while, and says nothing about the server.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(self.patience)
        if not outcome:
            raise Unreachable(f"Cannot reach {self.location}: it does not answer. Check the network.")
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def close(self) -> None:
        self._is_closed = True
        if self._storage:
            self._storage.close()
