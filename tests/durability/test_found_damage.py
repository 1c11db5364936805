"""Damage that was found stays reported until it is repaired."""

import os
from pathlib import Path

import pytest

import perdure
from tests.support.faults.harm import overwrite

on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


def damage_in(store):
    return [problem for problem in store.status().problems if "perdure repair" in problem]


@on_both
def test_status_shows_what_check_found_until_a_repair(store, location):
    store.remember("one")
    overwrite(store.backup().path, 100, b"ruin" * 50)
    assert not perdure.check(location).ok
    with perdure.open(location) as later:
        assert "backups" in damage_in(later)[0]
    assert perdure.repair(location).ok
    assert damage_in(store) == []


@on_both
def test_a_quick_check_does_not_clear_what_a_deep_one_found(store, location):
    store.remember("one")
    old = store.backup().path
    store.remember("two")
    store.backup()
    overwrite(old, 100, b"ruin" * 50)
    assert perdure.check(location).ok and not perdure.check(location, deep=True).ok
    assert not perdure.check(location).ok and damage_in(store)
    os.unlink(old)
    assert perdure.check(location).ok and not damage_in(store)


@pytest.mark.parametrize("mend", ["repair", "restore"])
def test_status_shows_the_damage_that_a_read_met(location, mend):
    with perdure.open(location) as store:
        store.put([perdure.Record("long", "amber " * 5000 + "birch", vector=[1, 2] * 4000 + [12345.678])])
        backup = store.backup().path
    database = Path(location, "perdure.db")
    overwrite(database, database.read_bytes().index(b"\0\0\x80\x3f\0\0\0\x40" * 900), b"ruin")
    with perdure.open(location) as store:
        with pytest.raises(perdure.Damaged):
            store.get("long")
        assert "checksum" in damage_in(store)[0]
        perdure.repair(location) if mend == "repair" else perdure.restore(location, backup)
        assert damage_in(store) == []


def test_a_damaged_list_of_purges_does_not_block_the_next_purge(store, location):
    for id in ("first", "second"):
        store.remember(f"The {id} zebra.", id=id)
    store.purge("first")
    Path(location, "purged.json").write_text("[[2, ")
    assert "purged.json" in " ".join(store.purge("second").remaining)
    assert not [one for one in Path(location).rglob("*") if one.is_file() and b"zebra" in one.read_bytes()]
