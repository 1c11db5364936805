"""Undo and redo. Each keeps the version that it replaces, so each can reverse the other."""

import os
import pathlib
from dataclasses import replace

from perdure._base import trust
from perdure._base.errors import NotFound
from perdure._base.filters import Filter
from perdure._base.paths import real_path, unqualify
from perdure._base.records import DEFAULT_COLLECTION, Origin, Record
from perdure._core import (
    agent_view,
    forget,
    golden,
    lookup,
    placement,
    provenance,
    roots,
    search_cache,
    state,
    tombstones,
    writes,
)
from perdure._storage import halves
from perdure._storage.protocol import RecordKey, Storage, Writer

_CONTENT = ("text", "title", "tags", "metadata", "project", "type", "importance")


def undo(storage: Storage, name: lookup.Path, collection: str | None, *, origin: Origin) -> int:
    """Bring back a record's last version, or read forgotten files again."""
    name = real_path(name) if isinstance(name, os.PathLike) else unqualify(storage.machine, name)
    if not storage.machine:
        return _undo(storage, storage, name, collection, origin)
    own, theirs = forget.split_names(
        storage, [pathlib.Path(name) if os.path.isabs(name) else name], collection, earlier=True
    )
    with halves.private(storage).read() as reader:  # An event's id starts with a path, but is none.
        is_own_record = placement.is_private_id(reader, name, collection, earlier=True) and "#" in name
    count = 0
    if theirs and not is_own_record:
        count += sum(
            _undo(storage, halves.team(storage), os.fspath(one), collection, origin) for one in theirs
        )
    return count + (_undo(storage, halves.private(storage), name, collection, origin) if own else 0)


def _undo(whole: Storage, storage: Storage, name: str, collection: str | None, origin: Origin) -> int:
    """`storage` is one half of the `whole`."""
    path = name
    with storage.read() as reader:
        record_key = lookup.find_exact(reader, name, collection, earlier=True)
        files = {} if record_key else forget.list_forgotten_files(reader, path, collection)
        hashes = [] if record_key else forget.list_tombstones(reader, path, files, origin)
        record_keys = [record_key] if record_key else forget.list_forgotten_below(reader, path, collection)
        if not (record_keys or files or hashes):
            return 0
        if (reach := agent_view.get_access(storage)) and not record_key:
            reach.require(path, roots.find_deepest(roots.read_roots(reader), path))
        record_keys += [
            part
            for one in record_keys
            for part in forget.list_forgotten_parts(reader, one)
            if part not in record_keys
        ]
        record_keys += {
            memory: None
            for one in record_keys
            for memory, went_with_session in provenance.list_recorded(reader, one.id).values()
            if went_with_session and not reader.get(memory.collection, [memory.id])
        }
    restored = sum(_restore_version(storage, record_key, origin) for record_key in record_keys)
    if files and not restored and not any(map(os.path.exists, files)):
        raise NotFound(
            f"{min(files)} is gone or unreadable, and the store keeps no copy of a forgotten file."
        )
    return restored + (_restore_files(whole, storage, path, files, hashes) if files or hashes else 0)


def redo(storage: Storage, id: str, collection: str | None, origin: Origin) -> int:
    storage = placement.find_half(storage, id, collection)
    with storage.read() as reader:
        record_key = lookup.find_exact(reader, id, collection)
    return _restore_version(storage, record_key, origin, undone=True) if record_key else 0


def _restore_version(storage: Storage, record_key: RecordKey, origin: Origin, *, undone: bool = False) -> int:
    """Bring back the last version, or with `undone` the one that an undo replaced."""

    def restore(writer: Writer) -> int:
        version = writer.last_version(record_key, undone=undone)
        if version is None:
            return 0
        current = writer.get(record_key.collection, [record_key.id]).get(record_key.id)
        for record in filter(None, (version, current)):
            golden.protect(writer, record, origin, "undo a change to")
        if not current:
            reason = state.TOMBSTONES.get(writer, tombstones.hash_record_id(version, writer.machine))
            forget.require_may_restore(reason, record_key.id, origin)
        gained = [one for one in version.relations if not current or one not in current.relations]
        golden.protect_targets(writer, record_key.collection, gained, origin)
        if current and current.kind == version.kind == "memory":
            version = _keep_trust(version, current)
        writer.swap_version(record_key, undone=undone)
        if state.FORGOTTEN_IDS.get(writer, record_key.id):
            state.FORGOTTEN_IDS.set(writer, {record_key.id: None})
        tombstones.remove(
            writer, [tombstones.hash_record_id(version, writer.machine), *tombstones.hash_text(version)]
        )
        writes.save(writer, [writes.prepare(replace(version, private=False))], keep_version=False)
        return 1

    return storage.transact(restore)


def _keep_trust(version: Record, current: Record) -> Record:
    """Return the version with the golden status, confidence and relations that the memory has now."""
    if all(getattr(version, name) == getattr(current, name) for name in _CONTENT):
        return version  # The edit changed only the trust, so that is what undo reverses.
    if trust.confidence(current) > trust.confidence(version):
        version = replace(version, confidence=current.confidence, used=current.used)
    if current.golden:
        version = replace(version, golden=True, origin=current.origin)
    return replace(version, relations=list(dict.fromkeys([*version.relations, *current.relations])))


def _restore_files(
    whole: Storage, storage: Storage, path: str, files: dict[str, str], hashes: list[str]
) -> int:
    """Return how many files are in the store again. One that only a search had read is not read now."""
    from perdure._core.indexer import Scan

    present = {file: old_collection for file, old_collection in files.items() if os.path.exists(file)}
    with whole.read() as reader:
        before = reader.count(Filter(paths=(path,)))
    with storage.write() as writer:
        state.FORGOTTEN_IDS.set(writer, dict.fromkeys(present))
        state.FORGOTTEN_TIMES.set(writer, dict.fromkeys(map(tombstones.hash_id, present)))
        tombstones.remove(writer, hashes)
        # The file may have been renamed since it was forgotten.
        if not present and search_cache.is_shared(writer, path):
            present = {path: DEFAULT_COLLECTION}
    for collection in set(present.values()):
        Scan(whole, collection, restoring=True).run([one for one in present if present[one] == collection])
    with whole.read() as reader:
        return reader.count(Filter(paths=(path,))) - before
