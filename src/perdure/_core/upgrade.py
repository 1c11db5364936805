"""Bringing what format 1 stored under today's privacy rules, once for each store and machine."""

import os
from contextlib import suppress

from perdure._base.errors import Busy, StorageFailed
from perdure._core import state
from perdure._storage.protocol import Reader, RecordKey, Storage

_STEP = "/privacy"


def upgrade(storage: Storage) -> None:
    """It runs whenever a store is opened, until it has once succeeded. A restore can make it due again."""
    with storage.read() as reader:
        if reader.get_state(state.UPGRADES, _STEP) or not reader.get_state(state.UPGRADES, "due"):
            return
    with suppress(Busy, StorageFailed):  # A store that is busy or read-only can still be read.
        _note_identities(storage)
        _drop_private_files(storage)
        _erase_titles(storage)


def _note_identities(storage: Storage) -> None:
    """So that projects and forgotten files are recognised after their next rename."""
    from perdure._core import projects, roots, tombstones
    from perdure._core.sessions import Bookmark

    with storage.write(wait=0) as writer:
        cursors = (Bookmark(*value).cursor for value in writer.list_state(state.SESSIONS).values())
        folders = {cursor["facts"]["cwd"] for cursor in cursors if cursor}
        folders |= {*roots.read_roots(writer), *writer.projects(), *state.own(writer, state.CAPTURE_OFF)}
        for folder in sorted(folders):
            projects.register(writer, folder)
        paths = filter(os.path.exists, writer.list_state(state.FORGOTTEN, "/"))
        tombstones.merge(
            writer, {key: tombstones.FORGOTTEN for one in paths for key in tombstones.hash_path(one)}
        )


def _drop_private_files(storage: Storage) -> None:
    """Raw tool output, and in a team's store the files that this machine had only searched."""
    from perdure._core import roots, search_cache
    from perdure._ingest import names, private

    with storage.read() as reader:
        paths = [
            path
            for path in roots.read_files(reader, "/")
            if private.is_raw_client_state(path) and not names.may_hold_conversations(os.path.basename(path))
        ]
        paths += search_cache.list_cached(reader) if storage.machine else []
    roots.drop_files(storage, dict.fromkeys(paths))


def _erase_titles(storage: Storage) -> None:
    from dataclasses import replace

    from perdure._core import writes
    from perdure._core.sessions import Bookmark

    with storage.write(wait=0) as writer:
        bookmarks = {id: Bookmark(*value) for id, value in writer.list_state(state.SESSIONS).items()}
        leaking = {id: one for id, one in bookmarks.items() if _holds_other_words(writer, id, one.cursor)}
        if not leaking:
            writer.set_state(state.UPGRADES, {_STEP: True})
            return
        orphans = {}
        for id, bookmark in leaking.items():
            if session := writer.get(bookmark.collection, [id]).get(id):
                title = _find_first_request(session.text or "")
                writes.save(writer, [writes.prepare(replace(session, title=title))], keep_version=False)
            else:
                orphans[id] = bookmark.without_titles()
    # The bookmarks of stored sessions change last, so that a run which is killed starts again.
    storage.purge([RecordKey("", "")], {state.SESSIONS: orphans})
    with storage.write() as writer:
        current = {id: value for id in leaking if (value := writer.get_state(state.SESSIONS, id))}
        writer.set_state(state.SESSIONS, {id: Bookmark(*one).without_titles() for id, one in current.items()})
        writer.set_state(state.UPGRADES, {_STEP: True})
    if len(orphans) < len(leaking):
        storage.purge([RecordKey("", "")], {})


def _holds_other_words(reader: Reader, id: str, cursor: dict[str, dict[str, str]] | None) -> bool:
    """Whether a format 1 cursor has a title that does not come from the stored text."""
    if cursor is None:
        return False
    opening = cursor["progress"]["opening"]
    found = reader.find(id, None, prefix=False, earlier=False)
    if not found and reader.find(id, None, prefix=False, earlier=True):
        return False  # It was only forgotten, so `undo` still has its words.
    if not found:
        return bool(opening or cursor["facts"]["given_title"] or cursor["facts"]["made_title"])
    session = reader.get(found[0].collection, [id])[id]
    return not _keep_letters(_find_first_request(session.text or "") or "").startswith(
        _keep_letters(opening)[:40]
    )


def _find_first_request(text: str) -> str | None:
    import re

    from perdure._ingest.transcripts.turns import title_of

    parts = re.split(r"(?m)^## (User|Assistant|Task)\n", text, maxsplit=3)
    requests = [
        said for speaker, said in zip(parts[1::2], parts[2::2], strict=True) if speaker != "Assistant"
    ]
    return title_of(requests[0]) if requests else None


def _keep_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
