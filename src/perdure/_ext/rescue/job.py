"""What a rescue was asked to do, and what it has met so far."""

from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from perdure._base.records import Collection, Record
from perdure._base.validation import abbreviate

Items = Generator[Collection | Record, None, None]
"""What every reader yields: each collection, ahead of its records."""


class Source(NamedTuple):
    """A collection where it came from."""

    name: str
    key: str
    """The same in every run: a digest of its id if it has one, else of its file's path and its name."""


@dataclass
class Job:
    scratch: Path
    plain: bool = False
    """Keep Chroma's collections as they are, even those of a tool that is known."""
    unverified: bool = False
    """Also take what survives but may have been deleted, replaced or mixed up."""
    thorough: bool = False
    """Also look for damage in the parts that hold no data of their own."""

    source: Path = Path()
    """The original of the copy that is being read."""
    formats: list[str] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    """The tools whose Chroma collections were met, also when those were kept as they are."""
    expected: int = 0
    """How many records the readers have seen coming."""
    warnings: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    """What is broken in the source, whether or not it cost anything."""
    lost_records: Counter[str] = field(default_factory=Counter)
    lost_vectors: Counter[str] = field(default_factory=Counter)
    incomplete: Counter[str] = field(default_factory=Counter)
    """Records that came back without their text or some metadata."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Rows that are left out on purpose: deleted ones and bookkeeping."""
    read_paths: set[Path] = field(default_factory=set)
    """The files and Chroma folders of the source that a reader has read."""
    _left_out: list[str] = field(default_factory=list)
    _losses: dict[str, tuple[int, object]] = field(default_factory=dict)

    def lose(self, what: str, example: object = None, count: int = 0) -> None:
        """Note a loss. Those with one description are counted together, and an example counts as one."""
        count = count or int(example is not None)
        before, first = self._losses.get(what, (0, example))
        self._losses[what] = before + count, first

    def leave_out(self, sentence: str) -> None:
        """Note a sound part of the source that is not imported. It is a loss, but no sign of damage."""
        self._left_out.append(sentence)

    def lose_record(self, collection: str, why: str, example: object = None, count: int = 1) -> None:
        self.lost_records[collection] += count
        self.lose(f"{collection}: records lost because {why}", example, count)

    def lose_vector(self, collection: str, why: str, example: object) -> None:
        self.lost_vectors[collection] += 1
        self.lose(f"{collection}: vectors lost because {why}", example)

    @property
    def is_damaged(self) -> bool:
        return bool(self.damage or self._losses)

    @property
    def losses(self) -> list[str]:
        lost = [
            what + (f": {count:,}" if count else "") + (f" (such as {abbreviate(first)})." if first else ".")
            for what, (count, first) in self._losses.items()
        ]
        return [*lost, *dict.fromkeys(self._left_out)]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
