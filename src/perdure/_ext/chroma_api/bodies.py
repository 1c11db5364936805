"""Request bodies and collection settings. A body with a wrong shape gets status 422; a wrong value, 400."""

import base64
import ipaddress
import re
from array import array
from collections.abc import Mapping
from contextlib import suppress
from itertools import repeat
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.filters import Filter, parse_where
from perdure._base.records import Collection, Distance
from perdure._base.validation import abbreviate, validate_vector
from perdure._ext.chroma_api.catalogue import Database
from perdure._ext.chroma_api.items import BATCH_ITEMS, Item, Mode
from perdure._storage.protocol import Storage

Count = Annotated[int, Field(ge=0, lt=2**63)]
Part = Literal["documents", "embeddings", "metadatas", "uris", "distances"]
Object = dict[str, Any]
Numbers = Annotated[list[float], Field(fail_fast=True)]
Ids = Annotated[list[str], Field(fail_fast=True)]
Texts = Annotated[list[str | None], Field(fail_fast=True)]

_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]")
_SCALARS = {str, int, float, bool}


class BatchTooLarge(InvalidInput):
    pass


class Body(BaseModel):
    model_config = ConfigDict(strict=True)


class Named(Body):
    name: str

    def validate_name(self) -> str:
        if len(self.name) < 3 or "/" in self.name:
            raise InvalidInput(
                f"Expected a name of 3 or more characters and no slash. Got: {abbreviate(self.name)}"
            )
        return self.name


class Alias(Body):
    resource_name: str


class NewCollection(Body):
    name: str
    metadata: Object | None = None
    configuration: Object | None = None
    layout: Object | None = Field(None, alias="schema")
    get_or_create: bool = False


class Modification(Body):
    new_name: str | None = None
    new_metadata: Object | None = None
    new_configuration: Object | None = None


class Batch(Body):
    ids: Ids
    embeddings: list[str | Numbers | None] | None = Field(None, fail_fast=True)
    documents: Texts | None = None
    metadatas: list[Object | None] | None = Field(None, fail_fast=True)
    uris: Texts | None = None

    def items(self, mode: Mode) -> list[Item]:
        _require_batch(len(self.ids))
        columns = (self.embeddings, self.documents, self.metadatas, self.uris)
        if any(column is not None and len(column) != len(self.ids) for column in columns):
            raise InvalidInput("ids, embeddings, documents, metadatas and uris must have the same length.")
        if mode != "update" and (self.embeddings is None or None in self.embeddings):
            raise InvalidInput(f"{mode} needs an embedding for each ID. Chroma's clients make them.")
        rows = zip(self.ids, *(column or repeat(None) for column in columns), strict=False)
        return [
            Item(id, _parse_vector(embedding), text, metadata and validate_metadata(metadata), uri)
            for id, embedding, text, metadata, uri in rows
        ]


class FilterBody(Body):
    ids: Ids | None = None
    where: Object | None = None
    where_document: Object | None = None

    def to_filter(self) -> Filter:
        if self.ids and len(self.ids) > limits.FILTER_VALUES:
            raise InvalidInput(f"A request may name {limits.FILTER_VALUES:,} ids. Split it into several.")
        tests: list[object] = [] if self.where is None else [self.where]
        tests += [] if self.where_document is None else [_convert_document_filter(self.where_document)]
        where = parse_where({"$and": tests} if len(tests) > 1 else tests[0]) if tests else None
        return Filter(ids=None if self.ids is None else tuple(self.ids), where=where)


class Deletion(FilterBody):
    limit: Count | None = None


class Get(FilterBody):
    limit: Count | None = None
    offset: Count | None = None
    include: list[Part] = Field(["documents", "metadatas"], max_length=10)


class Query(FilterBody):
    query_embeddings: list[Numbers] = Field(fail_fast=True)
    n_results: Count | None = None
    include: list[Part] = Field(["documents", "metadatas", "distances"], max_length=10)

    def vectors(self) -> "list[array[float]]":
        _require_batch(len(self.query_embeddings))
        return [validate_vector(vector) for vector in self.query_embeddings]


