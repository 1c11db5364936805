"""The model in a server: loaded and fed by a thread of its own, so that no search waits for either."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from perdure._base.errors import ModelUnavailable
from perdure._base.filters import Selection
from perdure._base.records import Vector
from perdure._search.meaning import Meaning
from perdure._search.model_files import is_local
from perdure._server.background.chores import Stopping, chore
from perdure._storage.protocol import Storage
from perdure._store import saving

if TYPE_CHECKING:
    from perdure._search.embedder import Embedder

# Small, so that what was written last is soon found by meaning, and a server that is told to stop does.
_BATCH_PASSAGES = 32
# A search embeds a backlog this small by itself. One that names paths has asked for them to be read.
_FEW_PASSAGES = 16
_FEW_PASSAGES_BELOW_PATHS = 200
_LOADING_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2.0, 60.0
_NICENESS = 10


class BackgroundMeaning(Meaning):
    def __init__(self, storage: Storage, model: str | None, stopping: threading.Event) -> None:
        super().__init__(storage, model)
        self.is_working = False
        self.thread = threading.Thread(target=self._run, name="backlog", daemon=True)
        self._stopping = stopping
        self._wanted = threading.Event()
        self._warmed = threading.Event()
        self._trouble: str | None = None
        self._is_put_off = False

    @property
    def is_loaded(self) -> bool:
        return self._embedder is not None

    def wake(self) -> None:
        self._wanted.set()

    def is_ready(self) -> bool:
        """Wait for a model that is being read from the disk, but never for a download."""
        self._warmed.wait(_LOADING_SECONDS)
        if self._is_put_off:
            with chore(self._storage.folder, "embedding"):
                self._loaded()
            self._is_put_off = False
        return self.is_loaded

    def embedder_for_search(self) -> "Embedder":
        if self.is_ready():
            return self.embedder()
        self.wake()
        reason = self._trouble or f"The model {self.model_name} is being fetched."
        raise ModelUnavailable(f"Search by meaning is not ready. {reason}")

    def catch_up(self, selection: Selection, first: Sequence[int], seconds: float) -> dict[int, Vector]:
        few = _FEW_PASSAGES_BELOW_PATHS if selection.paths else _FEW_PASSAGES
        try:
            if len(self._backlog(selection, few + 1)) > few:
                return {}
            return super().catch_up(selection, first, seconds)
        finally:
            self.wake()

    def _run(self) -> None:
        with chore(self._storage.folder, "embedding"):
            self._warm()
        self._warmed.set()
        if sys.platform == "linux":  # Only there is it the thread's own, and that of the threads it starts.
            os.nice(_NICENESS)
        retry = _FIRST_RETRY_SECONDS
        while self._wanted.wait() and not self._stopping.is_set():
            self._wanted.clear()
            self.is_working, succeeded = True, False
            with chore(self._storage.folder, "embedding"):
                self._work_off()
                succeeded = True
            self.is_working = False
            if succeeded:
                retry = _FIRST_RETRY_SECONDS
            else:
                self._stopping.wait(retry)
                retry = min(retry * 2, _LAST_RETRY_SECONDS)
                self.wake()

    def _warm(self) -> None:
        if not is_local(self.model_name):
            return
        with self._storage.read() as reader:  # A store of given vectors alone may never need the model.
            self._is_put_off = not reader.model() and not reader.pending()
        if not self._is_put_off:
            vector = self._loaded().embed_query("warm")
            with self._storage.read() as reader:
                for _ in range(2 if reader.model() else 0):  # The index is built for the second query.
                    reader.semantic_scores(vector, Selection(), 1)

    def _loaded(self) -> "Embedder":
        try:
            return self.embedder()
        except ModelUnavailable as error:
            self._trouble = str(error)
            raise

    def _work_off(self) -> None:
        for _ in saving.derive_stale(self._storage):
            self._go_on()
        with self._storage.read() as reader:
            if not reader.pending() and not reader.model():
                return  # Nothing has a meaning yet, so nothing is fetched.
        self._loaded()
        while batch := self._backlog(Selection(), _BATCH_PASSAGES):
            self._go_on()
            self._save(self._vectors(batch), wait=None)

    def _go_on(self) -> None:
        if self._stopping.is_set():
            raise Stopping
