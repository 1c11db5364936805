"""`perdure ui`, the sign-in, and what the server gives the page."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from perdure import Record
from perdure._core import browse
from perdure._server import sign_in
from perdure._server.page import files as page_files
from perdure._server.page import views as page_data
from tests.support.daemon import SHORTEN_IDLE_TIME, eventually


@pytest.fixture
def stranger(served):
    with served._replace(token="").http() as client:
        yield client


def search(api, q, **more):
    return api.get("/page/search", params={"q": q, "mode": "keyword", **more}).json()


def test_only_the_pages_files_are_open_and_under_a_strict_policy(stranger):
    for path in page_files.FILES:
        policy = stranger.get(path).raise_for_status().headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    for route in page_data.router.routes:
        assert stranger.request(*route.methods, route.path).status_code == 401
    assert stranger.get("/static/%2e%2e/page.py").status_code == 401


def test_a_code_works_once_and_its_key_until_signing_out(stranger, served, service):
    code = sign_in.new_code(service.folder)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: stranger.post("/page/sign-in", json={"code": code}), range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] + [401] * 7
    [key] = [reply.json()["key"] for reply in replies if reply.is_success]
    assert key != served.token
    with served._replace(token=key).http() as signed_in:
        assert signed_in.get("/api/status").is_success
        signed_in.post("/page/sign-out")
        assert signed_in.get("/api/status").status_code == 401


def test_the_page_gets_errors_without_ids_or_commands(api, store):
    old = store.remember("Bees swarm in May.")
    new = store.remember("Bees swarm in June.", id="bees-2", supersedes=old.id)
    for body in (
        {"id": old.id, "type": "supersedes", "target": new.id},
        {"id": old.id, "type": "caused_by", "target": new.id, "remove": True},
    ):
        assert old.id in api.post("/api/memories/relations", json=body).json()["detail"]
        said = api.post("/api/memories/relations", json=body, headers={"X-Perdure-Client": "page"}).json()[
            "detail"
        ]
        assert "“Bees swarm in May.”" in said and "“Bees swarm in June.”" in said
        assert not any(one in said for one in (old.id, new.id, "perdure"))


def test_an_old_code_is_refused_and_cleared_away(stranger, service):
    codes = [sign_in.new_code(service.folder) for _ in range(2)]
    run = Path(service.folder, "run")
    for file in run.glob("sign-in-*"):
        os.utime(file, (time.time() - sign_in.CODE_SECONDS - 1,) * 2)
    assert "perdure ui" in stranger.post("/page/sign-in", json={"code": codes[0]}).json()["detail"]
    sign_in.new_code(service.folder)
    assert len(list(run.glob("sign-in-*"))) == 1


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS always has a browser to open")
def test_ui_opens_a_browser_or_prints_the_link_and_polling_keeps_the_daemon_running(
    cli, daemon, at_startup, tmp_path, monkeypatch
):
    at_startup(SHORTEN_IDLE_TIME.format(seconds=4))
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    printed = cli("ui").out.strip()
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o700)
    (tmp_path / "opened").touch()
    monkeypatch.setenv("BROWSER", str(browser))
    said = cli("ui").out
    assert said.startswith("Opened") and "code" not in said
    links = {printed, eventually(lambda: (tmp_path / "opened").read_text().strip()), cli.json("ui")["url"]}
    assert len(links) == 3
    with httpx2.Client(trust_env=False, timeout=30) as client:
        for link in links:
            url, code = link.split("/#code=")
            key = client.post(f"{url}/page/sign-in", json={"code": code}).json()["key"]
            assert code not in daemon.log and key not in daemon.log
        daemon.signal(signal.SIGUSR1)
        for _ in range(50):
            assert client.get(f"{url}/page/pulse", headers={"Authorization": f"Bearer {key}"}).is_success
            time.sleep(0.1)
    eventually(lambda: "Stopping: idle" in daemon.log)


def test_a_partial_word_is_completed_and_matches_are_marked(api, store, monkeypatch):
    store.put(
        [Record("a", "🐝 **Müller** handles the [hives](https://example.org)."), Record("b", "A hive.")]
    )
    found = search(api, "mül")
    assert found["completed"] == "müller"
    assert found["hits"][0]["excerpt"][0]["pieces"] == ["🐝 ", "Müller", " handles the hives."]
    for whole in ("hive", "mül ", "ndles", '"mül'):
        assert search(api, whole)["completed"] == ""
    monkeypatch.setattr(browse, "COMPLETION_PASSAGES", 1)
    assert search(api, "mül")["completed"] == ""


def test_without_a_query_the_newest_records_are_listed_but_not_superseded_ones(api, household):
    found = str(search(api, "", mode="regex")["hits"])
    assert "by the 1st" in found and "on the 5th" not in found and "Choir" not in found
    assert [hit["title"] for hit in search(api, "", tag="home")["hits"]] == [["The flat on Harbour Street"]]


def test_a_bad_pattern_is_explained(api):
    assert api.get("/page/search?q=(&mode=regex").status_code == 400


def test_memories_to_review_are_the_disputed_the_proven_and_those_from_files(api, store):
    texts = ["Tabs.", "Spaces.", "Test first.", "Plain."]
    tabs, spaces, proven, _ = (store.remember(text, type="decision") for text in texts)
    store.relate(tabs.id, "contradicts", spaces.id)
    for _ in range(6):
        store.feedback(proven.id, success=True)
    store.put([Record("found", "From a file.", kind="memory", origin="file")])
    api.headers["X-Perdure-Origin"] = "person"
    found = api.get("/page/memories?group=review").json()
    assert {one["text"] for one in found["memories"]} == {"Tabs.", "Test first.", "From a file."}
    store.forget(spaces.id)
    assert api.get("/page/memories?group=review&limit=1").json()["total"] == 2


def test_activity_counts_each_day(api, household):
    days = api.get("/page/activity").json()["days"]
    assert len(days) == 30 and days[-1]["memories"] == 4
    assert sum(day["files"] for day in days) == 6 and max(day["files"] for day in days) == 2
