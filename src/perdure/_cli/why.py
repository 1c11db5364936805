"""`perdure why`."""

import textwrap
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import perdure
from perdure._base.times import to_local
from perdure._cli import options, output

if TYPE_CHECKING:
    from perdure._core.history.why import Change

_QUOTED_LINES, _LINE_CHARACTERS = 8, 300


def why_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="FILE, FILE:LINE, FILE:FIRST-LAST or a commit")
    parser.add_argument(
        "--project", metavar="PROJECT", help="whose commit and sessions (default: the repository here)"
    )
    parser.epilog = """\
examples:
  perdure why src/upload.py:42
  perdure why HEAD~2"""


def why_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        why = store.why(arguments.target, project=options.resolve_project(arguments.project))
    if arguments.json:
        output.json(why)
        return
    if why.commits:
        print("\n\n".join(map(_format_change, why.commits)), flush=True)
    for notice in why.notices:
        output.note(notice)


def _format_change(change: "Change") -> str:
    about = output.colorize(f"{change.author}, {to_local(change.date):%Y-%m-%d}", "faint")
    lines = [f"{output.colorize(change.id[:10], 'path')} {output.escape_line(change.subject)}  {about}"]
    lines += _format_text("  ", change.message.partition("\n")[2])
    for quote in change.quotes:
        where = f"session {quote.record}:{quote.lines[0]}-{quote.lines[1]} ({quote.evidence})"
        lines.append(f"  {output.colorize(where, 'number')}")
        lines += _format_text("    Asked: ", quote.request) + _format_text("    Agent: ", quote.conclusion)
    if not change.quotes:
        lines.append(f"  {output.colorize('No stored session clearly made it.', 'faint')}")
    return "\n".join(lines)


def _format_text(label: str, text: str) -> list[str]:
    lines = [
        textwrap.shorten(line, _LINE_CHARACTERS, placeholder="…") for line in text.split("\n") if line.strip()
    ]
    shown = lines[:_QUOTED_LINES] + ["…"] * (len(lines) > _QUOTED_LINES)
    return [(" " * len(label) if n else label) + output.escape_line(line) for n, line in enumerate(shown)]
