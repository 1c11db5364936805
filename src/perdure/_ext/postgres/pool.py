"""Opening connections, and keeping them in psycopg's pool."""

import itertools
import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import psycopg_pool

from perdure._base.errors import Error, InvalidInput, StorageFailed
from perdure._base.location import list_servers, save_accepted_url
from perdure._ext.postgres.connections import Connection, NoAnswer, Session, describe_cause, translate_errors
from perdure._storage.protocol import Unreachable

_CONNECTIONS = 8
# After this long a thread opens an extra connection, because it may be waiting for one that it holds itself.
_CONNECTION_WAIT_SECONDS = 1.0
_IDLE_SECONDS = 60.0
_CLOSING_SECONDS = 0.2
# `_Connections` overrides this private method. In a release without it, a read waits for its COMMIT.
_KEEPS_ENDING = hasattr(psycopg_pool.ConnectionPool, "_reset_connection")
_WRONG_PASSWORD = "(password|SASL) authentication failed|no password supplied"
_ADVICE = {
    _WRONG_PASSWORD: "Give the right password in the URL, in PGPASSWORD or in ~/.pgpass.",
    r"database .* does not exist|no such database": "Correct its name, or create it with `createdb`.",
    r"role .* does not exist|not permitted to log in|authentication failed": "Check the role in the URL.",
    "permission denied": "Have its owner grant the role CONNECT on the database.",
    "too many|connection slots": "Raise the server's max_connections.",
    "pg_hba.conf": "Have the server's pg_hba.conf allow this role from this address.",
    "certificate|does not support SSL": "Check sslmode and sslrootcert in the URL, and the server's TLS.",
    "invalid .*(value|option|parameter)|definition of service|service file": "Correct the URL.",
    "unsupported startup parameter": "The pooler refuses it. Remove it from the URL or from PGOPTIONS.",
}

# The pool logs each failure, which would reach the terminal. The caller gets it as an error.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class _Connector:
    """What psycopg's pool takes for a connection class."""

    def __init__(self, folder: str, options: dict[str, str]) -> None:
        self._folder, self._options = folder, options
        self.location: str = list_servers(folder)[0].location
        self.failure: tuple[float, Error] | None = None

    def connect(self, _: str = "") -> Connection:
        try:
            with translate_errors(self.location):
                return self.open_session().connection
        except Error as error:
            self.failure = time.monotonic(), error
            raise

    def open_session(self) -> Session:
        """The URL is reread, so a new password takes effect."""
        refusals = []
        for server in list_servers(self._folder):
            try:
                session = Session(server, self._options)
            except (psycopg.Error, UnicodeError) as error:
                refusals.append(self._explain(error))
                if re.search(_WRONG_PASSWORD, str(error)):
                    continue
                break
            try:
                save_accepted_url(self._folder, server)
                self._folder = str(self._folder)  # Drop the attached URL, and read the file from now on.
                session.set_up()
            except BaseException:
                session.close()
                raise
            return session
        raise refusals[0]

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, psycopg.ProgrammingError | UnicodeError):  # These would quote the URL.
            return InvalidInput(
                f"{self.location} has an option or a character that libpq does not accept. Correct it."
            )
        # The error has a line for each address that was tried. Its first line repeats the last attempt.
        first, *others = str(error).split("\n")
        lines = [first, *(line for line in others if "failed: " in line)]
        causes = [describe_cause(line).rpartition("failed: ")[2].removeprefix("FATAL: ") for line in lines]
        for cause, (pattern, advice) in itertools.product(causes, _ADVICE.items()):
            if re.search(pattern, cause):
                return StorageFailed(f"Cannot connect to {self.location}: {cause}. {advice}")
        return Unreachable(
            f"Cannot reach {self.location}: {causes[0]}. Check the host, the port and the network, and that "
            "the server is running."
        )


class _Connections(psycopg_pool.ConnectionPool[Connection]):
    """It closes at the first failure to connect, so that callers get the cause at once and not a timeout."""

    def __init__(self, connector: Any) -> None:
        super().__init__(
            connection_class=connector,
            min_size=0,
            max_size=_CONNECTIONS,
            open=True,
            max_idle=_IDLE_SECONDS,
            reconnect_timeout=-1,
            num_workers=1,
        )

    def reconnect_failed(self) -> None:
        threading.Thread(target=self.close, daemon=True).start()  # A worker cannot wait for itself.

    def _reset_connection(self, conn: Connection) -> None:
        """The pool would close a connection whose COMMIT is not answered yet. `Pool` closes the bad ones."""


def _close_own(by_process: dict[int, _Connections]) -> None:
    if connections := by_process.get(os.getpid()):
        connections.close(timeout=_CLOSING_SECONDS)


class Pool:
    def __init__(self, folder: str, options: dict[str, str] | None = None) -> None:
        """`options` replace those of the store's URL."""
        self._connector = _Connector(folder, options or {})
        # A forked child neither uses its parent's connections nor closes them.
        self._by_process: dict[int, _Connections] = {}
        self._close = weakref.finalize(self, _close_own, self._by_process)
        self.closed = False

    @property
    def location(self) -> str:
        return self._connector.location

    @location.setter
    def location(self, name: str) -> None:
        self._connector.location = name

    def connect(self) -> Session:
        """Open a connection that the caller closes."""
        self._require_open()
        return self._connector.open_session()

    def _require_open(self) -> None:
        if self.closed:
            raise StorageFailed("The store is closed. Open it again.")

    @contextmanager
    def acquire(self, opening: str, wait: float = 0) -> Iterator[tuple[Session, list[Any]]]:
        """Run `opening` on a pooled session, and yield both it and the rows.

        `opening` may be run twice. If it can take long, `wait` says how long.
        """
        asked = time.monotonic()
        while True:
            with self._borrow() as session:
                try:
                    session.resume()
                    rows = session.begin(opening, wait)
                except NoAnswer:
                    raise
                except psycopg.Error:
                    if session.connection.closed and session.opened < asked:
                        continue  # The idle connection was lost. Try another.
                    raise
                yield session, rows
                return

    @contextmanager
    def _borrow(self) -> Iterator[Session]:
        session, lender = self._take()
        try:
            yield session
        except Exception:
            session.abandon()
            raise
        except BaseException:  # Ctrl-C may have come in the middle of a message.
            session.close()
            raise
        finally:
            if not (lender and session.is_reusable()):
                session.close()
            elif not _KEEPS_ENDING:
                session.abandon()
            if lender:
                session.last_used = time.time()
                lender.putconn(session.connection)

    def _take(self) -> tuple[Session, _Connections | None]:
        self._require_open()
        connections = self._by_process.get(os.getpid())
        if connections is None or connections.closed:
            connections = self._by_process[os.getpid()] = _Connections(self._connector)
        asked = time.monotonic()
        with suppress(psycopg_pool.PoolTimeout, psycopg_pool.PoolClosed):
            while True:
                session = connections.getconn(_CONNECTION_WAIT_SECONDS).session
                # The wall clock also counts a laptop's sleep, after which a connection is often dead.
                if session.last_used > time.time() - _IDLE_SECONDS:
                    return session, connections
                session.close()
                connections.putconn(session.connection)
        if (failure := self._connector.failure) and failure[0] >= asked:
            raise failure[1]
        return self.connect(), None

    def close(self) -> None:
        self.closed = True
        self._close()
