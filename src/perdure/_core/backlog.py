"""Finishes the work that writes leave pending: splitting stale records, and embedding passages.

The embedding service of a long-lived process: a thread loads the model and embeds the backlog.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure._base.errors import ModelUnavailable
from perdure._base.filters import Filter
from perdure._base.records import Vector
from perdure._core.reports import Progress
from perdure._core.writes import derive_stale
from perdure._embed.model_files import is_local
from perdure._embed.service import EmbeddingService
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from perdure._embed.embedder import Embedder


def process_backlog(
    storage: Storage,
    embeddings: EmbeddingService | None,
    progress: Progress | None,
    *,
    retry_refused: bool = True,
) -> int:
    """Return how many passages were embedded. Without `embeddings`, none are."""
    _run_steps(storage, "splitting records", derive_stale(storage), progress)
    if embeddings is None:
        return 0
    embeddings.follow_settings()
    return _run_steps(storage, "embedding", embeddings.embed_all(retry_refused=retry_refused), progress)


def finish(
    storage: Storage, embeddings: EmbeddingService | None, progress: Progress | None
) -> tuple[int, list[str]]:
    """Do as much as can be done. Return how much remains, and a notice if the model is unavailable."""
    notices = []
    try:
        process_backlog(storage, embeddings, progress)
    except ModelUnavailable as error:
        notices.append(f"The text is stored and found by keyword, but it is not embedded. {error}")
    with storage.read() as reader:
        return reader.pending(), notices + (embeddings.refusals.describe(reader) if embeddings else [])


def _run_steps(storage: Storage, what: str, steps: Iterable[int], progress: Progress | None) -> int:
    with storage.read() as reader:
        total = reader.pending()
    done = 0
    for count in steps:
        done += count
        if progress:
            progress(what, done, max(done, total))
    return done


# A search embeds a backlog up to this size itself. The limit is higher if it names paths.
_FEW_PASSAGES = 16
_FEW_PASSAGES_BELOW_PATHS = 200
_LOADING_SECONDS = 10.0
# If the index file is missing, a process's first query is an exact pass, and its second writes the file.
_WARMING_QUERIES = 2


class BackgroundEmbedder(EmbeddingService):
    """Its owner's thread calls `warm` once, and then `process_backlog` whenever `wake` has been called."""

    def __init__(self, storage: Storage, model: str | None, wake: Callable[[], None]) -> None:
        super().__init__(storage, model)
        self.is_loaded = False
        self._wake = wake
        self._warmed = threading.Event()
        self._wait_seconds = _LOADING_SECONDS
        self._is_deferred = False
        self._load_error = f"The model {self.model_name} is being fetched."

    # For the owner's thread

    def warm(self) -> None:
        """Load a model that is on the disk, and index its vectors."""
        try:
            if is_local(self.model_name):
                self._is_deferred = not self._is_needed()
                if not self._is_deferred:
                    self._index(self.embedder().embed_query("warm"))
        finally:
            self._warmed.set()

    def process_backlog(self, progress: Progress) -> None:
        process_backlog(self._storage, self, progress, retry_refused=False)
        if not self.is_loaded and self._is_needed():
            self.embedder()

    def has_backlog(self) -> bool:
        with self._storage.read() as reader:
            return reader.pending() > len(self._find_refused(reader))

    def _is_needed(self) -> bool:
        """A store that holds only vectors from its callers never needs the model."""
        with self._storage.read() as reader:
            return bool(reader.model() or reader.pending())

    def _index(self, vector: Vector) -> None:
        with self._storage.read() as reader:
            for _ in range(_WARMING_QUERIES if reader.model() else 0):
                reader.semantic_scores(vector, Filter(), 1)

    def embedder(self, *, patient: bool = False) -> "Embedder":
        try:
            embedder = super().embedder(patient=patient)
        except ModelUnavailable as error:
            self._load_error = str(error)
            raise
        self.is_loaded = True
        return embedder

    # For searches

    def is_ready(self) -> bool:
        """Wait for a model that is being read from the disk, but never for a download."""
        if not self._warmed.wait(self._wait_seconds):
            self._wait_seconds = 0  # Indexing a large store's vectors takes too long to wait for.
            return False
        if self._is_deferred:
            with suppress(ModelUnavailable):  # A semantic search reports the error.
                self.embedder()
            self._is_deferred = False
        return self.is_loaded

    def get_if_ready(self) -> "EmbeddingService | None":
        return self if self.is_ready() else None

    def embedder_for_search(self) -> "Embedder":
        if self.is_ready():
            return super().embedder_for_search()
        self._wake()
        cause = self._load_error if self._warmed.is_set() else "The model and the vectors are being loaded."
        raise ModelUnavailable(f"Search by meaning is not ready. {cause}")

    def embed_for_search(self, selection: Filter, first: Sequence[int], seconds: float) -> None:
        few = _FEW_PASSAGES_BELOW_PATHS if selection.paths else _FEW_PASSAGES
        try:
            with self._storage.read() as reader:
                refused = self._find_refused(reader)
                waiting = reader.backlog(selection, few + len(refused) + 1)
                is_many = sum(item.passage not in refused for item in waiting) > few
            if not is_many:
                super().embed_for_search(selection, first, seconds)
        finally:
            self._wake()
