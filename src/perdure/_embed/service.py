"""Loads a store's model once, and embeds the passages in the backlog."""

import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from perdure._base.config import read_configured_model
from perdure._base.errors import Busy, Damaged, ModelUnavailable, StorageFailed
from perdure._base.filters import Filter
from perdure._base.platform import atomic_write
from perdure._base.records import Hit, Vector
from perdure._base.redaction import redact
from perdure._embed.model_files import DEFAULT_MODEL, is_local, parse_served
from perdure._embed.order import BatchOrder
from perdure._storage import halves
from perdure._storage.protocol import Model, Reader, Storage, Unembedded, Writer

if TYPE_CHECKING:
    from perdure._embed.embedder import Embedder


_NAMED_RECORDS = 3


class Refusal(NamedTuple):
    passage: int
    digest: int
    time: float


class Refusals:
    """The passages that a model's server refused. They stay pending, and do not block the others.

    The list is in run/ and holds no text. If it is lost, the next refusal adds the passage again.
    """

    def __init__(self, folder: str, model: str) -> None:
        self._path = os.path.join(folder, "run", "refused.json")
        self._model = model

    def find_pending(self, reader: Reader, since: float = 0.0) -> list[Refusal]:
        """The refusals since a time whose passages are unchanged and still have no vector."""
        now = time.time()
        if not (entries := [one for one in self._read() if since <= one.time <= now]):
            return []
        waiting = reader.backlog(Filter(), len(entries), [one.passage for one in entries])
        current = {(item.passage, item.digest) for item in waiting}
        return [one for one in entries if (one.passage, one.digest) in current]

    def add(self, reader: Reader, items: Sequence[Unembedded]) -> None:
        entries = {one.passage: one for one in self.find_pending(reader)}
        entries |= {item.passage: Refusal(item.passage, item.digest, time.time()) for item in items}
        try:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            with atomic_write(self._path) as file:
                file.write(json.dumps({self._model: list(entries.values())}).encode())
        except OSError as error:
            raise ModelUnavailable(
                f"The model's server refused a passage, and {self._path} cannot be written to note that "
                f"({error.strerror}). Check that folder."
            ) from None

    def describe(self, reader: Reader) -> list[str]:
        if not (refused := self.find_pending(reader)):
            return []
        hits = reader.hits({one.passage: 0.0 for one in refused})
        ids = list(dict.fromkeys(hit.id for hit in hits))
        more = f" and {len(ids) - _NAMED_RECORDS:,} more" if len(ids) > _NAMED_RECORDS else ""
        return [
            f"The server of the model {self._model} refused {len(refused):,} "
            f"passage{'s' if len(refused) > 1 else ''}, in {', '.join(ids[:_NAMED_RECORDS])}{more}. "
            "That text is found by keyword only. See the server's log, then run `perdure index` to try again."
        ]

    def _read(self) -> list[Refusal]:
        try:
            with open(self._path, "rb") as file:
                return [Refusal(*row) for row in json.load(file)[self._model]]
        except (OSError, ValueError, LookupError, TypeError):
            return []


# About a second of work, so an interrupted run loses little.
_BATCH_PASSAGES = 128
_SEARCH_BATCH_PASSAGES = 24
# A search waits this long for the write lock: enough for an ordinary write, but not for an import.
_SEARCH_LOCK_SECONDS = 0.25
# After the model failed to load, searches do not try again for this long.
_RETRY_SECONDS = 15.0
# How often to look again while a team's other clients have claimed all that is left.
_CLAIMED_SECONDS = 0.2
# Searches and the daemon skip a passage for this long after a server has refused it.
_REFUSED_SECONDS = 3600.0


