"""A store's model: loading it once, and working off the passages that await a vector."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from perdure._base.config import model_in_file
from perdure._base.errors import Busy, ModelUnavailable, StorageFailed
from perdure._base.filters import Selection
from perdure._base.records import Vector
from perdure._search.model_files import DEFAULT_MODEL, served
from perdure._storage.protocol import Model, Reader, Storage, Unembedded

if TYPE_CHECKING:
    from perdure._search.embedder import Embedder

# About a second's work, which is all that an interrupted run has to do again.
_BATCH_PASSAGES = 128
_SEARCH_BATCH_PASSAGES = 24
# Searches in one process do not each wait for a download that has just failed.
_RETRY_SECONDS = 15.0


class Meaning:
    def __init__(self, storage: Storage, model: str | None) -> None:
        self.model_name = model or DEFAULT_MODEL
        self._storage = storage
        self._embedder: Embedder | None = None
        self._failure: tuple[float, str] | None = None
        self._loading = threading.Lock()

    def embedder(self) -> "Embedder":
        """The model, provided that it made the store's vectors or that the store is to change to it."""
        embedder = self._loaded_model()
        with self._storage.read() as reader:
            if not self._is_to_replace(reader.model()):
                self.require_same(reader)
                return embedder
        with self._storage.write() as writer:
            if (stored := writer.model()) and self._is_to_replace(stored):
                writer.save_embeddings(Model(self.model_name, embedder.fingerprint, stored.name), {})
            self.require_same(writer)
        return embedder

    def _is_to_replace(self, stored: Model | None) -> bool:
        """Only config.toml as it stands now decides, so that two processes never undo each other's work."""
        if not stored or stored.name == self.model_name or not self._differs(stored):
            return False
        return model_in_file(self._storage.folder) == self.model_name

    def _differs(self, stored: Model) -> bool:
        return self._embedder is not None and stored.fingerprint != self._embedder.fingerprint

    def _loaded_model(self) -> "Embedder":
        if self._embedder is None:
            with self._loading:
                self._embedder = self._embedder or self._load()
        return self._embedder

    def _load(self) -> "Embedder":
        from perdure._search.embedder import Embedder

        try:
            if server := served(self.model_name):
                from perdure._search.served import ServedEmbedder

                return ServedEmbedder(self.model_name, *server)
            return Embedder(self.model_name)
        except ModelUnavailable as error:
            self._failure = (time.monotonic(), str(error))
            raise

    def embedder_for_search(self) -> "Embedder":
        if self._embedder is None and self._failure and time.monotonic() < self._failure[0] + _RETRY_SECONDS:
            raise ModelUnavailable(self._failure[1])
        embedder = self._loaded_model()
        with self._storage.read() as reader:
            self.require_same(reader)
        return embedder

    def require_same(self, reader: Reader) -> None:
        stored = reader.model()
        if stored and self._differs(stored):
            raise ModelUnavailable(mismatch(stored.name, self.model_name))

    def follow_settings(self) -> None:
        """If config.toml names another model than the store's, put every passage in the backlog for it."""
        with self._storage.read() as reader:
            stored = reader.model()
        if stored and stored.name != self.model_name == model_in_file(self._storage.folder):
            self.embedder()

    def embed_all(self) -> Iterator[int]:
        """Embed the backlog a batch at a time, each its own commit, yielding how many passages it had."""
        while batch := self._backlog(Selection(), _BATCH_PASSAGES):
            self._save(self._vectors(batch), wait=None)
            yield len(batch)

    def catch_up(self, selection: Selection, first: Sequence[int], seconds: float) -> dict[int, Vector]:
        """Embed a little for a search: the passages in `first`, the newest, then more while time lasts.

        A search never waits for the turn. Vectors that could not be saved are returned by passage instead.
        """
        deadline = time.monotonic() + seconds
        batch = self._backlog(selection, _SEARCH_BATCH_PASSAGES, first[:_SEARCH_BATCH_PASSAGES])
        batch += self._backlog(selection, _SEARCH_BATCH_PASSAGES)
        while batch:
            vectors = self._vectors(batch)
            try:
                self._save(vectors, wait=0)
            except (Busy, StorageFailed):  # They stay pending, and the search says so.
                return {item.passage: vectors[item.digest] for item in batch}
            batch = self._backlog(selection, _SEARCH_BATCH_PASSAGES) if time.monotonic() < deadline else []
        return {}

    def _backlog(
        self, selection: Selection, limit: int, among: Sequence[int] | None = None
    ) -> list[Unembedded]:
        with self._storage.read() as reader:
            return reader.backlog(selection, limit, among)

    def _vectors(self, batch: list[Unembedded]) -> dict[int, Vector]:
        texts = {item.digest: item.text for item in batch}
        return dict(zip(texts, self.embedder().embed(list(texts.values())), strict=True))

    def _save(self, vectors: dict[int, Vector], wait: float | None) -> None:
        assert self._embedder
        with self._storage.write(wait) as writer:
            self.require_same(writer)
            writer.save_embeddings(Model(self.model_name, self._embedder.fingerprint), vectors)


def mismatch(stored: str, configured: str) -> str:
    other = (
        "the files of that model have changed" if stored == configured else f"the model is now {configured}"
    )
    return (
        f"The store's vectors were made by {stored}, but {other}. "
        "Go back to that model, or embed everything again: `perdure index` does if config.toml names "
        "the new model, and `perdure index --rebuild` always does."
    )


def changing(model: Model | None, pending: int) -> list[str]:
    """A notice for as long as a change of model is under way."""
    if not (model and model.replaces and pending):
        return []
    return [
        f"The model is changing from {model.replaces} to {model.name}. {pending:,} passages are found by "
        "keyword alone until the daemon or `perdure index` has embedded them."
    ]
