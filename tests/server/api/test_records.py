import json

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
