"""Backing up while others write, restoring for everybody at once, and purging for good."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure._base import limits
from perdure._storage.sqlite import swap
from perdure._storage.sqlite.recovery import purge
from tests.support.faults.harm import answers, crash, exported, live, overwrite
from tests.support.faults.workload import holding

SECRET = "xqzswordfish"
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


def test_a_snapshot_larger_than_sqlites_cache_is_sound(store, location):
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
    with swap.excluded(store._storage.files), pytest.raises(perdure.Busy):
        perdure.restore(location, good)
    assert exported(store) == truth


def traces(location):
    """A part of the word will do: the full-text index stores terms without their shared starts."""
    return holding(location, SECRET[3:].encode())


@pytest.mark.parametrize("fate", ["stored", "revised", "forgotten", "dropped"])
def test_a_purge_leaves_no_byte_in_any_of_the_stores_files(location, tmp_path, fate):
    with perdure.open(location) as store:
        live(store, "first")
        text = f"bee {SECRET} " * 2000
        store.remember(
            text, id="oops", title=SECRET, tags=[SECRET], metadata={"key": SECRET}, collection="mine"
        )
        store.embed()
        own, outside = store.backup().path, store.backup(tmp_path / "outside.db").path
        live(store, "second")
        if fate == "revised":
            store.put([perdure.Record("oops", "harmless", "mine")])
        elif fate == "forgotten":
            store.forget("oops")
        elif fate == "dropped":
            store.drop_collection("mine")
        assert store.purge("oops") == perdure.PurgeReport(1, [outside])
        assert store.undo("oops") == 0
        truth = exported(store)
        crash(store)
    assert traces(location) == []
    assert perdure.check(location, deep=True).ok

    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth
    for snapshot in (own, outside):
        assert perdure.restore(location, snapshot).records == 21
        assert traces(location) == []


def test_a_purged_id_can_be_used_again(store, location):
    store.remember(SECRET, id="key")
    store.purge("key")
    store.remember("in the vault", id="key")
    perdure.restore(location, store.backup().path)
    assert store.get("key").text == "in the vault"


def test_a_purged_file_stays_out_after_a_rescan_and_a_restore(store, location, notes, tmp_path):
    (notes / "keys.md").write_text(SECRET)
    store.index(notes)
    snapshot = store.backup(tmp_path / "before.db").path
    assert store.purge(notes / "keys.md") == perdure.PurgeReport(1, [snapshot, str(notes / "keys.md")])
    for _ in range(2):
        store.index()
        assert store.count() == 0
        perdure.restore(location, snapshot)


def test_a_purge_reaches_a_file_that_was_deleted_and_names_the_quarantine(location, notes):
    (notes / "keys.md").write_text(SECRET)
    with perdure.open(location) as store:
        store.index(notes)
        replaced = perdure.restore(location, store.backup().path).replaced
        (notes / "keys.md").unlink()
        store.index()
        assert store.purge(notes / "keys.md") == perdure.PurgeReport(1, [replaced])
    assert traces(location) == []


def test_a_purge_that_a_long_read_holds_up_says_so_and_finishes_later(location, monkeypatch):
    monkeypatch.setattr(purge, "_READER_WAIT_SECONDS", 0.05)
    with perdure.open(location) as store:
        store.remember(SECRET, id="key")
        with store._storage.read():
            assert "perdure.db" in store.purge("key").remaining[0]
        assert "purge is not finished" in " ".join(store.status().problems)
    perdure.open(location).close()
    assert traces(location) == []
    assert perdure.check(location).ok


def test_the_commands_take_a_user_from_damage_to_health(cli, location, tmp_path):
    cli.json("remember", "Deploys wait for the nightly backup.")
    secret = cli.json("remember", SECRET)["id"]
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


def test_a_restore_into_a_new_folder_that_was_cut_short_is_finished_by_the_next_use(store, tmp_path):
    store.remember("kept")
    snapshot = store.backup().path
    with (
        mock.patch.object(swap, "_rename_all", side_effect=OSError),
        pytest.raises(perdure.StorageFailed, match="has begun"),
    ):
        perdure.restore(tmp_path / "new", snapshot)
    with perdure.open(tmp_path / "new") as restored:
        assert restored.count() == 1


def test_a_restore_honours_a_list_of_purges_that_is_all_that_is_left(location, tmp_path):
    with perdure.open(location) as store:
        store.remember(SECRET, id="key")
        snapshot = store.backup(tmp_path / "before.db").path
        store.purge("key")
    for path in Path(location).iterdir():
        if path.suffix != ".json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert perdure.restore(location, snapshot).records == 0


def test_a_damaged_list_of_purges_stops_a_restore_and_counts_as_a_loss(store, location, tmp_path):
    store.remember(SECRET, id="key")
    snapshot = store.backup(tmp_path / "before.db").path
    store.purge("key")
    Path(location, "purged.json").write_text("[[2, ")
    with pytest.raises(perdure.Damaged, match=r"purged\.json"):
        perdure.restore(location, snapshot)
    assert store.get("key") is None
    assert "purged" in " ".join(perdure.repair(location).problems)
    assert perdure.check(location).ok


def test_check_tells_a_purge_that_is_under_way_from_one_that_was_cut_short(store, location):
    store.remember(SECRET, id="key")
    during = []

    def check_and_fail(storage):
        during.append(perdure.check(location).problems)
        raise OSError

    with mock.patch.object(purge, "_finish", check_and_fail), pytest.raises(perdure.StorageFailed):
        store.purge("key")
    assert during == [[]]
    assert "purge is not finished" in perdure.check(location).problems[0]
    assert perdure.repair(location).found == ["A purge is not finished."]
