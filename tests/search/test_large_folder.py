import pytest

import perdure
from perdure._core import retrieval
from perdure._ingest import discover


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Every file mentions bees, and one is about them. There is time for all, and room for ten."""
    (folder := tmp_path / "notes").mkdir()
    for number in range(120):
        (folder / f"{number}.txt").write_text(f"bees and errand {number}".ljust(100, "."))
    (folder / "spring.txt").write_text(
        "The bees swarmed. We caught the bees and fed the bees.".ljust(120, ".")
    )
    monkeypatch.setattr(retrieval, "_READ_SECONDS", 600)
    monkeypatch.setattr(discover, "_MAX_BYTES", 11_500)
    monkeypatch.setattr(discover, "_SHORTLIST_BYTES", 1020)
    return folder


def test_a_search_reads_only_the_likeliest_files_and_the_next_reads_what_is_left(store, folder):
    with pytest.warns(perdure.Notice, match="111 files are not read yet"):
        assert store.search("bees", mode="keyword", paths=folder)[0].id == str(folder / "spring.txt")
    assert len(store.search("errand", 200, mode="keyword", paths=folder)) == 120


def test_a_pattern_is_looked_for_in_as_many_files_as_there_is_time_for(store, folder):
    assert len(store.search(r"errand \d+", 200, mode="regex", paths=folder)) == 120
