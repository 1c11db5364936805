"""From a line to its commits, and to the conversations that made them."""

import dataclasses
import json
import re

import pytest

import perdure
from perdure._server.mcp.why_tool import Why
from tests.support.agents import Session
from tests.support.daemon import agent, daemon  # noqa: F401
from tests.support.repositories import Repository, at
from tests.support.server import perdure_server

REQUEST = "Uploads fail behind the gateway. Can you find out why?"
ANSWER = "The gateway drops idle connections, so uploads now retry five times."
KEY = "ghp_" + "A1b2" * 9


@pytest.fixture
def app(tmp_path):
    made = Repository.create(tmp_path / "app")
    made.commit("Start", {"up.py": "import time\n\n\n\nLIMIT = 1\n", "README.md": "An app\n"}, minute=-5000)
    return made


@pytest.fixture
def work(store, app, tmp_path):
    """Add an exchange to a session, and capture it."""
    sessions = {}

    def add(id, minute, *edited, run=None, request=REQUEST, answer=ANSWER, cwd=None, minutes=0):
        folder = cwd or app.path
        session = sessions.setdefault(id, Session(tmp_path / "transcripts", folder, id))
        session.start = at(minute)
        calls = [("Edit", {"file_path": str(folder / name)}) for name in edited]
        calls += [("Bash", {"command": run})] * bool(run)
        session.write("user", request)
        for number, (name, arguments) in enumerate(calls):
            call = {"type": "tool_use", "id": f"{id}-{minute}-{number}", "name": name, "input": arguments}
            session.write("assistant", [call])
        session.start = at(minute + minutes)
        session.write("assistant", [{"type": "text", "text": answer}])
        store.index(session.path, embed=False)

    return add


def retry(app, minute=30, limit=5, **options):
    text = f"import time\n\n\n\nLIMIT = {limit}\n"
    return app.commit(f"Retry uploads {limit} times", {"up.py": text}, minute=minute, **options)


def sessions(store, app, target="up.py:5"):
    return store.why(f"{app.path}/{target}").commits[0].sessions


def test_a_line_leads_to_its_commits_and_the_exchange_that_explains_it(cli, app, work, monkeypatch):
    work("maker", 0, "README.md", request="Please describe the app in the README file.", answer="Done.")
    work("maker", 10, "up.py")
    work("maker", 20, "up.py", request="Now run the formatter over this module.", answer="It is tidy.")
    work("reader", 25, request="What is in up.py?")
    id = retry(app)
    work("later", 40, "up.py")
    monkeypatch.chdir(app.path)
    new, old = cli.json("why", "up.py:5")["commits"]
    assert (new["id"], new["author"], new["date"]) == (id, "Ana", at(30).isoformat())
    assert (new["sessions"], old["subject"], old["sessions"]) == (["maker"], "Start", [])
    assert (new["quotes"][0]["request"], new["quotes"][0]["conclusion"]) == (REQUEST, ANSWER)
    assert [one["subject"] for one in cli.json("why", "up.py:1")["commits"]] == ["Start"]
    assert cli.json("why", "up.py:1-99")["commits"][0] == new
    assert cli.json("why", id[:7])["commits"] == [new]
    assert ANSWER in cli("why", "up.py").out


def test_it_survives_a_rebase_a_rename_and_uncommitted_lines(store, app, work):
    app.git("switch", "-c", "retry")
    work("maker", 10, "up.py")
    old = retry(app)
    app.git("switch", "main")
    app.commit("Add a header", {"up.py": "# Uploads\nimport time\n\n\n\nLIMIT = 1\n"}, minute=20, author="Bo")
    app.git("rebase", "main", "retry", minute=9000)
    app.git("mv", "up.py", "upload.py")
    app.git("commit", "-m", "Rename", minute=9001)
    app.write("upload.py", "# New\n" + (app.path / "upload.py").read_text())
    change = store.why(f"{app.path}/upload.py:7").commits[0]
    assert change.id != old and change.sessions == ["maker"]
    uncommitted = store.why(f"{app.path}/upload.py:1")
    assert not uncommitted.commits and "not committed" in uncommitted.notices[0]


def test_a_reformatting_is_not_the_reason_for_a_line(store, app):
    id = retry(app)
    tidy = app.commit("Tidy", {"up.py": "import time\n\n\n\nLIMIT = (5)\n"}, minute=40)
    app.write(".git-blame-ignore-revs", f"# Formatting\n{tidy}\n{'1' * 40}\nnonsense\n")
    app.commit("Space", {"up.py": "import time\n\n\n\nLIMIT=(5)\n"}, minute=50)
    assert store.why(f"{app.path}/up.py:5").commits[0].id == id


def test_no_session_is_named_for_what_a_person_did(store, app, work):
    work("maker", 10, "up.py")
    retry(app)
    retry(app, 60, limit=6)
    assert [one.sessions for one in store.why(f"{app.path}/up.py:5").commits] == [[], ["maker"], []]
    work("long-ago", 100, "up.py")
    retry(app, 3000, limit=7)
    assert sessions(store, app) == []
    work("one-of-many", 3010, "README.md")
    app.commit("Sweep", dict.fromkeys(["README.md", "a", "b", "c", "d"], "new"), minute=3020)
    assert sessions(store, app, "README.md") == []


