"""A stored session read back as exchanges: a request, what was done, and the conclusion.

    ## User (2026-03-14T09:00:05Z, fix-login)

    Why does the login test fail?

    ## Assistant

    Let me run it.

    > Bash: pytest tests/test_login.py
    >> failed: AssertionError: token expired

    > Edit: src/auth.py

    The clock was read in local time. It is read in UTC now, and the test passes.

The heading has the time and the branch, where they are known. A line with `> ` is a tool call, and a line
with `>> ` is its outcome. The conclusion is what the assistant said after its last tool call.
"""

import re
from datetime import datetime
from typing import NamedTuple

EDIT_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write", "apply_patch")

_HEADING = re.compile(r"## (User|Task|Assistant)(?: \((\d{4}-[\d\-T:]+Z)?(?:, )?(.*)\))?")
_CALL = re.compile(r"> ([\w.:/-]+)(?:: (.*))?")
_OUTCOME = re.compile(r">> (ok|failed|refused)(?:: (.*))?")


class Action(NamedTuple):
    tool: str
    subject: str
    """The command that ran, or the file that was touched."""
    outcome: str = ""
    """`ok`, `failed` or `refused`. Empty if it is not known."""
    detail: str = ""
    """The telling lines of an error, or the user's reason for a refusal."""


class Exchange(NamedTuple):
    speaker: str
    """`User`, or `Task` if an agent made the request."""
    request: str
    actions: list[Action]
    conclusion: str
    time: datetime | None
    branch: str
    first_line: int
    conclusion_line: int
    last_line: int
    """Lines of the session's text, counted from 1."""

    @property
    def edited_files(self) -> list[str]:
        edits = (one for one in self.actions if one.tool in EDIT_TOOLS and one.outcome in ("", "ok"))
        return list(dict.fromkeys(path for one in edits for path in one.subject.split(", ") if path))


def parse_exchanges(text: str) -> list[Exchange]:
    """Text before the first request, as in a piece that was appended, is an exchange with no request."""
    lines = text.split("\n")
    starts = [
        n for n, line in enumerate(lines) if (found := _HEADING.fullmatch(line)) and found[1] != "Assistant"
    ]
    if not starts or any(lines[: starts[0]]):
        starts.insert(0, 0)
    ends = [*starts[1:], len(lines)]
    return [
        _parse(lines, start, end) for start, end in zip(starts, ends, strict=True) if any(lines[start:end])
    ]


def _parse(lines: list[str], start: int, end: int) -> Exchange:
    heading = _HEADING.fullmatch(lines[start])
    has_request = heading is not None and heading[1] != "Assistant"
    replies = (n + 1 for n in range(start, end) if lines[n] == "## Assistant")
    reply = next(replies, end) if heading else start
    request_end = reply - 1 if reply < end or lines[end - 1] == "## Assistant" else end
    actions: list[Action] = []
    conclusion = reply
    for number in range(reply, end):
        if call := _CALL.fullmatch(lines[number]):
            actions.append(Action(call[1], call[2] or ""))
        elif actions and (outcome := _OUTCOME.fullmatch(lines[number])):
            actions[-1] = actions[-1]._replace(outcome=outcome[1], detail=outcome[2] or "")
        else:
            continue
        conclusion = number + 1
    while conclusion < end and not lines[conclusion]:
        conclusion += 1
    return Exchange(
        speaker=heading[1] if heading and has_request else "User",
        request="\n".join(lines[start + 1 : request_end]).strip() if has_request else "",
        actions=actions,
        conclusion="\n".join(lines[conclusion:end]).strip(),
        time=datetime.fromisoformat(heading[2]) if heading and heading[2] else None,
        branch=(heading[3] or "") if heading else "",
        first_line=start + 1,
        conclusion_line=conclusion + 1,
        last_line=end,
    )
