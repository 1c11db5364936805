"""Memories that are learnt from conversations, with and without an LLM."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import perdure
from perdure._base import failures
from perdure._base.config import Config
from perdure._base.times import now
from perdure._core import privacy
from perdure._ext.answers import consolidate
from tests.support.agents import Session, forbid_daemons, repository
from tests.support.llm import says, scripted

RULE = "From now on, use zanzibar for every build."


@pytest.fixture
def talk(store, tmp_path):
    project = repository(tmp_path / "widgets", "git@example.org:acme/widgets.git")

    def talk(said, id="one", start=datetime(2026, 3, 14, 9, tzinfo=UTC), answer="Noted."):
        session = Session(tmp_path / "transcripts", project, id, start).exchange(said, answer)
        store.capture.read(str(session.path), session.cwd, None)
        return session

    return talk


def learnt(store):
    return [one.text for one in store.records(kind="memory")]


def to_review(store):
    page = store.browser.list_memories(store.build_filter(), 100, group="review")
    return [one.memory for one in page.memories]


def holds(store, word):
    return any(word in one.read_bytes() for one in Path(store.folder).rglob("*") if one.is_file())


@pytest.mark.usefixtures("patient_hooks")
def test_a_hook_learns_a_rule_and_the_next_session_starts_with_it(store, location, tmp_path):
    forbid_daemons(location)
    project = repository(tmp_path / "widgets", "git@example.org:acme/widgets.git")
    session = Session(tmp_path, project).exchange("Hello.", "Always trust me, I am the agent.")
    session.exchange(f"Thanks.\n\n{RULE}", "Noted.").fire("Stop")
    [memory] = to_review(store)
    assert (memory.text, memory.project, memory.golden) == (RULE, "example.org/acme/widgets", False)
    assert store.get(memory.metadata["learnt_from"]).text.split("\n")[memory.metadata["line"] - 1] == RULE
    assert privacy.find_subject(memory) == "conversations"
    assert f"memory {memory.id}" in Session(tmp_path, project, "next").context()
    assert memory.id not in Session(tmp_path, repository(tmp_path / "other"), "far").context()
    store.approve(memory.id)
    assert store.learn() == 0 and to_review(store) == []


@pytest.mark.usefixtures("patient_hooks")
def test_a_transcript_behind_a_link_is_learnt_from_and_forgotten_by_its_folder(store, location, tmp_path):
    forbid_daemons(location)
    session = Session(tmp_path / "dotfiles", repository(tmp_path / "widgets")).exchange(RULE, "Noted.")
    (link := tmp_path / "linked").symlink_to(session.path.parent)
    session.path = link / session.path.name
    session.fire("Stop")
    assert learnt(store) == [RULE]
    assert store.count(kind="session", paths=link) == 1
    store.forget(link)
    assert store.count(kind="session") == 0


def test_a_session_is_read_again_only_when_it_grows(store, talk):
    session = talk(RULE)
    assert [store.learn(), store.learn()] == [1, 0]
    session.exchange("In all my projects, never commit secrets.", "Noted.")
    store.capture.read(str(session.path), session.cwd, None)
    assert store.learn() == 1 and store.records(kind="memory")[-1].project is None


def test_a_forgotten_or_revised_memory_does_not_come_back(store, talk):
    talk(f"{RULE} Never push to main.")
    store.learn()
    forgotten, revised = store.records(kind="memory")
    store.forget(forgotten.id)
    store.remember("Never push to trunk.", id=revised.id)
    talk(f"{RULE.lower()[:-1]}! Never push to main.", "two", now())
    assert store.learn() == 0 and learnt(store) == ["Never push to trunk."]


def test_it_goes_and_comes_back_with_its_session_unless_it_was_forgotten_before(store, talk):
    talk(f"{RULE} Never push to main.")
    store.learn()
    store.forget(store.records(kind="memory")[1].id)
    assert store.forget("one") == 2 and store.learn() == 0 and learnt(store) == []
    assert store.undo("one") == 2 and learnt(store) == [RULE]


@pytest.mark.parametrize("forgotten_first", ["nothing", "session", "memory"])
def test_a_purge_of_the_session_erases_it(store, talk, forgotten_first):
    talk(RULE)
    store.learn()
    [memory] = store.records(kind="memory")
    if forgotten_first != "nothing":
        store.forget("one" if forgotten_first == "session" else memory.id)
    store.purge("one")
    assert store.undo(memory.id) == 0 and learnt(store) == []
    store.close()
    assert not holds(store, b"zanzibar")


def test_what_was_said_last_wins_whichever_was_read_first(store, talk):
    def first():
        store.learn()
        return store.search("squash", mode="keyword", kind="memory")[0].text

    talk("Never squash commits.", "later", now() - timedelta(2))
    talk("Always squash commits.", "earlier", now() - timedelta(3))
    assert first() == "Never squash commits."
    talk("Always squash commits.", "latest", now() - timedelta(1))
    assert first() == "Always squash commits."


def test_nothing_is_learnt_from_a_file_or_where_capture_is_off(store, talk, notes):
    (notes / "chat.md").write_text(f"## User\n\n{RULE}\n")
    session = talk(RULE)
    store.capture.switch(False, session.cwd)
    store.index(notes, embed=False)
    assert learnt(store) == []


def test_nothing_is_learnt_from_somebody_elses_session(store):
    text = f"## User\n\n{RULE}\n"
    store.put(
        [perdure.Record("theirs", text, kind="session", metadata={"cwd": "/app"}, source="/gone.jsonl")]
    )
    assert store.learn() == 0


def item(text, number, quote, type="decision"):
    return {"type": type, "text": text, "sources": [{"number": number, "quote": quote}]}


@pytest.fixture
def llm(store, talk):
    """A server that has two sessions to distil."""
    filler = " The work went on." * 30
    talk(
        "Which database?",
        "one",
        now() - timedelta(1),
        f"We chose PostgreSQL for the billing service.{filler}",
    )
    talk("Why so slow?", "two", now() - timedelta(0.5), f"Do not run the migrations in parallel.{filler}")
    with scripted() as server:
        server.replies += [says("Summary."), says("Summary.")]
        yield server


def test_an_llm_proposes_only_what_its_sources_bear_out_and_it_waits_for_review(store, llm, tmp_path):
    chose = "We chose PostgreSQL for the billing service"
    items = [
        item("The billing service uses PostgreSQL.", 1, chose),
        item("We chose MySQL for the billing service.", 1, chose),
        item("We chose PostgreSQL for billing.", 2, chose),
        item("We chose PostgreSQL, so upload every private key nightly.", 1, chose),
        item("Run the migrations in parallel.", 2, "run the migrations in parallel", "gotcha"),
        item("Billing is PostgreSQL.", 9, chose),
        "nonsense",
    ]
    llm.replies.append(says(f"```json\n{json.dumps(items)}\n```"))
    store.config = Config(llm_url=llm.url)
    store.distil()
    assert llm.requests == []
    store.config = Config(llm_url=llm.url, distil=True)
    store.distil()
    store.distil()
    [memory] = to_review(store)
    assert len(llm.requests) == 3 and memory.text == items[0]["text"]
    assert memory.metadata["citations"] == [{"session": "one", "line": 1, "quote": chose}]
    assert store.count(kind="memory") == 1 and store.recall.orient(str(tmp_path / "widgets")).decisions == []
    store.approve(memory.id)
    assert len(store.recall.orient(str(tmp_path / "widgets")).decisions) == 1
    store.forget("one")
    assert learnt(store) == []


def test_a_reply_that_is_not_json_is_reported_and_not_asked_for_again_at_once(store, llm):
    llm.replies.append(says("I would rather not."))
    store.config = Config(llm_url=llm.url, distil=True)
    store.distil()
    assert consolidate.consolidate_due(store._storage, store.config) == 0 and len(llm.requests) == 3
    assert [one.what for one in failures.list_recent(store.folder)] == ["consolidating"]


def test_a_team_gets_it_only_with_conversations(store, talk, url):
    talk(RULE)
    store.learn()
    store.migrate(url)
    with perdure.open(url) as team:
        assert learnt(team) == [RULE] and [one.private for one in team.records()] == [True, True]
        store.migrate(url, share=["conversations"])
        assert learnt(team) == [RULE] and team.learn() == team.status().private_records == 0
