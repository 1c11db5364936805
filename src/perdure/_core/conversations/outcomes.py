"""The timeline with what came of each session: its conclusion and its commits."""

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from perdure._base.filters import Field, Filter
from perdure._base.records import Record
from perdure._base.session_parts import find_main_session, strip_part
from perdure._core import lookup, team
from perdure._core.conversations import timeline
from perdure._core.conversations.timeline import Session
from perdure._core.history import attribution
from perdure._core.history.attribution import SessionExchange, Surroundings
from perdure._ingest.git_log import Commit
from perdure._storage.protocol import Reader, Storage

_CONCLUSION_CHARACTERS, _SUBJECT_CHARACTERS = 3000, 100
# A shorter last answer, such as "Pushed.", says little about the work.
_TELLING_CHARACTERS = 120
_MESSAGE_END = re.compile(r"""["'](?:\s*$| &&| -|;| 2>)| EOF\b| Co-Authored-By:""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SessionCommit:
    id: str | None
    """None if only the session's command is known, because the repository is not indexed."""
    collection: str | None
    subject: str


@dataclass(frozen=True, slots=True)
class Conclusion:
    id: str
    """The record that has it. A long session has several."""
    lines: tuple[int, int]
    text: str


@dataclass(frozen=True, slots=True)
class Outcome:
    session: Session
    collection: str
    written_by: str | None
    private: bool
    conclusion: Conclusion | None
    commits: list[SessionCommit]
    resume: str | None
    """The command that resumes it from any folder. None for a session on a colleague's machine."""


@dataclass(frozen=True, slots=True)
class Timeline:
    outcomes: list[Outcome]
    total: int
    projects: dict[str, int]
    """How many sessions each project has."""


def build_timeline(storage: Storage, project: str | None, limit: int, offset: int) -> Timeline:
    """Newest first. It reads only the page's sessions, and those that ran beside them."""
    selection = lookup.build_filter(storage, None, {"project": project, "kind": "session"})
    selection = selection._replace(projects=tuple(filter(None, selection.projects)))
    with storage.read() as reader:
        parts = _list_parts(reader, selection)
        firsts = (one for one in timeline.iterate_active(reader, selection) if one.id in parts)
        page = list(islice(firsts, offset, offset + limit))
        commits = _attribute_commits(reader, page)
        outcomes = [_describe(reader, one, parts[one.id], commits[one.id]) for one in page]
        counts = {
            name: len(_list_parts(reader, Filter(kinds=("session",), projects=(name,))))
            for name in reader.projects()
        }
    return Timeline(outcomes, len(parts), dict((+Counter(counts)).most_common()))


def _list_parts(reader: Reader, selection: Filter) -> dict[str, list[str]]:
    """The ids of each session's records, with its subagents. Conversations with `ask` are no work."""
    chats = set(reader.record_keys(selection.narrowed(Field("client", "in", ("perdure",)))))
    parts = defaultdict(list)
    for key in reader.record_keys(selection):
        if key not in chats:
            parts[find_main_session(key.id)].append(key.id)
    return {id: ids for id, ids in parts.items() if id in ids}


def _describe(reader: Reader, first: Record, ids: list[str], commits: list[SessionCommit]) -> Outcome:
    stored = {first.id: first} | reader.get(first.collection, [id for id in ids if id != first.id])
    records = [stored[id] for id in ids if id in stored]
    [session] = timeline.describe_sessions(one for one in records[::-1] if strip_part(one.id) == first.id)
    turns = [turn for one in records for turn in attribution.list_turns(one, (), is_in_project=False)]
    told = [_cut_subject(one) for turn in turns for one in attribution.list_commit_messages(turn.exchange)]
    known = tuple(one.subject[: _SUBJECT_CHARACTERS - 1] for one in commits)
    others = [
        SessionCommit(None, None, one) for one in dict.fromkeys(told) if one and not one.startswith(known)
    ]
    return Outcome(
        session=session,
        collection=first.collection,
        written_by=first.written_by,
        private=first.private,
        conclusion=_find_conclusion([one for one in turns if strip_part(one.record.id) == first.id]),
        commits=commits + others,
        resume=_format_resume(session) if first.private or team.is_written_here(reader, first) else None,
    )


def _format_resume(session: Session) -> str | None:
    if session.resume and session.folder:
        return f"cd {shlex.quote(session.folder)} && {session.resume}"
    return session.resume


def _find_conclusion(turns: list[SessionExchange]) -> Conclusion | None:
    concluded = [one for one in turns if one.exchange.conclusion]
    if not concluded:
        return None
    telling = [one for one in concluded if len(one.exchange.conclusion) >= _TELLING_CHARACTERS]
    turn = (telling or concluded)[-1]
    lines = (turn.exchange.conclusion_line, turn.exchange.last_line)
    return Conclusion(turn.record.id, lines, _shorten(turn.exchange.conclusion, _CONCLUSION_CHARACTERS))


def _cut_subject(command_end: str) -> str:
    return _shorten(_MESSAGE_END.split(command_end, maxsplit=1)[0].strip(), _SUBJECT_CHARACTERS)


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _attribute_commits(reader: Reader, sessions: list[Record]) -> defaultdict[str, list[SessionCommit]]:
    """Match the stored commits to sessions by the rules of `why`, without running git."""
    found: defaultdict[str, list[SessionCommit]] = defaultdict(list)
    margin = timedelta(seconds=attribution.EDIT_SECONDS)
    for project in {one.project for one in sessions if one.project}:
        times = [time for one in sessions if one.project == project for time in _list_times(one)]
        since, until = min(times) - margin, max(times) + margin
        stored = reader.records(Filter(kinds=("commit",), projects=(project,), since=since, until=until))
        records = sorted(stored, key=_list_times)
        if not records:
            continue
        active = Filter(kinds=("session",), projects=(project,), updated_since=since, until=until)
        tops = {one.source for one in records if one.source}
        turns = [
            turn
            for one in reader.records(active)
            for turn in attribution.list_turns(one, tops, is_in_project=True)
        ]
        earlier: list[Commit] = []
        for record, commit in zip(records, map(_to_commit, records), strict=True):
            earlier = [one for one in earlier if one.authored > commit.authored - attribution.EDIT_SECONDS]
            ancestors = [one for one in earlier if one.author == commit.author]
            for match in attribution.find_sessions(commit, turns, Surroundings(ancestors)):
                found[match.turn.session].append(SessionCommit(record.id, record.collection, commit.subject))
            earlier.append(commit)
    return found


def _list_times(record: Record) -> list[datetime]:
    return [one for one in (record.created, record.updated) if one]


def _to_commit(record: Record) -> Commit:
    time, files = int(_list_times(record)[0].timestamp()), record.metadata.get("files")
    names = list(map(str, files)) if isinstance(files, list) else []
    return Commit(record.id, str(record.metadata.get("author")), "", time, time, record.text or "", names)
