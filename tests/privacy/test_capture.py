"""What is said while capture is paused or off is never stored."""

import json
import shutil
import subprocess
import time

import pytest

import perdure
from perdure._core import state
from perdure._store import Store
from tests.support import leaks
from tests.support.agents import Session, forbid_daemons, hook, repository
from tests.support.sessions import strip_times


@pytest.fixture
def app(home, store, location):
    forbid_daemons(location)
    return repository(home / "app", "git@example.com:acme/app.git")


@pytest.fixture
def start(home):
    return lambda folder, id="session-1": Session(home / ".claude/projects/p", folder, id, start=None)


def test_a_pause_stores_none_of_its_turns_but_those_before_and_after(cli, store, location, app, start):
    session = start(app).exchange("Before the pause.", "Fine.")
    cli("capture", "pause")
    session.exchange("I am leaving for zebracorp.", "Good luck at zebracorp.")
    cli("capture", "resume")
    session.write("assistant", "Still about zebracorp.")
    with session.path.open("a") as file:
        file.write(
            json.dumps({"type": "ai-title", "sessionId": session.id, "aiTitle": "Job at zebracorp"}) + "\n"
        )
    session.exchange("After the pause.", "Fine.")
    store.index(session.path)
    stored = store.get(session.id)
    assert stored.title == "Before the pause." and "After the pause." in stored.text
    assert not leaks.find("zebracorp", leaks.read_store(location))


def test_turns_without_times_are_dated_by_their_file(cli, store, location, app, home):
    def say(name, text):
        path = home / f".cursor/projects/p/agent-transcripts/{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        time.sleep(0.02)  # A file's times follow a coarse clock.
        with path.open("a") as file:
            file.write(json.dumps({"role": "user", "message": {"content": text}}) + "\n")
        return path

    live = say("live", "Early words.")
    hook({"hook_event_name": "stop", "transcript_path": str(live), "workspace_roots": [str(app)]})
    cli("capture", "pause")
    say("live", "Paused zebraone.")
    say("unseen", "Paused zebratwo.")
    cli("capture", "resume")
    say("live", "Late words.")
    say("unseen", "It goes on.")
    say("new", "A new talk.")
    store.index(home / ".cursor/projects")
    assert "Late words." in store.get("live").text and store.get("new")
    assert not leaks.find("zebra", leaks.read_store(location))


@pytest.mark.parametrize(
    "change", ["subfolder", "inner repository", "remote", "move", "restore", "deleted", "cd"]
)
def test_capture_stays_off(cli, store, location, app, start, change):
    backup = store.backup().path
    cli("capture", "off", app)
    folder = app / "sub"
    folder.mkdir()
    if change == "inner repository":
        repository(folder, "git@example.com:other/inner.git")
    elif change == "remote":
        subprocess.run(
            ["git", "-C", app, "remote", "set-url", "origin", "git@example.com:a/b.git"], check=True
        )
    elif change == "move":
        subprocess.run(["git", "-C", app, "remote", "remove", "origin"], check=True)
        folder = app.rename(app.with_name("moved"))
    elif change == "restore":
        perdure.restore(location, backup)
    session = start(app.parent if change == "cd" else folder).exchange("Hello.", "Hello.")
    session.cwd = str(folder)
    session.exchange("The zebramerger is secret.", "Yes.")
    if change == "deleted":
        shutil.rmtree(app)
    store.index(session.path)
    assert not leaks.find("zebramerger", leaks.read_store(location))


def test_a_session_from_an_unknown_folder_that_is_gone_stays_out_and_is_reported(
    cli, store, app, start, home
):
    cli("capture", "off", app)
    report = store.index(start(home / "removed-worktree").exchange("Where was this?", "Unknown.").path)
    assert store.count() == 0 and "1 from a folder that is gone" in report.warnings[0]


def test_capture_on_accepts_any_project_name_and_stores_no_earlier_turn(cli, store, app, start):
    cli("capture", "off", app)
    session = start(app).exchange("While off.", "Yes.")
    subprocess.run(["git", "-C", app, "remote", "set-url", "origin", "git@example.com:a/b.git"], check=True)
    assert cli.json("capture", "on", app)["off"] == []
    store.index(session.exchange("While on.", "Yes.").path)
    assert strip_times(store.get(session.id).text) == "## User\n\nWhile on.\n\n## Assistant\n\nYes.\n\n"


def test_an_export_carries_the_pauses_to_a_new_store(cli, store, app, start, tmp_path):
    cli("capture", "pause")
    session = start(app).exchange("Paused.", "Yes.")
    cli("capture", "resume")
    store.export(tmp_path / "all.jsonl")
    with perdure.open(tmp_path / "new") as new:
        new.import_(tmp_path / "all.jsonl")
        new.index(session.path)
        assert new.count() == 0


