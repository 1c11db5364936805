"""Removing the words that format 1 could leave in a bookmark: the title of a purged or paused session."""

from contextlib import suppress

from perdure._base.errors import Busy, StorageFailed
from perdure._core import state
from perdure._storage.protocol import Reader, RecordKey, Storage

_STEP = "bookmark titles"


def upgrade(storage: Storage) -> None:
    """It runs whenever a store is opened, until it has once succeeded. A restore can make it due again."""
    with storage.read() as reader:
        if reader.get_state(state.UPGRADES, _STEP) or not reader.list_state(state.SESSIONS):
            return
    with suppress(Busy, StorageFailed):  # A store that is busy or read-only can still be read.
        _erase_titles(storage)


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
            elif not writer.last_version(RecordKey(bookmark.collection, id)):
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
