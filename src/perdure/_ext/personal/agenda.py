"""What the calendars hold in a span of time."""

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
from perdure._ext.personal.meetings import EVENTS, ZONES, current
from perdure._ext.personal.results import Agenda
from perdure._ext.personal.series import EARLIEST, LATEST, Event, Series, instant, months_between, start_of
from perdure._storage.protocol import Reader, Storage

MOST_EVENTS = 100_000
MOST_OF_A_SERIES = 10_000
_LONG_SPAN = timedelta(3650)
_MOST_CARDS = 200


class Wanted(NamedTuple):
    """What an occurrence must have. An empty text asks for nothing."""

    query: str = ""
    attendee: str = ""
    calendar: str = ""


def agenda(
    storage: Storage, since: When | None, until: When | None, wanted: Wanted, limit: int | None
) -> Agenda:
    limit = MOST_EVENTS if limit is None else validate_count(limit, "The limit", MOST_EVENTS)
    for name, text in wanted._asdict().items():
        validate_text(text, f"The {name}", limits.QUERY_CHARACTERS)
    first, last = _span(since, until)
    # A `since` that was given compares starts, as it does everywhere.
    under_way = since is None and last > instant(date.today())
    with storage.read() as reader:
        return listed(reader, EVENTS._replace(since=first, until=last), wanted, limit, under_way=under_way)


def _span(since: When | None, until: When | None) -> tuple[datetime, datetime]:
    first, last = (
        None if one is None else min(max(parse_time(one), EARLIEST), LATEST) for one in (since, until)
    )
    today = instant(date.today())
    if first is None:
        first = today if last is None or last > today else _days_on(last, -7)
    if last and last < first:
        raise InvalidInput("The agenda would end before it starts. Swap since and until.")
    return first.astimezone(), last.astimezone() if last else _days_on(first, 7)


def _days_on(start: datetime, days: int) -> datetime:
    return instant(start.astimezone().replace(tzinfo=None) + timedelta(days))


def listed(reader: Reader, selection: Filter, wanted: Wanted, limit: int, *, under_way: bool) -> Agenda:
    """The occurrences of the selected records that start between the selection's two dates.

    `under_way` adds those that started earlier and are not over by the first date.
    """
    assert selection.since and selection.until
    result = Agenda(events=[], since=selection.since, until=selection.until, notices=[])
    records = reader.records(within_reach(selection, under_way))
    if under_way:
        records = (one for one in records if _may_start_in_time(one, result))
    each = [_occurrences(series, result, under_way) for series in current(reader, records, result.notices)]
    events = filter(_matcher(reader, wanted), heapq.merge(*each, key=start_of))
    result.events.extend(islice(events, limit))
    if next(events, None):
        result.notices.append(f"Only the first {limit:,} events are listed. Ask for a shorter span.")
    return result


def within_reach(selection: Filter, under_way: bool) -> Filter:
    """The records that may have an occurrence to list, as far as the indexes can tell."""
    assert selection.since and selection.until
    since, until = selection.since - ZONES, selection.until + ZONES
    selection = selection._replace(since=since, until=until)
    if under_way:
        return selection._replace(since=None).narrowed(Field("end_seconds", ">", (since.timestamp(),)))
    if until - since > _LONG_SPAN:
        return selection
    return selection.narrowed(Field("months", "contains", _months(since, until)))


def _months(since: datetime, until: datetime) -> tuple[int, ...]:
    """As an event's `months` may have them: like 202603, and like 3 for any year."""
    months = months_between(since, until)
    return *months, *{one % 100 for one in months}


def _may_start_in_time(record: Record, span: Agenda) -> bool:
    """Most series that have not ended are birthdays in other months, which need not be worked out."""
    with suppress(LookupError, ValueError, TypeError, OverflowError):  # `current` reports a malformed one.
        months = _months(span.since - _longest(record) - ZONES, span.until + ZONES)
        return not set(months).isdisjoint(record.metadata["months"])
    return True


def _occurrences(series: Series, span: Agenda, under_way: bool) -> Iterator[Event]:
    name = abbreviate(series.record.title)
    try:
        begun = series.between(span.since - _longest(series.record) if under_way else span.since, span.until)
        events = (event for event in begun if event.start >= span.since or event.end > span.since)
        yield from islice(events, MOST_OF_A_SERIES)
        if next(events, None):
            span.notices.append(
                f"Only the first {MOST_OF_A_SERIES:,} occurrences of {name} are listed. Shorten the span."
            )
    except (LookupError, ValueError, TypeError, OverflowError) as error:  # An import may have altered it.
        span.notices.append(
            f"The event {name} is left out ({error!r}). `perdure index --rebuild` reads it again."
        )


def _longest(record: Record) -> timedelta:
    """How long an occurrence may last, with an hour for a change of the clocks."""
    reach = record.metadata
    return timedelta(
        hours=1, seconds=reach["end_seconds"] - reach.get("last_seconds", reach["start_seconds"])
    )


def emails_of(reader: Reader, name: str) -> list[str]:
    """Of the cards with these words in their name. Many invitations give nothing but an email.

    An email that several people share is left out, because it does not say which of them was invited.
    """
    if not (asked := set(naming.key(name).split())):
        return []
    cards = reader.hits(reader.keyword_scores(sorted(asked), Filter(kinds=("person",)), _MOST_CARDS))
    lists = (
        card.metadata.get("emails") for card in cards if asked <= set(naming.key(card.title or "").split())
    )
    found = [str(email) for emails in lists if isinstance(emails, list) for email in emails]
    shared = find_shared_emails(reader, found)
    return [email for email in found if email not in shared]


def _matcher(reader: Reader, wanted: Wanted) -> Callable[[Event], bool] | None:
    query, attendee, calendar = wanted
    asked = {words.stem(word) for term in words.terms(query) for word in term.split()}
    name, address = naming.key(attendee), attendee.strip().casefold()
    of_query, of_attendee = set(emails_of(reader, query)), set(emails_of(reader, attendee))

    def is_attendee(one: naming.Attendee) -> bool:
        by_email = one.email.startswith(address) or (address[:1] == "@" and one.email.endswith(address))
        return by_email or one.email in of_attendee or bool(name and f" {name}" in f" {naming.key(one.name)}")

    def passes(event: Event) -> bool:
        guests = list(map(naming.attendee, event.attendees))
        if calendar.casefold() not in ("", event.calendar.casefold()) or (
            address and not any(map(is_attendee, guests))
        ):
            return False
        if not query.strip() or any(one.email in of_query for one in guests):
            return True
        text = " ".join(filter(None, [event.title, event.location, *event.attendees, event.description]))
        return bool(asked) and asked <= set(map(words.stem, words.split(words.indexed(text))))

    return passes if any(wanted) else None
