"""What the one server that holds the daemon's lock does unasked."""

import threading
import time
from collections.abc import Callable

from perdure._agents import capture
from perdure._server.background.chores import chore
from perdure._server.background.scans import Request
from perdure._server.background.watching import Watcher
from perdure._server.service import Service

# Other processes and machines write without telling the daemon, so it looks for new roots and a backlog.
_LOOK_SECONDS = 2.0
_UPKEEP_SECONDS = 60.0
# Events can be missed, and some file systems send none.
_SCAN_SECONDS = 600.0


class Housekeeper:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._watcher = Watcher(service.store, service.scans)
        # Each has a thread, so that a long transcript or a snapshot holds up nothing else.
        self._threads = [
            threading.Thread(target=self._every, args=(_LOOK_SECONDS, self._look), daemon=True),
            threading.Thread(target=self._every, args=(_UPKEEP_SECONDS, self._maintain), daemon=True),
            threading.Thread(target=self._every, args=(_SCAN_SECONDS, self._scan), daemon=True),
            threading.Thread(target=self._every, args=(_UPKEEP_SECONDS, self._distil), daemon=True),
            threading.Thread(target=self._capture, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def join(self, seconds: float) -> None:
        """Call it once the service is stopping."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._watcher.close()

    def _every(self, seconds: float, work: Callable[[], None]) -> None:
        while not self._service.stopping.is_set():
            work()
            self._service.stopping.wait(seconds)

    def _look(self) -> None:
        with chore(self._service.folder, "housekeeping"):
            self._watcher.follow_roots()
            if self._service.embeddings.has_backlog():
                self._service.embedding.wake()

    def _maintain(self) -> None:
        with chore(self._service.folder, "maintenance"):
            self._service.store.maintain()

    def _distil(self) -> None:
        store = self._service.store
        if store.config.distil:
            with chore(self._service.folder, "summing up sessions"):
                store.distil()

    def _scan(self) -> None:
        self._service.scans.add(Request())

    def _capture(self) -> None:
        service, next_sweep = self._service, 0.0
        while not service.stopping.is_set():
            with chore(service.folder, "reading the spool"):
                capture.drain(service.store)
            if time.monotonic() >= next_sweep:
                with chore(service.folder, "sweeping transcripts"):
                    capture.sweep(service.store)
                next_sweep = time.monotonic() + _UPKEEP_SECONDS
            service.spooled.wait(max(next_sweep - time.monotonic(), 0))
            service.spooled.clear()
