"""The HTTP side: the routes behind the door, and the port that they are served on."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

import perdure
from perdure._base.errors import Busy, Error, InvalidInput
from perdure._daemon.relay import MESSAGE_BYTES
from perdure._server import mcp_server
from perdure._server.activity import Activity
from perdure._server.door import Door
from perdure._server.log import log
from perdure._server.service import Service

_OPEN_PATHS = frozenset({"/health"})


def application(service: Service, token: str, hosts: Collection[str], clients: Activity) -> ASGIApp:
    """A route finds the service in `request.app.state.service`."""
    # Without sessions a client does not notice a restart. The door checks Host and Origin for the SDK.
    sessions = StreamableHTTPSessionManager(
        mcp_server.build(lambda: service, None, clients),
        stateless=True,
        json_response=True,
        max_request_body_size=MESSAGE_BYTES,
    )

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with sessions.run():
            yield

    routes = [Route("/health", _health), Route("/mcp", StreamableHTTPASGIApp(sessions))]
    app = Starlette(routes=routes, lifespan=lifespan)
    app.state.service = service
    return Door(app, token=token, hosts=hosts, open_paths=_OPEN_PATHS, clients=clients)


def _health(request: Request) -> JSONResponse:
    """Anybody may ask, so the answer names no path."""
    about = {"service": "perdure", "version": perdure.__version__}
    try:
        request.app.state.service.store.collections()
    except Error as error:
        log.warning("The health check failed: %s", error)
        return JSONResponse({"status": "unhealthy", **about}, 503)
    return JSONResponse({"status": "healthy", **about})


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidInput(f"There is no port {port}. Choose one up to 65535, or 0 for any that is free.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Busy(f"Port {port} is taken. Stop what uses it, or choose another with --port.") from None
        raise InvalidInput(f"Cannot listen on {host}:{port} ({error}). Check --host and --port.") from None


def url_of(port: socket.socket) -> str:
    host, number = port.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{number}" if ":" in host else f"http://{host}:{number}"


class WebServer(uvicorn.Server):
    """uvicorn without its signal handlers, and without the ten wake-ups a second of its main loop."""

    def __init__(self, app: ASGIApp, stop: asyncio.Event, patience_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            date_header=False,
            server_header=False,
            timeout_graceful_shutdown=patience_seconds,
        )
        super().__init__(config)
        self._stop = stop

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._stop.wait()
