"""Erasing records from the tables, and saying where the server may still have them.

What was purged is listed for good, so that a restore does not bring it back.
"""

import glob
import json
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from psycopg import errors

from perdure._base import limits
from perdure._base.errors import Busy, StorageFailed
from perdure._base.paths import qualify
from perdure._ext.postgres import hnsw, schema, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.filters import by_id
from perdure._ext.postgres.writer import PostgresWriter
from perdure._storage.backup_paths import may_exist
from perdure._storage.protocol import RecordKey, StateValues
from perdure._storage.rows import dumps

if TYPE_CHECKING:
    from perdure._ext.postgres.storage import PostgresStorage

# Rewriting a table keeps everybody out of it, which is for an administrator to decide in a large store.
# So it is where there is a graph, which would be built again meanwhile.
_LARGEST_REWRITTEN = 100 * limits.MB
# Whatever keeps dead rows: a view in this database, or a replica's. A write in any database holds back this
# connection's own view, and so the vacuum's.
_OLDER_VIEWS = """SELECT EXISTS (SELECT FROM (
        SELECT backend_xmin FROM pg_stat_activity WHERE datname = current_database() OR datname IS NULL
        UNION ALL SELECT xmin FROM pg_replication_slots) views (oldest)
    WHERE age(oldest) >= age($1::bigint::text::xid))"""


class Purge(NamedTuple):
    change: int
    """What was written under these ids from this change on is new, and stays."""
    records: str
    """As JSON: the collection's id and name, and the record's id."""
    marks: str


def listed(session: Session) -> list[Purge]:
    return [Purge(*row) for row in session.rows("SELECT change, records, marks FROM purges")]


def purge(storage: "PostgresStorage", addresses: Sequence[RecordKey], marks: StateValues) -> list[str]:
    with storage.write() as writer:
        ids = {one.name: one.id for one in writer.collections()}
        records = [(ids.get(collection, ""), collection, id) for collection, id in addresses]
        named = {
            topic: {qualify(storage.machine, name): value for name, value in values.items()}
            for topic, values in marks.items()
        }
        new = Purge(writer.change() + 1, dumps(records), dumps(named))
        writer.run("INSERT INTO purges VALUES ($1, $2, $3)", *new)
        _erase(writer, new, fully=True)
        backups = writer.session.rows("SELECT machine, path FROM backups ORDER BY taken")
        transaction = writer.session.value("SELECT pg_current_xact_id()::xid::text::bigint")
    left = [f"the WAL, replicas and backups of the server at {storage.location}, until they expire"]
    if not _rewrite(storage, transaction):
        left.append("the server's table files, until `vacuumdb --full --analyze` is run on the database")
    cleaned = _erase_from_backups(storage, new)
    noted = [path for machine, path in backups if machine == storage.machine and may_exist(path)]
    left += [path for path in dict.fromkeys([*noted, *cleaned]) if not cleaned.get(path)]
    for strays in ("backups/*.partial", "quarantine/*"):
        left += sorted(glob.glob(f"{glob.escape(storage.folder)}/{strays}"))
    return left + [f"{path} on {machine}" for machine, path in backups if machine != storage.machine]


def _erase_from_backups(storage: "PostgresStorage", purge: Purge) -> dict[str, bool]:
    """Whether each backup in this machine's folder could be cleaned. The caller names the others."""
    from perdure._ext.postgres import snapshots

    cleaned = dict.fromkeys(snapshots.own(storage.folder), False)
    for path in cleaned:
        with suppress(Busy, StorageFailed, OSError):
            if os.path.getsize(path) <= _LARGEST_REWRITTEN:
                snapshots.rewrite(storage, path, lambda writer: _erase(writer, purge, fully=True))
                cleaned[path] = True
    return cleaned


def _rewrite(storage: "PostgresStorage", transaction: int) -> bool:
    """Write the tables anew without their dead rows. Return whether that is sure to have been done."""
    if storage.size() > _LARGEST_REWRITTEN:
        return False
    with (
        storage.explained(),
        closing(storage.pool.connect()) as session,
        suppress(errors.LockNotAvailable, errors.DeadlockDetected),
    ):
        is_owner = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'records'::regclass"
        if session.value(is_owner) and not (hnsw.exist(session) or session.value(_OLDER_VIEWS, transaction)):
            session.script("SET lock_timeout = 500")
            session.script(f"VACUUM (FULL, ANALYZE) {', '.join(schema.CONTENT)}")
            return True
    return False


def honour(writer: PostgresWriter, theirs: list[Any], change: int) -> None:
    """Erase what was purged from data that was restored as of a change, and learn of the backup's purges."""
    ours = listed(writer.session)
    for one in [one for row in theirs if (one := Purge(*row)) not in ours]:
        writer.run("INSERT INTO purges VALUES ($1, $2, $3)", *one)
    for one in ours:
        _erase(writer, one, fully=change < one.change)


def _erase(writer: PostgresWriter, purge: Purge, *, fully: bool) -> None:
    """Remove the records as they were before the purge; `fully`, all their versions too."""

    def matching(table: str, before: int | None) -> list[RecordKey]:
        sql = f"""SELECT c.name, r.id FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) w (collection, name,
            id),
            {by_id(table, "w.id")} r, collections c WHERE c.key = r.collection
            AND (c.id = w.collection OR w.name IN (c.name, '')) AND ($4::bigint IS NULL OR r.change < $4)"""
        columns = map(wire.strings, zip(*json.loads(purge.records), strict=True))
        return [RecordKey(*row) for row in writer.session.rows(sql, *columns, before)]

    removed = writer.remove(matching("records", purge.change), keep_version=False)
    if fully or removed or matching("versions", purge.change):
        for address in matching("versions", None):
            writer.drop_last_version(address)
        for topic, values in json.loads(purge.marks).items():
            writer.set_state(topic, values)
