"""Queries for browsing a store: pages of records and memories, word completion and recent activity."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import islice, product, takewhile
from typing import Literal, NamedTuple

from perdure._base import limits, trust, words
from perdure._base.filters import Filter, Junction, Text
from perdure._base.records import Hit, Record, date_of, make_hit
from perdure._base.times import parse_time, written_at
from perdure._core import agent_view, corrections, provenance, roots, team
from perdure._core.muting import Muted, Mutes
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, Storage, Unreachable

# The index has only whole words, so completion scans the texts. Above this size it is too slow for typing.
COMPLETION_PASSAGES = 200_000
_COMPLETION_RECORDS = 10
_PARTIAL_WORD = re.compile(r"(?<![\w\"“])[^\W\d_]{2,40}\Z")
_PREVIEW_CHARACTERS = 3000
_TEXT_KINDS = ("note", "code", "session", "memory")
_ACTIVITIES = {"files": ("note", "code"), "conversations": ("session",), "memories": ("memory",)}


class Page(NamedTuple):
    records: list[Record]
    total: int


def iterate_newest(reader: Reader, selection: Filter, limit: int) -> Iterator[Record]:
    """Like a search, it leaves superseded memories out."""
    records = reader.records(selection, limit=limit + len(reader.superseded_passages()), newest_first=True)
    return islice((record for record in records if is_current(reader, record)), limit)


def is_current(reader: Reader, record: Record) -> bool:
    incoming = reader.related_to(RecordKey(record.collection, record.id)) if record.kind == "memory" else []
    return all(one.type != "supersedes" for one in incoming)


def hit_from_start(record: Record) -> Hit:
    """Make a hit from the start of a record."""
    return replace(make_hit(record, (record.text or "")[:_PREVIEW_CHARACTERS]), updated=date_of(record))


MemoryGroup = Literal["golden", "agent", "learnt", "review"]

_LINK_CHARACTERS = 200
# How much of a message is shown around the words that a memory was learnt from.
_SOURCE_LINES, _SOURCE_CHARACTERS = 3, 800


class Link(NamedTuple):
    """A relation, from the point of view of one of its two memories."""

    type: str
    id: str
    text: str | None
    """The start of the other memory. None if that was forgotten."""
    is_incoming: bool


class Source(NamedTuple):
    """The words in a session that a memory was learnt from."""

    session: str
    line: int
    text: str


class MemoryView(NamedTuple):
    memory: Record
    can_undo: bool
    links: list[Link]
    locked: list[str]
    """The linked memories that this login may not change."""
    sources: list[Source]
    corrects: Record | None
    """The memory that this one would change, once it is approved."""
    muted: Muted | None
    is_file: bool
    """Whether it is an indexed file, which only an editor can change."""
    may_change: bool
    may_share: bool
    role: team.Role | None
    """None unless the store is a team's."""


class MemoryPage(NamedTuple):
    memories: list[MemoryView]
    total: int


