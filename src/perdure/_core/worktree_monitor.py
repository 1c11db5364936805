"""The daemon's work on worktrees: it drops removed ones, and finishes reading those that a search began."""

import os

from perdure._base import git
from perdure._base.paths import is_within
from perdure._core import roots, search_cache, worktrees
from perdure._core.indexer import Scan
from perdure._core.reports import Progress
from perdure._storage.protocol import Reader, Storage


class WorktreeMonitor:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._seen: set[str] = set()

    def catch_up(self, progress: Progress | None = None) -> None:
        """Read each worktree once, and only if its main checkout is indexed, so that it has its vectors."""
        self._seen.difference_update(worktrees.drop_removed(self._storage))
        with self._storage.read() as reader:
            new = [top for top in worktrees.WORKTREES.list(reader, "/") if top not in self._seen]
            begun = [top for top in new if os.path.isdir(top) and roots.read_files(reader, top)]
            wanted = [top for top in begun if _is_wanted(reader, top)]
        for top in wanted:
            if not search_cache.find_reason_not_to_read(self._storage, top):
                Scan(self._storage, progress=progress).run([top])
        self._seen.update(begun)


def _is_wanted(reader: Reader, top: str) -> bool:
    """If the user made a part of the worktree a root, they did not ask for the rest."""
    has_root = any(is_within(root, top) for root in roots.read_roots(reader))
    main = git.main_worktree(git.find_repository(top) or top)
    return search_cache.is_shared(reader, main) and not (has_root or search_cache.is_shared(reader, top))
