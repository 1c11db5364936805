"""A chat completion from an OpenAI-compatible server, as a stream of text."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx2

from perdure._base.config import Config
from perdure._base.errors import Error
from perdure._base.secrets import mask

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 120.0  # A local server loads its model and reads the sources before it says anything.
TOTAL_SECONDS = 600.0
_RETRIES = 2
_LONGEST_PAUSE_SECONDS = 5.0
_MOST_CHARACTERS = 20_000
_MOST_BYTES = 32 * 1024 * 1024
_THINKING, _DONE_THINKING = "<think>", "</think>"


class LlmFailed(Error):
    """The configured server gave no answer, or only part of one."""


def complete(config: Config, messages: Sequence[tuple[str, str]]) -> Iterator[str]:
    """`messages` are roles with their texts. Secrets in them are masked before they leave."""
    base = (config.llm_url or "").rstrip("/").removesuffix("/chat/completions")
    body: dict[str, Any] = {
        "messages": [{"role": role, "content": mask(text)} for role, text in messages],
        "stream": True,
    }
    if config.llm_model:
        body["model"] = config.llm_model
    key = os.environ.get("PERDURE_LLM_KEY", "").strip()
    if not key.isascii() or not key.isprintable():
        raise LlmFailed("PERDURE_LLM_KEY holds characters that no key has. Set it again.")
    server = "The LLM server"
    try:
        parts = urlsplit(base)
        server += f" at {parts.netloc.rpartition('@')[2] or base}"
        url = f"{base}{'' if parts.path else '/v1'}/chat/completions"
        with httpx2.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            trust_env=parts.hostname not in ("localhost", "127.0.0.1", "::1"),  # No proxy for this machine.
        ) as client:
            yield from _request(client, url, body)
    except httpx2.TimeoutException:
        raise LlmFailed(f"{server} did not answer in time.") from None
    except (httpx2.ConnectError, httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise LlmFailed(f"{server} cannot be reached. Start it, or correct llm_url.") from None
    except httpx2.HTTPError:
        raise LlmFailed(f"{server} broke off its answer.") from None
    except LlmFailed as failure:
        raise LlmFailed(f"{server} {str(failure).replace(key, '…') if key else failure}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise LlmFailed(f"{server} did not answer as an OpenAI-compatible one does. Check llm_url.") from None


def _request(client: httpx2.Client, url: str, body: dict[str, Any]) -> Iterator[str]:
    for retries_left in range(_RETRIES, -1, -1):
        with client.stream("POST", url, json=body) as response:
            if response.is_success:
                yield from _limited(_without_thoughts(_pieces(response)))
                return
            wait = response.headers.get("Retry-After", "1")
            pause = float(wait) if wait.replace(".", "", 1).isdecimal() else float("inf")
            if response.status_code not in (429, 503) or not retries_left or pause > _LONGEST_PAUSE_SECONDS:
                raise LlmFailed(_refusal(response))
        time.sleep(pause)


def _refusal(response: httpx2.Response) -> str:
    said = next(response.iter_text(), "")[:2000]
    try:
        said = _complaint(json.loads(said))
    except (ValueError, AttributeError):
        said = response.reason_phrase
    advice = {
        401: "Set PERDURE_LLM_KEY.",
        403: "Check PERDURE_LLM_KEY.",
        429: "Try again later.",
    }.get(
        response.status_code, "Check llm_url and llm_model." if response.status_code < 500 else "See its log."
    )
    return f"answered {response.status_code} ({said}). {advice}"


def _complaint(reply: dict[str, Any]) -> str:
    error = reply.get("error") or reply
    return " ".join(str(error.get("message", error) if isinstance(error, dict) else error).split())[:300]


def _pieces(response: httpx2.Response) -> Iterator[str]:
    lines = _lines(response)
    if "json" in response.headers.get("Content-Type", ""):  # A server that does not stream.
        yield json.loads("".join(lines))["choices"][0]["message"]["content"] or ""
        return
    for line in lines:
        if not line.startswith("data:") or not (data := line[len("data:") :].strip()):
            continue
        if data == "[DONE]":
            return
        if (reply := json.loads(data)).get("error"):
            raise LlmFailed(f"failed ({_complaint(reply)}).")
        for choice in (reply.get("choices") or ())[:1]:
            yield (choice.get("delta") or {}).get("content") or ""
            if choice.get("finish_reason"):
                yield "…" if choice["finish_reason"] == "length" else ""
                return
    raise LlmFailed("broke off its answer.")


def _lines(response: httpx2.Response) -> Iterator[str]:
    """Split at newlines alone: `iter_lines` also splits at separators that JSON leaves unescaped."""
    deadline, rest = time.monotonic() + TOTAL_SECONDS, b""
    for data in response.iter_bytes():
        if time.monotonic() > deadline or response.num_bytes_downloaded > _MOST_BYTES:
            raise LlmFailed("did not come to an end.")
        *lines, rest = (rest + data).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    if rest.rstrip().endswith((b"}", b"]")):
        yield rest.decode(errors="replace")


def _without_thoughts(pieces: Iterator[str]) -> Iterator[str]:
    """A reasoning model thinks aloud before it answers, and some servers pass that on as the answer."""
    held = ""
    while len(held) < len(_THINKING) and _THINKING.startswith(held):
        if (piece := next(pieces, None)) is None:
            break
        held = (held + piece).lstrip()
    if held.startswith(_THINKING):
        while _DONE_THINKING not in held and (piece := next(pieces, None)) is not None:
            held = held[-len(_DONE_THINKING) :] + piece
        held = held.partition(_DONE_THINKING)[2]
    yield held
    yield from pieces


def _limited(pieces: Iterable[str]) -> Iterator[str]:
    length = 0
    for piece in pieces:
        if piece := piece if length else piece.lstrip():
            yield piece.encode(errors="replace").decode()
        if (length := length + len(piece)) > _MOST_CHARACTERS:
            raise LlmFailed("did not come to an end.")
    if not length:
        raise LlmFailed("gave an empty answer.")
