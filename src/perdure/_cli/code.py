"""`perdure symbol` and `perdure map`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import perdure
from perdure._cli import output

if TYPE_CHECKING:
    from perdure._core.code.symbols import Reference, Symbol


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
