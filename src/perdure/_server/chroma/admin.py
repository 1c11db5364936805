"""The routes for tenants, databases and collections. One that returns nothing is answered with `{}`."""

from typing import Any

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import Collection
from perdure._server.chroma import bodies, settings
from perdure._server.chroma.bodies import Object
from perdure._server.chroma.call import Call
from perdure._store.chroma import catalogue, homes
from perdure._store.chroma.homes import Home


def reset(call: Call) -> bool:
    with call.storage.write() as writer:
        homes.reset(writer)
    return True


def create_tenant(call: Call) -> None:
    name = bodies.Named.model_validate_json(call.body).checked()
    with call.storage.write() as writer:
        homes.create_tenant(writer, name)


def get_tenant(call: Call) -> Object:
    with call.storage.read() as reader:
        return {"name": call.path["tenant"], "resource_name": homes.tenant_alias(reader, call.path["tenant"])}


def update_tenant(call: Call) -> None:
    alias = bodies.Alias.model_validate_json(call.body).resource_name
    with call.storage.write() as writer:
        homes.set_tenant_alias(writer, call.path["tenant"], alias)


def _database(home: Home) -> Object:
    return {"id": home.id, "name": home.database, "tenant": home.tenant}


def create_database(call: Call) -> None:
    name = bodies.Named.model_validate_json(call.body).checked()
    with call.storage.write() as writer:
        homes.create(writer, Home(call.path["tenant"], name))


def list_databases(call: Call) -> list[Object]:
    with call.storage.read() as reader:
        return [_database(home) for home in homes.homes(reader) if home.tenant == call.path["tenant"]][
            call.page
        ]


def get_database(call: Call) -> Object:
    with call.storage.read() as reader:
        homes.require(reader, call.home)
    return _database(call.home)


def delete_database(call: Call) -> None:
    with call.storage.write() as writer:
        homes.drop(writer, call.home)


def _metadata(metadata: Object) -> Object:
    if not metadata:
        raise InvalidInput("Validation error: metadata: Metadata cannot be empty")
    return {key: value for key, value in bodies.checked_metadata(metadata).items() if value is not None}


def create_collection(call: Call) -> Object:
    body = bodies.NewCollection.model_validate_json(call.body)
    metadata = {} if body.metadata is None else _metadata(body.metadata)
    distance, configuration = settings.initial(body.configuration or {}, body.layout, metadata)
    wanted = Collection(
        bodies.checked_name(body.name),
        distance=distance,
        metadata=metadata,
        tenant=call.home.tenant,
        database=call.home.database,
        configuration=configuration,
    )
    if body.get_or_create:  # Many clients open a collection this way, and should not wait for a writer.
        with call.storage.read() as reader:
            if found := catalogue.find(reader, call.home, body.name):
                return settings.described(body.name, found)
    with call.storage.write() as writer:
        return settings.described(body.name, catalogue.create(writer, wanted, or_get=body.get_or_create))


def _listing(call: Call) -> list[tuple[str, Collection]]:
    with call.storage.read() as reader:
        return list(catalogue.listing(reader, call.home).items())


def list_collections(call: Call) -> list[Object]:
    return [settings.described(*one) for one in _listing(call)[call.page]]


def count_collections(call: Call) -> int:
    return len(_listing(call))


def get_collection(call: Call) -> Object:
    with call.storage.read() as reader:
        return settings.described(call.path["name"], catalogue.by_name(reader, call.home, call.path["name"]))


def get_collection_by_id(call: Call) -> Object:
    for name, collection in _listing(call):
        if collection.id == call.id:
            return settings.described(name, collection)
    raise NotFound(f"Collection [{call.id}] does not exist")


def modify_collection(call: Call) -> None:
    body = bodies.Modification.model_validate_json(call.body)
    name = None if body.new_name is None else bodies.checked_name(body.new_name)
    changes: dict[str, Any] = {} if body.new_metadata is None else {"metadata": _metadata(body.new_metadata)}
    with call.storage.write() as writer:
        collection = catalogue.by_id(writer, call.id)
        configuration = settings.changed(collection, body.new_configuration or {})
        catalogue.modify(writer, collection, name, configuration=configuration, **changes)


def delete_collection(call: Call) -> None:
    with call.storage.write() as writer:
        catalogue.drop(writer, call.home, call.path["name"])
