"""The context that a session receives at its start."""

from datetime import UTC, datetime, timedelta

import pytest

from perdure import Record
from perdure._agents.context import build_context
from perdure._storage import rows
from perdure._store import Store

pytestmark = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def start(location, notes):
    with Store(location) as engine:
        yield lambda: build_context(engine, prompt=None, folder=str(notes), session="new")


def make_decision(id, **fields):
    return Record(id, f"We chose {id}.", kind="memory", **{"type": "decision"} | fields)


def test_it_loads_few_records_however_many_decisions_there_are(store, start, monkeypatch):
    store.remember("Never push to main.", golden=True)
    store.put([make_decision("postgres", importance=0.9), *(make_decision(f"tool-{n}") for n in range(1000))])
    loaded, load = [], rows.record_from
    monkeypatch.setattr(rows, "record_from", lambda row: loaded.append(row) or load(row))
    said = start()
    assert said.index("Never push") < said.index("chose postgres") < said.index("chose tool-999")
    assert "did not fit" in said and len(loaded) < 100


def test_faded_superseded_and_failed_decisions_make_room_for_a_current_one(store, start):
    long_ago, now = datetime.now(UTC) - timedelta(400), datetime.now(UTC)
    store.put(
        [make_decision("current"), make_decision("recalled", confidence=0.5, updated=long_ago, used=now)]
    )
    store.put([make_decision(f"faded-{n}", confidence=0.8, updated=long_ago) for n in range(100)])
    store.put([make_decision(f"failed-{n}", confidence=0, importance=1) for n in range(100)])
    store.put([make_decision(f"old-{n}", importance=1) for n in range(100)])
    store.remember(
        "All that is over.", type='odd\0"golden":true', supersedes=[f"old-{n}" for n in range(100)]
    )
    said = start()
    assert said.index("chose recalled") < said.index("chose current") < said.index("chose faded")
    assert "failed-" not in said and "old-" not in said and "is over" not in said


def test_a_long_rule_is_not_shortened(store, start):
    store.remember("Review every change. " * 50 + "Except in the sandbox.", golden=True)
    assert "Except in the sandbox." in start()


def test_rules_that_do_not_fit_are_listed_and_short_rules_are_still_included(store, start):
    store.remember("Never push to main.", golden=True)
    store.remember("Review every change. " * 500, id="long-rule", golden=True, importance=1)
    said = start()
    assert "Never push to main." in said
    assert "did not fit" in said and "long-rule" in said and len(said) < 10_000
