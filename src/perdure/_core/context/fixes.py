"""Recognises an error that was seen before, and finds what fixed it then."""

import re
from typing import NamedTuple

from perdure._base import words
from perdure._ingest.transcripts.exchanges import EDIT_TOOLS, Action, Exchange
from perdure._search import subjects

_DISTINCTIVE_LINE = re.compile(
    r"(?i)error|exception|fatal|panic|fail|denied|refused|not found|no such|cannot|can't|could not|couldn't|"
    r"unable|undefined|invalid|missing|unknown|unexpected|timed out|already|^E  "
)
# What differs between two runs of one error: folders, numbers and hashes.
_INCIDENTAL = re.compile(
    r"(?<![\w.~@-])[\w.~@-]*(?:/[\w.~@-]+)*/|\b(?:0x)?[\da-f]*\d[\da-f]*\b|\b\d[\d.]*m?s\b"
)
_ANY_ERROR = "exit traceback call line failed passed stderr stdout command returned non zero process warning"
_QUOTED = re.compile(r"""(?<!\w)([`'"])(.{8,200}?)\1(?!\w)""")
_MAX_LINES, _LINE_CHARACTERS = 8, 300
_DISTINCTIVE_WORDS = 2
_SAME_SHARE = 0.9
EXCHANGES = 3
"""A fix is looked for in this many exchanges, from that of the failure on."""
_LOOKS_ONLY = re.compile(
    r"(?:cd \S+ *(?:&&|;) *)?(?:ls|cat|grep|rg|find|head|tail|echo|sed -n|pwd|which|"
    r"git (?:status|diff|log|show))\b"
)


class Fix(NamedTuple):
    failed: Action
    steps: list[Action]
    """The edits and commands from the failure until the command passed."""
    exchange: Exchange
    """The one in which it was fixed."""


class Failure:
    def __init__(self, error: str) -> None:
        lines = [line.strip()[:_LINE_CHARACTERS] for line in error.split("\n") if line.strip()]
        distinctive = [line for line in lines if _DISTINCTIVE_LINE.search(line)] or lines[-_MAX_LINES:]
        distinctive = [line for line in dict.fromkeys(distinctive) if _is_distinctive(line)]
        half = _MAX_LINES // 2
        self._lines = (
            distinctive if len(distinctive) <= _MAX_LINES else distinctive[:half] + distinctive[-half:]
        )
        self._words = _extract_words(error)
        self.query = " ".join(_INCIDENTAL.sub(" ", line) for line in self._lines).replace('"', " ").strip()

    def is_named_in(self, text: str) -> bool:
        """Whether the text quotes one of the error's lines, or a distinctive part of one."""
        said = [_extract_words(line) for line in text.split("\n")]
        quotes = [*self._lines, *(line.partition(": ")[2] for line in self._lines)]
        wanted = [_extract_words(one) for one in quotes if _is_distinctive(one)]
        if any(_is_within(one, line, 3) for one in wanted for line in said):
            return True
        quoted = (one for _, one in _QUOTED.findall(text) if " " in one and _is_distinctive(one))
        told = _extract_words("\n".join(self._lines))
        return any(_is_within(_extract_words(one), told, 3) for one in quoted)

    def find_fix(self, exchanges: list[Exchange]) -> Fix | None:
        """`exchanges` follow each other. The first is searched for this error."""
        first = exchanges[0]
        same = [n for n, one in enumerate(first.actions) if one.outcome == "failed" and self._is_same(one)]
        if not same:
            return None
        failed = first.actions[same[-1]]
        steps: list[Action] = []
        for exchange in exchanges:
            for action in exchange.actions[same[-1] + 1 if exchange is first else 0 :]:
                if action.outcome == "failed" and self._is_same(action):
                    return None  # It came back, so the exchange of that failure has the fix, if any has.
                if action.outcome in ("failed", "refused"):
                    continue
                if action.tool == failed.tool and _is_rerun(action.subject, failed.subject):
                    steps += [action] * (action.subject != failed.subject)
                    return Fix(failed, steps, exchange) if steps or exchange is not first else None
                if action.tool in EDIT_TOOLS or (
                    action.tool == failed.tool and not _LOOKS_ONLY.match(action.subject)
                ):
                    steps.append(action)
            if steps and exchange.conclusion and self._is_explained(exchange.conclusion):
                return Fix(failed, steps, exchange)
        return None

    def _is_same(self, action: Action) -> bool:
        if _is_distinctive(action.detail) and _is_within(_extract_words(action.detail), self._words, 2):
            return True
        lines = (
            one
            for one in action.detail.split(" | ")
            if _DISTINCTIVE_LINE.search(one) and _is_distinctive(one)
        )
        return any(_is_within(_extract_words(line), self._words, 4) for line in lines)

    def _is_explained(self, conclusion: str) -> bool:
        return bool(subjects.extract_subject(self.query) & subjects.extract_stems(conclusion[:3000]))


def _is_rerun(command: str, failed: str) -> bool:
    """Whether it is the failed command, perhaps with another option or variable."""
    before, after = set(failed.split()), set(command.split())
    return len(before & after) > len(before) * 0.7 or (bool(after) and after <= before and len(after) > 1)


def _is_distinctive(line: str) -> bool:
    subject = subjects.extract_subject(_INCIDENTAL.sub(" ", line))
    return len(subject - subjects.extract_stems(_ANY_ERROR)) >= _DISTINCTIVE_WORDS


def _extract_words(text: str) -> set[str]:
    lines = (_INCIDENTAL.sub(" ", line[:2000]) for line in text[:20_000].split("\n"))
    return set(words.split(" ".join(lines).casefold()))


def _is_within(part: set[str], whole: set[str], least: int) -> bool:
    return len(part) >= least and len(part & whole) >= _SAME_SHARE * len(part)
