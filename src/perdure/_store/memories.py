"""Remembering: saving a memory, or revising one."""

import dataclasses

from perdure._base.errors import InvalidInput
from perdure._base.records import Record
from perdure._base.validation import brief, content_id
from perdure._storage.protocol import Entry, Reader, Storage
from perdure._store import roots, saving


def remember(storage: Storage, memory: Record, *, any_collection: bool) -> Record:
    """Save the memory. With `any_collection`, its id may name a memory in another collection."""
    if not isinstance(memory.text, str) or not memory.text.strip():
        raise InvalidInput("There is nothing to remember. Give some text.")
    record, passages = saving.entry(memory)
    with storage.write() as writer:
        if memory.id:
            old = _named(writer, record, any_collection)
            record = _revised(writer, old, record) if old else record
        else:
            record = _deduplicated(writer, record)
        saving.save(writer, [Entry(record, passages)])
        return writer.get(record.collection, [record.id])[record.id]


def _named(reader: Reader, record: Record, any_collection: bool) -> Record | None:
    old = reader.get(record.collection, [record.id]).get(record.id)
    if old or not any_collection:
        return old
    addresses = reader.find(record.id, None, prefix=False, earlier=False)
    others = [reader.get(collection, [id])[id] for collection, id in addresses]
    memories = [other for other in others if other.kind == "memory"]
    if len(memories) > 1:
        raise InvalidInput(f"The id {brief(record.id)} is in several collections. Name the collection.")
    return memories[0] if memories else None


def _revised(reader: Reader, old: Record, new: Record) -> Record:
    """The new text, with whatever the caller did not give kept from the old record."""
    if roots.mirrors_a_file(reader, old):
        raise InvalidInput(f"{brief(old.id)} is an indexed file. Edit the file itself, or use another id.")
    return dataclasses.replace(
        old,
        text=new.text,
        title=new.title or old.title,
        tags=new.tags or old.tags,
        metadata=old.metadata | new.metadata,
        vector=old.vector if new.text == old.text else None,
        updated=None,
    )


def _deduplicated(reader: Reader, record: Record) -> Record:
    """The same text again is the same memory. If that one was revised since, the text takes a new id."""
    while old := reader.get(record.collection, [record.id]).get(record.id):
        if old.text == record.text:
            tags = list(dict.fromkeys(old.tags + record.tags))
            return _revised(reader, old, dataclasses.replace(record, tags=tags))
        record = dataclasses.replace(record, id=content_id(record.id))
    return record
