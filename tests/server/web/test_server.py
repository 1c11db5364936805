import asyncio
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.cli import COMMAND
from tests.support.daemon import eventually
from tests.support.server import perdure_server


@pytest.fixture
def serve(daemon):
    servers = []

    def start(*words):
        command = [*COMMAND, "serve", "--port", "0", "--json", *words]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return servers[-1], json.loads(servers[-1].stdout.readline())["url"]

    yield start
    for server in servers:
        with server:
            server.kill()


def test_auth_requires_the_token_and_refuses_foreign_hosts_and_pages(serve, daemon):
    _, url = serve("--allow-host", "Memory.Example")
    port = url.rpartition(":")[2]
    bearer = {"Authorization": f"Bearer {daemon.token}"}
    cases = [
        ("/health", {}, 200),
        ("/health", {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        ("/health", {"Host": "memory.example"}, 200),
        ("/health", {"Host": "elsewhere.example"}, 421),
        ("/health", {"Host": "localhost.elsewhere.example"}, 421),
        ("/health", {"Host": "elsewhere.example@localhost"}, 421),
        ("/health", {"Host": "[::1"}, 421),
        ("/health", {"Origin": "https://elsewhere.example"}, 403),
        ("/mcp", {}, 401),
        ("/mcp", {"Authorization": "Bearer "[:6]}, 401),
        ("/mcp", {"Authorization": f"Bearer {daemon.token[:-1]}"}, 401),
        ("/mcp", {"X-Chroma-Token": "é".encode()}, 401),
        ("/mcp", bearer | {"Host": "elsewhere.example"}, 421),
        ("/mcp", bearer | {"Origin": "http://127.0.0.1:1"}, 403),
        ("/mcp", bearer | {"Origin": "null"}, 403),
        ("/unknown", {}, 401),
        ("/unknown", bearer, 404),
        ("/unknown", {"X-Chroma-Token": daemon.token}, 404),
    ]
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert [(path, sent, http.get(path, headers=sent).status_code) for path, sent, _ in cases] == cases
        assert http.get("/health").json()["status"] == "healthy"
        assert "run/token" in http.post("/mcp").json()["message"]

    async def converse(mode):
        async with (
            httpx2.AsyncClient(headers=bearer, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
        ):
            await client.call_tool("remember", {"text": f"The {mode} key is under the fern."})
            found = await client.call_tool("search", {"query": mode, "mode": "keyword"})
            return client.protocol_version, f"The {mode} key" in found.content[0].text

    assert asyncio.run(converse("legacy")) == ("2025-11-25", True)
    assert asyncio.run(converse("auto")) == ("2026-07-28", True)


def test_a_server_takes_over_from_the_daemon_and_a_second_from_the_first(serve, daemon, agent):
    window = agent().greet()
    first, _ = serve()
    second, url = serve()
    assert daemon.pid == first.pid and daemon.processes() == []
    assert "Saved" in window.use("remember", text="The key is under the fern.")

    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 0
    eventually(lambda: daemon.pid == second.pid and daemon.answers())
    assert "under the fern" in window.use("search", query="fern")
    assert httpx2.get(f"{url}/health", trust_env=False).status_code == 200
    second.terminate()
    assert second.wait(30) == 0


def test_a_server_ends_with_0_even_if_a_thread_is_still_at_work(serve, at_startup):
    at_startup("import threading, time; threading.Thread(target=time.sleep, args=[600]).start()")
    server, _ = serve()
    server.terminate()
    assert server.wait(20) == 0


def test_a_port_that_is_unavailable_gives_a_clear_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli.process("serve", "--port", taken.getsockname()[1])
    assert result.code == 1 and "is taken" in result.err


def test_without_the_token_only_a_small_body_is_read(served, api):
    body = json.dumps({"code": "x", "padding": "x" * 100_000}).encode()
    with served._replace(token="").http() as stranger:
        assert stranger.post("/page/sign-in", content=body).status_code == 413
        assert stranger.post("/page/sign-in", content=iter([body])).status_code == 413
        assert stranger.post("/page/sign-in", json={"code": "x"}).status_code == 401
    assert api.put("/api/records", json={"records": [{"text": body.decode()}]}).status_code == 200


def test_auth_decides_without_loading_the_web_framework_on_the_event_loop():
    program = """
import sys
from perdure._daemon.network import Options
from perdure._server.auth import AuthMiddleware
middleware = AuthMiddleware(None, token="t", sign_in=None, options=Options(), clients=None)
print(middleware._check_request({"type": "http", "path": "/", "headers": [(b"host", b"localhost")]}))
print("fastapi" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["None", "False"]


def test_the_log_holds_no_token_and_no_text_even_from_a_crash(location, at_startup):
    at_startup("import perdure._store as s\ns.Store.remember = lambda self, text, **_: {}[text]")
    with perdure_server(location, "--log") as server, server.http() as http:
        assert http.post("/api/memories", json={"content": "A secret."}).status_code == 500
        log = Path(location, "run", "daemon.log")
        eventually(lambda: "KeyError" in log.read_text())
    assert "A secret" not in log.read_text() and server.token not in log.read_text()
