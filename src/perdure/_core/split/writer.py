"""The `Writer` protocol for each half."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from perdure._base.records import Collection, Record
from perdure._core import placement, state, team, tombstones
from perdure._core.split import selections
from perdure._core.split.namespaces import LINKS, SETTINGS, Link
from perdure._core.split.reader import SplitReader
from perdure._core.split.server import Server
from perdure._storage.halves import Half
from perdure._storage.protocol import Model, Reader, RecordKey, SplitRecord, Writer


class PrivateWriter(SplitReader):
    """Whatever it does not define passes to the private half's own writer."""

    def __init__(
        self, server: Server, also: tuple[str, ...], own: Writer, open_team: Callable[[], Reader]
    ) -> None:
        super().__init__(server, "private", also, lambda: own, open_team)
        self._writer = own

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        self._writer.put(entries, keep_version=keep_version)
        changes: dict[str, Link | None] = {}
        for record, _ in entries:
            if record.kind == "memory":
                key = (record.collection, record.id)
                changes |= {one.key: None for one in self._links if one[:2] == key}
                known = self._writer.get(record.collection, [one.target for one in record.relations])
                links = (Link(*key, *one) for one in record.relations if one.target not in known)
                changes |= {one.key: one for one in links}
        if changes:
            LINKS.set(self._writer, changes)
            del self._links


class TeamWriter(SplitReader):
    """A transaction on the server. What it leaves on this machine waits until it has committed.

    That is this machine's settings, relations to private memories, and a copy of each tombstone.
    """

    def __init__(self, server: Server, half: Half, open_own: Callable[[], Reader], theirs: Writer) -> None:
        super().__init__(server, half, (), open_own, lambda: theirs)
        self._writer = theirs
        self._state: dict[str, dict[str, Any]] = {}
        self._entries: list[SplitRecord] = []
        self.touched: set[str] = set()
        """The memories that changed or that gained a relation. The id "" stands for a new golden rule."""

    @property
    def has_private_changes(self) -> bool:
        return bool(self._entries or any(self._state.values()))

    def apply_private_changes(self, own: Writer) -> None:
        own.put(self._entries, keep_version=False)
        for namespace, values in self._state.items():
            own.set_state(namespace, values)

    def collection(self, name: str) -> Collection | None:
        return self._writer.collection(name)

    def model(self) -> Model | None:
        return self._writer.model()

    def put(self, entries: Sequence[SplitRecord], *, keep_version: bool) -> None:
        self._entries += [one for one in entries if one.record.private]
        shared = [self._keep_links(one) for one in entries if not one.record.private]
        if shared and self._settings.collections():  # An id that was forgotten here becomes the team's.
            ids = selections.list_forgotten(self._settings, [record.id for record, _ in shared])
            self.set_state(state.PLACES.name, dict.fromkeys(ids, placement.TEAM))
        self._writer.put(shared, keep_version=keep_version)

    def _list_secret(self, ids: Sequence[str]) -> set[str]:
        """Whoever stores a record under a forgotten id gives that id to the team."""
        return self._list_linked_private(ids)

    def _keep_links(self, entry: SplitRecord) -> SplitRecord:
        record = entry.record
        if record.kind != "memory":
            return entry
        self.touched |= {"" if record.golden else record.id, *(one.target for one in record.relations)}
        key = (record.collection, record.id)
        links = [
            Link(*key, *one)
            for one in record.relations
            if state.PLACES.get(self._settings, one.target) not in (None, placement.TEAM)
            or placement.is_private_id(self._settings, one.target, record.collection, earlier=True)
        ]
        changes = {one.key: None for one in self._links if one[:2] == key} | {one.key: one for one in links}
        self.set_state(LINKS.name, changes)
        self._links = [one for one in self._links if one[:2] != key] + links
        return SplitRecord(self._drop_links(record), entry.passages)

    def _drop_links(self, record: Record) -> Record:
        kept = [
            one for one in record.relations if Link(record.collection, record.id, *one) not in self._links
        ]
        return record if kept == record.relations else replace(record, relations=kept)

    def derive(self, entries: Sequence[SplitRecord]) -> None:
        self._writer.derive([SplitRecord(self._drop_links(record), passages) for record, passages in entries])

    def rate(self, memory: Record) -> None:
        team.rate(self._writer, self._drop_links(memory))

    def remove(self, record_keys: Sequence[RecordKey], *, keep_version: bool) -> int:
        self.touched.update(key.id for key in record_keys)
        return self._writer.remove(record_keys, keep_version=keep_version)

    def set_state(self, namespace: str, values: Mapping[str, Any]) -> None:
        if namespace in SETTINGS or namespace == state.TOMBSTONES.name:
            self._state.setdefault(namespace, {}).update(values)
        if namespace == state.TOMBSTONES.name and tombstones.UNDONE in values.values():
            known = self._writer.list_state(namespace)
            values = {key: one for key, one in values.items() if one != tombstones.UNDONE or key in known}
        if namespace not in SETTINGS:
            self._writer.set_state(namespace, values)

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        changed = {
            name: one for name, one in self._state.get(namespace, {}).items() if name.startswith(prefix)
        }
        found = super().list_state(namespace, prefix) | changed
        return {name: value for name, value in found.items() if value is not None}

    def get_state(self, namespace: str, name: str) -> Any:
        changed = self._state.get(namespace, {})
        return changed[name] if name in changed else super().get_state(namespace, name)
