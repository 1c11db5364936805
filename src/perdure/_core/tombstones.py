"""Tombstones record what was forgotten or purged, so that no scan, capture, import or migration re-adds it.

A tombstone's key is a hash of an id, of a text, or of a file's identity on disk. So it still matches after a
rename, and it can be exported or shared without revealing what was removed.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from perdure._base.paths import unqualify
from perdure._base.platform import file_identity
from perdure._base.records import Record
from perdure._core import state
from perdure._storage.protocol import Reader, Writer

# From the weakest to the strongest, which is also their alphabetical order.
BY_AGENT, FORGOTTEN, PURGED = "agent", "forgotten", "purged"
UNDONE = "lifted"  # Set by `undo`, so that an older export does not add the tombstone again.
_VERSION = "version"
_TEXT_PREFIX = "/t"


class Tombstones:
    """All tombstones in memory, for a job that checks many records."""

    def __init__(self) -> None:
        self._version: object = object()
        self._reasons: dict[str, str] = {}

    def refresh(self, reader: Reader) -> "Tombstones":
        if (version := state.TOMBSTONES.get(reader, _VERSION)) != self._version:
            self._version, self._reasons = version, read_all(reader)
        return self

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def find(self, keys: Iterable[str]) -> str | None:
        """The strongest reason, if one of the keys has a tombstone."""
        return max(filter(None, map(self._reasons.get, keys)), default=None)


def read_all(reader: Reader) -> dict[str, str]:
    """Return the reason for each key. In a team's store, other machines' keys are left out."""
    named = {hash_id(name): FORGOTTEN for name in state.FORGOTTEN_IDS.list(reader)}
    stored = state.TOMBSTONES.list(reader)
    merged = named | {key: reason for key, reason in stored.items() if key != _VERSION and ":" not in key}
    return {key: reason for key, reason in merged.items() if reason != UNDONE}


def read_exportable(reader: Reader) -> dict[str, str]:
    """Leave out the hashes of purged texts, because anybody could use them to test a guess."""
    return {
        key: reason
        for key, reason in read_all(reader).items()
        if not (reason == PURGED and key.startswith(_TEXT_PREFIX))
    }


def has_id(reader: Reader, id: str) -> bool:
    """Check one session or file, without loading all tombstones."""
    return bool(
        state.FORGOTTEN_IDS.get(reader, id)
        or state.TOMBSTONES.get(reader, hash_id(id)) in (BY_AGENT, FORGOTTEN, PURGED)
    )


def to_state(reasons: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the state values that set these tombstones. A reason of None removes one."""
    return {**reasons, _VERSION: os.urandom(8).hex()} if reasons else {}


def write(writer: Writer, reasons: Mapping[str, str | None]) -> None:
    state.TOMBSTONES.set(writer, to_state(reasons))


def merge(writer: Writer, reasons: Mapping[str, str]) -> None:
    """Add another store's tombstones."""
    known = state.TOMBSTONES.list(writer)
    write(
        writer,
        {key: reason for key, reason in reasons.items() if known.get(key) not in (reason, PURGED, UNDONE)},
    )


def remove(writer: Writer, keys: Iterable[str]) -> None:
    write(writer, {key: UNDONE for key in keys if state.TOMBSTONES.get(writer, key)})


def hash_id(id: str, scope: str = "") -> str:
    return _hash("id", scope, id, is_local=id.startswith("/"))


def hash_record_id(record: Record, machine: str | None) -> str:
    return hash_id(unqualify(machine, record.id), _find_scope(record))


def hash_text(record: Record) -> list[str]:
    """One key, or none for a record without text."""
    text = (record.text or "").strip()
    return [_TEXT_PREFIX + _hash("text", _find_scope(record), text, is_local=False)] if text else []


def hash_path(path: str) -> list[str]:
    """Return the keys for the path, the file's identity, and the parent's identity with the file's name.

    The last two survive a move. The last one also matches after an editor has replaced the file.
    """
    keys = [hash_id(path)]
    if identity := file_identity(path):
        keys.append(_hash("file", identity, is_local=True))
    if parent := file_identity(os.path.dirname(path)):
        keys.append(_hash("entry", parent, os.path.basename(path), is_local=True))
    return keys


def _find_scope(record: Record) -> str:
    """Programs often use ids such as 1 and 2, which are unique only within their collection."""
    return "" if record.kind in ("memory", "session") or record.origin == "file" else record.collection


def _hash(*parts: str, is_local: bool) -> str:
    """A key that starts with a slash belongs to this machine, so it does not block a colleague's copy."""
    return "/" * is_local + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
