"""What the rows of each table and index look like, from their CREATE statements."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import apsw

from perdure._storage.salvage.pages import Value

_ANY = (int, float, str, bytes)
# The only actions allowed to a statement from a damaged file: those that define a table or an index.
_DEFINING = {
    apsw.SQLITE_CREATE_TABLE,
    apsw.SQLITE_CREATE_INDEX,
    apsw.SQLITE_FUNCTION,
    apsw.SQLITE_INSERT,
    apsw.SQLITE_READ,
    apsw.SQLITE_REINDEX,
    apsw.SQLITE_UPDATE,
}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    types: tuple[type, ...] = _ANY
    required: bool = False
    default: Value = None
    is_rowid: bool = False


@dataclass(frozen=True, slots=True)
class Tree:
    """A table or an index, with its columns in the order in which they are stored."""

    name: str
    table: str
    columns: tuple[Column, ...]
    has_rowids: bool

    def holds(self, values: Sequence[Value], *, strictly: bool) -> bool:
        """Whether the values could be a row of this tree.

        With `strictly`, they must have the declared types.
        """
        # A row that was written before a column was added lacks that column.
        absent = self.columns[len(values) :]
        if len(values) > len(self.columns) or (absent and self.name != self.table):
            return False
        if any(column.required and column.default is None for column in absent):
            return False
        for column, value in zip(self.columns, values, strict=False):
            if column.is_rowid:
                fits = value is None
            elif value is None:
                fits = not column.required
            else:
                fits = not strictly or isinstance(value, column.types)
            if not fits:
                return False
        return True

    def row(self, rowid: int, values: Sequence[Value]) -> dict[str, Value]:
        row: dict[str, Value] = {"rowid": rowid} if self.has_rowids else {}
        for place, column in enumerate(self.columns):
            value = values[place] if place < len(values) else column.default
            if isinstance(value, int) and column.types == (float, int):
                value = float(value)  # SQLite stores a whole REAL as an integer.
            row[column.name] = rowid if column.is_rowid else value
        return row


SCHEMA_TABLE = Tree(
    "sqlite_schema",
    "sqlite_schema",
    (
        *(Column(name, (str,), required=True) for name in ("type", "name", "tbl_name")),
        Column("rootpage", (int,), required=True),
        Column("sql", (str,)),
    ),
    has_rowids=True,
)


def describe(statements: Iterable[str]) -> dict[str, Tree]:
    """The trees that the statements define. Invalid statements and duplicate names are skipped."""
    with closing(apsw.Connection(":memory:")) as db:
        db.pragma("writable_schema", True)  # Lets SQLite's own tables be defined.
        db.authorizer = lambda action, *_: apsw.SQLITE_OK if action in _DEFINING else apsw.SQLITE_DENY
        for statement in sorted(statements, key=lambda sql: "INDEX" in sql.upper().split()[:3]):
            with suppress(apsw.Error, ValueError):
                db.execute(statement).fetchall()
        db.authorizer = None
        tables = db.execute("SELECT name, wr, strict FROM pragma_table_list WHERE schema = 'main'").fetchall()
        trees = [tree for name, *kind in tables for tree in _trees(db, str(name), *map(bool, kind))]
    return {tree.name: tree for tree in trees if tree.name != SCHEMA_TABLE.name}


def _trees(db: apsw.Connection, table: str, without_rowid: bool, strict: bool) -> Iterable[Tree]:
    indexes = list(db.execute("SELECT name, origin FROM pragma_index_list(?)", (table,)))
    # A primary key without an index is an alias for the rowid.
    keyed_by_rowid = all(origin != "pk" for _, origin in indexes)
    columns = {}
    for place, name, declared, required, default, key, hidden in list(
        db.execute("SELECT * FROM pragma_table_xinfo(?)", (table,))
    ):
        if hidden != 2:  # A virtual generated column is not stored.
            types = _types(declared.upper(), strict)
            columns[place] = Column(
                name, types, bool(required), _literal(default), bool(key) and keyed_by_rowid
            )
    if not without_rowid:
        yield Tree(table, table, tuple(columns.values()), has_rowids=True)
    indexed = {place: column for place, column in columns.items() if not column.is_rowid}
    indexed[-1] = Column("rowid", (int,), required=True)
    for index, origin in indexes:
        places = db.execute("SELECT cid, name FROM pragma_index_xinfo(?)", (index,))
        stored = tuple(indexed.get(place) or Column(name or "") for place, name in places)
        yield Tree(table if without_rowid and origin == "pk" else index, table, stored, has_rowids=False)


def _types(declared: str, strict: bool) -> tuple[type, ...]:
    if "INT" in declared:
        return (int,)
    if any(word in declared for word in ("CHAR", "CLOB", "TEXT")):
        return (str,)
    if any(word in declared for word in ("REAL", "FLOA", "DOUB")):
        return (float, int)
    return (bytes,) if strict and declared == "BLOB" else _ANY


def _literal(sql: str | None) -> Value:
    if sql is None:
        return None
    if sql.startswith("'"):
        return sql[1:-1].replace("''", "'")
    for number in (int, float):
        with suppress(ValueError):
            return number(sql)
    return {"TRUE": 1, "FALSE": 0}.get(sql.upper())
