"""`Store`'s methods that read and search records."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter
from perdure._base.records import DEFAULT_COLLECTION, Collection, Hit, Hits, Record, Vector
from perdure._base.validation import validate_count, validate_name, validate_vector
from perdure._core import lookup, placement, writes
from perdure._core.lookup import Filters
from perdure._storage import halves
from perdure._store.base import BaseStore, warn

if TYPE_CHECKING:
    from perdure._core.reports import (
        Status,
    )
    from perdure._search.search import Mode


class Reading(BaseStore):
    def get(self, id: str, collection: str | None = None) -> Record | None:
        """The record with this id, in any collection unless one is named."""
        with self._storage.read() as reader:
            key = lookup.find_exact(reader, id, collection)
            return key and reader.get(key.collection, [key.id]).get(key.id)

    def records(
        self,
        collection: str | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        newest_first: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Record]:
        """The records that pass the filters, in the order in which they were first stored."""
        selection = lookup.build_filter(self._storage, collection, filters)
        limit = None if limit is None else validate_count(limit, "The limit", 2**62, least=0)
        offset = validate_count(offset, "The offset", 2**62, least=0)
        with self._storage.read() as reader:
            warn(lookup.describe_unknown_collection(reader, collection))
            found = list(reader.records(selection, limit=limit, offset=offset, newest_first=newest_first))
        return self._note_missing(found)

    def count(self, collection: str | None = None, **filters: Unpack[Filters]) -> int:
        selection = lookup.build_filter(self._storage, collection, filters)
        with self._storage.read() as reader:
            return self._note_missing(reader.count(selection))

    def search(
        self,
        query: str,
        limit: int = 10,
        mode: Mode = "hybrid",
        collection: str | None = None,
        *,
        superseded: bool = False,
        **filters: Unpack[Filters],
    ) -> Hits:
        """Find passages by word and by meaning, or as `mode` says. `paths` get a short indexing run first.

        Superseded memories are left out unless asked for. Without a model, a hybrid search uses words
        alone and warns with a `Notice`.
        """
        hits = self.search_within(self.build_filter(collection, **filters), query, limit, mode, superseded)
        warn(hits.notices)
        return hits

    def nearest(
        self,
        vector: Vector,
        limit: int = 10,
        collection: str = DEFAULT_COLLECTION,
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """The records whose given vectors are closest, under the collection's distance."""
        query = validate_vector(vector)
        limit = validate_count(limit, "The limit", limits.HITS)
        selection = lookup.build_filter(self._storage, validate_name(collection, "The collection"), filters)
        with self._storage.read() as reader:
            found = reader.collection(collection)
            if found is None or found.dimension is None:
                halves.require_whole(reader)
                warn(lookup.describe_unknown_collection(reader, collection))
                return []
            if found.dimension != len(query):
                raise writes.make_dimension_error(found, len(query), "the query")
            return self._note_missing(reader.nearest(query, selection, limit))

    def similar(self, memory: Record, *, by_meaning: bool = True) -> list[Hit]:
        """Find other memories that say nearly the same. Until the model is available, only words are used."""
        from perdure._core.similar import find_similar

        if not isinstance(memory, Record):
            raise InvalidInput("similar takes a Record, such as the one that remember returns.")
        half = placement.half_of(self._storage, memory)
        return find_similar(half, self.embeddings.get_if_ready() if by_meaning else None, memory)

    def collections(self) -> list[Collection]:
        with self._storage.read() as reader:
            return self._note_missing(reader.collections())

    def status(self) -> Status:
        from perdure._core import admin

        return admin.read_status(self._storage, self.embeddings)

    def build_filter(self, collection: str | None = None, **filters: Unpack[Filters]) -> Filter:
        return lookup.build_filter(self._storage, collection, filters)

    def search_within(self, selection: Filter, query: str, limit: int, mode: Mode, superseded: bool) -> Hits:
        from perdure._core.retrieval import search

        return search(self._storage, self.embeddings, query, selection, limit, mode, superseded)
