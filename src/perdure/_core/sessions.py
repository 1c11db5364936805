"""Conversations: capturing what a transcript has gained, and reading the exports of chat services."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from perdure._base import failures, limits
from perdure._base.errors import InvalidInput
from perdure._base.git import project_or_folder
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._core import privacy, projects, state, writes
from perdure._core.admission import Admission, CaptureRules, admits_session
from perdure._core.privacy import EVERY_PROJECT, CaptureSettings
from perdure._ingest.readers.document import Unreadable
from perdure._ingest.transcripts import transcript
from perdure._ingest.transcripts.turns import Facts
from perdure._storage.protocol import Reader, SplitRecord, Storage, Writer

Pace = Callable[[], float | None]
"""Called before each commit. It says how long to wait for the turn, or raises to end the work."""

# Lines that are left out for any other reason were never the user's or the agent's words.
_TROUBLE = ("not JSON", "line too long", "unknown type", "end of a very long turn")
# A client writes its transcript after the hook has fired, so a live session is looked at for this long.
_LIVE_SECONDS = 2 * 24 * 3600


class Bookmark(NamedTuple):
    """How far a session has been captured. It is saved in the same change as the text."""

    collection: str
    cursor: dict[str, Any] | None = None
    """Format 1 kept one cursor for a whole session. It stands in for each file that has none of its own."""
    part: int = 1
    characters: int = 0
    """In the current part. A record that is full is continued in another."""
    cursors: dict[str, dict[str, Any]] | None = None
    """One for each of the session's files, by segment."""

    def cursor_of(self, segment: str) -> dict[str, Any] | None:
        return (self.cursors or {}).get(segment, self.cursor)

    def with_cursor(self, segment: str, cursor: dict[str, Any]) -> "Bookmark":
        return self._replace(cursors=(self.cursors or {}) | {segment: cursor})

    def without_titles(self) -> "Bookmark":
        cursors = self.cursors and {name: transcript.strip_titles(one) for name, one in self.cursors.items()}
        return self._replace(cursor=self.cursor and transcript.strip_titles(self.cursor), cursors=cursors)


class _Live(NamedTuple):
    folder: str
    size: int
    seen: float


class Captured(NamedTuple):
    characters: int
    skipped: dict[str, int]
    """How many lines could not be understood, by reason."""


class _Overtaken(Exception):
    """Another process captured the same stretch first, or changed what may be captured."""


def capture(
    storage: Storage, path: str, *, folder: str = "", collection: str | None = None, pace: Pace = lambda: None
) -> Captured:
    """Add what is new in a transcript to its session. `folder` is given by a hook: the session is live."""
    facts = transcript.identify(path)
    if facts is None and os.path.getsize(path) > 4096:
        raise InvalidInput(f"No messages were found in {path}. If it has some, upgrade perdure.")
    if facts is None or facts.internal:
        return Captured(0, {})
    job = _Capture(storage, collection, pace)
    for earlier in transcript.list_earlier_segments(path, facts):
        if earlier_facts := transcript.identify(earlier):
            job.run(earlier, earlier_facts, folder="")
    job.run(path, facts, folder)
    return Captured(job.characters, dict(job.skipped))


