"""Backing up while others write, and restoring for everybody at once."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure._base import limits
from perdure._storage.sqlite import swap
from perdure._storage.sqlite.recovery import snapshots
from tests.support.faults.harm import answers, crash, exported, live, overwrite

PAIRS = """
    import itertools, perdure
    with perdure.open() as store:
        for number in itertools.count():
            store.put([perdure.Record(f"{number}{half}", "half " * 50) for half in "ab"])
            print(number)
"""


def test_a_backup_beside_a_writer_is_of_one_moment(store, spawn, tmp_path):
    writer = spawn(PAIRS)
    for number in range(4):
        writer.stdout.readline()
        snapshot = store.backup(tmp_path / "nightly.db")
        assert snapshot.records > number and snapshot.records % 2 == 0
        restored = perdure.restore(tmp_path / f"new {number}", snapshot.path)
        assert (restored.records, restored.replaced) == (snapshot.records, None)
    assert writer.poll() is None
    assert os.stat(snapshot.path).st_mode & 0o077 == 0


def test_a_snapshot_larger_than_sqlites_cache_is_valid(store, location):
    store.put([perdure.Record(str(n), collection="c", vector=[1] * 16000) for n in range(600)])
    assert perdure.restore(location, store.backup().path).records == 600


def test_a_backup_overwrites_nothing_but_a_snapshot(store, location, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    perdure.open(tmp_path / "other").close()
    places = ["thesis.txt", "other/perdure.db", "no/such/folder", f"{location}/perdure.db"]
    for place in places:
        with pytest.raises(perdure.InvalidInput):
            store.backup(tmp_path / place)
    assert (tmp_path / "thesis.txt").read_text() == "mine"
    assert Path(store.backup(tmp_path).path).parent == tmp_path


def test_the_five_newest_requested_backups_are_kept(store, location):
    paths = [store.remember(f"note {n}") and store.backup().path for n in range(7)]
    assert [os.path.exists(path) for path in paths] == [False] * 2 + [True] * 5


def test_a_restore_over_a_stale_wal_gives_exactly_the_snapshot(location):
    store = perdure.open(location)
    live(store, "first")
    truth, snapshot = exported(store), store.backup()
    live(store, "second")
    later = exported(store)
    crash(store)
    report = perdure.restore(location, os.path.basename(snapshot.path))
    assert answers(location)[0] == truth
    assert perdure.check(location, deep=True).ok

    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth

    perdure.restore(location, report.replaced)
    assert answers(location)[0] == later


def test_a_restore_takes_effect_for_processes_that_are_reading_and_writing(store, location, spawn):
    store.put(
        [perdure.Record("near", "old", "c", vector=[1, 0]), perdure.Record("far", "old", "c", vector=[0, 1])]
    )
    snapshot = store.backup()
    store.put([perdure.Record("near", "new", "c", vector=[-1, 0])])
    assert [store.nearest([1, 0], 1, "c")[0].id for _ in range(2)] == ["far"] * 2
    reader = spawn("""
        import perdure
        with perdure.open() as store:
            print()
            while True:
                assert store.count("default") % 2 == 0
                perdure.open().close()
    """)
    writer = spawn(PAIRS)
    reader.stdout.readline()
    for _ in range(5):
        writer.stdout.readline()
        perdure.restore(location, snapshot.path)
    assert (reader.poll(), writer.poll()) == (None, None)
    assert store.nearest([1, 0], 1, "c")[0].id == "near"
    assert store.get("0a") is None


def test_a_restore_that_cannot_go_ahead_changes_nothing(store, location, tmp_path, monkeypatch):
    live(store, "first")
    good = store.backup(tmp_path / "good.db").path
    store.remember("later")
    truth = exported(store)
    overwrite(bad := shutil.copy(good, tmp_path / "bad.db"), 30_000, b"ruin")
    (tmp_path / "text.db").write_text("not a database " * 1000)
    for path in (bad, tmp_path / "text.db"):
        with pytest.raises(perdure.Damaged, match="nothing was changed"):
            perdure.restore(location, path)
    with pytest.raises(perdure.NotFound):
        perdure.restore(location, tmp_path / "absent.db")
    monkeypatch.setattr(limits, "WRITE_WAIT_SECONDS", 0.1)
    with swap.open_lock(store._storage.files), pytest.raises(perdure.Busy):
        perdure.restore(location, good)
    assert exported(store) == truth


def test_the_commands_check_and_repair_a_damaged_store(cli, location, tmp_path):
    cli.json("remember", "Deploys wait for the nightly backup.")
    secret = cli.json("remember", "swordfish")["id"]
    snapshot = cli.json("backup")
    assert snapshot["records"] == 2
    assert cli.json("forget", secret[:6], "--purge") == {"forgotten": 1, "remaining": []}
    os.truncate(f"{location}/perdure.db", 0)
    for command in ("list", "check"):
        failed = cli(command)
        assert failed.code == 1
        assert "perdure repair" in failed.out + failed.err
    assert "nothing was lost" in cli("repair").out
    assert cli.json("check", "--deep") == {"ok": True, "problems": [], "warnings": []}
    assert cli.json("restore", snapshot["path"])["records"] == 1
    assert cli.json("status")["last_snapshot"]


def test_a_restore_leaves_a_folder_of_other_things_alone(store, tmp_path):
    snapshot = store.backup().path
    for name in ("staging/site.html", "journal.md"):
        mine = tmp_path / f"with {name[:7]}" / name
        mine.parent.mkdir(parents=True)
        mine.write_text("mine")
        with pytest.raises(perdure.StorageFailed, match="is not a store"):
            perdure.restore(tmp_path / f"with {name[:7]}", snapshot)
        assert mine.read_text() == "mine"


def test_a_restore_into_a_new_folder_that_was_interrupted_is_finished_by_the_next_use(store, tmp_path):
    store.remember("kept")
    snapshot = store.backup().path
    with (
        mock.patch.object(swap, "_rename_all", side_effect=OSError),
        pytest.raises(perdure.StorageFailed, match="has begun"),
    ):
        perdure.restore(tmp_path / "new", snapshot)
    with perdure.open(tmp_path / "new") as restored:
        assert restored.count() == 1


def test_a_backup_of_a_mistyped_store_leaves_the_good_one(store, tmp_path):
    store.remember("amber")
    store.backup(tmp_path / "night.db")
    with perdure.open(tmp_path / "typo") as typo, pytest.raises(perdure.InvalidInput, match="another store"):
        typo.backup(tmp_path / "night.db")
    assert store.backup(tmp_path / "night.db").records == 1


def test_a_stores_folder_is_not_mismistaken_for_a_snapshot(store, location, tmp_path):
    store.remember("amber")
    with pytest.raises(perdure.InvalidInput, match="not a snapshot"):
        perdure.restore(tmp_path / "new", location)


def test_restoring_again_and_again_keeps_the_earlier_snapshots_and_piles_up_no_others(store, location):
    for era in ("first", "second"):
        live(store, era)
        with snapshots.maintenance_lock(store._storage.files):
            snapshots.take(store._storage)
    earlier = set(Path(location, "backups").iterdir())
    for _ in range(4):
        perdure.restore(location, min(earlier))
    assert earlier < (kept := set(Path(location, "backups").iterdir())) and len(kept) == 3
    assert perdure.check(location, deep=True).ok
