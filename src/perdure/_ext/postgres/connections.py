"""One connection to the server, and translating the driver's errors.

Behind a pooler in transaction mode, each transaction may get another of the server's connections. So there a
session sends its settings with every transaction, leaves none behind, and prepares no statement.
"""

import functools
import os
import re
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from perdure._base.errors import Busy, Damaged, Error, StorageFailed
from perdure._base.location import Server
from perdure._ext.postgres import refusals, wire
from perdure._storage import damage
from perdure._storage.protocol import T, Unreachable

FROZEN_SECONDS = 20
"""A writer that is idle for this long is disconnected, before the waiting writers time out."""

POOLER_SECONDS = 10.0
"""While its server is down, PgBouncer takes statements and holds them for two minutes."""

# These apply unless the URL says otherwise. A server that has vanished is given up after 15 seconds.
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
# Plans are cached, because planning takes longer than most statements. Sequential scans are off, so that a
# plan made for a small table is still fast when the table is large.
_SETTINGS = {
    "jit": "off",
    "enable_seqscan": "off",
    "random_page_cost": "1.1",
    "work_mem": "32MB",
    "plan_cache_mode": "force_generic_plan",
    "client_min_messages": "error",
}
_KEEPALIVES = {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}
_INSPECT = """SELECT pg_backend_pid(), current_setting('synchronous_commit'), t.oid,
    t.typnamespace::regnamespace::text FROM (SELECT) one LEFT JOIN (pg_extension e JOIN pg_type t
        ON t.typnamespace = e.extnamespace AND t.typname = e.extname AND e.extname = 'vector') ON true"""
_ADAPTERS = wire.adapters()


class NoAnswer(psycopg.OperationalError):
    """A statement's deadline has passed."""


class Connection(psycopg.Connection[Any]):
    session: "Session"
    deadline: float | None = None

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._limit(gen, self.deadline) if self.deadline else gen, *arguments, **options)

    def _limit(self, gen: PQGen[T], deadline: float) -> PQGen[T]:
        """psycopg resumes a waiting generator ten times a second."""
        try:
            state = next(gen)
            while time.monotonic() < deadline:
                state = gen.send((yield state))
        except StopIteration as end:
            return cast(T, end.value)
        raise NoAnswer("there was no answer in time")


