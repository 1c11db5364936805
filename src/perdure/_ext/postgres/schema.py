"""The schema and its migrations.

Also checks for missing tables and unsafe server settings.
"""

import os
import re
from typing import NamedTuple

from psycopg import errors

from perdure._base.errors import StorageFailed
from perdure._ext.postgres import indexes, permissions, roles, vector_indexes
from perdure._ext.postgres.connections import Session

# Advisory locks, which are separate for each database. The first number spells "PRDU".
LOCK_CLASS = 0x50524455
WRITE_LOCK, MAINTENANCE_LOCK = f"{LOCK_CLASS}, 1", f"{LOCK_CLASS}, 2"
# B-tree keys are limited in size, so names are indexed by this many bytes plus a hash.
KEY_BYTES = 600
_OLDEST_PGVECTOR = (0, 8)


class State(NamedTuple):
    format: int
    store: str
    change: int
    """Counts the changes to the data."""
    edition: int
    """Counts every write, those of derived rows too."""
    catalogue: int
    """A random number that changes with the collections, so that clients can cache them."""
    last_record: int
    last_passage: int
    """The highest keys that were handed out. Not all are used."""
    last_space: int
    model_space: int
    model: str | None


STATE = "SELECT * FROM perdure.read_state()"
WRITERS_STATE = "SELECT * FROM perdure.read_state(), perdure.start_write()"

ADVANCE_KEYS = """SELECT
    (SELECT setval('record_keys', max(key)) FROM records
        HAVING max(key) >= (SELECT last_value FROM record_keys)),
    (SELECT setval('passage_keys', max(key)) FROM passages
        HAVING max(key) >= (SELECT last_value FROM passage_keys))"""
"""For rows that came with their keys. The caller holds the write lock alone."""

