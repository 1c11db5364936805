"""What somebody who looks through a store needs: half-typed words, memories in context, recent activity."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import islice
from typing import Literal, NamedTuple

from perdure._base import trust, words
from perdure._base.filters import Junction, Selection, Text
from perdure._base.records import Record
from perdure._base.times import moment
from perdure._storage.protocol import Address, Reader

Shelf = Literal["golden", "agent", "review"]

# The index knows only whole words, so finishing one reads texts. Past this size that outlasts a keystroke.
COMPLETION_PASSAGES = 200_000
_COMPLETION_RECORDS = 10
_HALF_WORD = re.compile(r"(?<![\w\"“])[^\W\d_]{2,40}\Z")
_LINK_CHARACTERS = 200
_ACTIVITIES = {"files": ("note", "code"), "conversations": ("session",), "memories": ("memory",)}


class Link(NamedTuple):
    """A relation as one of its two memories sees it."""

    type: str
    id: str
    text: str | None
    """The start of the other memory. None if that was forgotten."""
    is_incoming: bool


def completed(reader: Reader, query: str, selection: Selection) -> str:
    """The query with its last word finished as stored texts finish it, unless that is a word already."""
    half = _HALF_WORD.search(query)
    terms = words.terms(half[0]) if half else []
    if not half or len(terms) != 1 or reader.frequency(terms[0], 1):
        return query
    if reader.passage_count() > COMPLETION_PASSAGES:
        return query
    start = half[0].lower()
    # The plain tests leave few texts for the pattern. Unsorted, the scan stops once it has enough.
    spellings = Junction("or", tuple(Text(one, regex=False) for one in {half[0], start, start.capitalize()}))
    begins_a_word = Junction("and", (spellings, Text(rf"(?i)(?:^|\PL){start}", regex=True)))
    found = reader.records(selection._replace(where=begins_a_word), limit=_COMPLETION_RECORDS)
    whole = re.compile(rf"(?<![^\W\d_]){start}[^\W\d_]{{1,40}}", re.IGNORECASE)
    counts = Counter(word.lower() for record in found for word in whole.findall(record.text or ""))
    return query[: half.start()] + counts.most_common(1)[0][0] if counts else query


def newest(reader: Reader, selection: Selection, limit: int) -> Iterator[Record]:
    """Like a search, it leaves superseded memories out."""

    def is_current(record: Record) -> bool:
        incoming = reader.related_to(Address(record.collection, record.id)) if record.kind == "memory" else []
        return all(one.type != "supersedes" for one in incoming)

    most = limit + len(reader.superseded_passages())
    return islice(filter(is_current, reader.records(selection, limit=most, newest_first=True)), limit)


def links(reader: Reader, memory: Record) -> list[Link]:
    incoming = reader.related_to(Address(memory.collection, memory.id))
    others = reader.get(memory.collection, list({one.target for one in (*memory.relations, *incoming)}))
    texts = {id: (other.text or "")[:_LINK_CHARACTERS] for id, other in others.items()}
    return [
        Link(type, id, texts.get(id), is_incoming)
        for is_incoming, relations in ((False, memory.relations), (True, incoming))
        for type, id in relations
    ]


def is_on(shelf: Shelf, reader: Reader, memory: Record) -> bool:
    if shelf != "review":
        return memory.golden if shelf == "golden" else memory.origin == "agent"
    if memory.origin == "file" or trust.is_nominated(memory):
        return True
    opposed = [one.target for one in memory.relations if one.type == "contradicts"]
    return bool(opposed and reader.get(memory.collection, opposed))


def activity(reader: Reader, days: int) -> dict[date, dict[str, int]]:
    """How many files, conversations and memories are dated on each of the last days."""
    span = [date.today() - timedelta(ago) for ago in range(days - 1, -1, -1)]
    counts = {day: dict.fromkeys(_ACTIVITIES, 0) for day in span}
    for name, kinds in _ACTIVITIES.items():
        for day in span:
            on_that_day = Selection(kinds=kinds, since=moment(day), until=moment(day + timedelta(1)))
            counts[day][name] = reader.count(on_that_day)
    return counts
