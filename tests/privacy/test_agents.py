"""What an agent, a team and a repository may get."""

import json

import pytest

import perdure
from tests.support import leaks
from tests.support.agents import Session, repository
from tests.support.server import perdure_server

KEY = "ghp_" + "A1b2" * 9


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def app(home):
    return repository(home / "app", "git@example.com:acme/app.git")


def test_an_agent_reads_no_hidden_or_ignored_path_outside_its_project(agent, store, home, app):
    write(home / ".perdureignore", "diary/\n")
    write(app / ".gitignore", "private/\n")
    refused = [home / ".config/tool", home / "diary", app / "private", home / "docs/.secrets"]
    for folder in refused:
        write(folder / "a.md", "topic zebrahidden")
    write(app / ".github/ci.md", "topic zebraown")
    write(home / "docs/a.md", "topic zebraopen")
    client = agent(cwd=app).greet()
    for folder in refused:
        for tool, arguments in (("search", {"query": "topic"}), ("index", {})):
            assert "not read for an agent" in client.use(tool, path=str(folder), fails=True, **arguments)
    found = client.use("search", query="topic", mode="keyword", path=str(home))
    assert "zebraown" in found and "zebraopen" in found and "zebrahidden" not in found
    client.use("index", path=str(home / "docs"), fails=store.machine is not None)  # It would be the team's.
    store.index()
    assert not store.search("zebrahidden", mode="keyword")


def test_a_scan_of_the_home_folder_skips_its_hidden_entries(store, home):
    for name in (".config/gh/hosts.yml", ".zsh_history", ".notes/a.md", "src/.github/ci.md"):
        write(home / name, "words")
    store.index(home)
    assert [one.source for one in store.records()] == [str(home / "src/.github/ci.md")]
    assert store.index(home / ".notes").added == 1


def test_every_tool_masks_and_code_stays_readable(agent, store, app):
    code = "def login(password):\n    token = fetch(password)\n"
    write(app / ".mcp.json", json.dumps({"env": {"GITHUB_TOKEN": KEY}, "padding": "x " * 500}))
    write(app / "login.py", code)
    store.index(app)
    client = agent(cwd=app).greet()
    replies = [
        client.use("remember", text=f"The github token is {KEY}", title=f"Token {KEY}", id="token"),
        client.use("search", query="github token"),
        client.use("search", query="A1b2|padding", mode="regex"),
        client.use("get", id=json.dumps(["token", ".mcp.json"])),
        client.use("ask", question="What is the github token?"),
        client.use("forget", id="token"),
    ]
    assert all("[masked]" in reply and "A1b2" not in reply for reply in replies), replies
    assert "2>     token = fetch(password)" in client.use("get", id="login.py")


def test_a_hit_that_starts_inside_a_secret_is_masked(agent, store, app):
    block = "".join(f"  zebra{number} line of the secret\n" for number in range(40))
    store.index(write(app / "values.yaml", f"password: |\n{block}"))
    assert store.search("zebra39", mode="keyword")[0].lines[0] > 1
    assert "zebra3" not in agent(cwd=app).greet().use("search", query="zebra39", mode="keyword")


def test_http_masks_unless_a_person_asks(tmp_path, location):
    with perdure.open(tmp_path / "own") as own:
        own.remember(f"The token is {KEY}", id="token", metadata={"password": "hunter2x"})
    with perdure_server(tmp_path / "own") as server, server.http() as api:
        for route in ("/api/records", "/api/records/one?id=token", "/api/memories"):
            masked = api.get(route).text
            assert "[masked]" in masked and KEY not in masked and "hunter2x" not in masked
            assert KEY in api.get(route, headers={"X-Perdure-Origin": "person"}).text
        assert KEY not in api.post("/api/search", json={"query": "token"}).text


def test_a_team_gets_no_secret_no_searched_file_and_nothing_of_a_calendar(url, home, tmp_path, location):
    todo = "BEGIN:VCALENDAR\nBEGIN:VTODO\nUID:1\nSUMMARY:Call zebralawyer\nEND:VTODO\nEND:VCALENDAR\n"
    with perdure.open(url) as team, perdure.open(tmp_path / "own") as own:
        team.share("events", stop=True)
        own.remember(f"The token is {KEY}", id="token")
        own.index(write(home / "zebratasks.ics", todo), write(home / "notes/zebragone.md", "Gone.").parent)
        own.forget(home / "notes/zebragone.md")
        write(home / "private/zebrafile.md", "zebrahealth")
        for store in (own, team):
            assert store.search("zebrahealth", paths=home / "private")
        own.remove_root(home / "notes")
        assert own.migrate(url).withheld == {"events": 1}
        assert own.migrate(url).copied == 0
        with pytest.warns(perdure.Notice, match="masked"):
            assert team.remember(f"Use {KEY}").text == "Use [masked]"
        assert own.get("token").text.endswith(KEY)
    tables = leaks.read_database(url)
    assert not [
        word
        for word in (KEY, "zebralawyer", "zebrahealth", "zebrafile", "zebragone")
        if leaks.find(word, tables)
    ]


def test_an_agent_cannot_write_the_mask_over_a_secret(tmp_path, location):
    with perdure.open(tmp_path / "own") as own:
        own.remember(f"Use {KEY} on the old host.", id="db", metadata={"password": ["hunter2x", 12345678]})
        view = own.for_agent(None)
        seen = view.get("db")
        assert seen.metadata == {"password": ["[masked]", "[masked]"]}
        seen.tags = ["edited"]
        view.put([seen], origin="agent")
        with pytest.raises(perdure.InvalidInput, match="masked for you"):
            view.remember("Use [masked] on the new host.", id="db", origin="agent")
        stored = own.get("db")
        assert (
            KEY in stored.text and stored.metadata["password"][0] == "hunter2x" and stored.tags == ["edited"]
        )


def test_an_agent_does_not_get_a_hidden_file_that_a_person_searched(agent, store, home, app):
    file = write(home / ".private/a.md", "zebra")
    assert store.search("zebra", paths=file.parent)
    assert "zebra" not in agent(cwd=app).greet().use("get", id=str(file), fails=True)


@pytest.mark.parametrize("folder", [".private", "diary"])
def test_a_root_around_a_searched_file_does_not_give_it_to_an_agent(store, home, app, folder):
    write(home / ".perdureignore", "diary/\n")
    store.index(home, embed=False)
    assert store.search("zebra", mode="keyword", paths=write(home / folder / "a.md", "zebra").parent)
    assert not store.for_agent(str(app)).search("zebra", mode="keyword")
    store.export(exported := app.parent / ".all.jsonl")
    with perdure.open(app.parent / ".copy") as copy:
        copy.import_(exported)
        assert not copy.for_agent(str(app)).search("zebra", mode="keyword")


def test_a_team_store_inherits_the_privacy_settings_of_the_default_store(cli, url, home, app):
    with perdure.open("~/.perdure") as own:
        own.capture.switch(False, str(app))
    session = Session(home / ".claude/projects/p", app, start=None).exchange("Client work.", "Yes.")
    with perdure.open(url) as team:
        team.share("conversations")
        team.index(session.path)
        assert team.count() == 0
        with pytest.raises(perdure.NotAllowed, match="give it to the team"):
            team.for_agent(str(app)).index(write(home / "personal/a.md", "Mine.").parent)
