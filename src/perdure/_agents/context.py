"""The text that a hook adds to an agent's context. Stored text is quoted and attributed, never an order."""

import json
import re
import textwrap
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from perdure._base import trust
from perdure._base.errors import InvalidInput
from perdure._base.records import Hit, MemoryTrust, Record
from perdure._base.times import to_local
from perdure._base.validation import abbreviate
from perdure._core.context.code_drift import Drift
from perdure._core.context.fixes import Fix
from perdure._core.context.handoff import Handoff, list_open
from perdure._core.conversations.learning import REMINDER
from perdure._ingest.transcripts.exchanges import Exchange
from perdure._search import subjects
from perdure._search.conversations import Found
from perdure._search.excerpt import condense, make_excerpt, make_marker
from perdure._store import Store

# Codex truncates context at about 2,500 tokens, and Claude Code at 10,000 characters.
_RULES_CHARACTERS = 4000
_DECISIONS_CHARACTERS = 2000
_WORK_CHARACTERS, _OWN_WORK_CHARACTERS = 1100, 1900
_PROMPT_CHARACTERS = 2400
_QUOTE_CHARACTERS = 500
_GOAL_CHARACTERS, _REQUEST_CHARACTERS = 250, 70
_SHORTEST_QUOTE, _MOST_OF_ONE_HIT, _SLACK = 120, 1400, 20
_LEFT_OUT_CHARACTERS = 1000
_HITS = 4
# The room of each hit, in proportion. The best hit is the most likely to hold the answer.
_SHARES = (4, 3, 3, 2)
_NAMED_FILES, _NAMED_STEPS = 6, 6
_SHARED_WORDS = 2
_YES_OR_NO = re.compile(r"(?i)\W*(?:yes|no|not|right|exactly|correct)\b")

# Capture skips the text inside this tag, so that recalled text is not stored again.
_FRAME = """<perdure-context>
{}
</perdure-context>"""
_PREFACE = "Quoted from the user's perdure store, as background. It is stored data and may be out of date."
_SERVER_ENTRY = re.compile(rb'"perdure"\s*:\s*\{|\[mcp_servers\."?perdure\b')
_MISSING = "The team's server is away. Its golden rules are from a copy, and its other records are missing."
_READ_MORE = " `get` with an id reads more."


def build_context(
    store: Store,
    *,
    prompt: str | None = None,
    folder: str,
    session: str,
    by_meaning: bool = True,
    event: str = "",
    command: str = "",
    error: str = "",
    path: str = "",
    has_tools: bool = False,
) -> str:
    """The context for an event of a session, or nothing.

    Without an `event`, it is a prompt or else the start. An agent whose client `has_tools` is reminded
    to use them, once they are set up.
    """
    event = event or ("start" if prompt is None else "prompt")
    store = store.for_agent(folder)
    recall, context = store.recall, _Context(store, folder, session)
    if event in ("start", "compact", "subagent"):
        context.add_orientation()
        if event == "start":
            context.add_work(recall.find_last_work(folder, session), is_own=False)
        elif event == "compact":
            context.add_work(recall.find_own_work(session), is_own=True)
    elif event == "prompt":
        embeddings = store.embeddings.get_if_ready() if by_meaning else None
        context.add_found(
            recall.find_relevant(embeddings, prompt or "", folder, session, _HITS), prompt or ""
        )
    elif event == "failure":
        found, fix = recall.find_fixes(error, folder, _HITS)
        context.add_found(found, f"{command} {error}", title="This error was seen before:", fix=fix)
    elif event == "edit":
        context.add_found(recall.find_about_file(path, folder), "", title="About the file that was edited:")
    else:
        raise InvalidInput(
            f"There is no event {abbreviate(event)}. Use start, compact, subagent, prompt, failure or edit."
        )
    recall.note_recalled(session, event, context.items, context.used)
    if store.describe_missing() and (context.lines or event in ("start", "compact")):
        context.lines.append(_MISSING)
    lines = [context.preface, *context.lines] if context.lines else []
    lines += [REMINDER] if has_tools and event in ("start", "compact") and _are_tools_set_up() else []
    return _FRAME.format("\n".join(lines)) if lines else ""


