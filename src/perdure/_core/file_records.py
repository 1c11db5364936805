"""The records that a scan reads from a file: what they may claim, and whether the store has them already."""

import dataclasses
import functools
import os

from perdure._base.git import find_worktree, project_of
from perdure._base.paths import is_id_in_file, is_whole_file, is_within, qualify
from perdure._base.records import DEFAULT_COLLECTION, Record, date_of, is_session_summary
from perdure._core import (
    corrections,
    lookup,
    writes,
)
from perdure._core.search_cache import COPY_OF
from perdure._storage.derived import FOLDER_KEY
from perdure._storage.protocol import Reader, SplitRecord, Writer


class FileRecordRules:
    """Limits what the records in a file may claim, because anybody may have written the file."""

    def __init__(self, machine: str | None) -> None:
        self._machine = machine
        self._project_of = functools.cache(project_of)
        self._find_worktree = functools.cache(find_worktree)

    def add_folders(self, record: Record, path: str, root: str | None) -> Record:
        """Note the folders between a file and its project or root. It is found by their names."""
        folder = os.path.dirname(path)
        tops = [top for top in (root, self._find_worktree(folder)) if top and is_within(folder, top)]
        below = folder[len(min(tops, key=len, default=folder)) :].strip("/")
        if not below or record.id != path or record.kind not in ("note", "code"):
            return record
        return dataclasses.replace(record, metadata=record.metadata | {FOLDER_KEY: below})

    def locate(self, record: Record, path: str, collection: str) -> Record:
        """Give a record its file, collection and project. A memory from a file is never global."""
        folder = os.path.dirname(path)
        here = self._project_of(folder)
        project = (record.project or here) if record.id == path else (here or record.project)
        return dataclasses.replace(
            record,
            id=qualify(self._machine, record.id) if is_id_in_file(record.id, path) else record.id,
            source=path,
            collection=record.collection if collection == DEFAULT_COLLECTION else collection,
            project=project or (folder if record.kind == "memory" else None),
        )

    def drop_conflicts(
        self, reader: Reader, entries: list[SplitRecord], path: str
    ) -> tuple[list[SplitRecord], bool]:
        """Drop the entries whose id is taken. Also return whether another file took one."""
        allowed, shadowed = [], False
        for record, passages in entries:
            if record.kind == "memory":
                if (chosen := corrections.choose_record(reader, record)) is None:
                    continue
                record = chosen
            conflicts = _find_conflicts(reader, record, path)
            if not conflicts:
                allowed.append(SplitRecord(record, passages))
            elif is_session_summary(record):  # Keep it beside the transcript, under its file's id.
                allowed.append(
                    SplitRecord(dataclasses.replace(record, id=qualify(self._machine, path)), passages)
                )
            else:
                shadowed |= any(other.origin == "file" for other in conflicts)
        return allowed, shadowed


def _find_conflicts(reader: Reader, record: Record, path: str) -> list[Record]:
    if is_whole_file(record):
        return []
    others = [lookup.load(reader, one) for one in reader.find(record.id, None, prefix=False, earlier=False)]
    others = [one for one in others if not corrections.is_choice_for(record, one)]
    return [one for one in others if one.origin != "file" or (one.source != path and not _has_moved(one))]


def _has_moved(record: Record) -> bool:
    """A record whose file is gone has probably moved. Another machine's file cannot be checked."""
    return not record.source or (os.path.isabs(record.source) and not os.path.exists(record.source))


def file_below(record: Record, path: str) -> Record:
    """A private record hides the team's with the same id, so a file that was only searched claims no id."""
    if is_id_in_file(record.id, path):
        return record
    metadata = record.metadata | {COPY_OF: record.id}
    return dataclasses.replace(record, id=f"{path}#{record.id}", metadata=metadata)


def refresh_dates(writer: Writer, entries: list[SplitRecord]) -> None:
    """Store again the unchanged notes that have their own date. Earlier versions filed them by their time."""
    for record, _ in entries:
        if record.kind == "note" and date_of(record) != record.updated:
            stored = writer.get(record.collection, [record.id])[record.id]
            writer.put([writes.prepare(stored)], keep_version=False)


def is_stored(writer: Writer, record: Record) -> bool:
    """Whether only the file's times differ from the stored record: it was touched, not edited."""
    old = writer.get(record.collection, [record.id]).get(record.id)
    return old is not None and old == dataclasses.replace(
        writes.redact_for(writer.machine, record),
        created=old.created,
        updated=old.updated,
        written_by=old.written_by,
    )
