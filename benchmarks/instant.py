"""How soon a large store answers, beside a small one: in a new process, and after the daemon restarts."""

import argparse
import json
import shutil
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable

import perdure
from benchmarks import data, harness, search, vectors
from benchmarks.agents import MEMORY, PROMPT, Bench, Window, resident_bytes, until
from benchmarks.commands import Commands
from benchmarks.harness import duration, megabytes
from perdure._daemon import lifecycle

RUNS = 7
TIMES_AS_MANY = 100
HEADER = ["", "small", "large", "large ÷ small"]
ANSWER_THREE = """
import time, numpy, perdure
queries = numpy.load({queries!r})[:3]
start = time.perf_counter()
with perdure.open({store!r}) as store:
    assert all(len(store.nearest(query, 10, "bench")) == 10 for query in queries)
print(time.perf_counter() - start)
"""


def compare(name: str, runs: list[list[float]], show: Callable[[float], str] = duration) -> list[str]:
    small, large = (statistics.median(column) for column in zip(*runs, strict=True))
    return [name, show(small), show(large), f"{large / small:.2f}×"]


def first_answers(size: int) -> None:
    data.ensure_vectors()
    with harness.scratch() as folder:
        programs = []
        for count in (size // TIMES_AS_MANY, size):
            vectors.Trial("perdure", count, store := folder / str(count)).run("load")
            programs.append(ANSWER_THREE.format(queries=str(data.QUERY_VECTORS), store=str(store)))
        # The first round compiles.
        runs = [[Commands(folder).python(program) for program in programs] for _ in range(RUNS + 1)][1:]
    rows = [
        compare("the whole process", [[one.seconds for one in run] for run in runs]),
        compare("from opening the store", [[float(one.output) for one in run] for run in runs]),
        compare("peak memory", [[one.peak_bytes for one in run] for run in runs], megabytes),
    ]
    caption = f"A new process's first three answers from {size // TIMES_AS_MANY:,} and {size:,} vectors."
    harness.print_table(f"{caption} Medians of {RUNS}.", HEADER, rows)


def is_recalled(bench: Bench) -> bool:
    event = {"hook_event_name": "UserPromptSubmit", "cwd": str(bench.files), "prompt": PROMPT}
    given = json.dumps(event | {"session_id": uuid.uuid4().hex})
    done = subprocess.run(bench.command("hook"), input=given, capture_output=True, text=True, **bench.options)
    return MEMORY in done.stdout


def restart(bench: Bench) -> list[float]:
    """A client's start brings the daemon up. The hook is timed only once the daemon can be reached."""
    lifecycle.stop(bench.store)
    start = time.perf_counter()
    window = Window(bench)
    try:
        until(lambda: lifecycle.find_daemon(bench.store))
        until(lambda: is_recalled(bench))
        recalled = time.perf_counter() - start
        window.search(PROMPT)
        return [recalled, time.perf_counter() - start, resident_bytes(bench.pid)]
    finally:
        window.close()
        lifecycle.stop(bench.store)


def restarts(size: int) -> None:
    with harness.scratch() as folder:
        benches = []
        for count in (size // TIMES_AS_MANY, size):
            benches.append(bench := Bench(folder / str(count)))
            bench.files.mkdir(parents=True)
            made = search.prepare(count, 2) / "store"
            shutil.copytree(made, bench.store, ignore=shutil.ignore_patterns("run"))
            with perdure.open(bench.store) as store:
                store.remember(MEMORY)
                store.embed()
                store.maintain()  # As the daemon did before it stopped.
        runs = [[restart(bench) for bench in benches] for _ in range(RUNS + 1)][1:]
    names = {"until a hook recalls": duration, "and an MCP search answers": duration, "memory": megabytes}
    rows = [
        compare(name, [[one[column] for one in run] for run in runs], show)
        for column, (name, show) in enumerate(names.items())
    ]
    caption = f"A restarted daemon on {size // TIMES_AS_MANY:,} and {size:,} passages. Medians of {RUNS}."
    harness.print_table(caption, HEADER, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("process", "daemon"))
    parser.add_argument("--size", type=int, help="of the large store: 500,000 vectors, or a million passages")
    options = parser.parse_args()
    if options.what == "process":
        first_answers(options.size or 500_000)
    else:
        restarts(options.size or 1_000_000)


if __name__ == "__main__":
    main()
