"""In an answer, what changed wins: the newer source comes before the older one, which is marked."""

from collections.abc import Callable, Sequence

from perdure._base.records import Hit
from perdure._ext.answers.quoting import Quote, quote_passage


def find_successor(hit: Hit, among: Sequence[Hit]) -> Hit | None:
    """Find the hit that outdates this one, or that says something later on its subject."""
    outdated_by = hit.memory.outdated_by if hit.memory else []
    for id in (*outdated_by, hit.later):
        for other in among:
            # Within one session, the later passage is further down.
            is_later = other.id != hit.id or (other.lines or (0, 0)) > (hit.lines or (0, 0))
            if (other.collection, other.id) == (hit.collection, id) and is_later:
                return other
    return None


def keep_with_successors(hits: Sequence[Hit], is_relevant: Callable[[Hit], bool]) -> list[Hit]:
    """A successor often shares few words with the question, but it is as relevant as what it replaces."""
    kept = {id(hit) for hit in hits if is_relevant(hit)}
    for hit in reversed(hits):
        if id(hit) in kept and (successor := find_successor(hit, hits)):
            kept.add(id(successor))
    return [hit for hit in hits if id(hit) in kept]


def put_successors_first(quotes: Sequence[Quote], hits: Sequence[Hit]) -> list[Quote]:
    """Put the quotes of a successor before those of what it replaces. If it has none, quote it whole."""
    ordered: dict[int, list[Quote]] = {}
    for quote in quotes:
        chain = {id(quote.hit): quote.hit}
        last = quote.hit
        while (successor := find_successor(last, hits)) and id(successor) not in chain:
            chain[id(successor)] = last = successor
        for key, hit in reversed(chain.items()):
            ordered.setdefault(key, [one for one in quotes if one.hit is hit] or [quote_passage(hit)])
    return [quote for group in ordered.values() for quote in group]


def mark(hit: Hit, sources: Sequence[Hit]) -> str:
    """Return the words that follow a source which has a successor."""
    successor = find_successor(hit, sources)
    if successor is None:
        return ""
    is_outdated = hit.memory and successor.id in hit.memory.outdated_by
    return f" ({'outdated by' if is_outdated else 'earlier than'} [{sources.index(successor) + 1}])"
