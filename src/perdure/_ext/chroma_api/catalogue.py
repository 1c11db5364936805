"""Tenants, databases and collections, under the names that Chroma's clients use.

Tenants and databases are stored as state. One that a rescued or imported collection refers to also exists.

Chroma's collection names are unique per database, but perdure's are unique per store. If a name is taken, the
stored name gets the start of the collection's id as a suffix, as in a rescue. Clients do not see the suffix.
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


class Database(NamedTuple):
    tenant: str = "default_tenant"
    database: str = "default_database"

    @property
    def id(self) -> str:
        return str(
            uuid.UUID(int=0) if self == Database() else uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(self))
        )

    def contains(self, collection: Collection) -> bool:
        return collection.chroma and (collection.tenant, collection.database) == self


def _list_databases(reader: Reader) -> list[Database]:
    """Return all databases in creation order."""
    stored = reader.list_state(_DATABASES)
    made = [Database(*json.loads(name)) for name in sorted(stored, key=stored.__getitem__)]
    named = [Database(one.tenant, one.database) for one in reader.collections() if one.chroma]
    return list(dict.fromkeys([Database(), *made, *named]))


def exists(reader: Reader, key: Database) -> bool:
    return (
        key == Database()
        or reader.get_state(_DATABASES, json.dumps(key)) is not None
        or key in _list_databases(reader)
    )


def list_databases(storage: Storage, tenant: str) -> list[Database]:
    with storage.read() as reader:
        return [key for key in _list_databases(reader) if key.tenant == tenant]


def get_database(storage: Storage, key: Database) -> Database:
    with storage.read() as reader:
        _require(reader, key)
    return key


def _require(reader: Reader, key: Database) -> None:
    if not exists(reader, key):
        raise NotFound(f"Database [{key.database}] not found. Are you sure it exists?")


def _has_tenant(reader: Reader, tenant: str) -> bool:
    if tenant == Database().tenant or reader.get_state(_TENANTS, tenant) is not None:
        return True
    return any(key.tenant == tenant for key in _list_databases(reader))


def _require_tenant(reader: Reader, tenant: str) -> None:
    if not _has_tenant(reader, tenant):
        raise NotFound(f"Tenant [{tenant}] not found")


def get_tenant_alias(storage: Storage, tenant: str) -> str | None:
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


def create_database(storage: Storage, key: Database) -> None:
    for name in key:
        validate_name(name, "The name of a tenant or database")
    with storage.write() as writer:
        if exists(writer, key):
            raise Exists(f"Database [{key.database}] already exists")
        _save_database(writer, key)


def _save_database(writer: Writer, key: Database) -> None:
    """Store the tenant and database, so that they still exist when they have no collections."""
    if writer.get_state(_TENANTS, key.tenant) is None:
        writer.set_state(_TENANTS, {key.tenant: {}})
    if writer.get_state(_DATABASES, json.dumps(key)) is None:
        writer.set_state(_DATABASES, {json.dumps(key): to_microseconds(now())})


def drop_database(storage: Storage, key: Database) -> None:
    """Drop a database with its collections. The default database is only emptied."""
    with storage.write() as writer:
        _require(writer, key)
        _save_database(writer, key)
        for collection in filter(key.contains, writer.collections()):
            writer.drop_collection(collection.name)
        writer.set_state(_DATABASES, {json.dumps(key): None})


def reset(storage: Storage) -> None:
    with storage.write() as writer:
        for collection in writer.collections():
            if collection.chroma:
                writer.drop_collection(collection.name)
        for namespace in (_TENANTS, _DATABASES):
            writer.set_state(namespace, dict.fromkeys(writer.list_state(namespace)))


_names_by_id: dict[str, str] = {}  # A cache. Each entry is verified when it is used.


def _strip_suffix(name: str, id: str) -> str:
    return re.sub(rf"-{re.escape(id[:8])}(-\d+)?$", "", name) if id[:8] in name else name


def list_collections(storage: Storage, key: Database) -> dict[str, Collection]:
    with storage.read() as reader:
        return _list_collections(reader, key)


def _list_collections(reader: Reader, key: Database) -> dict[str, Collection]:
    """Oldest first. A collection keeps its suffix while another in that database has the plain name."""
    found = list(filter(key.contains, reader.collections()))
    taken = {one.name for one in found}
    named: dict[str, Collection] = {}
    for one in found:
        plain = _strip_suffix(one.name, one.id)
        named[one.name if plain in taken or plain in named else plain] = one
    return named


def _find(reader: Reader, key: Database, name: str) -> Collection | None:
    found = reader.collection(name)
    if found and key.contains(found) and _strip_suffix(name, found.id) == name:
        return found
    return _list_collections(reader, key).get(name)


def get(storage: Storage, key: Database, name: str) -> Collection:
    with storage.read() as reader:
        return _get_by_name(reader, key, name)


def _get_by_name(reader: Reader, key: Database, name: str) -> Collection:
    if found := _find(reader, key, name):
        return found
    raise NotFound(f"Collection [{name}] does not exist")


def get_by_id(reader: Reader, id: str) -> Collection:
    """Find a collection in any database, as Chroma does."""
    found = reader.collection(_names_by_id.get(id, ""))
    if not (found and found.id == id):
        _names_by_id.pop(id, None)
        found = next((one for one in reader.collections() if one.id == id), None)
    if not (found and found.chroma):
        raise NotFound(f"Collection [{id}] does not exist.")
    _names_by_id[id] = found.name
    return found


def create(storage: Storage, wanted: Collection, *, or_get: bool) -> Collection:
    key = Database(wanted.tenant, wanted.database)
    if or_get:  # Many clients open a collection this way, and should not wait for a writer.
        with storage.read() as reader:
            if found := _find(reader, key, wanted.name):
                return found
    with storage.write() as writer:
        if found := _find(writer, key, wanted.name):
            if or_get:
                return found
            raise Exists(f"Collection [{wanted.name}] already exists")
        if not exists(writer, key):
            raise InvalidInput(f"Database [{key.database}] does not exist")
        id = writes.new_collection_id()
        return _save(writer, replace(wanted, id=id, name=_choose_name(writer, wanted.name, id), chroma=True))


def modify(
    storage: Storage,
    id: str,
    name: str | None,
    metadata: dict[str, Any] | None,
    configure: Callable[[Collection], dict[str, Any]],
) -> None:
    """None leaves a part unchanged. `configure` makes the new configuration from the stored collection."""
    with storage.write() as writer:
        old = get_by_id(writer, id)
        new = replace(
            old, configuration=configure(old), metadata=old.metadata if metadata is None else metadata
        )
        if name is not None:
            other = _find(writer, Database(old.tenant, old.database), name)
            if other and other.id != id:
                raise Exists(f"Collection [{name}] already exists")
            if not other:
                new = replace(new, name=_choose_name(writer, name, id))
        _save(writer, new)


def drop(storage: Storage, key: Database, name: str) -> None:
    with storage.write() as writer:
        writer.drop_collection(_get_by_name(writer, key, name).name)
        _save_database(writer, key)


def _save(writer: Writer, collection: Collection) -> Collection:
    writer.save_collection(validate_collection(collection))
    return collection


def _choose_name(reader: Reader, name: str, id: str) -> str:
    free, attempt = name, 0
    while free == DEFAULT_COLLECTION or _strip_suffix(free, id) != name or reader.collection(free):
        attempt += 1
        free = f"{name}-{id[:8]}" + (f"-{attempt}" if attempt > 1 else "")
    return free
