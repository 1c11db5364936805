"""Keeps the commits of the repositories in the roots as records.

A commit's record has the commit's id, so checkouts that share the commit share the record. Its source is one
of them, its owner. Each sync compares git's list of ids with the stored ones. So it can stop at any point,
and it needs nothing of a history that was rewritten since.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perdure._base import git as git_files
from perdure._base import limits
from perdure._base.errors import Error, InvalidInput
from perdure._base.filters import Filter
from perdure._base.paths import is_within
from perdure._core import agent_view, projects, roots, state, team, worktrees, writes
from perdure._core.admission import Admission
from perdure._core.history.commit_records import CommitRecords
from perdure._core.reports import Progress
from perdure._ingest import discover, exclusions, git_log
from perdure._ingest.git_process import Git, GitFailed, open_git
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage

MAX_COMMITS = 100_000
"""Of a longer history, the newest commits are read."""
_BATCH = 500
_IGNORE_FILES = (".gitignore", ".perdureignore")


class History(NamedTuple):
    """What is read of one checkout."""

    collection: str
    folders: list[str]
    """The checkout's top folder, or the roots inside it."""
    rules: str = ""
    """At the last complete sync: a hash of what decides how the commits are written, such as ignore files."""
    tips: str = ""
    """At the last complete sync: a hash of the tips, and of how many commits of the project were stored."""


HISTORIES = state.Namespace("history", History)
"""By the checkout's top folder."""


def sync(storage: Storage, paths: Sequence[str], progress: Progress | None = None) -> list[str]:
    """Bring the commits of the repositories at these roots, or at every root, up to date. Return warnings."""
    run = _sync(agent_view.unwrap(storage), paths, progress)
    return [*run.failures.values(), *run.warnings]


def _sync(storage: Storage, paths: Sequence[str], progress: Progress | None) -> "_Sync":
    with storage.read() as reader:
        all_roots, known = roots.read_roots(reader), HISTORIES.list(reader, "/")
        admission = Admission(storage, reader)
    # The roots in one checkout share its history, so they are all looked at.
    around = [git_files.find_worktree(path) or path for path in paths]
    chosen = [root for root in all_roots if not paths or any(_overlap(root, path) for path in around)]
    present = [root for root in chosen if _has_entries(root)]
    found = {
        top: one
        for top, one in _find_checkouts(storage, {root: all_roots[root] for root in present}).items()
        if not admission.check_path(top)
    }
    worktrees.register(storage, found)
    run = _Sync(halves.team(storage), admission, progress)
    if found or known:
        with halves.team(storage).read() as reader:
            if team.role(reader) == "reader":
                return run
    for top, checkout in found.items():
        if not paths or roots.find_deepest(around, top):
            run.update(top, checkout)
    others = [root for root in all_roots if root not in present]
    for top, history in known.items():
        if top not in found and not any(roots.find_deepest(others, one) for one in history.folders):
            run.drop(top)
    return run


def _overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def _has_entries(folder: str) -> bool:
    """An empty or missing root may be on a disk that is not mounted, so its commits stay."""
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False


class _Checkout(NamedTuple):
    collection: str
    folders: list[str]
    ignore_files: set[str]


def _find_checkouts(storage: Storage, present: dict[str, state.RootState]) -> dict[str, _Checkout]:
    """Find the checkout around each root, and those in it."""
    found: dict[str, _Checkout] = {}
    for root, known in sorted(present.items()):
        tops: dict[str, str | None] = {}
        for folder in discover.walk_folders(root, [storage.folder]):
            if known.skips_hidden and exclusions.is_hidden(folder, below=root):
                continue
            is_start = folder == root or os.path.lexists(f"{folder}/.git")
            top = tops[folder] = (
                git_files.find_worktree(folder) if is_start else tops[os.path.dirname(folder)]
            )
            if top is None:
                continue
            checkout = found.setdefault(top, _Checkout(known.collection, [], set()))
            if is_start and not roots.find_deepest(checkout.folders, folder):
                checkout.folders.append(folder)
            if folder == root == top:
                found[top] = checkout._replace(collection=known.collection)
            places = [folder, *map(str, Path(folder).parents)] if is_start else [folder]
            paths = (os.path.join(place, name) for place in places for name in _IGNORE_FILES)
            checkout.ignore_files.update(filter(os.path.isfile, paths))
    return found