def test_no_session_is_named_for_a_colleague_or_another_folder(store, app, work, tmp_path):
    app.git("config", "user.email", "ana@example.com")
    colleague = app.clone(tmp_path / "theirs")
    work("mine", 10, "up.py")
    retry(colleague, author="Bo")
    app.git("pull", colleague.path)
    assert sessions(store, app) == []
    (app.path / "docs").mkdir()
    work("in-docs", 40, "README.md", cwd=app.path / "docs")
    work("elsewhere", 41, "README.md", cwd=Repository.create(tmp_path / "other", remote=None).path)
    app.commit("Reword", {"README.md": "The app\n"}, minute=50)
    assert sessions(store, app, "README.md") == []


def test_the_session_that_committed_is_known_by_its_command_even_after_a_squash(store, app, work):
    command = "sed -i s/1/5/ up.py && git commit -am \"$(cat <<'EOF'\nRetry uploads 5 times\nEOF\n)\""
    work("shell", 29, run=command, minutes=2)
    work("another", 29, run='git commit -m "Something else"', minutes=2)
    retry(app)
    assert sessions(store, app) == ["shell"]
    app.git("reset", "--soft", "HEAD~")
    app.git("commit", "-m", "Retries (#7)\n\n* Retry uploads 5 times", minute=9000)
    assert sessions(store, app) == ["shell"]


def test_a_session_in_a_removed_worktree_is_found_with_the_request_behind_a_yes(store, app, work):
    worktree = app.add_worktree(".claude/worktrees/w")
    work("maker", 0, cwd=worktree.path, answer="Shall I add retries?")
    work("maker", 10, "up.py", cwd=worktree.path, request="yes")
    retry(worktree)
    app.git("merge", "w")
    app.git("worktree", "remove", worktree.path)
    [quote] = store.why(f"{app.path}/up.py:5").commits[0].quotes
    assert (quote.session, quote.request) == ("maker", f"{REQUEST}\n…\nyes")


def test_a_session_of_format_1_has_no_times_for_its_exchanges(store, app, work):
    work("maker", 10, "up.py")
    record = store.get("maker")
    store.put(
        [dataclasses.replace(record, text=re.sub(r"## User .*", "## User", record.text), updated=at(11))]
    )
    retry(app)
    assert sessions(store, app) == ["maker"]
    store.forget("maker")
    assert sessions(store, app) == []


def test_the_end_of_a_shallow_clone_explains_nothing(store, app, work, tmp_path):
    work("maker", 10, "up.py")
    retry(app)
    why = store.why(f"{app.clone(tmp_path / 'clone', '--depth=1').path}/up.py:1")
    assert why.commits[0].sessions == [] and "shallow" in why.notices[0]


def test_a_bad_target_gives_a_clear_error(store, app, tmp_path):
    problems = {"up.py:9": "has 5 lines", "up.py:0": "has 5 lines", "no.py:1": "neither", "--all": "neither"}
    for target, problem in (problems | {"abcdef12": "neither", str(tmp_path): "not in a git"}).items():
        with pytest.raises(perdure.Error, match=problem):
            store.why(target, project=str(app.path))
    app.write("new.py", "1\n")
    assert store.why(f"{app.path}/new.py:1").notices == ["new.py is not committed yet."]


def test_an_agent_gets_a_masked_reply_within_its_budget(agent, app, work):  # noqa: F811
    work("maker", 10, "up.py", answer=f"{ANSWER} {'More words. ' * 500}")
    app.commit(f"Retry uploads\n\nWith {KEY}", {"up.py": "LIMIT = 5\n"}, minute=30)
    app.commit("Hide", {".gitignore": "private.py\n", "private.py": "1\n"}, minute=40)
    client = agent(cwd=app.path).greet()
    reply = client.use("why", target="up.py:1")
    assert f"answer> {ANSWER}" in reply and "[maker] session" in reply and "[masked]" in reply
    assert len(client.use("why", target="up.py:1", tokens=100)) <= 300 < len(reply) <= 3000
    assert "not read for an agent" in client.use("why", target="private.py", fails=True)
    assert len(json.dumps(Why.listing().model_dump(by_alias=True, exclude_none=True))) <= 550


def test_http_has_it_too(location, app, work):
    work("maker", 10, "up.py")
    app.commit(f"Use {KEY}", {"up.py": "LIMIT = 5\n"}, minute=30)
    with perdure_server(location) as server, server.http() as http:
        first = http.get("/api/why", params={"target": f"{app.path}/up.py:1"}).json()["commits"][0]
        assert (first["subject"], first["sessions"]) == ("Use [masked]", ["maker"])
        assert http.get("/api/why", params={"target": "up.py:1"}).status_code == 400


def test_an_agent_in_a_subfolder_may_name_a_file_from_the_top(store, tmp_path):
    made = Repository.create(tmp_path / "nested")
    made.commit("Add the top file", {"top.py": "a = 1\n"})
    made.commit("Add the inner file", {"inner/low.py": "b = 2\n"})
    view = store.for_agent(f"{made.path}/inner")
    assert [one.subject for one in view.why("top.py:1").commits] == ["Add the top file"]
    assert [one.subject for one in view.why("low.py:1").commits] == ["Add the inner file"]
