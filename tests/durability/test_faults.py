"""A quick run of the fault harness, and proof that it detects missing syncs."""

import itertools

import pytest

from perdure._storage.sqlite import commit, connections, files, index_file, journal, swap
from tests.support.faults import runs, workload

EVERY_STEP = {"remember", "index", *workload.MAINTENANCE}


def test_a_power_cut_loses_no_acknowledged_write(tmp_path):
    assert runs.power(1, tmp_path, share=0.08).keys() >= EVERY_STEP


def test_a_failing_or_full_disk_gives_an_error_and_the_retry_works(tmp_path):
    assert runs.errors(1, tmp_path, share=0.05).keys() >= EVERY_STEP


def test_a_kill_loses_no_acknowledged_write(tmp_path):
    assert (+runs.kills(1, tmp_path)).keys() >= EVERY_STEP


@pytest.mark.parametrize("level", ["OFF", "NORMAL"])
def test_the_harness_catches_a_database_that_does_not_sync(tmp_path, monkeypatch, level):
    pragmas = connections._PRAGMAS.replace("synchronous = FULL", f"synchronous = {level}")
    monkeypatch.setattr(connections, "_PRAGMAS", pragmas)
    with pytest.raises(AssertionError, match=r"Replay: python -m benchmarks\.faults power --seed 1"):
        runs.power(1, tmp_path, share=0.1)


@pytest.mark.parametrize(
    ("module", "name"),
    [(journal, "sync"), (journal, "sync_folder"), (files, "sync_folder"), (swap, "sync_folder")],
)
def test_the_harness_catches_a_missing_sync(tmp_path, monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda _: None)
    with pytest.raises(AssertionError, match="Replay"):
        runs.power(1, tmp_path, share=0.1)


def test_the_harness_catches_an_index_file_that_is_not_synced(tmp_path, monkeypatch):
    monkeypatch.setattr(index_file, "sync", lambda _: None)
    writes = list(itertools.takewhile(lambda step: len(step.before) < 2, workload.plan(1)))
    index = workload.plan(1)[-1]._replace(
        before=writes[-1].after, after=writes[-1].after, formats=writes[-1].formats
    )
    monkeypatch.setattr(workload, "plan", lambda seed: [*writes, index, index, index])
    with pytest.raises(AssertionError, match=r"index file .* is damaged"):
        runs.power(1, tmp_path, share=0.2)


def test_the_harness_catches_a_failed_commit_that_comes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(commit, "_overwrite_failed_commit", lambda *_: None)
    monkeypatch.setattr(workload, "plan", lambda seed, plan=workload.plan: plan(seed)[:1])
    with pytest.raises(AssertionError, match="Replay"):
        runs.errors(1, tmp_path)
