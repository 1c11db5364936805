"""The periodic jobs of the server that holds the daemon lock."""

from perdure._agents import capture
from perdure._server.background.watching import Watcher
from perdure._server.background.workers import ScanRequest
from perdure._server.service import SPOOL_JOB, Service

# Other processes and machines write without telling the daemon, so it polls for new roots and a backlog.
_POLL_SECONDS = 2.0
_MAINTENANCE_SECONDS = 60.0
# File events can be missed, and some file systems send none.
_SCAN_SECONDS = 600.0


def schedule_maintenance(service: Service) -> None:
    """Add the jobs to the service's scheduler. They end when the service closes."""
    store, add = service.store, service.scheduler.add

    def poll() -> None:
        watcher.follow_roots()
        if service.embeddings.has_backlog():
            service.embedding.wake()

    watcher = Watcher(store, service.scans)
    service.on_close.callback(watcher.close)
    add("checking for changes", _POLL_SECONDS, poll)
    add(
        "reading commits",
        _POLL_SECONDS,
        lambda: store.commit_monitor.catch_up(service.scans.raise_if_stopping),
    )
    add(
        "reading worktrees",
        _POLL_SECONDS,
        lambda: store.worktree_monitor.catch_up(service.scans.raise_if_stopping),
    )
    add("maintenance", _MAINTENANCE_SECONDS, store.maintain)
    add("scheduling scans", _SCAN_SECONDS, lambda: service.scans.add(ScanRequest()))
    add(SPOOL_JOB, _MAINTENANCE_SECONDS, lambda: capture.drain(store))
    add("sweeping transcripts", _MAINTENANCE_SECONDS, lambda: capture.sweep(store))
    add("learning from sessions", _MAINTENANCE_SECONDS, store.learn)
    if store.config.distil:
        add("summing up sessions", _MAINTENANCE_SECONDS, store.distil)
