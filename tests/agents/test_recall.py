"""What a hook hands an agent at each event, and the list of what it handed over."""

import json
import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from perdure import InvalidInput, Record
from perdure._agents.context import build_context
from perdure._core.conversations.learning import REMINDER
from perdure._store import Store
from tests.support.agents import Session, forbid_daemons, repository

APP = "example.com/acme/app"
DAY = datetime(2026, 3, 14, 9, tzinfo=UTC)
EDIT = "> Edit: src/auth.py"
LOGIN = (
    "Why does the login token expire early?",
    f"I see a kumquat.\n\n{EDIT}\n\nThe token clock was read in local time. It is read in UTC now.",
)
ABOUT_LOGIN = "Why does the login token expire?"
YAML_ERROR = "ModuleNotFoundError: No module named 'yaml'"


@pytest.fixture
def app(tmp_path):
    return repository(tmp_path / "app", "https://example.com/acme/app.git")


@pytest.fixture
def give(location, app):
    with Store(location) as engine:

        def give(prompt=None, *, session="new", by_meaning=False, **event):
            return build_context(
                engine, prompt=prompt, folder=str(app), session=session, by_meaning=by_meaning, **event
            )

        yield give


def talk(store, id, *exchanges, day=0, branch=None, project=APP):
    """With no `branch`, it has the form of released stores, whose headings have no time."""
    when = DAY + timedelta(day)
    about = f" ({when:%Y-%m-%dT%H:%M:%SZ}, {branch})" if branch else ""
    text = "".join(f"## User{about}\n\n{asked}\n\n## Assistant\n\n{said}\n\n" for asked, said in exchanges)
    store.put([Record(id, text, kind="session", project=project, created=when, updated=when)])


def commit(app, when):
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), when.isoformat())
    for arguments in (
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "x"],
    ):
        subprocess.run(["git", "-C", app, *arguments], check=True, env=os.environ | dates)


@pytest.mark.parametrize("branch", [None, "main"])
def test_a_prompt_gets_the_conclusion_with_its_request_and_date_but_no_steps(store, give, branch):
    talk(store, "old", ("Hello", "Hi."), LOGIN, branch=branch)
    said = give(ABOUT_LOGIN)
    assert all(
        part in said for part in ("expire early?", "read in UTC", "session old, line 19", "2026-03-14")
    )
    assert "kumquat" not in said and "Edit" not in said


def test_search_shows_the_conclusion_for_a_request_and_still_finds_the_steps(store):
    talk(store, "old", LOGIN)
    talk(store, "noise", ("Go on", "Is the expire early?\n\n> Grep: expire early\n\nDone."))
    first = store.search("expire early", mode="keyword")[0]
    assert first.id == "old" and "read in UTC" in first.text and "login token" in first.heading
    assert "kumquat" in store.search("kumquat", mode="keyword")[0].text


@pytest.mark.parametrize(
    "prompt", ["yes", "commit and push", "can you review the branch", "ok, fix the tests"]
)
def test_steering_gets_nothing_though_it_was_said_before(store, give, prompt):
    talk(store, "old", (prompt, f"I will {prompt}, as you say."))
    store.remember(f"The user said: {prompt}.", project=APP)
    assert give(prompt) == ""


def test_nothing_is_given_twice_until_a_compaction_or_a_revision(store, give):
    memory = store.remember("The login token lasts an hour.", project=APP)
    assert "an hour" in give(ABOUT_LOGIN)
    assert give(ABOUT_LOGIN) == "" and "an hour" in give(ABOUT_LOGIN, session="other")
    give(event="compact")
    assert "an hour" in give(ABOUT_LOGIN)
    store.remember("The login token lasts a day.", id=memory.id, project=APP)
    assert "a day" in give(ABOUT_LOGIN)


def test_a_subagent_gets_the_rules_but_no_handoff_and_its_parent_is_still_told(store, give):
    store.remember("The login token is never logged.", golden=True)
    talk(store, "old", LOGIN)
    said = give(event="subagent")
    assert "never logged" in said and "UTC" not in said
    assert "never logged" in give(ABOUT_LOGIN)


