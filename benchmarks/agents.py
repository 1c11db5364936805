"""What agents wait for and what the daemon costs, beside `import chromadb` in the same run. Linux only."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import perdure
from benchmarks import data, harness
from benchmarks.commands import QUESTION, Commands, copy
from benchmarks.harness import duration, megabytes, timed
from perdure._daemon import lifecycle

RUNS = 9
IDLE_SECONDS = 10
MEMORY = "Deploys wait for the nightly backup, which ends at three."
PROMPT = "Can I deploy before the nightly backup has ended?"
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}


class Window:
    """An MCP client with no cost of its own. Once made, it has the list of tools."""

    def __init__(self, bench: "Bench") -> None:
        self.process = subprocess.Popen(
            bench.command("mcp"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **bench.options
        )
        self.ask("initialize", **HANDSHAKE)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=self.process.stdin)
        self.ask("tools/list")

    def ask(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        assert self.process.stdout
        result = json.loads(self.process.stdout.readline())["result"]
        if result.get("isError"):
            raise SystemExit(f"{method} failed: {result}")
        return result

    def search(self, query: str, mode: str = "hybrid") -> str:
        arguments = {"query": query, "mode": mode}
        return str(self.ask("tools/call", name="search", arguments=arguments)["content"][0]["text"])

    def close(self) -> None:
        self.process.communicate()


class Bench:
    def __init__(self, folder: Path) -> None:
        self.store, self.files = str(folder / "store"), folder / "files"
        self.options: dict[str, Any] = {"env": Commands(folder).environment, "cwd": self.files}

    def command(self, *words: str) -> list[str]:
        return [str(Path(sysconfig.get_path("scripts"), "perdure")), *words, "--store", self.store]

    def run(self, command: list[str], given: str = "", expected: str = "") -> float:
        start = time.perf_counter()
        done = subprocess.run(command, input=given, capture_output=True, text=True, **self.options)
        if done.returncode or expected not in done.stdout:
            raise SystemExit(f"{command} did not do its job: {done}")
        return time.perf_counter() - start

    def hook(self) -> float:
        event = {"hook_event_name": "UserPromptSubmit", "cwd": str(self.files), "prompt": PROMPT}
        event["session_id"] = uuid.uuid4().hex  # A session is told nothing twice.
        return self.run(self.command("hook"), json.dumps(event), expected=MEMORY)

    def tool_hook(self, tool: str, **given: str) -> float:
        event = {"hook_event_name": "PostToolUse", "cwd": str(self.files), "tool_response": "done"}
        return self.run(self.command("hook"), json.dumps(event | {"tool_name": tool, "tool_input": given}))

    def tool_list(self) -> float:
        seconds, window = timed(Window, self)
        window.close()
        return seconds

    @property
    def pid(self) -> int:
        return int((lifecycle.find_daemon(self.store) or {})["pid"])


def until(condition: Callable[[], object]) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > 600:
            raise SystemExit("The daemon did not get there in ten minutes.")
        time.sleep(0.05)
    return time.perf_counter() - start


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def waits(bench: Bench) -> Iterator[list[str]]:
    # Interleaved, so that all run under the same load. The first round compiles.
    rounds = [
        (
            bench.run([sys.executable, "-c", "import chromadb"]),
            bench.hook(),
            bench.tool_hook("Bash", command="make"),
            bench.tool_hook("Edit", file_path="note.md"),
            bench.tool_list(),
            bench.run(bench.command("search", PROMPT), expected=MEMORY),
        )
        for _ in range(RUNS + 1)
    ]
    chroma, *ours = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    yield ['`python -c "import chromadb"`', duration(chroma), ""]
    names = (
        "prompt hook with recall",
        "hook after a command that worked",
        "hook after an edit",
        "`mcp`, start to tool list",
        "`search` through the daemon",
    )
    for name, seconds in zip(names, ours, strict=True):
        yield [name, duration(seconds), f"{seconds / chroma:.3f} of `import chromadb`"]


def searches(window: Window) -> str:
    seconds = []
    for _ in range(40):
        seconds.append(timed(window.search, QUESTION)[0])
        time.sleep(0.02)
    return harness.spread(seconds)


def saves(bench: Bench, window: Window) -> Iterator[list[str]]:
    for name, is_new in (("an edited file", False), ("a new file", True)):
        seconds = []
        for n in range(3):
            word = f"zebra{n}x{is_new:d}"
            (bench.files / (f"{word}.md" if is_new else "note.md")).write_text(f"About {word}.")
            seconds.append(until(lambda word=word: f"About {word}" in window.search(word, "keyword")))
        yield [f"{name}, saved to found", duration(max(seconds)), "the slowest of 3"]


def measure(bench: Bench, store: perdure.Store) -> Iterator[list[str]]:
    with ExitStack() as stack:
        windows = [stack.enter_context(closing(Window(bench))) for _ in range(4)]
        windows[0].search(QUESTION)
        harness.progress("Embedding")
        busy = searches(windows[0])
        if not store.status().pending:
            raise SystemExit("The backlog was gone before the searches ended. Use more files.")
        until(lambda: time.sleep(0.5) or not store.status().pending)
        yield ["MCP search, while the daemon embeds", busy, ""]
        yield ["MCP search, afterwards", searches(windows[1]), ""]
        yield from waits(bench)
        yield from saves(bench, windows[2])
        windows[3].search(QUESTION)
        daemon, relays = resident_bytes(bench.pid), sum(resident_bytes(one.process.pid) for one in windows)
        yield ["four MCP clients and the daemon", megabytes(daemon + relays), f"daemon {megabytes(daemon)}"]
        time.sleep(2)
        before = cpu_seconds(bench.pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(bench.pid) - before) / IDLE_SECONDS
        yield ["idle daemon, watching", f"{share:.2%} of a core", f"over {IDLE_SECONDS} s"]
    os.kill(bench.pid, signal.SIGSTOP)
    yield ["prompt hook, daemon frozen", duration(max(bench.hook() for _ in range(3))), "the slowest of 3"]
    cold = []
    for _ in range(3):
        lifecycle.stop(bench.store)
        cold.append(bench.tool_list())
    yield ["`mcp`, start to tool list, no daemon yet", duration(statistics.median(cold)), "median of 3"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    count = parser.parse_args().files
    with harness.scratch() as folder:
        bench = Bench(folder)
        copy(data.small_files(count), bench.files)
        (bench.files / "note.md").write_text("A note.")
        with perdure.open(bench.store) as store:
            store.remember(MEMORY)
            store.embed()  # Fetches the model if need be.
            passages = store.index(bench.files, embed=False).pending
            try:
                rows = list(measure(bench, store))
            finally:
                lifecycle.stop(bench.store)
    caption = (
        f"{count:,} small real files ({passages:,} passages). Whole processes are medians of {RUNS} runs."
    )
    harness.print_table(caption, ["", "measured", ""], rows)


if __name__ == "__main__":
    main()
