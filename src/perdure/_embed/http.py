"""What requests to an embedding server and to an LLM server have in common: keys, proxies and rate limits."""

import os
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import httpx2
import socksio

from perdure._base.errors import InvalidInput

# httpx passes on socksio's own error when a proxy does not speak SOCKS.
PROXY_ERRORS = (httpx2.ProxyError, socksio.ProtocolError)
PROXY_ADVICE = "Check ALL_PROXY, HTTPS_PROXY and HTTP_PROXY, or put the server in NO_PROXY."
BUSY_STATUSES = (429, 503)


class Key(NamedTuple):
    """Where a server's key is kept. The file reaches a daemon that is started without the variable."""

    folder: str
    server: Literal["model", "llm"]

    @property
    def path(self) -> str:
        return os.path.join(self.folder, f"{self.server}.key")

    @property
    def variable(self) -> str:
        return f"PERDURE_{self.server.upper()}_KEY"

    def read(self) -> str:
        """The variable if it is set, else the file, else nothing."""
        key, place = os.environ.get(self.variable, "").strip(), self.variable
        if not key and os.path.lexists(place := self.path):
            try:
                with open(place, encoding="utf-8-sig", errors="replace") as file:
                    key = file.read().strip()
            except OSError as error:
                raise InvalidInput(f"{place} cannot be read ({error.strerror}). Correct it.") from None
        if not key.isascii() or not key.isprintable():
            raise InvalidInput(f"{place} must hold only the key, as one line of ASCII. Correct it.")
        return key

    def advise(self) -> str:
        if os.environ.get(self.variable, "").strip():
            return f"Correct {self.variable}, or unset it and put the key in {self.path}."
        return f"Put its key in {self.path}."


def open_client(url: str, key: str, timeout: httpx2.Timeout) -> httpx2.Client:
    """A client that uses the proxy variables, unless the server is on this machine."""
    parts = urlsplit(url)
    is_here = parts.hostname in ("localhost", "127.0.0.1", "::1")
    try:
        return httpx2.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout,
            trust_env=not is_here,
            verify=parts.scheme == "https" or not is_here,  # Certificates load slower than a local answer.
        )
    except (ValueError, httpx2.InvalidURL):
        raise httpx2.ProxyError("A proxy variable is not a URL of a supported kind.") from None


def read_pause(response: httpx2.Response, default: float) -> float:
    """The seconds that a busy server asks a client to wait."""
    stated = response.headers.get("Retry-After", "")
    return float(stated) if stated.replace(".", "", 1).isdecimal() else default
