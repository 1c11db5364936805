"""The limits of HTTP, Chroma's API and MCP. The figures are the server's."""

import json

import perdure
from benchmarks.harness import MB
from benchmarks.limits.fixture import NEEDLE, Fixture, Refused, fill, trial
from benchmarks.limits.records import SENTENCE

_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


def _records(count: int, characters: int = 20) -> list[dict[str, object]]:
    """With vectors, so that the server has nothing to embed."""
    text = fill(SENTENCE, characters, tail=NEEDLE)
    return [{"id": str(n), "text": text, "vector": [1, n]} for n in range(count)]


def _add_records(fixture: Fixture, count: int) -> None:
    fixture.store.put(perdure.Record(**one, collection="stock") for one in _records(count))


def _put(fixture: Fixture, body: bytes, count: int) -> None:
    request = fixture.serve()
    with fixture.measure():
        request("PUT", "/api/records", body)
    assert fixture.store.count() == count


@trial("A request's body", 64 * MB, "8,000 records")
def body(fixture: Fixture, size: int) -> None:
    _put(fixture, json.dumps({"records": _records(8000, size // 8000 - 60)}).encode(), 8000)


@trial("A request's body", 4096, "where no token is needed", far=60 * MB)
def open_body(fixture: Fixture, size: int) -> None:
    request = fixture.serve()
    with fixture.measure():
        request("GET", "/health", b" " * size)


@trial("Records in a request", 10_000, "put", far=500_000)
def put(fixture: Fixture, size: int) -> None:
    _put(fixture, json.dumps({"records": _records(size)}).encode(), size)


@trial("Records in a request", 10_000, "forgotten", far=1_000_000)
def forget(fixture: Fixture, size: int) -> None:
    _add_records(fixture, 10_000)
    request, ids = fixture.serve(), [str(n) for n in range(size)]
    with fixture.measure():
        assert request("POST", "/api/records/forget", {"ids": ids})["forgotten"] == size


@trial("A page of records", 1000, far=10**9)
def page(fixture: Fixture, size: int) -> None:
    _add_records(fixture, 2000)
    request = fixture.serve()
    with fixture.measure():
        assert len(request("GET", f"/api/records?limit={size}")["records"]) == size


@trial("Search results over HTTP", 100, far=10**9)
def results(fixture: Fixture, size: int) -> None:
    _add_records(fixture, 2000)
    request = fixture.serve()
    with fixture.measure():
        found = request("POST", "/api/search", {"query": NEEDLE, "mode": "keyword", "top_k": size})
    assert len(found["results"]) == size


def _chroma(fixture: Fixture, action: str, body: object) -> dict:
    _add_records(fixture, 2000)
    request = fixture.serve()
    id = request("GET", f"{_COLLECTIONS}/stock")["id"]
    with fixture.measure():
        return request("POST", f"{_COLLECTIONS}/{id}/{action}", body)


@trial("A Chroma batch", 5461, "records", far=1_000_000)
def chroma_batch(fixture: Fixture, size: int) -> None:
    _chroma(fixture, "add", {"ids": [f"new{n}" for n in range(size)], "embeddings": [[1, 2]] * size})
    assert fixture.store.count() == 2000 + size


@trial("A Chroma batch", 5461, "query vectors", far=1_000_000)
def chroma_queries(fixture: Fixture, size: int) -> None:
    assert (
        len(_chroma(fixture, "query", {"query_embeddings": [[1, 2]] * size, "n_results": 1})["ids"]) == size
    )


@trial("Ids in a Chroma filter", 100_000, far=4_000_000)
def chroma_ids(fixture: Fixture, size: int) -> None:
    assert len(_chroma(fixture, "get", {"ids": [str(n) for n in range(size)]})["ids"]) == 2000


@trial("Records in a Chroma reply", 1_000_000, far=10_000_000)
def chroma_reply(fixture: Fixture, size: int) -> None:
    body = {"query_embeddings": [[1, 2]] * (size // 2000), "n_results": 2000, "include": ["distances"]}
    assert sum(map(len, _chroma(fixture, "query", body)["ids"])) == size


@trial("An MCP message", 4 * MB, far=400 * MB)
def mcp_message(fixture: Fixture, size: int) -> None:
    fixture.serve()
    relay = fixture.start("mcp")

    def ask(method: str, **params: object) -> dict:
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
        relay.stdin.write(
            f"{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': method, 'params': params})}\n".encode()
        )
        relay.stdin.flush()
        return json.loads(relay.stdout.readline())

    ask("server/discover")
    with fixture.measure():
        reply = ask("tools/call", name="remember", arguments={"text": fill(SENTENCE, size - 400)})
    if "error" in reply:
        raise Refused(reply["error"]["message"])
    if reply["result"].get("isError"):
        raise Refused(reply["result"]["content"][0]["text"])
    fixture.assert_finds_needle()
