"""Brings the sessions that format 1 stored to the current form, once on each machine."""

import os
import re
from dataclasses import replace

from perdure._base import failures, limits
from perdure._base.errors import InvalidInput
from perdure._base.records import Record
from perdure._core import placement, sessions, state, team, writes
from perdure._core.admission import CaptureRules
from perdure._ingest.transcripts import transcript
from perdure._ingest.transcripts.enriching import enrich
from perdure._ingest.transcripts.exchanges import parse_exchanges
from perdure._ingest.transcripts.turns import Turn
from perdure._storage.protocol import Storage

_DONE = "/sessions"
_CURRENT_HEADING = re.compile(r"(?:## Assistant\n.*?)??## (?:User|Task) \(", re.S)


def enrich_sessions(storage: Storage, pace: sessions.Pace = lambda: None) -> None:
    """It may be interrupted at any point, because a session that is done is passed over."""
    storage = placement.list_conversation_halves(storage)[-1]  # Format 1 had no private half.
    with storage.read() as reader:
        if not state.UPGRADES.get(reader, "due") or state.UPGRADES.get(reader, _DONE):
            return
        bookmarks = {id: one for id, one in state.SESSIONS.list(reader).items() if one.cursor}
    finished = [_enrich_session(storage, id, one.collection, pace) for id, one in bookmarks.items()]
    if all(finished):
        with storage.write(pace()) as writer:
            state.UPGRADES.set(writer, {_DONE: True})


def _enrich_session(storage: Storage, id: str, collection: str, pace: sessions.Pace) -> bool:
    """Return False if the session or the rules changed meanwhile, so that it must be tried again."""
    with storage.read() as reader:
        old, rules = reader.get(collection, [id]).get(id), CaptureRules(storage, reader)
        if not (old and old.text and team.is_written_here(reader, old)) or _CURRENT_HEADING.match(old.text):
            return True
    try:
        text = _read_again(old, rules)
    except (InvalidInput, OSError) as error:
        failures.record(storage.folder, "capture", f"The session {id} keeps its older form. {error}")
        text = old.text
    branches = [one.branch for one in parse_exchanges(text) if one.branch]
    metadata = ({"branch": branches[-1]} if branches else {}) | old.metadata
    new = sessions.add_files(replace(old, text=text, metadata=metadata), text)
    if (new.text, new.metadata) == (old.text, old.metadata):
        return True
    entry = writes.prepare(new)
    with storage.write(pace()) as writer:
        bookmark = state.SESSIONS.get(writer, id)
        if not (bookmark and writer.get(collection, [id]).get(id) == old and rules.are_current(writer)):
            return False
        writes.save(writer, [entry], keep_version=False)
        if bookmark.part == 1:
            state.SESSIONS.set(writer, {id: bookmark._replace(characters=len(text))})
    return True


def _read_again(session: Record, rules: CaptureRules) -> str:
    stored, path = session.text or "", session.source or ""
    if not os.path.isfile(path) or transcript.read_session_id(path) != session.id:
        return stored

    def admit(turn: Turn) -> bool:
        moment = turn.time.timestamp() if turn.time else None
        folders = (str(session.metadata.get("cwd") or path),)
        return moment is not None and rules.admits_turn(transcript.TurnContext(folders, "", moment, moment))

    text = enrich(stored, transcript.read_turns(path), admit)
    return text if len(text) <= limits.TEXT_CHARACTERS else stored
