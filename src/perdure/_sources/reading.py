"""What the reader of any format gives: records, or the reason why there are none."""

from typing import NamedTuple

from perdure._base.errors import Error
from perdure._base.records import Record


class Reading(NamedTuple):
    """A file's records, and what could not be read in it. A warning does not repeat the path."""

    records: list[Record]
    warnings: list[str]


class Unreadable(Error):
    """A file gives no record, and the message says why. If `temporary`, the same file may read later."""

    def __init__(self, reason: str, temporary: bool = False) -> None:
        super().__init__(reason)
        self.temporary = temporary
