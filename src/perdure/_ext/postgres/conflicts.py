"""Writing beside other writers: optimistic transactions, which are checked as they commit.

A transaction notes what it reads and writes. Its last statement locks those things, and fails if a commit
since its start wrote something that it read. Otherwise all that it read is still true, so the result is as if
it had run alone at that moment. The locks last only from that statement to the commit, and make sure that of
two overlapping transactions the second sees the first one's receipt.

PostgreSQL's SERIALIZABLE is not used, because it tracks index pages. All new records share the last one.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from perdure._base.filters import Filter
from perdure._base.paths import qualify, stored_source
from perdure._base.records import Collection, Record, Relation, Vector
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.reader import Client
from perdure._ext.postgres.roles import Rights
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter
from perdure._storage import rows
from perdure._storage.protocol import Model, RecordKey, SplitRecord

# A write that names more things than this would conflict often, and be slow to repeat.
_MOST_TOPICS = 20_000
# Topics share locks, because the server has room for only some thousands. Lower numbers are in `schema`.
_FIRST_LOCK, _LOCKS = 100, 128

_EVERYTHING = 0


def _hash(kind: str, names: Iterable[object]) -> set[int]:
    """A topic is a number that stands for one thing. Two that collide cause only a needless retry."""
    return {1 + zlib.crc32(f"{kind} {name}".encode(errors="surrogatepass")) for name in names}


def _hash_groups(kind: str, names: Iterable[object]) -> set[int]:
    """A group is a topic that many write and few read, such as a namespace. Its number is not positive."""
    return {-topic for topic in _hash(kind, names)}


_ANY_RECORD = _hash_groups("records", [""])


def _hash_sources(sources: Iterable[str]) -> set[int]:
    """Files are grouped by their machine. Whatever lies below a path starts as the path does."""
    return _hash_groups("source", (source.partition("/")[0] for source in sources))


class NeedsExclusive(Exception):
    """The change must be repeated while all other writers wait."""


class Footprint:
    def __init__(self) -> None:
        self.read: set[int] = set()
        self.written: set[int] = {_EVERYTHING}

    @property
    def reads_everything(self) -> bool:
        return _EVERYTHING in self.read

    def list_locks(self) -> list[int]:
        """A reader and a writer of a topic exclude each other. The common side shares its lock: the readers
        of a single thing, and the writers of a group."""
        is_exclusive: dict[int, bool] = {}
        for topics, are_written in ((self.read, False), (self.written, True)):
            for topic in topics:
                lock = _FIRST_LOCK + (topic and 1 + topic % _LOCKS + _LOCKS * (topic < 0))
                is_exclusive[lock] = is_exclusive.get(lock, False) or are_written == (topic > 0)
        return [lock if is_exclusive[lock] else -lock for lock in sorted(is_exclusive)]


class ParallelWriter(PostgresWriter):
    """A query that is not described here reads everything, and such a write needs the exclusive lock.

    Collections and the model change only under that lock, so reading them is no risk.
    """

    def __init__(self, session: Session, state: State, client: Client) -> None:
        super().__init__(session, state, client)
        self.rights = _NotedRights(self)
        self.needs_exclusive = False
        self._footprint = Footprint()
        self._described = session.queries
        self._is_describing = self._is_finished = False
        # These save round trips: callers look a record up before they write it, and read it back afterwards.
        self._absent: set[tuple[str, str]] = set()
        self._last_put: dict[tuple[str, ...], tuple[Any, ...]] = {}

    @contextmanager
    def describe(self, read: Iterable[int] = (), written: Iterable[int] = ()) -> Iterator[None]:
        """The statements in this block read and write only these topics."""
        self._footprint.read.update(read)
        self._footprint.written.update(written)
        if len(self._footprint.written) > _MOST_TOPICS:
            self._require_exclusive()
        was_describing, before = self._is_describing, self.session.queries
        self._is_describing = True
        try:
            yield
        finally:
            self._is_describing = was_describing
            if not was_describing:
                self._described += self.session.queries - before

    def _require_exclusive(self) -> None:
        self.needs_exclusive = True  # The change may catch the exception.
        raise NeedsExclusive

    def footprint(self) -> Footprint:
        if self.session.queries != self._described and not self._is_finished:
            self._footprint.read.add(_EVERYTHING)
        # A vector is deleted with its last passage, unless somebody adds or embeds another meanwhile.
        self._footprint.read |= _hash("released", self._used | self._released) | _hash("used", self._released)
        self._footprint.written |= _hash("released", self._released) | _hash("used", self._used)
        self._footprint.written |= _hash("target", self._targets)
        return self._footprint

    def run(self, sql: str, *parameters: Any, part: str | None = None) -> None:
        if not self._is_describing:
            self._require_exclusive()
        super().run(sql, *parameters, part=part)

    def finish(self) -> None:
        with self.describe():
            super().finish()
        self.footprint()
        self._is_finished = True  # The COMMIT is no read.

    # Reads

    def change(self) -> int:
        self._footprint.read.add(_EVERYTHING)
        return self._before.change  # The next number may go to another write, so it is no cache key.

    def _collection(self, name: str) -> Any:
        with self.describe():
            return super()._collection(name)

    def collections(self) -> list[Collection]:
        with self.describe():
            return super().collections()

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        if row := self._last_put.get((collection, *ids)):
            return {ids[0]: self._record(row)}
        with self.describe(_hash("id", ids)):
            found = super().get(collection, [id for id in ids if (collection, id) not in self._absent])
        self._absent.update((collection, id) for id in ids if id not in found)
        return found

    def _find_stored(
        self, record_keys: Iterable[tuple[str, str]], columns: str = ""
    ) -> dict[tuple[str, str], Any]:
        wanted = list(record_keys)
        unknown = [key for key in wanted if key not in self._absent]
        self._absent.difference_update(wanted)  # Every write of a record starts here.
        self._last_put = {}
        found = super()._find_stored(unknown, ", ".join(filter(None, (columns, "r.kind, r.source"))))
        for *_, kind, source in found.values():
            self._note_groups(kind, source)
        return {key: row[:-2] for key, row in found.items()}

    def _row(self, key: int, collection: int, record: Record) -> tuple[Any, ...]:
        self._note_groups(record.kind, stored_source(self.machine, record))
        return super()._row(key, collection, record)

    def _note_groups(self, kind: str, source: str | None) -> None:
        self._footprint.written |= _hash_groups("kind", [kind])
        self._footprint.written |= _hash_sources([source] if source else [])

    def _describe_selection(self, selection: Filter) -> Any:
        """Any one of a filter's conditions bounds the records that can affect its result."""
        if selection.ids is not None:
            return self.describe(_hash("id", selection.ids))
        if selection.paths:
            paths = (*selection.paths, *(qualify(self.machine, path) for path in selection.paths))
            return self.describe(_hash_sources(paths))
        return self.describe(_hash_groups("kind", selection.kinds) or _ANY_RECORD)

    def _pages(self, columns: str, keys: Sequence[int]) -> Iterator[Any]:
        with self.describe():  # The query that found the keys has read these records.
            return iter(list(super()._pages(columns, keys)))

    def _keys(self, selection: Filter, *rest: Any, **more: Any) -> list[int]:
        with self._describe_selection(selection):
            return super()._keys(selection, *rest, **more)

    def _select(self, columns: str, selection: Filter, rest: str = "") -> list[Any]:
        with self._describe_selection(selection):
            return super()._select(columns, selection, rest)

    def find(self, id: str, collection: str | None, *, prefix: bool, earlier: bool) -> list[RecordKey]:
        with self.describe(_ANY_RECORD if prefix else _hash("id", [id])):
            return super().find(id, collection, prefix=prefix, earlier=earlier)

    def last_version(self, record_key: RecordKey, *, undone: bool = False) -> Record | None:
        with self.describe(_hash("id", [record_key.id])):
            return super().last_version(record_key, undone=undone)

    def related_to(self, record_key: RecordKey) -> list[Relation]:
        with self.describe(_hash("id", [record_key.id]) | _hash("target", [record_key.id])):
            return super().related_to(record_key)

    def _hash_marks(self, namespace: str, names: Iterable[str]) -> set[int]:
        return _hash(f"mark {namespace}", (qualify(self.machine, name) for name in names))

    def get_state(self, namespace: str, name: str) -> Any:
        with self.describe(self._hash_marks(namespace, [name])):
            return super().get_state(namespace, name)

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        with self.describe(_hash_groups("namespace", [namespace])):
            return super().list_state(namespace, prefix)

    # Writes

    def _describe_change(self, ids: Iterable[str]) -> Any:
        topics = _hash("id", ids)
        return self.describe(topics, topics | (_ANY_RECORD if topics else set()))

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        with self._describe_change(record.id for record, _ in entries):
            super().put(entries, keep_version=keep_version)
        if len(entries) == 1 and (record := entries[0].record).vector is None:
            kind, created, updated, _, origin, author, project, _, title, tags, memory, metadata = (
                rows.record_row(record)
            )
            row = (record.id, record.text, record.collection, kind, title, tags, metadata)
            rest = (
                stored_source(self.machine, record),
                project,
                created,
                updated,
                None,
                origin,
                author,
                memory,
            )
            self._last_put = {(record.collection, record.id): row + rest}

    def rate(self, memory: Record) -> None:
        with self._describe_change([memory.id]):
            super().rate(memory)

    def append(self, entry: SplitRecord) -> None:
        with self._describe_change([entry.record.id]):
            super().append(entry)

    def remove(self, record_keys: Sequence[RecordKey], *, keep_version: bool) -> int:
        with self._describe_change(id for _, id in record_keys):
            return super().remove(record_keys, keep_version=keep_version)

    def drop_last_version(self, record_key: RecordKey) -> None:
        with self._describe_change([record_key.id]):
            super().drop_last_version(record_key)

    def swap_version(self, record_key: RecordKey, *, undone: bool) -> None:
        with self._describe_change([record_key.id]):
            super().swap_version(record_key, undone=undone)

    def derive(self, entries: Sequence[SplitRecord]) -> None:
        with self._describe_change(record.id for record, _ in entries):
            super().derive(entries)

    def set_state(self, namespace: str, values: Mapping[str, Any]) -> None:
        group = _hash_groups("namespace", [namespace]) if values else set()
        # A DELETE misses a row that is added after it, so it is a read too. An upsert locks its row.
        removed = self._hash_marks(namespace, (name for name, value in values.items() if value is None))
        with self.describe(removed, self._hash_marks(namespace, values) | group):
            super().set_state(namespace, values)

    def save_embeddings(self, model: Model, vectors: Mapping[int, Vector]) -> None:
        if self.model() != model._replace(replaces=None):
            self._require_exclusive()
        self._used.update(vectors)
        with self.describe(_hash("used", vectors)):
            super().save_embeddings(model, vectors)


class _NotedRights(Rights):
    """The server enforces the roles as it writes, so they need no second check."""

    def __init__(self, writer: ParallelWriter) -> None:
        super().__init__(writer.session)
        self._author, self._describe = writer.author, writer.describe

    def is_own(self, author: str | None) -> bool:
        with self._describe():
            return author == self._author or super().is_own(author)
