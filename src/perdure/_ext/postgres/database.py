"""A connection to a team's database: opening it, and its read and write transactions."""

import math
import random
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from perdure._base import failures, limits, location
from perdure._base.errors import Busy, Error, NotFound, Notice
from perdure._ext.postgres import lock, roles, schema
from perdure._ext.postgres.conflicts import Footprint, NeedsExclusive, ParallelWriter
from perdure._ext.postgres.connections import Session, translate_errors
from perdure._ext.postgres.pool import Pool
from perdure._ext.postgres.reader import Client, PostgresReader
from perdure._ext.postgres.replicas import Replicas
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter, make_token
from perdure._storage.protocol import T, Writer

_FEWEST_ANALYZED = 1024
# After this many conflicts a change takes the write lock alone, so that no writer starves.
_PARALLEL_ATTEMPTS = 3
_PAUSE_SECONDS = 0.005
# The server finishes an index build after its client has gone, and with it the lock.
_TRY_MAINTENANCE_LOCK = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = 0;
    SELECT pg_try_advisory_xact_lock({schema.MAINTENANCE_LOCK}) AND NOT EXISTS (
        SELECT FROM pg_stat_progress_create_index p JOIN pg_locks l USING (pid)
        WHERE p.datname = current_database() AND l.relation = to_regclass('perdure.vectors'))"""
_VIEW = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {schema.STATE}"


class _Conflict(Exception):
    """Another write changed what this one read."""

    def __init__(self, footprint: Footprint) -> None:
        self.footprint = footprint


class PostgresDatabase:
    def __init__(self, folder: str, *, create: bool = True) -> None:
        self.folder = str(folder)
        self.pool = Pool(folder)
        self.location = self.pool.location
        self.replicas = Replicas(self.folder, self.pool)
        try:
            with self.translate_errors():
                self._open(create)
                with self.pool.acquire("SELECT") as (session, _):
                    login, machine = roles.identify(session, location.read_machine_name(folder))
        except BaseException:
            self.pool.close()
            raise
        self.machine: str | None = machine
        self.author: str | None = f"{login}@{machine}"
        self.client = Client(machine, self.author)

    def translate_errors(self, outcome: str = "") -> AbstractContextManager[None]:
        return translate_errors(self.location, outcome, self.folder)

    def _open(self, create: bool) -> None:
        with (
            suppress(errors.InvalidSchemaName, errors.UndefinedFunction, errors.UndefinedTable),
            self.pool.acquire(schema.STATE) as (_, found),
        ):
            if found and found[0][0] == len(schema.MIGRATIONS):
                location.read_or_create(self.folder, "store", found[0][1])
                return
        with lock.acquire(self.pool, limits.WRITE_WAIT_SECONDS, "SELECT") as (session, _):
            if not create and not schema.exists(session):
                raise NotFound(f"There is no store in {self.location}. Name its database with --store.")
            is_new = schema.migrate(session, self.location)
            store = session.script(f"COMMIT; {schema.STATE}")[0][1]
            # Those who waited for the write lock may have connected before pgvector was there.
            session.close()
        if location.read_or_create(self.folder, "store", store) != store and is_new:
            message = f"{self.location} held a store before, and it is gone. This one is new and empty."
            failures.record(self.folder, "opening", f"{message} `perdure restore` brings back a backup.")
            warnings.warn(message, Notice, stacklevel=1)

    def _state(self, found: list[Any]) -> State:
        if not found:
            raise schema.lost_state_error(self.location)
        schema.require_known(found[0][0], self.location)  # A newer perdure may have migrated it.
        return State(*found[0][: len(State._fields)])

    def read(self) -> AbstractContextManager[PostgresReader]:
        return self._read(self.replicas)

    def read_primary(self) -> AbstractContextManager[PostgresReader]:
        """For backups and checks, which are long and concern the primary itself."""
        return self._read(self.pool)

    @contextmanager
    def _read(self, servers: Pool | Replicas) -> Iterator[PostgresReader]:
        with self.translate_errors(), servers.acquire(_VIEW) as (session, found):
            yield PostgresReader(session, self._state(found), self.client)
            session.end()

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[PostgresWriter]:
        with self.translate_errors("Nothing was written."), self._write(wait, is_shared=False) as writer:
            yield writer

    def transact(self, change: Callable[[Writer], T], wait: float | None = None) -> T:
        with self.translate_errors("Nothing was written."):
            for attempt in range(_PARALLEL_ATTEMPTS):
                try:
                    with self._write(wait, is_shared=True) as writer:
                        return change(writer)
                except _Conflict as conflict:
                    if conflict.footprint.reads_everything:  # It would lose to any write again.
                        break
                    time.sleep(random.random() * _PAUSE_SECONDS * 2**attempt)
                except (NeedsExclusive, errors.LockNotAvailable, errors.DeadlockDetected):
                    break
        with self.write(wait) as writer:
            return change(writer)

    @contextmanager
    def _write(self, wait: float | None, *, is_shared: bool) -> Iterator[PostgresWriter]:
        seconds, token = limits.WRITE_WAIT_SECONDS if wait is None else wait, make_token()
        opening = lock.acquire(self.pool, seconds, schema.WRITERS_STATE, token, is_shared=is_shared)
        with opening as (session, found):
            writer = (ParallelWriter if is_shared else PostgresWriter)(
                session, self._state(found), self.client
            )
            seen, writer.rights.role, record_key, passage_key = found[0][len(State._fields) :]
            if record_key:
                writer.spare_keys = {"record": [record_key], "passage": [passage_key]}
            parallel = writer if isinstance(writer, ParallelWriter) else None
            try:
                yield writer
                if parallel and parallel.needs_exclusive:
                    raise NeedsExclusive
                if writer.has_written:
                    writer.finish()
                    noted = parallel.footprint() if parallel else None
                    lock.queue_receipt(session, token, seen, noted, has_changed=writer.has_changed)
                    lock.commit(self.pool, session, token, seen, seconds)
            except (NeedsExclusive, errors.LockNotAvailable):
                raise
            except Exception as error:
                # Any error may come from seeing another write halfway through this one, or racing with it.
                if parallel:
                    footprint = parallel.footprint()
                    session.abandon()
                    with suppress(psycopg.Error):
                        is_known = isinstance(error, errors.SerializationFailure)
                        if is_known or lock.has_conflict(session, seen, footprint):
                            raise _Conflict(footprint) from None
                raise
            if not writer.has_written:
                if parallel and lock.has_conflict(session, seen, footprint := parallel.footprint()):
                    raise _Conflict(footprint)
                session.end()
                return
        self._follow_write(writer, wait)

    def _follow_write(self, writer: PostgresWriter, wait: float | None) -> None:
        before = writer.state.last_record + writer.state.last_passage
        sizes = [
            max(size, _FEWEST_ANALYZED).bit_length() // 2 for size in (before, before + writer.taken_keys)
        ]
        if sizes[0] < sizes[1]:  # The store has grown fourfold, and autovacuum may not notice for a minute.
            tables = ", ".join(schema.CONTENT)
            with (
                self._record_failures("statistics"),
                self.pool.acquire(f"ANALYZE (SKIP_LOCKED) {tables}", math.inf),
            ):
                pass

    def blocker(self) -> str | None:
        with self.translate_errors():
            return lock.blocker(self.pool)

    @contextmanager
    def maintenance_session(self, wait: float) -> Iterator[Session]:
        """A dedicated connection, while this is the only client that may change the indexes.

        The lock is in a transaction on a second connection, since a pooler keeps no lock beyond one.
        """
        with self.translate_errors(), closing(self.pool.connect()) as holder:
            deadline = time.monotonic() + wait
            # Poll. Waiting on the server would hold a snapshot, which would block a concurrent index build.
            while holder.script(_TRY_MAINTENANCE_LOCK) != [(True,)]:
                holder.abandon()
                if time.monotonic() >= deadline:
                    raise Busy(
                        f"Another client is building an index, restoring or repairing in {self.location}, "
                        "so nothing was changed. Try again when it has finished."
                    )
                time.sleep(0.1)
            try:
                with closing(self.pool.connect()) as session:
                    session.set(statement_timeout="0")
                    yield session
            finally:
                holder.abandon()

    @contextmanager
    def _record_failures(self, what: str) -> Iterator[None]:
        """For background work. A failure is recorded for `status` and not raised."""
        try:
            with self.translate_errors():
                yield
        except Busy:
            pass  # The lock's holder, or a later run, does the work.
        except Error as error:
            if not self.pool.closed:
                failures.record(self.folder, what, str(error))

    def size(self) -> int:
        sql = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relnamespace = 'perdure'::regnamespace AND relkind = 'r'"""
        with self.translate_errors(), self.pool.acquire(sql) as (_, found):
            return int(found[0][0])
