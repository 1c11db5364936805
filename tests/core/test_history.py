"""Undo loses nothing, and a wrong clock removes no history."""

import os
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

import perdure
from perdure import Record
from perdure._base import limits, times

on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


@contextmanager
def move_clock(days):
    then = datetime.now(UTC) + timedelta(days)
    with (
        mock.patch.object(times, "datetime", wraps=datetime) as clock,
        mock.patch("time.time", then.timestamp),
        mock.patch("perdure._storage.backup_paths.stamp", lambda: f"{then:%Y%m%dT%H%M%SZ}"),
    ):
        clock.now = lambda zone: then
        yield


def revise(store, *texts):
    for text in texts:
        store.remember(text, id="m")


def walk(store, step):
    texts = []
    while step("m"):
        texts.append(store.get("m").text)
    return texts


@on_both
def test_redo_brings_back_each_text_that_undo_replaced(store):
    revise(store, "one", "two", "three")
    assert walk(store, store.undo) == ["two", "one"]
    assert walk(store, store.redo) == ["two", "three"]
    assert walk(store, store.undo) == ["two", "one"]


@on_both
def test_an_edit_after_an_undo_loses_neither_text(store):
    revise(store, "one", "two")
    store.undo("m")
    revise(store, "three")
    assert walk(store, store.redo) == ["two"]
    assert walk(store, store.undo) == ["three", "one"]


@on_both
def test_undoing_an_edit_keeps_what_the_memory_gained_since(store):
    store.remember("other", id="other")
    store.remember("one", id="m", origin="agent")
    revise(store, "two")
    store.feedback("m", success=True)
    store.relate("m", "relates_to", "other")
    store.approve("m", golden=True)
    store.undo("m")
    memory = store.get("m")
    assert (memory.text, memory.golden, memory.confidence, memory.origin) == ("one", True, 0.4, "person")
    assert memory.relations == [("relates_to", "other")]


@on_both
def test_undo_reverses_a_change_of_trust_only(store):
    first = store.remember("one", id="m")
    store.remember("one", id="m", golden=True)
    store.undo("m")
    assert store.get("m") == first
    store.redo("m")
    assert store.get("m").golden


@on_both
def test_a_purge_erases_what_was_undone(store):
    revise(store, "one", "two")
    store.undo("m")
    store.purge("m")
    revise(store, "new")
    assert store.redo("m") == store.undo("m") == 0


@on_both
def test_the_command_says_how_to_get_the_replaced_text_back(store, cli):
    revise(store, "amber", "birch")
    said = cli("undo", "m").out
    assert "birch" in said and "--redo" in said
    assert cli.json("undo", "m", "--redo")["replaced"]["text"] == "amber"
    assert "nothing to redo" in cli("undo", "m", "--redo").err


def test_a_repair_from_the_journal_keeps_what_was_undone(location):
    with perdure.open(location) as store:
        revise(store, "one", "two", "three")
        store.undo("m")
    os.unlink(os.path.join(location, "perdure.db"))
    assert perdure.repair(location).ok
    with perdure.open(location) as store:
        assert (walk(store, store.redo), walk(store, store.undo)) == (["three"], ["two", "one"])


@on_both
def test_a_clock_that_was_ahead_removes_no_history(store):
    revise(store, "one", "two")
    for days in (400, 401):
        with move_clock(days):
            store.put([Record("other", f"{days} {number}") for number in range(2)])
    assert walk(store, store.undo) == ["one"]


@on_both
def test_a_clock_that_was_behind_does_not_age_a_version(store):
    revise(store, "one")
    with move_clock(-400):
        store.put([Record("m", "two")])
    assert walk(store, store.undo) == ["one"]


def test_old_versions_are_removed_once_time_has_really_passed(store):
    with move_clock(4000):
        store.put([Record("ahead", "one")])
        store.forget("ahead")
    revise(store, "one", "two")
    for day in range(10):
        with move_clock(limits.UNDO_DAYS + 1 + day):
            store.put([Record(f"day {day}", "text")])
    assert store.undo("m") == 0


@on_both
def test_backups_dated_in_the_future_do_not_push_out_newer_ones(store):
    for number in range(5):
        store.remember(f"early {number}")
        with move_clock(400):
            store.backup()
    paths = []
    for number in range(4):
        store.remember(f"late {number}")
        paths.append(store.backup().path)
    assert all(map(os.path.exists, paths))
    assert store.status().last_snapshot < datetime.now(UTC) + timedelta(1)


@on_both
def test_a_new_backup_is_never_the_one_that_is_pruned(store):
    store.remember("one")
    for day in range(5):
        with move_clock(400 + day):
            store.backup()
    assert os.path.exists(store.backup().path)
