"""`Store`'s methods that write records and memories, and take them back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from perdure._base.records import DEFAULT_COLLECTION, Collection, Distance, Origin, Record
from perdure._base.validation import validate_name, validate_tags
from perdure._core import lookup, memories, placement, state, writes
from perdure._core.lookup import Path
from perdure._storage import halves
from perdure._storage.protocol import Storage
from perdure._store.base import BaseStore, warn

if TYPE_CHECKING:
    from perdure._core.muting import Reason
    from perdure._core.reports import (
        PurgeReport,
    )


class Writing(BaseStore):
    def remember(
        self,
        text: str,
        *,
        tags: Iterable[str] | None = None,
        id: str | None = None,
        collection: str | None = None,
        title: str | None = None,
        metadata: dict[str, Any] | None = None,
        type: str | None = None,
        importance: float | None = None,
        project: str | None = None,
        golden: bool = False,
        supersedes: str | Iterable[str] | None = None,
        private: bool = False,
        origin: Origin = "person",
        notify: Callable[[list[str]], None] | None = None,
        on_contradiction: Callable[[list[Record]], None] | None = None,
        version: str | None = None,
        clear_tags: bool = False,
    ) -> Record:
        """Save a memory. The same text twice is one memory; an existing `id` is revised.

        A revision without `tags` keeps the earlier ones, unless a person passes `clear_tags`.
        Without a `project` it is global. A program that acts for an agent passes `origin="agent"`.
        A `private` memory never goes to a team, unless it is shared later.
        Notices go to `notify`, or else are warnings. With a `version`, a changed memory raises Conflict.
        `on_contradiction` is given the current memories that say otherwise, if there are any.
        """
        memory = Record(
            id="" if id is None else validate_name(id, "The id"),
            text=text,
            collection=DEFAULT_COLLECTION if collection is None else collection,
            kind="memory",
            title=title,
            tags=validate_tags(tags or ()),
            metadata={} if metadata is None else metadata,
            project=project,
            origin=origin,
            type=type,
            importance=importance,
            golden=golden,
            private=private,
        )
        supersedes = lookup.to_list(supersedes)
        half = placement.find_half_for_memory(self._storage, memory, supersedes)
        memory, found = memories.remember(
            half,
            memory,
            any_collection=collection is None,
            supersedes=supersedes,
            version=version,
            clear_tags=clear_tags and origin == "person",
            on_contradiction=on_contradiction,
        )
        if private and not self.machine:  # For a later `migrate`.
            half.transact(lambda writer: state.PLACES.set(writer, {memory.id: placement.PRIVATE}))
        if memory.text != text:
            found.append(writes.MASKED_FOR_TEAM)
        if memory.private and not private and id is None:
            found.append(f"{memory.id} is private, and stays so. `perdure share {memory.id}` shares it.")
        (notify or warn)(found)
        return memory

    def put(self, records: Iterable[Record], *, origin: Origin | None = None) -> list[str]:
        """Insert or replace whole records, all or none, and return their ids. Collections are created.

        With `origin`, the records get that origin instead of their own.
        """
        return writes.put(self._storage, records, origin)

    def forget(
        self,
        *ids: Path,
        collection: str | None = None,
        force: bool = False,
        origin: Origin = "person",
    ) -> int:
        """Remove records, and return how many there were. A `pathlib.Path` means all the files below it.

        A golden rule needs `force`, from a person.
        """
        from perdure._core import forget

        return forget.forget(self._storage, ids, collection, origin=origin, force=force)

    def undo(self, id: Path, *, collection: str | None = None, origin: Origin = "person") -> int:
        """Restore what was last revised or forgotten under an id. Return the number of records restored."""
        from perdure._core import undo

        return undo.undo(self._storage, id, collection, origin=origin)

    def redo(self, id: str, *, collection: str | None = None, origin: Origin = "person") -> int:
        """Bring back the version that `undo` last replaced under an id. Return 1, or 0 if there is none."""
        from perdure._core import undo

        return undo.redo(self._storage, id, collection, origin)

    def purge(self, *ids: Path, collection: str | None = None) -> PurgeReport:
        """Forget records and erase their bytes from every file of the store. This cannot be undone."""
        from perdure._core import forget

        return forget.purge(self._storage, ids, collection)

    def feedback(
        self, id: str, *, success: bool, collection: str | None = None, origin: Origin = "person"
    ) -> Record:
        """Report how acting on a memory turned out, which raises or lowers its confidence."""
        return memories.feedback(self._find_half(id, collection), id, collection, success, origin)

    def relate(
        self,
        id: str,
        type: str,
        target: str,
        *,
        collection: str | None = None,
        remove: bool = False,
        origin: Origin = "person",
    ) -> Record:
        """Say that a memory relates_to, supersedes, is caused_by or contradicts another."""
        return memories.relate(
            self._find_half(id, collection, target), id, type, target, collection, origin, remove
        )

    def approve(
        self,
        id: str,
        *,
        golden: bool | None = None,
        collection: str | None = None,
        version: str | None = None,
    ) -> Record:
        """Approve a memory as a person, so that hooks may offer it. `golden` sets or clears that status."""
        return memories.approve(self._find_half(id, collection), id, collection, golden, version)

    def withdraw_approval(self, id: str, *, collection: str | None = None) -> Record:
        """Take back an approval, so that the memory waits for review again."""
        return memories.withdraw_approval(self._find_half(id, collection), id, collection)

    def mute(
        self,
        id: str,
        reason: Reason,
        *,
        lines: tuple[int, int] | None = None,
        collection: str | None = None,
        digest: str | None = None,
        origin: Origin = "person",
    ) -> str:
        """Mark a memory, or lines of a record, as wrong or stale, so that agents are not handed them.

        It lasts until that text changes. Returns the key that `unmute` takes.
        """
        from perdure._core import muting

        half = halves.select(self._storage, "private", also=(id,))
        return muting.mute(half, id, collection, reason, lines, digest, origin).key

    def unmute(self, key: str, *, origin: Origin = "person") -> None:
        from perdure._core import muting

        muting.unmute(halves.private(self._storage), key, origin)

    def create_collection(
        self,
        name: str,
        *,
        distance: Distance = "cosine",
        metadata: dict[str, Any] | None = None,
        embed: bool = False,
        chroma: bool = False,
    ) -> Collection:
        """Create a collection, or return it if it exists.

        `embed` also embeds text that comes with a vector, and `chroma` gives it to Chroma's clients.
        """
        wanted = Collection(name, distance=distance, metadata=metadata or {}, embed=embed, chroma=chroma)
        with self._storage.write() as writer:
            return writes.ensure_collection(writer, wanted)

    def drop_collection(self, name: str) -> None:
        """Delete a collection with all its records and roots, in one change. This cannot be undone."""
        from perdure._core import admin

        admin.drop_collection(self._storage, validate_name(name, "The collection"))

    def _find_half(self, id: str, collection: str | None, *targets: str) -> Storage:
        """The half in which to change a record. A private one may point at the team's `targets`."""
        half = placement.find_half(self._storage, id, collection)
        return half if half.machine else halves.select(half, "private", also=targets)
