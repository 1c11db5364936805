"""Another program's SQLite file. Sound tables are read by SQLite; the others are rebuilt from their pages."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import apsw

from perdure._base.errors import StorageFailed
from perdure._ext.rescue.job import Job, matches
from perdure._storage.salvage import Gap, Row, Salvage, Tree, file_problems
from perdure._storage.salvage.schema import CATALOGUE

_UNREADABLE = (apsw.Error, UnicodeDecodeError)
# A virtual table keeps its rows in ordinary tables, so it has none of its own.
_HAS_NO_ROWS = re.compile(r"\s*CREATE\s+(UNIQUE|INDEX|TRIGGER|VIEW|VIRTUAL)\b", re.I)


class Database:
    """A copy of the file. A table must be `load`ed before a query names it; `rows` does so itself."""

    def __init__(
        self,
        path: Path,
        job: Job,
        known: Sequence[str] = (),
        fits: Callable[[str, Row], bool] = lambda name, row: True,
    ) -> None:
        self.path = path
        self.gaps: dict[str, list[Gap]] = {}
        """For each table that had to be rebuilt, the rowids among which rows are lost or partly lost."""
        self.unaccounted: dict[str, list[Gap]] = {}
        """The same, for the tables that have no whole index to say which rows those were."""
        self.zeroed: dict[str, dict[tuple[int, str], Any]] = {}
        """By table, rowid and column, the texts that were partly zeros. They read as NULL."""
        self._job, self._known, self._fits = job, known, fits
        self._loaded: set[str] = set()
        self._dropped: dict[str, set[tuple[int, str]]] = {}
        """By table, the rowid and column of each value that was zeroed or that an index contradicts."""
        self._partial: Counter[str] = Counter()
        """By table, how many rows have only the values that an index held."""
        # A table that is rebuilt here hides the one of the same name in the attached file.
        self._db = apsw.Connection(f"{path}-rebuilt")
        self._db.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA trusted_schema = OFF")
        self._db.pragma("cell_size_check", True)
        self._attached = False
        self.statements: dict[str, str] = {}
        # SQLite would drop all that follows a bad frame of the log without a word.
        if not file_problems(path):
            with suppress(*_UNREADABLE):
                self._db.execute("ATTACH ? AS source; PRAGMA source.cache_size = -65536", (str(path),))
                self.statements = dict(
                    self.query("SELECT name, sql FROM source.sqlite_schema WHERE sql > ''")
                )
                self._attached = True
        if not self._attached:
            self.statements = self._salvage.statements

    def has_column(self, table: str, column: str) -> bool:
        return bool(re.search(rf"\b{column}\b", self.statements.get(table, "")))

    def load(self, table: str) -> bool:
        """Make the table safe to query, if there is one."""
        if table not in self._loaded:
            if self._attached and table not in self.statements:
                return False
            if not (self._attached and self._is_sound(table)):
                if table not in self._salvage.trees:
                    return False
                try:
                    self._rebuild(self._salvage.trees[table])
                except (apsw.FullError, apsw.IOError) as error:
                    raise StorageFailed(
                        f"Cannot write in {self._job.scratch}: {error}. Set TMPDIR to a folder with room."
                    ) from error
            self._loaded.add(table)
        return True

    def query(self, sql: str, *values: Any) -> Iterator[Any]:
        return self._db.execute(sql, values)

    def rows(self, table: str, where: str = "", *values: Any) -> Iterator[Row]:
        """A table's rows by column name, so that a reader can allow for columns that came and went."""
        if self.load(table):
            cursor = self._db.execute(f"SELECT rowid AS rowid, * FROM {_quoted(table)} {where}", values)
            names = None
            for row in cursor:
                names = names or [name for name, _ in cursor.get_description()]
                yield dict(zip(names, row, strict=True))

    def count(self, table: str) -> int:
        return next(self.query(f"SELECT count(*) FROM {_quoted(table)}"))[0] if self.load(table) else 0

    def account(self, ignored: Iterable[str] = (), repaired: Mapping[str, str] | None = None) -> None:
        """Report the tables that the reader left out, and the rows and values that the others have lost.

        `ignored` has patterns for the tables that hold no records: indexes, logs and settings. `repaired` has
        the tables whose rows the reader restores from other copies, or else reports itself, each with the
        names of the columns for which it cannot do that.
        """
        ignored, repaired = ("sqlite_*", *ignored), repaired or {}
        if "_salvage" in vars(self) and self._salvage.gaps(CATALOGUE.name):
            self._job.lose(f"Whole tables may be gone from {self._name}, since its list of tables is damaged")
        tables = {name for name, sql in self.statements.items() if not _HAS_NO_ROWS.match(str(sql))}
        for table in sorted(map(str, tables | self._loaded)):
            if matches(table, ignored):
                continue
            if table in self._loaded:
                self._report_damage(table, repaired.get(table))
            else:
                self._report_unread(table)

    def report_unaccounted(self, *tables: str) -> None:
        for table in sorted(self.unaccounted.keys() & tables):
            self._job.lose(f"An unknown number of rows may be gone from {table} in {self._name}")

    @property
    def _name(self) -> str:
        return self.path.name if self._job.source.is_dir() else self._job.source.name

    def _report_damage(self, table: str, only_columns: str | None) -> None:
        if only_columns is None:
            self.report_unaccounted(table)
            if count := self._partial[table]:
                self._job.lose(f"Rows of {table} in {self._name} that lost values", count=count)
        for rowid, column in sorted(self._dropped.get(table, ())):
            if only_columns is None or column in only_columns.split():
                what = f"Damaged values of {table}.{column} in {self._name} that were dropped"
                self._job.lose(what, f"row {rowid}")

    def _report_unread(self, table: str) -> None:
        if not self.load(table) or self.gaps.get(table):
            size = "it is damaged"
        elif count := self.count(table):
            size = "1 row" if count == 1 else f"{count:,} rows"
        else:
            return
        self._job.leave_out(
            f"The table {table} in {self._name} was not imported ({size}): perdure has no reader for it."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job.thorough and self._attached and not self.gaps:
            with suppress(apsw.SQLError):  # A virtual table whose extension is not here.
                if complaint := self._complaint("1"):
                    self._job.damage.append(f"SQLite finds damage in {self.path.name}: {complaint}.")
        self._db.close()
        if "_salvage" in vars(self):
            self._salvage.close()

    @cached_property
    def _salvage(self) -> Salvage:
        salvage = Salvage(self.path, known=self._known, fits=self._fits)
        self._job.damage += [f"{self.path.name}: {problem}" for problem in salvage.problems]
        if not salvage.certain and not self._job.unverified:
            self._job.warnings.append(
                f"{self.path.name} has lost part of its list of free pages, so the pages cut off from their "
                "tables may hold deleted rows and are left out. --unverified takes them."
            )
        if salvage.behind:
            self._job.lose(f"The newest changes to {self.path.name} may be gone with part of its log")
        return salvage

    def _complaint(self, scope: str) -> str | None:
        try:
            verdict = next(self.query(f"PRAGMA source.integrity_check({scope})"))[0]
        except (apsw.CorruptError, UnicodeDecodeError) as error:
            verdict = str(error)
        return None if verdict == "ok" else str(verdict.splitlines()[-1][:200])

    def _is_sound(self, table: str) -> bool:
        """SQLite checks the tree and its indexes. Reading it shows noise or zeros in the middle of a text."""
        try:
            return self._complaint(_quoted(table)) is None and not any(
                "\0" in value and _is_zeroed(value)
                for row in self.query(f"SELECT * FROM source.{_quoted(table)}")
                for value in row
                if value.__class__ is str
            )
        except _UNREADABLE:
            return False

    def _rebuild(self, tree: Tree) -> None:
        """Copy the surviving rows, then set each index's copy of a value beside the table's."""
        salvage, table = self._salvage, _quoted(tree.name)
        columns = [_quoted(column.name) for column in tree.columns]
        zeroed = self.zeroed[tree.name] = {}
        insert = f"INSERT INTO main.{table}(rowid, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
        with self._db:
            self.query(f"CREATE TABLE main.{table}({', '.join(columns)})")
            for row in salvage.rows(tree.name, doubtful=self._job.unverified):
                for name in [name for name, value in row.items() if _is_zeroed(value)]:
                    zeroed[row.get("rowid", 0), name] = row.pop(name)
                self.query(insert, row.get("rowid"), *(row.get(column.name) for column in tree.columns))
            gaps = self.gaps[tree.name] = salvage.gaps(tree.name)
            accounted = not gaps
            self._dropped[tree.name] = set(zeroed)
            for index in salvage.trees.values():
                if index.table == tree.name != index.name and tree.has_rowids:
                    self._merge(tree, index, zeroed)
                    is_partial = "WHERE" in salvage.statements.get(index.name, "").upper()
                    accounted |= not is_partial and not salvage.gaps(index.name)
            # A name for the rowid is not stored in any index. Rows are looked up by it, or by `id`.
            for column in tree.columns:
                name = _quoted(column.name)
                if column.is_rowid:
                    self.query(f"UPDATE main.{table} SET {name} = rowid WHERE {name} IS NULL")
                if column.is_rowid or column.name == "id":
                    self.query(f"CREATE INDEX main.{_quoted(f'{tree.name} {name}')} ON {table}({name})")
        if not accounted:
            self.unaccounted[tree.name] = gaps
        if tree.name in self.statements and (gaps or self._attached):
            self._job.damage.append(f"{self.path.name}: The table {tree.name} or an index on it is damaged.")

    def _merge(self, tree: Tree, index: Tree, zeroed: dict[tuple[int, str], Any]) -> None:
        """Fill in what the table lost. Where the two disagree, neither is believed."""
        table = _quoted(tree.name)
        stored = {column.name for column in tree.columns if not column.is_rowid}
        names = [column.name for column in index.columns if column.name in stored]
        select = f"SELECT {', '.join(['rowid', *map(_quoted, names)])} FROM main.{table} WHERE rowid = ?"
        for entry in self._salvage.rows(index.name, doubtful=self._job.unverified):
            rowid = entry["rowid"]
            row = next(self.query(select, rowid), None)
            if row is None:
                if not isinstance(rowid, int) or not within(self.gaps[tree.name], rowid):
                    continue
                self.query(f"INSERT INTO main.{table}(rowid) VALUES (?)", rowid)
                self._partial[tree.name] += len(names) < len(stored)
            for name, ours in zip(names, row[1:] if row else [None] * len(names), strict=True):
                theirs = entry[name]
                if ours != theirs and (not _is_zeroed(theirs) or theirs == zeroed.get((rowid, name))):
                    value = theirs if ours is None else None
                    self.query(f"UPDATE main.{table} SET {_quoted(name)} = ? WHERE rowid = ?", value, rowid)
                    if value is None:
                        self._dropped[tree.name].add((rowid, name))
                    else:
                        self._dropped[tree.name].discard((rowid, name))


def within(gaps: list[Gap], rowid: int) -> bool:
    place = bisect_right(gaps, rowid, key=lambda gap: gap.first)
    return place > 0 and rowid <= gaps[place - 1].last


def _is_zeroed(value: object) -> bool:
    return isinstance(value, str) and "\0" * 8 in value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
