"""The server's two long-running workers: one embeds the backlog, and one runs the queued scans."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from perdure._base.errors import Busy, StorageFailed
from perdure._base.platform import lower_thread_priority
from perdure._core.backlog import BackgroundEmbedder
from perdure._core.reports import IndexReport
from perdure._server.background.scheduler import Backoff, Stopping, record_failures
from perdure._store import Store


class EmbeddingWorker:
    def __init__(
        self, folder: str, embeddings: BackgroundEmbedder, wanted: threading.Event, stopping: threading.Event
    ) -> None:
        self.is_working = False
        self.wake = wanted.set
        self.thread = threading.Thread(target=self._run, name="embedding", daemon=True)
        self._folder, self._embeddings = folder, embeddings
        self._wanted = wanted
        self._stopping = stopping

    def _run(self) -> None:
        folder, embeddings, backoff = self._folder, self._embeddings, Backoff()
        with record_failures(folder, "embedding"):
            embeddings.warm()
        lower_thread_priority()
        while self._wanted.wait() and not self._stopping.is_set():
            self._wanted.clear()
            self.is_working = True
            with record_failures(folder, "embedding") as outcome:
                embeddings.process_backlog(self._raise_if_stopping)
            self.is_working = False
            if outcome.error:
                self._stopping.wait(backoff.next())
                self.wake()
            else:
                backoff.reset()

    def _raise_if_stopping(self, *_: object) -> None:
        if self._stopping.is_set():
            raise Stopping


class ScanRequest(NamedTuple):
    paths: tuple[str, ...] = ()
    """Empty means every root."""
    collection: str | None = None
    asked: bool = False
    """Whether somebody waits for the report. Then the paths become roots."""
    caller: Store | None = None
    """The store as an agent sees it, if an agent names the paths."""


class ScanQueue:
    def __init__(self, store: Store, stopping: threading.Event, on_read: Callable[[], None]) -> None:
        self.thread = threading.Thread(target=self._run, name="scans", daemon=True)
        self._store = store
        self._stopping = stopping
        self._on_read = on_read
        self._changed = threading.Condition()
        self._waiting: dict[ScanRequest, Future[IndexReport]] = {}
        self._files: set[str] = set()
        self._running: ScanRequest | None = None
        self._progress = ""
        self._backoff = Backoff()
        self._retry_seconds: float | None = None
        """Set while a change is unread because the storage failed."""

    def add(self, request: ScanRequest) -> Future[IndexReport]:
        """Queue a scan, even if the same one is running: that one may already have missed a change."""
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

    def describe_progress(self) -> str | None:
        with self._changed:
            request = self._running or next(iter(self._waiting), None)
            return request and f"Indexing {', '.join(request.paths) or 'every root'}{self._progress}."

    def _run(self) -> None:
        while True:
            with self._changed:
                self._running, self._progress = None, ""
                if not self._changed.wait_for(self._has_work, self._retry_seconds):
                    self.add(ScanRequest())
                if self._stopping.is_set():
                    break
                request = min(self._waiting, key=lambda one: not one.asked, default=None)
                self._running = request
                job = None if request is None else self._waiting.pop(request)
            self._read_files()
            if request and job:
                self._do(request, job)
        for job in self._waiting.values():
            job.set_exception(_make_stop_error())

    def _has_work(self) -> bool:
        return bool(self._waiting or self._files or self._stopping.is_set())

    @contextmanager
    def _record_failures(self) -> Iterator[None]:
        """The file events of a failed scan are not repeated, so schedule a scan of every root."""
        with record_failures(self._store.folder, "indexing") as outcome:
            yield
        if isinstance(outcome.error, Busy | StorageFailed):
            self._retry_seconds = self._backoff.next()
        self._on_read()

    def _do(self, request: ScanRequest, job: Future[IndexReport]) -> None:
        if request == ScanRequest():
            self._retry_seconds = None
        with self._record_failures():
            try:
                job.set_result(self._scan(request))
            except Stopping:
                job.set_exception(_make_stop_error())
            except Exception as error:
                job.set_exception(error)
                if not request.asked or self._progress:  # Otherwise the caller gets the error.
                    raise
            else:
                self._backoff.reset()

    def _scan(self, request: ScanRequest) -> IndexReport:
        if request.asked or not request.paths:
            return (request.caller or self._store).index(
                *request.paths, collection=request.collection, embed=False, progress=self._report
            )
        return self._store.root_monitor.rescan(request.paths, self._report)

    def raise_if_stopping(self, *_: object) -> None:
        if self._stopping.is_set():
            raise Stopping

    def _report(self, stage: str, done: int, total: int) -> None:
        self.raise_if_stopping()
        self._progress = f" ({stage}: {done:,} of {total:,})"
        self._read_files()
        self._on_read()

    def _read_files(self) -> None:
        with self._changed:
            paths, self._files = self._files, set()
        if paths:
            with self._record_failures():
                self._store.root_monitor.rescan(paths)


def _make_stop_error() -> Busy:
    return Busy("The server stopped before indexing ended. Finished work is saved. Index again to continue.")
