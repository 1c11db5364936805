"""What a long-lived process keeps in memory never changes its answers."""

import shutil
from contextlib import closing

import pytest

import perdure
from perdure import Record
from perdure._base.filters import Filter
from perdure._storage.sqlite import passage_cache
from perdure._storage.sqlite.connections import connect


def test_a_filter_that_most_passages_but_few_vectors_pass_can_be_repeated(store):
    store.put(Record(f"p{n}", f"paper {n}", "papers", vector=[1, n]) for n in range(60))
    store.put(Record(f"m{n}", f"tax {n}", kind="memory") for n in range(20))
    store.put([Record("note", "honey")])
    store.embed()
    assert [store.search("honey", kind="note")[0].id for _ in range(5)] == ["note"] * 5


def test_a_store_that_was_deleted_and_made_again_is_not_mismistaken_for_the_old_one(store, location):
    store.put(Record(str(n), f"apple {n}" if n < 12 else f"pear {n}") for n in range(24))
    assert len(store.search("apple", mode="keyword")) == 10
    shutil.rmtree(location)
    with perdure.open(location) as new:
        new.put(Record(str(n), f"pear {n}" if n < 12 else f"apple {n}") for n in range(24))
    assert {hit.text.split()[0] for hit in store.search("apple", mode="keyword")} == {"apple"}


@pytest.mark.parametrize("table", ["passages", "embeddings", "words"])
def test_an_index_that_repair_made_again_is_read_again(store, location, table):
    for edit in range(3):
        store.put(Record(str(n), f"{'honey' if n < 12 else 'tax'} {n} {edit}") for n in range(24))
        store.embed()
        before = [hit.id for hit in store.search("honey", mode="semantic")]
    with closing(connect(f"{location}/perdure.db")) as connection:
        connection.execute(f"DROP TABLE {table}")
    perdure.repair(location)
    store.embed()
    assert before and [hit.id for hit in store.search("honey", mode="semantic")] == before


@pytest.fixture
def keys_read(monkeypatch):
    """How many passages each of the passage cache's queries has listed with their records or vectors."""
    counts, columns = [], passage_cache.read_columns

    def counting(connection, names, *rest):
        found = columns(connection, names, *rest)
        counts.append(len(found[0]) if len(names) == 2 else 0)
        return found

    monkeypatch.setattr(passage_cache, "read_columns", counting)
    return counts


def test_a_search_that_was_overtaken_sees_its_own_moment_without_reading_everything(store, keys_read):
    store.put(perdure.Record(str(n), f"tax {n}") for n in range(100))
    store.put([perdure.Record("old", "honey", project="hive")])
    store.embed()
    vector, hive = store.embeddings.embedder().embed_query("honey"), Filter(projects=("hive",))
    with store._storage.read() as overtaken:
        overtaken.count(hive)
        assert [hit.id for hit in store.search("honey", project="hive")][:1] == ["old"]
        store.forget("old")
        store.put([perdure.Record("new", "honey bee", project="hive")])
        assert [hit.id for hit in store.search("honey", project="hive")][:1] == ["new"]
        with store._storage.read() as current:
            current.semantic_scores(vector, hive, 5)
        keys_read.clear()
        [best] = overtaken.matches(["honey"], hive).best(5)
        assert [hit.id for hit in overtaken.hits({best: 1})] == ["old"]
        assert set(overtaken.semantic_scores(vector, hive, 5)) <= {best}
    assert [hit.id for hit in store.search("honey", project="hive")][:1] == ["new"]
    assert sum(keys_read) < 10


@pytest.mark.parametrize("query", ["honey", "bee honey", '"honey bee"', "hive/honey.md"])
def test_a_process_that_follows_the_writes_scores_as_a_new_one_does(store, location, query):
    store.put(perdure.Record(str(n), f"honey bee {'tax ' * (n % 7)} hive/honey.md") for n in range(600))
    for n in range(6):
        store.search(query, mode="keyword")
        store.put(
            [perdure.Record(f"new{n % 4}", f"hive/honey.md {'honey bee ' * (n + 2)}", title="Honey " * n)]
        )
        with perdure.open(location) as new:
            ours, theirs = ([hit.id for hit in one.search(query, mode="keyword")] for one in (store, new))
            assert ours == theirs
            scores = [[hit.score for hit in one.search(query, mode="keyword")] for one in (store, new)]
            assert scores[0] == pytest.approx(scores[1])
        store.forget(str(100 * n + 99))


def test_a_small_write_makes_no_process_read_a_common_word_again(store, monkeypatch):
    store.put(perdure.Record(str(n), f"honey {n}") for n in range(100))
    store.search("honey", mode="keyword")
    store.put([perdure.Record("new", "honey honey")])
    monkeypatch.delattr(passage_cache, "read_postings")
    assert store.search("honey", mode="keyword")[0].id == "new"


def test_a_search_finds_a_record_that_is_revised_and_searched_for_meanwhile(store):
    store.put(perdure.Record(str(n), f"honey {n}") for n in range(20))
    with store._storage.read() as reader:
        reader.matches(["tax"], Filter())
        store.put([perdure.Record("0", "honey again")])
        store.search("honey", mode="keyword")
        assert reader.matches(["honey"], Filter()).counts().in_records == [20]
