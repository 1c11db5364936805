"""Authentication: the token, and the Host and Origin checks that block other web pages."""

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
from perdure._daemon.network import Options
from perdure._server.page import files as page_files
from perdure._server.service import Activity
from perdure._server.sign_in import SignIn

CHROMA_PATHS = ("/api/v2", "/api/v1")
BODY_BYTES = 64 * limits.MB  # Chroma's largest batch fits, at 1,536 dimensions.
_OPEN_BODY_BYTES = 4096  # For routes that need no token.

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
    """Read the token, creating it the first time. It never changes, so clients can store it."""
    path = paths.token(folder)
    with FileLock(f"{path}.lock") as lock:
        lock.acquire(wait=5)
        with suppress(FileNotFoundError, UnicodeDecodeError), open(path, encoding="ascii") as file:
            if token := file.read().strip():
                return token
        token = secrets.token_urlsafe(32)
        with atomic_write(path) as file:
            file.write(token.encode())
        return token


def is_token(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


class AuthMiddleware:
    """Checks every request. Every path needs the token, unless it is listed as open."""

    def __init__(
        self, app: ASGIApp, *, token: str, sign_in: SignIn, options: Options, clients: Activity
    ) -> None:
        self._app = app
        self._token = token
        self._sign_in = sign_in
        named = (options.host, *options.allow_host)
        self._hosts = {*_LOOPBACK_NAMES, *(_parse_host(host) or host.lower() for host in named)}
        self._no_auth = options.no_auth
        self._clients = clients

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._check_request(scope):
            await refusal(scope, receive, send)
        else:
            # A monitor's polls do not keep an idle daemon alive.
            with nullcontext() if scope["path"] in _POLLED_PATHS else self._clients.during():
                await self._app(scope, _limit_body(receive, _get_body_limit(scope["path"])), send)

    def _check_request(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        own_address = (scope.get("server") or ("",))[0]
        if _parse_host(host) not in (*self._hosts, own_address):
            return _build_refusal(
                421, f"Host header {host[:100]!r} is not allowed. Start the server with --allow-host NAME."
            )
        if any(one.lower() not in (f"http://{host}", f"https://{host}") for one in headers.getlist("origin")):
            return _build_refusal(
                403, "Cross-origin requests are not allowed. Use the server's own web page."
            )
        if not self._is_authorized(scope, headers):
            advice = _CHROMA_ADVICE if scope["path"].startswith(CHROMA_PATHS) else ""
            return _build_refusal(401, _TOKEN_ADVICE + advice)
        if int(headers.get("content-length", 0)) > (most := _get_body_limit(scope["path"])):
            message = _describe_limit(most)
            return JSONResponse({"error": "ChromaError", "message": message, "detail": message}, 413)
        return None

    def _is_authorized(self, scope: Scope, headers: Headers) -> bool:
        path = scope["path"]
        is_chroma = path.startswith(CHROMA_PATHS)
        if path in _OPEN_PATHS or (self._no_auth and (is_chroma or path == "/health/full")):
            return True
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if is_token(bearer, self._token) or is_token(headers.get("x-chroma-token"), self._token):
            return True
        return not is_chroma and path != "/mcp" and self._sign_in.is_key(bearer, scope["server"][1])


def _get_body_limit(path: str) -> int:
    return _OPEN_BODY_BYTES if path in _OPEN_PATHS else BODY_BYTES


def _describe_limit(most: int) -> str:
    size = f"{most // limits.MB} MB" if most >= limits.MB else f"{most:,} bytes"
    return f"A request is limited to {size}. Send less at a time."


def _limit_body(receive: Receive, most: int) -> Receive:
    """Limit the size of a chunked body, which has no Content-Length."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > most:
            raise HTTPException(413, _describe_limit(most))
        return message

    return counting


@functools.lru_cache(maxsize=64)
def _parse_host(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
        parts.port  # noqa: B018 (It raises unless the port is a number.)
    except ValueError:
        return None
    return parts.hostname if parts.netloc == host and "@" not in host else None


def _build_refusal(status: int, message: str) -> Response:
    """Use the fields of both Chroma's and LifeOS's errors, so that both clients show the message."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse(
        {"error": "AuthorizationError", "message": message, "detail": message}, status, challenge
    )
