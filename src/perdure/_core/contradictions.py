"""Links a memory that is being saved to the stored memories that it contradicts.

Neither is hidden, because the test is only one of words. Search puts the newer first and marks the older.
"""

import dataclasses
from itertools import accumulate

from perdure._base import words
from perdure._base.filters import Filter
from perdure._base.records import Origin, Record, Relation
from perdure._core import team, writes
from perdure._core.claims import Claims
from perdure._storage.protocol import Reader, RecordKey, Writer

_CANDIDATES = 10
_MAX_LINKS = 5
# The search takes time for each passage that holds one of its terms.
_PASSAGES = 1500


def link(
    writer: Writer, memory: Record, old: Record | None, origin: Origin | None, suspects: list[str]
) -> Record:
    """Return the memory with its links. `old` is the version that it replaces, and `origin` who saves it.

    `suspects` come from `find_suspects`, which need not run under the write lock.
    """
    if old and old.text != memory.text:
        memory = _drop_settled(writer, memory, old)
    relations = list(memory.relations)
    for other in confirm(writer, memory, suspects):
        is_linked = any(one.target == other.id for one in relations)
        if not is_linked and (not other.golden or (origin == "person" and team.role(writer) == "admin")):
            relations.append(Relation("contradicts", other.id))
            if origin != "file":  # The user went back to this memory, so the link turns round.
                _unlink(writer, other, memory.id)
    return dataclasses.replace(memory, relations=relations)


def find_suspects(reader: Reader, memory: Record) -> list[str]:
    """Search for the ids of the memories with a passage that says otherwise."""
    claims = Claims(memory.text or "")
    if not claims:
        return []
    scope = (memory.project, None) if memory.project else ()
    selection = Filter(memory.collection, kinds=("memory",), projects=scope)
    terms = _choose_terms(reader, memory.text or "")
    hits = reader.hits(reader.keyword_scores(terms, selection, _CANDIDATES)) if terms else []
    return [hit.id for hit in hits if claims.contradict(Claims(hit.text or ""))]


def confirm(reader: Reader, memory: Record, suspects: list[str]) -> list[Record]:
    """The suspects that are current, and that say otherwise."""
    if not (ids := [id for id in suspects if id != memory.id]):
        return []
    claims = Claims(memory.text or "")
    found = [
        other
        for other in reader.get(memory.collection, ids).values()
        if claims.contradict(Claims(other.text or ""))
        and all(one.type != "supersedes" for one in reader.related_to(RecordKey(other.collection, other.id)))
        and ("supersedes", memory.id) not in other.relations
    ]
    return sorted(found, key=lambda one: (one.updated, one.id), reverse=True)[:_MAX_LINKS]


def _choose_terms(reader: Reader, text: str) -> list[str]:
    """Choose the rarest words that are indexed."""
    terms = words.extract_terms(text.replace('"', " "))
    counts = {term: count for term, count in reader.frequencies(terms, _PASSAGES).items() if count}
    rarest = sorted(counts, key=counts.__getitem__)
    totals = accumulate(counts[term] for term in rarest)
    return [term for term, total in zip(rarest, totals, strict=True) if total < _PASSAGES] or rarest[:1]


def _drop_settled(writer: Writer, memory: Record, old: Record) -> Record:
    """Remove the links that the old text caused, and that the new text does not."""
    before, now = Claims(old.text or ""), Claims(memory.text or "")
    relations = (*old.relations, *writer.related_to(RecordKey(old.collection, old.id)))
    ids = list({one.target for one in relations if one.type == "contradicts"})
    settled = []
    for other in writer.get(old.collection, ids).values():
        claims = Claims(other.text or "")
        if (before.contradict(claims) or claims.contradict(before)) and not now.contradict(claims):
            settled.append(("contradicts", other.id))
            _unlink(writer, other, old.id)
    return dataclasses.replace(memory, relations=[one for one in memory.relations if one not in settled])


def _unlink(writer: Writer, holder: Record, target: str) -> None:
    kept = [one for one in holder.relations if one != ("contradicts", target)]
    if kept != holder.relations and not holder.golden and team.may_change(writer, holder):
        writes.save(writer, [writes.prepare(dataclasses.replace(holder, relations=kept))], keep_version=False)
