"""Finds the sources for a question. A date in the question guides the search, but is not a strict filter."""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from perdure._base import times
from perdure._base.filters import Field, Filter, Not
from perdure._base.records import Hit, make_hit
from perdure._base.times import now
from perdure._base.validation import KINDS
from perdure._core import browse, muting, retrieval
from perdure._embed.service import EmbeddingService
from perdure._ext.answers import chats, work
from perdure._ext.answers.changes import keep_with_successors
from perdure._ext.answers.quoting import Question, find_keywords
from perdure._ext.personal import agenda
from perdure._ext.personal.series import Event
from perdure._storage import halves
from perdure._storage.protocol import Reader, Storage

_CONTINUES = re.compile(r"^(?:and|also|but|so|(?:what|how) about)\b", re.I)
_REFERS_BACK = re.compile(
    r"\b(?:he|she|it|they|him|her|them|his|its|their|those|else)\b|\b(?:that|this|there|then)\W*$", re.I
)
# With more keywords than this, "it" refers to something in the question itself.
_FOLLOW_UP_WORDS = 2


class Subject(NamedTuple):
    """What is asked about, apart from when."""

    words: str
    since: datetime | None = None
    until: datetime | None = None
    follow_up: str = ""
    """The last question, if it asks more about the same things and the same time."""

    def contains(self, moment: datetime) -> bool:
        return (not self.since or self.since <= moment) and (not self.until or moment < self.until)


def find_subject(questions: list[str]) -> Subject:
    """The subject of the last question. A follow-up inherits the words and dates of earlier ones."""
    subject, topic = Subject(""), ""
    for question in questions:
        dated = times.find_dates(question, now())
        own = Subject(dated.rest, dated.since, dated.until) if dated else Subject(question)
        keywords = find_keywords(own.words)
        has_cue = _CONTINUES.search(own.words) or _REFERS_BACK.search(own.words)
        is_follow_up = has_cue and len(keywords) <= _FOLLOW_UP_WORDS
        if topic and (is_follow_up or not (dated or keywords)):
            # "And in April?" asks the same of another time; "Who signed it?" asks more of the same things.
            subject = own if dated else subject._replace(follow_up=question)
            subject = subject._replace(words=f"{topic} {own.words}")
        else:
            subject, topic = own, own.words
    return subject


_CANDIDATES = 30
# The store cannot filter by a date in a note's name or text, so those notes are picked from many.
_DATED_CANDIDATES = 300
_SOURCES = 6
_EVENTS = 20
_OPEN_END = timedelta(366)
_CALENDAR_WORDS = frozenset(
    """calendar agenda schedule scheduled meeting meetings meet met event events appointment appointments plan
    plans planned doing busy free time next upcoming coming last""".split()  # noqa: SIM905
)


class Evidence(NamedTuple):
    events: list[Hit]
    """The occurrences that were asked for, in order."""
    passages: list[Hit]
    question: Question
    notices: list[str]
    sessions: tuple[Hit, ...] = ()
    """For a question about what was done: an outline of each session, in order."""
    added: Question | None = None
    """The words of a follow-up alone."""


def gather(storage: Storage, embeddings: EmbeddingService, subject: Subject, selection: Filter) -> Evidence:
    notices: list[str] = []
    with storage.read() as reader:
        question = Question(reader, subject.words)
        added = Question(reader, subject.follow_up) if find_keywords(subject.follow_up) else None
        outlines = []
        if work.is_asked_about(subject.words):
            outlines = work.outline_sessions(reader, selection.during(subject.since, subject.until), notices)
            is_dated = subject.since or subject.until
            if work.names_this_project(subject.words) and not selection.projects:
                notices.append("No project was given, so this covers all of them.")
            if work.names_this_project(subject.words) or (outlines and not is_dated):
                return Evidence([], [], question, notices, tuple(outlines))
            if outlines:  # The calendar and the notes of that time complete them.
                subject = subject._replace(words="")
                selection = selection._replace(
                    kinds=tuple(k for k in selection.kinds or KINDS if k != "session")
                )
                if not selection.kinds:
                    return Evidence([], [], question, notices, tuple(outlines))
        events = _find_occurrences(reader, subject, selection, notices)
        # Earlier answers are not used as sources.
        if reader.find(chats.PREFIX, None, prefix=True, earlier=False):
            selection = selection.narrowed(Not(chats.CHATS))

    def find_relevant(query: str, within: Filter, judge: Question = question) -> list[Hit]:
        limit = _DATED_CANDIDATES if subject.since or subject.until else _CANDIDATES
        hits = retrieval.search(storage, embeddings, query, within, limit, "hybrid", False)
        notices.extend(hits.notices)
        return keep_with_successors(
            hits, lambda hit: judge.is_answered_by(hit) or bool(added and added.is_named_in(hit))
        )

    topic = _extract_topic(subject)
    found = (
        find_relevant(subject.words, selection)
        if topic or (find_keywords(subject.words) and not events)
        else []
    )
    if subject.since or subject.until:
        if topic:
            found += find_relevant(subject.words, selection.during(subject.since, subject.until))
        elif not events:
            found = _find_written_during(storage, subject, selection)
        in_period = [hit for hit in found if hit.kind != "event" and _is_in_period(hit, subject)]
        if found and not in_period and not events and topic:
            notices.append(
                "In the time asked about, the calendar has this only as cancelled, or not at all."
                if all(hit.kind == "event" for hit in found)
                else "Nothing on this is dated within the time asked about. "
                "These sources are from other times."
            )
        else:
            found = in_period
    others = [hit for hit in found if not (events and hit.kind == "event")]  # The occurrences replace these.
    distinct = {(hit.collection, hit.id, hit.lines): hit for hit in others}
    passages = sorted(distinct.values(), key=lambda hit: -hit.score)
    if added:  # The earlier question's words would fill every place.
        first = list(filter(added.is_named_in, passages))
        if not (first or events or _REFERS_BACK.search(subject.follow_up)):
            first = find_relevant(subject.follow_up, selection, added)
        passages = list({(hit.collection, hit.id, hit.lines): hit for hit in (*first, *passages)}.values())
    if len(events) > _EVENTS:
        notices.append(f"Only the first {_EVENTS} events are given. The agenda lists them all.")
    notices = list(dict.fromkeys(notices))
    return Evidence(events[:_EVENTS], passages[:_SOURCES], question, notices, tuple(outlines), added)


