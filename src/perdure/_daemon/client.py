"""The daemon's client. A connection starts with one line of JSON each way: a request, then a reply.

`folder` is always the store's real path.
"""

from __future__ import annotations

import _socket  # `socket` adds enums and selectors, which cost a hook several milliseconds.
import json
import time

import perdure
from perdure._base import errors
from perdure._daemon import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# While it works, the daemon sends a space at this interval, to show that it is still alive.
HEARTBEAT_SECONDS = 0.25


class Unreachable(errors.Error):
    """No daemon answered. The daemon is only an accelerator, so the caller goes on without it."""


def call(folder: str, method: str, params: dict[str, Any], *, timeout: float) -> Any:
    """Run a method in the daemon of this version, and raise what it raised. Nothing is started."""
    request = {"version": perdure.__version__, "method": method, "params": params}
    connection, result = connect(folder, request, timeout=timeout)
    connection.close()
    return result


def connect(
    folder: str, request: dict[str, Any], *, timeout: float, allow_slow: bool = False
) -> tuple[_socket.socket, Any]:
    """Send a request, and return its result with the connection, which is still open.

    The timeout bounds the whole call. For `allow_slow` it bounds only the daemon's silence.
    """
    deadline = time.monotonic() + timeout
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        with open(paths.token(folder), "rb") as file:
            token = file.read().strip().decode()
        connection.settimeout(timeout)
        connection.connect(paths.socket(folder))
        connection.sendall(json.dumps(request | {"token": token}).encode() + b"\n")
        reply = json.loads(_read_line(connection, None if allow_slow else deadline))
    except (OSError, ValueError) as error:
        connection.close()
        raise Unreachable(f"The daemon of {folder} does not answer ({error}).") from None
    if "error" in reply:
        connection.close()
        raise getattr(errors, reply["error"], Unreachable)(reply["message"])
    return connection, reply["result"]


def _read_line(connection: _socket.socket, deadline: float | None) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n"):
        if deadline is not None:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (piece := connection.recv(1 << 16)):
            raise ConnectionError("it closed the connection")
        line += piece
    return line
