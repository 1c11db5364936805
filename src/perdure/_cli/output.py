"""Everything that reaches the terminal. Stored text is shown, never obeyed."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from perdure._base.serialization import UNPRINTABLE, json_text, to_json

if TYPE_CHECKING:
    from perdure._core.reports import Progress

_STYLES = {"place": "35", "number": "32", "match": "1;31", "faint": "2"}


def json(value: object) -> None:
    sys.stdout.buffer.write(json_text(to_json(value)).encode() + b"\n")


def say(text: str) -> None:
    print(visible(text))


def note(text: str) -> None:
    print(f"perdure: {one_line(text)}", file=sys.stderr)


def visible(text: str) -> str:
    """Spell out the characters that could steer a terminal."""
    if text.isprintable():
        return text
    return re.sub(UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def styled(text: str, style: str) -> str:
    """Make text safe to print on one line, and colour it if it goes to a terminal."""
    coloured = (
        text and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{_STYLES[style]}m{one_line(text)}\x1b[0m" if coloured else one_line(text)


def place(path: str) -> str:
    """A path as ripgrep shows it: relative, if it lies below the working folder."""
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    except FileNotFoundError:  # The working folder was deleted.
        return path


def summary(text: str | None) -> str:
    """The start of a text, for one line of a list."""
    words = " ".join((text or "")[:1000].split())
    return words if len(words) <= 80 else f"{words[:79]}…"


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def say_if_waiting() -> None:
    if sys.stdin.isatty():
        note("Reading from the keyboard. Ctrl-D on an empty line ends it.")


def empty(location: str) -> None:
    """It is named, since a mistyped --store makes a new one."""
    note(f"The store in {location} is empty. `perdure index FOLDER` and `perdure remember TEXT` add to it.")


def pending(count: int) -> None:
    if count:
        note(f"{counted(count, 'passage')} pending: not yet found by meaning. `perdure index` embeds them.")


@contextmanager
def progress_bar() -> "Iterator[Progress | None]":
    """A bar on stderr for each stage of a long job, if a person is watching."""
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