class _Capture:
    def __init__(self, storage: Storage, collection: str | None, pace: Pace) -> None:
        self._storage, self._collection, self._pace = storage, collection, pace
        self.characters = 0
        self.skipped: Counter[str] = Counter()

    def run(self, path: str, facts: Facts, folder: str) -> None:
        while True:
            with suppress(_Overtaken):
                return self._read(path, facts, folder)

    def _read(self, path: str, facts: Facts, folder: str) -> None:
        id, size = facts.id, os.path.getsize(path)
        with self._storage.read() as reader:
            if not settings(reader).shared or not admits_session(reader, id):
                return
            rules = CaptureRules(self._storage, reader, is_live=bool(folder))
            bookmark = self._load_bookmark(reader, id)
            cursor = bookmark.cursor_of(facts.segment)
            # The record may come from an import, from another file of the thread, or back from `undo`.
            has_title = cursor and cursor["progress"]["opening"]
            stored = None if has_title else reader.get(bookmark.collection, [id]).get(id)
        cwd = folder or str(stored.metadata.get("cwd", "") if stored else "")
        for stretch in transcript.read(path, cursor, cwd=cwd, admit=rules.admits_turn):
            session = _placed(stretch.session, bookmark)
            if stored and bookmark.characters:
                session = _join(stored, session)
            entry = writes.prepare(session)
            with self._storage.write(self._pace()) as writer:
                if self._load_bookmark(writer, id) != bookmark or not rules.still_hold(writer):
                    raise _Overtaken
                if not (admits_session(writer, id) and admits_session(writer, session.id)):
                    return
                if session.text:
                    bookmark = _add(writer, entry, id, bookmark)
                    self.characters += len(session.text)
                    if place := session.metadata.get("cwd"):
                        projects.register(writer, place)
                writer.set_state(state.SESSIONS, {id: bookmark.with_cursor(facts.segment, stretch.cursor)})
                if folder:
                    writer.set_state(state.LIVE_SESSIONS, {path: _Live(folder, size, time.time())})
                bookmark = self._load_bookmark(writer, id)
            self.skipped.update({reason: n for reason, n in stretch.skipped.items() if reason in _TROUBLE})
        if rules.unplaced:
            self.skipped["from a folder that is gone, while capture was off for some project"] += (
                rules.unplaced
            )

    def _load_bookmark(self, reader: Reader, id: str) -> Bookmark:
        stored = reader.get_state(state.SESSIONS, id)
        return Bookmark(*stored) if stored else Bookmark(self._collection or DEFAULT_COLLECTION)


def _join(stored: Record, session: Record) -> Record:
    """The new turns, with the title and the dates of the whole session."""
    return dataclasses.replace(
        session,
        title=stored.title or session.title,
        created=min(filter(None, (stored.created, session.created))),
        updated=max(filter(None, (stored.updated, session.updated))),
    )


def _placed(session: Record, bookmark: Bookmark) -> Record:
    part = bookmark.part + (bookmark.characters + len(session.text or "") > limits.TEXT_CHARACTERS)
    folder = session.metadata.get("cwd")
    return dataclasses.replace(
        session,
        id=session.id if part == 1 else f"{session.id}#{part}",
        collection=bookmark.collection,
        project=session.project or (project_or_folder(folder) if folder else None),
    )


def _add(writer: Writer, entry: SplitRecord, id: str, bookmark: Bookmark) -> Bookmark:
    session = entry.record
    size = len(session.text or "")
    is_stored = writer.find(session.id, session.collection, prefix=False, earlier=False)
    if is_stored and bookmark.characters:
        session.written_by = writer.author
        writes.append(writer, entry)
        return bookmark._replace(characters=bookmark.characters + size)
    # A record of that id came from an import or a file. The transcript itself is the better copy.
    old = writer.get(session.collection, [session.id]).get(session.id)
    if old and old.source and old.metadata.get("client") == "thehook":
        writes.save(writer, [writes.prepare(dataclasses.replace(old, id=old.source))])
    writes.save(writer, [entry])
    return bookmark._replace(
        part=bookmark.part + (session.id != id and bookmark.characters > 0), characters=size
    )


