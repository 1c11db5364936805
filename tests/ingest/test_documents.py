"""Each format's words arrive unchanged, with their place, or a warning says what is missing."""

import base64
import io
import json
import random
import struct
import zipfile

import pytest

from perdure._base import limits
from perdure._base.validation import validate_record
from perdure._ingest.readers import binary_office, isolation
from perdure._ingest.readers.registry import Unreadable, read
from perdure._ingest.split.passages import split_record

RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


@pytest.fixture
def read_file(tmp_path):
    def save_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        [record], warnings = read(str(tmp_path / name))
        return validate_record(record), warnings

    return save_and_read


def list_passages(record):
    return [(passage.heading, passage.text) for passage in split_record(record)]


def pack(parts):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


def link(*links):
    rows = (
        f'<Relationship Id="r{n}" Type="{RELATIONS}/{kind}" Target="{to}"/>'
        for n, (kind, to) in enumerate(links)
    )
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(rows)}</Relationships>'


def run(words, shift=None):
    return f"<r>{f'<rPr><vertAlign val={shift!r}/></rPr>' if shift else ''}<t>{words}</t></r>"


def docx(body, **parts):
    return pack(
        {
            "_rels/.rels": link(("officeDocument", "word/document.xml")),
            "word/document.xml": f"<document>{body}</document>",
            "word/_rels/document.xml.rels": link(*((kind, name) for kind, (name, _) in parts.items())),
            **{f"word/{name}": content for name, content in parts.values()},
        }
    )


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (run("10") + run("1", "superscript") + run("2", "superscript") + run(" cells"), "10^12 cells"),
        (run("1", "superscript") + run("Oslo, 2") + run("nd", "superscript"), "^1 Oslo, 2nd"),
        (run("H") + run("2", "subscript") + run("O"), "H2O"),
        (run("x") + run("1", "subscript") + run("2", "superscript"), "x1^2"),
        (f"{run('1')}<oMath><f><num>{run('1')}</num><den>{run('a+b')}</den></f></oMath>", "1 1/(a+b)"),
        (f"{run('5 ')}<r><sym font='Symbol' char='F06D'/></r>{run('g')}", "5 μg"),
        ("<r><docPr descr='A heron'/></r>", "A heron"),
    ],
)
def test_word_keeps_numbers_and_symbols_apart(read_file, body, text):
    assert read_file("a.docx", docx(f"<p>{body}</p>"))[0].text == text


def test_word_gives_its_margins_comments_and_embedded_files_or_says_why_not(read_file):
    data = docx(
        f"<p>{run('Letter')}</p>",
        footer=("f.xml", f"<ftr><p>{run('Reference 77')}</p></ftr>"),
        comments=("c.xml", f"<comments><comment><p>{run('Too blunt')}</p></comment></comments>"),
        package=("inner.docx", docx(f"<p>{run('Appendix')}</p>")),
        oleObject=("object.bin", b"\0"),
    )
    record, warnings = read_file("a.docx", data)
    assert record.text.split("\n") == ["Letter", "# Other text", "Reference 77", "Too blunt", "Appendix"]
    assert (record.title, warnings) == ("a", ["object.bin in it was not read: not a text file"])


def test_a_slide_has_its_shown_number_and_its_notes(read_file):
    parts = {
        "_rels/.rels": link(("officeDocument", "ppt/presentation.xml")),
        "ppt/presentation.xml": '<p><sldId r:id="r2" id="9"/><sldId id="8" r:id="r1"/><sldId r:id="r0"/></p>',
        "ppt/_rels/presentation.xml.rels": link(*(("slide", f"{name}.xml") for name in "abc")),
        "ppt/a.xml": f"<sld><p>{run('10')}<r><rPr baseline='30000'/><t>6</t></r></p></sld>",
        "ppt/b.xml": "<sld/>",
        "ppt/c.xml": f"<sld><p>{run('Welcome')}</p></sld>",
        "ppt/_rels/c.xml.rels": link(("notesSlide", "n.xml")),
        "ppt/n.xml": f"<notes><p>{run('Smile')}</p></notes>",
    }
    record, _ = read_file("a.pptx", pack(parts))
    assert list_passages(record) == [("Slide 1", "Welcome\nSmile"), ("Slide 3", "10^6")]


