"""Connecting to the server, pooling connections, and translating the driver's errors.

psycopg_pool does not fit. It connects in worker threads that log a refusal and retry, so a wrong password or
an unreachable server only shows as a timeout. It also does not handle forks, spends a round trip on checking
a connection, and closes one that is returned before its COMMIT is answered.
"""

import itertools
import os
import re
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from perdure._base.errors import Busy, Damaged, Error, InvalidInput, StorageFailed
from perdure._base.location import Server, list_servers, save_accepted_url
from perdure._ext.postgres import wire
from perdure._storage import damage
from perdure._storage.protocol import Unreachable

FROZEN_SECONDS = 20
"""A writer that is idle for this long is disconnected, before the waiting writers time out."""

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
_SETTINGS = """SET jit = off; SET enable_seqscan = off; SET random_page_cost = 1.1; SET work_mem = '32MB';
    SET plan_cache_mode = force_generic_plan;
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET client_min_messages = error;
    SET hnsw.iterative_scan = relaxed_order; SET hnsw.scan_mem_multiplier = 2;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    """
_FIND_VECTOR = """SELECT t.oid, set_config('search_path', 'perdure, ' || t.typnamespace::regnamespace, false)
    FROM pg_extension e JOIN pg_type t ON t.typnamespace = e.extnamespace AND t.typname = e.extname
    WHERE e.extname = 'vector'"""

_CONNECTIONS = 8
# After this long a thread opens an extra connection, because it may be waiting for one that it holds itself.
_CONNECTION_WAIT_SECONDS = 1.0
_IDLE_SECONDS = 60.0
_WRONG_PASSWORD = "password authentication failed|no password supplied"
_ADVICE = {
    _WRONG_PASSWORD: "Give the right password in the URL, in PGPASSWORD or in ~/.pgpass.",
    r"database .* does not exist": "Correct its name, or create it with `createdb`.",
    r"role .* does not exist|not permitted to log in|authentication failed": "Check the role in the URL.",
    "permission denied": "Have its owner grant the role CONNECT on the database.",
    "too many|connection slots": "Raise the server's max_connections.",
    "pg_hba.conf": "Have the server's pg_hba.conf allow this role from this address.",
    "certificate|does not support SSL": "Check sslmode and sslrootcert in the URL, and the server's TLS.",
    "invalid .*(value|option|parameter)|definition of service|service file": "Correct the URL.",
}
_ADAPTERS = wire.adapters()