class Session:
    """One connection. Queued statements are sent together with the next one whose result is needed."""

    def __init__(self, server: Server, options: dict[str, str]) -> None:
        given = psycopg.conninfo.conninfo_to_dict(server.url)
        defaults: dict[str, Any] = dict(_DEFAULTS)
        if "," in str(given.get("host", os.environ.get("PGHOST"))):  # Of several hosts, find the primary.
            defaults["target_session_attrs"] = os.environ.get("PGTARGETSESSIONATTRS", "primary")
        if "PGCONNECT_TIMEOUT" in os.environ:
            del defaults["connect_timeout"]
        chosen: dict[str, Any] = {
            name: value for name, value in defaults.items() if name not in given
        } | options
        self.connection = Connection.connect(
            server.url,
            autocommit=True,
            prepare_threshold=None,
            context=_ADAPTERS,
            cursor_factory=psycopg.RawCursor,
            client_encoding="UTF8",
            fallback_application_name="perdure",
            **chosen,
        )
        self.connection.session = self
        self.vector_oid = 0
        self.queries = 0
        """How many times a result was asked for."""
        self.opened, self.last_used = time.monotonic(), time.time()
        self._is_pooled = False
        self._local: dict[str, str] = {}  # Behind a pooler, what each transaction sets.
        self._queued: list[tuple[str, tuple[Any, ...]]] = []
        self._parts: dict[str, tuple[str, tuple[Any, ...]]] = {}
        self._is_ending = False

    def set_up(self) -> None:
        """`vector_oid` stays 0 if the database lacks pgvector."""
        [(process, durability, vector_oid, extensions)] = self._script_within(_INSPECT, POOLER_SECONDS)
        self.vector_oid = vector_oid or 0
        # A pooler makes up the process id that it tells a client.
        self._is_pooled = process != self.connection.info.backend_pid
        self.connection.prepare_threshold = None if self._is_pooled else 2
        settings = _SETTINGS | ({"search_path": f"perdure, {extensions}"} if extensions else {})
        if durability == "off":
            settings["synchronous_commit"] = "on"
        self.set(**settings, **({} if self._is_pooled else _KEEPALIVES))

    def set(self, **settings: str) -> None:
        """Change settings for as long as this session lasts."""
        if self._is_pooled:
            self._local |= settings
        if not (self._is_pooled and self._is_idle()):
            self.script(_format_settings(settings, "LOCAL" * self._is_pooled))

    def _is_idle(self) -> bool:
        return self.connection.pgconn.transaction_status == TransactionStatus.IDLE

    def script(self, sql: str) -> list[Any]:
        """Several statements without parameters, in one round trip. Return the rows of the last."""
        self.queries += 1
        if self._local and self._is_idle():
            sql = _format_settings(self._local, "LOCAL") + sql
        cursor = self.connection.execute(sql, prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def begin(self, sql: str, wait: float) -> list[Any]:
        """Like `script`, for a transaction's first statements, which may wait for that long."""
        return self._script_within(sql, wait + POOLER_SECONDS) if self._is_pooled else self.script(sql)

    def _script_within(self, sql: str, seconds: float) -> list[Any]:
        self.connection.deadline = time.monotonic() + seconds
        try:
            return self.script(sql)
        except NoAnswer:
            self.close()
            raise
        finally:
            self.connection.deadline = None

    def queue(self, sql: str, *parameters: Any) -> None:
        self._queue_parts()
        self._queued.append((sql, parameters))

    def queue_part(self, table: str, sql: str, *parameters: Any) -> None:
        """Queue a change that need not see the parts next to it. They go as one statement, to save time."""
        if table in self._parts:
            self._queue_parts()
        self._parts[table] = sql, parameters

    def _queue_parts(self) -> None:
        if parts := list(self._parts.values()):
            sql = _join_statements(tuple((sql, len(parameters)) for sql, parameters in parts))
            self._queued.append((sql, tuple(one for _, parameters in parts for one in parameters)))
            self._parts = {}

    def run(self, sql: str, *parameters: Any) -> psycopg.Cursor[Any]:
        self.queries += 1
        self._queue_parts()
        if self._local and self._is_idle():  # A pipeline is one transaction.
            calls = (f"set_config('{name}', {_quote(value)}, true)" for name, value in self._local.items())
            self._queued.insert(0, (f"SELECT {', '.join(calls)}", ()))
        if not self._queued:
            return self.connection.execute(sql, parameters, binary=True)
        queued, self._queued = [*self._queued, (sql, parameters)], []
        with self.connection.pipeline():
            return [self.connection.execute(*statement, binary=True) for statement in queued][-1]

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        return self.run(sql, *parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        row = self.run(sql, *parameters).fetchone()
        return row[0] if row else None

    def run_alone(self, sql: str, **settings: int) -> None:
        """Run a statement that no transaction may hold, such as VACUUM, with settings that end with it.

        They are set and reset within one pipeline, for which a pooler keeps one of the server's connections.
        """
        given = {"statement_timeout": 0, "lock_timeout": 0} | settings
        wanted = self._local | {name: str(value) for name, value in given.items()}
        setting = [_format_settings({name: value}) for name, value in wanted.items()]
        resetting = [f"RESET {name}" for name in wanted]
        link = self.connection.pgconn
        link.enter_pipeline_mode()
        # After an error the server skips the rest of the first part.
        for part in (["BEGIN", *setting, "COMMIT", sql, *resetting], resetting):
            for statement in part:
                link.send_query_params(statement.encode(), None)
            link.pipeline_sync()
        results: list[PGresult] = []
        while sum(one.status == ExecStatus.PIPELINE_SYNC for one in results) < 2:
            if (result := self._await_result()) is not None:
                results.append(result)
            elif self.connection.closed:
                raise psycopg.OperationalError("the server closed the connection")
        link.exit_pipeline_mode()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)

    def _await_result(self) -> PGresult | None:
        """Waiting inside libpq would block every thread."""
        link = self.connection.pgconn
        while link.is_busy():
            poll = select.poll()
            poll.register(link.socket, select.POLLIN)
            poll.poll()
            link.consume_input()
        return link.get_result()

    def end(self) -> None:
        """End a read-only transaction without waiting for the server's reply."""
        self.connection.pgconn.send_query(b"COMMIT")
        self._is_ending = True

    def abandon(self) -> None:
        self._queued, self._parts = [], {}
        try:
            self.resume()
            self.connection.rollback()
        except psycopg.Error:
            self.close()

    def resume(self) -> None:
        """Read the reply that `end` did not wait for."""
        while self._is_ending:
            self._is_ending = self._await_result() is not None

    def is_reusable(self) -> bool:
        return self._is_ending or self._is_idle()

    def close(self) -> None:
        self._is_ending = False
        self.connection.close()


@functools.lru_cache(maxsize=256)
def _join_statements(statements: tuple[tuple[str, int], ...]) -> str:
    """Each comes with the number of its parameters."""
    parts: list[str] = []
    offset = 0
    for sql, count in statements:
        pieces = re.split(r"(?<=\$)(\d+)", sql)
        pieces[1::2] = [str(offset + int(number)) for number in pieces[1::2]]
        parts.append(f"part{len(parts)} AS ({''.join(pieces)})")
        offset += count
    return f"WITH {', '.join(parts)} SELECT"


def _quote(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _format_settings(settings: dict[str, str], scope: str = "") -> str:
    """search_path is a list of names that are quoted already."""
    return "".join(
        f"SET {scope} {name} = {value if name == 'search_path' else _quote(value)};"
        for name, value in settings.items()
    )


def is_disconnect(error: psycopg.Error) -> bool:
    """Whether the connection was lost, as opposed to the server rejecting a statement."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P", "25P03", "25P04"))


@contextmanager
def translate_errors(location: str, outcome: str = "", folder: str | None = None) -> Iterator[None]:
    """Translate the driver's errors into perdure's. `outcome` tells the user what happened to the data.

    Damage is noted in `folder`, for `status`.
    """
    try:
        yield
    except psycopg.Error as error:
        translated = _translate(error, location, outcome)
        if folder and isinstance(translated, Damaged):
            damage.add(folder, translated)
        raise translated from None


def _translate(error: psycopg.Error, location: str, outcome: str) -> Error:
    cause = f"{describe_cause(error)}.{outcome and ' '}{outcome}"
    if is_disconnect(error):
        return Unreachable(f"The connection to {location} was lost: {cause} Try again.")
    match error:
        case errors.InsufficientPrivilege():
            return refusals.explain_refusal(error, location)
        case errors.ReadOnlySqlTransaction():
            return StorageFailed(f"The store in {location} is read-only: {cause} Name the primary server.")
        case errors.LockNotAvailable() | errors.DeadlockDetected():
            return Busy(f"Another program has locked the tables in {location}: {cause} Try again.")
        case (
            errors.UndefinedTable()
            | errors.UndefinedFunction()
            | errors.InvalidSchemaName()
            | errors.DataCorrupted()
            | errors.IndexCorrupted()
        ):
            return damage.damage_error(location, cause.removesuffix("."))
    return StorageFailed(f"The server at {location} failed: {cause} Its log may say more.")


def describe_cause(error: Exception | str) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
