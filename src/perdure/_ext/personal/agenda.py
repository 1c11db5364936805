"""Lists the occurrences of calendar events in a time range."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from perdure._base import limits, words
from perdure._base.errors import InvalidInput
from perdure._base.filters import Field, Filter
from perdure._base.records import Record
from perdure._base.times import When, parse_time
from perdure._base.validation import abbreviate, validate_count, validate_text
from perdure._ext.personal import naming
from perdure._ext.personal.identities import find_shared_emails
from perdure._ext.personal.results import Agenda
from perdure._ext.personal.series import (
    EARLIEST,
    EVENTS,
    LATEST,
    ZONE_MARGIN,
    Event,
    Series,
    get_start,
    list_months,
    load_series,
    to_local,
)
from perdure._storage.protocol import Reader, Storage

MAX_EVENTS = 100_000
MAX_OCCURRENCES_PER_SERIES = 10_000
_LONG_SPAN = timedelta(3650)
_MAX_CARDS = 200


class EventFilter(NamedTuple):
    """Conditions that an occurrence must meet. An empty string matches everything."""

    query: str = ""
    attendee: str = ""
    calendar: str = ""


def build_agenda(
    storage: Storage,
    since: When | None,
    until: When | None,
    wanted: EventFilter,
    limit: int | None,
    under_way: bool,
) -> Agenda:
    limit = MAX_EVENTS if limit is None else validate_count(limit, "The limit", MAX_EVENTS)
    for name, text in wanted._asdict().items():
        validate_text(text, f"The {name}", limits.QUERY_CHARACTERS)
    first, last = _parse_range(since, until)
    # An explicit `since` is compared with start times, as in every other operation.
    in_progress = under_way or (since is None and last > to_local(date.today()))
    with storage.read() as reader:
        return list_occurrences(
            reader, EVENTS._replace(since=first, until=last), wanted, limit, in_progress=in_progress
        )


def _parse_range(since: When | None, until: When | None) -> tuple[datetime, datetime]:
    first, last = (
        None if one is None else min(max(parse_time(one), EARLIEST), LATEST) for one in (since, until)
    )
    today = to_local(date.today())
    if first is None:
        first = today if last is None or last > today else _add_days(last, -7)
    if last and last < first:
        raise InvalidInput("The agenda would end before it starts. Swap since and until.")
    return first.astimezone(), last.astimezone() if last else _add_days(first, 7)


def _add_days(start: datetime, days: int) -> datetime:
    return to_local(start.astimezone().replace(tzinfo=None) + timedelta(days))


def list_occurrences(
    reader: Reader, selection: Filter, wanted: EventFilter, limit: int, *, in_progress: bool
) -> Agenda:
    """List the occurrences of the selected records that start between the filter's two dates.

    `in_progress` adds those that started earlier and have not ended by the first date.
    """
    assert selection.since and selection.until
    result = Agenda(events=[], since=selection.since, until=selection.until, notices=[])
    records = reader.records(narrow_to_range(selection, in_progress))
    if in_progress:
        records = (one for one in records if _may_start_in_time(one, result))
    each = [
        _expand_series(series, result, in_progress) for series in load_series(reader, records, result.notices)
    ]
    events = filter(_make_matcher(reader, wanted), heapq.merge(*each, key=get_start))
    result.events.extend(islice(events, limit))
    if next(events, None):
        result.notices.append(f"Only the first {limit:,} events are listed. Ask for a shorter span.")
    return result


def narrow_to_range(selection: Filter, in_progress: bool) -> Filter:
    """Narrow the filter to the records that may have an occurrence in its range, according to the indexes."""
    assert selection.since and selection.until
    since, until = selection.since - ZONE_MARGIN, selection.until + ZONE_MARGIN
    selection = selection._replace(since=since, until=until)
    if in_progress:
        return selection._replace(since=None).narrowed(Field("end_seconds", ">", (since.timestamp(),)))
    if until - since > _LONG_SPAN:
        return selection
    return selection.narrowed(Field("months", "contains", _list_month_keys(since, until)))


def _list_month_keys(since: datetime, until: datetime) -> tuple[int, ...]:
    """List the months in both forms that an event's `months` uses: 202603, and 3 for any year."""
    months = list_months(since, until)
    return *months, *{one % 100 for one in months}


