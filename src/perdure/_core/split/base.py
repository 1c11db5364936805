"""What every read of both halves needs: opening them, and choosing what to ask of the server.

A private record hides one of the team's with the same id.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from perdure._base.filters import Filter
from perdure._base.paths import unqualify
from perdure._base.records import Hit, Record, Relation
from perdure._core.split import rules, selections
from perdure._core.split.namespaces import LINKS, Link
from perdure._core.split.server import Server
from perdure._storage.halves import Half
from perdure._storage.protocol import Model, Reader, RecordKey, Unreachable

R = TypeVar("R", Record, Hit)


class BaseReader:
    def __init__(
        self,
        server: Server,
        half: Half,
        also: tuple[str, ...],
        open_own: Callable[[], Reader],
        open_team: Callable[[], Reader],
    ) -> None:
        """Each half is opened when it is first needed."""
        self._server, self._half, self._also = server, half, also
        self._open_own, self._open_team = open_own, open_team
        self._team_selections: dict[str, Filter | None] = {}
        self.failure: str | None = None
        """Why the team's half was left out, if it was."""
        self.new_model: Model | None = None
        """The team's model, if the private half does not have it yet."""

    @property
    def machine(self) -> str | None:
        return None if self._half == "private" else self._server.machine

    @property
    def author(self) -> str | None:
        return None if self._half == "private" else self._server.author

    @property
    def missing(self) -> list[str]:
        return [describe_away(self.failure)] if self.failure else []

    def __getattr__(self, name: str) -> Any:
        """What only one back end has, such as a login's rights."""
        if name == "for_ranking":
            raise AttributeError(name)
        if self._half == "private":
            return getattr(self._settings, name)
        if self._team is None:
            raise Unreachable(self._server.failure)
        return getattr(self._team, name)

    @cached_property
    def _settings(self) -> Reader:
        """The private half. The team's half reads this machine's settings there."""
        return self._open_own()

    @cached_property
    def _own(self) -> Reader | None:
        """The private half, if it has records and they are to be read."""
        if self._half == "team" or (self._half == "both" and not self._settings.collections()):
            return None
        return self._settings

    @cached_property
    def _team(self) -> Reader | None:
        return None if self._half == "private" else self._reach_team()

    def _reach_team(self) -> Reader | None:
        try:
            return self._open_team()
        except Unreachable as error:
            if self._half != "both":
                raise
            self.failure = str(error)
            return None

    def _team_for(self, id: str) -> Reader | None:
        if self._half == "private":
            return self._named_team if id in self._also else None
        return self._team

    @cached_property
    def _named_team(self) -> Reader:
        return self._open_team()

    def _select_team(self, selection: Filter) -> tuple[Reader, Filter] | None:
        """The team's half and the selection to send to it, unless nothing there can pass."""
        if self._half != "both":
            return (self._team, selection) if self._team else None
        if (name := repr(selection)) not in self._team_selections:
            sent = selections.drop_private(self._settings, selection)
            if sent is not None and self._team:
                sent = selections.narrow_to_team(self._server, self._settings, self._team, sent)
            self._team_selections[name] = sent
        sent = self._team_selections[name]
        return (self._team, sent) if sent is not None and self._team else None

    def _ask(self, selection: Filter, ask: Callable[[Reader, Filter], Iterable[R]]) -> list[R]:
        chosen: tuple[Reader, Filter] | None = self._select_team(selection)
        theirs = list(self._keep_unhidden(ask(*chosen))) if chosen else []
        return theirs + (list(map(mark_private, ask(self._own, selection))) if self._own else [])

    def _list_halves(self) -> list[Reader]:
        return [one for one in (self._team, self._own) if one]

    def _keep_unhidden(self, found: Iterable[R]) -> Iterator[R]:
        """No private record hides a golden rule, or an agent could mute one."""
        for one in found:
            if not self._has_twin(RecordKey(one.collection, one.id)) or _is_golden(one):
                yield self._add_links(one) if isinstance(one, Record) else one

    def _has_twin(self, key: RecordKey) -> bool:
        plain = unqualify(self.machine, key.id)
        is_found = self._own and self._own.find(plain, key.collection, prefix=False, earlier=False)
        return bool(is_found) and key.id not in self._rule_ids

    @cached_property
    def _rule_ids(self) -> set[str]:
        return rules.list_ids(self._server.folder) if self._half == "both" else set()

    def change(self) -> int:
        own = self._settings.change() if self._half != "team" else 0
        return own + (self._team.change() if self._team else 0)

    @cached_property
    def _links(self) -> list[Link]:
        return list(LINKS.list(self._settings).values())

    def _add_links(self, record: Record) -> Record:
        """The server never stores a relation to a private memory."""
        if record.kind == "memory" and self._links:
            held = [Relation(*one[2:]) for one in self._links if one[:2] == (record.collection, record.id)]
            record.relations = list(dict.fromkeys([*record.relations, *held]))
        return record


def describe_away(cause: str) -> str:
    return f"The team's records are missing, so only your private ones were read. {cause}"


def mark_private(one: R) -> R:
    one.private = True
    return one


def _is_golden(one: Hit | Record) -> bool:
    return one.golden if isinstance(one, Record) else bool(one.memory and one.memory.golden)
