"""What the store's longer operations return."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is."""


class SkippedFile(NamedTuple):
    path: str
    reason: str


class IndexReport(NamedTuple):
    """The counts are of files, but `pending` is of passages that are not embedded yet."""

    added: int
    updated: int
    removed: int
    unchanged: int
    skipped: list[SkippedFile]
    warnings: list[str]
    pending: int


class RejectedLine(NamedTuple):
    line: int
    reason: str


class ImportReport(NamedTuple):
    imported: int
    unchanged: int
    rejected: list[RejectedLine]
    warnings: list[str]
    pending: int


class CheckReport(NamedTuple):
    ok: bool
    problems: list[str]
    warnings: list[str]


class RepairReport(NamedTuple):
    ok: bool
    problems: list[str]
    """What did not come back, or is still wrong."""
    records: int
    pending: int
    found: list[str]
    steps: list[str]


class RestoreReport(NamedTuple):
    path: str
    records: int
    replaced: str | None
    """The folder that holds what the store was before. It can be restored in turn."""


class PurgeReport(NamedTuple):
    forgotten: int
    remaining: list[str]
    """The copies that may still hold the records, since they could not be cleaned or are not the store's."""


class Status(NamedTuple):
    store: str
    records: int
    pending: int
    kinds: dict[str, int]
    collections: dict[str, int]
    model: str
    bytes: int
    wal_bytes: int
    journal_bytes: int
    backup_bytes: int
    quarantine_bytes: int
    last_checkpoint: datetime | None
    last_snapshot: datetime | None
    second_copy: str | None
    problems: list[str]
    """What keeps the store from doing all that it should, each with its remedy."""
