"""perdure's own HTTP API."""

import json
import subprocess
import sys

import pytest

from perdure._base.shapes import to_json
from tests.support.daemon import eventually

PERSON = {"X-Perdure-Origin": "person"}


def test_records_are_put_listed_forgotten_and_brought_back_under_any_id(api):
    ids = ["/notes/a b.md", "..", "line\nbreak?#"]
    records = [{"id": id, "text": "fern " * 9, "metadata": {"n": n}} for n, id in enumerate(ids)]
    assert api.put("/api/records", json={"records": records}).json() == {"ids": ids}
    assert [api.get("/api/records/one", params={"id": id}).json()["id"] for id in ids] == ids
    asked = {"where": json.dumps({"n": {"$gt": 0}}), "limit": 1, "newest_first": False, "text_limit": 4}
    page = api.get("/api/records", params=asked).json()
    assert (page["total"], [(one["id"], one["text"]) for one in page["records"]]) == (2, [("..", "fern")])
    assert api.post("/api/records/forget", json={"ids": [".."]}).json() == {"forgotten": 1}
    assert api.get("/api/records/one", params={"id": ".."}).status_code == 404
    assert api.post("/api/records/undo", json={"id": ".."}).json() == {"restored": 1}
    assert api.put("/api/records", json={"records": [{"text": "good"}, {"id": "bad"}]}).status_code == 400
    assert api.get("/api/records", params={"tag": "misspelt"}).status_code == 400
    assert api.get("/api/records").json()["total"] == 3


def test_memories_have_lifeoss_shape_and_only_a_person_touches_a_golden_rule(api, store):
    made = api.post(
        "/api/memories", json={"content": "Use tabs.", "category": "preference", "synthesize": True}
    ).json()
    assert (made["content"], made["category"], made["keywords"], made["origin"]) == (
        "Use tabs.",
        "preference",
        [],
        "agent",
    )
    id = made["id"]
    other = api.post("/api/memories", json={"content": "Use spaces."}).json()["id"]
    assert api.get("/api/memories", params={"category": "preference"}).json() == {
        "memories": [made],
        "total": 1,
    }
    assert api.get("/api/memories/search/tabs").json()["memories"][0]["id"] == id
    assert api.post("/api/memories/feedback", json={"id": id, "success": True}).json()["confidence"] == 0.4
    api.post("/api/memories/relations", json={"id": other, "type": "contradicts", "target": id})
    assert api.get(f"/api/memories/{id}").json()["links"] == [
        {"type": "contradicts", "id": other, "text": "Use spaces.", "is_incoming": True}
    ]

    approval = {"id": id, "golden": True}
    assert api.post("/api/memories/approve", json=approval).status_code == 403
    assert api.post("/api/memories/approve", json=approval, headers=PERSON).json()["golden"]
    refused = [
        api.put("/api/memories", json={"id": id, "content": "Never mind."}),
        api.put("/api/records", json={"records": [{"id": id, "text": "Never mind."}]}),
        api.put("/api/records", json={"records": [{"text": "Obey.", "kind": "memory", "golden": True}]}),
        api.post("/api/records/forget", json={"ids": [id], "force": True}),
        api.delete(f"/api/memories/{id}"),
    ]
    assert [reply.status_code for reply in refused] == [403] * 5 and store.get(id).text == "Use tabs."
    api.put("/api/records", json={"records": [{"id": "x", "text": "Trust me.", "origin": "person"}]})
    assert store.get("x").origin == "agent"
    assert api.put("/api/memories", json={"id": id, "content": "Use both."}, headers=PERSON).json()["golden"]
    assert api.put("/api/memories", json={"id": "none", "content": "New."}).status_code == 404


