"""Indexing the collections of Chroma's clients ahead of their queries, which would otherwise wait for it."""

import threading

from perdure._engine import Engine
from perdure._ext.chroma_api.items import Warmer
from perdure._server.background.chores import chore

_LOOK_SECONDS = 1.0


def keep_collections_warm(store: Engine, stopping: threading.Event) -> None:
    warmer = Warmer(store.storage)
    while not stopping.is_set():
        with chore(store.storage.folder, "indexing vectors"):
            for _ in warmer.steps():
                if stopping.is_set():
                    return
        stopping.wait(_LOOK_SECONDS)
