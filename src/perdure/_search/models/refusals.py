"""The passages that a model's server refused. They stay pending, and the others are embedded without them.

The list is in run/ and holds no text. If it is lost, the passages are refused again and listed again.
"""

import json
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from perdure._base.errors import ModelUnavailable
from perdure._base.filters import Selection
from perdure._base.system import replacing
from perdure._storage.protocol import Reader, Unembedded

_NAMED_RECORDS = 3


class Refusal(NamedTuple):
    passage: int
    digest: int
    time: float


class Refusals:
    def __init__(self, folder: str, model: str) -> None:
        self._path = os.path.join(folder, "run", "refused.json")
        self._model = model

    def find_pending(self, reader: Reader, since: float = 0.0) -> list[Refusal]:
        """The refusals since a time whose passages are unchanged and still have no vector."""
        now = time.time()
        if not (listed := [one for one in self._read() if since <= one.time <= now]):
            return []
        waiting = reader.backlog(Selection(), len(listed), [one.passage for one in listed])
        current = {(item.passage, item.digest) for item in waiting}
        return [one for one in listed if (one.passage, one.digest) in current]

    def add(self, reader: Reader, items: Sequence[Unembedded]) -> None:
        listed = {one.passage: one for one in self.find_pending(reader)}
        listed |= {item.passage: Refusal(item.passage, item.digest, time.time()) for item in items}
        try:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            with replacing(self._path) as file:
                file.write(json.dumps({self._model: list(listed.values())}).encode())
        except OSError as error:
            raise ModelUnavailable(
                f"The model's server refused a passage, and {self._path} cannot be written to note that "
                f"({error.strerror}). Check that folder."
            ) from None

    def describe(self, reader: Reader) -> list[str]:
        if not (refused := self.find_pending(reader)):
            return []
        hits = reader.hits({one.passage: 0.0 for one in refused})
        ids = list(dict.fromkeys(hit.id for hit in hits))
        more = f" and {len(ids) - _NAMED_RECORDS:,} more" if len(ids) > _NAMED_RECORDS else ""
        return [
            f"The server of the model {self._model} refused {len(refused):,} "
            f"passage{'s' if len(refused) > 1 else ''}, in {', '.join(ids[:_NAMED_RECORDS])}{more}. "
            "That text is found by keyword only. See the server's log, then run `perdure index` to try again."
        ]

    def _read(self) -> list[Refusal]:
        try:
            with open(self._path, "rb") as file:
                return [Refusal(*row) for row in json.load(file)[self._model]]
        except (OSError, ValueError, LookupError, TypeError):
            return []
