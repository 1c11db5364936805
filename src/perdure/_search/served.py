"""Vectors from an OpenAI-compatible server, for a model named like `nomic-embed-text@http://localhost:11434/v1`."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

import httpx2
import numpy as np

from perdure._base.errors import ModelUnavailable
from perdure._base.secrets import mask
from perdure._search.embedder import Embedder, Vectors, unit

_BATCH_TEXTS = 32
_CONNECT_SECONDS = 3.0
# A search waits this long for its query's vector before it goes on by keyword. A batch may take longer.
_QUERY_SECONDS, _BATCH_SECONDS = 15.0, 120.0


class ServedEmbedder(Embedder):
    """It shares the local model's interface and none of its files. Secrets are masked before they leave."""

    def __init__(self, name: str, model: str, url: str) -> None:
        self.name, self._model, self.dimension = name, model, 0
        self._url = url.rstrip("/").removesuffix("/embeddings")
        if "@" in url:  # The name is stored and shown.
            raise ModelUnavailable("A model's URL may hold no password. Put the key in PERDURE_MODEL_KEY.")
        self.dimension = len(self.embed_query("a"))
        self.fingerprint = f"{model} served with {self.dimension} dimensions"

    def embed(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _BATCH_TEXTS)
        parts = [self._ask(texts[start : start + _BATCH_TEXTS], _BATCH_SECONDS) for start in starts]
        return np.vstack([np.zeros((0, self.dimension), np.float32), *parts])

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._ask([text], _QUERY_SECONDS)[0]
        return vector

    def _ask(self, texts: Sequence[str], seconds: float) -> Vectors:
        key = os.environ.get("PERDURE_MODEL_KEY", "").strip()
        try:
            parts = urlsplit(self._url)
            response = httpx2.post(
                f"{self._url}{'' if parts.path else '/v1'}/embeddings",
                json={"model": self._model, "input": [mask(text) or " " for text in texts]},
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx2.Timeout(seconds, connect=_CONNECT_SECONDS),
                trust_env=parts.hostname
                not in ("localhost", "127.0.0.1", "::1"),  # No proxy for this machine.
                verify=parts.scheme == "https",  # Loading certificates takes longer than a local answer.
            )
        except httpx2.TimeoutException:
            raise self._refusal("did not answer in time") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            raise self._refusal("cannot be reached") from None
        if not response.is_success:
            raise self._refusal(f"answered HTTP {response.status_code}")
        try:
            rows = sorted(response.json()["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            is_whole = vectors.shape == (len(texts), self.dimension or vectors.shape[1] or 1)
        except (ValueError, LookupError, TypeError, AttributeError):
            is_whole = False
        if not is_whole or not np.isfinite(vectors).all():
            raise self._refusal("did not give one vector of the usual length for each text")
        return unit(vectors)

    def _refusal(self, cause: str) -> ModelUnavailable:
        return ModelUnavailable(
            f"The server of the model {self.name} {cause}. "
            "Check that it runs and has that model, and set PERDURE_MODEL_KEY if it needs a key."
        )
