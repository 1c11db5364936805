"""Vectors from an OpenAI-compatible server, for a model named like `nomic-embed-text@http://localhost:11434/v1`."""

import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import httpx2
import numpy as np

from perdure._base.errors import ModelUnavailable
from perdure._base.secrets import mask
from perdure._search.models.embedder import Vectors, unit

_BATCH_TEXTS = 32
_CONNECT_SECONDS = 3.0
# A search waits this long for its query's vector before it goes on by keyword. A batch may take longer.
_QUERY_SECONDS, _BATCH_SECONDS = 15.0, 120.0
_TOO_LONG = re.compile(r"too (large|long)|context (length|size)", re.IGNORECASE)
# Any model has room for this many characters, so a complaint about fewer has another cause.
_SHORTEST_HALF = 16


class ServedEmbedder:
    """Secrets are masked before they leave."""

    def __init__(self, name: str, model: str, url: str) -> None:
        self.name, self._model, self.dimension = name, model, 0
        self._url = url.rstrip("/").removesuffix("/embeddings")
        if "@" in url:  # The name is stored and shown.
            raise ModelUnavailable("A model's URL may hold no password. Put the key in PERDURE_MODEL_KEY.")
        self.dimension = len(self.embed_query("a"))
        self.fingerprint = f"{model} served with {self.dimension} dimensions"

    def embed(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _BATCH_TEXTS)
        parts = [self._fitted(_sendable(texts[at : at + _BATCH_TEXTS]), _BATCH_SECONDS) for at in starts]
        return np.vstack([np.zeros((0, self.dimension), np.float32), *parts])

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._fitted(_sendable([text]), _QUERY_SECONDS)[0]
        return vector

    def _fitted(self, texts: list[str], seconds: float) -> Vectors:
        """Some servers refuse a whole request for one text beyond their window, which they do not state.

        That text gets the average of its halves. Otherwise it would hold up the backlog for good.
        """
        response = self._post(texts, seconds)
        if response.is_success:
            return self._vectors(response, len(texts))
        complaint = _complaint(response)
        if response.status_code == 413 or _TOO_LONG.search(complaint):
            if middle := len(texts) // 2:
                return np.vstack([self._fitted(half, seconds) for half in (texts[:middle], texts[middle:])])
            if (middle := len(texts[0]) // 2) >= _SHORTEST_HALF:
                halves = self._fitted([texts[0][:middle], texts[0][middle:]], seconds)
                return unit(halves.sum(axis=0, keepdims=True))
        raise self._refusal(f"answered HTTP {response.status_code} ({complaint})")

    def _post(self, texts: list[str], seconds: float) -> httpx2.Response:
        try:
            parts = urlsplit(self._url)
            is_here = parts.hostname in ("localhost", "127.0.0.1", "::1")
            return httpx2.post(
                f"{self._url}{'' if parts.path else '/v1'}/embeddings",
                json={"model": self._model, "input": texts},
                headers={"Authorization": f"Bearer {key}"} if (key := _key()) else {},
                timeout=httpx2.Timeout(seconds, connect=_CONNECT_SECONDS),
                trust_env=not is_here,  # No proxy for this machine.
                verify=parts.scheme == "https",  # Loading certificates takes longer than a local answer.
            )
        except httpx2.TimeoutException:
            raise self._refusal("did not answer in time") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            raise self._refusal("cannot be reached") from None

    def _vectors(self, response: httpx2.Response, count: int) -> Vectors:
        try:
            rows = sorted(response.json()["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            is_whole = vectors.shape == (count, self.dimension or vectors.shape[1] or 1)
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


def _sendable(texts: Sequence[str]) -> list[str]:
    """Masked before any halving, which could cut a secret in two. JSON has no place for lone surrogates."""
    return [mask(text).encode(errors="replace").decode() or " " for text in texts]


def _key() -> str:
    key = os.environ.get("PERDURE_MODEL_KEY", "").strip()
    if not key.isascii() or not key.isprintable():
        raise ModelUnavailable("PERDURE_MODEL_KEY holds characters that no key has. Set it again.")
    return key


def _complaint(response: httpx2.Response) -> str:
    try:
        reply = response.json()
        error = reply.get("error") or reply
        said = str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, AttributeError):
        said = response.reason_phrase
    if key := _key():
        said = said.replace(key, "…")
    return " ".join(said.split())[:300].rstrip(".")
