"""Sessions in a store: listing them, asking about them, and the histories of other clients."""

import json
from datetime import UTC, datetime, timedelta

import apsw
import pytest

from perdure._core import sessions, state
from perdure._core.upgrade import upgrade
from perdure._ingest.transcripts.exchanges import Action, parse_exchanges
from tests.ingest.transcripts.test_clients import codex_start, write
from tests.ingest.transcripts.test_exchanges import REFUSAL, call, claude, codex, result
from tests.support.agents import repository


@pytest.fixture
def app(tmp_path):
    return repository(tmp_path / "app", "https://example.com/acme/app")


def save(folder, id, contents, start=None):
    lines = [line | {"sessionId": id, "cwd": str(folder)} for line in claude(*contents)]
    for n, line in enumerate(lines if start else ()):
        line["timestamp"] = (start + timedelta(seconds=n)).isoformat()
    return write(folder.parent / f"talks/{id}.jsonl", lines)


def test_sessions_lists_branch_files_and_the_command_that_resumes(cli, store, app):
    contents = [
        ("user", "Fix the login."),
        call("a", "Edit", file_path=f"{app}/auth.py"),
        call("b", "Write", file_path=f"{app}/refused.py"),
        result("b", REFUSAL, is_error=True),
        ("assistant", "Done."),
    ]
    write(
        app.parent / "talks/s1/subagents/agent-a.jsonl", [claude(("user", "Look."))[0] | {"sessionId": "s1"}]
    )
    for count in range(1, 6):
        store.capture.read(str(save(app, "s1", contents[:count])), str(app), None)
    assert store.get("s1/agent-a") and store.get("s1").metadata["files"] == ["auth.py"]
    [listed] = cli.json("sessions")["sessions"]
    expected = {"id": "s1", "client": "claude-code", "title": "Fix the login.", "branch": "fix-login"}
    assert listed.items() >= (expected | {"files": ["auth.py"], "resume": "claude --resume s1"}).items()
    assert store.sessions(project=str(app), since="2026-03-13", until="2026-03-16")
    assert not store.sessions(since="2026-03-16") and not store.sessions(until="2026-03-13")


def test_a_session_is_listed_for_each_day_on_which_it_went_on(store, app):
    path = save(
        app, "s1", [("user", "Start."), ("assistant", "Ok."), ("user", "Go on."), ("assistant", "Ok.")]
    )
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line, day in zip(lines, (10, 10, 20, 20), strict=True):
        line["timestamp"] = f"2026-03-{day}T12:00:00Z"
    store.index(write(path, lines), embed=False)
    assert [one.id for one in store.sessions(since="2026-03-18")] == ["s1"]
    assert not store.sessions(since="2026-03-13", until="2026-03-17")


def test_a_subagent_of_codex_is_filed_under_its_session(store, notes):
    start = codex_start(id="child", source={"subagent": {"thread_spawn": {"parent_thread_id": "main"}}})
    store.index(
        write(notes / "rollout.jsonl", [start, codex(1, "event_msg", type="agent_message", message="One.")])
    )
    assert [one.id for one in store.records()] == ["main/agent-child"] and not store.sessions()


def test_ask_tells_what_was_done_yesterday_in_this_project(cli, store, app, tmp_path, monkeypatch):
    noon = datetime.now().astimezone().replace(hour=12) - timedelta(1)
    other = repository(tmp_path / "other", "https://example.com/acme/other")
    for folder, word, start in (
        (app, "login", noon),
        (app, "footer", noon - timedelta(3)),
        (other, "cache", noon),
    ):
        save(folder, word, [("user", f"Fix the {word}."), ("assistant", f"The {word} works now.")], start)
    store.index(tmp_path / "talks", embed=False)
    monkeypatch.chdir(app)
    answer = cli.json("ask", "what did I do yesterday in this project?")
    assert [hit["id"] for hit in answer["sources"]] == ["login"] and "The login works now." in answer[
        "answer"
    ]
    assert {hit.id for hit in store.ask("what did I work on yesterday?").sources} == {"login", "cache"}


def test_a_session_of_format_1_is_enriched_but_not_from_a_pause(store, app):
    path = save(
        app,
        "s1",
        [
            ("user", "Build it."),
            call("a", "Bash", command="make"),
            result("a", "error: no rule", is_error=True),
            call("b", "Edit", file_path="Makefile"),
            result("b", f"{REFUSAL}zebra reason", is_error=True),
            ("user", "Paused zebra."),
            call("c", "Bash", command="zebra"),
            result("c", "zebra error", is_error=True),
            ("user", "Go on."),
        ],
    )
    store.index(path, embed=False)
    old = store.get("s1")
    old.text = (
        "## User\n\nBuild it.\n\n## Assistant\n\n> Bash: make\n\n> Edit: Makefile\n\n## User\n\nGo on.\n\n"
    )
    old.metadata = {"client": "claude-code", "cwd": str(app)}
    with store._storage.write() as writer:
        sessions.writes.save(writer, [sessions.writes.prepare(old)])
        bookmark = state.SESSIONS.get(writer, "s1")
        state.SESSIONS.set(writer, {"s1": bookmark._replace(cursor=bookmark.cursor_of(""), cursors=None)})
        state.UPGRADES.set(writer, {"due": True})
    store.index(embed=False)
    new = store.get("s1")
    first, second = parse_exchanges(new.text)
    assert first.actions[0] == Action("Bash", "make", "failed", "error: no rule") and second.time
    assert "zebra" not in new.text and (new.metadata["branch"], new.metadata["files"]) == (
        "fix-login",
        ["Makefile"],
    )


