"""Chroma's routes and errors. Bodies and replies may be large, so they are handled off the event loop."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orjson
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from perdure._base import errors
from perdure._ext.chroma_api import admin, data
from perdure._ext.chroma_api.bodies import BatchTooLarge, Call
from perdure._ext.chroma_api.catalogue import Exists, Home
from perdure._ext.chroma_api.items import BATCH_ITEMS
from perdure._storage.protocol import Storage

Handler = Callable[[Call], object]
Describe = Callable[[Exception, str], str]

# Apart, so that writers who wait for the turn hold up no reader. Each thread has a page cache of its own.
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


def _refusing(status: int, message: str) -> Handler:
    def refuse(_: Call) -> None:
        raise HTTPException(status, message)

    return refuse


def _saying(answer: object) -> Handler:
    return lambda _: answer


def _heartbeat(_: Call) -> object:
    return {"nanosecond heartbeat": time.time_ns()}


def _health(call: Call) -> object:
    with call.storage.read() as reader:
        reader.collections()
    return {"is_executor_ready": True, "is_log_client_ready": True}


_READS: dict[str, Handler] = {
    f"POST {_C}/query": data.query,
    f"POST {_C}/get": data.get,
    f"GET {_D}/collections/by-id/{{id}}": admin.get_collection_by_id,
    f"GET {_C}/count": data.count,
    f"GET {_D}/collections/{{name}}": admin.get_collection,
    f"GET {_D}/collections": admin.list_collections,
    f"GET {_D}/collections_count": admin.count_collections,
    f"GET {_D}": admin.get_database,
    f"GET {_T}/databases": admin.list_databases,
    f"GET {_T}": admin.get_tenant,
    "GET /api/v2/healthcheck": _health,
}
_WRITES: dict[str, Handler] = {
    f"POST {_C}/add": partial(data.write, "add"),
    f"POST {_C}/upsert": partial(data.write, "upsert"),
    f"POST {_C}/update": partial(data.write, "update"),
    f"POST {_C}/delete": data.delete,
    f"POST {_D}/collections": admin.create_collection,
    f"PUT {_C}": admin.modify_collection,
    f"DELETE {_D}/collections/{{name}}": admin.delete_collection,
    f"POST {_T}/databases": admin.create_database,
    f"DELETE {_D}": admin.delete_database,
    "POST /api/v2/tenants": admin.create_tenant,
    f"PATCH {_T}": admin.update_tenant,
}
_FIXED = {
    "/api/v1/version": "1.0.0",  # As every Chroma 1.x says.
    "/api/v2/version": "1.0.0",
    "/api/v2/pre-flight-checks": {"max_batch_size": BATCH_ITEMS, "supports_base64_encoding": True},
    "/api/v2/auth/identity": {"user_id": "", "tenant": Home().tenant, "databases": [Home().database]},
}
_DISTRIBUTED = (
    *("search", "fork", "fork_count", "indexing_status"),
    *("functions/{name}", "attached_functions/{name}/detach"),
)
_unsupported = _refusing(501, "Not implemented: this is unsupported for local Chroma too.")
_gone = _refusing(410, "The v1 API is deprecated. Use a client of the v2 API.")
_no_reset = _refusing(403, "Reset is disabled by config. Start the server with --allow-reset.")
_AT_ONCE: dict[str, Handler] = {
    **{
        f"GET {version}{name}": _heartbeat
        for version in ("/api/v2", "/api/v1")
        for name in ("", "/heartbeat")
    },
    **{f"GET {path}": _saying(answer) for path, answer in _FIXED.items()},
    **{f"GET,POST {_C}/{rest}": _unsupported for rest in _DISTRIBUTED},
    "GET,POST,PUT,DELETE /api/v1/{rest:path}": _gone,
}


def build(storage: Storage, allow_reset: bool, describe: Describe) -> Starlette:
    def route(address: str, handler: Handler, threads: ThreadPoolExecutor | None) -> Route:
        methods, path = address.split()
        work = partial(_answer, describe, handler, 201 if path.endswith("/add") else 200)

        async def endpoint(request: Request) -> Response:
            call = Call(storage, request.path_params, request.query_params, await request.body())
            if threads is None:
                return work(call)
            return await asyncio.get_running_loop().run_in_executor(threads, work, call)

        return Route(path, endpoint, methods=methods.split(","))

    async def refused(_: Request, error: Exception) -> Response:
        return _failure(error, describe)

    reading, writing = ThreadPoolExecutor(_READING_THREADS), ThreadPoolExecutor(_WRITING_THREADS)
    writes = _WRITES | {"POST /api/v2/reset": admin.reset if allow_reset else _no_reset}
    groups = ((_READS, reading), (writes, writing), (_AT_ONCE, None))
    routes = [route(*one, threads) for handlers, threads in groups for one in handlers.items()]
    return Starlette(routes=routes, exception_handlers={HTTPException: refused, ClientDisconnect: refused})


def _answer(describe: Describe, handler: Handler, status: int, call: Call) -> Response:
    try:
        result = handler(call)
        if handler in (data.query, data.get):
            return _json(orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY), status)
        return _json(to_json({} if result is None else result), status)
    except Exception as error:  # noqa: BLE001
        return _failure(error, describe)


def _failure(error: Exception, describe: Describe) -> Response:
    """A client picks its exception by the name in `error`, not by the status."""
    if isinstance(error, ValidationError):
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"][:2])) or "body"
        status, name, message = (
            422,
            "ChromaError",
            f"Failed to deserialize the JSON body: {place}: {fault['msg']}",
        )
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        name = {404: "NotFoundError", 410: "Unimplemented"}.get(status, "ChromaError")
    elif isinstance(error, ClientDisconnect):
        status, name, message = 400, "ChromaError", "The request was cut short."
    else:
        status, name = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
        message = describe(error, "A request of Chroma's API")
    response = _json(to_json({"error": name, "message": message}), status)
    response.headers["chroma-trace-id"] = os.urandom(16).hex()
    return response


def _json(body: bytes, status: int) -> Response:
    return Response(body, status, media_type="application/json")
