"""The clients of the store. Each is a separate process that may be killed at any moment.

Every text starts with a key that only one client process writes. After a write to a key fails, the client
does not use that key again, because the write may still be applied. So the ledgers define exactly what the
store may contain.
"""

import http.client
import itertools
import json
import random
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import perdure
from benchmarks.soak.ledger import Ledger, OperationFailed, Writes
from benchmarks.soak.workspace import TIMEOUT_SECONDS, Workspace

KEY = r"key\w+x\d+"


class Refused(Exception):
    """perdure answered with an error."""


class WriteNotFound(Exception):
    """A search did not find what had been acknowledged."""


class Client:
    def __init__(self, workspace: Workspace, name: str, generation: int) -> None:
        self.workspace, self.name = workspace, name
        self.ledger = Ledger(workspace.ledgers / f"{name}-{generation}")
        self.random = random.Random(f"{name}-{generation}")
        self._keys = (f"key{name}x{generation}x{n}" for n in itertools.count())
        self._sentences = workspace.sentences.read_text(encoding="utf-8").splitlines()

    def step(self) -> None:
        raise NotImplementedError

    def new_key(self) -> str:
        return next(self._keys)

    def words(self, sentences: int = 1) -> str:
        return ". ".join(self.random.choices(self._sentences, k=sentences))


class Writer(Client):
    """Adds, revises, forgets and searches. Each subclass does so through one front end."""

    label: str
    max_batch = 1

    def __init__(self, workspace: Workspace, name: str, generation: int) -> None:
        super().__init__(workspace, name, generation)
        self._stored: list[str] = []

    def step(self) -> None:
        [action] = self.random.choices(["add", "revise", "forget", "search", "find"], [4, 2, 2, 3, 1])
        if action == "add" or not self._stored:
            self._write([self.new_key() for _ in range(self.random.randint(1, self.max_batch))])
        elif action == "revise":
            self._write([self._take()])
        elif action == "forget":
            with self.ledger.attempt(f"{self.label} forget", {(key := self._take()): None}):
                self.forget(key)
        elif action == "search":
            with self.ledger.attempt(f"{self.label} search"):
                self.search(self.words())
        else:
            with self.ledger.attempt(f"{self.label} search by key"):
                if (key := self._stored[-1]) not in self.find(key):
                    raise WriteNotFound(key)

    def _take(self) -> str:
        return self._stored.pop(self.random.randrange(len(self._stored)))

    def _write(self, keys: list[str]) -> None:
        texts: Writes = {key: f"{key} {self.words(3)}" for key in keys}
        with self.ledger.attempt(f"{self.label} write", texts):
            self.write(texts)
        self._stored += keys

    def write(self, texts: Writes) -> None:
        raise NotImplementedError

    def forget(self, key: str) -> None:
        raise NotImplementedError

    def search(self, query: str) -> None:
        raise NotImplementedError

    def find(self, key: str) -> str:
        raise NotImplementedError


