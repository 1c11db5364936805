"""What perdure adds for Chroma's clients, and what they must not access."""

import chromadb
import pytest

import perdure
from tests.support.daemon import eventually
from tests.support.server import perdure_server

COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"
# Each vector index that the server opens leaves a file, whose name is its number of vectors.
NOTE_INDEXES = """
import pathlib
from perdure._server.background import warming
warming._LOOK_SECONDS = 0.05
from perdure._storage.sqlite.vector_index import VectorIndex
refresh = VectorIndex.refresh
def noting(index, vectors):
    refresh(index, vectors)
    pathlib.Path({folder!r}, str(index.count())).touch()
VectorIndex.refresh = noting
"""


def names(client):
    return [one.name for one in client.list_collections()]


def test_a_refused_client_is_told_how_to_send_the_token_and_reset_needs_its_flag(served):
    with pytest.raises(Exception, match=r'headers=\{"X-Chroma-Token'):
        served.chroma()
    client = served.chroma(headers={"X-Chroma-Token": served.token})
    client.create_collection("kept", embedding_function=None)
    with pytest.raises(Exception, match="--allow-reset"):
        client.reset()
    assert names(client) == ["kept"]
    with served._replace(token="").http() as http:
        for path in ("v1/heartbeat", "v1/version", "v2/heartbeat", "v2/version"):
            assert http.get(f"/api/{path}").status_code == 200
        assert http.get("/health/full").status_code == 401


def test_no_auth_opens_only_chroma_routes_and_health_and_requires_loopback(location, cli):
    with perdure_server(location, "--no-auth") as server, server._replace(token="").http() as http:
        statuses = {COLLECTIONS: 200, "/health/full": 200, "/api/v1/collections": 410, "/api/memories": 401}
        statuses |= {"/mcp": 401, "/openapi.json": 401, "/api/v2/%2e%2e/memories": 404}
        assert {path: http.get(path).status_code for path in statuses} == statuses
        assert http.get(COLLECTIONS, headers={"Origin": "https://elsewhere.example"}).status_code == 403
    refused = cli.process("serve", "--no-auth", "--host", "0.0.0.0", "--port", 0)
    assert refused.code == 2 and "loopback only" in refused.err


def test_chroma_records_support_search_and_undo_and_reset_keeps_other_records(location, store):
    memory = store.remember("The key is under the fern.", collection="home")
    with perdure_server(location, "--no-auth", "--allow-reset") as server:
        client = server.chroma()
        assert names(client) == []
        with pytest.raises(chromadb.errors.NotFoundError):
            client.delete_collection("home")
        for name in ("home", "default"):  # The store uses both names for something else.
            client.create_collection(name, embedding_function=None).add(
                name, [1, 2], documents="A mossy stone."
            )
        assert names(client) == ["home", "default"]
        assert {hit.id for hit in store.search("stone", mode="keyword")} == {"home", "default"}
        collection = client.get_collection("home", embedding_function=None)
        collection.delete(["home"])
        assert (collection.count(), store.undo("home"), collection.count()) == (0, 1, 1)
        collection.modify(name="garden")
        assert store.get("home").collection == "garden"
        assert client.reset() and names(client) == []
    assert store.records() == [memory]


def test_a_rescued_store_is_served_under_its_old_names(location, tmp_path):
    settings = chromadb.Settings(anonymized_telemetry=False)
    places = [("default_database", "default"), ("default_database", "notes"), ("other", "notes")]
    old = chromadb.PersistentClient(tmp_path / "old", settings)
    chromadb.AdminClient(old.get_settings()).create_database("other")
    for database, name in places:
        old.set_database(database)
        made = old.create_collection(
            name, configuration={"hnsw": {"space": "ip", "ef_search": 7}}, embedding_function=None
        )
        made.add(database, [1, 2], {"n": 1.0}, name, uris="file:///a")
    configuration = made.configuration_json
    old.close()
    with perdure.open(location) as store:
        store.rescue(tmp_path / "old", embed=False)
    with perdure_server(location, "--no-auth") as server:
        for database, name in places:
            served = server.chroma(database=database).get_collection(name, embedding_function=None)
            found = served.query([[1, 1]], include=["documents", "uris", "distances"])
            parts = [found[part] for part in ("ids", "documents", "uris", "distances")]
            assert parts == [[[database]], [[name]], [["file:///a"]], [[-2]]]
            assert served.configuration_json == configuration