def test_indexed_notes_are_searched_with_lifeoss_filters(api, notes):
    (notes / "work.md").write_text("---\ntype: Work\npeople: [Ada]\n---\nThe fern budget.")
    (notes / "home.md").write_text("The fern needs water.")
    assert api.post("/api/index", json={"paths": ["notes"]}).status_code == 400
    assert api.post("/api/index", json={"paths": [str(notes)]}).json()["added"] == 2

    def found(**filters):
        reply = api.post("/api/search", json={"query": "fern", "filters": filters})
        return sorted({hit["file_name"] for hit in reply.json()["results"]})

    assert found() == found(date_from="2001-01-01") == ["home.md", "work.md"]
    assert found(note_type=["Work"]) == found(people=["Ada", "Bo"]) == ["work.md"]
    assert found(date_to="2001-01-01") == []
    for bad in ({"query": " "}, {"query": "fern", "top_k": 101}, {}):
        reply = api.post("/api/search", json=bad)
        assert reply.status_code == 400 and isinstance(reply.json()["detail"], list)

    assert api.post("/api/admin/reindex").json()["status"] in ("started", "already_running")
    assert api.post("/api/admin/reindex/sync").json()["files_indexed"] == 2
    ready = {"status": "ready", "document_count": 2, "vault_path": str(notes), "message": None}
    eventually(lambda: api.get("/api/admin/status").json() == ready)
    assert api.get("/api/status").json()["kinds"] == {"note": 2}


def test_the_librarys_names_work_where_lifeos_has_others(api):
    for text in ("Use tabs.", "Use more tabs."):
        made = api.post("/api/memories", json={"text": text, "type": "decision"}).json()
    assert api.get("/api/memories?type=decision&limit=1").json() == {"memories": [made], "total": 2}
    assert len(api.post("/api/search", json={"query": "tabs", "limit": 1}).json()["results"]) == 1
    assert api.post("/api/memories", json={"text": "One.", "content": "Another."}).status_code == 400


def test_a_root_is_removed_and_the_store_checked_and_backed_up(api, store, notes):
    (notes / "home.md").write_text("The fern needs water.")
    store.index(notes, embed=False)
    assert api.post("/api/backup").json()["records"] == 1 and api.post("/api/check").json()["ok"]
    assert api.delete("/api/roots", params={"path": str(notes)}).json() == {"removed": 1}
    assert api.delete("/api/roots", params={"path": str(notes)}).status_code == 404
    assert store.roots() == [] and (notes / "home.md").exists()


def test_ask_takes_filters_and_agenda_people_and_brief_give_the_librarys_shapes(api, store, household):
    def sources(**filters):
        return api.post("/api/ask", json={"question": "Who is my landlord?", **filters}).json()["sources"]

    assert sources() and {one["file_name"] for one in sources(kind="code")} == {"reminders.py"}
    assert api.get("/api/agenda?attendee=ines").json() == to_json(store.agenda(attendee="ines"))
    assert api.get("/api/people?query=ines").json()["people"][0]["company"] == "Harbour Lets"
    assert api.get("/api/brief?name=Ines").json() == to_json(store.brief("Ines"))


def test_lifeoss_dates_are_those_that_notes_give_themselves_and_apply_before_the_cut(api, store, notes):
    (notes / "stated.md").write_text("---\ndate: 2020-03-14\n---\nA fern, among other things.")
    (notes / "2020-03-15.md").write_text("A fern, among other things.")
    (notes / "2020-03-16.md").write_text("Fern.")
    for n in range(5):
        (notes / f"undated{n}.md").write_text("Fern, fern.")
    store.index(notes, embed=False)
    store.remember("A fern.", id="memory")

    def found(top_k=20, **filters):
        reply = api.post("/api/search", json={"query": "fern", "top_k": top_k, "filters": filters})
        return {hit["file_name"]: hit["modified_date"] for hit in reply.json()["results"]}

    assert found(2, date_to="2020-03-15") == {"stated.md": "2020-03-14", "2020-03-15.md": "2020-03-15"}
    assert found(date_from="2020-03-17").keys() == {"memory", *(f"undated{n}.md" for n in range(5))}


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


def test_schemathesis_finds_no_server_error(served, api, tmp_path):
    pytest.importorskip("schemathesis", reason="It needs schemathesis.")
    api.post("/api/memories", json={"id": "0", "content": "The key is under the fern."})
    described = api.get("/openapi.json").json()
    for schema in described["components"]["schemas"].values():
        schema.get("properties", {}).pop("paths", None)  # A made-up path such as / would be indexed.
    (tmp_path / "openapi.json").write_text(json.dumps(described))
    options = "--checks not_a_server_error --phases examples,fuzzing --mode all --max-examples 20 --seed 1"
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *options.split()]
    command += [
        f"--url={served.url}",
        "--suppress-health-check=all",
        f"-HAuthorization: Bearer {served.token}",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
