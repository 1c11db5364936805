"""Vectors from an OpenAI-compatible server, for a model named like `nomic-embed-text@http://localhost:11434/v1`."""

import itertools
import re
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import httpx2
import numpy as np

from perdure._base.errors import InvalidInput, ModelUnavailable
from perdure._base.redaction import redact
from perdure._embed import http
from perdure._embed.embedder import Vectors, unit

_BATCH_TEXTS = 32
_CONNECT_SECONDS = 3.0
# A search waits this long for its query's vector before it goes on by keyword. A batch may take longer.
_QUERY_SECONDS, _BATCH_SECONDS = 15.0, 120.0
# How long one request waits for a busy server in all: for a search, and for work on the backlog.
_SHORT_WAIT_SECONDS, _LONG_WAIT_SECONDS = 3.0, 130.0
_RETRIES = 7
_TOO_LONG = re.compile(r"too (large|long)|context (length|size)", re.IGNORECASE)
# Any model has room for this many characters, so a complaint about fewer has another cause.
_SHORTEST_HALF = 16
# A server that works embeds this text.
_PROBE = "a"
_ADVICE = "Check that it runs and has that model."


class _Refused(ModelUnavailable):
    """The server gave no vectors. The cause may be one of the texts, or their number."""

    is_too_long = False


class ServedEmbedder:
    """Secrets are masked before they leave."""

    def __init__(self, name: str, model: str, url: str, folder: str, *, patient: bool = False) -> None:
        self.name, self._model, self.dimension = name, model, 0
        self._url = url.rstrip("/").removesuffix("/embeddings")
        self._key = http.Key(folder, "model")
        if "@" in url or "?" in url:  # The name is stored and shown.
            raise ModelUnavailable(f"A model's URL may hold no password or query. {self._key.advise()}")
        self.dimension = self._request([_PROBE], _QUERY_SECONDS, patient).shape[1]
        self.fingerprint = f"{model} served with {self.dimension} dimensions"

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = [vector for vector in self.embed_each(texts, patient=False) if vector is not None]
        if len(vectors) < len(texts):
            raise ModelUnavailable(self._explain("refused a text", "See its log."))
        return np.array(vectors, np.float32).reshape(len(texts), self.dimension)

    def embed_each(self, texts: Sequence[str], *, patient: bool) -> list[Vectors | None]:
        """A refused batch is halved, until it is small enough for the server or is the one text at fault."""
        masked = [_mask(text) for text in texts]
        vectors: list[Vectors | None] = []
        size = _BATCH_TEXTS
        while batch := masked[len(vectors) : len(vectors) + size]:
            try:
                vectors.extend(self._request_in_parts(batch, _BATCH_SECONDS, patient))
            except _Refused:
                if len(batch) > 1:
                    size = (len(batch) + 1) // 2
                else:
                    vectors.append(self._retry_alone(batch[0], patient))
                    size = _BATCH_TEXTS
        return vectors

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._request_in_parts([_mask(text)], _QUERY_SECONDS, patient=False)[0]
        return vector

    def _retry_alone(self, text: str, patient: bool) -> Vectors | None:
        """The text is at fault only if the server embeds another, and then refuses this one again."""
        self._request([_PROBE], _BATCH_SECONDS, patient)
        try:
            vector: Vectors = self._request_in_parts([text], _BATCH_SECONDS, patient)[0]
        except _Refused:
            return None
        return vector

    def _request_in_parts(self, texts: list[str], seconds: float, patient: bool) -> Vectors:
        """A single text that is too long for the server gets the average of its halves."""
        try:
            return self._request(texts, seconds, patient)
        except _Refused as refusal:
            middle = len(texts[0]) // 2
            if len(texts) > 1 or not refusal.is_too_long or middle < _SHORTEST_HALF:
                raise
        halves = texts[0][:middle], texts[0][middle:]
        first, second = (self._request_in_parts([half], seconds, patient) for half in halves)
        return unit(first + second)

    def _request(self, texts: list[str], seconds: float, patient: bool) -> Vectors:
        try:
            key = self._key.read()
        except InvalidInput as error:
            raise ModelUnavailable(str(error)) from None
        wait_left = _LONG_WAIT_SECONDS if patient else _SHORT_WAIT_SECONDS
        for attempt in itertools.count():
            response = self._post(texts, key, seconds)
            if response.is_success:
                return self._read_vectors(response, len(texts))
            pause = http.read_pause(response, 2.0**attempt)
            if response.status_code not in http.BUSY_STATUSES or attempt == _RETRIES or pause > wait_left:
                break
            wait_left -= pause
            time.sleep(pause)
        raise self._make_error(response, key)

    def _post(self, texts: list[str], key: str, seconds: float) -> httpx2.Response:
        try:
            url = f"{self._url}{'' if urlsplit(self._url).path else '/v1'}/embeddings"
            with http.open_client(url, key, httpx2.Timeout(seconds, connect=_CONNECT_SECONDS)) as client:
                return client.post(url, json={"model": self._model, "input": texts})
        except http.PROXY_ERRORS:
            message = self._explain("cannot be reached through the proxy", http.PROXY_ADVICE)
        except httpx2.TimeoutException:
            message = self._explain("did not answer in time")
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            message = self._explain("cannot be reached")
        raise ModelUnavailable(message)

    def _read_vectors(self, response: httpx2.Response, count: int) -> Vectors:
        try:
            rows = sorted(response.json()["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            is_whole = vectors.shape == (count, self.dimension or vectors.shape[1] or 1)
        except (ValueError, LookupError, TypeError, AttributeError):
            is_whole = False
        if not is_whole or not np.isfinite(vectors).all():
            raise _Refused(self._explain("did not give one vector of the usual length for each text"))
        return unit(vectors)

    def _make_error(self, response: httpx2.Response, key: str) -> ModelUnavailable:
        status, complaint = response.status_code, _read_complaint(response, key)
        cause = f"answered HTTP {status} ({complaint})"
        if status in http.BUSY_STATUSES:
            return ModelUnavailable(self._explain(cause, "Try again later."))
        refusal = _Refused(self._explain(cause, self._key.advise() if status in (401, 403) else _ADVICE))
        refusal.is_too_long = status == 413 or bool(_TOO_LONG.search(complaint))
        return refusal

    def _explain(self, cause: str, advice: str = _ADVICE) -> str:
        return f"The server of the model {self.name} {cause}. {advice}"


def _mask(text: str) -> str:
    """Before any halving, which could cut a secret in two. JSON has no place for lone surrogates."""
    return redact(text).encode(errors="replace").decode() or " "


def _read_complaint(response: httpx2.Response, key: str) -> str:
    try:
        reply = response.json()
        error = reply.get("error") or reply
        said = str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, AttributeError):
        said = response.reason_phrase
    if key:
        said = said.replace(key, "…")
    return " ".join(said.split())[:300].rstrip(".")
