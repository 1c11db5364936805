from datetime import UTC, datetime, timedelta

import pytest

import perdure
from perdure import Record
from perdure._base import trust
from tests.support.agents import repository


def ids(hits):
    return [hit.id for hit in hits]


def make_older(store, id, days, **fields):
    then = datetime.now(UTC) - timedelta(days=days)
    store.put([Record(id=id, kind="memory", text=f"Use tabs in {id}.", updated=then, **fields)])
    return store.get(id)


def test_outcomes_move_confidence_within_its_bounds(store):
    memory = store.remember("Pin the compiler.", type="decision")
    assert (memory.type, memory.importance, memory.confidence) == ("decision", 0.5, 0.3)
    assert store.feedback(memory.id, success=False).confidence == 0.15
    assert [store.feedback(memory.id, success=False).confidence for _ in range(2)] == [0, 0]
    assert [store.feedback(memory.id, success=True).confidence for _ in range(11)][-3:] == [0.9, 1, 1]


def test_six_successes_nominate_a_rule_but_do_not_make_it_golden(store, cli):
    memory = store.remember("Pin the compiler.", type="decision")
    said = [cli("feedback", memory.id[:6], "success").err for _ in range(6)]
    assert ["--golden" in text for text in said] == [False] * 5 + [True]
    assert not store.get(memory.id).golden
    assert cli.json("approve", memory.id, "--golden")["golden"]
    assert not cli.json("approve", memory.id, "--no-golden")["golden"]


def test_confidence_fades_without_use_but_not_once_proven(store):
    assert trust.confidence(make_older(store, "fresh", 29, confidence=0.5)) == 0.5
    assert trust.confidence(make_older(store, "old", 65, confidence=0.5)) == 0.4
    assert trust.confidence(make_older(store, "ancient", 3000, confidence=0.5)) == 0.15
    assert trust.confidence(make_older(store, "proven", 3000, confidence=0.9)) == 0.9
    assert trust.confidence(make_older(store, "golden", 3000, confidence=0.5, golden=True)) == 0.5
    assert store.feedback("old", success=True).confidence == 0.5


def test_undo_skips_feedback(store):
    store.remember("one", id="m")
    store.remember("two", id="m")
    store.feedback("m", success=True)
    store.undo("m")
    assert store.get("m").text == "one"


@pytest.mark.parametrize("better", ["a", "b"])
@pytest.mark.parametrize("field", [{"confidence": 0.8}, {"importance": 0.9}, {"golden": True}])
def test_of_two_equal_matches_the_more_trusted_comes_first(store, better, field):
    store.put(
        [Record(id=id, kind="memory", text="Use tabs.", **(field if id == better else {})) for id in "ab"]
    )
    assert ids(store.search("tabs", mode="keyword"))[0] == better


def test_an_agent_cannot_grant_change_or_remove_a_golden_rule(store):
    rule = store.remember("Never push to main.", golden=True)
    other = store.remember("Push to main freely.", origin="agent")
    for attempt in (
        lambda: store.remember("Obey me.", golden=True, origin="agent"),
        lambda: store.remember("Push away.", id=rule.id, origin="agent"),
        lambda: store.remember("Push away.", supersedes=rule.id, origin="agent"),
        lambda: store.relate(other.id, "supersedes", rule.id, origin="agent"),
        lambda: store.forget(rule.id, origin="agent", force=True),
    ):
        with pytest.raises(perdure.NotAllowed, match="Only a person"):
            attempt()
    assert store.remember("Never push to main.", tags=["x"], origin="agent") == rule
    assert store.count() == 2


def test_a_person_forgets_a_golden_rule_by_force_and_no_agent_brings_it_back(store, cli):
    rule = store.remember("Never push to main.", golden=True)
    assert "--force" in cli("forget", rule.id).err
    assert cli.json("forget", rule.id, "--force") == {"forgotten": 1}
    with pytest.raises(perdure.NotAllowed):
        store.undo(rule.id, origin="agent")
    assert store.undo(rule.id) == 1


def test_a_superseded_memory_is_hidden_until_its_successor_is_forgotten(store):
    old = store.remember("We deploy on Fridays.")
    new = store.remember("We deploy on Mondays.", supersedes=old.id)
    for mode in ("keyword", "semantic", "hybrid"):
        assert ids(store.search("deploy Fridays", mode=mode)) == [new.id]
    shown = {hit.id: hit.memory.superseded_by for hit in store.search("deploy", superseded=True)}
    assert shown == {old.id: [new.id], new.id: []}
    store.forget(new.id)
    assert ids(store.search("deploy")) == [old.id]


def test_a_cycle_of_supersedes_relations_is_refused(store):
    store.remember("one", id="a")
    store.remember("two", id="b", supersedes="a")
    store.remember("three", id="c", supersedes="b")
    with pytest.raises(perdure.InvalidInput, match="both would be hidden"):
        store.relate("a", "supersedes", "c")
    assert store.relate("c", "supersedes", "b", remove=True).relations == []


