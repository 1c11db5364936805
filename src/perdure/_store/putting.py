"""Whole records from any caller. An agent may not pass for a person, nor touch a golden rule."""

from collections.abc import Iterable
from dataclasses import replace

from perdure._base.records import Origin, Record
from perdure._storage.protocol import Storage
from perdure._store import memories, saving


def put_as(storage: Storage, records: Iterable[Record], origin: Origin) -> list[str]:
    entries = []
    for record in records:
        if record.golden:
            memories.require_person(origin, "make a rule golden")
        is_believed = record.origin is not None and (origin == "person" or record.origin == "file")
        entries.append(saving.entry(record if is_believed else replace(record, origin=origin)))
    with storage.write() as writer:
        for name in {record.collection for record, _ in entries}:
            given = [record for record, _ in entries if record.collection == name]
            superseded = [to for one in given for type, to in one.relations if type == "supersedes"]
            for action, ids in (("replace", [one.id for one in given]), ("supersede", superseded)):
                for old in writer.get(name, ids).values():
                    memories.protect(old, origin, action)
        saving.save(writer, entries, edits=True)
    return [record.id for record, _ in entries]
