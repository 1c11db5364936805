"""Removing records: forget and purge."""

import os
import pathlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.filters import Field, Filter
from perdure._base.paths import is_within, qualify, real_path, unqualify
from perdure._base.records import DEFAULT_COLLECTION, Origin, Record
from perdure._base.session_parts import SUBAGENT_SEPARATOR
from perdure._base.times import now
from perdure._base.validation import validate_name
from perdure._core import (
    agent_view,
    corrections,
    golden,
    jobs,
    lookup,
    muting,
    placement,
    provenance,
    recall_log,
    roots,
    search_cache,
    state,
    team,
    tombstones,
)
from perdure._core.privacy import SUBJECTS
from perdure._core.reports import PurgeReport
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage, Writer

_BULK_RECORDS = 1000


def resolve_target(storage: Storage, name: str, collection: str | None, *, forgotten: bool) -> lookup.Path:
    """Resolve the name given to forget, undo or purge: an id, or a path with everything below it."""
    path = real_path(name)
    storage = placement.find_half_for_name(storage, name, collection, earlier=forgotten)
    with storage.read() as reader:
        for earlier in (False, True) if forgotten else (False,):
            if reader.find(qualify(reader.machine, name), collection, prefix=False, earlier=earlier):
                return name
        if reader.count(Filter(collection, paths=(path,))):
            return pathlib.Path(path)
        if forgotten and (
            list_forgotten_files(reader, path, collection)
            or list_forgotten_below(reader, path, collection)
            or list_tombstones(reader, path, {}, "person")
        ):
            return pathlib.Path(path)
        if id := lookup.expand_id(reader, name, collection, forgotten=forgotten):
            return id
        halves.require_whole(reader)
    for spelling in (name, path) if forgotten else ():
        if storage.has_traces(spelling):
            return spelling
    raise lookup.make_not_found_error(name, collection)


def forget(
    storage: Storage,
    names: Sequence[lookup.Path],
    collection: str | None,
    *,
    origin: Origin = "person",
    force: bool = False,
) -> int:
    """Forget records. A path object stands for every file below it.

    In a team's store both halves are checked first. The team's commit then decides for both, because a note
    lets `finish_forgetting` do the private part after a kill.
    """
    own, theirs = split_names(storage, names, collection, earlier=False)
    private, folders = halves.private(storage), collection is None
    note_key = os.urandom(8).hex()

    def plan(reader: Reader, part: list[lookup.Path], others: list[RecordKey]) -> _Plan:
        return _plan_forgetting(reader, *_resolve(reader, part, collection), others, origin, force=force)

    def forget_shared(writer: Writer) -> tuple[list[RecordKey], list[RecordKey]]:
        shared = plan(writer, theirs, [])
        with private.read() as reader:
            rest = plan(reader, own, shared.keys if reader.collections() else [])
        _forget(writer, shared, origin, folders=folders)
        if shared.keys and rest.keys:
            note = state.Forgetting(shared.keys, list(rest.named), rest.paths, origin, folders)
            private.transact(lambda own_writer: state.FORGETTING.set(own_writer, {note_key: note}))
        return shared.keys, rest.keys

    def forget_own(writer: Writer) -> list[RecordKey]:
        if removed:
            state.FORGETTING.set(writer, {note_key: None})
        return _forget(writer, plan(writer, own, removed), origin, folders=folders)

    removed, rest = halves.team(storage).transact(forget_shared) if theirs else ([], [])
    if rest or (own and not theirs):
        rest = rest + private.transact(forget_own)
    return _count(storage, removed + rest)


def finish_forgetting(storage: Storage) -> None:
    """Do the private part of each forget that was cut off, if the team's part was committed."""
    private = halves.private(storage)
    with private.read() as reader:
        notes = state.FORGETTING.list(reader)
    for note_key, note in notes.items():
        shared = [RecordKey(*key) for key in note.shared]
        with halves.team(storage).read() as reader:
            was_committed = not any(reader.get(name, [id]) for name, id in shared)
        with private.write() as writer:
            if was_committed and state.FORGETTING.get(writer, note_key):
                keys = [RecordKey(name, id) for name, id in note.private if writer.get(name, [id])]
                plan = _plan_forgetting(writer, keys, note.paths, shared, "person", force=True)
                _forget(writer, plan, note.origin, folders=note.folders)
            state.FORGETTING.set(writer, {note_key: None})


