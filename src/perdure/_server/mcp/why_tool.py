"""The MCP tool `why`."""

from pydantic import Field

from perdure._base.times import to_local
from perdure._core.code.code_map import CHARACTERS_PER_TOKEN
from perdure._core.history import why
from perdure._server.mcp.replies import flatten
from perdure._server.mcp.tool import Caller, Tool

_SUBJECT_CHARACTERS = 120
_SHORTEST_QUOTE = 40


class Why(Tool):
    """Why code is as it is: the commits behind a line, and the conversations that made them."""

    target: str = Field(description="FILE, FILE:LINE, FILE:40-90 or a commit")
    tokens: int = Field(1000, ge=100, le=8000, description="The reply's budget. Default 1000")

    def run(self, caller: Caller) -> str:
        return _format(caller.store.why(self.target), self.tokens * CHARACTERS_PER_TOKEN)


def _format(found: why.Why, budget: int) -> str:
    """Each commit may take half of the room that is left, so the newest gets the longest quotes."""
    notices = flatten(" ".join(found.notices), budget // 4)
    budget -= len(notices) + len("\n\n9 older commits did not fit.\n\n")
    blocks: list[str] = []
    for place, change in enumerate(found.commits):
        has_rivals = any(one.quotes or "\n" in one.message for one in found.commits[place + 1 :])
        reserved = budget // 2 if has_rivals else 150 * (len(found.commits) - place - 1)
        block = _format_change(change, max(budget - reserved, min(budget, 400)))
        if len(block) > budget and blocks:
            blocks.append(f"{len(found.commits) - place} older commits did not fit.")
            break
        blocks.append(block[:budget])
        budget -= len(block) + 2
    return "\n\n".join(filter(None, [*blocks, notices]))


def _format_change(change: why.Change, room: int) -> str:
    heading = f"[{change.id[:10]}] commit | {flatten(change.author, 40)} | {to_local(change.date):%Y-%m-%d}"
    # Each line is a label, and stored text that is shortened to fit.
    lines = [(f"{heading}\n> {flatten(change.subject, _SUBJECT_CHARACTERS)}", "")]
    if body := change.message.partition("\n")[2].strip():
        lines.append(("> ", body))
    for place, quote in enumerate(change.quotes[:3]):
        span = f"lines {quote.lines[0]}-{quote.lines[1]}"
        lines.append((f"[{flatten(quote.record)}] session | {span} | {quote.evidence}", ""))
        texts = (("request> ", quote.request), ("answer> ", quote.conclusion))
        lines += [(label, text) for label, text in texts if text and place == 0]
    if not change.quotes:
        lines.append(("No stored session clearly made it.", ""))
    room -= sum(len(label) + 1 for label, _ in lines)
    quoted = sorted((place for place, (_, text) in enumerate(lines) if text), key=lambda n: len(lines[n][1]))
    shown = [label for label, _ in lines]
    for done, place in enumerate(quoted):  # A short text leaves its room to the longer ones.
        share = room // (len(quoted) - done)
        text = flatten(lines[place][1], share) if share >= min(_SHORTEST_QUOTE, len(lines[place][1])) else ""
        shown[place] = shown[place] + text if text else ""
        room -= len(text)
    return "\n".join(filter(None, shown))


TOOLS: tuple[type[Tool], ...] = (Why,)
