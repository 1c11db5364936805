"""Indexing the collections of Chroma's clients ahead of their queries, which would otherwise wait for it."""

import threading

from perdure._server.background.chores import chore
from perdure._store import Store

_LOOK_SECONDS = 1.0


def keep_collections_warm(store: Store, stopping: threading.Event) -> None:
    warmer = store.chroma_api.make_warmer()
    while not stopping.is_set():
        with chore(store.folder, "indexing vectors"):
            for _ in warmer.steps():
                if stopping.is_set():
                    return
        stopping.wait(_LOOK_SECONDS)
