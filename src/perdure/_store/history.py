"""Undo and redo. Each keeps the version that it replaces, so the other one can bring it back."""

from dataclasses import replace

from perdure._base import trust
from perdure._base.records import Origin, Record
from perdure._storage.protocol import Address, Storage
from perdure._store import lookup, marks, saving, tombstones
from perdure._store.memory import golden

_CONTENT = ("text", "title", "tags", "metadata", "project", "type", "importance")


def redo(storage: Storage, id: str, collection: str | None, origin: Origin) -> int:
    with storage.read() as reader:
        address = lookup.exact(reader, id, collection)
    return restore_version(storage, address, origin, undone=True) if address else 0


def restore_version(storage: Storage, address: Address, origin: Origin, *, undone: bool = False) -> int:
    """Bring back the last version, or with `undone` the one that an undo replaced."""
    with storage.write() as writer:
        version = writer.last_version(address, undone=undone)
        if version is None:
            return 0
        current = writer.get(address.collection, [address.id]).get(address.id)
        for record in filter(None, (version, current)):
            golden.protect(writer, record, origin, "undo a change to")
        gained = [one for one in version.relations if not current or one not in current.relations]
        golden.protect_targets(writer, address.collection, gained, origin)
        if current and current.kind == version.kind == "memory":
            version = _keep_standing(version, current)
        writer.swap_version(address, undone=undone)
        if writer.mark(marks.FORGOTTEN, address.id):
            writer.set_marks(marks.FORGOTTEN, {address.id: None})
        tombstones.remove(
            writer, [tombstones.hash_record_id(version, writer.machine), *tombstones.hash_text(version)]
        )
        saving.save(writer, [saving.entry(version)], keep_version=False)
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
