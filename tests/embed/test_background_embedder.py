import threading

import pytest

import perdure
from perdure._core import backlog


def test_a_search_goes_by_words_while_the_vectors_are_still_being_indexed(store, location, monkeypatch):
    memory = store.remember("A bee makes honey.")
    store.embed()
    indexing, indexed = threading.Event(), threading.Event()
    monkeypatch.setattr(backlog, "_LOADING_SECONDS", 0.01)
    monkeypatch.setattr(backlog.BackgroundEmbedder, "_index", lambda *_: (indexing.set(), indexed.wait(30)))
    with perdure.Store(
        location, make_embeddings=lambda *given: backlog.BackgroundEmbedder(*given, lambda: None)
    ) as engine:
        thread = threading.Thread(target=engine.embeddings.warm)
        thread.start()
        indexing.wait(30)
        with pytest.warns(perdure.Notice, match="being loaded"):
            assert engine.search("honey")[0].id == memory.id
        indexed.set()
        thread.join()
        assert engine.search("bee", mode="semantic")[0].id == memory.id
