import gzip
import io
import json
from datetime import UTC, datetime

import pytest

import perdure
from perdure import Record, Relation
from perdure._base import limits
from perdure._base.validation import KINDS

LINES = '{"id": "a", "text": "café"}\n{"id": "b", "text": "two"}\n'


def export_bytes(store):
    file = io.BytesIO()
    store.export(file)
    return file.getvalue()


def imported(store, *lines):
    return store.import_(io.BytesIO("\n".join(lines).encode()))


def test_an_export_imported_twice_exports_the_same_bytes(store, notes, tmp_path):
    old = datetime(1999, 12, 31, 23, 59, 59, 123456, UTC)
    shared = {"tags": ["a b", "é"], "metadata": {"n": [1, 1.0, True, None]}, "created": old, "updated": old}
    traits = {"importance": 0.3, "confidence": 0.9, "golden": True, "relations": [Relation("fixes", "note")]}
    store.create_collection("empty", distance="ip", metadata={"owner": "me"})
    store.create_collection("papers", distance="l2")
    store.put(Record(kind, "one\u2028two\r\n\x1b\0🐝", kind=kind, title="T", **shared) for kind in KINDS)
    store.put([Record("rule", "x", kind="memory", type="rule", origin="agent", used=old, **traits)])
    store.put([Record("none", None, "papers", vector=[0.1, -0.0]), Record("", "", "papers", vector=[1, 2])])
    (notes / "a.md").write_text("amber")
    store.index(notes)
    assert store.export(tmp_path / "all.jsonl") == len(KINDS) + 4

    with perdure.open(tmp_path / "second") as second:
        assert second.import_(tmp_path / "all.jsonl") == perdure.ImportReport(len(KINDS) + 4, 0, [], [], 0)
        assert second.import_(tmp_path / "all.jsonl") == perdure.ImportReport(0, len(KINDS) + 4, [], [], 0)
        assert (second.records(), second.collections()) == (store.records(), store.collections())
        assert export_bytes(second) == export_bytes(store)


def test_bad_lines_are_rejected_by_number_and_the_rest_are_stored(store):
    report = imported(
        store,
        '{"vector": [1, 2]}',
        '{"text": "cut off',
        "",
        '{"vector": [1, 2, 3]}',
        '{"vector": [NaN, 1]}',
        '["text"]',
        '{"title": "nothing else"}',
        '{"text": "x", "created": "01/02/2024"}',
        '{"text": "\\ud800"}',
        '{"text": "x", "relations": 3}',
        '{"text": "x", "kind": ["note"]}',
        "[" * 100_000,
        '{"text": "good", "kind": "Memory "}',
    )
    assert [line for line, _ in report.rejected] == [2, *range(4, 13)]
    assert report.imported == store.count() == 2


def test_an_overlong_line_is_rejected_alone(store, monkeypatch):
    monkeypatch.setattr(limits, "IMPORT_LINE_BYTES", 100)
    report = imported(store, json.dumps({"text": "x" * 500}), '{"text": "good"}')
    assert (report.imported, [line for line, _ in report.rejected]) == (1, [1])


@pytest.mark.parametrize(
    "data",
    [
        *(LINES.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        *(LINES.replace("\n", end).encode() for end in ("\r\n", "\r", "\n\n", " \n")),
        gzip.compress(LINES.encode(), mtime=0),
    ],
    ids=range(9),
)
def test_a_file_reads_the_same_however_it_was_saved(store, data):
    assert store.import_(io.BytesIO(data)).rejected == []
    assert [record.text for record in store.records()] == ["café", "two"]


def test_lines_without_ids_are_not_doubled_and_unknown_fields_are_kept(store):
    for _ in range(2):
        imported(store, '{"text": "x", "author": "Ada"}', '{"text": "x", "author": "Bo"}')
    assert [record.metadata for record in store.records()] == [{"author": "Ada"}, {"author": "Bo"}]


def test_a_truncated_export_gives_a_warning(store):
    store.put(Record(str(number), "x") for number in range(5))
    assert "2 more records" in imported(store, *export_bytes(store).decode().splitlines()[:-2]).warnings[0]
    report = store.import_(io.BytesIO(gzip.compress(LINES.encode() * 500)[:-9]))
    assert report.imported == 2 and "cannot be read" in report.rejected[0].reason


def test_an_export_from_a_newer_perdure_is_refused(store):
    with pytest.raises(perdure.Error, match=r"format 99.*Upgrade"):
        imported(store, '{"format": "perdure", "version": 99}', '{"text": "x"}')
    assert store.count() == 0


def test_a_file_in_another_format_is_refused_early(store):
    with pytest.raises(perdure.InvalidInput, match="None of the first"):
        imported(store, *["a,b,c"] * 5000)
    with pytest.raises(perdure.InvalidInput, match="JSON array"):
        imported(store, json.dumps([{"text": "x"}], indent=2))


def test_unusable_paths_give_a_clear_error(store, tmp_path):
    with pytest.raises(perdure.Error, match="cannot be read"):
        store.import_(tmp_path / "absent.jsonl")
    for target in (tmp_path, tmp_path / "absent" / "out.jsonl"):
        with pytest.raises(perdure.Error, match="cannot be written"):
            store.export(target)


def test_an_empty_store_does_not_overwrite_an_export_named_with_a_tilde(store, home):
    earlier = '{"text": "A memory."}\n' * 1000
    (home / "all.jsonl").write_text(earlier)
    with pytest.raises(perdure.InvalidInput, match="The store is empty"):
        store.export("~/all.jsonl")
    assert (home / "all.jsonl").read_text() == earlier


def test_a_damaged_byte_in_an_export_rejects_only_its_line(store, tmp_path):
    with perdure.open(tmp_path / "other") as other:
        other.put([Record("a", "café"), Record("b", "broken")])
        data = export_bytes(other)
    report = store.import_(io.BytesIO(data.replace(b"broken", b"br\xe9ken")))
    assert [line for line, _ in report.rejected] == [3]
    assert [record.text for record in store.records()] == ["café"]
