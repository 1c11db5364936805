"""What hooks have handed to agents: one file under run/ for each session, with ids and never stored text.

It is not in the database, so a hook does not wait for the write lock, and a team never sees it.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from perdure._base import failures

_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Recalled:
    """What one hook handed to an agent."""

    time: datetime
    session: str
    event: str
    """`start`, `compact`, `subagent`, `prompt`, `failure` or `edit`."""
    ids: list[str]


class Entry(NamedTuple):
    time: float
    session: str
    event: str
    items: list[tuple[str, str]]
    """Each record's id, and which part or version of it was shown."""


class Seen(NamedTuple):
    items: set[tuple[str, str]]
    """What the agent still has in its context."""
    compacted: datetime | None


def add(folder: str, session: str, event: str, items: Iterable[tuple[str, str]]) -> None:
    entry = Entry(time.time(), session, event, list(items))
    if not entry.items and event != "compact":
        return
    path = _build_path(folder, session)
    try:
        if not os.path.exists(path):
            for level in (folder, os.path.join(folder, "run"), os.path.dirname(path)):
                os.makedirs(level, 0o700, exist_ok=True)
            _remove_expired(folder)
        with open(path, "ab", buffering=0) as file:  # The first newline ends a line that a crash cut short.
            file.write(f"\n{json.dumps(entry)}".encode())
    except OSError as error:
        failures.record(folder, "recall", f"What a hook recalled was not noted, so it may repeat. {error}")


def read_seen(folder: str, session: str) -> Seen:
    """A compaction empties the context. A subagent has a context of its own."""
    seen = Seen(set(), None)
    for entry in _read(_build_path(folder, session)) if session else []:
        if entry.event == "compact":
            seen = Seen(set(), datetime.fromtimestamp(entry.time, UTC))
        if entry.event != "subagent":
            seen.items.update(entry.items)
    return seen


def list_entries(folder: str, session: str | None) -> list[Entry]:
    """Newest first. `session` may be the start of an id."""
    entries = (entry for path in _list_files(folder) for entry in _read(path))
    return sorted(
        (one for one in entries if one.items and one.session.startswith(session or "")), reverse=True
    )


def list_recalled(folder: str, session: str | None) -> list[Recalled]:
    return [
        Recalled(datetime.fromtimestamp(when, UTC), id, event, list(dict(items)))
        for when, id, event, items in list_entries(folder, session)
    ]


def erase(folder: str, ids: Collection[str]) -> None:
    """Remove every mention of these records and sessions."""
    from perdure._base.platform import atomic_write

    for path in _list_files(folder):
        entries = _read(path)
        if any(one.session in ids for one in entries):
            with suppress(FileNotFoundError):
                os.unlink(path)
            continue
        kept = [one._replace(items=[item for item in one.items if item[0] not in ids]) for one in entries]
        if kept != entries:
            with atomic_write(path) as file:
                file.write("\n".join(map(json.dumps, kept)).encode())


def _remove_expired(folder: str) -> None:
    for path in _list_files(folder):
        with suppress(FileNotFoundError):
            if os.path.getmtime(path) < time.time() - _KEPT_SECONDS:
                os.unlink(path)


def _build_path(folder: str, session: str) -> str:
    name = hashlib.blake2b(session.encode(errors="replace"), digest_size=12).hexdigest()
    return os.path.join(folder, "run", "recalled", f"{name}.jsonl")


def _list_files(folder: str) -> list[str]:
    parent = os.path.dirname(_build_path(folder, ""))
    names = os.listdir(parent) if os.path.isdir(parent) else []
    return [os.path.join(parent, name) for name in names if name.endswith(".jsonl")]


def _read(path: str) -> list[Entry]:
    entries = []
    with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):
                when, session, event, items = json.loads(line)
                entries.append(Entry(float(when), session, event, [(id, part) for id, part in items]))
    return entries
