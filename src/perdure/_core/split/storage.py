"""The `Storage` protocol for a team's store, or for one of its halves."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, cast

from perdure._base.errors import Busy, StorageFailed
from perdure._base.filters import Filter
from perdure._core import state
from perdure._core.split import rules
from perdure._core.split.base import describe_away
from perdure._core.split.namespaces import SETTINGS
from perdure._core.split.passages import split_keys
from perdure._core.split.reader import SplitReader
from perdure._core.split.server import Server
from perdure._core.split.writer import PrivateWriter, TeamWriter
from perdure._storage import halves
from perdure._storage.halves import Half
from perdure._storage.protocol import (
    BackupStatus,
    Model,
    Reader,
    RecordKey,
    Snapshot,
    StateValues,
    Storage,
    T,
    Unembedded,
    Unreachable,
    Writer,
)

_NOT_WRITTEN = " Nothing was written."


class SplitStorage:
    """With both halves, it reads both and writes to the team's."""

    def __init__(self, server: Server, own: Storage) -> None:
        self._server, self._own = server, own
        self._half: Half = "both"
        self._also: tuple[str, ...] = ()
        self._views: dict[Half, SplitStorage] = {self._half: self}
        self.folder, self.location = str(server.folder), server.location

    def select_half(self, half: Half, also: tuple[str, ...]) -> "SplitStorage":
        if half in self._views and not also:
            return self._views[half]
        view = copy.copy(self)
        view._half, view._also = half, also
        return view if also else self._views.setdefault(half, view)

    @property
    def machine(self) -> str | None:
        return None if self._half == "private" else self._server.machine

    @property
    def author(self) -> str | None:
        return None if self._half == "private" else self._server.author

    @property
    def missing(self) -> list[str]:
        """As of the last attempt to reach the server."""
        failure = self._server.failure
        return [describe_away(failure)] if failure and self._half != "private" else []

    @property
    def server(self) -> Storage:
        with self._server.reach(insist=True) as storage:
            return storage

    def __getattr__(self, name: str) -> Any:
        """What only one back end has, such as the list of members."""
        if name.startswith("__") or "_half" not in vars(self):
            raise AttributeError(name)
        return getattr(self._written, name)

    @property
    def _written(self) -> Storage:
        return self._own if self._half == "private" else self.server

    def _open_team(self, stack: ExitStack) -> Reader:
        with self._server.reach(insist=self._half != "both") as storage:
            return stack.enter_context(storage.read())

    def _open_own(self, stack: ExitStack) -> Callable[[], Reader]:
        return lambda: stack.enter_context(self._own.read())

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with ExitStack() as stack:
            reader = SplitReader(
                self._server, self._half, self._also, self._open_own(stack), lambda: self._open_team(stack)
            )
            yield cast(Reader, reader)
        if reader.new_model:
            self.adopt_model(reader.new_model)

    def adopt_model(self, model: Model) -> None:
        """Both halves use the team's model. Until this succeeds, private records are found by word alone."""
        with suppress(Busy, StorageFailed), self._own.write(wait=0) as writer:
            writer.save_embeddings(model._replace(replaces=None), {})

    @contextmanager
    def write(self, wait: float | None = None) -> Iterator[Writer]:
        if self._half == "private":
            with ExitStack() as stack, self._own.write(wait) as own:
                yield cast(
                    Writer, PrivateWriter(self._server, self._also, own, lambda: self._open_team(stack))
                )
            return
        with ExitStack() as stack:
            with self._server.reach(insist=wait is None, outcome=_NOT_WRITTEN) as storage:
                team = stack.enter_context(storage.write(wait))
            with ExitStack() as reads:
                writer = TeamWriter(self._server, self._half, self._open_own(reads), team)
                yield cast(Writer, writer)
        self._finish(writer)

    def transact(self, change: Callable[[Writer], T], wait: float | None = None) -> T:
        if self._half == "private":
            with self.write(wait) as own:
                return change(own)

        def attempt(team: Writer) -> tuple[T, TeamWriter]:
            with ExitStack() as reads:
                writer = TeamWriter(self._server, self._half, self._open_own(reads), team)
                return change(cast(Writer, writer)), writer

        with self._server.reach(insist=wait is None, outcome=_NOT_WRITTEN) as storage:
            result, writer = storage.transact(attempt, wait)
        self._finish(writer)
        return result

    def _finish(self, writer: TeamWriter) -> None:
        if writer.has_private_changes:
            halves.private(cast(Storage, self)).transact(writer.apply_private_changes)
        if writer.touched and not writer.touched.isdisjoint({"", *rules.list_ids(self.folder)}):
            self.refresh_rules()

    def refresh_rules(self) -> bool:
        """Return whether the server was reached."""
        with suppress(Unreachable), self._server.reach(insist=False) as storage, storage.read() as reader:
            rules.refresh(self.folder, reader)
            return True
        return False

    def claim(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        own, theirs = (None, None) if among is None else split_keys(among)
        found = self._own.claim(selection, limit, own) if self._half != "team" else []
        found = [item._replace(passage=-item.passage) for item in found]
        if len(found) < limit:
            with self.read() as reader:
                sent = cast(SplitReader, reader).select_for_team(selection)
            if sent is not None:
                found += self.server.claim(sent, limit - len(found), theirs)
        return found

    def _list_reachable(self) -> list[Storage]:
        found = [self._own] if self._half != "team" else []
        if self._half != "private":
            with suppress(Unreachable), self._server.reach(insist=False) as storage, storage.read():
                found.append(storage)
        return found

    def blocker(self) -> str | None:
        return next(filter(None, (one.blocker() for one in self._list_reachable())), None)

    def size(self) -> int:
        return sum(one.size() for one in self._list_reachable())

    def backup_status(self) -> BackupStatus:
        """Only the private half has a journal. The time of the last snapshot is that of the team's backup."""
        own, *others = (one.backup_status() for one in self._list_reachable())
        for theirs in others:
            own = own._replace(
                backup_bytes=own.backup_bytes + theirs.backup_bytes,
                quarantine_bytes=own.quarantine_bytes + theirs.quarantine_bytes,
                last_snapshot=theirs.last_snapshot,
                warnings=theirs.warnings + own.warnings,
            )
        return own

    def backup(self, destination: str | None) -> Snapshot:
        return self._written.backup(destination)

    def purge(self, record_keys: Sequence[RecordKey], changes: StateValues) -> list[str]:
        if self._half == "private":
            return self._own.purge(record_keys, changes)
        shared = {name: values for name, values in changes.items() if name not in SETTINGS}
        remaining = self.server.purge(record_keys, shared)
        with self._own.write() as writer:
            for name in changes.keys() & {*SETTINGS, state.TOMBSTONES.name}:
                writer.set_state(name, changes[name])
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, rules.FILE))
        self.refresh_rules()
        return remaining

    def has_traces(self, id: str) -> bool:
        if self._half != "team" and self._own.has_traces(id):
            return True
        return self._half != "private" and self.server.has_traces(id)

    def compact(self) -> None:
        self._own.compact()
        self.server.compact()

    def maintain(self) -> None:
        self._own.maintain()
        with suppress(Unreachable), self._server.reach(insist=False) as storage:  # `status` says so.
            storage.maintain()
        self.refresh_rules()

    def close(self) -> None:
        with closing(self._own):
            self._server.close()
