"""A store as perdure's own front ends hold it. What is added here is promised to no outside program."""

import copy
import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self, Unpack

from perdure._base.config import Config
from perdure._base.errors import NotFound
from perdure._base.paths import real_path
from perdure._base.records import Hit, Origin, Record
from perdure._core import lookup
from perdure._core.lookup import Filters, Path
from perdure._storage.protocol import RecordKey, Storage
from perdure._store import Store

if TYPE_CHECKING:
    from perdure._core.privacy import CaptureSettings
    from perdure._core.reports import PurgeReport
    from perdure._embed.service import EmbeddingService
    from perdure._ext.answers.asking import Step


class Engine(Store):
    """A `name` is what people and agents give: an id, the start of one, or a path.

    A name that matches nothing is an error, where the library answers None or 0 for an unknown id.
    """

    _takes_prefixes = True

    @property
    def storage(self) -> Storage:
        """To hand to the operations in this package. A front end does not read or write it itself."""
        return self._storage

    @property
    def config(self) -> Config:
        return self._config

    @property
    def meaning(self) -> "EmbeddingService":
        return self._meaning

    def local_meaning(self) -> "EmbeddingService | None":
        return self._local_meaning()

    def for_agent(self, folder: str | None) -> Self:
        """This store as an agent sees it, with secrets masked. `folder` is its working folder, if known."""
        from perdure._core import agent_view

        if folder not in self._views:
            view = copy.copy(self)
            view._storage = agent_view.for_agent(self._storage, folder)
            self._views[folder] = view
        return self._views[folder]

    @functools.cached_property
    def _views(self) -> dict[str | None, Self]:
        return {}

    def require_reach(self, path: str) -> None:
        """Refuse a path that this caller may not have read."""
        from perdure._core import agent_view
        from perdure._core.indexer import require_reach

        with self._storage.read() as reader:
            require_reach(reader, agent_view.reach_of(self._storage), path)

    def named(self, name: str, collection: str | None = None) -> Record:
        try:
            with self._storage.read() as reader:
                return lookup.require(reader, name, collection, loose=True)
        except NotFound:
            if record := self._get_searched(real_path(name), collection):
                return record
            raise

    def forget_named(
        self,
        names: Sequence[Path],
        collection: str | None = None,
        *,
        force: bool = False,
        origin: Origin = "person",
    ) -> int:
        from perdure._core import forget

        return forget.forget(self._storage, names, collection, loose=True, origin=origin, force=force)

    def undo_named(self, name: Path, collection: str | None = None, *, origin: Origin = "person") -> int:
        from perdure._core import forget

        return forget.undo(self._storage, name, collection, loose=True, origin=origin)

    def purge_named(
        self, names: Sequence[Path], collection: str | None = None, *, force: bool = False
    ) -> "PurgeReport":
        from perdure._core import recovery

        for name in names if force else ():
            with suppress(NotFound):  # What was forgotten before can still be purged.
                self.forget_named([name], collection, force=True)
        return recovery.purge(self._storage, names, collection, loose=True)

    def hidden_by(self, memory: Record) -> list[str]:
        """The notice that `remember` gives as a warning, for a front end whose warnings reach nobody."""
        from perdure._core import memories

        with self._storage.read() as reader:
            return memories.hidden_by(reader, memory)

    def note_use(self, found: Iterable[Hit | Record]) -> None:
        """Keep the memories among these, which an agent was given, from fading."""
        from perdure._core import memories

        used = [RecordKey(one.collection, one.id) for one in found if one.kind == "memory"]
        memories.note_use(self._storage, used)

    def revisable_id(self, id: str, collection: str | None = None) -> str:
        """The memory's id if this is the start of a generated one. Any other is a name for a new memory."""
        from perdure._core import memories

        with self._storage.read() as reader:
            return memories.unabbreviated(reader, id, collection)

    def ask_in_steps(
        self,
        question: str,
        *,
        collection: str | None = None,
        conversation: str | None = None,
        **filters: Unpack[Filters],
    ) -> "Iterator[Step]":
        """`ask`, with the answer as it is written. The search is over when this returns."""
        return self._ask(question, collection, conversation, filters)

    def capture_settings(self) -> "CaptureSettings":
        from perdure._core import sessions

        with self._storage.read() as reader:
            return sessions.settings(reader)

    def put_as(self, records: Iterable[Record], origin: Origin) -> list[str]:
        from perdure._core import put

        return put.put(self._storage, records, origin)