def _may_start_in_time(record: Record, span: Agenda) -> bool:
    """Most unfinished series are birthdays in other months, which do not need to be expanded."""
    # `load_series` reports a malformed record.
    with suppress(LookupError, ValueError, TypeError, OverflowError):
        months = _list_month_keys(
            span.since - _get_max_duration(record) - ZONE_MARGIN, span.until + ZONE_MARGIN
        )
        return not set(months).isdisjoint(record.metadata["months"])
    return True


def _expand_series(series: Series, span: Agenda, in_progress: bool) -> Iterator[Event]:
    name = abbreviate(series.record.title)
    try:
        started = series.iter_between(
            span.since - _get_max_duration(series.record) if in_progress else span.since, span.until
        )
        events = (event for event in started if event.start >= span.since or event.end > span.since)
        yield from islice(events, MAX_OCCURRENCES_PER_SERIES)
        if next(events, None):
            span.notices.append(
                f"Only the first {MAX_OCCURRENCES_PER_SERIES:,} occurrences of {name} are listed. "
                "Shorten the span."
            )
    except (LookupError, ValueError, TypeError, OverflowError) as error:  # An import may have altered it.
        span.notices.append(
            f"The event {name} is left out ({error!r}). `perdure index --rebuild` reads it again."
        )


def _get_max_duration(record: Record) -> timedelta:
    """Return the longest possible occurrence, plus an hour for a daylight saving change."""
    metadata = record.metadata
    return timedelta(
        hours=1, seconds=metadata["end_seconds"] - metadata.get("last_seconds", metadata["start_seconds"])
    )


def find_card_emails(reader: Reader, name: str) -> list[str]:
    """Find the emails on the cards with these words in their name. Many invitations have only an email.

    An email that several people share is omitted, because it does not show which of them was invited.
    """
    if not (terms := set(naming.make_key(name).split())):
        return []
    cards = reader.hits(reader.keyword_scores(sorted(terms), Filter(kinds=("person",)), _MAX_CARDS))
    lists = (
        card.metadata.get("emails")
        for card in cards
        if terms <= set(naming.make_key(card.title or "").split())
    )
    found = [str(email) for emails in lists if isinstance(emails, list) for email in emails]
    shared = find_shared_emails(reader, found)
    return [email for email in found if email not in shared]


def _make_matcher(reader: Reader, wanted: EventFilter) -> Callable[[Event], bool] | None:
    query, attendee, calendar = wanted
    terms = {words.stem(word) for term in words.extract_terms(query) for word in term.split()}
    name, address = naming.make_key(attendee), attendee.strip().casefold()
    query_emails, attendee_emails = (
        set(find_card_emails(reader, query)),
        set(find_card_emails(reader, attendee)),
    )

    def is_attendee(one: naming.Attendee) -> bool:
        by_email = one.email.startswith(address) or (address[:1] == "@" and one.email.endswith(address))
        return (
            by_email
            or one.email in attendee_emails
            or bool(name and f" {name}" in f" {naming.make_key(one.name)}")
        )

    def matches(event: Event) -> bool:
        guests = list(map(naming.parse_attendee, event.attendees))
        if calendar.casefold() not in ("", event.calendar.casefold()) or (
            address and not any(map(is_attendee, guests))
        ):
            return False
        if not query.strip() or any(one.email in query_emails for one in guests):
            return True
        text = " ".join(filter(None, [event.title, event.location, *event.attendees, event.description]))
        return bool(terms) and terms <= set(map(words.stem, words.split(words.prepare_for_index(text))))

    return matches if any(wanted) else None
