import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import perdure
from perdure._base.platform import FileLock
from perdure._daemon import client, lifecycle, paths
from tests.support.daemon import SHORTEN_IDLE_TIME, Daemon, eventually

ASKER = """
    import sys
    from perdure._daemon import client, lifecycle
    print("ready")
    sys.stdin.readline()
    lifecycle.start(sys.argv[1], wait=True)
    print(lifecycle.find_daemon(sys.argv[1])["pid"])
"""
COUNT_STARTS = """
import os, sys
if "perdure._server" in sys.orig_argv:
    with open(os.path.expanduser("~/starts"), "a") as file:
        file.write("x")
"""


def test_the_command_starts_describes_restarts_and_stops_it(cli, daemon, monkeypatch):
    assert cli.json("daemon", "status")["running"] is False
    assert not os.path.exists(daemon.folder)

    first = cli.json("daemon", "start")
    assert first["running"] and first["url"].startswith("http://127.0.0.1:")
    assert daemon.processes() == [first["pid"]] == [cli.json("daemon", "start")["pid"]]
    token = Path(first["token_file"]).read_text()
    for path in (first["token_file"], paths.socket(daemon.folder), first["log"], daemon.folder):
        assert stat.S_IMODE(os.stat(path).st_mode) & 0o077 == 0

    daemon.signal(signal.SIGSTOP)
    assert cli.json("daemon", "status", code=1)["answers"] is False
    assert cli.json("daemon", "restart")["pid"] not in (first["pid"], None)
    assert daemon.token == token and token not in daemon.log

    assert "Stopped" in cli("daemon", "stop").out
    assert daemon.pid is None and not os.path.exists(paths.socket(daemon.folder))
    assert cli("daemon", "stop") == (0, "The daemon is not running.\n", "")


def test_one_process_is_started_however_many_ask(daemon, spawn, at_startup, home):
    at_startup(COUNT_STARTS)
    askers = [spawn(ASKER, daemon.folder) for _ in range(10)]
    assert [asker.stdout.readline() for asker in askers] == ["ready\n"] * 10
    for asker in askers:
        asker.stdin.close()
    assert {int(asker.stdout.read()) for asker in askers} == {daemon.pid}
    assert (home / "starts").read_text() == "x"


def hold_briefly(path, content="", *, shared=False):
    Path(path).write_text(content)
    lock = FileLock(path)
    assert lock.acquire(wait=5, shared=shared)
    threading.Timer(0.3, lock.close).start()


def test_another_clients_look_at_the_start_lock_is_no_failed_start(daemon):
    perdure.open(daemon.folder).close()
    hold_briefly(paths.start_lock(daemon.folder), shared=True)
    lifecycle.start(daemon.folder, wait=True)
    assert daemon.answers()


def test_a_killed_daemon_that_still_holds_its_lock_is_not_called_frozen(daemon):
    """The system closes its socket first, and may take a while to free its memory."""
    lifecycle.start(daemon.folder, wait=True)
    signature = lifecycle.find_daemon(daemon.folder)
    daemon.signal(signal.SIGKILL)
    eventually(lambda: daemon.pid is None)
    hold_briefly(paths.lock(daemon.folder), json.dumps(signature))
    lifecycle.start(daemon.folder, wait=True)
    assert daemon.answers() and daemon.pid != signature["pid"]


def test_it_inherits_no_descriptors_and_exits_when_its_store_is_deleted(daemon, tmp_path):
    (tmp_path / "asyncio.py").write_text("raise SystemExit('imported from the working folder')")
    ours, theirs = os.pipe()
    code = f"from perdure._daemon import lifecycle; lifecycle.start({daemon.folder!r})"
    command = [sys.executable, "-P", "-c", code]
    subprocess.run(command, cwd=tmp_path, pass_fds=[theirs], capture_output=True, check=True, timeout=30)
    os.close(theirs)
    with open(ours, "rb") as pipe:
        assert pipe.read() == b""
    eventually(daemon.answers)
    assert os.getsid(daemon.pid) != os.getsid(0)
    if sys.platform == "linux":
        assert os.readlink(f"/proc/{daemon.pid}/cwd") == "/"

    daemon.signal(signal.SIGSTOP)  # Else it may add a file while the folder is being emptied.
    pid = daemon.pid
    shutil.rmtree(daemon.folder)
    os.kill(pid, signal.SIGCONT)
    eventually(lambda: not daemon.processes())
    assert not os.path.exists(daemon.folder)


