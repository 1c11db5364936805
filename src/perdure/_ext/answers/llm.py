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
from perdure._embed import http

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 120.0  # A local server loads its model and reads the sources before it says anything.
TOTAL_SECONDS = 600.0
_RETRIES = 2
_LONGEST_PAUSE_SECONDS = 5.0
_MOST_CHARACTERS = 20_000
_MOST_BYTES = 32 * 1024 * 1024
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
    place = http.Key(folder, "llm")
    try:
        key = place.read()
    except InvalidInput as error:
        raise LlmFailed(str(error)) from None
    server = "The LLM server"
    try:
        parts = urlsplit(base)
        server += f" at {parts.netloc.rpartition('@')[2] or base}"
        url = f"{base}{'' if parts.path else '/v1'}/chat/completions"
        timeout = httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
        with http.open_client(url, key, timeout) as client:
            yield from _request(client, url, body, place)
    except http.PROXY_ERRORS:
        raise LlmFailed(f"{server} cannot be reached through the proxy. {http.PROXY_ADVICE}") from None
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


def _request(client: httpx2.Client, url: str, body: dict[str, Any], key: http.Key) -> Iterator[Piece]:
    for retries_left in range(_RETRIES, -1, -1):
        with client.stream("POST", url, json=body) as response:
            if response.is_success:
                yield from _limited(_split_at_closing_tag(_without_thoughts(_pieces(response))))
                return
            pause = http.read_pause(response, 1.0)
            is_busy = response.status_code in http.BUSY_STATUSES
            if not is_busy or not retries_left or pause > _LONGEST_PAUSE_SECONDS:
                raise LlmFailed(_refusal(response, key))
        time.sleep(pause)


def _refusal(response: httpx2.Response, key: http.Key) -> str:
    said = next(response.iter_text(), "")[:2000]
    try:
        said = _complaint(json.loads(said))
    except (ValueError, AttributeError):
        said = response.reason_phrase
    advice = {
        401: key.advise(),
        403: key.advise(),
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


def _split_at_closing_tag(pieces: Iterator[str]) -> Iterator[Piece]:
    """Some chat templates put <think> in the prompt, so only the closing tag shows what was reasoning."""
    held, last, follows_reasoning = "", " ", False
    for piece in pieces:
        held += piece
        if tag := _TAG.search(last + held, 1):
            if follows_reasoning := tag[0] == _DONE_THINKING:
                held = held[tag.end() - 1 :]
            break
        start = held.rfind("<")
        may_be_tag = start >= 0 and any(one.startswith(held[start:]) for one in (_THINKING, _DONE_THINKING))
        ready, held = (held[:start], held[start:]) if may_be_tag else (held, "")
        last = ready[-1:] or last
        yield Piece(ready)
    yield Piece(held, follows_reasoning)
    yield from (Piece(piece, follows_reasoning) for piece in pieces)


def _limited(pieces: Iterable[Piece]) -> Iterator[Piece]:
    length, restarted = 0, False
    for text, follows_reasoning in pieces:
        if follows_reasoning and not restarted:
            length, restarted = 0, True
        if text := text if length else text.lstrip():
            yield Piece(text.encode(errors="replace").decode(), follows_reasoning)
        if (length := length + len(text)) > _MOST_CHARACTERS:
            raise LlmFailed("did not come to an end.")
    if not length:
        raise LlmFailed("gave an empty answer.")
