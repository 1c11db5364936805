"""The database schema and its migrations."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import apsw

from perdure._base.errors import StorageFailed
from perdure._base.platform import sync_folder
from perdure._storage.damage import damage_error
from perdure._storage.derived import TOKENIZER
from perdure._storage.sqlite.connections import CHECKSUM_BYTES, PAGE_BYTES, connect
from perdure._storage.sqlite.files import FIRST_TIMELINE, remove
from perdure._storage.sqlite.journal import Position

_APPLICATION_ID = 0x50524455  # "PRDU"

# Keys are never reused, so an in-memory index cannot mistake a new row for an old one. A page of zeros passes
# its checksum. If it ends a long value it also zeroes the `seal` column, which reveals it.
_DATA = """
CREATE TABLE state (name TEXT PRIMARY KEY, value ANY) STRICT, WITHOUT ROWID;
INSERT INTO state VALUES ('store', lower(hex(randomblob(16)))), ('change', 0);

CREATE TABLE collections (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    id TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL
) STRICT;

-- Text and vectors have their own tables, so that filters read narrow rows.
CREATE TABLE records (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    collection INTEGER NOT NULL,
    id TEXT NOT NULL,
    change INTEGER NOT NULL,
    kind TEXT NOT NULL,
    created INTEGER NOT NULL,  -- Times are microseconds since 1970, UTC.
    updated INTEGER NOT NULL,
    dated INTEGER NOT NULL,    -- What `since` and `until` compare.
    origin TEXT,
    author TEXT,
    project TEXT,
    source TEXT,
    title TEXT,
    tags TEXT NOT NULL,
    memory TEXT,
    metadata TEXT NOT NULL,
    UNIQUE (id, collection)
) STRICT;
CREATE INDEX records_by_collection ON records (collection);
CREATE INDEX records_by_kind ON records (kind);
CREATE INDEX records_by_source ON records (source) WHERE source IS NOT NULL;

-- A record's text is its pieces joined: none for no text, and one more for each append.
CREATE TABLE texts (
    record INTEGER NOT NULL,
    piece INTEGER NOT NULL,
    line_ends INTEGER NOT NULL,
    text TEXT NOT NULL,
    seal INTEGER NOT NULL DEFAULT 127,
    PRIMARY KEY (record, piece)
) STRICT;

CREATE TABLE vectors (
    record INTEGER PRIMARY KEY,
    collection INTEGER NOT NULL,
    change INTEGER NOT NULL,
    vector BLOB NOT NULL,      -- Little-endian 32-bit floats.
    seal INTEGER NOT NULL DEFAULT 127
) STRICT;
CREATE INDEX vectors_by_change ON vectors (collection, change);

-- What was revised or forgotten, for `undo`.
CREATE TABLE versions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    collection INTEGER NOT NULL,
    id TEXT NOT NULL,
    change INTEGER NOT NULL,
    replaced INTEGER NOT NULL,
    record TEXT NOT NULL,
    vector BLOB,
    seal INTEGER NOT NULL DEFAULT 127
) STRICT;
CREATE INDEX versions_by_id ON versions (id, collection);

