"""Reads address books into person records.

It reads vCard 2.1, 3.0 and 4.0, and the contact CSVs of Google, Outlook and Thunderbird, also after a
spreadsheet has saved them again.
"""

import csv
import functools
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

from perdure._base import limits
from perdure._base.decoding import decode
from perdure._base.records import Record
from perdure._base.validation import content_id
from perdure._ext.personal import content_lines, naming
from perdure._ext.personal.content_lines import Block, to_one_line
from perdure._ingest.readers.document import ReadResult, Unreadable

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MAX_VALUES = 100
_NO_LABELS = ("voice", "pref", "phone", "telephone", "number", "value")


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
    phone_labels: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    others: list[tuple[str, str]] = field(default_factory=list)
    """Every value that has no field above, with its label."""


def _make_records(path: str, cards: Iterable[tuple[int, Card]], warnings: list[str]) -> list[Record]:
    """Each card comes with its line number. A card without a UID is identified by its name."""
    found = []
    seen: Counter[str] = Counter()
    for line, card in cards:
        emails = _deduplicate(email for written in card.emails for email in naming.find_emails(written))
        full_name = to_one_line(f"{card.given} {card.middle} {card.family}")
        name = to_one_line(card.name) or full_name
        title = next(iter(_deduplicate([name, *card.nicknames, card.company, *emails, *card.phones])), "")
        if not title.strip("`"):
            warnings.append(f"the card at line {line} was skipped: it has no name, email or phone")
            continue
        if card.birthday and not _parse_birthday(card.birthday):
            warnings.append(f"the birthday at line {line} is kept as text only: write it like 1980-03-24")
        identity = content_id(card.uid or title)
        seen[identity] += 1
        number = f"-{seen[identity]}" if seen[identity] > 1 else ""
        record = _make_record(f"{path}#{identity}{number}", title, name, emails, card)
        if len(record.text or "") > limits.TEXT_CHARACTERS:
            warnings.append(f"the card at line {line} was skipped: it is too long")
        else:
            found.append(record)
    return found


def _make_record(id: str, title: str, name: str, emails: list[str], card: Card) -> Record:
    nicknames = _deduplicate(card.nicknames)
    others = list(nicknames)
    if card.family:
        others += [
            f"{first} {card.family}" for first in (card.given, *nicknames) if first and " " not in first
        ]
        others += [f"{card.given} {card.family}"] if card.given else []
    aliases = [other for other in _deduplicate(others) if naming.make_key(other) != naming.make_key(name)]
    phones, urls = _deduplicate(card.phones), _deduplicate(card.urls)
    labels = {to_one_line(phone): label for phone, label in card.phone_labels.items() if label}
    facts = {
        "Also known as": ", ".join(nicknames),
        "Company": to_one_line(card.company),
        "Position": to_one_line(card.position),
        "Email": ", ".join(emails),
        "Phone": ", ".join(f"{one} ({labels[one]})" if one in labels else one for one in phones),
        "Address": "; ".join(_deduplicate(card.addresses)),
        "Birthday": to_one_line(card.birthday),
        "Web": ", ".join(urls),
    }
    lines = [title, *(f"{label}: {value}" for label, value in facts.items() if value)]
    shown = "\n".join(lines)
    # The facts are shortened, and a display name may leave out a part of the full name.
    parts = [part for part in (card.given, card.middle, card.family) if part not in shown]
    lines += [f"Full name: {to_one_line(f'{card.given} {card.middle} {card.family}')}"] if parts else []
    listed = {"Email": card.emails, "Phone": card.phones, "Address": card.addresses, "Web": card.urls}
    folded = shown.casefold()
    cut = [
        (label, one)
        for label, values in listed.items()
        for one in values
        if " ".join(one.split()).casefold() not in folded
    ]
    lines += dict.fromkeys(f"{label}: {value}" for label, value in [*cut, *card.others])
    metadata = {
        "aliases": aliases,
        "names": naming.make_lookup_keys([title if "@" not in title else "", *aliases]),
        "emails": emails,
        "phone_numbers": phones,
        "phone_labels": [labels.get(one, "") for one in phones] if labels else [],
        "company": facts["Company"],
        "position": facts["Position"],
        "birthday": _parse_birthday(card.birthday),
        "urls": urls,
    }
    return Record(
        id=id,
        kind="person",
        title=title,
        text="\n\n".join(["\n".join(lines), *filter(None, dict.fromkeys(card.notes))]),
        tags=_deduplicate(card.tags),
        metadata={name: value for name, value in metadata.items() if value},
    )


