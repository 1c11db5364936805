"""vCard 2.1, 3.0 and 4.0."""

from perdure._sources import content_lines
from perdure._sources.contacts import cards
from perdure._sources.content_lines import Block
from perdure._sources.reading import Reading, Unreadable


def read(path: str, data: bytes) -> Reading:
    blocks, warnings = content_lines.read(data, ("VCARD",))
    if not blocks:
        raise Unreadable("not a vCard file: it has no BEGIN:VCARD")
    found = []
    for block in blocks:
        if not block.is_whole:
            warnings.append(f"the card at line {block.number} was skipped: it has no END:VCARD")
        elif (block.text("KIND") or block.text("X-ADDRESSBOOKSERVER-KIND")).lower() != "group":
            found.append((block.number, _card(block)))
    return Reading(cards.records(path, found, warnings), warnings)


def _card(block: Block) -> cards.Card:
    def texts(name: str) -> list[str]:
        return [line.text for line in block.all(name)]

    def lists(name: str) -> list[str]:
        return [part for line in block.all(name) for part in line.parts(",")]

    def fields(name: str) -> list[str]:
        return [*(part for line in block.all(name)[:1] for part in line.parts(";")), "", "", ""]

    family, given, middle = (part.replace(",", " ") for part in fields("N")[:3])
    return cards.Card(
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