CREATE TABLE marks (
    topic TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (topic, name)
) STRICT, WITHOUT ROWID;
"""

DERIVED = f"""
-- A row for each metadata value, list member and tag, for filters. STRICT would treble the cost of a bulk
-- load here: a statement that may fail halfway first copies each page that it touches to a temporary file.
CREATE TABLE IF NOT EXISTS fields (
    record INTEGER NOT NULL,
    name TEXT NOT NULL,
    value BLOB NOT NULL,       -- Numbers and text, neither turned into the other.
    PRIMARY KEY (record, name, value)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS fields_by_value ON fields (name, value);

CREATE TABLE IF NOT EXISTS passages (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    record INTEGER NOT NULL,
    digest INTEGER,            -- Of what the model reads; null if it is not to be embedded.
    first_line INTEGER NOT NULL,
    last_line INTEGER NOT NULL,
    heading TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS passages_by_record ON passages (record);
CREATE INDEX IF NOT EXISTS passages_by_digest ON passages (digest) WHERE digest IS NOT NULL;

CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    context, text, content='', contentless_delete=1,
    tokenize="{TOKENIZER}"
);

CREATE TABLE IF NOT EXISTS embeddings (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    digest INTEGER NOT NULL UNIQUE,
    vector BLOB NOT NULL
) STRICT;

-- Work to do: passages to embed, and records to split into passages again.
CREATE TABLE IF NOT EXISTS backlog (passage INTEGER PRIMARY KEY) STRICT;
CREATE TABLE IF NOT EXISTS stale (record INTEGER PRIMARY KEY) STRICT;
"""

# A row for each code record; see `outlines`. `names` comes first, so that a scan need not read the outline.
SYMBOLS = """
CREATE TABLE IF NOT EXISTS symbols (
    record INTEGER PRIMARY KEY,
    names TEXT NOT NULL,
    outline TEXT NOT NULL
) STRICT;
"""

# It only saves time, and SQLite keeps it up for any program that writes. So it needs no format of its own.
PROJECT_INDEX = """CREATE INDEX IF NOT EXISTS records_by_project ON records (project COLLATE NOCASE)
    WHERE project IS NOT NULL"""


def _first_format(connection: apsw.Connection) -> None:
    connection.execute(_DATA + DERIVED)


def _second_format(connection: apsw.Connection) -> None:
    """The journal and the state hold values that format 1 cannot read. `_core.upgrade` finishes this step."""
    connection.execute("""INSERT OR IGNORE INTO marks SELECT 'upgrade', 'due', 'true'
        WHERE EXISTS (SELECT 1 FROM marks) OR EXISTS (SELECT 1 FROM records)""")
    connection.execute(f"{SYMBOLS} INSERT OR IGNORE INTO stale SELECT key FROM records WHERE kind = 'code'")


# Step n takes a database from format n to n + 1. Never change a released step; add one.
MIGRATIONS: list[Callable[[apsw.Connection], None]] = [_first_format, _second_format]


@contextmanager
def create_empty(path: str) -> Iterator[apsw.Connection]:
    """A new, private database with its header written. Only from then on do its pages get checksums."""
    discard(path)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    with closing(connect(path)) as connection:
        connection.pragma("page_size", PAGE_BYTES)
        connection.reserve_bytes("main", CHECKSUM_BYTES)
        connection.pragma("auto_vacuum", "INCREMENTAL")
        connection.pragma("application_id", _APPLICATION_ID)
        yield connection


def discard(temporary: str) -> None:
    remove(temporary, f"{temporary}-journal", f"{temporary}-wal", f"{temporary}-shm")


def create(path: str) -> None:
    """Build a database beside `path` and rename it, so that a file of that name is always complete."""
    temporary = f"{path}.new"
    with create_empty(temporary) as connection:
        migrate(connection, os.path.dirname(path))
        connection.pragma("journal_mode", "WAL")
    os.rename(temporary, path)
    sync_folder(os.path.dirname(path))


def is_current(connection: apsw.Connection, folder: str) -> bool:
    """Whether the database needs no migration. One that is not perdure's, or is newer, is refused."""
    if connection.pragma("application_id") != _APPLICATION_ID:
        raise damage_error(folder, "perdure.db is empty or is not a perdure database")
    if (
        connection.reserve_bytes("main") != CHECKSUM_BYTES
        or connection.pragma("checksum_verification") != "1"
    ):
        raise damage_error(folder, "its pages have lost their checksums")
    return _format(connection, folder) == len(MIGRATIONS)


def position(connection: apsw.Connection) -> Position:
    sql = f"""SELECT (SELECT value FROM state WHERE name = 'store'),
        ifnull((SELECT value FROM state WHERE name = 'timeline'), {FIRST_TIMELINE}),
        (SELECT value FROM state WHERE name = 'change')"""
    at = Position(*connection.execute(sql).get)
    if None in at:
        raise apsw.CorruptError("perdure.db has no change number")
    return at


def set_position(connection: apsw.Connection, at: Position) -> None:
    connection.executemany("REPLACE INTO state VALUES (?, ?)", at._asdict().items())


def migrate(connection: apsw.Connection, folder: str) -> None:
    """Apply the missing steps in one transaction.

    The caller holds the write lock, so only one process does.
    """
    with connection:
        for step in MIGRATIONS[_format(connection, folder) :]:
            step(connection)
        connection.pragma("user_version", len(MIGRATIONS))


def _format(connection: apsw.Connection, folder: str) -> int:
    found: int = connection.pragma("user_version")
    if found > len(MIGRATIONS):
        raise StorageFailed(
            f"The store in {folder} has format {found}, from a newer perdure; this one reads up to format "
            f"{len(MIGRATIONS)}. Upgrade perdure."
        )
    return found
