"""What a file may make of its records. Anybody may have written it, so its own claims count for little."""

import dataclasses
import functools
import os

from perdure._base.machines import is_named_after, is_whole_file, qualified
from perdure._base.projects import project_of
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._storage.protocol import Entry, Reader
from perdure._store import lookup


class Claims:
    """For one scan."""

    def __init__(self, machine: str | None) -> None:
        self._machine = machine
        self._project_of = functools.cache(project_of)

    def placed(self, record: Record, path: str, collection: str) -> Record:
        """Give a record its file, collection and project. A memory from a file is never global."""
        folder = os.path.dirname(path)
        here = self._project_of(folder)
        project = (record.project or here) if record.id == path else (here or record.project)
        return dataclasses.replace(
            record,
            id=qualified(self._machine, record.id) if is_named_after(record.id, path) else record.id,
            source=path,
            collection=record.collection if collection == DEFAULT_COLLECTION else collection,
            project=project or (folder if record.kind == "memory" else None),
        )

    def admitted(self, reader: Reader, entries: list[Entry], path: str) -> tuple[list[Entry], bool]:
        """Leave out what is stored already. Also say if another file was in the way."""
        allowed, shadowed = [], False
        for record, passages in entries:
            rivals = _rivals(reader, record, path)
            if not rivals:
                allowed.append(Entry(record, passages))
            elif record.metadata.get("client") == "thehook":  # A summary may stand beside its conversation.
                allowed.append(
                    Entry(dataclasses.replace(record, id=qualified(self._machine, path)), passages)
                )
            else:
                shadowed |= any(rival.origin == "file" for rival in rivals)
        return allowed, shadowed


def _rivals(reader: Reader, record: Record, path: str) -> list[Record]:
    if is_whole_file(record) and record.kind != "memory":
        return []
    others = [lookup.at(reader, one) for one in reader.find(record.id, None, prefix=False, earlier=False)]
    if is_whole_file(record):  # Approval holds for the text that was approved.
        return [other for other in others if other.origin != "file" and other.text == record.text]
    return [one for one in others if one.origin != "file" or (one.source != path and not _has_moved(one))]


def _has_moved(record: Record) -> bool:
    """A record whose file is gone has probably moved. Of another machine's file there is no telling."""
    return not record.source or (os.path.isabs(record.source) and not os.path.exists(record.source))
