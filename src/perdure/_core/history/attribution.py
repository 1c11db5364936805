"""Finds the sessions that made a commit, and the exchange in each that explains it.

It uses only what a rebase keeps: the commit's author, author date, message and files. A session made a commit
if it ran `git commit` with that subject, or if it made the last uncommitted edit to most of the files.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from perdure._base.paths import is_within
from perdure._base.records import Record
from perdure._base.session_parts import find_main_session
from perdure._base.words import extract_stems
from perdure._ingest.git_log import Commit
from perdure._ingest.transcripts.exchanges import Action, Exchange, parse_exchanges

EDIT_SECONDS = 24 * 3600
"""How long before a commit an edit counts."""
CLOCK_SECONDS = 2
"""git rounds times down to seconds."""

# The share of a commit's files that a session must have edited. Less will do with the file in question.
_SHARE, _SHARE_WITH_FILE = 0.5, 0.25
_SQUASH_SECONDS = 30 * 24 * 3600
_DISTINCTIVE_CHARACTERS = 20
# A shorter request, such as "yes, do it", means nothing without the one before it.
_REQUEST_CHARACTERS = 30
_COMMIT_COMMAND = re.compile(r"\bgit(?: -[Cc] \S+)* commit\b")
_MESSAGE = re.compile(r"""\s(?:-[a-z]*m|--message|-F -)[ =]?["']?(?:\$\(cat ?)?(?:<<-? ?["']?\w+["']? )?""")
_WORKTREE = re.compile(r".*/\.?worktrees/[^/]+(?=/)")


class SessionExchange(NamedTuple):
    """An exchange, with the period in which it happened and the repository's files that it edited."""

    record: Record
    exchange: Exchange
    start: float
    end: float
    files: frozenset[str]
    opening: Exchange
    """The exchange with the request that this one serves: itself, or an earlier one."""

    @property
    def session(self) -> str:
        """A subagent's work, and a long session's later parts, belong to the session."""
        return find_main_session(self.record.id)

    def find_edit_time(self, before: float) -> float:
        """Without a time for each exchange, as in format 1, the edit may be as late as the session's end."""
        return self.start if self.exchange.time else min(self.end, before)

    def covers(self, time: int) -> bool:
        return self.start - CLOCK_SECONDS <= time <= self.end + CLOCK_SECONDS


class Match(NamedTuple):
    turn: SessionExchange
    evidence: str


class Surroundings(NamedTuple):
    """What the repository says about a commit's making."""

    ancestors: Sequence[Commit] = ()
    """The author's commits of the day before, that this one follows."""
    siblings: Sequence[Commit] = ()
    """The same on other branches."""
    branch: str | None = None


def list_turns(
    record: Record, checkouts: Collection[str], *, is_in_project: bool
) -> Iterator[SessionExchange]:
    """`checkouts` are the folders in which the repository is or was checked out."""
    assert record.created and record.updated
    exchanges = parse_exchanges(record.text or "")
    ends, end = [], record.updated.timestamp()
    for exchange in reversed(exchanges):
        ends.append(end)
        end = exchange.time.timestamp() if exchange.time else end
    start, opening = record.created.timestamp(), None
    cwd = cwd if isinstance(cwd := record.metadata.get("cwd"), str) else ""
    for exchange, end in zip(exchanges, reversed(ends), strict=True):
        start = exchange.time.timestamp() if exchange.time else start
        if opening is None or len(exchange.request) >= _REQUEST_CHARACTERS:
            opening = exchange
        names = (
            name for path in exchange.edited_files for name in _locate(path, cwd, checkouts, is_in_project)
        )
        yield SessionExchange(record, exchange, start, end, frozenset(names), opening)


