"""Rescue into a store that already has records."""

import json
import os
from dataclasses import replace

import chromadb
import duckdb
import pytest

import perdure
from perdure import Record, Relation


def write_duckdb(path, sql):
    with duckdb.connect(path) as db:
        db.execute(sql)
    return path


def write_graph(path, **types):
    rows = [{"type": "entity", "name": n, "entityType": t, "observations": [t]} for n, t in types.items()]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def get_texts(store):
    return {record.id: record.text for record in store.records() if record.kind != "memory"}


def count_added(store, *sources, **options):
    return sum(row.added for one in sources for row in store.rescue(one, embed=False, **options).collections)


def test_neither_the_users_record_nor_another_sources_is_replaced(store, tmp_path):
    store.put([Record("1", "my own", "notes")])
    sources = [write_duckdb(tmp_path / n, f"CREATE TABLE notes AS SELECT 1 id, '{n}' AS text") for n in "ab"]
    assert (count_added(store, *sources), count_added(store, *sources)) == (2, 0)
    assert list(get_texts(store).values()) == ["my own", "a", "b"]
    assert list(get_texts(store))[:2] == ["1", "notes/1"]


@pytest.mark.parametrize("into", [None, "all"])
def test_a_renamed_record_keeps_its_relations_and_gets_updates(store, tmp_path, into):
    sources = [write_graph(tmp_path / name, API=name) for name in "ab"]
    assert (count_added(store, *sources, into=into), count_added(store, *sources, into=into)) == (4, 0)
    assert store.records()[-1].relations == [Relation("relates_to", "mcp-memory/API")]
    for kind in "cd":
        count_added(store, write_graph(sources[1], API=kind), into=into)
        assert get_texts(store) == {"API": "API (a)", "mcp-memory/API": f"API ({kind})"}


def test_a_moved_source_adds_nothing_and_restores_no_forgotten_record(store, tmp_path):
    count_added(store, write_graph(tmp_path / "a", API="x", DB="y"))
    store.forget("DB")
    assert count_added(store, (tmp_path / "a").rename(tmp_path / "b")) == 0


def test_a_purged_record_is_not_imported_again(store, tmp_path):
    count_added(store, source := write_graph(tmp_path / "a", API="x", DB="y"))
    store.purge("DB")
    assert (count_added(store, source), list(get_texts(store))) == (0, ["API"])


def test_tags_that_the_user_gave_are_kept(store, tmp_path):
    count_added(store, source := write_graph(tmp_path / "a", API="x"))
    store.put([replace(store.get("API"), tags=["mine"])])
    assert (count_added(store, source), store.get("API").tags) == (0, ["mine"])


def test_a_damaged_source_keeps_stored_values_and_a_valid_one_repairs_them(store, tmp_path):
    settings = {"hnsw:space": "cosine", "hnsw:sync_threshold": 5, "hnsw:batch_size": 5}
    with chromadb.PersistentClient(tmp_path / "db", chromadb.Settings(anonymized_telemetry=False)) as client:
        collection = client.create_collection("notes", metadata=settings, embedding_function=None)
        for start in range(0, 30, 5):
            numbers = range(start, start + 5)
            collection.add([str(n) for n in numbers], [[3, n + 1] for n in numbers])
    [lengths] = tmp_path.glob("db/*/length.bin")
    vectors = []
    for _ in range(2):
        os.rename(lengths, tmp_path / "aside")
        count_added(store, tmp_path / "db")
        vectors.append(store.get("3").vector)
        os.rename(tmp_path / "aside", lengths)
        count_added(store, tmp_path / "db")
    assert vectors == [pytest.approx([0.6, 0.8]), pytest.approx([3, 4])]


def test_rows_without_a_key_are_identified_by_content_and_deleted_ones_stay(store, tmp_path):
    table = "CREATE OR REPLACE TABLE t AS SELECT unnest({}) AS text"
    count_added(store, write_duckdb(tmp_path / "a", table.format(list("abcc"))))
    report = store.rescue(write_duckdb(tmp_path / "a", table.format(list("bcc"))), embed=False)
    assert list(get_texts(store).values()) == list("abcc")
    assert report.warnings == ["t: records kept although the source no longer has them: 1."]


def test_two_memories_with_one_hash_stay_two(store, tmp_path):
    memories = [{"content": text, "content_hash": "h"} for text in "aba"]
    (source := tmp_path / "export.json").write_text(json.dumps({"total_memories": 3, "memories": memories}))
    assert (count_added(store, source), count_added(store, source)) == (2, 0)
    assert [record.text for record in store.records()] == ["a", "b"]


def test_export_to_chroma_keeps_both_kinds_of_tags_and_stays_out_of_the_store(store, location, tmp_path):
    store.put([Record("a", "Text", "notes", tags=["ours"], metadata={"tags": "theirs"}, vector=[1, 2])])
    store.export_to_chroma(tmp_path / "out")
    with chromadb.PersistentClient(tmp_path / "out", chromadb.Settings(anonymized_telemetry=False)) as client:
        got = client.get_collection("notes", embedding_function=None).get()
    assert got["metadatas"] == [{"tags": "theirs", "perdure:tags": ["ours"]}]
    with pytest.raises(perdure.InvalidInput, match="inside the store"):
        store.export_to_chroma(os.path.join(location, "journal", "out"))
