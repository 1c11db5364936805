"""What somebody who looks through a store needs: pages of records, half-typed words, recent activity."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice, product
from typing import NamedTuple

from perdure._base import limits, words
from perdure._base.filters import Junction, Selection, Text
from perdure._base.records import Hit, Record, date_of, hit_of
from perdure._base.times import moment
from perdure._storage.protocol import Address, Reader, Storage

# The index knows only whole words, so finishing one reads texts. Past this size that outlasts a keystroke.
COMPLETION_PASSAGES = 200_000
_COMPLETION_RECORDS = 10
_HALF_WORD = re.compile(r"(?<![\w\"“])[^\W\d_]{2,40}\Z")
_OPENING_CHARACTERS = 3000
_WRITINGS = ("note", "code", "session", "memory")
_ACTIVITIES = {"files": ("note", "code"), "conversations": ("session",), "memories": ("memory",)}


class Page(NamedTuple):
    records: list[Record]
    total: int


def page(
    storage: Storage,
    selection: Selection,
    limit: int,
    offset: int,
    *,
    newest_first: bool,
    text_limit: int | None,
) -> Page:
    """Records without their vectors. A page of long texts ends early, so that it has a bounded size."""
    records, room = [], limits.TEXT_CHARACTERS
    with storage.read() as reader:
        for record in reader.records(selection, limit=limit, offset=offset, newest_first=newest_first):
            record.text, record.vector = record.text and record.text[:text_limit], None
            records.append(record)
            if (room := room - len(record.text or "") - len(str(record.metadata))) < 0:
                break
        return Page(records, reader.count(selection))


def completed(storage: Storage, query: str, selection: Selection) -> str:
    """The query with its last word finished as stored texts finish it, unless that is a word already."""
    half = _HALF_WORD.search(query)
    terms = words.terms(half[0]) if half else []
    if not half or len(terms) != 1:
        return query
    start = half[0].lower()
    # The plain tests leave few texts for the pattern. Unsorted, the scan stops once it has enough.
    spellings = Junction("or", tuple(Text(one, regex=False) for one in {half[0], start, start.capitalize()}))
    begins_a_word = Junction("and", (spellings, Text(rf"(?i)(?:^|\PL){start}", regex=True)))
    with storage.read() as reader:
        if reader.frequency(terms[0], 1) or reader.passage_count() > COMPLETION_PASSAGES:
            return query
        found = list(reader.records(selection._replace(where=begins_a_word), limit=_COMPLETION_RECORDS))
    whole = re.compile(rf"(?<![^\W\d_]){start}[^\W\d_]{{1,40}}", re.IGNORECASE)
    counts = Counter(word.lower() for record in found for word in whole.findall(record.text or ""))
    return query[: half.start()] + counts.most_common(1)[0][0] if counts else query


def latest(storage: Storage, selection: Selection, limit: int) -> list[Hit]:
    """What a search shows before there is a query."""
    with storage.read() as reader:
        writings = selection._replace(kinds=_WRITINGS)
        if not selection.kinds and not selection.tags and reader.count(writings):
            selection = writings  # Else an address book or next year's meetings would always come first.
        return [opening(record) for record in newest(reader, selection, limit)]


def newest(reader: Reader, selection: Selection, limit: int) -> Iterator[Record]:
    """Like a search, it leaves superseded memories out."""
    records = reader.records(selection, limit=limit + len(reader.superseded_passages()), newest_first=True)
    return islice((record for record in records if is_current(reader, record)), limit)


def is_current(reader: Reader, record: Record) -> bool:
    incoming = reader.related_to(Address(record.collection, record.id)) if record.kind == "memory" else []
    return all(one.type != "supersedes" for one in incoming)


def opening(record: Record) -> Hit:
    """The start of a record, as a hit."""
    return replace(hit_of(record, (record.text or "")[:_OPENING_CHARACTERS]), updated=date_of(record))


def activity(storage: Storage, days: int) -> dict[date, dict[str, int]]:
    """How many files, conversations and memories are dated on each of the last days."""
    span = [date.today() - timedelta(ago) for ago in range(days - 1, -1, -1)]
    counts = {day: dict.fromkeys(_ACTIVITIES, 0) for day in span}
    with storage.read() as reader:
        for day, (name, kinds) in product(span, _ACTIVITIES.items()):
            on_that_day = Selection(kinds=kinds, since=moment(day), until=moment(day + timedelta(1)))
            counts[day][name] = reader.count(on_that_day)
    return counts
