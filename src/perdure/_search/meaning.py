"""A store's model: loading it once, and working off the passages that await a vector."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from perdure._base.config import model_in_file
from perdure._base.errors import Busy, Damaged, ModelUnavailable, StorageFailed
from perdure._base.filters import Selection
from perdure._base.records import Vector
from perdure._search.models.model_files import DEFAULT_MODEL, served
from perdure._storage.protocol import Model, Reader, Storage, Unembedded

if TYPE_CHECKING:
    from perdure._search.models.embedder import Embedder

# About a second's work, which is all that an interrupted run has to do again.
_BATCH_PASSAGES = 128
_SEARCH_BATCH_PASSAGES = 24
# Searches in one process do not each wait for a download that has just failed.
_RETRY_SECONDS = 15.0
# How often to look again while a team's other clients have claimed all that is left.
_CLAIMED_SECONDS = 0.2


class Meaning:
    def __init__(self, storage: Storage, model: str | None) -> None:
        self.model_name = model or DEFAULT_MODEL
        self._storage = storage
        self._is_shared = storage.machine is not None
        self._follows_store = self._is_shared and model is None
        self._embedder: Embedder | None = None
        self._failure: tuple[float, str] | None = None
        self._loading = threading.Lock()
        if self._follows_store:
            self._stored_model()

    def _stored_model(self) -> Model | None:
        """In a team a client without a setting uses the store's model, unless that is on some server."""
        with self._storage.read() as reader:
            stored = reader.model()
        if self._follows_store and stored and stored.name != self.model_name and not served(stored.name):
            with self._loading:
                self.model_name, self._embedder, self._failure = stored.name, None, None
        return stored

    def embedder(self) -> "Embedder":
        """The model, provided that it made the store's vectors or that the store is to change to it."""
        stored = self._stored_model()
        embedder = self._loaded_model()
        if not self._is_to_replace(stored):
            self._require(stored)
            return embedder
        with self._storage.write() as writer:
            if (stored := writer.model()) and self._is_to_replace(stored):
                writer.save_embeddings(Model(self.model_name, embedder.fingerprint, stored.name), {})
            self.require_same(writer)
        return embedder

    def _is_to_replace(self, stored: Model | None) -> bool:
        """Only config.toml as it stands now decides, so that two processes never undo each other's work.

        A team has many of those, so there only a rebuild changes the model.
        """
        if self._is_shared or not stored or stored.name == self.model_name or not self._differs(stored):
            return False
        return model_in_file(self._storage.folder) == self.model_name

    def _differs(self, stored: Model) -> bool:
        return self._embedder is not None and stored.fingerprint != self._embedder.fingerprint

    def _loaded_model(self) -> "Embedder":
        if (embedder := self._embedder) is None:
            with self._loading:
                embedder = self._embedder = self._embedder or self._load()
        return embedder

    def _load(self) -> "Embedder":
        from perdure._search.models.local import LocalEmbedder

        try:
            if server := served(self.model_name):
                from perdure._search.models.served import ServedEmbedder

                return ServedEmbedder(self.model_name, *server)
            return LocalEmbedder(self.model_name)
        except ModelUnavailable as error:
            self._failure = (time.monotonic(), str(error))
            raise

    def embedder_for_search(self) -> "Embedder":
        stored = self._stored_model()
        if self._embedder is None and self._failure and time.monotonic() < self._failure[0] + _RETRY_SECONDS:
            raise ModelUnavailable(self._failure[1])
        embedder = self._loaded_model()
        self._require(stored)
        return embedder

    def require_same(self, reader: Reader) -> None:
        self._require(reader.model())

    def _require(self, stored: Model | None) -> None:
        if stored and self._differs(stored):
            raise ModelUnavailable(mismatch(stored.name, self.model_name))

    def follow_settings(self) -> None:
        """If config.toml names another model than the store's, put every passage in the backlog for it."""
        stored = self._stored_model()
        if (
            not self._is_shared
            and stored
            and stored.name != self.model_name == model_in_file(self._storage.folder)
        ):
            self.embedder()

    def take_over(self) -> None:
        """Ahead of a rebuild, make this client's model that of its team. The others then follow."""
        if self._is_shared:
            stored = self._stored_model()
            if stored and (fingerprint := self._loaded_model().fingerprint) != stored.fingerprint:
                with self._storage.write() as writer:
                    writer.save_embeddings(Model(self.model_name, fingerprint, stored.name), {})

    def embed_all(self) -> Iterator[int]:
        """Embed the backlog a batch at a time, each its own commit, yielding how many passages it had."""
        while self._is_behind():
            self.embedder()  # A client that cannot embed must not claim what others could.
            if batch := self._storage.claim(Selection(), _BATCH_PASSAGES):
                self._save(*self._vectors(batch), wait=None)
            else:
                time.sleep(_CLAIMED_SECONDS)
            yield len(batch)

    def _is_behind(self) -> bool:
        with self._storage.read() as reader:
            return bool(reader.backlog(Selection(), 1))

    def catch_up(self, selection: Selection, first: Sequence[int], seconds: float) -> dict[int, Vector]:
        """Embed a little for a search: the passages in `first`, the newest, then more while time lasts.

        A search never waits for the turn. Vectors that could not be saved are returned by passage instead.
        """
        deadline = time.monotonic() + seconds
        batch = self._storage.claim(selection, _SEARCH_BATCH_PASSAGES, first[:_SEARCH_BATCH_PASSAGES])
        batch += self._storage.claim(selection, _SEARCH_BATCH_PASSAGES)
        while batch:
            model, vectors = self._vectors(batch)
            try:
                self._save(model, vectors, wait=0)
            except Damaged:
                raise
            except (Busy, StorageFailed):  # They stay pending, and the search says so.
                return {item.passage: vectors[item.digest] for item in batch}
            batch = (
                self._storage.claim(selection, _SEARCH_BATCH_PASSAGES) if time.monotonic() < deadline else []
            )
        return {}

    def _vectors(self, batch: list[Unembedded]) -> tuple[Model, dict[int, Vector]]:
        texts, embedder = {item.digest: item.text for item in batch}, self.embedder()
        model = Model(self.model_name, embedder.fingerprint)
        return model, dict(zip(texts, embedder.embed(list(texts.values())), strict=True))

    def _save(self, model: Model, vectors: dict[int, Vector], wait: float | None) -> None:
        with self._storage.write(wait) as writer:
            stored = writer.model()
            if stored and stored.fingerprint != model.fingerprint:
                raise ModelUnavailable(mismatch(stored.name, model.name))
            # In a team the first name stands, so that one client's path to the same files misleads nobody.
            writer.save_embeddings(stored if stored and self._is_shared else model, vectors)


def mismatch(stored: str, configured: str) -> str:
    other = (
        "the files of that model have changed" if stored == configured else f"the model is now {configured}"
    )
    return (
        f"The store's vectors were made by {stored}, but {other}. "
        "Go back to that model, or embed everything again: `perdure index` does in a folder whose "
        "config.toml names the new model, and `perdure index --rebuild` always does."
    )


def changing(model: Model | None, pending: int) -> list[str]:
    """A notice for as long as a change of model is under way."""
    if not (model and model.replaces and pending):
        return []
    return [
        f"The model is changing from {model.replaces} to {model.name}. {pending:,} passages are found by "
        "keyword alone until the daemon or `perdure index` has embedded them."
    ]
