"""`perdure mcp`: copies an agent's lines to the MCP server in the daemon, and its lines back.

Clients do not restart a server that dies, so the relay outlives the daemon. It connects again at the next
message, replays the handshake, and retries or fails every request that was in progress.
"""

from __future__ import annotations

import _socket
import json
import os
import re
import select
import sys
import time

import perdure
from perdure._base import errors
from perdure._base.config import read_config
from perdure._daemon import client, lifecycle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MESSAGE_BYTES = 4 * 1024 * 1024
# The MCP tools take their annotations from these lists. The relay cannot import the tools: that is slow.
READ_ONLY_TOOLS = ("search", "get", "ask", "agenda", "brief", "status", "symbol", "why")
# Only these are retried on the next daemon, because calling them twice has the same effect as once.
IDEMPOTENT_TOOLS = (*READ_ONLY_TOOLS, "remember", "index")

_CONNECT_SECONDS = 1.0
# After this long without a reply, ping the daemon. If the ping also takes this long, the daemon is frozen.
_SILENCE_SECONDS = 3.0
# How long replies are awaited once the input has ended.
_FINAL_REPLY_SECONDS = 5.0
_REPLAY_ID = "perdure-relay-handshake"
_UNTOUCHED = "perdure/untouched"
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]{0,100}")'
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_TOO_LONG = f"A message may have {MESSAGE_BYTES >> 20} MB at most. Put long text in a file and index that."
_INTERRUPTED = "perdure's daemon stopped during this request, which may or may not have taken effect."


class _Request:
    def __init__(self, line: bytes, message: dict[str, Any]) -> None:
        self.line = line
        self.is_tool_call = message["method"] == "tools/call"
        self.is_safe_to_retry = not self.is_tool_call or _get_parameter(message, "name") in IDEMPOTENT_TOOLS
        self.is_repeated = False  # Retry only once: the request may be what crashes the daemon.