def test_the_handoff_is_the_last_real_work_on_this_branch(store, give, app):
    (app / ".git/HEAD").write_text("ref: refs/heads/retries\n")
    report = "Uploads retry three times. " + "It is covered by tests. " * 80 + "The jitter is still to do."
    work = [("Add retries to the uploader.", f"> Edit: up.py\n\n{report}"), ("Thanks!", "You're welcome!")]
    talk(store, "work", *work, branch="retries")
    talk(store, "elsewhere", LOGIN, day=1, branch="login")
    talk(store, "question", ("What is a monad?", "A monoid of endofunctors."), day=2, branch="retries")
    talk(store, "work/agent-1", LOGIN, day=3, branch="retries")
    said = give()
    assert all(part in said for part in ("Add retries", "retry three times", "jitter is still", "up.py"))
    assert not any(part in said for part in ("welcome", "monad", "UTC"))


def test_the_handoff_finds_an_old_session_that_was_resumed(store, give):
    for day in range(1, 45):
        talk(store, f"day {day}", LOGIN, day=day, branch="main")
    talk(store, "old", ("Add retries to the uploader.", f"{EDIT}\n\nUploads retry now."), branch="main")
    store.put([replace(store.get("old"), updated=DAY + timedelta(50), tags=["resumed"])])
    assert "Uploads retry now" in give()


def test_after_a_compaction_a_session_gets_its_own_conclusions(store, give):
    talk(store, "new", LOGIN, *[(f"Rename widget {n}.", f"Widget {n} is a gadget." * 20) for n in range(9)])
    talk(store, "other", ("Add retries to the uploader.", f"{EDIT}\n\nUploads retry."), day=1)
    assert give(ABOUT_LOGIN) == ""
    said = give(event="compact")
    assert "Widget 8" in said and "expire early" in said and "Uploads" not in said
    assert "read in UTC" in give(ABOUT_LOGIN)


def test_the_reminder_is_for_the_start_of_an_agent_that_has_the_tools(store, give):
    store.remember("The login token lasts an hour.", project=APP)
    assert give(has_tools=True) == ""
    Path.home().mkdir(exist_ok=True)
    (Path.home() / ".claude.json").write_text(json.dumps({"mcpServers": {"perdure": {"command": "perdure"}}}))
    assert REMINDER in give(has_tools=True) and REMINDER not in give() + give(ABOUT_LOGIN, has_tools=True)


def test_a_failure_gets_what_fixed_the_same_error(store, give):
    failed = f"> Bash: pytest\n>> failed: {YAML_ERROR}\n\n"
    steps = "> Bash: ls\n>> ok\n\n> Bash: uv sync --extra cfg\n>> ok\n\n> Bash: pytest\n>> ok\n\n"
    talk(store, "fixed", ("Run the tests", f"{failed}{steps}An extra was missing."), branch="main")
    talk(store, "unfixed", ("Run the tests", f"{failed}I give up."), day=1, branch="main")

    def fail(error):
        return give(event="failure", command="pytest -x", error=error)

    assert fail("Exit code 1") == fail(YAML_ERROR.replace("yaml", "numpy")) == ""
    said = fail(f'Traceback (most recent call last):\n  File "/a/b.py", line 3\n{YAML_ERROR}')
    assert "uv sync --extra cfg" in said and "An extra was missing" in said
    assert "give up" not in said and "Bash: ls" not in said and fail(YAML_ERROR) == ""


def test_a_failure_gets_a_memory_or_an_old_conclusion_that_quotes_it(store, give):
    store.remember("On 'index.lock: File exists', close the editor.", type="gotcha", project=APP)
    talk(store, "old", ("Run it", "> Bash: make\n\nIt said `No module named 'yaml'`, so I installed pyyaml."))
    assert "pyyaml" in give(event="failure", command="make", error=YAML_ERROR)
    error = "fatal: Unable to create '/a/.git/index.lock': File exists."
    assert "close the editor" in give(event="failure", command="git add .", error=error)


