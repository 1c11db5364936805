"""What every front end of a server shares: the open store, and the threads that work for it."""

import functools
import threading
import time
from typing import cast

from perdure._core.background_embedder import BackgroundEmbedder
from perdure._server.background.embedding import Embedding
from perdure._server.background.scans import Scans
from perdure._store import Store


class Service:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.stopping = threading.Event()
        self.spooled = threading.Event()
        """Set when a hook has left something for the housekeeper."""
        has_backlog = threading.Event()
        self.store = Store(
            folder, make_embeddings=functools.partial(BackgroundEmbedder, wake=has_backlog.set)
        )
        self.embeddings = cast(BackgroundEmbedder, self.store.embeddings)
        self.embedding = Embedding(folder, self.embeddings, has_backlog, self.stopping)
        self.scans = Scans(self.store, self.stopping, on_read=has_backlog.set)
        self.embedding.thread.start()
        self.scans.thread.start()

    def stop(self) -> None:
        """Tell the background work to end at its next commit."""
        self.stopping.set()
        self.spooled.set()
        self.embedding.wake()
        self.scans.wake()

    def close(self, seconds: float) -> None:
        """Wait for it, unless it is only fetching the model, then checkpoint."""
        self.stop()
        deadline = time.monotonic() + seconds
        self.scans.thread.join(seconds)
        if self.embeddings.is_loaded:
            self.embedding.thread.join(max(deadline - time.monotonic(), 0))
        self.store.close()
