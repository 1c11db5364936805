"""Reads records and their relations from both halves. The server is not asked for a private id."""

import heapq
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

from perdure._base import trust
from perdure._base.filters import Filter
from perdure._base.paths import unqualify
from perdure._base.records import Collection, Hit, Record, Relation, date_of
from perdure._core import lookup, placement, state
from perdure._core.split import rules, selections
from perdure._core.split.base import BaseReader, mark_private
from perdure._storage.protocol import Reader, RecordKey

_SHORTEST_PRIVATE_PREFIX = 4
"""A longer start of a private record's id is not sent to the server."""


class RecordReader(BaseReader):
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
        found = (
            {id: mark_private(one) for id, one in self._own.get(collection, ids).items()} if self._own else {}
        )
        others = [id for id in ids if id not in found or id in self._rule_ids]
        others = [id for id in others if self._half != "private" or id in self._also]
        if others and (half := self._team_for(others[0])):
            if secret := self._list_secret(others):
                secret -= {key.id for key in self._find_unnamed(half, secret)}
            theirs = half.get(collection, sent) if (sent := [id for id in others if id not in secret]) else {}
            found |= {id: self._add_links(one) for id, one in theirs.items()}
        elif others and self.failure:
            found |= {
                one.id: one for one in rules.read(self._server.folder, Filter(collection, ids=tuple(others)))
            }
        return found

    def _list_secret(self, ids: Sequence[str]) -> set[str]:
        """Those of the ids that the server may hear only if it has them too."""
        if self._half != "both":
            return self._list_linked_private(ids)
        return selections.list_forgotten(self._own, ids) if self._own else set()

    def _list_linked_private(self, ids: Sequence[str]) -> set[str]:
        """The private memories that the team's point at. A caller follows those relations."""
        targets = {one.target for one in self._links}.intersection(ids) if self._half != "private" else ()
        return {id for id in targets if placement.is_private_id(self._settings, id, None, earlier=True)}

    def _find_unnamed(self, half: Reader, ids: set[str], *, earlier: bool = False) -> list[RecordKey]:
        """Find a colleague's records with these private ids, by reading all ids of their kind."""
        own = self._settings
        stored = [key for id in ids for key in own.find(id, None, prefix=False, earlier=False)]
        gone = [key for id in ids for key in own.find(id, None, prefix=False, earlier=True)]
        known = [*(lookup.load(own, key) for key in stored), *filter(None, map(own.last_version, gone))]
        kinds = {"memory", *(one.kind for one in known)} if ids <= {one.id for one in known} else ()
        keys = [*half.record_keys(Filter(kinds=tuple(kinds))), *(half.removed() if earlier else ())]
        return [key for key in keys if key.id in ids]

    def records(
        self, selection: Filter, *, limit: int | None = None, offset: int = 0, newest_first: bool = False
    ) -> Iterator[Record]:
        """In the order of insertion, the team's come first."""
        chosen = self._select_team(selection)
        if self.failure and selection.golden and not offset:
            yield from rules.read(self._server.folder, selection)

        def read_own(limit: int | None, offset: int) -> Iterator[Record]:
            assert self._own
            found = self._own.records(selection, limit=limit, offset=offset, newest_first=newest_first)
            return map(mark_private, found)

        if not chosen:
            yield from read_own(limit, offset) if self._own else ()
        elif not (own_count := self._own.count(selection) if self._own else 0):
            yield from self._read_team(*chosen, limit, offset, newest_first)
        elif newest_first:
            skipped = max(0, offset - own_count)  # Wherever the private ones fall, these come earlier.
            end = None if limit is None else offset - skipped + limit
            theirs = self._read_team(*chosen, end, skipped, newest_first)
            merged = heapq.merge(theirs, read_own(end, 0), key=date_of, reverse=True)
            yield from islice(merged, offset - skipped, end)
        else:
            read = 0
            for record in self._read_team(*chosen, limit, offset, newest_first):
                read += 1
                yield record
            offset = 0 if read or not offset else max(0, offset - self._count_team(*chosen))
            yield from read_own(limit and limit - read, offset)

    def _read_team(
        self, half: Reader, sent: Filter, limit: int | None, offset: int, newest_first: bool
    ) -> Iterator[Record]:
        """Hidden records count for neither the limit nor the offset."""
        skip = offset if offset and self._list_hidden(half, sent) else 0
        size = None if limit is None else min(skip + limit, sys.maxsize)

        def read(start: int) -> Iterator[Record]:
            while True:
                first = start
                for record in half.records(sent, limit=size, offset=first, newest_first=newest_first):
                    start += 1
                    yield from self._keep_unhidden([record])
                if size is None or start - first < size:
                    return

        return islice(read(offset - skip), skip, size)

    @cached_property
    def _own_keys(self) -> dict[str, set[RecordKey]]:
        """By kind. Files are left out: one is in both halves only while it moves, and a team has many."""
        if not (own := self._own):
            return {}
        keys = {kind: set(own.record_keys(Filter(kinds=(kind,)))) for kind in own.kinds() if kind != "code"}
        if all(os.path.isabs(key.id) for key in keys.get("note", ())):
            keys.pop("note", None)
        return keys

    def _list_hidden(self, half: Reader, sent: Filter) -> list[str]:
        """The kind of each of the team's records that a private one hides. No id is sent."""
        return [
            kind
            for kind, own in self._own_keys.items()
            if kind in (sent.kinds or (kind,))
            for collection, id in half.record_keys(sent._replace(kinds=(kind,)))
            if (collection, unqualify(self.machine, id)) in own and id not in self._rule_ids
        ]

    def _count_team(self, half: Reader, sent: Filter) -> int:
        return (count := half.count(sent)) and count - len(self._list_hidden(half, sent))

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
        if own and (not prefix or len(id) >= _SHORTEST_PRIVATE_PREFIX):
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
        if self._half != "team" and placement.is_private_id(self._settings, plain, None, earlier=True):
            if os.path.isabs(plain) and state.FORGOTTEN_IDS.get(self._settings, plain):
                return []  # Its tombstone keeps it from the team too.
            found = self._find_unnamed(half, {id}, earlier=earlier)  # It was forgotten here.
            return [key for key in found if collection in (None, key.collection)]
        return half.find(id, collection, prefix=prefix, earlier=earlier)

    def count(self, selection: Filter) -> int:
        chosen = self._select_team(selection)
        return (self._count_team(*chosen) if chosen else 0) + (self._own.count(selection) if self._own else 0)

    def kinds(self) -> dict[str, int]:
        hidden = Counter(self._list_hidden(self._team, Filter()) if self._team else ())
        return dict(sum((Counter(half.kinds()) for half in self._list_halves()), Counter()) - hidden)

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
                return version and mark_private(version)
        return self._team.last_version(record_key, undone=undone) if self._team else None

    # Relations

    def keep_current(self, hits: list[Hit], *, superseded: bool) -> list[Hit]:
        """Leave out the hits that a record in the other half hides or supersedes."""
        hits = [hit for hit in hits if hit.private or any(self._keep_unhidden([hit]))]
        return hits if superseded else [hit for hit in hits if not self._is_superseded_by_link(hit)]

    def _list_linked(self, key: RecordKey) -> list[Relation]:
        found = []
        for collection, id, type, target in self._links:
            if (collection, target) != key:
                continue
            is_private = placement.is_private_id(self._settings, id, collection, earlier=True)
            if (half := self._own if is_private else self) and (holder := half.get(collection, [id]).get(id)):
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


def _rank_memory(memory: Record) -> tuple[Any, ...]:
    weight = round(trust.importance(memory) + trust.confidence(memory), 6)
    return memory.project is not None, weight, memory.created
