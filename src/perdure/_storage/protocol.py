"""The interface of a storage back end.

Records, collections, earlier versions and key-value state are the data. Passages, the full-text index,
symbols and embeddings are derived from them and can be rebuilt.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Protocol, TypeVar

from perdure._base.errors import StorageFailed
from perdure._base.filters import Filter
from perdure._base.records import Collection, Hit, Passage, Record, Relation, Vector

T = TypeVar("T")

Scores = dict[int, float]
"""Scores by passage key."""

StateValues = Mapping[str, Mapping[str, Any]]
"""Values by namespace and name."""

Split = Callable[[Record], Sequence[Passage]]
"""Splits a record into passages. The caller passes it to check and repair."""

RANKED_MEMORIES = 60_000


class Unreachable(StorageFailed):
    """The server cannot be reached, or the connection to it was lost. The same call may work later."""


class RecordKey(NamedTuple):
    collection: str
    id: str


class SplitRecord(NamedTuple):
    """A checked record, and its passages. Without them the record is stale until it is split."""

    record: Record
    passages: Sequence[Passage] | None


class Unembedded(NamedTuple):
    passage: int
    digest: int
    text: str


class Model(NamedTuple):
    name: str
    fingerprint: str
    replaces: str | None = None
    """The previous model's name, until every passage is embedded again."""


class Snapshot(NamedTuple):
    path: str
    records: int


class Checked(NamedTuple):
    problems: list[str]
    warnings: list[str]


class Repaired(NamedTuple):
    found: list[str]
    steps: list[str]
    losses: list[str]


class Restored(NamedTuple):
    path: str
    records: int
    replaced: str | None
    """Where what it replaced is kept."""


class BackupStatus(NamedTuple):
    """Sizes and ages of the WAL, the journal, the index files and the backups."""

    wal_bytes: int
    journal_bytes: int
    index_bytes: int
    backup_bytes: int
    quarantine_bytes: int
    last_checkpoint: datetime | None
    last_snapshot: datetime | None
    second_copy: str | None
    warnings: list[str]


class WordCounts(NamedTuple):
    """The size of a selection, and how many of its passages and records hold each term."""

    passages: int
    records: int
    tokens: int
    in_passages: list[int]
    in_records: list[int]


class Matches(Protocol):
    """BM25 scores of some terms within a selection, with the constants in `derived`.

    An average text that contains each term once scores 1. IDF is computed within the selection: a name that
    is everywhere in one project is no signal there, however rare it is in the store.
    """

    def best(self, count: int) -> list[int]:
        """The keys of the best passages. Each further passage of the same record is discounted."""

    def of(self, passages: Sequence[int]) -> tuple[list[float], list[float]]:
        """The scores of some passages and those of their records, scaled down if the best is over 1."""

    def counts(self) -> WordCounts: ...

    def use(self, counts: WordCounts) -> None:
        """Score with these counts from now on, and scale nothing down. So two stores can rank as one."""


