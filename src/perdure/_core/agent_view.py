"""The store as an agent sees it: a record is redacted as it is read, before anything cuts or quotes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from perdure._base.filters import Filter
from perdure._base.records import Hit, Record, Vector
from perdure._base.redaction import redact, redact_hit
from perdure._core.admission import AgentReach
from perdure._storage.protocol import Reader, RecordKey, Storage


class _RedactingReader:
    """A search reads hundreds of passages to rank them. `redact_hits` masks the few that it returns."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        return {id: redact(record) for id, record in self._reader.get(collection, ids).items()}

    def records(self, selection: Filter, **options: Any) -> Iterator[Record]:
        return map(redact, self._reader.records(selection, **options))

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
            yield cast(Reader, _RedactingReader(reader))


def for_agent(storage: Storage, folder: str | None) -> Storage:
    """`folder` is the agent's working folder, where that is known."""
    return cast(Storage, AgentStorage(unwrap(storage), AgentReach(folder)))


def redact_hits(storage: Storage, hits: list[Hit]) -> None:
    """Mask the hits in place, if an agent is to get them."""
    if isinstance(storage, AgentStorage):
        with storage.storage.read() as reader:
            addresses = {RecordKey(hit.collection, hit.id) for hit in hits}
            texts = {one: found.text for one in addresses for found in reader.get(one[0], [one.id]).values()}
        hits[:] = [redact_hit(hit, texts.get(RecordKey(hit.collection, hit.id)) or "") for hit in hits]


def like(view: Storage, other: Storage) -> Storage:
    """Another storage, as the same caller sees it."""
    return cast(Storage, AgentStorage(other, view.reach)) if isinstance(view, AgentStorage) else other


def unwrap(storage: Storage) -> Storage:
    return storage.storage if isinstance(storage, AgentStorage) else storage


def reach_of(storage: Storage) -> AgentReach | None:
    """None for a person."""
    return storage.reach if isinstance(storage, AgentStorage) else None
