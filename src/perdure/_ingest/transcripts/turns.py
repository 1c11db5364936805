"""A conversation's turns, whichever client they came from, and the Markdown that they become.

Finds the working folder behind a name like `-home-me-my-app`, as clients name their project folders.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.secrets import mask
from perdure._base.times import parse_time

Entry = dict[str, Any]
"""One object of a client's JSON. Any of its fields may be missing or of another type."""

# Anything longer is a pasted log or dump.
TURN_CHARACTERS = 500_000
_TITLE_CHARACTERS = 100

_FENCE = re.compile(r" {0,3}(`{3,}+(?=[^`]*$)|~{3,}+)(.*)")
_HEADING = re.compile(r" {0,3}#{1,6}(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(?:-++|=++)\s*$")
_SPEAKER = re.compile(r" {0,3}## (?:User|Assistant|Task)\s*$")
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]{0,32}m|[\x00-\x08\x0e-\x1f\x7f]")


class Turn(NamedTuple):
    """Something that was said or done. `Task` is what one agent asked of another."""

    speaker: Literal["User", "Assistant", "Task"]
    text: str
    time: datetime | None = None
    id: str = ""


class Skip(Exception):
    """A line holds nothing to keep. The argument is the reason under which it is counted."""


@dataclass(slots=True)
class Facts:
    """What a transcript has told about its session so far."""

    id: str
    cwd: str = ""
    subagent: bool = False
    given_title: str = ""
    made_title: str = ""
    internal: bool = False
    """The client ran this thread for itself, as for an automatic approval. None of it is to be stored."""
    segment: str = ""
    """Which file this is of a thread that spans several, whatever its path. Empty for the first."""
    last_message: str = ""
    parts_read: int = 0
    """For a client that writes a message again as it grows: the last one's id, and how much was read."""


def text_at(value: object, *keys: str) -> str:
    """The string under these keys, or an empty one."""
    found = _at(value, keys)
    return found if isinstance(found, str) else ""


def entry_at(value: object, *keys: str) -> Entry:
    found = _at(value, keys)
    return found if isinstance(found, dict) else {}


def blocks_at(value: object, *keys: str) -> list[Entry]:
    """A message's content as a list of blocks. Clients write plain text as a bare string."""
    found = _at(value, keys)
    blocks = found if isinstance(found, list) else [found]
    return [{"type": "text", "text": b} if isinstance(b, str) else entry_at(b) for b in blocks]


def words_at(value: object, *keys: str) -> str:
    """The text blocks of a message's content, without its pictures, thinking and tool output."""
    texts = (text_at(b, "text") for b in blocks_at(value, *keys) if text_at(b, "type").lower() == "text")
    return "\n\n".join(filter(None, texts))


def time_at(value: object, *keys: str) -> datetime | None:
    """A message whose time cannot be read is still worth keeping."""
    try:
        return parse_time(_at(value, keys))
    except InvalidInput:
        return None


def _at(value: object, keys: tuple[str, ...]) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def without(text: str, *tags: str) -> str:
    """Drop these elements, and perdure's own recall, which would otherwise feed on itself."""
    for tag in ("perdure-context", *tags):
        kept, position = [], 0
        while (start := text.find(f"<{tag}>", position)) >= 0:
            if (end := text.find(f"</{tag}>", start)) < 0:
                break
            kept.append(text[position:start])
            position = end + len(f"</{tag}>")
        text = "".join([*kept, text[position:]])
    # Clients cut long hook output short, closing tag and all.
    return f"\n{text}".partition("\n<perdure-context>\n")[0].strip()


def safe(text: str) -> str:
    """Text that is fit to store: valid Unicode, with plain line ends, no terminal codes and no secrets."""
    text = text.encode(errors="replace").decode()
    return mask(_UNPRINTABLE.sub("", "\n".join(text.splitlines())))


def title_of(text: str) -> str:
    line = " ".join(safe(text[: _TITLE_CHARACTERS * 100]).split())
    return line if len(line) <= _TITLE_CHARACTERS else f"{line[: _TITLE_CHARACTERS - 1]}…"


def render(turn: Turn, previous_speaker: str) -> str:
    """A turn as Markdown. An assistant's run of words and tool calls shares one heading."""
    text = _contained(safe(turn.text[:TURN_CHARACTERS]))
    if len(turn.text) > TURN_CHARACTERS:
        text += f"\n\n[{len(turn.text) - TURN_CHARACTERS:,} more characters were left out.]"
    if turn.speaker == previous_speaker == "Assistant":
        return f"{text}\n\n"
    return f"## {turn.speaker}\n\n{text}\n\n"


def _contained(text: str) -> str:
    """Keep a turn's own Markdown from starting a section, or from swallowing the next in an open fence."""
    lines: list[str] = []
    open_fence = ""
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if open_fence:
            if fence and fence[1].startswith(open_fence) and not fence[2].strip():
                open_fence = ""
            defuse = bool(_SPEAKER.match(line))
        else:
            open_fence = fence[1] if fence else ""
            defuse = bool(_HEADING.match(line) or (lines and lines[-1].strip() and _UNDERLINE.match(line)))
        lines.append(f"\\{line.lstrip()}" if defuse else line)
    return "\n".join([*lines, open_fence] if open_fence else lines)


def folder_named(name: str) -> str:
    """The one existing folder that flattens to this name, or "". The name alone cannot be reversed."""
    found = {os.path.realpath(folder) for folder in _matches("/", _flat(name))} if _flat(name) else set()
    return found.pop() if len(found) == 1 else ""


def _flat(name: str) -> str:
    return "".join(f"{word}-" for word in re.findall(r"[A-Za-z0-9]+", name))


def _matches(folder: str, rest: str) -> Iterator[str]:
    if not rest:
        yield folder
    else:
        try:
            names = os.listdir(folder)
        except PermissionError:  # macOS keeps Documents and Desktop from background processes.
            return
        for name in names:
            if (flat := _flat(name)) and rest.startswith(flat) and os.path.isdir(f"{folder}/{name}"):
                yield from _matches(os.path.join(folder, name), rest.removeprefix(flat))
