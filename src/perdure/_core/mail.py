"""Reads a mailbox into batches of records for a scan, from where the last scan stopped."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from perdure._base import limits
from perdure._base.records import Record
from perdure._ingest.readers import mbox, registry

_BATCH_MESSAGES = 200
_BATCH_BYTES = 16 * limits.MB


class Batch(NamedTuple):
    records: list[Record]
    warnings: list[str]
    cursor: str
    end: int
    size: int
    is_continuation: bool
    """Whether the reading began after the messages that an earlier one stored."""


def read_batches(path: str, cursor: str) -> Iterator[Batch]:
    """Yield at least one batch."""
    file, modified = registry.open_file(path)
    with file:
        start = end = flushed = mbox.find_start(file, cursor)
        records: dict[str, Record] = {}
        warnings: list[str] = []
        characters = 0

        def flush() -> Batch:
            result = registry.complete(registry.ReadResult(list(records.values()), warnings), path, modified)
            return Batch(
                *result, mbox.make_cursor(file, end), end, os.fstat(file.fileno()).st_size, start > 0
            )

        for record, problems, end in mbox.read(file, path, start):
            warnings += problems
            if record:
                records[record.id] = record
                characters += len(record.text or "")
            if (
                len(records) >= _BATCH_MESSAGES
                or characters > limits.BATCH_CHARACTERS
                or end - flushed > _BATCH_BYTES
            ):
                yield flush()
                records, warnings, characters, flushed = {}, [], 0, end
        yield flush()