def test_the_daemon_runs_in_its_own_session(daemon):
    lifecycle.start(daemon.folder, wait=True)
    assert os.getsid(daemon.pid) != os.getsid(0)


def test_an_older_daemon_is_not_used_and_is_replaced(daemon, at_startup):
    at_startup("import perdure; perdure.__version__ = '0.0.1'")
    old = daemon.start().pid
    with pytest.raises(client.Unreachable, match=r"version 0\.0\.1"):
        daemon.call("drain")
    at_startup("")
    assert daemon.start().pid != old
    assert daemon.call("drain") is None
    eventually(lambda: daemon.processes() == [daemon.pid])


def test_a_newer_daemon_stays_for_an_older_installation_unless_a_person_restarts_it(
    cli, daemon, agent, at_startup
):
    at_startup("import perdure; perdure.__version__ = '10.0.0'")
    newer = daemon.start().pid
    at_startup("import perdure; perdure.__version__ = '9.0.0'")
    assert "Saved" in agent().greet().use("remember", text="The key is under the fern.")
    assert daemon.start().pid == newer
    assert cli.json("daemon", "restart")["version"] == "9.0.0"


def test_one_that_cannot_start_is_not_tried_again_until_a_person_asks(cli, daemon, at_startup, home):
    at_startup(COUNT_STARTS)
    os.makedirs(paths.token(daemon.folder))
    for _ in range(20):
        with pytest.raises(client.Unreachable, match="did not start"):
            daemon.start()
    assert (home / "starts").read_text() == "x"
    assert "A server must write to" in daemon.log
    assert "A server must write to" in str(cli.json("status")["problems"])

    os.rmdir(paths.token(daemon.folder))
    assert cli.json("daemon", "start")["running"]
    assert cli.json("status")["problems"] == []


def test_a_call_gives_a_result_the_daemons_own_error_or_unreachable(location, tmp_path):
    daemon = Daemon(tmp_path / ("a path too long for a socket " * 4))
    with pytest.raises(client.Unreachable):
        daemon.call("drain")
    try:
        with perdure.open(daemon.folder) as store:
            memory = store.remember("The key is under the fern.")
        assert daemon.start().call("search", query="fern")["hits"][0]["id"] == memory.id
        with pytest.raises(perdure.InvalidInput, match="no mode"):
            daemon.call("search", query="fern", mode="psychic")

        os.unlink(paths.socket(daemon.folder))
        eventually(daemon.answers)

        daemon.signal(signal.SIGSTOP)
        with pytest.raises(client.Unreachable, match="timed out"):
            client.call(daemon.folder, "drain", {}, timeout=0.1)
        daemon.signal(signal.SIGCONT)

        Path(paths.token(daemon.folder)).write_text("a guess")
        with pytest.raises(client.Unreachable, match="token"):
            daemon.call("search", query="fern")
    finally:
        daemon.clear_away()
        os.unlink(paths.socket(daemon.folder))


def test_it_exits_when_idle_unless_an_agent_is_connected(daemon, agent, at_startup):
    at_startup(SHORTEN_IDLE_TIME.format(seconds=0.5))
    window = agent().greet()
    daemon.signal(signal.SIGUSR1)
    pid = daemon.pid
    with pytest.raises(subprocess.TimeoutExpired):
        window.process.wait(1.2)
    assert daemon.pid == pid
    window.leave()
    eventually(lambda: not daemon.processes())
    assert "Stopping: idle" in daemon.log


def test_it_exits_when_the_settings_change(daemon, monkeypatch, tiny_model_folder):
    monkeypatch.delenv("PERDURE_MODEL")
    daemon.start()
    Path(daemon.folder, "config.toml").write_text(f'model = "{tiny_model_folder}"')
    eventually(lambda: not daemon.processes())
    assert "settings have changed" in daemon.log


def test_a_hook_can_ask_without_loading_anything_heavy():
    code = "import sys, perdure._daemon.client, perdure._daemon.lifecycle; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "perdure._daemon.client" in loaded
    assert not {"apsw", "asyncio", "dataclasses", "numpy", "socket", "subprocess"} & set(loaded)
