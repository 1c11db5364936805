"""Chroma's routes and errors. Bodies and replies may be large, so they are handled off the event loop."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from perdure._base import errors, limits
from perdure._base.errors import InvalidInput, NotFound
from perdure._base.records import Collection
from perdure._ext.chroma_api import bodies, catalogue, items
from perdure._ext.chroma_api.bodies import BatchTooLarge, Call, Object, Part
from perdure._ext.chroma_api.catalogue import Database, Exists
from perdure._ext.chroma_api.items import BATCH_ITEMS
from perdure._storage.protocol import Storage


def reset(call: Call) -> bool:
    catalogue.reset(call.storage)
    return True


def create_tenant(call: Call) -> None:
    catalogue.create_tenant(call.storage, bodies.Named.model_validate_json(call.body).validate_name())


def get_tenant(call: Call) -> Object:
    return {"name": call.tenant, "resource_name": catalogue.get_tenant_alias(call.storage, call.tenant)}


def update_tenant(call: Call) -> None:
    alias = bodies.Alias.model_validate_json(call.body).resource_name
    catalogue.set_tenant_alias(call.storage, call.tenant, alias)


def _describe_database(key: Database) -> Object:
    return {"id": key.id, "name": key.database, "tenant": key.tenant}


def create_database(call: Call) -> None:
    catalogue.create_database(
        call.storage, Database(call.tenant, bodies.Named.model_validate_json(call.body).validate_name())
    )


def list_databases(call: Call) -> list[Object]:
    return [_describe_database(key) for key in catalogue.list_databases(call.storage, call.tenant)[call.page]]


def get_database(call: Call) -> Object:
    return _describe_database(catalogue.get_database(call.storage, call.database))


def delete_database(call: Call) -> None:
    catalogue.drop_database(call.storage, call.database)


def _clean_metadata(metadata: Object) -> Object:
    if not metadata:
        raise InvalidInput("Validation error: metadata: Metadata cannot be empty")
    return {key: value for key, value in bodies.validate_metadata(metadata).items() if value is not None}


def create_collection(call: Call) -> Object:
    body = bodies.NewCollection.model_validate_json(call.body)
    metadata = {} if body.metadata is None else _clean_metadata(body.metadata)
    distance, configuration = bodies.make_configuration(body.configuration or {}, body.layout, metadata)
    wanted = Collection(
        bodies.validate_collection_name(body.name),
        distance=distance,
        metadata=metadata,
        tenant=call.database.tenant,
        database=call.database.database,
        configuration=configuration,
    )
    return bodies.describe_collection(
        body.name, catalogue.create(call.storage, wanted, or_get=body.get_or_create)
    )


def _list_collections(call: Call) -> list[tuple[str, Collection]]:
    return list(catalogue.list_collections(call.storage, call.database).items())


def list_collections(call: Call) -> list[Object]:
    return [bodies.describe_collection(*one) for one in _list_collections(call)[call.page]]


def count_collections(call: Call) -> int:
    return len(_list_collections(call))


def get_collection(call: Call) -> Object:
    return bodies.describe_collection(
        call.path["name"], catalogue.get(call.storage, call.database, call.path["name"])
    )


def get_collection_by_id(call: Call) -> Object:
    for name, collection in _list_collections(call):
        if collection.id == call.id:
            return bodies.describe_collection(name, collection)
    raise NotFound(f"Collection [{call.id}] does not exist")


def modify_collection(call: Call) -> None:
    body = bodies.Modification.model_validate_json(call.body)
    name = None if body.new_name is None else bodies.validate_collection_name(body.new_name)
    metadata = None if body.new_metadata is None else _clean_metadata(body.new_metadata)
    changes = body.new_configuration or {}
    catalogue.modify(
        call.storage, call.id, name, metadata, lambda old: bodies.update_configuration(old, changes)
    )


def delete_collection(call: Call) -> None:
    catalogue.drop(call.storage, call.database, call.path["name"])


_REPLY_BYTES = 512 * limits.MB
_BYTES_OF_A_NUMBER = 12
_PARTS: tuple[Part, ...] = ("embeddings", "documents", "uris", "metadatas")


def write(mode: items.Mode, call: Call) -> None:
    items.write(call.storage, call.id, bodies.Batch.model_validate_json(call.body).items(mode), mode)


def delete(call: Call) -> Object:
    body = bodies.Deletion.model_validate_json(call.body)
    where_filter = body.to_filter()
    if body.limit is not None and where_filter.where is None:
        raise InvalidInput("limit can only be specified when a where clause is provided")
    return {"deleted": items.delete(call.storage, call.id, where_filter, body.limit)}


def count(call: Call) -> int:
    return items.count(call.storage, call.id)


def get(call: Call) -> Object:
    body = bodies.Get.model_validate_json(call.body)
    where_filter, reply = body.to_filter(), _Reply([part for part in _PARTS if part in body.include])
    found = items.get(
        call.storage, call.id, where_filter, body.limit, body.offset or 0, with_vectors=reply.has_vectors
    )
    with closing(found):
        return dict.fromkeys(_PARTS) | reply.columns(found) | {"include": body.include}


def query(call: Call) -> Object:
    body = bodies.Query.model_validate_json(call.body)
    vectors, where_filter, reply = body.vectors(), body.to_filter(), _Reply(body.include)
    limit = 10 if body.n_results is None else body.n_results
    found = items.query(call.storage, call.id, vectors, where_filter, limit, with_vectors=reply.has_vectors)
    with closing(found):
        answers = list(map(reply.columns, found))
    columns = {part: [answer[part] for answer in answers] for part in ("ids", *body.include)}
    return dict.fromkeys((*_PARTS, "distances")) | columns | {"include": body.include}


class _Reply:
    """Converts items to Chroma's columns. Raises when the reply gets too large."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.has_vectors = "embeddings" in parts
        self._parts = parts
        self._bytes_left = _REPLY_BYTES

    def columns(self, found: Iterable[items.Item]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {part: [] for part in ("ids", *self._parts)}
        for item in found:
            for part, text in (("ids", item.id), ("documents", item.text), ("uris", item.uri)):
                if part in columns:
                    columns[part].append(text)
                    self._bytes_left -= len(text or "")
            if item.vector is not None:  # As 32-bit floats they are written as 0.1, not as 0.10000000149.
                columns["embeddings"].append(np.array(item.vector, np.float32))
                self._bytes_left -= _BYTES_OF_A_NUMBER * len(item.vector)
            if "metadatas" in columns:
                metadata = to_json(item.metadata)
                columns["metadatas"].append(orjson.Fragment(metadata))
                self._bytes_left -= len(metadata)
            if "distances" in columns:
                columns["distances"].append(item.distance)
            if self._bytes_left < 0:
                raise InvalidInput(
                    f"A reply may have {_REPLY_BYTES // limits.MB} MB. Ask for less at a time."
                )
        return columns


Handler = Callable[[Call], object]
Describe = Callable[[Exception, str], str]

# Separate pools, so that writers waiting for the write lock block no reader. Each thread has its own cache.
_READING_THREADS, _WRITING_THREADS = 4, 4
_T = "/api/v2/tenants/{tenant}"
_D = f"{_T}/databases/{{database}}"
_C = f"{_D}/collections/{{id}}"
_ERRORS = {
    Exists: (409, "ChromaError"),
    BatchTooLarge: (400, "BatchSizeExceededError"),
    errors.InvalidInput: (400, "InvalidArgumentError"),
    errors.NotFound: (404, "NotFoundError"),
    errors.NotAllowed: (403, "ChromaError"),
    errors.Error: (503, "InternalError"),  # The store is busy, full or damaged.
    Exception: (500, "InternalError"),
}


def _make_error_handler(status: int, message: str) -> Handler:
    def refuse(_: Call) -> None:
        raise HTTPException(status, message)

    return refuse


def _make_constant_handler(answer: object) -> Handler:
    return lambda _: answer


def _heartbeat(_: Call) -> object:
    return {"nanosecond heartbeat": time.time_ns()}


def _health(call: Call) -> object:
    with call.storage.read() as reader:
        reader.collections()
    return {"is_executor_ready": True, "is_log_client_ready": True}


_READS: dict[str, Handler] = {
    f"POST {_C}/query": query,
    f"POST {_C}/get": get,
    f"GET {_D}/collections/by-id/{{id}}": get_collection_by_id,
    f"GET {_C}/count": count,
    f"GET {_D}/collections/{{name}}": get_collection,
    f"GET {_D}/collections": list_collections,
    f"GET {_D}/collections_count": count_collections,
    f"GET {_D}": get_database,
    f"GET {_T}/databases": list_databases,
    f"GET {_T}": get_tenant,
    "GET /api/v2/healthcheck": _health,
}
_WRITES: dict[str, Handler] = {
    f"POST {_C}/add": partial(write, "add"),
    f"POST {_C}/upsert": partial(write, "upsert"),
    f"POST {_C}/update": partial(write, "update"),
    f"POST {_C}/delete": delete,
    f"POST {_D}/collections": create_collection,
    f"PUT {_C}": modify_collection,
    f"DELETE {_D}/collections/{{name}}": delete_collection,
    f"POST {_T}/databases": create_database,
    f"DELETE {_D}": delete_database,
    "POST /api/v2/tenants": create_tenant,
    f"PATCH {_T}": update_tenant,
}
_FIXED = {
    "/api/v1/version": "1.0.0",  # As every Chroma 1.x says.
    "/api/v2/version": "1.0.0",
    "/api/v2/pre-flight-checks": {"max_batch_size": BATCH_ITEMS, "supports_base64_encoding": True},
    "/api/v2/auth/identity": {"user_id": "", "tenant": Database().tenant, "databases": [Database().database]},
}
_DISTRIBUTED = (
    *("search", "fork", "fork_count", "indexing_status"),
    *("functions/{name}", "attached_functions/{name}/detach"),
)
_unsupported = _make_error_handler(501, "Not implemented: this is unsupported for local Chroma too.")
_gone = _make_error_handler(410, "The v1 API is deprecated. Use a client of the v2 API.")
_no_reset = _make_error_handler(403, "Reset is disabled by config. Start the server with --allow-reset.")
_WITHOUT_STORAGE: dict[str, Handler] = {
    **{
        f"GET {version}{name}": _heartbeat
        for version in ("/api/v2", "/api/v1")
        for name in ("", "/heartbeat")
    },
    **{f"GET {path}": _make_constant_handler(answer) for path, answer in _FIXED.items()},
    **{f"GET,POST {_C}/{rest}": _unsupported for rest in _DISTRIBUTED},
    "GET,POST,PUT,DELETE /api/v1/{rest:path}": _gone,
}


def build(storage: Storage, allow_reset: bool, describe: Describe) -> Starlette:
    def route(spec: str, handler: Handler, threads: ThreadPoolExecutor | None) -> Route:
        methods, path = spec.split()
        work = partial(_handle, describe, handler, 201 if path.endswith("/add") else 200)

        async def endpoint(request: Request) -> Response:
            call = Call(storage, request.path_params, request.query_params, await request.body())
            if threads is None:
                return work(call)
            return await asyncio.get_running_loop().run_in_executor(threads, work, call)

        return Route(path, endpoint, methods=methods.split(","))

    async def handle_error(_: Request, error: Exception) -> Response:
        return _make_error_response(error, describe)

    reading, writing = ThreadPoolExecutor(_READING_THREADS), ThreadPoolExecutor(_WRITING_THREADS)
    writes = _WRITES | {"POST /api/v2/reset": reset if allow_reset else _no_reset}
    groups = ((_READS, reading), (writes, writing), (_WITHOUT_STORAGE, None))
    routes = [route(*one, threads) for handlers, threads in groups for one in handlers.items()]
    return Starlette(
        routes=routes, exception_handlers={HTTPException: handle_error, ClientDisconnect: handle_error}
    )


def _handle(describe: Describe, handler: Handler, status: int, call: Call) -> Response:
    """Run a handler. One that returns None is answered with `{}`."""
    try:
        result = handler(call)
        if handler in (query, get):
            return _make_json_response(orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY), status)
        return _make_json_response(to_json({} if result is None else result), status)
    except Exception as error:  # noqa: BLE001
        return _make_error_response(error, describe)


def _make_error_response(error: Exception, describe: Describe) -> Response:
    """Build an error reply. Clients choose their exception from the name in `error`, not the status."""
    if isinstance(error, ValidationError):
        first = error.errors(include_input=False)[0]
        field = ".".join(map(str, first["loc"][:2])) or "body"
        status, name, message = (
            422,
            "ChromaError",
            f"Failed to deserialize the JSON body: {field}: {first['msg']}",
        )
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        name = {404: "NotFoundError", 410: "Unimplemented"}.get(status, "ChromaError")
    elif isinstance(error, ClientDisconnect):
        status, name, message = 400, "ChromaError", "The request was incomplete."
    else:
        status, name = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
        message = describe(error, "A request of Chroma's API")
    response = _make_json_response(to_json({"error": name, "message": message}), status)
    response.headers["chroma-trace-id"] = os.urandom(16).hex()
    return response


def _make_json_response(body: bytes, status: int) -> Response:
    return Response(body, status, media_type="application/json")