def test_an_edit_gets_the_memories_of_that_file_once(store, give, app):
    store.remember("src/auth.py must not log tokens.", type="gotcha", project=APP)
    store.remember("admin/auth.py is generated.", type="gotcha", project=APP)
    store.remember("The auth py folks meet on Monday.", project=APP)
    said = give(event="edit", path=str(app / "src/auth.py"))
    assert "must not log" in said and "generated" not in said and "Monday" not in said
    assert give(event="edit", path=str(app / "src/auth.py")) == ""


@pytest.mark.parametrize("same_session", [True, False])
def test_a_choice_that_was_scrapped_comes_second_and_is_marked(store, give, same_session):
    first = ("Which format for the config loader?", f"{EDIT}\n\nThe config loader format is YAML.")
    second = (
        "Scrap YAML, use tomllib.",
        f"{EDIT}\n\nDone: the loader calls tomllib, and I removed the old one.",
    )
    talk(store, "a", first, *[second] * same_session)
    if not same_session:
        talk(store, "b", second, day=1)
    question = "Which format does the config loader use?"
    hits = store.search(question, mode="keyword")
    assert "tomllib" in hits[0].text and hits[1].later == hits[0].id and not hits[0].later
    assert hits[0].score == pytest.approx(sum(hits[0].reasons.values()))
    said = give(question)
    assert said.index("tomllib") < said.index("format is YAML") < said.index("EARLIER")


def test_a_later_exchange_changes_a_memory(store, give):
    store.put([Record("m", "The config loader reads YAML.", kind="memory", project=APP, updated=DAY)])
    talk(store, "b", ("Scrap YAML, use tomllib.", f"{EDIT}\n\nThe config loader reads TOML."), day=1)
    said = give("What does the config loader read?")
    assert said.index("reads TOML") < said.index("reads YAML") < said.index("EARLIER")


def test_a_newer_fact_wins_only_on_the_same_subject_and_never_over_a_golden_rule(store):
    def put(id, text, day):
        store.put([Record(id, text, kind="memory", updated=DAY + timedelta(day))])

    def find(query):
        return [(hit.id, hit.later) for hit in store.search(query, mode="keyword")]

    put("old", "The staging database port is 5433.", 0)
    put("new", "The staging database port is 6000, behind the proxy.", 1)
    put("other", "The production database port is 5432.", 2)
    assert find("staging database port") == [("new", None), ("old", "new"), ("other", None)]
    assert find("staging database port originally")[0] == ("old", "new")
    store.approve("old", golden=True)
    assert find("staging database port")[0] == ("old", None)


@pytest.mark.real_model
def test_what_the_user_told_is_recalled_with_the_newer_first(store, give):
    advice = "Here are some general tips. " * 30
    talk(store, "old", ("My personal best in the 5K run is 27:12. Any tips on stretching?", advice))
    talk(
        store, "later", ("I want to beat my best of 25:50 in the 5K. How should I eat before?", advice), day=9
    )
    talk(store, "taste", ("I avoid anything with gluten or dairy.", "Noted."), day=3)
    store.embed()
    said = give("What is my personal best time in the 5K run?", by_meaning=True)
    assert said.index("25:50") < said.index("27:12") and "gluten" not in said
    assert "gluten" in give("Suggest a dessert for tonight.", by_meaning=True)
    assert give("Why does the linker segfault?", by_meaning=True) == ""


