"""Undo and redo. Each keeps the version that it replaces, so the other one can bring it back.

Forgetting records, and bringing back what was forgotten or revised.
"""

import os
import pathlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from perdure._base import trust
from perdure._base.errors import NotAllowed, NotFound
from perdure._base.filters import Field, Filter
from perdure._base.paths import is_within, qualify, real_path, unqualify
from perdure._base.records import DEFAULT_COLLECTION, Origin, Record
from perdure._core import agent_view, golden, lookup, roots, search_cache, state, tombstones, writes
from perdure._storage.protocol import Reader, RecordKey, Storage

_BULK_RECORDS = 1000
_CONTENT = ("text", "title", "tags", "metadata", "project", "type", "importance")


def redo(storage: Storage, id: str, collection: str | None, origin: Origin) -> int:
    with storage.read() as reader:
        address = lookup.find_exact(reader, id, collection)
    return restore_version(storage, address, origin, undone=True) if address else 0


def restore_version(storage: Storage, address: RecordKey, origin: Origin, *, undone: bool = False) -> int:
    """Bring back the last version, or with `undone` the one that an undo replaced."""
    with storage.write() as writer:
        version = writer.last_version(address, undone=undone)
        if version is None:
            return 0
        current = writer.get(address.collection, [address.id]).get(address.id)
        for record in filter(None, (version, current)):
            golden.protect(writer, record, origin, "undo a change to")
        if not current:
            reason = writer.get_state(state.TOMBSTONES, tombstones.hash_record_id(version, writer.machine))
            _require_own_forget(reason, address.id, origin)
        gained = [one for one in version.relations if not current or one not in current.relations]
        golden.protect_targets(writer, address.collection, gained, origin)
        if current and current.kind == version.kind == "memory":
            version = _keep_standing(version, current)
        writer.swap_version(address, undone=undone)
        if writer.get_state(state.FORGOTTEN, address.id):
            writer.set_state(state.FORGOTTEN, {address.id: None})
        tombstones.remove(
            writer, [tombstones.hash_record_id(version, writer.machine), *tombstones.hash_text(version)]
        )
        writes.save(writer, [writes.prepare(version)], keep_version=False)
        return 1


def _keep_standing(version: Record, current: Record) -> Record:
    """The version, with the rank, confidence and relations that the memory has gained since."""
    if all(getattr(version, name) == getattr(current, name) for name in _CONTENT):
        return version  # The edit changed the standing alone, so that is what is taken back.
    if trust.confidence(current) > trust.confidence(version):
        version = replace(version, confidence=current.confidence, used=current.used)
    if current.golden:
        version = replace(version, golden=True, origin=current.origin)
    return replace(version, relations=list(dict.fromkeys([*version.relations, *current.relations])))


def forget(
    storage: Storage,
    names: Sequence[lookup.Path],
    collection: str | None,
    *,
    origin: Origin = "person",
    force: bool = False,
) -> int:
    """Forget records in one change. A path object stands for every file below it."""
    local = find_searched(storage, names)
    with storage.write() as writer:
        addresses: dict[RecordKey, None] = {}
        paths = list(local)
        for name in names:
            found, path = _resolve(writer, name, collection)
            addresses |= dict.fromkeys(found)
            paths += [path] if path and found else []
        addresses |= dict.fromkeys(list_dependents(writer, list(addresses)))
        records = [lookup.load(writer, address) for address in addresses]
        for record in records:
            golden.protect(writer, record, origin, "forget")
            if record.golden and not force:
                raise NotAllowed(f"{record.id} is a golden rule. Use --force (force=True) to forget it.")
        files = [RecordKey(one.collection, one.id) for one in records if roots.mirrors_a_file(writer, one)]
        cached = [record for found_here in local.values() for record in found_here]
        changes = plan_marks(
            writer,
            records,
            cached,
            paths,
            tombstones.FORGOTTEN if origin == "person" else tombstones.BY_AGENT,
            folders=collection is None,
        )
        for topic, values in changes.items():
            writer.set_state(topic, values)
        others = list(addresses.keys() - set(files))
        count = writer.remove(files, keep_version=False) + writer.remove(sorted(others), keep_version=True)
    search_cache.erase_local(storage, cached)
    return count + len(cached)


def find_searched(storage: Storage, names: Sequence[lookup.Path]) -> dict[str, list[Record]]:
    """What searches on a team's store have read on this machine, by each name that is a path."""
    paths = [
        real_path(name)
        for name in names
        if storage.machine and (isinstance(name, os.PathLike) or os.path.isabs(name))
    ]
    return {path: found for path in paths if (found := search_cache.find_local(storage, path))}


