import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import replace

import chromadb
import numpy as np
import pytest

import perdure
from perdure._base import limits
from tests.support.rescue import DAMAGE, SQLITE, answers, fingerprint, score
from tests.support.rescue_workload import SPACES

TEXTS = {"bees": "The hive swarmed in May.", "tax": "File the return by April.", "car": "The brakes squeal."}


def client(folder):
    return chromadb.PersistentClient(str(folder), chromadb.Settings(anonymized_telemetry=False))


def small_store(folder, vectors=None, texts=TEXTS):
    with client(folder) as chroma:
        collection = chroma.get_or_create_collection("notes", embedding_function=None)
        collection.upsert(
            list(texts), np.eye(len(texts), 3) if vectors is None else vectors, documents=list(texts.values())
        )
    return folder


def test_rescue_keeps_collections_and_distances_and_leaves_the_source_alone(cli, store, chroma, states):
    before = fingerprint(chroma)
    report = cli.json("rescue", chroma, "--no-embed")
    count = len(states[0])
    assert (report["format"], report["records"], report["vectors"], report["problems"]) == (
        "chroma",
        count,
        count,
        [],
    )
    assert score(answers(store.records()), states) == (states[0].keys(), states[0].keys(), [])
    found = [
        (one.name, one.distance, one.metadata["year"], one.chroma, one.embed) for one in store.collections()
    ]
    assert sorted(found) == sorted((f"by-{space}", space, 2026, True, True) for space in SPACES)
    id, (_, _, vector) = list(states[0].items())[1500]
    assert store.nearest(vector, 1, "by-l2")[0].id == id
    assert fingerprint(chroma) == before


def test_a_killed_rescue_resumes_and_a_loss_exits_1(cli, store, chroma, states, spawn, tmp_path, monkeypatch):
    DAMAGE["index folders removed"](chroma, None)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)
    program = """
        import os, sys, perdure
        perdure.open().rescue(sys.argv[1], progress=lambda *_: os.kill(os.getpid(), 9))
    """
    assert spawn(program, chroma).wait() == -9
    first = store.count()
    assert 0 < first < len(states[0])
    assert any(scratch.iterdir())
    report = cli.json("rescue", chroma, "--no-embed", code=1)
    assert sum(row["added"] for row in report["collections"]) == len(states[0]) - first
    assert (
        sum(row["lost_vectors"] for row in report["collections"]) == report["records"] - report["vectors"] > 0
    )
    assert store.count() == len(states[0])
    assert not any(scratch.iterdir())


def test_check_reports_damage_without_data_loss_and_imports_nothing(cli, chroma, location):
    assert cli.json("rescue", chroma, "--check")["problems"] == []
    DAMAGE["full-text table broken"](chroma, random.Random(0))
    DAMAGE["link_lists.bin garbled"](chroma, random.Random(0))
    result = cli("rescue", chroma, "--check")
    assert result.code == 1
    assert all(words in result.out for words in ("link_lists.bin", "SQLite finds damage", "Nothing is lost"))
    assert not os.path.exists(location)


def test_a_second_run_takes_the_sources_changes_and_keeps_the_users(store, tmp_path):
    source = small_store(tmp_path / "source")
    store.rescue(source, embed=False)
    store.forget("tax")
    store.put([replace(store.get("car"), text="Brakes repaired.", updated=None)])
    small_store(source, texts=TEXTS | {"bees": "The swarm was caught."})
    report = store.rescue(source, embed=False)
    assert [record.text for record in store.records()] == ["The swarm was caught.", "Brakes repaired."]
    assert "2" in report.warnings[0]


def test_two_stores_with_the_same_names_do_not_overwrite_each_other(store, tmp_path):
    sources = [small_store(tmp_path / name, texts={"id1": name}) for name in ("one", "two")]
    for source in sources * 2:
        store.rescue(source, embed=False)
    assert [record.text for record in store.records()] == ["one", "two"]


def test_into_gathers_collections_and_keeps_records_whose_ids_clash(cli, store, tmp_path):
    source = small_store(tmp_path / "source")
    with client(source) as chroma:
        chroma.create_collection("other", embedding_function=None).add(
            ["bees"], [[1, 2, 3]], documents=["Wasps"]
        )
    for _ in range(2):
        cli.json("rescue", source, "--into", "old", "--no-embed")
        assert sorted(record.text for record in store.records("old")) == sorted([*TEXTS.values(), "Wasps"])


def test_tenants_and_databases_are_kept(store, tmp_path):
    with client(small_store(tmp_path)) as chroma:
        admin = chromadb.AdminClient(chroma.get_settings())
        admin.create_tenant("acme")
        admin.create_database("sales", "acme")
        chroma.set_tenant("acme", "sales")
        chroma.create_collection("notes", configuration={"hnsw": {"space": "ip"}}, embedding_function=None)
    store.rescue(tmp_path, embed=False)
    found = {(one.tenant, one.database, one.distance) for one in store.collections()}
    assert found == {("default_tenant", "default_database", "l2"), ("acme", "sales", "ip")}


@pytest.mark.real_model
def test_rescued_text_is_found_by_meaning(cli, tmp_path):
    assert cli.json("rescue", small_store(tmp_path))["pending"] == 0
    assert cli.json("search", "beekeeping", "--mode", "semantic")["hits"][0]["id"] == "bees"


