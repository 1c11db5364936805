"""Stores the conversations that hooks have spooled."""

import os
import time

from perdure._agents import spool
from perdure._base import failures
from perdure._base.errors import Busy, InvalidInput
from perdure._store import Store

# A client may fire a hook before it has written the transcript, or while it cannot be read.
_GRACE_SECONDS = 120


def drain(store: Store, *, first: spool.Event | None = None, wait: float | None = None) -> None:
    """Capture every spooled transcript. If the store is busy, the events stay in the spool."""
    folder = store.folder
    for file in dict.fromkeys([*([first.file] if first else []), *spool.list_files(folder)]):
        try:
            if (event := spool.read(file)) and not _capture_event(store, event, wait):
                continue
        except Busy:
            return
        except (InvalidInput, OSError, ValueError, LookupError, TypeError) as error:
            failures.record(folder, "capture", f"A conversation was not captured. {error}")
            if isinstance(error, OSError) and _is_recent(file):
                continue
        spool.remove(file)


def _capture_event(store: Store, event: spool.Event, wait: float | None) -> bool:
    if not os.path.exists(event.transcript) or not os.path.getsize(event.transcript):
        if _is_recent(event.file):
            return False
        raise InvalidInput(f"Its transcript {event.transcript} is missing or empty.")
    captured = store.capture.read(event.transcript, event.folder, wait, event.session)
    if captured.skipped:
        lines = ", ".join(f"{count:,} {reason}" for reason, count in captured.skipped.items())
        failures.record(store.folder, "transcript", f"Lines of {event.transcript} were skipped: {lines}.")
    store.learn(event.transcript, wait=wait)
    return True


def _is_recent(file: str) -> bool:
    return os.path.exists(file) and time.time() < os.path.getmtime(file) + _GRACE_SECONDS


def sweep(store: Store) -> None:
    """Capture the turns that a client wrote after its last hook had run."""
    store.capture.catch_up()
    store.enrich_sessions()


def switch(store: Store, on: bool, project: str | None) -> None:
    drain(store)
    store.capture.switch(on, project)
