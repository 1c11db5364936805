"""Unique words are planted in every private place while real commands, hooks and tools run in random order.

Then every byte of the store, its backups, the team's database and every reply to an agent is searched.
"""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import perdure
from perdure._base.location import list_servers
from tests.support import leaks, life
from tests.support.agents import Session, repository
from tests.support.repositories import START, Repository

STEPS = 70


class World:
    def __init__(self, seed, home, location, team, cli, start_agent):
        self.random, self.home, self.location, self.team = random.Random(seed), home.resolve(), location, team
        self.cli, self.log, self.replies = cli, [], []
        self.app = repository(self.home / "app", "git@example.com:acme/app.git")
        self.client = repository(self.home / "client", "git@example.com:acme/client.git")
        self.notes, self.transcripts = self.home / "notes", self.home / ".claude/projects/p"
        self.never = set()  # In no store and no reply.
        self.secrets = set()  # In no reply, no team's database and no repository.
        self.searched = set()  # In no team's database.
        self.private = set()  # In the store, and in none of a server's files or statements.
        self.purged = set()  # From now on in none of the store's files and no reply.
        self.forgotten = set()  # From now on in no record and no reply.
        self.stored = {}  # The name by which each ordinary word can be forgotten.
        self.commits = set()  # Ordinary words that `migrate` does not give to a team.
        self.sessions, self.exports, self.backups = [], [], []
        self.write(self.notes / ".perdureignore", "diary/\n")
        if not team:  # The store is a team's.
            self.run("share", "mail")
            self.run("share", "events", "people", "--stop")
        self.run("index", self.notes, self.app)
        self.run("capture", "off", self.client)
        self.agent = start_agent(cwd=self.app).greet()

    def word(self, *groups):
        word = "zq" + "".join(self.random.choices("bcdfghkmnprtvwx", k=10))
        for group in groups:
            group.add(word)
        return word

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *words, codes=(0,)):
        result = self.cli(*words)
        assert result.code in codes, (result, self.log)
        return result.out

    def check_reply(self, reply):
        self.replies.append(reply)
        assert not [word for word in self.purged | self.forgotten if word in reply], self.log

    def use(self, tool, **arguments):
        self.check_reply(json.dumps(self.agent.ask("tools/call", name=tool, arguments=arguments)))

    def start_session(self, folder):
        self.sessions.append(
            Session(self.transcripts, folder, f"session-{len(self.sessions):03}", start=None)
        )
        return self.sessions[-1]

    def maybe_stop(self, session):
        if self.random.random() < 0.5:
            session.fire("Stop")

    # Planting

    def do_talk(self):
        word, session = self.word(), self.start_session(self.app)
        output = [{"type": "tool_result", "tool_use_id": "t", "content": self.word(self.never)}]
        session.exchange(f"{word} is the topic", "Noted.").write("user", output)
        session.exchange(f"From now on, always use {word} for every topic.", "I will.")
        run_failing_command(session, f"error: the topic {word} is broken")
        self.write(self.transcripts / session.id / "tool-results/a.txt", f"topic {self.word(self.never)}")
        self.run("index", session.path)
        self.stored[word] = session.id

    def do_talk_while_paused(self):
        self.run("capture", "pause")
        session = self.start_session(self.app).exchange(
            f"topic {self.word(self.never)}", self.word(self.never)
        )
        self.maybe_stop(session)
        self.run("capture", "resume")
        self.maybe_stop(session.exchange("Back to the topic.", "Yes."))

    def do_talk_where_capture_is_off(self):
        (self.client / "sub").mkdir(exist_ok=True)
        session = self.start_session(self.client / "sub")
        self.maybe_stop(session.exchange(f"topic {self.word(self.never)}", "Noted."))

    def do_keep_credentials(self):
        for name in (
            ".config/tool/hosts.yml",
            ".bash_history",
            ".claude/history.jsonl",
            "notes/diary/day.md",
        ):
            self.write(self.home / name, json.dumps({"topic": self.word(self.never)}))

    def do_keep_secrets(self):
        word = self.word(self.secrets)
        self.write(self.app / f"{len(self.log)}.yaml", f"topic: database\npassword: {word}\nuser: admin\n")
        key = f"ghp_{self.word(self.secrets)}{'A1' * 12}"
        self.run("remember", f"The database topic takes {key}", "--project", self.app)
        self.run("index")

    def do_keep_secrets_in_code_and_mail(self):
        def key():
            return f"ghp_{self.word(self.secrets)}{'A1' * 12}"

        name = f"topic{len(self.log)}.py"
        code = (
            f'def connect(password="{self.word(self.secrets)}1X", token="{key()}"):\n    connect("{key()}")\n'
        )
        session = self.start_session(self.app).exchange(f"Use {key()} for the topic.", f"It takes {key()}.")
        run_failing_command(session, f"error: the topic {key()} is broken", edited=self.app / name)
        Repository(self.app).commit(f"Give the topic {key()}", {name: code}, minute=minutes_until_now())
        self.write_mail(f"The topic {key()}", f"password: {self.word(self.secrets)}")
        self.run("index", self.notes, self.app, session.path)

    def write_mail(self, subject, text):
        headers = f"From: Ana Lee <ana@example.com>\nMessage-ID: <{len(self.log)}@example.com>\n"
        return self.write(
            self.notes / f"mail-{len(self.log)}/a.eml", f"{headers}Subject: {subject}\n\n{text}\n"
        )

    def do_get_mail(self):
        word = self.word()
        self.stored[word] = self.write_mail(f"The topic {word}", f"It is {word}.")
        self.run("index", self.notes)

    def do_commit(self):
        word = self.word(self.commits)
        self.stored[word] = Repository(self.app).commit(
            f"The topic {word}", {"count.txt": str(len(self.log))}
        )
        self.run("index", self.app)

    def do_remember(self):
        word, id = self.word(), f"memory-{len(self.log):03}"
        self.run("remember", f"The topic is {word}.", "--id", id, "--project", self.app)
        self.stored[word] = id

    def do_write_a_note(self):
        word = self.word()
        self.stored[word] = self.write(
            self.notes / f"folder-{len(self.log)}/note.md", f"The topic is {word}."
        )
        self.run("index", self.notes)

    def do_search_a_private_folder(self):
        word = self.word(self.searched)
        path = self.write(self.home / f".private/{len(self.log)}.md", f"Health: {word}")
        assert word in self.run("search", word, path.parent, "--mode", "keyword")

    def do_remember_privately(self):
        word, id = self.word(self.private), self.word(self.private)
        shared = [one for one in self.stored.values() if str(one).startswith("memory-")]
        self.run("remember", f"My own topic is {word}.", "--private", "--id", id, "--project", self.app)
        self.run("feedback", id, "success")
        for other in shared[-1:]:
            self.run("relate", other, "relates_to", id)
        self.use("remember", text=f"My topic is not {word}.", private=True, supersedes=[id])

    def do_keep_a_calendar_and_cards(self):
        title, name, email = (self.word(self.private) for _ in range(3))
        guest = life.guest("Ana Lee", f"{email}@example.com")
        meeting = life.event(f"The topic {title}", life.day(0), guest, uid=self.word(self.private))
        self.write(self.notes / f"{name}.ics", life.calendar(meeting))
        self.write(self.notes / f"{name}.vcf", life.card("Ana Lee", f"EMAIL:{email}@example.com"))
        self.run("index", self.notes)
        self.use("agenda")

    # Keeping out

    def do_forget(self):
        if self.stored:
            word = self.random.choice(sorted(self.stored))
            name, purge = self.stored.pop(word), self.random.random() < 0.5
            self.run("forget", name, *["--purge"] * purge)
            (self.purged if purge else self.forgotten).add(word)
            if isinstance(name, Path):
                name.parent.rename(f"{name.parent}-renamed")

    do_forget_more = do_forget

    # What might bring it back

    def do_index(self):
        places = [[], [self.home], [self.transcripts.parent], [self.home / ".claude"]]
        self.transcripts.mkdir(parents=True, exist_ok=True)
        self.run("index", *self.random.choice(places))

    def do_export(self):
        self.exports.append(self.home / f"export-{len(self.log)}.jsonl")
        self.run("export", self.exports[-1])
        self.run("export", "--markdown", self.app / "docs")

    def do_import(self):
        if self.exports:
            self.run("import", self.random.choice(self.exports))

    def do_back_up_and_restore(self):
        path = json.loads(self.run("--json", "backup"))["path"]
        self.run("capture", "pause")
        self.start_session(self.app).exchange(f"topic {self.word(self.never)}", "Noted.")
        self.run("capture", "resume")
        self.run("restore", path)

    def do_change_the_remote_or_move(self):
        url = f"git@example.com:acme/client-{len(self.log)}.git"
        subprocess.run(["git", "-C", self.client, "remote", "set-url", "origin", url], check=True)
        self.client = self.client.rename(self.home / f"client-{len(self.log)}")

    def do_migrate(self):
        if self.team:
            self.run("migrate", self.team, "--share", "conversations", "--share", "mail", codes=(0, 1))

    # Agents

    def do_use_tools(self):
        path = self.random.choice([None, self.home, self.home / ".config", self.notes / "diary", self.app])
        self.use("search", query="topic password", limit=100, project="all", path=path and str(path))
        self.use("search", query="zq[a-z]+", mode="regex", limit=100, project="all")
        self.use("ask", question="What is the password of the database topic?")
        for config in self.app.glob("*.yaml"):
            self.use("get", id=str(config))
        self.use("symbol", name="connect")
        self.use("symbol")
        self.use("brief", name="ana@example.com")
        self.use("ask", question="What did I do today?")
        for file in ["count.txt", *sorted(self.app.glob("*.py"))[-1:]]:
            self.use("why", target=str(file))

    def do_prompt(self):
        session = Session(self.home / "elsewhere", self.app, "asking")
        self.check_reply(
            session.context() + session.context("What is the topic, database and password of user admin?")
        )
        failure = {
            "tool_name": "Bash",
            "tool_input": {"command": "make"},
            "error": "error: the topic is broken",
        }
        self.check_reply(json.dumps(session.fire("PostToolUseFailure", **failure)))


