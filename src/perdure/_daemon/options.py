"""How a server is to run: the flags of `serve`, which an installed service repeats."""

import ipaddress
from contextlib import suppress
from typing import NamedTuple

from perdure._base.errors import InvalidInput


class Options(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0
    allow_host: tuple[str, ...] = ()
    no_auth: bool = False
    allow_reset: bool = False

    def checked(self) -> "Options":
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