class Session:
    """One connection. Queued statements are sent together with the next one whose result is needed."""

    def __init__(self, server: Server) -> None:
        given = psycopg.conninfo.conninfo_to_dict(server.url)
        defaults: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in given}
        if "PGCONNECT_TIMEOUT" in os.environ:
            defaults.pop("connect_timeout", None)
        self.connection = psycopg.connect(
            server.url,
            autocommit=True,
            prepare_threshold=2,
            context=_ADAPTERS,
            cursor_factory=psycopg.RawCursor,
            client_encoding="UTF8",
            fallback_application_name="perdure",
            **defaults,
        )
        self.vector_oid = 0
        self._queued: list[tuple[str, tuple[Any, ...]]] = []
        self._is_ending = False

    def set_up(self) -> None:
        """`vector_oid` stays 0 if the database lacks pgvector."""
        found = self.script(_SETTINGS + _FIND_VECTOR)
        self.vector_oid = found[0][0] if found else 0

    def script(self, sql: str) -> list[Any]:
        """Several statements without parameters, in one round trip. Return the rows of the last."""
        cursor = self.connection.execute(sql, prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def queue(self, sql: str, *parameters: Any) -> None:
        self._queued.append((sql, parameters))

    def run(self, sql: str, *parameters: Any) -> psycopg.Cursor[Any]:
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

    def end(self) -> None:
        """End a read-only transaction without waiting for the server's reply."""
        self.connection.pgconn.send_query(b"COMMIT")
        self._is_ending = True

    def abandon(self) -> None:
        self._queued = []
        try:
            self.connection.rollback()
        except psycopg.Error:
            self.close()

    def resume(self) -> None:
        """Read the reply that `end` did not wait for. Waiting inside libpq would block every thread."""
        link = self.connection.pgconn
        while self._is_ending:
            if link.is_busy():
                poll = select.poll()
                poll.register(link.socket, select.POLLIN)
                poll.poll()
                link.consume_input()
            else:
                self._is_ending = link.get_result() is not None

    def is_reusable(self) -> bool:
        return (
            self._is_ending or self.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
        )

    def close(self) -> None:
        self.connection.close()


class Pool:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.location = list_servers(folder)[0].location
        self.closed = False
        # By process: a forked child neither uses its parent's connections nor closes them.
        self._idle: dict[int, list[tuple[float, Session]]] = {}
        self._slots: dict[int, threading.Semaphore] = {}

    def connect(self) -> Session:
        """Open a connection that the caller closes. The URL is reread, so a new password takes effect."""
        if self.closed:
            raise StorageFailed("The store is closed. Open it again.")
        refusals = []
        for server in list_servers(self._folder):
            try:
                session = Session(server)
            except (psycopg.Error, UnicodeError) as error:
                refusals.append(self._refusal(error))
                if re.search(_WRONG_PASSWORD, str(error)):
                    continue
                break
            save_accepted_url(self._folder, server)
            self._folder = str(self._folder)  # Drop the attached URL, and read it from the file from now on.
            try:
                session.set_up()
            except BaseException:
                session.close()
                raise
            return session
        raise refusals[0]

    def _refusal(self, error: Exception) -> Error:
        if isinstance(error, psycopg.ProgrammingError | UnicodeError):  # These would quote the URL.
            return InvalidInput(
                f"{self.location} has an option or a character that libpq does not accept. Correct it."
            )
        # The error has a line for each address that was tried. Its first line repeats the last attempt.
        first, *others = str(error).split("\n")
        lines = [first, *(line for line in others if "failed: " in line)]
        causes = [_cause(line).rpartition("failed: ")[2].removeprefix("FATAL: ") for line in lines]
        for cause, (pattern, advice) in itertools.product(causes, _ADVICE.items()):
            if re.search(pattern, cause):
                return StorageFailed(f"Cannot connect to {self.location}: {cause}. {advice}")
        return Unreachable(
            f"Cannot reach {self.location}: {causes[0]}. Check the host, the port and the network, and that "
            "the server is running."
        )

    @contextmanager
    def acquire(self, opening: str) -> Iterator[tuple[Session, list[Any]]]:
        """Run `opening` on a pooled session, and yield both it and the rows. `opening` may be run twice."""
        pid = os.getpid()
        slots = self._slots.get(pid) or self._slots.setdefault(pid, threading.Semaphore(_CONNECTIONS))
        has_slot = slots.acquire(timeout=_CONNECTION_WAIT_SECONDS)
        try:
            while True:
                kept = self._take()
                session = kept or self.connect()
                try:
                    try:
                        session.resume()
                        rows = session.script(opening)
                    except psycopg.Error:
                        if kept and session.connection.closed:
                            continue  # The idle connection was lost. Try another.
                        raise
                    yield session, rows
                    return
                except Exception:
                    session.abandon()
                    raise
                except BaseException:  # Ctrl-C may have come in the middle of a message.
                    session.close()
                    raise
                finally:
                    self._release(session)
        finally:
            if has_slot:
                slots.release()

    def _take(self) -> Session | None:
        self.trim()
        with suppress(IndexError):
            return self._idle.setdefault(os.getpid(), []).pop()[1]
        return None

    def _release(self, session: Session) -> None:
        idle = self._idle.setdefault(os.getpid(), [])
        if session.is_reusable() and not self.closed and len(idle) < _CONNECTIONS:
            idle.append((time.time(), session))  # The wall clock also counts a laptop's sleep.
        else:
            session.close()

    def trim(self) -> None:
        """Close the connections that have been idle for too long."""
        idle = self._idle.get(os.getpid(), [])
        with suppress(IndexError):
            while self.closed or idle[0][0] < time.time() - _IDLE_SECONDS:
                idle.pop(0)[1].close()

    def close(self) -> None:
        self.closed = True
        self.trim()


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
    cause = f"{_cause(error)}.{outcome and ' '}{outcome}"
    if is_disconnect(error):
        return Unreachable(f"The connection to {location} was lost: {cause} Try again.")
    match error:
        case errors.InsufficientPrivilege():
            return StorageFailed(
                f"The role lacks rights in {location}: {cause} Make it the database's owner, or a member "
                "of the role that is."
            )
        case errors.ReadOnlySqlTransaction():
            return StorageFailed(f"The store in {location} is read-only: {cause} Name the primary server.")
        case errors.LockNotAvailable() | errors.DeadlockDetected():
            return Busy(f"Another program has locked the tables in {location}: {cause} Try again.")
        case (
            errors.UndefinedTable()
            | errors.UndefinedFunction()
            | errors.DataCorrupted()
            | errors.IndexCorrupted()
        ):
            return damage.damage_error(location, cause.removesuffix("."))
    return StorageFailed(f"The server at {location} failed: {cause} Its log may say more.")


def _cause(error: Exception | str) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
