"""Querying collections before a client does, so that their indexes are in memory by then."""

from collections.abc import Iterator

from perdure._base.filters import Selection
from perdure._storage.protocol import Storage

# A query takes in fewer new vectors than this without a delay that anybody would notice.
_MANY_RECORDS = 2000


class Warmer:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sizes: dict[str, int] = {}  # By a collection's id, as it was last warmed.
        self._seen: int | None = None
        self._warmed: int | None = None

    def steps(self) -> Iterator[None]:
        """Warm each collection that has grown. After the first call, only once writes have paused."""
        with self._storage.read() as reader:
            seen, self._seen = self._seen, reader.change()
            if self._seen == self._warmed or seen not in (None, self._seen):
                return
            served = [one for one in reader.collections() if one.chroma and one.dimension]
        for collection in reversed(served):
            with self._storage.read() as reader:
                size = reader.count(every := Selection(collection.name))
                if size - self._sizes.get(collection.id, 0) >= _MANY_RECORDS:
                    # A process builds its index for the second query, so the first need match nothing.
                    for selection in (every._replace(ids=("",)), every):
                        reader.nearest([1.0] * (collection.dimension or 0), selection, 1)
                    self._sizes[collection.id] = size
            yield
        self._warmed = self._seen
