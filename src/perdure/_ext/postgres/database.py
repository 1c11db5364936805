"""A connection to a team's database: opening it, and its read and write transactions."""

import getpass
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from psycopg import errors

from perdure._base import failures, limits, location
from perdure._base.errors import Busy, Error, NotFound, Notice
from perdure._ext.postgres import lock, schema
from perdure._ext.postgres.connections import Pool, Session, translate_errors
from perdure._ext.postgres.reader import Client, PostgresReader
from perdure._ext.postgres.schema import State
from perdure._ext.postgres.writer import PostgresWriter, make_token

_FEWEST_ANALYZED = 1024
_VIEW = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {schema.STATE}"


class PostgresDatabase:
    def __init__(self, folder: str, *, create: bool = True) -> None:
        self.folder = str(folder)
        self.pool = Pool(folder)
        self.location = self.pool.location
        machine = location.read_machine_name(folder)
        self.machine: str | None = machine
        self.author: str | None = f"{_user()}@{machine}"
        self.client = Client(machine, self.author)
        try:
            with self.translate_errors():
                self._open(create)
        except BaseException:
            self.pool.close()
            raise

    def translate_errors(self, outcome: str = "") -> AbstractContextManager[None]:
        return translate_errors(self.location, outcome, self.folder)

    def _open(self, create: bool) -> None:
        with (
            suppress(errors.UndefinedTable, errors.UndefinedColumn),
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
        return State(*found[0])

    @contextmanager
    def read(self) -> Iterator[PostgresReader]:
        with self.translate_errors(), self.pool.acquire(_VIEW) as (session, found):
            yield PostgresReader(session, self._state(found), self.client)
            session.end()

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[PostgresWriter]:
        wait = limits.WRITE_WAIT_SECONDS if wait is None else wait
        with (
            self.translate_errors("Nothing was written."),
            lock.acquire(self.pool, wait, schema.STATE) as (session, found),
        ):
            before = self._state(found)
            writer = PostgresWriter(session, before, self.client)
            yield writer
            if not writer.has_written:
                session.end()
                return
            receipt = make_token()
            writer.finish(receipt)
            lock.commit(self.pool, session, writer.state.edition, receipt, wait)
        sizes = [
            (max(state.last_record + state.last_passage, _FEWEST_ANALYZED)).bit_length() // 2
            for state in (before, writer.state)
        ]
        if sizes[0] < sizes[1]:  # The store has grown fourfold, and autovacuum may not notice for a minute.
            tables = ", ".join(schema.CONTENT)
            with self._record_failures("statistics"), self.pool.acquire(f"ANALYZE (SKIP_LOCKED) {tables}"):
                pass

    def blocker(self) -> str | None:
        with self.translate_errors():
            return lock.blocker(self.pool)

    @contextmanager
    def maintenance_session(self, wait: float) -> Iterator[Session]:
        """A dedicated connection with the maintenance lock, so that only one client changes the indexes."""
        with self.translate_errors(), closing(self.pool.connect()) as session:
            deadline = time.monotonic() + wait
            # Poll. Waiting on the server would hold a snapshot, which would block a concurrent index build.
            while not session.value(f"SELECT pg_try_advisory_lock({schema.MAINTENANCE_LOCK})"):
                if time.monotonic() >= deadline:
                    raise Busy(
                        f"Another client is building an index, restoring or repairing in {self.location}, "
                        "so nothing was changed. Try again when it has finished."
                    )
                time.sleep(0.1)
            session.script("SET statement_timeout = 0")
            yield session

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


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return str(os.getuid())
