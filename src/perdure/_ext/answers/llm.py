"""A chat completion from an OpenAI-compatible server, as a stream of text."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

from perdure._base.config import Config
from perdure._base.errors import Error, InvalidInput
from perdure._base.redaction import redact
from perdure._embed import remote

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 120.0  # A local server loads its model and reads the sources before it says anything.
TOTAL_SECONDS = 600.0
_RETRIES = 2
_MAX_PAUSE_SECONDS = 5.0
_MAX_CHARACTERS = 20_000
_MAX_BYTES = 32 * 1024 * 1024
_THINKING, _DONE_THINKING = "<think>", "</think>"
_TAG = re.compile(f"{_THINKING}|(?<!`){_DONE_THINKING}")


class LlmFailed(Error):
    """The configured server gave no answer, or only part of one."""


class Piece(NamedTuple):
    text: str
    follows_reasoning: bool = False
    """If true, all the pieces for which it was false have turned out to be reasoning, and not the answer."""


def complete(config: Config, folder: str, messages: Sequence[tuple[str, str]]) -> Iterator[Piece]:
    """`messages` are roles with their texts. Secrets in them are masked before they leave."""
    base = (config.llm_url or "").rstrip("/").removesuffix("/chat/completions")
    body: dict[str, Any] = {
        "messages": [{"role": role, "content": redact(text)} for role, text in messages],
        "stream": True,
    }
    if config.llm_model:
        body["model"] = config.llm_model
    key_source = remote.Key(folder, "llm")
    try:
        key = key_source.read()
    except InvalidInput as error:
        raise LlmFailed(str(error)) from None
    server = "The LLM server"
    try:
        parts = urlsplit(base)
        server += f" at {parts.netloc.rpartition('@')[2] or base}"
        url = f"{base}{'' if parts.path else '/v1'}/chat/completions"
        timeout = httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
        with remote.open_client(url, key, timeout) as client:
            yield from _request(client, url, body, key_source)
    except remote.PROXY_ERRORS:
        raise LlmFailed(f"{server} cannot be reached through the proxy. {remote.PROXY_ADVICE}") from None
    except httpx2.TimeoutException:
        raise LlmFailed(f"{server} did not answer in time.") from None
    except (httpx2.ConnectError, httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise LlmFailed(f"{server} cannot be reached. Start it, or correct llm_url.") from None
    except httpx2.HTTPError:
        raise LlmFailed(f"{server} stopped before the end of its answer.") from None
    except LlmFailed as failure:
        raise LlmFailed(f"{server} {str(failure).replace(key, '…') if key else failure}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise LlmFailed(f"{server} did not answer as an OpenAI-compatible one does. Check llm_url.") from None


def complete_text(config: Config, folder: str, messages: Sequence[tuple[str, str]]) -> str:
    """Return the whole answer, without the reasoning."""
    pieces = list(complete(config, folder, messages))
    return "".join(one.text for one in pieces if one.follows_reasoning == pieces[-1].follows_reasoning)


def _request(client: httpx2.Client, url: str, body: dict[str, Any], key: remote.Key) -> Iterator[Piece]:
    for retries_left in range(_RETRIES, -1, -1):
        with client.stream("POST", url, json=body) as response:
            if response.is_success:
                yield from _limit_length(_split_at_closing_tag(_strip_reasoning(_read_pieces(response))))
                return
            pause = remote.read_pause(response, 1.0)
            is_busy = response.status_code in remote.BUSY_STATUSES
            if not is_busy or not retries_left or pause > _MAX_PAUSE_SECONDS:
                raise LlmFailed(_describe_status(response, key))
        time.sleep(pause)


def _describe_status(response: httpx2.Response, key: remote.Key) -> str:
    detail = next(response.iter_text(), "")[:2000]
    try:
        detail = _read_error(json.loads(detail))
    except (ValueError, AttributeError):
        detail = response.reason_phrase
    advice = {
        401: key.advise(),
        403: key.advise(),
        429: "Try again later.",
    }.get(
        response.status_code, "Check llm_url and llm_model." if response.status_code < 500 else "See its log."
    )
    return f"answered {response.status_code} ({detail}). {advice}"


def _read_error(reply: dict[str, Any]) -> str:
    error = reply.get("error") or reply
    return " ".join(str(error.get("message", error) if isinstance(error, dict) else error).split())[:300]


def _read_pieces(response: httpx2.Response) -> Iterator[str]:
    lines = _read_lines(response)
    if "json" in response.headers.get("Content-Type", ""):  # A server that does not stream.
        yield json.loads("".join(lines))["choices"][0]["message"]["content"] or ""
        return
    for line in lines:
        if not line.startswith("data:") or not (data := line[len("data:") :].strip()):
            continue
        if data == "[DONE]":
            return
        if (reply := json.loads(data)).get("error"):
            raise LlmFailed(f"failed ({_read_error(reply)}).")
        for choice in (reply.get("choices") or ())[:1]:
            yield (choice.get("delta") or {}).get("content") or ""
            if choice.get("finish_reason"):
                yield "…" if choice["finish_reason"] == "length" else ""
                return
    raise LlmFailed("stopped before the end of its answer.")


def _read_lines(response: httpx2.Response) -> Iterator[str]:
    """Split at newlines alone: `iter_lines` also splits at separators that JSON leaves unescaped."""
    deadline, rest = time.monotonic() + TOTAL_SECONDS, b""
    for data in response.iter_bytes():
        if time.monotonic() > deadline or response.num_bytes_downloaded > _MAX_BYTES:
            raise LlmFailed(f"exceeded {TOTAL_SECONDS:g} s or {_MAX_BYTES >> 20} MB.")
        *lines, rest = (rest + data).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    if rest.rstrip().endswith((b"}", b"]")):
        yield rest.decode(errors="replace")


def _strip_reasoning(pieces: Iterator[str]) -> Iterator[str]:
    """Remove a leading <think> block, which some servers send as part of the answer."""
    buffer = ""
    while len(buffer) < len(_THINKING) and _THINKING.startswith(buffer):
        if (piece := next(pieces, None)) is None:
            break
        buffer = (buffer + piece).lstrip()
    if buffer.startswith(_THINKING):
        while _DONE_THINKING not in buffer and (piece := next(pieces, None)) is not None:
            buffer = buffer[-len(_DONE_THINKING) :] + piece
        buffer = buffer.partition(_DONE_THINKING)[2]
    yield buffer
    yield from pieces


def _split_at_closing_tag(pieces: Iterator[str]) -> Iterator[Piece]:
    """Some chat templates put <think> in the prompt, so only the closing tag shows what was reasoning."""
    buffer, last, follows_reasoning = "", " ", False
    for piece in pieces:
        buffer += piece
        if tag := _TAG.search(last + buffer, 1):
            if follows_reasoning := tag[0] == _DONE_THINKING:
                buffer = buffer[tag.end() - 1 :]
            break
        start = buffer.rfind("<")
        may_be_tag = start >= 0 and any(one.startswith(buffer[start:]) for one in (_THINKING, _DONE_THINKING))
        ready, buffer = (buffer[:start], buffer[start:]) if may_be_tag else (buffer, "")
        last = ready[-1:] or last
        yield Piece(ready)
    yield Piece(buffer, follows_reasoning)
    yield from (Piece(piece, follows_reasoning) for piece in pieces)


def _limit_length(pieces: Iterable[Piece]) -> Iterator[Piece]:
    length, restarted = 0, False
    for text, follows_reasoning in pieces:
        if follows_reasoning and not restarted:
            length, restarted = 0, True
        if text := text if length else text.lstrip():
            yield Piece(text.encode(errors="replace").decode(), follows_reasoning)
        if (length := length + len(text)) > _MAX_CHARACTERS:
            raise LlmFailed(f"wrote more than {_MAX_CHARACTERS:,} characters.")
    if not length:
        raise LlmFailed("gave an empty answer.")
