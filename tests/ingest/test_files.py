import io
import json
import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from perdure._base import limits
from perdure._base.validation import validate_record
from perdure._ingest.readers.registry import Unreadable, read
from perdure._ingest.split.passages import split_record


@pytest.fixture
def read_file(tmp_path):
    def save_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        [record], warnings = read(str(tmp_path / name))
        validate_record(record)
        return record, warnings

    return save_and_read


def pdf(*pages, trailer=""):
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    for words in pages:
        stream = f"BT /F 12 Tf 20 100 Td ({words}) Tj ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents {len(objects) + 2} 0 R"
            "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
            f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def docx(body, prolog=""):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", '<Rs><R Type="x/officeDocument" Target="word/document.xml"/></Rs>')
        archive.writestr(
            "word/styles.xml", '<w:style w:styleId="Titre1"><w:name w:val="heading 1"/></w:style>'
        )
        archive.writestr("word/document.xml", f"{prolog}<w:document><w:body>{body}</w:body></w:document>")
    return saved.getvalue()


def paragraph(words, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{words}</w:t></w:r></w:p>'


NOTE = """---
Title: Café plan
tags: [garden, "#to do", 2026, ""]
date: 2026-03-14T09:30:00Z
country: no
rank: 3
---
# Bees
See [[Hives|the hives]] and [[Honey#Price]]. #bees/winter #123 #ff00aa page#anchor `#code [[no]]`
```
#include [[no]]
```
"""


def test_a_note_gives_its_title_tags_links_and_dates(read_file, tmp_path):
    record, warnings = read_file("a.MD", NOTE)
    assert (record.id, record.source) == (str(tmp_path / "a.MD"),) * 2
    assert (record.kind, record.origin, record.title, record.text) == ("note", "file", "Café plan", NOTE)
    assert record.tags == ["garden", "to do", "2026", "bees/winter"]
    assert record.metadata == {
        "date": "2026-03-14T09:30:00Z",
        "country": "no",
        "rank": 3,
        "links": ["Hives", "Honey"],
    }
    assert record.created == datetime(2026, 3, 14, 9, 30, tzinfo=UTC)
    assert record.updated == datetime.fromtimestamp(os.path.getmtime(record.id), UTC)
    assert warnings == []


def test_toml_front_matter_is_read_too(read_file):
    record, _ = read_file(
        "a.md", '+++\ntitle = "Plan"\ntags = "a, b c"\nday = 2026-03-14\nx = nan\n+++\nText'
    )
    assert (record.title, record.tags) == ("Plan", ["a", "b c"])
    assert record.metadata == {"day": "2026-03-14", "x": "nan"}


ALIASES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize(
    "opening",
    [
        "---\ntitle: Plan: part two\n---",
        "---\ntitle: *Draft*\n---",
        "---\ntitle: Never closed",
        "---\n- a list\n---",
        "---\ndate: 01/02/2026\n---",
        "---\na: &a [*a]\n---",
        "---\n? [a]\n: !!bool 3\n---",
        "---\na: !!python/object/apply:os.getpid []\n---",
        "---\na: " + "[" * 5000 + "\n---",
        f"---\n{ALIASES}---",
    ],
    ids=range(10),
)
def test_broken_front_matter_is_a_warning_and_the_body_is_read(read_file, opening):
    record, warnings = read_file("plan.md", f"{opening}\n\nThe body. #kept")
    assert len(warnings) == 1
    assert (record.title, record.tags, record.created) == ("plan", ["kept"], record.updated)
    assert "The body." in split_record(record)[-1].text


def test_odd_values_in_front_matter_can_be_stored(read_file):
    record, _ = read_file("a.md", '---\ntitle: "a\\ud800"\nn: .nan\n1: 007\nday: 2026-13-45\n---\nText')
    assert (record.title, record.metadata) == ("a\ufffd", {"n": ".nan", "1": "007", "day": "2026-13-45"})


def test_tags_past_the_limit_are_dropped_with_a_warning(read_file):
    record, warnings = read_file("a.md", " ".join(f"#t{number}" for number in range(limits.TAGS + 1)))
    assert (len(record.tags), len(warnings)) == (limits.TAGS, 1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_a_note_reads_the_same_however_it_was_saved(read_file, encoding, line_end):
    record, _ = read_file("a.md", NOTE.replace("\n", line_end).encode(encoding))
    assert (record.text, record.title) == (NOTE, "Café plan")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café"),
        ("cp1252", "Größe"),
        ("cp1252", "“été” – 5 €"),
        ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy, řekl učitel dětem ve třídě."),
        ("cp1251", "Завтра нужно перезапустить сервер и проверить журналы после обновления."),
        ("koi8-r", "Завтра нужно перезапустить сервер и проверить журналы после обновления."),
        ("cp932", "明日はサーバーを再起動して、ログを確認してください。"),
    ],
    ids=range(7),
)
def test_a_legacy_encoding_is_guessed_and_the_guess_is_named(read_file, encoding, text):
    record, [warning] = read_file("a.txt", text.encode(encoding))
    assert record.text == text
    assert text.encode(warning.removeprefix("not UTF-8; read as ")) == text.encode(encoding)


def test_a_utf8_file_that_ends_inside_a_character_is_read_with_a_warning(read_file):
    record, warnings = read_file("a.txt", "café naïve é".encode()[:-1])
    assert (record.text, len(warnings)) == ("café naïve \ufffd", 1)


