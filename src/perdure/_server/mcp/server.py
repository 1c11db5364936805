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
from perdure._daemon.relay import MESSAGE_BYTES, format_not_run_notice
from perdure._server.log import describe_error
from perdure._server.mcp import tools
from perdure._server.mcp.tool import Caller
from perdure._server.service import Activity, Service

LINE_BYTES = MESSAGE_BYTES + 1024


def build(service: Callable[[], Service], working_folder: str | None, work: Activity) -> Server[Any]:
    """`working_folder` is the agent's working folder, where that is known."""

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listing() for tool in tools.TOOLS.values()])

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := tools.TOOLS.get(params.name)) is None:
            message = f"There is no tool {params.name[:60]!r}. The tools are {', '.join(tools.TOOLS)}."
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            with work.during():
                text = await anyio.to_thread.run_sync(
                    lambda: tool.from_arguments(params.arguments or {}).run(Caller(service(), working_folder))
                )
        except Exception as error:  # noqa: BLE001
            return _build_result(describe_error(error, params.name), is_error=True)
        return _build_result(text, is_error=False)

    return Server(
        "perdure",
        version=perdure.__version__,
        instructions=tools.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _build_result(text: str, *, is_error: bool) -> types.CallToolResult:
    """Return only text. Given structured content too, clients differ in which one they show the model.

    Text read from the store is already masked. Masking here also covers replies to writes, and errors.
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
                    await self.write(format_not_run_notice(line))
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
    """A server in a thread of the relay, used when no daemon runs. It does no watching or maintenance."""

    def __init__(self, folder: str, working_folder: str | None) -> None:
        self._folder = folder
        self._opening = threading.Lock()
        self._service: Service | None = None
        self.connection, self._inner = socket.socketpair()
        threading.Thread(target=asyncio.run, args=[self._serve(working_folder)], daemon=True).start()

    def _open(self) -> Service:
        """Open the store at the first call, so that the agent sees the error if that fails."""
        with self._opening:
            self._service = self._service or Service(self._folder)
            return self._service

    async def _serve(self, working_folder: str | None) -> None:
        with self._inner:
            reader, writer = await asyncio.open_unix_connection(sock=self._inner, limit=LINE_BYTES)
            await serve_lines(
                build(self._open, working_folder, Activity()), reader, writer, threading.Event()
            )

    def close(self) -> None:
        if self._service:
            self._service.close(seconds=2)
            if self._service.embedding.is_working:  # A normal exit would abort inside the model.
                os._exit(0)
