"""Backup, restore and purge.

A backup is a ZIP file with a consistent copy of every table, and needs no pg_dump. Purged records are listed
permanently, so that a restore does not bring them back.
"""

import glob
import json
import os
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import IO, Any, NamedTuple

from psycopg import errors

from perdure._base import limits
from perdure._base.errors import Busy, Damaged, NotAllowed, NotFound, Notice, StorageFailed
from perdure._base.filters import Filter
from perdure._base.paths import PRIVACY_NAMESPACES, SHARED, qualify
from perdure._base.platform import sync, sync_folder
from perdure._ext.postgres import lock, permissions, roles, schema, vector_indexes, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.database import PostgresDatabase
from perdure._ext.postgres.filters import by_id
from perdure._ext.postgres.reader import PostgresReader
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter, make_token
from perdure._storage import backup_paths, damage, shared
from perdure._storage.backup_paths import may_exist
from perdure._storage.protocol import BackupStatus, RecordKey, Restored, Snapshot, StateValues
from perdure._storage.rows import dumps

_MANIFEST = "perdure.json"
_KEPT = 5
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    NotImplementedError,
    RuntimeError,
)


def list_backups(folder: str) -> list[str]:
    """The backups in the local folder, oldest first. The time in a name may come from a wrong clock."""
    with suppress(FileNotFoundError):
        backups = os.path.join(folder, "backups")
        names = sorted(os.listdir(backups), key=lambda name: (_change_in(name), name))
        return [os.path.join(backups, name) for name in names if name.endswith(".zip")]
    return []


def _change_in(name: str) -> int:
    found = re.search(r"-c(\d+)-", name)
    return int(found[1]) if found else 0


def _prune(folder: str, store: str, newest: str) -> None:
    """The backups of a store that was here before, and damaged ones, are left alone."""
    manual = [
        one for one in list_backups(folder) if one.endswith("-manual.zip") and _read_store_id(one) == store
    ]
    for old in sorted(manual, key=lambda one: one == newest)[:-_KEPT]:
        if not find_corruption(old):
            os.unlink(old)


def backup(storage: PostgresDatabase, destination: str | None) -> Snapshot:
    with storage.read_primary() as reader:
        if destination in (None, os.path.join(storage.folder, "backups")):
            path = _make_path(storage.folder, reader, "manual")
        else:
            path = backup_paths.resolve_target(
                destination or "",
                storage.folder,
                ".zip",
                lambda old: _read_store_id(old) == reader.state.store,
            )
        snapshot = _save(reader, path)
    with _translate_write_errors(storage.folder):
        _prune(storage.folder, reader.state.store, path)
    try:
        with storage.translate_errors(), storage.pool.acquire("SELECT") as (session, _):
            _record_backup(session, storage, path)
    except (NotAllowed, StorageFailed) as error:  # A reader may back up, and so may a full server.
        warnings.warn(
            f"The store cannot record this backup, so a purge will not list it. {error}", Notice, stacklevel=1
        )
    return snapshot


def _record_backup(session: Session, storage: PostgresDatabase, path: str) -> None:
    known = session.rows("SELECT path FROM backups WHERE machine = $1", storage.machine)
    for (old,) in known:
        if old == path or not backup_paths.may_exist(old):
            session.queue("DELETE FROM backups WHERE machine = $1 AND path = $2", storage.machine, old)
    session.run("INSERT INTO backups VALUES ($1, $2, now())", storage.machine, path)


def _make_path(folder: str, reader: PostgresReader, why: str) -> str:
    with _translate_write_errors(folder):
        os.makedirs(os.path.join(folder, "backups"), 0o700, exist_ok=True)
    return os.path.join(folder, "backups", f"{backup_paths.stamp()}-c{reader.change()}-{why}.zip")


def _read_store_id(path: str) -> str | None:
    with suppress(OSError, *_UNREADABLE), zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read(_MANIFEST))["state"]["store"])
    return None


@contextmanager
def _translate_write_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageFailed(f"{path} cannot be written: {error.strerror}. Choose another path.") from None


@contextmanager
def _write_and_publish(path: str) -> Iterator[IO[bytes]]:
    """Like `atomic_write`, but the file can be read back, and a purge reports one left by a crash."""
    descriptor, temporary = tempfile.mkstemp(".partial", "perdure-", os.path.dirname(path))
    try:
        with open(descriptor, "w+b") as file:
            yield file
            sync(descriptor)
        os.replace(temporary, path)
        sync_folder(os.path.dirname(path))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _name_columns(table: str, format: int) -> str:
    """The table, with the columns that it has in a backup of this format."""
    return "marks (topic, name, value)" if table == "marks" and format < 3 else table