def test_a_record_without_a_vector_is_sent_with_zeros_so_that_the_client_can_read_the_rest(served, store):
    store.put([perdure.Record("whole", collection="papers", vector=[1, 2])])
    store.put([perdure.Record("bare", "Its vector was lost.", collection="papers")])
    client = served.chroma(headers={"X-Chroma-Token": served.token})
    found = client.get_collection("papers", embedding_function=None).get(include=["embeddings"])
    assert (found["ids"], found["embeddings"].tolist()) == (["whole", "bare"], [[1, 2], [0, 0]])


def test_a_server_indexes_collections_before_they_are_queried(location, store, at_startup, tmp_path):
    def load(name, size):
        store.put(perdure.Record(str(n), collection=name, vector=[n, 1]) for n in range(size))

    at_startup(NOTE_INDEXES.format(folder=str(tmp_path)))
    load("earlier", 3000)
    with perdure_server(location):
        eventually((tmp_path / "3000").exists)
        load("later", 2500)
        eventually((tmp_path / "2500").exists)


def test_bad_requests_are_rejected_atomically_with_chromas_error_names(served):
    deep = {"n": 1}
    for _ in range(40):
        deep = {"$and": [deep, {"n": 1}]}
    two = {"ids": ["b", "c"], "embeddings": [[1, 2], [3, 4]]}
    invalid = (400, "InvalidArgumentError")
    cases = [
        ("add", two | {"embeddings": [[1, 2], [3]]}, invalid),
        ("add", two | {"embeddings": [[1, 2], [3, 1e99]]}, invalid),
        ("add", two | {"embeddings": [[1, 2], "not base64"]}, invalid),
        ("add", two | {"documents": ["one"]}, invalid),
        ("add", two | {"ids": ["b", ""]}, invalid),
        ("add", two | {"metadatas": [None, {"n": {"deep": 1}}]}, invalid),
        ("add", {"ids": ["b"]}, invalid),
        ("add", {"ids": ["b"] * 5462}, (400, "BatchSizeExceededError")),
        ("add", {"ids": "b"}, (422, "ChromaError")),
        ("get", {"limit": -1}, (422, "ChromaError")),
        ("get", {"where": deep}, invalid),
        ("get", {"where_document": {"$regex": "("}}, invalid),
        ("query", {"query_embeddings": [[1, 2, 3]]}, invalid),
        ("search", {}, (501, "ChromaError")),
    ]
    with served.http() as http:
        collection = f"{COLLECTIONS}/{http.post(COLLECTIONS, json={'name': 'notes'}).json()['id']}"
        assert http.post(f"{collection}/add", json={"ids": ["a"], "embeddings": [[1, 2]]}).status_code == 201
        for route, body, wanted in cases:
            reply = http.post(f"{collection}/{route}", json=body)
            assert (reply.status_code, reply.json()["error"]) == wanted, (route, reply.text)
        assert http.post(f"{collection}/get", content=b"[" * 100_000).status_code == 422
        for body in (b" " * (65 << 20), (b" " * (1 << 20) for _ in range(65))):
            assert "64 MB" in http.post(f"{collection}/add", content=body).json()["message"]
        assert http.post(f"{collection}/delete", json={}).json() == {"deleted": 0}
        assert http.post(f"{collection}/get", json={"limit": 2**62, "offset": 2**62}).json()["ids"] == []
        assert http.post(
            f"{collection}/query", json={"query_embeddings": [[0, 0]], "n_results": 2**62}
        ).json()["ids"] == [["a"]]
