"""Sample the resource use of the daemon and the store, and detect continuous growth."""

import os
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import MB
from benchmarks.soak.workspace import Workspace


class Sample(NamedTuple):
    """Sizes are in MB. With no daemon running, its figures are 0."""

    time: float
    pid: int
    cpu_seconds: float
    memory: float
    descriptors: int
    threads: int
    database: float
    wal: float
    journal: float
    backups: float
    other_files: float
    disk: float


# An increase up to this much, within the longest daemon run, counts as noise.
_DAEMON_SLACK = {"memory": 40, "descriptors": 8, "threads": 6}
_FILE_SLACK = {"wal": 16, "other_files": 4}
# The documented bounds: two automatic snapshots, five manual ones and one being written.
_MAX_SNAPSHOTS = 8
# The clients add about 0.06 MB a second, with vectors and earlier versions.
_MAX_MB_PER_SECOND = 0.25


def sample(workspace: Workspace, daemon: psutil.Process | None) -> Sample:
    process = (0, 0.0, 0.0, 0, 0)
    with suppress(psutil.NoSuchProcess):
        if daemon:
            cpu, memory = sum(daemon.cpu_times()[:2]), daemon.memory_info().rss / MB
            process = (daemon.pid, cpu, memory, daemon.num_fds(), daemon.num_threads())
    known = ("perdure.db", "perdure.db-wal", "journal", "backups")
    parts = [_size(workspace.store / name) for name in known]
    other = sum(_size(path) for path in workspace.store.iterdir() if path.name not in known)
    return Sample(time.time(), *process, *parts, other, sum(parts) + other)


def _size(path: Path) -> float:
    with suppress(FileNotFoundError):
        return sum(map(_size, path.iterdir())) if path.is_dir() else os.stat(path).st_size / MB
    return 0


def select_longest_run(samples: Sequence[Sample]) -> list[Sample]:
    pid = statistics.mode([one.pid for one in samples if one.pid] or [0])
    return [one for one in samples if one.pid == pid]


def compute_levels(samples: Sequence[Sample], metric: str) -> list[float]:
    """Return the level in each third of the samples. The first quarter is skipped, since caches fill then.

    A level is the lower quartile, because a leak raises it and a burst of work does not.
    """
    values = [getattr(one, metric) for one in samples[len(samples) // 4 :]]
    parts = (values[n * len(values) // 3 : (n + 1) * len(values) // 3] for n in range(3))
    return [sorted(part)[len(part) // 4] for part in parts if part]


def find_growth(samples: Sequence[Sample]) -> list[str]:
    problems, longest_run = [], select_longest_run(samples)
    for metric, slack in (_DAEMON_SLACK | _FILE_SLACK).items():
        levels = compute_levels(longest_run, metric)
        if len(levels) < 3:
            return ["No daemon lived long enough to show whether it leaks."]
        if levels[0] < levels[1] < levels[2] and levels[2] - levels[0] > slack:
            problems.append(f"The {metric} kept growing: {', '.join(f'{level:,.0f}' for level in levels)}.")
    first, last = samples[0], samples[-1]
    for metric in ("database", "journal"):
        gained = getattr(last, metric) - getattr(first, metric)
        if gained > _FILE_SLACK["wal"] + _MAX_MB_PER_SECOND * (last.time - first.time):
            problems.append(f"The {metric} grew by {gained:,.0f} MB, far more than was written.")
    if (most := max(one.backups for one in samples)) > _MAX_SNAPSHOTS * (last.database + _FILE_SLACK["wal"]):
        problems.append(f"The backups reached {most:,.0f} MB, more than {_MAX_SNAPSHOTS} snapshots.")
    return problems