def split_names(
    storage: Storage, names: Sequence[lookup.Path], collection: str | None, *, earlier: bool
) -> tuple[list[lookup.Path], list[lookup.Path]]:
    """The names for the private half, and those for the team's. A folder store is all private."""
    if not storage.machine:
        return list(names), []
    from perdure._core import sharing
    from perdure._core.split.selections import drop_private, list_forgotten

    own: list[lookup.Path] = []
    theirs: list[lookup.Path] = []
    found: list[Record] = []
    with agent_view.unwrap(halves.private(storage)).read() as reader:
        for name in names:
            if isinstance(name, os.PathLike):
                path = real_path(name)
                if sent := drop_private(reader, Filter(paths=(path,))):
                    theirs += map(pathlib.Path, sent.paths)
                own.append(name)
                found += islice(
                    reader.records(Filter(collection, tuple(SUBJECTS), paths=(path,))), _BULK_RECORDS
                )
            elif placement.is_private_id(reader, validate_name(name, "The id"), collection, earlier=earlier):
                own.append(name)
                keys = reader.find(name, collection, prefix=False, earlier=False)
                found += (
                    one for key in keys if (one := lookup.load(reader, key)).kind in SUBJECTS or earlier
                )
            elif not list_forgotten(reader, [name]) or _is_stored(storage, name, collection):
                theirs.append(name)
    if found:  # The team may have an earlier state of these, from when their subject was shared.
        with storage.read() as both:
            is_away = not both.collections() or halves.describe_missing(both)
        if not is_away:
            with agent_view.unwrap(halves.team(storage)).read() as reader:
                twins = [lookup.load(reader, key) for key in sharing.find_twins(reader, found)]
                theirs += [one.id for one in twins if team.is_written_here(reader, one)]
    return own, theirs


def _is_stored(storage: Storage, id: str, collection: str | None) -> bool:
    with storage.read() as reader:
        return lookup.find_exact(reader, id, collection) is not None


def _count(storage: Storage, record_keys: list[RecordKey]) -> int:
    """A record that was in both halves counts once."""
    return len({(key.collection, unqualify(storage.machine, key.id)) for key in record_keys})


class _Plan(NamedTuple):
    """What one half is to forget."""

    keys: list[RecordKey]
    records: list[Record]
    named: set[RecordKey]
    """The others depend on these, or on a record of the other half."""
    paths: list[str]
    sessions: set[str]


def _plan_forgetting(
    reader: Reader,
    keys: list[RecordKey],
    paths: list[str],
    others: list[RecordKey],
    origin: Origin,
    *,
    force: bool,
) -> _Plan:
    """Raise if a record may not go. `others` go in the other half, and what depends on them goes too."""
    record_keys = dict.fromkeys(keys)
    named = set(record_keys)
    record_keys |= dict.fromkeys(_list_dependents(reader, [*record_keys, *others]))
    records = [lookup.load(reader, record_key) for record_key in record_keys]
    for record in records:
        golden.protect(reader, record, origin, "forget")
        if record.golden and not force:
            raise NotAllowed(f"{record.id} is a golden rule. Use --force (force=True) to forget it.")
    sessions = {one.id for one in records if one.kind == "session"} | {one.id for one in others}
    return _Plan(list(record_keys), records, named, paths, sessions)


def _forget(writer: Writer, plan: _Plan, origin: Origin, *, folders: bool) -> list[RecordKey]:
    record_keys, records, named, paths, sessions = plan
    for record in records:
        if cited := provenance.list_sessions(record):
            is_dependent = RecordKey(record.collection, record.id) not in named
            went_with = sessions.intersection(cited) if is_dependent else cited
            provenance.record(writer, record, went_with, forgotten=is_dependent)
    files = [RecordKey(one.collection, one.id) for one in records if roots.is_indexed_file(writer, one)]
    reason = tombstones.FORGOTTEN if origin == "person" else tombstones.BY_AGENT
    changes = _plan_state_changes(writer, records, paths, reason, folders=folders)
    for namespace, values in changes.items():
        writer.set_state(namespace, values)
    writer.remove(files, keep_version=False)
    writer.remove(sorted(set(record_keys) - set(files)), keep_version=True)
    return record_keys


