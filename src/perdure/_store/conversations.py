"""Conversations: capturing what a transcript has gained, and reading the exports of chat services."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure._base import failures, limits
from perdure._base.errors import InvalidInput
from perdure._base.projects import names_of, workplace
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._sources.conversations import transcript
from perdure._sources.reading import Unreadable
from perdure._storage.protocol import Entry, Reader, Storage, Writer
from perdure._store import marks, saving, sharing

Pace = Callable[[], float | None]
"""Called before each commit. It says how long to wait for the turn, or raises to end the work."""

_EVERY_PROJECT = ""
# Lines that are left out for any other reason were never the user's or the agent's words.
_TROUBLE = ("not JSON", "line too long", "unknown type", "end of a very long turn")
# A client writes its transcript after the hook has fired, so a live session is looked at for this long.
_LIVE_SECONDS = 2 * 24 * 3600


class _Bookmark(NamedTuple):
    """How far a session has been captured. It is saved in the same change as the text."""

    collection: str
    cursor: dict[str, Any] | None = None
    part: int = 1
    characters: int = 0
    """In the current part. A record that is full is continued in another."""


class _Live(NamedTuple):
    folder: str
    size: int
    seen: float


class Captured(NamedTuple):
    characters: int
    skipped: dict[str, int]
    """How many lines could not be understood, by reason."""


class CaptureSettings(NamedTuple):
    paused: bool
    off: list[str]
    """The projects whose conversations are never captured."""
    shared: bool
    """False while this machine keeps its conversations from a team's store, which then gets none."""


class _Overtaken(Exception):
    """Another process captured the same stretch first."""


def capture(
    storage: Storage, path: str, *, folder: str = "", collection: str | None = None, pace: Pace = lambda: None
) -> Captured:
    """Add what is new in a transcript to its session. `folder` is given by a hook: the session is live."""
    id = transcript.session_id(path)
    size = os.path.getsize(path)
    if id is None:
        if size > 4096:
            raise InvalidInput(f"No messages were found in {path}. If it has some, upgrade perdure.")
        return Captured(0, {})
    characters, skipped = 0, Counter[str]()
    while True:
        with storage.read() as reader:
            if not settings(reader).shared:
                return Captured(characters, dict(skipped))
            bookmark = _bookmark(reader, id, collection)
            imported = None if bookmark.cursor else reader.get(bookmark.collection, [id]).get(id)
            cwd = folder or str(imported.metadata.get("cwd", "") if imported else "")
        try:
            for stretch in transcript.read(path, bookmark.cursor, cwd=cwd):
                session = _placed(stretch.session, bookmark)
                entry = saving.entry(session)
                with storage.write(pace()) as writer:
                    if _bookmark(writer, id, collection) != bookmark:
                        raise _Overtaken
                    if writer.mark(marks.FORGOTTEN, id) or writer.mark(marks.FORGOTTEN, session.id):
                        return Captured(characters, dict(skipped))
                    if session.text and _is_wanted(writer, session, live=bool(folder)):
                        bookmark = _add(writer, entry, id, bookmark)
                        characters += len(session.text)
                    writer.set_marks(marks.SESSIONS, {id: bookmark._replace(cursor=stretch.cursor)})
                    if folder:
                        writer.set_marks(marks.LIVE_SESSIONS, {path: _Live(folder, size, time.time())})
                    bookmark = _bookmark(writer, id, collection)
                skipped.update({reason: n for reason, n in stretch.skipped.items() if reason in _TROUBLE})
        except _Overtaken:
            continue
        return Captured(characters, dict(skipped))


def _bookmark(reader: Reader, id: str, collection: str | None) -> _Bookmark:
    stored = reader.mark(marks.SESSIONS, id)
    return _Bookmark(*stored) if stored else _Bookmark(collection or DEFAULT_COLLECTION)


def _placed(session: Record, bookmark: _Bookmark) -> Record:
    part = bookmark.part + (bookmark.characters + len(session.text or "") > limits.TEXT_CHARACTERS)
    folder = session.metadata.get("cwd")
    return dataclasses.replace(
        session,
        id=session.id if part == 1 else f"{session.id}#{part}",
        collection=bookmark.collection,
        project=session.project or (workplace(folder) if folder else None),
    )