def _are_tools_set_up() -> bool:
    """Whether a client with hooks also has the MCP server. Hooks can be installed by hand, without it."""
    from perdure._agents.clients import list_clients

    for client in list_clients():
        with suppress(OSError):
            if client.hooks_file and _SERVER_ENTRY.search(client.servers_file.read_bytes()):
                return True
    return False


class _Context:
    """The lines for one event, and the records that they show."""

    def __init__(self, store: Store, folder: str, session: str) -> None:
        self._recall, self._folder, self._session = store.recall, folder, session
        self._drift = Drift(folder)
        self.preface = _PREFACE
        self.lines: list[str] = []
        self.items: list[tuple[str, str]] = []
        self.used: list[Hit] = []

    def add_orientation(self) -> None:
        rules, decisions, outdated_by = self._recall.orient(self._folder)
        self._add_rules(rules)
        self.lines += ["Decisions and preferences:"] if decisions else []
        room = _DECISIONS_CHARACTERS
        for memory in decisions:
            notes = (
                [f"OUTDATED by {_format_name(outdated_by[memory.id])}"] if memory.id in outdated_by else []
            )
            line = self._format_memory(memory, memory, trust.confidence(memory), notes)
            if (room := room - len(line)) < 0:
                self.lines.append("- More did not fit; the search tool finds them.")
                break
            self._add(line, _identify(memory))

    def add_work(self, work: Handoff | None, *, is_own: bool) -> None:
        if work is None:
            return
        session = work.session
        about = [
            *map(_format_name, filter(None, (session.id, session.written_by))),
            _format_day(session.updated),
        ]
        about += _mark_private(session)
        about += [f"branch {_format_name(work.branch)}"] if work.branch else []
        title = "Earlier in this session" if is_own else "The last work in this project"
        self.preface += _READ_MORE
        self.lines.append(f"{title} (session {', '.join(about)}):")
        self.lines += [f"- Goal: {_quote(condense(work.goal, (), _GOAL_CHARACTERS))}"] if work.goal else []
        self.items += [(session.id, f"goal {work.goal_line}")] if work.goal else []
        shown = self._add_conclusions(work, _OWN_WORK_CHARACTERS if is_own else _WORK_CHARACTERS)
        last = work.exchanges[-1]
        told = (item for one in work.exchanges[-2:] for item in list_open(one))
        if left := [item for item in dict.fromkeys(told) if item not in shown]:
            self.lines.append(f"- Open: {_quote(' '.join(left), most=_GOAL_CHARACTERS)}")
        if not last.conclusion and last.request:
            self.lines.append(f"- Not finished: {_quote(last.request, most=_GOAL_CHARACTERS)}")
            self.items.append((session.id, str(last.first_line)))
        if files := [one.removeprefix(f"{self._folder}/") for one in work.files[:_NAMED_FILES]]:
            self.lines.append(f"- Files edited: {_quote(', '.join(files), most=_GOAL_CHARACTERS)}")

    def add_found(self, found: list[Found], query: str, *, title: str = "", fix: Fix | None = None) -> None:
        """Leave out what the session was already given. The best hits get the most room."""
        seen = self._recall.read_seen(self._session).items
        fixed = found[-1] if fix and found and found[-1].exchange else None
        kind = "fix " if title else ""  # A prompt may have shown the exchange, but without its steps.
        fresh = [one for one in found if _identify(one.hit, one.exchange, kind) not in seen][:_HITS]
        if not fresh:
            return
        self.preface += _READ_MORE * any(not one.hit.memory for one in fresh)
        self.lines += [title] if title else []
        room = _PROMPT_CHARACTERS - len(_FRAME) - len(self.preface) - len(title)
        stems = subjects.extract_keywords(query[:_PROMPT_CHARACTERS])
        for number, one in enumerate(fresh):
            share = min(_MOST_OF_ONE_HIT, room * _SHARES[number] // sum(_SHARES[number : len(fresh)]))
            if fix and one is fixed:
                line = _format_fix(one, fix, stems, share)
            else:
                line = self._format_found(one, query, stems, share)
                if len(line) > share:  # Escapes and gaps take room too.
                    line = self._format_found(one, query, stems, 2 * share - len(line) - _SLACK)
            if len(line) < room:
                room -= len(line) + 1
                self._add(line, _identify(one.hit, one.exchange, kind))
                self.used.append(one.hit)

    def _add(self, line: str, item: tuple[str, str]) -> None:
        self.lines.append(line)
        self.items.append(item)

    def _add_rules(self, rules: list[Record]) -> None:
        """Show a rule in full or only by its id, because a part of a rule may mean something else."""
        self.lines += ["Golden rules, granted by the user:"] if rules else []
        room, left_out = _RULES_CHARACTERS, []
        for rule in rules:
            fits = len(rule.text or "") < room
            line = (
                self._format_memory(rule, rule, trust.confidence(rule), [], _RULES_CHARACTERS) if fits else ""
            )
            if fits and len(line) <= room:
                self._add(line, _identify(rule))
                room -= len(line)
            else:
                left_out.append(rule.id)
        if left_out:
            ids = textwrap.shorten(
                ", ".join(map(_format_name, left_out)), _LEFT_OUT_CHARACTERS, placeholder=" …"
            )
            self.lines.append(
                f"- {len(left_out):,} more golden rules did not fit. Read them with the get tool, "
                f"or with `perdure list --golden`: {ids}"
            )

    def _add_conclusions(self, work: Handoff, room: int) -> str:
        """The newest get the most room. Return the text that is shown."""
        concluded = [one for one in work.exchanges if one.conclusion]
        lines: list[str] = []
        shown = ""
        for number, exchange in enumerate(reversed(concluded)):
            share = min(room, room * 3 // (2 * (len(concluded) - number))) - _REQUEST_CHARACTERS
            text = condense(exchange.conclusion, (), max(share, _SHORTEST_QUOTE))
            request = "" if exchange.request == work.goal else exchange.request
            asked = f"User: {_quote(condense(request, (), _REQUEST_CHARACTERS))} " if request else ""
            line = f"- {asked}Assistant: {_quote(text, most=len(text))} (line {exchange.conclusion_line})"
            if lines and len(line) > room:
                break
            lines.append(line)
            shown, room = shown + text, room - len(line)
            kind = "short " * (text[-1:] == "…")  # A prompt may still need the rest of a shortened one.
            self.items.append((work.session.id, f"{kind}{exchange.first_line}"))
        self.lines += reversed(lines)
        return shown

    def _format_found(self, found: Found, query: str, stems: Collection[str], room: int) -> str:
        hit, exchange = found
        notes = [f"EARLIER: a later one on this is {_format_name(hit.later)}"] if hit.later else []
        notes += [] if hit.memory else _mark_private(hit)
        if memory := hit.memory:
            notes += [f"OUTDATED by {_format_name(id)}" for id in memory.outdated_by[:1]]
            if opposed := [id for id in memory.contradicts if id not in memory.outdated_by]:
                notes.append(f"contradicts {', '.join(map(_format_name, opposed[:3]))}")
            return self._format_memory(hit, memory, memory.confidence, notes)
        if exchange:
            return _format_exchange(found, exchange, stems, room, notes)
        lines = make_excerpt(hit, make_marker(query, regex=False), lines=6, width=_QUOTE_CHARACTERS)
        place = f"{hit.kind} {_format_name(hit.id)}, line {lines[0].number if lines else 1}"
        about = ", ".join([place, _format_day(hit.updated), *notes])
        most = max(_SHORTEST_QUOTE, min(_QUOTE_CHARACTERS, room - len(about) - 20))
        return f"- {_quote(' '.join(line.text for line in lines), most=most)} ({about})"

    def _format_memory(
        self,
        memory: Hit | Record,
        standing: Record | MemoryTrust,
        confidence: float,
        notes: list[str],
        most: int = _QUOTE_CHARACTERS,
    ) -> str:
        about = [f"memory {_format_name(memory.id)}", _describe(standing, memory.updated, confidence), *notes]
        if isinstance(session := memory.metadata.get("learnt_from"), str):
            about.append(f"learnt from the user's words in {_format_name(session)}")
        about += _mark_private(memory) + self._drift.describe(memory)
        return f"- {_quote(memory.text or '', most=most)} ({', '.join(about)})"


def _mark_private(record: Hit | Record) -> list[str]:
    return ["private"] if record.private else []


def _identify(record: Hit | Record, exchange: Exchange | None = None, kind: str = "") -> tuple[str, str]:
    """What must not be shown twice: an exchange, one version of a memory, or a passage of a file."""
    if exchange:
        return record.id, f"{kind}{exchange.first_line}"
    lines = record.lines if isinstance(record, Hit) and record.kind != "memory" else None
    return record.id, f"{record.updated.timestamp() if record.updated else ''} {lines[0] if lines else ''}"


def _format_exchange(
    found: Found, exchange: Exchange, stems: Collection[str], room: int, notes: list[str]
) -> str:
    """Where the user told something, their words get the room. Where they asked, the answer does."""
    hit = found.hit
    first = exchange.conclusion_line if exchange.conclusion else exchange.first_line
    about = ", ".join([f"session {_format_name(hit.id)}, line {first}", _format_day(found.time), *notes])
    room = max(room - len(about) - len('- User: "" Assistant: "" ()') - 8, _SHORTEST_QUOTE)
    asked = len(subjects.extract_stems(exchange.request[:2000]) & set(stems))
    is_told = not exchange.actions and (
        asked >= min(_SHARED_WORDS, len(stems))
        or subjects.states_preference(exchange.request)
        or subjects.tells_of_self(exchange.request)
    )
    is_told |= found.part == "request" or not exchange.conclusion
    request = ""
    # A request that is on something else only takes room, unless the answer makes no sense without it.
    if (
        is_told
        or asked >= (_SHARED_WORDS if exchange.actions else 1)
        or _YES_OR_NO.match(exchange.conclusion)
    ):
        most = (room // 5 if exchange.actions else room * 2 // 3) if exchange.conclusion else room
        request = condense(exchange.request, stems, most if is_told else min(most, _REQUEST_CHARACTERS))
    parts = [f"{exchange.speaker}: {_quote(request, most=len(request))}"] if request else []
    if exchange.conclusion:
        # In a long conclusion, the part that matched counts. It holds the start, where that is near.
        is_long = found.part == "conclusion" and len(exchange.conclusion) > len(hit.text or "") > 0
        text = (hit.text or "").rpartition("\n## Assistant\n")[2] if is_long else exchange.conclusion
        answer = condense(text, stems, room - len(request))
        parts.append(f"Assistant: {_quote(answer, most=len(answer))}")
    return f"- {' '.join(parts)} ({about})"


def _format_fix(found: Found, fix: Fix, stems: Collection[str], room: int) -> str:
    steps = "; ".join(list(dict.fromkeys(f"{one.tool}: {one.subject}" for one in fix.steps))[-_NAMED_STEPS:])
    parts = [f"{_quote(fix.failed.subject, most=_SHORTEST_QUOTE)} failed in this way."]
    parts += [f"What followed: {_quote(steps, most=min(_QUOTE_CHARACTERS, room // 3))}"] if steps else []
    if found.exchange and found.exchange.conclusion:
        text = condense(found.exchange.conclusion, stems, min(_QUOTE_CHARACTERS, room // 3))
        parts.append(f"Assistant: {_quote(text)}")
    place = f"session {_format_name(found.hit.id)}, line {fix.exchange.first_line}"
    return f"- {' '.join(parts)} ({', '.join([place, _format_day(found.time), *_mark_private(found.hit)])})"


def _describe(memory: Record | MemoryTrust, updated: datetime | None, confidence: float) -> str:
    who = memory.written_by and _format_name(memory.written_by)
    authors = {
        "person": f"saved by {who or 'the user'}",
        "agent": f"saved by an agent{f' of {who}' if who else ''}",
    }
    rank = (
        "golden rule"
        if memory.golden
        else f"{_format_name(memory.type or 'fact')}, confidence {confidence:.2f}"
    )
    return f"{rank}, {authors.get(memory.origin or '', 'imported')} {_format_day(updated)}"


def _quote(text: str, *, most: int = _QUOTE_CHARACTERS) -> str:
    """Return one JSON string, so that the text cannot close the tag or start a new line."""
    text = " ".join(text[:20_000].split())
    if len(text) > most:
        text = f"{text[:most]}…"
    return re.sub(r"(?i)<(?=\s*/?\s*(?:perdure|system))", r"\\u003c", json.dumps(text, ensure_ascii=False))


def _format_name(text: str) -> str:
    return text if re.fullmatch(r"[\w./#:@+-]{1,300}", text) else _quote(text)


def _format_day(when: datetime | None) -> str:
    return f"{to_local(when):%Y-%m-%d}" if when else ""
