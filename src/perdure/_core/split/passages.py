"""Searches and embeds the passages of both halves. A private passage has a negative key."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from perdure._base import words
from perdure._base.filters import Filter
from perdure._base.records import Hit, Record, Vector
from perdure._core import team
from perdure._core.split.base import BaseReader, mark_private
from perdure._core.split.words import SplitMatches, score_alike
from perdure._storage.protocol import Matches, Model, Reader, RecordKey, Scores, Unembedded

_MAX_FREQUENCY = 2000


class PassageReader(BaseReader):
    _team_words: set[str] | None = None

    def superseded_passages(self) -> set[int]:
        own = self._own.superseded_passages() if self._own else ()
        return {-key for key in own}.union(self._team.superseded_passages() if self._team else ())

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
        mine = list(map(mark_private, self._own.hits(own))) if own and self._own else []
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
        own = list(map(mark_private, self._own.stale(limit))) if self._own else []
        theirs = self._team.stale(limit) if not own and self._team else []
        return list(map(self._add_links, theirs)) if theirs and self._may_write() else own

    def _may_write(self) -> bool:
        """A reader leaves the team's pending work to the members' machines."""
        return self._team is not None and team.role(self._team) != "reader"


def split_keys(passages: Sequence[int]) -> tuple[list[int], list[int]]:
    """The keys in the private half, as it knows them, and those in the team's."""
    return [-key for key in passages if key < 0], [key for key in passages if key >= 0]


def _negate(by_key: dict[int, Any]) -> dict[int, Any]:
    return {-key: value for key, value in by_key.items()}


def _take_best(scores: Scores, limit: int) -> Scores:
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:limit])
