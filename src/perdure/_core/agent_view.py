"""The store as an agent sees it: a record is redacted as it is read, before anything cuts or quotes it."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from perdure._base.filters import Filter
from perdure._base.records import Hit, Record, Vector
from perdure._base.redaction import redact, redact_hit
from perdure._core import roots
from perdure._core.admission import AgentReach
from perdure._storage.protocol import Reader, RecordKey, Storage


class _RedactingReader:
    """A search reads hundreds of passages to rank them. `redact_hits` masks the few that it returns."""

    def __init__(self, reader: Reader, reach: AgentReach) -> None:
        self._reader, self._reach = reader, reach

    @functools.cached_property
    def _roots(self) -> list[str]:
        return list(roots.read_roots(self._reader))

    def is_visible(self, record: Record) -> bool:
        """A file that only a person's search has read is not for an agent if it is hidden or ignored."""
        path = record.source or ""
        if record.origin != "file" or not os.path.isabs(path) or roots.find_deepest(self._roots, path):
            return True
        from perdure._ingest import discover

        file = roots.read_file(self._reader, path)
        is_cached = file is not None and file.stamp != roots.IMPORTED
        return not (is_cached and (self._reach.is_hidden(path) or discover.is_ignored(path)))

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

    def last_version(self, address: RecordKey, **options: Any) -> Record | None:
        return redact(self._reader.last_version(address, **options))

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        return redact(self._reader.nearest(vector, selection, limit))

    def heading(self, address: RecordKey, line: int) -> str:
        return redact(self._reader.heading(address, line))


class AgentStorage:
    """A write transaction sees the true text, so that no change stores a mask in place of a secret."""

    def __init__(self, storage: Storage, reach: AgentReach) -> None:
        self.storage = storage
        self.reach = reach

    def __getattr__(self, name: str) -> Any:
        return getattr(self.storage, name)

    def __eq__(self, other: object) -> bool:
        """All agents read the same, so they share what is cached by storage."""
        return isinstance(other, AgentStorage) and other.storage is self.storage

    def __hash__(self) -> int:
        return hash(self.storage)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.storage.read() as reader:
            yield cast(Reader, _RedactingReader(reader, self.reach))


def for_agent(storage: Storage, folder: str | None) -> Storage:
    """`folder` is the agent's working folder, where that is known."""
    return cast(Storage, AgentStorage(unwrap(storage), AgentReach(folder)))


def redact_hits(storage: Storage, hits: list[Hit]) -> None:
    """Mask the hits in place, if an agent is to get them."""
    if isinstance(storage, AgentStorage):
        with storage.storage.read() as reader:
            addresses = {RecordKey(hit.collection, hit.id) for hit in hits}
            view = _RedactingReader(reader, storage.reach)
            found = [
                (key, record) for key in addresses for record in reader.get(key.collection, [key.id]).values()
            ]
            texts = {key: record.text for key, record in found if view.is_visible(record)}
        keys = (RecordKey(hit.collection, hit.id) for hit in hits)
        hits[:] = [
            redact_hit(hit, texts[key] or "") for hit, key in zip(hits, keys, strict=True) if key in texts
        ]


def like(view: Storage, other: Storage) -> Storage:
    """Another storage, as the same caller sees it."""
    return cast(Storage, AgentStorage(other, view.reach)) if isinstance(view, AgentStorage) else other


def unwrap(storage: Storage) -> Storage:
    return storage.storage if isinstance(storage, AgentStorage) else storage


def reach_of(storage: Storage) -> AgentReach | None:
    """None for a person."""
    return storage.reach if isinstance(storage, AgentStorage) else None