def _parse_birthday(birthday: str) -> str:
    """Return MM-DD, or "" for an invalid date or an ambiguous one such as 3/4/1980."""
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


def _deduplicate(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(to_one_line, values))))[:_MAX_VALUES]


def read_vcards(path: str, data: bytes) -> ReadResult:
    blocks, warnings = content_lines.read(data, ("VCARD",))
    if not blocks:
        raise Unreadable("not a vCard file: it has no BEGIN:VCARD")
    found, groups = [], []
    for block in blocks:
        if not block.is_whole:
            warnings.append(f"the card at line {block.number} was skipped: it has no END:VCARD")
        elif (block.get_text("KIND") or block.get_text("X-ADDRESSBOOKSERVER-KIND")).lower() == "group":
            groups.append(block)
        else:
            found.append((block.number, _parse_vcard(block)))
    _tag_members(groups, [card for _, card in found], warnings)
    return ReadResult(_make_records(path, found, warnings), warnings)


def _tag_members(groups: list[Block], cards: list[Card], warnings: list[str]) -> None:
    """A group is no person. Its name becomes a tag of its members, whom it lists by UID or email."""

    def make_key(written: str) -> str:
        return re.sub("^(?:urn:uuid:|mailto:)", "", written.lower())

    by_key = {make_key(one): card for card in cards for one in (card.uid, *card.emails)}
    for group in groups:
        name = group.get_one_line("FN") or group.get_one_line("N").strip(";")
        listed = [*group.get_all("MEMBER"), *group.get_all("X-ADDRESSBOOKSERVER-MEMBER")]
        members = [by_key[key] for line in listed if (key := make_key(line.text)) in by_key]
        for card in members:
            card.tags.append(name)
        if not members:
            warnings.append(
                f"the group at line {group.number} was skipped: no card in the file belongs to it"
            )
        elif len(members) < len(listed) or any(map(group.get_all, _LISTED)):
            warnings.append(
                f"of the group at line {group.number}, only the name is kept, on its members' cards"
            )


def _parse_vcard(block: Block) -> Card:
    def get_texts(name: str) -> list[str]:
        return [line.text for line in block.get_all(name)]

    def get_lists(name: str) -> list[str]:
        return [part for line in block.get_all(name) for part in line.split(",")]

    def get_fields(name: str) -> list[str]:
        return [*(part for line in block.get_all(name)[:1] for part in line.split(";")), "", "", ""]

    family, given, middle = (part.replace(",", " ") for part in get_fields("N")[:3])
    # Apple and Google name a value in a second line of its group, such as item1.X-ABLabel:_$!<Spouse>!$_.
    labels = {line.group: line.text.strip("_$!<>") for line in block.get_all("X-ABLABEL") if line.group}
    return Card(
        uid=block.get_text("UID"),
        name=block.get_text("FN"),
        given=given,
        middle=middle,
        family=family,
        company=get_fields("ORG")[0],
        position=block.get_text("TITLE") or block.get_text("ROLE"),
        birthday=_drop_unknown_year(block.get_text("BDAY")),
        nicknames=get_lists("NICKNAME"),
        emails=get_texts("EMAIL"),
        phones=[phone.removeprefix("tel:") for phone in get_texts("TEL")],
        phone_labels={
            line.text.removeprefix("tel:"): _make_phone_label(
                labels.get(line.group) or line.parameters.get("TYPE", "")
            )
            for line in block.get_all("TEL")
        },
        addresses=[", ".join(filter(None, line.split(";"))) for line in block.get_all("ADR")],
        urls=get_texts("URL"),
        notes=get_texts("NOTE"),
        tags=get_lists("CATEGORIES"),
        others=list(_list_other_values(block, labels)),
    )


