"""What `ask`, `agenda`, `people` and `brief` return."""

from dataclasses import dataclass, field
from datetime import datetime

from perdure._base.records import Hit, Kind
from perdure._ext.personal.series import Event

CHAT_ID_PREFIX = "ask:"
"""Starts the id of a saved conversation with `ask`. Its text repeats other records."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """The answer to a question, with its sources."""

    answer: str
    sources: list[Hit]
    """[1] in the answer is the first of these."""
    generated: bool
    """Whether an LLM wrote it."""
    notices: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Agenda:
    """The occurrences of events in a span of time."""

    events: list[Event]
    """In the order of their starts."""
    since: datetime
    until: datetime
    notices: list[str]
    """What was left out, and why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Person:
    """Somebody in the address books, calendars or notes, joined across all of them."""

    id: str
    """`brief` takes it. It tells apart people who share a name or an email."""
    name: str
    emails: list[str]
    aliases: list[str]
    phones: list[str]
    phone_labels: dict[str, str]
    """By number, such as "mobile" or "work fax"."""
    addresses: list[str]
    notes: list[str]
    """The notes on their cards."""
    company: str | None
    position: str | None
    birthday: str | None
    """MM-DD."""
    urls: list[str]
    tags: list[str]
    cards: list[str]
    """The ids of their cards' records."""
    sources: list[str]
    """The address books and calendars that contain them."""
    meeting_count: int
    """Past and future meetings. A series counts once."""
    mention_count: int
    """How many notes, memories, conversations and messages name them."""
    last_seen: datetime | None
    """The start of the last meeting."""

    def describe_phones(self) -> list[str]:
        return [f"{one} ({label})" if (label := self.phone_labels.get(one)) else one for one in self.phones]


@dataclass(frozen=True, slots=True, kw_only=True)
class Mention:
    """A line that mentions somebody, or one of their open tasks. `id` is the id of its record."""

    id: str
    collection: str
    kind: Kind
    title: str | None
    text: str
    date: datetime
    source: str | None
    line: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Briefing:
    """A person's details, with the meetings, notes and tasks that involve them."""

    person: Person
    last_meetings: list[Event]
    """Latest first."""
    next_meetings: list[Event]
    notes: list[Mention]
    """Newest first, one for each record."""
    tasks: list[Mention]
    mail: list[Mention]
    """Messages from, to or about them, newest first."""
    notices: list[str] = field(default_factory=list)
    """What was left out, and why."""

    @property
    def has_history(self) -> bool:
        """Whether any meeting, note, task or message names them."""
        return any((self.last_meetings, self.next_meetings, self.notes, self.tasks, self.mail))
