"""A code record's outline: what it defines, imports and uses. It is derived, as passages are."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perdure._base.records import Passage, Record

UNKNOWN_QUALIFIER = "?"
"""Stands for an expression in front of a member, as in `load().save`."""


class Tag(NamedTuple):
    """A definition. Lines count from 1 and include the last."""

    name: str
    kind: str
    owner: str
    """The dotted names of the definitions around it, or the type that a method is declared for."""
    first_line: int
    last_line: int
    name_line: int

    @property
    def full_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


class Outline(NamedTuple):
    language: str
    """Empty if the text was not parsed."""
    definitions: list[Tag]
    """Each comes before those inside it."""
    imports: list[tuple[int, str]]
    """The first line and the text of each import statement."""
    uses: dict[str, dict[str, list[int]]]
    """Lines by name and qualifier. The qualifier of `os.path.join` is `path`, and a bare name has ""."""


class CodePassages(list[Passage]):
    """The passages of a code record, with the row of `symbols` that the same parse gave."""

    def __init__(self, passages: Iterable[Passage], outline: Outline) -> None:
        super().__init__(passages)
        names = dict.fromkeys([*(tag.name for tag in outline.definitions), *outline.uses])
        self.row = (
            encode_name(" ".join(names)),
            json.dumps(outline, ensure_ascii=False, separators=(",", ":")),
        )


def encode_name(name: str) -> str:
    """What the column `names` holds if the record defines or uses the name."""
    return f" {name} "


def decode(stored: str) -> Outline:
    language, definitions, imports, uses = json.loads(stored)
    return Outline(language, [Tag(*one) for one in definitions], imports, uses)


def list_rows(
    keyed: Iterable[tuple[int, tuple[Record, Sequence[Passage] | None]]],
) -> list[tuple[int, str, str]]:
    return [(key, *split.row) for key, (_, split) in keyed if isinstance(split, CodePassages)]


def is_incomplete(record: Record, split: Sequence[Passage] | None) -> bool:
    """Whether the record must be split again. Code that is replayed or appended comes without an outline."""
    return split is None or (record.kind == "code" and bool(split) and not isinstance(split, CodePassages))
