"""Forgetting records, and bringing back what was forgotten or revised."""

import os
from collections.abc import Sequence

from perdure._base.errors import NotAllowed, NotFound
from perdure._base.filters import Field, Selection
from perdure._base.machines import qualified, unqualified
from perdure._base.paths import is_within, real_path
from perdure._base.records import Origin
from perdure._storage.protocol import Address, Reader, Storage, Writer
from perdure._store import history, lookup, marks
from perdure._store.files import roots
from perdure._store.memory import memories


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
    with storage.write() as writer:
        addresses = dict.fromkeys(one for name in names for one in _meant(writer, name, collection, loose))
        addresses |= dict.fromkeys(distilled_from(writer, list(addresses)))
        files: list[Address] = []
        others: list[Address] = []
        sources: dict[str | None, str] = {}
        for address in addresses:
            record = lookup.at(writer, address)
            sources[record.source] = record.collection
            memories.protect(record, origin, "forget")
            if record.golden and not force:
                raise NotAllowed(f"{record.id} is a golden rule. Use --force (force=True) to forget it.")
            (files if roots.mirrors_a_file(writer, record) else others).append(address)
            roots.mark_forgotten(writer, record)
        for name in names:
            if loose or isinstance(name, os.PathLike):
                _mark_files(writer, real_path(name), sources)
        return writer.remove(files, keep_version=False) + writer.remove(others, keep_version=True)


def distilled_from(reader: Reader, addresses: Sequence[Address]) -> list[Address]:
    """The notes that sum up these sessions, which must not outlive them."""
    ids = tuple(address.id for address in addresses)
    return (
        reader.addresses(Selection(kinds=("note",), where=Field("distilled_from", "in", ids))) if ids else []
    )


def _mark_files(writer: Writer, under: str, sources: dict[str | None, str]) -> None:
    """A file that was named is forgotten as a whole, with the events or cards that it gains later."""
    for path in roots.file_marks(writer, under).keys() & sources.keys():
        writer.set_marks(marks.FORGOTTEN, {path: sources[path]})
        writer.set_marks(marks.FILES, {path: None})


def _meant(reader: Reader, name: lookup.Path, collection: str | None, loose: bool) -> list[Address]:
    if isinstance(name, os.PathLike):
        return reader.addresses(Selection(collection, paths=(real_path(name),)))
    if address := lookup.exact(reader, name, collection):
        return [address]
    if not loose:
        return []
    below = reader.addresses(Selection(collection, paths=(real_path(name),)))
    return below or [lookup.resolve(reader, name, collection)]


def undo(storage: Storage, name: lookup.Path, collection: str | None, *, loose: bool, origin: Origin) -> int:
    """Bring back a record's last version, or read forgotten files again."""
    name = real_path(name) if isinstance(name, os.PathLike) else unqualified(storage.machine, name)
    with storage.read() as reader:
        address = lookup.exact(reader, name, collection, earlier=True)
        files = {} if address else forgotten_files(reader, real_path(name) if loose else name, collection)
        addresses = (
            [address] if address else _forgotten_below(reader, real_path(name) if loose else name, collection)
        )
        if not addresses and not files:
            if not loose:
                return 0
            addresses = [lookup.resolve(reader, name, collection, earlier=True)]
    restored = sum(history.restore_version(storage, address, origin) for address in addresses)
    read_again = _restore_files(storage, files)
    if files and not restored and not any(map(os.path.exists, files)):
        raise NotFound(
            f"{min(files)} is gone or unreadable, and the store keeps no copy of a forgotten file."
        )
    return restored + read_again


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


def _restore_files(storage: Storage, files: dict[str, str]) -> int:
    from perdure._store.files.indexing import Scan

    present = {path: was_in for path, was_in in files.items() if os.path.exists(path)}
    if not present:
        return 0
    with storage.write() as writer:
        writer.set_marks(marks.FORGOTTEN, dict.fromkeys(present))
    for collection in set(present.values()):
        Scan(storage, collection).run([path for path in present if present[path] == collection])
    with storage.read() as reader:
        ids = {qualified(reader.machine, path): was_in for path, was_in in present.items()}
        return sum(id in reader.get(was_in, [id]) for id, was_in in ids.items())
