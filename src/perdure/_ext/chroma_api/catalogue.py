"""Tenants and databases. They are marks, and any that a rescued or imported collection names exists too.

Collections by the names that Chroma's clients know them by.

A name is unique in a Chroma database, but in a whole store. Where it is taken, the store's name for the
collection ends in the start of its id, as after a rescue, and Chroma's clients do not see that ending.
"""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import DEFAULT_COLLECTION, Collection
from perdure._base.times import now, to_microseconds
from perdure._base.validation import validate_collection, validate_name
from perdure._core import writes
from perdure._storage.protocol import Reader, Storage, Writer

_TENANTS, _DATABASES = "chroma tenant", "chroma database"


class Exists(InvalidInput):
    """The name is taken."""


class Home(NamedTuple):
    tenant: str = "default_tenant"
    database: str = "default_database"

    @property
    def id(self) -> str:
        return str(uuid.UUID(int=0) if self == Home() else uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(self)))

    def holds(self, collection: Collection) -> bool:
        return collection.chroma and (collection.tenant, collection.database) == self


def _homes(reader: Reader) -> list[Home]:
    """In the order in which they were made."""
    marked = reader.list_state(_DATABASES)
    made = [Home(*json.loads(name)) for name in sorted(marked, key=marked.__getitem__)]
    named = [Home(one.tenant, one.database) for one in reader.collections() if one.chroma]
    return list(dict.fromkeys([Home(), *made, *named]))


def exists(reader: Reader, home: Home) -> bool:
    return (
        home == Home() or reader.get_state(_DATABASES, json.dumps(home)) is not None or home in _homes(reader)
    )


def of_tenant(storage: Storage, tenant: str) -> list[Home]:
    with storage.read() as reader:
        return [home for home in _homes(reader) if home.tenant == tenant]


def get_database(storage: Storage, home: Home) -> Home:
    with storage.read() as reader:
        _require(reader, home)
    return home


def _require(reader: Reader, home: Home) -> None:
    if not exists(reader, home):
        raise NotFound(f"Database [{home.database}] not found. Are you sure it exists?")


def _has_tenant(reader: Reader, tenant: str) -> bool:
    if tenant == Home().tenant or reader.get_state(_TENANTS, tenant) is not None:
        return True
    return any(home.tenant == tenant for home in _homes(reader))


def _require_tenant(reader: Reader, tenant: str) -> None:
    if not _has_tenant(reader, tenant):
        raise NotFound(f"Tenant [{tenant}] not found")


def tenant_alias(storage: Storage, tenant: str) -> str | None:
    with storage.read() as reader:
        _require_tenant(reader, tenant)
        return (reader.get_state(_TENANTS, tenant) or {}).get("alias")


def set_tenant_alias(storage: Storage, tenant: str, alias: str) -> None:
    with storage.write() as writer:
        _require_tenant(writer, tenant)
        writer.set_state(_TENANTS, {tenant: {"alias": validate_name(alias, "The resource name")}})


def create_tenant(storage: Storage, tenant: str) -> None:
    with storage.write() as writer:
        if _has_tenant(writer, validate_name(tenant, "A tenant's name")):
            raise Exists(f"Tenant [{tenant}] already exists")
        writer.set_state(_TENANTS, {tenant: {}})


def create_database(storage: Storage, home: Home) -> None:
    for name in home:
        validate_name(name, "The name of a tenant or database")
    with storage.write() as writer:
        if exists(writer, home):
            raise Exists(f"Database [{home.database}] already exists")
        keep(writer, home)


def keep(writer: Writer, home: Home) -> None:
    """Mark it, so that it outlives its collections."""
    if writer.get_state(_TENANTS, home.tenant) is None:
        writer.set_state(_TENANTS, {home.tenant: {}})
    if writer.get_state(_DATABASES, json.dumps(home)) is None:
        writer.set_state(_DATABASES, {json.dumps(home): to_microseconds(now())})


def drop_database(storage: Storage, home: Home) -> None:
    """With its collections. The default database is only emptied."""
    with storage.write() as writer:
        _require(writer, home)
        keep(writer, home)
        for collection in filter(home.holds, writer.collections()):
            writer.drop_collection(collection.name)
        writer.set_state(_DATABASES, {json.dumps(home): None})


def reset(storage: Storage) -> None:
    with storage.write() as writer:
        for collection in writer.collections():
            if collection.chroma:
                writer.drop_collection(collection.name)
        for topic in (_TENANTS, _DATABASES):
            writer.set_state(topic, dict.fromkeys(writer.list_state(topic)))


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
        if not exists(writer, home):
            raise InvalidInput(f"Database [{home.database}] does not exist")
        id = writes.new_collection_id()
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
        keep(writer, home)


def _save(writer: Writer, collection: Collection) -> Collection:
    writer.save_collection(validate_collection(collection))
    return collection


def _free_name(reader: Reader, name: str, id: str) -> str:
    free, attempt = name, 0
    while free == DEFAULT_COLLECTION or _plain(free, id) != name or reader.collection(free):
        attempt += 1
        free = f"{name}-{id[:8]}" + (f"-{attempt}" if attempt > 1 else "")
    return free