def test_a_memory_says_when_its_code_has_changed_or_gone(store, give, app, monkeypatch):
    monkeypatch.setattr("perdure._core.context.code_drift._GIT_SECONDS", 30)
    (app / "src").mkdir()
    for name in ("same", "edited", "renamed", "deleted"):
        (app / f"src/{name}.py").write_text("def load_user(): ...\n")
    commit(app, DAY)
    texts = [
        "src/same.py is slow.",
        "edited.py is slow.",
        "load_user in src/renamed.py",
        "deleted.py, Node.js",
    ]
    saved = DAY + timedelta(1)
    store.put(Record(text=text, kind="memory", type="decision", project=APP, updated=saved) for text in texts)
    (app / "src/edited.py").write_text("def load_user(): return 1\n")
    (app / "src/renamed.py").write_text("def read_user(): ...\n")
    (app / "src/deleted.py").unlink()
    said = give()
    assert "src/edited.py has changed" in said and "src/deleted.py is gone" in said
    assert "load_user is gone from src/renamed.py" in said
    assert said.count("same.py") == said.count("Node.js") == 1


def test_secrets_in_an_imported_session_are_masked_at_every_event(store, give):
    secret = "password=" + "Zq7hunter2xK9"
    steps = f"> Bash: db {secret}\n>> failed: {YAML_ERROR}\n\n{EDIT}\n\n> Bash: db {secret}\n>> ok\n\n"
    talk(store, "old", (f"Why does the login token expire? {secret}", f"{steps}The token has {secret}"))
    events = [{}, {"prompt": ABOUT_LOGIN}, {"event": "failure", "error": YAML_ERROR}]
    said = [give(session=str(number), **event) for number, event in enumerate(events)]
    said.append(give(session="old", event="compact"))
    assert all("[masked]" in one and "hunter2" not in one for one in said)


@pytest.mark.usefixtures("patient_hooks")
def test_recalled_lists_what_the_real_hook_gave_and_keeps_no_text(store, cli, location, app, tmp_path):
    forbid_daemons(location)
    store.remember("Never push to trunk.", id="rule-one", golden=True)
    assert "trunk" in Session(tmp_path / "transcripts", app, "session-7").context()
    [recall] = store.recalled("session-7")
    assert (recall.session, recall.event, recall.ids) == ("session-7", "start", ["rule-one"])
    assert store.recalled("other") == []
    assert cli.json("recalled")["recalls"][0].keys() == {"time", "session", "event", "ids"}
    [log] = Path(location, "run", "recalled").iterdir()
    assert "trunk" not in log.read_text()
    store.forget("rule-one", force=True)
    store.purge("rule-one")
    assert store.recalled() == [] and "rule-one" not in log.read_text()


def test_an_unknown_event_is_refused(give):
    with pytest.raises(InvalidInput, match="no event"):
        give(event="lunch")


def test_four_conclusions_fit_and_a_request_on_something_else_is_left_out(store, give):
    for n in range(4):
        conclusion = f"The login token of service{n} expires with its clock. " + "It is tested. " * 90
        talk(store, f"old{n}", ("Now the kumquat", f"{EDIT}\n\n{conclusion}"))
    said = give(ABOUT_LOGIN)
    assert all(f"service{n}" in said for n in range(4))
    assert len(said) <= 2400 and "kumquat" not in said


def test_a_yes_comes_with_its_question(store, give):
    talk(store, "old", ("Is it the kumquat?", f"{EDIT}\n\nYes. That is why the login token expires."))
    assert "kumquat" in give(ABOUT_LOGIN)


def test_filler_in_a_query_does_not_choose_the_exchange(store):
    talk(store, "filler", ("Go on", f"{EDIT}\n\nIt is actually really quite fine."))
    talk(store, "token", ("Go on", f"{EDIT}\n\nThe token is read in UTC."))
    assert store.search("is the token actually really wrong", mode="keyword")[0].id == "token"


@pytest.mark.real_model
def test_a_short_question_is_answered_in_other_words_unless_it_points_at_the_present(store, give):
    conclusion = "The migration now preserves the author of each commit, with `git commit --author`."
    talk(store, "old", ("Go on", f"{EDIT}\n\n{conclusion}"))
    store.embed()
    assert "--author" in give("Does the migration retain who wrote a commit originally?", by_meaning=True)
    assert (
        give("Does that migration retain who wrote a commit originally?", by_meaning=True, session="b") == ""
    )