class Browser:
    """Lists of records and memories, for people who look through a store."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read_change(self) -> int:
        with self._storage.read() as reader:
            return reader.change()

    def describe_missing(self) -> list[str]:
        """A notice if lists lack the team's records, because its server is away."""
        with self._storage.read() as reader:
            reader.change()
            return halves.describe_missing(reader)

    def read_role(self) -> team.Role | None:
        with self._storage.read() as reader:
            return read_role(reader)

    def may_change(self, record: Record) -> bool:
        with self._storage.read() as reader:
            return may_change(reader, record)

    def may_share(self, one: Hit | Record) -> bool:
        with self._storage.read() as reader:
            return _may_share(reader, read_role(reader), one)

    def find_memory(self, id: str) -> Record | None:
        with self._storage.read() as reader:
            found = (
                reader.get(collection, [id])[id]
                for collection, _ in reader.find(id, None, prefix=False, earlier=False)
            )
            return next((record for record in found if record.kind == "memory"), None)

    def list_records(
        self,
        selection: Filter,
        limit: int,
        offset: int,
        *,
        newest_first: bool,
        text_limit: int | None,
    ) -> Page:
        """Records without their vectors. A page of long texts ends early, so that it has a bounded size."""
        records, characters_left = [], limits.TEXT_CHARACTERS
        with self._storage.read() as reader:
            for record in reader.records(selection, limit=limit, offset=offset, newest_first=newest_first):
                record.text, record.vector = record.text and record.text[:text_limit], None
                records.append(record)
                if (
                    characters_left := characters_left - len(record.text or "") - len(str(record.metadata))
                ) < 0:
                    break
            return Page(records, reader.count(selection))

    def complete_query(self, query: str, selection: Filter) -> str:
        """Complete the query's last word from the stored texts, unless it is a stored word already."""
        partial = _PARTIAL_WORD.search(query)
        terms = words.extract_terms(partial[0]) if partial else []
        if not partial or len(terms) != 1:
            return query
        start = partial[0].lower()
        # The substring tests leave few texts for the regex. Without sorting, the scan stops at the limit.
        spellings = Junction(
            "or", tuple(Text(one, regex=False) for one in {partial[0], start, start.capitalize()})
        )
        word_prefix = Junction("and", (spellings, Text(rf"(?i)(?:^|\PL){start}", regex=True)))
        with self._storage.read() as reader:
            if reader.filter_indexed_terms(terms[:1]) or reader.passage_count() > COMPLETION_PASSAGES:
                return query
            found = list(reader.records(selection._replace(where=word_prefix), limit=_COMPLETION_RECORDS))
        whole = re.compile(rf"(?<![^\W\d_]){start}[^\W\d_]{{1,40}}", re.IGNORECASE)
        counts = Counter(word.lower() for record in found for word in whole.findall(record.text or ""))
        return query[: partial.start()] + counts.most_common(1)[0][0] if counts else query

    def list_tags(self) -> list[str]:
        with self._storage.read() as reader:
            return reader.tags()

    def list_latest(self, selection: Filter, limit: int) -> list[Hit]:
        """What a search shows before there is a query."""
        with self._storage.read() as reader:
            texts_only = selection._replace(kinds=_TEXT_KINDS)
            if not selection.kinds and not selection.tags and reader.count(texts_only):
                selection = texts_only  # Otherwise contacts or future events would always come first.
            return [hit_from_start(record) for record in iterate_newest(reader, selection, limit)]

    def count_activity(self, days: int) -> dict[date, dict[str, int]]:
        """How many files, conversations and memories are dated on each of the last days."""
        span = [date.today() - timedelta(ago) for ago in range(days - 1, -1, -1)]
        counts = {day: dict.fromkeys(_ACTIVITIES, 0) for day in span}
        with self._storage.read() as reader:
            for day, (name, kinds) in product(span, _ACTIVITIES.items()):
                on_that_day = Filter(kinds=kinds, since=parse_time(day), until=parse_time(day + timedelta(1)))
                counts[day][name] = reader.count(on_that_day)
        return counts

    def describe_memory(self, memory: Record) -> MemoryView:
        with self._storage.read() as reader:
            return _describe_memories(reader, [memory])[0]

    def list_cautions(self, record: Record) -> list[str]:
        """What an agent that reads this record must know: that it is superseded, or marked by the user."""
        with self._storage.read() as reader:
            key = RecordKey(record.collection, record.id)
            incoming = reader.related_to(key) if record.kind == "memory" else []
            muted = Mutes(reader).locate(*key)
        return [
            f"SUPERSEDED by {id}, so it no longer holds." for type, id in incoming if type == "supersedes"
        ] + [f"The user marked lines {one.lines[0]}-{one.lines[1]} as {one.reason.upper()}." for one in muted]

    def list_memories(
        self,
        selection: Filter,
        limit: int,
        offset: int = 0,
        *,
        type: str | None = None,
        group: MemoryGroup | None = None,
    ) -> MemoryPage:
        selection = selection._replace(kinds=("memory",))
        if group == "golden":
            selection = selection._replace(golden=True)
        if agent_view.get_access(self._storage):  # So that the total leaves out what an agent cannot see.
            selection = selection._replace(trusted=True)
        with self._storage.read() as reader:
            if type is None and group is None:
                page = list(reader.records(selection, limit=limit, offset=offset, newest_first=True))
                return MemoryPage(_describe_memories(reader, page), reader.count(selection))
            memories = reader.records(selection, newest_first=True)
            return _build_page(
                reader, [one for one in memories if type in (None, type_of(one))], group, limit, offset
            )

    def list_found_memories(
        self, hits: Iterable[Hit], limit: int, *, group: MemoryGroup | None = None
    ) -> MemoryPage:
        """List the memories that the hits belong to, without duplicates."""
        keys = dict.fromkeys(RecordKey(hit.collection, hit.id) for hit in hits)
        with self._storage.read() as reader:
            memories = [one for collection, id in keys for one in reader.get(collection, [id]).values()]
            return _build_page(reader, memories, group, limit, 0)

    def narrow_by_note_date(
        self, selection: Filter, since: datetime | None, until: datetime | None
    ) -> Filter:
        """Limit the filter to a period, using the date that a note states instead of its last change.

        This reads the notes and filters by id, so that a search still returns its full limit.
        """

        def is_in_range(hit: Hit) -> bool:
            written = written_at(hit)
            return (since is None or since <= written) and (until is None or written < until)

        with self._storage.read() as reader:
            changed = set(reader.record_keys(selection._replace(since=since, until=until)))
            ids = set()
            for notes in _build_note_filters(reader, selection):
                for note in reader.records(notes):
                    changed.discard(RecordKey(note.collection, note.id))
                    if is_in_range(hit_from_start(note)):
                        ids.add(note.id)
        return selection._replace(ids=tuple(ids | {key.id for key in changed}))


def type_of(memory: Record) -> str:
    return memory.type or "fact"


def _build_page(
    reader: Reader, memories: list[Record], group: MemoryGroup | None, limit: int, offset: int
) -> MemoryPage:
    kept = [memory for memory in memories if group is None or _is_in_group(group, reader, memory)]
    return MemoryPage(_describe_memories(reader, kept[offset : offset + limit]), len(kept))


