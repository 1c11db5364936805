import asyncio
import json
import os
import signal
import subprocess
import time

from mcp import Client, StdioServerParameters

from perdure._daemon import relay
from perdure._server.mcp.tools import TOOLS
from tests.support.agents import forbid_daemons
from tests.support.cli import COMMAND
from tests.support.daemon import HANDSHAKE, eventually

NOISY_MODEL = """
import os
from perdure._embed.onnx import LocalEmbedder
load = LocalEmbedder.__init__
def noisy(*arguments, **options):
    print("banner from Python", flush=True)
    os.write(1, b"banner from C\\n")
    return load(*arguments, **options)
LocalEmbedder.__init__ = noisy
"""


def test_the_official_client_of_either_protocol_version_continues_after_the_daemon_is_killed(daemon):
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=dict(os.environ))

    async def converse():
        async with Client(server, mode="legacy") as old, Client(server) as new:
            assert (old.protocol_version, new.protocol_version) == ("2025-11-25", "2026-07-28")
            for client, text in ((old, "The key is under the fern."), (new, "The fern needs water.")):
                assert [tool.name for tool in (await client.list_tools()).tools] == list(TOOLS)
                assert not (await client.call_tool("remember", {"text": text})).is_error
            killed = daemon.pid
            daemon.kill()
            for client in (old, new):
                found = (await client.call_tool("search", {"query": "fern"})).content[0].text
                assert "under the fern" in found and "needs water" in found
            assert daemon.pid not in (killed, None)

    asyncio.run(converse())


def test_a_request_that_was_interrupted_is_sent_again_if_that_is_safe(daemon, agent, store):
    window = agent().greet()
    window.use("remember", text="The key is under the fern.")
    daemon.signal(signal.SIGSTOP)
    memory = window.send("tools/call", name="remember", arguments={"text": "Bees make honey."})
    write = window.send("tools/call", name="feedback", arguments={"id": "any", "outcome": "success"})
    read = window.send("tools/call", name="search", arguments={"query": "fern"})
    for _ in range(2):  # The relay answers a bad line itself, and sends the requests before it reads on.
        window.write(b"not JSON\n")
        window.receive()
    daemon.kill()

    replies = {reply["id"]: reply["result"] for reply in [window.receive() for _ in range(3)]}
    assert not replies[memory]["isError"]
    assert replies[write]["isError"] and "may or may not" in replies[write]["content"][0]["text"]
    assert "under the fern" in replies[read]["content"][0]["text"]
    assert "Records: 2 " in window.use("status")
    assert len(window.lines) == 8  # The repeated handshake has no reply of its own.


def test_a_daemon_that_is_told_to_stop_finishes_its_writes_and_passes_on_the_rest(daemon, agent, store):
    window = agent(modern=True).greet()
    pid = daemon.pid
    with store._storage.write():
        ids = [window.send("tools/call", name="remember", arguments={"text": "Under way."})]
        window.use("search", query="behind it", mode="keyword")
        daemon.signal(signal.SIGTERM)
        eventually(lambda: not daemon.answers())
        ids.append(window.send("tools/call", name="remember", arguments={"text": "Too late."}))
        time.sleep(0.2)  # For it to reach the old daemon.
    replies = [window.receive(), window.receive()]
    assert [(reply["id"], reply["result"]["isError"]) for reply in replies] == [(id, False) for id in ids]
    assert store.count() == 2 and daemon.pid != pid
    assert "ERROR" not in daemon.log and "Traceback" not in daemon.log


def test_a_frozen_daemon_does_not_hang_an_agent(daemon, agent, at_startup):
    at_startup(
        "from perdure._daemon import lifecycle, relay\n"
        "relay._SILENCE_SECONDS = relay._CONNECT_SECONDS = lifecycle._ANSWER_SECONDS = 0.7"
    )
    window = agent(stderr=subprocess.PIPE).greet()
    window.use("remember", text="The key is under the fern.")
    daemon.signal(signal.SIGSTOP)
    assert "under the fern" in window.use("search", query="fern")
    assert b"Serving without the daemon" in window.process.stderr.readline()


def test_it_serves_by_itself_where_no_daemon_starts_and_stdout_stays_clean(daemon, agent, at_startup, notes):
    forbid_daemons(daemon.folder)
    at_startup(NOISY_MODEL)
    (notes / "bees.md").write_text("A bee makes honey.")
    window = agent(stderr=subprocess.PIPE, cwd=notes).greet()
    assert "1 added" in window.use("index", path=".")
    assert "[bees.md]" in window.use("search", query="honey", mode="semantic")
    window.process.stdin.close()
    assert window.process.wait(30) == 0
    assert [json.loads(line)["jsonrpc"] for line in window.lines] == ["2.0"] * 3
    noise = window.process.stderr.read()
    assert b"banner from Python" in noise and b"banner from C" in noise
    assert daemon.processes() == []


def test_a_store_that_cannot_be_opened_is_an_error_that_the_agent_reads(agent, tmp_path):
    (tmp_path / "file").touch()
    window = agent("--store", str(tmp_path / "file")).greet()
    assert "is a file, and a store is a folder" in window.use("status", fails=True)


def test_bad_lines_are_refused_and_the_conversation_goes_on(daemon, agent, at_startup):
    at_startup(NOISY_MODEL)
    window = agent().greet()
    for line in (b'{"jsonrpc": "2.0", "id": 7, "meth', b"[1, 2]", b"\xff\xfe", b"[" * 100_000):
        window.write(line + b"\n")
        assert window.receive()["error"]["code"] == -32700
    for arguments in ({"query": "half a pair \ud83d"}, ["fern"]):
        id = window.send("tools/call", name="search", arguments=arguments)
        assert window.receive()["id"] == id

    huge = {"name": "remember", "arguments": {"id": "inner", "text": "x" * 3 * relay.MESSAGE_BYTES}}
    for message in ({"id": "first", "params": huge}, {"params": huge, "id": 99}):
        window.write({"jsonrpc": "2.0", "method": "tools/call", **message})
        reply = window.receive()
        assert reply["id"] == message["id"] and "4 MB at most" in reply["error"]["message"]

    window.send("tools/call", name="divine", arguments={})
    assert "There is no tool 'divine'" in window.receive()["error"]["message"]
    window.write(b'\r\n{"jsonrpc": "2.0", "id": "7", "method": "ping"}\r\n')
    assert window.receive() == {"jsonrpc": "2.0", "id": "7", "result": {}}
    assert "Saved" in window.use("remember", text="bee " * 200_000)
    assert "banner from C" in daemon.log

    last_words = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HANDSHAKE})
    piped = subprocess.run([*COMMAND, "mcp"], input=last_words.encode(), capture_output=True, timeout=30)
    assert json.loads(piped.stdout)["result"]["serverInfo"]["name"] == "perdure"