def _locate(path: str, cwd: str, checkouts: Collection[str], is_in_project: bool) -> list[str]:
    """The names that an edited file may have in the repository."""
    path = os.path.normpath(os.path.join(cwd, path))
    if not os.path.isabs(path):
        return [path] * is_in_project
    for spelling in (path, os.path.realpath(path)):
        if tops := [top for top in checkouts if is_within(spelling, top)]:
            name = os.path.relpath(spelling, max(tops, key=len))
            worktree = _WORKTREE.match(f"/{name}")  # It may have been removed since.
            return [name, name[worktree.end() :]] if worktree else [name]
    # The checkout was on another machine or is gone. Its top is the working folder, or a folder above that.
    names, top = [], cwd
    while is_in_project and top not in ("", os.path.dirname(top)):
        names += [os.path.relpath(path, top)] * is_within(path, top)
        top = os.path.dirname(top)
    return names


def find_sessions(
    commit: Commit, turns: Sequence[SessionExchange], around: Surroundings, file: str | None = None
) -> list[Match]:
    """Return a match for each session, the likeliest first. `file` is the one that is asked about."""
    edits = _list_uncommitted_edits(commit, turns, around)
    last_editors = {name: found[-1].session for name, found in edits.items() if found}
    counts = Counter(last_editors.values())
    commands = _find_commands(commit, turns)
    committers = {turn.session for turn in commands}
    editors = {turn.session for found in edits.values() for turn in found}

    def has_made(session: str) -> bool:
        is_asked = file is not None and last_editors.get(file) == session
        return counts[session] >= (_SHARE_WITH_FILE if is_asked else _SHARE) * len(commit.files)

    def rank(session: str) -> tuple[object, ...]:
        has_done_both = session in committers and session in editors
        return (
            file is not None and last_editors.get(file) == session,
            has_done_both,
            counts[session],
            session,
        )

    matches = []
    for session in sorted(committers | set(filter(has_made, counts)), key=rank, reverse=True):
        own = {name: [one for one in found if one.session == session] for name, found in edits.items()}
        candidates = own.get(file or "") or [one for found in own.values() for one in found]
        ran = [turn for turn in commands if turn.session == session]
        turn = _choose_explanation(commit, candidates or _list_edits_before(commit, turns, ran, file) or ran)
        count = sum(map(bool, own.values()))
        evidence = ["ran git commit"] * bool(ran) + [f"edited {count} of {len(commit.files)} files"] * bool(
            count
        )
        matches.append(Match(turn, " and ".join(evidence)))
    return matches


def _list_uncommitted_edits(
    commit: Commit, turns: Sequence[SessionExchange], around: Surroundings
) -> dict[str, list[SessionExchange]]:
    """For each file, the edits in the day before the commit that no earlier commit took, the oldest first."""
    time = commit.authored + CLOCK_SECONDS
    recent = [
        one
        for one in turns
        if one.files and one.start <= time and one.find_edit_time(time) > time - EDIT_SECONDS
    ]
    recent.sort(key=lambda one: one.find_edit_time(time))
    edits: dict[str, list[SessionExchange]] = {name: [] for name in commit.files}
    for turn in recent:
        for name in turn.files & edits.keys():
            edits[name].append(turn)
    earlier = [(one, True) for one in around.ancestors] + [(one, False) for one in around.siblings]
    for other, is_ancestor in sorted(earlier, key=lambda pair: pair[0].authored):
        for name in edits.keys() & other.files:
            taken = [
                one
                for one in edits[name]
                if one.find_edit_time(time) <= other.authored and not _goes_on(one, commit)
            ]
            if taken and not is_ancestor:  # Another checkout had its own copy of the file.
                taken = [one for one in taken if one.session == taken[-1].session]
            edits[name] = [one for one in edits[name] if not any(one is gone for gone in taken)]
    if around.branch and any(
        one.exchange.branch == around.branch for found in edits.values() for one in found
    ):
        on_branch = {one.session for one in recent if one.exchange.branch in (around.branch, "")}
        edits = {name: [one for one in found if one.session in on_branch] for name, found in edits.items()}
    return edits


