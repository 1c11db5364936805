"""The turns of a conversation from any client: reading their JSON, and rendering them as Markdown."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from perdure._base.errors import InvalidInput
from perdure._base.secrets import mask
from perdure._base.times import parse_time

Entry = dict[str, Any]
"""One object of a client's JSON. Any of its fields may be missing or of another type."""

# Anything longer is a pasted log or dump.
MAX_TURN_CHARACTERS = 500_000
_TITLE_CHARACTERS = 100

_FENCE = re.compile(r" {0,3}(`{3,}+(?=[^`]*$)|~{3,}+)(.*)")
_HEADING = re.compile(r" {0,3}#{1,6}(?:\s|$)")
_UNDERLINE = re.compile(r" {0,3}(?:-++|=++)\s*$")
_SPEAKER = re.compile(r" {0,3}## (?:User|Assistant|Task)(?: \(.*\))?\s*$")
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]{0,32}m|[\x00-\x08\x0e-\x1f\x7f]")


class Call(NamedTuple):
    tool: str
    subject: str
    summary: str
    """The call under the client's own name for the tool. It identifies the turn."""
    keys: tuple[str, ...] = ()
    """What its outcome may name it by, such as its id."""
    is_command: bool = False


class Outcome(NamedTuple):
    call: str
    status: Literal["ok", "failed", "refused"]
    output: str = ""
    words: str = ""
    """What the user said: the reason for a refusal, or the answer to a question."""


Part = str | Call | Outcome


class Turn(NamedTuple):
    """One message or tool call. `Task` is a request from one agent to another."""

    speaker: Literal["User", "Assistant", "Task"]
    text: str
    """Saved cursors know a turn by this text, so a release must not change it. `parts` may change."""
    time: datetime | None = None
    id: str = ""
    parts: tuple[Part, ...] | None = None
    """What is stored, if that is not `text`. A request has only one."""
    branch: str = ""
    stated_time: datetime | None = None
    """A rough time from the turn's text. It dates the turn, but is not exact enough to order it."""
    is_interruption: bool = False

    @property
    def words(self) -> str:
        return self.text if self.parts is None else "\n\n".join(p for p in self.parts if isinstance(p, str))

    @property
    def outcomes(self) -> list[Outcome]:
        return [part for part in self.parts or () if isinstance(part, Outcome)]


def make_reply(parts: Iterable[Part | None], time: datetime | None = None, id: str = "") -> Turn:
    kept = tuple(filter(None, parts))
    texts = (
        part if isinstance(part, str) else part.summary for part in kept if not isinstance(part, Outcome)
    )
    return Turn("Assistant", "\n\n".join(texts), time, id, kept)


class Skip(Exception):
    """A line has nothing to keep. The argument is the reason under which it is counted."""


@dataclass(slots=True)
class SessionInfo:
    """What is known about a transcript's session so far. The field names are saved in cursors."""

    id: str
    cwd: str = ""
    subagent: bool = False
    given_title: str = ""
    made_title: str = ""
    internal: bool = False
    """The client ran this thread for its own use, such as an automatic approval. It must not be stored."""
    segment: str = ""
    """Identifies this file, whatever its path, in a thread that has several files. Empty for the first."""
    last_message: str = ""
    parts_read: int = 0
    """For a client that rewrites a message as it grows: how many parts of `last_message` have been read."""
    branch: str = ""
    """For a client that names the branch only once."""
    parent: str = ""
    """The session that started this subagent, if the id does not name it."""


Position = tuple[int, str]
"""A message's time in microseconds, and its id."""


class Message(NamedTuple):
    position: Position
    turn: Turn | None
    """None for a message of an unknown type."""


class Conversation(NamedTuple):
    client: str
    path: str
    facts: SessionInfo
    read_messages: Callable[[Position], Iterator[Message]]
    """Yields the finished messages in order. It may leave out those up to the position."""


def get_text(value: object, *keys: str) -> str:
    """Return the string under these keys, or ""."""
    found = _get_nested(value, keys)
    return found if isinstance(found, str) else ""


def get_entry(value: object, *keys: str) -> Entry:
    found = _get_nested(value, keys)
    return found if isinstance(found, dict) else {}


def get_blocks(value: object, *keys: str) -> list[Entry]:
    """Return a message's content as a list of blocks. Clients write plain text as a bare string."""
    found = _get_nested(value, keys)
    blocks = found if isinstance(found, list) else [found]
    return [{"type": "text", "text": b} if isinstance(b, str) else get_entry(b) for b in blocks]


def join_text_blocks(value: object, *keys: str) -> str:
    """Join the text blocks of a message's content, omitting pictures, thinking and tool output."""
    texts = (get_text(b, "text") for b in get_blocks(value, *keys) if get_text(b, "type").lower() == "text")
    return "\n\n".join(filter(None, texts))


