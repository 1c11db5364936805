"""Bounding a search by the dates that notes give themselves. `since` and `until` go by the last change."""

from datetime import datetime

from perdure._base.filters import Selection
from perdure._base.records import Hit
from perdure._search.dates import written_at
from perdure._storage.protocol import Address, Reader, Storage
from perdure._store.finding.browsing import opening


def written_between(
    storage: Storage, selection: Selection, since: datetime | None, until: datetime | None
) -> Selection:
    """Narrow it to the ids of that time, so that a search still fills its limit. This reads the notes."""

    def is_timely(hit: Hit) -> bool:
        written = written_at(hit)
        return (since is None or since <= written) and (until is None or written < until)

    with storage.read() as reader:
        changed = set(reader.addresses(selection._replace(since=since, until=until)))
        ids = set()
        for notes in _notes(reader, selection):
            for note in reader.records(notes):
                changed.discard(Address(note.collection, note.id))
                if is_timely(opening(note)):
                    ids.add(note.id)
    return selection._replace(ids=tuple(ids | {address.id for address in changed}))


def _notes(reader: Reader, selection: Selection) -> list[Selection]:
    """The collections of Chroma's clients may be large, and hold no files."""
    if selection.kinds and "note" not in selection.kinds:
        return []
    return [
        selection._replace(collection=one.name, kinds=("note",))
        for one in reader.collections()
        if not one.chroma and selection.collection in (None, one.name)
    ]