def _is_wanted(reader: Reader, session: Record, *, live: bool) -> bool:
    """What is said while capture is paused or off is passed over for good, not put off."""
    paused_at = marks.own(reader, marks.CAPTURE_OFF).get(_EVERY_PROJECT)
    if paused_at and (live or (session.updated and session.updated.timestamp() >= paused_at)):
        return False
    folder = session.metadata.get("cwd")
    return set(settings(reader).off).isdisjoint(names_of(folder) if folder else ())


def _add(writer: Writer, entry: Entry, id: str, bookmark: _Bookmark) -> _Bookmark:
    session = entry.record
    size = len(session.text or "")
    is_stored = writer.find(session.id, session.collection, prefix=False, earlier=False)
    if is_stored and bookmark.characters:
        session.written_by = writer.author
        writer.append(entry)
        return bookmark._replace(characters=bookmark.characters + size)
    # A record of that id came from an import or a file. The transcript itself is the better copy.
    old = writer.get(session.collection, [session.id]).get(session.id)
    if old and old.source and old.metadata.get("client") == "thehook":
        saving.save(writer, [saving.entry(dataclasses.replace(old, id=old.source))])
    saving.save(writer, [entry])
    return bookmark._replace(
        part=bookmark.part + (session.id != id and bookmark.characters > 0), characters=size
    )


def catch_up(storage: Storage) -> None:
    """Capture what live sessions have written since their last hook, and let go of those that are over."""
    with storage.read() as reader:
        sessions = {path: _Live(*value) for path, value in reader.marks(marks.LIVE_SESSIONS, "/").items()}
    over = []
    for path, live in sessions.items():
        try:
            if os.path.isfile(path) and os.path.getsize(path) != live.size:
                capture(storage, path, folder=live.folder)
        except (InvalidInput, OSError) as error:  # The other sessions go on.
            failures.record(storage.folder, "capture", f"A conversation was not captured. {error}")
        if time.time() > live.seen + _LIVE_SECONDS:
            over.append(path)
    if over:
        with storage.write() as writer:
            writer.set_marks(marks.LIVE_SESSIONS, dict.fromkeys(over))


def settings(reader: Reader) -> CaptureSettings:
    off = marks.own(reader, marks.CAPTURE_OFF)
    is_paused = bool(off.pop(_EVERY_PROJECT, None))
    return CaptureSettings(is_paused, list(off), "conversations" not in sharing.withheld(reader))


def switch(storage: Storage, on: bool, project: str | None) -> None:
    """Switch capture for a project, or for all. What was said until now is treated as it was until now."""
    catch_up(storage)
    name = project or _EVERY_PROJECT
    with storage.write() as writer:
        since = marks.own(writer, marks.CAPTURE_OFF).get(name) or time.time()
        marks.set_own(writer, marks.CAPTURE_OFF, {name: None if on else since})


def read_file(storage: Storage, path: str, collection: str, pace: Pace) -> tuple[bool, list[str]] | None:
    """Store a file's conversations. Return whether any changed, and warnings; None for any other file."""
    from perdure._sources.conversations import exports

    is_transcript = path.lower().endswith((".jsonl", ".jsonl.zst"))
    if not (transcript if is_transcript else exports).recognise(path):
        return None
    with storage.read() as reader:
        if not settings(reader).shared:
            raise Unreadable(sharing.reason("conversations"), temporary=True)
    if is_transcript:
        captured = capture(storage, path, collection=collection, pace=pace)
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in captured.skipped.items())
        return bool(captured.characters), [f"some lines were skipped ({left_out})"] if left_out else []
    changed, warnings = False, []
    for batch in saving.batches(
        exports.read(path), lambda one: saving.weight(one) if isinstance(one, Record) else 0
    ):
        warnings += [one.reason for one in batch if not isinstance(one, Record)]
        sessions = [
            dataclasses.replace(one, collection=collection) for one in batch if isinstance(one, Record)
        ]
        entries = list(map(saving.entry, sessions))
        with storage.write(pace()) as writer:
            wanted = [entry for entry in entries if _is_news(writer, entry.record)]
            changed |= bool(saving.save(writer, wanted, keep_version=False))
    return changed, warnings


def _is_news(reader: Reader, session: Record) -> bool:
    """An older download must not cut a conversation back to what it was then."""
    if reader.mark(marks.FORGOTTEN, session.id):
        return False
    old = reader.get(session.collection, [session.id]).get(session.id)
    if old is None:
        return True
    is_older = session.updated and old.updated and session.updated < old.updated
    return old.kind == "session" and not is_older and (old.text, old.title) != (session.text, session.title)