def plan_marks(
    reader: Reader,
    records: Sequence[Record],
    cached: Sequence[Record],
    paths: Sequence[str],
    reason: str,
    *,
    folders: bool,
) -> dict[str, dict[str, Any]]:
    """The marks that keep these records out from now on, with the files and folders that were named.

    `cached` are records that a team does not have, so they leave only hashes.
    """
    changes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    sources = {record.source: record.collection for record in records}
    files = {one.source or "": one.collection for one in records if roots.mirrors_a_file(reader, one)}
    keys = [key for record in cached for key in tombstones.hash_path(record.source or "")]
    for path in paths:  # A file that was named is forgotten as a whole, with the events that it gains later.
        files |= {file: sources[file] for file in roots.read_files(reader, path).keys() & sources.keys()}
        if folders and os.path.isdir(path):
            keys += tombstones.hash_path(path)
            if below := [was_in for source, was_in in sources.items() if is_within(source or "", path)]:
                changes[state.FORGOTTEN][path] = below[0]
    for file, was_in in files.items():
        changes[state.FORGOTTEN][file], changes[state.FILES][file] = was_in, None
        keys += tombstones.hash_path(file)
    duplicated = _find_duplicated(reader, records, set(files))
    for record in (*records, *cached):
        keys.append(tombstones.hash_record_id(record, reader.machine))
        if record.text not in duplicated and (
            reason == tombstones.PURGED or _is_distinctive(record, paths, len(records))
        ):
            keys += tombstones.hash_text(record)
    for record in records:
        if record.origin == "file" or record.kind == "session":
            changes[state.FORGOTTEN][record.id] = record.collection
        if record.kind == "session" and (bookmark := reader.get_state(state.SESSIONS, record.id)):
            from perdure._core.sessions import Bookmark

            is_kept = reason != tombstones.PURGED  # After `undo`, the capture goes on from there.
            changes[state.SESSIONS][record.id] = Bookmark(*bookmark).without_titles() if is_kept else None
    changes[state.TOMBSTONES] = tombstones.as_marks(dict.fromkeys(keys, reason))
    return dict(changes)


def _is_distinctive(record: Record, paths: Sequence[str], count: int) -> bool:
    """Whether the same text elsewhere is surely the same thing.

    Not so the code in a forgotten folder, which another clone has too, or a program's bulk of records.
    """
    if record.origin == "file":
        return record.kind != "code" or record.source in paths or not paths
    return record.kind in ("memory", "session") or count <= _BULK_RECORDS


def _find_duplicated(reader: Reader, records: Sequence[Record], leaving: set[str]) -> set[str | None]:
    """The texts that a file which stays has too. Whoever forgets a copy does not mean the original."""
    sizes = {mark.size for path in leaving if (mark := roots.read_file(reader, path))}
    if not sizes:
        return set()
    texts = {record.text for record in records}
    rivals = [
        record
        for path, mark in roots.read_files(reader, "/").items()
        if mark.size in sizes and path not in leaving
        for record in reader.get(mark.collection, [qualify(reader.machine, path)]).values()
    ]
    return {record.text for record in rivals if record.text in texts}


def list_dependents(reader: Reader, addresses: Sequence[RecordKey]) -> list[RecordKey]:
    """What must not outlive these sessions: their later parts, their subagents and their summaries."""
    ids = {address.id for address in addresses}
    if not ids:
        return []
    parts = [
        address
        for id in ids
        if reader.get_state(state.SESSIONS, id)
        for address in _list_parts(reader, id)
        if address.id not in ids
    ]
    summed_up = Field("distilled_from", "in", (*ids, *(address.id for address in parts)))
    return parts + reader.addresses(Filter(kinds=("note",), where=summed_up))


def _list_parts(reader: Reader, session: str) -> list[RecordKey]:
    bookmarks = reader.list_state(state.SESSIONS, f"{session}/agent-") | {
        session: reader.get_state(state.SESSIONS, session)
    }
    return [
        RecordKey(collection, id)
        for name, (collection, _, parts, *_) in bookmarks.items()
        for id in reader.get(collection, [name, *(f"{name}#{part}" for part in range(2, parts + 1))])
    ]


def _resolve(reader: Reader, name: lookup.Path, collection: str | None) -> tuple[list[RecordKey], str | None]:
    """The records of that name, and the path if the name is one."""
    if isinstance(name, os.PathLike):
        return reader.addresses(Filter(collection, paths=(real_path(name),))), real_path(name)
    key = lookup.find_exact(reader, name, collection)
    return ([key] if key else []), None


def resolve_target(storage: Storage, name: str, collection: str | None, *, forgotten: bool) -> lookup.Path:
    """What a person means to forget, undo or purge: an id, or a path with everything below it."""
    path = real_path(name)
    with storage.read() as reader:
        for earlier in (False, True) if forgotten else (False,):
            if reader.find(qualify(reader.machine, name), collection, prefix=False, earlier=earlier):
                return name
        if reader.count(Filter(collection, paths=(path,))) or search_cache.find_local(storage, path):
            return pathlib.Path(path)
        if forgotten and (
            forgotten_files(reader, path, collection)
            or forgotten_below(reader, path, collection)
            or _list_tombstones(reader, path, {}, "person")
        ):
            return pathlib.Path(path)
        if id := lookup.expand_id(reader, name, collection, forgotten=forgotten):
            return id
    for spelling in (name, path) if forgotten else ():
        if storage.has_traces(spelling):
            return spelling
    raise lookup.not_found(name, collection)


