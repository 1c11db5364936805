"""Backups: every table as of one moment, in a ZIP file that needs no pg_dump to write or to restore."""

import json
import os
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

from perdure._base import limits
from perdure._base.errors import Damaged, NotFound, Notice, StorageFailed
from perdure._base.filters import Filter
from perdure._base.paths import PRIVACY_TOPICS, SHARED
from perdure._base.platform import sync, sync_folder
from perdure._ext.postgres import hnsw, lock, purge, schema, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.reader import PostgresReader
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter, token
from perdure._storage import backup_paths, damage
from perdure._storage.protocol import BackupStatus, Restored, Snapshot

if TYPE_CHECKING:
    from perdure._ext.postgres.storage import PostgresStorage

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


def own(folder: str) -> list[str]:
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
    manual = [one for one in own(folder) if one.endswith("-manual.zip") and _store_of(one) == store]
    for old in sorted(manual, key=lambda one: one == newest)[:-_KEPT]:
        if not flaw(old):
            os.unlink(old)


def backup(storage: "PostgresStorage", destination: str | None) -> Snapshot:
    with storage.read() as reader:
        if destination in (None, os.path.join(storage.folder, "backups")):
            path = _new(storage.folder, reader, "manual")
        else:
            path = backup_paths.target(
                destination or "", storage.folder, ".zip", lambda old: _store_of(old) == reader.state.store
            )
        snapshot = _save(reader, path)
    with _writing(storage.folder):
        _prune(storage.folder, reader.state.store, path)
    try:
        with storage.explained(), storage.pool.lend("SELECT") as (session, _):
            _note(session, storage, path)
    except StorageFailed as error:  # A full or read-only server is when a backup is most wanted.
        warnings.warn(
            f"The store cannot note this backup, so a purge will not name it. {error}", Notice, stacklevel=1
        )
    return snapshot


def _note(session: Session, storage: "PostgresStorage", path: str) -> None:
    known = session.rows("SELECT path FROM backups WHERE machine = $1", storage.machine)
    for (old,) in known:
        if old == path or not backup_paths.may_exist(old):
            session.later("DELETE FROM backups WHERE machine = $1 AND path = $2", storage.machine, old)
    session.run("INSERT INTO backups VALUES ($1, $2, now())", storage.machine, path)


def _new(folder: str, reader: PostgresReader, why: str) -> str:
    with _writing(folder):
        os.makedirs(os.path.join(folder, "backups"), 0o700, exist_ok=True)
    return os.path.join(folder, "backups", f"{backup_paths.stamp()}-c{reader.change()}-{why}.zip")


def _store_of(path: str) -> str | None:
    with suppress(OSError, *_UNREADABLE), zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read(_MANIFEST))["state"]["store"])
    return None


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageFailed(f"{path} cannot be written: {error.strerror}. Name another place.") from None


@contextmanager
def _drafted(path: str) -> Iterator[IO[bytes]]:
    """A private file, which can be read back, and which takes the name if the block ends well."""
    descriptor, draft = tempfile.mkstemp(".partial", "perdure-", os.path.dirname(path))
    try:
        with open(descriptor, "w+b") as file:
            yield file
            sync(descriptor)
        os.replace(draft, path)
        sync_folder(os.path.dirname(path))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _save(reader: PostgresReader, path: str) -> Snapshot:
    """The file takes its name only once it has been read back against its checksums."""
    records = reader.count(Filter())
    counts = {}
    with _writing(path), _drafted(path) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for table in schema.CONTENT:
                cursor = reader.session.connection.cursor()
                with (
                    archive.open(table, "w", force_zip64=True) as member,
                    cursor.copy(f"COPY {table} TO STDOUT (FORMAT binary)") as copy,
                ):
                    buffer = bytearray()
                    for row in copy:
                        buffer += row
                        if len(buffer) > limits.MB:
                            member.write(buffer)
                            buffer.clear()
                    member.write(buffer)
                counts[table] = cursor.rowcount
            purges = purge.listed(reader.session)
            archive.writestr(
                _MANIFEST, json.dumps({"state": reader.state._asdict(), "rows": counts, "purges": purges})
            )
        file.flush()
        if counts["records"] != records:
            raise Damaged(
                "The table of records and its index disagree, so no backup was made. Run `perdure repair`."
            )
        _verified(file, path)
    return Snapshot(path, records)


def _verified(file: str | IO[bytes], path: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"its part {broken} fails its checksum")
            manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST))
            schema.require_known(manifest["state"]["format"], path)
            for table in schema.CONTENT:
                archive.getinfo(table)
            return manifest
    except (OSError, *_UNREADABLE) as error:
        raise Damaged(f"{path} is not a sound backup of a team's store ({error}).") from None


def flaw(path: str) -> str | None:
    try:
        _verified(path, path)
    except Damaged as error:
        return str(error)
    return None


