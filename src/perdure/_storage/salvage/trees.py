"""Reads the rows of a damaged database: those reachable from its b-trees, and those on orphaned pages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from perdure._storage.salvage.pages import BadCell, Page, Pages, Value, parse_page
from perdure._storage.salvage.schema import SCHEMA_TABLE, Tree, describe

Row = dict[str, Any]
_Record = tuple[int, list[Value]]


class Gap(NamedTuple):
    """The rowids from `first` to `last`, among which rows may have been lost."""

    first: int
    last: int


_EVERYTHING = Gap(-(2**63), 2**63 - 1)


@dataclass
class _TreePages:
    """One tree's pages with their rowid ranges, the missing ranges, and the orphaned pages that fit."""

    pages: list[tuple[int, Gap]] = field(default_factory=list)
    holes: list[Gap] = field(default_factory=list)
    orphans: list[tuple[int, Gap]] = field(default_factory=list)


class Salvage:
    """A damaged SQLite file, with the WAL or rollback journal beside it. Deleted rows never come back.

    Open it on a copy, or when this process has no connection to it: closing a file drops SQLite's locks.

    - `known`: CREATE statements, one each, for the tables and indexes whose definitions the file has lost.
    - `page_size`, `reserved`: computed from the file unless given.
    - `accept(page)`: whether a page of the main file is valid. A log's pages have checksums of their own.
    - `fits(name, row)`: whether a orphaned row may be that table's or index's, where columns cannot tell.
    """

    def __init__(
        self,
        path: Path,
        *,
        known: Iterable[str] = (),
        page_size: int | None = None,
        reserved: int | None = None,
        accept: Callable[[bytes], bool] | None = None,
        fits: Callable[[str, Row], bool] = lambda name, row: True,
    ) -> None:
        self._pages = Pages(path, page_size, reserved, accept)
        self._fits = fits
        self._used: set[int] = set()
        self._gaps: dict[str, list[Gap]] = {}
        self._reach = {SCHEMA_TABLE.name: self._walk(SCHEMA_TABLE, 1)}
        self._assign_orphans([SCHEMA_TABLE])
        catalogue = list(self._rows(SCHEMA_TABLE, orphans=True))
        roots = {row["name"]: row["rootpage"] for row in catalogue}
        self.statements: dict[str, str] = {row["name"]: row["sql"] for row in catalogue if row["sql"]}
        """The file's own CREATE statements, by name."""
        self.trees = describe([*self.statements.values(), *(known if self._gaps[SCHEMA_TABLE.name] else ())])
        """The tables and indexes that `rows` can read, by name."""
        for tree in self.trees.values():
            self._reach[tree.name] = self._walk(tree, roots.get(tree.name, 0))
        self.certain = self._assign_orphans(self.trees.values())
        """False if part of the free list is lost too, so that a orphaned page may be one of deleted rows."""
        self.behind = self._pages.behind
        """Whether part of the WAL is lost, so that a row may be as it was before its last change."""
        self.wal_is_damaged = self._pages.wal_is_damaged
        self.problems = self._pages.problems
        """What is wrong with the file as a whole. `gaps` says what is missing from each table."""
        if self._gaps[SCHEMA_TABLE.name] and self._pages.numbers:
            self.problems.append("The database's list of tables is damaged.")

    def rows(self, name: str, *, doubtful: bool = False) -> Iterator[Row]:
        """Each surviving row of a table or entry of an index, by column name and with its `rowid`.

        Unless the file is `certain`, orphaned pages are left out. `doubtful` takes them all the same, for a
        caller who can tell a deleted row or an old version by other means.
        """
        return self._rows(self.trees[name], orphans=self.certain or doubtful)

    def gaps(self, name: str) -> list[Gap]:
        """Where the last `rows(name)` may have missed rows; empty if it was whole. An index has no ranges."""
        if name not in self._gaps:
            for _ in self.rows(name):
                pass
        return self._gaps[name]

    def close(self) -> None:
        self._pages.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _page(self, number: int) -> Page | None:
        return parse_page(self._pages.get(number), number, self._pages.usable)

    def _walk(self, tree: Tree, root: int) -> _TreePages:
        reach = _TreePages()
        stack = [(root, _EVERYTHING)]
        while stack:
            number, span = stack.pop()
            page = None if number in self._used else self._page(number)
            if page is None or page.has_rowids != tree.has_rowids or not self._is_plausible(page, tree, span):
                reach.holes.append(span)
                continue
            self._used.add(number)
            if page.leaf or not page.has_rowids:
                reach.pages.append((number, span))
            if not page.leaf:
                stack += reversed(_children(page, span))
        return reach

    def _is_plausible(self, page: Page, tree: Tree, span: Gap) -> bool:
        """Whether this page plausibly belongs to the tree."""
        if page.has_rowids and not page.leaf:
            return True
        return not page.pointers or any(self._record(page, at, tree, span) for at in page.pointers)

    def _assign_orphans(self, trees: Iterable[Tree]) -> bool:
        """Assign each page that is neither reachable nor free to the only broken tree that it fits."""
        broken = [tree for tree in trees if self._reach[tree.name].holes]
        if not broken:
            return True
        free, certain = self._pages.free(self._used)
        holes = {tree.name: _merge_gaps(self._reach[tree.name].holes) for tree in broken}
        for number in self._pages.numbers:
            page = None if number in self._used or number in free else self._page(number)
            if page is None or (page.has_rowids and not page.leaf):
                continue
            owners = defaultdict(list)
            for tree in broken:
                if tree.has_rowids == page.has_rowids and (
                    claim := self._claim(page, tree, holes[tree.name])
                ):
                    owners[claim[0]].append((tree, claim[1]))
            if owners and len(best := owners[min(owners)]) == 1:
                self._reach[best[0][0].name].orphans.append((number, best[0][1]))
                self._used.add(number)
        return certain

    def _claim(self, page: Page, tree: Tree, holes: list[Gap]) -> tuple[int, Gap] | None:
        """How many of the tree's columns the page's rows lack, and their rowids; None if they do not fit."""
        records = []
        for at in page.pointers:
            if record := self._record(page, at, None, _EVERYTHING):
                if not tree.holds(record[1], strictly=True) or not self._fits(tree.name, tree.row(*record)):
                    return None
                records.append(record)
        if not records:
            return None
        span = Gap(records[0][0], records[-1][0]) if tree.has_rowids else _EVERYTHING
        if not any(hole.first <= span.first <= span.last <= hole.last for hole in holes):
            return None
        return len(tree.columns) - max(len(values) for _, values in records), span

    def _record(self, page: Page, at: int, tree: Tree | None, span: Gap) -> _Record | None:
        try:
            cell = page.cell(at)
            values = page.record(cell, self._pages.get, self._pages.encoding)
        except BadCell:
            return None
        fits = span.first <= cell.rowid <= span.last and (tree is None or tree.holds(values, strictly=False))
        return (cell.rowid, values) if fits else None

    def _rows(self, tree: Tree, *, orphans: bool) -> Iterator[Row]:
        reach = self._reach[tree.name]
        found = reach.orphans if orphans else []
        gaps = list(reach.holes)
        pages = reach.pages + found
        if tree.has_rowids:
            found = _drop_overlapping(found)
            gaps = _subtract_spans(_merge_gaps(gaps), [span for _, span in found])
            pages = sorted(reach.pages + found, key=lambda page: page[1])
        for number, span in pages:
            for record in self._read_valid_records(number, tree, span, gaps):
                yield tree.row(*record)
        self._gaps[tree.name] = _merge_gaps(gaps)

    def _read_valid_records(self, number: int, tree: Tree, span: Gap, gaps: list[Gap]) -> Iterator[_Record]:
        page = self._page(number)
        records = {at: self._record(page, at, tree, span) for at in page.pointers} if page else {}
        first, missed = span.first, page is None or len(records) < len(page.pointers)
        # Damage at the start of one cell may also have hit the end of the cell before it.
        places = sorted(at for at in records if at < self._pages.usable)
        suspects = {at for at, after in pairwise(places) if not records[after]}
        for at, record in records.items():
            if record is None or record[0] < first or (at in suspects and not self._pages.checked):
                missed = True
                continue
            if missed:
                gaps.append(Gap(first, record[0] - 1) if tree.has_rowids else span)
            first, missed = record[0] + 1 if tree.has_rowids else first, False
            yield record
        if missed:
            gaps.append(Gap(first, span.last))


