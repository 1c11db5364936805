"""Read another program's SQLite file. SQLite reads valid tables; damaged ones are rebuilt from raw pages."""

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
from perdure._storage.salvage.schema import SCHEMA_TABLE

_UNREADABLE = (apsw.Error, UnicodeDecodeError)
# A virtual table keeps its rows in ordinary tables, so it has none of its own.
_HAS_NO_ROWS = re.compile(r"\s*CREATE\s+(UNIQUE|INDEX|TRIGGER|VIEW|VIRTUAL)\b", re.I)


class Database:
    """An open copy of the file. Call `load` before a query uses a table; `rows` does that itself."""

    def __init__(
        self,
        path: Path,
        job: Job,
        known: Sequence[str] = (),
        accepts_row: Callable[[str, Row], bool] = lambda name, row: True,
    ) -> None:
        self.path = path
        self.gaps: dict[str, list[Gap]] = {}
        """For each rebuilt table, the rowid ranges in which rows are lost or partly lost."""
        self.unaccounted: dict[str, list[Gap]] = {}
        """The same, only for tables without an intact index that identifies the lost rows."""
        self.zeroed: dict[str, dict[tuple[int, str], Any]] = {}
        """By table, rowid and column, texts that were partly overwritten with zeros. They read as NULL."""
        self._job, self._known, self._accepts_row = job, known, accepts_row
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
        # SQLite would silently ignore everything after a bad WAL frame.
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
        """Make the table safe to query. Return False if it does not exist."""
        if table not in self._loaded:
            if self._attached and table not in self.statements:
                return False
            if not (self._attached and self._is_valid(table)):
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
        """Yield rows as dicts, because a tool's columns differ between its versions."""
        if self.load(table):
            cursor = self._db.execute(f"SELECT rowid AS rowid, * FROM {_quote(table)} {where}", values)
            names = None
            for row in cursor:
                names = names or [name for name, _ in cursor.get_description()]
                yield dict(zip(names, row, strict=True))

    def count(self, table: str) -> int:
        return next(self.query(f"SELECT count(*) FROM {_quote(table)}"))[0] if self.load(table) else 0

    def account(self, ignored: Iterable[str] = (), repaired: Mapping[str, str] | None = None) -> None:
        """Report the tables that the reader left out, and the rows and values that the others have lost.

        `ignored` has patterns for tables without records: indexes, logs and settings. `repaired` lists the
        tables whose losses the reader repairs or reports itself. Its values name the columns that are still
        reported here.
        """
        ignored, repaired = ("sqlite_*", *ignored), repaired or {}
        if "_salvage" in vars(self) and self._salvage.gaps(SCHEMA_TABLE.name):
            self._job.add_loss(f"Tables may be missing from {self._name}, because its schema is damaged")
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
            self._job.add_loss(f"An unknown number of rows may be missing from {table} in {self._name}")

    @property
    def _name(self) -> str:
        return self.path.name if self._job.source.is_dir() else self._job.source.name

    def _report_damage(self, table: str, only_columns: str | None) -> None:
        if only_columns is None:
            self.report_unaccounted(table)
            if count := self._partial[table]:
                self._job.add_loss(f"Rows of {table} in {self._name} that lost values", count=count)
        for rowid, column in sorted(self._dropped.get(table, ())):
            if only_columns is None or column in only_columns.split():
                what = f"Damaged values of {table}.{column} in {self._name} that were dropped"
                self._job.add_loss(what, f"row {rowid}")

    def _report_unread(self, table: str) -> None:
        if not self.load(table) or self.gaps.get(table):
            size = "it is damaged"
        elif count := self.count(table):
            size = "1 row" if count == 1 else f"{count:,} rows"
        else:
            return
        self._job.add_omission(
            f"The table {table} in {self._name} was not imported ({size}): perdure has no reader for it."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job.thorough and self._attached and not self.gaps:
            with suppress(apsw.SQLError):  # A virtual table whose extension is not here.
                if problem := self._check_integrity("1"):
                    self._job.damage.append(f"SQLite finds damage in {self.path.name}: {problem}.")
        self._db.close()
        if "_salvage" in vars(self):
            self._salvage.close()

    @cached_property
    def _salvage(self) -> Salvage:
        salvage = Salvage(self.path, known=self._known, fits=self._accepts_row)
        self._job.damage += [f"{self.path.name}: {problem}" for problem in salvage.problems]
        if not salvage.certain and not self._job.unverified:
            self._job.warnings.append(
                f"The freelist of {self.path.name} is damaged. Pages that belong to no table may hold "
                "deleted rows, so they were skipped. Use --unverified to import them."
            )
        if salvage.behind:
            self._job.add_loss(
                f"The newest changes to {self.path.name} may be lost, because its log is damaged"
            )
        return salvage

    def _check_integrity(self, scope: str) -> str | None:
        try:
            result = next(self.query(f"PRAGMA source.integrity_check({scope})"))[0]
        except (apsw.CorruptError, UnicodeDecodeError) as error:
            result = str(error)
        return None if result == "ok" else str(result.splitlines()[-1][:200])

    def _is_valid(self, table: str) -> bool:
        """SQLite checks the B-tree and indexes. Reading all rows finds garbage or zeros inside a text."""
        try:
            return self._check_integrity(_quote(table)) is None and not any(
                "\0" in value and _is_zeroed(value)
                for row in self.query(f"SELECT * FROM source.{_quote(table)}")
                for value in row
                if value.__class__ is str
            )
        except _UNREADABLE:
            return False

    def _rebuild(self, tree: Tree) -> None:
        """Copy the surviving rows, then compare their values with the copies in each index."""
        salvage, table = self._salvage, _quote(tree.name)
        columns = [_quote(column.name) for column in tree.columns]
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
            # Indexes do not store a column that is an alias of the rowid. Readers query by it, or by `id`.
            for column in tree.columns:
                name = _quote(column.name)
                if column.is_rowid:
                    self.query(f"UPDATE main.{table} SET {name} = rowid WHERE {name} IS NULL")
                if column.is_rowid or column.name == "id":
                    self.query(f"CREATE INDEX main.{_quote(f'{tree.name} {name}')} ON {table}({name})")
        if not accounted:
            self.unaccounted[tree.name] = gaps
        if tree.name in self.statements and (gaps or self._attached):
            self._job.damage.append(f"{self.path.name}: The table {tree.name} or an index on it is damaged.")

    def _merge(self, tree: Tree, index: Tree, zeroed: dict[tuple[int, str], Any]) -> None:
        """Restore lost values from an index. If the table and the index disagree, drop the value."""
        table = _quote(tree.name)
        stored = {column.name for column in tree.columns if not column.is_rowid}
        names = [column.name for column in index.columns if column.name in stored]
        select = f"SELECT {', '.join(['rowid', *map(_quote, names)])} FROM main.{table} WHERE rowid = ?"
        for entry in self._salvage.rows(index.name, doubtful=self._job.unverified):
            rowid = entry["rowid"]
            row = next(self.query(select, rowid), None)
            if row is None:
                if not isinstance(rowid, int) or not is_in_gap(self.gaps[tree.name], rowid):
                    continue
                self.query(f"INSERT INTO main.{table}(rowid) VALUES (?)", rowid)
                self._partial[tree.name] += len(names) < len(stored)
            for name, ours in zip(names, row[1:] if row else [None] * len(names), strict=True):
                theirs = entry[name]
                if ours != theirs and (not _is_zeroed(theirs) or theirs == zeroed.get((rowid, name))):
                    value = theirs if ours is None else None
                    self.query(f"UPDATE main.{table} SET {_quote(name)} = ? WHERE rowid = ?", value, rowid)
                    if value is None:
                        self._dropped[tree.name].add((rowid, name))
                    else:
                        self._dropped[tree.name].discard((rowid, name))


def is_in_gap(gaps: list[Gap], rowid: int) -> bool:
    position = bisect_right(gaps, rowid, key=lambda gap: gap.first)
    return position > 0 and rowid <= gaps[position - 1].last


def _is_zeroed(value: object) -> bool:
    return isinstance(value, str) and "\0" * 8 in value


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
