"""A collection's configuration and schema, as Chroma's clients send and expect them.

Only the distance has an effect, since there is no graph to tune. The rest is kept and given back: a client
rebuilds its embedding function from it. A rescued collection has it in the form of Chroma's own tables.
"""

from typing import Any, get_args

from perdure._base.errors import InvalidInput
from perdure._base.records import Collection, Distance
from perdure._base.validation import abbreviate
from perdure._ext.chroma_api.bodies import Object

_SHOWN = {
    "ef_construction": 100,
    "ef_search": 100,
    "max_neighbors": 16,
    "resize_factor": 1.2,
    "sync_threshold": 1000,
}
_HNSW = _SHOWN | {"num_threads": 1, "batch_size": 100}
_IN_METADATA = {
    "hnsw:space": "space",
    "hnsw:resize_factor": "resize_factor",
    "hnsw:sync_threshold": "sync_threshold",
    "hnsw:num_threads": "num_threads",
    "hnsw:batch_size": "batch_size",
    "hnsw:construction_ef": "ef_construction",
    "hnsw:search_ef": "ef_search",
    "hnsw:M": "max_neighbors",
}
_VECTOR_INDEX = ("keys", "#embedding", "float_list", "vector_index", "config")


def _at(tree: Any, *path: str) -> Object:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return {key: value for key, value in tree.items() if value is not None} if isinstance(tree, dict) else {}


def _merged(base: Object, over: Object) -> Object:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)}
    return base | {key: _merged(base[key], over[key]) if key in both else over[key] for key in _at(over)}


def _hnsw(configuration: Object, metadata: Object) -> Object:
    """From every place where it may be said, the later of which count for more."""
    index = _at(configuration, "schema", *_VECTOR_INDEX)
    return {
        **{name: metadata[key] for key, name in _IN_METADATA.items() if key in metadata},
        **_at({"space": _at(configuration, "spann").get("space")}),
        **_at(configuration, "vector_index", "hnsw"),
        **_at(index, "hnsw"),
        **_at({"space": index.get("space")}),
        **_at(configuration, "hnsw"),
    }


def _checked(hnsw: Object) -> Object:
    for name, value in hnsw.items():
        is_number = name in _HNSW and type(value) in (int, type(_HNSW[name])) and value >= 0
        if not is_number and (name != "space" or value not in get_args(Distance)):
            raise InvalidInput(
                f"Failed to parse hnsw parameters: {abbreviate(name)} cannot be {abbreviate(value)}."
            )
    return hnsw


def _function(configuration: Object) -> Object:
    """The client's embedding function. Clients fail on one that lacks these parts."""
    given = _at(configuration, "embedding_function")
    in_schema = _at(configuration, "schema", *_VECTOR_INDEX, "embedding_function")
    if known := [one for one in (given, in_schema) if {"type", "name", "config"} <= one.keys()]:
        return known[0]
    return {"type": "legacy"} if given or in_schema.get("type") == "legacy" else {}


def initial(configuration: Object, schema: Object | None, metadata: Object) -> tuple[Distance, Object]:
    if unknown := [key for key in metadata if key.startswith("hnsw:") and key not in _IN_METADATA]:
        raise InvalidInput(f"Failed to parse hnsw parameters: there is no {abbreviate(unknown[0])}.")
    if _at(configuration, "hnsw") and _at(configuration, "spann"):
        raise InvalidInput("Multiple vector index configurations provided. Give hnsw or spann.")
    given = configuration | {"schema": schema}
    hnsw = _checked(_hnsw(given, metadata))
    return hnsw.get("space", "l2"), _at(
        {"hnsw": hnsw, "embedding_function": _function(given), "schema": schema}
    )


def changed(collection: Collection, changes: Object) -> Object:
    hnsw = _checked(_at(changes, "hnsw"))
    if hnsw.get("space", collection.distance) != collection.distance:
        raise InvalidInput("Changing the distance of a collection is not supported. Make a new collection.")
    old = collection.configuration
    function = _function(changes) or _function(old)
    return old | {"hnsw": _hnsw(old, collection.metadata) | hnsw, "embedding_function": function}


def described(name: str, collection: Collection) -> Object:
    hnsw = _HNSW | _hnsw(collection.configuration, collection.metadata)
    function = _function(collection.configuration) or None
    index = {"space": collection.distance, "hnsw": {key: hnsw[key] for key in _HNSW}}
    return {
        "id": collection.id,
        "name": name,
        "configuration_json": {
            "hnsw": {"space": collection.distance} | {key: hnsw[key] for key in _SHOWN},
            "spann": None,
            "embedding_function": function,
        },
        "schema": _schema(
            _at(collection.configuration, "schema"), index | _at({"embedding_function": function})
        ),
        "metadata": collection.metadata or None,
        "dimension": collection.dimension,
        "tenant": collection.tenant,
        "database": collection.database,
        "log_position": 0,
        "version": 0,
    }


def _schema(given: Object, index: Object) -> Object:
    def switch(enabled: bool, **config: Any) -> Object:
        return {"enabled": enabled, "config": config}

    sparse = switch(False, embedding_function={"type": "unknown"}, bm25=False)
    usual = {
        "defaults": {
            "string": {"fts_index": switch(False), "string_inverted_index": switch(True)},
            "sparse_vector": {"sparse_vector_index": sparse},
            **{kind: {f"{kind}_inverted_index": switch(True)} for kind in ("int", "float", "bool")},
        },
        "keys": {
            "#document": {"string": {"fts_index": switch(True), "string_inverted_index": switch(False)}}
        },
    }
    schema = _merged(usual, given)
    embedding = {"float_list": {"vector_index": switch(True, source_key="#document", **index)}}
    return schema | {
        "defaults": _at(schema, "defaults") | {"float_list": {"vector_index": switch(False, **index)}},
        "keys": _at(schema, "keys") | {"#embedding": embedding},
    }
