"""A developer's machine for real agents: an empty home and environment, a made-up key, and only loopback.

It has its own network and process namespaces. Its first process is the stand-in, so when that ends, so does
everything that an agent left running.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.clients import stand_in
from tests.support.agents import repository
from tests.support.cli import COMMAND

PROGRAMS = Path(__file__).parents[2] / ".cache/clients/node_modules/.bin"
URL = f"http://127.0.0.1:{stand_in.PORT}"
KEY = "dummy-key"
PATIENCE_SECONDS = 120

# Another user than root needs a user namespace to make the others.
_IS_ROOT = os.geteuid() == 0
_UNSHARE = ["unshare", *([] if _IS_ROOT else ["--map-root-user"]), "--net", "--pid", "--kill-child"]
_UNSHARE += ["--mount-proc", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_ENTER = ["--net", "--pid", "--mount", *([] if _IS_ROOT else ["--user", "--preserve-credentials"])]


class Machine:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        self.project = repository(folder / "app", "https://example.com/acme/app")
        self.store = self.home / ".perdure"
        (self.home / ".cache/perdure").mkdir(parents=True)
        (self.home / ".cache/perdure/models").symlink_to(os.environ["PERDURE_MODEL_CACHE"])
        path = [
            os.path.dirname(shutil.which("node") or "/usr/bin/node"),
            "/usr/bin",
            "/bin",
            "/usr/sbin",
            "/sbin",
        ]
        self.environment = {"HOME": str(self.home), "PATH": os.pathsep.join(path), "LANG": "C.UTF-8"}

    def __enter__(self):
        if not shutil.which("unshare") or not shutil.which("nsenter"):
            pytest.skip("Real agents run only in a network namespace, which needs Linux's unshare")
        self._namespaces = subprocess.Popen(
            [*_UNSHARE, sys.executable, stand_in.__file__, self.folder],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (said := self._namespaces.stdout.readline()) != "ready\n":
            self.__exit__()
            pytest.skip(f"No network namespace could be made: {said}")
        [self._first] = psutil.Process(self._namespaces.pid).children()
        return self

    def __exit__(self, *_):
        with self._namespaces:
            self._namespaces.kill()

    def write(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def start(self, command, variables=None, **options):
        enter = ["nsenter", f"--target={self._first.pid}", *_ENTER, "env", "--chdir", self.project]
        environment = self.environment | {"PWD": str(self.project)} | (variables or {})
        return subprocess.Popen([*enter, *command], env=environment, text=True, **options)

    def run(self, command, variables=None):
        """Output goes to a file, because a process that the command leaves behind would hold a pipe open."""
        with open(self.folder / "output.txt", "w+") as output:
            process = self.start(command, variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            code = process.wait(PATIENCE_SECONDS)
            output.seek(0)
            said = output.read()
        assert code == 0, said
        return said

    def perdure(self, *words):
        return self.run([*COMMAND, *words])

    def converse(self, command, variables, scripts):
        """Run an agent while the stand-in follows the scripts. Return its requests, but those for a title."""
        (self.folder / "scripts.json").write_text(json.dumps(scripts))
        (log := self.folder / "requests.jsonl").write_text("")
        self.run(command, variables)
        return [line for line in log.read_text().splitlines() if stand_in.has_tools(json.loads(line))]
