"""`perdure symbol`, `perdure map` and `perdure why`."""

import textwrap
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import perdure
from perdure._base.times import to_local
from perdure._cli import options, output

if TYPE_CHECKING:
    from perdure._core.code.symbols import Reference, Symbol
    from perdure._core.history.why import Change


def symbol_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as save, or Store.save")
    parser.add_argument("path", metavar="PATH", nargs="?", help="where to look (default: all indexed code)")
    parser.epilog = """\
examples:
  perdure symbol retry_upload
  perdure symbol Store.save src"""


def symbol_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        found = store.symbol(arguments.name, arguments.path)
    if arguments.json:
        output.json(found)
        return
    for number, one in enumerate(found.definitions, 1):
        label = f"[{number}] " if len(found.definitions) > 1 else ""
        place = _format_place(one.source, f"{one.lines[0]}-{one.lines[1]}")
        kind = f"{one.kind} of {one.within}" if one.within else one.kind
        print(f"{label}{place} {output.colorize(kind, 'faint')}\n  {output.escape_line(one.signature)}")
    if found.references:
        print(f"\n{output.format_count(len(found.references), 'use')}:")
        print("\n".join(_format_reference(one, found) for one in found.references))
    if found.imports:
        print(f"\n{output.format_count(len(found.imports), 'import')}:")
        print("\n".join(_format_place(one.source, str(one.line)) for one in found.imports))
    for notice in found.notices:
        output.note(notice)


def _format_place(source: str, lines: str) -> str:
    return f"{output.colorize(output.format_path(source), 'path')}:{output.colorize(lines, 'number')}"


def _format_reference(one: "Reference", found: "Symbol") -> str:
    parts = [_format_place(one.source, str(one.line))]
    if one.within:
        parts.append(f"in {output.escape_line(one.within)}")
    if one.definition is not None and len(found.definitions) > 1:
        parts.append(f"[{one.definition + 1}]")
    if one.guess:
        parts.append(output.colorize("(a guess)", "faint"))
    return " ".join(parts)


def map_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", nargs="?", default=".", help="a folder or a file (default: .)"
    )
    parser.add_argument("--tokens", metavar="N", type=int, default=2000, help="the budget (default: 2000)")
    parser.epilog = """\
examples:
  perdure map
  perdure map src --tokens 500"""


def map_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        found = store.map(arguments.path, tokens=arguments.tokens)
    if arguments.json:
        output.json(found)
        return
    for file in found.files:
        print(output.colorize(output.format_path(file.source), "path"))
        print("\n".join(f"  {output.escape_line(one)}" for one in file.symbols), flush=True)
    if found.omitted:
        output.note(f"{output.format_count(found.omitted, 'file')} did not fit. Raise --tokens to see more.")
    for notice in found.notices:
        output.note(notice)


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
