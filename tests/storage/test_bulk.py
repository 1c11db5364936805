"""The shortcuts that large writes and large stores take."""

import itertools
import os

import pytest

import perdure
from perdure import Record, Relation
from perdure._base.filters import Filter
from perdure._core import writes


@pytest.mark.parametrize(
    "odd",
    [
        {"text": "a\0b\r\n\u2028 日本語", "metadata": {"small": 1e-7, "whole": 1.0, "deep": [{"no": None}]}},
        {"metadata": {"large": 10**30}},
        {"kind": "memory", "relations": [Relation("supersedes", "1")]},
    ],
)
def test_the_journal_alone_brings_back_a_bulk_write(store, location, odd):
    records = [Record(str(n), f"honey {n}", vector=[n, 0.5]) for n in range(500)]
    store.put([Record(**{"id": "odd", "text": "x"} | odd), *records])
    before = store.records()
    os.unlink(f"{location}/perdure.db")
    perdure.repair(location)
    for new, old in zip(store.records(), before, strict=True):
        assert repr(new) == repr(old)  # Unlike equality, this tells 1 from 1.0.


def test_to_resolve_a_project_reads_no_other_records(store):
    store.put(Record(str(n), "honey", project="hive") for n in range(2000))
    steps = []
    with store._storage.view() as (connection, _):
        connection.set_progress_handler(lambda: steps.append(1) or False, 100)
    assert store.build_filter(None, project="example.com/team/shop").projects[0] == "example.com/team/shop"
    assert len(steps) < 20


def test_many_words_are_found_in_the_index_exactly_as_single_ones_are(store):
    words = [
        "".join(letters) for letters in itertools.product("ach", "ae", "lpt", ["", "s", "ing", "y", "ies"])
    ]
    words += [word.upper() for word in words[::3]] + ["zzz"]
    store.put(Record(str(n), word) for n, word in enumerate(words[::7]))
    for gone in (None, "0", "3"):
        if gone:
            store.forget(gone)
        with store._storage.read() as reader:
            singly = [word for word in words if reader.keyword_scores([word], Filter(), 1)]
            assert reader.filter_indexed_terms(words) == singly != []


def test_words_of_a_write_that_was_rolled_back_are_not_remembered(store):
    with pytest.raises(KeyboardInterrupt), store._storage.write() as writer:
        writes.save(writer, [writes.prepare(Record("1", "honey"))])
        assert writer.filter_indexed_terms(["honey", "tax"]) == ["honey"]
        raise KeyboardInterrupt
    with store._storage.write() as writer:
        writes.save(writer, [writes.prepare(Record("1", "tax"))])
        assert writer.filter_indexed_terms(["honey", "tax"]) == ["tax"]
