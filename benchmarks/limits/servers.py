"""The limits of HTTP, Chroma's API and MCP. The figures are the server's."""

import json

import perdure
from benchmarks.harness import MB
from benchmarks.limits.lab import NEEDLE, Lab, Refused, filled, trial
from benchmarks.limits.records import SENTENCE

_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


def _records(count: int, characters: int = 20) -> list[dict[str, object]]:
    """With vectors, so that the server has nothing to embed."""
    text = filled(SENTENCE, characters, tail=NEEDLE)
    return [{"id": str(n), "text": text, "vector": [1, n]} for n in range(count)]


def _stock(lab: Lab, count: int) -> None:
    lab.store.put(perdure.Record(**one, collection="stock") for one in _records(count))


def _put(lab: Lab, body: bytes, count: int) -> None:
    request = lab.serve()
    with lab.measuring():
        request("PUT", "/api/records", body)
    assert lab.store.count() == count


@trial("A request's body", 64 * MB, "8,000 records")
def body(lab: Lab, size: int) -> None:
    _put(lab, json.dumps({"records": _records(8000, size // 8000 - 60)}).encode(), 8000)


@trial("A request's body", 4096, "where no token is needed", far=60 * MB)
def open_body(lab: Lab, size: int) -> None:
    request = lab.serve()
    with lab.measuring():
        request("GET", "/health", b" " * size)


@trial("Records in a request", 10_000, "put", far=500_000)
def put(lab: Lab, size: int) -> None:
    _put(lab, json.dumps({"records": _records(size)}).encode(), size)


@trial("Records in a request", 10_000, "forgotten", far=1_000_000)
def forget(lab: Lab, size: int) -> None:
    _stock(lab, 10_000)
    request, ids = lab.serve(), [str(n) for n in range(size)]
    with lab.measuring():
        assert request("POST", "/api/records/forget", {"ids": ids})["forgotten"] == size


@trial("A page of records", 1000, far=10**9)
def page(lab: Lab, size: int) -> None:
    _stock(lab, 2000)
    request = lab.serve()
    with lab.measuring():
        assert len(request("GET", f"/api/records?limit={size}")["records"]) == size


@trial("Search results over HTTP", 100, far=10**9)
def results(lab: Lab, size: int) -> None:
    _stock(lab, 2000)
    request = lab.serve()
    with lab.measuring():
        found = request("POST", "/api/search", {"query": NEEDLE, "mode": "keyword", "top_k": size})
    assert len(found["results"]) == size


def _chroma(lab: Lab, action: str, body: object) -> dict:
    _stock(lab, 2000)
    request = lab.serve()
    id = request("GET", f"{_COLLECTIONS}/stock")["id"]
    with lab.measuring():
        return request("POST", f"{_COLLECTIONS}/{id}/{action}", body)


@trial("A Chroma batch", 5461, "records", far=1_000_000)
def chroma_batch(lab: Lab, size: int) -> None:
    _chroma(lab, "add", {"ids": [f"new{n}" for n in range(size)], "embeddings": [[1, 2]] * size})
    assert lab.store.count() == 2000 + size


@trial("A Chroma batch", 5461, "query vectors", far=1_000_000)
def chroma_queries(lab: Lab, size: int) -> None:
    assert len(_chroma(lab, "query", {"query_embeddings": [[1, 2]] * size, "n_results": 1})["ids"]) == size


@trial("Ids in a Chroma filter", 100_000, far=4_000_000)
def chroma_ids(lab: Lab, size: int) -> None:
    assert len(_chroma(lab, "get", {"ids": [str(n) for n in range(size)]})["ids"]) == 2000


@trial("Records in a Chroma reply", 1_000_000, far=10_000_000)
def chroma_reply(lab: Lab, size: int) -> None:
    body = {"query_embeddings": [[1, 2]] * (size // 2000), "n_results": 2000, "include": ["distances"]}
    assert sum(map(len, _chroma(lab, "query", body)["ids"])) == size


@trial("An MCP message", 4 * MB, far=400 * MB)
def mcp_message(lab: Lab, size: int) -> None:
    lab.serve()
    relay = lab.start("mcp")

    def ask(method: str, **params: object) -> dict:
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
        relay.stdin.write(
            f"{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': method, 'params': params})}\n".encode()
        )
        relay.stdin.flush()
        return json.loads(relay.stdout.readline())

    ask("server/discover")
    with lab.measuring():
        reply = ask("tools/call", name="remember", arguments={"text": filled(SENTENCE, size - 400)})
    if "error" in reply:
        raise Refused(reply["error"]["message"])
    if reply["result"].get("isError"):
        raise Refused(reply["result"]["content"][0]["text"])
    lab.finds_needle()
