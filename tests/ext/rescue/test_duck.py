import random
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

import perdure
from perdure._ext.rescue import duckdb_reader
from tests.support import rescue_duck
from tests.support.rescue import answers, fingerprint, read, score

TRUTH = [{id: (*one[:2], np.array(one[2])) for id, one in rescue_duck.truth().items()}]
ALL, COMMIT, BLOCK = len(TRUTH[0]), 50, 950


@pytest.fixture(scope="session")
def duck_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duck")
    rescue_duck.write_store(folder / "shop" / ".chunkhound" / "db" / "chunks.db")
    return folder / "shop"


@pytest.fixture
def path(duck_store, tmp_path):
    return shutil.copytree(duck_store, tmp_path / "shop") / ".chunkhound" / "db" / "chunks.db"


def test_rows_that_are_only_in_the_wal_are_read_and_the_source_is_unchanged(path):
    checkout = path.parents[2]
    before = fingerprint(checkout)
    records, job = read(checkout)
    assert score(answers(records[:1]), TRUTH).texts == {"0"}
    assert {record.id for record in records if record.vector is not None} == TRUTH[0].keys()
    last = records[-1]
    assert (last.collection, last.kind, last.source) == ("chunkhound-shop", "code", f"{checkout}/src/f59.py")
    assert (job.losses, fingerprint(checkout)) == ([], before)


@pytest.mark.parametrize(
    ("name", "texts", "vectors"),
    [
        ("WAL torn", ALL - COMMIT, ALL - COMMIT),
        ("WAL garbled in the middle", ALL - COMMIT, ALL - COMMIT),
        ("bad block of text", ALL - BLOCK, ALL),
    ],
)
def test_little_more_than_the_damaged_commit_or_block_is_lost(path, name, texts, vectors):
    rescue_duck.DAMAGE[name](path, random.Random(name))
    records, job = read(path)
    result = score(answers(records), TRUTH)
    assert result.wrong == []
    assert len(result.texts) >= texts
    assert len(result.vectors) >= vectors
    assert job.losses


def test_a_bad_catalogue_block_is_read_only_on_request(path):
    rescue_duck.DAMAGE["bad block of the catalogue"](path, random.Random("bad block of the catalogue"))
    with pytest.raises(perdure.Damaged, match="--unverified"):
        read(path)
    assert len(read(path, unverified=True)[0]) == ALL


def test_a_crash_of_duckdb_is_reported_and_the_log_is_replayed_without_its_indexes(path, monkeypatch):
    run = subprocess.run

    def crash_on_indexes(command, **options):
        log = Path(f"{command[3]}.wal")
        crashes = log.exists() and b"by_symbol" in log.read_bytes()
        return run([sys.executable, "-c", "import os; os.abort()"] if crashes else command, **options)

    monkeypatch.setattr(subprocess, "run", crash_on_indexes)
    records, job = read(path)
    assert (len(records), job.losses) == (ALL, [])
    assert "crashed" in job.damage[0]


def test_parsing_and_rebuilding_a_wal_gives_the_same_bytes(path):
    data = Path(f"{path}.wal").read_bytes()
    log = duckdb_reader.read_log(data)
    assert (len(log.commits), log.torn) == (13, False)
    assert data.endswith(duckdb_reader.build_log(b"", log.commits[1:]))


def test_any_other_duckdb_file_gives_a_record_for_each_row(tmp_path):
    with duckdb.connect(tmp_path / "store.duckdb") as db:
        db.execute('CREATE TABLE "my docs"(id TEXT, text TEXT, embedding FLOAT[], day DATE)')
        db.execute("""INSERT INTO "my docs" VALUES ('a', 'bees', [1, 2], '2026-01-02')""")
    [record], _ = read(tmp_path / "store.duckdb")
    assert (record.collection, record.id, record.text) == ("my docs", "a", "bees")
    assert (record.vector.tolist(), record.metadata) == ([1, 2], {"day": "2026-01-02"})


def test_every_schema_and_every_value_is_imported_under_its_primary_key(tmp_path):
    with duckdb.connect(tmp_path / "store.duckdb") as db:
        db.execute("CREATE TABLE t AS SELECT 'main' AS text; CREATE SCHEMA o")
        db.execute("CREATE TABLE o.t(name TEXT PRIMARY KEY, text TEXT, f DOUBLE, v FLOAT[], w FLOAT[])")
        db.execute("INSERT INTO o.t VALUES ('k', 'other', 'nan', [1], [2])")
    records, _ = read(tmp_path / "store.duckdb")
    assert [(record.collection, record.text) for record in records] == [("t", "main"), ("o.t", "other")]
    assert (records[1].id, records[1].metadata) == ("k", {"name": "k", "f": "nan", "w": [2]})


def test_a_deletion_after_a_lost_commit_applies_to_the_table_of_its_own_schema(tmp_path):
    with duckdb.connect(tmp_path / "live") as db:
        db.execute("CREATE SCHEMA o; CREATE TABLE t AS SELECT 'kept' AS text")
        db.execute("CREATE TABLE o.t AS SELECT 'deleted' AS text; CHECKPOINT")
        db.execute("INSERT INTO t VALUES ('garbled')")
        db.execute("DELETE FROM o.t")
        shutil.copy(tmp_path / "live", tmp_path / "copy")
        (tmp_path / "copy.wal").write_bytes((tmp_path / "live.wal").read_bytes().replace(b"garb", b"xxxx"))
    assert [record.text for record in read(tmp_path / "copy")[0]] == ["kept"]
