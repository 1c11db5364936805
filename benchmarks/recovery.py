"""Check, backup, repair and purge on a large store, and how long they keep a writer waiting."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import data, harness
from benchmarks.harness import duration, megabytes

PERDURE = (sys.executable, "-m", "perdure")
# Writes every few milliseconds until its input closes, then prints its longest write.
WRITER = """
import select, sys, time, perdure
with perdure.open(sys.argv[1]) as store:
    longest = number = 0
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        start = time.perf_counter()
        store.remember(f"note {(number := number + 1)}", id="probe")
        longest = max(longest, time.perf_counter() - start)
    print(longest, flush=True)
"""
MAINTENANCE = """
import sys, perdure
with perdure.open(sys.argv[1]) as store:
    store._storage.maintain()
"""


def beside_a_writer(folder: Path, *command: str | Path) -> tuple[harness.Finished, float]:
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as writer:
        assert writer.stdout
        writer.stdout.readline()
        finished = harness.run(*command)
        return finished, float(writer.communicate()[0])


def measure(folder: Path, size: int) -> list[list[str]]:
    rows = []

    def row(name: str, finished: harness.Finished, wait: float | None = None) -> harness.Finished:
        harness.progress(f"{name}: {duration(finished.seconds)}")
        waited = "" if wait is None else duration(wait)
        rows.append([name, duration(finished.seconds), megabytes(finished.peak_bytes), waited])
        return finished

    def command(*words: str) -> tuple[str | Path, ...]:
        return (*PERDURE, "--store", folder, "--json", *words)

    def repair(name: str, count: int) -> None:
        report = json.loads(row(name, harness.run(*command("repair"))).output)
        if not report["found"] or report["records"] != count:
            raise SystemExit(f"The repair went wrong: {report}")

    worker = (sys.executable, "-m", "benchmarks.vectors", f"--size={size}", "--only=perdure")
    loaded = harness.run(*worker, "--worker", "load", folder)
    row("load (time in `put` alone)", loaded._replace(seconds=json.loads(loaded.output)["bulk load"]))
    for path in folder.glob("perdure.db*"):
        path.unlink()
    repair("`repair` from the journal, database deleted", size)
    with (folder / "perdure.db").open("r+b") as database:
        database.seek(size * 1000)
        database.write(b"\xff" * 100)
    repair("`repair` from a snapshot, one page overwritten", size)
    row("`check`", harness.run(*command("check")))
    row("`check --deep`", harness.run(*command("check", "--deep")))
    row("`backup`, and the pruning after it", *beside_a_writer(folder, *command("backup")))
    row("maintenance", *beside_a_writer(folder, sys.executable, "-c", MAINTENANCE, folder))
    row("`forget --purge`", *beside_a_writer(folder, *command("forget", "--purge", str(size - 1))))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=data.RECORDS)
    size = parser.parse_args().size
    data.ensure_vectors()
    with harness.scratch() as folder:
        rows = measure(folder, size)
    caption = f"{size:,} records with text, metadata and 384-dimension vectors; whole processes, one run."
    harness.print_table(caption, ["", "time", "peak memory", "longest write beside it"], rows)


if __name__ == "__main__":
    main()
