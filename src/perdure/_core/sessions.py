"""Sessions: capturing the new turns of a transcript, and reading the exports of chat services."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from perdure._base import failures, limits
from perdure._base.errors import InvalidInput
from perdure._base.git import project_or_folder
from perdure._base.paths import real_path
from perdure._base.records import DEFAULT_COLLECTION, Record, is_session_summary
from perdure._base.session_parts import find_main_session
from perdure._core import placement, privacy, projects, state, writes
from perdure._core.admission import Admission, CaptureRules, admits_session
from perdure._core.privacy import EVERY_PROJECT, CaptureSettings
from perdure._core.state import Bookmark, LiveSession
from perdure._ingest.transcripts import histories, transcript
from perdure._ingest.transcripts.exchanges import EDIT_TOOLS, LISTED_FILES, list_edited_files
from perdure._ingest.transcripts.turns import SessionInfo
from perdure._storage import halves
from perdure._storage.protocol import Reader, SplitRecord, Storage, Unreachable, Writer

Pace = Callable[[], float | None]
"""Called before each commit. Returns how long to wait for the write lock, or raises to stop the work."""
_Read = Callable[..., Iterator[transcript.Batch]]

# Lines that are skipped for any other reason contain nothing that the user or the agent said.
_REPORTED_SKIP_REASONS = ("not JSON", "line too long", "unknown type", "end of a very long turn")
# A client writes its transcript after the hook has fired, so a live session is polled for this long.
_LIVE_SECONDS = 2 * 24 * 3600
_CHANGES_FILES = (*(f"> {tool}: " for tool in EDIT_TOOLS), ">> failed", ">> refused")


class Captured(NamedTuple):
    characters: int
    skipped: dict[str, int]
    """How many lines could not be understood, by reason."""


class _Conflict(Exception):
    """Another process captured the same turns first, or changed the capture settings."""


def capture(
    storage: Storage,
    path: str,
    *,
    folder: str = "",
    session: str = "",
    collection: str | None = None,
    pace: Pace = lambda: None,
) -> Captured:
    """Add what is new in a transcript to its session. `folder` is given by a hook: the session is live."""
    job = _CaptureRun(storage, collection, pace)
    if histories.is_history(path):
        job.run_history(path, session)
        return Captured(job.characters, dict(job.skipped))
    facts = transcript.identify(path)
    if facts is None and os.path.getsize(path) > 4096:
        raise InvalidInput(f"No messages were found in {path}. If it has some, upgrade perdure.")
    if facts is None or facts.internal:
        return Captured(0, {})
    for earlier in transcript.list_earlier_segments(path, facts):
        if earlier_facts := transcript.identify(earlier):
            job.run(earlier, earlier_facts, folder="")
    job.run(path, facts, folder)
    for child in transcript.list_subagents(path) if folder else ():
        if child_facts := transcript.identify(child):
            job.run(child, child_facts, folder="")
    return Captured(job.characters, dict(job.skipped))


class _CaptureRun:
    def __init__(self, storage: Storage, collection: str | None, pace: Pace) -> None:
        self._storage, self._collection, self._pace = storage, collection, pace
        self.characters = 0
        self.skipped: Counter[str] = Counter()

    def run(self, path: str, facts: SessionInfo, folder: str, read: _Read | None = None) -> None:
        while True:
            with suppress(_Conflict):
                for half in _choose_halves(self._storage, facts):
                    self._read(half, path, facts, folder, read or partial(transcript.read, path))
                return

    def run_history(self, path: str, session: str) -> None:
        """A history can hold every session. A hook captures only its own, with its subagents."""
        for one in histories.list_conversations(path):
            if session in ("", one.facts.id.partition("/")[0]):
                self.run(one.path, one.facts, "", partial(histories.read, one))

    def _read(self, storage: Storage, path: str, facts: SessionInfo, folder: str, read: _Read) -> None:
        size = os.path.getsize(path)
        with storage.read() as reader:
            id = _choose_id(reader, facts)
            if not admits_session(reader, id):
                return
            place = state.PLACES.get(reader, find_main_session(id))
            if not read_capture_settings(reader).shared:  # Sharing was stopped meanwhile.
                raise _Conflict
            rules = CaptureRules(storage, reader, is_live=bool(folder))
            bookmark = self._load_bookmark(reader, id)
            cursor = bookmark.cursor_of(facts.segment)
            # The record may come from an import, from another file of the thread, or back from `undo`.
            has_title = cursor and cursor["progress"]["opening"]
            stored = None if has_title else reader.get(bookmark.collection, [id]).get(id)
        cwd = folder or str(stored.metadata.get("cwd", "") if stored else "")
        for chunk in read(cursor, cwd=cwd, admit=rules.admits_turn):
            session = _assign_part(dataclasses.replace(chunk.session, id=id), bookmark)
            if stored and bookmark.characters:
                session = _join(stored, session)
            session = self._describe(storage, session, bookmark) if session.text else session
            entry = writes.prepare(session)

            def save(
                writer: Writer,
                bookmark: Bookmark = bookmark,
                session: Record = session,
                entry: SplitRecord = entry,
                cursor: Any = chunk.cursor,
            ) -> Bookmark | None:
                if self._load_bookmark(writer, id) != bookmark or not rules.are_current(writer):
                    raise _Conflict
                if state.PLACES.get(writer, find_main_session(id)) != place:
                    raise _Conflict
                if not (admits_session(writer, id) and admits_session(writer, session.id)):
                    return None
                if session.text:
                    bookmark = _add(writer, entry, id, bookmark)
                    if working_folder := session.metadata.get("cwd"):
                        projects.register(writer, working_folder)
                state.SESSIONS.set(writer, {id: bookmark.with_cursor(facts.segment, cursor)})
                if folder:
                    state.LIVE_SESSIONS.set(writer, {path: LiveSession(folder, size, time.time())})
                return self._load_bookmark(writer, id)

            if (saved := storage.transact(save, self._pace())) is None:
                return
            bookmark = saved
            self.characters += len(session.text or "")
            self.skipped.update(
                {reason: n for reason, n in chunk.skipped.items() if reason in _REPORTED_SKIP_REASONS}
            )
        if rules.unknown_project_turns:
            self.skipped["from a folder that is gone, while capture was off for some project"] += (
                rules.unknown_project_turns
            )

    def _describe(self, storage: Storage, session: Record, bookmark: Bookmark) -> Record:
        """Give the new turns the branch and the files of the whole record."""
        with storage.read() as reader:
            old = (
                reader.get(session.collection, [session.id]).get(session.id) if bookmark.characters else None
            )
        known = {key: old.metadata[key] for key in ("branch", "files") if old and key in old.metadata}
        session = dataclasses.replace(session, metadata=known | session.metadata)
        if any(mark in (session.text or "") for mark in _CHANGES_FILES):
            return add_files(session, f"{old.text if old else ''}{session.text}")
        return session

    def _load_bookmark(self, reader: Reader, id: str) -> Bookmark:
        return state.SESSIONS.get(reader, id) or Bookmark(self._collection or DEFAULT_COLLECTION)


def _choose_halves(storage: Storage, facts: SessionInfo) -> list[Storage]:
    """A session with turns from a time without sharing stays whole in private. The team gets the others."""
    if not storage.machine:
        return [storage]
    id, own = facts.parent or facts.id, halves.private(storage)
    with storage.read() as reader:
        place = state.PLACES.get(reader, id)
        if place == placement.PRIVATE or not read_capture_settings(reader).shared:
            return [own]
    with own.read() as reader:
        if state.FORGOTTEN_IDS.get(reader, id):  # The server must not hear of it.
            return [own]
    if place == placement.PRIVATE_SO_FAR:
        return [own, halves.team(storage)]
    _publish(storage, id)
    return [halves.team(storage)]


def _publish(storage: Storage, id: str) -> None:
    """Conversations are shared now, so what was captured of this one before goes to the team."""
    with halves.private(storage).read() as reader:
        is_private = state.SESSIONS.get(reader, id) or reader.find(id, None, prefix=False, earlier=False)
    if is_private:
        from perdure._core import sharing

        sharing.publish_session(storage, id)


def _choose_id(reader: Reader, facts: SessionInfo) -> str:
    """File a subagent under its session, unless format 1 stored it or had it forgotten under its own id."""
    if not facts.parent or state.SESSIONS.get(reader, facts.id) or not admits_session(reader, facts.id):
        return facts.id
    return f"{facts.parent}/agent-{facts.id}"


def add_files(session: Record, text: str) -> Record:
    """Return the session with the files that `text` edits in its metadata."""
    files = list_edited_files(text, str(session.metadata.get("cwd", "")))[:LISTED_FILES]
    others = {key: value for key, value in session.metadata.items() if key != "files"}
    return dataclasses.replace(session, metadata=others | ({"files": files} if files else {}))


def _join(stored: Record, session: Record) -> Record:
    """Return the new turns with the title and the dates of the whole session."""
    return dataclasses.replace(
        session,
        title=stored.title or session.title,
        created=min(filter(None, (stored.created, session.created))),
        updated=max(filter(None, (stored.updated, session.updated))),
    )


def _assign_part(session: Record, bookmark: Bookmark) -> Record:
    """Set the session's collection and project, and its id for the part that has room for the text."""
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
    # A record with this id came from an import or a file. The transcript replaces it, but a summary is kept.
    old = writer.get(session.collection, [session.id]).get(session.id)
    if old and old.source and is_session_summary(old):
        writes.save(writer, [writes.prepare(dataclasses.replace(old, id=old.source))])
    writes.save(writer, [entry])
    return bookmark._replace(
        part=bookmark.part + (session.id != id and bookmark.characters > 0), characters=size
    )


