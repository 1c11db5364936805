from tests.support.daemon import eventually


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


def test_lifeoss_dates_are_those_that_notes_give_themselves_and_apply_before_the_limit(api, store, notes):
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