def _save(reader: PostgresReader, path: str, team: roles.Team | None = None) -> Snapshot:
    """Write a backup. It gets its final name only after its checksums are verified."""
    records = reader.count(Filter())
    counts = {}
    with _translate_write_errors(path), _write_and_publish(path) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for table in schema.CONTENT:
                cursor, source = reader.session.connection.cursor(), _name_columns(table, reader.state.format)
                with (
                    archive.open(table, "w", force_zip64=True) as member,
                    cursor.copy(f"COPY {source} TO STDOUT (FORMAT binary)") as copy,
                ):
                    buffer = bytearray()
                    for row in copy:
                        buffer += row
                        if len(buffer) > limits.MB:
                            member.write(buffer)
                            buffer.clear()
                    member.write(buffer)
                counts[table] = cursor.rowcount
            manifest = {
                "state": reader.state._asdict(),
                "rows": counts,
                "purges": _read_purges(reader.session),
                "team": roles.read_team(reader.session) if team is None else team,
            }
            archive.writestr(_MANIFEST, json.dumps(manifest))
        file.flush()
        if counts["records"] != records:
            raise Damaged(
                "The table of records and its index disagree, so no backup was made. Run `perdure repair`."
            )
        _verify_archive(file, path)
    return Snapshot(path, records)


def _verify_archive(file: str | IO[bytes], path: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"its part {broken} fails its checksum")
            manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST))
            schema.require_known(manifest["state"]["format"], path)
            for table in schema.list_tables(manifest["state"]["format"]):
                archive.getinfo(table)
            return manifest
    except (OSError, *_UNREADABLE) as error:
        raise Damaged(f"{path} is not a valid backup of a team's store ({error}).") from None


def find_corruption(path: str) -> str | None:
    try:
        _verify_archive(path, path)
    except Damaged as error:
        return str(error)
    return None


def restore(storage: PostgresDatabase, snapshot: str) -> Restored:
    """One transaction replaces every row, so readers see the old store until they see the new one."""
    candidates = [snapshot, os.path.join(storage.folder, "backups", snapshot)]
    path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
    if path is None:
        raise NotFound(f"There is no snapshot {snapshot}. This machine's are in {storage.folder}/backups.")
    try:
        manifest = _verify_archive(path, path)
    except Damaged as error:
        raise Damaged(
            f"{error} Nothing was changed. Choose another backup. A folder store's snapshot is restored to a "
            "folder, and brought here by `perdure migrate`."
        ) from None
    with storage.maintenance_session(limits.WRITE_WAIT_SECONDS) as maintenance_session:
        create_missing(maintenance_session)
        roles.Rights(maintenance_session).require("admin", "restore a backup")
        # The indexes cover the old vector spaces. Maintenance builds new ones.
        if maintenance_session.value(f"SELECT {roles.IS_OWNER}"):
            vector_indexes.drop_all(maintenance_session)
        else:
            maintenance_session.run("SELECT drop_vector_indexes()")
        with storage.write() as writer, zipfile.ZipFile(path) as archive:
            session = writer.session
            session.script(lock.NO_TIMEOUTS)
            kept = None
            if writer.change():
                kept = _save(writer, _make_path(storage.folder, writer, "replaced")).path
                _record_backup(session, storage, kept)
            with _preserve_privacy(writer):
                session.script("DELETE FROM symbols")  # A backup of format 1 has none.
                for table in schema.list_tables(manifest["state"]["format"]):
                    _load(session, archive, table, manifest)
            roles.restore_team(session, manifest.get("team", {}), is_empty=not writer.change())
            theirs, ours = State(**manifest["state"]), writer.state
            if theirs.format < 2:
                session.script(schema.SECOND_FORMAT_ROWS)
            writer.state = theirs._replace(
                format=ours.format,
                store=ours.store,
                change=max(ours.change, theirs.change) + 1,
                edition=max(ours.edition, theirs.edition + 1),
                catalogue=make_token(),
                last_space=max(ours.last_space, theirs.last_space),
            )
            writer.run(schema.ADVANCE_KEYS)
            writer.run("UPDATE backlog SET until = NULL")
            _reapply_purges(writer, manifest["purges"], theirs.change)
            records = writer.count(Filter())
    return Restored(path, records, kept)


def create_missing(session: Session) -> None:
    """Create the tables and indexes that somebody has dropped, with their rules."""
    if schema.list_missing(session):
        roles.require_owner(session, "create those that were dropped")
        session.script(schema.TABLES + permissions.RULES)


