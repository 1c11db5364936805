"""`perdure sessions` and `perdure recalled`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import perdure
from perdure._base.times import to_local
from perdure._base.validation import validate_count
from perdure._cli import options, output

if TYPE_CHECKING:
    from perdure._core.conversations.timeline import Session


_SHOWN_SESSIONS, _SHOWN_FILES = 20, 4


def sessions_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--project", metavar="PROJECT", help="only this project, such as .")
    parser.add_argument("--since", metavar="D", help="from this date on, like 2026-03-14, yesterday or 7d")
    parser.add_argument("--until", metavar="D", help="before this date")
    parser.epilog = """\
examples:
  perdure sessions --project .
  perdure sessions --since yesterday --until today"""


def sessions_command(arguments: Namespace) -> None:
    project = options.resolve_project(arguments.project)
    with perdure.open(arguments.store) as store:
        sessions = store.sessions(project=project, since=arguments.since, until=arguments.until)
    if arguments.json:
        output.json({"sessions": sessions})
        return
    if not sessions:
        output.note(
            "No sessions were found. `perdure setup` captures new ones, and offers to read past ones."
        )
        return
    shown = sessions if arguments.since else sessions[:_SHOWN_SESSIONS]
    print("\n\n".join(map(_format_session, shown)), flush=True)
    if older := len(sessions) - len(shown):
        output.note(
            f"{output.format_count(older, 'older session')} left out. Use --since or --json to list more."
        )


def _format_session(session: "Session") -> str:
    from perdure._core.conversations.timeline import format_resume

    start, end = to_local(session.start), to_local(session.end)
    when = f"{start:%Y-%m-%d %H:%M} to {end:{'%H:%M' if start.date() == end.date() else '%Y-%m-%d %H:%M'}}"
    more = len(session.files) - _SHOWN_FILES
    details = (
        ", ".join(filter(None, (session.client, session.project, session.branch))),
        ", ".join(session.files[:_SHOWN_FILES]) + (f" and {more} more" if more > 0 else ""),
        format_resume(session) or f"id {session.id}",
    )
    heading = f"{output.colorize(when, 'number')}  {output.escape_line(session.title or session.id)}"
    return "\n".join([heading, *(f"  {output.escape_line(line)}" for line in details if line)])


_SHOWN = 20


def recalled_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "session", nargs="?", metavar="SESSION", help="only this session; its id's start will do"
    )
    parser.add_argument(
        "--limit", type=int, metavar="N", help=f"how many (default: {_SHOWN}, or all with --json)"
    )
    parser.epilog = """\
examples:
  perdure recalled
  perdure recalled 3f2a9c"""


def recalled_command(arguments: Namespace) -> None:
    if arguments.limit is not None:
        validate_count(arguments.limit, "The limit", 1_000_000)
    with perdure.open(arguments.store) as store:
        recalls = store.recalled(arguments.session)
        if arguments.json:
            output.json({"recalls": recalls[: arguments.limit]})
            return
        shown = recalls[: arguments.limit or _SHOWN]
        names = {id: _name_record(store, id) for id in {id for one in shown for id in one.ids}}
    for one in shown:
        output.say(f"{to_local(one.time):%Y-%m-%d %H:%M}  {one.event}  {output.escape_line(one.session)}")
        for id in one.ids:
            output.say(f"    {output.escape_line(id)}  {names[id]}")
    if not recalls:
        output.note(f"Hooks have handed nothing to {'that session' if arguments.session else 'any agent'}.")
    elif len(shown) < len(recalls):
        output.note(f"{len(recalls) - len(shown):,} more are not shown. Use --limit.")


def _name_record(store: "perdure.Store", id: str) -> str:
    try:
        record = store.get(id)
    except perdure.InvalidInput:
        return "(in several collections)"
    return output.summarize(record.title or record.text) if record else "(forgotten)"
