"""Where work stands: the last substantial session of a project, or a session's own earlier conclusions."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from perdure._base.filters import Field, Filter
from perdure._base.records import Record
from perdure._core.muting import Mutes
from perdure._ingest.transcripts.exchanges import Exchange, parse_exchanges
from perdure._search import subjects
from perdure._search.excerpt import list_sentences
from perdure._storage.protocol import Reader

_RECENT_SESSIONS, _COMPARED_SESSIONS = 80, 12
_PARSED_CHARACTERS = 300_000
_MAX_PARTS = 50
_SUBSTANTIAL_EXCHANGES, _SUBSTANTIAL_ACTIONS = 3, 8
_DISTINCTIVE_WORDS = 2
_MAX_OPEN = 4

_QUESTION = re.compile(r"(?i)\?\s*$|^\W*(?:what|which|why|how|where|when|who|explain|is|are|does)\b")
_COURTESY = re.compile(r"(?i)\W*(?:\w+\W+){0,2}(?:thanks?|thx|cheers|bye|goodbye|good ?night)\b[^?]{0,50}")
_OPEN = re.compile(
    r"(?i)\b(?:still (?:to do|needs?|open|fail\w*|missing|ha\w+ to)|to-?do|not yet|remain(?:s|ing)|"
    r"next steps?|follow-up|left to do|blocked|"
    r"open (?:questions?|items?)|ha(?:ve|s)(?:n['’]t| not) (?:been|yet))\b"
    r"|^\W*(?:next|open):|^- \[ \]"
)


class Handoff(NamedTuple):
    session: Record
    goal: str
    exchanges: list[Exchange]
    """Those that say where the work stands, the oldest first."""
    files: list[str]
    branch: str
    goal_line: int


def find_last_work(
    reader: Reader, selection: Filter, branch: str, is_wanted: Callable[[Record], bool]
) -> Handoff | None:
    """Prefer work on this branch, and substantial work to a small task. A lone question is no work."""
    selections = [selection.narrowed(Field("branch", "in", (branch,)))] if branch else []
    recent: dict[str, Record] = {}
    for one in (*selections, selection):
        found = reader.records(one, limit=_RECENT_SESSIONS, newest_first=True)
        recent |= {session.id: session for session in islice(filter(is_wanted, found), _COMPARED_SESSIONS)}
    if latest := max((one.updated for one in recent.values() if one.updated), default=None):
        resumed = reader.records(selection._replace(updated_since=latest), limit=_RECENT_SESSIONS)
        recent |= {session.id: session for session in filter(is_wanted, resumed)}
    mutes = Mutes(reader)
    best: tuple[tuple[bool, int], Record, list[Exchange]] | None = None
    for session in sorted(recent.values(), key=lambda one: -one.updated.timestamp() if one.updated else 0):
        exchanges = _parse_distinctive(session, mutes)
        if weight := _weigh_work(exchanges):
            rank = (_find_branch(session, exchanges) in ("", branch) or not branch, weight)
            if best is None or rank > best[0]:
                best = (rank, session, exchanges)
            if rank == (True, 2):
                break
    if best is None:
        return None
    _, session, exchanges = best
    last = len(exchanges) - 1
    concluded = [n for n, one in enumerate(exchanges) if one.conclusion] or [last]
    main = [n for n in concluded if exchanges[n].edited_files] or concluded[-2:][:1]
    return _build(session, exchanges, [exchanges[n] for n in sorted({main[-1], concluded[-1], last})])


def find_own_work(reader: Reader, id: str, count: int) -> Handoff | None:
    """The session's own last conclusions. A long session is stored in parts."""
    ids = (id, *(f"{id}#{part}" for part in range(2, _MAX_PARTS)))
    keys = reader.record_keys(Filter(kinds=("session",), ids=ids, trusted=True))
    if not keys:
        return None
    session = reader.get(keys[-1].collection, [keys[-1].id])[keys[-1].id]
    exchanges = _parse_distinctive(session, Mutes(reader))
    concluded = [one for one in exchanges if one.conclusion]
    distinctive = [
        one for one in concluded if len(subjects.extract_subject(one.conclusion[:500])) >= _DISTINCTIVE_WORDS
    ]
    return _build(session, exchanges, (distinctive or concluded)[-count:]) if concluded else None


def list_open(exchange: Exchange) -> list[str]:
    """What an exchange leaves to do: the sentences that say so, and a last command that failed."""
    sentences = list_sentences(exchange.conclusion)
    found = [
        " ".join(sentences[n : n + (4 if one.endswith(":") or len(one) < 20 else 1)])
        for n, one in enumerate(sentences)
        if _OPEN.search(one)
    ]
    if exchange.actions and (last := exchange.actions[-1]).outcome == "failed":
        found.append(f"{last.subject} failed: {last.detail}")
    return found[-_MAX_OPEN:]


def _build(session: Record, exchanges: list[Exchange], shown: list[Exchange]) -> Handoff:
    requests = [one.request for one in exchanges if one.request]
    distinctive = (one for one in requests if len(subjects.extract_subject(one[:500])) >= _DISTINCTIVE_WORDS)
    first = [one for one in requests[:1] if subjects.extract_subject(one[:500])]
    files = dict.fromkeys(path for one in reversed(exchanges) for path in one.edited_files)
    goal = first[0] if first else next(distinctive, requests[0] if requests else "")
    line = next((one.first_line for one in exchanges if one.request == goal), 1)
    return Handoff(session, goal, shown, list(files), _find_branch(session, exchanges), line)


def _parse_distinctive(session: Record, mutes: Mutes) -> list[Exchange]:
    """The exchanges that are not thanks, and not muted. Of a long session, only the last ones."""
    text = session.text or ""
    start = max(0, text.rfind("\n## User", 0, max(0, len(text) - _PARSED_CHARACTERS)))
    skipped = text.count("\n", 0, start)
    return [
        one._replace(
            first_line=one.first_line + skipped,
            conclusion_line=one.conclusion_line + skipped,
            last_line=one.last_line + skipped,
        )
        for one in parse_exchanges(text[start:])
        if not mutes.find(session, (one.first_line + skipped, one.last_line + skipped))
        if one.actions or not (_COURTESY.fullmatch(one.request) or _is_empty_talk(one))
    ]


def _is_empty_talk(exchange: Exchange) -> bool:
    return not subjects.extract_subject(f"{exchange.request[:200]} {exchange.conclusion[:200]}") and (
        len(exchange.conclusion) < 40
    )


def _weigh_work(exchanges: list[Exchange]) -> int:
    """2 for substantial work, 1 for a small task, and 0 for a question or two."""
    if any(one.edited_files for one in exchanges) or len(exchanges) >= _SUBSTANTIAL_EXCHANGES:
        return 2
    if all(_QUESTION.search(one.request) for one in exchanges):
        return 0
    is_long = sum(len(one.actions) for one in exchanges) >= _SUBSTANTIAL_ACTIONS
    return 2 if is_long or list_open(exchanges[-1]) else 1


def _find_branch(session: Record, exchanges: list[Exchange]) -> str:
    named = (one.branch for one in reversed(exchanges) if one.branch)
    return next(named, str(session.metadata.get("branch") or ""))