@contextmanager
def _preserve_privacy(writer: PostgresWriter) -> Iterator[None]:
    """Keep the current privacy settings, so that a restore does not share what is now private."""
    sql = "SELECT topic, name, value, login::text FROM marks WHERE topic = ANY ($1::bytea[])"
    chosen = writer.session.rows(sql, wire.strings(PRIVACY_NAMESPACES))
    yield
    if writer.change():  # An empty database has no newer settings to keep.
        writer.run("DELETE FROM marks WHERE topic = $1", SHARED)
        for row in chosen:
            writer.run(
                "DELETE FROM marks WHERE short(topic) = short($1) AND short(name) = short($2)", *row[:2]
            )
            writer.run("INSERT INTO marks VALUES ($1, $2, $3, convert_from($4, 'UTF8'))", *row)


def _load(session: Session, archive: zipfile.ZipFile, table: str, manifest: dict[str, Any]) -> None:
    target = _name_columns(table, manifest["state"]["format"])
    if is_staged := session.value(f"SELECT row_security_active('{table}')"):  # COPY FROM would be refused.
        session.script(f"CREATE TEMPORARY TABLE staged (LIKE {table})")
        target = "staged"
    cursor = session.connection.execute(f"DELETE FROM {table}")
    with archive.open(table) as member, cursor.copy(f"COPY {target} FROM STDIN (FORMAT binary)") as copy:
        while chunk := member.read(limits.MB):
            copy.write(chunk)
    if is_staged:
        session.script(f"INSERT INTO {table} SELECT * FROM staged; DROP TABLE staged")
    elif target != table:  # Nobody knows who wrote the state of an older format.
        session.script("UPDATE marks SET login = NULL")
    if cursor.rowcount != manifest["rows"][table]:
        raise Damaged(
            f"{archive.filename} lacks some of its {table}, so nothing was changed. Choose another backup."
        )


def _rewrite_backup(storage: PostgresDatabase, path: str, edit: Callable[[PostgresWriter], None]) -> None:
    """Change a backup. It is loaded into temporary tables, which hide the store's own from one connection."""
    manifest = _verify_archive(path, path)
    state = State(**manifest["state"])
    with (
        storage.translate_errors(),
        closing(storage.pool.connect()) as session,
        zipfile.ZipFile(path) as archive,
    ):
        session.script(f"BEGIN; {lock.NO_TIMEOUTS}")
        for table in (*schema.CONTENT, "state"):
            indexes = "" if table == "vectors" else "INCLUDING INDEXES"  # No HNSW index is needed.
            session.script(f"CREATE TEMPORARY TABLE {table} (LIKE perdure.{table} {indexes})")
        session.script("ALTER TABLE pg_temp.vectors ADD PRIMARY KEY (key, space)")
        for table in schema.list_tables(state.format):
            _load(session, archive, table, manifest)
        writer = PostgresWriter(session, state, storage.client)
        edit(writer)
        writer.finish()
        writer.state = state
        _save(writer, path, manifest.get("team", {}))
        session.abandon()


def has_traces(folder: str, id: str) -> bool:
    field = len(id.encode()).to_bytes(4) + id.encode()
    for path in list_backups(folder):
        with suppress(OSError, *_UNREADABLE), zipfile.ZipFile(path) as archive:
            for table in ("records", "versions"):
                with archive.open(table) as member:
                    window = b""
                    while chunk := member.read(limits.MB):
                        if field in (window := window[-len(field) :] + chunk):
                            return True
    return False


def read_status(storage: PostgresDatabase) -> BackupStatus:
    """WAL and checkpoint figures are left out: the server manages them, and reading them needs privileges."""
    with storage.read_primary() as reader:
        last, risks = (
            reader.session.value("SELECT max(taken) FROM backups"),
            schema.list_risks(reader.session),
        )
    return BackupStatus(
        wal_bytes=0,
        journal_bytes=0,
        index_bytes=0,
        backup_bytes=sum(map(os.path.getsize, list_backups(storage.folder))),
        quarantine_bytes=0,
        last_checkpoint=None,
        last_snapshot=last,
        second_copy=None,
        warnings=damage.describe(storage.folder) + risks,
    )


# Rewriting a table locks out all clients. That is left to an administrator if the store is larger than this,
# or has an HNSW index, which would be rebuilt meanwhile.
_LARGEST_REWRITTEN = 100 * limits.MB
# Whether an older transaction or a replica still needs the dead rows. A write in any database also holds back
# this connection's horizon, and so the vacuum's.
_OLDER_VIEWS = """SELECT EXISTS (SELECT FROM (
        SELECT backend_xmin FROM pg_stat_activity WHERE datname = current_database() OR datname IS NULL
        UNION ALL SELECT xmin FROM pg_replication_slots) views (oldest)
    WHERE age(oldest) >= age($1::bigint::text::xid))"""