def test_to_chroma_writes_a_store_that_chroma_reads(cli, chroma, states, tmp_path):
    DAMAGE["link_lists.bin garbled"](chroma, random.Random(0))
    assert cli.json("rescue", chroma, "--to-chroma", tmp_path / "clean")["records"] == len(states[0])
    got = []
    with client(tmp_path / "clean") as clean:
        for space in SPACES:
            collection = clean.get_collection(f"by-{space}", embedding_function=None)
            assert collection.configuration_json["hnsw"]["space"] == space
            all = collection.get(include=["documents", "metadatas", "embeddings"])
            got += zip(all["ids"], all["documents"], all["metadatas"], all["embeddings"], strict=True)
    assert score(got, states) == (states[0].keys(), states[0].keys(), [])
    assert "is not empty" in cli("rescue", chroma, "--to-chroma", tmp_path / "clean").err


@pytest.mark.real_model
def test_export_to_chroma_embeds_what_it_can_and_writes_the_rest_to_a_file(cli, store, tmp_path):
    store.remember("Deploys wait for the backup.", tags=["ops"], metadata={"deep": {"a": 1}})
    store.put([perdure.Record("a", "Other model", "x", vector=[1, 2]), perdure.Record("b", "No vector", "x")])
    assert cli.json("export", "--to-chroma", tmp_path / "out", code=1)["records"] == 2
    with client(tmp_path / "out") as chroma:
        got = chroma.get_collection("default", embedding_function=None).get(
            include=["metadatas", "embeddings"]
        )
    assert (got["metadatas"][0]["tags"], json.loads(got["metadatas"][0]["deep"])) == (["ops"], {"a": 1})
    assert got["embeddings"].shape == (1, 384)
    assert json.loads((tmp_path / "out" / "without-vectors.jsonl").read_text())["id"] == "b"


def test_a_program_that_is_still_writing_is_noticed(cli, store, spawn, tmp_path, monkeypatch):
    chroma = small_store(tmp_path / "source")
    monkeypatch.setattr(limits, "BATCH_RECORDS", 1)
    program = """
        import apsw, sys, time
        db = apsw.Connection(sys.argv[1])
        db.execute("BEGIN IMMEDIATE")
        print(), input()
        while True:
            db.execute("INSERT INTO acquire_write(lock_status) VALUES (1); COMMIT; BEGIN")
            print(), time.sleep(0.01)
    """
    writer = spawn(program, chroma / SQLITE)
    writer.stdout.readline()
    assert f"Process {writer.pid} has" in cli.json("rescue", chroma, "--check")["warnings"][0]

    def wake(*_):
        print(file=writer.stdin, flush=True)
        writer.stdout.readline()

    assert "during the rescue" in store.rescue(chroma, embed=False, progress=wake).problems[0]
    assert "still writing" in cli.json("rescue", chroma, code=1)["error"]


def test_without_a_source_it_lists_the_stores_in_the_usual_paths(cli, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.json("rescue") == {"stores": []}
    (home / ".theo").mkdir()
    small_store(tmp_path / "chroma_db")
    assert [one["path"] for one in cli.json("rescue")["stores"]] == [f"{home}/.theo", f"{tmp_path}/chroma_db"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("notes.txt", b"hello", "not a store"),
        ("empty.db", b"", "not a store"),
        ("deep.json", b"[" * 100_000, "not a store"),
        ("noise.db", random.Random(0).randbytes(50_000), "not a store"),
        (SQLITE, random.Random(0).randbytes(50_000), "Chroma's tables"),
        ("chunks.db", b"12345678DUCK" + random.Random(0).randbytes(50_000), "DuckDB cannot open"),
        ("chroma-collections.parquet", b"PAR1", "not a store|Chroma 0.3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unknown_format_gives_a_clear_error(store, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(perdure.Error, match=words):
            store.rescue(source)
    assert store.collections() == []


def test_reading_needs_neither_chromadb_nor_duckdb(location, tmp_path):
    program = "import sys; sys.modules.update(chromadb=None, duckdb=None); import perdure;"
    program += "print(perdure.open().rescue(sys.argv[1]).records)"
    assert subprocess.check_output([sys.executable, "-c", program, small_store(tmp_path)]) == b"3\n"


def test_records_that_lost_their_text_or_metadata_are_counted(store, tmp_path):
    with client(tmp_path / "source") as chroma:
        settings = {"hnsw:sync_threshold": 20, "hnsw:batch_size": 10}
        collection = chroma.create_collection("notes", metadata=settings, embedding_function=None)
        for start in range(0, 200, 20):
            ids = [str(n) for n in range(start, start + 20)]
            collection.add(ids, np.ones((20, 2)), [{"n": id} for id in ids], [f"{id} " * 200 for id in ids])
    path = tmp_path / "source" / SQLITE
    os.truncate(path, path.stat().st_size * 2 // 3)
    row = store.rescue(path, embed=False, unverified=True).collections[0]
    assert row.incomplete == sum(not (one.text and one.metadata) for one in store.records(row.name)) > 0


def test_the_error_for_a_snapshot_suggests_restore(cli, store, tmp_path):
    code, _, err = cli("rescue", store.backup(tmp_path / "copy").path)
    assert code == 2 and "`perdure restore`" in err
