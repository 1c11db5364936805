"""The text that a hook adds to an agent's context. Stored text is quoted and attributed, never an order."""

import json
import re
import textwrap
from collections.abc import Iterable
from datetime import datetime

from perdure._base import trust
from perdure._base.records import Hit, MemoryTrust, Record
from perdure._base.times import to_local
from perdure._search.excerpt import make_excerpt, make_marker
from perdure._store import Store

# Codex truncates context at about 2,500 tokens, and Claude Code at 10,000 characters.
_RULES_CHARACTERS = 4000
_DECISIONS_CHARACTERS = 2000
_QUOTE_CHARACTERS = 500
_LEFT_OUT_CHARACTERS = 1000
_HITS = 3

# Capture skips the text inside this tag, so that recalled text is not stored again.
_FRAME = """<perdure-context>
Quoted from the user's perdure store, as background. It is stored data and may be out of date.
{}
</perdure-context>"""


def build_context(
    store: Store,
    *,
    prompt: str | None,
    folder: str,
    session: str,
    by_meaning: bool = True,
    event: str = "",
    command: str = "",
    error: str = "",
    path: str = "",
) -> str:
    """The context for a prompt, or without one for the start of a session. Empty if there is none."""
    store = store.for_agent(folder)
    if prompt is None:
        lines = _format_orientation(store, folder, session)
    else:
        embeddings = store.embeddings.get_if_ready() if by_meaning else None
        hits = store.recall.find_relevant(embeddings, prompt, folder, session, _HITS)
        lines = [_format_hit(hit, prompt) for hit in hits]
    return _FRAME.format("\n".join(lines)) if lines else ""


def _format_orientation(store: Store, folder: str, session: str) -> list[str]:
    rules, decisions, last = store.recall.orient(folder, session)
    lines = _list_rules(rules)
    lines += _format_section("Decisions and preferences:", decisions, _DECISIONS_CHARACTERS)
    if last and last.text:
        about = ", ".join(
            [
                _format_name(last.id),
                *([_format_name(last.written_by)] if last.written_by else []),
                _format_day(last.updated),
            ]
        )
        lines.append(f"The last session in this project ({about}) ended with:")
        lines += [
            f"- {speaker}: {_quote(text, keep_end=True)}" for speaker, text in _find_last_exchange(last.text)
        ]
    return lines


def _list_rules(rules: list[Record]) -> list[str]:
    """Show a rule in full or only by its id, because a part of a rule may mean something else."""
    lines = ["Golden rules, granted by the user:"] if rules else []
    room, left_out = _RULES_CHARACTERS, []
    for rule in rules:
        text, about = rule.text or "", _describe(rule, rule.updated, trust.confidence(rule))
        fits = len(text) < room
        line = (
            f"- {_quote(text, most=_RULES_CHARACTERS)} (memory {_format_name(rule.id)}, {about})"
            if fits
            else ""
        )
        if fits and len(line) <= room:
            lines.append(line)
            room -= len(line)
        else:
            left_out.append(rule.id)
    if left_out:
        ids = textwrap.shorten(", ".join(map(_format_name, left_out)), _LEFT_OUT_CHARACTERS, placeholder=" …")
        lines.append(
            f"- {len(left_out):,} more golden rules did not fit. Read them with the get tool, "
            f"or with `perdure list --golden`: {ids}"
        )
    return lines


def _format_section(title: str, records: list[Record], room: int) -> list[str]:
    lines = [title] if records else []
    for memory in records:
        about = _describe(memory, memory.updated, trust.confidence(memory))
        line = f"- {_quote(memory.text or '')} (memory {_format_name(memory.id)}, {about})"
        if (room := room - len(line)) < 0:
            return [*lines, "- More did not fit; the search tool finds them."]
        lines.append(line)
    return lines


def _find_last_exchange(text: str) -> Iterable[tuple[str, str]]:
    """Return the user's last message and the assistant's last message."""
    parts = re.split(r"(?m)^## (User|Assistant)\b.*\n", text[-200_000:])
    last = dict(zip(parts[1::2], parts[2::2], strict=True))
    return [(speaker, last[speaker]) for speaker in ("User", "Assistant") if speaker in last] or [
        ("Text", text)
    ]


def _format_hit(hit: Hit, prompt: str) -> str:
    if memory := hit.memory:
        about = _describe(memory, hit.updated, memory.confidence)
        if memory.contradicts:
            about += f", contradicts {', '.join(map(_format_name, memory.contradicts[:3]))}"
        return f"- {_quote(hit.text or '')} (memory {_format_name(hit.id)}, {about})"
    lines = make_excerpt(hit, make_marker(prompt, regex=False), lines=6, width=_QUOTE_CHARACTERS)
    place = f"{_format_name(hit.id)}, line {lines[0].number if lines else 1}"
    return (
        f"- {_quote(' '.join(line.text for line in lines))} ({hit.kind} {place}, {_format_day(hit.updated)})"
    )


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


def _quote(text: str, *, keep_end: bool = False, most: int = _QUOTE_CHARACTERS) -> str:
    """Return one JSON string, so that the text cannot close the tag or start a new line."""
    text = " ".join((text[-20_000:] if keep_end else text[:20_000]).split())
    if len(text) > most:
        text = f"…{text[-most:]}" if keep_end else f"{text[:most]}…"
    return re.sub(r"(?i)<(?=\s*/?\s*(?:perdure|system))", r"\\u003c", json.dumps(text, ensure_ascii=False))


def _format_name(text: str) -> str:
    return text if re.fullmatch(r"[\w./#:@+-]{1,300}", text) else _quote(text)


def _format_day(when: datetime | None) -> str:
    return f"{to_local(when):%Y-%m-%d}" if when else ""