def undo(storage: Storage, name: lookup.Path, collection: str | None, *, origin: Origin) -> int:
    """Bring back a record's last version, or read forgotten files again."""
    name = real_path(name) if isinstance(name, os.PathLike) else unqualify(storage.machine, name)
    path = name
    with storage.read() as reader:
        address = lookup.find_exact(reader, name, collection, earlier=True)
        files = {} if address else forgotten_files(reader, path, collection)
        keys = [] if address else _list_tombstones(reader, path, files, origin)
        addresses = [address] if address else forgotten_below(reader, path, collection)
        if not (addresses or files or keys):
            return 0
        if (reach := agent_view.reach_of(storage)) and not address:
            reach.require(path, roots.find_deepest(roots.read_roots(reader), path))
        addresses += [
            part for one in addresses for part in _forgotten_parts(reader, one) if part not in addresses
        ]
    restored = sum(restore_version(storage, address, origin) for address in addresses)
    if files and not restored and not any(map(os.path.exists, files)):
        raise NotFound(
            f"{min(files)} is gone or unreadable, and the store keeps no copy of a forgotten file."
        )
    return restored + (_restore_files(storage, path, files, keys) if files or keys else 0)


def _forgotten_parts(reader: Reader, session: RecordKey) -> list[RecordKey]:
    """The later parts and the subagents of a forgotten session."""
    if not reader.get_state(state.FORGOTTEN, session.id):
        return []
    ids = [id for end in ("#", "/agent-") for id in reader.list_state(state.FORGOTTEN, session.id + end)]
    return [session._replace(id=id) for id in ids]


def _list_tombstones(reader: Reader, under: str, files: dict[str, str], origin: Origin) -> list[str]:
    """The keys that keep out a path or anything below it, under its present name or an earlier one."""
    from perdure._ingest import discover

    known = tombstones.Tombstones().refresh(reader)
    if not (known and os.path.isabs(under) and os.path.exists(under)):
        return []
    paths = {*files, *discover.folders(under, ()), *(item.path for item in discover.walk(under, ()))}
    keys = [key for path in paths for key in tombstones.hash_path(path)]
    unread = {path for path in paths if os.path.isfile(path) and not roots.read_file(reader, path)}
    keys = [key for key in (*keys, *_hash_texts(unread)) if known.find([key])]
    _require_own_forget(known.find(keys), under, origin)
    return keys


def _require_own_forget(reason: str | None, name: str, origin: Origin) -> None:
    if origin != "person" and reason in (tombstones.FORGOTTEN, tombstones.PURGED):
        raise NotAllowed(f"The user removed {name}, so only they can bring it back, with `perdure undo`.")


def forgotten_below(reader: Reader, under: str, collection: str | None) -> list[RecordKey]:
    """The forgotten records that came from files below a path, but are not those files: sessions, events."""
    forgotten = [
        RecordKey(was_in, id)
        for name, was_in in reader.list_state(state.FORGOTTEN).items()
        for id in (name, qualify(reader.machine, name))  # A mark's name comes without this machine's.
    ]
    versions = {one: reader.last_version(one) for one in forgotten if collection in (None, one.collection)}
    return [one for one, version in versions.items() if version and is_within(version.source or "", under)]


def forgotten_files(reader: Reader, under: str, collection: str | None) -> dict[str, str]:
    return {
        path: was_in
        for path, was_in in reader.list_state(state.FORGOTTEN, under).items()
        if os.path.isabs(path) and is_within(path, under) and collection in (None, was_in)
    }


def _restore_files(storage: Storage, path: str, files: dict[str, str], keys: list[str]) -> int:
    """Return how many files are in the store again. One that only a search had read is not read now."""
    from perdure._core.indexer import Scan

    present = {file: was_in for file, was_in in files.items() if os.path.exists(file)}
    with storage.write() as writer:
        before = writer.count(Filter(paths=(path,)))
        writer.set_state(state.FORGOTTEN, dict.fromkeys(present))
        tombstones.remove(writer, keys)
        if not present and search_cache.is_shared(
            writer, path
        ):  # It has another name than when it was forgotten.
            present = {path: DEFAULT_COLLECTION}
    for collection in set(present.values()):
        Scan(storage, collection, restoring=True).run([one for one in present if present[one] == collection])
    with storage.read() as reader:
        return reader.count(Filter(paths=(path,))) - before


def _hash_texts(paths: set[str]) -> list[str]:
    from perdure._ingest.readers import registry

    keys = []
    for path in paths:
        with suppress(registry.Unreadable):  # Then it has no text that a tombstone could match.
            keys += [key for record in registry.read(path).records for key in tombstones.hash_text(record)]
    return keys


def list_citing_chats(reader: Reader, ids: set[str]) -> list[RecordKey]:
    """The conversations kept by `ask` whose answers drew on these records, and so may quote them."""
    chats = Filter(DEFAULT_COLLECTION, kinds=("session",), where=Field("client", "in", ("perdure",)))
    return [
        RecordKey(chat.collection, chat.id)
        for chat in reader.records(chats)
        if any(
            source.get("id") in ids for one in chat.metadata.get("exchanges", ()) for source in one["sources"]
        )
    ]
