"""What every front end of a server shares: the open store, and the threads that work for it."""

import threading
import time

from perdure._server.background.embedding import BackgroundMeaning
from perdure._server.background.scans import Scans
from perdure._store.engine import Engine


class _WarmStore(Engine):
    _meaning: BackgroundMeaning

    def _local_meaning(self) -> BackgroundMeaning | None:
        """Without checking the model's files again at each call."""
        return self._meaning if self._meaning.is_ready() else None


class Service:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.store = _WarmStore(folder)
        self.model = self.store.config.model
        self.stopping = threading.Event()
        self.spooled = threading.Event()
        """Set when a hook has left something for the housekeeper."""
        self.meaning = self.store._meaning = BackgroundMeaning(self.store.storage, self.model, self.stopping)
        self.scans = Scans(self.store, self.stopping, on_read=self.meaning.wake)
        self.meaning.thread.start()
        self.scans.thread.start()

    def stop(self) -> None:
        """Tell the background work to end at its next commit."""
        self.stopping.set()
        self.spooled.set()
        self.meaning.wake()
        self.scans.wake()

    def close(self, seconds: float) -> None:
        """Wait for it, unless it is only fetching the model, then checkpoint."""
        self.stop()
        deadline = time.monotonic() + seconds
        self.scans.thread.join(seconds)
        if self.meaning.is_loaded:
            self.meaning.thread.join(max(deadline - time.monotonic(), 0))
        self.store.close()
