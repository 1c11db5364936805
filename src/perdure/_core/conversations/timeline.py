"""Lists what was done when: the sessions of a project or a period."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from perdure._base.filters import Filter
from perdure._base.records import Record
from perdure._base.session_parts import is_subagent, strip_part
from perdure._base.times import When, written_at
from perdure._core import lookup
from perdure._ingest.transcripts.exchanges import LISTED_FILES, Exchange, list_edited_files, parse_exchanges
from perdure._storage.protocol import Reader, Storage

_RESUME_COMMANDS = {
    "claude-code": "claude --resume",
    "codex": "codex resume",
    "copilot": "copilot --resume",
    "cursor": "cursor-agent --resume",
    "gemini": "gemini --resume",
    "opencode": "opencode --session",
}
# An id can come from an imported file, and must not become an option or another command.
_PLAIN_ID = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    client: str | None
    title: str | None
    start: datetime
    end: datetime
    branch: str | None
    files: list[str]
    """The files that it changed. Those in its folder are relative to that."""
    resume: str | None
    """The client's command that continues it, to be run in its folder. None if the client has none."""
    project: str | None
    folder: str | None


def list_sessions(
    storage: Storage, project: str | None, since: When | None, until: When | None
) -> list[Session]:
    selection = lookup.build_filter(storage, None, {"project": project, "since": since, "until": until})
    selection = selection._replace(projects=tuple(filter(None, selection.projects)))
    with storage.read() as reader:
        return describe_sessions(iterate_active(reader, selection))


def describe_sessions(newest_first: Iterable[Record]) -> list[Session]:
    sessions: dict[tuple[str, str], Session] = {}
    for record in newest_first:
        session = _describe(record)
        if other := sessions.get((record.collection, session.id)):  # A long session has several records.
            files = list(dict.fromkeys([*session.files, *other.files]))
            session = replace(other, start=min(session.start, other.start), files=files)
        sessions[record.collection, session.id] = session
    return list(sessions.values())


def iterate_active(reader: Reader, selection: Filter) -> Iterator[Record]:
    """Yield the sessions in which something was asked or done during the selection's period, newest first.

    Subagents count as a part of their session, and conversations with `ask` are no work.
    """
    since, until = selection.since, selection.until
    active = selection._replace(kinds=("session",), since=None, until=None, updated_since=since)
    for record in reader.records(active, newest_first=True):
        if is_subagent(record.id) or record.metadata.get("client") == "perdure":
            continue
        start, end = record.created or written_at(record), record.updated or written_at(record)
        if until and start >= until:
            continue
        spans_period = since and until and start < since and end >= until
        if not spans_period or list_exchanges(record, since, until):
            yield record


def list_exchanges(session: Record, since: datetime | None, until: datetime | None) -> list[Exchange]:
    """The exchanges that began in a period, and those without a time."""
    return [
        one
        for one in parse_exchanges(session.text or "")
        if not one.time or ((not since or since <= one.time) and (not until or one.time < until))
    ]


def _describe(record: Record) -> Session:
    client, branch, folder = (_get_text(record, key) for key in ("client", "branch", "cwd"))
    id, files = strip_part(record.id), record.metadata.get("files")
    if not isinstance(files, list):
        files = list_edited_files(record.text or "", folder or "")[:LISTED_FILES]
    command, own_id = _RESUME_COMMANDS.get(client or ""), id.partition("@")[0]
    return Session(
        id=id,
        client=client,
        title=record.title,
        start=record.created or written_at(record),
        end=record.updated or written_at(record),
        branch=branch,
        files=list(map(str, files)),
        resume=f"{command} {own_id}" if command and _PLAIN_ID.fullmatch(own_id) else None,
        project=record.project,
        folder=folder,
    )


def _get_text(record: Record, key: str) -> str | None:
    return value if isinstance(value := record.metadata.get(key), str) else None


def format_resume(session: Session) -> str | None:
    """The command that resumes a session from the current folder."""
    if session.resume and session.folder and os.path.realpath(session.folder) != os.getcwd():
        return f"cd {shlex.quote(session.folder)} && {session.resume}"
    return session.resume