def run_failing_command(session, error, edited="fix.py"):
    steps = [("Bash", {"command": "make"}, error), ("Edit", {"file_path": str(edited)}, None)]
    for number, (tool, arguments, failure) in enumerate([*steps, ("Bash", {"command": "make"}, None)]):
        session.write(
            "assistant", [{"type": "tool_use", "id": str(number), "name": tool, "input": arguments}]
        )
        result = {"tool_use_id": str(number), "content": failure or "", "is_error": bool(failure)}
        session.write("user", [{"type": "tool_result"} | result])
    session.write("assistant", [{"type": "text", "text": "It works now."}])


def minutes_until_now():
    return (datetime.now(UTC) - START) // timedelta(minutes=1) + 1


@pytest.mark.parametrize("seed", range(2))
def test_nothing_private_is_anywhere(seed, home, location, postgres, cli, agent):
    is_team = ".perdure-teams" in location
    with postgres.database() as url:
        team_url = list_servers(location)[0].url if is_team else url
        leaks.log_statements(postgres, team_url)
        world = World(seed, home, location, None if is_team else url, cli, agent)
        actions = [name for name in dir(world) if name.startswith("do_")]
        steps = actions + world.random.choices(actions, k=STEPS - len(actions))
        world.random.shuffle(steps)
        for step in [*steps, "do_index", "do_import", "do_export", "do_migrate", "do_use_tools"]:
            world.log.append(step)
            getattr(world, step)()
        store, team = leaks.read_store(location), leaks.read_database(url)
        server = leaks.read_server(postgres, team_url)

    if is_team:
        team = {name: data for name, data in store.items() if name.startswith("table ") or ".zip" in name}
    replies = {f"reply {number}": reply.encode() for number, reply in enumerate(world.replies)}
    exported, records = leaks.read_files(world.app / "docs"), {"export": world.exports[-1].read_bytes()}
    forbidden = [
        (world.never, store | team | replies | exported),
        (world.secrets, team | replies | exported),
        (world.searched, team | replies),
        (world.private, server | team),
        (world.purged, store | records | exported),
        (world.forgotten, records | exported),
    ]
    assert all(words for words, _ in forbidden)
    found = {
        word: places
        for words, contents in forbidden
        for word in words
        if (places := leaks.find(word, contents))
    }
    assert not found, world.log
    # The same search does find what is not private.
    assert world.stored and all(leaks.find(word, store) for word in world.stored)
    assert any(leaks.find(word, store) for word in world.private)
    assert "log" in leaks.find(min(world.stored.keys() - world.commits), server)
    assert all(leaks.find(word, team) for word in world.stored.keys() - world.commits)
    assert any(leaks.find(word, replies) for word in world.stored)
    assert perdure.check(location).ok
