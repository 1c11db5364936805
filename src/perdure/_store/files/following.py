"""Keeping up with the roots unasked: what to watch, what a change below one calls for, and those scans."""

import os
from collections.abc import Collection

from perdure._base.paths import is_within
from perdure._sources.finding import names, walk
from perdure._storage.protocol import Storage
from perdure._store.files import roots
from perdure._store.files.indexing import Scan
from perdure._store.reports import IndexReport, Progress

# Past this many, one scan of the root costs less than reading them one by one.
_MANY_FILES = 200


def present_roots(storage: Storage) -> list[str]:
    with storage.read() as reader:
        return [path for path in roots.root_marks(reader) if os.path.exists(path)]


def list_folders(storage: Storage, root: str) -> set[str]:
    """The folders that a scan of the root enters."""
    return set(walk.folders(root, [storage.folder]))


def sort_changes(storage: Storage, paths: set[str], watched: Collection[str]) -> tuple[set[str], set[str]]:
    """The known files that were edited, and the roots in which more has happened."""
    edited: set[str] = set()
    due: set[str] = set()
    with storage.read() as reader:
        for path in paths:
            root = roots.deepest(watched, path)
            if root is None or root in due or is_within(path, storage.folder) or not _may_matter(path, root):
                continue
            if os.path.isfile(path) and roots.file_mark(reader, path) and len(edited) < _MANY_FILES:
                edited.add(path)
            elif os.path.lexists(path) or _is_ignore_file(path) or roots.file_marks(reader, path):
                due.add(root)
    return edited, due


def _may_matter(path: str, root: str) -> bool:
    if not names.CLUTTER_FOLDERS.isdisjoint(path.removeprefix(root).lower().split("/")):
        return False
    is_text = path.encode(errors="replace").decode() == path
    return is_text and (_is_ignore_file(path) or not names.is_clutter(os.path.basename(path) or "/"))


def _is_ignore_file(path: str) -> bool:
    return os.path.basename(path) in (".gitignore", ".perdureignore")


def scan_again(storage: Storage, paths: Collection[str], progress: Progress | None = None) -> IndexReport:
    """Scan those of the paths that are still roots or known files. Any other was removed meanwhile."""
    with storage.read() as reader:
        current = roots.root_marks(reader)
        known = sorted(path for path in paths if path in current or roots.file_mark(reader, path))
    return Scan(storage, progress=progress).run(known) if known else IndexReport(0, 0, 0, 0, [], [], 0)
