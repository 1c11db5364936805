"""Reduces a tool's result to how it ended, and to the few lines that tell what went wrong."""

import json
import re
from contextlib import suppress

from perdure._ingest.transcripts.turns import Outcome, get_entry, get_text, sanitize, shorten, strip_elements

_SCANNED_CHARACTERS = 20_000
_LINES, _LINE_CHARACTERS = 3, 160
_EXIT_CODE = re.compile(
    r"^(?:Exit code:? |Process exited with code "
    r"|<(?:shellId: \S+ completed|exited) with exit code )(-?\d{1,9})",
    re.I | re.M,
)
_WRAPPER = re.compile(
    r"</?(?:tool_use_error|untrusted_context)>|^Output:|^Error: \(none\)|\(empty\)$"
    r"|^(?:Command|Directory|Signal|Chunk ID|Wall time|Original token count"
    r"|Process Group PGID|Background PIDs):.*",
    re.M,
)
_ERROR = re.compile(
    r"(?:error|exception)\b(?!s)|\b(?:fatal|panic|fail|failed|conflict|denied|cannot|can't|undefined|invalid"
    r"|unknown|missing|expected|not found|no such|timed out|refused)\b|^E {2,}|^\S+\.\w+:\d+(?::\d+)?: ",
    re.I,
)
# These say that something failed, but not why.
_VAGUE = re.compile(
    r"(?:FAIL\b(?!:)|=== |Traceback |(?:ok|\?)\s|--- PASS|\W*$|make.*\*\*\*)|.*ERROR task failed"
)
_FAILED_CHECK = re.compile(r"^(?:--- FAIL|FAIL\b|FAILED |panic: |error(?:\[E\d+\])?: |=+ \d+ failed)", re.M)
_REFUSAL = re.compile(
    r"\s*(?:The user (?:doesn't want to|rejected|dismissed)|\[Request interrupted by user|User denied"
    r"|Permission (?:to use .{1,2000}|for this .{1,40})(?:was|has been) denied|Claude requested permissions"
    r"|\[Operation Cancelled\]|(?:[\w ]{0,30} )?(?:rejected|aborted) by user)",
    re.S,
)
_REASON = re.compile(r"(?:the user said|following feedback|reason for the rejection):\s*(.+)", re.S)


def read_outcome(
    call: str, output: str, *, is_error: bool = False, is_refused: bool = False, exit_code: object = None
) -> Outcome:
    """`exit_code` is read from the output if the client has no field for it."""
    if is_refused or (is_error and _REFUSAL.match(output)):
        found = _REASON.search(output)
        reason = strip_elements(found[1], "system-reminder") if found else ""
        return Outcome(call, "refused", words=reason)
    return Outcome(call, "failed" if is_error or exit_code else "ok", output)


def read_printed_outcome(call: str, output: str) -> Outcome | None:
    """For a client that puts the exit code into the output. None if the output does not say how it ended."""
    if output.startswith("{"):
        with suppress(ValueError, RecursionError):
            result = get_entry(json.loads(output))
            code = (get_entry(result, "metadata") or result).get("exit_code")
            return None if code is None else read_outcome(call, get_text(result, "output"), exit_code=code)
    if found := _EXIT_CODE.search(output):
        return read_outcome(call, output, exit_code=int(found[1]))
    if _REFUSAL.match(output) or output.startswith(("apply_patch verification failed", "Script failed")):
        return read_outcome(call, output, is_error=True)
    return None


def shows_failed_check(output: str) -> bool:
    """A pipe, as in `pytest | tail`, hides the exit code of a test run or a build."""
    return bool(_FAILED_CHECK.search(output))


def extract_error(output: str) -> str:
    """Return the distinctive lines as one line, masked. If none names an error, the last line is taken."""
    text = strip_elements(output, "system-reminder")
    if len(text) > 2 * _SCANNED_CHARACTERS:
        # Only whole lines are kept, because half a secret is not recognised.
        head, tail = text[:_SCANNED_CHARACTERS].rpartition("\n")[0], text[-_SCANNED_CHARACTERS:]
        text = "\n".join([head, tail.partition("\n")[2]])
    code = _EXIT_CODE.search(text)
    cleaned = (line.strip() for line in _WRAPPER.sub("", sanitize(text)).split("\n"))
    lines = list(dict.fromkeys(line for line in cleaned if line and not _EXIT_CODE.match(line)))
    clear = [line for line in lines if not _VAGUE.match(line)] or lines
    distinctive = [line for line in clear if _ERROR.search(line[:1000])] or clear[-1:]
    if len(distinctive) > _LINES:
        distinctive = [*distinctive[: _LINES - 1], distinctive[-1]]
    detail = " | ".join(shorten(line, _LINE_CHARACTERS) for line in distinctive)
    return detail or (f"exit code {code[1]}" if code else "")
