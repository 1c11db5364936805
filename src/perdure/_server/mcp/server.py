"""The official SDK's server, with perdure's tools, over a stream of lines."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

import perdure
from perdure._base.redaction import redact
from perdure._daemon.relay import MESSAGE_BYTES, untouched
from perdure._server.activity import Activity
from perdure._server.log import explained
from perdure._server.mcp import tools
from perdure._server.mcp.tool import Caller
from perdure._server.service import Service

LINE_BYTES = MESSAGE_BYTES + 1024


def build(service: Callable[[], Service], place: str | None, work: Activity) -> Server[Any]:
    """`place` is the agent's working folder, where that is known."""

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listing() for tool in tools.TOOLS.values()])

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := tools.TOOLS.get(params.name)) is None:
            message = f"There is no tool {params.name[:60]!r}. The tools are {', '.join(tools.TOOLS)}."
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            with work.during():
                text = await anyio.to_thread.run_sync(
                    lambda: tool.called_with(params.arguments or {}).run(Caller(service(), place))
                )
        except Exception as error:  # noqa: BLE001
            return _result(explained(error, params.name), is_error=True)
        return _result(text, is_error=False)

    return Server(
        "perdure",
        version=perdure.__version__,
        instructions=tools.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    """Text alone: given structured content too, some clients show the model one half and some the other.

    What was read from the store is masked already. This also covers what a write or an error gives back.
    """
    content = types.TextContent(type="text", text=redact(text).encode(errors="backslashreplace").decode())
    return types.CallToolResult(content=[content], is_error=is_error)


class _Lines:
    """A socket as the two text files that the SDK's stdio transport reads and writes."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stopping: threading.Event
    ) -> None:
        self._reader, self._writer, self._stopping = reader, writer, stopping

    async def __aiter__(self) -> AsyncIterator[str]:
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                if self._stopping.is_set():
                    await self.write(untouched(line))
                else:
                    yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()


async def serve_lines(
    server: Server[Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stopping: threading.Event
) -> None:
    lines = cast(Any, _Lines(reader, writer, stopping))
    async with stdio_server(lines, lines) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class InProcess:
    """A server in a thread of the relay, for where no daemon runs. It neither watches nor keeps house."""

    def __init__(self, folder: str, place: str | None) -> None:
        self._folder = folder
        self._opening = threading.Lock()
        self._service: Service | None = None
        self.connection, self._inner = socket.socketpair()
        threading.Thread(target=asyncio.run, args=[self._serve(place)], daemon=True).start()

    def _open(self) -> Service:
        """At the first call, so that a store which cannot be opened is an error that the agent reads."""
        with self._opening:
            self._service = self._service or Service(self._folder)
            return self._service

    async def _serve(self, place: str | None) -> None:
        with self._inner:
            reader, writer = await asyncio.open_unix_connection(sock=self._inner, limit=LINE_BYTES)
            await serve_lines(build(self._open, place, Activity()), reader, writer, threading.Event())

    def close(self) -> None:
        if self._service:
            self._service.close(seconds=2)
            if self._service.embedding.is_working:  # Python would abort that thread, in the model.
                os._exit(0)
