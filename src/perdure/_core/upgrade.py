"""Finishes the upgrade of a store of format 1, once for each store and machine.

It applies the current privacy rules, and has every record split again. `enrichment` updates the sessions.
"""

import os
import re
from dataclasses import replace

from perdure._base import failures
from perdure._base.errors import Busy, NotAllowed, StorageFailed
from perdure._core import projects, roots, search_cache, state, team, tombstones, writes
from perdure._core.sessions import strip_titles
from perdure._ingest import exclusions
from perdure._ingest.transcripts.turns import make_title
from perdure._storage.protocol import Reader, RecordKey, Storage

_SPLIT_AGAIN = "split"
_TASK = "upgrade"


def upgrade(storage: Storage) -> None:
    """It runs whenever a store is opened, until it succeeds. A restore can make it due again."""
    with storage.read() as reader:
        role = team.role(reader)
    if role == "reader":
        return
    try:
        _record_identities(storage)
        _drop_private_files(storage)
        if role == "admin":
            _mark_stale(storage)
            _erase_titles(storage)
        else:  # The rest concerns the whole store, so an admin's machine does it.
            storage.transact(lambda writer: state.UPGRADES.set(writer, {state.PRIVACY_UPGRADE: True}), wait=0)
    except (Busy, NotAllowed, StorageFailed) as error:  # A store that is busy or read-only can still be read.
        failures.record(storage.folder, _TASK, f"It is tried again when the store is next opened. {error}")
    else:
        failures.clear(storage.folder, _TASK)


def _mark_stale(storage: Storage) -> None:
    """Passages and words are made differently now. Background work replaces them, and reuses the vectors."""
    with storage.write(wait=0) as writer:
        if not state.UPGRADES.get(writer, _SPLIT_AGAIN):
            writer.reset_derived(keep_vectors=True)
            state.UPGRADES.set(writer, {_SPLIT_AGAIN: True})


def _record_identities(storage: Storage) -> None:
    """Record the identities of projects and forgotten files, to recognise them after a rename."""
    with storage.write(wait=0) as writer:
        cursors = (one.cursor for one in state.SESSIONS.list(writer).values())
        folders = {cursor["facts"]["cwd"] for cursor in cursors if cursor}
        folders |= {*roots.read_roots(writer), *writer.projects(), *state.CAPTURE_OFF.list(writer)}
        for folder in sorted(folders):
            projects.register(writer, folder)
        paths = filter(os.path.exists, state.FORGOTTEN_IDS.list(writer, "/"))
        tombstones.merge(
            writer, {key: tombstones.FORGOTTEN for one in paths for key in tombstones.hash_path(one)}
        )


def _drop_private_files(storage: Storage) -> None:
    """Remove raw tool output and, in a team's store, the files that this machine had only searched."""
    with storage.read() as reader:
        paths = [
            path
            for path in roots.read_files(reader, "/")
            if exclusions.is_raw_client_state(path)
            and not exclusions.is_conversation_file_name(os.path.basename(path))
        ]
        paths += search_cache.list_cached(reader) if storage.machine else []
    roots.drop_files(storage, dict.fromkeys(paths))


def _erase_titles(storage: Storage) -> None:
    with storage.write(wait=0) as writer:
        bookmarks = state.SESSIONS.list(writer)
        leaking = {id: one for id, one in bookmarks.items() if _has_leaked_title(writer, id, one.cursor)}
        if not leaking:
            state.UPGRADES.set(writer, {state.PRIVACY_UPGRADE: True})
            return
        orphans = {}
        for id, bookmark in leaking.items():
            if session := writer.get(bookmark.collection, [id]).get(id):
                title = _find_first_request(session.text or "")
                writes.save(writer, [writes.prepare(replace(session, title=title))], keep_version=False)
            else:
                orphans[id] = strip_titles(bookmark)
    # The bookmarks of stored sessions change last, so that a run which is killed starts again.
    storage.purge([RecordKey("", "")], {state.SESSIONS.name: orphans})
    with storage.write() as writer:
        current = {id: value for id in leaking if (value := state.SESSIONS.get(writer, id))}
        state.SESSIONS.set(writer, {id: strip_titles(one) for id, one in current.items()})
        state.UPGRADES.set(writer, {state.PRIVACY_UPGRADE: True})
    if len(orphans) < len(leaking):
        storage.purge([RecordKey("", "")], {})


def _has_leaked_title(reader: Reader, id: str, cursor: dict[str, dict[str, str]] | None) -> bool:
    """Whether a format 1 cursor has a title that does not come from the stored text."""
    if cursor is None:
        return False
    opening = cursor["progress"]["opening"]
    found = reader.find(id, None, prefix=False, earlier=False)
    if not found and reader.find(id, None, prefix=False, earlier=True):
        return False  # It was only forgotten, so `undo` can still restore its text.
    if not found:
        return bool(opening or cursor["facts"]["given_title"] or cursor["facts"]["made_title"])
    session = reader.get(found[0].collection, [id])[id]
    return not _keep_letters(_find_first_request(session.text or "") or "").startswith(
        _keep_letters(opening)[:40]
    )


def _find_first_request(text: str) -> str | None:
    parts = re.split(r"(?m)^## (User|Assistant|Task)(?: \(.*\))?\n", text, maxsplit=3)
    requests = [
        text_of_turn
        for speaker, text_of_turn in zip(parts[1::2], parts[2::2], strict=True)
        if speaker != "Assistant"
    ]
    return make_title(requests[0]) if requests else None


def _keep_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
