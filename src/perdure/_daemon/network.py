"""A server's network options, its listening socket, its URL and its health."""

import errno
import ipaddress
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from perdure._base.errors import Busy, InvalidInput


class Options(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0
    allow_host: tuple[str, ...] = ()
    no_auth: bool = False
    allow_reset: bool = False

    def validate(self) -> "Options":
        if not 0 <= self.port <= 65535:
            raise InvalidInput(f"There is no port {self.port}. Choose one up to 65535, or 0 for a free one.")
        if self.no_auth and not _is_loopback(self.host):
            raise InvalidInput(
                f"--no-auth is for loopback only, and {self.host!r} may be reached from other machines. "
                "Leave out one of --no-auth and --host."
            )
        return self

    def flags(self) -> list[str]:
        switches = {"--no-auth": self.no_auth, "--allow-reset": self.allow_reset}
        names = [f"--allow-host={name}" for name in self.allow_host]
        return [f"--host={self.host}", f"--port={self.port}", *names, *filter(switches.get, switches)]


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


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


def listen_again(port_file: str) -> socket.socket:
    """Listen on loopback, at the port in the file if that is free, and write the port there."""
    try:
        listening = listen("127.0.0.1", int(Path(port_file).read_bytes()))
    except (FileNotFoundError, ValueError, OverflowError, Busy):
        listening = listen("127.0.0.1", 0)
    with suppress(OSError):  # The daemon must also run on a full disk.
        Path(port_file).write_text(str(listening.getsockname()[1]))
    return listening


def format_url(port: socket.socket) -> str:
    host, number = port.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{number}" if ":" in host else f"http://{host}:{number}"


def check_health(url: str) -> str:
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return "healthy" if connection.getresponse().status == 200 else "unhealthy"
        except (OSError, HTTPException):
            return "unreachable"
