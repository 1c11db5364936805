"""Given vectors and `where`: the same answers as Chroma, and as an exact scan on sets that are quantised."""

import gc
from datetime import UTC, datetime

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._storage.sqlite import maintenance, neighbours, segment, segment_chain

DISTANCES = ["cosine", "l2", "ip"]
COUNT, WIDTH = 3000, 64
METADATA = [
    {"n": 1, "s": "a", "list": [1, 2]},
    {"n": 1.0, "s": "A", "list": ["a", "b"]},
    {"n": True, "s": "", "list": [True]},
    {"n": "1", "s": "é" * 300, "list": [1.5]},
    {"n": 2.5, "s": "é" * 301},
    {"n": -3, "s": "100%_"},
    {"n": False, "list": 1},
    {"n": 0.1 + 0.2, "a.b": 1},
    {"n": 2**53 + 1},
    {"other": 0},
]
TEXTS = ["Alpha beta", "alpha\nbeta", "100% _sure_", "naïve 東京", None] * 2
FILTERS = [
    *({"n": {op: value}} for op in ("$eq", "$ne") for value in (1, 1.0, True, "1", False, 0, 0.1 + 0.2)),
    *({"n": {op: value}} for op in ("$gt", "$gte", "$lt", "$lte") for value in (1, -3, 0, 2**53 + 1)),
    *({"n": {op: values}} for op in ("$in", "$nin") for values in ([1, -3], [True], ["1", "2"], [2**53, 7])),
    *({"list": {op: value}} for op in ("$contains", "$not_contains") for value in (1, "a", True, 1.5)),
    *({"s": value} for value in ("a", "", "é" * 300, "100%_", "%")),
    {"n": {"$in": [2.5, 0.1 + 0.2]}},
    {"list": 1},
    {"a.b": 1},
    {"absent": {"$ne": 1}},
    {"$and": [{"n": {"$gte": 1}}, {"s": {"$ne": "a"}}]},
    {"$or": [{"other": 0}, {"$and": [{"n": 1}, {"list": {"$contains": "b"}}]}]},
]
TEXT_FILTERS = [
    *({op: text} for op in ("$contains", "$not_contains") for text in ("Alpha", "a", "% _", "東")),
    *({op: text} for op in ("$regex", "$not_regex") for text in ("^alpha", "(?i)^alpha", r"\d+%", "^beta")),
]


@pytest.fixture
def chroma():
    chromadb = pytest.importorskip("chromadb")
    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    yield client
    for collection in client.list_collections():  # Every such client of a process shares them.
        client.delete_collection(collection.name)


@pytest.mark.parametrize("distance", DISTANCES)
def test_distances_are_chromas(store, chroma, distance):
    vectors = np.random.default_rng(0).normal(size=(33, 12)).astype("f4") * 3
    ids = [str(number) for number in range(30)]
    theirs = chroma.create_collection(
        f"space-{distance}", configuration={"hnsw": {"space": distance}}, embedding_function=None
    )
    theirs.add(ids, vectors[:30])
    store.create_collection("c", distance=distance)
    store.put(Record(id, collection="c", vector=vectors[int(id)]) for id in ids)
    for query in vectors[30:]:
        expected, hits = theirs.query([query], n_results=10), store.nearest(query, 10, "c")
        assert [hit.id for hit in hits] == expected["ids"][0]
        assert [hit.distance for hit in hits] == pytest.approx(expected["distances"][0], rel=1e-4, abs=1e-4)


def test_where_selects_what_it_selects_in_chroma(store, chroma):
    ids = [str(number) for number in range(len(METADATA))]
    theirs = chroma.create_collection("filters", embedding_function=None)
    theirs.add(ids, [[1.0, 2.0]] * len(ids), METADATA, TEXTS)
    store.put(Record(id, TEXTS[int(id)], "c", metadata=METADATA[int(id)], vector=[1, 2]) for id in ids)
    cases = [(where, theirs.get(where=where)["ids"]) for where in FILTERS]
    cases += [({"#document": test}, theirs.get(where_document=test)["ids"]) for test in TEXT_FILTERS]
    for where, expected in cases:
        assert [record.id for record in store.records(where=where)] == expected, where
        assert sorted(hit.id for hit in store.nearest([1, 2], 99, "c", where=where)) == expected, where


def test_a_fractional_bound_is_not_rounded(store):
    store.put([Record("one", "x", metadata={"n": 1})])
    assert store.count(where={"n": {"$gte": 1.5}}) == 0
    assert store.count(where={"n": {"$lt": 1.5}}) == 1


def test_in_finds_every_float_that_equality_does(store):
    chance = np.random.default_rng(0)
    values = (chance.normal(size=500) * 10.0 ** chance.integers(-290, 290, 500)).tolist()
    store.put(Record(str(n), "", metadata={"x": value}) for n, value in enumerate(values))
    assert store.count(where={"x": {"$in": values}}) == 500


