"""What a person looks back on: sessions, what agents were handed, and what was forgotten."""

from perdure._base.records import Origin
from perdure._core import forgotten, recalls
from perdure._core.conversations import outcomes
from perdure._storage.protocol import Storage


class Activity:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def build_timeline(self, project: str | None, limit: int, offset: int = 0) -> outcomes.Timeline:
        return outcomes.build_timeline(self._storage, project, limit, offset)

    def list_recalls(self, session: str | None, limit: int, offset: int = 0) -> recalls.RecallPage:
        return recalls.list_recalls(self._storage, session, limit, offset)

    def list_muted(self) -> list[recalls.Quotation]:
        return recalls.list_muted(self._storage)

    def list_forgotten(
        self, group: forgotten.Group | None, limit: int, offset: int = 0, origin: Origin = "person"
    ) -> forgotten.ForgottenPage:
        return forgotten.list_forgotten(self._storage, group, limit, offset, origin)
