"""Requests to OpenAI-compatible servers: keys, proxies and rate limits, and the embedder that uses them.

A served model has a name like `nomic-embed-text@http://localhost:11434/v1`.
"""

import itertools
import os
import re
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import httpx2
import numpy as np
import socksio

from perdure._base.decoding import Unreadable, decode
from perdure._base.errors import InvalidInput, ModelUnavailable
from perdure._base.redaction import redact
from perdure._embed.embedder import Vectors, normalize

_BATCH_TEXTS = 32
_CONNECT_SECONDS = 3.0
# A search waits this long for its query's vector before it goes on by keyword. A batch may take longer.
_QUERY_SECONDS, _BATCH_SECONDS = 15.0, 120.0
# How long one request waits for a busy server in all: for a search, and for work on the backlog.
_SHORT_WAIT_SECONDS, _LONG_WAIT_SECONDS = 3.0, 130.0
_RETRIES = 7
_TOO_LONG = re.compile(r"too (large|long)|context (length|size)", re.IGNORECASE)
# Every model accepts this many characters, so an error about a shorter text has another cause.
_SHORTEST_HALF = 16
# A server that works embeds this text.
_PROBE = "a"
_ADVICE = "Check that it runs and has that model."


# httpx passes on socksio's own error when a proxy does not speak SOCKS.
PROXY_ERRORS = (httpx2.ProxyError, socksio.ProtocolError)
PROXY_ADVICE = "Check ALL_PROXY, HTTPS_PROXY and HTTP_PROXY, or put the server in NO_PROXY."
BUSY_STATUSES = (429, 503)


class Key(NamedTuple):
    """Where a server's key is kept. The file also works for a daemon that lacks the variable."""

    folder: str
    server: Literal["model", "llm"]

    @property
    def path(self) -> str:
        return os.path.join(self.folder, f"{self.server}.key")

    @property
    def variable(self) -> str:
        return f"PERDURE_{self.server.upper()}_KEY"

    def read(self) -> str:
        """The variable if it is set, else the file, else nothing."""
        key, source = os.environ.get(self.variable, "").strip(), self.variable
        if not key and os.path.lexists(source := self.path):
            try:
                with open(source, "rb") as file:
                    key = decode(file.read())[0].strip()
            except Unreadable:
                raise InvalidInput(f"{source} is not a text file. Put only the key in it.") from None
            except OSError as error:
                raise InvalidInput(f"{source} cannot be read ({error.strerror}). Correct it.") from None
        if not key.isascii() or not key.isprintable():
            raise InvalidInput(f"{source} must hold only the key, as one line of ASCII. Correct it.")
        return key

    def advise(self) -> str:
        if os.environ.get(self.variable, "").strip():
            return f"Correct {self.variable}, or unset it and put the key in {self.path}."
        return f"Put its key in {self.path}."


def open_client(url: str, key: str, timeout: httpx2.Timeout) -> httpx2.Client:
    """A client that uses the proxy variables, unless the server is on this machine."""
    parts = urlsplit(url)
    is_loopback = parts.hostname in ("localhost", "127.0.0.1", "::1")
    try:
        return httpx2.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout,
            trust_env=not is_loopback,
            verify=parts.scheme == "https"
            or not is_loopback,  # Certificates load slower than a local answer.
        )
    except (ValueError, httpx2.InvalidURL):
        raise httpx2.ProxyError("A proxy variable is not a URL of a supported kind.") from None


def read_pause(response: httpx2.Response, default: float) -> float:
    """The seconds that a busy server asks a client to wait."""
    stated = response.headers.get("Retry-After", "")
    return float(stated) if stated.replace(".", "", 1).isdecimal() else default


class _Refused(ModelUnavailable):
    """The server gave no vectors. The cause may be one of the texts, or their number."""

    is_too_long = False


class ServedEmbedder:
    """Embeds through a server. Secrets are masked before a text is sent."""

    def __init__(self, name: str, model: str, url: str, folder: str, *, patient: bool = False) -> None:
        self.name, self._model, self.dimension = name, model, 0
        self._url = url.rstrip("/").removesuffix("/embeddings")
        self._key = Key(folder, "model")
        if "@" in url or "?" in url:  # The name is stored and shown.
            raise ModelUnavailable(f"A model's URL may hold no password or query. {self._key.advise()}")
        self.dimension = self._request([_PROBE], _QUERY_SECONDS, patient).shape[1]
        self.fingerprint = f"{model} served with {self.dimension} dimensions"

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = [vector for vector in self.embed_each(texts, patient=False) if vector is not None]
        if len(vectors) < len(texts):
            raise ModelUnavailable(self._format_error("refused a text", "See its log."))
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
        return normalize(first + second)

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
            pause = read_pause(response, 2.0**attempt)
            if response.status_code not in BUSY_STATUSES or attempt == _RETRIES or pause > wait_left:
                break
            wait_left -= pause
            time.sleep(pause)
        raise self._make_error(response, key)

    def _post(self, texts: list[str], key: str, seconds: float) -> httpx2.Response:
        try:
            url = f"{self._url}{'' if urlsplit(self._url).path else '/v1'}/embeddings"
            with open_client(url, key, httpx2.Timeout(seconds, connect=_CONNECT_SECONDS)) as client:
                return client.post(url, json={"model": self._model, "input": texts})
        except PROXY_ERRORS:
            message = self._format_error("cannot be reached through the proxy", PROXY_ADVICE)
        except httpx2.TimeoutException:
            message = self._format_error("did not answer in time")
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            message = self._format_error("cannot be reached")
        raise ModelUnavailable(message)

    def _read_vectors(self, response: httpx2.Response, count: int) -> Vectors:
        try:
            rows = sorted(response.json()["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            is_valid = vectors.shape == (count, self.dimension or vectors.shape[1] or 1)
        except (ValueError, LookupError, TypeError, AttributeError):
            is_valid = False
        if not is_valid or not np.isfinite(vectors).all():
            raise _Refused(self._format_error("did not give one vector of the expected length for each text"))
        return normalize(vectors)

    def _make_error(self, response: httpx2.Response, key: str) -> ModelUnavailable:
        status, detail = response.status_code, _read_error(response, key)
        cause = f"answered HTTP {status} ({detail})"
        if status in BUSY_STATUSES:
            return ModelUnavailable(self._format_error(cause, "Try again later."))
        refusal = _Refused(self._format_error(cause, self._key.advise() if status in (401, 403) else _ADVICE))
        refusal.is_too_long = status == 413 or bool(_TOO_LONG.search(detail))
        return refusal

    def _format_error(self, cause: str, advice: str = _ADVICE) -> str:
        return f"The server of the model {self.name} {cause}. {advice}"


def _mask(text: str) -> str:
    """Mask before halving, which could split a secret. Lone surrogates are not valid in JSON."""
    return redact(text).encode(errors="replace").decode() or " "


def _read_error(response: httpx2.Response, key: str) -> str:
    try:
        reply = response.json()
        error = reply.get("error") or reply
        message = str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, AttributeError):
        message = response.reason_phrase
    if key:
        message = message.replace(key, "…")
    return " ".join(message.split())[:300].rstrip(".")
