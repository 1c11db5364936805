"""Random operations, applied to a store and to plain dicts. The seed is in the test's name."""

import json
import math
import operator
import random
from collections import defaultdict

import pytest

import perdure
from perdure import Record
from perdure._base import limits

WORDS = ["amber", "birch", "cobalt", "dune", "elm"]
VALUES = [0, 1, 1.0, 2.5, True, False, "1", "x", None, [1, "x"], [True]]
COLLECTIONS = ["default", "work"]


def to_comparable(record):
    """As JSON, where 1, 1.0 and true differ."""
    return json.dumps([record.text, record.kind, record.tags, record.metadata, record.vector])


class Model:
    def __init__(self):
        self.records = {}
        self.versions = defaultdict(list)

    def put(self, record):
        key = (record.collection, record.id)
        if key not in self.records or to_comparable(self.records[key]) != to_comparable(record):
            self._keep_version(key)
            self.records[key] = record

    def remember(self, key, text, tags):
        old = self.records.get(key, Record(kind="memory"))
        vector = old.vector if text == old.text else None
        self.put(Record(key[1], text, key[0], old.kind, None, tags or old.tags, old.metadata, vector=vector))

    def forget(self, key):
        self._keep_version(key)
        return int(self.records.pop(key, None) is not None)

    def undo(self, key):
        if not self.versions[key]:
            return 0
        self.records[key] = self.versions[key].pop()
        return 1

    def _keep_version(self, key):
        if key in self.records:
            self.versions[key] = [*self.versions[key], self.records[key]][-limits.UNDO_VERSIONS :]


def equal(a, b):
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def random_filter(chance, depth=0):
    """A `where`, and the same test of metadata in Python."""
    if depth < 2 and chance.random() < 0.3:
        name, join = chance.choice([("$and", all), ("$or", any)])
        parts = [random_filter(chance, depth + 1) for _ in range(2)]
        return {name: [where for where, _ in parts]}, lambda data: join(test(data) for _, test in parts)
    key, (a, b), bound = chance.choice("pq"), chance.sample(VALUES[:8], 2), chance.choice([0, 1, 1.5])

    def is_in_range(compare):
        return lambda value: type(value) in (int, float) and compare(value, bound)

    def contains(value):
        return isinstance(value, list) and any(equal(member, a) for member in value)

    condition, test = chance.choice(
        [
            (a, lambda value: equal(value, a)),
            ({"$ne": a}, lambda value: not equal(value, a)),
            ({"$in": [a, b]}, lambda value: equal(value, a) or equal(value, b)),
            ({"$nin": [a, b]}, lambda value: not (equal(value, a) or equal(value, b))),
            ({"$gt": bound}, is_in_range(operator.gt)),
            ({"$lte": bound}, is_in_range(operator.le)),
            ({"$contains": a}, contains),
            ({"$not_contains": a}, lambda value: not contains(value)),
        ]
    )
    return {key: condition}, lambda data: test(data.get(key))


def change(chance, store, model):
    collection = chance.choice(COLLECTIONS)
    ids = chance.sample("abcdefgh", chance.randint(1, 3))
    key = (collection, ids[0])
    text, tags = " ".join(chance.sample(WORDS, 2)), chance.sample(["red", "blue"], chance.randrange(3))
    action = chance.choice(["put", "put", "remember", "forget", "undo", "refused"])
    if action == "remember":
        store.remember(text, id=key[1], collection=collection, tags=tags)
        model.remember(key, text, tags)
    elif action == "forget":
        assert store.forget(key[1], collection=collection) == model.forget(key)
    elif action == "undo":
        assert store.undo(key[1], collection=collection) == model.undo(key)
    elif action == "refused":
        with pytest.raises(perdure.InvalidInput):
            store.put([Record(key[1], text, collection), Record("z", None, collection, vector=[1.0])])
    else:
        records = []
        for id in ids:
            metadata = {name: chance.choice(VALUES) for name in chance.sample("pq", chance.randrange(3))}
            vector = [float(chance.randint(1, 9)) for _ in range(3)]
            words, vector = chance.choice([(text, vector), (text, None), (None, vector), ("", vector)])
            records.append(Record(id, words, collection, tags=tags, metadata=metadata, vector=vector))
            model.put(records[-1])
        assert store.put(records) == ids


def compare(chance, store, model):
    def keys(found):
        return [(one.collection, one.id) for one in found]

    stored = store.records()
    assert keys(stored) == list(model.records)
    assert [*map(to_comparable, stored)] == [*map(to_comparable, model.records.values())]

    where, test = random_filter(chance)
    tags, collection = chance.choice([[], [], ["red"]]), chance.choice(COLLECTIONS)
    filters = {"where": where, "tags": tags}
    passing = [one for one in model.records.values() if test(one.metadata) and set(tags) <= set(one.tags)]
    assert keys(store.records(**filters)) == keys(passing), where
    assert store.count(**filters) == len(passing)

    word = chance.choice(WORDS)
    expected = sorted(keys(one for one in passing if word in (one.text or "")))
    for mode in ("keyword", "regex"):
        assert sorted(keys(store.search(word, 50, mode, **filters))) == expected, where
    embedded = sorted(keys(one for one in passing if one.text and one.vector is None))
    assert sorted(keys(store.search(word, 50, "semantic", **filters))) == embedded, where

    query = [chance.random() for _ in range(3)]
    distances = sorted(
        1 - sum(map(operator.mul, query, one.vector)) / math.hypot(*query) / math.hypot(*one.vector)
        for one in passing
        if one.vector and one.collection == collection
    )
    hits = store.nearest(query, 3, collection, **filters)
    assert [hit.distance for hit in hits] == pytest.approx(distances[:3], abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_store_behaves_as_a_dict_does(location, seed):
    chance, model = random.Random(seed), Model()
    with perdure.open(location) as store:
        for name in COLLECTIONS:  # Give each its dimension, and keep it open to memories.
            for record in (Record("m", "x", name, "memory"), Record("v", None, name, vector=[1.0, 2.0, 3.0])):
                store.put([record])
                model.put(record)
    for _ in range(3):
        with perdure.open(location) as one, perdure.open(location) as other:
            for _ in range(40):
                change(chance, chance.choice([one, other]), model)
                compare(chance, one, model)
