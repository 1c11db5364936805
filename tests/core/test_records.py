import dataclasses
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._base import limits
from perdure._core import writes
from perdure._storage import rows


def ids(found):
    return [one.id for one in found]


def nested(depth, wrap, value):
    for _ in range(depth):
        value = wrap(value)
    return value


def test_remembering_the_same_text_twice_makes_one_memory(store):
    first = store.remember("Deploys wait.", tags=["ops"])
    assert store.remember("Deploys wait.") == first
    assert store.remember("Deploys wait.", tags=["night"]).tags == ["ops", "night"]
    assert (store.count(), first.kind, first.origin) == (1, "memory", "person")


def test_a_revision_keeps_what_was_not_given_and_undo_steps_back(store):
    first = store.remember("amber", tags=["ops"], collection="work", metadata={"a": 1})
    second = store.remember("birch", id=first.id)
    assert (second.tags, second.metadata, second.collection) == (["ops"], {"a": 1}, "work")
    assert second.created == first.created and second.updated > first.updated
    assert store.search("amber", mode="keyword") == []
    assert store.forget(first.id) == 1
    for expected in (second, first):
        assert store.undo(first.id) == 1
        assert store.get(first.id) == expected
    assert store.undo(first.id) == 0


def test_without_an_id_remember_never_overwrites_other_text(store):
    first = store.remember("amber")
    store.remember("birch", id=first.id)
    again = store.remember("amber")
    assert store.remember("amber") == again
    assert [record.text for record in store.records()] == ["birch", "amber"]


def test_undo_reaches_back_a_stated_number_of_versions_and_days(store, monkeypatch):
    for number in range(limits.UNDO_VERSIONS + 3):
        store.remember(f"version {number}", id="a")
    assert sum(store.undo("a") for _ in range(20)) == limits.UNDO_VERSIONS
    assert store.get("a").text == "version 2"
    store.forget("a")
    monkeypatch.setattr(rows, "now", lambda: datetime.now(UTC) + timedelta(limits.UNDO_DAYS + 1))
    assert store.undo("a") == 0


def test_put_replaces_whole_records_and_keeps_their_order(store):
    store.put([Record("a", "amber", tags=["t"], metadata={"k": 1}, vector=[1, 2]), Record("b", "birch")])
    store.put([Record("c", "first"), Record("d", "dune"), Record("a", "again"), Record("c", "last")])
    assert [record.text for record in store.records()] == ["again", "birch", "last", "dune"]
    record = store.get("a")
    assert (record.tags, record.metadata, record.vector) == ([], {}, None)
    assert store.nearest([1, 2]) == []
    assert ids(store.records(limit=2, offset=1)) == ["b", "c"]


@pytest.mark.parametrize("text", ["", " \n", "a\0b", "a\r\nb\r", "'; DROP TABLE records; --", "🐝\ufeff\x1b"])
def test_any_text_comes_back_as_it_was_stored(store, text):
    metadata = {text: text, "numbers": [1, 1.0, True, 2**70, -0.0, None], "deep": {"a": [{}]}}
    store.put([Record("a", text, title=text, metadata=metadata)])
    record = store.get("a")
    assert (record.text, record.title, json.dumps(record.metadata)) == (text, text, json.dumps(metadata))
    assert store.count(where={text: text}) == store.count(where={"#document": {"$contains": text}}) == 1


def test_the_library_matches_ids_exactly(store):
    odd = ["abc", "ABC", "ab%", "a_c", '"', "\\", "1", "01", "é", "e\u0301", "\U0010ffff", " abc"]
    store.put(Record(id, f"text of {id}") for id in odd)
    assert [store.get(id).text for id in odd] == [f"text of {id}" for id in odd]
    assert (store.get("ab"), store.forget("ab")) == (None, 0)
    assert store.forget(*odd) == len(odd)


def test_an_id_in_two_collections_needs_its_collection(store):
    store.put([Record("a", "one", "x"), Record("a", "two", "y")])
    for operation in (store.get, store.forget):
        with pytest.raises(perdure.InvalidInput, match="several collections"):
            operation("a")
    assert store.get("a", "y").text == "two"


