from collections import Counter

import pytest

from perdure import Record
from perdure._base.filters import Filter
from perdure._embed import service

pytestmark = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(service, "_BATCH_PASSAGES", 4)


def put(store, kind, count):
    store.put(Record(f"{kind} {n}", f"The {kind} number {n}.", kind=kind) for n in range(count))


def count_pending(store):
    with store._storage.read() as reader:
        return Counter(item.text.split()[1] for item in reader.backlog(Filter(), 100))


def test_memories_sessions_and_prose_are_embedded_before_newer_code(store):
    kinds = ["memory", "session", "note", "code"]
    for kind in kinds:
        put(store, kind, 6)
    before, order = count_pending(store), []
    for _ in store.embeddings.embed_all():
        order += (before - (before := count_pending(store))).elements()
    assert order == [kind for kind in kinds for _ in range(6)]


def test_a_new_memory_goes_ahead_of_a_backlog_that_is_under_way_and_new_code_does_not(store):
    put(store, "note", 20)
    batches = store.embeddings.embed_all()
    next(batches)
    put(store, "memory", 1)
    put(store, "code", 2)
    next(batches)
    assert count_pending(store) == {"note": 13, "code": 2}
