"""The write lock and the commit.

The lock is an advisory lock that lasts for one transaction. Parallel writers share it. The server queues the
waiters in order, so one that needs the lock alone does not starve.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from perdure._base.errors import Busy, Error
from perdure._ext.postgres import schema, wire
from perdure._ext.postgres.conflicts import Footprint
from perdure._ext.postgres.connections import FROZEN_SECONDS, Session, is_disconnect
from perdure._ext.postgres.pool import Pool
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
_LOCKS = """FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE l.locktype = 'advisory'
    AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_ON_WRITE_LOCK = f"{_LOCKS} AND (l.classid, l.objid, l.objsubid) = ({schema.WRITE_LOCK}, 2)"
_HOLDER = f"{_ON_WRITE_LOCK} AND l.granted"


def _lock_sql(wait: float, token: int, is_shared: bool) -> str:
    # A parallel writer that waits long for a row starts again with the exclusive lock, and waits for that.
    # The token's lock shows for how long this transaction lives.
    return f"""BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL idle_in_transaction_session_timeout = {FROZEN_SECONDS * 1000};
        SET LOCAL lock_timeout = {int(1000 * max(wait, _SHORTEST_WAIT_SECONDS))};
        SELECT pg_advisory_xact_lock{"_shared" * is_shared}({schema.WRITE_LOCK}),
            pg_advisory_xact_lock_shared('{token}'::bigint);
        SET LOCAL lock_timeout = {int(1000 * (min(max(wait, 0.1), 2) if is_shared else max(wait, 1)))};"""


@contextmanager
def acquire(
    pool: Pool, wait: float, first: str, token: int = 0, *, is_shared: bool = False
) -> Iterator[tuple[Session, list[Any]]]:
    """A transaction that holds the write lock, and the rows of its first statement."""
    opening = _lock_sql(wait, token, is_shared) + first
    with ExitStack() as stack:
        try:
            acquired = stack.enter_context(pool.acquire(opening, wait))
        except errors.LockNotAvailable:
            if not (wait and _evict_frozen(pool)):
                holder = (wait and _describe_holder(pool, 0)) or "another client"
                raise Busy(
                    f"The store is busy: {holder} held the write lock for longer than {wait:g} s, so nothing "
                    "was written. Try again."
                ) from None
            acquired = stack.enter_context(pool.acquire(opening, wait))
        yield acquired


def _evict_frozen(pool: Pool) -> bool:
    """Disconnect the frozen holders.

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
        {_HOLDER} AND coalesce(a.xact_start <= clock_timestamp() - interval '{seconds} seconds', true)
        ORDER BY a.xact_start"""
    with pool.acquire(sql) as (_, found):
        return found[0][0] if found else None


def blocker(pool: Pool) -> str | None:
    """Name the client that keeps writers waiting now and still does a while later."""
    holders = f"""SELECT l.virtualtransaction {_HOLDER}
        AND EXISTS (SELECT {_ON_WRITE_LOCK} AND l.mode = 'ExclusiveLock')"""
    with pool.acquire(holders) as (session, found):
        if not found:
            return None
        time.sleep(_BLOCKED_AFTER_SECONDS)
        if set(session.script(holders)).isdisjoint(found):
            return None
    return _describe_holder(pool, _BLOCKED_AFTER_SECONDS)


def has_conflict(session: Session, seen: Sequence[int], footprint: Footprint) -> bool:
    sql = "SELECT has_conflict($1::bigint[], $2::bigint[])"
    return bool(session.value(sql, wire.integers(seen), wire.integers(footprint.read)))


def queue_receipt(
    session: Session, token: int, seen: Sequence[int], footprint: Footprint | None, *, has_changed: bool
) -> None:
    """An exclusive write has no footprint. `seen` are the counters' editions when the write began."""
    session.queue(
        "SELECT finish_write($1, $2, $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[])",
        token,
        has_changed,
        wire.integers(seen),
        wire.integers(footprint.read if footprint else ()),
        footprint and wire.integers(footprint.written),
        wire.integers(footprint.list_locks() if footprint else ()),
    )


def commit(pool: Pool, session: Session, token: int, seen: Sequence[int], wait: float) -> None:
    """Commit or raise. The error says whether the write certainly failed or its outcome is unknown."""
    try:
        session.run("COMMIT")
    except psycopg.Error as error:
        if not (is_disconnect(error) or session.connection.closed):
            raise
        session.close()
        if not _was_committed(pool, token, seen, max(wait, _SHORTEST_INQUIRY_SECONDS)):
            raise


def _was_committed(pool: Pool, token: int, seen: Sequence[int], wait: float) -> bool:
    """Look for the write's receipt. Once we hold its token's lock, the lost transaction has certainly ended.

    pg_xact_status is not reliable here: after a crash the server can reuse a transaction id.
    """
    # The server may not know yet that the connection is gone.
    end = f"""{_AS_LOGIN} SELECT pg_terminate_backend(pid) {_LOCKS} AND l.granted AND usename = session_user
        AND (l.classid::bigint, l.objid::bigint, l.objsubid) = {(*divmod(token % 2**64, 2**32), 1)}"""
    look = f"""SELECT coalesce(bool_or(token = '{token}'), false), count(*) = count(token)
        FROM list_commits(ARRAY{list(seen)})"""
    deadline = time.monotonic() + wait
    while True:
        try:
            with closing(pool.connect()) as session:
                session.script(end)
                milliseconds = max(10, int(1000 * (deadline - time.monotonic())))
                [(is_found, is_complete)] = session.script(f"""BEGIN ISOLATION LEVEL READ COMMITTED;
                    SET LOCAL lock_timeout = {milliseconds};
                    SELECT pg_advisory_xact_lock('{token}'::bigint); {look}""")
                if is_found:
                    # The commit may not have reached a synchronous replica. A later one waits for both.
                    queue_receipt(session, token, seen, None, has_changed=False)
                    session.run("COMMIT")
            if is_found or is_complete:
                return bool(is_found)
            deadline = 0
        except (psycopg.Error, Error):
            time.sleep(0.2)
        if time.monotonic() >= deadline:
            raise Unreachable(
                f"The connection to {pool.location} was lost as a write was being committed, and the server "
                f"did not answer within {wait:g} s. The write was applied whole or not at all. Check, or "
                "repeat it."
            ) from None
