"""`Store`'s methods for answers, the agenda and people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from perdure._base.times import When
from perdure._core import lookup
from perdure._core.lookup import Filters
from perdure._store.base import BaseStore

if TYPE_CHECKING:
    from perdure._ext.answers.asking import Step
    from perdure._ext.personal.results import Agenda, Answer, Briefing, Person


class Personal(BaseStore):
    def ask(
        self,
        question: str,
        *,
        collection: str | None = None,
        conversation: str | None = None,
        **filters: Unpack[Filters],
    ) -> Answer:
        """Answer with numbered sources: written by the configured LLM, else quoted from them.

        A `conversation` id keeps the exchange, and lets the question refer to the earlier ones.
        """
        from perdure._ext.answers import asking

        return asking.collect_answer(
            self.ask_in_steps(question, collection=collection, conversation=conversation, **filters)
        )

    def ask_in_steps(
        self,
        question: str,
        *,
        collection: str | None = None,
        conversation: str | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[Step]:
        """Like `ask`, but stream the answer. The search is complete when this returns."""
        from perdure._ext.answers import asking

        selection = lookup.build_filter(self._storage, collection, filters)
        return asking.stream(self._storage, self.embeddings, self.config, question, selection, conversation)

    def agenda(
        self,
        since: When | None = None,
        until: When | None = None,
        *,
        query: str = "",
        attendee: str = "",
        calendar: str = "",
        limit: int | None = None,
        under_way: bool = False,
    ) -> Agenda:
        """The occurrences that start in a span of time. By default: this week's, and those under way.

        Each word of `query` must be in the event. `attendee` starts a name or an email, or is an @domain.
        `under_way` adds the occurrences that began before `since` and have not ended by then.
        """
        from perdure._ext.personal import agenda

        wanted = agenda.EventFilter(query, attendee, calendar)
        found = agenda.build_agenda(self._storage, since, until, wanted, limit, under_way)
        found.notices.extend(self.describe_missing())
        return found

    def people(self, query: str = "", limit: int = 50) -> list[Person]:
        """The people whose name, alias or email matches, joined across cards and meetings."""
        from perdure._ext.personal import people

        return self._note_missing(people.find(self._storage, query, limit))

    def brief(self, name: str) -> Briefing:
        """Who somebody is, with meetings, recent notes and open tasks, each with its source."""
        from perdure._ext.personal import people

        return self._note_missing(people.brief(self._storage, name))