def test_html_keeps_its_words_on_their_source_lines(read_file):
    page = (
        '<meta charset="koi8-r"><title>Пчёлы</title>\n<script>\nif (a<b) hidden()\n</script><!-- no\n-->\n'
        '<h1>\nBees</h1>\n<p title="a>b">H<b>one</b>y &amp; wax<br>1 < 2\n<H2>Winter</H2>\n<pre># no</pre>'
    )
    record, warnings = read_file("a.html", page.encode("koi8-r"))
    assert (record.title, warnings) == ("Пчёлы", ["not UTF-8; read as koi8-r"])
    assert record.text.split("\n") == [
        "Пчёлы",
        *[""] * 4,
        "# Bees",
        "",
        "Honey & wax 1 < 2",
        "## Winter",
        " # no",
    ]
    assert [passage.heading for passage in split_record(record)] == ["", "Bees", "Bees > Winter"]


def test_a_pdf_passage_names_its_page_from_any_thread(read_file):
    record, _ = read_file("a.PDF", pdf("Bees", "", "Honey"))
    assert [(passage.heading, passage.text) for passage in split_record(record)] == [
        ("Page 1", "Bees"),
        ("Page 3", "Honey"),
    ]
    with ThreadPoolExecutor(8) as pool:
        assert all(each.records == [record] for each in pool.map(read, [record.id] * 100))


def test_a_word_passage_names_its_section(read_file):
    row = f"<w:tbl><w:tr><w:tc>{paragraph('wax')}</w:tc><w:tc>{paragraph('5')}</w:tc></w:tr></w:tbl>"
    deleted = "<w:p><w:del><w:r><w:delText>gone</w:delText></w:r></w:del></w:p>"
    record, _ = read_file("a.docx", docx(paragraph("Costs", "Titre1") + paragraph("# café") + row + deleted))
    assert record.title == "Costs"
    assert [(each.heading, each.text) for each in split_record(record)] == [
        ("Costs", "# Costs\n # café\nwax | 5")
    ]


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("deploy", "#!/usr/bin/env python3\nprint(1)", "code"),
        ("Makefile", "all:", "code"),
        ("LICENSE", "Permission is granted", "note"),
        ("a.md", "<!-- DO NOT EDIT -->\n" + "A long paragraph. " * 1000, "note"),
        ("a.py", 'MARK = "-----BEGIN PRIVATE KEY-----"\nHEADER = "DO NOT EDIT"', "code"),
    ],
    ids=range(5),
)
def test_other_text_is_read_as_code_or_as_a_note(read_file, name, text, kind):
    record, _ = read_file(name, text)
    assert (record.kind, record.text) == (kind, text)


KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "Made0Up1" * 8 + "\n"
LOCKED = f"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"
REFUSED = {
    "junk.md": (random.Random(1).randbytes(2000), "not a text file"),
    "zeros.txt": (bytes(100), "no text"),
    "empty.md": ("", "empty"),
    "api.go": ("// Code generated by a tool. DO NOT EDIT.\npackage api", "generated"),
    "api.js": ("/**\n * @generated\n */\nlet a", "generated"),
    "app.js": ("var a=1;" * 2000, "minified"),
    "backup.txt": (KEY, "private key"),
    "account.json": (json.dumps({"private_key": KEY}), "private key"),
    "large.txt": ("a" * (limits.TEXT_FILE_BYTES + 1), "larger than"),
    "broken.pdf": (pdf("Bees")[:40], "damaged"),
    "scan.pdf": (pdf(""), "no text layer"),
    "locked.pdf": (pdf("Bees", trailer=LOCKED), "encrypted"),
    "broken.docx": (docx(paragraph("Bees"))[:-30], "damaged"),
    "entities.docx": (docx(paragraph("&a;"), '<!DOCTYPE d [<!ENTITY a "b">]>'), "damaged"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_gives_no_record_says_why(read_file, name):
    content, reason = REFUSED[name]
    with pytest.raises(Unreadable, match=reason) as refusal:
        read_file(name, content)
    assert not refusal.value.temporary


def test_a_zip_bomb_is_refused_before_it_is_unpacked(read_file):
    with pytest.raises(Unreadable, match="unpacks to more than"):
        read_file("a.docx", docx(" " * 65 * limits.MB))


def test_a_file_that_vanished_may_come_back_and_a_pipe_is_not_waited_for(tmp_path):
    with pytest.raises(Unreadable, match="No such file") as refusal:
        read(str(tmp_path / "a.md"))
    assert refusal.value.temporary
    os.mkfifo(tmp_path / "a.md")
    with pytest.raises(Unreadable, match="not a regular file"):
        read(str(tmp_path / "a.md"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.md", NOTE.encode()), ("a.pdf", pdf("Bees")), ("a.docx", docx(paragraph("Bees")))],
    ids=["markdown", "pdf", "docx"],
)
def test_a_damaged_file_is_read_or_refused_permanently(read_file, name, content):
    rng = random.Random(1)
    for _ in range(150):
        damaged = bytearray(content)
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            assert split_record(read_file(name, bytes(damaged))[0])
        except Unreadable as refusal:
            assert not refusal.temporary and "Error" not in str(refusal)
