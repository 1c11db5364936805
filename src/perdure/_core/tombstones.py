"""What a person forgot or purged, kept so that no scan, capture, import or migration brings it back.

A tombstone is a hash: of an id, of a text, or of a file's identity on disk. So it still matches after a
rename, and it can go into an export or to a team without naming what it stands for.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from perdure._base.identity import file_identity
from perdure._base.paths import unqualify
from perdure._base.records import Record
from perdure._core import state
from perdure._storage.protocol import Reader, Writer

# From the weakest to the strongest, which is also their alphabetical order.
BY_AGENT, FORGOTTEN, PURGED = "agent", "forgotten", "purged"
_LIFTED = "lifted"  # By `undo`. An older export does not set it again.
_VERSION = "version"
_TEXT_PREFIX = "/t"


class Tombstones:
    """All tombstones in memory, for a job that checks many records."""

    def __init__(self) -> None:
        self._version: object = object()
        self._reasons: dict[str, str] = {}

    def refresh(self, reader: Reader) -> "Tombstones":
        if (version := reader.get_state(state.TOMBSTONES, _VERSION)) != self._version:
            self._version, self._reasons = version, read_all(reader)
        return self

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def find(self, keys: Iterable[str]) -> str | None:
        """The strongest reason, if one of the keys has a tombstone."""
        return max(filter(None, map(self._reasons.get, keys)), default=None)


def read_all(reader: Reader) -> dict[str, str]:
    """By key. In a team's store, without those that belong to other machines."""
    named = {hash_id(name): FORGOTTEN for name in reader.list_state(state.FORGOTTEN)}
    stored = reader.list_state(state.TOMBSTONES)
    every = named | {key: reason for key, reason in stored.items() if key != _VERSION and ":" not in key}
    return {key: reason for key, reason in every.items() if reason != _LIFTED}


def read_exportable(reader: Reader) -> dict[str, str]:
    """Without the hashes of purged texts, against which anybody could test a guess."""
    return {
        key: reason
        for key, reason in read_all(reader).items()
        if not (reason == PURGED and key.startswith(_TEXT_PREFIX))
    }


def has_id(reader: Reader, id: str) -> bool:
    """For one session or file, without loading the others."""
    return bool(
        reader.get_state(state.FORGOTTEN, id)
        or reader.get_state(state.TOMBSTONES, hash_id(id)) in (BY_AGENT, FORGOTTEN, PURGED)
    )


def as_marks(reasons: Mapping[str, str | None]) -> dict[str, Any]:
    """The marks that set these tombstones, or remove them where the reason is None."""
    return {**reasons, _VERSION: os.urandom(8).hex()} if reasons else {}


def write(writer: Writer, reasons: Mapping[str, str | None]) -> None:
    writer.set_state(state.TOMBSTONES, as_marks(reasons))


def merge(writer: Writer, reasons: Mapping[str, str]) -> None:
    """Add another store's tombstones."""
    known = writer.list_state(state.TOMBSTONES)
    write(
        writer,
        {key: reason for key, reason in reasons.items() if known.get(key) not in (reason, PURGED, _LIFTED)},
    )


def remove(writer: Writer, keys: Iterable[str]) -> None:
    write(writer, {key: _LIFTED for key in keys if writer.get_state(state.TOMBSTONES, key)})


def hash_id(id: str, scope: str = "") -> str:
    return _hash("id", scope, id, is_own=id.startswith("/"))


def hash_record_id(record: Record, machine: str | None) -> str:
    return hash_id(unqualify(machine, record.id), _find_scope(record))


def hash_text(record: Record) -> list[str]:
    """One key, or none for a record without text."""
    text = (record.text or "").strip()
    return [_TEXT_PREFIX + _hash("text", _find_scope(record), text, is_own=False)] if text else []


def hash_path(path: str) -> list[str]:
    """The path, the file or folder itself wherever it moves, and its name in its parent wherever that moves.

    The last one still matches after an editor has replaced the file with a new one.
    """
    keys = [hash_id(path)]
    if identity := file_identity(path):
        keys.append(_hash("file", identity, is_own=True))
    if parent := file_identity(os.path.dirname(path)):
        keys.append(_hash("entry", parent, os.path.basename(path), is_own=True))
    return keys


def _find_scope(record: Record) -> str:
    """A program's own records often have ids such as 1 and 2, which mean nothing outside their collection."""
    return "" if record.kind in ("memory", "session") or record.origin == "file" else record.collection


def _hash(*parts: str, is_own: bool) -> str:
    """A key that starts with a slash belongs to this machine, so my copy of a file does not bar yours."""
    return "/" * is_own + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
