"""Reads from streaming replicas.

A read must see every write that was acknowledged before it began, to whichever client. So it first asks the
primary how far its log reaches, and uses a replica only if that one has replayed as much.
"""

import functools
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import psycopg
from psycopg import errors

from perdure._base import failures
from perdure._base.config import read_config
from perdure._base.errors import Error, InvalidInput, StorageFailed
from perdure._base.validation import abbreviate
from perdure._ext.postgres.connections import Session, is_disconnect, translate_errors
from perdure._ext.postgres.pool import Pool
from perdure._ext.postgres.schema import State
from perdure._storage.protocol import Unreachable

RETRY_SECONDS = 30.0
"""A replica that failed is left alone for this long, by every process of the machine."""
# A healthy replica is a few milliseconds behind a busy primary. A read pauses this long, in turn, for it.
_PAUSES = (0, 0.002, 0.008)
_BEHIND_SECONDS = 1.0
_ADDRESS = r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?"

# Positions compare only within one cluster and timeline: after a failover, a replica may follow the old one.
_CLUSTER = "(SELECT system_identifier FROM pg_control_system())"
_WRITTEN = f"""SELECT {_CLUSTER}, ('x' || left(pg_walfile_name(lsn), 8))::bit(32)::int, lsn - '0/0'
    FROM pg_current_wal_flush_lsn() lsn"""
_REPLAYED = f"""SELECT pg_is_in_recovery(), {_CLUSTER},
    greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline),
    pg_last_wal_replay_lsn() - '0/0'"""

_View = tuple[Session, list[Any]]


def parse_addresses(setting: str) -> dict[str, dict[str, str]]:
    """For each address, the libpq options that replace those of the store's URL."""
    found = {}
    for address in setting.replace(",", " ").split():
        if not (parts := re.fullmatch(_ADDRESS, address)):
            # A URL may hold a password.
            shown = "a URL" if re.search("[@=/]", address) else abbreviate(address)
            raise InvalidInput(
                f"A replica is named as HOST or HOST:PORT, not as {shown}. Correct PERDURE_REPLICAS, or "
                "replicas in config.toml. The login and the database are those of the store."
            )
        found[address] = {
            "host": parts["ipv6"] or parts["host"],
            "port": parts["port"] or "5432",
            "hostaddr": "",
            "target_session_attrs": "any",
        }
    return found


class _Replica:
    def __init__(self, folder: str, address: str, options: dict[str, str]) -> None:
        self._folder, self.name = folder, f"replica {address}"
        self.pool = Pool(folder, options)
        self.pool.location = f"the {self.name}"
        failed = [one.time for one in failures.list_recent(folder) if one.what == self.name]
        self.skipped_until = min(failed[0], time.time()) + RETRY_SECONDS if failed else 0.0
        self._has_failed = bool(failed)
        self._behind_since: float | None = None

    def open(self, stack: ExitStack, written: Any, opening: str) -> _View | None:
        """Run `opening` once the replica has replayed what was written. Return None if it is behind."""
        session, found = stack.enter_context(self.pool.acquire(_REPLAYED))
        for pause in _PAUSES:
            if pause:
                time.sleep(pause)
                found = session.script(_REPLAYED)
            [(is_replica, cluster, timeline, position)] = found
            if not is_replica or cluster != written[0]:
                raise StorageFailed(
                    "It is not a streaming replica of the store's server. Correct its address."
                )
            if timeline == written[1] and position >= written[2]:
                view = session, session.script(opening)
                self._behind_since = None
                if self._has_failed:
                    self._has_failed = False
                    failures.clear(self._folder, self.name)
                return view
        self._behind_since = self._behind_since or time.time()
        if time.time() - self._behind_since > RETRY_SECONDS:
            raise StorageFailed("It stays behind the store's server. Check its replication.")
        self.skipped_until = time.time() + _BEHIND_SECONDS
        return None

    def give_up(self, cause: object) -> None:
        self.skipped_until, self._has_failed = time.time() + RETRY_SECONDS, True
        failures.record(self._folder, self.name, f"{cause} Until then, reads go to the other servers.")


class Replicas:
    def __init__(self, folder: str, primary: Pool) -> None:
        self._primary = primary
        addresses = parse_addresses(read_config(folder).replicas or "")
        self._replicas = [_Replica(folder, *one) for one in addresses.items()]

    @contextmanager
    def acquire(self, opening: str) -> Iterator[_View]:
        """As `Pool.acquire`, on a replica that is up to date, or else on the primary.

        `opening` starts a read, and selects the state.
        """
        ready = [one for one in self._replicas if one.skipped_until <= time.time()]
        written = None
        if ready:
            with self._primary.acquire(_WRITTEN) as (_, [written]):
                random.shuffle(ready)
        for replica in ready:
            with ExitStack() as stack:
                try:
                    with translate_errors(replica.pool.location):
                        view = replica.open(stack, written, opening)
                except Error as error:
                    replica.give_up(error)
                    continue
                if view:
                    session = _MovableSession(
                        replica, view, lambda: stack.enter_context(self._primary.acquire(opening))
                    )
                    yield cast(Session, session), view[1]
                    return
        with self._primary.acquire(opening) as view:
            yield view

    def close(self) -> None:
        for replica in self._replicas:
            replica.pool.close()


class _MovableSession:
    """A replica's session. If the replica breaks the read off, it goes on at the primary.

    That is possible only while the primary has the edition that the read began with.
    """

    def __init__(self, replica: _Replica, view: _View, open_primary: Callable[[], _View]) -> None:
        self._replica: _Replica | None = replica
        self._session, self._opened = view
        self._open_primary = open_primary

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._session, name)
        return functools.partial(self._call, name) if callable(found) else found

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._session, name)(*arguments)
        except psycopg.Error as error:
            if not (replica := self._replica):
                raise
            if isinstance(error, errors.SerializationFailure | errors.DeadlockDetected):
                replica.give_up("It cancelled a read to replay changes. Turn on its hot_standby_feedback.")
            elif is_disconnect(error):
                replica.give_up("The connection was lost during a read. Check that it is running.")
            else:
                raise
        self._session.close()
        if name == "end":  # The read has all its answers.
            return None
        session, opened = self._open_primary()
        if _list_editions(opened) != _list_editions(self._opened):
            raise Unreachable(f"The {replica.name} broke off a read. Try again: another server will answer.")
        self._session, self._replica = session, None
        return self._call(name, *arguments)


def _list_editions(opened: list[Any]) -> list[int]:
    return [State(*row).edition for row in opened]
