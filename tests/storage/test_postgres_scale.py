"""PostgreSQL only: what a large store does differently, shown on small ones with lower thresholds."""

import json
import random

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._base.filters import Field, Filter
from tests.support.postgres import Pooler, pooler_program

vector_indexes = pytest.importorskip("perdure._ext.postgres.vector_indexes")
matches = pytest.importorskip("perdure._ext.postgres.matches")
shortlist = pytest.importorskip("perdure._ext.postgres.shortlist")
pytestmark = pytest.mark.postgres


@pytest.fixture(autouse=True)
def more_trials(monkeypatch):
    """pgvector's k-means has no seed. With few trials, a width that is too narrow can pass by luck."""
    monkeypatch.setattr(vector_indexes, "_TRIALS", 200)


def list_indexes(postgres, url):
    """Each vector index's method, and what was measured of it."""
    sql = "SELECT relname, obj_description(oid) FROM pg_class WHERE relname ~ '^(graph|lists)_'"
    return [(name.split("_")[0], json.loads(comment)) for name, comment in postgres.sql(sql, url)]


def put_vectors(store, vectors, start=0):
    store.put(
        Record(str(n), None, "c", metadata={"n": n}, vector=one) for n, one in enumerate(vectors, start)
    )


def measure_recall(store, distance, stored, queries, where=None):
    found = 0
    for query in queries.astype("f8"):
        exact = {
            "cosine": -stored @ query / np.linalg.norm(stored, axis=1),
            "l2": np.linalg.norm(stored - query, axis=1),
            "ip": -stored @ query,
        }[distance]
        found += sum(
            exact[int(hit.id)] <= np.sort(exact)[9] for hit in store.nearest(query, 10, "c", where=where)
        )
    return found / (10 * len(queries))


@pytest.mark.parametrize("distance", ["cosine", "l2", "ip"])
def test_a_space_that_outgrows_its_graph_gets_lists_as_wide_as_its_vectors_need(
    store, postgres, url, monkeypatch, distance
):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    monkeypatch.setattr(vector_indexes, "MOST_IN_GRAPH", 500)
    # Without clusters, the usual share of the lists is far too little. No number fits in half precision.
    vectors = 1e6 * np.random.default_rng(0).normal(size=(1220, 24)).astype("f4")
    stored, queries = vectors[:1200], vectors[1200:]
    store.create_collection("c", distance=distance)
    put_vectors(store, stored[:200])
    store.compact()
    assert [method for method, _ in list_indexes(postgres, url)] == ["graph"]
    put_vectors(store, stored[200:], 200)
    store.compact()
    [(method, measured)] = list_indexes(postgres, url)
    assert method == "lists" and measured["size"] == 1200
    assert measure_recall(store, distance, stored, queries) >= 0.98
    assert measure_recall(store, distance, stored[:900], queries, {"n": {"$lt": 900}}) >= 0.98
    with store._storage.read() as reader:
        reader.session.script("SET LOCAL enable_sort = off; DISCARD PLANS")  # As it would plan a large table.
        scans = "SELECT pg_stat_get_xact_numscans(oid) FROM pg_class WHERE relname ~ '^lists_'"
        earlier = reader.session.value(scans)
        reader.nearest(queries[0], Filter("c"), 10)
        assert reader.session.value(scans) == earlier + 1