class Opencode:
    """Writes the same history as a database and as the folder of older releases."""

    def __init__(self, home, is_database):
        self.storage = home / "opencode/storage"
        self.storage.mkdir(parents=True)
        self.path = home / "opencode/opencode.db" if is_database else self.storage
        self.database = apsw.Connection(str(home / "opencode/opencode.db"))
        self.database.execute("""
            CREATE TABLE session (id PRIMARY KEY, parent_id, directory, title, time_created);
            CREATE TABLE message (id PRIMARY KEY, session_id, time_created, data);
            CREATE TABLE part (id PRIMARY KEY, message_id, data)""")

    def add(self, session, folder, number, role, *parts, is_finished=True):
        id, time = f"msg_{session}{number}", 1773478800000 + number
        message = {"role": role, "time": {"created": time} | ({"completed": time} if is_finished else {})}
        run = self.database.execute
        run("REPLACE INTO session VALUES (?, NULL, ?, 'Build', 0)", (session, str(folder)))
        write(self.storage / f"session/p/{session}.json", [{"directory": str(folder), "title": "Build"}])
        run("REPLACE INTO message VALUES (?, ?, ?, ?)", (id, session, time, json.dumps(message)))
        write(self.storage / f"message/{session}/{id}.json", [message])
        for n, part in enumerate(parts):
            run("REPLACE INTO part VALUES (?, ?, ?)", (f"{id}{n}", id, json.dumps(part)))
            write(self.storage / f"part/{id}/prt_{n}.json", [part])


def text(words, **more):
    return {"type": "text", "text": words} | more


def tool(name, output, exit, **arguments):
    done = {"status": "completed", "input": arguments, "output": output, "metadata": {"exit": exit}}
    return {"type": "tool", "tool": name, "callID": name, "state": done}


@pytest.mark.parametrize("is_database", [True, False])
def test_opencodes_history_is_captured_as_it_grows(store, app, tmp_path, is_database):
    history = Opencode(tmp_path, is_database)
    history.add("ses_b", tmp_path, 0, "user", text("Elsewhere."))
    history.add("ses_a", app, 1, "user", text("Build it."), text("zebra", synthetic=True))
    calls = [
        tool("bash", "error: no rule", 2, command="make"),
        tool("write", "zebra", None, filePath=f"{app}/a"),
    ]
    history.add("ses_a", app, 2, "assistant", *calls)
    for words in ("It bu", "It builds."):
        history.add("ses_a", app, 3, "assistant", text(words), is_finished=words.endswith("."))
        store.capture.read(str(history.path), str(app), None, "ses_a")
    [listed] = store.sessions()
    assert (listed.title, listed.files, listed.resume) == ("Build", ["a"], "opencode --session ses_a")
    store.index(history.path, embed=False)
    assert store.count() == 2 and store.get("ses_b")
    [exchange] = parse_exchanges(store.get("ses_a").text)
    assert (exchange.request, exchange.conclusion) == ("Build it.", "It builds.")
    assert exchange.actions[0] == Action("bash", "make", "failed", "error: no rule")


def test_a_database_that_is_not_opencodes_is_reported(store, notes):
    (notes / "opencode.db").write_text("not a database" * 100)
    assert "opencode's history" in store.index(notes, embed=False).skipped[0].reason


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_a_chat_of_vs_code_is_read_when_each_reply_is_finished(store, app, tmp_path, suffix):
    id, folder = "11111111-2222-4333-8444-555555555555", tmp_path / "workspaceStorage/w"
    write(folder / "workspace.json", [{"folder": app.as_uri()}])
    terminal = {"commandLine": {"original": "make"}, "terminalCommandState": {"exitCode": 0}}
    response = [
        {"kind": "thinking", "value": "zebra"},
        {
            "kind": "toolInvocationSerialized",
            "toolId": "run",
            "toolCallId": "a",
            "toolSpecificData": terminal,
        },
        {"kind": "textEditGroup", "uri": {"path": f"{app}/a.c"}},
        {"value": "I fixed "},
        {"kind": "inlineReference", "inlineReference": {"path": f"{app}/a.c"}},
    ]
    request = {"timestamp": 1773478800000, "message": {"text": "Build it."}, "response": [{"value": "I fi"}]}
    chat = {"sessionId": id, "requests": [request]}
    changes = [
        {"kind": 0, "v": chat},
        {"kind": 2, "k": ["requests", 0, "response"], "v": response, "i": 0},
        {"kind": 1, "k": ["requests", 0, "result"], "v": {}},
    ]
    finished = chat | {"requests": [request | {"response": response, "result": {}}]}
    for lines in ([chat], [finished]) if suffix == "json" else (changes[:1], changes):
        store.index(write(folder / f"chatSessions/{id}.{suffix}", lines).parent, embed=False)
    [exchange] = parse_exchanges(store.get(id).text)
    assert (exchange.conclusion, exchange.actions[0]) == ("I fixed `a.c`", Action("run", "make", "ok"))
    assert exchange.time == datetime(2026, 3, 14, 9, tzinfo=UTC)
    assert [(one.project, one.files) for one in store.sessions()] == [("example.com/acme/app", ["a.c"])]


def test_an_upgrade_has_every_record_split_again(store):
    store.remember("The linker runs twice.")
    with store._storage.read() as reader:
        assert not reader.stale(1)
    upgrade(store._storage)
    with store._storage.read() as reader:
        assert reader.stale(1)
    assert store.search("linker", mode="keyword")
