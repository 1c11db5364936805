"""Which files lie under a root. Only ignore files are opened.

Which files to read first, when a search cannot wait for all of them.
"""

import bisect
import itertools
import math
import os
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from perdure._base.paths import is_within
from perdure._ingest import ignore, names, private

_DATABASE = "perdure.db"
_IGNORE_SIGNS = (".git", ".gitignore", ".perdureignore")
_STORE_PARTS = frozenset({"journal", "backups", "quarantine", "spool", "run", "config.toml"})
# A folder that holds one of these is a store, a virtual environment or a cache, whatever its name.
_MARKERS = frozenset({_DATABASE, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


class Found(NamedTuple):
    """A file to read. `stamp` changes whenever its content may have."""

    path: str
    stamp: str
    modified: float
    size: int


class Skipped(NamedTuple):
    """A file or folder that is not read. If `unavailable`, that may pass: keep what is known below it."""

    path: str
    reason: str
    unavailable: bool = False


class _Ignores(NamedTuple):
    """The ignore files in force in a folder, nearest first. perdure's own overrule git's."""

    own: tuple[ignore.Rules, ...] = ()
    git: tuple[ignore.Rules, ...] = ()

    def entering(self, folder: str, held: Collection[str]) -> "_Ignores":
        own, git = self
        if ".git" in held:  # An outer repository has no say in an inner one.
            git = ignore.load(folder, os.path.join(_git_folder(folder), "info", "exclude"))
        if ".gitignore" in held:
            git = ignore.load(folder, os.path.join(folder, ".gitignore")) + git
        if ".perdureignore" in held:
            own = ignore.load(folder, os.path.join(folder, ".perdureignore")) + own
        return _Ignores(own, git)

    def hide(self, path: str, is_folder: bool) -> bool:
        for rules in self.own + self.git:
            verdict = rules.verdict(path, is_folder)
            if verdict is not None:
                return verdict
        return False


def walk(root: str, exclude: Collection[str]) -> Iterator[Found | Skipped]:
    """Every file under `root`, an absolute real path, except in the folders of `exclude`.

    Naming a root overrules any ignore file that lists it.
    """
    return (item for item in _traverse(root, exclude) if not isinstance(item, str))


def folders(root: str, exclude: Collection[str]) -> Iterator[str]:
    """The folders that `walk` enters, each before those below it."""
    return (item for item in _traverse(root, exclude, files=False) if isinstance(item, str))


def is_ignored(path: str, below: str = "/") -> bool:
    """Whether an ignore file lists the path, or a folder between `below` and it."""
    try:
        ignores = _inherited(below)
        for folder, inner in pairwise(map(str, [*reversed(Path(path).parents), Path(path)])):
            if is_within(folder, below):
                held = [name for name in _IGNORE_SIGNS if os.path.lexists(os.path.join(folder, name))]
                ignores = ignores.entering(folder, held)
                if ignores.hide(inner, is_folder=os.path.isdir(inner)):
                    return True
    except OSError:  # An ignore file that cannot be read may list it.
        return True
    return False


def is_left_out(path: str, below: str = "/") -> bool:
    """Whether a walk from `below` passes over the path, as ignored or as hidden in the home folder."""
    home = private.home()
    top = os.path.join(home, os.path.relpath(path, home).partition("/")[0])
    is_hidden_at_home = is_within(home, below) and is_within(path, home) and path != home
    return (is_hidden_at_home and private.is_hidden(top, below=home)) or is_ignored(path, below)


def _traverse(root: str, exclude: Collection[str], files: bool = True) -> Iterator[Found | Skipped | str]:
    """The path of each folder that is entered, followed by what is in it."""
    databases, home = _databases(exclude), private.home()
    try:
        status = os.lstat(root)
        if reason := _root_refusal(root):
            yield Skipped(_printable(root), reason)
            return
        if not stat.S_ISDIR(status.st_mode):
            yield _file(root, os.path.basename(root), status, databases)
            return
        waiting = [(root, _inherited(root))]
    except OSError as error:
        yield _unavailable(root, error)
        return

    while waiting:
        folder, ignores = waiting.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
            if folder != root and not _MARKERS.isdisjoint(entries):
                continue
            ignores = ignores.entering(folder, entries)
        except OSError as error:
            yield _unavailable(folder, error)
            continue
        yield folder
        below = []
        for name, entry in sorted(entries.items()):
            try:
                is_folder = entry.is_dir(follow_symlinks=False)
                if not (is_folder or files):
                    continue
                is_clutter = name.lower() in names.CLUTTER_FOLDERS if is_folder else names.is_clutter(name)
                if is_clutter or (is_folder and entry.path in exclude) or ignores.hide(entry.path, is_folder):
                    continue
                if folder == home and private.is_hidden(entry.path, below=home):
                    yield Skipped(
                        _printable(entry.path), "hidden in the home folder; name it to have it read"
                    )
                elif not name.isascii() and _printable(name) != name:
                    yield Skipped(_printable(entry.path), "its name is not UTF-8")
                elif not is_folder:
                    yield _file(entry.path, name, entry.stat(follow_symlinks=False), databases)
                elif name.lower() in names.SECRET_FOLDERS:
                    yield Skipped(entry.path, names.SECRET)
                else:
                    below.append((entry.path, ignores))
            except OSError as error:
                yield _unavailable(entry.path, error)
        waiting.extend(reversed(below))


def _file(path: str, name: str, status: os.stat_result, databases: set[tuple[int, int]]) -> Found | Skipped:
    if stat.S_ISLNK(status.st_mode):
        return Skipped(path, "a symbolic link; index its target instead")
    if not stat.S_ISREG(status.st_mode):
        return Skipped(path, "a pipe, socket or device")
    if status.st_nlink > 1 and (status.st_dev, status.st_ino) in databases:
        return Skipped(path, "a hard link to a database")
    reason = names.refusal(name, status.st_size)
    if reason and (reason == names.SECRET or not names.may_hold_conversations(name)):
        return Skipped(path, reason)
    return Found(path, _stamp(status), status.st_mtime, status.st_size)


def stamp_of(path: str) -> str | None:
    """A file's stamp as it is now, if it can be seen."""
    try:
        return _stamp(os.lstat(path))
    except OSError:
        return None


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _databases(folders: Collection[str]) -> set[tuple[int, int]]:
    """The store's files by inode. Closing one, under any name, drops this process's POSIX locks on it."""
    inodes = set()
    for folder in folders:
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):
                status = os.stat(os.path.join(folder, _DATABASE + ending))
                inodes.add((status.st_dev, status.st_ino))
    return inodes


def _root_refusal(root: str) -> str | None:
    if _printable(root) != root:
        return "its name is not UTF-8"
    path = Path(root)
    stores = [path, *(part.parent for part in (path, *path.parents) if part.name in _STORE_PARTS)]
    if any(os.path.lexists(store / _DATABASE) for store in stores):
        return "a perdure store is not indexed"
    return None if names.SECRET_FOLDERS.isdisjoint(path.parts) else names.SECRET


def _inherited(root: str) -> _Ignores:
    """What the folders above the root say: every .perdureignore, and git's files within a repository."""
    ignores = _Ignores()
    held = {".perdureignore"}
    for folder, below in pairwise([*map(str, reversed(Path(root).parents)), root]):
        is_top = os.path.lexists(os.path.join(folder, ".git"))
        if is_top:
            held.add(".gitignore")
        own, git = ignores.entering(folder, held | {".git"} if is_top else held)
        # A file that hides the root itself has no say in it. Think of a home folder in git with `*` ignored.
        ignores = _Ignores(
            tuple(rules for rules in own if not rules.verdict(below, is_folder=True)),
            tuple(rules for rules in git if not rules.verdict(below, is_folder=True)),
        )
    return ignores


def _git_folder(top: str) -> str:
    """Where the repository keeps info/exclude. In a submodule or a worktree, `.git` is a file that says."""
    folder = os.path.join(top, ".git")
    if os.path.isfile(folder):
        folder = os.path.join(top, _first_line(folder).removeprefix("gitdir: "))
        if os.path.isfile(common := os.path.join(folder, "commondir")):
            folder = os.path.join(folder, _first_line(common))
    return folder


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.readline(4096).partition(b"\0")[0].strip())