class Capture:
    """Captures live sessions, and switches capture on and off."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read(self, path: str, folder: str, wait: float | None, session: str = "") -> Captured:
        """Capture a transcript that a hook reported from its working `folder`."""
        return capture(self._storage, real_path(path), folder=folder, session=session, pace=lambda: wait)

    def read_settings(self) -> CaptureSettings:
        with self._storage.read() as reader:
            return read_capture_settings(reader)

    def catch_up(self) -> None:
        """Capture what live sessions have written since their last hook, and stop polling the old ones."""
        with self._storage.read() as reader:
            sessions = state.LIVE_SESSIONS.list(reader, "/")
        ended = []
        for path, live in sessions.items():
            try:
                if os.path.isfile(path) and os.path.getsize(path) != live.size:
                    capture(self._storage, path, folder=live.folder)
            except (InvalidInput, OSError) as error:  # Continue with the other sessions.
                failures.record(self._storage.folder, "capture", f"A conversation was not captured. {error}")
            if time.time() > live.seen + _LIVE_SECONDS:
                ended.append(path)
        if ended:
            with halves.private(self._storage).write() as writer:
                state.LIVE_SESSIONS.set(writer, dict.fromkeys(ended))

    def switch(self, on: bool, project: str | None) -> None:
        """Switch capture for a project, given by its name or its folder, or for all.

        Earlier turns are first captured under the old setting.
        """
        from perdure._core.split.subjects import save_shared_subjects

        moment = time.time()
        with suppress(Unreachable):  # They are captured later, by their times.
            self.catch_up()
        own = halves.private(self._storage)
        names = projects.resolve(own, project) if project else (EVERY_PROJECT,)
        with own.write() as writer:
            if on:
                for name in privacy.read_off(writer):
                    if name in names or (name and name.lower() in (*names, projects.short_name(names[0]))):
                        privacy.switch_on(writer, name, moment)
                _record_read_time(writer, moment)
            else:
                name = projects.register(writer, project) if project else EVERY_PROJECT
                privacy.switch_off(writer, name, moment)
        save_shared_subjects(self._storage)
        if on and self._storage.machine and self.read_settings().shared:
            with suppress(Unreachable), halves.team(self._storage).write() as writer:
                _record_read_time(writer, moment)


def read_capture_settings(reader: Reader) -> CaptureSettings:
    off = privacy.read_off(reader)
    is_paused = bool(off.pop(EVERY_PROJECT, None))
    return CaptureSettings(is_paused, list(off), "conversations" not in privacy.list_withheld(reader))


def _record_read_time(writer: Writer, moment: float) -> None:
    """Record the time in each cursor, so that a later turn without a time is placed after the gap."""
    for path, live in state.LIVE_SESSIONS.list(writer, "/").items():
        if not os.path.isfile(path) or os.path.getsize(path) != live.size:
            continue
        facts = transcript.identify(path)
        stored = facts and state.SESSIONS.get(writer, facts.id)
        if facts and stored and (cursor := stored.cursor_of(facts.segment)):
            cursor["progress"]["read_at"] = moment
            state.SESSIONS.set(writer, {facts.id: stored.with_cursor(facts.segment, cursor)})


def strip_titles(bookmark: Bookmark) -> Bookmark:
    """Remove the words of the conversation that the bookmark's cursors contain."""
    cursor, cursors = bookmark.cursor, bookmark.cursors
    return bookmark._replace(
        cursor=cursor and transcript.strip_titles(cursor),
        cursors=cursors and {segment: transcript.strip_titles(one) for segment, one in cursors.items()},
    )


