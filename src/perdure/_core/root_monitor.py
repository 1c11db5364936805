"""Tells a file watcher which folders to watch, and what to scan after a change."""

import os
from collections.abc import Collection

from perdure._base.paths import is_within
from perdure._core import (
    roots,
)
from perdure._core.indexer import Scan
from perdure._core.reports import IndexReport, Progress
from perdure._ingest import discover, exclusions
from perdure._storage.protocol import Storage

# Above this number of edited files, one scan of the root is faster than reading them one by one.
_MAX_SINGLE_FILES = 200


class RootMonitor:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def list_present_roots(self) -> list[str]:
        with self._storage.read() as reader:
            return [path for path in roots.read_roots(reader) if os.path.exists(path)]

    def list_folders(self, root: str) -> set[str]:
        """The folders that a scan of the root enters."""
        return set(discover.walk_folders(root, [self._storage.folder]))

    def classify_changes(self, paths: set[str], watched: Collection[str]) -> tuple[set[str], set[str]]:
        """Return the known files that were edited, and the roots that need a full scan."""
        edited: set[str] = set()
        due: set[str] = set()
        with self._storage.read() as reader:
            for path in paths:
                root = roots.find_deepest(watched, path)
                if (
                    root is None
                    or root in due
                    or is_within(path, self._storage.folder)
                    or not _may_matter(path, root)
                ):
                    continue
                if os.path.isfile(path) and roots.read_file(reader, path) and len(edited) < _MAX_SINGLE_FILES:
                    edited.add(path)
                elif os.path.lexists(path) or _is_ignore_file(path) or roots.read_files(reader, path):
                    due.add(root)
        return edited, due

    def rescan(self, paths: Collection[str], progress: Progress | None = None) -> IndexReport:
        """Scan those of the paths that are still roots or known files. Any other was removed meanwhile."""
        with self._storage.read() as reader:
            current = roots.read_roots(reader)
            known = sorted(path for path in paths if path in current or roots.read_file(reader, path))
        return (
            Scan(self._storage, progress=progress).run(known) if known else IndexReport(0, 0, 0, 0, [], [], 0)
        )


def _may_matter(path: str, root: str) -> bool:
    if not exclusions.CLUTTER_FOLDERS.isdisjoint(path.removeprefix(root).lower().split("/")):
        return False
    is_text = path.encode(errors="replace").decode() == path
    return is_text and (_is_ignore_file(path) or not exclusions.is_clutter(os.path.basename(path) or "/"))


def _is_ignore_file(path: str) -> bool:
    return os.path.basename(path) in (".gitignore", ".perdureignore")