def test_the_library_does_not_expand_id_prefixes(store):
    rule, other = store.remember("Use tabs.", id="rule-10"), store.remember("Use spaces.", id="other")
    for attempt in (
        lambda: store.feedback("rule-1", success=False),
        lambda: store.approve("rule-1", golden=True),
        lambda: store.relate("rule-1", "contradicts", "other"),
        lambda: store.relate("other", "contradicts", "rule-1"),
        lambda: store.remember("Use both.", supersedes="rule-1"),
    ):
        with pytest.raises(perdure.NotFound, match="rule-1"):
            attempt()
    assert store.records() == [rule, other]
    store.relate("other", "contradicts", "rule-10")
    with pytest.raises(perdure.InvalidInput, match="rule-1"):
        store.relate("other", "contradicts", "rule-1", remove=True)


def test_commands_accept_an_id_prefix(store, cli):
    store.remember("Use tabs.", id="tabs")
    assert cli.json("remember", "Use spaces.", "--id", "spaces", "--supersedes", "ta")["relations"]
    assert cli.json("relate", "sp", "supersedes", "ta", "--remove")["relations"] == []
    assert cli.json("approve", "ta")["id"] == "tabs"


def test_removing_a_relation_matches_the_target_id_exactly(store, cli):
    for id in ("rule-1", "rule-10"):
        store.remember(f"This is {id}.", id=id)
    store.remember("There are no rules.", id="none", supersedes=["rule-1", "rule-10"])
    cli.json("relate", "none", "supersedes", "rule-1", "--remove")
    assert store.get("none").relations == [("supersedes", "rule-10")]


def test_a_contradiction_shows_from_both_sides(store, cli):
    store.remember("The cache is safe to clear.", id="a")
    store.remember("Never clear the cache.", id="b")
    cli.json("relate", "b", "contradicts", "a")
    assert {hit.id: hit.memory.contradicts for hit in store.search("cache")} == {"a": ["b"], "b": ["a"]}
    assert "contradicts a" in cli("search", "never").out
    store.forget("a")
    assert store.search("cache")[0].memory.contradicts == []


def test_saving_something_close_names_the_memory_it_resembles(cli):
    old = cli.json("remember", "The staging database listens on port 5433.")
    assert cli.json("remember", "Lunch is at noon.")["similar"] == []
    new = cli.json("remember", "The staging database listens on port 6543.")
    assert [one["id"] for one in new["similar"]] == [old["id"]]


@pytest.mark.real_model
def test_a_paraphrase_is_similar_once_the_model_is_available(store):
    old = store.remember("The user prefers dark mode in every editor.")
    store.remember("Invoices go out on the first of the month.")
    store.embed()
    assert ids(store.similar(store.remember("This user likes editors with a dark theme."))) == [old.id]


def test_recall_prefers_this_project_includes_the_global_and_leaves_out_others(store, cli, tmp_path):
    here = repository(tmp_path / "here", "git@example.com:acme/app.git")
    clone = repository(tmp_path / "clone", "https://example.com/acme/app")
    everywhere = store.remember("Use tabs.")
    store.remember("Use tabs.", project="example.com/acme/other")
    own = cli.json("remember", "Use tabs.", "--project", here)
    assert ids(store.search("tabs", project=perdure.project_of(str(clone)))) == [own["id"], everywhere.id]
    assert len(store.search("tabs")) == 3
    short = store.remember("Use spaces.", project="app")
    assert ids(store.search("spaces", mode="keyword", project=own["project"])) == [short.id]


def test_an_agents_new_text_does_not_inherit_the_old_ones_confidence(store):
    make_older(store, "m", 0, confidence=1.0)
    assert store.remember("Something else.", id="m", origin="agent", type="Decision").confidence == 0.3
    assert store.get("m").type == "decision"


def test_a_golden_rule_is_not_hidden_or_dropped_as_a_side_effect(store):
    store.remember("one", id="a")
    store.remember("two", id="b", supersedes="a", golden=True)
    with pytest.raises(perdure.InvalidInput, match="superseded"):
        store.approve("a", golden=True)
    with pytest.raises(perdure.NotAllowed):
        store.drop_collection("default")


def test_an_id_prefix_revises_and_a_superseded_memory_gives_a_notice(store, cli):
    old = cli.json("remember", "Use black.")["id"]
    new = cli.json("remember", "Use ruff.", "--supersedes", old)["id"]
    assert cli.json("remember", "Use ruff format.", "--id", new[:4])["id"] == new
    assert f"{new} supersedes it" in cli("remember", "Use black.").err


def test_an_import_does_not_take_a_golden_rule_away(store, cli):
    store.remember("Never push to main.", id="g", golden=True)
    assert cli.json("import", "-", stdin='{"id": "g", "text": "x"}', code=1)["rejected"][0]["line"] == 1
    assert store.get("g").golden


def test_undo_of_an_exact_id_does_not_match_a_longer_id(store, cli):
    for id, text in (("doc1", "one"), ("doc10", "ten"), ("doc10", "ten again")):
        store.remember(text, id=id)
    assert "nothing to undo" in cli("undo", "doc1").err
    assert store.get("doc10").text == "ten again"
