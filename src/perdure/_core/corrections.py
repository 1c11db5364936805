"""What happens when a file has another text for a stored memory, such as a colleague's correction.

An approved copy follows its file, and needs approval again. A memory that the user wrote or edited, or that
is golden, stays as it is. The file's text then waits beside it as a correction, until a person approves it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from perdure._base import git
from perdure._base.filters import Field, Filter
from perdure._base.paths import is_whole_file
from perdure._base.records import FIRST_LINE, Record
from perdure._base.redaction import redact
from perdure._base.validation import content_id
from perdure._core import golden, tombstones, writes
from perdure._storage.protocol import Reader, RecordKey, Writer

CORRECTS = "corrects"
"""In a correction's metadata: the id of the memory that it would change."""


def choose_record(reader: Reader, in_file: Record) -> Record | None:
    """What to store for a memory in a file: itself, a correction of the stored memory, or nothing."""
    if CORRECTS in in_file.metadata:  # Anybody may have written the file.
        in_file = replace(in_file, metadata={k: v for k, v in in_file.metadata.items() if k != CORRECTS})
    keys = reader.find(in_file.id, None, prefix=False, earlier=False)
    found = (one for key in keys for one in reader.get(key.collection, [key.id]).values())
    stored = next((one for one in found if one.kind == "memory" and one.origin != "file"), None)
    if stored is None:
        return in_file
    if _says_the_same(stored, in_file):
        return None
    hides_others = any(one.type == "supersedes" for one in stored.relations)
    is_copy = stored.source == in_file.source and not _is_older(in_file, stored)
    if is_copy and not (stored.golden or hides_others):
        return in_file
    return find_correction(reader, stored, in_file) if _may_correct(reader, stored, in_file) else None


def _may_correct(reader: Reader, stored: Record, in_file: Record) -> bool:
    """A repository's file speaks only for that project's memories, and for one that came from it."""
    from perdure._core import projects

    folder = os.path.dirname(in_file.source or "")
    if stored.source == in_file.source or not git.find_repository(folder):
        return True
    return stored.project in {in_file.project, *projects.list_enclosing(reader, folder)}


def is_choice_for(chosen: Record, stored: Record) -> bool:
    """Whether `choose_record` has decided that this record replaces the approved one."""
    return (
        chosen.kind == stored.kind == "memory" and stored.origin != "file" and stored.source == chosen.source
    )


def find_correction(reader: Reader, stored: Record, in_file: Record) -> Record | None:
    """None if the file has only an earlier state of the memory, or a correction that was dropped."""
    id = content_id(CORRECTS, stored.id, in_file.text, in_file.type, in_file.tags)
    if _says_the_same(stored, in_file) or tombstones.has_id(reader, id):
        return None
    if not reader.get(stored.collection, [id]) and _is_earlier_state(reader, stored, in_file):
        return None
    line = {name: value for name, value in in_file.metadata.items() if name == FIRST_LINE}
    return replace(
        in_file,
        id=id,
        collection=stored.collection,
        metadata={CORRECTS: stored.id} | line,
        relations=[],
        confidence=None,
        vector=None,
    )


def _is_earlier_state(reader: Reader, stored: Record, in_file: Record) -> bool:
    """A text from between the last two versions is a colleague's, who edited at the same time."""
    key = RecordKey(stored.collection, stored.id)
    previous, undone = reader.last_version(key), reader.last_version(key, undone=True)
    return _is_older(in_file, previous or stored) or any(
        one and one.updated == in_file.updated and _says_the_same(one, in_file) for one in (previous, undone)
    )


def _is_older(in_file: Record, stored: Record) -> bool:
    """Only an export states its time. A client's memory file is always taken as current."""
    if is_whole_file(in_file) or not (in_file.updated and stored.updated):
        return False
    return in_file.updated < stored.updated


def _says_the_same(stored: Record, in_file: Record) -> bool:
    """An export masks secrets. A client's memory file has no tags or type of its own."""
    if (in_file.text or "").strip() not in ((stored.text or "").strip(), redact(stored.text or "").strip()):
        return False
    is_same_type = (in_file.type or "fact") == (stored.type or "fact")
    return is_whole_file(in_file) or (is_same_type and in_file.tags in (stored.tags, redact(stored.tags)))


def has_correction(reader: Reader, stored: Record, path: str) -> bool:
    """Whether an exported file has a correction of the memory, which the next export must not overwrite."""
    in_file = _read_export(stored, path)
    return bool(in_file and stored.origin != "file" and find_correction(reader, stored, in_file))


def is_copy_of(stored: Record, path: str) -> bool:
    """Whether the record came from this file and was not changed here, so that an export leaves the file."""
    if stored.source != path:
        return False
    if stored.origin == "file" or stored.kind != "memory":
        return True
    in_file = _read_export(stored, path)
    return bool(in_file and _says_the_same(stored, in_file))


def _read_export(stored: Record, path: str) -> Record | None:
    from perdure._ingest.readers import registry

    if stored.kind == "memory" and os.path.isfile(path):
        with suppress(registry.Unreadable):  # Then it holds no memory that could be lost.
            found = registry.read(path).records
            return next((one for one in found if (one.kind, one.id) == ("memory", stored.id)), None)
    return None


def get_target_id(memory: Record) -> str | None:
    id = memory.metadata.get(CORRECTS) if memory.origin == "file" else None
    return id if isinstance(id, str) and id != memory.id else None


def find_target(reader: Reader, memory: Record) -> Record | None:
    """The memory that this one would correct."""
    id = get_target_id(memory)
    target = reader.get(memory.collection, [id]).get(id) if id else None
    return target if target and target.kind == "memory" else None


def apply(writer: Writer, correction: Record, target: Record) -> None:
    """Give the target the correction's text. The earlier text stays as a version, for `undo`."""
    golden.protect(writer, target, "person", "correct")
    corrected = replace(
        target, text=correction.text, updated=correction.updated, vector=None, origin="person"
    )
    if not is_whole_file(target):
        corrected = replace(corrected, type=correction.type or target.type, tags=correction.tags)
    writer.remove([RecordKey(correction.collection, correction.id)], keep_version=False)
    writes.save(writer, [writes.prepare(corrected)], edits=True)


def list_waiting(reader: Reader, ids: Iterable[str]) -> list[RecordKey]:
    """The corrections that wait for these memories."""
    return reader.record_keys(Filter(kinds=("memory",), where=Field(CORRECTS, "in", tuple(ids))))
