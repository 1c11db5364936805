"""A worktree is private in a team's store, but the team has the vectors of most of its files."""

import filecmp
import functools
import os
from collections.abc import Sequence
from contextlib import suppress

from perdure._base import git
from perdure._base.errors import Busy
from perdure._core.search_cache import Reach
from perdure._storage import halves
from perdure._storage.derived import digest_passage
from perdure._storage.protocol import SplitRecord, Storage


def copy_from_main_checkout(storage: Storage, reach: Reach, entries: Sequence[SplitRecord]) -> None:
    """The server is asked only about the passages of files that are the same in an indexed checkout."""
    find_tops = functools.cache(_find_tops)
    digests = []
    for record, passages in entries:
        if (path := record.source) and (tops := find_tops(os.path.dirname(path))):
            original = tops[1] + path.removeprefix(tops[0])
            with suppress(OSError):  # Then the main checkout has no such file.
                if filecmp.cmp(path, original, shallow=False) and reach.covers(original):
                    digests += [digest_passage(record.title, one.heading, one.text) for one in passages or ()]
    if not digests:
        return
    with halves.team(storage).read() as reader:
        model, vectors = reader.model(), reader.embeddings(digests)
    if model and vectors:
        with suppress(Busy), halves.private(storage).write(wait=0) as writer:  # Then they are embedded here.
            writer.save_embeddings(model._replace(replaces=None), vectors)


def _find_tops(folder: str) -> tuple[str, str] | None:
    """The top of the linked worktree around a folder, and that of its main checkout."""
    top = git.find_worktree(folder)
    if not (top and git.is_linked_worktree(top)):
        return None
    return top, git.main_worktree(git.find_repository(top) or top)
