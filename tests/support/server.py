"""`perdure serve` and `chroma run` as real processes on loopback, and clients for them."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx2


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    token: str = ""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def http(self, **headers):
        token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        # It is plain HTTP, and reading the trusted certificates takes longer than most tests do.
        return httpx2.Client(
            base_url=self.url, headers=token | headers, trust_env=False, verify=False, timeout=60
        )

    def chroma(self, **options):
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        return chromadb.HttpClient("127.0.0.1", self.port, settings=settings, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def perdure_server(store, *flags, port=0):
    command = [sys.executable, "-m", "perdure", "serve", "--json", "--store", store, "--port", port, *flags]
    with _running(command, stdout=subprocess.PIPE) as process:
        about = json.loads(process.stdout.readline())
        yield Server(process, int(about["url"].rpartition(":")[2]), Path(about["token_file"]).read_text())


@contextmanager
def chroma_server(folder):
    port, settings = free_port(), Path(folder) / "chroma.yaml"
    described = {
        "port": port,
        "listen_address": "127.0.0.1",
        "persist_path": f"{folder}/data",
        "allow_reset": True,
    }
    settings.write_text(json.dumps(described))
    command = [Path(sysconfig.get_path("scripts")) / "chroma", "run", settings]
    environment = os.environ | {"ANONYMIZED_TELEMETRY": "False"}
    with _running(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield Server(process, port)