# Whatever users write is bytea that holds UTF-8; see `wire`. Times are microseconds since 1970, UTC.
_FIRST_TABLES = f"""
CREATE OR REPLACE FUNCTION short(name bytea) RETURNS bytea LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN length(name) > {KEY_BYTES}
        THEN substr(name, 1, {KEY_BYTES}) || '\\x00'::bytea || sha256(name) ELSE name END $$;

-- Not in SQL, where it would be inlined and lose the cost that keeps the planner on its index.
CREATE OR REPLACE FUNCTION tokens(context text, body text) RETURNS text[]
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 2000 AS $$
    BEGIN RETURN string_to_array(btrim(context || body), '  '); END $$;

CREATE TABLE IF NOT EXISTS state (
    format integer NOT NULL,
    store text NOT NULL DEFAULT gen_random_uuid(),
    change bigint NOT NULL DEFAULT 0,
    edition bigint NOT NULL DEFAULT 0,
    catalogue bigint NOT NULL DEFAULT 0,
    last_record bigint NOT NULL DEFAULT 0,
    last_passage bigint NOT NULL DEFAULT 0,
    last_space bigint NOT NULL DEFAULT 1,
    model_space bigint NOT NULL DEFAULT 1,
    model bytea,
    loaded timestamptz NOT NULL DEFAULT now()  -- When vectors last came in bulk.
);

-- One for each recent write, so that a disconnected client can learn whether its write was committed.
CREATE TABLE IF NOT EXISTS receipts (edition bigint PRIMARY KEY, token bigint NOT NULL);

CREATE TABLE IF NOT EXISTS collections (
    key bigint PRIMARY KEY,
    name bytea NOT NULL,
    id bytea NOT NULL,
    settings bytea NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS collections_by_name ON collections (short(name));
CREATE UNIQUE INDEX IF NOT EXISTS collections_by_id ON collections (short(id));

CREATE TABLE IF NOT EXISTS records (
    key bigint PRIMARY KEY,
    collection bigint NOT NULL,
    change bigint NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    dated bigint NOT NULL,  -- What `since` and `until` compare.
    lasts bigint,           -- Until when an event goes on or recurs.
    id bytea NOT NULL,
    kind bytea NOT NULL,
    origin bytea,
    author bytea,
    project bytea,
    source bytea,
    title bytea,
    tags bytea NOT NULL,
    memory bytea,
    metadata bytea NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS records_by_id ON records (short(id), collection);
CREATE INDEX IF NOT EXISTS records_by_collection ON records (collection, key);
CREATE INDEX IF NOT EXISTS records_by_kind ON records (kind);
CREATE INDEX IF NOT EXISTS records_by_source ON records (short(source)) WHERE source IS NOT NULL;

-- A record's text is its pieces joined: none for no text, and one more for each append.
CREATE TABLE IF NOT EXISTS texts (
    record bigint NOT NULL,
    piece bigint NOT NULL,
    line_ends bigint NOT NULL,
    text bytea NOT NULL,
    PRIMARY KEY (record, piece)
);

-- A space is a collection, with records' keys, or a model, with digests. `vector_indexes.py` explains `lot`.
CREATE TABLE IF NOT EXISTS vectors (
    space bigint NOT NULL,
    key bigint NOT NULL,
    lot bigint NOT NULL,
    vector vector NOT NULL,
    PRIMARY KEY (key, space)
);
ALTER TABLE vectors ALTER vector SET STORAGE MAIN;
CREATE INDEX IF NOT EXISTS vectors_by_lot ON vectors (space, lot);

CREATE TABLE IF NOT EXISTS versions (
    change bigint NOT NULL,
    place bigint NOT NULL,  -- Among the versions of one change.
    collection bigint NOT NULL,
    replaced bigint NOT NULL,
    id bytea NOT NULL,
    record bytea NOT NULL,
    vector vector,
    PRIMARY KEY (change, place)
);
CREATE INDEX IF NOT EXISTS versions_by_id ON versions (short(id), collection);
CREATE INDEX IF NOT EXISTS versions_by_age ON versions (replaced);

CREATE TABLE IF NOT EXISTS marks (topic bytea NOT NULL, name bytea NOT NULL, value bytea NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS marks_by_name ON marks (short(topic), short(name));

-- What a restore must not bring back, and the backups that a purge has to name.
CREATE TABLE IF NOT EXISTS purges (change bigint NOT NULL, records bytea NOT NULL, marks bytea NOT NULL);
CREATE TABLE IF NOT EXISTS backups (machine bytea NOT NULL, path bytea NOT NULL, taken timestamptz NOT NULL);

-- The rest is derived. A term is a field's name and value; see filters.py.
CREATE TABLE IF NOT EXISTS fields (record bigint NOT NULL, term bytea NOT NULL, PRIMARY KEY (record, term));
CREATE INDEX IF NOT EXISTS fields_by_term ON fields (term, record);

CREATE TABLE IF NOT EXISTS relations (record bigint NOT NULL, type bytea NOT NULL, target bytea NOT NULL);
CREATE INDEX IF NOT EXISTS relations_by_record ON relations (record);
CREATE INDEX IF NOT EXISTS relations_by_target ON relations (short(target));
CREATE INDEX IF NOT EXISTS relations_superseding ON relations (record) WHERE type = 'supersedes';

CREATE TABLE IF NOT EXISTS passages (
    key bigint PRIMARY KEY,
    record bigint NOT NULL,
    digest bigint,  -- Of what the model reads; null if it is not to be embedded.
    first_line bigint NOT NULL,
    last_line bigint NOT NULL,
    heading bytea NOT NULL,
    text bytea NOT NULL
);
CREATE INDEX IF NOT EXISTS passages_by_record ON passages (record);
CREATE INDEX IF NOT EXISTS passages_by_digest ON passages (digest) WHERE digest IS NOT NULL;

-- Each passage's tokens; see keyword.py. Every lookup reads the index's pending list, so that stays short.
CREATE TABLE IF NOT EXISTS words (
    passage bigint NOT NULL,
    record bigint NOT NULL,
    length bigint NOT NULL,
    context text COLLATE "C" NOT NULL,
    body text COLLATE "C" NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX IF NOT EXISTS words_by_record ON words (record);
CREATE INDEX IF NOT EXISTS words_by_token ON words USING gin (tokens(context, body))
    WITH (gin_pending_list_limit = 64);
CREATE TABLE IF NOT EXISTS lengths (record bigint PRIMARY KEY, passages bigint NOT NULL,
    length bigint NOT NULL);

-- Work to do: passages to embed, each perhaps claimed by a client, and records to split again.
CREATE TABLE IF NOT EXISTS backlog (passage bigint PRIMARY KEY, holder bigint, until timestamptz);
CREATE TABLE IF NOT EXISTS stale (record bigint PRIMARY KEY);

-- ANALYZE copies samples of a column into the catalogue, where no purge reaches. No plan needs these.
ALTER TABLE records ALTER title SET STATISTICS 0, ALTER tags SET STATISTICS 0,
    ALTER memory SET STATISTICS 0, ALTER metadata SET STATISTICS 0;
ALTER TABLE texts ALTER text SET STATISTICS 0;
ALTER TABLE versions ALTER record SET STATISTICS 0;
ALTER TABLE marks ALTER value SET STATISTICS 0;
ALTER TABLE passages ALTER heading SET STATISTICS 0, ALTER text SET STATISTICS 0;
ALTER TABLE words ALTER context SET STATISTICS 0, ALTER body SET STATISTICS 0;
ALTER INDEX words_by_token ALTER 1 SET STATISTICS 0;
"""

