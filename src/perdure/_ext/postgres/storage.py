"""A team's store: opening it, reading it, and the one doorway through which it is written."""

import getpass
import os
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from perdure._base import failures, limits, team_folder
from perdure._base.errors import Busy, Error, NotFound, Notice
from perdure._base.filters import Filter
from perdure._ext.postgres import hnsw, lock, schema
from perdure._ext.postgres.connections import Pool, Session, explained
from perdure._ext.postgres.reader import Client, PostgresReader
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter, token
from perdure._storage.protocol import BackupStatus, RecordKey, Snapshot, StateValues, Unembedded

# Long enough for a slow laptop to embed a batch. After it, what a killed client had claimed is free again.
_CLAIM_SECONDS = 60
# Housekeeping leaves the graphs alone while vectors are still arriving in bulk.
_QUIET_SECONDS = 30
_TENDING_SECONDS = 30.0
_FEWEST_ANALYZED = 1024
_VIEW = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {schema.STATE}"


class PostgresStorage:
    def __init__(self, folder: str, *, create: bool = True) -> None:
        self.folder = str(folder)
        self.pool = Pool(folder)
        self.location = self.pool.location
        machine = team_folder.machine_name(folder)
        self.machine: str | None = machine
        self.author: str | None = f"{_user()}@{machine}"
        self.client = Client(machine, self.author, self._tend_in_background)
        self._holder, self._has_claimed = token() // 2, False
        self._tending: threading.Thread | None = None
        self._tended = -_TENDING_SECONDS
        try:
            with self.explained():
                self._open(create)
        except BaseException:
            self.pool.close()
            raise

    def explained(self, outcome: str = "") -> AbstractContextManager[None]:
        return explained(self.location, outcome, self.folder)

    def _open(self, create: bool) -> None:
        with (
            suppress(errors.UndefinedTable, errors.UndefinedColumn),
            self.pool.lend(schema.STATE) as (_, found),
        ):
            if found and found[0][0] == len(schema.MIGRATIONS):
                team_folder.remembered(self.folder, "store", found[0][1])
                return
        with lock.held(self.pool, limits.WRITE_WAIT_SECONDS, "SELECT") as (session, _):
            if not create and not schema.exists(session):
                raise NotFound(f"There is no store in {self.location}. Name its database with --store.")
            is_new = schema.migrate(session, self.location)
            store = session.script(f"COMMIT; {schema.STATE}")[0][1]
            session.close()  # Those who waited for the turn may have connected before pgvector was there.
        if team_folder.remembered(self.folder, "store", store) != store and is_new:
            message = f"{self.location} held a store before, and it is gone. This one is new and empty."
            failures.record(self.folder, "opening", f"{message} `perdure restore` brings back a backup.")
            warnings.warn(message, Notice, stacklevel=1)

    def _state(self, found: list[Any]) -> State:
        if not found:
            raise schema.lost_state(self.location)
        schema.require_known(found[0][0], self.location)  # A newer perdure may have migrated it.
        return State(*found[0])

    @contextmanager
    def read(self) -> Iterator[PostgresReader]:
        with self.explained(), self.pool.lend(_VIEW) as (session, found):
            yield PostgresReader(session, self._state(found), self.client)
            session.end()

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[PostgresWriter]:
        wait = limits.WRITE_WAIT_SECONDS if wait is None else wait
        with (
            self.explained("Nothing was written."),
            lock.held(self.pool, wait, schema.STATE) as (session, found),
        ):
            before = self._state(found)
            writer = PostgresWriter(session, before, self.client)
            yield writer
            if not writer.has_written:
                session.end()
                return
            receipt = token()
            writer.finish(receipt)
            lock.commit(self.pool, session, writer.state.edition, receipt, wait)
        sizes = [
            (max(state.last_record + state.last_passage, _FEWEST_ANALYZED)).bit_length() // 2
            for state in (before, writer.state)
        ]
        if sizes[0] < sizes[1]:  # The store has grown fourfold, and autovacuum may not notice for a minute.
            tables = ", ".join(schema.CONTENT)
            with self._recording("statistics"), self.pool.lend(f"ANALYZE (SKIP_LOCKED) {tables}"):
                pass

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        with self.explained(), self.pool.lend(schema.STATE) as (session, found):
            reader = PostgresReader(session, self._state(found), self.client)
            claimed = reader.claim(selection, limit, among, self._holder + os.getpid(), _CLAIM_SECONDS)
        self._has_claimed |= bool(claimed)
        return claimed

    def blocker(self) -> str | None:
        with self.explained():
            return lock.blocker(self.pool)

    # Upkeep

    @contextmanager
    def upkeep(self, wait: float) -> Iterator[Session]:
        """A connection of its own, with the lock that keeps two clients from changing the indexes at once."""
        with self.explained(), closing(self.pool.connect()) as session:
            deadline = time.monotonic() + wait
            # Waiting in the server would hold a snapshot, for which a concurrent build waits in turn.
            while not session.value(f"SELECT pg_try_advisory_lock({schema.UPKEEP})"):
                if time.monotonic() >= deadline:
                    raise Busy(
                        f"Another client is building an index, restoring or repairing in {self.location}, "
                        "so nothing was changed. Try again when it has finished."
                    )
                time.sleep(0.1)
            session.script("SET statement_timeout = 0")
            yield session

    def _tend_in_background(self) -> None:
        is_running = self._tending and self._tending.is_alive()
        if not is_running and time.monotonic() > self._tended + _TENDING_SECONDS:
            self._tended = time.monotonic()
            self._tending = threading.Thread(target=self._tend, name="graphs", daemon=True)
            self._tending.start()

    def _tend(self) -> None:
        with self._recording("vector index"), self.upkeep(wait=0) as session:
            hnsw.tend(session)
            failures.clear(self.folder, "vector index")

    @contextmanager
    def _recording(self, what: str) -> Iterator[None]:
        """For work that nobody asked for. `status` tells of a failure."""
        try:
            with self.explained():
                yield
        except Busy:
            pass  # Whoever is busy will see to it.
        except Error as error:
            if not self.pool.closed:
                failures.record(self.folder, what, str(error))

    def maintain(self) -> None:
        is_quiet = f"""SELECT loaded < now() - interval '{_QUIET_SECONDS} seconds'
            AND NOT pg_is_in_recovery() AND last_record + last_passage >= {hnsw.FEWEST} FROM state"""
        with self.explained(), self.pool.lend(is_quiet) as (_, found):
            if found == [(True,)]:
                self._tend_in_background()

    def compact(self) -> None:
        with self.upkeep(wait=float("inf")) as session:
            session.script(f"VACUUM (ANALYZE) {', '.join(schema.CONTENT)}")
            hnsw.tend(session)
        self.client.facts = {}

    def size(self) -> int:
        sql = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relnamespace = 'perdure'::regnamespace AND relkind = 'r'"""
        with self.explained(), self.pool.lend(sql) as (_, found):
            return int(found[0][0])

    def copies(self) -> BackupStatus:
        from perdure._ext.postgres import snapshots

        return snapshots.copies(self)

    def backup(self, destination: str | None) -> Snapshot:
        from perdure._ext.postgres import snapshots

        return snapshots.backup(self, destination)

    def purge(self, addresses: Sequence[RecordKey], marks: StateValues) -> list[str]:
        from perdure._ext.postgres import purge

        return purge.purge(self, addresses, marks)

    def has_traces(self, id: str) -> bool:
        from perdure._ext.postgres import snapshots

        return snapshots.have_traces(self.folder, id)

    def close(self) -> None:
        if self._has_claimed and not self.pool.closed:
            release = f"""UPDATE backlog SET until = NULL WHERE passage IN (SELECT passage FROM backlog
                WHERE holder = {self._holder + os.getpid()} FOR UPDATE SKIP LOCKED)"""
            with suppress(psycopg.Error, Error), self.pool.lend(release):  # Else the claims run out.
                pass
        self.pool.close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return str(os.getuid())
