"""Learning without a model: a rule that the user typed in a conversation becomes a memory."""

import dataclasses
import os
import re
from collections.abc import Iterator
from functools import partial

from perdure._base.filters import Filter
from perdure._base.records import Record
from perdure._base.session_parts import is_subagent, strip_part
from perdure._base.validation import content_id
from perdure._core import contradictions, jobs, memories, placement, provenance, state, team, writes
from perdure._ingest.transcripts.exchanges import parse_exchanges
from perdure._storage.protocol import Reader, RecordKey, Storage, Writer

# Said at a session's start. Most rules have no cue word, so only the agent that hears one can tell.
REMINDER = (
    "When the user states a rule, preference or decision that will outlast this task, or you find a gotcha, "
    "save it with perdure's remember tool, and supersede the memory that it replaces."
)

_SESSIONS_PER_WRITE = 100
# Some clients keep all their sessions in one file. A hook reads the newest, and the daemon reads the rest.
_SESSIONS_PER_HOOK = 3


def learn_due(storage: Storage, transcript: str | None = None, wait: float | None = None) -> int:
    """Learn from the sessions that have grown, and return how many memories are new.

    A hook names its `transcript`. Then no other session is looked at, and nothing is written without a rule.
    Reading a session again changes nothing, so the work needs no lease.
    """
    return sum(_learn(half, transcript, wait) for half in _choose_halves(storage, transcript))


def _choose_halves(storage: Storage, transcript: str | None) -> list[Storage]:
    """The server is not asked about a transcript whose session is private."""
    found = placement.list_conversation_halves(storage)
    if transcript and len(found) > 1:
        with found[0].read() as reader:
            return found[:1] if reader.count(Filter(kinds=("session",), paths=(transcript,))) else found[1:]
    return found


def _learn(storage: Storage, transcript: str | None, wait: float | None) -> int:
    with storage.read() as reader:
        due = list(_list_due(reader, transcript))
    count = 0
    for start in range(0, len(due), _SESSIONS_PER_WRITE):
        batch = due[start : start + _SESSIONS_PER_WRITE]
        with storage.read() as reader:
            sessions = (one for key, _ in batch for one in reader.get(key.collection, [key.id]).values())
            found = [memory for one in sessions if is_own(reader, one) for memory in _extract(one)]
            found = [memory for memory in found if _should_save(reader, memory)]
        if found or not transcript:
            count += storage.transact(partial(_save_batch, storage, found, batch), wait)
    return count


def _save_batch(
    storage: Storage, found: list[Record], batch: list[tuple[RecordKey, list[int]]], writer: Writer
) -> int:
    count = save(storage, writer, found)
    for key, cursor in batch:
        if writer.find(key.id, key.collection, prefix=False, earlier=False):
            jobs.LEARN.complete(writer, key.id, cursor)
    return count


def _list_due(reader: Reader, transcript: str | None) -> Iterator[tuple[RecordKey, list[int]]]:
    """A session that is read in one piece has no bookmark. It is due once, and when a hook names it."""
    own = ("/",) if reader.machine else ()  # A colleague's session is for their machine to learn from.
    selection = Filter(kinds=("session",), paths=(transcript,) if transcript else own)
    keys = [key for key in reader.record_keys(selection) if not is_subagent(key.id)]
    if transcript or not keys:
        yield from ((key, []) for key in keys[-_SESSIONS_PER_HOOK:])
        return
    bookmarks, done = state.SESSIONS.list(reader), jobs.LEARN.jobs.list(reader)
    for key in keys:
        bookmark = bookmarks.get(strip_part(key.id))
        cursor = [bookmark.part, bookmark.characters] if bookmark else [0]
        if key.id not in done or done[key.id].cursor != cursor:
            yield key, cursor


def is_own(reader: Reader, session: Record) -> bool:
    """Whether it was captured from this user's agent, as opposed to an import, a web chat or a subagent."""
    if session.origin is not None or is_subagent(session.id) or not team.is_written_here(reader, session):
        return False
    is_read_whole = session.metadata.get("cwd") and os.path.isfile(session.source or "")
    return bool(is_read_whole or state.SESSIONS.get(reader, strip_part(session.id)))


def _extract(session: Record) -> Iterator[Record]:
    from perdure._core.conversations.stated_rules import find_rules  # Its patterns take a while to compile.

    lines = (session.text or "").split("\n")
    for exchange in parse_exchanges(session.text or ""):
        for rule in find_rules(exchange.request) if exchange.speaker == "User" else ():
            first = next(n for n in range(exchange.first_line, len(lines)) if lines[n].strip())
            project = None if rule.is_global else session.project
            yield Record(
                id=make_id(project, rule.text),
                text=rule.text,
                collection=session.collection,
                kind="memory",
                metadata={provenance.LEARNT_FROM: session.id, "line": first + rule.line + 1},
                project=project,
                updated=exchange.time or session.created,
                origin="agent",
                type=rule.type,
            )


def make_id(project: str | None, text: str) -> str:
    """Case and punctuation do not count, so that a forgotten rule stays out when it is typed again."""
    return content_id("learnt", project, re.findall(r"[\w+#]+", text.casefold()))


def _should_save(reader: Reader, memory: Record) -> bool:
    """Whether the store lacks it, or has it unreviewed from an earlier time."""
    if state.PLACES.get(reader, memory.id) == (placement.PRIVATE if reader.machine else placement.TEAM):
        return False  # A person has moved it to the other half.
    stored = reader.get(memory.collection, [memory.id, content_id(memory.project, memory.text)])
    if not (old := stored.pop(memory.id, None)) or stored:
        return not stored
    is_untouched = old.origin == memory.origin == "agent" and make_id(old.project, old.text or "") == old.id
    is_later = bool(old.updated and memory.updated and old.updated < memory.updated)
    return is_untouched and is_later and team.is_written_here(reader, old)


def save(storage: Storage, writer: Writer, found: list[Record]) -> int:
    """Store the learnt memories that are admitted and whose sessions are still there. Count the new ones."""
    if not found:
        return 0
    from perdure._core.admission import Admission  # A hook that only needs REMINDER does not load it.

    admission, count = Admission(storage, writer), 0
    for memory in found:
        ids = provenance.list_sessions(memory)
        sessions = writer.get(memory.collection, ids).values()
        if len(sessions) < len(ids) or not all(admission.capture.admits_summary(one, "") for one in sessions):
            continue
        if admission.check_forgotten(memory) or not _should_save(writer, memory):
            continue
        if old := writer.get(memory.collection, [memory.id]).get(memory.id):
            memory = dataclasses.replace(old, updated=memory.updated, metadata=old.metadata | memory.metadata)
        else:
            memory = memories.add_defaults(memory)
        suspects = contradictions.find_suspects(writer, memory)
        memory = contradictions.link(writer, memory, old, memory.origin, suspects)
        writes.save(writer, [writes.prepare(memory)], keep_version=False)
        provenance.record(writer, memory, ids)
        count += not old
    return count
