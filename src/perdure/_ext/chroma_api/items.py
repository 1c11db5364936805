"""Writing and reading the records of a collection. Each call is one change, or one view of the store.

Querying collections before a client does, so that their indexes are in memory by then.
"""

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
from perdure._storage.protocol import SplitRecord, Storage

BATCH_ITEMS = 5461  # Chroma's own, so that batches which suit it suit perdure.
_RESULT_ITEMS = 1_000_000
_RESULT_NUMBERS = 44_000_000  # About 512 MB of JSON.

Mode = Literal["add", "update", "upsert"]


class Item(NamedTuple):
    """In a write, None leaves a part as it is, and in the metadata it removes the key."""

    id: str
    vector: Vector | None
    text: str | None
    metadata: dict[str, Any] | None
    uri: str | None
    distance: float | None = None


def write(storage: Storage, id: str, items: Sequence[Item], mode: Mode) -> None:
    """`add` passes over the ids that exist, and `update` over those that do not."""
    ids = [validate_name(item.id, "An ID") for item in items]
    # Most items are new, and their entries are made before the turn is taken.
    drafts = [None if mode == "update" else _entry(Record(item.id), item) for item in items]
    with storage.write() as writer:
        collection = catalogue.by_id(writer, id)
        _require_dimension(collection, (item.vector for item in items if item.vector is not None))
        stored = writer.get(collection.name, ids)
        entries: dict[str, SplitRecord] = {}
        for item, draft in zip(items, drafts, strict=True):
            old = entries[item.id].record if item.id in entries else stored.get(item.id)
            if old and mode != "add":
                entries[item.id] = _entry(old, item)
            elif draft and not old:
                draft.record.collection = collection.name
                entries[item.id] = draft
        writes.save(writer, list(entries.values()), verbatim=True)


def _entry(old: Record, item: Item) -> SplitRecord:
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


def delete(storage: Storage, id: str, selection: Filter, limit: int | None) -> int:
    """Without a condition nothing is deleted. Past one batch, keeping versions would take too long."""
    with storage.write() as writer:
        name = catalogue.by_id(writer, id).name
        if selection == Filter():
            return 0
        addresses = writer.addresses(selection._replace(collection=name))[:limit]
        return writer.remove(addresses, keep_version=len(addresses) <= BATCH_ITEMS)


def count(storage: Storage, id: str) -> int:
    with storage.read() as reader:
        return reader.count(Filter(catalogue.by_id(reader, id).name))


def get(
    storage: Storage, id: str, selection: Filter, limit: int | None, offset: int, *, with_vectors: bool
) -> Generator[Item, None, None]:
    """In the order of insertion. It refuses at once if there would be too many."""
    with storage.read() as reader:
        collection = catalogue.by_id(reader, id)
        selection, most = selection._replace(collection=collection.name), _most(collection, with_vectors)
        if (limit is None or limit > most) and reader.count(selection) - offset > most:
            raise InvalidInput(f"A reply like this may hold {most:,} records. Page with limit and offset.")
        # A rescue can lose a record's vector, and Chroma's clients fail on a reply in which one is null.
        zeros = [0.0] * (collection.dimension or 0)
        for record in reader.records(selection, limit=limit, offset=offset):
            vector = zeros if record.vector is None else record.vector
            yield _item(record, vector if with_vectors else None, None)


def query(
    storage: Storage,
    id: str,
    vectors: Sequence[Vector],
    selection: Filter,
    limit: int,
    *,
    with_vectors: bool,
) -> Generator[list[Item], None, None]:
    """The nearest records to each vector. It refuses at once if there could be too many in all."""
    with storage.read() as reader:
        collection = catalogue.by_id(reader, id)
        selection, most = selection._replace(collection=collection.name), _most(collection, with_vectors)
        if collection.dimension:
            _require_dimension(collection, vectors)
        if selection.ids:
            known = {one.id for one in reader.addresses(Filter(collection.name, ids=selection.ids))}
            if unknown := set(selection.ids) - known:
                raise InvalidInput(f"Error finding id {abbreviate(min(unknown))}. Name only ids that exist.")
        if limit > limits.HITS or limit * len(vectors) > most:
            limit = min(limit, reader.count(selection))
            if limit * len(vectors) > most:
                raise InvalidInput(f"A reply like this may hold {most:,} records. Ask for fewer at a time.")
        for vector in vectors:
            hits = reader.nearest(vector, selection, limit) if limit and collection.dimension else []
            whole = reader.get(collection.name, [hit.id for hit in hits]) if with_vectors else {}
            yield [_item(hit, whole[hit.id].vector if whole else None, hit.distance) for hit in hits]


def _most(collection: Collection, with_vectors: bool) -> int:
    numbers = collection.dimension if with_vectors else None
    return min(_RESULT_ITEMS, _RESULT_NUMBERS // (numbers or 1))


def _item(found: Record | Hit, vector: Vector | None, distance: float | None) -> Item:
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
                size = reader.count(every := Filter(collection.name))
                if size - self._sizes.get(collection.id, 0) >= _MANY_RECORDS:
                    # A process builds its index for the second query, so the first need match nothing.
                    for selection in (every._replace(ids=("",)), every):
                        reader.nearest([1.0] * (collection.dimension or 0), selection, 1)
                    self._sizes[collection.id] = size
            yield
        self._warmed = self._seen