def test_since_is_inclusive_until_is_exclusive_and_tags_ignore_case(store):
    store.put(
        Record(str(day), "x", updated=datetime(2026, 3, day), tags=["Ops", str(day)]) for day in (1, 2, 3)
    )
    assert ids(store.records(since="2026-03-02", until="2026-03-03")) == ["2"]
    assert ids(store.records(tags=["#OPS", "3"])) == ["3"]
    assert ids(store.records(newest_first=True, kind=["note", "code"])) == ["3", "2", "1"]
    assert store.count(kind="memory") == 0


def test_a_collection_for_given_vectors_takes_no_memories_or_files(store, notes):
    store.put([Record("a", collection="papers", vector=[1, 2]), Record("b", vector=[1])])
    assert {one.name: one.chroma for one in store.collections()} == {"papers": True, "default": False}
    with pytest.raises(perdure.InvalidInput, match="takes no memories"):
        store.remember("x", collection="papers")
    with pytest.raises(perdure.InvalidInput, match="takes no memories"):
        store.index(notes, collection="papers")


def test_dropping_a_collection_leaves_the_others(store):
    store.put([Record("a", "amber", "x"), Record("b", "amber", "y")])
    store.drop_collection("x")
    assert ids(store.search("amber")) == ids(store.records()) == ["b"]
    with pytest.warns(perdure.Notice, match="no collection 'x'"):
        assert store.search("amber", collection="x") == []


def test_using_a_closed_store_is_an_error(store):
    store.close()
    with pytest.raises(perdure.Error, match="closed"):
        store.count()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"vector": [1, 2, 3]}, "dimension 2"),
        ({"vector": [1, float("nan")]}, "NaN"),
        ({"vector": [float("inf"), -float("inf")]}, "infinity"),
        ({"vector": [1e39, 0]}, "too large"),
        ({"vector": np.array([1e39, 0])}, "too large"),
        ({"vector": []}, "dimension"),
        ({"vector": [0] * (limits.DIMENSIONS + 1)}, "16,000"),
        *(({"vector": v}, "flat list") for v in ("12", [[1, 2]], ["1", "2"], np.ones((1, 2)), 3, {1, 2})),
        ({"text": None}, "a text or a vector"),
        ({"text": b"bytes"}, "must be a string"),
        ({"text": "\ud800"}, "Unicode"),
        ({"text": "x" * (limits.TEXT_CHARACTERS + 1)}, "limit"),
        ({"id": "a\0"}, "NUL"),
        ({"id": 7}, "must be a string"),
        ({"collection": ""}, "empty"),
        ({"kind": "poem"}, "no kind"),
        ({"tags": "ops"}, "list of strings"),
        ({"metadata": {"x": float("nan")}}, "NaN"),
        ({"metadata": {1: 2}}, "key"),
        ({"metadata": {"x": {1}}}, "JSON"),
        ({"metadata": nested(5000, lambda inner: {"x": inner}, 1)}, "nested"),
        ({"metadata": {"x": nested(30, lambda inner: [inner] * 9, 1)}}, "limit"),
        ({"created": "01/02/2024"}, "ambiguous"),
        ({"importance": 2}, "0 to 1"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_one_bad_record_gives_a_clear_error_and_none_is_stored(store, fields, cause):
    store.put([Record("first", vector=[1, 2])])
    with pytest.raises(perdure.InvalidInput, match=cause) as refusal:
        store.put([Record("good", "x", "new"), Record(**{"id": "bad", "text": "x"} | fields)])
    assert len(str(refusal.value)) < 400
    assert ids(store.records()) == ["first"] and len(store.collections()) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(({"where": where}, "exactly one key") for where in ({}, {"a": 1, "b": 2}, "a=1", {"a": {}})),
        ({"where": {"a": {"$like": 1}}}, "no filter operator"),
        ({"where": {"$not": {"a": 1}}}, "starts with a key"),
        ({"where": {"a": {"$gt": "b"}}}, "compares numbers"),
        ({"where": {"a": {"$in": []}}}, "at least one"),
        *(({"where": {"a": value}}, "string, number or boolean") for value in (None, [1], float("nan"))),
        ({"where": {"$and": []}}, "list of filters"),
        ({"where": nested(5000, lambda inner: {"$or": [inner]}, {"a": 1})}, "nested"),
        ({"where": {"a": {"$in": [0] * (limits.FILTER_VALUES + 1)}}}, "100,000"),
        ({"where": {"#document": {"$regex": "("}}}, "regular expression"),
        *(
            ({"query": pattern, "mode": "regex"}, "regular expression")
            for pattern in ("(", "(?=a)", r"(a)\1")
        ),
        ({"query": "((a{999}){999}){999}", "mode": "regex"}, "regular expression"),
        ({"query": "x" * (limits.QUERY_CHARACTERS + 1)}, "limit"),
        ({"query": None}, "string"),
        *(({"limit": limit}, "whole number") for limit in (0, -1, "5", 2.0, True, limits.HITS + 1)),
        ({"mode": "fuzzy"}, "no mode"),
        ({"since": "last spring"}, "cannot be parsed"),
        ({"kind": "poem"}, "no kind"),
        ({"tag": "ops"}, "no filter 'tag'"),
        ({"paths": [3]}, "path"),
    ],
)
def test_a_bad_search_gives_a_clear_error(store, arguments, cause):
    with pytest.raises(perdure.InvalidInput, match=cause):
        store.search(**{"query": "amber"} | arguments)


