"""`daemon install`. The service manager here is a stand-in that runs the unit's command."""

import json
import os
import plistlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from perdure._daemon.login import Launchd, Systemd
from tests.support.server import free_port

SYSTEMCTL = """
import glob, os, shlex, subprocess, sys
from perdure._daemon import lifecycle
if sys.argv[2] == "start":
    [unit] = glob.glob(os.path.expanduser("~/.config/systemd/user/*.service"))
    [line] = [line for line in open(unit) if line.startswith("ExecStart=")]
    command = shlex.split(line.partition("=")[2])
    subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
elif sys.argv[2] == "stop":
    lifecycle.stop(os.path.realpath(os.environ["PERDURE_STORE"]))
"""
LAUNCHCTL = """
import os, plistlib, subprocess, sys
from perdure._daemon import lifecycle
folder = os.path.realpath(os.environ["PERDURE_STORE"])
if sys.argv[1] == "bootstrap":
    command = plistlib.load(open(sys.argv[3], "rb"))["ProgramArguments"]
    subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
elif sys.argv[1] == "bootout":
    lifecycle.stop(folder)
elif sys.argv[1] == "print":
    sys.exit(0 if (lifecycle.find_daemon(folder) or {}).get("foreground") else 113)
"""


@pytest.fixture
def manager(tmp_path, monkeypatch, daemon):
    def stand_in(systemctl=SYSTEMCTL, launchctl=LAUNCHCTL):
        for name, program in (("systemctl", systemctl), ("launchctl", launchctl)):
            (tmp_path / name).write_text(f"#!{sys.executable}\n{program}")
            (tmp_path / name).chmod(0o755)

    stand_in()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    yield stand_in
    if daemon.pid:
        daemon.kill()


def test_an_installed_service_keeps_its_port_and_flags_until_it_is_removed(manager, cli, monkeypatch):
    monkeypatch.setenv("PERDURE_REPLICAS", "127.0.0.1:1")

    def act(*words):
        result = cli.process("daemon", "--json", *words)
        assert result.code == 0, result.err
        return json.loads(result.out)

    port = free_port()
    first = act("install", "--port", port, "--no-auth")
    assert (first["url"], first["health"]) == (f"http://127.0.0.1:{port}", "healthy")
    assert "--no-auth" in Path(first["service"]).read_text() and "serves" in Path(first["log"]).read_text()
    assert "PERDURE_REPLICAS" in Path(first["service"]).read_text()
    second = act("restart")
    assert second["url"] == first["url"] and second["pid"] != first["pid"]
    act("install", "--port", port)
    assert "--no-auth" not in Path(first["service"]).read_text()
    assert not act("uninstall")["running"] and not Path(first["service"]).exists()


def test_an_install_that_cannot_work_says_why_and_leaves_nothing(manager, cli, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is taken" in cli.process("daemon", "install", "--port", taken.getsockname()[1]).err
    assert "fixed port" in cli.process("daemon", "install", "--port", 0).err
    assert cli.process("daemon", "start", "--no-auth").code == 2
    manager(*["raise SystemExit('Failed to connect to bus')"] * 2)
    result = cli.process("daemon", "install", "--port", free_port())
    assert result.code == 1 and "Failed to connect to bus" in result.err
    assert [path for path in home.rglob("*perdure*") if path.is_file()] == []


def test_uninstall_clears_up_even_if_systemd_does_not_answer(manager, daemon, home):
    service = Systemd(daemon.folder)
    unit = Path(service.path)
    (unit.parent / "default.target.wants").mkdir(parents=True)
    unit.touch()
    (unit.parent / "default.target.wants" / unit.name).symlink_to(unit)
    manager(*["raise SystemExit('Failed to connect to bus')"] * 2)
    assert service.uninstall()
    assert list((home / ".config").iterdir()) == []


def test_systemd_accepts_the_unit_with_awkward_paths(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("It needs systemd-analyze.")
    program = tmp_path / "my 100%z $tools"
    program.symlink_to(sys.executable)
    unit = tmp_path / "perdure.service"
    unit.write_bytes(Systemd("/store").definition([str(program), '--store=/a "b" \\ $c %z'], {"A": "b c%z"}))
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    result = subprocess.run(
        ["systemd-analyze", "--user", "verify", unit], capture_output=True, text=True, env=environment
    )
    assert result.returncode == 0 and "perdure.service" not in result.stderr, result.stderr
    assert r'"--store=/a \"b\" \\ $$c %%z"' in unit.read_text()


def test_the_launchd_agent_is_restarted_after_a_crash_alone(home):
    agent = Launchd(os.path.realpath(home / ".perdure"))
    job = plistlib.loads(agent.definition(["/bin/perdure", "--store=/a <b> & c"], {}))
    assert agent.path == str(home / "Library/LaunchAgents/local.perdure.plist")
    assert (
        job["KeepAlive"] == {"SuccessfulExit": False} and job["ProgramArguments"][1] == "--store=/a <b> & c"
    )