def purge(storage: Storage, names: Sequence[lookup.Path], collection: str | None) -> PurgeReport:
    """Erase records, whether they are stored or were forgotten before. Names are as in `forget`."""
    own, theirs = split_names(storage, names, collection, earlier=True)
    if storage.machine and os.path.isdir(
        os.path.join(storage.folder, "backups")
    ):  # It may have been taken back.
        ids = [name for name in own if isinstance(name, str) and name not in theirs]
        theirs += [id for id in ids if halves.team(storage).has_traces(id)]
    own += [name for name in theirs if name not in own]  # What was shared may have left traces here.
    purged: list[RecordKey] = []
    remaining: list[str] = []
    for half, part in ((halves.team(storage), theirs), (halves.private(storage), own)):
        if part:
            purged += _purge(half, part, collection, purged, remaining)
    return PurgeReport(_count(storage, purged), list(dict.fromkeys(remaining)))


def _purge(
    storage: Storage,
    names: Sequence[lookup.Path],
    collection: str | None,
    others: list[RecordKey],
    remaining: list[str],
) -> list[RecordKey]:
    """`others` were purged in the other half. The copies that may still hold any are added to `remaining`."""
    with storage.read() as reader:
        record_keys: list[RecordKey] = []
        paths = []
        for name in names:
            found = _find_with_traces(storage, reader, name, collection)
            record_keys += found
            paths += [real_path(name)] if found and isinstance(name, os.PathLike) else []
        record_keys += [part for one in record_keys for part in list_forgotten_parts(reader, one)]
        record_keys += _list_dependents(reader, record_keys + others)
        derived, derived_state = _list_derived(reader, record_keys + others)
        record_keys += derived
        record_keys += _list_citing_chats(reader, {one.id for one in record_keys + others})
        record_keys = list(dict.fromkeys(record_keys))
        records, gone = [], {}
        for record_key in record_keys:
            stored = reader.get(record_key.collection, [record_key.id]).get(record_key.id)
            if stored and stored.golden:
                raise NotAllowed(f"{stored.id} is a golden rule. Forget it with --force (force=True) first.")
            if record := stored or reader.last_version(record_key):
                records.append(record)
            else:
                gone[record_key.id] = state.FORGOTTEN_IDS.get(reader, record_key.id)
        changes = _plan_state_changes(reader, records, paths, tombstones.PURGED, folders=not collection)
    if not record_keys:
        return []
    forgotten = {id: old_collection for id, old_collection in gone.items() if old_collection} | {
        one.id: one.collection for one in records
    }
    changes[state.FORGOTTEN_IDS.name] = changes.get(state.FORGOTTEN_IDS.name, {}) | forgotten
    changes[state.SESSIONS.name] = changes.get(state.SESSIONS.name, {}) | {
        id: None for id in gone if id[:1] != "/"
    }
    changes[state.FORGOTTEN_TIMES.name] = changes.get(state.FORGOTTEN_TIMES.name, {}) | {
        tombstones.hash_id(id): None for id in gone if os.path.isabs(id)
    }
    changes |= derived_state
    changes[state.TOMBSTONES.name] |= tombstones.to_state(
        {tombstones.hash_id(id): tombstones.PURGED for id in gone}
    )
    recall_log.erase(storage.folder, {one.id for one in record_keys})
    remaining += storage.purge(record_keys, changes)
    sources = {one.source for one in records if one.origin == "file" or one.kind == "session"}
    remaining += sorted(source for source in sources | gone.keys() if source and os.path.isfile(source))
    return [key for key in record_keys if not os.path.isdir(key.id) or key.id not in gone]


def _find_with_traces(
    storage: Storage, reader: Reader, name: lookup.Path, collection: str | None
) -> list[RecordKey]:
    """Find the records with that name, including earlier versions and those that only backups have."""
    if isinstance(name, os.PathLike):
        id = real_path(name)
        found = [
            RecordKey(old_collection, path)
            for path, old_collection in list_forgotten_files(reader, id, collection).items()
        ]
        found += list_forgotten_below(reader, id, collection) + reader.record_keys(
            Filter(collection, paths=(id,))
        )
    else:
        id = name
        keys = {lookup.find_exact(reader, id, collection, earlier=earlier) for earlier in (False, True)}
        found = [key for key in keys if key]
        if len(found) > 1:
            raise InvalidInput(f"The id {id!r} is or was in several collections. Name the collection.")
    return found or ([RecordKey(collection or "", id)] if storage.has_traces(id) else [])


def _resolve(
    reader: Reader, names: Sequence[lookup.Path], collection: str | None
) -> tuple[list[RecordKey], list[str]]:
    """Return the keys of the records with these names, and the names that are paths with records."""
    keys, paths = [], []
    for name in names:
        if not isinstance(name, os.PathLike):
            keys += [key] if (key := lookup.find_exact(reader, name, collection)) else []
        elif found := reader.record_keys(Filter(collection, paths=(real_path(name),))):
            keys += found
            paths.append(real_path(name))
    return keys, paths