@pytest.mark.parametrize(("vector", "cause"), [([1], "dimension 2"), ([1, float("nan")], "NaN")])
def test_a_bad_query_vector_gives_a_clear_error(store, vector, cause):
    store.put([Record("a", vector=[1, 2])])
    with pytest.raises(perdure.InvalidInput, match=cause):
        store.nearest(vector)


def test_filters_at_the_limits_work_in_every_kind_of_lookup(store):
    store.put([Record("a", "bee", metadata={"n": 1}), Record("b", metadata={"n": 1}, vector=[1])])
    for where in (
        {"$or": [{"n": number} for number in range(limits.FILTER_CONDITIONS - 1)]},
        {"$and": [{"n": {"$ne": -number}} for number in range(limits.FILTER_CONDITIONS - 1)]},
        {"$and": [{"n": {"$gt": -number}} for number in range(limits.FILTER_CONDITIONS - 1)]},
        nested(limits.FILTER_DEPTH - 1, lambda inner: {"$and": [{"n": {"$ne": 0}}, inner]}, {"n": 1}),
        {"n": {"$in": list(range(limits.FILTER_VALUES))}},
    ):
        assert ids(store.records(where=where)) == ["a", "b"]
        assert ids(store.search("bee", where=where) + store.nearest([1], where=where)) == ["a", "b"]


def test_hits_can_be_turned_into_plain_data_inside_a_callers_dataclass(store):
    store.put([Record("a", "bee")])
    reply = dataclasses.make_dataclass("Reply", ["hits"])(store.search("bee"))
    assert [hit["id"] for hit in dataclasses.asdict(reply)["hits"]] == ["a"]


def test_a_save_that_was_rolled_back_can_be_repeated_with_the_same_entries(store):
    entries = [writes.prepare(Record("plan", "Ship on Friday."))]
    with pytest.raises(KeyboardInterrupt), store._storage.write() as writer:
        writes.save(writer, entries, edits=True)
        raise KeyboardInterrupt
    assert entries == [writes.prepare(Record("plan", "Ship on Friday."))]

    created = datetime(2020, 1, 1, tzinfo=UTC)
    store.put([Record("plan", "Ship on Monday.", created=created)])
    [saved] = store._storage.transact(lambda writer: writes.save(writer, entries, edits=True))
    assert saved == store.get("plan")
    assert (saved.text, saved.created) == ("Ship on Friday.", created)
