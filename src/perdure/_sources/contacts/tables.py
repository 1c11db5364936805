"""The contact CSVs of Google, Outlook and Thunderbird, also after a spreadsheet has saved them again."""

import csv
import io
import re
from collections.abc import Iterator

from perdure._sources.contacts import cards
from perdure._sources.decoding import decode
from perdure._sources.reading import Reading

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


def read(path: str, data: bytes) -> Reading | None:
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
            return Reading(cards.records(path, found, warnings), warnings)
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
) -> Iterator[tuple[int, cards.Card]]:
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
            yield line, _card(fields, row)


def _card(fields: list[str | None], row: list[str]) -> cards.Card:
    card = cards.Card()
    for name, cell in zip(fields, map(str.strip, row), strict=False):
        if not name or cell in ("", _NO_DATE):
            continue
        if isinstance(values := getattr(card, name), list):
            values += [one.strip() for one in re.split(":::|;" if name == "tags" else ":::", cell)]
        elif not values:
            setattr(card, name, cell)
    card.tags = [tag.removeprefix("* ") for tag in card.tags]
    return card
