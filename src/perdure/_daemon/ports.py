"""Taking a port, naming it, and asking how the server on it is."""

import errno
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from perdure._base.errors import Busy, InvalidInput

_WAITING_CONNECTIONS = 1024


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=_WAITING_CONNECTIONS)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Busy(f"Port {port} is taken. Stop what uses it, or choose another with --port.") from None
        raise InvalidInput(f"Cannot listen on {host}:{port} ({error}). Check --host and --port.") from None
    # Connections inherit it. Otherwise a reply's body waits 40 ms for its headers to be acknowledged.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(port: socket.socket) -> str:
    host, number = port.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{number}" if ":" in host else f"http://{host}:{number}"


def health(url: str) -> str:
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return "healthy" if connection.getresponse().status == 200 else "unhealthy"
        except (OSError, HTTPException):
            return "unreachable"