class EmbeddingService:
    def __init__(self, storage: Storage, model: str | None) -> None:
        self.model_name = model or DEFAULT_MODEL
        self._storage = storage
        self._is_shared = storage.machine is not None
        self._follows_store = self._is_shared and model is None
        self._embedder: Embedder | None = None
        self._failure: tuple[float, str] | None = None
        self._loading = threading.Lock()
        if self._follows_store:
            self._read_stored_model()

    @property
    def is_served(self) -> bool:
        return parse_served(self.model_name) is not None

    @property
    def refusals(self) -> Refusals:
        return Refusals(self._storage.folder, self.model_name)

    def _read_stored_model(self) -> Model | None:
        """In a team a client without a setting uses the store's model, unless that is on some server."""
        with self._storage.read() as reader:
            stored = reader.model()
        if (
            self._follows_store
            and stored
            and stored.name != self.model_name
            and not parse_served(stored.name)
        ):
            with self._loading:
                self.model_name, self._embedder, self._failure = stored.name, None, None
        return stored

    def embedder(self, *, patient: bool = False) -> "Embedder":
        """Return the model. Raise unless it made the store's vectors or is to replace the one that did."""
        stored = self._read_stored_model()
        embedder = self._load_once(patient)
        if not self._should_replace(stored):
            self._require_same(stored)
            return embedder
        with self._storage.write() as writer:
            if (stored := writer.model()) and self._should_replace(stored):
                writer.save_embeddings(Model(self.model_name, embedder.fingerprint, stored.name), {})
            self._require_same(writer.model())
        return embedder

    def _should_replace(self, stored: Model | None) -> bool:
        """Only the current config.toml decides, so that two processes never undo each other's work.

        Each member of a team has a config.toml, so there only a rebuild changes the model.
        """
        if self._is_shared or not stored or stored.name == self.model_name or not self._is_different(stored):
            return False
        return read_configured_model(self._storage.folder) == self.model_name

    def _is_different(self, stored: Model) -> bool:
        return self._embedder is not None and stored.fingerprint != self._embedder.fingerprint

    def _load_once(self, patient: bool = False) -> "Embedder":
        if (embedder := self._embedder) is None:
            with self._loading:
                try:
                    embedder = self._embedder = self._embedder or self._load(patient)
                except ModelUnavailable as error:
                    self._failure = (time.monotonic(), str(error))
                    raise
        return embedder

    def _load(self, patient: bool) -> "Embedder":
        if server := parse_served(self.model_name):
            from perdure._embed.remote import ServedEmbedder

            return ServedEmbedder(self.model_name, *server, self._storage.folder, patient=patient)
        from perdure._embed.onnx import LocalEmbedder

        return LocalEmbedder(self.model_name)

    def get_if_ready(self) -> "EmbeddingService | None":
        """This service, unless its model would have to be downloaded first."""
        return self if is_local(self.model_name) else None

    def embedder_for_search(self) -> "Embedder":
        stored = self._read_stored_model()
        if self._embedder is None and self._failure and time.monotonic() < self._failure[0] + _RETRY_SECONDS:
            raise ModelUnavailable(self._failure[1])
        embedder = self._load_once()
        self._require_same(stored)
        return embedder

    def start_query(self, query: str) -> Callable[[], Vector]:
        """Start to embed a query, so that a search can look up its words meanwhile.

        Return a function that waits for the vector.
        """
        embedder = self.embedder_for_search()
        if self.is_served:  # A search must not keep its read open while a server answers.
            vector = embedder.embed_query(query)
            return lambda: vector
        from concurrent.futures import Future

        future: Future[Vector] = Future()

        def embed() -> None:
            try:
                future.set_result(embedder.embed_query(query))
            except Exception as error:  # noqa: BLE001  The search raises it.
                future.set_exception(error)

        threading.Thread(target=embed, name="perdure-query").start()
        return future.result

    def check_model(self, reader: Reader) -> list[str]:
        """Raise if another model made the store's vectors. Return a notice while the model is changing."""
        stored = reader.model()
        self._require_same(stored)
        return describe_model_change(stored, reader.pending()) if stored and stored.replaces else []

    def _require_same(self, stored: Model | None) -> None:
        if stored and self._is_different(stored):
            raise ModelUnavailable(describe_model_mismatch(stored.name, self.model_name))

    def follow_settings(self) -> None:
        """If config.toml names another model than the store's, put every passage in the backlog for it."""
        stored = self._read_stored_model()
        if (
            not self._is_shared
            and stored
            and stored.name != self.model_name == read_configured_model(self._storage.folder)
        ):
            self.embedder()

    def set_team_model(self) -> None:
        """Before a rebuild, make this client's model the team's model. Other clients then use it too."""
        if self._is_shared:
            stored = self._read_stored_model()
            if stored and (fingerprint := self._load_once().fingerprint) != stored.fingerprint:
                with self._storage.write() as writer:
                    writer.save_embeddings(Model(self.model_name, fingerprint, stored.name), {})

    def embed_all(self, *, retry_refused: bool = True) -> Iterator[int]:
        """Embed the backlog a batch at a time, each its own commit, yielding how many got a vector."""
        since = time.time() - (0 if retry_refused else _REFUSED_SECONDS)
        order = BatchOrder(_BATCH_PASSAGES)
        while True:
            with self._storage.read() as reader:
                refused = {one.passage for one in self.refusals.find_pending(reader, since)}
                if not (chosen := order.choose(reader, refused)):
                    return
            self.embedder(patient=True)  # A client that cannot embed must not claim what others could.
            batch = self._claim(Filter(), _BATCH_PASSAGES, refused, chosen)
            if batch := batch or self._claim(Filter(), _BATCH_PASSAGES, refused):  # Others took the chosen.
                model, vectors = self._embed_batch(batch, patient=True)
                self._save(batch, model, vectors, wait=None)
                yield sum(item.digest in vectors for item in batch)
            else:
                time.sleep(_CLAIMED_SECONDS)
                yield 0

    def _find_refused(self, reader: Reader) -> set[int]:
        """The passages that are not yet due to be tried again."""
        return {one.passage for one in self.refusals.find_pending(reader, time.time() - _REFUSED_SECONDS)}

    def _claim(
        self, selection: Filter, limit: int, refused: set[int], among: Sequence[int] | None = None
    ) -> list[Unembedded]:
        claimed = self._storage.claim(selection, limit + len(refused), among)
        return [item for item in claimed if item.passage not in refused][:limit]

    def embed_for_search(self, selection: Filter, first: Sequence[int], seconds: float) -> None:
        """Embed the passages in `first`, the newest passages, and then more for up to `seconds`.

        If the vectors cannot be saved at once, the passages stay pending and are found by keyword.
        """
        deadline = time.monotonic() + seconds
        with self._storage.read() as reader:
            refused = self._find_refused(reader)
        batch = self._claim(selection, _SEARCH_BATCH_PASSAGES, refused, first[:_SEARCH_BATCH_PASSAGES])
        batch += self._claim(selection, _SEARCH_BATCH_PASSAGES, refused)
        while batch:
            model, vectors = self._embed_batch(batch, patient=False)
            try:
                self._save(batch, model, vectors, wait=_SEARCH_LOCK_SECONDS)
            except Damaged:
                raise
            except (Busy, StorageFailed):  # They stay pending, and the search says so.
                return
            refused |= {item.passage for item in batch if item.digest not in vectors}
            has_time = time.monotonic() < deadline
            batch = self._claim(selection, _SEARCH_BATCH_PASSAGES, refused) if has_time else []

    def _embed_batch(self, batch: list[Unembedded], patient: bool) -> tuple[Model, dict[int, Vector]]:
        """The vectors by digest. Passages that the model refuses are listed in `refusals` instead."""
        embedder = self.embedder()
        texts = self._mask(batch) if self.is_served else {item.digest: item.text for item in batch}
        results = dict(zip(texts, embedder.embed_each(list(texts.values()), patient=patient), strict=True))
        vectors: dict[int, Vector] = {
            digest: vector for digest, vector in results.items() if vector is not None
        }
        if refused := [item for item in batch if item.digest not in vectors]:
            with self._storage.read() as reader:
                self.refusals.add(reader, refused)
        return Model(self.model_name, embedder.fingerprint), vectors

    def _mask(self, batch: list[Unembedded]) -> dict[int, str]:
        """The masked texts by digest, without those of passages that were removed meanwhile."""
        with self._storage.read() as reader:
            masker = Masker(reader)
            return {
                item.digest: masker.mask(hit, item.text)
                for item in batch
                for hit in reader.hits({item.passage: 0.0})
            }

    def _save(
        self, batch: list[Unembedded], model: Model, vectors: dict[int, Vector], wait: float | None
    ) -> None:
        for is_private in (True, False):
            digests = {item.digest for item in batch if halves.is_private_passage(item.passage) == is_private}
            if digests:
                part = {digest: vector for digest, vector in vectors.items() if digest in digests}
                self._save_in(halves.choose(self._storage, is_private), model, part, wait)

    def _save_in(self, half: Storage, model: Model, vectors: dict[int, Vector], wait: float | None) -> None:
        def save(writer: Writer) -> None:
            stored = writer.model()
            if stored and stored.fingerprint != model.fingerprint:
                raise ModelUnavailable(describe_model_mismatch(stored.name, model.name))
            # A team keeps the first name, since another client's may be a path that only it has.
            writer.save_embeddings(stored if stored and self._is_shared else model, vectors)

        half.transact(save, wait)


