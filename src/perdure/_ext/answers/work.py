"""Answers "what did I do yesterday?" from the sessions of that time, because it has no words to search by."""

import re
from dataclasses import replace
from itertools import islice

from perdure._base.filters import Filter
from perdure._base.records import Hit, Record, make_hit
from perdure._base.times import to_local, written_at
from perdure._core import muting
from perdure._core.conversations import timeline
from perdure._ingest.transcripts.exchanges import Exchange
from perdure._ingest.transcripts.turns import sanitize, shorten
from perdure._storage.protocol import Reader

_THIS_PROJECT = re.compile(r"\b(?:this|the current) (?:project|repo|repository|codebase)\b", re.I)
_WORK_WORDS = frozenset(
    """do did doing done work worked working change changed accomplish accomplished happen happened up leave
    left session sessions""".split()  # noqa: SIM905
)
# A question with any other word has a topic, and is searched for.
_OTHER_WORDS = frozenset(
    """what which where s ve i we my our me you have has had was were been get got on in at for to of off the
    a all and so far last recently lately summarise summarize list show tell please
    can remind about""".split()  # noqa: SIM905
)
_SESSIONS, _RECENT_SESSIONS, _REQUESTS, _FILES = 12, 3, 3, 6
_REQUEST_CHARACTERS, _CONCLUSION_CHARACTERS = 120, 300
# A shorter request, such as "yes, go on", says nothing by itself.
_TELLING_CHARACTERS = 16


def names_this_project(question: str) -> bool:
    return bool(_THIS_PROJECT.search(question))


def is_asked_about(question: str) -> bool:
    words = set(re.findall(r"\w+", _THIS_PROJECT.sub("", question).lower()))
    is_past = bool(words - _OTHER_WORDS - {"do", "up", "doing"} or words & {"was", "were", "been"})
    return is_past and words <= _WORK_WORDS | _OTHER_WORDS


def outline_sessions(reader: Reader, selection: Filter, notices: list[str]) -> list[Hit]:
    """Outline the sessions of the selection's period, oldest first. Without a period, the last few."""
    if "session" not in (selection.kinds or ("session",)):
        return []
    selection = selection._replace(projects=tuple(filter(None, selection.projects)))
    limit = _SESSIONS if selection.since else _RECENT_SESSIONS
    mutes = muting.read_for_agent(reader)

    def list_exchanges(session: Record) -> list[Exchange]:
        found = timeline.list_exchanges(session, selection.since, selection.until)
        return [one for one in found if not (mutes and mutes.find(session, (one.first_line, one.last_line)))]

    outlines = (
        _outline(record, exchanges)
        for record in timeline.iterate_active(reader, selection)
        if (exchanges := list_exchanges(record))
    )
    found = list(islice(outlines, limit + 1))
    if len(found) > limit:
        notices.append(f"Only the last {limit} sessions are given. `perdure sessions` lists them all.")
    return found[:limit][::-1]


def _outline(session: Record, exchanges: list[Exchange]) -> Hit:
    requests = [one.request for one in exchanges if one.request]
    requests = [one for one in requests if len(one) >= _TELLING_CHARACTERS] or requests
    answered = [one for one in exchanges if one.conclusion]
    last = ([one for one in answered if one.actions] or answered)[-1:]
    folder = f"{session.metadata.get('cwd')}/"
    files = list(dict.fromkeys(path.removeprefix(folder) for one in exchanges for path in one.edited_files))
    more = f" and {len(files) - _FILES} more" if len(files) > _FILES else ""
    time = exchanges[0].time or written_at(session)
    lines = [
        ", ".join(
            filter(None, (f"{to_local(time):%a %Y-%m-%d %H:%M}", session.project, exchanges[-1].branch))
        ),
        *(f"Asked: {_clip(one, _REQUEST_CHARACTERS)}" for one in requests[:_REQUESTS]),
        *([f"Changed: {', '.join(files[:_FILES])}{more}"] if files else []),
        *(f"Result: {_clip(one.conclusion, _CONCLUSION_CHARACTERS)}" for one in last),
    ]
    hit = make_hit(session, "\n".join(lines), (exchanges[0].first_line, exchanges[-1].last_line))
    return replace(hit, updated=time)


def _clip(text: str, characters: int) -> str:
    return shorten(sanitize(text[: characters * 50]), characters)
