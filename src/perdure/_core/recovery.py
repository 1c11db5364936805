"""Checking, repairing, backing up, restoring and purging.

A damaged store cannot be opened, so `check`, `repair` and `restore` take its location instead.
"""

import os
from collections.abc import Sequence
from contextlib import closing

from perdure._base import failures
from perdure._base.errors import InvalidInput, NotAllowed
from perdure._base.filters import Filter
from perdure._base.location import store_folder
from perdure._base.paths import real_path
from perdure._core import forget, lookup, search_cache, state, tombstones
from perdure._core.lookup import Path
from perdure._core.reports import BackupReport, CheckReport, PurgeReport, RepairReport, RestoreReport
from perdure._ingest.split.passages import split_record
from perdure._storage.backends import open_storage, recovery_of
from perdure._storage.protocol import Reader, RecordKey, Storage


def check(location: Path | None = None, *, deep: bool = False) -> CheckReport:
    """Look for damage, changing nothing. `deep` also walks every tree and reads every snapshot."""
    folder = store_folder(location)
    found, warnings = recovery_of(folder).examine(folder, split_record, deep=deep)
    warnings += [failure.describe() for failure in failures.recent(folder)]
    return CheckReport(not found, [f"{problem} Run `perdure repair`." for problem in found], warnings)


def repair(location: Path | None = None) -> RepairReport:
    """Mend whatever is damaged, and keep the damaged files. Processes that have the store open carry on."""
    folder = store_folder(location)
    found, steps, losses = recovery_of(folder).repair(folder, split_record)
    with closing(open_storage(folder)) as storage, storage.read() as reader:
        records, pending = reader.count(Filter()), reader.pending()
    return RepairReport(not losses, losses, records, pending, found, steps)


def restore(location: Path | None, snapshot: Path) -> RestoreReport:
    """Go back to a snapshot, for every process that has the store open. What it replaces is kept."""
    real_path(snapshot)
    folder = store_folder(location)
    return RestoreReport(*recovery_of(folder).restore(folder, os.path.expanduser(snapshot), split_record))


def backup(storage: Storage, destination: Path | None) -> BackupReport:
    if destination is None:
        return BackupReport(*storage.backup(None))
    path = real_path(destination)
    if os.fspath(destination).endswith(os.sep) and not os.path.isdir(path):
        raise InvalidInput(f"The folder {path} does not exist. Create it first.")
    return BackupReport(*storage.backup(path))


def purge(storage: Storage, names: Sequence[Path], collection: str | None) -> PurgeReport:
    """Erase records, whether they are stored or were forgotten before. Names are as in `forget`."""
    local = forget.find_searched(storage, names)
    cached = [record for found in local.values() for record in found]
    with storage.read() as reader:
        addresses: list[RecordKey] = []
        paths = list(local)
        for name in names:
            found = _find_with_traces(storage, reader, name, collection)
            addresses += found
            paths += [real_path(name)] if found and isinstance(name, os.PathLike) else []
        addresses += forget.list_dependents(reader, addresses)
        addresses += forget.list_citing_chats(reader, {one.id for one in addresses})
        addresses = list(dict.fromkeys(addresses))
        records, gone = [], {}
        for address in addresses:
            stored = reader.get(address.collection, [address.id]).get(address.id)
            if stored and stored.golden:
                raise NotAllowed(f"{stored.id} is a golden rule. Forget it with --force (force=True) first.")
            if record := stored or reader.last_version(address):
                records.append(record)
            else:
                gone[address.id] = reader.get_state(state.FORGOTTEN, address.id)
        changes = forget.plan_marks(reader, records, cached, paths, tombstones.PURGED, folders=not collection)
    if not (addresses or cached):
        return PurgeReport(0, [])
    forgotten = {id: was_in for id, was_in in gone.items() if was_in} | {
        one.id: one.collection for one in records
    }
    changes[state.FORGOTTEN] = changes.get(state.FORGOTTEN, {}) | forgotten
    changes[state.SESSIONS] = changes.get(state.SESSIONS, {}) | {id: None for id in gone if id[:1] != "/"}
    changes[state.TOMBSTONES] |= tombstones.as_marks(
        {tombstones.hash_id(id): tombstones.PURGED for id in gone}
    )
    search_cache.erase_local(storage, cached)
    remaining = storage.purge(addresses or [RecordKey("", "")], changes)
    sources = {one.source for one in (*records, *cached) if one.origin == "file" or one.kind == "session"}
    remaining += sorted(source for source in sources | gone.keys() if source and os.path.isfile(source))
    count = sum(not os.path.isdir(address.id) or address.id not in gone for address in addresses)
    return PurgeReport(count + len(cached), remaining)


def _find_with_traces(
    storage: Storage, reader: Reader, name: Path, collection: str | None
) -> list[RecordKey]:
    """The stored records of that name, or else those that linger as versions or in the store's copies."""
    if isinstance(name, os.PathLike):
        id = real_path(name)
        found = [
            RecordKey(was_in, path) for path, was_in in forget.forgotten_files(reader, id, collection).items()
        ]
        found += forget.forgotten_below(reader, id, collection) + reader.addresses(
            Filter(collection, paths=(id,))
        )
    else:
        id = name
        keys = {lookup.find_exact(reader, id, collection, earlier=earlier) for earlier in (False, True)}
        found = [key for key in keys if key]
        if len(found) > 1:
            raise InvalidInput(f"The id {id!r} is or was in several collections. Name the collection.")
    return found or ([RecordKey(collection or "", id)] if storage.has_traces(id) else [])