def describe_model_mismatch(stored: str, configured: str) -> str:
    other = (
        "the files of that model have changed" if stored == configured else f"the model is now {configured}"
    )
    return (
        f"The store's vectors were made by {stored}, but {other}. "
        "Go back to that model, or embed everything again: `perdure index` does in a folder whose "
        "config.toml names the new model, and `perdure index --rebuild` always does."
    )


def describe_model_change(model: Model | None, pending: int) -> list[str]:
    """A notice for as long as a change of model is under way."""
    if not (model and model.replaces and pending):
        return []
    return [
        f"The model is changing from {model.replaces} to {model.name}. {pending:,} passages are found by "
        "keyword alone until the daemon or `perdure index` has embedded them."
    ]


_WORD = re.compile(r"[^\W_]+")
_MASK = "[masked]"


class _Secrets(NamedTuple):
    """What redaction does to the words of one record."""

    removed: frozenset[str]
    removed_text: str
    """The same words in one string, to find a word that a passage holds only in part."""
    kept: frozenset[str]


class Masker:
    """Masks part of a record. The middle of a key, for example, is recognised only in the whole record."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._secrets: dict[tuple[str, str], _Secrets] = {}

    def mask(self, hit: Hit, text: str, *, joined: bool = False) -> str:
        """Mask a text that was taken from the hit's record.

        If lines were `joined`, a word that is a secret anywhere in the record is masked everywhere.
        """
        removed, removed_text, kept = self._find_secrets(hit)

        def replace(match: re.Match[str]) -> str:
            word = match[0]
            is_secret = (joined and word in removed) if word in kept else word in removed_text
            return _MASK if is_secret else word

        text = redact(text)
        return _WORD.sub(replace, text) if removed else text

    def _find_secrets(self, hit: Hit) -> _Secrets:
        if (hit.collection, hit.id) not in self._secrets:
            record = self._reader.get(hit.collection, [hit.id]).get(hit.id) or hit
            whole = record.text or ""
            masked = redact(whole)
            kept = Counter(_WORD.findall(masked) if masked != whole else ())
            removed = Counter(_WORD.findall(whole)) - kept if kept else Counter()
            self._secrets[hit.collection, hit.id] = _Secrets(
                frozenset(removed), " ".join(removed), frozenset(kept)
            )
        return self._secrets[hit.collection, hit.id]
