"""Formats tool replies: compact, limited in size, and with stored text marked as quoted."""

import functools
import re
from collections.abc import Callable, Sequence
from itertools import accumulate

from perdure._base import trust
from perdure._base.errors import InvalidInput
from perdure._base.records import DEFAULT_COLLECTION, Hit, Hits, Record
from perdure._base.serialization import UNPRINTABLE, json_text
from perdure._base.times import to_local
from perdure._core.context.code_drift import Drift
from perdure._core.reports import IndexReport
from perdure._ext.personal.results import Agenda, Answer, Briefing
from perdure._search.excerpt import Marker, fill_excerpt, make_excerpt, make_marker
from perdure._server import formatting
from perdure._server.mcp.tool import Caller

# About 2,500 and 8,000 tokens. Claude Code warns at 10,000.
SEARCH_CHARACTERS = 8_000
GET_CHARACTERS = 24_000

_HIT_LINES, _LINE_CHARACTERS = 6, 200
_HIT_CHARACTERS = _HIT_LINES * _LINE_CHARACTERS
_HEADING_CHARACTERS = 400
_NAMED = 5
_MAX_EVENTS = 300  # More than fit in a reply.


def flatten(text: str, most: int = _HEADING_CHARACTERS) -> str:
    line = " ".join(re.sub(UNPRINTABLE, " ", text[: 2 * most]).split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def format_hits(caller: Caller, hits: Hits, query: str, mode: str) -> str:
    blocks: list[str] = []
    budget = SEARCH_CHARACTERS
    mark = functools.cache(make_marker(query, regex=mode == "regex"))
    drift = Drift(caller.folder) if caller.folder else None
    for hit in hits:
        block = _format_hit(caller, hit, mark, drift)
        if (budget := budget - len(block) - 2) < 0 and blocks:
            break
        blocks.append(block)
    notes = [flatten(notice) for notice in hits.notices[:_NAMED]]
    if len(blocks) < len(hits):
        notes.append(f"{len(hits) - len(blocks)} more hits did not fit. Narrow the search.")
    if hits.pending and mode in ("hybrid", "semantic") and not hits.notices:
        notes.append(f"{hits.pending:,} passages are found by word only, until they are embedded.")
    return "\n\n".join([*(blocks or ["Nothing was found."]), *notes])


def _format_hit(caller: Caller, hit: Hit, mark: Marker, drift: Drift | None) -> str:
    lines = make_excerpt(hit, mark, lines=_HIT_LINES, width=_LINE_CHARACTERS)
    if hit.kind == "session":
        lines = fill_excerpt(hit, mark, _HIT_CHARACTERS)
    elif 0 < len(lines) < _HIT_LINES:  # A few long paragraphs may use the space of many short lines.
        lines = make_excerpt(hit, mark, lines=len(lines), width=_HIT_CHARACTERS // len(lines))
    about = [hit.kind, hit.heading or hit.title or ""]
    if memory := hit.memory:
        about[0] = _describe_trust(memory.type, memory.golden, memory.confidence, memory.origin)
        about += [f"CONTRADICTS {id}" for id in memory.contradicts[:_NAMED]]
        about += [f"OUTDATED by the newer {id}" for id in memory.outdated_by[:1]]
    elif hit.lines:
        about.insert(1, f"lines {hit.lines[0]}-{hit.lines[1]}")
    if hit.later:
        about.insert(1, f"EARLIER: a later one on this is {hit.later}")
    if hit.memory and drift and hit.project in (None, caller.project()):
        about += drift.describe(hit)
    if hit.kind != "code":
        about.append(f"{to_local(hit.updated):%Y-%m-%d}")
    quoted = [f"> {line.text}" if hit.memory else f"{line.number}> {line.text}" for line in lines]
    return "\n".join(
        [_format_heading(caller, hit, about), *(re.sub(UNPRINTABLE, " ", line) for line in quoted)]
    )


def _describe_trust(type: str | None, golden: bool, confidence: float, origin: str | None) -> str:
    rank = "golden rule" if golden else f"{type or 'memory'}, confidence {confidence:.2f}"
    return f"{rank}, from {origin}" if origin else rank


def _format_heading(caller: Caller, item: Hit | Record, about: list[str]) -> str:
    if item.private:
        about.insert(1, "private")
    if item.collection != DEFAULT_COLLECTION:
        about.append(f"collection {item.collection}")
    if item.project != caller.project() and (item.project or item.kind == "memory"):
        about.append(f"project {item.project}" if item.project else "global")
    about.append(" ".join(f"#{tag}" for tag in item.tags[: 2 * _NAMED]))
    said = flatten(" | ".join(flatten(part, 120) for part in about if part))
    return f"{_format_id(caller, item.id)} {said}"


def _format_id(caller: Caller, id: str) -> str:
    return "[" + re.sub(f"{UNPRINTABLE}|\n", " ", caller.short(id)) + "]"


def summarize(caller: Caller, record: Record) -> str:
    about = [record.kind, record.title or ""]
    if record.kind == "memory":
        about[0] = _describe_trust(record.type, record.golden, trust.confidence(record), record.origin)
        about += [f"{relation.type} {relation.target}" for relation in record.relations]
    if record.updated:
        about.append(f"{to_local(record.updated):%Y-%m-%d}")
    if record.written_by:
        about.append(f"written by {record.written_by}")
    return _format_heading(caller, record, about)


def format_record(caller: Caller, record: Record, first: int, last: int | None, budget: int) -> str:
    """As many of the lines as fit, each with its number."""
    lines = (record.text or "").removesuffix("\n").split("\n")
    if first > len(lines):
        raise InvalidInput(f"{record.id} has {len(lines):,} lines. Ask for some of those.")
    shown = [summarize(caller, record), *map(flatten, caller.store.browser.list_cautions(record))]
    if record.kind == "memory" and caller.folder and record.project in (None, caller.project()):
        shown += Drift(caller.folder).describe(record)
    if record.metadata and first == 1:
        shown.append(f"metadata: {flatten(json_text(record.metadata), min(budget // 4, 2000))}")
    budget -= sum(map(len, shown))
    for number, line in enumerate(lines[first - 1 : last], first):
        quoted = f"{number}> {re.sub(UNPRINTABLE, ' ', line.removesuffix(chr(13)))}"
        if len(quoted) > budget and number > first:
            shown.append(f'It has {len(lines):,} lines. For more, get lines "{number}-{last or ""}".')
            break
        if len(quoted) > budget:
            quoted = f"{quoted[:budget]}…\nThat line has {len(line):,} characters. Search finds parts of it."
        shown.append(quoted)
        budget -= len(quoted) + 1
    return "\n".join(shown)


def format_answer(caller: Caller, answer: Answer) -> str:
    """An LLM's answer is based on stored text, so it is quoted in the same way."""
    said = [line for line in answer.answer.split("\n") if line.strip()]
    quoted = [f"> {flatten(line, _HIT_CHARACTERS)}" for line in said] if answer.sources else said
    lines = ["Written by the user's LLM from the sources:"] * answer.generated
    lines += _truncate_lines(quoted, SEARCH_CHARACTERS // 2, "lines of the answer did not fit.")
    for number, hit in enumerate(answer.sources, 1):
        span = f"lines {hit.lines[0]}-{hit.lines[1]}" if hit.lines and hit.kind != "memory" else ""
        lines.append(f"Source {number}: {_format_heading(caller, hit, [hit.kind, span, hit.title or ''])}")
    return "\n".join([*lines, *map(flatten, answer.notices[:_NAMED])])


def format_agenda(caller: Caller, fetch: Callable[[int], Agenda]) -> str:
    """`fetch` takes the maximum number of events."""
    agenda = fetch(_MAX_EVENTS)
    span = f"from {agenda.since:%a %Y-%m-%d %H:%M} until {agenda.until:%a %Y-%m-%d %H:%M} ({agenda.since:%Z})"
    lines = [f"Events {span}:" if agenda.events else f"No event starts {span}."]
    if not agenda.events and not caller.store.count(kind="event"):
        lines.append("No calendar is indexed. index reads .ics files.")
    items = [_format_item(caller, formatting.format_event(event)) for event in agenda.events]
    fitting = sum(size <= SEARCH_CHARACTERS for size in accumulate(len(item) + 1 for item in items))
    # The store's notice says how many events are listed, so ask again with the number that fits.
    notices = (agenda if fitting == len(items) else fetch(max(fitting, 1))).notices
    return "\n".join([*lines, *items[: max(fitting, 1)], *map(flatten, notices[:_NAMED])])


def format_briefing(caller: Caller, briefing: Briefing) -> str:
    lines = list(formatting.format_briefing(briefing, functools.partial(_format_item, caller)))
    return "\n".join(
        _truncate_lines(lines, SEARCH_CHARACTERS, "more lines did not fit. Search for the name.")
    )


def _format_item(caller: Caller, item: formatting.Item) -> str:
    id = f"{_format_id(caller, item.id)} " if item.id else ""
    return f"{id}{item.line or ''}> {flatten(item.text)}"


def _truncate_lines(lines: Sequence[str], budget: int, rest: str) -> list[str]:
    for count, line in enumerate(lines):
        if (budget := budget - len(line) - 1) < 0:
            return [*lines[:count], f"{len(lines) - count:,} {rest}"]
    return list(lines)


def format_index_report(caller: Caller, report: IndexReport) -> str:
    lines = [str(report)]
    lines += [f"Skipped {caller.short(path)}: {reason}" for path, reason in report.skipped[:_NAMED]]
    lines += report.warnings[:_NAMED]
    if report.pending:
        lines.append(
            f"Keyword search finds all of it. {report.pending:,} passages await embedding in the background."
        )
    return "\n".join(map(flatten, lines))