def test_a_small_graph_is_searched_no_wider_than_it_needs(store, postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    vectors = np.random.default_rng(0).normal(size=(620, 8)).astype("f4")
    put_vectors(store, vectors[:600])
    store.compact()
    [(method, measured)] = list_indexes(postgres, url)
    assert method == "graph" and measured["width"] < 100
    assert measure_recall(store, "cosine", vectors[:600], vectors[600:]) >= 0.98


def test_a_graph_that_misses_too_much_gives_way_to_lists(store, postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    monkeypatch.setattr(vector_indexes, "BUILDING", "m = 2, ef_construction = 4")
    vectors = np.random.default_rng(0).normal(size=(620, 24)).astype("f4")
    put_vectors(store, vectors[:600])
    store.compact()
    assert [method for method, _ in list_indexes(postgres, url)] == ["lists"]
    assert measure_recall(store, "cosine", vectors[:600], vectors[600:]) >= 0.98


@pytest.mark.skipif(not pooler_program(), reason="needs PgBouncer")
def test_lists_are_built_and_searched_behind_a_pooler(postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    monkeypatch.setattr(vector_indexes, "MOST_IN_GRAPH", 100)
    vectors = np.random.default_rng(0).normal(size=(620, 24)).astype("f4")
    with Pooler(postgres) as pooler, perdure.open(pooler.route(url)) as store:
        put_vectors(store, vectors[:600])
        store.compact()
        assert [method for method, _ in list_indexes(postgres, url)] == ["lists"]
        assert measure_recall(store, "cosine", vectors[:600], vectors[600:]) >= 0.98


def test_lists_that_cannot_reach_the_recall_are_kept_and_read_whole(store, postgres, url, monkeypatch):
    for name, value in {
        "MIN_VECTORS": 40,
        "MOST_IN_GRAPH": 0,
        "_WANTED_RECALL": 2,
        "_LEAST_RECALL": 2,
    }.items():
        monkeypatch.setattr(vector_indexes, name, value)
    put_vectors(store, np.random.default_rng(0).normal(size=(48, 8)).astype("f4"))
    store.compact()
    assert list_indexes(postgres, url) == [("lists", {"size": 48, "width": 4})]


def test_an_index_that_doubles_by_small_writes_is_built_and_measured_again(store, postgres, url, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 40)
    vectors = np.random.default_rng(0).normal(size=(100, 8)).astype("f4")
    put_vectors(store, vectors[:40])
    store.compact()
    for start in range(40, 100, 10):
        put_vectors(store, vectors[start : start + 10], start)
    store.compact()
    assert [measured["size"] for _, measured in list_indexes(postgres, url)] == [100]


def test_a_search_that_embeds_passages_starts_no_index_build(store, monkeypatch):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 20)
    store.put(Record(str(n), f"bee number {n}") for n in range(60))
    assert store.search("bee")[0].cosine
    assert store._storage._after_load is None and store._storage._indexing is None


def test_the_shortlist_finds_the_best_passages_and_scores_few(store, postgres, url, monkeypatch):
    chance, vocabulary = random.Random(0), [f"w{n}x" for n in range(300)]
    often = [1 / (3 + n) for n in range(300)]
    texts = [" ".join(chance.choices(vocabulary, often, k=chance.randint(3, 12))) for _ in range(4000)]
    texts[7], texts[8] = "w0x w0x w0x w0x", "w298x w299x"
    store.put(Record(str(n), text, metadata={"odd": n % 2}) for n, text in enumerate(texts))
    postgres.sql("ANALYZE", url)
    queries = [
        ["w0x"],
        ["w0x", "w1x"],
        ["w2x", "w299x", "none"],
        ["w1x", "w3x", "w5x", "w5x"],
        ["w0x w1x", "w4x"],
    ]
    selections = [Filter(), Filter(where=Field("odd", "in", (1,))), Filter(ids=("7", "8", "9"))]

    with store._storage.read() as reader:
        cases = [(terms, selection) for selection in selections for terms in queries]
        with monkeypatch.context() as exactly:
            exactly.setattr(matches, "_SMALL_SHARE", 0)
            expected = [(one.counts(), one.best(10)) for one in (reader.matches(*case) for case in cases)]
        monkeypatch.setattr(matches, "MANY_PASSAGES", 1000)
        monkeypatch.setattr(shortlist, "COMMON_IN_SAMPLE", 40)
        for case, (counts, best) in zip(cases, expected, strict=True):
            found = reader.matches(*case)
            assert found.counts()[3] == pytest.approx(counts[3], rel=0.5)  # The sample is tiny here.
            found.use(counts)
            assert found.best(10) == best
    with store._storage.read() as reader:
        fetched = "SELECT pg_stat_get_xact_tuples_fetched('words'::regclass)"
        earlier = reader.session.value(fetched)
        reader.matches(["w0x", "w1x", "w2x", "w50x", "w60x"], Filter()).best(1)
        postings = sum(word in text.split() for text in texts for word in ("w0x", "w1x", "w2x"))
        assert 0 < reader.session.value(fetched) - earlier < 0.8 * postings


def test_what_a_search_has_cached_ends_with_another_clients_write(store, location):
    old = store.remember("We deploy with rsync.")
    for _ in range(2):
        assert [hit.id for hit in store.search("deploy kubernetes", mode="keyword")] == [old.id]
    with perdure.open(location) as other:
        new = other.remember("We deploy with kubernetes.", supersedes=[old.id])
    assert [hit.id for hit in store.search("deploy kubernetes", mode="keyword")] == [new.id]
    with store._storage.read() as reader:
        assert reader.filter_indexed_terms(["kubernetes", "deploy", "helm"]) == ["kubernetes", "deploy"]
        assert reader.frequencies(["deploy"], 5) == {"deploy": 2}
        assert reader.frequencies(["deploy"], 1) == {"deploy": 1}


def test_golden_rules_and_projects_are_found_without_reading_other_memories(store, postgres, url):
    store.put(
        Record(str(n), f"bee {n}", kind="memory", project="ab"[n % 2], golden=n == 5) for n in range(500)
    )
    postgres.sql("ANALYZE", url)
    with store._storage.read() as reader:
        fetched = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relname ~ '^records' AND relnamespace = 'perdure'::regnamespace"""
        earlier = reader.session.value(fetched)
        assert [one.id for one in reader.records(Filter(kinds=("memory",), golden=True))] == ["5"]
        assert reader.projects() == ["a", "b"]
        assert reader.session.value(fetched) - earlier < 20