def get_time(value: object, *keys: str) -> datetime | None:
    """Return None for an invalid time, because the message is still worth keeping."""
    try:
        return parse_time(_get_nested(value, keys))
    except InvalidInput:
        return None


def read_milliseconds(value: object, *keys: str) -> int:
    """Read a time that is given in milliseconds since 1970. Return it in microseconds, or 0."""
    found = _get_nested(value, keys)
    return int(found) * 1000 if isinstance(found, int | float) and 0 < found < 1e14 else 0


def _get_nested(value: object, keys: tuple[str, ...]) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strip_elements(text: str, *tags: str) -> str:
    """Remove these elements, and the context that perdure injected, so that it is not stored again."""
    for tag in ("perdure-context", *tags):
        kept, position = [], 0
        while (start := text.find(f"<{tag}>", position)) >= 0:
            if (end := text.find(f"</{tag}>", start)) < 0:
                break
            kept.append(text[position:start])
            position = end + len(f"</{tag}>")
        text = "".join([*kept, text[position:]])
    # Clients truncate long hook output, which removes the closing tag.
    return f"\n{text}".partition("\n<perdure-context>\n")[0].strip()


def sanitize(text: str) -> str:
    """Make text safe to store: valid Unicode, plain line ends, no terminal codes and no secrets."""
    text = text.encode(errors="replace").decode()
    return mask(_UNPRINTABLE.sub("", "\n".join(text.splitlines())))


def shorten(text: str, characters: int) -> str:
    """Make one line. Mask the text first, because half a secret is not recognised."""
    line = " ".join(text.split())
    return line if len(line) <= characters else f"{line[: characters - 1]}…"


def make_title(text: str) -> str:
    return shorten(sanitize(text[: _TITLE_CHARACTERS * 100]), _TITLE_CHARACTERS)


def render(turn: Turn, previous_speaker: str) -> str:
    """Render a turn as Markdown. Consecutive messages and tool calls of the assistant share one heading."""
    heading = "" if turn.speaker == previous_speaker == "Assistant" else render_heading(turn)
    return f"{heading}{render_text(turn.words)}\n\n"


def render_heading(turn: Turn) -> str:
    time = turn.time or turn.stated_time
    stamp = f"{time.astimezone(UTC).replace(tzinfo=None).isoformat(timespec='seconds')}Z" if time else ""
    details = ", ".join(filter(None, (stamp, turn.branch))) if turn.speaker != "Assistant" else ""
    return f"## {turn.speaker} ({details})\n\n" if details else f"## {turn.speaker}\n\n"


def render_text(text: str) -> str:
    kept = _escape_structure(sanitize(text[:MAX_TURN_CHARACTERS]))
    if len(text) > MAX_TURN_CHARACTERS:
        kept += f"\n\n[{len(text) - MAX_TURN_CHARACTERS:,} more characters were left out.]"
    return kept


def read_branch(value: object, *keys: str) -> str:
    name = get_text(value, *keys)
    return "" if name in ("", "HEAD") else make_title(name)


def unescape_headings(text: str) -> str:
    """For showing one turn's text by itself, as it was written."""
    return re.sub(r"(?m)^\\(?=#|[-=]+[ \t]*$)", "", text)


def _escape_structure(text: str) -> str:
    """Escape a turn's headings and close its open code fence, so that it cannot affect the next turn."""
    lines: list[str] = []
    open_fence = ""
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if open_fence:
            if fence and fence[1].startswith(open_fence) and not fence[2].strip():
                open_fence = ""
            needs_escape = bool(_SPEAKER.match(line))
        else:
            open_fence = fence[1] if fence else ""
            needs_escape = bool(
                _HEADING.match(line) or (lines and lines[-1].strip() and _UNDERLINE.match(line))
            )
        lines.append(f"\\{line.lstrip()}" if needs_escape else line)
    return "\n".join([*lines, open_fence] if open_fence else lines)


def find_folder_by_slug(name: str) -> str:
    """Return the only existing folder with this slug, such as `-home-me-my-app`, or "".

    Clients name their project folders by slug. A slug is ambiguous, so the file system is searched.
    """
    found = (
        {os.path.realpath(folder) for folder in _find_matching_folders("/", _slugify(name))}
        if _slugify(name)
        else set()
    )
    return found.pop() if len(found) == 1 else ""


def _slugify(name: str) -> str:
    return "".join(f"{word}-" for word in re.findall(r"[A-Za-z0-9]+", name))


def _find_matching_folders(folder: str, rest: str) -> Iterator[str]:
    if not rest:
        yield folder
    else:
        try:
            names = os.listdir(folder)
        except PermissionError:  # macOS denies background processes access to Documents and Desktop.
            return
        for name in names:
            if (slug := _slugify(name)) and rest.startswith(slug) and os.path.isdir(f"{folder}/{name}"):
                yield from _find_matching_folders(os.path.join(folder, name), rest.removeprefix(slug))
