"""A word that a person sees in a file finds it, under the date that the file states."""

import json
from datetime import datetime

import pytest

from perdure._base.note_dates import find_date_in_path
from perdure._base.records import Record, date_of
from perdure._ingest import discover
from perdure._ingest.readers import dispatch
from perdure._ingest.readers.document import Document
from perdure._storage import rows

TODAY = datetime(2026, 12, 30).astimezone()


@pytest.mark.parametrize(
    ("path", "day"),
    [
        *((name, "2020-03-14") for name in (
            "journals/2020_03_14.md", "daily.2020.03.14.md", "202003141230 Idea.md", "20200314T101010--a.org",
            "Mar 14th, 2020.md", "14 March 2020.md", "14.03.2020.md", "03-14-2020.md", "2020年3月14日.md",
            "2020/03/14.md", "2020/03-March/14 Sat.md", "2020/March/14/a.md", "2020-03-14 Trip/a.md",
            "2019-01-01/2020-03-14.md",
        )),
        ("2020-W11.md", "2020-03-09"),
        ("2020/03/plan.md", "2020-03-01"),
        *((name, "2026-12-30") for name in (
            "01-02-2020.md", "backup 2020-03-14/a.md", "2020-02-31.md", "a20200314f.md", "2026/12/plan.md",
        )),
    ],
)  # fmt: skip
def test_a_note_is_dated_by_its_name_or_folders(path, day):
    assert f"{date_of(Record(f'/vault/{path}', created=TODAY, updated=TODAY)):%Y-%m-%d}" == day


def test_since_and_until_go_by_front_matter_before_the_name(store, notes):
    (notes / "2019-01-01.md").write_text("---\ndate created: Saturday, March 14th 2020, 9:30 am\n---\nRent")
    (notes / "2020-03-20.md").write_text("Rent")
    (notes / "new.md").write_text("Rent")
    store.index(notes)
    assert (store.count(since="2020-03", until="2020-04"), store.count(since="yesterday")) == (2, 1)


def test_files_that_an_earlier_version_read_are_read_and_dated_again(store, notes, monkeypatch):
    (notes / "a.md").write_text("---\ndate: 2020-03-14\n---\nRent")
    (notes / "b.json").write_text(json.dumps("Köln"))
    parse = dispatch.parse
    with monkeypatch.context() as earlier:
        earlier.setattr(discover, "READER_VERSION", "r1")
        earlier.setattr(rows, "date_of", lambda record: record.updated)
        earlier.setattr(
            dispatch, "parse", lambda *file: parse(*file) if "md" in file[1][-2:] else Document("raw")
        )
        store.index(notes)
    assert store.count(until="2021") == 0
    store.index()
    assert (store.count(until="2021"), store.get(str(notes / "b.json")).text) == (1, '"Köln"')


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.py", r'print("Error:\ncannot caf\u00e9 C:\temp")', ["cannot", "café", "temp"]),
        ("a.xml", "<a href='My%20K%C3%B6ln'>M&#252;ller</a>", ["Köln", "Müller"]),
        ("a.tex", r'Schr\"odinger Erd{\H{o}}s Mart\'{\i}nez', ["Schrödinger", "Erdős", "Martínez"]),
        ("hi.txt", "हिंदी में पाँच ज़रूरी बातें", ["हिन्दी", "पांच", "जरूरी"]),
        ("es.txt", "Los niños compraron los lápices en la tienda del barrio", ["lápiz"]),
        ("a.html", "<input value='oak' placeholder='Surname'>", ["oak", "surname"]),
        ("a.txt", "tax\u2010free reim\u2010bursement", ["free", "reimbursement"]),
        ("a.csv", "Order,Name,Mobile Phone,Product\n1001,Ana,077,Stool", ["1001", "stool"]),
        ("b.csv", "Name,E-mail 1 - Value,Diet,Company,Organization\nAna,a@x.org,vegan,Acme,Zeta",
         ["vegan", "zeta"]),
        ("a.vcf", "BEGIN:VCARD\nFN:Ana\nN:Silva;Ana;;Rev\nORG:Acme;Radiology\na.X-ABDATE:1604-05-09\n"
         "a.X-ABLabel:_$!<Anniversary>!$_\nEND:VCARD", ["silva", "rev", "radiology", "anniversary"]),
    ],
)  # fmt: skip
def test_every_word_finds_its_file(store, notes, name, text, words):
    (notes / name).write_text(text)
    store.index(notes)
    assert [word for word in words if not store.search(word, mode="keyword")] == []


def test_the_open_tasks_of_logseq_and_org_are_in_a_briefing(store, notes):
    (notes / "a.md").write_text("- LATER Call Ana Silva\n- DONE Pay Ana Silva")
    (notes / "b.org").write_text("* Work\n** TODO Ask Ana Silva\n** DONE Thank Ana Silva")
    store.index(notes)
    assert sorted(task.text for task in store.brief("Ana Silva").tasks) == ["Ask Ana Silva", "Call Ana Silva"]


@pytest.mark.parametrize("name", ["4. März 2021", "4 de marzo de 2021", "4 martie 2021", "2021/Mart/04"])
def test_a_month_may_be_named_in_another_language(name):
    found = find_date_in_path(f"/notes/{name}.md", datetime.now().astimezone())
    assert found.date().isoformat() == "2021-03-04"


@pytest.fixture
def shared_store(store):
    if store.status().machine:
        store.share("people", "events")
    return store


def test_a_calendar_keeps_its_comments_and_journal(shared_store, notes):
    (notes / "a.ics").write_text(
        "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART:20210304\nCOMMENT:kiwi\nX-ALT-DESC:<p>lime</p>\nEND:VEVENT\n"
        "BEGIN:VJOURNAL\nSUMMARY:plum\nEND:VJOURNAL\nBEGIN:VTODO\nLOCATION:pear\nEND:VTODO\nEND:VCALENDAR"
    )
    shared_store.index(notes)
    assert [
        one for one in ("kiwi", "lime", "plum", "pear") if not shared_store.search(one, mode="keyword")
    ] == []


def test_people_are_found_by_phone_and_tagged_by_group(shared_store, notes):
    cards = (
        "FN:Ana\nUID:u1\nTEL:+44 (0)7700 900123",
        "FN:Bo\nTEL:555-0132",
        "FN:Choir\nKIND:group\nMEMBER:urn:uuid:u1",
        "FN:Nobody\nKIND:group",
    )
    (notes / "a.vcf").write_text("".join(f"BEGIN:VCARD\n{card}\nEND:VCARD\n" for card in cards))
    [warning] = shared_store.index(notes).warnings
    assert "the group at line 15 was skipped" in warning
    for phone in ("07700 900123", "0044-7700-900123", "900123"):
        assert [(one.name, one.tags) for one in shared_store.people(phone)] == [("Ana", ["Choir"])]
    assert [one.name for one in shared_store.people("+1 (415) 555 0132")] == ["Bo"]
    assert not shared_store.people("07700 900124")
