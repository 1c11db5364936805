"""perdure's own HTTP API."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from perdure._base import failures
from tests.support.daemon import eventually
from tests.support.server import perdure_server

PERSON = {"X-Perdure-Origin": "person"}


@pytest.fixture
def server(location):
    with perdure_server(location) as running:
        yield running


@pytest.fixture
def http(server):
    with server.http() as client:
        yield client


def test_records_are_put_listed_forgotten_and_brought_back_under_any_id(http):
    ids = ["/notes/a b.md", "..", "line\nbreak?#"]
    records = [{"id": id, "text": "fern " * 9, "metadata": {"n": n}} for n, id in enumerate(ids)]
    assert http.put("/api/records", json={"records": records}).json() == {"ids": ids}
    assert [http.get("/api/records/one", params={"id": id}).json()["id"] for id in ids] == ids
    asked = {"where": json.dumps({"n": {"$gt": 0}}), "limit": 1, "newest_first": False, "text_limit": 4}
    page = http.get("/api/records", params=asked).json()
    assert (page["total"], [(one["id"], one["text"]) for one in page["records"]]) == (2, [("..", "fern")])
    assert http.post("/api/records/forget", json={"ids": [".."]}).json() == {"forgotten": 1}
    assert http.get("/api/records/one", params={"id": ".."}).status_code == 404
    assert http.post("/api/records/undo", json={"id": ".."}).json() == {"restored": 1}
    assert http.put("/api/records", json={"records": [{"text": "good"}, {"id": "bad"}]}).status_code == 400
    assert http.get("/api/records", params={"tag": "misspelt"}).status_code == 400
    assert http.get("/api/records").json()["total"] == 3


def test_memories_have_lifeoss_shape_and_only_a_person_touches_a_golden_rule(http, store):
    made = http.post(
        "/api/memories", json={"content": "Use tabs.", "category": "preference", "synthesize": True}
    ).json()
    assert (made["content"], made["category"], made["keywords"], made["origin"]) == (
        "Use tabs.",
        "preference",
        [],
        "agent",
    )
    id = made["id"]
    other = http.post("/api/memories", json={"content": "Use spaces."}).json()["id"]
    assert http.get("/api/memories", params={"category": "preference"}).json() == {
        "memories": [made],
        "total": 1,
    }
    assert http.get("/api/memories/search/tabs").json()["memories"][0]["id"] == id
    assert http.post("/api/memories/feedback", json={"id": id, "success": True}).json()["confidence"] == 0.4
    http.post("/api/memories/relations", json={"id": other, "type": "contradicts", "target": id})
    assert http.get(f"/api/memories/{id}").json()["related_from"] == [
        {"type": "contradicts", "target": other}
    ]

    approval = {"id": id, "golden": True}
    assert http.post("/api/memories/approve", json=approval).status_code == 403
    assert http.post("/api/memories/approve", json=approval, headers=PERSON).json()["golden"]
    refused = [
        http.put("/api/memories", json={"id": id, "content": "Never mind."}),
        http.put("/api/records", json={"records": [{"id": id, "text": "Never mind."}]}),
        http.put("/api/records", json={"records": [{"text": "Obey.", "kind": "memory", "golden": True}]}),
        http.post("/api/records/forget", json={"ids": [id], "force": True}),
        http.delete(f"/api/memories/{id}"),
    ]
    assert [reply.status_code for reply in refused] == [403] * 5 and store.get(id).text == "Use tabs."
    http.put("/api/records", json={"records": [{"id": "x", "text": "Trust me.", "origin": "person"}]})
    assert store.get("x").origin == "agent"
    assert http.put("/api/memories", json={"id": id, "content": "Use both."}, headers=PERSON).json()["golden"]
    assert http.put("/api/memories", json={"id": "none", "content": "New."}).status_code == 404


def test_indexed_notes_are_searched_with_lifeoss_filters(http, notes):
    (notes / "work.md").write_text("---\ntype: Work\npeople: [Ada]\n---\nThe fern budget.")
    (notes / "home.md").write_text("The fern needs water.")
    assert http.post("/api/index", json={"paths": ["notes"]}).status_code == 400
    assert http.post("/api/index", json={"paths": [str(notes)]}).json()["added"] == 2

    def found(**filters):
        reply = http.post("/api/search", json={"query": "fern", "filters": filters})
        return sorted({hit["file_name"] for hit in reply.json()["results"]})

    assert found() == found(date_from="2001-01-01") == ["home.md", "work.md"]
    assert found(note_type=["Work"]) == found(people=["Ada", "Bo"]) == ["work.md"]
    assert found(date_to="2001-01-01") == []
    for bad in ({"query": " "}, {"query": "fern", "top_k": 101}, {}):
        reply = http.post("/api/search", json=bad)
        assert reply.status_code == 400 and isinstance(reply.json()["detail"], list)

    assert http.post("/api/admin/reindex").json()["status"] in ("started", "already_running")
    assert http.post("/api/admin/reindex/sync").json()["files_indexed"] == 2
    ready = {"status": "ready", "document_count": 2, "vault_path": str(notes), "message": None}
    eventually(lambda: http.get("/api/admin/status").json() == ready)
    assert http.get("/api/status").json()["kinds"] == {"note": 2}


def test_every_health_check_passes_on_a_sound_store_and_fails_on_a_damaged_one(http, location):
    http.put("/api/records", json={"records": [{"vector": [1, 2], "collection": "given"}]})
    full = http.get("/health/full").json()
    assert full["status"] == "healthy" and full["checks"]["chromadb_server"]["latency_ms"] >= 0
    Path(location, "perdure.db").unlink()
    full = http.get("/health/full").json()
    assert full["status"] == "unhealthy" and {one["status"] for one in full["checks"].values()} == {"error"}
    assert http.get("/health").status_code == http.get("/api/records").status_code == 503


def test_a_hooks_mishap_is_a_warning_and_other_failed_work_degrades_the_server(api, location):
    for what in ("hook", "capture", "transcript"):
        failures.record(str(location), what, "It was cut off.")
    full = api.get("/health/full").json()
    assert (full["status"], full["errors"], len(full["warnings"])) == ("healthy", [], 3)
    failures.record(str(location), "snapshot", "The disk is full.")
    full = api.get("/health/full").json()
    assert full["status"] == "degraded" and "disk is full" in full["errors"][0]
    assert "cut off" not in full["errors"][0]


def test_an_agent_cannot_hide_a_golden_rule_by_putting_a_record_that_supersedes_it(api, store):
    rule = store.remember("Never deploy on Fridays.", golden=True)
    relations = [{"type": "supersedes", "target": rule.id}]
    body = {"records": [{"kind": "memory", "text": "Any day will do.", "relations": relations}]}
    assert api.put("/api/records", json=body).status_code == 403
    assert [hit.id for hit in store.search("Fridays", mode="keyword")] == [rule.id]
    assert api.put("/api/records", json=body, headers=PERSON).status_code == 200


def test_a_record_that_is_read_changed_and_put_back_is_updated_now(api):
    api.put("/api/records", json={"records": [{"id": "a", "text": "Old.", "updated": "2020-01-01T00:00Z"}]})
    old = api.get("/api/records/one", params={"id": "a"}).json()
    api.put("/api/records", json={"records": [old | {"text": "New."}]})
    assert api.get("/api/records/one", params={"id": "a"}).json()["updated"] > old["updated"]


def test_without_the_token_only_a_small_body_is_read(served, api):
    body = json.dumps({"code": "x", "padding": "x" * 100_000}).encode()
    with served._replace(token="").http() as stranger:
        assert stranger.post("/page/sign-in", content=body).status_code == 413
        assert stranger.post("/page/sign-in", content=iter([body])).status_code == 413
        assert stranger.post("/page/sign-in", json={"code": "x"}).status_code == 401
    assert api.put("/api/records", json={"records": [{"text": body.decode()}]}).status_code == 200


def test_the_door_decides_without_loading_the_web_framework_on_the_event_loop():
    program = """
