"""Writes turns in the form that `exchanges` reads back, one after the other and without going back."""

import hashlib
import re
from base64 import b64encode

from perdure._ingest.transcripts.exchanges import INTERRUPTED, escape_steps
from perdure._ingest.transcripts.outcomes import extract_error, shows_failed_check
from perdure._ingest.transcripts.turns import (
    Call,
    Outcome,
    Turn,
    render,
    render_heading,
    render_text,
    shorten,
)

_QUESTION_TOOLS = ("AskUserQuestion", "ask_user", "question", "request_user_input")
_OPEN_CALLS = 30
_REASON_CHARACTERS = 300
_PIPED_CHECK = re.compile(
    r"(?!(?:cat|grep|rg|git|gh|ls|find|tail|head)\b).*?(?:test|lint|build|make|check).*\|"
)


def hash_text(text: str) -> str:
    return b64encode(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()).decode()


class Recorder:
    """`speaker` and `calls` are all that it needs to go on later. They hold no words of the conversation."""

    def __init__(self, speaker: str = "", calls: list[str] | None = None) -> None:
        self.speaker = speaker
        self.calls = list(calls or ())
        """The calls since the oldest that awaits its outcome: each one's type and hashed keys, or ""."""

    def awaits(self, outcome: Outcome) -> bool:
        return self._find_call(outcome) is not None

    def record(self, turn: Turn) -> str:
        if turn.parts is None or turn.speaker != "Assistant":
            text = "".join(self._record_outcome(outcome, turn) for outcome in turn.outcomes)
            text, self.speaker = text + render(turn, self.speaker), turn.speaker
            return text
        return "".join(self._record_part(part, turn) for part in turn.parts)

    def record_interruption(self) -> str:
        return f"{INTERRUPTED}\n\n" if self.speaker == "Assistant" else ""

    def drop(self, outcome: Outcome) -> None:
        if (index := self._find_call(outcome)) is not None:
            self.calls[index] = ""
        while self.calls and not self.calls[0]:
            del self.calls[0]

    def _record_part(self, part: str | Call | Outcome, turn: Turn) -> str:
        if isinstance(part, Outcome):
            return self._record_outcome(part, turn)
        if isinstance(part, str):
            return self._say(escape_steps(render_text(part)))
        kind = "tool" if not part.is_command else "pipe" if _PIPED_CHECK.match(part.subject) else "run"
        kind = "ask" if part.tool in _QUESTION_TOOLS else kind
        keys = [hash_text(key) for key in part.keys if key]
        if keys or self.calls:
            self.calls = [*self.calls[1 - _OPEN_CALLS :], " ".join([kind, *keys])]
        return self._say(f"> {part.tool}: {part.subject}".removesuffix(": "))

    def _record_outcome(self, outcome: Outcome, turn: Turn) -> str:
        """An outcome is kept only with its call, so none is kept twice or for a call that was left out."""
        if (index := self._find_call(outcome)) is None:
            return ""
        kind, distance = self.calls[index].partition(" ")[0], len(self.calls) - index
        self.drop(outcome)
        status, text = outcome.status, ""
        if status == "ok" and kind == "pipe" and shows_failed_check(outcome.output):
            status = "failed"
        if status != "ok" or kind in ("run", "pipe"):
            reason = shorten(render_text(outcome.words), _REASON_CHARACTERS) if status == "refused" else ""
            detail = extract_error(outcome.output) if status == "failed" else reason
            which = f" ({distance} calls up)" if distance > 1 else ""
            text = self._say(f">> {status}{which}: {detail}".removesuffix(": "))
        # Any other tool could print what looks like an answer.
        if outcome.words and (status == "refused" or kind == "ask"):
            text += self.record(Turn("User", outcome.words, turn.time, branch=turn.branch))
        return text

    def _say(self, text: str) -> str:
        if not text:
            return ""
        heading = "" if self.speaker == "Assistant" else render_heading(Turn("Assistant", ""))
        self.speaker = "Assistant"
        return f"{heading}{text}\n\n"

    def _find_call(self, outcome: Outcome) -> int | None:
        key = hash_text(outcome.call)
        return next((n for n in reversed(range(len(self.calls))) if key in self.calls[n].split()), None)
