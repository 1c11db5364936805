"""Reads a repository's history: its commits, and which of them changed a file or a line."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perdure._base import git as git_files
from perdure._ingest.git_process import Git, GitFailed

# No path is empty, so an empty field marks the start of a commit.
_FORMAT = "%x00%H%x00%an%x00%ae%x00%at%x00%ct%x00%B"
_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_BLAMED = re.compile(rf"^({_ID}) (\d+) \d+ \d+\n(?:.*\n)*?filename (.*)", re.MULTILINE)
_REFLOG_COMMIT = re.compile(r"> (\d+) [+-]\d+\tcommit(?: \(\w+\))?: (.*)")
_LAST_SECOND = 2**35  # In the year 3058. A commit may claim any date.
_RECENT_COMMITS = 5000
# Somebody waits for the history of a file or a line.
_WAIT_SECONDS = 20.0


class Commit(NamedTuple):
    id: str
    author: str
    email: str
    authored: int
    """In seconds since 1970. A rebase keeps it."""
    committed: int
    message: str
    files: list[str]
    """Relative to the checkout. Empty for a merge, and where the clone does not have the parent."""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()


class Blamed(NamedTuple):
    """The commit that last changed a line, and where the line was then."""

    id: str
    line: int
    path: str

    @property
    def is_committed(self) -> bool:
        return bool(self.id.strip("0"))


def list_tips(git: Git, *, branches: bool) -> list[str]:
    """HEAD's commit, and those of the local branches. A new repository has none."""
    found = git.run("rev-parse", "--revs-only", *["--branches"] * branches, "HEAD")
    return sorted(set(found.split()))


def list_ids(git: Git, tips: Sequence[str], paths: Sequence[str], limit: int) -> list[str]:
    """The newest commits that lead to the tips. With `paths`, only those that changed something there."""
    if not tips:
        return []
    return git.run("rev-list", f"--max-count={limit}", "--stdin", "--", *paths, stdin=_join(tips)).split()


def list_authored(git: Git, tips: Sequence[str], email: str, since: int, until: int) -> list[str]:
    """The commits that lead to the tips, and that one author wrote in a period."""
    lines = git.run("log", f"--max-age={max(since, 0)}", "--format=%H %at %ae", "--stdin", stdin=_join(tips))
    rows = (line.split(" ", 2) for line in lines.split("\n") if line)
    return [id for id, time, author in rows if author == email and since <= _parse_time(time) < until]


def list_recent_authors(git: Git) -> set[str]:
    """Names and emails, in lower case."""
    found = git.run("log", f"--max-count={_RECENT_COMMITS}", "--format=%an%n%ae", "--branches")
    return set(found.lower().split("\n"))


def list_cut(git: Git) -> set[str]:
    """The commits at which a shallow clone ends. They seem to add every file."""
    with suppress(FileNotFoundError):
        return set(Path(git.repository, "shallow").read_text(errors="replace").split())
    return set()


def read_commits(git: Git, ids: Sequence[str], *, files: bool = True) -> list[Commit]:
    if not ids:
        return []
    options = ["--no-walk=unsorted", "-z", f"--format={_FORMAT}", "--encoding=UTF-8", "--stdin"]
    options += ["--name-only", "--no-renames"] * files
    fields = git.run("log", *options, stdin=_join(ids)).split("\0")
    cut, commits, at = list_cut(git), [], 1
    while at < len(fields):
        id, author, email, authored, committed, message = fields[at : at + 6]
        end = fields.index("", at + 6)
        paths = [] if id in cut else fields[at + 6 : end]
        paths[:1] = [path.removeprefix("\n") for path in paths[:1]]
        commits.append(
            Commit(id, author, email, _parse_time(authored), _parse_time(committed), message.strip(), paths)
        )
        at = end + 1
    return commits


def resolve(git: Git, name: str) -> str | None:
    """The id of the commit that a name means, such as the start of an id, a tag or HEAD~2."""
    if name.startswith("-") or not re.fullmatch(r"[\w./~^@-]+", name):
        return None
    found = git.run("cat-file", "--batch-check", stdin=f"{name}^{{commit}}\n").split()
    return found[0] if found[1:2] == ["commit"] else None


def is_tracked(git: Git, path: str) -> bool:
    return bool(git.run("ls-tree", "HEAD", "--", path))


def list_file_history(git: Git, path: str, limit: int) -> list[str]:
    """The newest commits that changed a file, also under an earlier name, or anything in a folder."""
    follow = ["--follow"] * os.path.isfile(os.path.join(git.top, path))
    arguments = ("log", f"--max-count={limit}", "--format=%H", "--no-merges")
    try:
        return git.run(*arguments, *follow, "HEAD", "--", path, seconds=_WAIT_SECONDS).split()
    except GitFailed:
        if not (follow and git.is_partial()):
            raise
        return git.run(*arguments, "HEAD", "--", path, seconds=_WAIT_SECONDS).split()


def blame(git: Git, path: str, first: int, last: int) -> list[Blamed]:
    """Blame lines of the file as it is on disk. It skips changes of white space and listed reformattings."""
    ignored = Path(git.scratch, "ignored")
    ignored.write_text(_join(list_reformattings(git)))
    options = ("--incremental", "-w", f"--ignore-revs-file={ignored}", f"-L{first},{last}")
    found = _BLAMED.findall(git.run("blame", *options, "--", path, seconds=_WAIT_SECONDS))
    return [Blamed(id, int(line), _unquote(name)) for id, line, name in found]


def list_reformattings(git: Git) -> list[str]:
    listed = Path(git.top, ".git-blame-ignore-revs")
    text = listed.read_text(errors="replace") if listed.is_file() else ""
    return re.findall(rf"^{_ID}\b", text, re.MULTILINE)


def list_line_history(git: Git, start: Blamed, limit: int) -> list[str]:
    """The blamed commit, and the earlier ones that changed the same line."""
    options = (
        f"--max-count={limit}",
        "--format=%H",
        "--no-patch",
        f"-L{start.line},{start.line}:{start.path}",
    )
    return re.findall(rf"^{_ID}$", git.run("log", *options, start.id, seconds=_WAIT_SECONDS), re.MULTILINE)


def find_branch(git: Git, commit: Commit) -> str | None:
    """The branch on which the commit was first made, if this clone's reflog knows that."""
    logs = Path(git.repository, "logs", "refs", "heads")
    for log in logs.rglob("*"):
        entries = _REFLOG_COMMIT.findall(log.read_text(errors="replace")) if log.is_file() else []
        # The time is that of the end of the command, and the author may have been slow to write the message.
        if any(
            subject == commit.subject and 0 <= int(time) - commit.authored < 3600 for time, subject in entries
        ):
            return str(log.relative_to(logs))
    return None


def read_ref_stamps(top: str) -> list[tuple[str, int, int]]:
    """A value that changes when HEAD or a branch moves. It runs no program, so it can be polled."""
    own, shared = git_files.find_git_folder(top), git_files.resolve_repository(f"{top}/.git") or top
    paths = [
        f"{own}/HEAD",
        f"{own}/reftable",
        *(f"{shared}/{name}" for name in ("packed-refs", "reftable", "shallow")),
    ]
    paths += [folder for folder, _, _ in os.walk(f"{shared}/refs/heads")]  # git replaces a ref's file.
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_ino, status.st_mtime_ns))
    return stamps


def _join(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _parse_time(text: str) -> int:
    return min(int(text), _LAST_SECOND) if text.isdecimal() else 0


def _unquote(name: str) -> str:
    """git writes a name that has a quote or a control character as a C string."""
    if not name.startswith('"'):
        return name
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