def _is_in_group(group: MemoryGroup, reader: Reader, memory: Record) -> bool:
    if group == "golden":
        return memory.golden and is_current(reader, memory)
    if group == "agent":
        return memory.origin == "agent"
    if group == "learnt":
        return bool(provenance.list_sessions(memory))
    if memory.origin == "file":
        return True
    if not is_current(reader, memory):
        return False
    if trust.is_golden_candidate(memory) or (memory.origin != "person" and provenance.list_sessions(memory)):
        return True
    opposed = [one.target for one in memory.relations if one.type == "contradicts"]
    return any(is_current(reader, one) for one in reader.get(memory.collection, opposed).values())


def _describe_memories(reader: Reader, memories: list[Record]) -> list[MemoryView]:
    mutes, role = Mutes(reader), read_role(reader)
    views = []
    for memory in memories:
        target = corrections.find_target(reader, memory)
        links, locked = _list_links(reader, memory)
        views.append(
            MemoryView(
                memory,
                can_undo=reader.last_version(RecordKey(memory.collection, memory.id)) is not None,
                links=links,
                locked=locked,
                sources=_list_sources(reader, memory),
                corrects=target,
                muted=mutes.find(memory),
                is_file=roots.is_indexed_file(reader, memory),
                may_change=may_change(reader, memory) and may_change(reader, target or memory),
                may_share=_may_share(reader, role, memory),
                role=role,
            )
        )
    return views


def read_role(reader: Reader) -> team.Role | None:
    """While a team's server is away, only private records can be changed, just as for a reader."""
    try:
        return team.role(reader) if reader.machine else None
    except Unreachable:
        return "reader"


def may_change(reader: Reader, record: Record) -> bool:
    return record.private or (read_role(reader) != "reader" and team.may_change(reader, record))


def _may_share(reader: Reader, role: team.Role | None, one: Hit | Record) -> bool:
    """Whether this login can share it or, if it is shared, take it back."""
    if role in (None, "reader"):
        return False
    if one.kind != "memory":
        if one.private or one.kind == "commit":
            return one.private
        if one.source:
            return os.path.isabs(one.source)  # Another machine's paths start with its name.
    stored = one if isinstance(one, Record) else reader.get(one.collection, [one.id]).get(one.id)
    if stored is None or (stored.golden and role != "admin"):
        return False
    return stored.private or (may_change(reader, stored) and team.is_written_here(reader, stored))


def _list_links(reader: Reader, memory: Record) -> tuple[list[Link], list[str]]:
    """Also return the ids of the linked memories that this login may not change."""
    incoming = reader.related_to(RecordKey(memory.collection, memory.id))
    others = reader.get(memory.collection, list({one.target for one in (*memory.relations, *incoming)}))
    texts = {id: (other.text or "")[:_LINK_CHARACTERS] for id, other in others.items()}
    links = [
        Link(type, id, texts.get(id), is_incoming)
        for is_incoming, relations in ((False, memory.relations), (True, incoming))
        for type, id in relations
    ]
    return links, sorted(id for id, other in others.items() if not may_change(reader, other))


def _list_sources(reader: Reader, memory: Record) -> list[Source]:
    """The words are read from the session, because anybody may have written a memory's metadata."""
    if not (ids := provenance.list_sessions(memory)):
        return []
    cited = memory.metadata.get("citations")
    places = cited if isinstance(cited, list) else [{"session": ids[0], "line": memory.metadata.get("line")}]
    sessions, sources = reader.get(memory.collection, ids), []
    for place in places:
        match place:
            case {"session": str(id), "line": int(line)} if id in sessions:
                text = _quote_source(sessions[id].text or "", line, str(place.get("quote") or ""))
                sources += [Source(id, line, text)] if text else []
    return sources


def _quote_source(text: str, line: int, quote: str) -> str:
    """The lines around a line, within its message. A citation names the exchange, and has its own quote."""
    if quote and " ".join(quote.split()).casefold() in " ".join(text.split()).casefold():
        return quote
    lines = text.split("\n")
    if not 0 < line <= len(lines):
        return ""
    before = takewhile(_is_prose, reversed(lines[max(0, line - 1 - _SOURCE_LINES) : line - 1]))
    after = takewhile(_is_prose, lines[line : line + _SOURCE_LINES])
    around = "\n".join([*reversed(list(before)), lines[line - 1], *after]).strip()
    return around if len(around) <= _SOURCE_CHARACTERS else lines[line - 1][:_PREVIEW_CHARACTERS]


def _is_prose(line: str) -> bool:
    return not line.startswith(("## User", "## Assistant"))


def _build_note_filters(reader: Reader, selection: Filter) -> list[Filter]:
    """Skip the collections of Chroma's clients, which may be large and contain no files."""
    if selection.kinds and "note" not in selection.kinds:
        return []
    return [
        selection._replace(collection=one.name, kinds=("note",))
        for one in reader.collections()
        if not one.chroma and selection.collection in (None, one.name)
    ]
