"""The scan before a ranked search, which leaves the unlikely files of a large folder unread."""

import time

from perdure._sources.finding.walk import Found
from perdure._sources.relevance import shortlist
from perdure._store.indexing import Scan


class ShortlistScan(Scan):
    def _read_and_save(self, changed: list[Found]) -> int:
        chosen = shortlist(changed, self._terms, (self._deadline - time.monotonic()) / 3)
        return super()._read_and_save(chosen) + len(changed) - len(chosen)