def _require_batch(size: int) -> None:
    if size > BATCH_ITEMS:
        raise BatchTooLarge(f"Batch size of {size} is greater than max batch size of {BATCH_ITEMS}.")


def _parse_vector(embedding: str | list[float] | None) -> "array[float] | None":
    if not isinstance(embedding, str):
        return None if embedding is None else validate_vector(embedding)
    try:
        return array("f", base64.b64decode(embedding, validate=True))
    except ValueError:
        raise InvalidInput("An embedding is a list of numbers, or base64 of 32-bit floats.") from None


def _convert_document_filter(test: object) -> object:
    """Convert a `where_document` filter to a `where` filter."""
    if isinstance(test, dict) and len(test) == 1:
        [(operator, parts)] = test.items()
        if operator in ("$and", "$or") and isinstance(parts, list):
            return {operator: [_convert_document_filter(part) for part in parts]}
    return {"#document": test}


def validate_collection_name(name: str) -> str:
    is_address = False
    with suppress(ValueError):
        is_address = bool(ipaddress.ip_address(name))
    if not _NAME.fullmatch(name) or ".." in name or is_address:
        raise InvalidInput(
            "Validation error: name: Expected a name containing 3-512 characters from [a-zA-Z0-9._-], "
            "starting and ending with a character in [a-zA-Z0-9], without two consecutive periods, "
            f"that is not an IP address. Got: {abbreviate(name)}"
        )
    return name


def validate_metadata(metadata: Object) -> Object:
    for key, value in metadata.items():
        if not key or key[0] in "#$":
            raise InvalidInput(f"A metadata key cannot be empty or start with # or $. Got: {abbreviate(key)}")
        if type(value) not in _SCALARS and value is not None and not _is_compound(value):
            raise InvalidInput(
                f"The metadata value of {abbreviate(key)} must be a string, a number, a boolean, "
                "or a non-empty list of one of those."
            )
    return metadata


def _is_compound(value: object) -> bool:
    if isinstance(value, list):
        types = set(map(type, value))
        return types == {int, float} or (len(types) == 1 and types <= _SCALARS)
    return isinstance(value, dict) and value.get("#type") == "sparse_vector"


class Call(NamedTuple):
    """One HTTP request, as passed to a handler."""

    storage: Storage
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: bytes

    @property
    def tenant(self) -> str:
        return self.path["tenant"]

    @property
    def database(self) -> Database:
        return Database(self.tenant, self.path["database"])

    @property
    def id(self) -> str:
        return self.path["id"]

    @property
    def page(self) -> slice:
        offset, limit = self._count("offset") or 0, self._count("limit")
        return slice(offset, None if limit is None else offset + limit)

    def _count(self, name: str) -> int | None:
        value = self.query.get(name)
        if value and not (value.isdecimal() and len(value) < 19):
            raise InvalidInput(f"{name} must be a whole number, not {abbreviate(value)}.")
        return int(value) if value else None


# A collection's configuration and schema. Only the distance has an effect, since perdure has no HNSW index.
# The rest is stored and returned, because a client rebuilds its embedding function from it. In a rescued
# collection it has the form that Chroma's own tables use.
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


def _get_nested(tree: Any, *path: str) -> Object:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return {key: value for key, value in tree.items() if value is not None} if isinstance(tree, dict) else {}


def _merge(base: Object, over: Object) -> Object:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)}
    return base | {
        key: _merge(base[key], over[key]) if key in both else over[key] for key in _get_nested(over)
    }


