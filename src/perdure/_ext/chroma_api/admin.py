"""The routes for tenants, databases and collections. One that returns nothing is answered with `{}`."""

from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import Collection
from perdure._ext.chroma_api import bodies, catalogue, settings
from perdure._ext.chroma_api.bodies import Call, Object
from perdure._ext.chroma_api.catalogue import Home


def reset(call: Call) -> bool:
    catalogue.reset(call.storage)
    return True


def create_tenant(call: Call) -> None:
    catalogue.create_tenant(call.storage, bodies.Named.model_validate_json(call.body).checked())


def get_tenant(call: Call) -> Object:
    return {"name": call.tenant, "resource_name": catalogue.tenant_alias(call.storage, call.tenant)}


def update_tenant(call: Call) -> None:
    alias = bodies.Alias.model_validate_json(call.body).resource_name
    catalogue.set_tenant_alias(call.storage, call.tenant, alias)


def _database(home: Home) -> Object:
    return {"id": home.id, "name": home.database, "tenant": home.tenant}


def create_database(call: Call) -> None:
    catalogue.create_database(
        call.storage, Home(call.tenant, bodies.Named.model_validate_json(call.body).checked())
    )


def list_databases(call: Call) -> list[Object]:
    return [_database(home) for home in catalogue.of_tenant(call.storage, call.tenant)[call.page]]


def get_database(call: Call) -> Object:
    return _database(catalogue.get_database(call.storage, call.home))


def delete_database(call: Call) -> None:
    catalogue.drop_database(call.storage, call.home)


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
    return settings.described(body.name, catalogue.create(call.storage, wanted, or_get=body.get_or_create))


def _listing(call: Call) -> list[tuple[str, Collection]]:
    return list(catalogue.listing(call.storage, call.home).items())


def list_collections(call: Call) -> list[Object]:
    return [settings.described(*one) for one in _listing(call)[call.page]]


def count_collections(call: Call) -> int:
    return len(_listing(call))


def get_collection(call: Call) -> Object:
    return settings.described(call.path["name"], catalogue.get(call.storage, call.home, call.path["name"]))


def get_collection_by_id(call: Call) -> Object:
    for name, collection in _listing(call):
        if collection.id == call.id:
            return settings.described(name, collection)
    raise NotFound(f"Collection [{call.id}] does not exist")


def modify_collection(call: Call) -> None:
    body = bodies.Modification.model_validate_json(call.body)
    name = None if body.new_name is None else bodies.checked_name(body.new_name)
    metadata = None if body.new_metadata is None else _metadata(body.new_metadata)
    changes = body.new_configuration or {}
    catalogue.modify(call.storage, call.id, name, metadata, lambda old: settings.changed(old, changes))


def delete_collection(call: Call) -> None:
    catalogue.drop(call.storage, call.home, call.path["name"])
