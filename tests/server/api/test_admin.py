def test_a_root_is_removed_and_the_store_checked_and_backed_up(api, store, notes):
    (notes / "home.md").write_text("The fern needs water.")
    store.index(notes, embed=False)
    assert api.post("/api/backup").json()["records"] == 1 and api.post("/api/check").json()["ok"]
    assert api.delete("/api/roots", params={"path": str(notes)}).json() == {"removed": 1}
    assert api.delete("/api/roots", params={"path": str(notes)}).status_code == 404
    assert store.roots() == [] and (notes / "home.md").exists()