class _Sync:
    def __init__(self, storage: Storage, admission: Admission, progress: Progress | None) -> None:
        self._storage, self._admission, self._progress = storage, admission, progress
        self.warnings: list[str] = []
        self.failures: dict[str, str] = {}

    def update(self, top: str, checkout: _Checkout) -> None:
        try:
            with open_git(top) as git:
                self._update(git, checkout)
        except (GitFailed, InvalidInput, OSError) as error:
            self.failures[top] = f"The commits of {top} were not read. {error}"

    def drop(self, top: str) -> None:
        with self._storage.read() as reader:
            owned = _list_owned(reader, top)
        self._release(top, owned)
        with self._storage.write() as writer:
            HISTORIES.set(writer, {top: None})

    def _update(self, git: Git, checkout: _Checkout) -> None:
        top, tips = git.top, self._list_tips(git)
        with self._storage.read() as reader:
            old = HISTORIES.get(reader, top)
            new = History(checkout.collection, checkout.folders, _hash_rules(reader, git, checkout))
            if old == new._replace(tips=_hash_tips(reader, top, tips)):
                return
            owned = _list_owned(reader, top)
            stored = {key.id for key in reader.record_keys(Filter(kinds=("commit",)))}
        is_rewritten = old is None or old.rules != new.rules
        with self._storage.write() as writer:  # From here on the checkout may own records.
            HISTORIES.set(writer, {top: new._replace(rules="") if is_rewritten else new})
        wanted = _list_wanted(git, tips, new)
        if len(wanted) == MAX_COMMITS and is_rewritten:
            self.warnings.append(f"Only the newest {MAX_COMMITS:,} commits of {top} are searchable.")
        unread = [id for id in wanted if id not in stored or (is_rewritten and id in owned)]
        kept = set(wanted).difference(unread) | self._save(git, new, unread, owned)
        # Removal comes last, so that a commit which was only rebased keeps its vectors.
        self._release(top, {id: key for id, key in owned.items() if id not in kept})
        with self._storage.read() as reader:
            done = new._replace(tips=_hash_tips(reader, top, tips))
        with self._storage.write() as writer:
            HISTORIES.set(writer, {top: done})

    def _list_tips(self, git: Git) -> list[str]:
        """A team gets only the branch whose files it gets."""
        return git_log.list_tips(git, branches=self._storage.machine is None)

    def _save(self, git: Git, history: History, ids: list[str], replaced: dict[str, RecordKey]) -> set[str]:
        """Store the commits that may be stored, the oldest first, and return their ids."""
        maker = CommitRecords(git.top, history.folders, self._admission, history.collection)
        saved: set[str] = set()
        for end in range(len(ids), 0, -_BATCH):
            commits = self._read(git, ids[max(0, end - _BATCH) : end][::-1])
            entries = [writes.prepare(maker.make(one)) for one in commits if not maker.is_private(one)]
            for batch in writes.split_into_batches(entries, lambda one: writes.estimate_size(one.record)):
                with self._storage.write() as writer:
                    self._admission.refresh(writer)
                    new = [one for one in batch if maker.admits(writer, one.record)]
                    keys = [replaced[record.id] for record, _ in new if record.id in replaced]
                    writer.remove(
                        [key for key in keys if key.collection != history.collection], keep_version=False
                    )
                    writes.save(writer, new, keep_version=False)
                    projects.register(writer, git.top)
                saved.update(record.id for record, _ in new)
            if self._progress:
                self._progress("reading commits", len(ids) - max(0, end - _BATCH), len(ids))
        return saved

    def _read(self, git: Git, ids: list[str]) -> list[git_log.Commit]:
        try:
            return git_log.read_commits(git, ids)
        except GitFailed:
            if not git.is_partial():
                raise
        warning = f"{git.top} is a partial clone, so some of its commits do not name their files."
        self.warnings += [warning] * (warning not in self.warnings)
        return git_log.read_commits(git, ids, files=False)

    def _release(self, top: str, stale: dict[str, RecordKey]) -> None:
        """Hand each commit to another checkout that has it, or else remove it."""
        with self._storage.read() as reader:
            others = {other: one for other, one in HISTORIES.list(reader, "/").items() if other != top}
        for other, history in others.items():
            if not stale:
                return
            # If it cannot be read now, its own next sync reports that or stores the commits again.
            with suppress(GitFailed, OSError), open_git(other) as git:
                shared = [id for id in _list_wanted(git, self._list_tips(git), history) if id in stale]
                taken = self._save(git, history, shared, stale)
                stale = {id: key for id, key in stale.items() if id not in taken}
        for batch in writes.split_into_batches(stale.values(), lambda _: 1000):
            with self._storage.write() as writer:
                writer.remove(batch, keep_version=False)


def _list_wanted(git: Git, tips: list[str], history: History) -> list[str]:
    parts = [os.path.relpath(folder, git.top) for folder in history.folders if folder != git.top]
    return git_log.list_ids(git, tips, parts, MAX_COMMITS)


def _list_owned(reader: Reader, top: str) -> dict[str, RecordKey]:
    def list_below(paths: Iterable[str]) -> list[RecordKey]:
        return reader.record_keys(Filter(kinds=("commit",), paths=tuple(paths)))

    nested = HISTORIES.list(reader, f"{top}/")
    not_own = set(list_below(nested) if nested else ())
    return {key.id: key for key in list_below([top]) if key not in not_own}


def _hash_rules(reader: Reader, git: Git, checkout: _Checkout) -> str:
    files = sorted({*checkout.ignore_files, *filter(os.path.isfile, [f"{git.repository}/info/exclude"])})
    texts = []
    for path in files:
        with open(path, "rb") as file:
            texts.append(file.read(limits.TEXT_FILE_BYTES))
    forgotten = sorted(state.FORGOTTEN_IDS.list(reader, f"{git.top}/"))
    project, cut = git_files.project_of(git.top), sorted(git_log.list_cut(git))
    return _hash(checkout.collection, checkout.folders, project, files, texts, forgotten, cut)


def _hash_tips(reader: Reader, top: str, tips: list[str]) -> str:
    """The count shows that records went by another way, as with a collection or a colleague's checkout."""
    return _hash(tips, reader.count(Filter(kinds=("commit",), projects=(git_files.project_of(top),))))


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class CommitMonitor:
    """Lets the daemon notice new commits. While there are none it runs no program."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._stamps: dict[str, object] = {}
        self._failures: dict[str, str] = {}

    def catch_up(self, progress: Progress | None = None) -> None:
        with self._storage.read() as reader:
            histories = HISTORIES.list(reader, "/")
        # A checkout without tips is being read by a scan.
        stamps = {
            top: (git_log.read_ref_stamps(top), one.tips)
            for top, one in histories.items()
            if one.tips or top in self._stamps
        }
        changed = [top for top in stamps if stamps[top] != self._stamps.get(top)]
        self._failures = {
            top: why for top, why in self._failures.items() if top in stamps and top not in changed
        }
        if changed:
            self._failures |= _sync(self._storage, changed, progress).failures
        self._stamps = dict(stamps)
        if self._failures:
            raise Error(min(self._failures.values()))