def _unavailable(path: str, error: OSError) -> Skipped:
    culprit = f": {error.filename}" if error.filename not in (None, path) else ""
    return Skipped(_printable(path), _printable(f"cannot be read ({error.strerror}{culprit})"), True)


def _printable(path: str) -> str:
    return os.fsencode(path).decode("utf-8", "backslashreplace")


_FEW_FILES = 100
_SAMPLE_BYTES = 256 * 1024
# Up to this much may be read in a search's time. Of more, only the likeliest part is worth waiting for.
_MOST_BYTES, _SHORTLIST_BYTES = 4_000_000, 1_000_000
# BM25's two constants, and what a term in a file's name adds to the 1 that its text can reach.
_SATURATION, _LENGTH_WEIGHT, _NAME_WEIGHT = 4.0, 0.75, 0.5


def shortlist(files: list[Found], terms: Sequence[str], seconds: float) -> list[Found]:
    """All the files, likeliest first, unless a search could not read them all anyway."""
    ordered = likeliest_first(files, terms, seconds)
    if len(files) <= _FEW_FILES or sum(map(_bytes, files)) <= _MOST_BYTES:
        return ordered
    return ordered[: bisect.bisect(list(itertools.accumulate(map(_bytes, ordered))), _SHORTLIST_BYTES)]


def likeliest_first(files: list[Found], terms: Sequence[str], seconds: float) -> list[Found]:
    """Order files by BM25 over their raw bytes and their names. Looking costs a hundredth of reading."""
    if len(files) <= _FEW_FILES:
        return files
    deadline = time.monotonic() + seconds
    # Without its ending, a word also finds its other forms.
    needles = sorted({term[: max(5, len(term) - 3)].encode() for term in terms[:20] if " " not in term})
    usual_bytes = sum(map(_bytes, files)) / len(files) or 1
    matches: dict[str, dict[bytes, float]] = {}
    for file in files:
        name = os.fsencode(os.path.basename(file.path)).lower()
        sample = _sample(file.path) if time.monotonic() < deadline else b""
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(sample) / usual_bytes)
        matches[file.path] = {
            needle: count / (count + damping) + _NAME_WEIGHT * (needle in name)
            for needle in needles
            if (count := sample.count(needle)) or needle in name
        }
    holders = Counter(needle for found in matches.values() for needle in found)
    rarity = {needle: math.log(1 + len(files) / count) for needle, count in holders.items()}

    def promise(file: Found) -> float:
        return sum(rarity[needle] * strength for needle, strength in matches[file.path].items())

    return sorted(files, key=promise, reverse=True)


def _bytes(file: Found) -> int:
    """Capped, so that one large file neither makes a folder large nor fills the shortlist."""
    return min(file.size, _SAMPLE_BYTES)


def _sample(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(_SAMPLE_BYTES) or b"").lower()
    except OSError:
        return b""  # The scan reports it when it gets there.
