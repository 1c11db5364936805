"""What the store's longer operations return."""

from collections.abc import Callable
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


class Status(NamedTuple):
    store: str
    records: int
    pending: int
    kinds: dict[str, int]
    collections: dict[str, int]
    model: str
    bytes: int
    problems: list[str]
    """What keeps the store from doing all that it should, each with its remedy."""
