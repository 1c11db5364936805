"""The queue of scans. One thread works through it, and equal requests that wait are one job."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from perdure._base.errors import Busy, StorageFailed
from perdure._core.reports import IndexReport
from perdure._server.background.chores import Backoff, Stopping, chore
from perdure._store import Store


class Request(NamedTuple):
    paths: tuple[str, ...] = ()
    """None of them means every root."""
    collection: str | None = None
    asked: bool = False
    """Whether somebody waits for the report. Then the paths become roots."""
    caller: Store | None = None
    """The store as an agent sees it, if an agent names the paths."""


class Scans:
    def __init__(self, store: Store, stopping: threading.Event, on_read: Callable[[], None]) -> None:
        self.thread = threading.Thread(target=self._run, name="scans", daemon=True)
        self._store = store
        self._stopping = stopping
        self._on_read = on_read
        self._changed = threading.Condition()
        self._waiting: dict[Request, Future[IndexReport]] = {}
        self._files: set[str] = set()
        self._running: Request | None = None
        self._progress = ""
        self._backoff = Backoff()
        self._retry_seconds: float | None = None
        """Set while a change is unread because the storage failed."""

    def add(self, request: Request) -> Future[IndexReport]:
        """A scan that is under way may have passed a change already, so one more may wait behind it."""
        with self._changed:
            self._changed.notify()
            return self._waiting.setdefault(request, Future())

    def add_files(self, paths: set[str]) -> None:
        """Read known files again. They do not wait for a long scan to end."""
        with self._changed:
            self._files |= paths
            self._changed.notify()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def under_way(self) -> str | None:
        with self._changed:
            request = self._running or next(iter(self._waiting), None)
            return request and f"Indexing {', '.join(request.paths) or 'every root'}{self._progress}."

    def _run(self) -> None:
        while True:
            with self._changed:
                self._running, self._progress = None, ""
                if not self._changed.wait_for(self._has_work, self._retry_seconds):
                    self.add(Request())
                if self._stopping.is_set():
                    break
                request = min(self._waiting, key=lambda one: not one.asked, default=None)
                self._running = request
                job = None if request is None else self._waiting.pop(request)
            self._read_files()
            if request and job:
                self._do(request, job)
        for job in self._waiting.values():
            job.set_exception(_stopped())

    def _has_work(self) -> bool:
        return bool(self._waiting or self._files or self._stopping.is_set())

    @contextmanager
    def _chore(self) -> Iterator[None]:
        """No event will tell again of what a failed scan was to read, so every root is scanned later."""
        with chore(self._store.folder, "indexing") as outcome:
            yield
        if isinstance(outcome.error, Busy | StorageFailed):
            self._retry_seconds = self._backoff.next()
        self._on_read()

    def _do(self, request: Request, job: Future[IndexReport]) -> None:
        if request == Request():
            self._retry_seconds = None
        with self._chore():
            try:
                job.set_result(self._scan(request))
            except Stopping:
                job.set_exception(_stopped())
            except Exception as error:
                job.set_exception(error)
                if not request.asked or self._progress:  # Else whoever asked is still there to be told.
                    raise
            else:
                self._backoff.reset()

    def _scan(self, request: Request) -> IndexReport:
        if request.asked or not request.paths:
            return (request.caller or self._store).index(
                *request.paths, collection=request.collection, embed=False, progress=self._report
            )
        return self._store.root_monitor.rescan(request.paths, self._report)

    def _report(self, stage: str, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise Stopping
        self._progress = f" ({stage}: {done:,} of {total:,})"
        self._read_files()
        self._on_read()

    def _read_files(self) -> None:
        with self._changed:
            paths, self._files = self._files, set()
        if paths:
            with self._chore():
                self._store.root_monitor.rescan(paths)


def _stopped() -> Busy:
    return Busy("The server stopped before indexing ended. What was read is kept; index again to go on.")
