"""The results of the store's longer operations. They are not tuples, so that a release can add fields."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

Progress = Callable[[str, int, int], None]
"""Called with the name of the stage, the amount that is done, and the total."""


class SkippedFile(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True)
class IndexReport:
    """The counts are of files, but `pending` is of passages that are not embedded yet."""

    added: int
    updated: int
    removed: int
    unchanged: int
    skipped: list[SkippedFile]
    warnings: list[str]
    pending: int

    def __str__(self) -> str:
        return (
            f"Files: {self.added:,} added, {self.updated:,} updated, {self.removed:,} removed, "
            f"{self.unchanged:,} unchanged, {len(self.skipped):,} skipped."
        )


@dataclass(frozen=True)
class Root:
    """A folder or file that `index` keeps up to date."""

    path: str
    collection: str
    files: int
    available: bool


class RejectedLine(NamedTuple):
    line: int
    reason: str


@dataclass(frozen=True)
class ImportReport:
    imported: int
    unchanged: int
    rejected: list[RejectedLine]
    warnings: list[str]
    pending: int
    forgotten: int = 0
    """How many records were skipped because they were forgotten or purged in this store."""


class Conflict(NamedTuple):
    collection: str
    id: str
    reason: str


@dataclass(frozen=True)
class MigrationReport:
    destination: str
    records: int
    """How many records the destination now shares with the source, whether copied or already there."""
    copied: int
    vectors: int
    """How many of those copied have a given vector."""
    withheld: dict[str, int]
    """How many conversations, mails, events and people went to the private half, as they are not shared."""
    conflicts: list[Conflict]
    """The records that differ in the destination, which keeps its own."""
    warnings: list[str]
    pending: int


@dataclass(frozen=True)
class CheckReport:
    ok: bool
    problems: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class RepairReport:
    ok: bool
    problems: list[str]
    """What was not recovered, or is still wrong."""
    records: int
    pending: int
    found: list[str]
    steps: list[str]


@dataclass(frozen=True)
class BackupReport:
    path: str
    records: int
    private_path: str | None = None
    """For a team's store, the snapshot of this machine's private half."""
    private_records: int = 0


@dataclass(frozen=True)
class RestoreReport:
    path: str
    records: int
    replaced: str | None
    """The folder with the store's previous contents. It can be restored too."""


@dataclass(frozen=True)
class PurgeReport:
    forgotten: int
    remaining: list[str]
    """The copies that may still hold the records, since they could not be cleaned or are not the store's."""


@dataclass(frozen=True)
class Status:
    store: str
    machine: str | None
    """This machine's name in a team's store."""
    withheld: list[str]
    """Which of conversations, mail, events and people this machine does not share with its team."""
    records: int
    private_records: int
    """How many of them are in the private half of a team's store."""
    pending: int
    kinds: dict[str, int]
    collections: dict[str, int]
    model: str
    bytes: int
    wal_bytes: int
    journal_bytes: int
    index_bytes: int
    backup_bytes: int
    quarantine_bytes: int
    last_checkpoint: datetime | None
    last_snapshot: datetime | None
    second_copy: str | None
    problems: list[str]
    """The store's current problems, each with the way to fix it."""
    suggestions: list[str]
    """Settings that would suit this store better."""


@dataclass(frozen=True, kw_only=True)
class RescuedCollection:
    name: str
    found: int
    """How many records that were not deleted left any trace: those rescued and those lost."""
    records: int
    vectors: int
    added: int
    """The records that this run wrote. The others were there already."""
    lost: int
    incomplete: int
    """The rescued records that lack their text or some metadata."""
    lost_vectors: int
    skipped: int
    """The rows skipped on purpose: those that their tool had deleted, and its internal rows."""


@dataclass(frozen=True, kw_only=True)
class RescueReport:
    format: str
    records: int
    vectors: int
    collections: list[RescuedCollection]
    problems: list[str]
    """The damage that was found, followed by what was lost because of it."""
    lost: bool
    """Whether anything may be missing."""
    warnings: list[str]
    pending: int = 0
