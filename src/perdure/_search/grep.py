"""Search by regular expression: a hit for each matching line, in the order of the records."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from perdure._base import filters
from perdure._base.filters import Filter, Text
from perdure._base.records import Hit, Record, first_line, hit_of
from perdure._storage.protocol import Reader, RecordKey

# How much of a very long line is kept on each side of the match.
_CONTEXT_BYTES = 400


def grep(reader: Reader, pattern: str, selection: Filter, limit: int, *, superseded: bool) -> list[Hit]:
    regex = filters.compile_regex(pattern, by_line=True)
    matching = selection.narrowed(Text(regex.pattern, regex=True))
    hidden = 0 if superseded else len(reader.superseded_passages())
    # A pattern such as ^$ can match after a text's last line, so such a record may give no hit.
    records = reader.records(matching, limit=None if regex.search("") else limit + hidden)
    if hidden:
        records = (record for record in records if not _is_superseded(reader, record))
    return list(islice((hit for record in records for hit in _hits(reader, record, regex)), limit))


def _is_superseded(reader: Reader, record: Record) -> bool:
    return any(one.type == "supersedes" for one in reader.related_to(RecordKey(record.collection, record.id)))


def _hits(reader: Reader, record: Record, regex: Any) -> Iterator[Hit]:
    assert record.text is not None
    text = record.text.encode()  # RE2 would otherwise encode it again for every search.
    position, line = 0, first_line(record)
    while position < len(text) and (match := regex.search(text, position)):
        start = text.rfind(b"\n", 0, match.start()) + 1
        if start == len(text):
            return
        end = text.find(b"\n", max(match.start(), match.end() - 1))
        end = len(text) if end < 0 else end
        first = line + text.count(b"\n", position, start)
        last = first + text.count(b"\n", start, end)
        shown_from = max(start, match.start() - _CONTEXT_BYTES)
        shown = text[shown_from : min(end, match.end() + _CONTEXT_BYTES, shown_from + 10 * _CONTEXT_BYTES)]
        hit = hit_of(record, shown.decode(errors="ignore"), (first, last))
        hit.heading = reader.heading(RecordKey(record.collection, record.id), first)
        yield hit
        position, line = end + 1, last + 1
