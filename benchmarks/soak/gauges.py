"""What the daemon and the store take up as time passes, and whether it levels off."""

import os
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import MB
from benchmarks.soak.site import Site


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


# A rise of no more than this, in the daemon's longest life, counts as noise.
_DAEMON_SLACK = {"memory": 40, "descriptors": 8, "threads": 6}
_FILE_SLACK = {"wal": 16, "other_files": 4}
# The documented bounds: two automatic snapshots, five manual ones and one being written.
_MOST_SNAPSHOTS = 8
# The clients add about 0.06 MB a second, with vectors and earlier versions.
_MOST_MB_A_SECOND = 0.25


def sample(site: Site, daemon: psutil.Process | None) -> Sample:
    process = (0, 0.0, 0.0, 0, 0)
    with suppress(psutil.NoSuchProcess):
        if daemon:
            cpu, memory = sum(daemon.cpu_times()[:2]), daemon.memory_info().rss / MB
            process = (daemon.pid, cpu, memory, daemon.num_fds(), daemon.num_threads())
    known = ("perdure.db", "perdure.db-wal", "journal", "backups")
    parts = [_size(site.store / name) for name in known]
    other = sum(_size(path) for path in site.store.iterdir() if path.name not in known)
    return Sample(time.time(), *process, *parts, other, sum(parts) + other)


def _size(path: Path) -> float:
    with suppress(FileNotFoundError):
        return sum(map(_size, path.iterdir())) if path.is_dir() else os.stat(path).st_size / MB
    return 0


def longest_life(samples: Sequence[Sample]) -> list[Sample]:
    pid = statistics.mode([one.pid for one in samples if one.pid] or [0])
    return [one for one in samples if one.pid == pid]


def thirds(samples: Sequence[Sample], gauge: str) -> list[float]:
    """The level in each third, without the first quarter, in which caches fill.

    A level is the lower quartile, because a leak lifts the floor and a burst of work does not.
    """
    values = [getattr(one, gauge) for one in samples[len(samples) // 4 :]]
    parts = (values[n * len(values) // 3 : (n + 1) * len(values) // 3] for n in range(3))
    return [sorted(part)[len(part) // 4] for part in parts if part]


def growth(samples: Sequence[Sample]) -> list[str]:
    faults, life = [], longest_life(samples)
    for gauge, slack in (_DAEMON_SLACK | _FILE_SLACK).items():
        levels = thirds(life, gauge)
        if len(levels) < 3:
            return ["No daemon lived long enough to show whether it leaks."]
        if levels[0] < levels[1] < levels[2] and levels[2] - levels[0] > slack:
            faults.append(f"The {gauge} kept growing: {', '.join(f'{level:,.0f}' for level in levels)}.")
    first, last = samples[0], samples[-1]
    for gauge in ("database", "journal"):
        gained = getattr(last, gauge) - getattr(first, gauge)
        if gained > _FILE_SLACK["wal"] + _MOST_MB_A_SECOND * (last.time - first.time):
            faults.append(f"The {gauge} grew by {gained:,.0f} MB, far more than was written.")
    if (most := max(one.backups for one in samples)) > _MOST_SNAPSHOTS * (last.database + _FILE_SLACK["wal"]):
        faults.append(f"The backups reached {most:,.0f} MB, more than {_MOST_SNAPSHOTS} snapshots.")
    return faults
