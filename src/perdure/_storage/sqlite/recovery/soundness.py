"""Whether a database file, the store's or a snapshot, still holds what was written to it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw

from perdure._base.errors import Damaged
from perdure._storage.damage import cause_of, damaged
from perdure._storage.sqlite import checksums, schema
from perdure._storage.sqlite.connections import PAGE_BYTES, connect, explained
from perdure._storage.sqlite.files import size_of
from perdure._storage.sqlite.journal import Position

_BROKEN_DATA = {
    "a page was wiped": """SELECT 1 FROM texts WHERE NOT seal UNION ALL SELECT 1 FROM vectors WHERE NOT seal
        UNION ALL SELECT 1 FROM versions WHERE NOT seal
        UNION ALL SELECT 1 FROM records WHERE NOT json_valid(metadata)
        UNION ALL SELECT 1 FROM marks WHERE NOT json_valid(value)
        UNION ALL SELECT 1 FROM collections WHERE NOT json_valid(settings)""",
    "a text or a vector has lost its record": """SELECT record FROM texts UNION SELECT record FROM vectors
        EXCEPT SELECT key FROM records""",
    "a record has lost its content": """SELECT key FROM records
        EXCEPT SELECT record FROM texts EXCEPT SELECT record FROM vectors""",
    "a record has lost its collection": "SELECT collection FROM records EXCEPT SELECT key FROM collections",
}


def verify(connection: apsw.Connection, *, deep: bool) -> None:
    """Raise Damaged unless every page and the data are sound. With a WAL, call it in a read transaction."""
    path = connection.filename
    folder = os.path.dirname(path)
    current = schema.is_current(connection, folder)
    wrong, empty = set(), False
    with checksums.verifier() as verified:
        for number, page in enumerate(checksums.pages(path), 1):
            empty = empty or page == checksums.EMPTY_PAGE
            if len(page) < PAGE_BYTES or not verified(page):
                wrong.add(number)
    if wrong := wrong and wrong - checksums.pages_in_wal(f"{path}-wal"):
        raise damaged(
            folder, f"the checksum fails on {len(wrong):,} of its pages, from page {min(wrong):,} on"
        )
    if (deep or empty) and (finding := checksums.broken_tree(connection)):
        raise damaged(folder, finding)
    for cause, sql in _BROKEN_DATA.items() if current else ():
        if connection.execute(f"{sql} LIMIT 1").get:
            raise damaged(folder, cause)


@contextmanager
def opened(path: str) -> Iterator[apsw.Connection]:
    """A snapshot, for reading."""
    folder = os.path.dirname(path)
    if size_of(path) < PAGE_BYTES:
        raise damaged(folder, "it is empty or cut short")
    with explained(folder), closing(connect(path, read_only=True)) as connection:
        yield connection


def verified_position(path: str, *, deep: bool = False) -> Position:
    with opened(path) as connection:
        verify(connection, deep=deep)
        return schema.position(connection)


def flaw(path: str, *, deep: bool = False) -> str | None:
    try:
        verified_position(path, deep=deep)
    except Damaged as error:
        return cause_of(error)
    return None
