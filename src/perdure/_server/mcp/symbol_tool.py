"""The MCP tool `symbol`, which also gives the map."""

from collections import defaultdict

from pydantic import Field

from perdure._core.code import symbols
from perdure._core.code.code_map import CHARACTERS_PER_TOKEN, MIN_TOKENS
from perdure._server.mcp.replies import flatten
from perdure._server.mcp.tool import Caller, Tool

_NOTE_CHARACTERS = 70  # The room for the line that says what did not fit.


class Symbol(Tool):
    """Where a name in code is defined and who uses it; use it before grep. Without a name: a map of the
    central files and their signatures."""

    name: str | None = Field(None, description="Exact, as in save or Store.save")
    path: str | None = Field(None, description="Folder or file. Default: your checkout")
    tokens: int = Field(1000, ge=100, le=8000, description="The reply's budget. Default 1000")

    def run(self, caller: Caller) -> str:
        room = self.tokens * CHARACTERS_PER_TOKEN
        if self.name is None:
            tokens = max(MIN_TOKENS, self.tokens - _NOTE_CHARACTERS // CHARACTERS_PER_TOKEN - 1)
            return _format_map(caller, caller.store.map(caller.path(self.path or "."), tokens=tokens), room)
        found = caller.store.symbol(self.name, caller.path(self.path) if self.path else None)
        return _format_symbol(caller, found, room)


def _format_map(caller: Caller, found: symbols.CodeMap, room: int) -> str:
    notices = flatten(" ".join(found.notices), room // 2)
    blocks = [
        [flatten(caller.short(file.source)), *(f"> {_keep_indent(one)}" for one in file.symbols)]
        for file in found.files
    ]
    lines = _take([line for block in blocks for line in block], room - len(notices) - _NOTE_CHARACTERS)
    if left := found.omitted + len(blocks) - sum(not line.startswith("> ") for line in lines):
        lines.append(f"{left:,} more files. Narrow the path or raise tokens.")
    return "\n".join(filter(None, [*lines, notices]))


def _keep_indent(signature: str) -> str:
    return signature.removesuffix(signature.lstrip()) + flatten(signature)


def _format_symbol(caller: Caller, found: symbols.Symbol, room: int) -> str:
    notices = flatten(" ".join(found.notices), room // 2)
    room -= len(notices) + _NOTE_CHARACTERS
    is_numbered = len(found.definitions) > 1
    definitions = [
        f"{f'#{number} ' * is_numbered}[{flatten(caller.short(one.source))}] "
        f"lines {one.lines[0]}-{one.lines[1]} | "
        f"{one.kind}{f' of {flatten(one.within)}' if one.within else ''}\n> {flatten(one.signature)}"
        for number, one in enumerate(found.definitions, 1)
    ]
    lines = _take(definitions, room * 2 // 3 if found.references else room) or _take(definitions, room)
    left = [f"{len(definitions) - len(lines):,} definitions"] * (len(lines) < len(definitions))
    if found.references:
        legend = ", #N: its definition" * is_numbered + ", ?: a guess" * any(
            one.guess for one in found.references
        )
        heading = f"{len(found.references):,} uses (line, enclosing definition{legend}):"
        room -= sum(len(line) + 1 for line in [*lines, heading])
        uses, count = _format_uses(caller, found.references, is_numbered, room)
        lines += [heading, *uses] if uses else []
        left += [f"{len(found.references) - count:,} uses"] * (count < len(found.references))
    elif definitions:
        lines.append("No uses.")
    if left:
        lines.append(f"{' and '.join(left)} did not fit. Raise tokens.")
    return "\n".join(filter(None, [*lines, notices]))


def _format_uses(
    caller: Caller, references: list[symbols.Reference], is_numbered: bool, room: int
) -> tuple[list[str], int]:
    """A line for each file, and how many uses fit. Guesses are the first to be left out."""
    by_file: defaultdict[str, list[str]] = defaultdict(list)
    for one in sorted(references, key=lambda one: one.guess):
        path = flatten(caller.short(one.source))
        number = f"#{one.definition + 1}" if is_numbered and one.definition is not None else ""
        entry = " ".join(filter(None, [str(one.line), flatten(one.within or ""), number + "?" * one.guess]))
        room -= len(entry) + 2 + (0 if path in by_file else len(path) + 2)
        if room < 0:
            break
        by_file[path].append(entry)
    lines = [f"[{path}] {', '.join(entries)}" for path, entries in by_file.items()]
    return lines, sum(map(len, by_file.values()))


def _take(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return lines[:count]
    return lines


TOOLS: tuple[type[Tool], ...] = (Symbol,)
