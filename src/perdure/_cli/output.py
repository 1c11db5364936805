"""Terminal output. Control characters in stored text are escaped."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from perdure._base.serialization import UNPRINTABLE, json_text, to_json

if TYPE_CHECKING:
    from perdure._core.reports import Progress

_STYLES = {"path": "35", "number": "32", "match": "1;31", "faint": "2"}


def json(value: object) -> None:
    sys.stdout.buffer.write(json_text(to_json(value)).encode() + b"\n")


def say(text: str) -> None:
    print(escape(text))


def note(text: str) -> None:
    print(f"perdure: {escape_line(text)}", file=sys.stderr)


def escape(text: str) -> str:
    """Escape the characters that could control a terminal."""
    if text.isprintable():
        return text
    return re.sub(UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def escape_line(text: str) -> str:
    return escape(text).replace("\n", "\\n")


def colorize(text: str, style: str) -> str:
    """Make text safe to print on one line, and colour it if it goes to a terminal."""
    coloured = (
        text and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{_STYLES[style]}m{escape_line(text)}\x1b[0m" if coloured else escape_line(text)


def format_path(path: str) -> str:
    """A path as ripgrep shows it: relative, if it lies below the working folder."""
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    except FileNotFoundError:  # The working folder was deleted.
        return path


def summarize(text: str | None) -> str:
    """The start of a text, for one line of a list."""
    words = " ".join((text or "")[:1000].split())
    return words if len(words) <= 80 else f"{words[:79]}…"


def format_count(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def format_size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def note_if_reading_keyboard() -> None:
    if sys.stdin.isatty():
        note("Reading from the keyboard. Ctrl-D on an empty line ends it.")


def note_empty_store(location: str) -> None:
    """Show the store's location, because a mistyped --store creates a new, empty store."""
    note(f"The store in {location} is empty. `perdure index FOLDER` and `perdure remember TEXT` add to it.")


def note_pending(count: int) -> None:
    if count:
        passages = format_count(count, "passage")
        note(f"{passages} pending: not yet found by meaning. `perdure index` embeds them.")


@contextmanager
def progress_bar() -> "Iterator[Progress | None]":
    """Show a bar for each stage of a long job, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    bars: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            for bar in bars.values():
                bar.close()
            bars[stage] = tqdm(desc=stage, total=total, initial=done, unit="", leave=False)
        bars[stage].total = total
        bars[stage].update(done - bars[stage].n)

    try:
        yield show
    finally:
        for bar in bars.values():
            bar.close()