class Relay:
    """`serve_here` starts a server in this process and returns a connection to it."""

    def __init__(
        self, folder: str, working_folder: str | None, serve_here: Callable[[], _socket.socket]
    ) -> None:
        self._folder = folder
        self._working_folder = working_folder
        self._serve_here = serve_here
        self._server: _socket.socket | None = None
        self._is_here = False
        self._was_connected = False
        self._last_reply_at = time.monotonic()
        self._from_client, self._to_server, self._from_server = bytearray(), bytearray(), bytearray()
        self._oversized: bytes | None = None
        self._requests: dict[str | int, _Request] = {}
        self._initialize = self._initialized = b""
        # Whatever a library prints, even straight to the descriptor, goes to stderr and not to the client.
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def run(self) -> None:
        self._connect()
        while self._step(reading=True):
            pass
        if self._from_client.strip():
            self._read_client(b"\n")
        deadline = time.monotonic() + _FINAL_REPLY_SECONDS
        while self._requests and time.monotonic() < deadline:
            self._step(reading=False)
        for id in list(self._requests):
            self._fail(id, "The input ended before this request did. It may or may not have taken effect.")

    def _step(self, *, reading: bool) -> bool:
        """Wait for something to do, do it, and return whether the input is still open."""
        if self._server is None and self._requests:
            self._connect()
        server = [self._server.fileno()] if self._server else []
        sources, sinks = server + [0] * reading, server if self._to_server else []
        readable, writable, _ = select.select(sources, sinks, [], 0.5 if self._requests else None)
        try:
            if self._server and writable:
                del self._to_server[: self._server.send(self._to_server)]
            received = self._server.recv(1 << 16) if self._server and server[0] in readable else None
        except BlockingIOError:
            received = None
        except OSError:
            received = b""
        if received:
            self._read_server(received)
        elif received == b"" or self._is_frozen():
            self._disconnect()
        if 0 in readable:
            data = os.read(0, 1 << 16)
            self._read_client(data)
            return bool(data)
        return True

    def _is_frozen(self) -> bool:
        if self._is_here or not self._requests or time.monotonic() < self._last_reply_at + _SILENCE_SECONDS:
            return False
        # A daemon that is shutting down refuses connections at once. It is not frozen.
        asked = time.monotonic()
        answered = lifecycle.is_responding(self._folder, _SILENCE_SECONDS)
        self._last_reply_at = time.monotonic()
        return not answered and self._last_reply_at - asked >= _SILENCE_SECONDS * 0.9

    # From the client

    def _read_client(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._from_client = bytes(self._from_client + end), bytearray()
            if self._oversized is not None or len(line) > MESSAGE_BYTES:
                self._refuse(self._oversized or line, line, _INVALID_REQUEST, _TOO_LONG)
                self._oversized = None
            elif line.strip():
                self._forward(line + b"\n")
        self._from_client += rest
        if len(self._from_client) > MESSAGE_BYTES:
            self._oversized = self._oversized or bytes(self._from_client[:200])
            del self._from_client[:-200]

    def _refuse(self, head: bytes, tail: bytes, code: int, text: str) -> None:
        """Reply with an error to a message that cannot be parsed. Its id is near the start or the end."""
        found = re.search(_ID, head[:200].partition(b'"params"')[0])
        found = found or re.search(_ID + rb"\s*}\s*$", tail[-200:])
        id = None if not found else found[1][1:-1].decode() if found[1][:1] == b'"' else int(found[1])
        self._reply({"id": id, "error": {"code": code, "message": text}})

    def _forward(self, line: bytes) -> None:
        if not (message := _parse(line)):  # The SDK would silently ignore it.
            self._refuse(line, line, _PARSE_ERROR, "A message must be one whole JSON object on one line.")
            return
        method, id = message.get("method"), message.get("id")
        is_request = method and isinstance(id, str | int)
        if self._server is None and is_request:
            self._connect()
        if is_request:
            if not self._requests:
                self._last_reply_at = time.monotonic()
            self._requests[message["id"]] = _Request(line, message)
        elif method == "notifications/initialized":
            self._initialized = line
        elif method == "notifications/cancelled":
            cancelled = _get_parameter(message, "requestId")
            self._requests = {id: one for id, one in self._requests.items() if id != cancelled}
        if self._server:
            self._to_server += line

    # From the server

    def _read_server(self, data: bytes) -> None:
        self._last_reply_at = time.monotonic()
        self._from_server += data
        if b"\n" not in data:
            return
        *lines, self._from_server = self._from_server.split(b"\n")
        for line in lines:
            message = _parse(line)
            id = None if "method" in message else message.get("id")
            if message.get("method") == _UNTOUCHED and (request := self._requests.get(message["of"])):
                request.is_safe_to_retry = True
            if id == _REPLAY_ID or message.get("method") == _UNTOUCHED:
                continue
            request = None if id is None else self._requests.pop(id, None)
            if request and not request.is_tool_call and "result" in message:
                asked = _parse(request.line)
                if asked["method"] == "initialize":
                    self._initialize = json.dumps(asked | {"id": _REPLAY_ID}).encode() + b"\n"
            self._write(line)

    def _reply(self, message: dict[str, Any]) -> None:
        self._write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def _write(self, line: bytes | bytearray) -> None:
        self._output.write(line + b"\n")
        self._output.flush()

    def _fail(self, id: str | int, text: str) -> None:
        """Report a tool's failure as a result, so that the model can read it."""
        request = self._requests.pop(id)
        if request.is_tool_call:
            content = [{"type": "text", "text": text}]
            self._reply({"id": id, "result": {"content": content, "isError": True, "resultType": "complete"}})
        else:
            self._reply({"id": id, "error": {"code": _INTERNAL_ERROR, "message": text}})

    # The connection

    def _connect(self) -> None:
        try:
            self._server, self._is_here = self._to_daemon(), False
        except errors.Error as error:
            print(f"perdure: Serving without the daemon. {error}", file=sys.stderr)
            self._server, self._is_here = self._serve_here(), True
        self._server.setblocking(False)
        self._was_connected, self._last_reply_at = True, time.monotonic()
        self._to_server = bytearray(self._initialize and self._initialize + self._initialized)
        self._to_server += b"".join(request.line for request in self._requests.values())

    def _to_daemon(self) -> _socket.socket:
        """A relay that is older than the installation must not replace the daemon again and again."""
        params = {"place": self._working_folder}
        request = {"method": "mcp", "params": params, "model": read_config(self._folder).model}
        version = {} if self._was_connected else {"version": perdure.__version__}
        try:
            return client.connect(self._folder, request | version, timeout=_CONNECT_SECONDS)[0]
        except client.Unreachable:
            lifecycle.start(self._folder, wait=True)
            return client.connect(self._folder, request, timeout=_SILENCE_SECONDS)[0]

    def _disconnect(self) -> None:
        if self._server:
            self._server.close()
        for id, request in list(self._requests.items()):
            was_sent = request.line not in self._to_server
            if request.is_repeated or (was_sent and not request.is_safe_to_retry):
                self._fail(id, f"{_INTERRUPTED} Check, then try again.")
            request.is_repeated = True
        self._server = None
        self._to_server.clear()
        self._from_server.clear()


def format_not_run_notice(line: bytes) -> str:
    """Build a stopping daemon's notice that it did not run a request, so that the relay can retry it."""
    id = _parse(line).get("id")
    return json.dumps({"method": _UNTOUCHED, "of": id}) + "\n" if isinstance(id, str | int) else ""


def _parse(line: bytes | bytearray) -> dict[str, Any]:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _get_parameter(message: dict[str, Any], name: str) -> object:
    params = message.get("params")
    return params.get(name) if isinstance(params, dict) else None