def _make_phone_label(written: str) -> str:
    """From a vCard's types, or a column's heading."""
    parts = re.findall(r"[^\W\d_]+", re.sub(r"\bx-", "", to_one_line(written).lower()))
    return " ".join("mobile" if part == "cell" else part for part in parts if part not in _NO_LABELS)


# Properties that a card's fields hold whole, and those that only programs read.
_LISTED = frozenset(("NICKNAME", "EMAIL", "TEL", "ADR", "URL", "NOTE", "CATEGORIES"))
_TECHNICAL = re.compile(
    "VERSION|PRODID|UID|REV|KIND|CLASS|PROFILE|CLIENTPIDMAP|X-AB(?:UID|ADR|LABEL|SHOWAS)|X-IMAGE.*"
    "|X-ADDRESSBOOKSERVER-.*|X-MS-(?:OL-.*|CARDPICTURE)|X-MOZILLA-HTML|X-ADDRESSING-GRAMMAR"
    "|X-SHARED-PHOTO-.*|X-EVOLUTION-WEBDAV-.*"
)
_LABELS = {"N": "Name", "FN": "Name", "ORG": "Organisation", "BDAY": "Birthday", "IMPP": "Messaging"}


def _list_other_values(block: Block, labels: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name in block.lines:
        for number, line in enumerate(() if _TECHNICAL.fullmatch(name) else block.get_all(name)):
            parts, own_label = line.split(";"), labels.get(line.group)
            if (name in _LISTED and not own_label) or line.parameters.get("ENCODING", "").upper() in (
                "B",
                "BASE64",
            ):
                continue
            if number == 0 and name in ("N", "ORG"):
                parts = parts[3 if name == "N" else 1 :]
            elif number == 0 and name in ("FN", "BDAY", "TITLE" if block.get_text("TITLE") else "ROLE"):
                continue
            if value := ", ".join(filter(None, parts)):
                label = own_label or _LABELS.get(name) or re.sub("^X-(?:AB)?", "", name).capitalize()
                yield label, _drop_unknown_year(value)


def _drop_unknown_year(written: str) -> str:
    """Apple writes the year 1604 where it is not known."""
    return re.sub(r"^1604-?(\d\d)-?(\d\d)$", r"--\1-\2", written)


# Maps each field of a card to its column headings, in lower case and without spaces or punctuation.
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
    "phones": r"phone\d+value|(home|business|work|mobile|cell|other|primary)?(tele)?phone(2|number)?"
    "|mobile(number)?",
    "addresses": r"address\d+formatted|(home|business|work|other)"
    "(street.?|address2?|city|state|(postal|zip)code|country.*)",
    "urls": r"website\d+value|(personal)?webpage\d?",
    "notes": "notes",
    "tags": "labels|groupmembership|categories",
}
# Any table may have names, phones and emails. Only an address book has the first of these headings.
_ADDRESS_BOOK_HEADING = re.compile(r"(email|phone)\dvalue|email[23]address|emaildisplayname|secondaryemail")
_LIKELY_HEADING = re.compile(r"(business|mobile)phone|primaryemail")
# Headings that are usual in an address book, although a card has no field for them.
_USUAL_HEADING = re.compile(
    r"title|suffix|initials|department|office.*|spouse|children|anniversary|gender|hobby|profession|screenname"
    r"|birth.*|custom.*|user\d|(assistant|manager).*|(home|business|work|other).+|.*(fax|pager|phone).*"
)
_BIRTH_COLUMNS = ("birthyear", "birthmonth", "birthday")
# What Outlook fills in for every contact.
_DEFAULTS = {
    ("Gender", "Unspecified"),
    ("Priority", "Normal"),
    ("Sensitivity", "Normal"),
    ("Private", "False"),
}
_MAX_HEADER_LINE = 10
_NO_DATE = "0/0/00"


