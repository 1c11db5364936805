"""A store, a backup and an export that a release wrote open, whole, in every later one."""

import gzip
import io
import json
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import perdure
from perdure._base import limits
from perdure._storage.sqlite.connections import connect
from tests.formats.make import MACHINE

SAMPLES = sorted(path.parent for path in Path(__file__).parent.glob("*/export.jsonl"))


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def sample(request, monkeypatch):
    monkeypatch.setattr(limits, "UNDO_DAYS", 36_500)  # Or a sample's earlier versions would expire.
    return request.param


@pytest.fixture
def old_store(sample, location):
    with tarfile.open(sample / "store.tar.gz") as archive:
        archive.extractall(Path(location).parent, filter="data")
    return location


def assert_holds_the_records(location, export):
    """Later releases may add fields, but every value that the release exported is still there."""
    with perdure.open(location) as store:
        store.export(now := io.BytesIO())
        assert store.search("smoker", mode="keyword")[0].kind == "session"
        assert store.nearest([1, 2, 3], 1, "papers")[0].distance == 0
        assert [one.lines for one in store.symbol("count_frames").definitions] == [(1, 2)]
        assert len(store.agenda("2026-03", "2026-04").events) == 3
    old, new = (
        [*header["collections"], *records]
        for header, *records in (
            map(json.loads, lines.splitlines()) for lines in (export.read_bytes(), now.getvalue())
        )
    )
    for was, is_ in zip(old, new, strict=True):
        assert json.dumps({name: is_[name] for name in was}) == json.dumps(was)


def assert_holds_the_history(location):
    with perdure.open(location) as store:
        assert store.undo("forgotten") == store.undo("inspection") == 1
        assert "Mondays" in store.get("inspection").text
        assert [root.files for root in store.roots()] == [5]
    assert perdure.check(location, deep=True).problems == []


def test_there_is_a_sample():
    assert SAMPLES


def test_a_store_opens(old_store, sample):
    assert_holds_the_records(old_store, sample / "export.jsonl")
    assert_holds_the_history(old_store)


def test_a_store_with_no_files_or_sessions_is_upgraded_too(location):
    with perdure.open(location) as store:
        store.remember("We write C++.")
    with closing(connect(f"{location}/perdure.db")) as database:
        database.execute(
            "DROP TABLE symbols; DELETE FROM marks; DELETE FROM backlog; PRAGMA user_version = 1"
        )
    with perdure.open(location) as store:
        assert store.search("C++", mode="semantic")  # Only if it was split again.


def test_its_snapshot_and_journal_bring_back_a_lost_database(old_store, sample):
    for file in Path(old_store).glob("perdure.db*"):
        file.unlink()
    assert perdure.repair(old_store).ok
    assert_holds_the_records(old_store, sample / "export.jsonl")
    assert_holds_the_history(old_store)


def test_a_backup_restores(sample, location, tmp_path):
    (backup := tmp_path / "backup.db").write_bytes(gzip.decompress((sample / "backup.db.gz").read_bytes()))
    perdure.restore(location, backup)
    assert_holds_the_records(location, sample / "export.jsonl")
    assert_holds_the_history(location)


def test_a_teams_backup_restores_into_an_empty_database(sample, postgres, location, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_MACHINE", MACHINE)
    with postgres.database("template1") as empty:
        postgres.sql("CREATE EXTENSION vector", empty)
        perdure.restore(empty, sample / "team-backup.zip")
        for packed in sample.glob("team-backup.private.db.gz"):  # From 0.3 on, it has the machine's roots.
            (private := tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
            perdure.restore(empty, private)
        assert_holds_the_records(empty, sample / "team-export.jsonl")
        assert_holds_the_history(empty)


def test_an_export_imports(sample, location):
    with perdure.open(location) as store:
        assert store.import_(sample / "export.jsonl", embed=False).rejected == []
    assert_holds_the_records(location, sample / "export.jsonl")