def test_only_conversations_and_memories_are_read_from_a_clients_folder(store, app, start, home):
    session = start(app).exchange("A question.", "An answer.")
    files = [
        ".claude/projects/p/session-1/tool-results/out.txt",
        ".claude/history.jsonl",
        ".claude/file-history/x/a.md",
        ".cursor/projects/p/terminals/1.txt",
        ".gemini/tmp/x/logs.json",
        ".claude/projects/p/memory/style.md",
        ".claude/commands/review.md",
    ]
    for name in files:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text('{"text": "Some words."}\n')
    store.index(home / ".claude", home / ".cursor", home / ".gemini")
    assert {one.source for one in store.records()} == {
        str(session.path),
        *(str(home / one) for one in files[-2:]),
    }


def test_a_purge_erases_the_bookmark_the_subagents_and_the_resumed_copy(store, location, app, start):
    session = start(app).exchange("Log in with zebra horse battery.", "Done.")
    helper = session.path.parent / "session-1/subagents/agent-a.jsonl"
    helper.parent.mkdir(parents=True)
    shutil.copy(session.path, helper)
    store.index(session.path.parent)
    store.backup()
    assert store.purge(session.id).forgotten == 2
    resumed = session.path.with_name("11111111-2222-4333-8444-555555555555.jsonl")
    shutil.copy(session.path, resumed)
    store.index(session.path.parent)
    assert not leaks.find("zebra horse", leaks.read_store(location))


def test_titles_that_format_1_left_in_bookmarks_are_erased(store, location, app, start):
    def as_format_1(bookmark, opening):
        cursor = bookmark.cursors[""]
        cursor["progress"]["opening"] = opening
        return [bookmark.collection, cursor, bookmark.part, bookmark.characters]

    session = start(app).exchange("Ordinary work.", "Done.")
    store.index(session.path)
    with Store(location) as engine, engine._storage.write() as writer:
        bookmark = state.SESSIONS.get(writer, session.id)
        writer.set_state(state.SESSIONS.name, {"purged": as_format_1(bookmark, "zebrapurged")})
        writer.set_state(state.SESSIONS.name, {session.id: as_format_1(bookmark, "zebrapaused")})
        state.UPGRADES.set(writer, {"due": True})
    titled = store.get(session.id)
    titled.title = "zebrapaused"
    store.put([titled])
    assert leaks.find("zebrapurged", leaks.read_store(location))
    perdure.open(location).close()
    assert not leaks.find("zebrapurged", leaks.read_store(location))
    store.index(session.exchange("More work.", "Done.").path)
    stored = store.get(session.id)
    assert stored.title == "Ordinary work." and stored.text.count("## User") == 2


@pytest.mark.parametrize("first", ["early", "late"])
def test_a_thread_in_several_files_keeps_every_turn_in_order(store, app, home, first):
    thread = "019f0000-0000-7000-8000-000000000001"
    paths = {
        "early": home / f".codex/sessions/2026/03/01/rollout-2026-03-01T09-00-00-{thread}.jsonl",
        "late": home
        / f".codex/sessions/2026/03/02/rollout-2026-03-02T09-00-00-{thread}_{thread[:-1]}2.jsonl",
    }
    for day, (name, path) in enumerate(paths.items(), 1):
        said = [("event_msg", {"type": "user_message", "message": f"{name} {n}"}) for n in range(120)]
        lines = enumerate([("session_meta", {"id": thread, "cwd": str(app)}), *said])
        path.parent.mkdir(parents=True)
        with path.open("w") as file:
            for n, (type, payload) in lines:
                at = f"2026-03-0{day}T09:{n // 60:02}:{n % 60:02}Z"
                file.write(json.dumps({"timestamp": at, "type": type, "payload": payload}) + "\n")
    store.index(paths[first])
    store.index(home / ".codex/sessions")
    stored = store.get(thread)
    turns = [line for line in strip_times(stored.text).splitlines() if line and line != "## User"]
    assert turns == [f"{name} {n}" for name in paths for n in range(120)]
    assert (stored.title, stored.created.day, stored.updated.day) == ("early 0", 1, 2)


def test_an_outcome_or_a_reason_given_in_a_pause_is_not_stored(cli, store, location, app, start):
    session = start(app).exchange("Before the pause.", "Fine.")
    calls = [{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "make"}} for id in "ab"]
    session.write("assistant", calls)
    cli("capture", "pause")
    for id, output in (("a", "error: zebra"), ("b", "The user doesn't want to, the user said: zebra")):
        session.write(
            "user", [{"type": "tool_result", "tool_use_id": id, "is_error": True, "content": output}]
        )
    cli("capture", "resume")
    session.write("assistant", "Then no zebra.")
    store.index(session.exchange("After the pause.", "Fine.").path)
    assert store.get(session.id).text.count("> Bash: make") == 2
    assert not leaks.find("zebra", leaks.read_store(location))
