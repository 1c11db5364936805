"""An agent sees the code of the checkout that it works in, and not that of other worktrees or clones."""

import functools
import os
from collections.abc import Sequence

from perdure._base import git
from perdure._base.errors import NotFound
from perdure._base.paths import is_whole_file, is_within
from perdure._base.records import Hit, Record
from perdure._core import agent_view, roots
from perdure._storage.protocol import Reader, Storage


def keep_own_checkout(reader: Reader, hits: list[Hit], folder: str, named: Sequence[str] = ()) -> list[Hit]:
    """Leave out the hits from other checkouts of the folder's repository, and from checkouts that are gone.

    A checkout that holds one of the `named` paths was asked for, so its hits stay.
    """
    if not (top := git.find_checkout(folder)):
        return hits
    view = _OwnCheckout(reader, top, named)
    return [hit for hit in hits if not view.hides(hit)]


def require_own(storage: Storage, record: Record) -> None:
    access = agent_view.get_access(storage)
    if not (access and access.checkout):
        return
    with storage.read() as reader:
        view = _OwnCheckout(reader, access.checkout, ())
        if view.hides(record):
            own = view.find_counterpart(record.source or "")
            step = f"Get your own, {own}" if own else "Your checkout has no such file"
            raise NotFound(f"{record.id} is in another checkout, or is gone. {step}.")


def drop_copies(hits: list[Hit]) -> list[Hit]:
    """For a caller without a checkout: of a passage that several worktrees have, keep one, the main one's."""
    find_top = functools.cache(git.find_worktree)
    tops = [find_top(os.path.dirname(hit.source or "")) if _is_local_file(hit) else None for hit in hits]
    if len(distinct := set(filter(None, tops))) < 2:
        return hits
    repositories = {top: git.find_repository(top) for top in distinct}
    linked = set(filter(git.is_linked_worktree, distinct))
    chosen: dict[object, int] = {}
    for place in sorted(range(len(hits)), key=lambda place: tops[place] in linked):
        hit, top = hits[place], tops[place]
        key = (repositories[top], (hit.source or "").removeprefix(top), hit.lines, hit.text) if top else place
        chosen.setdefault(key, place)
    return [hits[place] for place in sorted(chosen.values())]


def drop_colleagues_copies(hits: list[Hit]) -> list[Hit]:
    """Colleagues index their own clones. Keep a passage from one machine: this one, if it has the passage."""
    kept_machines: dict[tuple[str | None, ...], str] = {}
    copies = set()
    for hit in sorted(hits, key=lambda hit: not _is_local_file(hit)):
        if hit.project and _is_file(hit):
            machine, _, path = (hit.source or "").partition("/")
            if kept_machines.setdefault((hit.project, os.path.basename(path), hit.text), machine) != machine:
                copies.add(id(hit))
    return [hit for hit in hits if id(hit) not in copies]


def _is_file(one: Hit | Record) -> bool:
    return one.kind in ("code", "note") and is_whole_file(one)


def _is_local_file(one: Hit | Record) -> bool:
    return _is_file(one) and os.path.isabs(one.source or "")


class _OwnCheckout:
    def __init__(self, reader: Reader, top: str, named: Sequence[str]) -> None:
        self._reader, self._top = reader, top
        self._find_top = functools.cache(git.find_worktree)
        self._project_of = functools.cache(git.project_of)
        self._project = self._project_of(top)
        self._shown = {top, *filter(None, map(self._find_top, named))}

    def hides(self, one: Hit | Record) -> bool:
        path = one.source or ""
        if not _is_file(one):
            return False
        file = roots.read_file(self._reader, path) if os.path.isabs(path) else None
        if os.path.isabs(path) and os.path.lexists(path):
            return self._is_in_other_checkout(path)
        if one.project != self._project:
            return False
        if file and not file.is_imported:
            return True
        # It came from another machine, where its checkout cannot be checked.
        return self.find_counterpart(path) is not None

    def find_counterpart(self, path: str) -> str | None:
        """The file of this checkout whose relative path is the longest ending of the path."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next((one for one in endings if os.path.isfile(os.path.join(self._top, one))), None)

    def _is_in_other_checkout(self, path: str) -> bool:
        top = self._find_top(os.path.dirname(path))
        while top and top not in self._shown:
            if self._project_of(top) == self._project:
                return True
            # Only a submodule, whose repository lies in that of the checkout around it, belongs to that one.
            outer = self._find_top(os.path.dirname(top)) if top != "/" else None
            is_part = outer and is_within(git.find_git_folder(top), git.find_git_folder(outer))
            top = outer if is_part else None
        return False