def _extract_topic(subject: Subject) -> str:
    return " ".join(word for word in find_keywords(subject.words) if word not in _CALENDAR_WORDS)


def _is_in_period(hit: Hit, subject: Subject) -> bool:
    """Whether the hit was written in the subject's period, or mentions a date in it."""
    written = times.written_at(hit)
    if subject.contains(written):
        return True
    mentioned = (times.find_dates(line, written) for line in re.split(r"\n|(?<=\w{4}\.) ", hit.text or ""))
    return any(one and one.since and one.until and subject.contains(one.since) and
               subject.contains(one.until - timedelta(seconds=1)) for one in mentioned)  # fmt: skip


def _find_written_during(storage: Storage, subject: Subject, selection: Filter) -> list[Hit]:
    """For "what happened yesterday?", which has no words to search by."""
    written = ("note", "memory", "session", "mail")
    kinds = tuple(kind for kind in written if kind in (selection.kinds or (kind,)))
    selection = selection._replace(kinds=kinds)
    if not kinds or not _CALENDAR_WORDS.isdisjoint(find_keywords(subject.words)):
        return []
    with storage.read() as reader:
        records = browse.iterate_newest(reader, selection.during(subject.since, subject.until), _CANDIDATES)
        openings = [(record, (record.text or "")[:1000].rstrip()) for record in records]
        hits = [make_hit(record, text, (1, text.count("\n") + 1)) for record, text in openings if text]
        return muting.keep_allowed(reader, hits)


def _find_occurrences(reader: Reader, subject: Subject, selection: Filter, notices: list[str]) -> list[Hit]:
    """What the calendars have on the topic: in the time asked about, or else the last and the next."""
    topic, is_dated = _extract_topic(subject), bool(subject.since or subject.until)
    asks_when = re.search(r"\bwhen\b|\bwhat time\b", subject.words, re.I)
    about_calendar = not _CALENDAR_WORDS.isdisjoint(find_keywords(subject.words))
    if "event" not in (selection.kinds or ("event",)) or not (
        is_dated or about_calendar or (asks_when and topic)
    ):
        return []
    moment = now()
    since = subject.since or min(subject.until or moment, moment) - _OPEN_END
    until = subject.until or max(since, moment) + _OPEN_END
    within = selection.during(since, until)._replace(kinds=("event",))
    if topic:
        halves.limit_words(reader, topic)
        terms = [*topic.split(), *agenda.find_card_emails(reader, topic)]
        scores = reader.keyword_scores(
            terms, agenda.narrow_to_range(within, in_progress=True), _DATED_CANDIDATES
        )
        uids = tuple({str(hit.metadata.get("uid")) for hit in reader.hits(scores)})
        if not uids:
            return []
        within = within.narrowed(Field("uid", "in", uids))
    result = agenda.list_occurrences(
        reader, within, agenda.EventFilter(topic), agenda.MAX_EVENTS, in_progress=True
    )
    notices += result.notices
    events = result.events
    if not is_dated:
        past = [event for event in events if event.start < moment]
        last, coming = past[-1:], events[len(past) :][:1]
        asked = set(re.findall(r"\w+", subject.words.lower()))
        events = last if asked & {"last", "did", "was"} else coming if "next" in asked else coming or last
    return [_to_hit(reader, event) for event in events[: _EVENTS + 1]]


def _to_hit(reader: Reader, event: Event) -> Hit:
    """One occurrence may have another title than its series."""
    series = reader.get(event.collection, [event.id])[event.id]
    metadata = series.metadata | {"occurrence": event.start.isoformat()}
    return replace(make_hit(series, _describe_event(event)), title=event.title, metadata=metadata)


def _describe_event(event: Event) -> str:
    last = event.end - timedelta(seconds=1) if event.end > event.start else event.start
    start, end = (f"{one:%A} {one.day} {one:%B %Y}" for one in (event.start, last))
    if event.all_day:
        when = start if start == end else f"{start} to {end}"
    elif event.end == event.start:
        when = f"{start}, {event.start:%H:%M}"
    else:
        when = f"{start}, {event.start:%H:%M} to {'' if start == end else f'{end}, '}{event.end:%H:%M}"
    lines = [
        event.title,
        f"When: {when}",
        event.location and f"Where: {event.location}",
        event.attendees and f"With: {', '.join(event.attendees[:10])}",
        event.description and f"\n{event.description[:500]}",
    ]
    return "\n".join(str(line) for line in lines if line)