class Capture:
    """Captures live sessions, and switches capture on and off."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read(self, path: str, folder: str, wait: float | None) -> Captured:
        """Capture a transcript that a hook reported from its working `folder`."""
        return capture(self._storage, path, folder=folder, pace=lambda: wait)

    def read_settings(self) -> CaptureSettings:
        with self._storage.read() as reader:
            return settings(reader)

    def catch_up(self) -> None:
        """Capture what live sessions have written since their last hook, and let go of those that are over."""
        with self._storage.read() as reader:
            sessions = {
                path: _Live(*value) for path, value in reader.list_state(state.LIVE_SESSIONS, "/").items()
            }
        over = []
        for path, live in sessions.items():
            try:
                if os.path.isfile(path) and os.path.getsize(path) != live.size:
                    capture(self._storage, path, folder=live.folder)
            except (InvalidInput, OSError) as error:  # The other sessions go on.
                failures.record(self._storage.folder, "capture", f"A conversation was not captured. {error}")
            if time.time() > live.seen + _LIVE_SECONDS:
                over.append(path)
        if over:
            with self._storage.write() as writer:
                writer.set_state(state.LIVE_SESSIONS, dict.fromkeys(over))

    def switch(self, on: bool, project: str | None) -> None:
        """Switch capture for a project, given by its name or its folder, or for all.

        What was said until now is treated as it was until now.
        """
        moment = time.time()
        self.catch_up()
        names = projects.resolve(self._storage, project) if project else (EVERY_PROJECT,)
        with self._storage.write() as writer:
            if on:
                for name in privacy.read_off(writer):
                    if name in names or (name and name.lower() in (*names, projects.short_name(names[0]))):
                        privacy.switch_on(writer, name, moment)
                _note_live_sessions_as_read(writer, moment)
            else:
                name = projects.register(writer, project) if project else EVERY_PROJECT
                privacy.switch_off(writer, name, moment)


def settings(reader: Reader) -> CaptureSettings:
    off = privacy.read_off(reader)
    is_paused = bool(off.pop(EVERY_PROJECT, None))
    return CaptureSettings(is_paused, list(off), "conversations" not in privacy.list_withheld(reader))


def _note_live_sessions_as_read(writer: Writer, moment: float) -> None:
    """So that a later turn with no time of its own is known to come after the gap."""
    for path, value in writer.list_state(state.LIVE_SESSIONS, "/").items():
        if not os.path.isfile(path) or os.path.getsize(path) != _Live(*value).size:
            continue
        facts = transcript.identify(path)
        stored = facts and writer.get_state(state.SESSIONS, facts.id)
        if facts and stored and (cursor := Bookmark(*stored).cursor_of(facts.segment)):
            cursor["progress"]["read_at"] = moment
            writer.set_state(state.SESSIONS, {facts.id: Bookmark(*stored).with_cursor(facts.segment, cursor)})


def _is_transcript_name(path: str) -> bool:
    return path.lower().endswith((".jsonl", ".jsonl.zst"))


def holds_conversations(path: str) -> bool:
    from perdure._ingest.transcripts import exports

    return transcript.recognise(path) if _is_transcript_name(path) else exports.recognise(path)


def read_file(storage: Storage, path: str, collection: str, pace: Pace) -> tuple[bool, list[str]] | None:
    """Store a file's conversations. Return whether any changed, and warnings; None for any other file."""
    from perdure._ingest.transcripts import exports

    if not holds_conversations(path):
        return None
    with storage.read() as reader:
        if not settings(reader).shared:
            raise Unreadable(privacy.explain_withheld("conversations"), temporary=True)
        admission = Admission(storage, reader)
    if _is_transcript_name(path):
        captured = capture(storage, path, collection=collection, pace=pace)
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in captured.skipped.items())
        return bool(captured.characters), [f"some lines were skipped ({left_out})"] if left_out else []
    changed, warnings = False, []
    for batch in writes.batches(
        exports.read(path), lambda one: writes.weight(one) if isinstance(one, Record) else 0
    ):
        warnings += [one.reason for one in batch if not isinstance(one, Record)]
        sessions = [
            dataclasses.replace(one, collection=collection)
            for one in batch
            if isinstance(one, Record) and admission.capture.admits_whole(one)
        ]
        entries = list(map(writes.prepare, sessions))
        with storage.write(pace()) as writer:
            admission.refresh(writer)
            wanted = [entry for entry in entries if _is_news(writer, admission, entry.record)]
            changed |= bool(writes.save(writer, wanted, keep_version=False))
    return changed, warnings


def _is_news(reader: Reader, admission: Admission, session: Record) -> bool:
    """An older download must not cut a conversation back to what it was then."""
    old = reader.get(session.collection, [session.id]).get(session.id)
    if old is None:
        return not admission.check_forgotten(session, by_text=False)
    is_older = session.updated and old.updated and session.updated < old.updated
    return old.kind == "session" and not is_older and (old.text, old.title) != (session.text, session.title)