def _is_transcript_name(path: str) -> bool:
    return path.lower().endswith((".jsonl", ".jsonl.zst"))


def has_conversations(path: str) -> bool:
    from perdure._ingest.transcripts import exports

    if histories.is_history(path):
        return True
    return transcript.is_transcript(path) if _is_transcript_name(path) else exports.is_export(path)


def read_file(storage: Storage, path: str, collection: str, pace: Pace) -> tuple[bool, list[str]] | None:
    """Store a file's conversations. Return whether any changed, and warnings; None for any other file."""
    from perdure._ingest.transcripts import exports

    if not has_conversations(path):
        return None
    if _is_transcript_name(path) or histories.is_history(path):
        captured = capture(storage, path, collection=collection, pace=pace)
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in captured.skipped.items())
        return bool(captured.characters), [f"some lines were skipped ({left_out})"] if left_out else []
    changed, warnings, choices = False, [], placement.Placement(storage)
    with halves.private(storage).read() as reader:
        rules = CaptureRules(halves.private(storage), reader)
    for batch in writes.split_into_batches(
        exports.read(path), lambda one: writes.estimate_size(one) if isinstance(one, Record) else 0
    ):
        warnings += [one.reason for one in batch if not isinstance(one, Record)]
        sessions = [
            dataclasses.replace(one, collection=collection)
            for one in batch
            if isinstance(one, Record) and rules.admits_whole(one)
        ]
        for half, part in choices.split(sessions):
            entries = list(map(writes.prepare, part))
            for record in part if half.machine else ():
                _publish(storage, record.id)
            with half.write(pace()) as writer:
                admission = Admission(half, writer)
                wanted = [entry for entry in entries if _is_newer(writer, admission, entry.record)]
                changed |= bool(writes.save(writer, wanted, keep_version=False))
    return changed, warnings


def _is_newer(reader: Reader, admission: Admission, session: Record) -> bool:
    """Whether to store the session. An older download must not remove the newer turns."""
    old = reader.get(session.collection, [session.id]).get(session.id)
    if old is None:
        return not admission.check_forgotten(session, by_text=False)
    is_older = session.updated and old.updated and session.updated < old.updated
    return old.kind == "session" and not is_older and (old.text, old.title) != (session.text, session.title)
