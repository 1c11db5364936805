"""The stored events as series: one for each meeting, however many files hold a copy of it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from perdure._base.filters import Field, Filter
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core import lookup
from perdure._ext.personal.series import Series, is_well_formed
from perdure._storage.protocol import Reader

EVENTS = Filter(kinds=("event",))
# Whole days and floating times were indexed in the time zone of that moment, which may be another by now.
ZONES = timedelta(hours=26)
# Feeds that number their events 1, 2, 3 do not mean each other's.
_UNIQUE_UID_CHARACTERS = 16


def current(reader: Reader, records: Iterable[Record], notices: list[str] | None = None) -> list[Series]:
    """One series for each event. Where several files hold it, the newest copy counts, wherever that falls."""
    found = {}
    for one in records:
        if is_well_formed(one):
            found[one.collection, one.id] = one
        elif notices is not None:
            name = abbreviate(one.title or one.id)
            notices.append(f"The event {name} is left out: it is malformed. Index its calendar.")
    wanted = set(map(_identity, found.values()))
    if uids := tuple({one.metadata["uid"] for one in found.values()}):
        for address in reader.addresses(EVENTS._replace(where=Field("uid", "in", uids))):
            if address not in found and is_well_formed(other := lookup.load(reader, address)):
                found[address] = other
    copies: defaultdict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for record in found.values():
        copies[_identity(record)].append(record)
    return [Series(sorted(same, key=_version)) for identity, same in copies.items() if identity in wanted]


def _identity(record: Record) -> tuple[str, str | None]:
    uid = str(record.metadata["uid"])
    return uid, None if len(uid) >= _UNIQUE_UID_CHARACTERS else record.title


def _version(record: Record) -> tuple[int, datetime]:
    return record.metadata.get("sequence", 0), record.updated or datetime.min.replace(tzinfo=UTC)
