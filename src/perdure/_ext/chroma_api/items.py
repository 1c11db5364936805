"""Read and write the records of a collection. Each call is one transaction."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from perdure._base import limits
from perdure._base.errors import Error, InvalidInput
from perdure._base.filters import Filter
from perdure._base.records import Collection, Hit, Record, Vector
from perdure._base.validation import abbreviate, validate_name
from perdure._core import writes
from perdure._ext.chroma_api import catalogue
from perdure._storage.protocol import SplitRecord, Storage, Writer

BATCH_ITEMS = 5461  # The same limit as Chroma's.
_RESULT_ITEMS = 1_000_000
_RESULT_NUMBERS = 44_000_000  # About 512 MB of JSON.

Mode = Literal["add", "update", "upsert"]


class Item(NamedTuple):
    """A record in Chroma's terms. In a write, None keeps the stored part, or removes a metadata key."""

    id: str
    vector: Vector | None
    text: str | None
    metadata: dict[str, Any] | None
    uri: str | None
    distance: float | None = None


def write(storage: Storage, id: str, items: Sequence[Item], mode: Mode) -> None:
    """`add` skips the ids that exist, and `update` skips those that do not."""
    ids = [validate_name(item.id, "An ID") for item in items]
    # Most items are new, so prepare them before the transaction.
    prepared = [None if mode == "update" else _prepare(Record(item.id), item) for item in items]

    def save(writer: Writer) -> None:
        collection = catalogue.get_by_id(writer, id)
        _require_dimension(collection, (item.vector for item in items if item.vector is not None))
        stored = writer.get(collection.name, ids)
        entries: dict[str, SplitRecord] = {}
        for item, new_entry in zip(items, prepared, strict=True):
            old = entries[item.id].record if item.id in entries else stored.get(item.id)
            if old and mode != "add":
                entries[item.id] = _prepare(old, item)
            elif new_entry and not old:
                new_entry.record.collection = collection.name
                entries[item.id] = new_entry
        writes.save(writer, list(entries.values()), verbatim=True)

    storage.transact(save)


def _prepare(old: Record, item: Item) -> SplitRecord:
    changes = item.metadata or {}
    record = replace(
        old,
        text=old.text if item.text is None else item.text,
        vector=old.vector if item.vector is None else item.vector,
        source=old.source if item.uri is None else item.uri,
        metadata={k: v for k, v in (old.metadata | changes).items() if v is not None or k not in changes},
        updated=None,
    )
    try:
        return writes.prepare(record)
    except InvalidInput as error:
        raise InvalidInput(
            f"Nothing was stored, because of the record {abbreviate(item.id)}. {error}"
        ) from None


def _require_dimension(collection: Collection, vectors: Iterable[Vector]) -> None:
    expected = collection.dimension
    for vector in vectors:
        if len(vector) != (expected := expected or len(vector)):
            raise InvalidInput(
                f"Collection expecting embedding with dimension of {expected}, got {len(vector)}"
            )


def delete(storage: Storage, id: str, where_filter: Filter, limit: int | None) -> int:
    """An empty filter deletes nothing. Old versions are kept only up to one batch, since that is slow."""

    def remove(writer: Writer) -> int:
        name = catalogue.get_by_id(writer, id).name
        if where_filter == Filter():
            return 0
        keys = writer.record_keys(where_filter._replace(collection=name))[:limit]
        return writer.remove(keys, keep_version=len(keys) <= BATCH_ITEMS)

    return storage.transact(remove)


def count(storage: Storage, id: str) -> int:
    with storage.read() as reader:
        return reader.count(Filter(catalogue.get_by_id(reader, id).name))


def get(
    storage: Storage, id: str, where_filter: Filter, limit: int | None, offset: int, *, with_vectors: bool
) -> Generator[Item, None, None]:
    """Yield records in insertion order. Raise before the first one if there are too many."""
    with storage.read() as reader:
        collection = catalogue.get_by_id(reader, id)
        where_filter, maximum = (
            where_filter._replace(collection=collection.name),
            _get_reply_limit(collection, with_vectors),
        )
        if (limit is None or limit > maximum) and reader.count(where_filter) - offset > maximum:
            raise InvalidInput(f"A reply like this may hold {maximum:,} records. Page with limit and offset.")
        # A rescue can lose a record's vector, and Chroma's clients fail on a reply in which one is null.
        zeros = [0.0] * (collection.dimension or 0)
        for record in reader.records(where_filter, limit=limit, offset=offset):
            vector = zeros if record.vector is None else record.vector
            yield _to_item(record, vector if with_vectors else None, None)


def query(
    storage: Storage,
    id: str,
    vectors: Sequence[Vector],
    where_filter: Filter,
    limit: int,
    *,
    with_vectors: bool,
) -> Generator[list[Item], None, None]:
    """Yield the nearest records to each vector. Raise first if the total could be too large."""
    with storage.read() as reader:
        collection = catalogue.get_by_id(reader, id)
        where_filter, maximum = (
            where_filter._replace(collection=collection.name),
            _get_reply_limit(collection, with_vectors),
        )
        if collection.dimension:
            _require_dimension(collection, vectors)
        if where_filter.ids:
            known = {one.id for one in reader.record_keys(Filter(collection.name, ids=where_filter.ids))}
            if unknown := set(where_filter.ids) - known:
                raise InvalidInput(f"Error finding id {abbreviate(min(unknown))}. Name only ids that exist.")
        if limit > limits.HITS or limit * len(vectors) > maximum:
            limit = min(limit, reader.count(where_filter))
            if limit * len(vectors) > maximum:
                raise InvalidInput(
                    f"A reply like this may hold {maximum:,} records. Ask for fewer at a time."
                )
        for vector in vectors:
            hits = reader.nearest(vector, where_filter, limit) if limit and collection.dimension else []
            whole = reader.get(collection.name, [hit.id for hit in hits]) if with_vectors else {}
            yield [_to_item(hit, whole[hit.id].vector if whole else None, hit.distance) for hit in hits]


def _get_reply_limit(collection: Collection, with_vectors: bool) -> int:
    numbers = collection.dimension if with_vectors else None
    return min(_RESULT_ITEMS, _RESULT_NUMBERS // (numbers or 1))


def _to_item(found: Record | Hit, vector: Vector | None, distance: float | None) -> Item:
    # Chroma keeps a URI in the metadata, which is then empty rather than absent.
    metadata = found.metadata if found.metadata or found.source is not None else None
    return Item(found.id, vector, found.text, metadata, found.source, distance)


def probe(storage: Storage) -> int:
    """Find a record of the newest collection by its own vector. Return how many collections there are."""
    with storage.read() as reader:
        served = [one for one in reader.collections() if one.chroma]
        for every in [Filter(one.name) for one in served if one.dimension][-1:]:
            for record in list(reader.records(every, limit=1)):
                if record.vector and not reader.nearest(record.vector, every, 1):
                    raise Error("A stored vector is not found. Run `perdure check`.")
    return len(served)


# A query can load fewer new vectors than this without a noticeable delay.
_MANY_RECORDS = 2000


class Warmer:
    """Queries collections before a client does, so that their indexes are already built and open."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sizes: dict[str, int] = {}  # Each collection's size at its last warm-up, by id.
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
                size = reader.count(every := Filter(collection.name))
                if size - self._sizes.get(collection.id, 0) >= _MANY_RECORDS:
                    # A process's first query builds no large index, so it can match nothing.
                    for where_filter in (every._replace(ids=("",)), every):
                        reader.nearest([1.0] * (collection.dimension or 0), where_filter, 1)
                    self._sizes[collection.id] = size
            yield
        self._warmed = self._seen
