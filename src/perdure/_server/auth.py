"""Who may come in: the token, and the checks that keep a web page in the user's browser out."""

import functools
import hmac
import secrets
from contextlib import nullcontext, suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure._base import limits
from perdure._base.platform import FileLock, atomic_write
from perdure._daemon import paths
from perdure._daemon.options import Options
from perdure._server.activity import Activity
from perdure._server.page import files as page_files
from perdure._server.page import sign_in

CHROMA_PATHS = ("/api/v2", "/api/v1")
BODY_BYTES = 64 * limits.MB  # Chroma's largest batch fits, at 1,536 dimensions.
_OPEN_BODY_BYTES = 4096  # Where anybody may send one.

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_POLLED_PATHS = {
    "/health",
    *(prefix + name for prefix in CHROMA_PATHS for name in ("", "/heartbeat", "/version")),
}
_OPEN_PATHS = {*_POLLED_PATHS, *page_files.FILES, "/page/sign-in"}
_TOKEN_ADVICE = (
    "Send the token as `Authorization: Bearer TOKEN` or `X-Chroma-Token: TOKEN`. "
    "It is in the file run/token in the store's folder."
)
_CHROMA_ADVICE = (
    ' In Python that is `chromadb.HttpClient(..., headers={"X-Chroma-Token": TOKEN})`. '
    "For a client that cannot send one, start the server with --no-auth."
)


def load_token(folder: str) -> str:
    """It is made once and kept, so that it can stand in a client's settings."""
    path = paths.token(folder)
    with FileLock(f"{path}.lock") as lock:
        lock.acquire(wait=5)
        with suppress(FileNotFoundError, UnicodeDecodeError), open(path, encoding="ascii") as file:
            if token := file.read().strip():
                return token
        token = secrets.token_urlsafe(32)
        with atomic_write(path) as draft:
            draft.write(token.encode())
        return token


def is_token(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


class AuthMiddleware:
    """Every request passes it. A path that is not known to be open needs the token, whatever its route."""

    def __init__(self, app: ASGIApp, *, token: str, options: Options, clients: Activity) -> None:
        self._app = app
        self._token = token
        named = (options.host, *options.allow_host)
        self._hosts = {*_LOOPBACK_NAMES, *(_host_name(host) or host.lower() for host in named)}
        self._no_auth = options.no_auth
        self._clients = clients

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope):
            await refusal(scope, receive, send)
        else:
            # A monitor's polls do not keep an idle daemon alive.
            with nullcontext() if scope["path"] in _POLLED_PATHS else self._clients.during():
                await self._app(scope, _bounded(receive, _most_bytes(scope["path"])), send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        own_address = (scope.get("server") or ("",))[0]
        if _host_name(host) not in (*self._hosts, own_address):
            return _refused(421, "This server does not go by that name. Start it with --allow-host NAME.")
        if any(one.lower() not in (f"http://{host}", f"https://{host}") for one in headers.getlist("origin")):
            return _refused(403, "This server answers no web page but its own.")
        if not self._admits(scope["path"], headers):
            advice = _CHROMA_ADVICE if scope["path"].startswith(CHROMA_PATHS) else ""
            return _refused(401, _TOKEN_ADVICE + advice)
        if int(headers.get("content-length", 0)) > (most := _most_bytes(scope["path"])):
            message = _too_large(most)
            return JSONResponse({"error": "ChromaError", "message": message, "detail": message}, 413)
        return None

    def _admits(self, path: str, headers: Headers) -> bool:
        is_chroma = path.startswith(CHROMA_PATHS)
        if path in _OPEN_PATHS or (self._no_auth and (is_chroma or path == "/health/full")):
            return True
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if is_token(bearer, self._token) or is_token(headers.get("x-chroma-token"), self._token):
            return True
        return not is_chroma and path != "/mcp" and sign_in.is_key(bearer)


def _most_bytes(path: str) -> int:
    return _OPEN_BODY_BYTES if path in _OPEN_PATHS else BODY_BYTES


def _too_large(most: int) -> str:
    size = f"{most // limits.MB} MB" if most >= limits.MB else f"{most:,} bytes"
    return f"A request may have {size}. Send less at a time."


def _bounded(receive: Receive, most: int) -> Receive:
    """For a body that comes in chunks, and so does not state its length."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > most:
            raise HTTPException(413, _too_large(most))
        return message

    return counting


@functools.lru_cache(maxsize=64)
def _host_name(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
        parts.port  # noqa: B018 (It raises unless the port is a number.)
    except ValueError:
        return None
    return parts.hostname if parts.netloc == host and "@" not in host else None


def _refused(status: int, message: str) -> Response:
    """In the shape of Chroma's errors and of LifeOS's, so that the clients of both show the message."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse(
        {"error": "AuthorizationError", "message": message, "detail": message}, status, challenge
    )
