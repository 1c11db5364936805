import re
from pathlib import Path

import pytest

import perdure
from perdure._base import limits

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
ROWS = {
    "Text": ["TEXT_CHARACTERS"],
    "Metadata": ["METADATA_CHARACTERS", "METADATA_DEPTH"],
    "Id, title, tag, source": ["NAME_CHARACTERS"],
    "Tags": ["TAGS", "FILTER_TAGS"],
    "Sections of a text": ["SECTIONS"],
    "Vector": ["DIMENSIONS"],
    "Import line": ["IMPORT_LINE_BYTES"],
    "Query; question": ["QUERY_CHARACTERS"],
    "Hits": ["HITS"],
    "Filter": ["FILTER_CONDITIONS", "FILTER_DEPTH", "FILTER_VALUES"],
    "Wait for the write lock": ["WRITE_WAIT_SECONDS"],
    "Undo": ["UNDO_VERSIONS", "UNDO_DAYS"],
    "Text or code": ["TEXT_FILE_BYTES"],
    "PDF, office file, calendar, vCard": ["DOCUMENT_FILE_BYTES"],
    "Parsing a PDF or office file": ["PARSER_CPU_SECONDS", "PARSER_MEMORY_BYTES"],
    "Mail message": ["MESSAGE_BYTES"],
    "Records": ["HITS"],
}
INTERNAL = {"MB", "BATCH_RECORDS", "BATCH_CHARACTERS"}


@pytest.mark.parametrize("row", ROWS)
def test_the_manual_states_the_same_limits_as_the_code(row):
    [cell] = re.findall(rf"(?m)^\| {re.escape(row)} \|([^|]*)", PAGE.read_text())
    numbers = re.findall(r"(\d[\d,]*)( MB)?", cell)
    stated = [int(number.replace(",", "")) * (limits.MB if unit else 1) for number, unit in numbers]
    assert stated[: len(ROWS[row])] == [getattr(limits, name) for name in ROWS[row]]


def test_the_manual_lists_every_limit():
    assert set(filter(str.isupper, vars(limits))) - INTERNAL == {
        name for row in ROWS.values() for name in row
    }


def test_the_maximum_of_tags_on_a_long_text_is_stored_once_and_searchable(store):
    text = "\n\n".join(f"# Part {n}\nBees make honey." for n in range(300))
    tags = [f"label{n} of the hive by the old wall" for n in range(limits.TAGS)]
    store.put([perdure.Record("a", text, tags=tags)])
    store.compact()
    assert store.status().bytes < 2 * limits.MB
    assert store.search(f"label{limits.TAGS - 1}", mode="keyword")[0].id == "a"


def test_above_the_section_limit_a_text_is_split_by_size_without_loss(store, monkeypatch):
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
def test_a_filter_accepts_the_maximum_of_text_conditions(store, junction, test, found):
    store.put([perdure.Record("a", "hive <7>", vector=[1, 0]), perdure.Record("b", "hive", vector=[0, 1])])
    where = {junction: [{"#document": {test: f"<{n}>"}} for n in range(limits.FILTER_CONDITIONS - 1)]}
    assert [hit.id for hit in store.search("hive", mode="keyword", where=where)] == [found]
    assert [hit.id for hit in store.nearest([1, 1], where=where)] == [found]
