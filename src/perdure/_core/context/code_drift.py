"""Whether the code that a memory names has changed or gone since the memory was saved."""

import os
import re
import time
from datetime import datetime

from perdure._base import git
from perdure._base.paths import is_within
from perdure._base.records import Hit, Record

_PATH = re.compile(
    r"(?<![\w/.:~@-])/?(?:[\w.@-]+/)*[\w@-][\w.@-]*\.[A-Za-z]\w{0,9}(?![\w/(])|\b(?:Make|Docker)file\b"
)
_SYMBOL = re.compile(
    r"`([A-Za-z_][\w.]{2,})(?:\(\))?`|\b([a-z]\w*(?:_|[a-z][A-Z])\w+|[A-Z]\w*(?:_|[a-z][A-Z])\w+)\b"
)
_READ_CHARACTERS, _FILE_BYTES = 2000, 2_000_000
_MAX_PATHS = 4
# Git is asked only for this long in all, because a hook has a deadline. After that, file times decide.
_GIT_SECONDS = 0.25


def list_paths(text: str) -> list[str]:
    """The words that look like paths of files."""
    return [path.removeprefix("./") for path in dict.fromkeys(_PATH.findall(text[:_READ_CHARACTERS]))]


class Drift:
    """Compares memories with the checkout that an agent works in."""

    def __init__(self, folder: str) -> None:
        self._checkout = git.find_worktree(folder)
        self._top = self._checkout or os.path.realpath(folder)
        self._seconds = _GIT_SECONDS
        self._answers: dict[tuple[str, ...], str | None] = {}

    def describe(self, memory: Hit | Record) -> list[str]:
        """Such as "src/auth.py is gone". Pass only memories of this project, and global ones."""
        if not memory.updated:
            return []
        text = (memory.text or "")[:_READ_CHARACTERS]
        found = (
            self._compare(name, text, memory.updated, memory.project)
            for name in list_paths(text)[:_MAX_PATHS]
        )
        return [one for one in found if one]

    def _compare(self, name: str, text: str, saved: datetime, project: str | None) -> str:
        path = os.path.normpath(os.path.join(self._top, name))
        if not is_within(path, self._top):
            return ""
        relative = os.path.relpath(path, self._top)
        if not os.path.lexists(path):
            if not (known := self._find_old_path(relative, saved)):
                has_folder = "/" in relative and os.path.isdir(os.path.dirname(path))
                return f"{relative} is not there" if project and has_folder else ""
            relative, path = known, os.path.join(self._top, known)
        try:
            if os.path.getmtime(path) <= saved.timestamp() or not os.path.isfile(path):
                return ""
            with open(path, "rb") as file:
                now = file.read(_FILE_BYTES).decode(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return f"{relative} is gone"
        except OSError:
            return f"{relative} cannot be read"
        commit = self._find_commit(saved)
        then = self._ask_git("cat-file", "blob", f"{commit}:{relative}") if commit else None
        if then is not None and then[: len(now) + 1].split() == now.split():
            return ""  # A clone or a switch of branches moves a file's time too.
        symbols = (
            (quoted or bare).rpartition(".")[2] for quoted, bare in _SYMBOL.findall(_PATH.sub(" ", text))
        )
        if lost := next((one for one in symbols if one in (then or "") and not _has_word(now, one)), None):
            return f"{lost} is gone from {relative}"
        return f"{relative} has changed since"

    def _find_old_path(self, name: str, saved: datetime) -> str | None:
        """The one file that the name meant when the memory was saved."""
        commit = self._find_commit(saved)
        listed = (self._ask_git("ls-tree", "-rz", "--name-only", commit) or "") if commit else ""
        paths = (
            [one for one in listed.split("\0") if one == name or one.endswith(f"/{name}")]
            if name in listed
            else []
        )
        return name if name in paths else paths[0] if len(paths) == 1 else None

    def _find_commit(self, saved: datetime) -> str:
        return (
            self._ask_git("rev-list", "-1", f"--before={saved:%Y-%m-%dT%H:%M:%S%z}", "HEAD") or ""
        ).strip()

    def _ask_git(self, *arguments: str) -> str | None:
        """None if git cannot tell."""
        if arguments not in self._answers and self._checkout and self._seconds > 0:
            from perdure._ingest.git_process import GitFailed, open_git

            started = time.monotonic()
            try:
                with open_git(self._top) as program:
                    self._answers[arguments] = program.run(*arguments, seconds=self._seconds)
            except (GitFailed, OSError):
                self._answers[arguments] = None
            self._seconds -= time.monotonic() - started
        return self._answers.get(arguments)


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}\b", text) is not None
