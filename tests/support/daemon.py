"""A store's daemon and the agents that talk to it, as real processes. None outlives its test."""

import json
import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from perdure._daemon import client, lifecycle, paths
from tests.support.cli import COMMAND

PATIENCE_SECONDS = 30
HANDSHAKE = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
# For `at_startup`. It waits for SIGUSR1, so that the daemon cannot exit before a test is ready.
SHORTEN_IDLE_TIME = """
import signal, sys
if "perdure._server" in sys.orig_argv:
    from perdure._server import process
    process._TICK_SECONDS = 0.05
    signal.signal(signal.SIGUSR1, lambda *_: setattr(process, "IDLE_SECONDS", {seconds}))
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(0.02)
    return value


def processes(*words):
    """The ids of the living processes whose command lines hold all the words."""
    listing = subprocess.run(["ps", "-axww", "-o", "pid=,args="], capture_output=True, text=True, check=True)
    lines = [line for line in listing.stdout.splitlines() if all(word in line for word in words)]
    return [int(line.split()[0]) for line in lines]


class Daemon:
    def __init__(self, folder):
        self.folder = os.path.realpath(folder)

    @property
    def pid(self):
        return (lifecycle.find_daemon(self.folder) or {}).get("pid")

    @property
    def token(self):
        return Path(paths.token(self.folder)).read_text()

    @property
    def log(self):
        return Path(paths.log(self.folder)).read_text()

    def processes(self):
        return processes("perdure._server", self.folder)

    def start(self):
        lifecycle.start(self.folder, wait=True)
        return self

    def answers(self):
        return lifecycle.is_responding(self.folder, 1)

    def call(self, method, **params):
        return client.call(self.folder, method, params, timeout=PATIENCE_SECONDS)

    def signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        pid = self.pid
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.pid != pid)

    def clear_away(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class Agent:
    """A raw MCP client, for sending messages that the official client would not send."""

    def __init__(self, *words, modern=False, **options):
        if Path.cwd().is_relative_to(Path(__file__).parents[2]):  # Or a search would read this checkout.
            options.setdefault("cwd", Path.home())
        self.process = subprocess.Popen(
            [*COMMAND, "mcp", *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self.lines = []
        self._modern, self._id, self._unread = modern, 0, queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(line)
            self._unread.put(line)

    def greet(self):
        if self._modern:
            self.ask("server/discover")
        else:
            self.ask("initialize", **HANDSHAKE)
            self.write({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def write(self, message):
        self.process.stdin.write(
            message if isinstance(message, bytes) else f"{json.dumps(message)}\n".encode()
        )
        self.process.stdin.flush()

    def send(self, method, **params):
        self._id += 1
        params |= {"_meta": ENVELOPE} if self._modern else {}
        self.write({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params})
        return self._id

    def receive(self):
        return json.loads(self._unread.get(timeout=PATIENCE_SECONDS))

    def ask(self, method, **params):
        id = self.send(method, **params)
        reply = self.receive()
        assert reply["id"] == id and "result" in reply, reply
        return reply["result"]

    def use(self, tool, *, fails=False, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)
        assert result.get("isError", False) == fails, result
        return result["content"][0]["text"]

    def leave(self):
        with self.process, suppress(BrokenPipeError):
            self.process.kill()
            self._reader.join()


@pytest.fixture
def daemon(location):
    """The daemon of the test's store, not yet started."""
    daemon = Daemon(location)
    yield daemon
    daemon.clear_away()


@pytest.fixture
def agent(daemon):
    """Start `perdure mcp` on the test's store."""
    agents = []

    def start(*words, **options):
        agents.append(Agent(*words, **options))
        return agents[-1]

    yield start
    for one in agents:
        one.leave()
