"""A filter that a process has used follows later writes, and scores as if it were evaluated anew."""

import dataclasses
import random

import perdure
from perdure import Record
from perdure._base.filters import Filter
from perdure._core import writes
from perdure._storage.sqlite import passage_cache

SELECTIONS = [Filter(), Filter(projects=("hive", None)), Filter(kinds=("note",)), Filter("first")]


def score(store):
    with store._storage.read() as reader:
        found = [reader.matches(["honey", "tax"], selection) for selection in SELECTIONS]
        return [(best := one.best(1000), one.of(best)) for one in found]


def test_filters_follow_every_kind_of_write(store, location):
    chance = random.Random(0)

    def make_record(id):
        sections = (f"# {n}\nhoney {'tax ' * chance.randrange(9)}\n" for n in range(chance.randint(1, 3)))
        kind, project = chance.choice(["note", "mail"]), chance.choice(["hive", "other", None])
        return Record(id, "".join(sections), chance.choice(["first", "second"]), kind, project=project)

    def append(old):
        new = dataclasses.replace(make_record(old.id), created=old.created, updated=old.updated)
        new.collection = old.collection
        store._storage.transact(lambda writer: writer.append(writes.prepare(new)))

    def swap_names(writer):
        first, second = writer.collection("first"), writer.collection("second")
        for collection, name in ((first, "spare"), (second, "first"), (first, "second")):
            writer.save_collection(dataclasses.replace(collection, name=name))

    store.put(make_record(str(n)) for n in range(20))
    steps = [
        lambda old: store.put([make_record(old.id), make_record(str(chance.random()))]),
        lambda old: store.forget(old.id, collection=old.collection),
        append,
        append,
        lambda old: store._storage.transact(swap_names),
    ]
    for step in steps * 6:
        score(store)
        step(chance.choice(store.records()))
        with perdure.open(location) as new:
            assert score(store) == score(new)


def test_a_small_write_makes_no_process_evaluate_a_filter_again(store, monkeypatch):
    store.put(Record(str(n), f"honey {n}", project="hive" if n % 2 else "other") for n in range(20))
    assert len(store.search("honey", 50, "keyword", project="hive")) == 10
    store.put([Record("new", "honey", project="hive"), Record("1", "honey", project="other")])
    store.forget("3")
    monkeypatch.delattr(passage_cache, "build")
    found = {hit.id for hit in store.search("honey", 50, "keyword", project="hive")}
    assert found == {"new", *map(str, range(5, 20, 2))}
