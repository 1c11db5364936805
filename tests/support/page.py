"""A server in a thread of the test, which starts in milliseconds, and the household for it to serve."""

import asyncio
import socket
import threading

import pytest

from perdure._daemon.network import Options
from perdure._server import auth, http
from perdure._server.service import Activity, Service
from tests.support.household import populate
from tests.support.server import Server


@pytest.fixture
def service(location):
    service = Service(location)
    yield service
    service.close(10)


@pytest.fixture
def served(service):
    token, stop, loop = auth.load_token(service.folder), asyncio.Event(), asyncio.new_event_loop()
    web = http.WebServer(http.build_app(service, token, Options(), Activity()), stop, 1)
    with socket.create_server(("127.0.0.1", 0)) as port:
        server = Server(None, port.getsockname()[1], token)
        thread = threading.Thread(target=loop.run_until_complete, args=[web.serve([port])], daemon=True)
        thread.start()
        yield server
        loop.call_soon_threadsafe(stop.set)
        thread.join(10)
    loop.close()


@pytest.fixture
def api(served):
    with served.http() as client:
        yield client


@pytest.fixture
def household(store, notes):
    populate(store, notes)
    return notes