def _plan_state_changes(
    reader: Reader,
    records: Sequence[Record],
    paths: Sequence[str],
    reason: str,
    *,
    folders: bool,
) -> dict[str, dict[str, Any]]:
    """Return the state changes that keep these records and paths out of the store from now on."""
    changes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    sources = {record.source: record.collection for record in records}
    files = {one.source or "": one.collection for one in records if roots.is_indexed_file(reader, one)}
    hashes: list[str] = []
    for path in paths:  # A named file is forgotten as a whole, including events added to it later.
        files |= {file: sources[file] for file in roots.read_files(reader, path).keys() & sources.keys()}
        if folders and os.path.isdir(path):
            hashes += tombstones.hash_path(path)
            if below := [
                old_collection for source, old_collection in sources.items() if is_within(source or "", path)
            ]:
                changes[state.FORGOTTEN_IDS.name][path] = below[0]
    for file, old_collection in files.items():
        changes[state.FORGOTTEN_IDS.name][file], changes[state.FILES.name][file] = old_collection, None
        hashes += tombstones.hash_path(file)
    time = None if reason == tombstones.PURGED else now().timestamp()
    for path in list(changes[state.FORGOTTEN_IDS.name]):
        changes[state.FORGOTTEN_TIMES.name][tombstones.hash_id(path)] = time
    duplicated = _find_duplicated(reader, records, set(files))
    for record in records:
        hashes.append(tombstones.hash_record_id(record, reader.machine))
        if record.text not in duplicated and (
            reason == tombstones.PURGED or _is_distinctive(record, paths, len(records))
        ):
            hashes += tombstones.hash_text(record)
    for record in records:
        if record.origin == "file" or record.kind == "session":
            changes[state.FORGOTTEN_IDS.name][record.id] = record.collection
        if record.kind == "session" and (bookmark := state.SESSIONS.get(reader, record.id)):
            from perdure._core.sessions import strip_titles

            is_kept = reason != tombstones.PURGED  # After `undo`, capture continues from the bookmark.
            changes[state.SESSIONS.name][record.id] = strip_titles(bookmark) if is_kept else None
    changes[state.TOMBSTONES.name] = tombstones.to_state(dict.fromkeys(hashes, reason))
    return dict(changes)


def _is_distinctive(record: Record, paths: Sequence[str], count: int) -> bool:
    """Whether the same text elsewhere must be a copy of this record.

    That is not true of code in a forgotten folder, which other clones have too, or of bulk data.
    """
    if record.origin == "file":
        return record.kind != "code" or record.source in paths or not paths
    return record.kind in ("memory", "session") or count <= _BULK_RECORDS


def _find_duplicated(reader: Reader, records: Sequence[Record], removed: set[str]) -> set[str | None]:
    """Return the texts that a remaining file has too. Forgetting a copy must not block the original."""
    sizes = {file_state.size for path in removed if (file_state := roots.read_file(reader, path))}
    if not sizes:
        return set()
    texts = {record.text for record in records}
    remaining = [
        record
        for path, file_state in roots.read_files(reader, "/").items()
        if file_state.size in sizes and path not in removed
        for record in reader.get(file_state.collection, [qualify(reader.machine, path)]).values()
    ]
    return {record.text for record in remaining if record.text in texts}


def _list_dependents(reader: Reader, record_keys: Sequence[RecordKey]) -> list[RecordKey]:
    """List what is removed with these sessions: their later parts, subagents, summaries and memories."""
    ids = {record_key.id for record_key in record_keys}
    if not ids:
        return []
    parts = [
        record_key
        for id in ids
        if state.SESSIONS.get(reader, id)
        for record_key in _list_parts(reader, id)
        if record_key.id not in ids
    ]
    sessions = (*ids, *(record_key.id for record_key in parts))
    summaries = reader.record_keys(Filter(kinds=("note",), where=Field("distilled_from", "in", sessions)))
    copies = Filter(where=Field(search_cache.COPY_OF, "in", tuple(ids)))
    summaries += reader.record_keys(copies) if not reader.machine else []
    return (
        parts + summaries + provenance.list_stored(reader, sessions) + corrections.list_waiting(reader, ids)
    )


