"""Collections by the names that Chroma's clients know them by.

A name is unique in a Chroma database, but in a whole store. Where it is taken, the store's name for the
collection ends in the start of its id, as after a rescue, and Chroma's clients do not see that ending.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import DEFAULT_COLLECTION, Collection
from perdure._base.validation import checked_collection
from perdure._storage.protocol import Reader, Storage, Writer
from perdure._store import saving
from perdure._store.chroma import homes
from perdure._store.chroma.homes import Exists, Home

_names_by_id: dict[str, str] = {}  # Only hints, which are checked at each use.


def _plain(name: str, id: str) -> str:
    return re.sub(rf"-{re.escape(id[:8])}(-\d+)?$", "", name) if id[:8] in name else name


def listing(storage: Storage, home: Home) -> dict[str, Collection]:
    with storage.read() as reader:
        return _listing(reader, home)


def _listing(reader: Reader, home: Home) -> dict[str, Collection]:
    """Oldest first. A rescued collection keeps its ending while another of that database has its name."""
    found = list(filter(home.holds, reader.collections()))
    taken = {one.name for one in found}
    named: dict[str, Collection] = {}
    for one in found:
        plain = _plain(one.name, one.id)
        named[one.name if plain in taken or plain in named else plain] = one
    return named


def _find(reader: Reader, home: Home, name: str) -> Collection | None:
    found = reader.collection(name)
    if found and home.holds(found) and _plain(name, found.id) == name:
        return found
    return _listing(reader, home).get(name)


def get(storage: Storage, home: Home, name: str) -> Collection:
    with storage.read() as reader:
        return _by_name(reader, home, name)


def _by_name(reader: Reader, home: Home, name: str) -> Collection:
    if found := _find(reader, home, name):
        return found
    raise NotFound(f"Collection [{name}] does not exist")


def by_id(reader: Reader, id: str) -> Collection:
    """In whichever database, as in Chroma."""
    found = reader.collection(_names_by_id.get(id, ""))
    if not (found and found.id == id):
        _names_by_id.pop(id, None)
        found = next((one for one in reader.collections() if one.id == id), None)
    if not (found and found.chroma):
        raise NotFound(f"Collection [{id}] does not exist.")
    _names_by_id[id] = found.name
    return found


def create(storage: Storage, wanted: Collection, *, or_get: bool) -> Collection:
    home = Home(wanted.tenant, wanted.database)
    if or_get:  # Many clients open a collection this way, and should not wait for a writer.
        with storage.read() as reader:
            if found := _find(reader, home, wanted.name):
                return found
    with storage.write() as writer:
        if found := _find(writer, home, wanted.name):
            if or_get:
                return found
            raise Exists(f"Collection [{wanted.name}] already exists")
        if not homes.exists(writer, home):
            raise InvalidInput(f"Database [{home.database}] does not exist")
        id = saving.new_collection_id()
        return _save(writer, replace(wanted, id=id, name=_free_name(writer, wanted.name, id), chroma=True))


def modify(
    storage: Storage,
    id: str,
    name: str | None,
    metadata: dict[str, Any] | None,
    configured: Callable[[Collection], dict[str, Any]],
) -> None:
    """None leaves a part as it is. `configured` makes the new configuration from the stored collection."""
    with storage.write() as writer:
        old = by_id(writer, id)
        new = replace(
            old, configuration=configured(old), metadata=old.metadata if metadata is None else metadata
        )
        if name is not None:
            other = _find(writer, Home(old.tenant, old.database), name)
            if other and other.id != id:
                raise Exists(f"Collection [{name}] already exists")
            if not other:
                new = replace(new, name=_free_name(writer, name, id))
        _save(writer, new)


def drop(storage: Storage, home: Home, name: str) -> None:
    with storage.write() as writer:
        writer.drop_collection(_by_name(writer, home, name).name)
        homes.keep(writer, home)


def _save(writer: Writer, collection: Collection) -> Collection:
    writer.save_collection(checked_collection(collection))
    return collection


def _free_name(reader: Reader, name: str, id: str) -> str:
    free, attempt = name, 0
    while free == DEFAULT_COLLECTION or _plain(free, id) != name or reader.collection(free):
        attempt += 1
        free = f"{name}-{id[:8]}" + (f"-{attempt}" if attempt > 1 else "")
    return free
