"""What a long-lived process keeps in memory never changes its answers."""

import shutil
from contextlib import closing

import pytest

import perdure
from perdure import Record
from perdure._storage.sqlite.connections import connect


def test_a_filter_that_most_passages_but_few_vectors_pass_can_be_repeated(store):
    store.put(Record(f"p{n}", f"paper {n}", "papers", vector=[1, n]) for n in range(60))
    store.put(Record(f"m{n}", f"tax {n}", kind="memory") for n in range(20))
    store.put([Record("note", "honey")])
    store.embed()
    assert [store.search("honey", kind="note")[0].id for _ in range(5)] == ["note"] * 5


def test_a_store_that_was_deleted_and_made_again_is_not_taken_for_the_old_one(store, location):
    store.put(Record(str(n), f"apple {n}" if n < 12 else f"pear {n}") for n in range(24))
    assert len(store.search("apple", mode="keyword")) == 10
    shutil.rmtree(location)
    with perdure.open(location) as new:
        new.put(Record(str(n), f"pear {n}" if n < 12 else f"apple {n}") for n in range(24))
    assert {hit.text.split()[0] for hit in store.search("apple", mode="keyword")} == {"apple"}


@pytest.mark.parametrize("table", ["passages", "embeddings", "words"])
def test_an_index_that_repair_made_again_is_read_afresh(store, location, table):
    for edit in range(3):
        store.put(Record(str(n), f"{'honey' if n < 12 else 'tax'} {n} {edit}") for n in range(24))
        store.embed()
        before = [hit.id for hit in store.search("honey", mode="semantic")]
    with closing(connect(f"{location}/perdure.db")) as connection:
        connection.execute(f"DROP TABLE {table}")
    perdure.repair(location)
    store.embed()
    assert before and [hit.id for hit in store.search("honey", mode="semantic")] == before
