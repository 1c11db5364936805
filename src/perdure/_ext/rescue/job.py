"""The options of a rescue, and the damage and losses that it has found."""

from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from perdure._base.records import Collection, Record
from perdure._base.validation import abbreviate

Items = Generator[Collection | Record, None, None]
"""What every reader yields: each collection, followed by its records."""


class Source(NamedTuple):
    """Identifies a collection in the source."""

    name: str
    key: str
    """The same in every run: a digest of its id if it has one, else of its file's path and its name."""


@dataclass
class Job:
    scratch: Path
    plain: bool = False
    """Import Chroma collections unchanged, even those of a known tool."""
    unverified: bool = False
    """Also import data that may have been deleted, replaced or mixed up."""
    thorough: bool = False
    """Also look for damage in the parts that hold no data of their own."""

    source: Path = Path()
    """The original of the copy that is being read."""
    formats: list[str] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    """The tools whose Chroma collections were found, even with `plain`."""
    expected: int = 0
    """The number of records that the readers expect so far, for progress reports."""
    warnings: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    """What is broken in the source, even if no data was lost."""
    lost_records: Counter[str] = field(default_factory=Counter)
    lost_vectors: Counter[str] = field(default_factory=Counter)
    incomplete: Counter[str] = field(default_factory=Counter)
    """Records that were recovered without their text or some metadata."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Rows that are left out on purpose: deleted ones and bookkeeping."""
    read_paths: set[Path] = field(default_factory=set)
    """The files and Chroma folders of the source that a reader has read."""
    _omissions: list[str] = field(default_factory=list)
    _losses: dict[str, tuple[int, object]] = field(default_factory=dict)

    def add_loss(self, what: str, example: object = None, count: int = 0) -> None:
        """Record a loss. Losses with the same description are added up; an example counts as one."""
        count = count or int(example is not None)
        before, first = self._losses.get(what, (0, example))
        self._losses[what] = before + count, first

    def add_omission(self, sentence: str) -> None:
        """Record a valid part of the source that is not imported. It counts as a loss, but not as damage."""
        self._omissions.append(sentence)

    def add_lost_record(self, collection: str, why: str, example: object = None, count: int = 1) -> None:
        self.lost_records[collection] += count
        self.add_loss(f"{collection}: records lost because {why}", example, count)

    def add_lost_vector(self, collection: str, why: str, example: object) -> None:
        self.lost_vectors[collection] += 1
        self.add_loss(f"{collection}: vectors lost because {why}", example)

    @property
    def is_damaged(self) -> bool:
        return bool(self.damage or self._losses)

    @property
    def losses(self) -> list[str]:
        lost = [
            what + (f": {count:,}" if count else "") + (f" (such as {abbreviate(first)})." if first else ".")
            for what, (count, first) in self._losses.items()
        ]
        return [*lost, *dict.fromkeys(self._omissions)]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
