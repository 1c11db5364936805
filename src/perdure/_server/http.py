"""The HTTP application behind the auth middleware, and the server that runs it."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure._daemon.network import Options
from perdure._daemon.relay import MESSAGE_BYTES
from perdure._server.auth import CHROMA_PATHS, AuthMiddleware
from perdure._server.health import HealthEndpoint
from perdure._server.log import describe_error
from perdure._server.mcp import server as mcp_server
from perdure._server.service import Activity, Service

# Longer than the 40 s for which Chroma's client keeps a connection, so that it never reuses a closing one.
_KEEP_ALIVE_SECONDS = 75


def build_app(service: Service, token: str, options: Options, clients: Activity) -> ASGIApp:
    # Stateless, so that clients do not notice a restart. The auth middleware checks Host and Origin.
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

    def own_api() -> ASGIApp:
        from perdure._server.app import build_api

        return build_api(service)

    def chroma_api() -> ASGIApp:
        return service.store.chroma_api.build_app(options.allow_reset, describe_error)

    loader = ThreadPoolExecutor(1, "loader")  # The default threads may all be busy.

    @functools.cache
    def loading(api: Callable[[], ASGIApp]) -> asyncio.Future[ASGIApp]:
        """Most daemons only ever serve their socket, so each API is loaded by its first request."""
        return asyncio.wrap_future(loader.submit(api))

    health = Route("/health", HealthEndpoint(service.store).answer)
    core = Starlette(routes=[health, Route("/mcp", StreamableHTTPASGIApp(sessions))], lifespan=lifespan)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in ("/health", "/mcp"):
            await core(scope, receive, send)
        else:
            api = await asyncio.shield(
                loading(chroma_api if scope["path"].startswith(CHROMA_PATHS) else own_api)
            )
            await api(scope, receive, send)

    return AuthMiddleware(dispatch, token=token, sign_in=service.sign_in, options=options, clients=clients)


class WebServer(uvicorn.Server):
    """uvicorn without its signal handlers, and without the ten wake-ups a second of its main loop."""

    def __init__(self, app: ASGIApp, stop: asyncio.Event, shutdown_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            lifespan="on",
            http="httptools",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            date_header=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=shutdown_seconds,
        )
        super().__init__(config)
        self._stop = stop

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._stop.wait()
