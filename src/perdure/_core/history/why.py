"""Goes from a line, a file or a commit to the commits behind it, and to the sessions that made them.

It asks git each time, so the repository need not be indexed.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from perdure._base import git as git_files
from perdure._base.errors import InvalidInput, NotAllowed, NotFound
from perdure._base.filters import Filter
from perdure._base.paths import real_path
from perdure._base.records import Record
from perdure._base.redaction import redact
from perdure._base.validation import abbreviate, validate_name
from perdure._core import agent_view, lookup, muting, projects, roots
from perdure._core.admission import Admission
from perdure._core.history import attribution
from perdure._core.history.attribution import Match, SessionExchange, Surroundings
from perdure._core.history.commit_records import CommitRecords
from perdure._ingest import exclusions, git_log
from perdure._ingest.git_log import Commit
from perdure._ingest.git_process import Git, GitFailed, open_git
from perdure._ingest.transcripts.turns import unescape_headings
from perdure._storage.protocol import RecordKey, Storage

MAX_COMMITS = 5
_QUOTE_CHARACTERS = 4000
_LINES = re.compile(r"(.+?)(?::|#L)(\d{1,9})(?:-L?(\d{1,9})|:\d+)?", re.DOTALL)


@dataclass(frozen=True)
class Quote:
    """The exchange that explains a commit."""

    session: str
    record: str
    """The id under which `get` has the exchange. It differs from the session's for a subagent."""
    title: str | None
    lines: tuple[int, int]
    request: str
    conclusion: str
    evidence: str
    """Why the session is named."""


@dataclass(frozen=True)
class Change:
    """A commit, and the sessions that made it."""

    id: str
    subject: str
    author: str
    date: datetime
    message: str
    sessions: list[str]
    """The likeliest first. Empty if no session clearly made it."""
    quotes: list[Quote]
    """One for each session."""


@dataclass(frozen=True)
class Why:
    commits: list[Change]
    """The newest first."""
    notices: list[str] = field(default_factory=list)


class _Target(NamedTuple):
    top: str
    commit: str = ""
    file: str = ""
    """Relative to the checkout."""
    lines: tuple[int, int] | None = None


def explain(storage: Storage, target: lookup.Path, project: str | None = None) -> Why:
    """`project` says whose sessions are looked at, and in which repository a commit is."""
    if not isinstance(target, str | os.PathLike):
        raise InvalidInput(f"Expected a file, FILE:LINE or a commit, not {abbreviate(target)}.")
    found = _parse_target(storage, validate_name(os.fspath(target), "The target"), project)
    notices: list[str] = []
    with open_git(found.top) as git:
        names = _list_commits(git, found, notices)
        if len(names) > MAX_COMMITS:
            notices.append(f"Only the newest {MAX_COMMITS} commits are shown.")
        commits = _admit(storage, git, git_log.read_commits(git, list(names)[:MAX_COMMITS]), notices)
        cut = git_log.list_cut(git)
        if shallow := [one.id[:10] for one in commits if one.id in cut]:
            notices.append(
                f"This shallow clone ends at {shallow[0]}, so the change may be older. "
                "`git fetch --unshallow` gets the rest."
            )
        turns = list(_list_turns(storage, found.top, project, commits))
        matched = [
            (one, [] if one.id in cut else _find_sessions(storage, git, one, turns, names[one.id]))
            for one in commits
        ]
    if agent_view.get_access(storage):
        matched = _drop_muted(storage, matched, notices)
    why = Why([_describe(*one) for one in matched], notices)
    return redact(why) if agent_view.get_access(storage) else why


def _parse_target(storage: Storage, text: str, project: str | None) -> _Target:
    access = agent_view.get_access(storage)
    folders = [project] if project and os.path.isabs(project) else []
    folders += [access.folder] if access and access.folder else [] if access else [real_path(".")]
    parts = _LINES.fullmatch(text)
    spellings = [(text, None)] + ([(parts[1], (int(parts[2]), int(parts[3] or parts[2])))] if parts else [])
    # An agent in a subfolder often names a file from the top of its checkout.
    bases = [*folders, access.checkout] if access and access.checkout else folders or ["/"]
    for name, lines in spellings:
        paths = [real_path(os.path.join(base, os.path.expanduser(name))) for base in bases]
        if path := next(filter(os.path.exists, paths), None):
            return _locate_file(storage, path, lines)
    for top in _list_checkouts(storage, text, project, folders):
        _require_access(storage, top)
        with open_git(top) as git:
            if id := git_log.resolve(git, text):
                return _Target(top, commit=id)
    # A file that was deleted has a history too.
    path = real_path(os.path.join(folders[0] if folders else "/", os.path.expanduser(text)))
    if not parts and git_files.find_worktree(path):
        deleted = _locate_file(storage, path, None)
        with open_git(deleted.top) as git:
            if git_log.list_tips(git, branches=False) and git_log.list_file_history(git, deleted.file, 1):
                return deleted
    raise NotFound(
        f"{abbreviate(text)} is neither a file nor a commit here. "
        "Give FILE, FILE:LINE, or a commit with the folder of its project."
    )


