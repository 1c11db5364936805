import re
from pathlib import Path

import pytest

import perdure
from perdure._base import limits

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
ROWS = {
    "A record's text": ["TEXT_CHARACTERS"],
    "Its metadata": ["METADATA_CHARACTERS", "METADATA_DEPTH"],
    "An id, title, tag or source": ["NAME_CHARACTERS"],
    "Tags on a record": ["TAGS"],
    "Sections of one text": ["SECTIONS"],
    "A vector": ["DIMENSIONS"],
    "A line of an import": ["IMPORT_LINE_BYTES"],
    "A query or regular expression": ["QUERY_CHARACTERS"],
    "Hits from one search": ["HITS"],
    "A filter": ["FILTER_CONDITIONS", "FILTER_DEPTH", "FILTER_VALUES"],
    "Tags in a filter": ["FILTER_TAGS"],
    "Waiting for the write lock": ["WRITE_WAIT_SECONDS"],
    "What `undo` can bring back": ["UNDO_VERSIONS", "UNDO_DAYS"],
    "A text or code file": ["TEXT_FILE_BYTES"],
    "A PDF, .docx, .ics or .vcf file": ["DOCUMENT_FILE_BYTES"],
    "Records put or forgotten at once": ["HITS"],
    "Ids in a Chroma filter": ["FILTER_VALUES"],
}
UNSEEN = {"MB", "BATCH_RECORDS", "BATCH_CHARACTERS"}


@pytest.mark.parametrize("row", ROWS)
def test_the_manual_gives_the_numbers_that_the_code_keeps_to(row):
    [cell] = re.findall(rf"(?m)^\| {re.escape(row)} \|([^|]*)", PAGE.read_text())
    numbers = re.findall(r"(\d[\d,]*)( MB)?", cell)
    stated = [int(number.replace(",", "")) * (limits.MB if unit else 1) for number, unit in numbers]
    assert stated == [getattr(limits, name) for name in ROWS[row]]


def test_the_manual_leaves_no_limit_out():
    assert set(filter(str.isupper, vars(limits))) - UNSEEN == {name for row in ROWS.values() for name in row}


def test_the_most_tags_on_a_long_text_cost_their_own_size_and_are_all_found(store):
    text = "\n\n".join(f"# Part {n}\nBees make honey." for n in range(300))
    tags = [f"label{n} of the hive by the old wall" for n in range(limits.TAGS)]
    store.put([perdure.Record("a", text, tags=tags)])
    store.compact()
    assert store.status().bytes < 2 * limits.MB
    assert store.search(f"label{limits.TAGS - 1}", mode="keyword")[0].id == "a"


def test_past_the_most_sections_a_text_is_cut_by_size_and_none_of_it_is_lost(store, monkeypatch):
    monkeypatch.setattr(limits, "SECTIONS", 10)
    store.put([perdure.Record("a", "# a\nb\n" * 1000 + "honey")])
    assert store.status().pending < 50
    [hit] = store.search("honey", mode="keyword")
    assert (hit.heading, hit.lines[1]) == ("", 2001)


@pytest.mark.parametrize("count", [limits.FILTER_TAGS + 1, limits.TAGS + 1])
def test_too_many_tags_in_a_filter_are_refused_with_the_limit_of_a_filter(store, count):
    with pytest.raises(perdure.InvalidInput, match=r"the limit is 100\."):
        store.count(tags=[f"tag{n}" for n in range(count)])


@pytest.mark.parametrize(
    ("junction", "test", "found"), [("$or", "$contains", "a"), ("$and", "$not_contains", "b")]
)
def test_a_filter_may_have_the_most_conditions_on_the_text(store, junction, test, found):
    store.put([perdure.Record("a", "hive <7>", vector=[1, 0]), perdure.Record("b", "hive", vector=[0, 1])])
    where = {junction: [{"#document": {test: f"<{n}>"}} for n in range(limits.FILTER_CONDITIONS - 1)]}
    assert [hit.id for hit in store.search("hive", mode="keyword", where=where)] == [found]
    assert [hit.id for hit in store.nearest([1, 1], where=where)] == [found]
