"""Formats events and briefings as text, for agents and for LifeOS's clients."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from perdure._base.times import to_local
from perdure._ext.personal.results import Briefing, Mention
from perdure._ext.personal.series import Event

_GUESTS = 6


class Item(NamedTuple):
    """A line that holds stored text, and where that came from."""

    text: str
    id: str | None = None
    source: str | None = None
    line: int | None = None


def format_event(one: Event) -> Item:
    last = max(one.start, one.end - timedelta(seconds=1))
    is_one_day = last.date() == one.start.date()
    if one.all_day:
        when = "all day" if is_one_day else f"to {last:%a %Y-%m-%d}"
    else:
        when = f"{one.start:%H:%M}" + (
            f"-{one.end:%H:%M}" if is_one_day else f" to {one.end:%a %Y-%m-%d %H:%M}"
        )
    others = len(one.attendees) - _GUESTS
    guests = ", ".join(one.attendees[:_GUESTS]) + (f" and {others} more" if others > 0 else "")
    parts = [f"{one.start:%a %Y-%m-%d} {when}", one.title, one.location, guests and f"with {guests}"]
    return Item(" | ".join(filter(None, parts)), one.id, one.source)


def _format_mention(one: Mention) -> Item:
    return Item(f"{to_local(one.date):%Y-%m-%d} | {one.text}", one.id, one.source, one.line)


def format_briefing(found: Briefing, written: Callable[[Item], str]) -> Iterator[str]:
    """The lines of a briefing. Tasks come last, since they may be many and a reply may be truncated."""
    person = found.person
    facts: dict[str, Sequence[str | None]] = {
        "Name": [person.name],
        "Also called": person.aliases,
        "Position": [person.position],
        "Company": [person.company],
        "Email": person.emails,
        "Phone": person.describe_phones(),
        "Address": ["; ".join(person.addresses)],
        "Note": [" ".join(note.split())[:300] for note in person.notes],
        "Birthday (MM-DD)": [person.birthday],
    }
    sections = {
        "Who": [
            Item(f"{name}: {', '.join(filter(None, values))}")
            for name, values in facts.items()
            if any(values)
        ],
        "Next meetings": [format_event(one) for one in found.next_meetings],
        "Last meetings": [format_event(one) for one in found.last_meetings],
        "Recent notes": [_format_mention(one) for one in found.notes],
        "Recent mail": [_format_mention(one) for one in found.mail],
        "Open tasks": [_format_mention(one) for one in found.tasks],
    }
    sections["Who"][0] = sections["Who"][0]._replace(id=next(iter(person.cards), None))
    for number, title in enumerate(title for title in sections if sections[title]):
        yield ("\n" if number else "") + f"## {title}"
        yield from map(written, sections[title])