class Purge(NamedTuple):
    change: int
    """Records written under these ids from this change on are new, and are kept."""
    records: str
    """As JSON: the collection's id and name, and the record's id."""
    marks: str


def _read_purges(session: Session) -> list[Purge]:
    return [Purge(*row) for row in session.rows("SELECT change, records, marks FROM purges")]


def purge(storage: PostgresDatabase, record_keys: Sequence[RecordKey], state: StateValues) -> list[str]:
    with storage.write() as writer:
        if not any(id for _, id in record_keys) and writer.rights.role == "member":
            for namespace, values in state.items():  # What was purged was only on this machine.
                writer.set_state(namespace, values)
            return []
        writer.rights.require("admin", "purge")
        ids = {one.name: one.id for one in writer.collections()}
        records = [(ids.get(collection, ""), collection, id) for collection, id in record_keys]
        named = {
            namespace: {qualify(storage.machine, name): value for name, value in values.items()}
            for namespace, values in state.items()
        }
        new = Purge(writer.change() + 1, dumps(records), dumps(named))
        writer.run("INSERT INTO purges VALUES ($1, $2, $3)", *new)
        _erase(writer, new, fully=True)
        backups = writer.session.rows("SELECT machine, path FROM backups ORDER BY taken")
        transaction = writer.session.value("SELECT pg_current_xact_id()::xid::text::bigint")
    left = [f"the WAL, replicas and backups of the server at {storage.location}, until they expire"]
    if not _rewrite_tables(storage, transaction):
        left.append("the server's table files, until `vacuumdb --full --analyze` is run on the database")
    cleaned = _erase_from_backups(storage, new)
    noted = [path for machine, path in backups if machine == storage.machine and may_exist(path)]
    left += [path for path in dict.fromkeys([*noted, *cleaned]) if not cleaned.get(path)]
    for strays in ("backups/*.partial", "quarantine/*"):
        left += sorted(glob.glob(f"{glob.escape(storage.folder)}/{strays}"))
    return left + [f"{path} on {machine}" for machine, path in backups if machine != storage.machine]


def _erase_from_backups(storage: PostgresDatabase, purge: Purge) -> dict[str, bool]:
    """Whether each backup in this machine's folder could be cleaned. The caller names the others."""
    cleaned = dict.fromkeys(list_backups(storage.folder), False)
    for path in cleaned:
        with suppress(Busy, StorageFailed, OSError):
            if os.path.getsize(path) <= _LARGEST_REWRITTEN:
                _rewrite_backup(storage, path, lambda writer: _erase(writer, purge, fully=True))
                cleaned[path] = True
    return cleaned


def _rewrite_tables(storage: PostgresDatabase, transaction: int) -> bool:
    """Rewrite the tables without their dead rows. Return whether the rows are certainly gone."""
    if storage.size() > _LARGEST_REWRITTEN:
        return False
    with (
        storage.translate_errors(),
        closing(storage.pool.connect()) as session,
        suppress(errors.LockNotAvailable, errors.DeadlockDetected),
    ):
        if session.value(f"SELECT {roles.IS_OWNER}") and not (
            vector_indexes.has_index(session) or session.value(_OLDER_VIEWS, transaction)
        ):
            session.run_alone(f"VACUUM (FULL, ANALYZE) {', '.join(schema.CONTENT)}", lock_timeout=500)
            return True
    return False


def _reapply_purges(writer: PostgresWriter, theirs: list[Any], change: int) -> None:
    """Purge again from data that was restored as of `change`, and adopt the backup's own purges."""
    ours = _read_purges(writer.session)
    for one in [one for row in theirs if (one := Purge(*row)) not in ours]:
        writer.run("INSERT INTO purges VALUES ($1, $2, $3)", *one)
    for one in ours:
        _erase(writer, one, fully=change < one.change)


def _erase(writer: PostgresWriter, purge: Purge, *, fully: bool) -> None:
    """Remove the purged records. See `shared.apply_purge`."""

    def matching(table: str, before: int | None) -> list[RecordKey]:
        sql = f"""SELECT c.name, r.id FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) w (collection, name,
            id),
            {by_id(table, "w.id")} r, collections c WHERE c.key = r.collection
            AND (c.id = w.collection OR w.name IN (c.name, '')) AND ($4::bigint IS NULL OR r.change < $4)"""
        columns = map(wire.strings, zip(*json.loads(purge.records), strict=True))
        return [RecordKey(*row) for row in writer.session.rows(sql, *columns, before)]

    shared.apply_purge(writer, matching, purge.change, json.loads(purge.marks), fully=fully)
