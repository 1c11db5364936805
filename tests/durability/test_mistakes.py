"""Slips that a user can make with backup, restore and purge, and that must cost nothing."""

import os
from pathlib import Path

import pytest

import perdure
from tests.support.faults.harm import crash


def test_a_backup_of_a_mistyped_store_leaves_the_good_one(store, tmp_path):
    store.remember("amber")
    store.backup(tmp_path / "night.db")
    with perdure.open(tmp_path / "typo") as typo, pytest.raises(perdure.InvalidInput, match="another store"):
        typo.backup(tmp_path / "night.db")
    assert store.backup(tmp_path / "night.db").records == 1


def test_a_purge_does_not_guess_between_a_stored_and_a_forgotten_record(store):
    store.remember("secret", id="x", collection="one")
    store.forget("x")
    store.remember("innocent", id="x", collection="two")
    with pytest.raises(perdure.InvalidInput, match="several collections"):
        store.purge("x")


def test_a_purge_reaches_what_a_restore_set_aside(store, location, tmp_path):
    store.backup(tmp_path / "before.db")
    store.remember("secret", id="y")
    replaced = perdure.restore(location, tmp_path / "before.db").replaced
    assert replaced in store.purge("y").remaining
    perdure.restore(location, replaced)
    assert store.get("y") is None


def test_a_purge_names_the_answers_that_quoted_the_record(store):
    store.remember("The cellar password is amber.", id="p")
    assert "amber" in store.ask("cellar password?", conversation="c").answer
    assert any("ask:c" in place for place in store.purge("p").remaining)


def test_a_stores_folder_is_not_taken_for_a_snapshot(store, location, tmp_path):
    store.remember("amber")
    with pytest.raises(perdure.InvalidInput, match="not a snapshot"):
        perdure.restore(tmp_path / "new", location)


def test_a_cut_wal_beside_an_emptied_journal_is_not_called_lossless(location):
    store = perdure.open(location)
    for number in range(6):
        store.remember(f"memory {number}")
    crash(store)
    os.truncate(f"{location}/perdure.db-wal", os.path.getsize(f"{location}/perdure.db-wal") * 2 // 3)
    for path in Path(location, "journal").iterdir():
        os.truncate(path, 0)
    assert not perdure.repair(location).ok
