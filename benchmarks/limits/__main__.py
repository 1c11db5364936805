"""Each limit at a quarter of its size, at its edge and far past it. It exits 1 if any of them is not kept.

Every try has a process and a store of its own, under a cap on memory and time. Up to the limit it must work,
at a cost that grows no faster than the job. Past it, perdure must refuse quickly and change nothing, or cut
the input short where the manual says so. Times are CPU time. Linux only.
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
from benchmarks.limits.lab import TRIALS, Cut, Lab, Refused, Trial

CAP_BYTES, CAP_SECONDS = 3072 * MB, 120
# Four times the job may cost this many times as much, once the cost is large enough to measure.
_GROWTH, _MEASURABLE_SECONDS, _MEASURABLE_BYTES = 8, 0.25, 100 * MB
_REFUSAL_SECONDS, _REFUSAL_CHARACTERS = 3, 300


class Outcome(NamedTuple):
    kind: str
    """worked, refused, cut or failed."""
    said: str = ""
    cpu: float = 0
    peak: int = 0

    def cost(self) -> str:
        return f"{self.cpu:.2f} s, {harness.megabytes(self.peak)}" if self.peak else self.kind


def try_here(trial: Trial, size: int, folder: Path) -> Outcome:
    with Lab(folder) as lab:
        try:
            trial.run(lab, size)
        except (Refused, perdure.InvalidInput) as error:
            if lab.has_changed():
                return Outcome("failed", f"The store changed, though it said: {error}", **lab.figures)
            return Outcome("refused", str(error), **lab.figures)
        except Cut as error:
            return Outcome("cut", str(error), **lab.figures)
        return Outcome("worked", **lab.figures)


def try_apart(number: int, size: int) -> Outcome:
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
    """Wait for its end, or say which cap it has passed. The clock gets more room than the CPU."""
    parent, deadline = psutil.Process(process.pid), time.monotonic() + 5 * CAP_SECONDS
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for one in [parent, *parent.children()]:
                if one.memory_info().rss > CAP_BYTES:
                    return f"It passed {harness.megabytes(CAP_BYTES)}."
                if sum(one.cpu_times()[:2]) > CAP_SECONDS or time.monotonic() > deadline:
                    return f"It passed {CAP_SECONDS} s."
        time.sleep(0.2)
    return None


def faults(quarter: Outcome, edge: Outcome, far: Outcome) -> Iterator[str]:
    for name, outcome in (("At a quarter", quarter), ("At the limit", edge)):
        if outcome.kind != "worked":
            yield f"{name}, {outcome.kind}: {outcome.said}"
    if edge.cpu > _GROWTH * max(quarter.cpu, _MEASURABLE_SECONDS):
        yield "Time grows faster than the job."
    if edge.peak > _GROWTH * max(quarter.peak, _MEASURABLE_BYTES):
        yield "Memory grows faster than the job."
    if far.kind in ("worked", "failed"):
        yield f"Far past it, {far.kind}. {far.said}"
    if far.kind == "refused" and (far.cpu > _REFUSAL_SECONDS or len(far.said) > _REFUSAL_CHARACTERS):
        yield "The refusal is slow or long."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the trials whose names hold one of these")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        number, size, folder = arguments.one
        outcome = try_here(TRIALS[int(number)], int(size), Path(folder))
        print(json.dumps(outcome._replace(said=outcome.said[:1000])))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows, failed = [], 0
    for number, trial in enumerate(TRIALS):
        name = f"{trial.limit}: {trial.shape}".removesuffix(": ")
        if any(word in name for word in arguments.words or [""]):
            *_, far = outcomes = [
                try_apart(number, size) for size in (trial.size // 4, trial.size, trial.far)
            ]
            wrong = " ".join(faults(*outcomes))
            said = f"**FAILED.** {wrong}" if wrong else f"{far.kind}: {far.said}"
            rows.append([name, f"{trial.size:,}", *(one.cost() for one in outcomes), said])
            harness.progress(" | ".join(rows[-1]))
            failed += bool(wrong)
    header = ["limit", "size", "a quarter", "at the limit", "far past it", "outcome"]
    harness.print_table(
        f"{len(rows)} trials, of which {failed} failed. CPU time and peak memory.", header, rows
    )
    return int(failed > 0 or not rows)


if __name__ == "__main__":
    sys.exit(main())
