"""Run DuckDB in a child process. `FILE` only opens the file; `FILE COPY` also copies its tables to SQLite.

An unreadable value becomes NULL in the copy. The table `_copied` counts these values for each table that was
started, so a run after a crash continues with the next table.
"""

import math
import sys
from array import array
from collections.abc import Iterator
from typing import Any

import apsw
import duckdb

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,
    "threads": 1,
}
_PLAIN = {"VARCHAR", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE", "BOOLEAN"}
_WINDOW = 2048
_MIN_BISECT_ROWS = 32  # No complete block fits between two unreadable rows this close.


class _Source:
    def __init__(self, path: str) -> None:
        self._path = path
        self._db = duckdb.connect(path, read_only=True, config=_SETTINGS)

    def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except (duckdb.FatalException, duckdb.InternalException):  # These invalidate the connection.
            self._db.close()
            self._db = duckdb.connect(self._path, read_only=True, config=_SETTINGS)
            raise

    def try_rows(self, sql: str, *values: object) -> list[Any] | None:
        try:
            return self.rows(sql, *values)
        except (duckdb.Error, UnicodeDecodeError):
            return None

    def read_column(self, table: str, column: str, key: str, keys: list[Any]) -> Iterator[tuple[int, Any]]:
        """Yield one column's values for these keys. Bisect the list to skip the bad blocks."""

        def fetch(some: list[Any]) -> list[Any] | None:
            placeholders = ", ".join("?" * len(some))
            return self.try_rows(
                f"SELECT rowid, {column} FROM {table} WHERE {key} IN ({placeholders})", *some
            )

        if (rows := fetch(keys)) is not None:
            yield from rows
        elif len(keys) > _MIN_BISECT_ROWS or (len(keys) > 1 and (fetch(keys[:1]) or fetch(keys[-1:]))):
            yield from self.read_column(table, column, key, keys[: len(keys) // 2])
            yield from self.read_column(table, column, key, keys[len(keys) // 2 :])


def copy(source: _Source, target: apsw.Connection) -> None:
    target.execute("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS _copied(name, holes, done)")
    select = "SELECT schema_name, table_name FROM duckdb_tables() WHERE NOT temporary"
    tables = source.rows(f"{select} ORDER BY schema_name != 'main', schema_name, table_name")
    [(database,)] = source.rows("SELECT current_database()")
    taken = {"_copied"}
    for schema, table in tables:
        name = table if schema == "main" else f"{schema}.{table}"
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        if not target.execute("SELECT 1 FROM _copied WHERE name = ?", (name,)).fetchall():
            target.execute("INSERT INTO _copied VALUES (?, 0, 0)", (name,))
            _copy_table(source, target, ".".join(map(_quote, (database, schema, table))), name)
            target.execute("UPDATE _copied SET done = 1 WHERE name = ?", (name,))


def _copy_table(source: _Source, target: apsw.Connection, table: str, name: str) -> None:
    described = source.rows(f"DESCRIBE {table}")
    names = ", ".join(_quote(column) for column, *_ in described)
    columns = [_quote(column) + ("" if _is_plain(kind) else "::VARCHAR") for column, kind, *_ in described]
    # This type marks the primary key, and converts no value.
    typed = (_quote(column) + (" PRI BLOB" if role == "PRI" else "") for column, _, _, role, *_ in described)
    target.execute(f"CREATE TABLE {_quote(name)}({', '.join(typed)})")
    insert = f"INSERT INTO {_quote(name)}(rowid, {names}) VALUES (?{', ?' * len(columns)})"
    [(end,)] = source.rows(f"SELECT coalesce(max(rowid), -1) + 1 FROM {table}")
    # A scan reads 2,048 rows or fails. The primary key's index can fetch single rows.
    key = next((_quote(column) for column, _, _, role, *_ in described if role == "PRI"), "rowid")
    for first in range(0, end, _WINDOW):
        window, holes = f"FROM {table} WHERE rowid BETWEEN {first} AND {first + _WINDOW - 1}", 0
        rows = source.try_rows(f"SELECT rowid, {', '.join(columns)} {window}")
        if rows is None:
            keys = dict(source.try_rows(f"SELECT rowid, {key} {window}") or [])
            rowids = list(keys) or [rowid for (rowid,) in source.try_rows(f"SELECT rowid {window}") or []]
            found = []
            for column in columns:
                values = source.try_rows(f"SELECT rowid, {column} {window}")
                found.append(dict(values or source.read_column(table, column, key, list(keys.values()))))
            rows = [(rowid, *(values.get(rowid) for values in found)) for rowid in rowids]
            holes = sum(rowid not in values for values in found for rowid in rowids) or int(not rowids)
        with target:
            target.executemany(insert, ([_to_sqlite_value(value) for value in row] for row in rows))
            target.execute("UPDATE _copied SET holes = holes + ? WHERE name = ?", (holes, name))


def _is_plain(kind: str) -> bool:
    """Whether the type is a number, text or a vector. Other types are cast to text."""
    return kind in _PLAIN or (kind.startswith(("FLOAT[", "DOUBLE[")) and kind.count("[") == 1)


def _to_sqlite_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return str(list(value)) if None in value else array("f", value).tobytes()
    # SQLite has no NaN, and JSON no infinity.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


if __name__ == "__main__":
    try:
        opened = _Source(sys.argv[1])
        if len(sys.argv) > 2:
            copy(opened, apsw.Connection(sys.argv[2]))
    except duckdb.Error as error:
        sys.exit(str(error).splitlines()[0])
