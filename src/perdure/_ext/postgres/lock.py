"""The write lock, an advisory lock that lasts for one transaction, and the commit.

The server queues the waiters in order, so none starves and change numbers follow the order of commits.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from perdure._base.errors import Busy, Error, StorageFailed
from perdure._ext.postgres import schema
from perdure._ext.postgres.connections import FROZEN_SECONDS, Pool, Session, is_disconnect
from perdure._ext.postgres.writer import KEPT_RECEIPTS
from perdure._storage.protocol import Unreachable

_BLOCKED_AFTER_SECONDS = 0.5
# Even with no wait, give the current writer a moment to finish over the network.
_SHORTEST_WAIT_SECONDS = 0.01
_SHORTEST_INQUIRY_SECONDS = 1.0
# The shared team role may not terminate a login's connections, so act as the login itself.
_AS_LOGIN = "SET LOCAL ROLE NONE;"
_RESTORING = "perdure restore"
NO_TIMEOUTS = f"""SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0;
    SET LOCAL application_name = '{_RESTORING}'"""
"""For a restore, which is idle while it works on files and must not be treated as frozen."""
_HOLDER = f"""FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'advisory' AND (l.classid, l.objid) = ({schema.WRITE_LOCK}) AND l.granted
    AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def _lock_sql(wait: float) -> str:
    # Only the write lock gets the short timeout. Row locks of maintenance or claims are released quickly.
    return f"""BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL idle_in_transaction_session_timeout = {FROZEN_SECONDS * 1000};
        SET LOCAL lock_timeout = {int(1000 * max(wait, _SHORTEST_WAIT_SECONDS))};
        SELECT pg_advisory_xact_lock({schema.WRITE_LOCK});
        SET LOCAL lock_timeout = {int(1000 * max(wait, 1))};"""


@contextmanager
def acquire(pool: Pool, wait: float, first: str) -> Iterator[tuple[Session, list[Any]]]:
    """A transaction that holds the write lock, and the rows of its first statement."""
    with ExitStack() as stack:
        try:
            acquired = stack.enter_context(pool.acquire(_lock_sql(wait) + first))
        except errors.LockNotAvailable:
            if not (wait and _evict_frozen(pool)):
                holder = (wait and _describe_holder(pool, 0)) or "another client"
                raise Busy(
                    f"The store is busy: {holder} held the write lock for longer than {wait:g} s, so nothing "
                    "was written. Try again."
                ) from None
            acquired = stack.enter_context(pool.acquire(_lock_sql(wait) + first))
        yield acquired


def _evict_frozen(pool: Pool) -> bool:
    """Disconnect a frozen holder.

    The server's timeout misses one that froze mid-message or after a pipeline.
    """
    sql = f"""{_AS_LOGIN} SELECT pg_terminate_backend(pid) {_HOLDER}
        AND a.wait_event IN ('ClientRead', 'ClientWrite')
        AND a.state_change < clock_timestamp() - interval '{FROZEN_SECONDS} seconds'
        AND a.application_name != '{_RESTORING}'"""
    with suppress(errors.InsufficientPrivilege), pool.acquire(sql) as (_, ended):
        return bool(ended)
    return False


def _describe_holder(pool: Pool, seconds: float) -> str | None:
    sql = f"""SELECT format('the role %s%s (server process %s)', usename, ' at ' || host(client_addr), pid)
        {_HOLDER} AND coalesce(a.xact_start <= clock_timestamp() - interval '{seconds} seconds', true)"""
    with pool.acquire(sql) as (_, found):
        return found[0][0] if found else None


def blocker(pool: Pool) -> str | None:
    """Name the client that holds the write lock now and still does a while later."""
    holder = f"SELECT l.virtualtransaction {_HOLDER}"
    with pool.acquire(holder) as (session, found):
        if not found:
            return None
        time.sleep(_BLOCKED_AFTER_SECONDS)
        if session.script(holder) != found:
            return None
    return _describe_holder(pool, _BLOCKED_AFTER_SECONDS)


def commit(pool: Pool, session: Session, version: int, receipt: int, wait: float) -> None:
    """Commit or raise. The error says whether the write certainly failed or its outcome is unknown."""
    pid = session.connection.info.backend_pid
    try:
        session.run("COMMIT")
    except psycopg.Error as error:
        if not is_disconnect(error):
            raise
        session.close()
        if not _was_committed(pool, pid, version, receipt, max(wait, _SHORTEST_INQUIRY_SECONDS)):
            raise


def _was_committed(pool: Pool, pid: int, version: int, receipt: int, wait: float) -> bool:
    """Look for the write's receipt. Once we hold the write lock, the lost transaction has certainly ended.

    pg_xact_status is not reliable here: after a crash the server can reuse a transaction id.
    """
    deadline = time.monotonic() + wait
    while True:
        try:
            with closing(pool.connect()) as session:
                # The server may not know yet that the connection is gone.
                session.script(f"""{_AS_LOGIN} SELECT pg_terminate_backend(pid) {_HOLDER} AND pid = {pid}
                    AND usename = session_user AND (SELECT edition FROM state) < {version}""")
                look = f"SELECT (SELECT token FROM receipts WHERE edition = {version}), edition FROM state"
                [(found, reached)] = session.script(_lock_sql(deadline - time.monotonic()) + look)
            if reached < version + KEPT_RECEIPTS:
                return bool(found == receipt)
            deadline = 0
        except (psycopg.Error, Error):
            time.sleep(0.2)
        if time.monotonic() >= deadline:
            raise _unknown_outcome_error(pool.location, wait) from None


def _unknown_outcome_error(location: str, wait: float) -> StorageFailed:
    return Unreachable(
        f"The connection to {location} was lost as a write was being committed, and the server did not "
        f"answer within {wait:g} s. The write was applied whole or not at all. Check, or repeat it."
    )