@pytest.fixture
def quantised(monkeypatch):
    """Use the bits at a size that loads quickly."""
    monkeypatch.setattr(maintenance, "UNINDEXED_ROWS", 500)
    monkeypatch.setattr(segment, "_FULL_SCAN_VECTORS", 100)
    monkeypatch.setattr(segment, "_IMPORT_COST", 0)


def sample(shape, count, width=WIDTH):
    chance = np.random.default_rng(0)
    noise = chance.normal(size=(count, width))
    centres = chance.normal(size=(12, width))[chance.integers(12, size=count)]
    return {
        "clustered": 5 + centres + 0.05 * noise,
        "duplicated": np.where(chance.random((count, 1)) < 0.9, centres, noise),
        "unnormalised": noise * np.exp(1.5 * chance.normal(size=(count, 1))),
    }[shape].astype("f4")


def load(store, vectors, start=0):
    store.put(Record(str(n), None, "c", metadata={"n": n}, vector=v) for n, v in enumerate(vectors, start))


def recall(store, distance, vectors, queries, **filters):
    """The share of the true ten nearest that are found. Among equally near vectors, any will do."""
    rows, found = vectors.astype("f8"), 0
    for query in queries.astype("f8"):
        exact = {
            "cosine": 1 - rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query),
            "l2": np.square(rows - query).sum(axis=1),
            "ip": 1 - rows @ query,
        }[distance]
        hits = store.nearest(query, 10, "c", **filters)
        assert len({hit.id for hit in hits}) == 10
        assert hits[0].distance >= exact.min() - 1e-7
        found += sum(hit.distance <= np.sort(exact)[9] + 1e-7 for hit in hits)
    return found / (10 * len(queries))


@pytest.mark.parametrize("shape", ["clustered", "duplicated", "unnormalised"])
@pytest.mark.parametrize("distance", DISTANCES)
def test_the_quantised_scan_finds_the_nearest_under_any_filter(store, quantised, distance, shape):
    queries, vectors = np.split(sample(shape, 20 + COUNT), [20])
    store.create_collection("c", distance=distance)
    load(store, vectors)
    assert recall(store, distance, vectors, queries) >= 0.99
    for passing in (15, 300, 2400):
        assert recall(store, distance, vectors[:passing], queries, where={"n": {"$lt": passing}}) >= 0.99
    assert store.nearest(queries[0], 10, "c", where={"n": -1}) == []


def test_a_filter_works_with_a_faiss_that_takes_none(store, quantised, monkeypatch):
    monkeypatch.setattr("faiss.__version__", "1.15.1")
    monkeypatch.delattr("faiss.IDSelectorBitmap")
    queries, vectors = np.split(sample("unnormalised", 10 + COUNT), [10])
    load(store, vectors)
    store.nearest(queries[0], 10, "c")
    store.forget(*map(str, range(1500, COUNT)))
    assert recall(store, "cosine", vectors[:1500], queries) >= 0.99


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("spread", [0, 1e-7])
def test_vectors_unlike_the_first_ones_are_found(store, quantised, distance, spread):
    chance = np.random.default_rng(0)
    placeholders = (0.1 + spread * chance.normal(size=(1200, WIDTH))).astype("f4")
    queries, real = np.split(chance.normal(size=(1020, WIDTH)).astype("f4"), [20])
    store.create_collection("c", distance=distance)
    load(store, placeholders)
    assert recall(store, distance, placeholders, queries[:2]) == 1
    load(store, real, start=1200)
    assert recall(store, distance, np.vstack([placeholders, real]), queries) >= 0.99


def test_a_filter_that_comes_again_sees_what_has_changed_since(store):
    queries, vectors = np.split(sample("clustered", 1001), [1])
    load(store, vectors)
    for _ in range(4):
        assert len(store.nearest(queries[0], 10, "c", where={"n": 1})) == 1
    assert store.nearest(queries[0], 10, "c", where={"n": True}) == []
    store.put([Record("new", None, "c", metadata={"n": 1}, vector=queries[0])])
    assert [hit.id for hit in store.nearest(queries[0], 10, "c", where={"n": 1})] == ["new", "1"]


