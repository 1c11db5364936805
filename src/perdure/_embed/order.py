"""The order in which a long backlog is embedded: first the passages that gain most from a vector."""

from perdure._base.filters import Filter
from perdure._base.validation import KINDS
from perdure._storage.protocol import Reader

# Code comes last, because it ranks nearly as well by its words.
_PROSE = tuple(kind for kind in KINDS if kind not in ("memory", "session", "code"))
_GROUPS = (("memory",), ("session",), _PROSE, ("code",))
# To find a group's passages may take a pass over the backlog, so many batches are listed at once.
_LISTED_BATCHES = 32


class BatchOrder:
    """Chooses batches: memories, then sessions, prose and code, and in each group the newest first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._listed: list[int] = []
        self._urgent_kinds: set[str] = set()  # Those of the listed group, and of the groups before it.
        self._seen: set[int] = set()

    def choose(self, reader: Reader, skipped: set[int]) -> list[int]:
        """The passages to embed next. There are none only if the backlog holds nothing but `skipped`."""
        newest = _list_pending(reader, Filter(), self._size, skipped)
        arrived = [passage for passage in newest if passage not in self._seen]
        self._seen = set(newest)
        if len(newest) < self._size:
            return newest
        if not self._listed:
            self._list_first_group(reader, skipped)
        elif arrived:
            hits = zip(arrived, reader.hits(dict.fromkeys(arrived, 0.0)), strict=True)
            urgent = [passage for passage, hit in hits if hit.kind in self._urgent_kinds]
            self._listed = list(dict.fromkeys(urgent + self._listed))
        batch, self._listed = self._listed[: self._size], self._listed[self._size :]
        return batch or newest

    def _list_first_group(self, reader: Reader, skipped: set[int]) -> None:
        self._urgent_kinds = set()
        for kinds in _GROUPS:
            self._urgent_kinds.update(kinds)
            self._listed = _list_pending(reader, Filter(kinds=kinds), _LISTED_BATCHES * self._size, skipped)
            if self._listed:
                return


def _list_pending(reader: Reader, selection: Filter, limit: int, skipped: set[int]) -> list[int]:
    pending = reader.backlog(selection, limit + len(skipped))
    return [item.passage for item in pending if item.passage not in skipped][:limit]
