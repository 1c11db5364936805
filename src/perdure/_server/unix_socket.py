"""The daemon's Unix socket. A connection makes one call, or becomes an MCP session."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import perdure
from perdure._agents.context import build_context
from perdure._base.errors import Error
from perdure._base.serialization import to_json
from perdure._daemon import paths
from perdure._daemon.client import HEARTBEAT_SECONDS, Unreachable
from perdure._server import auth
from perdure._server.log import describe_error
from perdure._server.mcp import server as mcp_server
from perdure._server.service import SPOOL_JOB, Activity, Service

_REQUEST_SECONDS = 10.0
_WAITING_CONNECTIONS = 1024


def _search(service: Service, **arguments: Any) -> dict[str, Any]:
    if arguments.get("mode", "hybrid") in ("hybrid", "semantic") and not service.embeddings.is_ready():
        raise Unreachable("The daemon has no model yet.")  # A command waits for the download by itself.
    hits = service.store.search(**arguments)
    return {"hits": to_json(hits), "pending": hits.pending, "notices": hits.notices}


# What commands and hooks may ask. Each takes the service and returns plain JSON values.
_METHODS: dict[str, Callable[..., Any]] = {
    "search": _search,
    "context": lambda service, **event: build_context(service.store, **event),
    "drain": lambda service: service.scheduler.trigger(SPOOL_JOB),
}


class Listener:
    def __init__(self, service: Service, token: str, clients: Activity, work: Activity) -> None:
        self._service = service
        self._token = token
        self._clients = clients
        self._work = work
        self._path = paths.socket(service.folder)
        self._connections: set[asyncio.StreamWriter] = set()

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(
            self._serve, self._path, limit=mcp_server.LINE_BYTES, backlog=_WAITING_CONNECTIONS
        )
        os.chmod(self._path, 0o600)
        self._inode = os.stat(self._path).st_ino

    def is_in_place(self) -> bool:
        """Whether the socket file still exists. Programs that clean /tmp may remove it."""
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def stop_accepting(self) -> None:
        if self.is_in_place():
            os.unlink(self._path)
        self._server.close()

    def close_connections(self) -> None:
        for connection in self._connections:
            connection.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        try:
            with suppress(ConnectionError, asyncio.CancelledError):  # The caller or the daemon is exiting.
                await self._handle(reader, writer)
        finally:
            self._connections.remove(writer)
            writer.close()

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            method, params = self._validate(await _request(reader))
            result = None if method in ("ping", "mcp") else await self._call(method, params, writer)
        except Error as error:
            await _send(writer, {"error": type(error).__name__, "message": str(error)})
            return
        await _send(writer, {"result": result})
        if method == "mcp":
            with self._clients.during():
                server = mcp_server.build(lambda: self._service, params.get("place"), self._work)
                await mcp_server.serve_lines(server, reader, writer, self._service.stopping)

    def _validate(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Check the token, version, model and method. The version and the model are optional."""
        if not auth.is_token(request.get("token"), self._token):
            raise Unreachable("The daemon has another token. Run `perdure daemon restart`.")
        if request.get("version", perdure.__version__) != perdure.__version__:
            raise Unreachable(f"The daemon is version {perdure.__version__}. Run `perdure daemon restart`.")
        store = self._service.store
        if request.get("model", store.config.model) != store.config.model:
            raise Unreachable(f"The daemon uses another model, {store.embeddings.model_name}.")
        method, params = request.get("method"), request.get("params")
        if method not in ("ping", "mcp", *_METHODS) or not isinstance(params, dict):
            raise Unreachable("The daemon has no such method. Run `perdure daemon restart`.")
        return method, params

    async def _call(self, method: str, params: dict[str, Any], writer: asyncio.StreamWriter) -> Any:
        with self._clients.during(), self._work.during():
            call = asyncio.create_task(asyncio.to_thread(_METHODS[method], self._service, **params))
            while not (await asyncio.wait([call], timeout=HEARTBEAT_SECONDS))[0]:
                if not writer.is_closing():
                    writer.write(b" ")
            try:
                return call.result()
            except Error:
                raise
            except Exception as error:
                raise Error(describe_error(error, method)) from error


async def _request(reader: asyncio.StreamReader) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, TimeoutError):
        async with asyncio.timeout(_REQUEST_SECONDS):
            if isinstance(request := json.loads(await reader.readline()), dict):
                return request
    raise Unreachable(f"A request is a JSON object on one line of at most {mcp_server.LINE_BYTES:,} bytes.")


async def _send(writer: asyncio.StreamWriter, reply: dict[str, Any]) -> None:
    writer.write(json.dumps(reply).encode() + b"\n")
    await writer.drain()
