import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from perdure._base import failures
from tests.support.daemon import eventually


def test_every_health_check_passes_on_a_valid_store_and_fails_on_a_damaged_one(api, location):
    api.put("/api/records", json={"records": [{"vector": [1, 2], "collection": "given"}]})
    full = api.get("/health/full").json()
    assert full["status"] == "healthy" and full["checks"]["chromadb_server"]["latency_ms"] >= 0
    Path(location, "perdure.db").unlink()
    full = api.get("/health/full").json()
    assert full["status"] == "unhealthy" and {one["status"] for one in full["checks"].values()} == {"error"}
    assert api.get("/health").status_code == api.get("/api/records").status_code == 503


def test_a_hook_failure_is_a_warning_and_other_failed_work_degrades_the_server(api, location):
    for what in ("hook", "capture", "transcript"):
        failures.record(str(location), what, "It was cut off.")
    full = api.get("/health/full").json()
    assert (full["status"], full["errors"], len(full["warnings"])) == ("healthy", [], 3)
    failures.record(str(location), "snapshot", "The disk is full.")
    full = api.get("/health/full").json()
    assert full["status"] == "degraded" and "disk is full" in full["errors"][0]
    assert "cut off" not in full["errors"][0]


def test_health_answers_while_slow_requests_hold_every_other_thread(api, service, monkeypatch):
    held, release = [], threading.Event()
    monkeypatch.setattr(service.store, "get", lambda *_: held.append(1) or (release.wait(60) and None))
    with ThreadPoolExecutor(45) as pool:
        try:
            for _ in range(45):
                pool.submit(api.get, "/api/records/one?id=slow")
            eventually(lambda: len(held) >= 40)  # All that the framework has.
            assert api.get("/health", timeout=10).status_code == 200
            assert api.get("/health/full", timeout=10).json()["status"] == "healthy"
        finally:
            release.set()
