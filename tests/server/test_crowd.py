"""Sixteen HTTP clients, the command line and an agent on one store, while the server is killed."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2

from tests.support.daemon import eventually
from tests.support.server import free_port, perdure_server

COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


def test_no_request_fails_and_no_acknowledged_write_is_lost(location, store, cli, agent):
    port, done = free_port(), threading.Event()
    acknowledged = {"http": [], "cli": [], "mcp": []}

    def over_http(server, client):
        with server.http() as http:
            for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                id, vector = f"{client}-{n}", [client, n]
                with suppress(httpx2.TransportError):
                    if client % 4:
                        batch = {"ids": [id], "embeddings": [vector], "documents": [id]}
                        http.post(f"{path}/upsert", json=batch).raise_for_status()
                        acknowledged["http"].append(id)
                        found = http.post(f"{path}/query", json={"query_embeddings": [vector]})
                        assert found.raise_for_status().json()["ids"][0][0] == id
                    else:
                        http.post("/api/memories", json={"id": id, "content": id}).raise_for_status()
                        acknowledged["http"].append(id)
                        http.post("/api/search", json={"query": id}).raise_for_status()
                done.wait(0.05)

    def by_command():
        while not done.is_set():
            text = f"command {len(acknowledged['cli'])}"
            assert cli.process("remember", text).code == 0
            acknowledged["cli"].append(text)

    def as_agent(window):
        for n in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
            window.send("tools/call", name="remember", arguments={"text": f"agent {n}"})
            reply = window.receive()  # A call that the kill cuts short is answered with an error.
            if "result" in reply and not reply["result"].get("isError"):
                acknowledged["mcp"].append(f"agent {n}")

    def await_more_from_everybody():
        before = {name: len(texts) + (60 if name == "http" else 1) for name, texts in acknowledged.items()}
        eventually(
            lambda: any(job.done() for job in jobs) or all(len(acknowledged[n]) > before[n] for n in before)
        )

    with ThreadPoolExecutor(18) as pool:
        try:
            with perdure_server(location, port=port) as server, server.http() as http:
                path = f"{COLLECTIONS}/{http.post(COLLECTIONS, json={'name': 'crowd'}).json()['id']}"
                jobs = [pool.submit(over_http, server, client) for client in range(16)]
                jobs += [pool.submit(by_command), pool.submit(as_agent, agent().greet())]
                await_more_from_everybody()
            for _ in range(2):  # Leaving the block sends SIGKILL.
                with perdure_server(location, port=port):
                    await_more_from_everybody()
        finally:
            done.set()
    for job in jobs:
        job.result()
    assert set(itertools.chain(*acknowledged.values())) <= {record.text for record in store.records()}
    assert cli.process("check").code == 0
