"""What a file may make of its records. Anybody may have written it, so its own claims count for little."""

import dataclasses
import functools
import os

from perdure._base.projects import project_of
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._storage.protocol import Entry, Reader
from perdure._store import lookup, marks


class Claims:
    """For one scan."""

    def __init__(self) -> None:
        self._project_of = functools.cache(project_of)

    def placed(self, record: Record, path: str, collection: str) -> Record:
        """Give a record its file, collection and project. A memory from a file is never global."""
        folder = os.path.dirname(path)
        here = self._project_of(folder)
        project = (record.project or here) if record.id == path else (here or record.project)
        return dataclasses.replace(
            record,
            source=path,
            collection=record.collection if collection == DEFAULT_COLLECTION else collection,
            project=project or (folder if record.kind == "memory" else None),
        )

    def admitted(self, reader: Reader, entries: list[Entry], path: str) -> tuple[list[Entry], bool]:
        """Leave out what was forgotten or is stored already. Also say if another file was in the way."""
        allowed, shadowed = [], False
        for record, passages in entries:
            if reader.mark(marks.FORGOTTEN, record.id):
                continue
            rivals = _rivals(reader, record, path)
            if not rivals:
                allowed.append(Entry(record, passages))
            elif record.metadata.get("client") == "thehook":  # A summary may stand beside its conversation.
                allowed.append(Entry(dataclasses.replace(record, id=path), passages))
            else:
                shadowed |= any(rival.origin == "file" for rival in rivals)
        return allowed, shadowed


def _rivals(reader: Reader, record: Record, path: str) -> list[Record]:
    if record.id == path and record.kind != "memory":
        return []
    others = [lookup.at(reader, one) for one in reader.find(record.id, None, prefix=False, earlier=False)]
    if record.id == path:  # Approval holds for the text that was approved.
        return [other for other in others if other.origin != "file" and other.text == record.text]
    # A record whose file is gone has probably moved to this one.
    return [
        one
        for one in others
        if one.origin != "file" or (one.source != path and os.path.exists(one.source or ""))
    ]
