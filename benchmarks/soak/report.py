"""A soak's figures as Markdown tables, with a column for each period."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from benchmarks import harness
from benchmarks.soak import metrics
from benchmarks.soak.ledger import Attempt
from benchmarks.soak.metrics import Sample

T = TypeVar("T")

_METRICS = {
    "memory": "daemon's memory, MB",
    "descriptors": "daemon's descriptors",
    "threads": "daemon's threads",
    "database": "database, MB",
    "wal": "WAL, MB",
    "journal": "journal, MB",
    "backups": "backups, MB",
    "other_files": "other files, MB",
    "disk": "whole store, MB",
}


def print_all(samples: Sequence[Sample], attempts: Sequence[Attempt], minutes: float) -> None:
    length = min(10, minutes / 3)
    count, start = math.ceil(minutes / length - 1e-9), samples[0].time
    header = [f"{n * length:.3g}–{min((n + 1) * length, minutes):.3g} min" for n in range(count)]

    def row(name: str, timed: Sequence[tuple[float, T]], cell: Callable[[list[T]], str]) -> list[str]:
        periods: list[list[T]] = [[] for _ in header]
        for time, value in timed:
            periods[min(max(int((time - start) / 60 / length), 0), count - 1)].append(value)
        return [name, *(cell(values) if values else "" for values in periods)]

    levels = [
        row(name, [(one.time, getattr(one, key)) for one in samples], _format_level)
        for key, name in _METRICS.items()
    ]
    _print_table("Median (maximum).", ["", *header], levels)

    seconds, errors = defaultdict(list), defaultdict(list)
    for one in attempts:
        if one.was_acknowledged():
            seconds[one.operation].append((one.started, one.seconds))
        else:
            errors[_describe_error(one)].append((one.started, one))
    times = [
        row(f"{name} ×{len(timed):,}", timed, _format_latency) for name, timed in sorted(seconds.items())
    ]
    _print_table("Milliseconds: median / 99th percentile / longest.", ["", *header], times)
    counts = [row(name, timed, lambda found: str(len(found))) for name, timed in sorted(errors.items())]
    _print_table("Operations that failed.", ["", *header], counts)

    longest_run = metrics.select_longest_run(samples)
    run_minutes = (longest_run[-1].time - longest_run[0].time) / 60
    print(f"Lower quartiles, by thirds of the longest daemon run ({run_minutes:.1f} min):")
    for key in ("memory", "descriptors", "threads", "wal"):
        quartiles = ", ".join(f"{level:,.0f}" for level in metrics.compute_levels(longest_run, key))
        print(f"- {_METRICS[key]}: {quartiles}")


def _print_table(caption: str, header: list[str], rows: list[list[str]]) -> None:
    harness.print_table(caption, header, rows)
    print()


def _format_level(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ({max(values):,.0f})"


def _format_latency(seconds: list[float]) -> str:
    ordered = sorted(seconds)
    return " / ".join(
        f"{ordered[min(int(len(ordered) * at), len(ordered) - 1)] * 1000:,.0f}" for at in (0.5, 0.99, 1)
    )


def _describe_error(attempt: Attempt) -> str:
    cause = re.sub(r"key\w+|/\S+|\d{4,}", "…", attempt.error or "killed before it had an answer")
    return f"{attempt.operation.split()[0]}: {' '.join(cause.split())[:120]}"


def format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"
