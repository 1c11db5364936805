"""Watches the roots for changes. An event only triggers a scan, which finds what really changed."""

import itertools
import math
import os
import threading
import time
from collections.abc import Collection, Generator
from contextlib import closing

import watchfiles

from perdure._base import failures
from perdure._base.errors import Error, StorageFailed
from perdure._base.platform import IS_MACOS
from perdure._core import roots
from perdure._server.background.scheduler import record_failures
from perdure._server.background.workers import ScanQueue, ScanRequest
from perdure._store import Store

# Report changes after a pause this long, so that an editor's save-by-rename counts as one change.
_QUIET_MILLISECONDS = 400
_LONGEST_DELAY_MILLISECONDS = 1000
# After a scan, wait as long as it took, so that a root that changes constantly costs less.
_MAX_PAUSE_SECONDS = 2.0
_RETRY_SECONDS = 30.0
# Check again at this interval: ignore files above a root are not watched, and watches may become free.
_REVIEW_SECONDS = 300.0
# inotify needs a watch for each folder, and has a limit. On macOS one watch covers a whole tree.
_WATCHES_EACH_FOLDER = not IS_MACOS
_JOB_NAMES = {True: "watching folders", False: "watching files"}  # By whether the roots are folders.
_ADVICE = "On Linux, raise fs.inotify.max_user_watches or max_user_instances, or ignore large folders."

_Changes = set[tuple[watchfiles.Change, str]]


class Watcher:
    def __init__(self, store: Store, scans: ScanQueue) -> None:
        self._folder, self._monitor = store.folder, store.root_monitor
        self._scans = scans
        self._watched: dict[str, str] = {}
        self._superseded = threading.Event()
        self._threads: list[threading.Thread] = []
        self._retry_at = math.inf

    def follow_roots(self) -> None:
        """Watch the current roots. Any process may add or remove one, and a disk may be unmounted."""
        paths = self._monitor.list_present_roots()
        folders = [path for path in paths if os.path.isdir(path)]
        # A file that is saved by renaming is a new file, so it is its folder that is watched.
        targets = {path: path if path in folders else os.path.dirname(path) for path in paths}
        wanted = {path: roots.read_device_and_inode(target) for path, target in targets.items()}
        if wanted == self._watched and time.monotonic() < self._retry_at:
            return
        self.close()  # The old watches count towards the limit until their threads end.
        self._retry_at = math.inf
        self._watched, self._superseded = wanted, threading.Event()
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for are_folders, what in _JOB_NAMES.items():
            if group := {
                path: target for path, target in targets.items() if (path in folders) == are_folders
            }:
                arguments = (group, are_folders, self._superseded)
                self._threads.append(threading.Thread(target=self._watch, args=arguments, daemon=True))
                self._threads[-1].start()
            else:
                failures.clear(self._folder, what)

    def close(self) -> None:
        self._superseded.set()
        for thread in self._threads:
            thread.join(1.0)

    def _watch(self, targets: dict[str, str], are_folders: bool, superseded: threading.Event) -> None:
        throttle = _ScanThrottle(self._scans)
        with record_failures(self._folder, _JOB_NAMES[are_folders]):
            try:
                while not superseded.is_set():
                    self._follow(targets, are_folders, superseded, throttle)
            except (OSError, RuntimeError) as error:
                raise Error(f"Changes are noticed late, by scans ({error}). {_ADVICE}") from error
        if not superseded.is_set():
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _follow(
        self,
        targets: dict[str, str],
        are_folders: bool,
        superseded: threading.Event,
        throttle: "_ScanThrottle",
    ) -> None:
        """Return when other folders have to be watched."""

        def list_folders(root: str) -> set[str]:
            is_listed = are_folders and _WATCHES_EACH_FOLDER
            return self._monitor.list_folders(root) if is_listed else {targets[root]}

        listed = {root: list_folders(root) for root in targets}
        folders = set[str]().union(*listed.values())
        try:
            first, events, is_complete = self._start(folders, are_folders, superseded)
        except FileNotFoundError:  # A folder was removed after it was listed.
            superseded.wait(_QUIET_MILLISECONDS / 1000)
            return
        due = set(targets)  # They may have changed while nobody watched.
        review_at, is_stale = time.monotonic() + _REVIEW_SECONDS, False
        with closing(events):
            for changes in itertools.chain([first], events):
                if changes:
                    due |= self._classify({path for _, path in changes}, targets)
                    # A folder that is removed and made again has the same name, but has lost its watch.
                    is_stale |= any(kind == kind.deleted and path in folders for kind, path in changes)
                if not throttle.is_free():
                    continue
                if is_stale or any(list_folders(root) != listed[root] for root in due):
                    return
                if due:
                    throttle.scan(due)
                    due = set()
                if time.monotonic() > review_at:
                    if not is_complete or any(list_folders(root) != listed[root] for root in targets):
                        return
                    review_at = time.monotonic() + _REVIEW_SECONDS

    def _start(
        self, folders: set[str], are_folders: bool, superseded: threading.Event
    ) -> tuple[_Changes, Generator[_Changes, None, None], bool]:
        """Return the first changes, the later ones, and whether every folder is watched.

        If the watches run out, the deepest folders are not watched.
        """
        wanted = sorted(folders, key=lambda path: (path.count("/"), path))
        count, cause = len(wanted), ""
        while True:
            try:
                events = watchfiles.watch(
                    *wanted[:count],
                    watch_filter=None,
                    debounce=_LONGEST_DELAY_MILLISECONDS,
                    step=_QUIET_MILLISECONDS,
                    rust_timeout=_QUIET_MILLISECONDS,
                    yield_on_timeout=True,
                    stop_event=superseded,
                    recursive=are_folders and not _WATCHES_EACH_FOLDER,
                    ignore_permission_denied=False,  # True hides every other error too.
                )
                first = next(events, set())  # Only this call sets the watches.
                break
            except OSError as error:
                if isinstance(error, FileNotFoundError) or count <= 1:
                    raise
                count, cause = count // 2, str(error).partition(" about [")[0].rstrip(".")
        if cause:
            message = (
                f"Only {count:,} of {len(wanted):,} folders are watched ({cause}). "
                f"Changes in the others are noticed late, by scans. {_ADVICE}"
            )
            failures.record(self._folder, _JOB_NAMES[are_folders], message)
        else:
            failures.clear(self._folder, _JOB_NAMES[are_folders])
        return first, events, not cause

    def _classify(self, paths: set[str], watched: Collection[str]) -> set[str]:
        """Queue the known files that were edited, and return the roots in which more has happened."""
        try:
            edited, due = self._monitor.classify_changes(paths, watched)
        except StorageFailed:  # The scan reports it, and is tried again.
            return set(watched)
        self._scans.add_files(edited)
        return due


class _ScanThrottle:
    """Runs scans of whole roots one at a time, with a pause after each that grows with its duration."""

    def __init__(self, scans: ScanQueue) -> None:
        self._scans = scans
        self._free_at = 0.0

    def is_free(self) -> bool:
        return time.monotonic() >= self._free_at

    def scan(self, paths: Collection[str]) -> None:
        self._free_at, started = math.inf, time.monotonic()

        def pause(_: object) -> None:
            now = time.monotonic()
            self._free_at = now + min(now - started, _MAX_PAUSE_SECONDS)

        self._scans.add(ScanRequest(tuple(sorted(paths)))).add_done_callback(pause)
