"""Of two memories that contradict each other, the newer comes first and the older is marked."""

import dataclasses
from collections.abc import Callable

from perdure._base.filters import Filter
from perdure._base.records import Hit, Record, make_hit
from perdure._storage.protocol import Reader, RecordKey


def find_newer(reader: Reader, memory: Record, selection: Filter) -> list[Record]:
    """Find the newer memories in the selection that contradict this one, the newest first.

    Nothing outdates a golden rule, and a memory that is superseded, muted or unreviewed outdates nothing.
    """
    incoming = reader.related_to(RecordKey(memory.collection, memory.id))
    ids = {one.target for one in (*memory.relations, *incoming) if one.type == "contradicts"}
    if not ids or memory.golden:
        return []
    opposed = selection._replace(collection=memory.collection, ids=tuple(ids), trusted=True)
    newer = [
        other
        for other in reader.records(opposed)
        if (other.updated, ("contradicts", other.id) in incoming) > (memory.updated, False)
        and (selection.ids is None or other.id in selection.ids)
        and other.confidence != 0
        and all(one.type != "supersedes" for one in reader.related_to(RecordKey(other.collection, other.id)))
    ]
    return sorted(newer, key=lambda one: (one.updated, one.id), reverse=True)


def put_newer_first(
    reader: Reader, hits: list[Hit], selection: Filter, add_trust: Callable[[Reader, Hit], Hit]
) -> list[Hit]:
    """Put the memory that outdates a hit just before it, even if the query did not find that memory."""
    found = {(hit.collection, hit.id): hit for hit in reversed(hits) if hit.memory}
    placed: set[int] = set()
    result: list[Hit] = []
    pending = hits[::-1]
    while pending:
        hit = pending.pop()
        if id(hit) in placed:
            continue
        if hit.memory and hit.memory.contradicts and not hit.memory.outdated_by:
            memory = getattr(reader, "for_ranking", reader).get(hit.collection, [hit.id])[hit.id]
            if newer := find_newer(reader, memory, selection):
                hit.memory.outdated_by = [one.id for one in newer]
                key = (hit.collection, newer[0].id)
                if key not in found:
                    start = make_hit(newer[0], (newer[0].text or "")[:2000])
                    found[key] = add_trust(reader, dataclasses.replace(start, score=0.0, cosine=hit.cosine))
                _raise_score(found[key], hit.score)
                pending += [hit, found[key]]
                continue
        placed.add(id(hit))
        result.append(hit)
    return result


def _raise_score(hit: Hit, score: float) -> None:
    if score > hit.score:
        hit.reasons = hit.reasons | {"newer": hit.reasons.get("newer", 0.0) + score - hit.score}
        hit.score = score
