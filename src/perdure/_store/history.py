"""Bringing back the earlier versions of a record."""

from perdure._base.records import Origin
from perdure._storage.protocol import Address, Storage
from perdure._store import marks, saving
from perdure._store.memory import memories


def restore_version(storage: Storage, address: Address, origin: Origin) -> int:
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
