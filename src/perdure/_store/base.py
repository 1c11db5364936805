"""What every part of `Store` needs: the storage, the model, and an agent's view."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TypeVar

from perdure._base.config import read_config
from perdure._base.errors import Notice
from perdure._base.location import store_folder
from perdure._core.lookup import Path
from perdure._core.opening import open_store
from perdure._storage import halves
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from perdure._core.reports import (
        Progress,
    )
    from perdure._embed.service import EmbeddingService

    MakeEmbeddings = Callable[[Storage, str | None], EmbeddingService]

T = TypeVar("T")


class BaseStore:
    def __init__(
        self, location: Path | None = None, *, make_embeddings: MakeEmbeddings | None = None
    ) -> None:
        """A server gives `make_embeddings`, to load the model and embed in a thread of its own."""
        folder = store_folder(location)
        self.config = read_config(folder)
        self._storage: Storage = open_store(folder)
        self._agent_views: dict[str | None, Self] = {}
        if make_embeddings:
            self.embeddings = make_embeddings(self._storage, self.config.model)

    def close(self) -> None:
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<perdure.Store {self._storage.folder}>"

    @property
    def folder(self) -> str:
        return self._storage.folder

    @property
    def location(self) -> str:
        """The folder, or a team's URL without its password."""
        return self._storage.location

    @property
    def machine(self) -> str | None:
        """This machine's name in a team's store. None in a folder."""
        return self._storage.machine

    @functools.cached_property
    def embeddings(self) -> EmbeddingService:
        from perdure._core.agent_view import unwrap
        from perdure._embed.service import EmbeddingService

        return EmbeddingService(unwrap(self._storage), self.config.model)

    def for_agent(self, folder: str | None) -> Self:
        """This store as an agent sees it, with secrets masked. `folder` is its working folder, if known."""
        from perdure._core import agent_view

        if folder not in self._agent_views:
            view = copy.copy(self)
            view._storage = agent_view.for_agent(self._storage, folder)
            self._agent_views[folder] = view
        return self._agent_views[folder]

    def describe_missing(self) -> list[str]:
        """A notice if the last read left out the team's records, because its server is away."""
        return halves.describe_missing(self._storage)

    def _note_missing(self, result: T) -> T:
        for notice in self.describe_missing():
            warnings.warn(notice, Notice, stacklevel=3)
        return result

    def _require_person(self, action: str) -> None:
        from perdure._core import agent_view, golden

        golden.require_person("agent" if agent_view.get_access(self._storage) else "person", action)

    def _inherit_privacy(self) -> None:
        if self.machine:
            from perdure._core import migrate

            migrate.inherit_privacy(self._storage)

    def _finish(self, embed: bool, progress: Progress | None, report_warnings: list[str]) -> int:
        """Do the work that a write left pending, as far as it can be done, and return what remains."""
        from perdure._core.backlog import finish

        pending, notices = finish(self._storage, self.embeddings if embed else None, progress)
        report_warnings += notices
        warn(notices)
        return pending


def warn(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=3)
