"""Builds the vector indexes of Chroma collections in advance, so that queries do not wait for them."""

import threading

from perdure._server.background.scheduler import Scheduler
from perdure._store import Store

_LOOK_SECONDS = 1.0


def schedule_warming(scheduler: Scheduler, store: Store, stopping: threading.Event) -> None:
    warmer = store.chroma_api.make_warmer()

    def warm() -> None:
        for _ in warmer.steps():
            if stopping.is_set():
                return

    scheduler.add("indexing vectors", _LOOK_SECONDS, warm)