class Reader(Protocol):
    """One consistent view, which includes every write acknowledged before it was opened."""

    machine: str | None
    author: str | None
    """Both are the same as on `Storage`."""

    def change(self) -> int:
        """The number of the last change to the data. It can serve as a cache key."""

    def collection(self, name: str) -> Collection | None: ...

    def collections(self) -> list[Collection]: ...

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]: ...

    def records(
        self, selection: Filter, *, limit: int | None = None, offset: int = 0, newest_first: bool = False
    ) -> Iterator[Record]:
        """Yield records in the order of first insertion, or by date. Finish before the view closes."""

    def top_memories(self, selection: Filter, limit: int) -> list[Record]:
        """Project memories first, then by importance plus current confidence, then the newest.

        Superseded memories and those with no confidence are left out. So are all but the newest
        `RANKED_MEMORIES`, which bounds the time.
        """

    def record_keys(self, selection: Filter) -> list[RecordKey]: ...

    def find(self, id: str, collection: str | None, *, prefix: bool, earlier: bool) -> list[RecordKey]:
        """A few of the records with this id or prefix; with `earlier`, of those that can be undone."""

    def count(self, selection: Filter) -> int: ...

    def kinds(self) -> dict[str, int]: ...

    def tags(self) -> list[str]:
        """The tags that records have, as they are spelled."""

    def projects(self) -> list[str]:
        """The project names that records have."""

    def last_version(self, record_key: RecordKey, *, undone: bool = False) -> Record | None:
        """The version that `undo` brings back. With `undone`, the one that it last replaced, for `redo`."""

    def removed(self) -> dict[RecordKey, datetime]:
        """The records that are gone and that `undo` can bring back, each with the time of its removal."""

    def related_to(self, record_key: RecordKey) -> list[Relation]:
        """The relations that point at a memory, each with the id of the memory that holds it.

        Relations from file-imported memories to other memories are ignored.
        """

    def superseded_passages(self) -> set[int]: ...

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        """The key-value state in a namespace, such as roots or the fingerprints of indexed files."""

    def namespaces(self) -> list[str]:
        """The namespaces that hold any state."""

    def get_state(self, namespace: str, name: str) -> Any: ...

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        """The nearest user-supplied vectors in the selection's collection."""

    def passage_count(self) -> int: ...

    def frequencies(self, terms: Sequence[str], most: int) -> dict[str, int]:
        """In how many passages each term occurs, counting no further than `most`."""

    def keyword_scores(self, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
        """BM25 for the best passages that hold any of the terms."""

    def matches(self, terms: Sequence[str], selection: Filter) -> Matches:
        """More detailed scores than `keyword_scores`.

        It may import numpy, and is valid while the reader is open.
        """

    def filter_indexed_terms(self, terms: Sequence[str]) -> list[str]:
        """The terms that occur in at least one passage."""

    def semantic_scores(self, vector: Vector, selection: Filter, limit: int) -> Scores:
        """The cosine for the passages whose embeddings are closest."""

    def vectors(self, passages: Sequence[int]) -> dict[int, Vector]:
        """The embeddings of those of the passages that are embedded."""

    def embeddings(self, digests: Sequence[int]) -> dict[int, Vector]:
        """The embeddings that are kept under these digests, bit for bit."""

    def hits(self, scores: Scores) -> list[Hit]:
        """The passages, in the order given."""

    def heading(self, record_key: RecordKey, line: int) -> str: ...

    def outlines(self, selection: Filter, name: str | None = None) -> list[Hit]:
        """A hit for each code record that defines or uses the name, or for all of them.

        Its text is the stored outline, which `outlines.decode` reads.
        """

    def model(self) -> Model | None:
        """The model that made the store's embeddings."""

    def pending(self) -> int:
        """How many passages await a vector, plus how many records are stale."""

    def backlog(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        """Texts that await a vector, newest first."""

    def stale(self, limit: int) -> list[Record]: ...


class Writer(Reader, Protocol):
    """One atomic change. Its result is as if no other writer ran meanwhile."""

    def save_collection(self, collection: Collection) -> None: ...

    def drop_collection(self, name: str) -> None: ...

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        """Insert or replace whole records, each at most once. Their collections exist."""

    def append(self, entry: SplitRecord) -> None:
        """Add the entry's text and passages to the end of a stored record, and take its other fields."""

    def remove(self, record_keys: Sequence[RecordKey], *, keep_version: bool) -> int: ...

    def drop_last_version(self, record_key: RecordKey) -> None:
        """Drop the newest version, whether it was undone or not."""

    def swap_version(self, record_key: RecordKey, *, undone: bool) -> None:
        """Replace the result of `last_version` with the current record, under the opposite `undone`."""

    def set_state(self, namespace: str, values: Mapping[str, Any]) -> None:
        """Set each name to a JSON value. None deletes the name."""

    def derive(self, entries: Sequence[SplitRecord]) -> None:
        """Rebuild the derived rows of these stored records."""

    def save_embeddings(self, model: Model, vectors: Mapping[int, Vector]) -> None:
        """Keep vectors by digest. Those of any other model are dropped, and their passages are pending."""

    def reset_derived(self, *, keep_vectors: bool = False) -> None:
        """Drop the embeddings and whatever is broken or orphaned, and mark every record stale."""


class Storage(Protocol):
    location: str
    """The folder, or the URL without its password."""
    folder: str
    """The local folder that holds the settings and the locks."""
    machine: str | None
    """This machine's name in a team's store. None in a folder, as is `author`."""
    author: str | None

    def read(self) -> AbstractContextManager[Reader]:
        """Never waits for a writer."""

    def write(self, wait: float | None = None) -> AbstractContextManager[Writer]:
        """Write while all other writers wait. Use it for a large change, or one that cannot be repeated.

        The change is durable when the block ends. Raises Busy after `wait` seconds.
        """

    def transact(self, change: Callable[[Writer], T], wait: float | None = None) -> T:
        """Like `write`, but other writers may run meanwhile. Returns the result of `change`.

        After a conflict `change` is called again, so it must have no effect outside the writer.
        """

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        """Like `Reader.backlog`, but reserves the passages for a while, so that other clients skip them."""

    def blocker(self) -> str | None:
        """Describe the process that is blocking writers, if any."""

    def size(self) -> int: ...

    def backup_status(self) -> BackupStatus: ...

    def backup(self, destination: str | None) -> Snapshot:
        """Take a verified snapshot without blocking writers, to `destination` or to the store's backups/."""

    def purge(self, record_keys: Sequence[RecordKey], state: StateValues) -> list[str]:
        """Remove records, set `state`, and erase the records' bytes. Return the copies that still hold them.

        The records need not be stored any more. An empty collection name stands for every collection.
        """

    def has_traces(self, id: str) -> bool:
        """Whether a deleted record may remain in the store's journal or backups."""

    def compact(self) -> None: ...

    def maintain(self) -> None:
        """Run any maintenance that is due. It is cheap if there is none. `status` reports failures."""

    def close(self) -> None: ...