@pytest.mark.parametrize("names", [["Budget"], ["Budget", "Staff"]])
def test_a_workbook_names_its_sheets_and_keeps_comments_and_filtered_rows(read_file, names):
    space = f'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main" xmlns:r="{RELATIONS}"'
    sheets = "".join(f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}"/>' for n, name in enumerate(names))
    raised = '<r><rPr><vertAlign val="superscript"/></rPr><t>2</t></r>'
    cells = f'<c r="A1" t="inlineStr"><is>{run("{}")}{raised}</is></c><c r="B1"><v>42</v></c>'
    row = f'<row r="1" hidden="1">{cells}</row>'
    parts = {
        "_rels/.rels": link(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f"<workbook {space}><sheets>{sheets}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": link(*(("worksheet", f"{name}.xml") for name in names)),
        "xl/_rels/Budget.xml.rels": link(("comments", "c.xml")),
        "xl/c.xml": f"<comments><comment><text>{run('Ask Bo')}</text></comment></comments>",
    } | {
        f"xl/{name}.xml": f"<worksheet {space}><sheetData>{row.format(name.lower())}</sheetData></worksheet>"
        for name in names
    }
    record, _ = read_file("a.xlsx", pack(parts))
    assert record.title == "a"
    assert list_passages(record) == [
        *((f"Sheet {name}", f"# Sheet {name}\n{name.lower()}^2 | 42") for name in names),
        ("Other text", "# Other text\nAsk Bo"),
    ]


@pytest.mark.parametrize(
    ("name", "body", "passages"),
    [
        (
            "a.odt",
            "<style name='T'><x text-position='super 58%'/></style><h outline-level='1'>Dose</h>"
            "<p>10<span style-name='T'>6</span> a<s/>day</p><tracked-changes><p>gone</p></tracked-changes>",
            [("Dose", "# Dose\n10^6 a day")],
        ),
        ("a.odp", "<page/><page><p>Hello</p></page>", [("Slide 2", "Hello")]),
        (
            "a.ods",
            "<spreadsheet><table name='Q1'><table-row><table-cell value='0.5'><p>50%</p></table-cell>"
            "<table-cell value='7'/></table-row></table></spreadsheet>",
            [("Sheet Q1", "# Sheet Q1\n50% | 7")],
        ),
    ],
)
def test_opendocument_names_its_places(read_file, name, body, passages):
    assert list_passages(read_file(name, pack({"content.xml": f"<body>{body}</body>"}))[0]) == passages


def test_a_book_is_read_in_the_order_of_its_spine(read_file):
    items = "".join(
        f'<item id="{id}" href="{id}%201.html" media-type="application/xhtml+xml"/>' for id in "ab"
    )
    parts = {
        "META-INF/container.xml": '<rootfile full-path="b/x.opf"/>',
        "b/x.opf": f'<package><title>Tides</title>{items}<itemref idref="b"/><itemref idref="a"/></package>',
        "b/a 1.html": "<script src='x'/><h1>Ebb</h1><p>10<sup>6</sup> waves",
        "b/b 1.html": "<title>b</title><h1>Flood</h1><p>High",
    }
    record, _ = read_file("a.epub", pack(parts))
    assert (record.title, record.text) == ("Tides", "# Flood\nHigh\n\n# Ebb\n10^6 waves")


@pytest.mark.parametrize("name", ["a.rtf", "a.doc"])
def test_rtf_keeps_its_header_and_superscripts_under_either_suffix(read_file, name):
    record, _ = read_file(name, rb"{\rtf1\ansi{\header Clinic\par}Caf\'e9 10{\super 6} cells\par}")
    assert record.text == "Clinic\nCafé 10^6 cells"


def pdf(*pages, page="", catalog="", more=(), font="/Encoding/WinAnsiEncoding"):
    """The objects of `more` are numbered from 3."""
    kids = " ".join(f"{3 + len(more) + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        *more,
    ]
    for stream in pages:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents {len(objects) + 2} 0 R{page}"
            f"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica{font}>>>>>>>>",
            f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF".encode()


def show(operators):
    return f"BT /F 12 Tf 14 TL 20 100 Td {operators} ET"


@pytest.mark.parametrize(
    ("operators", "text"),
    [
        (r"[(Sch)-111(\250)444(on, isn\264t it)] TJ", "Schön, isn´t it"),
        ("(10) Tj /F 8 Tf 4 Ts (6) Tj /F 12 Tf 0 Ts ( and 106) Tj", "10^6 and 106"),
        ("(A payment is a pay-) Tj T* (ment, tax-) Tj T* (free) Tj", "A payment is a payment, tax\u2010free"),
    ],
)
def test_a_pdf_reads_as_it_looks(read_file, operators, text):
    assert read_file("a.pdf", pdf(show(operators)))[0].text == text


def test_a_pdf_ligature_is_in_reading_order(read_file):
    cmap = "begincmap 3 beginbfchar <41> <0643> <42> <06440627> <43> <0645> endbfchar endcmap"
    data = pdf(
        show("(CBA) Tj"),
        font="/ToUnicode 3 0 R",
        more=[f"<</Length {len(cmap)}>>\nstream\n{cmap}\nendstream"],
    )
    assert read_file("a.pdf", data)[0].text == "كلام"


def test_a_pdf_names_its_scanned_pages_even_with_a_stamp(read_file):
    scan = "q 400 0 0 200 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q "
    _, [warning] = read_file("a.pdf", pdf(show("(Cover) Tj"), scan, "", scan + show("(4) Tj")))
    assert warning.startswith("pages 2, 4: pictures with no text layer")


def test_a_pdf_gives_inherited_form_values_and_comments(read_file):
    more = [
        "<</FT/Tx/T(holder)/V(Imani)/Kids[4 0 R]>>",
        "<</Type/Annot/Subtype/Widget/Parent 3 0 R/Rect[0 0 9 9]>>",
        "<</Type/Annot/Subtype/Text/Contents(Check this)/Rect[0 0 9 9]>>",
    ]
    data = pdf(
        show("(Claim) Tj"), page="/Annots[4 0 R 5 0 R]", catalog="/AcroForm<</Fields[3 0 R]>>", more=more
    )
    assert read_file("a.pdf", data)[0].text == "Claim\nholder: Imani\nCheck this"


def test_glyph_numbers_are_not_stored_as_text(read_file):
    font = "<</Subtype/CIDFontType2/BaseFont/X/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)>>>>"
    data = pdf(show("<003600570044> Tj"), more=[font], font="/Encoding/Identity-H/DescendantFonts[3 0 R]")
    with pytest.raises(Unreadable, match="no Unicode map"):
        read_file("a.pdf", data.replace(b"Type1/BaseFont/Helvetica", b"Type0/BaseFont/X"))


def make_picture(size):
    return base64.b64encode(random.Random(1).randbytes(size)).decode()


def test_a_notebook_is_read_by_cell_without_its_pictures(read_file):
    outputs = [
        {"text": ["1%\r", "\x1b[1mdone\n"]},
        {"data": {"image/png": make_picture(5000), "text/plain": "<Figure size 640x480>"}},
        {"ename": "KeyError", "evalue": "churn"},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Cohorts"]},
        {"cell_type": "code", "source": []},
        {"cell_type": "code", "source": "# plot\nplot()", "outputs": outputs},
    ]
    record, _ = read_file("a.ipynb", json.dumps({"cells": cells}))
    assert record.title == "Cohorts"
    assert list_passages(record) == [
        ("Cell 1", "# Cohorts"),
        ("Cell 3", "# plot\nplot()\n\ndone\nKeyError: churn"),
    ]


@pytest.mark.parametrize("name", ["a.md", "a.org", "a.txt", "a.json"])
def test_an_inline_picture_does_not_count_against_the_size_limit(read_file, name):
    picture = make_picture(3000) * (limits.TEXT_FILE_BYTES // 4000 + 1)
    record, _ = read_file(name, f"![Sink](data:image/png;base64,{picture})\nLeft")
    assert record.text == "![Sink](data:image/png;base64,...)\nLeft"


@pytest.mark.parametrize(
    ("stated", "title"),
    [
        ("Untitled-1", "a"),
        ("Microsoft Word - x.docx", "a"),
        ("Book1", "a"),
        ("Book of hours", "Book of hours"),
    ],
)
def test_a_placeholder_is_no_title(read_file, stated, title):
    assert read_file("a.html", f"<title>{stated}</title><p>Text")[0].title == title


@pytest.mark.parametrize(
    ("name", "title"), [("Apache-2.0", "Apache-2.0"), ("v1.2.txt", "v1.2"), ("2026.03.14", "2026.03.14")]
)
def test_a_number_that_ends_a_name_stays_in_the_title(read_file, name, title):
    assert read_file(name, "Some text")[0].title == title


def test_logseq_and_org_give_their_structure(read_file):
    record, _ = read_file(
        "a.md", "title:: Roof\ntags:: [[old house]], diy\nowner:: Bo\n\n- ## Tiles\n- #🌱 #[[a b]]"
    )
    assert (record.title, record.metadata["owner"]) == ("Roof", "Bo")
    assert (record.tags, split_record(record)[-1].heading) == (["old house", "diy", "🌱", "a b"], "Tiles")
    record, _ = read_file(
        "a.org", "#+TITLE: Garden\n#+date: <2020-03-14 Sat>\n* Beds :out:\nSoil\n** North\nTulips"
    )
    assert (record.title, record.tags, record.created.year) == ("Garden", ["out"], 2020)
    assert split_record(record)[-1].heading == "Beds > North"


def test_one_stray_byte_does_not_change_the_encoding(read_file):
    record, warnings = read_file("a.txt", "Grüße aus Köln".encode() + b" \xa0 Ende")
    assert (record.text, warnings) == (
        "Grüße aus Köln \ufffd Ende",
        ["bytes that are not utf-8 were replaced"],
    )


PARSERS = """
import os
def crash(path, data): os.abort()
def spin(path, data):
    while True: pass
"""


@pytest.mark.parametrize(("parser", "reason"), [("crash", "crashed"), ("spin", "takes more than")])
def test_a_parser_that_crashes_or_never_ends_costs_one_file(read_file, tmp_path, monkeypatch, parser, reason):
    (tmp_path / "faulty_parsers.py").write_text(PARSERS)
    isolation.stop()  # The next child gets the new import path.
    with monkeypatch.context() as patch, pytest.raises(Unreadable, match=reason) as refusal:
        patch.syspath_prepend(tmp_path)
        patch.setattr(limits, "PARSER_CPU_SECONDS", 0.2)
        isolation.run(f"faulty_parsers:{parser}", "a.pdf", b"")
    assert not refusal.value.temporary
    assert read_file("a.pdf", pdf(show("(Next) Tj")))[0].text == "Next"


def test_a_picture_is_dropped_when_it_is_wrapped_in_lines(read_file):
    picture = base64.encodebytes(b"\x89PNG\r\n\x1a\n\0" + random.Random(0).randbytes(57 * 20 - 9)).decode()
    record, _ = read_file("a.enex", f"<data>\n{picture}</data>")
    assert record.text == "<data>\n..." + "\n" * 20 + "</data>"


def test_a_title_above_a_contact_table_is_reported(read_file):
    _, warnings = read_file("a.csv", "sep=,\nChoir 2026,\n,\nName,E-mail 1 - Value\nAna,a@x.org")
    assert warnings == ["line 2 was skipped: it is above the headings"]


def test_an_object_embedded_in_opendocument_is_reported(read_file):
    _, warnings = read_file("a.odt", pack({"content.xml": "<p>Plan</p>", "Object 1": b"\xd0\xcf"}))
    assert warnings == ["Object 1 in it was not read: another program embedded it"]


def test_an_old_workbook_gives_its_sheet_name_and_says_what_is_left_out():
    records = [
        (0x809, b"\x00\x06\x05\x00" + bytes(12)),
        (0x85, bytes(6) + b"\x05\x01" + "Έξοδα".encode("utf-16-le")),
        (0x1C, bytes(12)),
    ]
    data = bytes(512) + b"".join(struct.pack("<HH", kind, len(body)) + body for kind, body in records)
    assert binary_office.list_xls_sheets(data) == ["Έξοδα"]
    assert "comments" in binary_office.list_warnings(data, "xlsx")[0]


def test_an_old_word_file_says_when_it_has_superscripts():
    formats = struct.pack("<2I", 600, 601).ljust(507, b"\0") + b"\x03\x48\x2a\x01\x01"
    assert "superscript" in binary_office.list_warnings(bytes(512) + formats, "doc")[0]
    assert not binary_office.list_warnings(bytes(512) + formats[::-1], "doc")
