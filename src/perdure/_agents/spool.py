"""Captures that are asked for but not yet written: a small file for each transcript, holding no text."""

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


def add(store: str, transcript: str, folder: str) -> Event:
    for level in (store, _spool(store)):
        os.makedirs(level, 0o700, exist_ok=True)
    name = hashlib.sha256(os.fsencode(transcript)).hexdigest()[:32]
    event = Event(os.path.join(_spool(store), f"{name}.json"), transcript, folder)
    with atomic_write(event.file) as file:
        file.write(json.dumps({"transcript": transcript, "folder": folder}).encode())
    return event


def files(store: str) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(_spool(store)) if entry.name.endswith(".json")]
    except FileNotFoundError:
        return []


def read(file: str) -> Event | None:
    """None if another process has dealt with it."""
    try:
        with open(file, "rb") as opened:
            written = json.load(opened)
        return Event(file, written["transcript"], written["folder"])
    except FileNotFoundError:
        return None


def remove(file: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(file)


def _spool(store: str) -> str:
    return os.path.join(store, "spool")