# A row for each code record; see `outlines`.
_SYMBOLS = """
CREATE TABLE IF NOT EXISTS symbols (record bigint PRIMARY KEY, names bytea NOT NULL, outline bytea NOT NULL);
ALTER TABLE symbols ALTER names SET STATISTICS 0, ALTER outline SET STATISTICS 0;
"""
with open(os.path.join(os.path.dirname(__file__), "commits.sql"), encoding="utf-8") as _file:
    _COMMITS = _file.read().replace("{lock_class}", str(LOCK_CLASS))
TABLES = _COMMITS + _FIRST_TABLES + _SYMBOLS + indexes.SQL

DATA = ("collections", "records", "texts", "vectors", "versions", "marks")
DERIVED = ("fields", "relations", "passages", "words", "lengths", "backlog", "stale", "symbols")
CONTENT = DATA + DERIVED

# The state holds values that format 1 cannot read. `_core.upgrade` finishes this step.
SECOND_FORMAT_ROWS = """
INSERT INTO stale SELECT key FROM records WHERE kind = 'code' ON CONFLICT DO NOTHING;
INSERT INTO marks SELECT 'upgrade', 'due', 'true'
    WHERE EXISTS (SELECT FROM marks) OR EXISTS (SELECT FROM records) ON CONFLICT DO NOTHING"""

# Step n takes a store from format n to n + 1. Never change a released step; add one.
MIGRATIONS = [
    f"{_FIRST_TABLES} INSERT INTO state (format) VALUES (0);",
    _SYMBOLS + SECOND_FORMAT_ROWS,
    f"DROP TABLE IF EXISTS receipts; {_COMMITS} {ADVANCE_KEYS}; {indexes.SQL} {permissions.RULES}",
]

_FOUND = """SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'perdure' AND tablename = 'state'),
    (SELECT count(*) FROM pg_tables WHERE schemaname = 'perdure'),
    EXISTS (SELECT FROM pg_namespace WHERE nspname = 'perdure')"""
PGVECTOR = """SELECT string_to_array(substring(extversion from '[0-9.]*[0-9]'), '.')::int[]
    FROM pg_extension WHERE extname = 'vector'"""


def list_tables(format: int) -> list[str]:
    """The tables in a backup of this format."""
    return [table for table in CONTENT if format > 1 or table != "symbols"]


def exists(session: Session) -> bool:
    return bool(session.script(_FOUND)[0][1])


