"""Splits a session into passages: each exchange into its request, its steps and its conclusion.

A conclusion has the start of its request as its heading, so that the two are found together. The lines that
name the speakers are markup, and belong to no passage.
"""

import re
from collections.abc import Iterator

from perdure._base.records import Passage, Record
from perdure._base.session_parts import CONCLUSION_HEADING, STEPS_HEADING
from perdure._ingest.split import spans
from perdure._ingest.transcripts.exchanges import Exchange, parse_exchanges

_SPEAKER = re.compile(r"^## (?:User|Task|Assistant)(?: \(.*\))?$", re.M)
_TOOL_LINE = re.compile(r"^> [\w.:/-]+: |^>> (?:ok|failed|refused)", re.M)
_REQUEST_CHARACTERS = 160


def split_session(record: Record) -> list[Passage] | None:
    """None for a text that is not made of exchanges, which is then split as Markdown."""
    text = record.text or ""
    if not (_SPEAKER.search(text) or _TOOL_LINE.search(text)):
        return None
    lines = _SPEAKER.sub("", text).split("\n")
    return [
        passage
        for exchange in parse_exchanges(text)
        for first, end, heading in _find_parts(exchange)
        for passage in _split_part("\n".join(lines[first - 1 : end - 1]), first, heading)
    ]


def find_steps_line(exchange: Exchange) -> int:
    """The line after the request. A blank line lies between the request and its speaker's line."""
    if not exchange.request:
        return exchange.first_line
    return min(exchange.first_line + 3 + exchange.request.count("\n"), exchange.conclusion_line)


def _find_parts(exchange: Exchange) -> list[tuple[int, int, str]]:
    """The first line of each part, the line after it, and its heading."""
    steps = find_steps_line(exchange)
    request = " ".join(exchange.request[: 2 * _REQUEST_CHARACTERS].split())
    if len(request) > _REQUEST_CHARACTERS:
        request = request[:_REQUEST_CHARACTERS].rsplit(" ", 1)[0] + "…"
    return [
        (exchange.first_line, steps, ""),
        (steps, exchange.conclusion_line, STEPS_HEADING),
        (exchange.conclusion_line, exchange.last_line + 1, spans.shorten(f"{CONCLUSION_HEADING} {request}")),
    ]


def _split_part(text: str, line: int, heading: str) -> Iterator[Passage]:
    data, start = spans.encode(text), 0
    for end in spans.find_breaks(data, 0, len(data), spans.WINDOW - spans.weigh(spans.encode(heading))):
        piece = spans.decode(data[start:end])
        if shown := piece.rstrip():
            begin = shown.rfind("\n", 0, len(shown) - len(shown.lstrip())) + 1
            first = line + shown.count("\n", 0, begin)
            yield Passage(shown[begin:], first, first + shown.count("\n", begin), heading)
        line += piece.count("\n")
        start = end