def read_table(path: str, data: bytes) -> ReadResult | None:
    """Return None if the table is not a contact export."""
    text, warnings = decode(data)
    file = io.StringIO(text)
    titles: list[int] = []
    for above in range(1, _MAX_HEADER_LINE + 1):
        line = file.readline()[:20_000]
        delimiter = max(",;\t|", key=line.count)
        written = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        headings = list(map(_normalize_heading, written))
        fields = [_match_column(heading) for heading in headings]
        is_likely = any(map(_LIKELY_HEADING.fullmatch, headings)) or "e-mail address" in line.lower()
        usual = sum(
            bool(name or _USUAL_HEADING.fullmatch(one)) for name, one in zip(fields, headings, strict=True)
        )
        is_mostly_known = 3 * usual >= 2 * sum(map(bool, headings))
        is_address_book = any(map(_ADDRESS_BOOK_HEADING.fullmatch, headings)) or (
            is_likely and is_mostly_known
        )
        if is_address_book and {"given", "name"} & set(fields):
            warnings += [f"line {number} was skipped: it is above the headings" for number in titles]
            found = _read_rows(file, delimiter, written, fields, above, warnings)
            return ReadResult(_make_records(path, found, warnings), warnings)
        if any(headings) and not line.startswith("sep="):  # That line tells Excel the delimiter.
            titles.append(above)
    return None


@functools.lru_cache(maxsize=1000)
def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _match_column(heading: str) -> str | None:
    return next((name for name, pattern in _COLUMNS.items() if re.fullmatch(pattern, heading)), None)


def _read_rows(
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
            yield line, _read_row(headings, fields, row)


def _read_row(headings: list[str], fields: list[str | None], row: list[str]) -> Card:
    card = Card()
    birth = {}
    cells = dict(zip(map(_normalize_heading, headings), row, strict=False))
    addresses: defaultdict[str, list[str]] = defaultdict(list)
    for heading, name, cell in zip(headings, fields, map(str.strip, row), strict=False):
        if cell in ("", _NO_DATE) or (heading, cell) in _DEFAULTS:
            continue
        key = _normalize_heading(heading)
        if key in _BIRTH_COLUMNS and (number := re.fullmatch(r"(\d{1,4})(?:\.0+)?", cell)):
            birth[key] = str(int(number[1]))  # Thunderbird has a column for each part.
        elif name == "addresses" and (place := re.match("home|business|work|other", key)):
            addresses[place[0]].append(cell)  # Outlook and Thunderbird have a column for each part.
        elif name == "phones":
            stem = key.removesuffix("value")  # Google has the label in a column beside it.
            label = _make_phone_label(cells.get(f"{stem}label") or cells.get(f"{stem}type") or heading)
            card.phones += (phones := [one.strip() for one in cell.split(":::")])
            card.phone_labels |= dict.fromkeys(phones, label)
        elif name and isinstance(values := getattr(card, name), list):
            values += [one.strip() for one in re.split(":::|;" if name == "tags" else ":::", cell)]
        elif name and not getattr(card, name):
            setattr(card, name, cell)
        else:
            card.others.append((heading.strip() or "Other", cell))
    card.addresses += map(", ".join, addresses.values())
    if birth:
        year, month, day = (birth.get(key, "") for key in _BIRTH_COLUMNS)
        if month and day:
            card.birthday = f"{year or '-'}-{month:0>2}-{day:0>2}"
        else:
            card.others += [(f"Birth {key.removeprefix('birth')}", value) for key, value in birth.items()]
    card.tags = [tag.removeprefix("* ") for tag in card.tags]
    return card