class Mcp(Writer):
    label = "MCP"

    def __init__(self, workspace: Workspace, name: str, generation: int) -> None:
        super().__init__(workspace, name, generation)
        self._ids: dict[str, str] = {}
        self._numbers = itertools.count()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._relay = subprocess.Popen(workspace.command("mcp"), cwd=workspace.project, text=True, **pipes)
        about = {"name": "soak", "version": "1"}
        self._ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about)
        self._send(method="notifications/initialized")

    def _send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._relay.stdin, flush=True)

    def _ask(self, method: str, **params: object) -> Any:
        self._send(id=next(self._numbers), method=method, params=params)
        reply = json.loads(self._relay.stdout.readline())
        if "error" in reply:
            raise Refused(reply["error"]["message"])
        return reply["result"]

    def _use(self, tool: str, **arguments: object) -> str:
        result = self._ask("tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            raise Refused(result["content"][0]["text"])
        return result["content"][0]["text"]

    def write(self, texts: Writes) -> None:
        for key, text in texts.items():
            self._ids[key] = re.search(r"\[(\w+)\]", self._use("remember", text=text, id=self._ids.get(key)))[
                1
            ]

    def forget(self, key: str) -> None:
        self._use("forget", id=self._ids[key])

    def search(self, query: str) -> None:
        self._use("search", query=query)

    def find(self, key: str) -> str:
        return "".join(re.findall("(?m)^>.*", self._use("search", query=f'"{key}"', mode="keyword")))


class Library(Writer):
    label, max_batch = "library", 5

    def __init__(self, workspace: Workspace, name: str, generation: int) -> None:
        super().__init__(workspace, name, generation)
        self._store = perdure.open(workspace.store)

    def write(self, texts: Writes) -> None:
        self._store.put(perdure.Record(key, text, "library", tags=[self.name]) for key, text in texts.items())

    def forget(self, key: str) -> None:
        self._store.forget(key, collection="library")

    def search(self, query: str) -> None:
        self._store.search(query, mode="keyword")

    def find(self, key: str) -> str:
        return " ".join(hit.id for hit in self._store.search(f'"{key}"', mode="keyword"))


class Http(Writer):
    label, max_batch = "HTTP", 3
    _daemon: dict[str, Any] | None = None

    def request(self, method: str, path: str, **body: object) -> Any:
        """Each daemon has its own port. After a connection error, look up the port again."""
        daemon, self._daemon = self._daemon or self.workspace.run("daemon", "status"), None
        if not daemon.get("url"):
            raise ConnectionError("No daemon is running.")
        headers = {
            "X-Chroma-Token": Path(daemon["token_file"]).read_text(),
            "Content-Type": "application/json",
        }
        with closing(
            http.client.HTTPConnection(urlsplit(daemon["url"]).netloc, timeout=TIMEOUT_SECONDS)
        ) as connection:
            connection.request(method, path, json.dumps(body), headers)
            reply = connection.getresponse()
            answer, self._daemon = reply.read(), daemon
        if reply.status >= 300:
            raise Refused(f"{reply.status} {answer.decode()}")
        return json.loads(answer)

    def write(self, texts: Writes) -> None:
        records = [{"id": key, "text": text, "collection": "http"} for key, text in texts.items()]
        self.request("PUT", "/api/records", records=records)

    def forget(self, key: str) -> None:
        self.request("POST", "/api/records/forget", ids=[key], collection="http")

    def search(self, query: str) -> None:
        self.request("POST", "/api/search", query=query)

    def find(self, key: str) -> str:
        return str(self.request("POST", "/api/search", query=f'"{key}"', mode="keyword")["results"])


def vector_of(key: str) -> list[float]:
    """Whole numbers, which 32 bits hold exactly."""
    return [float(number) for number in random.Random(key).choices(range(-100, 100), k=384)]


class Chroma(Http):
    label, max_batch = "Chroma", 5
    _COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"
    _id = ""

    def _call(self, action: str, **body: object) -> Any:
        self._id = (
            self._id or self.request("POST", self._COLLECTIONS, name="chroma", get_or_create=True)["id"]
        )
        return self.request("POST", f"{self._COLLECTIONS}/{self._id}/{action}", **body)

    def write(self, texts: Writes) -> None:
        self._call("upsert", ids=[*texts], documents=[*texts.values()], embeddings=[*map(vector_of, texts)])

    def forget(self, key: str) -> None:
        self._call("delete", ids=[key])

    def search(self, query: str) -> None:
        self._call("query", query_embeddings=[vector_of(query)], where_document={"$contains": "the"})

    def find(self, key: str) -> str:
        return str(self._call("query", query_embeddings=[vector_of(key)], n_results=1)["ids"])


class Hooks(Client):
    """A Claude Code session. Its transcript defines what the store must hold, and continues after a kill."""

    def step(self) -> None:
        prompt = self.words(2)
        with self.ledger.attempt("prompt hook"):
            self._fire("UserPromptSubmit", prompt=prompt)
        self._say("user", prompt)
        self._say("assistant", self.words(self.random.randint(2, 40)))
        with self.ledger.attempt("capture hook"):
            self._fire(self.random.choice(["Stop", "Stop", "PreCompact"]))

    @property
    def _transcript(self) -> Path:
        return self.workspace.transcripts / f"{self.name}.jsonl"

    def _say(self, role: str, words: str) -> None:
        key = self.new_key()
        line = {"type": role, "uuid": key, "sessionId": self.name, "cwd": str(self.workspace.project)}
        message = {"role": role, "content": [{"type": "text", "text": f"{key} {words}"}]}
        with self._transcript.open("a") as file:
            print(
                json.dumps(line | {"timestamp": datetime.now(UTC).isoformat(), "message": message}), file=file
            )

    def _fire(self, name: str, **more: str) -> None:
        event = {"hook_event_name": name, "session_id": self.name, "cwd": str(self.workspace.project)}
        written = json.dumps(event | {"transcript_path": str(self._transcript)} | more)
        subprocess.run(
            self.workspace.command("hook"), input=written, stdout=subprocess.DEVNULL, text=True, check=True
        )


class Folder(Client):
    """Edits files in the watched folder, which stays about the same size."""

    def step(self) -> None:
        path, other = self._path(), self._path()
        [action] = self.random.choices(
            ["write", "append", "swap", "move", "delete", "clear"], [8, 8, 4, 3, 3, 0.2]
        )
        with self.ledger.attempt("folder edit"):
            if action in ("write", "append", "swap") or not path.exists():
                target = path.with_suffix(".tmp") if action == "swap" else path
                with target.open("a" if action == "append" else "w") as file:
                    file.write(f"# {self.words()}\n\n{self.words(8)}\n\n")
                target.replace(path)
            elif action == "move":
                path.replace(other)
            elif action == "delete":
                path.unlink()
            else:
                shutil.rmtree(path.parent)

    def _path(self) -> Path:
        folder = self.workspace.watched / str(self.random.randrange(10))
        folder.mkdir(exist_ok=True)
        return folder / f"{self.random.randrange(20)}.md"


class Backups(Client):
    """Alternates between a backup in the store's folder and one to a file outside it."""

    def __init__(self, workspace: Workspace, name: str, generation: int) -> None:
        super().__init__(workspace, name, generation)
        self._destinations = itertools.cycle([("backup to a file", [workspace.backup]), ("backup", [])])

    def step(self) -> None:
        operation, destination = next(self._destinations)
        with self.ledger.attempt(operation):
            if error := self.workspace.run("backup", *destination).get("error"):
                raise Refused(error)


KINDS = {one.__name__.lower(): one for one in (Mcp, Library, Http, Chroma, Hooks, Folder, Backups)}


def main(folder: str, name: str, generation: str, pause_seconds: str) -> None:
    workspace = Workspace(Path(folder))
    client = KINDS[name.rstrip("0123456789")](workspace, name, int(generation))
    while not workspace.stop.exists():
        with suppress(OperationFailed):
            client.step()
        wake = time.monotonic() + float(pause_seconds) * client.random.uniform(0.5, 1.5)
        while (left := wake - time.monotonic()) > 0 and not workspace.stop.exists():
            time.sleep(min(left, 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