def test_a_large_index_follows_another_process_through_edits_and_mass_deletion(store, spawn, monkeypatch):
    built, build = [], segment_chain.write_segment
    monkeypatch.setattr(segment_chain, "write_segment", lambda *fit: built.append(fit) or build(*fit))
    queries, vectors = np.split(sample("clustered", 5520, width=384), [20])
    load(store, vectors)
    assert recall(store, "cosine", vectors, queries) >= 0.99
    assert len(built) == 1

    def elsewhere(statement):
        program = f"from perdure import Record, open\nwith open() as store: {statement}"
        assert spawn(program).wait() == 0

    far = [1.0, -1.0] * 192
    elsewhere(f"store.put(Record(id, collection='c', vector={far}) for id in ('new', '0'))")
    assert {hit.id for hit in store.nearest(far, 2, "c")} == {"new", "0"}
    assert store.nearest(vectors[0], 1, "c")[0].id != "0"
    elsewhere("store.forget('new', *map(str, range(5400)))")
    assert recall(store, "cosine", vectors[5400:], queries) == 1
    elsewhere("store.undo('new')")
    assert store.nearest(far, 1, "c")[0].id == "new"
    elsewhere("store.drop_collection('c'); store.put([Record('short', collection='c', vector=[1, 2])])")
    assert [hit.id for hit in store.nearest([1, 2], 10, "c")] == ["short"]


def test_an_index_that_was_emptied_fills_again(store, location):
    for round in range(3):
        load(store, np.eye(4), start=4 * round)
        with perdure.open(location) as other:
            assert [len(store.nearest([1, 0, 0, 0], 9, "c")) for _ in range(2)] == [4, 4]
            other.forget(*(record.id for record in other.records()))
        assert store.nearest([1, 0, 0, 0], 9, "c") == []
        assert store.nearest([1, 0, 0, 0], 9, "c", where={"n": {"$gte": 0}}) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("distance", DISTANCES)
def test_zero_tiny_and_huge_vectors_have_finite_distances(store, distance):
    vectors = np.array([[0, 0], [1e-40, 0], [3e38, -3e38], [1, 1]])
    store.create_collection("c", distance=distance)
    load(store, vectors)
    for query in vectors:
        distances = [hit.distance for hit in store.nearest(query, 10, "c")]
        assert len(distances) == 4 and np.isfinite(distances).all() and distances == sorted(distances)


def test_a_given_vector_is_kept_bit_for_bit_and_is_not_embedded(store):
    for vector in np.array([[0.1, 0.0, 1e-42], [0.1, -0.0, 1e-42]], "f4"):
        store.put([Record("a", "some text", vector=vector)])
        assert np.array(store.get("a").vector, "f4").tobytes() == vector.tobytes()
    assert store.status().pending == 0


def test_bounds_on_one_key_are_met_together_and_by_numbers_alone(store):
    values = [0, 1, 2.5, 3, "2", True, [2]]
    store.put(Record(str(n), "", metadata={"x": value, "y": n}) for n, value in enumerate(values))

    def found(*tests):
        return [record.id for record in store.records(where={"$and": list(tests)})]

    assert found({"x": {"$gt": 0}}, {"y": {"$lt": 9}}, {"x": {"$lt": 3}}) == ["1", "2"]
    assert found({"x": {"$gte": 0}}, {"x": {"$gt": 1}}) == ["2", "3"]
    assert found({"x": {"$lte": 3}}, {"x": {"$lt": 2}}) == ["0", "1"]
    assert found({"x": {"$gt": 2}}, {"x": {"$lt": 1}}) == []


def test_a_filter_that_the_nearest_fail_is_tried_further_down(store, quantised, monkeypatch):
    monkeypatch.setattr(neighbours, "_PROBE_COST", 0.01)
    queries, vectors = np.split(sample("unnormalised", 10 + COUNT), [10])
    load(store, vectors)
    for passing, query in enumerate(queries, 100):  # No filter comes twice.
        assert recall(store, "cosine", vectors[:passing], query[None], where={"n": {"$lt": passing}}) == 1


def test_the_nearest_are_found_at_1536_dimensions(store, quantised):
    chance = np.random.default_rng(0)
    meanings = chance.normal(size=(1220, 40)) @ chance.normal(size=(40, 1536))
    queries, vectors = np.split((meanings + chance.normal(size=meanings.shape)).astype("f4"), [20])
    load(store, vectors)
    assert recall(store, "cosine", vectors, queries) >= 0.99


def test_a_large_put_leaves_the_collector_as_it_was(store):
    records = [Record(str(n), "text") for n in range(450)]
    with pytest.raises(perdure.InvalidInput):
        store.put([*records, Record()])
    assert gc.isenabled()
    gc.disable()
    try:
        store.put(records)
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert [record.id for record in store.records()] == [record.id for record in records]


def test_a_large_put_of_unlike_records_comes_back_from_the_journal(tmp_path):
    records = [Record(str(n), f"text {n}", vector=[n, 1] if n % 3 else None) for n in range(450)]
    records[250].title, records[251].importance, records[440].metadata = "", 0.0, {"n": False}
    records[5].created = datetime.fromtimestamp(0, UTC)
    with perdure.open(tmp_path / "own") as store:
        store.put(records)
        stored = list(store.records())
    (tmp_path / "own" / "perdure.db").unlink()
    assert perdure.repair(tmp_path / "own").ok
    with perdure.open(tmp_path / "own") as store:
        assert list(store.records()) == stored
