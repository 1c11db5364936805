"""The registry of trials, and the fixture that gives each trial a store and measures it."""

import hashlib
import http.client
import io
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

import perdure

NEEDLE = "zanzibar"


class Trial(NamedTuple):
    limit: str
    shape: str
    size: int
    """The most that is allowed."""
    far: int
    run: Callable[["Fixture", int], None]


TRIALS: list[Trial] = []


def trial(limit: str, size: int, shapes: str | dict[str, Any] = "", *, far: int = 0) -> Any:
    """Register a function that takes a fixture and a size. With a dict of shapes, it also takes a shape."""

    def register(run: Callable[..., None]) -> Callable[..., None]:
        variants = (
            {shapes: run}
            if isinstance(shapes, str)
            else {n: partial(run, shape=s) for n, s in shapes.items()}
        )
        TRIALS.extend(Trial(limit, name, size, far or 10 * size, one) for name, one in variants.items())
        return run

    return register


class Refused(Exception):
    """perdure rejected the input with this message."""


class Truncated(Exception):
    """perdure processed part of the input, as documented, and reported the rest with this message."""


def fill(unit: str, size: int, head: str = "", tail: str = f" {NEEDLE}\n") -> str:
    """Return exactly `size` characters: the head, the repeated unit, and the tail."""
    count, rest = divmod(size - len(head) - len(tail), len(unit))
    return f"{head}{unit * count}{' ' * rest}{tail}"


class Fixture(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.location = folder / "store"
        self.store = self.enter_context(perdure.open(self.location))
        self.figures: dict[str, float] = {}
        self._measured = psutil.Process()
        self._before = b""

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Measure the server if there is one, else this process. Creating the input is not measured."""
        self._before = self._contents()
        Path(f"/proc/{self._measured.pid}/clear_refs").write_text("5")  # Resets the peak.
        cpu = sum(self._measured.cpu_times()[:4])
        try:
            yield
        finally:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._measured.pid}/status").read_text())[1]
            used = sum(self._measured.cpu_times()[:4]) - cpu
            self.figures = {"cpu": used, "peak": int(peak) * 1024}

    def has_changed(self) -> bool:
        return self._contents() != self._before

    def _contents(self) -> bytes:
        self.store.export(exported := io.BytesIO())
        return hashlib.sha256(exported.getvalue().partition(b"\n")[2]).digest()

    def assert_finds_needle(self) -> None:
        assert self.store.search(NEEDLE, mode="keyword"), "The end of the input is not found."

    def put(self, **fields: Any) -> None:
        with self.measure():
            [id] = self.store.put([perdure.Record(**{"text": NEEDLE} | fields)])
        stored = self.store.get(id)
        assert all(getattr(stored, name) == value for name, value in fields.items()), (
            "The stored record differs."
        )
        self.assert_finds_needle()

    def index(self, path: Path) -> None:
        with self.measure():
            report = self.store.index(path, embed=False)
        if report.skipped:
            raise Refused(report.skipped[0].reason)
        if report.warnings:
            raise Truncated(report.warnings[0].replace(str(path), path.name))
        self.assert_finds_needle()

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text, encoding="utf-8", newline="")
        return self.folder / name

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "perdure", *words, "--store", self.location]
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.callback(process.kill)
        return process

    def serve(self) -> Callable[..., Any]:
        """Start a server, and return a function that sends it a request."""
        about = json.loads(self.start("serve", "--json", "--port", "0").stdout.readline())
        self._measured = psutil.Process(about["pid"])
        headers = {
            "X-Chroma-Token": Path(about["token_file"]).read_text(),
            "Content-Type": "application/json",
        }

        def request(method: str, path: str, body: object = None) -> Any:
            with closing(http.client.HTTPConnection(urlsplit(about["url"]).netloc)) as connection:
                with suppress(ConnectionError):  # A refusal need not wait for the end of the body.
                    connection.request(
                        method, path, body if isinstance(body, bytes) else json.dumps(body), headers
                    )
                reply = connection.getresponse()
                answer = json.loads(reply.read())
            assert reply.status < 500, answer
            if reply.status >= 400:
                message = answer.get("detail") or answer["message"]
                raise Refused(message if isinstance(message, str) else json.dumps(message))
            return answer

        request("GET", "/health")
        return request
