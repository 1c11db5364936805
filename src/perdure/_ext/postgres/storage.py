"""The `Storage` protocol for PostgreSQL: the database, plus its backups, purges and maintenance."""

import os
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from perdure._base import failures
from perdure._base.errors import Error, NotAllowed, Notice
from perdure._base.filters import Filter
from perdure._core.team import Member, Role
from perdure._ext.postgres import backups, roles, schema, vector_indexes
from perdure._ext.postgres.database import PostgresDatabase
from perdure._ext.postgres.reader import PostgresReader
from perdure._ext.postgres.writer import PostgresWriter, make_token
from perdure._storage.protocol import BackupStatus, RecordKey, Snapshot, StateValues, Unembedded

# Long enough for a slow laptop to embed a batch. After that, the claims of a killed client expire.
_CLAIM_SECONDS = 60
# Vector indexes are built only after this long without a bulk load, because more vectors may follow.
_QUIET_SECONDS = 30
_INDEXING_INTERVAL_SECONDS = 30.0


class PostgresStorage(PostgresDatabase):
    def __init__(self, folder: str, *, create: bool = True) -> None:
        super().__init__(folder, create=create)
        self._holder, self._has_claimed = make_token() // 2, False
        self._indexing: threading.Thread | None = None
        self._last_indexing = -_INDEXING_INTERVAL_SECONDS
        self._after_load: threading.Timer | None = None

    def _follow_write(self, writer: PostgresWriter, wait: float | None) -> None:
        super()._follow_write(writer, wait)
        keys = writer.state.last_record + writer.state.last_passage + writer.taken_keys
        # A write with a short wait is a side effect of a search or a hook, and those start no build.
        if writer.has_loaded and keys >= vector_indexes.MIN_VECTORS and wait is None:
            # A program that runs without the daemon needs its index too. Each load restarts the timer.
            self._cancel_timer()
            timer = threading.Timer(_QUIET_SECONDS, self._maintain_indexes)
            timer.daemon = True
            timer.start()
            self._after_load = timer

    def _cancel_timer(self) -> None:
        if self._after_load:
            self._after_load.cancel()

    def backup_status(self) -> BackupStatus:
        return backups.read_status(self)

    def backup(self, destination: str | None) -> Snapshot:
        return backups.backup(self, destination)

    def purge(self, record_keys: Sequence[RecordKey], state: StateValues) -> list[str]:
        return backups.purge(self, record_keys, state)

    def has_traces(self, id: str) -> bool:
        return backups.has_traces(self.folder, id)

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        with self.translate_errors(), self.pool.acquire(schema.STATE) as (session, found):
            reader = PostgresReader(session, self._state(found), self.client)
            if reader.rights.role == "reader":
                return []
            claimed = reader.claim(selection, limit, among, self._holder + os.getpid(), _CLAIM_SECONDS)
        self._has_claimed |= bool(claimed)
        return claimed

    def list_members(self) -> list[Member]:
        with self.read() as reader:
            return roles.list_members(reader.session)

    def set_role(self, login: str, role: Role | None, machine: str | None) -> None:
        with self.translate_errors(), self.pool.acquire("BEGIN") as (session, _):
            roles.set_role(session, login, role, machine)
            session.run("COMMIT")

    def maintain(self) -> None:
        is_quiet = f"""SELECT loaded < now() - interval '{_QUIET_SECONDS} seconds'
            AND NOT pg_is_in_recovery() AND r.last_value + p.last_value >= {vector_indexes.MIN_VECTORS}
            FROM state, record_keys r, passage_keys p"""
        with self.translate_errors(), self.pool.acquire(is_quiet) as (_, found):
            if found == [(True,)]:
                self._start_indexing()

    def compact(self) -> None:
        try:
            with self.read_primary() as reader:
                roles.require_owner(reader.session, "vacuum them and build their indexes")
        except NotAllowed as error:  # This machine's private half was compacted all the same.
            warnings.warn(f"The team's tables were not compacted. {error}", Notice, stacklevel=1)
            return
        with self.maintenance_session(wait=float("inf")) as session:
            session.run_alone(f"VACUUM (ANALYZE) {', '.join(schema.CONTENT)}")
            vector_indexes.maintain(session)
        self.client.cache = {}

    def _start_indexing(self) -> None:
        is_running = self._indexing and self._indexing.is_alive()
        if not is_running and time.monotonic() > self._last_indexing + _INDEXING_INTERVAL_SECONDS:
            self._last_indexing = time.monotonic()
            self._indexing = threading.Thread(target=self._maintain_indexes, name="indexing", daemon=True)
            self._indexing.start()

    def _maintain_indexes(self) -> None:
        with self._record_failures("vector index"), self.maintenance_session(wait=0) as session:
            vector_indexes.maintain(session)
            failures.clear(self.folder, "vector index")

    def close(self) -> None:
        self._cancel_timer()
        self.replicas.close()
        if self._has_claimed and not self.pool.closed:
            release = f"""UPDATE backlog SET until = NULL WHERE passage IN (SELECT passage FROM backlog
                WHERE holder = {self._holder + os.getpid()} FOR UPDATE SKIP LOCKED)"""
            # If this fails, the claims expire.
            with suppress(psycopg.Error, Error), self.pool.acquire(release):
                pass
        self.pool.close()
