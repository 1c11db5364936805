"""A contact as any address book has it, and the record that it becomes.

vCard 2.1, 3.0 and 4.0.

The contact CSVs of Google, Outlook and Thunderbird, also after a spreadsheet has saved them again.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

from perdure._base.decoding import decode
from perdure._base.records import Record
from perdure._base.validation import content_id
from perdure._ext.personal import content_lines, naming
from perdure._ext.personal.content_lines import Block, phrase
from perdure._ingest.readers.document import Reading, Unreadable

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


def read_vcards(path: str, data: bytes) -> Reading:
    blocks, warnings = content_lines.read(data, ("VCARD",))
    if not blocks:
        raise Unreadable("not a vCard file: it has no BEGIN:VCARD")
    found = []
    for block in blocks:
        if not block.is_whole:
            warnings.append(f"the card at line {block.number} was skipped: it has no END:VCARD")
        elif (block.text("KIND") or block.text("X-ADDRESSBOOKSERVER-KIND")).lower() != "group":
            found.append((block.number, _card(block)))
    return Reading(records(path, found, warnings), warnings)


def _card(block: Block) -> Card:
    def texts(name: str) -> list[str]:
        return [line.text for line in block.all(name)]

    def lists(name: str) -> list[str]:
        return [part for line in block.all(name) for part in line.parts(",")]

    def fields(name: str) -> list[str]:
        return [*(part for line in block.all(name)[:1] for part in line.parts(";")), "", "", ""]

    family, given, middle = (part.replace(",", " ") for part in fields("N")[:3])
    return Card(
        uid=block.text("UID"),
        name=block.text("FN"),
        given=given,
        middle=middle,
        family=family,
        company=fields("ORG")[0],
        position=block.text("TITLE") or block.text("ROLE"),
        birthday=block.text("BDAY"),
        nicknames=lists("NICKNAME"),
        emails=texts("EMAIL"),
        phones=[phone.removeprefix("tel:") for phone in texts("TEL")],
        addresses=[", ".join(filter(None, line.parts(";"))) for line in block.all("ADR")],
        urls=texts("URL"),
        notes=texts("NOTE"),
        tags=lists("CATEGORIES"),
    )


# A heading, in lower case and without its spaces and punctuation, and the field of a card that it fills.
_COLUMNS = {
    "name": "name|displayname|fullname",
    "given": "firstname|givenname",
    "middle": "middlename|additionalname",
    "family": "lastname|familyname",
    "nicknames": "nickname",
    "company": "company|organization(1?name)?",
    "position": "jobtitle|organization1?title",
    "birthday": "birthday",
    "emails": r"email\d*(address|value)?|(primary|secondary)email",
    "phones": r"phone\d+value|(home|business|work|mobile|other|primary)?phone2?|mobilenumber",
    "addresses": r"address\d+formatted|(home|business|other)(street.?|city|state|postalcode|country.*)",
    "urls": r"website\d+value|(personal)?webpage\d?",
    "notes": "notes",
    "tags": "labels|groupmembership|categories",
}
# Any table may have names and emails. Only an address book heads its columns like this.
_TELLING = re.compile(
    r"(email|phone)\dvalue|email[23]address|emaildisplayname|(business|mobile)phone|primaryemail"
)
_LINES_ABOVE = 10
_NO_DATE = "0/0/00"


def read_table(path: str, data: bytes) -> Reading | None:
    """None if the table is not a contact export."""
    text, warnings = decode(data)
    file = io.StringIO(text)
    for above in range(1, _LINES_ABOVE + 1):
        line = file.readline()[:20_000]
        delimiter = max(",;\t|", key=line.count)
        written = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        headings = [re.sub(r"[\W_]", "", heading.lower()) for heading in written]
        fields = [_field(heading) for heading in headings]
        is_telling = any(map(_TELLING.fullmatch, headings)) or "e-mail address" in line.lower()
        if is_telling and {"given", "name"} & set(fields):
            found = _cards(file, delimiter, written, fields, above, warnings)
            return Reading(records(path, found, warnings), warnings)
    return None


def _field(heading: str) -> str | None:
    return next((name for name, pattern in _COLUMNS.items() if re.fullmatch(pattern, heading)), None)


def _cards(
    file: io.StringIO,
    delimiter: str,
    headings: list[str],
    fields: list[str | None],
    above: int,
    warnings: list[str],
) -> Iterator[tuple[int, Card]]:
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    while True:
        line = above + rows.line_num + 1
        try:
            row = next(rows)
            if any(cell.strip() for cell in row[len(fields) :]):
                raise csv.Error(f"it has {len(row)} cells under {len(fields)} headings")
        except StopIteration:
            return
        except csv.Error as error:
            warnings.append(f"the card at line {line} was skipped: {error}")
            continue
        if any(cell.strip() for cell in row) and row != headings:
            yield line, _read_row(fields, row)


def _read_row(fields: list[str | None], row: list[str]) -> Card:
    card = Card()
    for name, cell in zip(fields, map(str.strip, row), strict=False):
        if not name or cell in ("", _NO_DATE):
            continue
        if isinstance(values := getattr(card, name), list):
            values += [one.strip() for one in re.split(":::|;" if name == "tags" else ":::", cell)]
        elif not values:
            setattr(card, name, cell)
    card.tags = [tag.removeprefix("* ") for tag in card.tags]
    return card
