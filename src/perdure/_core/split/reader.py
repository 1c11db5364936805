"""The `Reader` protocol over both halves. The server is not asked for what the private half has.

A private passage has a negative key. A private record hides one of the team's with the same id.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from perdure._base import trust, words
from perdure._base.filters import Filter
from perdure._base.paths import is_within, unqualify
from perdure._base.records import Collection, Hit, Record, Relation, Vector, date_of
from perdure._core import placement, roots, state, team, tombstones
from perdure._core.split import rules, selections
from perdure._core.split.namespaces import LINKS, SETTINGS, Link
from perdure._core.split.server import Server
from perdure._core.split.words import SplitMatches, score_alike
from perdure._storage.halves import Half
from perdure._storage.protocol import Matches, Model, Reader, RecordKey, Scores, Unembedded, Unreachable

R = TypeVar("R", Record, Hit)
_MAX_FREQUENCY = 2000


class SplitReader:
    def __init__(
        self,
        server: Server,
        half: Half,
        also: tuple[str, ...],
        open_own: Callable[[], Reader],
        open_team: Callable[[], Reader],
    ) -> None:
        """Each half is opened when it is first needed."""
        self._server, self._half, self._also = server, half, also
        self._open_own, self._open_team = open_own, open_team
        self._team_selections: dict[str, Filter | None] = {}
        self._team_words: set[str] | None = None
        self.failure: str | None = None
        """Why the team's half was left out, if it was."""
        self.new_model: Model | None = None
        """The team's model, if the private half does not have it yet."""

    @property
    def machine(self) -> str | None:
        return None if self._half == "private" else self._server.machine

    @property
    def author(self) -> str | None:
        return None if self._half == "private" else self._server.author

    @property
    def missing(self) -> list[str]:
        return [describe_away(self.failure)] if self.failure else []

    def __getattr__(self, name: str) -> Any:
        """What only one back end has, such as a login's rights."""
        if name == "for_ranking":
            raise AttributeError(name)
        if self._half == "private":
            return getattr(self._settings, name)
        if self._team is None:
            raise Unreachable(self._server.failure)
        return getattr(self._team, name)

    @cached_property
    def _settings(self) -> Reader:
        """The private half. The team's half reads this machine's settings there."""
        return self._open_own()

    @cached_property
    def _own(self) -> Reader | None:
        """The private half, if it has records and they are to be read."""
        if self._half == "team" or (self._half == "both" and not self._settings.collections()):
            return None
        return self._settings

    @cached_property
    def _team(self) -> Reader | None:
        return None if self._half == "private" else self._reach_team()

    def _reach_team(self) -> Reader | None:
        try:
            return self._open_team()
        except Unreachable as error:
            if self._half != "both":
                raise
            self.failure = str(error)
            return None

    def _team_for(self, id: str) -> Reader | None:
        if self._half == "private":
            return self._named_team if id in self._also else None
        return self._team

    @cached_property
    def _named_team(self) -> Reader:
        return self._open_team()

    def _select_team(self, selection: Filter) -> tuple[Reader, Filter] | None:
        """The team's half and the selection to send to it, unless nothing there can pass."""
        if self._half != "both":
            return (self._team, selection) if self._team else None
        if (name := repr(selection)) not in self._team_selections:
            sent = selections.drop_private(self._settings, selection)
            if sent is not None and self._team:
                sent = selections.narrow_to_team(self._server, self._settings, self._team, sent)
            self._team_selections[name] = sent
        sent = self._team_selections[name]
        return (self._team, sent) if sent is not None and self._team else None

    def _ask(self, selection: Filter, ask: Callable[[Reader, Filter], Iterable[R]]) -> list[R]:
        chosen: tuple[Reader, Filter] | None = self._select_team(selection)
        theirs = list(self._keep_unhidden(ask(*chosen))) if chosen else []
        return theirs + (list(map(_mark, ask(self._own, selection))) if self._own else [])

    def _list_halves(self) -> list[Reader]:
        return [one for one in (self._team, self._own) if one]

    def _keep_unhidden(self, found: Iterable[R]) -> Iterator[R]:
        """No private record hides a golden rule, or an agent could mute one."""
        for one in found:
            if not self._has_twin(RecordKey(one.collection, one.id)) or _is_golden(one):
                yield self._add_links(one) if isinstance(one, Record) else one

    def _has_twin(self, key: RecordKey) -> bool:
        plain = unqualify(self.machine, key.id)
        is_found = self._own and self._own.find(plain, key.collection, prefix=False, earlier=False)
        return bool(is_found) and key.id not in self._rule_ids

    @cached_property
    def _rule_ids(self) -> set[str]:
        return rules.list_ids(self._server.folder) if self._half == "both" else set()

    def keep_current(self, hits: list[Hit], *, superseded: bool) -> list[Hit]:
        """Leave out the hits that a record in the other half hides or supersedes."""
        hits = [hit for hit in hits if hit.private or any(self._keep_unhidden([hit]))]
        return hits if superseded else [hit for hit in hits if not self._is_superseded_by_link(hit)]

    def change(self) -> int:
        own = self._settings.change() if self._half != "team" else 0
        return own + (self._team.change() if self._team else 0)

    # Records

    def collection(self, name: str) -> Collection | None:
        if own := self._own and self._own.collection(name):
            return next((one for one in self.collections() if one.name == name), own)
        return self._team.collection(name) if self._team else None

    def collections(self) -> list[Collection]:
        found: dict[str, Collection] = {}
        for half in self._list_halves():
            found |= {one.name: one for one in half.collections() if one.name not in found}
        return list(found.values())

    def get(self, collection: str, ids: Sequence[str]) -> dict[str, Record]:
        found = {id: _mark(one) for id, one in self._own.get(collection, ids).items()} if self._own else {}
        others = [id for id in ids if id not in found or id in self._rule_ids]
        others = [id for id in others if self._half != "private" or id in self._also]
        if others and (half := self._team_for(others[0])):
            found |= {id: self._add_links(one) for id, one in half.get(collection, others).items()}
        elif others and self.failure:
            found |= {
                one.id: one for one in rules.read(self._server.folder, Filter(collection, ids=tuple(others)))
            }
        return found

    def records(
        self, selection: Filter, *, limit: int | None = None, offset: int = 0, newest_first: bool = False
    ) -> Iterator[Record]:
        """In the order of insertion, the team's come first."""
        chosen = self._select_team(selection)
        if self.failure and selection.golden and not offset:
            yield from rules.read(self._server.folder, selection)
        own_count = self._own.count(selection) if self._own and chosen else 0
        if not (chosen and self._own and own_count):
            if chosen:
                found = chosen[0].records(chosen[1], limit=limit, offset=offset, newest_first=newest_first)
                yield from self._keep_unhidden(found)
            elif self._own:
                found = self._own.records(selection, limit=limit, offset=offset, newest_first=newest_first)
                yield from map(_mark, found)
            return
        half, sent = chosen
        if newest_first:
            skipped = max(0, offset - own_count)  # Wherever the private ones fall, these come earlier.
            end = None if limit is None else offset - skipped + limit
            theirs = self._keep_unhidden(half.records(sent, limit=end, offset=skipped, newest_first=True))
            own = map(_mark, self._own.records(selection, limit=end, newest_first=True))
            yield from islice(heapq.merge(theirs, own, key=date_of, reverse=True), offset - skipped, end)
            return
        read = 0
        for record in half.records(sent, limit=limit, offset=offset):
            read += 1
            yield from self._keep_unhidden([record])
        offset = 0 if read or not offset else max(0, offset - half.count(sent))
        yield from map(_mark, self._own.records(selection, limit=limit and limit - read, offset=offset))

    def top_memories(self, selection: Filter, limit: int) -> list[Record]:
        found = self._ask(selection, lambda half, one: half.top_memories(one, limit + len(self._links)))
        if any(one.private for one in found) and not all(one.private for one in found):
            found.sort(key=_rank_memory, reverse=True)
        return [one for one in found if not self._is_superseded_by_link(one)][:limit]

    def record_keys(self, selection: Filter) -> list[RecordKey]:
        chosen = self._select_team(selection)
        own = self._own.record_keys(selection) if self._own else []
        hidden = set(own)
        theirs = chosen[0].record_keys(chosen[1]) if chosen else []
        return [
            key for key in theirs if (key.collection, unqualify(self.machine, key.id)) not in hidden
        ] + own

    def find(self, id: str, collection: str | None, *, prefix: bool, earlier: bool) -> list[RecordKey]:
        plain = unqualify(self.machine, id)
        own = self._own.find(plain, collection, prefix=prefix, earlier=earlier) if self._own else []
        if own and earlier and self._half == "both" and state.PLACES.get(self._settings, plain) == "team":
            own = []  # Its private versions are from before it was shared.
        if own and (not prefix or len(id) >= SHORTEST_PRIVATE_PREFIX):
            return own
        return list(dict.fromkeys(own + self._find_in_team(id, collection, prefix, earlier)))

    def _find_in_team(self, id: str, collection: str | None, prefix: bool, earlier: bool) -> list[RecordKey]:
        plain, is_both = unqualify(self.machine, id), self._half == "both"
        if is_both and id in self._rule_ids and not (earlier or self._team):
            copies = rules.read(self._server.folder, Filter(collection, ids=(id,)))
            return [RecordKey(one.collection, one.id) for one in copies]
        if (is_both and selections.is_private_guess(self._settings, plain)) or not (
            half := self._team_for(id)
        ):
            return []
        if is_both and placement.is_private_id(self._settings, plain, None, earlier=True):
            # It was forgotten here. A colleague may use the same id, so ask for all that start alike.
            start = id[: SHORTEST_PRIVATE_PREFIX if re.fullmatch("[0-9a-f]{16}", id) else 2]
            alike = half.find(start, None, prefix=True, earlier=earlier)
            return [key for key in alike if key.id == id and collection in (None, key.collection)]
        return half.find(id, collection, prefix=prefix, earlier=earlier)

    def count(self, selection: Filter) -> int:
        chosen = self._select_team(selection)
        return (chosen[0].count(chosen[1]) if chosen else 0) + (
            self._own.count(selection) if self._own else 0
        )

    def kinds(self) -> dict[str, int]:
        return dict(sum((Counter(half.kinds()) for half in self._list_halves()), Counter()))

    def projects(self) -> list[str]:
        return sorted({name for half in self._list_halves() for name in half.projects()})

    def tags(self) -> list[str]:
        return sorted({tag for half in self._list_halves() for tag in half.tags()})

    def removed(self) -> dict[RecordKey, datetime]:
        theirs = self._team.removed() if self._team else {}
        own = self._own.removed() if self._own else {}
        return theirs | {key: when for key, when in own.items() if self._is_own_history(key)}

    def _is_own_history(self, key: RecordKey) -> bool:
        return self._half == "private" or state.PLACES.get(self._settings, key.id) != "team"

    def last_version(self, record_key: RecordKey, *, undone: bool = False) -> Record | None:
        if self._own and self._is_own_history(record_key):
            version = self._own.last_version(record_key, undone=undone)
            if version or self._has_twin(record_key):
                return version and _mark(version)
        return self._team.last_version(record_key, undone=undone) if self._team else None

    # Relations

    @cached_property
    def _links(self) -> list[Link]:
        return list(LINKS.list(self._settings).values())

    def _add_links(self, record: Record) -> Record:
        """The server never stores a relation to a private memory."""
        if record.kind == "memory" and self._links:
            held = [Relation(*one[2:]) for one in self._links if one[:2] == (record.collection, record.id)]
            record.relations = list(dict.fromkeys([*record.relations, *held]))
        return record

    def _list_linked(self, key: RecordKey) -> list[Relation]:
        found = []
        for collection, id, type, target in self._links:
            if (collection, target) == key and (holder := self.get(collection, [id]).get(id)):
                is_refused = holder.origin == "file" or (holder.origin != "person" and self._is_rule(key))
                found += [] if is_refused else [Relation(type, id)]
        return found

    def _is_rule(self, key: RecordKey) -> bool:
        return key.id in rules.list_ids(self._server.folder) or any(
            one.golden for one in self.get(key.collection, [key.id]).values()
        )

    def _is_superseded_by_link(self, one: Hit | Record) -> bool:
        links = self._list_linked(RecordKey(one.collection, one.id)) if one.kind == "memory" else ()
        return any(type == "supersedes" for type, _ in links)

    def related_to(self, record_key: RecordKey) -> list[Relation]:
        half = self._own if self._has_twin(record_key) else self._team_for(record_key.id)
        found = half.related_to(record_key) if half else []
        return list(dict.fromkeys(found + self._list_linked(record_key)))

    def superseded_passages(self) -> set[int]:
        own = self._own.superseded_passages() if self._own else ()
        return {-key for key in own}.union(self._team.superseded_passages() if self._team else ())

    # State

    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        if namespace in SETTINGS or self._half == "private":
            return self._settings.list_state(namespace, prefix)
        is_private = self._half == "both" and namespace == state.FILES.name and not self._has_root(prefix)
        theirs = self._team.list_state(namespace, prefix) if not is_private and self._team else {}
        if self._half == "team" and namespace not in _IN_BOTH:
            return theirs
        own = self._settings.list_state(namespace, prefix)
        return theirs | {name: _combine(namespace, name, one, theirs.get(name)) for name, one in own.items()}

    def get_state(self, namespace: str, name: str) -> Any:
        if namespace in SETTINGS or self._half == "private":
            return self._settings.get_state(namespace, name)
        if namespace == state.SHORT_NAMES.name:  # The name may be that of a paused project.
            return self.list_state(namespace).get(name)
        is_both = self._half == "both"
        own = self._settings.get_state(namespace, name) if is_both or namespace in _IN_BOTH else None
        if own is not None and own != tombstones.UNDONE and not _is_version(namespace, name):
            return own
        if is_both and (self._is_private_key(namespace, name) or not self._team):
            return own
        assert self._team
        return _combine(namespace, name, own, self._team.get_state(namespace, name))

    def _is_private_key(self, namespace: str, name: str) -> bool:
        if namespace == state.FILES.name:
            return not self._has_root(name)
        return bool(self._own and self._own.find(name, None, prefix=False, earlier=False))

    def _has_root(self, path: str) -> bool:
        found = roots.read_roots(self._settings)
        if path in ("", "/"):
            return True
        return any(is_within(path, root) for root in found) and not placement.has_private_name(path)

    def namespaces(self) -> list[str]:
        theirs = self._team.namespaces() if self._team else []
        return list(dict.fromkeys([*self._settings.namespaces(), *theirs]))

    # Keyword search

    def limit_words(self, query: str) -> None:
        self._team_words = set(words.split(words.fold(query)))

    def passage_count(self) -> int:
        return sum(half.passage_count() for half in self._list_halves())

    def frequencies(self, terms: Sequence[str], most: int) -> dict[str, int]:
        parts = [half.frequencies(terms, most) for half in self._list_halves()]
        return {term: min(most, sum(part[term] for part in parts)) for term in terms}

    def filter_indexed_terms(self, terms: Sequence[str]) -> list[str]:
        known = {term for half in self._list_halves() for term in half.filter_indexed_terms(terms)}
        return [term for term in terms if term in known]

    def keyword_scores(self, terms: Sequence[str], selection: Filter, limit: int) -> Scores:
        own = _negate(self._own.keyword_scores(terms, selection, limit)) if self._own else {}
        chosen = self._select_team(selection)
        sent = self._list_team_terms(terms)
        theirs = chosen[0].keyword_scores(sent, chosen[1], limit) if chosen and sent else {}
        if not own or not self._team or sent != list(terms):
            return own | theirs
        keys = [*theirs, *own]
        frequencies = self.frequencies(terms, _MAX_FREQUENCY)
        scores = score_alike(self.hits(dict.fromkeys(keys, 0.0)), frequencies, self.passage_count())
        return _take_best(dict(zip(keys, scores, strict=True)), limit)

    def _list_team_terms(self, terms: Sequence[str]) -> list[str]:
        """Of a term that a private card has, keep only the words that the caller typed."""
        if self._team_words is None or not self._own:
            return list(terms)
        cards, kept = Filter(kinds=("person", "event")), []
        for term in terms:
            if self._own.keyword_scores([term], cards, 1):
                kept += [" ".join(one for one in words.split(words.fold(term)) if one in self._team_words)]
            else:
                kept.append(term)
        return list(dict.fromkeys(filter(None, kept)))

    def matches(self, terms: Sequence[str], selection: Filter) -> Matches:
        chosen = self._select_team(selection)
        theirs = chosen[0].matches(terms, chosen[1]) if chosen else None
        own = self._own.matches(terms, selection) if self._own else None
        if theirs and not (own and own.counts().passages):
            return theirs
        return SplitMatches(own, theirs)

    def hits(self, scores: Scores) -> list[Hit]:
        own = {-key: score for key, score in scores.items() if key < 0}
        theirs = {key: score for key, score in scores.items() if key >= 0}
        mine = list(map(_mark, self._own.hits(own))) if own and self._own else []
        others = self._team.hits(theirs) if theirs and self._team else []
        if len(mine) + len(others) < len(scores):  # Some are gone, so no caller relies on the order.
            return mine + others
        sources = {True: iter(mine), False: iter(others)}
        return [next(sources[key < 0]) for key in scores]

    def heading(self, record_key: RecordKey, line: int) -> str:
        half = self._own if self._has_twin(record_key) else self._team
        return half.heading(record_key, line) if half else ""

    def outlines(self, selection: Filter, name: str | None = None) -> list[Hit]:
        return self._ask(selection, lambda half, one: half.outlines(one, name))

    # Vector search

    def nearest(self, vector: Vector, selection: Filter, limit: int) -> list[Hit]:
        def ask(half: Reader, within: Filter) -> list[Hit]:
            if self._own is None:
                return half.nearest(vector, within, limit)
            found = half.collection(within.collection or "")
            return half.nearest(vector, within, limit) if found and found.dimension == len(vector) else []

        return sorted(self._ask(selection, ask), key=lambda hit: -hit.score)[:limit]

    @cached_property
    def _embedded(self) -> Reader | None:
        """The private half, unless its vectors are still those of the team's earlier model."""
        own, model = self._own and self._own.model(), self.model()
        return self._own if own and model and own.fingerprint == model.fingerprint else None

    def semantic_scores(self, vector: Vector, selection: Filter, limit: int) -> Scores:
        chosen = self._select_team(selection)
        theirs = chosen[0].semantic_scores(vector, chosen[1], limit) if chosen else {}
        own = self._embedded.semantic_scores(vector, selection, limit) if self._embedded else {}
        return _take_best(theirs | _negate(own), limit) if own else theirs

    def vectors(self, passages: Sequence[int]) -> dict[int, Vector]:
        own, theirs = split_keys(passages)
        found = _negate(self._embedded.vectors(own)) if own and self._embedded else {}
        return found | (self._team.vectors(theirs) if theirs and self._team else {})

    def embeddings(self, digests: Sequence[int]) -> dict[int, Vector]:
        found = self._embedded.embeddings(digests) if self._embedded else {}
        others = [one for one in digests if one not in found]
        if others and self._own and (count := self._own.pending()):  # A digest identifies its text.
            waiting = {item.digest for item in self._own.backlog(Filter(), count)}
            others = [one for one in others if one not in waiting]
        return found | (self._team.embeddings(others) if others and self._team else {})

    # Pending work

    def model(self) -> Model | None:
        theirs = self._team.model() if self._team else None
        if self._half == "team":
            return theirs
        own = self._settings.model()
        if theirs and (own is None or own.fingerprint != theirs.fingerprint):
            self.new_model = theirs
        return theirs or own

    def pending(self) -> int:
        return sum(half.pending() for half in self._list_halves())

    def backlog(self, selection: Filter, limit: int, among: Sequence[int] | None = None) -> list[Unembedded]:
        own, theirs = (None, None) if among is None else split_keys(among)
        found = self._own.backlog(selection, limit, own) if self._own else []
        found = [item._replace(passage=-item.passage) for item in found]
        if len(found) < limit and (chosen := self._select_team(selection)):
            waiting = chosen[0].backlog(chosen[1], limit - len(found), theirs)
            found += waiting if waiting and self._may_write() else []
        return found

    def select_for_team(self, selection: Filter) -> Filter | None:
        """What to claim of the team's backlog, if anything."""
        chosen = self._select_team(selection)
        return chosen[1] if chosen and self._may_write() else None

    def stale(self, limit: int) -> list[Record]:
        """All are in the same half."""
        own = list(map(_mark, self._own.stale(limit))) if self._own else []
        theirs = self._team.stale(limit) if not own and self._team else []
        return list(map(self._add_links, theirs)) if theirs and self._may_write() else own

    def _may_write(self) -> bool:
        """A reader leaves the team's pending work to the members' machines."""
        return self._team is not None and team.role(self._team) != "reader"


