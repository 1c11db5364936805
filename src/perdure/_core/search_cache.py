"""The search cache: files that the store holds only because a search named their path.

They never reach a team, and an agent gets none that is hidden or ignored. `SearchedFiles` alone says which
files these are.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from perdure._base import git
from perdure._base.paths import is_within
from perdure._base.records import Hit
from perdure._core import roots
from perdure._core.state import FileState
from perdure._storage.protocol import Reader, Storage

if TYPE_CHECKING:
    from perdure._ingest.discover import ScanRules

COPY_OF = "copy_of"
"""In a team's store, a searched file's memory or session gets an id below the file. This key has its own."""


class Reach:
    """Which files the scans of some roots read."""

    def __init__(self, root_paths: Iterable[str]) -> None:
        self.roots = list(root_paths)

    @cached_property
    def rules(self) -> "ScanRules":
        from perdure._ingest.discover import ScanRules

        return ScanRules()

    def covers(self, path: str) -> bool:
        root = roots.find_root(self.roots, path)
        return root is not None and (root == path or not self.rules.excludes(root, path))


class SearchedFiles:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.reach = Reach(roots.read_roots(reader))

    def holds(self, path: str) -> bool:
        """Whether the store has this file only because a search read it, here or before an export."""
        file = roots.read_file(self._reader, path) if os.path.isabs(path) else None
        return file is not None and self._was_only_searched(path, file)

    def list(self) -> list[str]:
        files = roots.read_files(self._reader, "/")
        return [path for path, file in files.items() if self._was_only_searched(path, file)]

    def _was_only_searched(self, path: str, file: FileState) -> bool:
        return file.stamp != roots.IMPORTED and not self.reach.covers(path)


def list_cached(reader: Reader) -> list[str]:
    return SearchedFiles(reader).list()


def is_shared(reader: Reader, path: str) -> bool:
    """Whether a scan of this machine's roots reads the file or folder."""
    from perdure._ingest import discover

    root = roots.find_root(roots.read_roots(reader), path)
    return root is not None and not discover.is_excluded(path, below=root)


def is_scanned(path: str, top: str) -> bool:
    """Whether a scan of the checkout would reach the file. A scan of the file itself is less strict."""
    from pathlib import Path

    from perdure._ingest import discover, exclusions

    folders = [folder for folder in map(str, Path(path).parents) if folder.startswith(f"{top}/")]
    is_skipped = any(map(exclusions.is_clutter_folder, folders)) or exclusions.is_clutter(Path(path).name)
    return not (is_skipped or discover.is_ignored(path, below=top))


def find_reason_not_to_read(storage: Storage, top: str) -> str | None:
    """Say why a checkout must not be read unless somebody names it."""
    from perdure._ingest import discover

    if is_within(top, storage.folder):
        return "they are part of the store"
    if discover.is_ignored(top):
        return "an ignore file lists the folder"
    rules = os.path.join(git.main_worktree(git.find_repository(top) or top), ".perdureignore")
    if os.path.isfile(rules) and git.is_linked_worktree(top) and not os.path.isfile(f"{top}/.perdureignore"):
        return f"this worktree lacks the rules of {rules}. Commit that file, or copy it here"
    return None


def find_outdated(reader: Reader, hits: Iterable[Hit], paths: Sequence[str] = ()) -> set[str]:
    """The files behind these hits that have changed, are gone, or are now ignored.

    Only cached files and those below `paths` are checked. Scans keep the others up to date.
    """
    sources = {
        hit.source
        for hit in hits
        if hit.source and hit.source[0] == "/" and hit.kind not in ("session", "commit")
    }
    if not sources:
        return set()
    from perdure._ingest import discover

    searched, outdated = SearchedFiles(reader), set()
    for source in sources:
        is_named = roots.find_deepest(paths, source) is not None
        if not (is_named or (not searched.reach.covers(source) and searched.holds(source))):
            continue
        file, stamp = roots.read_file(reader, source), discover.read_stamp(source)
        if not is_named and file and file.is_imported:
            continue
        has_changed = file and stamp is not None and stamp != file.stamp
        if has_changed or not (is_named or (stamp and not discover.is_excluded(source))):
            outdated.add(source)
    return outdated