def _goes_on(turn: SessionExchange, commit: Commit) -> bool:
    """Whether the agent may have made this commit too, in the exchange in which it made an earlier one."""
    return turn.covers(commit.authored) and sum(map(_is_commit, turn.exchange.actions)) > 1


def _is_commit(action: Action) -> bool:
    return action.outcome != "refused" and bool(_COMMIT_COMMAND.search(action.subject))


def list_commit_messages(exchange: Exchange) -> list[str]:
    """The messages that the agent committed with. Each is on one line, with the rest of its command."""
    commands = [one.subject for one in exchange.actions if _is_commit(one) and one.outcome != "failed"]
    starts = ((one, _MESSAGE.search(one, one.index(" commit"))) for one in commands)
    return [command[start.end() :] for command, start in starts if start]


def find_max_delay(commit: Commit) -> int:
    """How many seconds before the commit a session may have ended that made it."""
    return _SQUASH_SECONDS if _list_squashed_subjects(commit) else EDIT_SECONDS


def _list_squashed_subjects(commit: Commit) -> list[str]:
    """A squashed pull request has a new date, but names its parts: `Subject (#12)`, or `* Subject`."""
    subject = re.sub(r" \(#\d+\)$", "", commit.subject)
    parts = [subject] * (subject != commit.subject) + re.findall(r"^\* (.+)", commit.message, re.MULTILINE)
    return [part for part in parts if len(part) >= _DISTINCTIVE_CHARACTERS]


def _find_commands(commit: Commit, turns: Sequence[SessionExchange]) -> list[SessionExchange]:
    """The exchanges in which an agent made the commit, or a part that was squashed into it."""
    parts, found = _list_squashed_subjects(commit), []
    for turn in turns:
        subjects = [commit.subject] if turn.covers(commit.authored) else []
        if commit.authored - _SQUASH_SECONDS < turn.start <= commit.authored:
            subjects += parts
        commands = [one.subject for one in turn.exchange.actions if _is_commit(one)] if subjects else []
        if any(_has_subject(command, one) for command in commands for one in subjects):
            found.append(turn)
    return found


def _has_subject(command: str, subject: str) -> bool:
    """A stored command is one line, and a long one is cut."""
    subject = " ".join(subject.replace("\\", "").split())
    for start in _MESSAGE.finditer(command):
        message = command[start.end() :].replace("\\", "")
        if subject and message.startswith(subject) and not message[len(subject) :][:1].isalnum():
            return True
        if (
            message.endswith("…")
            and len(message) > _DISTINCTIVE_CHARACTERS
            and subject.startswith(message[:-1])
        ):
            return True
    return False


def _list_edits_before(
    commit: Commit, turns: Sequence[SessionExchange], commands: list[SessionExchange], file: str | None
) -> list[SessionExchange]:
    """The session's edits of the commit's files before it committed, however old they are."""
    session, last = commands[-1].session, max(one.start for one in commands)
    own = [one for one in turns if one.session == session and one.start <= last]
    return [one for one in own if file in one.files] or [
        one for one in own if one.files.intersection(commit.files)
    ]


def _choose_explanation(commit: Commit, turns: list[SessionExchange]) -> SessionExchange:
    """The exchange that shares most with the commit: its files, and the words of its message."""
    distinct = list({id(one): one for one in turns}.values())
    wanted = extract_stems(commit.message[:2000])

    def score(turn: SessionExchange) -> tuple[float, float]:
        said = extract_stems(f"{turn.opening.request[:2000]} {turn.exchange.conclusion[:2000]}")
        shared_words = len(wanted & said) / math.sqrt((len(wanted) or 1) * (len(said) or 1))
        shared_files = len(turn.files.intersection(commit.files)) / (len(commit.files) or 1)
        return shared_words + shared_files / 4, turn.start

    return max(distinct, key=score)