SHORTEST_PRIVATE_PREFIX = 4
"""A longer start of a private record's id is not sent to the server."""

# The team's half obeys this machine's private values of these too.
_IN_BOTH = (state.TOMBSTONES.name, state.SHORT_NAMES.name)


def describe_away(cause: str) -> str:
    return f"The team's records are missing, so only your private ones were read. {cause}"


def split_keys(passages: Sequence[int]) -> tuple[list[int], list[int]]:
    """The keys in the private half, as it knows them, and those in the team's."""
    return [-key for key in passages if key < 0], [key for key in passages if key >= 0]


def _is_version(namespace: str, name: str) -> bool:
    return namespace == state.KIND_VERSIONS.name or (namespace, name) == (state.TOMBSTONES.name, "version")


def _combine(namespace: str, name: str, own: Any, theirs: Any) -> Any:
    if own is None or theirs is None:
        return theirs if own is None else own
    if _is_version(namespace, name):
        return own + theirs
    if namespace == state.TOMBSTONES.name:
        return max(own, theirs, key=lambda reason: (reason != tombstones.UNDONE, reason))
    return own


def _mark(one: R) -> R:
    one.private = True
    return one


def _is_golden(one: Hit | Record) -> bool:
    return one.golden if isinstance(one, Record) else bool(one.memory and one.memory.golden)


def _rank_memory(memory: Record) -> tuple[Any, ...]:
    weight = round(trust.importance(memory) + trust.confidence(memory), 6)
    return memory.project is not None, weight, memory.created


def _negate(by_key: dict[int, Any]) -> dict[int, Any]:
    return {-key: value for key, value in by_key.items()}


def _take_best(scores: Scores, limit: int) -> Scores:
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:limit])
