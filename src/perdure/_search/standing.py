"""What recall knows of a memory besides its words: its trust, and what others say of it."""

import dataclasses

from perdure._base import trust
from perdure._base.records import Hit, Standing
from perdure._storage.protocol import Address, Reader


def with_standing(reader: Reader, hit: Hit) -> Hit:
    if hit.kind != "memory":
        return hit
    memory = reader.get(hit.collection, [hit.id])[hit.id]
    incoming = reader.related_to(Address(hit.collection, hit.id))
    opposed = [one.target for one in (*memory.relations, *incoming) if one.type == "contradicts"]
    standing = Standing(
        type=memory.type,
        importance=trust.importance(memory),
        confidence=trust.confidence(memory),
        golden=memory.golden,
        origin=memory.origin,
        contradicts=list(reader.get(hit.collection, list(dict.fromkeys(opposed)))) if opposed else [],
        superseded_by=[one.target for one in incoming if one.type == "supersedes"],
        written_by=memory.written_by,
    )
    return dataclasses.replace(hit, memory=standing)
