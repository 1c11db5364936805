"""Start the clients, kill them and the daemon, and restart the clients."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks import harness
from benchmarks.soak import ledger
from benchmarks.soak.workspace import TIMEOUT_SECONDS, Workspace

# Each client's mean pause between two steps, in seconds. With the daemon they use about half a core.
PAUSES = {
    **dict.fromkeys(["mcp1", "mcp2", "mcp3"], 2.0),
    **dict.fromkeys(["library1", "library2", "http", "chroma"], 1.0),
    **dict.fromkeys(["hooks1", "hooks2"], 8.0),
    "folder": 2.0,
}
_KILL_WAIT_SECONDS = 12


class Supervisor:
    def __init__(self, workspace: Workspace, backup_seconds: float) -> None:
        self.kills: Counter[str] = Counter()
        self.unexpected_exits: list[str] = []
        """Processes that exited or hung without being killed."""
        self._workspace = workspace
        self._pauses = PAUSES | {"backups": backup_seconds}
        self._generations: Counter[str] = Counter()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._daemon: psutil.Process | None = None
        self._killed: int | None = None

    def keep_running(self) -> None:
        for name, pause in self._pauses.items():
            if (process := self._processes.get(name)) and process.poll() is None:
                continue
            if process:
                self.unexpected_exits.append(
                    f"The client {name} ended by itself, with status {process.returncode}."
                )
                self._end(name)
            self._generations[name] += 1
            arguments = map(str, [self._workspace.folder, name, self._generations[name], pause])
            command = [sys.executable, "-m", "benchmarks.soak.clients", *arguments]
            self._processes[name] = subprocess.Popen(command, cwd=harness.ROOT, start_new_session=True)

    def daemon(self) -> psutil.Process | None:
        """Return the running daemon. The clients start it, as in real use."""
        if self._daemon and not _is_alive(self._daemon):
            self.unexpected_exits.append(f"The daemon, process {self._daemon.pid}, ended by itself.")
            self._daemon = None
        # One that was killed keeps its lock until its last thread has ended.
        if not self._daemon and (pid := self._workspace.run("daemon", "status").get("pid")) not in (
            None,
            self._killed,
        ):
            with suppress(psutil.NoSuchProcess):
                self._daemon = psutil.Process(pid)
        return self._daemon

    def kill_daemon(self) -> None:
        if daemon := self.daemon():
            self._await_operation(random.choice(["mcp1", "http", "chroma"]))
            with suppress(psutil.NoSuchProcess):
                daemon.kill()
            self._daemon, self._killed = None, daemon.pid
            self.kills["daemon"] += 1

    def kill(self, name: str) -> None:
        """Kill a client together with its relay, hook or command."""
        self._await_operation(name)
        self._end(name)
        self.kills[name.rstrip("0123456789")] += 1

    def is_busy(self, name: str) -> bool:
        attempts = ledger.read(self._workspace.ledgers / f"{name}-{self._generations[name]}")
        return bool(attempts) and attempts[-1].seconds is None

    def _await_operation(self, name: str) -> None:
        """Clients mostly sleep, so wait for a write or a hook, and then for a part of its usual time."""
        path, deadline = (
            self._workspace.ledgers / f"{name}-{self._generations[name]}",
            time.monotonic() + _KILL_WAIT_SECONDS,
        )
        size = None
        while time.monotonic() < deadline:
            if path.exists() and size != (size := path.stat().st_size) and (attempts := ledger.read(path)):
                *earlier, last = attempts
                if last.seconds is None and "search" not in last.operation:
                    times = [one.seconds for one in earlier if one.operation == last.operation]
                    time.sleep(min(random.random() * min(times, default=0.2), _KILL_WAIT_SECONDS))
                    return
            time.sleep(0.001)

    def _end(self, name: str) -> None:
        process = self._processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def finish(self) -> None:
        """Let each client complete its step."""
        self._workspace.stop.touch()
        for name, process in self._processes.items():
            try:
                process.wait(5 * TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self.unexpected_exits.append(f"The client {name} hung.")

    def close(self) -> None:
        for name in list(self._processes):
            self._end(name)
        self._workspace.run("daemon", "stop")


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