def require_known(format: int, location: str) -> None:
    if format > len(MIGRATIONS):
        raise StorageFailed(
            f"The store in {location} has format {format}, from a newer perdure; this one reads up to format "
            f"{len(MIGRATIONS)}. Upgrade perdure."
        )


def migrate(session: Session, location: str) -> bool:
    """Apply the missing steps, and return whether the store is new. The caller holds the write lock."""
    [(has_state, tables, has_schema)] = session.script(_FOUND)
    if tables and not has_state:
        raise StorageFailed(
            f"The schema perdure in {location} holds tables, but not a store's state. Name another "
            "database, and restore a backup there."
        )
    format = session.script("SELECT max(format) FROM perdure.state")[0][0] if has_state else 0
    if format is None:
        raise lost_state_error(location)
    require_known(format, location)
    if 0 < format < len(MIGRATIONS):
        roles.require_owner(session, f"upgrade the store to format {len(MIGRATIONS)}")
    _require_pgvector(session, location)
    if not has_schema:  # IF NOT EXISTS would need the CREATE privilege even if the schema exists.
        session.script("CREATE SCHEMA perdure")
    for step in MIGRATIONS[format:]:
        session.script(step)
    session.script(f"UPDATE state SET format = {len(MIGRATIONS)}")
    return not has_state


def lost_state_error(location: str) -> StorageFailed:
    return StorageFailed(
        f"The store in {location} has lost its state. Name another database, and restore a backup there."
    )


def _require_pgvector(session: Session, location: str) -> None:
    if session.connection.info.parameter_status("server_encoding") != "UTF8":
        raise StorageFailed(
            f"{location} is not in UTF-8. Create the database with `createdb -E UTF8 -T template0`."
        )
    try:
        session.script("CREATE EXTENSION IF NOT EXISTS vector")
    except (errors.FeatureNotSupported, errors.UndefinedFile):
        raise StorageFailed(
            f"The server at {location} lacks the extension pgvector. Install it there, from Debian's "
            "postgresql-NN-pgvector or conda-forge's pgvector."
        ) from None
    except errors.InsufficientPrivilege:
        raise StorageFailed(
            f"{location} lacks the extension pgvector, and this role may not add it. Have a superuser run "
            "`CREATE EXTENSION vector` in that database."
        ) from None
    if tuple(session.script(PGVECTOR)[0][0]) < _OLDEST_PGVECTOR:
        raise StorageFailed(
            f"{location} has a pgvector older than 0.8. Upgrade it, then run `ALTER EXTENSION vector UPDATE`."
        )
    session.set_up()


_SAFE_PGVECTOR = [0, 8, 4]
_RISKS = {
    "fsync": "so a power cut can lose acknowledged writes or damage the store",
    "full_page_writes": "so a power cut can damage the store",
    "autovacuum": "so the store grows and slows unless `perdure compact` is run",
}


def list_risks(session: Session) -> list[str]:
    settings = session.script(f"SELECT {', '.join(f'current_setting({name!r})' for name in _RISKS)}")[0]
    found = [
        f"The server has {name} off, {risk}. Turn it on in postgresql.conf."
        for (name, risk), setting in zip(_RISKS.items(), settings, strict=True)
        if setting == "off"
    ]
    for (version,) in session.script(PGVECTOR):
        if version < _SAFE_PGVECTOR and vector_indexes.has_index(session):
            found.append(
                f"The server has pgvector {'.'.join(map(str, version))}, in which a vacuum can damage a "
                "vector index. No record is at risk. Upgrade it to 0.8.4 or later."
            )
    return found


def list_missing(session: Session) -> list[str]:
    """The tables and indexes that somebody has dropped."""
    present = session.script("SELECT relname FROM pg_class WHERE relnamespace = 'perdure'::regnamespace")
    return [name for name in re.findall(r"IF NOT EXISTS (\w+)", TABLES) if (name,) not in present]
