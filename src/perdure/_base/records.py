"""What users store and get back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from perdure._base.times import written_at

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Vector: TypeAlias = Sequence[float] | NDArray[Any]
else:
    Vector = Sequence[float]  # numpy takes longer to import than a whole `remember`.

Kind = Literal["memory", "note", "code", "session", "event", "person", "commit", "mail"]
Origin = Literal["person", "agent", "file"]
Distance = Literal["cosine", "l2", "ip"]

DEFAULT_COLLECTION = "default"


class Relation(NamedTuple):
    """A link from one memory to another in the same collection."""

    type: str
    target: str


@dataclass(slots=True)
class Record:
    """A memory, a note, a file, a conversation: anything that is stored under an id.

    Only `text` or `vector` is needed. Storing a record fills in its id (from its content) and its times.
    No text (None) differs from empty text. A vector is kept as 32-bit floats and comes back as a list.
    """

    id: str = ""
    text: str | None = None
    collection: str = DEFAULT_COLLECTION
    kind: Kind = "note"
    title: str | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    source: str | None = None
    project: str | None = None
    created: datetime | None = None
    updated: datetime | None = None
    vector: Vector | None = None
    origin: Origin | None = None
    written_by: str | None = None
    """Who last wrote it, as a team's store records. A new record keeps what it is given."""

    # Only memories have the remaining fields.
    type: str | None = None
    importance: float | None = None
    confidence: float | None = None
    golden: bool = False
    relations: list[Relation] = field(default_factory=list)
    used: datetime | None = None

    private: bool = field(default=False, compare=False)
    """Whether it is in the private half of a team's store. Set it to keep a record from the team."""


_get_values = attrgetter(*(one.name for one in fields(Record)))


def copy_record(record: Record) -> Record:
    """A shallow copy, several times as fast as `copy.copy` or `dataclasses.replace`."""
    return Record(*_get_values(record))


def date_of(record: Record) -> datetime:
    """The one date of a record: an event's start, a conversation's or note's own, else the last change."""
    assert record.created and record.updated
    start = record.metadata.get("start_seconds") if record.kind == "event" else None
    if isinstance(start, int | float) and -6e10 < start < 2.5e11:
        return datetime.fromtimestamp(start, UTC)
    return record.created if record.kind in ("session", "event") else written_at(record)


def version_of(memory: Record) -> str:
    """A name for what the memory says now. Feedback and use do not change it."""
    import hashlib

    said = (memory.text, memory.title, memory.type, memory.tags, memory.project)
    return hashlib.sha256(ascii(said).encode()).hexdigest()[:16]


def is_session_summary(record: Record) -> bool:
    """Whether it is another tool's summary of a session, stored under the id that the transcript has too."""
    return record.kind == "session" and record.metadata.get("session_id") == record.id


class Passage(NamedTuple):
    """The slice of a record's text that search ranks. Lines count from 1 and include the last."""

    text: str
    first_line: int
    last_line: int
    heading: str = ""
    """Its context: the titles above a section, or the names of a definition and its parents."""


@dataclass(slots=True)
class MemoryTrust:
    """The current trust in a memory. The lists hold the ids of other memories."""

    type: str | None
    importance: float
    confidence: float
    golden: bool
    origin: Origin | None
    contradicts: list[str]
    superseded_by: list[str]
    written_by: str | None = None
    outdated_by: list[str] = field(default_factory=list)
    """Those that contradict it and are newer."""


@dataclass(slots=True)
class Hit:
    """A passage that answers a search, with the fields of its record. A higher `score` is better."""

    id: str
    collection: str
    kind: Kind
    title: str | None
    text: str | None
    score: float
    source: str | None
    lines: tuple[int, int] | None
    tags: list[str]
    metadata: dict[str, Any]
    heading: str
    project: str | None
    updated: datetime
    distance: float | None = None
    """Set by `nearest`, as Chroma defines it: 1 - cosine, squared l2, or 1 - inner product."""
    cosine: float | None = None
    """How close the passage is to the query in meaning, if the search computed that."""
    memory: MemoryTrust | None = None
    reasons: dict[str, float] = field(default_factory=dict)
    """What each rule of a search added to the score. They sum to it."""
    later: str | None = None
    """The id of a later memory or session that may have changed what this one says."""
    private: bool = False
    """Whether it is in the private half of a team's store."""


def make_hit(record: Record, text: str, lines: tuple[int, int] | None = None) -> Hit:
    """Make a hit from a part of a stored record that was found without ranking."""
    assert record.updated
    return Hit(
        id=record.id,
        collection=record.collection,
        kind=record.kind,
        title=record.title,
        text=text,
        score=1.0,
        source=record.source,
        lines=lines,
        tags=record.tags,
        metadata=record.metadata,
        heading="",
        project=record.project,
        updated=record.updated,
        private=record.private,
    )


class Hits(list[Hit]):
    """A list of hits, best first, that also says what the search could not take into account."""

    def __init__(self, hits: Iterable[Hit] = ()) -> None:
        super().__init__(hits)
        self.pending = 0
        """How many passages are not embedded yet, plus the files of the search's paths not read yet."""
        self.notices: list[str] = []


@dataclass(frozen=True, slots=True)
class Collection:
    """A named set of records whose given vectors share a dimension and a distance."""

    name: str
    id: str = ""
    distance: Distance = "cosine"
    dimension: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    embed: bool = False
    """Whether a record that came with a vector is also embedded by the store's model."""
    chroma: bool = False
    """Whether it belongs to Chroma's clients. If so it takes no memories, files or conversations."""
    tenant: str = "default_tenant"
    database: str = "default_database"
    configuration: dict[str, Any] = field(default_factory=dict)


FIRST_LINE = "first_line"
"""In the metadata of a memory that came in a file: the line on which its text starts there."""


def first_line(record: Record) -> int:
    """The number that the first line of the record's text has."""
    line = record.metadata.get(FIRST_LINE) if record.kind == "memory" and record.source else 1
    return line if type(line) is int and 0 < line < 2**30 else 1
