"""The write lock: one writer at a time, across threads and processes, without starvation.

A writer takes a thread mutex, then `queue.lock`, then `turn.lock`, and releases `queue.lock`. A process that
has just written must take `queue.lock` again, which the next writer already holds.
"""

import functools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from perdure._base.errors import Busy
from perdure._storage.sqlite.files import lock_file

# The queue lock is only for fairness. After this long, a writer bypasses a process that froze holding it.
_QUEUE_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.0002
_BLOCKED_AFTER_SECONDS = 0.5


class WriteLock:
    def __init__(self, run: str) -> None:
        self._lock = functools.partial(lock_file, run)
        self._mutexes: dict[int, threading.Lock] = {}  # By process, so that a forked child has its own.

    @contextmanager
    def acquire(self, wait: float) -> Iterator[None]:
        deadline = time.monotonic() + wait
        mutex = self._mutexes.setdefault(os.getpid(), threading.Lock())
        if not mutex.acquire(timeout=wait):
            raise busy_error(self._holder(), wait)
        try:
            with self._lock("turn") as lock:
                with self._lock("queue") as queue:
                    queue.acquire(min(deadline - time.monotonic(), _QUEUE_WAIT_SECONDS))
                    if not lock.acquire(deadline - time.monotonic(), _POLL_SECONDS):
                        raise busy_error(self._holder(), wait)
                os.pwrite(lock.descriptor, b"%-12d %-20.3f" % (os.getpid(), time.time()), 0)
                yield
        finally:
            mutex.release()

    def blocker(self) -> str | None:
        """Describe the process that has held the lock for longer than a write should take."""
        with self._lock("turn") as lock:
            if lock.acquire(_BLOCKED_AFTER_SECONDS, _POLL_SECONDS):
                return None
        pid, seconds = self._read_holder()
        return f"process {pid}, for {seconds:.0f} s" if seconds >= _BLOCKED_AFTER_SECONDS else None

    def _holder(self) -> str:
        return f"process {self._read_holder()[0]}"

    def _read_holder(self) -> tuple[str, float]:
        with self._lock("turn") as lock:
            try:
                pid, since = os.pread(lock.descriptor, 64, 0).split()
                return str(int(pid)), time.time() - float(since)
            except ValueError:  # The holder has not written its pid yet.
                return "unknown", _BLOCKED_AFTER_SECONDS


def busy_error(holder: str, wait: float) -> Busy:
    return Busy(
        f"The store is busy: {holder} held the write lock for longer than {wait:g} s, so nothing was "
        "written. If it is suspended, resume it or end it, then try again."
    )
