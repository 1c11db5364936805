"""The thread that loads the model and embeds the backlog."""

import os
import sys
import threading

from perdure._core.background_embedder import BackgroundEmbedder
from perdure._server.background.chores import Backoff, Stopping, chore

_NICENESS = 10


class Embedding:
    def __init__(
        self, folder: str, embeddings: BackgroundEmbedder, wanted: threading.Event, stopping: threading.Event
    ) -> None:
        self.is_working = False
        self.wake = wanted.set
        self.thread = threading.Thread(target=self._run, name="embedding", daemon=True)
        self._folder, self._embeddings = folder, embeddings
        self._wanted = wanted
        self._stopping = stopping

    def _run(self) -> None:
        folder, meaning, backoff = self._folder, self._embeddings, Backoff()
        with chore(folder, "embedding"):
            meaning.warm()
        if sys.platform == "linux":  # Only there is it the thread's own, and that of the threads it starts.
            os.nice(_NICENESS)
        while self._wanted.wait() and not self._stopping.is_set():
            self._wanted.clear()
            self.is_working = True
            with chore(folder, "embedding") as outcome:
                meaning.work_off(self._go_on)
            self.is_working = False
            if outcome.error:
                self._stopping.wait(backoff.next())
                self.wake()
            else:
                backoff.reset()

    def _go_on(self, *_: object) -> None:
        if self._stopping.is_set():
            raise Stopping