def _collect_hnsw(configuration: Object, metadata: Object) -> Object:
    """Collect the HNSW settings from all the fields that can hold them. Later ones take priority."""
    index = _get_nested(configuration, "schema", *_VECTOR_INDEX)
    return {
        **{name: metadata[key] for key, name in _IN_METADATA.items() if key in metadata},
        **_get_nested({"space": _get_nested(configuration, "spann").get("space")}),
        **_get_nested(configuration, "vector_index", "hnsw"),
        **_get_nested(index, "hnsw"),
        **_get_nested({"space": index.get("space")}),
        **_get_nested(configuration, "hnsw"),
    }


def _validate_hnsw(hnsw: Object) -> Object:
    for name, value in hnsw.items():
        is_number = name in _HNSW and type(value) in (int, type(_HNSW[name])) and value >= 0
        if not is_number and (name != "space" or value not in get_args(Distance)):
            raise InvalidInput(
                f"Failed to parse hnsw parameters: {abbreviate(name)} cannot be {abbreviate(value)}."
            )
    return hnsw


def _find_embedding_function(configuration: Object) -> Object:
    """Return the client's embedding function. Clients fail if it lacks a type, name or config."""
    given = _get_nested(configuration, "embedding_function")
    in_schema = _get_nested(configuration, "schema", *_VECTOR_INDEX, "embedding_function")
    if known := [one for one in (given, in_schema) if {"type", "name", "config"} <= one.keys()]:
        return known[0]
    return {"type": "legacy"} if given or in_schema.get("type") == "legacy" else {}


def make_configuration(
    configuration: Object, schema: Object | None, metadata: Object
) -> tuple[Distance, Object]:
    if unknown := [key for key in metadata if key.startswith("hnsw:") and key not in _IN_METADATA]:
        raise InvalidInput(f"Failed to parse hnsw parameters: there is no {abbreviate(unknown[0])}.")
    if _get_nested(configuration, "hnsw") and _get_nested(configuration, "spann"):
        raise InvalidInput("Multiple vector index configurations provided. Give hnsw or spann.")
    given = configuration | {"schema": schema}
    hnsw = _validate_hnsw(_collect_hnsw(given, metadata))
    return hnsw.get("space", "l2"), _get_nested(
        {"hnsw": hnsw, "embedding_function": _find_embedding_function(given), "schema": schema}
    )


def update_configuration(collection: Collection, changes: Object) -> Object:
    hnsw = _validate_hnsw(_get_nested(changes, "hnsw"))
    if hnsw.get("space", collection.distance) != collection.distance:
        raise InvalidInput("Changing the distance of a collection is not supported. Make a new collection.")
    old = collection.configuration
    function = _find_embedding_function(changes) or _find_embedding_function(old)
    return old | {"hnsw": _collect_hnsw(old, collection.metadata) | hnsw, "embedding_function": function}


def describe_collection(name: str, collection: Collection) -> Object:
    hnsw = _HNSW | _collect_hnsw(collection.configuration, collection.metadata)
    function = _find_embedding_function(collection.configuration) or None
    index = {"space": collection.distance, "hnsw": {key: hnsw[key] for key in _HNSW}}
    return {
        "id": collection.id,
        "name": name,
        "configuration_json": {
            "hnsw": {"space": collection.distance} | {key: hnsw[key] for key in _SHOWN},
            "spann": None,
            "embedding_function": function,
        },
        "schema": _build_schema(
            _get_nested(collection.configuration, "schema"),
            index | _get_nested({"embedding_function": function}),
        ),
        "metadata": collection.metadata or None,
        "dimension": collection.dimension,
        "tenant": collection.tenant,
        "database": collection.database,
        "log_position": 0,
        "version": 0,
    }


def _build_schema(given: Object, index: Object) -> Object:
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
    schema = _merge(usual, given)
    embedding = {"float_list": {"vector_index": switch(True, source_key="#document", **index)}}
    return schema | {
        "defaults": _get_nested(schema, "defaults")
        | {"float_list": {"vector_index": switch(False, **index)}},
        "keys": _get_nested(schema, "keys") | {"#embedding": embedding},
    }
