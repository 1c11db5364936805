"""A contact as any address book has it, and the record that it becomes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from perdure._base.records import Record
from perdure._base.validation import content_id
from perdure._sources.contacts import naming
from perdure._sources.content_lines import phrase

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOST_VALUES = 100
_NOTE_CHARACTERS = 100_000


@dataclass
class Card:
    uid: str = ""
    name: str = ""
    given: str = ""
    middle: str = ""
    family: str = ""
    company: str = ""
    position: str = ""
    birthday: str = ""
    nicknames: list[str] = field(default_factory=list)
    emails: list[str] = field(default_factory=list)
    phones: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


def records(path: str, cards: Iterable[tuple[int, Card]], warnings: list[str]) -> list[Record]:
    """Each card comes with its line in the file. Without a UID, its name identifies it."""
    found = []
    seen: Counter[str] = Counter()
    for line, card in cards:
        emails = _distinct(email for written in card.emails for email in naming.emails_in(written))
        spelled = phrase(f"{card.given} {card.middle} {card.family}")
        name = phrase(card.name) or spelled
        title = next(iter(_distinct([name, *card.nicknames, card.company, *emails, *card.phones])), "")
        if not title.strip("`"):
            warnings.append(f"the card at line {line} was skipped: it has no name, email or phone")
            continue
        if card.birthday and not month_and_day(card.birthday):
            warnings.append(f"the birthday at line {line} is kept as text only: write it like 1980-03-24")
        identity = content_id(card.uid or title)
        seen[identity] += 1
        number = f"-{seen[identity]}" if seen[identity] > 1 else ""
        found.append(_record(f"{path}#{identity}{number}", title, name, emails, card))
    return found


def _record(id: str, title: str, name: str, emails: list[str], card: Card) -> Record:
    nicknames = _distinct(card.nicknames)
    others = list(nicknames)
    if card.family:
        others += [
            f"{first} {card.family}" for first in (card.given, *nicknames) if first and " " not in first
        ]
        others += [f"{card.given} {card.family}"] if card.given else []
    aliases = [other for other in _distinct(others) if naming.key(other) != naming.key(name)]
    phones, urls = _distinct(card.phones), _distinct(card.urls)
    facts = {
        "Also known as": ", ".join(nicknames),
        "Company": phrase(card.company),
        "Position": phrase(card.position),
        "Email": ", ".join(emails),
        "Phone": ", ".join(phones),
        "Address": "; ".join(_distinct(card.addresses)),
        "Birthday": phrase(card.birthday),
        "Web": ", ".join(urls),
    }
    lines = [title, *(f"{label}: {value}" for label, value in facts.items() if value)]
    metadata = {
        "aliases": aliases,
        "names": naming.lookup_keys([title if "@" not in title else "", *aliases]),
        "emails": emails,
        "phone_numbers": phones,
        "company": facts["Company"],
        "position": facts["Position"],
        "birthday": month_and_day(card.birthday),
        "urls": urls,
    }
    return Record(
        id=id,
        kind="person",
        title=title,
        text="\n\n".join(["\n".join(lines), *filter(None, dict.fromkeys(card.notes))])[:_NOTE_CHARACTERS],
        tags=_distinct(card.tags),
        metadata={name: value for name, value in metadata.items() if value},
    )


def month_and_day(birthday: str) -> str:
    """MM-DD, or nothing for a date such as 3/4/1980, which reads two ways."""
    if parts := re.match(r"(?:\d{4}|-)[-/.]?(\d\d?)[-/.]?(\d\d?)(?!\d)", birthday.strip()):
        month, day = int(parts[1]), int(parts[2])
    elif parts := re.match(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d", birthday.strip()):
        month, day = sorted((int(parts[1]), int(parts[2])))
        if month != day <= 12:
            return ""
    elif (name := re.search("|".join(_MONTHS), birthday.lower())) and (
        parts := re.search(r"(?<!\d)\d\d?(?!\d)", birthday)
    ):
        month, day = _MONTHS.index(name[0]) + 1, int(parts[0])
    else:
        return ""
    try:
        return f"{date(2000, month, day):%m-%d}"
    except ValueError:
        return ""


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(phrase, values))))[:_MOST_VALUES]
