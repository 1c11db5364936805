import json
import os
import pty
import shlex
import subprocess
import sys
import tomllib

import pytest

from perdure import Notice
from perdure._agents.setup import setup
from perdure._base.errors import InvalidInput, NotFound
from tests.support.agents import Session
from tests.support.cli import COMMAND

ALL = ["claude-code", "claude-desktop", "codex", "cursor", "vscode", "gemini", "opencode"]
STORE = "/data/it's my $store"
ARGS = ["--store", STORE, "mcp"]

pytestmark = pytest.mark.filterwarnings("ignore:.*temporary folder:perdure.Notice")


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    """An installed `perdure` that shows its arguments and fails, on a Linux machine with no agents."""
    (path := tmp_path / "my tools/perdure").parent.mkdir()
    path.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit 2\n')
    path.chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(path)])
    monkeypatch.setattr("perdure._agents.clients.IS_MACOS", False)
    monkeypatch.setenv("PATH", str(path.parent))
    monkeypatch.delenv("GEMINI_CLI_HOME", raising=False)
    monkeypatch.delenv("COPILOT_HOME", raising=False)
    return path


def run(*clients, store=STORE, **options):
    return [change.action for change in setup(clients, store=store, **options)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_every_client_gets_the_server_and_five_get_the_hooks(home, program):
    changes = setup(ALL, store=STORE)
    assert [change.action for change in changes] == ["added"] * 12
    assert [change.client for change in changes if change.message] == ALL
    assert "/hooks" in changes[4].message
    server = {"command": str(program), "args": ARGS}
    for name, key, more in [
        (".claude.json", "mcpServers", {"type": "stdio"}),
        (".config/Claude/claude_desktop_config.json", "mcpServers", {}),
        (".cursor/mcp.json", "mcpServers", {}),
        (".config/Code/User/mcp.json", "servers", {"type": "stdio"}),
    ]:
        assert json.loads((home / name).read_text()) == {key: {"perdure": server | more}}
    assert tomllib.loads((home / ".codex/config.toml").read_text()) == {"mcp_servers": {"perdure": server}}
    gemini = json.loads((home / ".gemini/settings.json").read_text())
    assert gemini["mcpServers"] == {"perdure": server}
    assert {group["hooks"][0]["timeout"] for [group] in gemini["hooks"].values()} == {10_000}
    opencode = json.loads((home / ".config/opencode/opencode.json").read_text())
    assert opencode == {"mcp": {"perdure": {"type": "local", "command": [str(program), *ARGS]}}}
    for name in (".claude/settings.json", ".codex/hooks.json"):
        hooks = json.loads((home / name).read_text())["hooks"]
        assert {"SessionStart", "UserPromptSubmit", "SubagentStart", "Stop", "SessionEnd"} < set(hooks)
        assert [event for event, [group] in hooks.items() if ("matcher" in group) != ("Tool" in event)] == []
    cursor = json.loads((home / ".cursor/hooks.json").read_text())
    assert (cursor["version"], len(cursor["hooks"])) == (1, 7)
    assert cursor["hooks"]["stop"][0]["command"] == hooks["Stop"][0]["hooks"][0]["command"]

    assert run(*ALL) == ["unchanged"] * 12
    assert run(remove=True) == ["removed"] * 12
    assert files(home) == {}


def test_the_hook_survives_the_shell_and_never_fails(home):
    run("cursor")
    command = json.loads((home / ".cursor/hooks.json").read_text())["hooks"]["stop"][0]["command"]
    result = subprocess.run(["/bin/sh", "-c", command], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["hook", "--store", STORE]


THEIRS = {"hooks": {"Stop": [{"matcher": "", "hooks": [{"command": "perdure hook; say é"}]}]}, "a": 1.50}
COMMENTED = '// mine\n{\n\t"servers": {\n\t\t"a": {"url": "http://x/*"}%s // last\n\t}, /* } */\n}'
SETTINGS = [
    ("claude-code", ".claude/settings.json", json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"),
    ("claude-code", ".claude/settings.json", json.dumps(THEIRS, separators=(",", ":"))),
    ("claude-code", ".claude.json", '{\n  "z": 1e3,\n  "a": "\\u00e9"\n}'),
    ("vscode", ".config/Code/User/mcp.json", COMMENTED % ""),
    ("vscode", ".config/Code/User/mcp.json", COMMENTED % ","),
    ("vscode", ".config/Code/User/mcp.json", "{\n  // none yet\n}\n"),
    ("gemini", ".gemini/settings.json", '{\n  // mine\n  "ui": {"theme": "x"}\n}\n'),
    ("opencode", ".config/opencode/opencode.jsonc", '{\n  "model": "a/b", // mine\n}\n'),
    ("codex", ".codex/config.toml", '# mine\nmodel = "x"  # why\n\n[mcp_servers.a]\ncommand = "a"\n# end\n'),
    ("codex", ".codex/config.toml", 'model = "x"\n[tui]\nbell = true\n'),
    ("codex", ".codex/config.toml", 'mcp_servers = {a = {command = "a"}}\n'),
]


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(("client", "name", "text"), SETTINGS, ids=range(len(SETTINGS)))
def test_setup_only_inserts_and_removal_restores_every_byte(home, client, name, text, windows):
    path = write(home / name, "\ufeff" + text.replace("\n", "\r\n") if windows else text)
    before = files(home)
    assert set(run(client)) == {"added"}
    after = path.read_bytes()
    remaining = iter(after)
    assert all(byte in remaining for byte in before[path])
    assert after.count(b"\r\n") == (after.count(b"\n") if windows else 0)
    assert set(run(client)) == {"unchanged"}
    assert set(run(client, remove=True)) == {"removed"}
    assert files(home) == before


@pytest.mark.parametrize(
    ("client", "name", "empty"),
    [
        ("claude-code", ".claude/settings.json", {"hooks": {"Stop": []}}),
        ("claude-code", ".claude.json", {"mcpServers": {}}),
        ("cursor", ".cursor/hooks.json", {"hooks": {}}),
    ],
)
def test_removal_deletes_the_containers_that_it_leaves_empty(home, client, name, empty):
    path = write(home / name, json.dumps({"version": 2} | empty))
    run(client)
    run(client, remove=True)
    assert list(files(home)) == [path] and json.loads(path.read_text()) == {"version": 2}


def test_additions_follow_the_files_indentation(home):
    path = write(home / ".claude/settings.json", json.dumps(THEIRS, indent="\t"))
    run("claude-code")
    assert path.read_text() == json.dumps(json.loads(path.read_text()), indent="\t")


def test_a_stale_entry_is_updated_and_keeps_what_the_user_added(home, program):
    old, theirs = {"command": "'/old place/perdure' hook --store /old || true"}, {"command": "lint"}
    groups = {"Stop": [{"hooks": [old, theirs]}, {"hooks": [old]}], "Notification": [{"hooks": [old]}]}
    hooks = write(home / ".codex/hooks.json", json.dumps({"hooks": groups}))
    ours = '[mcp_servers.perdure]\ncommand = "old" # mine\n\n[mcp_servers.perdure.env]\nA = "1"\n'
    config = write(home / ".codex/config.toml", f"{ours}\n# about tui\n[tui]\n")
    assert run("codex") == ["updated", "updated"]
    server = tomllib.loads(config.read_text())["mcp_servers"]["perdure"]
    assert server == {"command": str(program), "args": ARGS, "env": {"A": "1"}}
    [group] = json.loads(hooks.read_text())["hooks"]["Stop"]
    assert (shlex.split(group["hooks"][0]["command"])[0], group["hooks"][1]) == (str(program), theirs)
    assert "/old" not in hooks.read_text()
    run("codex", remove=True)
    assert json.loads(hooks.read_text()) == {"hooks": {"Stop": [{"hooks": [theirs]}]}}
    assert config.read_text().strip() == "# about tui\n[tui]"


@pytest.mark.parametrize(
    ("client", "name", "content"),
    [
        ("claude-code", ".claude.json", '{"a": 1,}'),
        ("claude-code", ".claude.json", "[]"),
        ("claude-code", ".claude.json", '{"mcpServers": []}'),
        ("claude-code", ".claude.json", '{"mcpServers": {"perdure": {"url": "http://127.0.0.1/mcp"}}}'),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": "say"}}'),
        ("cursor", ".cursor/mcp.json", '{"a": /* cut'),
        ("cursor", ".cursor/mcp.json", b'{"a": "\xe9"}'),
        ("codex", ".codex/config.toml", "model = "),
        ("opencode", ".config/opencode/plugins/perdure.js", "export const Mine = async () => ({})"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_the_others_raise_if_stopping(home, client, name, content):
    path = write(home / name, content)
    before = path.read_bytes()
    changes = setup([client, "gemini"], store=STORE)
    [refused] = [change for change in changes if change.action == "refused"]
    assert str(path) in refused.message
    assert (path.read_bytes(), changes[-1].action) == (before, "added")


def test_a_link_and_a_files_mode_are_kept(home):
    target = write(home / "dotfiles/claude.json", '{"a": 1}')
    target.chmod(0o640)
    (home / ".claude.json").symlink_to(target)
    run("claude-code")
    assert (home / ".claude.json").is_symlink()
    assert (target.stat().st_mode & 0o777, list(json.loads(target.read_text()))) == (
        0o640,
        ["a", "mcpServers"],
    )


def test_a_dry_run_finds_the_installed_clients_and_writes_nothing(home, program, monkeypatch):
    with pytest.raises(NotFound, match="name it"):
        run()
    monkeypatch.setattr("perdure._agents.clients.IS_MACOS", True)
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    write(program.with_name("codex"), "").chmod(0o755)
    write(desktop := home / "Library/Application Support/Claude/claude_desktop_config.json", "{}")
    paths = [change.path for change in setup([], store=STORE, dry_run=True)]
    assert paths == [str(desktop), f"{home}/elsewhere/config.toml", f"{home}/elsewhere/hooks.json"]
    assert files(home) == {desktop: b"{}"}


def test_an_unknown_client_changes_nothing(home):
    with pytest.raises(InvalidInput, match="claude-code"):
        run("cursor", "emacs")
    assert files(home) == {}


def test_a_temporary_executable_is_warned_about_and_the_store_made_absolute(home, monkeypatch):
    write(path := home / ".cache/uv/archive-v0/x/bin/perdure", "").chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(path)])
    with pytest.warns(Notice, match="temporary folder or a cache"):
        run("gemini", store="~/notes")
    assert f'"{home}/notes"' in (home / ".gemini/settings.json").read_text()


def test_an_earlier_setup_gains_the_new_events_and_keeps_its_timeouts(home):
    run("claude-code")
    path = home / ".claude/settings.json"
    wanted = json.loads(path.read_text())["hooks"]
    wanted["Stop"][0]["hooks"][0]["timeout"] = 30
    earlier = {"Stop": wanted["Stop"], "PostToolUse": [wanted["PostToolUse"][0] | {"matcher": "Edit"}]}
    write(path, json.dumps({"hooks": earlier}))
    assert run("claude-code") == ["unchanged", "updated"]
    assert json.loads(path.read_text())["hooks"] == wanted


def test_opencode_is_updated_and_removed_though_it_has_gained_a_second_settings_file(home):
    run("opencode", store="/old")
    theirs = write(home / ".config/opencode/opencode.jsonc", '{"model": "a/b"}')
    assert run("opencode") == ["updated", "updated"]
    assert not any(b"/old" in content for content in files(home).values())
    assert run("opencode", remove=True) == ["removed", "removed"]
    assert files(home) == {theirs: b'{"model": "a/b"}'}


@pytest.fixture
def past(home, tmp_path):
    """One past session of Claude Code, with a tool's raw output beside it."""
    session = Session(home / ".claude/projects/-app", tmp_path).exchange("Which port?", "It is 5433.")
    write(session.path.with_suffix("") / "tool-results/a.txt", "raw output")
    return session


def test_each_clients_past_conversations_are_found(home, cli, location):
    places = {
        "claude-code": (".claude/projects", "-app/a.jsonl"),
        "codex": (".codex/archived_sessions", "rollout-a.jsonl.zst"),
        "cursor": (".cursor/projects", "app/agent-transcripts/a/a.jsonl"),
        "vscode": (".config/Code/User/workspaceStorage/1f/chatSessions", "a.jsonl"),
        "gemini": (".gemini/tmp", "app/chats/session-a.json"),
        "opencode": (".local/share/opencode/opencode.db", ""),
        "copilot": (".copilot/session-state", "a/events.jsonl"),
    }
    for place, name in places.values():
        write(home / place / name, "{}")
    write(home / ".codex/sessions/notes.txt", "no transcript")
    found = cli.json("setup", "--dry-run", "--history")["histories"]
    assert found == [
        {"client": client, "path": str(home / place), "files": 1, "size": 2}
        for client, (place, _) in places.items()
    ]
    assert [one["client"] for one in cli.json("setup", "gemini-cli")["histories"]] == ["gemini"]
    assert cli.json("setup", "--no-history")["histories"] == []
    assert not os.path.exists(location)


def test_without_a_terminal_the_past_is_read_only_by_the_command_that_is_printed(past, cli, store):
    command = shlex.split(cli("setup", "claude").out.partition("To read them, run: ")[2])
    assert store.count() == 0
    assert cli(*command[1:]).code == 0
    [record] = store.records()
    assert record.id == past.id and "5433" in record.text
    assert "Past conversations" not in cli("setup").out


@pytest.mark.parametrize(("typed", "count"), [(b"\n", 1), (b"n\n", 0), (b"\x04", 0)])
def test_on_a_terminal_it_asks_before_it_reads_the_past(past, store, typed, count):
    keyboard, device = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as terminal, open(device, "r+b", buffering=0) as tty:
        terminal.write(typed)
        subprocess.run([*COMMAND, "setup"], stdin=tty, stdout=tty, stderr=tty, check=True, timeout=60)
    assert store.count() == count
