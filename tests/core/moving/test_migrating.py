"""Migrating from one folder to another. test_team.py covers migrating to a team's server."""

import signal
from dataclasses import replace

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._storage.sqlite.writer import SqliteWriter
from tests.support.agents import Session

INTERRUPTED = """
    import os, signal, sys, perdure
    from perdure._base import limits
    limits.BATCH_RECORDS = 10
    def die(stage, done, total):
        if done >= 30:
            os.kill(os.getpid(), signal.SIGKILL)
    perdure.open().migrate(sys.argv[1], progress=die)
"""


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def test_everything_arrives_and_nothing_is_read_or_embedded_again(store, notes, copy, tmp_path):
    for name in ("kept", "forgotten"):
        (notes / f"{name}.md").write_text(f"{name} honey")
    Session(notes, tmp_path).exchange("Where is the key?", "Under the fern.")
    store.index(notes)
    store.forget(notes / "forgotten.md")
    store.remember("Bees make honey.", golden=True, supersedes=store.remember("Bees make tax.").id)
    store.create_collection("papers", distance="l2")
    store.put([Record("a", None, "papers", metadata={"n": [1, 1.0, True]}, vector=np.float32([0.1, -0.0]))])
    store.embed()

    report = store.migrate(copy)
    assert (report.records, report.copied, report.vectors, report.pending) == (5, 5, 1, 0)
    with perdure.open(copy) as other:
        assert (other.records(), other.collections()) == (store.records(), store.collections())
        assert other.search("honey", mode="semantic") == store.search("honey", mode="semantic")
        scan = other.index()
        assert (scan.added, scan.updated, scan.unchanged) == (0, 0, 2)


def test_a_run_that_was_killed_is_finished_by_the_next(store, spawn, copy):
    store.put(Record(str(number), f"note {number}") for number in range(100))
    assert spawn(INTERRUPTED, copy).wait(60) == -signal.SIGKILL
    report = store.migrate(copy)
    assert (report.records, report.copied) == (100, 70)
    with perdure.open(copy) as other:
        assert other.records() == store.records()


def test_a_second_run_copies_edits_but_keeps_newer_edits_in_the_destination(store, cli, copy):
    store.put([Record("mine", "one"), Record("theirs", "one")])
    store.migrate(copy)
    store.put([Record("mine", "two")])
    with perdure.open(copy) as other:
        other.put([Record("theirs", "edited there")])
        report = cli.json("migrate", copy, code=1)
        assert [one["id"] for one in report["conflicts"]] == ["theirs"]
        assert [one.text for one in other.records()] == ["two", "edited there"]


def test_a_record_that_fails_verification_stops_the_migration(store, copy, monkeypatch):
    store.put([Record("a", "text", "papers", vector=[0.1, 0.2])])
    put = SqliteWriter.put

    def put_rounded(writer, entries, **options):
        put(
            writer,
            [one._replace(record=replace(one.record, vector=[0.1, 0.25])) for one in entries],
            **options,
        )

    monkeypatch.setattr(SqliteWriter, "put", put_rounded)
    with pytest.raises(perdure.Damaged, match="did not read back"):
        store.migrate(copy)


def test_a_store_is_not_migrated_into_itself_and_a_folder_has_no_team(store, location):
    with pytest.raises(perdure.InvalidInput, match="this very store"):
        store.migrate(location)
    with pytest.raises(perdure.InvalidInput, match="no team"):
        store.share("events")
