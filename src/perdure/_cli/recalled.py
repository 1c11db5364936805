"""`perdure recalled`."""

from argparse import ArgumentParser, Namespace

import perdure
from perdure._base.times import to_local
from perdure._base.validation import validate_count
from perdure._cli import output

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
