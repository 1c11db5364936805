"""Noticing changes below the roots. An event is only a hint that a scan is due; the scan finds the truth."""

import math
import os
import threading
import time
from collections.abc import Collection

import watchfiles

from perdure._base import failures
from perdure._base.errors import Error, StorageFailed
from perdure._server.background.chores import chore
from perdure._server.background.scans import Request, Scans
from perdure._store.engine import Engine
from perdure._store.files import following, roots

# Changes are reported once they have paused this long, which an editor's save by renaming never does.
_QUIET_MILLISECONDS = 400
_LONGEST_DELAY_MILLISECONDS = 1000
# A scan is followed by a rest as long as it took, so that a root which never stops changing costs less.
_LONGEST_REST_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_CHORES = {True: "watching folders", False: "watching files"}  # By whether the watch is recursive.


class Watcher:
    def __init__(self, store: Engine, scans: Scans) -> None:
        self._storage = store.storage
        self._scans = scans
        self._watched: dict[str, str] = {}
        self._superseded = threading.Event()
        self._threads: list[threading.Thread] = []
        self._retry_at = math.inf

    def follow_roots(self) -> None:
        """Watch the roots as they are now: any process may add or remove one, and disks come and go."""
        paths = following.present_roots(self._storage)
        folders = [path for path in paths if os.path.isdir(path)]
        # A file that is saved by renaming is a new file, so it is its folder that is watched.
        places = {path: path if path in folders else os.path.dirname(path) for path in paths}
        wanted = {path: roots.identity(place) for path, place in places.items()}
        if wanted == self._watched and time.monotonic() < self._retry_at:
            return
        self._superseded.set()
        self._retry_at = math.inf
        self._watched, self._superseded = wanted, threading.Event()
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for recursive, what in _CHORES.items():
            failures.clear(self._storage.folder, what)
            if group := {path: place for path, place in places.items() if (path in folders) == recursive}:
                arguments = (group, recursive, self._superseded)
                self._threads.append(threading.Thread(target=self._watch, args=arguments, daemon=True))
                self._threads[-1].start()

    def close(self) -> None:
        self._superseded.set()
        for thread in self._threads:
            thread.join(1.0)

    def _watch(self, places: dict[str, str], recursive: bool, superseded: threading.Event) -> None:
        with chore(self._storage.folder, _CHORES[recursive]):
            try:
                self._follow(places, recursive, superseded)
            except (OSError, RuntimeError) as error:
                raise Error(
                    f"Changes are noticed late, by scans ({error}). "
                    "If the system's watches ran out, raise fs.inotify.max_user_watches."
                ) from error
        if not superseded.is_set():
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _follow(self, places: dict[str, str], recursive: bool, superseded: threading.Event) -> None:
        events = watchfiles.watch(
            *set(places.values()),
            watch_filter=None,
            debounce=_LONGEST_DELAY_MILLISECONDS,
            step=_QUIET_MILLISECONDS,
            rust_timeout=_QUIET_MILLISECONDS,
            yield_on_timeout=True,
            stop_event=superseded,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        due = set(places)  # They may have changed while nobody watched.
        pace = _Pace(self._scans)
        for changes in events:
            if changes:
                due |= self._sort({path for _, path in changes}, places)
            if due and pace.scan(due):
                due = set()

    def _sort(self, paths: set[str], watched: Collection[str]) -> set[str]:
        """Queue the known files that were edited, and return the roots in which more has happened."""
        try:
            edited, due = following.sort_changes(self._storage, paths, watched)
        except StorageFailed:  # The scan reports it, and is tried again.
            return set(watched)
        self._scans.add_files(edited)
        return due


class _Pace:
    """Scans of whole roots, one at a time, with a rest after each that grows with what it cost."""

    def __init__(self, scans: Scans) -> None:
        self._scans = scans
        self._free_at = 0.0

    def scan(self, paths: Collection[str]) -> bool:
        if time.monotonic() < self._free_at:
            return False
        self._free_at, started = math.inf, time.monotonic()

        def rest(_: object) -> None:
            now = time.monotonic()
            self._free_at = now + min(now - started, _LONGEST_REST_SECONDS)

        self._scans.add(Request(tuple(sorted(paths)))).add_done_callback(rest)
        return True