def _list_checkouts(storage: Storage, commit: str, project: str | None, folders: list[str]) -> list[str]:
    """The checkouts in which to look for a commit."""
    with storage.read() as reader:
        is_id = re.fullmatch("[0-9a-f]{7,64}", commit)
        keys = reader.find(commit, None, prefix=True, earlier=False) if is_id else []
        records = [one for key in keys for one in reader.get(key.collection, [key.id]).values()]
        owners = [one.source or "" for one in records if one.kind == "commit"]
        if project and not os.path.isabs(project):
            known = [one.name for one in projects.list_projects(reader)]
            names = [one for one in known if project.lower() in (one.lower(), projects.short_name(one))]
            folders = sorted(projects.list_folders(reader, names)) + folders
    tops = (git_files.find_worktree(one) for one in (*folders, *owners) if os.path.isabs(one))
    return list(dict.fromkeys(filter(None, tops)))


def _require_access(storage: Storage, path: str) -> None:
    with storage.read() as reader:
        if access := agent_view.get_access(storage):
            access.require(path, roots.find_deepest(roots.read_roots(reader), path))
        if refusal := Admission(storage, reader).check_path(path):
            raise NotAllowed(f"{path} is not read: {refusal.reason}.")


def _locate_file(storage: Storage, path: str, lines: tuple[int, int] | None) -> _Target:
    _require_access(storage, path)
    if not (top := git_files.find_worktree(path)):
        raise InvalidInput(f"{path} is not in a git repository, so it has no commits. Try `perdure search`.")
    if lines:
        if not os.path.isfile(path):
            raise InvalidInput(f"{path} is not a file, so it has no lines. Leave out the number.")
        try:
            with open(path, "rb") as file:
                count = sum(1 for _ in file)
        except OSError as error:
            raise InvalidInput(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
        if not 1 <= lines[0] <= min(lines[1], count):
            raise InvalidInput(f"{path} has {count:,} lines. Name one of them, or a range like 40-90.")
        lines = (lines[0], min(lines[1], count))
    return _Target(top, file=os.path.relpath(path, top), lines=lines)


def _list_commits(git: Git, target: _Target, notices: list[str]) -> dict[str, str | None]:
    """Return the ids, the newest first, each with the name that the file had then."""
    if target.commit:
        return {target.commit: None}
    has_commits = git_log.list_tips(git, branches=False)
    if has_commits and target.lines and git_log.is_tracked(git, target.file):
        try:
            return _list_line_commits(git, target.file, target.lines, notices)
        except GitFailed:
            if not git.is_partial():
                raise
            notices.append("This partial clone lacks old versions, so these are the whole file's commits.")
    elif target.lines:
        has_commits = []
    ids = git_log.list_file_history(git, target.file, MAX_COMMITS + 1) if has_commits else []
    notices += [f"{target.file} is not committed yet."] * (not ids)
    return dict.fromkeys(ids, target.file)


def _list_line_commits(
    git: Git, file: str, lines: tuple[int, int], notices: list[str]
) -> dict[str, str | None]:
    found = git_log.blame(git, file, *lines)
    blamed = [one for one in found if one.is_committed]
    if len(blamed) < len(found):
        notices.append("Some of the lines are not committed yet." if blamed else "That is not committed yet.")
    names: dict[str, str | None] = {one.id: one.path for one in blamed}
    if blamed and lines[0] == lines[1]:
        passed = set(git_log.list_reformattings(git))
        earlier = git_log.list_line_history(git, blamed[0], MAX_COMMITS + 1)
        names |= {id: blamed[0].path for id in earlier if id not in passed}
    return names


def _admit(storage: Storage, git: Git, commits: list[Commit], notices: list[str]) -> list[Commit]:
    """Leave out forgotten commits. An agent does not get those that changed only ignored files either."""
    is_agent = agent_view.get_access(storage) is not None
    with storage.read() as reader:
        maker = CommitRecords(git.top, [git.top], Admission(storage, reader))
        kept = [
            one
            for one in commits
            if maker.admits(reader, maker.make(one)) and not (is_agent and maker.is_private(one))
        ]
    if count := len(commits) - len(kept):
        notices.append(f"Commits that were forgotten or ignored are left out: {count}.")
    return kept


def _list_turns(
    storage: Storage, top: str, project: str | None, commits: list[Commit]
) -> Iterator[SessionExchange]:
    """Read the sessions that were active before the commits, in the project or in a folder above it."""
    if not commits:
        return
    names = projects.resolve(storage, project or top)
    above = () if project else tuple(map(str, Path(top).parents))
    last = max(one.authored for one in commits) + attribution.CLOCK_SECONDS + 1
    first = min(one.authored - attribution.find_max_delay(one) for one in commits)
    selection = Filter(
        kinds=("session",),
        projects=(*names, *above),
        updated_since=datetime.fromtimestamp(first, UTC),
        until=datetime.fromtimestamp(last, UTC),
    )

    def is_active(session: Record) -> bool:
        assert session.created and session.updated
        start, end = session.created.timestamp() - attribution.CLOCK_SECONDS, session.updated.timestamp()
        return any(start <= one.authored <= end + attribution.find_max_delay(one) for one in commits)

    # Masking is slow, so the agent's view reads only the sessions that matter.
    with agent_view.unwrap(storage).read() as reader:
        keys = [RecordKey(one.collection, one.id) for one in reader.records(selection) if is_active(one)]
        folders = {top, *projects.list_folders(reader, names), *git_files.list_worktrees(top)}
    with storage.read() as reader:
        for key in keys:
            for session in reader.get(key.collection, [key.id]).values():
                yield from attribution.list_turns(
                    session, folders, is_in_project=session.project not in above
                )


def _find_sessions(
    storage: Storage, git: Git, commit: Commit, turns: list[SessionExchange], file: str | None
) -> list[Match]:
    # Tools write lock files and generated files, so no session is expected to have edited them.
    written = [name for name in commit.files if not exclusions.find_skip_reason(os.path.basename(name), 0)]
    commit = commit._replace(files=written or commit.files)
    if not any(turn.files.intersection(commit.files) for turn in turns):
        return attribution.find_sessions(commit, turns, Surroundings(), file)
    branch = git_log.find_branch(git, commit)
    if not branch and _is_by_colleague(git, commit):
        # Somebody else wrote it. That the user's agent edited the same files says nothing.
        turns = [
            one._replace(files=frozenset())
            if not storage.machine or (one.record.written_by or "").endswith(f"@{storage.machine}")
            else one
            for one in turns
        ]
    period = (commit.authored - attribution.EDIT_SECONDS, commit.authored)
    ancestors = git_log.list_authored(git, [commit.id], commit.email, *period)
    everywhere = git_log.list_authored(
        git, [commit.id, *git_log.list_tips(git, branches=True)], commit.email, *period
    )
    siblings = sorted(set(everywhere).difference(ancestors))
    around = Surroundings(git_log.read_commits(git, ancestors), git_log.read_commits(git, siblings), branch)
    return attribution.find_sessions(commit, turns, around, file)


def _is_by_colleague(git: Git, commit: Commit) -> bool:
    """The user's configured name counts only if they commit under it here. They may have several."""
    user = git_files.read_user(git.repository)
    if not user or not user.isdisjoint((commit.author.lower(), commit.email.lower())):
        return False
    return not user.isdisjoint(git_log.list_recent_authors(git))


def _drop_muted(
    storage: Storage, matched: list[tuple[Commit, list[Match]]], notices: list[str]
) -> list[tuple[Commit, list[Match]]]:
    """A commit still changed the line, so it keeps its subject, and loses only the rest of its message."""
    with storage.read() as reader:
        mutes = muting.Mutes(reader)

        def is_muted(turn: SessionExchange) -> bool:
            quoted = (turn.opening, turn.exchange)
            return any(mutes.find(turn.record, (one.first_line, one.last_line)) for one in quoted)

        kept = [
            (
                commit._replace(message=commit.subject) if mutes.has_any(commit.id) else commit,
                [one for one in matches if not is_muted(one.turn)],
            )
            for commit, matches in matched
        ]
    if kept != matched:
        notices.append("What the user marked as wrong or stale is left out.")
    return kept


def _describe(commit: Commit, matches: list[Match]) -> Change:
    quotes = list(map(_quote, matches))
    date = datetime.fromtimestamp(commit.authored, UTC)
    sessions = [quote.session for quote in quotes]
    return Change(commit.id, commit.subject, commit.author, date, commit.message, sessions, quotes)


def _quote(match: Match) -> Quote:
    turn, opening = match.turn, match.turn.opening
    request = _shorten(opening.request)
    if opening is not turn.exchange:
        request += f"\n…\n{turn.exchange.request}"
    lines = (opening.first_line, turn.exchange.last_line)
    conclusion = _shorten(turn.exchange.conclusion or _find_last_words(turn))
    return Quote(turn.session, turn.record.id, turn.record.title, lines, request, conclusion, match.evidence)


def _find_last_words(turn: SessionExchange) -> str:
    """An exchange that was interrupted has no conclusion. Take what the agent said last."""
    lines = (turn.record.text or "").split("\n")[turn.exchange.first_line : turn.exchange.last_line]
    paragraphs = "\n".join(["", *lines]).partition("\n## Assistant\n")[2].split("\n\n")
    return next((one.strip() for one in paragraphs[::-1] if one.strip()[:1] not in ("", ">")), "")


def _shorten(text: str) -> str:
    text = unescape_headings(text)
    return text if len(text) <= _QUOTE_CHARACTERS else f"{text[: _QUOTE_CHARACTERS - 1]}…"
