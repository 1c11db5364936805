"""Pending captures: one small file for each session. It holds paths, and no conversation text."""

import hashlib
import json
import os
from contextlib import suppress
from typing import NamedTuple

from perdure._base.platform import atomic_write


class Event(NamedTuple):
    file: str
    transcript: str
    folder: str
    session: str = ""
    """The client's id of the session. It matters where one file holds many, as opencode's database does."""


def add(store: str, transcript: str, folder: str, session: str = "") -> Event:
    for level in (store, _get_folder(store)):
        os.makedirs(level, 0o700, exist_ok=True)
    name = hashlib.sha256(os.fsencode(f"{transcript}\0{session}")).hexdigest()[:32]
    event = Event(os.path.join(_get_folder(store), f"{name}.json"), transcript, folder, session)
    with atomic_write(event.file) as file:
        file.write(json.dumps({"transcript": transcript, "folder": folder, "session": session}).encode())
    return event


def list_files(store: str) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(_get_folder(store)) if entry.name.endswith(".json")]
    except FileNotFoundError:
        return []


def read(file: str) -> Event | None:
    """Return None if another process has already handled the event."""
    try:
        with open(file, "rb") as opened:
            written = json.load(opened)
        return Event(file, written["transcript"], written["folder"], written.get("session", ""))
    except FileNotFoundError:
        return None


def remove(file: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(file)


def _get_folder(store: str) -> str:
    return os.path.join(store, "spool")
