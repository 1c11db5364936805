"""Forgetting records, and bringing back what was forgotten or revised."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from perdure._base.errors import NotAllowed, NotFound
from perdure._base.filters import Field, Selection
from perdure._base.machines import qualified, unqualified
from perdure._base.paths import is_within, real_path
from perdure._base.records import DEFAULT_COLLECTION, Origin, Record
from perdure._storage.protocol import Address, Reader, Storage
from perdure._store import agent_view, history, lookup, marks, tombstones
from perdure._store.files import roots
from perdure._store.finding import searched
from perdure._store.memory import golden


def forget(
    storage: Storage,
    names: Sequence[lookup.Path],
    collection: str | None,
    *,
    loose: bool,
    origin: Origin = "person",
    force: bool = False,
) -> int:
    """Forget records in one change. A `loose` name may be a prefix or a folder, and has to match."""
    local = find_searched(storage, names, loose=loose)
    with storage.write() as writer:
        addresses: dict[Address, None] = {}
        paths = list(local)
        for name in names:
            found, path = _resolve(writer, name, collection, loose, must_match=not local)
            addresses |= dict.fromkeys(found)
            paths += [path] if path and found else []
        addresses |= dict.fromkeys(list_dependents(writer, list(addresses)))
        records = [lookup.at(writer, address) for address in addresses]
        for record in records:
            golden.protect(writer, record, origin, "forget")
            if record.golden and not force:
                raise NotAllowed(f"{record.id} is a golden rule. Use --force (force=True) to forget it.")
        files = [Address(one.collection, one.id) for one in records if roots.mirrors_a_file(writer, one)]
        cached = [record for found_here in local.values() for record in found_here]
        changes = plan_marks(writer, records, cached, paths, tombstones.FORGOTTEN, folders=collection is None)
        for topic, values in changes.items():
            writer.set_marks(topic, values)
        others = list(addresses.keys() - set(files))
        count = writer.remove(files, keep_version=False) + writer.remove(sorted(others), keep_version=True)
    searched.erase_local(storage, cached)
    return count + len(cached)


def find_searched(storage: Storage, names: Sequence[lookup.Path], *, loose: bool) -> dict[str, list[Record]]:
    """What searches on a team's store have read on this machine, by each name that is a path."""
    paths = [real_path(name) for name in names if storage.machine and (loose or os.path.isabs(name))]
    return {path: found for path in paths if (found := searched.find_local(storage, path))}


