"""Who may come in: the token, and the checks that keep a web page in the user's browser out."""

import hmac
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure._base.system import FileLock, replacing
from perdure._daemon import places
from perdure._server.activity import Activity

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def load_token(folder: str) -> str:
    """It is made once and kept, so that it can stand in a client's settings."""
    path = places.token(folder)
    with FileLock(f"{path}.lock") as lock:
        lock.acquire(wait=5)
        with suppress(FileNotFoundError, UnicodeDecodeError), open(path, encoding="ascii") as file:
            if token := file.read().strip():
                return token
        token = secrets.token_urlsafe(32)
        with replacing(path) as draft:
            draft.write(token.encode())
        return token


def is_token(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


class Door:
    """Every request passes it. A path that is not listed as open needs the token, whatever its route."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str,
        hosts: Collection[str],
        open_paths: Collection[str],
        clients: Activity,
    ) -> None:
        self._app = app
        self._token = token
        self._hosts = {*_LOOPBACK_NAMES, *(_host_name(host) or host.lower() for host in hosts)}
        self._open_paths = open_paths
        self._clients = clients

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope):
            await refusal(scope, receive, send)
        elif scope["path"] in self._open_paths:  # A monitor's polls do not keep an idle daemon alive.
            await self._app(scope, receive, send)
        else:
            with self._clients.during():
                await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        own_address = (scope.get("server") or ("",))[0]
        if _host_name(host) not in (*self._hosts, own_address):
            return _refused(421, "This server does not go by that name. Start it with --allow-host NAME.")
        if any(one.lower() not in (f"http://{host}", f"https://{host}") for one in headers.getlist("origin")):
            return _refused(403, "This server answers no web page but its own.")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (bearer.strip() if scheme.lower() == "bearer" else None, headers.get("x-chroma-token"))
        if scope["path"] in self._open_paths or any(is_token(one, self._token) for one in offered):
            return None
        return _refused(
            401,
            "Send the token as `Authorization: Bearer TOKEN` or `X-Chroma-Token: TOKEN`. "
            "It is in the file run/token in the store's folder.",
        )


def _host_name(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
        parts.port  # noqa: B018 (It raises unless the port is a number.)
    except ValueError:
        return None
    return parts.hostname if parts.netloc == host and "@" not in host else None


def _refused(status: int, message: str) -> Response:
    """In the shape of Chroma's errors, so that its clients show the message."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": "AuthorizationError", "message": message}, status, challenge)
