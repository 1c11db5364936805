"""The store as an agent sees it. Records are redacted on reading, before they are shortened or quoted."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from perdure._base import git
from perdure._base.errors import NotAllowed
from perdure._base.filters import Filter
from perdure._base.paths import is_within
from perdure._base.records import Hit, Record, Vector
from perdure._base.redaction import redact, redact_hit
from perdure._core import roots, search_cache
from perdure._ingest import exclusions
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage


class AgentAccess:
    """The paths that perdure reads for an agent: none that is ignored, or hidden outside its project."""

    def __init__(self, folder: str | None) -> None:
        """`folder` is the agent's working folder. The home folder and its parents are not projects."""
        self.folder = folder
        candidates = [git.find_worktree(folder), folder] if folder else []
        self._project = next(
            (
                path_of_project
                for path_of_project in candidates
                if path_of_project and not is_within(exclusions.find_home(), path_of_project)
            ),
            None,
        )

    @property
    def checkout(self) -> str | None:
        """The top folder of the git checkout in which the agent works. A daemon outlives checkouts."""
        return git.find_checkout(self.folder) if self.folder and os.path.isdir(self.folder) else None

    def is_in_project(self, path: str) -> bool:
        return self._project is not None and is_within(path, self._project)

    def is_hidden(self, path: str) -> bool:
        return not self.is_in_project(path) and exclusions.is_hidden(path)

    def require(self, path: str, root: str | None) -> None:
        """`root` is the deepest root around the path. A person chose that, so an agent may search it."""
        from perdure._ingest import discover

        if exclusions.is_hidden(path, below=root or "/") and self.is_hidden(path):
            cause = "is hidden, and lies outside your project"
        elif discover.is_ignored(path, below=root or "/"):
            cause = "is listed in an ignore file"
        else:
            return
        raise NotAllowed(
            f"{path} {cause}, so it is not read for an agent. The user can run `perdure index` on it."
        )


class _RedactingReader:
    """Redacts whole records. Passages are not redacted for ranking: `redact_hits` masks the returned ones."""

    def __init__(self, reader: Reader, access: AgentAccess) -> None:
        self._reader, self._access = reader, access

    @property
    def for_ranking(self) -> Reader:
        """Reads unmasked text. Whatever is taken from it must pass `redact_hits`."""
        return self._reader

    @functools.cached_property
    def _searched(self) -> search_cache.SearchedFiles:
        return search_cache.SearchedFiles(self._reader)

    def is_visible(self, record: Record) -> bool:
        """Hide an unapproved memory, and a hidden or ignored file that a person has only searched."""
        if record.kind == "memory" and record.origin == "file":
            return False
        path = record.source or ""
        if record.origin != "file" or not os.path.isabs(path):
            return True
        from perdure._ingest import discover

        if root := roots.find_deepest(self._searched.reach.roots, path):
            is_private = self._searched.reach.rules.excludes(root, path)
        else:
            is_private = self._access.is_hidden(path) or discover.is_ignored(path)
        return not (is_private and self._searched.holds(path))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        return {
            id: redact(record)
            for id, record in self._reader.get(collection, ids).items()
            if self.is_visible(record)
        }

    def records(self, selection: Filter, **options: Any) -> Iterator[Record]:
        return map(redact, filter(self.is_visible, self._reader.records(selection, **options)))

    def top_memories(self, selection: Filter, limit: int) -> list[Record]:
        return redact(self._reader.top_memories(selection, limit))

    def outlines(self, selection: Filter, name: str | None = None) -> list[Hit]:
        found = self._reader.outlines(selection, name)
        return [hit for hit in found if self.is_visible(Record(source=hit.source, origin="file"))]

    def last_version(self, key: RecordKey, **options: Any) -> Record | None:
        return redact(self._reader.last_version(key, **options))

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        return redact(self._reader.nearest(vector, selection, limit))

    def heading(self, key: RecordKey, line: int) -> str:
        return redact(self._reader.heading(key, line))


class AgentStorage:
    """Redacts reads. A write transaction sees the real text, so that it never stores a mask."""

    def __init__(self, storage: Storage, access: AgentAccess) -> None:
        self.storage = storage
        self.access = access

    def __getattr__(self, name: str) -> Any:
        return getattr(self.storage, name)

    def select_half(self, half: halves.Half, also: tuple[str, ...]) -> "AgentStorage":
        chosen = halves.select(self.storage, half, also=also)
        return self if chosen is self.storage else AgentStorage(chosen, self.access)

    def __eq__(self, other: object) -> bool:
        """The views of one storage are equal, so that they share the caches that are keyed by storage."""
        return isinstance(other, AgentStorage) and other.storage is self.storage

    def __hash__(self) -> int:
        return hash(self.storage)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.storage.read() as reader:
            yield cast(Reader, _RedactingReader(reader, self.access))


def for_agent(storage: Storage, folder: str | None) -> Storage:
    """`folder` is the agent's working folder, where that is known."""
    return cast(Storage, AgentStorage(unwrap(storage), AgentAccess(folder)))


def redact_hits(storage: Storage, hits: list[Hit]) -> None:
    """Mask the hits in place, if the caller is an agent."""
    if isinstance(storage, AgentStorage):
        with storage.storage.read() as reader:
            record_keys = {RecordKey(hit.collection, hit.id) for hit in hits}
            view = _RedactingReader(reader, storage.access)
            found = [
                (key, record)
                for key in record_keys
                for record in reader.get(key.collection, [key.id]).values()
            ]
            texts = {key: record.text for key, record in found if view.is_visible(record)}
        keys = (RecordKey(hit.collection, hit.id) for hit in hits)
        hits[:] = [
            redact_hit(hit, texts[key] or "") for hit, key in zip(hits, keys, strict=True) if key in texts
        ]


def unwrap(storage: Storage) -> Storage:
    return storage.storage if isinstance(storage, AgentStorage) else storage


def get_access(storage: Storage) -> AgentAccess | None:
    """Return None if the caller is a person."""
    return storage.access if isinstance(storage, AgentStorage) else None
