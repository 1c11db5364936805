"""Remembers the linked worktrees that were read, so that their files go when they are removed.

Any other missing root is kept, because it may be on a disk that is unplugged.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from perdure._base import git
from perdure._base.paths import is_within
from perdure._core import agent_view, roots, state
from perdure._storage import halves
from perdure._storage.protocol import Storage

WORKTREES = state.Namespace("worktree", str)
"""The folder in the repository that describes each worktree, by the worktree's path."""


def register(storage: Storage, tops: Iterable[str], wait: float | None = None) -> None:
    linked = {top: git.find_git_folder(top) for top in tops if git.is_linked_worktree(top)}
    if not linked:
        return
    with storage.read() as reader:
        new = {top: folder for top, folder in linked.items() if WORKTREES.get(reader, top) != folder}
    if new:
        halves.private(storage).transact(lambda writer: WORKTREES.set(writer, new), wait)


def drop_removed(storage: Storage, wait: float | None = None) -> list[str]:
    """Drop the files and the roots of the worktrees that were removed. Return those worktrees."""
    storage = agent_view.unwrap(storage)
    with storage.read() as reader:
        removed = [top for top, folder in WORKTREES.list(reader, "/").items() if _is_removed(top, folder)]
        files = [
            path for top in removed for path in roots.read_files(reader, top) if not os.path.lexists(path)
        ]
    if removed:
        roots.drop_anywhere(storage, files, wait)
        with halves.private(storage).write(wait) as writer:
            inside = [
                root for root in roots.read_roots(writer) if any(is_within(root, top) for top in removed)
            ]
            state.ROOTS.set(writer, dict.fromkeys(root for root in inside if not os.path.lexists(root)))
            WORKTREES.set(writer, dict.fromkeys(removed))
    return removed


def _is_removed(top: str, git_folder: str) -> bool:
    """As for `git worktree prune`, a missing worktree is removed unless it is locked."""
    with suppress(OSError):
        try:
            os.lstat(os.path.join(top, ".git"))
        except FileNotFoundError:
            is_repository_there = os.path.isdir(os.path.dirname(os.path.dirname(git_folder)))
            return is_repository_there and not os.path.exists(os.path.join(git_folder, "locked"))
    return False
