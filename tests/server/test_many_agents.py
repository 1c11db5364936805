"""Many windows, their hooks and the daemon on one store, with some of them killed."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import perdure
from perdure._storage.sqlite.connections import WAL_BYTES
from tests.support.agents import Session, hook
from tests.support.daemon import eventually, processes
from tests.support.hub import Hub, tiny_model

LIBRARY_WRITER = """
    import perdure
    with perdure.open() as store:
        for n in range(200):
            store.remember(f"library memory w6n{n}")
"""
WINDOW = """
    import subprocess, sys
    relay = subprocess.Popen([sys.executable, "-m", "perdure", "mcp", "--store", sys.argv[1]], stdin=-1)
    print(relay.pid)
    sys.stdin.read()
"""


def test_seven_writers_start_together_on_an_empty_folder(daemon, agent, cli, spawn, tmp_path):
    def save(number):
        window = agent(modern=number % 2 == 1).greet()
        for n in range(200):
            window.use("remember", text=f"agent memory w{number}n{n}")

    def capture():
        session = Session(tmp_path / "transcripts", tmp_path)
        for n in range(5):
            session.exchange(f"Question {n}?", f"Answer {n}.").fire("Stop")

    lines = "".join(
        json.dumps({"text": f"imported memory w5n{n}", "kind": "memory"}) + "\n" for n in range(200)
    )
    with ThreadPoolExecutor(7) as pool:
        library = spawn(LIBRARY_WRITER)
        imported = pool.submit(cli.process, "import", "-", stdin=lines)
        for job in [pool.submit(capture), *(pool.submit(save, number) for number in range(5))]:
            job.result()
    assert imported.result().code == 0 and library.wait(60) == 0

    with perdure.open() as store:
        assert store.count(kind="memory") == 1400
        for word in (f"w{number}n{n}" for number in range(7) for n in range(200)):
            assert store.search(word, mode="keyword")[0].text.endswith(word)
        eventually(lambda: store.count(kind="session") == 1 and store.status().pending == 0)
        with store._storage._pool.acquire() as connection:
            assert connection.pragma("integrity_check") == "ok"
    assert daemon.processes() == [daemon.pid]


def test_the_wal_stays_bounded_under_twenty_windows_and_a_changing_folder(daemon, agent, at_startup, notes):
    at_startup(
        "import sys\nif 'perdure._server' in sys.orig_argv:\n"
        "    from perdure._server import maintenance\n    maintenance._MAINTENANCE_SECONDS = 2\n"
    )
    windows = [agent() for _ in range(20)]
    for window in windows:
        window.greet()
    wal, sizes, done = f"{daemon.folder}/perdure.db-wal", [], threading.Event()

    def search(window):
        while not done.wait(0.05):
            window.use("search", query="honey")
            sizes.append(os.path.getsize(wal))

    with ThreadPoolExecutor(15) as pool:
        searches = [pool.submit(search, window) for window in windows[:5]]
        try:
            for _ in range(4):
                for n in range(20):
                    (notes / f"{n}.md").write_text(
                        "\n\n".join(f"honey {os.urandom(150).hex()}" for _ in range(150))
                    )
                replies = list(pool.map(lambda window: window.use("index", path=str(notes)), windows[10:]))
                assert all("0 skipped" in reply or "background" in reply for reply in replies)
        finally:
            done.set()
        for job in searches:
            job.result()
    assert 0 < max(sizes) < 2 * WAL_BYTES
    eventually(lambda: os.path.getsize(wal) == 0)
    assert "Records: 20 " in windows[7].use("status")


def test_killed_daemons_are_restarted_by_hooks_and_nothing_is_left_behind(daemon, store, spawn, tmp_path):
    event = Session(tmp_path, tmp_path).event("SessionStart")
    for round in range(3):
        store.put(perdure.Record(text=f"honey {round} {n}") for n in range(2000))
        pending = store.status().pending
        hook(event)
        eventually(lambda pending=pending: store.status().pending < pending)
        daemon.kill()

    window = spawn(WINDOW, daemon.folder)
    relay = int(window.stdout.readline())
    eventually(lambda: store.status().pending == 0)
    assert relay in processes("mcp", daemon.folder)
    window.kill()
    eventually(lambda: processes(daemon.folder) == [daemon.pid])
    assert store.count() == 6000


def test_hooks_go_through_while_the_daemon_is_frozen(daemon, store, tmp_path):
    store.remember("The spare key is under the fern.")
    session = Session(tmp_path / "transcripts", tmp_path)
    daemon.start()
    eventually(lambda: store.status().pending == 0)
    with store._storage.write():  # So that it does not freeze while it holds the write lock.
        daemon.signal(signal.SIGSTOP)
    for n, name in enumerate(["Stop", "PreCompact"] * 2):
        answer = session.fire("UserPromptSubmit", prompt="Where is the spare key?")
        assert set(answer or {}) <= {"hookSpecificOutput"}
        assert session.exchange(f"Question {n}?", f"Answer {n}.").fire(name) is None
        assert hook(json.dumps(session.event(name)).encode()[:-9]) is None
    daemon.signal(signal.SIGCONT)
    daemon.call("drain")
    eventually(lambda: "Answer 3" in "".join(one.text for one in store.records(kind="session")))
    [captured] = store.records(kind="session")
    assert [captured.text.count(f"Answer {n}") for n in range(4)] == [1] * 4
    assert daemon.processes() == [daemon.pid]


def test_an_agent_works_while_the_download_stalls_and_vectors_follow(daemon, agent, monkeypatch, tmp_path):
    with Hub(tiny_model()) as hub:
        hub.fault = "stall"
        settings = {"PERDURE_MODEL": "acme/tiny", "PERDURE_MODEL_CACHE": str(tmp_path / "models")}
        for name, value in (hub.environment | settings).items():
            monkeypatch.setenv(name, value)
        window = agent().greet()
        assert window.ask("tools/list")["tools"]
        assert hub.requests == []
        window.use("remember", text="A bee makes honey.")
        eventually(lambda: any("/storage/" in path for path in hub.requests))
        found = window.use("search", query="honey")
        assert "A bee makes honey." in found and "is being fetched" in found

        hub.fault = None
        hub.closing.set()
        eventually(lambda: "await embedding: 0" in window.use("status"))
        assert "A bee makes honey." in window.use("search", query="bee", mode="semantic")
        eventually(lambda: "Problem" not in window.use("status"))
