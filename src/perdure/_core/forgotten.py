"""Lists what was forgotten, and whether `undo` can still bring it back. What was purged is never named."""

import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from perdure._base import limits
from perdure._base.paths import unqualify
from perdure._base.records import Origin, Record
from perdure._base.session_parts import find_main_session
from perdure._core import browse, golden, provenance, state, tombstones
from perdure._storage.protocol import Reader, RecordKey, Storage

Group = Literal["memory", "session", "file", "other"]
Obstacle = Literal["expired", "missing", "not allowed"]

_TEXT_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class Forgotten:
    id: str
    """What `undo` takes. For a file or a folder, its path."""
    collection: str
    kind: str | None
    """A kind of record, `file` or `folder`. None if only the id is still known."""
    title: str | None = None
    text: str | None = None
    """The start of the text. The store keeps none of a file."""
    time: datetime | None = None
    until: datetime | None = None
    """When `undo` stops working. A file is read from disk again, and so has no such time."""
    files: int = 0
    """How many files went with a folder."""
    by_agent: bool = False
    obstacle: Obstacle | None = None
    """Why it cannot be brought back."""


@dataclass(frozen=True, slots=True)
class ForgottenPage:
    forgotten: list[Forgotten]
    total: int


def list_forgotten(
    storage: Storage, group: Group | None, limit: int, offset: int, origin: Origin
) -> ForgottenPage:
    """Records come first, the newest on top, then paths. What went with a session or a path is left out."""
    golden.require_person(origin, "see what was forgotten")
    with storage.read() as reader:
        removed, reasons = reader.removed(), tombstones.read_all(reader)
        named = {
            id: collection
            for id, collection in state.FORGOTTEN_IDS.list(reader).items()
            if reasons.get(tombstones.hash_id(id)) != tombstones.PURGED
        }
        kept = {unqualify(reader.machine, key.id) for key in removed}
        paths = {id: name for id, name in named.items() if os.path.isabs(id) and id not in kept}
        found = [
            *_list_records(reader, removed, paths, reasons),
            *_list_paths(reader, paths, reasons),
            *(
                Forgotten(id, collection, None, obstacle="expired")
                for id, collection in named.items()
                if id not in kept and id not in paths and find_main_session(id) == id
                if not reader.find(id, None, prefix=False, earlier=False)
            ),
        ]
    wanted = [one for one in found if group in (None, _find_group(one))]
    return ForgottenPage(wanted[offset : offset + limit], len(wanted))


def _find_group(one: Forgotten) -> Group:
    groups: dict[str | None, Group] = {
        "memory": "memory",
        "session": "session",
        "file": "file",
        "folder": "file",
    }
    return groups.get(one.kind, "other")


def _list_records(
    reader: Reader, removed: dict[RecordKey, datetime], paths: dict[str, str], reasons: dict[str, str]
) -> list[Forgotten]:
    """Chroma's clients delete in bulk, and that is no forgetting."""
    theirs = {one.name for one in reader.collections() if one.chroma}
    found = []
    for key in sorted(removed, key=removed.__getitem__, reverse=True):
        if key.collection in theirs or (record := reader.last_version(key)) is None:
            continue
        if _list_above(record.source or "", paths) or _went_with_session(reader, record, removed):
            continue
        found.append(
            Forgotten(
                id=key.id,
                collection=key.collection,
                kind=record.kind,
                title=record.title,
                text=None if record.kind == "session" else (record.text or "")[:_TEXT_CHARACTERS],
                time=removed[key],
                until=removed[key] + timedelta(limits.UNDO_DAYS),
                by_agent=reasons.get(tombstones.hash_record_id(record, reader.machine))
                == tombstones.BY_AGENT,
                obstacle=None if browse.may_change(reader, record) else "not allowed",
            )
        )
    return found


def _went_with_session(reader: Reader, record: Record, removed: dict[RecordKey, datetime]) -> bool:
    if record.kind == "session":
        main = find_main_session(record.id)
        return main != record.id and RecordKey(record.collection, main) in removed
    marks = (provenance.DERIVED.get(reader, f"{id} {record.id}") for id in provenance.list_sessions(record))
    return any(one and one.went_with_session for one in marks)


def _list_paths(reader: Reader, paths: dict[str, str], reasons: dict[str, str]) -> list[Forgotten]:
    found: dict[str, Forgotten] = {}
    times = state.FORGOTTEN_TIMES.list(reader)
    for path in sorted(paths):
        if (top := _list_above(path, paths)[-1]) != path:
            found[top] = replace(
                found[top], kind="folder", files=found[top].files + (not os.path.isdir(path))
            )
            continue
        seconds = times.get(tombstones.hash_id(path))
        found[path] = Forgotten(
            id=path,
            collection=paths[path],
            kind="folder" if os.path.isdir(path) else "file",
            time=None if seconds is None else datetime.fromtimestamp(seconds, UTC),
            by_agent=reasons.get(tombstones.hash_id(path)) == tombstones.BY_AGENT,
            obstacle=None if os.path.exists(path) else "missing",
        )
    return list(found.values())


def _list_above(path: str, paths: dict[str, str]) -> list[str]:
    """Those of the paths that are this one or a folder around it, the outermost last."""
    parts = path.split("/")
    return [one for end in range(len(parts), 1, -1) if (one := "/".join(parts[:end])) in paths]
