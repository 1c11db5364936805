"""`Store`'s methods for sharing and roles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perdure._base.records import Record
from perdure._core import placement, team
from perdure._store.base import BaseStore

if TYPE_CHECKING:
    pass


class Team(BaseStore):
    def share(self, *subjects: str, stop: bool = False) -> list[str]:
        """Share this machine's conversations, mail, events or people with a team. Return what is shared."""
        from perdure._core import sharing

        shared = sharing.share_subjects(self._storage, subjects, not stop)
        self._inherit_privacy()
        return shared

    def share_records(self, *ids: str, stop: bool = False, collection: str | None = None) -> list[Record]:
        """Give private records to the team, or with `stop` take your own back. Return them as now stored."""
        from perdure._core import sharing

        self._require_person("share a record or take it back")
        return sharing.share_records(self._storage, ids, collection, stop=stop)

    def holds_privately(self, id: str) -> bool:
        return placement.find_half(self._storage, id) is not self._storage

    def members(self) -> list[team.Member]:
        """List the logins of a team's store, with their roles."""
        return team.list_members(self._storage)

    def grant(self, login: str, role: team.Role, *, machine: str | None = None) -> list[team.Member]:
        """Make a login a reader, a member or an admin, and return the members.

        With `machine`, the login also takes over that machine's roots and its records from perdure 0.2.
        """
        self._require_person("grant a role")
        return team.grant(self._storage, login, role, machine)

    def revoke(self, login: str) -> list[team.Member]:
        """Take a login's role away, and return the members. What it wrote stays."""
        self._require_person("revoke a role")
        return team.revoke(self._storage, login)
