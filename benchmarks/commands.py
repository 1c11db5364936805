"""Commands as whole processes, from start to exit: what a person at a terminal or a hook waits for."""

import argparse
import json
import os
import shutil
import statistics
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import data, harness
from benchmarks.harness import Finished, duration, megabytes

RUNS = 9
QUESTION = "how is a failed connection retried"


class Commands:
    """Runs programs with their bytecode compiled, as after an ordinary install, once they have run before."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def python(self, code: str) -> Finished:
        return harness.run(sys.executable, "-c", code, environment=self.environment)

    def perdure(self, store: str, *arguments: str | Path) -> Finished:
        program = Path(sysconfig.get_path("scripts"), "perdure")
        options = ["--store", self.folder / store, "--json"]
        return harness.run(program, *arguments, *options, environment=self.environment)


def row(name: str, runs: Sequence[Finished], note: str = "") -> list[str]:
    return [name, duration(median(runs)), megabytes(max(run.peak_bytes for run in runs)), note]


def median(runs: Sequence[Finished]) -> float:
    return statistics.median(run.seconds for run in runs)


def expect(finished: Finished, **counts: int) -> None:
    """Check the output, so that an incomplete run is not counted as a fast one."""
    report = json.loads(finished.output)
    if actual := {name: report[name] for name, count in counts.items() if report[name] != count}:
        raise SystemExit(f"Expected {counts}, but the command reported {actual}.")


def start_up(commands: Commands) -> Iterator[list[str]]:
    # Interleaved, so that all run under the same load. The first round compiles and creates the store.
    rounds = [
        (
            commands.python("pass"),
            commands.python("import chromadb"),
            commands.perdure("memories", "remember", f"Deploy {n} waits for the nightly backup."),
        )
        for n in range(RUNS + 1)
    ]
    bare, chroma, remember = zip(*rounds[1:], strict=True)
    expect(commands.perdure("memories", "status"), records=RUNS + 1)
    yield row("`python -c pass`", bare)
    yield row('`python -c "import chromadb"`', chroma)
    yield row("`remember`", remember, f"{median(remember) / median(chroma):.3f} of `import chromadb`")


def indexing(commands: Commands, paths: Sequence[Path]) -> Iterator[list[str]]:
    files, sample = commands.folder / "files", commands.folder / "sample"
    count = len(paths)
    copy(paths, files)
    copy(paths[:: max(1, count // 50)], sample)
    commands.perdure("warm-up", "index", sample)  # Compiles, and fetches the model if need be.

    harness.progress("Indexing")
    first = commands.perdure("keywords", "index", files, "--no-embed")
    added = json.loads(first.output)["added"]
    if added < 0.9 * count:
        raise SystemExit(f"Only {added} of {count} files were indexed.")
    yield row("first `index --no-embed`", [first], f"{added:,} files indexed, {count - added} passed over")

    harness.progress("Indexing with embedding")
    embedded = commands.perdure("files-store", "index", files)
    expect(embedded, added=added, pending=0)
    disk = harness.disk_bytes(commands.folder / "files-store")
    yield row("first `index`, embedding", [embedded], f"{megabytes(disk)} on disk")

    rescans = [commands.perdure("files-store", "index", files) for _ in range(RUNS)]
    expect(rescans[-1], unchanged=added, pending=0)
    yield row("`index` again, nothing changed", rescans)

    for mode in ("hybrid", "keyword"):
        runs = [commands.perdure("files-store", "search", QUESTION, "--mode", mode) for _ in range(RUNS + 1)]
        hits = json.loads(runs[-1].output)["hits"]
        yield row(f"cold `search`, {mode}", runs[1:], f"{len(hits)} hits; a new process, files in the cache")


def copy(paths: Sequence[Path], folder: Path) -> None:
    """Twenty to a folder, in a repository of their own so that this project's .gitignore does not apply."""
    (folder / ".git").mkdir(parents=True)
    for n, path in enumerate(paths):
        target = folder / f"part-{n // 20}" / f"{n}-{path.name}"
        target.parent.mkdir(exist_ok=True)
        shutil.copy2(path, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000, help="0 measures start-up alone")
    parser.add_argument("--source", type=Path, action="append", default=[], help="more files to choose from")
    options = parser.parse_args()
    count = options.files
    caption = f"Whole processes. Medians of {RUNS} runs, except that each first index runs once."
    with harness.scratch() as folder:
        commands = Commands(folder)
        rows = list(start_up(commands))
        if count:
            rows += indexing(commands, data.small_files(count, options.source))
            mean_bytes = harness.disk_bytes(folder / "files") // count
            caption += f" {count:,} small real files, {mean_bytes} bytes on average."
    harness.print_table(caption, ["", "time", "peak memory", ""], rows)


if __name__ == "__main__":
    main()
