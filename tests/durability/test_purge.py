"""A purge erases a record from every file of the store, permanently, and names what it cannot reach."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure._storage.sqlite.recovery import purge
from tests.support import leaks
from tests.support.faults.harm import answers, crash, exported, live, overwrite
from tests.support.faults.workload import holding

SECRET = "xqzswordfish"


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


def test_a_purge_reaches_a_file_that_was_deleted_and_the_quarantine(location, notes):
    (notes / "keys.md").write_text(SECRET)
    with perdure.open(location) as store:
        store.index(notes)
        perdure.restore(location, store.backup().path)
        (notes / "keys.md").unlink()
        store.index()
        assert store.purge(notes / "keys.md") == perdure.PurgeReport(1, [])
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


def test_a_restore_applies_a_list_of_purges_that_is_all_that_is_left(location, tmp_path):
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


def test_check_tells_a_purge_that_is_under_way_from_one_that_was_interrupted(store, location):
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


def test_a_purge_does_not_guess_between_a_stored_and_a_forgotten_record(store):
    store.remember("secret", id="x", collection="one")
    store.forget("x")
    store.remember("innocent", id="x", collection="two")
    with pytest.raises(perdure.InvalidInput, match="several collections"):
        store.purge("x")


def test_a_purge_reaches_what_a_restore_set_aside(store, location, tmp_path):
    store.backup(tmp_path / "before.db")
    store.remember(SECRET, id="y")
    store.remember("harmless", id="z")
    replaced = perdure.restore(location, tmp_path / "before.db").replaced
    assert replaced not in store.purge("y").remaining
    assert not leaks.find(SECRET, leaks.read_files(replaced))
    perdure.restore(location, replaced)
    assert store.get("y") is None and store.get("z").text == "harmless"


def test_a_purge_erases_the_answers_that_quoted_the_record(store):
    store.remember("The cellar password is amber.", id="p")
    assert "amber" in store.ask("cellar password?", conversation="c").answer
    assert store.purge("p").forgotten == 2 and store.get("ask:c") is None


def test_a_purge_leaves_another_stores_record_of_that_id_alone(store, location, tmp_path):
    with perdure.open(tmp_path / "other") as other:
        other.remember("innocent", id="key")
        theirs = other.backup().path
    store.remember(SECRET, id="key")
    ours = store.backup(tmp_path / "ours.db").path
    store.purge("key")
    assert perdure.restore(location, theirs).records == 1
    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).records == 1
    assert perdure.restore(location, store.backup().path).records == 1
    assert perdure.restore(location, ours).records == 0


def test_a_purge_holds_for_the_backup_from_which_the_store_was_made(store, tmp_path):
    store.remember(SECRET, id="key")
    snapshot = store.backup().path
    perdure.restore(tmp_path / "new", snapshot)
    with perdure.open(tmp_path / "new") as new:
        new.purge("key")
    assert perdure.restore(tmp_path / "new", snapshot).records == 0


@pytest.mark.parametrize("by", ["purge", "repair"])
def test_a_purge_whose_marker_is_damaged_is_reported_and_blocks_nothing(store, location, by):
    store.remember(SECRET, id="key")
    store.remember("other", id="other")
    with mock.patch.object(purge, "_finish", side_effect=OSError), pytest.raises(perdure.StorageFailed):
        store.purge("key")
    Path(location, "purging").write_text("[[2, ")
    said = store.purge("other").remaining if by == "purge" else perdure.repair(location).problems
    assert "unfinished purge" in " ".join(said)
    assert next(Path(location).glob("quarantine/*/purging")).read_text() == "[[2, "
    assert traces(location) == []
    assert perdure.check(location).ok


def test_a_purge_finds_a_record_whose_last_trace_is_in_a_damaged_snapshot(store, location):
    store.remember(SECRET, id="key", collection="mine")
    snapshot = store.backup().path
    store.drop_collection("mine")
    store.remember("other", id="other")
    store.purge("other")  # It leaves no journal.
    overwrite(snapshot, 0, b"ruin")
    assert store.purge("ke").forgotten == 0
    assert store.purge("key") == perdure.PurgeReport(1, [])
    assert not leaks.find(SECRET, leaks.read_files(location))


def test_a_purge_spares_and_names_the_only_copy_of_other_writes(store, location):
    store.remember(SECRET, id="key")
    snapshot = store.backup().path
    store.remember("Only in the journal.", id="later")
    store.close()
    overwrite(f"{location}/perdure.db", 0, b"ruin")
    replaced = perdure.restore(location, snapshot).replaced
    with perdure.open(location) as restored:
        assert restored.purge("key").remaining == [replaced]
    assert leaks.find("Only in the journal.", leaks.read_files(replaced))
