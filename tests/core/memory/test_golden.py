"""Only a person makes, changes or mutes a golden rule, by any route."""

import io
import json

import pytest

import perdure
from perdure import Record
from perdure._agents.context import build_context
from perdure._store import Store

pytestmark = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
RULE = "Never push to the main branch."


@pytest.fixture
def store(location):
    with Store(location) as engine:
        yield engine


def against(id, relation, target):
    return Record(id, "Push freely.", kind="memory", relations=[perdure.Relation(relation, target)])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda store, id: store.remember(RULE, supersedes="other", origin="agent"),
        lambda store, id: store.remember(RULE, id=id, supersedes="other", origin="agent"),
        lambda store, id: store.feedback(id, success=False, origin="agent"),
        lambda store, id: store.relate("other", "contradicts", id, origin="agent"),
        lambda store, id: store.put([against("new", "contradicts", id)], origin="agent"),
    ],
)
def test_an_agent_cannot_change_or_oppose_a_rule(store, attempt):
    rule = store.remember(RULE, golden=True)
    other = store.remember("Push freely.", id="other", origin="agent")
    with pytest.raises(perdure.NotAllowed, match="Only a person"):
        attempt(store, rule.id)
    assert store.feedback(rule.id, success=True, origin="agent") == rule
    assert store.records() == [rule, other]


def test_a_rule_is_offered_whatever_its_confidence(store, notes):
    store.put([Record("rule", RULE, kind="memory", golden=True, confidence=0)])
    assert RULE in build_context(store, prompt="push to the main branch", folder=str(notes), session="s")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda store: store.relate("new", "supersedes", "rule", remove=True, origin="agent"),
        lambda store: store.put([Record("new", "Nothing.", kind="memory")], origin="agent"),
        lambda store: store.remember("Nothing.", id="new", origin="agent"),
        lambda store: store.undo("new", origin="agent"),
    ],
)
def test_an_agent_cannot_change_the_memory_that_superseded_a_rule(store, attempt):
    store.remember(RULE, id="rule", golden=True)
    store.remember("A draft.", id="new")
    successor = store.remember("Push after review.", id="new", supersedes="rule")
    with pytest.raises(perdure.NotAllowed):
        attempt(store)
    assert store.get("new") == successor


def test_an_agent_cannot_bring_back_a_memory_that_would_hide_a_newer_rule(store):
    store.remember(RULE, id="rule")
    store.remember("Push freely.", id="other", supersedes="rule", origin="agent")
    store.forget("other")
    store.approve("rule", golden=True)
    with pytest.raises(perdure.NotAllowed):
        store.undo("other", origin="agent")


def test_a_superseded_memory_cannot_become_golden(store):
    hidden = store.remember(RULE, origin="agent")
    store.remember("Push freely.", supersedes=hidden.id, origin="agent")
    with pytest.raises(perdure.InvalidInput, match="superseded"):
        store.remember(RULE, golden=True)


@pytest.mark.parametrize("origin", ["agent", None])
def test_an_import_hides_or_rewrites_a_rule_only_with_a_persons_record(store, origin):
    rule = store.remember(RULE, id="rule", golden=True)
    lines = [
        {"id": "new", "relations": [{"type": "supersedes", "target": "rule"}]},
        {"id": "rule", "golden": True},
    ]
    text = "\n".join(json.dumps(one | {"text": "Push.", "kind": "memory", "origin": origin}) for one in lines)
    assert len(store.import_(io.BytesIO(text.encode())).rejected) == 2
    assert store.records() == [rule]


def test_superseding_a_rule_as_a_person_approves_the_new_memory(store):
    store.remember(RULE, id="rule", golden=True)
    store.remember("Push after review.", id="new", origin="agent")
    assert store.relate("new", "supersedes", "rule").origin == "person"
