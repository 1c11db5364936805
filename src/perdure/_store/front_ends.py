"""`Store`'s methods for perdure's own front ends. They are not part of the documented library."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure._base.records import Hit, Record
from perdure._core import lookup, memories, placement
from perdure._core.lookup import Path
from perdure._storage import halves
from perdure._storage.protocol import Unreachable
from perdure._store.reading import Reading

if TYPE_CHECKING:
    from perdure._core.activity import Activity
    from perdure._core.browse import Browser
    from perdure._core.history.commits import CommitMonitor
    from perdure._core.projects import Projects
    from perdure._core.root_monitor import RootMonitor
    from perdure._core.sessions import Capture
    from perdure._core.worktree_monitor import WorktreeMonitor
    from perdure._ext.answers.chats import Chats
    from perdure._ext.chroma_api.api import ChromaApi


class FrontEnds(Reading):
    def require_access(self, path: str) -> None:
        """Refuse a path that perdure must not read for this caller."""
        from perdure._core import agent_view, indexer

        with self._storage.read() as reader:
            indexer.require_access(reader, agent_view.get_access(self._storage), path)

    def refresh_own_file(self, path: str) -> None:
        """Read a file of an agent's checkout, if it is new or has changed."""
        from perdure._core.retrieval import refresh_own_file

        refresh_own_file(self._storage, path)

    def require_own_checkout(self, record: Record) -> None:
        """Refuse an agent a file from another checkout of its repository."""
        from perdure._core.checkouts import require_own

        require_own(self._storage, record)

    def expand_id(self, name: str, collection: str | None = None, *, forgotten: bool = False) -> str:
        """Return the full id for an id prefix or a file's path. Any other name is returned unchanged."""
        with placement.find_half_for_name(
            self._storage, name, collection, earlier=forgotten
        ).read() as reader:
            return lookup.expand_id(reader, name, collection, forgotten=forgotten) or name

    def expand_generated_id(self, name: str, collection: str | None = None, *, private: bool = False) -> str:
        """Return the full id if the name is a prefix of a generated id. Otherwise return the name."""
        if not re.fullmatch("[0-9a-f]{4,}", name):
            return name
        if private:
            with halves.private(self._storage).read() as reader:
                id = lookup.expand_id(reader, name, collection) or name
        else:
            id = self.expand_id(name, collection)
        return id if re.fullmatch("[0-9a-f]{16}", id) else name

    def resolve(self, name: str, collection: str | None = None) -> Record:
        """Find a record by its id, an id prefix or a path."""
        record = self.get(self.expand_id(name, collection), collection)
        if record is None:
            raise lookup.make_not_found_error(name, collection)
        return record

    def resolve_target(self, name: str, collection: str | None = None, *, forgotten: bool = False) -> Path:
        """Like `resolve`, for `forget`, which also takes a folder. `undo` and `purge` set `forgotten`."""
        from perdure._core import forget

        return forget.resolve_target(self._storage, name, collection, forgotten=forgotten)

    def record_use(self, found: Iterable[Hit | Record]) -> None:
        """Record that an agent received these memories, so that their confidence does not decay."""
        for half, keys in placement.group_by_half(
            self._storage, [one for one in found if one.kind == "memory"]
        ):
            memories.record_use(half, keys)

    def maintain(self) -> None:
        """Do the checkpoints and snapshots that are due."""
        self._storage.maintain()
        if self.machine:
            from perdure._core import forget, sharing

            with suppress(Unreachable):  # `status` says so.
                sharing.finish_moves(self._storage)
                forget.finish_forgetting(self._storage)

    def distil(self) -> None:
        from perdure._ext.answers.consolidate import consolidate_due
        from perdure._ext.answers.distil import distil_due

        for half in placement.list_conversation_halves(self._storage):
            distil_due(half, self.config)
            consolidate_due(half, self.config)

    @property
    def activity(self) -> Activity:
        from perdure._core.activity import Activity

        return Activity(self._storage)

    @property
    def browser(self) -> Browser:
        from perdure._core.browse import Browser

        return Browser(self._storage)

    @property
    def capture(self) -> Capture:
        from perdure._core.sessions import Capture

        return Capture(self._storage)

    @property
    def chats(self) -> Chats:
        from perdure._ext.answers.chats import Chats

        return Chats(self._storage)

    @property
    def chroma_api(self) -> ChromaApi:
        from perdure._ext.chroma_api.api import ChromaApi

        return ChromaApi(halves.team(self._storage))

    @functools.cached_property
    def worktree_monitor(self) -> WorktreeMonitor:
        from perdure._core.worktree_monitor import WorktreeMonitor

        return WorktreeMonitor(self._storage)

    @functools.cached_property
    def commit_monitor(self) -> CommitMonitor:
        from perdure._core.history.commits import CommitMonitor

        return CommitMonitor(self._storage)

    @property
    def projects(self) -> Projects:
        from perdure._core.projects import Projects

        return Projects(self._storage)

    @property
    def root_monitor(self) -> RootMonitor:
        from perdure._core.root_monitor import RootMonitor

        return RootMonitor(self._storage)