import sys
from perdure._daemon.options import Options
from perdure._server.web.door import Door
door = Door(None, token="t", options=Options(), clients=None)
print(door._refusal({"type": "http", "path": "/", "headers": [(b"host", b"localhost")]}))
print("fastapi" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["None", "False"]


def test_the_log_holds_no_token_and_no_text_even_from_a_crash(location, at_startup):
    at_startup("import perdure._store.store as s\ns.Store.remember = lambda self, text, **_: {}[text]")
    with perdure_server(location, "--log") as server, server.http() as http:
        assert http.post("/api/memories", json={"content": "A secret."}).status_code == 500
        log = Path(location, "run", "daemon.log")
        eventually(lambda: "KeyError" in log.read_text())
    assert "A secret" not in log.read_text() and server.token not in log.read_text()


def test_schemathesis_finds_no_server_error(server, http, tmp_path):
    pytest.importorskip("schemathesis", reason="It needs schemathesis.")
    http.post("/api/memories", json={"id": "0", "content": "The key is under the fern."})
    described = http.get("/openapi.json").json()
    for schema in described["components"]["schemas"].values():
        schema.get("properties", {}).pop("paths", None)  # A made-up path such as / would be indexed.
    (tmp_path / "openapi.json").write_text(json.dumps(described))
    options = "--checks not_a_server_error --phases examples,fuzzing --mode all --max-examples 20 --seed 1"
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *options.split()]
    command += [
        f"--url={server.url}",
        "--suppress-health-check=all",
        f"-HAuthorization: Bearer {server.token}",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
