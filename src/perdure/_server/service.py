"""What all parts of a server share: the open store, its background workers, and activity tracking."""

import asyncio
import functools
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from perdure._core.backlog import BackgroundEmbedder
from perdure._server.background.scheduler import Scheduler
from perdure._server.background.workers import EmbeddingWorker, ScanQueue
from perdure._server.sign_in import SignIn
from perdure._store import Store


class Activity:
    """Not thread-safe: use it only from the event loop."""

    def __init__(self) -> None:
        self._count = 0
        self._last = time.monotonic()

    @contextmanager
    def during(self) -> Iterator[None]:
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
            self._last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._count else time.monotonic() - self._last

    async def settle(self, seconds: float) -> None:
        """Wait for a pause that is long enough for the last reply to have been sent."""
        deadline = time.monotonic() + seconds
        while self.idle_seconds() < 0.02 and time.monotonic() < deadline:
            await asyncio.sleep(0.01)


# The job that a hook triggers after it has spooled an event.
SPOOL_JOB = "reading the spool"


class Service:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.sign_in = SignIn(folder)
        self.stopping = threading.Event()
        self.on_close = ExitStack()
        """Callbacks that run after the periodic jobs have ended, and before the store closes."""
        has_backlog = threading.Event()
        self.store = Store(
            folder, make_embeddings=functools.partial(BackgroundEmbedder, wake=has_backlog.set)
        )
        self.embeddings = cast(BackgroundEmbedder, self.store.embeddings)
        self.embedding = EmbeddingWorker(folder, self.embeddings, has_backlog, self.stopping)
        self.scans = ScanQueue(self.store, self.stopping, on_read=has_backlog.set)
        self.scheduler = Scheduler(folder, self.stopping)
        self.embedding.thread.start()
        self.scans.thread.start()

    def stop(self) -> None:
        """Tell the background work to end at its next commit."""
        self.stopping.set()
        self.embedding.wake()
        self.scans.wake()

    def close(self, seconds: float) -> None:
        """Wait for background work, except for a model download, then close the store."""
        self.stop()
        self.scheduler.close(seconds)
        self.on_close.close()
        deadline = time.monotonic() + seconds
        self.scans.thread.join(seconds)
        if self.embeddings.is_loaded:
            self.embedding.thread.join(max(deadline - time.monotonic(), 0))
        self.store.close()