def plan_marks(
    reader: Reader,
    records: Sequence[Record],
    cached: Sequence[Record],
    paths: Sequence[str],
    state: str,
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
        files |= {file: sources[file] for file in roots.file_marks(reader, path).keys() & sources.keys()}
        if folders and os.path.isdir(path):
            keys += tombstones.hash_path(path)
            if below := [was_in for source, was_in in sources.items() if is_within(source or "", path)]:
                changes[marks.FORGOTTEN][path] = below[0]
    for file, was_in in files.items():
        changes[marks.FORGOTTEN][file], changes[marks.FILES][file] = was_in, None
        keys += tombstones.hash_path(file)
    duplicated = _find_duplicated(reader, records, set(files))
    for record in (*records, *cached):
        keys.append(tombstones.hash_record_id(record, reader.machine))
        keys += [] if record.text in duplicated else tombstones.hash_text(record)
    for record in records:
        if record.origin == "file" or record.kind == "session":
            changes[marks.FORGOTTEN][record.id] = record.collection
        if record.kind == "session" and (bookmark := reader.mark(marks.SESSIONS, record.id)):
            from perdure._store.conversations import Bookmark

            is_kept = state != tombstones.PURGED  # After `undo`, the capture goes on from there.
            changes[marks.SESSIONS][record.id] = Bookmark(*bookmark).without_titles() if is_kept else None
    changes[marks.TOMBSTONES] = tombstones.as_marks(dict.fromkeys(keys, state))
    return dict(changes)


def _find_duplicated(reader: Reader, records: Sequence[Record], leaving: set[str]) -> set[str | None]:
    """The texts that a file which stays has too. Whoever forgets a copy does not mean the original."""
    sizes = {mark.size for path in leaving if (mark := roots.file_mark(reader, path))}
    if not sizes:
        return set()
    texts = {record.text for record in records}
    rivals = [
        record
        for path, mark in roots.file_marks(reader, "/").items()
        if mark.size in sizes and path not in leaving
        for record in reader.get(mark.collection, [qualified(reader.machine, path)]).values()
    ]
    return {record.text for record in rivals if record.text in texts}


def list_dependents(reader: Reader, addresses: Sequence[Address]) -> list[Address]:
    """What must not outlive these sessions: their later parts, their subagents and their summaries."""
    ids = {address.id for address in addresses}
    if not ids:
        return []
    parts = [
        address
        for id in ids
        if reader.mark(marks.SESSIONS, id)
        for address in _list_parts(reader, id)
        if address.id not in ids
    ]
    summed_up = Field("distilled_from", "in", (*ids, *(address.id for address in parts)))
    return parts + reader.addresses(Selection(kinds=("note",), where=summed_up))


def _list_parts(reader: Reader, session: str) -> list[Address]:
    bookmarks = reader.marks(marks.SESSIONS, f"{session}/agent-") | {
        session: reader.mark(marks.SESSIONS, session)
    }
    return [
        Address(collection, id)
        for name, (collection, _, parts, *_) in bookmarks.items()
        for id in reader.get(collection, [name, *(f"{name}#{part}" for part in range(2, parts + 1))])
    ]


def _resolve(
    reader: Reader, name: lookup.Path, collection: str | None, loose: bool, *, must_match: bool
) -> tuple[list[Address], str | None]:
    """The records of that name, and the path if the name is one."""
    if isinstance(name, os.PathLike):
        return reader.addresses(Selection(collection, paths=(real_path(name),))), real_path(name)
    if address := lookup.exact(reader, name, collection):
        return [address], None
    if not loose:
        return [], None
    below = reader.addresses(Selection(collection, paths=(real_path(name),)))
    return (
        (below, real_path(name))
        if below or not must_match
        else ([lookup.resolve(reader, name, collection)], None)
    )


def undo(storage: Storage, name: lookup.Path, collection: str | None, *, loose: bool, origin: Origin) -> int:
    """Bring back a record's last version, or read forgotten files again."""
    storage = agent_view.unwrap(storage)
    name = real_path(name) if isinstance(name, os.PathLike) else unqualified(storage.machine, name)
    path = real_path(name) if loose else name
    with storage.read() as reader:
        address = lookup.exact(reader, name, collection, earlier=True)
        files = {} if address else forgotten_files(reader, path, collection)
        keys = [] if address else _list_tombstones(reader, path, files, origin)
        addresses = [address] if address else _forgotten_below(reader, path, collection)
        if not (addresses or files or keys):
            if not loose:
                return 0
            addresses = [lookup.resolve(reader, name, collection, earlier=True)]
        addresses += [
            part for one in addresses for part in _forgotten_parts(reader, one) if part not in addresses
        ]
    restored = sum(history.restore_version(storage, address, origin) for address in addresses)
    if files and not restored and not any(map(os.path.exists, files)):
        raise NotFound(
            f"{min(files)} is gone or unreadable, and the store keeps no copy of a forgotten file."
        )
    return restored + (_restore_files(storage, path, files, keys) if files or keys else 0)


def _forgotten_parts(reader: Reader, session: Address) -> list[Address]:
    """The later parts and the subagents of a forgotten session."""
    if not reader.mark(marks.FORGOTTEN, session.id):
        return []
    ids = [id for end in ("#", "/agent-") for id in reader.marks(marks.FORGOTTEN, session.id + end)]
    return [session._replace(id=id) for id in ids]


def _list_tombstones(reader: Reader, under: str, files: dict[str, str], origin: Origin) -> list[str]:
    """The keys that keep out a path or anything below it, under its present name or an earlier one."""
    from perdure._sources.finding import walk

    known = tombstones.Tombstones().refresh(reader)
    if not (known and os.path.isabs(under) and os.path.exists(under)):
        return []
    paths = {*files, *walk.folders(under, ()), *(item.path for item in walk.walk(under, ()))}
    keys = [key for path in paths for key in tombstones.hash_path(path) if known.find([key])]
    if origin != "person" and known.find(keys) == tombstones.PURGED:
        raise NotAllowed(f"Only a person may bring back {under}, which was purged. Ask the user.")
    return keys


def _forgotten_below(reader: Reader, under: str, collection: str | None) -> list[Address]:
    """The forgotten records that came from files below a path, but are not those files: sessions, events."""
    forgotten = [
        Address(was_in, id)
        for name, was_in in reader.marks(marks.FORGOTTEN).items()
        for id in (name, qualified(reader.machine, name))  # A mark's name comes without this machine's.
    ]
    versions = {one: reader.last_version(one) for one in forgotten if collection in (None, one.collection)}
    return [one for one, version in versions.items() if version and is_within(version.source or "", under)]


def forgotten_files(reader: Reader, under: str, collection: str | None) -> dict[str, str]:
    return {
        path: was_in
        for path, was_in in reader.marks(marks.FORGOTTEN, under).items()
        if os.path.isabs(path) and is_within(path, under) and collection in (None, was_in)
    }


def _restore_files(storage: Storage, path: str, files: dict[str, str], keys: list[str]) -> int:
    """Return how many files are in the store again. One that only a search had read is not read now."""
    from perdure._store.files.indexing import Scan

    present = {file: was_in for file, was_in in files.items() if os.path.exists(file)}
    with storage.write() as writer:
        before = writer.count(Selection(paths=(path,)))
        writer.set_marks(marks.FORGOTTEN, dict.fromkeys(present))
        tombstones.remove(writer, keys)
        if not present and searched.is_shared(
            writer, path
        ):  # It has another name than when it was forgotten.
            present = {path: DEFAULT_COLLECTION}
        elif not present:
            tombstones.remove(writer, _hash_texts(path))
    for collection in set(present.values()):
        Scan(storage, collection, restoring=True).run([one for one in present if present[one] == collection])
    with storage.read() as reader:
        return reader.count(Selection(paths=(path,))) - before


def _hash_texts(under: str) -> list[str]:
    from perdure._sources import files
    from perdure._sources.finding import walk

    keys = []
    for found in walk.walk(under, ()):
        with suppress(files.Unreadable):  # Then it has no text that a tombstone could match.
            keys += [key for record in files.read(found.path).records for key in tombstones.hash_text(record)]
    return keys