def _list_derived(
    reader: Reader, record_keys: Sequence[RecordKey]
) -> tuple[list[RecordKey], dict[str, dict[str, Any]]]:
    """List what was made from these sessions even if it is forgotten, and the changes that drop its state."""
    derived: list[RecordKey] = []
    changes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for collection, id in record_keys:
        for name, (memory, _) in provenance.list_recorded(reader, id).items():
            derived.append(memory)
            changes[provenance.DERIVED.name][name] = None
        for queue in (jobs.LEARN, jobs.DISTIL, jobs.CONSOLIDATE):
            if queue.jobs.get(reader, id):
                changes[queue.jobs.name][id] = None
        if id in changes.get(jobs.DISTIL.jobs.name, ()):
            derived += reader.find(f"distilled:{id}", collection or None, prefix=False, earlier=True)
    if mutes := muting.plan_purge(reader, {one.id for one in (*record_keys, *derived)}):
        changes[muting.MUTES.name] = dict(mutes)
    return derived, dict(changes)


def _list_parts(reader: Reader, session: str) -> list[RecordKey]:
    bookmarks = state.SESSIONS.list(reader, session + SUBAGENT_SEPARATOR)
    if own := state.SESSIONS.get(reader, session):
        bookmarks[session] = own
    return [
        RecordKey(one.collection, id)
        for name, one in bookmarks.items()
        for id in reader.get(one.collection, [name, *(f"{name}#{part}" for part in range(2, one.part + 1))])
    ]


def _list_citing_chats(reader: Reader, ids: set[str]) -> list[RecordKey]:
    """List the conversations saved by `ask` that cite these records, and so may quote them."""
    chats = Filter(DEFAULT_COLLECTION, kinds=("session",), where=Field("client", "in", ("perdure",)))
    return [
        RecordKey(chat.collection, chat.id)
        for chat in reader.records(chats)
        if any(
            source.get("id") in ids for one in chat.metadata.get("exchanges", ()) for source in one["sources"]
        )
    ]


def list_forgotten_parts(reader: Reader, session: RecordKey) -> list[RecordKey]:
    """The later parts and the subagents of a forgotten session."""
    if not state.FORGOTTEN_IDS.get(reader, session.id):
        return []
    ends = ("#", SUBAGENT_SEPARATOR)
    ids = [id for end in ends for id in state.FORGOTTEN_IDS.list(reader, session.id + end)]
    return [session._replace(id=id) for id in ids]


def list_tombstones(reader: Reader, under: str, files: dict[str, str], origin: Origin) -> list[str]:
    """List the tombstone keys that block a path or anything below it, under its current or an old name."""
    from perdure._ingest import discover

    known = tombstones.Tombstones().refresh(reader)
    if not (known and os.path.isabs(under) and os.path.exists(under)):
        return []
    paths = {*files, *discover.walk_folders(under, ()), *(item.path for item in discover.walk(under, ()))}
    hashes = [key for path in paths for key in tombstones.hash_path(path)]
    unread = {path for path in paths if os.path.isfile(path) and not roots.read_file(reader, path)}
    hashes = [key for key in (*hashes, *_hash_texts(unread)) if known.find([key])]
    require_may_restore(known.find(hashes), under, origin)
    return hashes


def _hash_texts(paths: set[str]) -> list[str]:
    from perdure._ingest.readers import registry

    hashes = []
    for path in paths:
        with suppress(registry.Unreadable):  # Then it has no text that a tombstone could match.
            hashes += [key for record in registry.read(path).records for key in tombstones.hash_text(record)]
    return hashes


def list_forgotten_below(reader: Reader, under: str, collection: str | None) -> list[RecordKey]:
    """List the forgotten sessions and events that came from files below a path."""
    forgotten = [
        RecordKey(old_collection, id)
        for name, old_collection in state.FORGOTTEN_IDS.list(reader).items()
        for id in (
            name,
            qualify(reader.machine, name),
        )  # State keys are listed without this machine's prefix.
    ]
    versions = {one: reader.last_version(one) for one in forgotten if collection in (None, one.collection)}
    return [one for one, version in versions.items() if version and is_within(version.source or "", under)]


def list_forgotten_files(reader: Reader, under: str, collection: str | None) -> dict[str, str]:
    return {
        path: old_collection
        for path, old_collection in state.FORGOTTEN_IDS.list(reader, under).items()
        if os.path.isabs(path) and is_within(path, under) and collection in (None, old_collection)
    }


def require_may_restore(reason: str | None, name: str, origin: Origin) -> None:
    if origin != "person" and reason in (tombstones.FORGOTTEN, tombstones.PURGED):
        raise NotAllowed(f"The user removed {name}, so only they can bring it back, with `perdure undo`.")
