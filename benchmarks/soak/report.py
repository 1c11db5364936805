"""A soak's figures as Markdown tables, with a column for each period."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from benchmarks import harness
from benchmarks.soak import gauges
from benchmarks.soak.gauges import Sample
from benchmarks.soak.ledger import Attempt

T = TypeVar("T")

_GAUGES = {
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
        row(name, [(one.time, getattr(one, key)) for one in samples], _level) for key, name in _GAUGES.items()
    ]
    _table("Median (most).", ["", *header], levels)

    seconds, errors = defaultdict(list), defaultdict(list)
    for one in attempts:
        if one.was_acknowledged():
            seconds[one.operation].append((one.started, one.seconds))
        else:
            errors[_kind(one)].append((one.started, one))
    times = [row(f"{name} ×{len(timed):,}", timed, _latency) for name, timed in sorted(seconds.items())]
    _table("Milliseconds: median / 99th percentile / longest.", ["", *header], times)
    counts = [row(name, timed, lambda found: str(len(found))) for name, timed in sorted(errors.items())]
    _table("Operations that failed.", ["", *header], counts)

    life = gauges.longest_life(samples)
    print(f"Floors, by thirds of the daemon's longest life ({(life[-1].time - life[0].time) / 60:.1f} min):")
    for key in ("memory", "descriptors", "threads", "wal"):
        print(f"- {_GAUGES[key]}: {', '.join(f'{level:,.0f}' for level in gauges.thirds(life, key))}")


def _table(caption: str, header: list[str], rows: list[list[str]]) -> None:
    harness.print_table(caption, header, rows)
    print()


def _level(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ({max(values):,.0f})"


def _latency(seconds: list[float]) -> str:
    ordered = sorted(seconds)
    return " / ".join(
        f"{ordered[min(int(len(ordered) * at), len(ordered) - 1)] * 1000:,.0f}" for at in (0.5, 0.99, 1)
    )


def _kind(attempt: Attempt) -> str:
    cause = re.sub(r"key\w+|/\S+|\d{4,}", "…", attempt.error or "killed before it had an answer")
    return f"{attempt.operation.split()[0]}: {' '.join(cause.split())[:120]}"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"
