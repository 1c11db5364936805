PERSON = {"X-Perdure-Origin": "person"}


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


def test_the_librarys_names_work_where_lifeos_has_others(api):
    for text in ("Use tabs.", "Use more tabs."):
        made = api.post("/api/memories", json={"text": text, "type": "decision"}).json()
    assert api.get("/api/memories?type=decision&limit=1").json() == {"memories": [made], "total": 2}
    assert len(api.post("/api/search", json={"query": "tabs", "limit": 1}).json()["results"]) == 1
    assert api.post("/api/memories", json={"text": "One.", "content": "Another."}).status_code == 400


def test_only_a_person_clears_tags_and_only_those_of_the_version_that_was_read(api):
    made = api.post("/api/memories", json={"text": "Use tabs.", "tags": ["style"]}, headers=PERSON).json()
    edit = {"id": made["id"], "text": "Use tabs.", "tags": []}
    assert api.put("/api/memories", json=edit, headers=PERSON).json()["tags"] == ["style"]
    edit["version"] = made["version"]
    assert api.put("/api/memories", json=edit).json()["tags"] == ["style"]
    assert api.put("/api/memories", json=edit, headers=PERSON).json()["tags"] == []
    assert api.put("/api/memories", json=edit, headers=PERSON).status_code == 409


def test_a_program_names_a_memory_by_its_whole_id(api, store):
    store.remember("Ten.", id="rule-10")
    store.remember("Other.", id="other")
    for route, body in [
        ("", {"content": "One.", "supersedes": ["rule-1"]}),
        ("/feedback", {"id": "rule-1", "success": True}),
        ("/relations", {"id": "rule-1", "type": "contradicts", "target": "other"}),
        ("/relations", {"id": "other", "type": "contradicts", "target": "rule-1"}),
        ("/approve", {"id": "rule-1"}),
    ]:
        assert api.post(f"/api/memories{route}", json=body, headers=PERSON).status_code == 404, body
