"""Claude Code, Codex, Gemini CLI and opencode themselves, after `perdure setup`, with a scripted model."""

import pytest

import perdure
from perdure._core.conversations.learning import REMINDER
from tests.clients.agents import Claude, Codex, Gemini, Opencode
from tests.clients.machine import Machine
from tests.clients.stand_in import LONG_ANSWER
from tests.support.daemon import eventually

APP = "example.com/acme/app"
RULE = "Never push to main."
PORT = "The staging database listens on port 5433."
GOTCHA = "After a change to schema.lock, restart the migration worker."
OFFICE = "The office fern is watered on Tuesdays."
SAVED = "Releases are signed with the amber key."
CONCLUSION = (
    "The build failed because schema.lock was missing. I wrote version 7 to it, and the build passes."
)
BUILD = 'test -f schema.lock || { echo "error: schema.lock is missing, cannot build" >&2; exit 3; }\n'

REQUEST = "Fix the build, which breaks on every fresh checkout."
QUESTION = "Which port does the staging database listen on?"
TASK = "Count the scripts in this folder."


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path.resolve()) as made:
        (made.project / "build.sh").write_text(BUILD)
        yield made


@pytest.fixture
def store(machine):
    with perdure.open(machine.store) as opened:
        opened.remember(RULE, golden=True)
        opened.embed()  # Fetches the model if need be, which nothing in the machine can.
        yield opened


def set_up(machine, *kinds):
    agents = [kind(machine) for kind in kinds]
    machine.perdure("setup", *(agent.name for agent in agents))
    machine.perdure("daemon", "start")
    for agent in agents:
        agent.accept_setup()
    return agents


def wait_for_session(store, words):
    def find():
        return next((record for record in store.records(kind="session") if words in record.text), None)

    return eventually(find)


def find_first(requests, words):
    """The number of the first request that has the words, or None."""
    return next((number for number, request in enumerate(requests) if words in request), None)


@pytest.mark.parametrize(
    ("first", "second"), [(Claude, Gemini), (Codex, Opencode), (Gemini, Codex), (Opencode, Claude)]
)
def test_what_one_agent_did_another_knows(machine, store, first, second):
    store.remember(PORT, project=APP)
    store.remember(OFFICE)
    one, other = set_up(machine, first, second)
    lock = machine.project / "schema.lock"

    # The commands come first: Gemini CLI wants a person to confirm one that repeats words from a search.
    steps = [
        one.run("sh build.sh"),
        one.write(lock, "7"),
        one.run("sh build.sh"),
        one.use("search", query="office fern"),
        one.use("remember", text=SAVED),
        CONCLUSION,
    ]
    requests = one.ask(REQUEST, {REQUEST: steps})
    assert RULE in requests[0] and REMINDER[:40] in requests[0]
    assert find_first(requests, OFFICE) == 4
    assert SAVED in [memory.text for memory in store.records(kind="memory")]
    session = wait_for_session(store, CONCLUSION)
    assert session.project == APP and REQUEST in session.text and "sh build.sh" in session.text
    assert RULE not in session.text and "perdure-context" not in session.text

    lock.unlink()
    store.remember(GOTCHA, type="gotcha", project=APP)
    steps = [
        other.run("sh build.sh"),
        other.write(lock, "8"),
        other.use("search", query="releases signed"),
        "It listens on 5433.",
    ]
    requests = other.ask(QUESTION, {QUESTION: steps})
    assert RULE in requests[0] and CONCLUSION in requests[0] and PORT in requests[0]
    assert [find_first(requests, words) for words in ("failed in this way", GOTCHA, SAVED)] == [1, 2, 3]
    wait_for_session(store, "It listens on 5433.")
    assert store.status().problems == []


@pytest.mark.parametrize("kind", [Claude, Codex, Opencode])
def test_the_rules_reach_a_subagent_and_outlast_a_compaction(machine, store, kind):
    [agent] = set_up(machine, kind)
    scripts = {TASK: ["There is one script, build.sh."], REQUEST: [*agent.delegate(TASK), LONG_ANSWER]}
    requests = agent.ask(REQUEST, scripts)
    [of_subagent] = [request for request in requests if TASK in request and REQUEST not in request]
    assert RULE in of_subagent
    session = wait_for_session(store, LONG_ANSWER)
    wait_for_session(store, "There is one script")

    if kind is not Opencode:  # It compacts at once, and the others before their next request.
        requests = agent.ask(QUESTION, {QUESTION: ["It listens on 5433."]}, *agent.resume)
    assert "A short summary." in requests[-1] and RULE in requests[-1] and LONG_ANSWER in requests[-1]
    assert {"start", "subagent", "compact"} <= {recall.event for recall in store.recalled(session.id)}
    assert store.status().problems == []
