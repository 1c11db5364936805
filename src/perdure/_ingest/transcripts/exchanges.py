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
with `>> ` is its outcome. Where calls ran side by side, `>> ok (2 calls up)` names an earlier one. The
conclusion is what the assistant said after its last tool call, unless it only announced its next step.

What the user says in answer to a question, or as the reason for a refusal, starts a new exchange.
"""

import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

EDIT_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write", "apply_patch")
# How many files a session's metadata names.
LISTED_FILES = 200
INTERRUPTED = ">> interrupted"

_HEADING = re.compile(r"## (User|Task|Assistant)(?: \((\d{4}-[\d\-T:]+Z)?(?:, )?(.*)\))?")
_CALL = re.compile(r"> ([\w.:/-]+)(?:: (.*))?")
_OUTCOME = re.compile(r">> (ok|failed|refused)(?: \((\d{1,3}) calls up\))?(?:: (.*))?")
_STEP = re.compile(rf"^(?=(?:{_CALL.pattern}|{_OUTCOME.pattern}|{INTERRUPTED})$)", re.M)
_INTENT = (
    r"(?:(?:now|first|next|ok|okay|so),? )?(?:let me (?!know)|let['’]s |"
    r"(?:I['’]ll|I will|I['’]m going to|I need to) (?:now |first |also |quickly )?"
    r"(?:check|look|search|read|run|start|begin|explore|investigate|examine|find|take a|see|inspect|help)\b|"
    r"(?:checking|looking|searching|reading|running)\b[^,.:]{0,60}(?:\.{1,3}|…|:)$)"
)
_OPENS_WITH_INTENT = re.compile(rf"(?:[^.!?]{{0,25}}[.!] )?{_INTENT}[^.!?]*(?:\.\w[^.!?]*)*[.!]*$", re.I)
_ENDS_WITH_INTENT = re.compile(rf"(?:^|[.!] ){_INTENT}[^.!?]*(?:\.\w[^.!?]*)*[.!]*$", re.I)
_NARRATION_CHARACTERS = 300
# A web chat's reply quotes the documents that it made.
_DOCUMENTS = ("> Document", "> Attachment")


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


def escape_steps(prose: str) -> str:
    """Keep a quotation in what the assistant said from being read as a tool call or an outcome."""
    return _STEP.sub(" ", prose)


def list_edited_files(text: str, folder: str = "") -> list[str]:
    """The files that a session changed. Those below its working folder are given relative to it."""
    paths = (path for exchange in parse_exchanges(text) for path in exchange.edited_files)
    return list(dict.fromkeys(path.removeprefix(f"{folder}/") if folder else path for path in paths))


def parse_exchanges(text: str) -> list[Exchange]:
    """Text before the first request, as in a piece that was appended, is an exchange with no request."""
    lines = text.split("\n")
    starts = [
        n for n, line in enumerate(lines) if (found := _HEADING.fullmatch(line)) and found[1] != "Assistant"
    ]
    if not starts or any(lines[: starts[0]]):
        starts.insert(0, 0)
    ends = [*starts[1:], len(lines)]
    calls: list[tuple[list[Action], int]] = []
    spans = zip(starts, ends, strict=True)
    return [_parse(lines, start, end, calls) for start, end in spans if any(lines[start:end])]


def _parse(lines: list[str], start: int, end: int, calls: list[tuple[list[Action], int]]) -> Exchange:
    """`calls` has the place of each call so far, because an outcome can follow the next request."""
    heading = _HEADING.fullmatch(lines[start])
    has_request = heading is not None and heading[1] != "Assistant"
    replies = (n + 1 for n in range(start, end) if lines[n] == "## Assistant")
    reply = next(replies, end) if heading else start
    request_end = reply - 1 if reply < end or lines[end - 1] == "## Assistant" else end
    actions: list[Action] = []
    conclusion = reply
    in_document = False
    for number in range(reply, end):
        if in_document := bool(lines[number]) and (in_document or lines[number].startswith(_DOCUMENTS)):
            continue
        if call := _CALL.fullmatch(lines[number]):
            calls.append((actions, len(actions)))
            actions.append(Action(call[1], call[2] or ""))
        elif outcome := _OUTCOME.fullmatch(lines[number]):
            if 0 < (distance := int(outcome[2] or 1)) <= len(calls):
                owner, index = calls[-distance]
                owner[index] = owner[index]._replace(outcome=outcome[1], detail=outcome[3] or "")
        elif lines[number] != INTERRUPTED or sum(map(len, lines[conclusion:number])) > _NARRATION_CHARACTERS:
            continue
        conclusion = number + 1
    conclusion = _skip_narration(lines, conclusion, end)
    return Exchange(
        speaker=heading[1] if heading and has_request else "User",
        request="\n".join(lines[start + 1 : request_end]).strip() if has_request else "",
        actions=actions,
        conclusion="\n".join(lines[conclusion:end]).strip().removesuffix(INTERRUPTED).rstrip(),
        time=datetime.fromisoformat(heading[2]) if heading and heading[2] else None,
        branch=(heading[3] or "") if heading else "",
        first_line=start + 1,
        conclusion_line=conclusion + 1,
        last_line=end,
    )


def _skip_narration(lines: list[str], start: int, end: int) -> int:
    """Return the first line that does more than announce a step, such as "Let me look at the tests"."""
    said = [number for number in range(start, end) if lines[number]]
    if all(_matches(_ENDS_WITH_INTENT.search, lines[number]) for number in said):
        return end
    return next((number for number in said if not _matches(_OPENS_WITH_INTENT.match, lines[number])), end)


def _matches(find: Callable[[str], object], line: str) -> bool:
    return len(line) <= _NARRATION_CHARACTERS and bool(find(line))