def restore(storage: "PostgresStorage", snapshot: str) -> Restored:
    """One transaction replaces every row, so readers see the old store until they see the new one."""
    candidates = [snapshot, os.path.join(storage.folder, "backups", snapshot)]
    path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
    if path is None:
        raise NotFound(f"There is no snapshot {snapshot}. This machine's are in {storage.folder}/backups.")
    try:
        manifest = _verified(path, path)
    except Damaged as error:
        raise Damaged(
            f"{error} Nothing was changed. Name another one. A folder store's snapshot is restored to a "
            "folder, and brought here by `perdure migrate`."
        ) from None
    with storage.upkeep(limits.WRITE_WAIT_SECONDS) as upkeep:
        if schema.missing(upkeep):
            upkeep.script(schema.TABLES)
        hnsw.drop_all(upkeep)  # They are for the old spaces, and are built again when they are needed.
        with storage.write() as writer, zipfile.ZipFile(path) as archive:
            session = writer.session
            session.script(lock.UNHURRIED)
            kept = None
            if writer.change():
                kept = _save(writer, _new(storage.folder, writer, "replaced")).path
                _note(session, storage, kept)
            with _keeping_privacy(writer):
                for table in schema.CONTENT:
                    _load(session, archive, table, manifest["rows"][table])
            theirs, ours = State(**manifest["state"]), writer.state
            for step in schema.MIGRATIONS[theirs.format :]:
                session.script(step)
            writer.state = theirs._replace(
                format=ours.format,
                store=ours.store,
                change=max(ours.change, theirs.change) + 1,
                edition=max(ours.edition, theirs.edition + 1),
                catalogue=token(),
                last_space=max(ours.last_space, theirs.last_space),
            )
            writer.run("UPDATE backlog SET until = NULL")
            purge.honour(writer, manifest["purges"], theirs.change)
            records = writer.count(Filter())
    return Restored(path, records, kept)


@contextmanager
def _keeping_privacy(writer: PostgresWriter) -> Iterator[None]:
    """One person's restore must not start sending what another has since chosen to keep from the team."""
    sql = "SELECT topic, name, value FROM marks WHERE topic = ANY ($1::bytea[])"
    chosen = writer.session.rows(sql, wire.strings(PRIVACY_TOPICS))
    yield
    if writer.change():  # An empty database knows of no later choice.
        writer.run("DELETE FROM marks WHERE topic = $1", SHARED)
        for topic, name, value in chosen:
            writer.set_state(topic, {name: json.loads(value)})


def _load(session: Session, archive: zipfile.ZipFile, table: str, rows: int) -> None:
    cursor = session.connection.execute(f"DELETE FROM {table}")
    with archive.open(table) as member, cursor.copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        while chunk := member.read(limits.MB):
            copy.write(chunk)
    if cursor.rowcount != rows:
        raise Damaged(
            f"{archive.filename} lacks some of its {table}, so nothing was changed. Name another one."
        )


def rewrite(storage: "PostgresStorage", path: str, edit: Callable[[PostgresWriter], None]) -> None:
    """Change a backup. It is loaded into temporary tables, which hide the store's own from one connection."""
    manifest = _verified(path, path)
    state = State(**manifest["state"])
    with storage.explained(), closing(storage.pool.connect()) as session, zipfile.ZipFile(path) as archive:
        session.script(f"BEGIN; {lock.UNHURRIED}")
        for table in (*schema.CONTENT, "state", "receipts"):
            indexes = "" if table == "vectors" else "INCLUDING INDEXES"  # No graph is needed.
            session.script(f"CREATE TEMPORARY TABLE {table} (LIKE perdure.{table} {indexes})")
        session.script("ALTER TABLE pg_temp.vectors ADD PRIMARY KEY (key, space)")
        for table in schema.CONTENT:
            _load(session, archive, table, manifest["rows"][table])
        writer = PostgresWriter(session, state, storage.client)
        edit(writer)
        writer.finish(token())
        writer.state = state
        _save(writer, path)
        session.abandon()


def have_traces(folder: str, id: str) -> bool:
    field = len(id.encode()).to_bytes(4) + id.encode()
    for path in own(folder):
        with suppress(OSError, *_UNREADABLE), zipfile.ZipFile(path) as archive:
            for table in ("records", "versions"):
                with archive.open(table) as member:
                    window = b""
                    while chunk := member.read(limits.MB):
                        if field in (window := window[-len(field) :] + chunk):
                            return True
    return False


def copies(storage: "PostgresStorage") -> BackupStatus:
    """The server's WAL and checkpoints are its own affair, and need rights to see."""
    with storage.read() as reader:
        last, risks = reader.session.value("SELECT max(taken) FROM backups"), schema.risks(reader.session)
    return BackupStatus(
        wal_bytes=0,
        journal_bytes=0,
        backup_bytes=sum(map(os.path.getsize, own(storage.folder))),
        quarantine_bytes=0,
        last_checkpoint=None,
        last_snapshot=last,
        second_copy=None,
        warnings=damage.describe(storage.folder) + risks,
    )
