"""Tenants and databases. They are marks, and any that a rescued or imported collection names exists too."""

import json
import uuid
from typing import NamedTuple

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.times import now, to_microseconds
from perdure._base.validation import checked_name
from perdure._storage.protocol import Reader, Writer

_TENANTS, _DATABASES = "chroma tenant", "chroma database"


class Exists(InvalidInput):
    """The name is taken."""


class Home(NamedTuple):
    tenant: str = "default_tenant"
    database: str = "default_database"

    @property
    def id(self) -> str:
        return str(uuid.UUID(int=0) if self == Home() else uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(self)))


def homes(reader: Reader) -> list[Home]:
    """In the order in which they were made."""
    marked = reader.marks(_DATABASES)
    made = [Home(*json.loads(name)) for name in sorted(marked, key=marked.__getitem__)]
    named = [Home(one.tenant, one.database) for one in reader.collections() if one.chroma]
    return list(dict.fromkeys([Home(), *made, *named]))


def exists(reader: Reader, home: Home) -> bool:
    return home == Home() or reader.mark(_DATABASES, json.dumps(home)) is not None or home in homes(reader)


def require(reader: Reader, home: Home) -> None:
    if not exists(reader, home):
        raise NotFound(f"Database [{home.database}] not found. Are you sure it exists?")


def _has_tenant(reader: Reader, tenant: str) -> bool:
    if tenant == Home().tenant or reader.mark(_TENANTS, tenant) is not None:
        return True
    return any(home.tenant == tenant for home in homes(reader))


def tenant_alias(reader: Reader, tenant: str) -> str | None:
    if not _has_tenant(reader, tenant):
        raise NotFound(f"Tenant [{tenant}] not found")
    return (reader.mark(_TENANTS, tenant) or {}).get("alias")


def set_tenant_alias(writer: Writer, tenant: str, alias: str) -> None:
    tenant_alias(writer, tenant)
    writer.set_marks(_TENANTS, {tenant: {"alias": checked_name(alias, "The resource name")}})


def create_tenant(writer: Writer, tenant: str) -> None:
    if _has_tenant(writer, checked_name(tenant, "A tenant's name")):
        raise Exists(f"Tenant [{tenant}] already exists")
    writer.set_marks(_TENANTS, {tenant: {}})


def create(writer: Writer, home: Home) -> None:
    for name in home:
        checked_name(name, "The name of a tenant or database")
    if exists(writer, home):
        raise Exists(f"Database [{home.database}] already exists")
    keep(writer, home)


def keep(writer: Writer, home: Home) -> None:
    """Mark it, so that it outlives its collections."""
    if writer.mark(_TENANTS, home.tenant) is None:
        writer.set_marks(_TENANTS, {home.tenant: {}})
    if writer.mark(_DATABASES, json.dumps(home)) is None:
        writer.set_marks(_DATABASES, {json.dumps(home): to_microseconds(now())})


def drop(writer: Writer, home: Home) -> None:
    """With its collections. The default database is only emptied."""
    require(writer, home)
    keep(writer, home)
    for collection in writer.collections():
        if collection.chroma and (collection.tenant, collection.database) == home:
            writer.drop_collection(collection.name)
    writer.set_marks(_DATABASES, {json.dumps(home): None})


def reset(writer: Writer) -> None:
    for collection in writer.collections():
        if collection.chroma:
            writer.drop_collection(collection.name)
    for topic in (_TENANTS, _DATABASES):
        writer.set_marks(topic, dict.fromkeys(writer.marks(topic)))
