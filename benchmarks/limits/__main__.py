"""Test each limit at a quarter of its value, at its value and far above it. Exit 1 if any test fails.

Each run has its own process and store, and a cap on memory and time. Up to the limit the operation must work,
and its cost must grow about linearly. Above the limit, perdure must refuse quickly and change nothing, or
truncate the input where the manual says so. Times are CPU time. Linux only.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import perdure
from benchmarks import harness
from benchmarks.harness import MB
from benchmarks.limits import files, records, servers  # noqa: F401  They register their trials.
from benchmarks.limits.fixture import TRIALS, Fixture, Refused, Trial, Truncated

CAP_BYTES, CAP_SECONDS = 3072 * MB, 120
# Four times the input may cost this many times as much, once the cost is large enough to measure.
_GROWTH, _MEASURABLE_SECONDS, _MEASURABLE_BYTES = 8, 0.25, 100 * MB
_REFUSAL_SECONDS, _REFUSAL_CHARACTERS = 3, 300


class Outcome(NamedTuple):
    kind: str
    """worked, refused, truncated or failed."""
    message: str = ""
    cpu: float = 0
    peak: int = 0

    def cost(self) -> str:
        return f"{self.cpu:.2f} s, {harness.megabytes(self.peak)}" if self.peak else self.kind


def run_trial(trial: Trial, size: int, folder: Path) -> Outcome:
    with Fixture(folder) as fixture:
        try:
            trial.run(fixture, size)
        except (Refused, perdure.InvalidInput) as error:
            if fixture.has_changed():
                return Outcome(
                    "failed", f"The store changed, although the input was refused: {error}", **fixture.figures
                )
            return Outcome("refused", str(error), **fixture.figures)
        except Truncated as error:
            return Outcome("truncated", str(error), **fixture.figures)
        return Outcome("worked", **fixture.figures)


def run_in_subprocess(number: int, size: int) -> Outcome:
    with harness.scratch() as folder, (folder / "errors").open("w+") as errors:
        command = [sys.executable, "-m", "benchmarks.limits", "--one", str(number), str(size), folder]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        ) as process:
            try:
                if excess := _watch(process):
                    return Outcome("failed", excess)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            if not process.returncode:
                return Outcome(*json.load(process.stdout))
        errors.seek(0)
        return Outcome("failed", errors.read().strip().rpartition("\n")[2] or f"status {process.returncode}")


def _watch(process: subprocess.Popen[bytes]) -> str | None:
    """Wait for the process to exit, or return the cap that it exceeded. Wall time gets a larger cap."""
    parent, deadline = psutil.Process(process.pid), time.monotonic() + 5 * CAP_SECONDS
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for one in [parent, *parent.children()]:
                if one.memory_info().rss > CAP_BYTES:
                    return f"It exceeded {harness.megabytes(CAP_BYTES)}."
                if sum(one.cpu_times()[:2]) > CAP_SECONDS or time.monotonic() > deadline:
                    return f"It exceeded {CAP_SECONDS} s."
        time.sleep(0.2)
    return None


def find_problems(quarter: Outcome, at_limit: Outcome, far: Outcome) -> Iterator[str]:
    for name, outcome in (("At a quarter", quarter), ("At the limit", at_limit)):
        if outcome.kind != "worked":
            yield f"{name}, {outcome.kind}: {outcome.message}"
    if at_limit.cpu > _GROWTH * max(quarter.cpu, _MEASURABLE_SECONDS):
        yield "Time grows faster than the input."
    if at_limit.peak > _GROWTH * max(quarter.peak, _MEASURABLE_BYTES):
        yield "Memory grows faster than the input."
    if far.kind in ("worked", "failed"):
        yield f"Far past it, {far.kind}. {far.message}"
    if far.kind == "refused" and (far.cpu > _REFUSAL_SECONDS or len(far.message) > _REFUSAL_CHARACTERS):
        yield "The refusal is slow or long."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the trials whose names hold one of these")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        number, size, folder = arguments.one
        outcome = run_trial(TRIALS[int(number)], int(size), Path(folder))
        print(json.dumps(outcome._replace(message=outcome.message[:1000])))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows, failed = [], 0
    for number, trial in enumerate(TRIALS):
        name = f"{trial.limit}: {trial.shape}".removesuffix(": ")
        if any(word in name for word in arguments.words or [""]):
            *_, far = outcomes = [
                run_in_subprocess(number, size) for size in (trial.size // 4, trial.size, trial.far)
            ]
            wrong = " ".join(find_problems(*outcomes))
            message = f"**FAILED.** {wrong}" if wrong else f"{far.kind}: {far.message}"
            rows.append([name, f"{trial.size:,}", *(one.cost() for one in outcomes), message])
            harness.progress(" | ".join(rows[-1]))
            failed += bool(wrong)
    header = ["limit", "size", "a quarter", "at the limit", "far past it", "outcome"]
    harness.print_table(
        f"{len(rows)} trials, of which {failed} failed. CPU time and peak memory.", header, rows
    )
    return int(failed > 0 or not rows)


if __name__ == "__main__":
    sys.exit(main())
