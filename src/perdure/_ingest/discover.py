"""Lists the files under a root, applying ignore files as git does.

It also decides which files to read first when a search cannot wait for all of them.
"""

import bisect
import io
import itertools
import math
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import re2

from perdure._base import limits
from perdure._base.decoding import decode_as_is
from perdure._base.git import find_worktree, is_nested_worktree
from perdure._base.paths import is_within
from perdure._ingest import exclusions

NESTED_WORKTREE = "a worktree inside another checkout; give its path to index it"
READER_VERSION = "r2"
"""Ends every stamp. Change it when the readers improve, and each store's next scan reads its files again."""

_DATABASE = "perdure.db"
_IGNORE_NAMES = (".git", ".gitignore", ".perdureignore")
_STORE_PARTS = frozenset({"journal", "backups", "quarantine", "spool", "run", "config.toml"})
# A folder that contains one of these is a store, a virtual environment or a cache, whatever its name.
_MARKERS = frozenset({_DATABASE, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_FINAL_GLOBSTAR = re.compile(rb"/\*\*(/?)$")
_PATTERN_MEMORY_BYTES = 256 * limits.MB  # An upper limit. An ordinary ignore file needs a few kilobytes.


class FoundFile(NamedTuple):
    """A file to read. `stamp` changes whenever the content may have changed."""

    path: str
    stamp: str
    modified: float
    size: int


class SkippedPath(NamedTuple):
    """A file or folder that is not read. If `unavailable`, the cause may be temporary: keep its records."""

    path: str
    reason: str
    unavailable: bool = False


class _IgnoreFile:
    """The patterns of one ignore file, which apply below `folder`.

    dulwich translates the patterns. They are matched as one RE2 set, so that 500 patterns cost no more than
    5 and none can backtrack. As in git, they match bytes.
    """

    def __init__(self, folder: str, text: str) -> None:
        from dulwich.ignore import read_ignore_patterns, translate
        from dulwich.wildmatch import MalformedPattern

        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.max_mem = _PATTERN_MEMORY_BYTES
        options.dot_nl, options.log_errors = True, False
        self._prefix_length = len(os.fsencode(os.path.join(folder, "")))
        self._patterns = re2.Set.SearchSet(options)
        self._ignores: list[bool] = []
        for line in read_ignore_patterns(io.BytesIO(text.encode())):
            # dulwich reads an escaped slash as a backslash, and lets a final `**` match the folder itself.
            pattern = _FINAL_GLOBSTAR.sub(rb"/**/*\1", line.removeprefix(b"!").replace(b"\\/", b"/"))
            if (len(pattern) - len(pattern.rstrip(b"\\"))) % 2:
                continue  # git skips an invalid pattern.
            with suppress(MalformedPattern, re2.error):
                regex = translate(pattern).removeprefix(b"(?ms)").removesuffix(b"\\Z")
                self._patterns.Add(b"^(?:%b)$" % regex)
                self._ignores.append(not line.startswith(b"!"))
        self._patterns.Compile()

    def match(self, path: str, is_folder: bool) -> bool | None:
        """Return whether the last matching pattern ignores the path, or None if no pattern matches."""
        matches = self._patterns.Match(os.fsencode(path)[self._prefix_length :] + b"/" * is_folder)
        return self._ignores[max(matches)] if matches else None


def _load_ignore_file(folder: str, path: str) -> tuple[_IgnoreFile, ...]:
    """Load the file at `path`. As in git, a missing file or a symbolic link gives no rules.

    Any other failure raises OSError, because continuing would index files that the user wants to exclude.
    """
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    if not stat.S_ISREG(status.st_mode):
        return ()
    if status.st_size > limits.TEXT_FILE_BYTES:
        raise OSError(0, "too large for an ignore file", path)
    data = Path(path).read_bytes()
    # Searches and hooks read these files, and plain ASCII is not worth the 90 ms of loading chardet.
    text = data.decode() if data.isascii() and b"\0" not in data else decode_as_is(data)[0]
    try:
        return (_IgnoreFile(folder, text),)
    except re2.error:
        raise OSError(0, "too many patterns", path) from None


class _IgnoreStack(NamedTuple):
    """The ignore files that apply in a folder, nearest first. perdure's take precedence over git's."""

    own: tuple[_IgnoreFile, ...] = ()
    git: tuple[_IgnoreFile, ...] = ()

    def enter(self, folder: str, children: Collection[str]) -> "_IgnoreStack":
        own, git = self
        if ".git" in children:  # The rules of an outer repository do not apply in an inner one.
            git = _load_ignore_file(folder, os.path.join(_find_git_folder(folder), "info", "exclude"))
        if ".gitignore" in children:
            git = _load_ignore_file(folder, os.path.join(folder, ".gitignore")) + git
        if ".perdureignore" in children:
            own = _load_ignore_file(folder, os.path.join(folder, ".perdureignore")) + own
        return _IgnoreStack(own, git)

    def matches(self, path: str, is_folder: bool) -> bool:
        for rules in self.own + self.git:
            is_match = rules.match(path, is_folder)
            if is_match is not None:
                return is_match
        return False


def walk(root: str, exclude: Collection[str]) -> Iterator[FoundFile | SkippedPath]:
    """Yield every file under `root`, an absolute real path, except in the folders of `exclude`.

    The root itself is read even if an ignore file lists it.
    """
    return (item for item in _traverse(root, exclude) if not isinstance(item, str))


def walk_folders(root: str, exclude: Collection[str]) -> Iterator[str]:
    """Yield the folders that `walk` enters, each before its subfolders."""
    return (item for item in _traverse(root, exclude, files=False) if isinstance(item, str))


def is_ignored(path: str, below: str = "/") -> bool:
    """Whether an ignore file lists the path, or a folder between `below` and it.

    git's files list a worktree inside a checkout only to keep it out of commits, so that does not count.
    """
    top = find_worktree(path)
    worktree = top if top and is_nested_worktree(top) else ""
    try:
        ignores = _load_parent_ignores(below)
        for folder, inner in pairwise(map(str, [*reversed(Path(path).parents), Path(path)])):
            if is_within(folder, below):
                children = [name for name in _IGNORE_NAMES if os.path.lexists(os.path.join(folder, name))]
                ignores = ignores.enter(folder, children)
                rules = ignores._replace(git=()) if is_within(worktree, inner) else ignores
                if rules.matches(inner, is_folder=os.path.isdir(inner)):
                    return True
    except OSError:  # An unreadable ignore file might list the path.
        return True
    return False


class IgnoreRules:
    """Tests many files below one folder, and reads each ignore file once. The files need not exist."""

    def __init__(self, top: str) -> None:
        self._stacks: dict[str, _IgnoreStack | None] = {top: self._enter(_load_parent_ignores(top), top)}

    def is_ignored(self, path: str) -> bool:
        """Raises OSError if an ignore file cannot be read."""
        folder, unknown = os.path.dirname(path), []
        while folder not in self._stacks:
            if folder == os.path.dirname(folder):
                return True
            unknown.append(folder)
            folder = os.path.dirname(folder)
        stack = self._stacks[folder]
        for folder in reversed(unknown):
            is_listed = stack is None or stack.matches(folder, is_folder=True)
            stack = self._stacks[folder] = None if stack is None or is_listed else self._enter(stack, folder)
        return stack is None or stack.matches(path, is_folder=False)

    @staticmethod
    def _enter(stack: _IgnoreStack, folder: str) -> _IgnoreStack:
        return stack.enter(folder, [one for one in _IGNORE_NAMES if os.path.lexists(f"{folder}/{one}")])


class ScanRules:
    """`is_excluded` for many files. It reads each ignore file once."""

    def __init__(self) -> None:
        self._by_root: dict[str, IgnoreRules] = {}

    def excludes(self, root: str, path: str) -> bool:
        try:
            if root not in self._by_root:
                self._by_root[root] = IgnoreRules(root)
            is_listed = self._by_root[root].is_ignored(path)
        except OSError:
            is_listed = True
        # The slower test knows that a nested worktree is not private, although git ignores it.
        return _is_hidden_at_home(path, root) or (is_listed and is_ignored(path, below=root))


def is_excluded(path: str, below: str = "/") -> bool:
    """Whether a walk from `below` skips the path, because it is ignored or hidden in the home folder."""
    return _is_hidden_at_home(path, below) or is_ignored(path, below)


def _is_hidden_at_home(path: str, below: str) -> bool:
    """Whether a walk from `below` would have to enter a hidden entry of the home folder to reach the path."""
    home = exclusions.find_home()
    if not (is_within(home, below) and is_within(path, home) and path != home):
        return False
    return exclusions.is_hidden(os.path.join(home, os.path.relpath(path, home).partition("/")[0]), below=home)


def _traverse(
    root: str, exclude: Collection[str], files: bool = True
) -> Iterator[FoundFile | SkippedPath | str]:
    """Yield the path of each folder that is entered, followed by its contents."""
    databases, home = _find_database_inodes(exclude), exclusions.find_home()
    try:
        status = os.lstat(root)
        if reason := _find_root_skip_reason(root):
            yield SkippedPath(_make_printable(root), reason)
            return
        if not stat.S_ISDIR(status.st_mode):
            yield _classify_file(root, os.path.basename(root), status, databases)
            return
        pending = [(root, _load_parent_ignores(root))]
    except OSError as error:
        yield _describe_error(root, error)
        return

    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
            if folder != root and not _MARKERS.isdisjoint(entries):
                continue
            if folder != root and ".git" in entries and is_nested_worktree(folder):
                yield SkippedPath(folder, NESTED_WORKTREE)
                continue
            ignores = ignores.enter(folder, entries)
        except OSError as error:
            yield _describe_error(folder, error)
            continue
        yield folder
        below = []
        for name, entry in sorted(entries.items()):
            try:
                is_folder = entry.is_dir(follow_symlinks=False)
                if not (is_folder or files):
                    continue
                is_clutter = (
                    exclusions.is_clutter_folder(entry.path) if is_folder else exclusions.is_clutter(name)
                )
                if (
                    is_clutter
                    or (is_folder and entry.path in exclude)
                    or ignores.matches(entry.path, is_folder)
                ):
                    continue
                if folder == home and exclusions.is_hidden(entry.path, below=home):
                    yield SkippedPath(
                        _make_printable(entry.path), "hidden in the home folder; give its path to index it"
                    )
                elif not name.isascii() and _make_printable(name) != name:
                    yield SkippedPath(_make_printable(entry.path), "its name is not UTF-8")
                elif not is_folder:
                    yield _classify_file(entry.path, name, entry.stat(follow_symlinks=False), databases)
                elif name.lower() in exclusions.SECRET_FOLDERS:
                    yield SkippedPath(entry.path, exclusions.SECRET_REASON)
                else:
                    below.append((entry.path, ignores))
            except OSError as error:
                yield _describe_error(entry.path, error)
        pending.extend(reversed(below))


def _classify_file(
    path: str, name: str, status: os.stat_result, databases: set[tuple[int, int]]
) -> FoundFile | SkippedPath:
    if stat.S_ISLNK(status.st_mode):
        return SkippedPath(path, "a symbolic link; index its target instead")
    if not stat.S_ISREG(status.st_mode):
        return SkippedPath(path, "a pipe, socket or device")
    if status.st_nlink > 1 and (status.st_dev, status.st_ino) in databases:
        return SkippedPath(path, "a hard link to a database")
    reason = exclusions.find_file_skip_reason(path, status.st_size)
    if reason and (reason == exclusions.SECRET_REASON or not exclusions.is_conversation_file_name(name)):
        return SkippedPath(path, reason)
    return FoundFile(path, _make_stamp(path, status), status.st_mtime, status.st_size)


def read_stamp(path: str) -> str | None:
    """Return the file's current stamp, or None if the file cannot be accessed."""
    try:
        return _make_stamp(path, os.lstat(path))
    except OSError:
        return None


def _make_stamp(path: str, status: os.stat_result) -> str:
    modified = status.st_mtime_ns
    if path.endswith(".db"):  # SQLite writes changes to this file first.
        with suppress(OSError):
            log = os.stat(f"{path}-wal")
            modified = max(modified, log.st_mtime_ns if log.st_size else 0)
    return f"{status.st_size}:{modified}:{status.st_ctime_ns}:{READER_VERSION}"


def _find_database_inodes(folders: Collection[str]) -> set[tuple[int, int]]:
    """Return the store's inodes. Closing one, under any name, releases this process's POSIX locks on it."""
    inodes = set()
    for folder in folders:
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):
                status = os.stat(os.path.join(folder, _DATABASE + ending))
                inodes.add((status.st_dev, status.st_ino))
    return inodes


def _find_root_skip_reason(root: str) -> str | None:
    if _make_printable(root) != root:
        return "its name is not UTF-8"
    path = Path(root)
    stores = [path, *(part.parent for part in (path, *path.parents) if part.name in _STORE_PARTS)]
    if any(os.path.lexists(store / _DATABASE) for store in stores):
        return "a perdure store is not indexed"
    return None if exclusions.SECRET_FOLDERS.isdisjoint(path.parts) else exclusions.SECRET_REASON


def _load_parent_ignores(root: str) -> _IgnoreStack:
    """Load the rules from above the root: every .perdureignore, and git's files inside a repository."""
    ignores = _IgnoreStack()
    children = {".perdureignore"}
    for folder, below in pairwise([*map(str, reversed(Path(root).parents)), root]):
        is_top = os.path.lexists(os.path.join(folder, ".git"))
        if is_top:
            children.add(".gitignore")
        own, git = ignores.enter(folder, children | {".git"} if is_top else children)
        # Drop an ignore file that matches the root itself, such as `*` in a home folder that is in git.
        ignores = _IgnoreStack(
            tuple(rules for rules in own if not rules.match(below, is_folder=True)),
            tuple(rules for rules in git if not rules.match(below, is_folder=True)),
        )
    return ignores


def _find_git_folder(top: str) -> str:
    """Find the folder that has info/exclude. In a submodule or worktree, `.git` is a file that names it."""
    folder = os.path.join(top, ".git")
    if os.path.isfile(folder):
        folder = os.path.join(top, _read_first_line(folder).removeprefix("gitdir: "))
        if os.path.isfile(common := os.path.join(folder, "commondir")):
            folder = os.path.join(folder, _read_first_line(common))
    return folder


def _read_first_line(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.readline(4096).partition(b"\0")[0].strip())


def _describe_error(path: str, error: OSError) -> SkippedPath:
    failed_path = f": {error.filename}" if error.filename not in (None, path) else ""
    return SkippedPath(
        _make_printable(path), _make_printable(f"cannot be read ({error.strerror}{failed_path})"), True
    )


def _make_printable(path: str) -> str:
    return os.fsencode(path).decode("utf-8", "backslashreplace")


_FEW_FILES = 100
_SAMPLE_BYTES = 256 * 1024
# A search can wait for this many bytes to be indexed. Above that, it waits only for the best-ranked files.
_MAX_BYTES, _SHORTLIST_BYTES = 4_000_000, 1_000_000
# BM25's k1 and b, and the bonus for a term in the file's name. A term in the text scores at most 1.
_SATURATION, _LENGTH_WEIGHT, _NAME_WEIGHT = 4.0, 0.75, 0.5


def shortlist(files: list[FoundFile], terms: Sequence[str], seconds: float) -> list[FoundFile]:
    """Sort the files by relevance, and keep only the first ones if a search could not read them all."""
    ordered = sort_by_relevance(files, terms, seconds)
    if len(files) <= _FEW_FILES or sum(map(_cap_size, files)) <= _MAX_BYTES:
        return ordered
    return ordered[: bisect.bisect(list(itertools.accumulate(map(_cap_size, ordered))), _SHORTLIST_BYTES)]


def sort_by_relevance(files: list[FoundFile], terms: Sequence[str], seconds: float) -> list[FoundFile]:
    """Sort files by BM25 over their raw bytes and names. This takes about 1% of the time of indexing them."""
    if len(files) <= _FEW_FILES:
        return files
    deadline = time.monotonic() + seconds
    # Remove each word's ending, so that it also matches its other forms.
    needles = sorted({term[: max(5, len(term) - 3)].encode() for term in terms[:20] if " " not in term})
    average_bytes = sum(map(_cap_size, files)) / len(files) or 1
    matches: dict[str, dict[bytes, float]] = {}
    for file in files:
        name = os.fsencode(os.path.basename(file.path)).lower()
        sample = _read_sample(file.path) if time.monotonic() < deadline else b""
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(sample) / average_bytes)
        matches[file.path] = {
            needle: count / (count + damping) + _NAME_WEIGHT * (needle in name)
            for needle in needles
            if (count := sample.count(needle)) or needle in name
        }
    document_counts = Counter(needle for found in matches.values() for needle in found)
    idf = {needle: math.log(1 + len(files) / count) for needle, count in document_counts.items()}

    def score(file: FoundFile) -> float:
        return sum(idf[needle] * strength for needle, strength in matches[file.path].items())

    return sorted(files, key=score, reverse=True)


def _cap_size(file: FoundFile) -> int:
    """Cap the size, so that one large file neither makes a folder count as large nor fills the shortlist."""
    return min(file.size, _SAMPLE_BYTES)


def _read_sample(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(_SAMPLE_BYTES) or b"").lower()
    except OSError:
        return b""  # The scan reports the error when it reaches this file.
