"""Tenants and databases. They are marks, and any that a rescued or imported collection names exists too."""

import json
import uuid
from typing import NamedTuple

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import Collection
from perdure._base.times import now, to_microseconds
from perdure._base.validation import checked_name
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
    marked = reader.marks(_DATABASES)
    made = [Home(*json.loads(name)) for name in sorted(marked, key=marked.__getitem__)]
    named = [Home(one.tenant, one.database) for one in reader.collections() if one.chroma]
    return list(dict.fromkeys([Home(), *made, *named]))


def exists(reader: Reader, home: Home) -> bool:
    return home == Home() or reader.mark(_DATABASES, json.dumps(home)) is not None or home in _homes(reader)


def of_tenant(storage: Storage, tenant: str) -> list[Home]:
    with storage.read() as reader:
        return [home for home in _homes(reader) if home.tenant == tenant]


def get(storage: Storage, home: Home) -> Home:
    with storage.read() as reader:
        _require(reader, home)
    return home


def _require(reader: Reader, home: Home) -> None:
    if not exists(reader, home):
        raise NotFound(f"Database [{home.database}] not found. Are you sure it exists?")


def _has_tenant(reader: Reader, tenant: str) -> bool:
    if tenant == Home().tenant or reader.mark(_TENANTS, tenant) is not None:
        return True
    return any(home.tenant == tenant for home in _homes(reader))


def _require_tenant(reader: Reader, tenant: str) -> None:
    if not _has_tenant(reader, tenant):
        raise NotFound(f"Tenant [{tenant}] not found")


def tenant_alias(storage: Storage, tenant: str) -> str | None:
    with storage.read() as reader:
        _require_tenant(reader, tenant)
        return (reader.mark(_TENANTS, tenant) or {}).get("alias")


def set_tenant_alias(storage: Storage, tenant: str, alias: str) -> None:
    with storage.write() as writer:
        _require_tenant(writer, tenant)
        writer.set_marks(_TENANTS, {tenant: {"alias": checked_name(alias, "The resource name")}})


def create_tenant(storage: Storage, tenant: str) -> None:
    with storage.write() as writer:
        if _has_tenant(writer, checked_name(tenant, "A tenant's name")):
            raise Exists(f"Tenant [{tenant}] already exists")
        writer.set_marks(_TENANTS, {tenant: {}})


def create(storage: Storage, home: Home) -> None:
    for name in home:
        checked_name(name, "The name of a tenant or database")
    with storage.write() as writer:
        if exists(writer, home):
            raise Exists(f"Database [{home.database}] already exists")
        keep(writer, home)


def keep(writer: Writer, home: Home) -> None:
    """Mark it, so that it outlives its collections."""
    if writer.mark(_TENANTS, home.tenant) is None:
        writer.set_marks(_TENANTS, {home.tenant: {}})
    if writer.mark(_DATABASES, json.dumps(home)) is None:
        writer.set_marks(_DATABASES, {json.dumps(home): to_microseconds(now())})


def drop(storage: Storage, home: Home) -> None:
    """With its collections. The default database is only emptied."""
    with storage.write() as writer:
        _require(writer, home)
        keep(writer, home)
        for collection in filter(home.holds, writer.collections()):
            writer.drop_collection(collection.name)
        writer.set_marks(_DATABASES, {json.dumps(home): None})


def reset(storage: Storage) -> None:
    with storage.write() as writer:
        for collection in writer.collections():
            if collection.chroma:
                writer.drop_collection(collection.name)
        for topic in (_TENANTS, _DATABASES):
            writer.set_marks(topic, dict.fromkeys(writer.marks(topic)))