def _children(page: Page, span: Gap) -> list[tuple[int, Gap]]:
    """An inner page's children and the rowids under each. A child that cannot be read is page 0."""
    children, first = [], span.first
    for at in page.pointers:
        try:
            cell = page.cell(at)
        except BadCell:
            cell = None
        if cell and not page.has_rowids:
            children.append((cell.child, span))
        elif cell and cell.child and first <= cell.rowid <= span.last:
            children.append((cell.child, Gap(first, cell.rowid)))
            first = cell.rowid + 1
        else:
            # The keys are unreliable from here on, so the remaining children must be found as orphans.
            return [*children[:-1], (0, Gap(children[-1][1].first if children else first, span.last))]
    return [*children, (page.last_child, Gap(first, span.last))]


def _merge_gaps(gaps: list[Gap]) -> list[Gap]:
    merged: list[Gap] = []
    for gap in sorted(gap for gap in gaps if gap.first <= gap.last):
        if merged and gap.first <= merged[-1].last + 1:
            gap = Gap(merged[-1].first, max(gap.last, merged.pop().last))
        merged.append(gap)
    return merged


def _drop_overlapping(orphans: list[tuple[int, Gap]]) -> list[tuple[int, Gap]]:
    """The pages whose rowid ranges do not overlap. If two overlap, either may be an old copy."""
    orphans = sorted(orphans, key=lambda orphan: orphan[1])
    apart, reached = [], _EVERYTHING.first - 1
    for place, (number, span) in enumerate(orphans):
        if span.first > reached and all(
            span.last < later.first for _, later in orphans[place + 1 : place + 2]
        ):
            apart.append((number, span))
        reached = max(reached, span.last)
    return apart


def _subtract_spans(holes: list[Gap], spans: list[Gap]) -> list[Gap]:
    """What is left of the holes. Both lists are in order, and each span lies within one hole."""
    left, waiting = [], spans[::-1]
    for first, last in holes:
        while waiting and waiting[-1].last <= last:
            span = waiting.pop()
            left.append(Gap(first, span.first - 1))
            first = span.last + 1
        left.append(Gap(first, last))
    return left
