"""What every benchmark needs: timing, processes, memory, disk and a Markdown table."""

import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache" / "benchmarks"
MB = 1024 * 1024

T = TypeVar("T")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ANONYMIZED_TELEMETRY"] = "False"

# A child's peak memory starts at its parent's size, so a minimal interpreter starts and measures the command.
_METER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Finished(NamedTuple):
    """The measurements and output of a process that has exited."""

    seconds: float
    peak_bytes: int
    output: str


def run(*command: str | Path, environment: Mapping[str, str] | None = None) -> Finished:
    """Run a program, given by its full path. If it fails, so does the benchmark."""
    meter = [sys.executable, "-S", "-c", _METER, *command]
    result = subprocess.run(meter, cwd=ROOT, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    output, _, figures = result.stdout.rpartition("\n")
    seconds, peak = figures.split()
    return Finished(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), output)


def timed(call: Callable[..., T], *arguments: object) -> tuple[float, T]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the project's disk. The system's temporary folder may be memory, where syncing is free."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=CACHE) as folder:
        yield Path(folder)


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1}f} ms"


def spread(seconds: Sequence[float]) -> str:
    """The median, then the 95th percentile."""
    p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    return f"{duration(statistics.median(seconds))} (p95 {duration(p95)})"


def megabytes(size_bytes: float) -> str:
    return f"{size_bytes / MB:,.0f} MB"


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{caption} {machine}, Python {platform.python_version()}.\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
