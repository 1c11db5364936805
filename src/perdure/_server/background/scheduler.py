"""The scheduler for periodic jobs, and the error handling that all background work shares."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from perdure._base import failures
from perdure._base.errors import Busy
from perdure._server.log import describe_error, log

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2.0, 30.0
# Threads start on demand. There can be one for every job, so that a slow job never delays another.
_MAX_WORKERS = 12


class Stopping(BaseException):
    """Raised between two steps of a long job when the server is ending."""


@dataclass
class Outcome:
    error: Exception | None = None


@contextmanager
def record_failures(folder: str, what: str) -> Iterator[Outcome]:
    """Log and record any failure. It shows in `status` until a job with the same name succeeds."""
    outcome = Outcome()
    try:
        yield outcome
    except Stopping:
        pass
    except Busy as error:  # Not recorded: `status` itself shows who holds the write lock.
        outcome.error = error
        log.warning("%s waits: %s", what, error)
    except Exception as error:  # noqa: BLE001
        outcome.error = error
        message = describe_error(error, what)
        log.warning("%s failed: %s", what, message)
        if os.path.isdir(folder):  # Recording would bring back a folder that was deleted.
            failures.record(folder, what, message)
    else:
        failures.clear(folder, what)


class Backoff:
    """Increasing delays between the retries of a failing job."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = _FIRST_RETRY_SECONDS

    def next(self) -> float:
        seconds, self._seconds = self._seconds, min(self._seconds * 2, _LAST_RETRY_SECONDS)
        return seconds


@dataclass
class _Job:
    interval: float
    work: Callable[[], object]
    due: float = 0.0
    running: Future[None] | None = None


class Scheduler:
    """Runs periodic jobs on a worker pool. A job never runs twice at the same time."""

    def __init__(self, folder: str, stopping: threading.Event) -> None:
        self._folder = folder
        self._stopping = stopping
        self._jobs: dict[str, _Job] = {}
        self._changed = threading.Condition()
        self._pool = ThreadPoolExecutor(_MAX_WORKERS, "maintenance")
        threading.Thread(target=self._dispatch, name="scheduler", daemon=True).start()

    def add(self, name: str, interval: float, work: Callable[[], object]) -> None:
        """Run `work` now, and again `interval` seconds after each run. `status` shows failures by `name`."""
        with self._changed:
            self._jobs[name] = _Job(interval, work)
            self._changed.notify()

    def trigger(self, name: str) -> None:
        """Run a job now. If it is already running, it runs once more afterwards."""
        with self._changed:
            if job := self._jobs.get(name):
                job.due = 0.0
                self._changed.notify()

    def close(self, seconds: float) -> None:
        """Wait up to `seconds` for the running jobs. The `stopping` event must be set first."""
        with self._changed:
            running = [job.running for job in self._jobs.values() if job.running]
            self._changed.notify()
        self._pool.shutdown(wait=False)
        wait(running, seconds)

    def _dispatch(self) -> None:
        with self._changed:
            while not self._stopping.is_set():
                now = time.monotonic()
                for name, job in self._jobs.items():
                    if not job.running and job.due <= now:
                        job.due = math.inf
                        job.running = self._pool.submit(self._run, name, job)
                delays = [job.due - now for job in self._jobs.values() if not job.running]
                self._changed.wait(min(delays, default=None))

    def _run(self, name: str, job: _Job) -> None:
        with record_failures(self._folder, name):
            job.work()
        with self._changed:
            job.running = None
            job.due = min(job.due, time.monotonic() + job.interval)
            self._changed.notify()
