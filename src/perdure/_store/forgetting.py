"""Forgetting records, and bringing back what was forgotten or revised."""

import os
from collections.abc import Sequence

from perdure._base.errors import NotAllowed, NotFound
from perdure._base.filters import Selection
from perdure._base.records import Origin
from perdure._base.system import is_within, real_path
from perdure._storage.protocol import Address, Reader, Storage
from perdure._store import lookup, marks, memories, roots, saving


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
        files: list[Address] = []
        others: list[Address] = []
        for address in addresses:
            record = lookup.at(writer, address)
            memories.protect(record, origin, "forget")
            if record.golden and not force:
                raise NotAllowed(f"{record.id} is a golden rule. Use --force (force=True) to forget it.")
            (files if roots.mirrors_a_file(writer, record) else others).append(address)
            roots.mark_forgotten(writer, record)
        return writer.remove(files, keep_version=False) + writer.remove(others, keep_version=True)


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
    name = real_path(name) if isinstance(name, os.PathLike) else name
    with storage.read() as reader:
        address = lookup.exact(reader, name, collection, earlier=True)
        files = {} if address else forgotten_files(reader, real_path(name) if loose else name, collection)
        if not address and not files:
            if not loose:
                return 0
            address = lookup.resolve(reader, name, collection, earlier=True)
    return _restore_version(storage, address, origin) if address else _restore_files(storage, files)


def _restore_version(storage: Storage, address: Address, origin: Origin) -> int:
    with storage.write() as writer:
        version = writer.last_version(address)
        if version is None:
            return 0  # Another process was quicker.
        for record in (version, *writer.get(address.collection, [address.id]).values()):
            memories.protect(record, origin, "undo a change to")
        writer.drop_last_version(address)
        if writer.mark(marks.FORGOTTEN, address.id):
            writer.set_marks(marks.FORGOTTEN, {address.id: None})
        saving.save(writer, [saving.entry(version)], keep_version=False)
        return 1


def forgotten_files(reader: Reader, under: str, collection: str | None) -> dict[str, str]:
    return {
        path: was_in
        for path, was_in in reader.marks(marks.FORGOTTEN, under).items()
        if os.path.isabs(path) and is_within(path, under) and collection in (None, was_in)
    }


def _restore_files(storage: Storage, files: dict[str, str]) -> int:
    from perdure._store.indexing import Scan

    present = {path: was_in for path, was_in in files.items() if os.path.exists(path)}
    with storage.write() as writer:
        writer.set_marks(marks.FORGOTTEN, dict.fromkeys(present))
    restored = 0
    for collection in set(present.values()):
        restored += (
            Scan(storage, collection).run([path for path in present if present[path] == collection]).added
        )
    if not restored:
        raise NotFound(
            f"{min(files)} is gone or unreadable, and the store keeps no copy of a forgotten file."
        )
    return restored
